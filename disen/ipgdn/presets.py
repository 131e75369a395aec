"""The published models, as estimator parameters."""

from typing import Any

_BASE: dict[str, Any] = {
    "channel_dim": 16,
    "restart": 0.0,
    "softness": 0.0,
    "relu": True,
    "own_features": False,
    "graph_prior": 0.0,
    "sharpening": 1.0,
    "consistency_weight": 0.0,
    "balance": 0.0,
    "node_dropout": 0.0,
    "averaging": 0.0,
    "label_rate": 0.0,
    "edge_weight_power": 1.0,
}

# The paper tunes the last four for each graph, and does not report the values.
PAPER: dict[str, Any] = _BASE | {
    "network": "paper",
    "n_routing_iter": 7,
    "temperature": 1.0,
    "hsic_weight": 1e-5,
    "hsic_sample": "coordinates",
    "feature_dropout": 0.0,
    "n_layers": 3,
    "dropout": 0.35,
    "learning_rate": 0.01,
    "weight_decay": 0.01,
}

GCN: dict[str, Any] = _BASE | {
    "network": "gcn",
    "temperature": 1.0,
    "n_layers": 2,
    "hsic_weight": 0.0,
    "feature_dropout": 0.5,
    "dropout": 0.5,
    "learning_rate": 0.01,
    "weight_decay": 5e-4,
}
