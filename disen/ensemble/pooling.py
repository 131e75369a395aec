"""Selecting and weighting the members of an ensemble on held-out samples.

The pooled output is a baseline plus a weighted sum of the members' outputs. For class
logits that is a product of experts, in which independent evidence accumulates.
"""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from .._core import FloatArray
from ..training.tasks.targets import Targets

NETWORK = "network"
# On the weights of outputs with unit root mean square, in units of one sample's loss.
L2_PENALTY = 0.3
# A member is added if it lowers the loss by this many standard errors, and by this
# fraction of the loss.
Z_THRESHOLD, MIN_RELATIVE_GAIN = 1.0, 0.002
# In nats. Once few samples are all classified correctly, further gains mean nothing.
MIN_LOG_LOSS_GAIN = 0.5


def fit_weights(
    outputs: Mapping[str, FloatArray], targets: Targets
) -> tuple[FloatArray, FloatArray]:
    """Return the non-negative weights with the lowest loss, and each sample's loss."""
    scales = np.array([compute_spread(each, targets) for each in outputs.values()])
    scales[scales < 1e-12] = np.inf
    terms = np.array([each.ravel() for each in outputs.values()], np.float64)
    terms /= scales[:, None]

    def pool_outputs(weights: NDArray[np.float64]) -> FloatArray:
        return (weights @ terms).reshape(targets.values.shape) + targets.baseline

    def compute_loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        loss, grad_outputs = targets.compute_loss_and_gradient(pool_outputs(weights))
        loss += float(L2_PENALTY * weights @ weights)
        gradient = terms @ grad_outputs.ravel() + 2 * L2_PENALTY * weights
        return loss / len(targets), gradient / len(targets)

    initial = np.full(len(terms), 1 / len(terms))
    bounds = [(0, None)] * len(terms)
    weights = minimize(compute_loss, initial, jac=True, bounds=bounds, tol=1e-6).x
    losses = targets.compute_losses(pool_outputs(weights))
    return weights / scales, losses


def compute_spread(outputs: FloatArray, targets: Targets) -> float:
    """Return the root mean square of `outputs`, less the shifts that a softmax ignores."""
    groups = outputs.reshape(-1, targets.softmax_size)
    if not targets.is_regression:
        groups = groups - groups.mean(axis=1, keepdims=True)
    return math.sqrt(np.mean(np.square(groups, dtype=np.float64)))


def select_members(outputs: Mapping[str, FloatArray], targets: Targets) -> list[str]:
    """Return the network and the members that improve on it, by forward selection."""

    def compute_losses(names: list[str]) -> FloatArray:
        return fit_weights({name: outputs[name] for name in names}, targets)[1]

    selected, losses = [NETWORK], compute_losses([NETWORK])
    candidates = [name for name in outputs if name != NETWORK]
    while candidates:
        trials = {name: compute_losses([*selected, name]) for name in candidates}
        candidates = [
            name for name in candidates if _is_significant(losses, trials[name], targets)
        ]
        if candidates:
            candidates.sort(key=lambda name: trials[name].sum())
            selected.append(candidates.pop(0))
            losses = trials[selected[-1]]
    return [name for name in outputs if name in selected]


def _is_significant(losses: FloatArray, new_losses: FloatArray, targets: Targets) -> bool:
    gains = losses - new_losses
    return bool(
        gains.sum()
        > max(
            Z_THRESHOLD * gains.std() * math.sqrt(len(gains)),
            MIN_RELATIVE_GAIN * losses.sum(),
            0 if targets.is_regression else MIN_LOG_LOSS_GAIN,
        )
    )
