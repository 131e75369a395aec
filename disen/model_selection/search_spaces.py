"""The parameter ranges that `tune` searches."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from ..ipgdn.candidates import RESIDUAL_ONLY_PARAMS

if TYPE_CHECKING:
    from optuna import Trial

type Params = dict[str, Any]
type Ranges = dict[str, tuple[float, float]]

# The wide search keeps these as a fit with the defaults selects them.
INHERITED_PARAMS = ("network", "channel_dim", "edge_weight_power")
MAX_LAYERS = 14
WIDE_FLAGS = ("relu", "own_features")
# A range with a positive lower bound is searched on a log scale.
WIDE_RANGES: Ranges = {
    "restart": (0, 0.25),
    "feature_dropout": (0, 0.92),
    "node_dropout": (0, 0.6),
    "dropout": (0, 0.7),
    "balance": (0, 1),
    "graph_prior": (0, 3),
    "averaging": (0.6, 0.95),
    "hsic_weight": (0.002, 0.3),
    "sharpening": (0.15, 1),
    "learning_rate": (0.003, 0.1),
    "weight_decay": (1e-7, 0.1),
    "consistency_weight": (0, 6),
    "softness": (0.1, 30),
    "temperature": (0.08, 10),
}
# The weight decay of "blocks" is decoupled, and not divided by the number of labels.
BLOCKS_RANGES: Ranges = {
    name: bounds for name, bounds in WIDE_RANGES.items() if name not in RESIDUAL_ONLY_PARAMS
} | {"weight_decay": (0, 30), "label_rate": (0, 0.9)}


def paper_space(trial: Trial) -> Params:
    """Suggest parameters from the IPGDN paper's search space, for `paper()` and `gcn()`.

    Parameters
    ----------
    trial : optuna.Trial
        The trial that draws the values.

    Returns
    -------
    dict
        `learning_rate`, `weight_decay`, `dropout` and `n_layers`.

    References
    ----------
    Liu, Wang, Wu and Xiao, "Independence Promoted Graph Disentangled Networks", AAAI 2020.

    Examples
    --------
    >>> import optuna
    >>> from disen.model_selection import paper_space
    >>> sorted(paper_space(optuna.create_study().ask()))
    ['dropout', 'learning_rate', 'n_layers', 'weight_decay']
    """
    return {
        "learning_rate": trial.suggest_float("learning_rate", math.exp(-8), 1, log=True),
        "weight_decay": trial.suggest_float("weight_decay", math.exp(-10), 1, log=True),
        "dropout": trial.suggest_float("dropout", 0.05, 0.95, step=0.05),
        "n_layers": trial.suggest_int("n_layers", 1, 6),
    }


def wide_space(trial: Trial) -> Params:
    """Suggest the parameters that a fit of the "residual" network otherwise selects.

    Given as `space`, or by default, `tune` adapts it to the network that a fit selects.

    Parameters
    ----------
    trial : optuna.Trial
        The trial that draws the values.

    Returns
    -------
    dict
        Parameters of `IPGDNClassifier`. Their ranges contain every default candidate.

    Examples
    --------
    >>> import optuna
    >>> from disen.model_selection import wide_space
    >>> 0 <= wide_space(optuna.create_study().ask())["n_layers"] <= 14
    True
    """
    return _suggest_wide(trial, WIDE_RANGES, WIDE_FLAGS)


def _suggest_wide(trial: Trial, ranges: Ranges, flags: tuple[str, ...]) -> Params:
    return (
        {"n_layers": trial.suggest_int("n_layers", 0, MAX_LAYERS)}
        | {name: trial.suggest_categorical(name, [False, True]) for name in flags}
        | {
            name: trial.suggest_float(name, low, high, log=low > 0)
            for name, (low, high) in ranges.items()
        }
    )


def _get_wide_ranges(defaults: Params) -> Ranges:
    """Return the ranges of the parameters that the estimator and its network read."""
    ranges = BLOCKS_RANGES if defaults["network"] == "blocks" else WIDE_RANGES
    return {name: bounds for name, bounds in ranges.items() if name in defaults}


def suggest_for_network(trial: Trial, defaults: Params) -> Params:
    """Suggest parameters for the network of `defaults`, the `chosen_` of a fit."""
    flags = () if defaults["network"] == "blocks" else WIDE_FLAGS
    inherited_params = {name: defaults[name] for name in INHERITED_PARAMS}
    return inherited_params | _suggest_wide(trial, _get_wide_ranges(defaults), flags)


def clip_to_ranges(params: Params) -> Params:
    """Return `params` within the ranges, which a value that the user set may exceed."""
    return (
        params
        | {"n_layers": min(params["n_layers"], MAX_LAYERS)}
        | {
            name: float(min(max(params[name], low), high))
            for name, (low, high) in _get_wide_ranges(params).items()
        }
    )
