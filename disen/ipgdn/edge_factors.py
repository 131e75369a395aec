"""The weights of a graph's edges in a fitted node model: by relation, or by channel."""

from typing import Any

from .._core import FloatArray
from .._utils.threads import limit_blas_threads
from ..graph.schema import Relation
from ..nn.data import GraphData
from ..nn.relation_prior import compute_relation_weights
from .fitted_model import FittedModel


def get_factor_relations(model: FittedModel[Any]) -> tuple[Relation, ...] | None:
    """Return the relations that index the columns of `edge_factors`; None for channels.

    Latent factors from `learn_factors=True` take precedence over the relations.
    """
    relations = model.preprocessor.graph_schema.relations or ()
    return relations if len(relations) > 1 and model.routing_prior is None else None


def compute_channel_weights(
    model: FittedModel[Any], data: GraphData, n_threads: int
) -> FloatArray:
    """Return the network's routing weights of each stored edge, (nnz, n_channels)."""
    with limit_blas_threads():
        encoder = model.build_network(data, n_threads).encoder
        encoder.forward(model.weights, None)
        return encoder.compute_routing_weights()


def compute_factor_weights(
    model: FittedModel[Any], data: GraphData, n_threads: int
) -> FloatArray:
    """Return each stored edge's weights by `get_factor_relations`, or else by channel."""
    if get_factor_relations(model) is None:
        return compute_channel_weights(model, data, n_threads)
    return compute_relation_weights(data.graph)
