"""The classifier's parameters for the principal components of cells."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from ..nn.config import ModelConfig
from .search import Indices

# The columns of a representation share one unit. Unlabeled cells can have any composition,
# so neither the loss nor the predictions follow the labels' class frequencies.
COMMON_PARAMS = {"scale": "never", "balance": 0.0, "class_weight": "balanced"}
GRAPH_NETWORK_PARAMS = {"network", "n_layers", "learn_factors", "directed"}
# As in the classifier's own candidates, the weight decay is divided by the label count.
WEIGHT_DECAY, MIN_LABEL_COUNT = 0.6, 125


def get_default_params(
    class_indices: Indices, user_params: Mapping[str, Any], *, has_edges: bool = False
) -> dict[str, Any]:
    """Return the defaults for cells. -1 in `class_indices` is no label.

    The network reads each cell alone, unless the user passed edges or asked for a graph
    network. Held-out labels share the labeled cells' batch and composition, so they cannot
    select a network for other cells. Message passing, consistency training and feature
    dropout all do well on them, and can each mislabel a whole query of one type.
    """
    if has_edges or GRAPH_NETWORK_PARAMS & user_params.keys():
        return dict(COMMON_PARAMS)
    label_count = max(int(np.sum(class_indices >= 0)), MIN_LABEL_COUNT)
    config = ModelConfig(
        channel_dim=8 if class_indices.max() < 16 else 16,
        n_layers=0,
        feature_dropout=0.0,
        dropout=0.1,
        weight_decay=WEIGHT_DECAY / label_count,
    )
    return asdict(config) | COMMON_PARAMS
