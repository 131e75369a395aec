"""The configurations among which a default fit selects."""

import math
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from .._utils.validation import is_auto
from ..graph import Graph
from ..nn.config import ModelConfig
from ..nn.data import GraphData
from ..training.loaders import fits_full_batch

type Params = dict[str, Any]

# Above this mean degree a few hops reach most of the graph, and more would oversmooth.
MAX_DEEP_DEGREE = 12
# With this many labels, a network can learn to weigh a node against its neighbors.
MANY_LABELS_PER_CLASS = 50
# The "blocks" network is a candidate from either of these on. Both are well below where it
# starts to win, so that the accuracy does not jump there.
MIN_BLOCKS_LABELS_PER_CLASS, MIN_BLOCKS_LABELED_FRACTION = 30, 0.08
# From this many labels on, it replaces the other networks that do not smooth the labels.
MIN_LABELS_TO_REPLACE = 2000
# From this many features per label on, a strongly regularized variant is a candidate too.
MIN_REGULARIZED_FEATURE_RATIO = 0.25
# The "blocks" network is narrowed until inference needs at most this many activations.
MAX_BLOCKS_ACTIVATIONS = 2**29
# A minibatch holds few nodes beyond this many hops.
MAX_MINIBATCH_BLOCKS = 3
# The edge weights are raised to a power that limits the deviation of their logarithms.
MAX_LOG_WEIGHT_DEVIATION = 0.5
# A higher power gives about the same result as a power of 1.
MAX_DISTINCT_WEIGHT_POWER = 0.8
# The "blocks" network has no use for these, so setting one selects among the others.
RESIDUAL_ONLY_PARAMS = frozenset(
    {"restart", "relu", "own_features", "graph_prior", "node_dropout"}
)

_SUPERVISED: Params = {
    "relu": True,
    "own_features": True,
    "graph_prior": 1.5,
    "hsic_weight": 0.01,
    "feature_dropout": 0.5,
    "weight_decay": 0.2,
}
_SHALLOW = _SUPERVISED | {
    "relu": False,
    "consistency_weight": 1.0,
    "balance": 0.2,
    "node_dropout": 0.1,
}
_DEEP = _SHALLOW | {
    "own_features": False,
    "temperature": 0.7,
    "feature_dropout": 0.67,
    "averaging": 0.75,
}
_DEEP_HIGH_TEMPERATURE = _DEEP | {
    "n_layers": 7,
    "softness": 7.0,
    "consistency_weight": 4.2,
    "sharpening": 0.85,
    "balance": 0.25,
    "node_dropout": 0.27,
    "dropout": 0.06,
    "learning_rate": 0.08,
    "weight_decay": 2.0,
}
# For continuous features. Selective routing would favor the neighbors whose noise agrees
# with a node's own, and a restart would reintroduce that noise.
_DEEP_UNIFORM = _DEEP_HIGH_TEMPERATURE | {
    "temperature": 10.0,
    "restart": 0.0,
    "feature_dropout": 0.2,
    "node_dropout": 0.0,
    "learning_rate": 0.03,
}
_FACTORS: Params = {"channel_dim": 16, "temperature": 3.0}
_BLOCKS: Params = {
    "network": "blocks",
    "temperature": 0.5,
    "restart": 0.0,
    "hsic_weight": 0.01,
    "learning_rate": 0.02,
    "averaging": 0.85,
    "label_rate": 0.7,
}

# Each row overrides the defaults of `ModelConfig`. "feature_dropout" is capped by the
# features' `max_dropout`, and "weight_decay" is divided by the number of labels.
CANDIDATES: dict[str, Params] = {
    "supervised": _SUPERVISED,
    "mlp": _SUPERVISED
    | {
        "n_layers": 0,
        "own_features": False,
        "softness": 0.3,
        "graph_prior": 0.7,
        "feature_dropout": 0.3,
    },
    "shallow_consistency": _SHALLOW,
    "deep_low_temperature": _DEEP
    | {
        "n_layers": 8,
        "restart": 0.04,
        "softness": 0.5,
        "hsic_weight": 0.05,
        "consistency_weight": 1.2,
        "sharpening": 0.35,
        "balance": 0.9,
        "node_dropout": 0.2,
        "dropout": 0.35,
        "learning_rate": 0.05,
        "weight_decay": 2.8,
    },
    "deep_high_temperature": _DEEP_HIGH_TEMPERATURE,
    "deep_uniform": _DEEP_UNIFORM,
    "medium_high_temperature": _DEEP_HIGH_TEMPERATURE
    | {"n_layers": 3, "weight_decay": 1.0},
    "medium_uniform": _DEEP_UNIFORM | {"n_layers": 5, "weight_decay": 1.0},
    # Within one factor, long paths stay inside a community, so depth does not oversmooth.
    "factor_routed": _DEEP_HIGH_TEMPERATURE
    | _FACTORS
    | {
        "n_layers": 10,
        "restart": 0.0,
        "consistency_weight": 1.0,
        "sharpening": 0.6,
        "feature_dropout": 0.1,
        "node_dropout": 0.1,
        "learning_rate": 0.05,
        "weight_decay": 0.5,
    },
    "factor_shallow": _SHALLOW | _FACTORS,
}


def get_fixed_params(params: Mapping[str, object]) -> Params:
    """Validate and return the `ModelConfig` fields of `params` that are not "auto"."""
    names = [field.name for field in fields(ModelConfig)]
    fixed: Params = {name: params[name] for name in names if not is_auto(params[name])}
    ModelConfig(**fixed)
    return fixed


def _get_residual_names(
    data: GraphData, n_labeled: int, n_outputs: int, is_multilabel: bool
) -> list[str]:
    routing = "uniform" if data.has_continuous_features else "high_temperature"
    if data.routing_prior is not None:
        return ["factor_routed", "factor_shallow"]
    if is_multilabel or n_outputs == 1:
        return ["supervised", "mlp"]
    if data.graph.adjacency.nnz / data.graph.n_nodes > MAX_DEEP_DEGREE:
        return ["shallow_consistency", f"medium_{routing}", "supervised", "mlp"]
    if n_labeled > MANY_LABELS_PER_CLASS * n_outputs:
        return ["shallow_consistency", f"deep_{routing}", "supervised", "mlp"]
    return [f"deep_{routing}", "deep_low_temperature", "shallow_consistency", "mlp"]


def _compute_max_channel_dim(graph: Graph) -> int:
    """Return the highest multiple of 4 within `MAX_BLOCKS_ACTIVATIONS`, for 4 channels."""
    n_rows = graph.n_nodes * (5 + len(graph.typed_adjacencies))
    return 4 * (MAX_BLOCKS_ACTIVATIONS // (16 * n_rows))


def _is_blocks_candidate(
    fixed_params: Params, data: GraphData, n_labeled: int, n_outputs: int
) -> bool:
    if "network" in fixed_params:
        return bool(fixed_params["network"] == "blocks")
    if RESIDUAL_ONLY_PARAMS & fixed_params.keys() or data.routing_prior is not None:
        return False
    return _compute_max_channel_dim(data.graph) > 0 and (
        n_labeled >= MIN_BLOCKS_LABELS_PER_CLASS * n_outputs
        or n_labeled >= MIN_BLOCKS_LABELED_FRACTION * data.graph.n_nodes
        # No other network tells the message types apart.
        or len(data.graph.typed_adjacencies) > 1
    )


def _get_blocks_params(data: GraphData, n_labeled: int, n_outputs: int) -> list[Params]:
    """Size the "blocks" network by the labels' information, and the graph's density."""
    graph = data.graph
    n_label_bits = n_labeled * math.log2(max(n_outputs, 2))
    channel_dim = 4 * min(max(round(math.sqrt(n_label_bits) / 36), 2, n_outputs // 8), 4)
    channel_dim = max(min(channel_dim, _compute_max_channel_dim(graph)), 4)
    # A dense graph needs few hops, and wide blocks or many message types make each costly.
    affordable_depth = math.sqrt(8 / channel_dim) * min(
        28 / math.sqrt(1 + graph.adjacency.nnz / graph.n_nodes),
        24 / (2 + len(graph.typed_adjacencies)),
    )
    n_layers = max(round(min(affordable_depth, math.sqrt(n_labeled) / 8)), 2)
    if not fits_full_batch(ModelConfig(network="blocks"), graph):
        n_layers = min(n_layers, MAX_MINIBATCH_BLOCKS)
    feature_ratio = min(data.features.n_columns / n_labeled, 1)
    params = _BLOCKS | {
        "channel_dim": channel_dim,
        "n_layers": n_layers,
        "feature_dropout": round(0.5 * feature_ratio, 1),
        "dropout": round(0.2 + 0.2 * feature_ratio, 1),
        "weight_decay": round(3 * feature_ratio, 1),
    }
    if feature_ratio < MIN_REGULARIZED_FEATURE_RATIO:
        return [params]
    regularized = {
        "n_layers": min(n_layers, 3),
        "feature_dropout": 0.7,
        "weight_decay": 20.0,
    }
    return [params, params | regularized]


def _compute_edge_weight_power(graph: Graph) -> float:
    """Return 1 for similar weights, and less the heavier their tail is."""
    weights = graph.adjacency.data
    if not weights.any() or weights.min() == weights.max():
        return 1.0
    deviation = float(np.log(weights[weights > 0]).std(dtype=np.float64))
    return round(MAX_LOG_WEIGHT_DEVIATION / max(deviation, MAX_LOG_WEIGHT_DEVIATION), 3)


def get_candidate_configs(
    fixed_params: Params,
    data: GraphData,
    n_labeled: int,
    n_outputs: int,
    is_multilabel: bool,
) -> list[ModelConfig]:
    """Return the configurations to try, the most likely first, each with `fixed_params`."""
    network = fixed_params.get("network", "residual")
    names = _get_residual_names(data, n_labeled, n_outputs, is_multilabel)
    blocks_params = []
    if _is_blocks_candidate(fixed_params, data, n_labeled, n_outputs):
        blocks_params = _get_blocks_params(data, n_labeled, n_outputs)
        if n_labeled >= MIN_LABELS_TO_REPLACE:
            names = names[:1] + [
                name for name in names[1:] if CANDIDATES[name].get("n_layers", 0) > 2
            ]
    residual_params = [
        {"channel_dim": 8 if n_outputs <= 16 else 16}
        | row
        | {"weight_decay": row["weight_decay"] * min(1 / n_labeled, 1 / 125)}
        for row in map(CANDIDATES.__getitem__, names)
        if network == "residual" or (network != "blocks" and row.get("n_layers") != 0)
    ]
    power, configs = _compute_edge_weight_power(data.graph), []
    for family in (residual_params, blocks_params):
        rows = [row | {"edge_weight_power": power} for row in family]
        # Heavy weights may be the signal, so each family also tries them as they are.
        for row in rows + family[: power < MAX_DISTINCT_WEIGHT_POWER]:
            dropout = min(row["feature_dropout"], data.features.max_dropout)
            configs.append(ModelConfig(**row | {"feature_dropout": dropout} | fixed_params))
    return list(dict.fromkeys(configs))
