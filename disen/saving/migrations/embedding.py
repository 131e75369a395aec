"""Version 1 converters of the embedding estimators and their parts."""

from collections.abc import Mapping

from ..._utils.serializer import Record
from ..._utils.state import State
from .common import Converter, rename_keys, split_estimator_state

COUPLING_SNE_KEYS = {
    "embedding_": "embedding",
    "affinities_": "affinities",
    "distinct_index_": "inverse_indices",
    "_rows": "unique_rows",
    "_keys": "row_hashes",
    "node_ids_": "node_ids",
    "_index": "neighbor_index",
    "neighbor_recall_": "neighbor_recall",
    "_placement": "out_of_sample",
    "perplexity_": "perplexity",
    "perplexities_": "candidate_perplexities",
    "perplexity_scores_": "perplexity_scores",
    "kl_divergence_": "kl_divergence",
    "learning_rate_": "learning_rate",
    "n_iter_": "n_iter",
}
ONE_GRAPH_SNE_KEYS = {
    "embedding_": "embedding",
    "affinities_": "affinities",
    "coupling_": "coupling",
    "a_X_": "a_X",
    "objective_": "objective",
    "n_iter_": "n_iter",
}
OUT_OF_SAMPLE_KEYS = {
    "layout": "reference_embedding",
    "prior": "layout_prior",
    "edge_factor": "normalization_constant",
}


def _convert_estimator(kind: str, state: State, fitted_keys: Mapping[str, str]) -> Record:
    """Convert an estimator. `_n_features_out` is now derived from the embedding."""
    state = split_estimator_state(state, ["_n_features_out"])
    if state["fitted"] is not None:
        state["fitted"] = rename_keys(state["fitted"], fitted_keys)
    return Record(kind, state)


CONVERTERS: dict[str, Converter] = {
    "layout": lambda state: _convert_estimator("coupling_sne", state, COUPLING_SNE_KEYS),
    "one_graph_layout": lambda state: _convert_estimator(
        "one_graph_sne", state, ONE_GRAPH_SNE_KEYS
    ),
    "coupling": lambda state: Record("coupling", state),
    "bandwidth": lambda state: Record("bandwidth", state),
    "placement": lambda state: Record(
        "out_of_sample_embedder",
        rename_keys(state, OUT_OF_SAMPLE_KEYS) | {"labels": None, "target_weight": 0.0},
    ),
}
