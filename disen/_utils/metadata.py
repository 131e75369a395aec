"""Default requests for scikit-learn's metadata routing."""

from sklearn.utils.metadata_routing import AutoRequestMixin, MetadataRequest

REQUESTED_METADATA = frozenset({"graph", "y_val", "batch", "nodes"})
ROUTED_METHODS = ("fit", "transform", "predict", "predict_proba", "score")


class GraphRequestMixin(AutoRequestMixin):
    """Request `REQUESTED_METADATA` and `sample_weight` in each method that takes them.

    A `set_fit_request` call, or its like for another method, overrides the request.
    """

    def get_metadata_routing(self) -> MetadataRequest:
        """Return the metadata that each method requests from a meta-estimator.

        Returns
        -------
        sklearn.utils.metadata_routing.MetadataRequest
            By default it has every keyword argument of those methods.
        """
        routing = super().get_metadata_routing()
        for method in ROUTED_METHODS:
            request = getattr(routing, method)
            request.add_auto_request(*REQUESTED_METADATA.intersection(request.requests))
        return routing
