"""Version 1 converters for the neighbor indices, the k-NN graph and the smoother."""

from ..._utils.serializer import Record
from ..._utils.state import State
from .common import Converter, create_graph_schema, rename_keys, split_estimator_state


def _convert_smoother(state: State) -> Record:
    state = split_estimator_state(state)
    if (fitted := state["fitted"]) is not None:
        names = {
            "alpha_": "alpha",
            "alphas_": "alphas",
            "risks_": "risks",
            "_nearest": "knn_graph",
            "_smoothed": "smoothed_rows",
        }
        fitted = {"alphas": None, "risks": None} | rename_keys(fitted, names)
        if fitted["knn_graph"] is None:
            fitted["smoothed_rows"] = None  # absent, or left by an earlier fit
        state["fitted"] = fitted | {
            "graph_schema": create_graph_schema(),
            "mean_degree": None,
        }
    return Record("smoother", state)


def _convert_knn_graph(state: State) -> Record:
    names = {"rows": "unique_rows", "places": "inverse_indices", "keys": "row_hashes"}
    return Record("knn_graph", rename_keys(state, names))


def _convert_neighbor_index(state: State) -> Record:
    """Version 1 had one class for all backends, and selected one on each call."""
    state = rename_keys(state, {"space": "metric_transform", "unit": "distance_scale"})
    metric, exact, seed = state.pop("metric"), state.pop("exact"), state.pop("seed")
    ivf, points = state.pop("cells"), state.pop("points")
    if ivf is not None:
        return Record("ivf_neighbor_index", state | {"ivf": ivf, "exact": exact})
    if metric == "precomputed":
        return Record("precomputed_index", state)
    # These are the thresholds of the release that wrote version 1.
    if exact or state["n_rows"] <= (150_000 if metric == "euclidean" else 50_000):
        return Record("brute_force_index", state | {"points": points})
    return Record("nndescent_index", state | {"points": points, "seed": seed})


def _convert_ivf_index(state: State) -> Record:
    names = {"centres": "centroids", "order": "row_order", "starts": "list_offsets"}
    return Record("ivf_index", rename_keys(state, names))


def _convert_metric_transform(state: State) -> Record:
    names = {"weighting": "weight_factor", "centre": "center", "unit": "scale"}
    state = rename_keys(state, names)
    del state["is_euclidean"]
    if isinstance(state["center"], float) and state["center"] == 0:
        state["center"] = None
    state["pca_mean"], state["pca_axes"] = state.pop("axes") or (None, None)
    return Record("metric_transform", state)


CONVERTERS: dict[str, Converter] = {
    "smoother": _convert_smoother,
    "nearest_graph": _convert_knn_graph,
    "neighbour_index": _convert_neighbor_index,
    "cell_index": _convert_ivf_index,
    "space": _convert_metric_transform,
}
