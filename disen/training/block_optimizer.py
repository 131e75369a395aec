"""The optimizer of the "blocks" network, and its learning rate schedule."""

import math
from functools import cache

import numpy as np
from sklearn.utils import gen_even_slices

from .._core import FloatArray
from .._utils.state import State
from ..nn.config import ModelConfig
from ..nn.network import Network
from ..optim import SOAP, Adam

WARMUP_STEPS = 5
# The learning rate decays as 1 / sqrt(1 + step / DECAY_STEPS). The schedule needs no final
# step, so training may stop or resume anywhere; the moving average does the annealing.
DECAY_STEPS = 100
# Larger matrices are preconditioned in tiles, so that the cost is linear in their size.
MAX_TILE_SIZE = 384
MAX_REFRESH_INTERVAL = 16
# By a matrix's name or its suffix. The inputs of the first three have a norm of about 1,
# and those of the others entries of about 1.
LR_MULTIPLIERS = {
    "layer0.weight": 2.0,
    "degrees.weight": 1.0,
    "labels.weight": 6.0,
    "head.weight": 0.3,
    "projection": 0.5,
}


@cache
def _split_evenly(size: int) -> tuple[slice, ...]:
    return tuple(gen_even_slices(size, math.ceil(size / MAX_TILE_SIZE))) if size else ()


def _get_lr_multiplier(name: str) -> float:
    return next((value for key, value in LR_MULTIPLIERS.items() if name.endswith(key)), 1)


def _create_soap(tile: FloatArray, n_nodes: int) -> SOAP:
    """Refresh the eigenbases as often as is cheap beside the passes over the nodes."""
    interval = math.ceil(max(tile.shape) ** 2 / (4 * n_nodes))
    return SOAP(tile, min(interval, MAX_REFRESH_INTERVAL))


class BlockOptimizer:
    """SOAP on every matrix but that of sparse features, which gets Adam.

    The weight decay is decoupled, and shrinks only the features' matrix: it lowers the
    weight of the features beside the degrees and the labels.
    """

    def __init__(self, weights: FloatArray, network: Network, config: ModelConfig) -> None:
        self.weights, self.config, self.n_steps = weights, config, 0
        self.views = network.parameters.views
        self.parts: list[tuple[str, tuple[slice, slice], SOAP | Adam]] = []
        input_layer = network.encoder.input_layer
        self.input_weight = input_layer.weight
        for name, view in self.views.items():
            matrix = view(weights)
            if view is input_layer.weight and not isinstance(
                input_layer.inputs.rows, np.ndarray
            ):
                adam = Adam(matrix.ravel(), 0, 0, network.n_threads)
                self.parts.append((name, np.s_[:, :], adam))
                continue
            self.parts += [
                (
                    name,
                    (rows, columns),
                    _create_soap(matrix[rows, columns], network.n_nodes),
                )
                for rows in _split_evenly(matrix.shape[0])
                for columns in _split_evenly(matrix.shape[1])
            ]

    def step(self, gradient: FloatArray) -> None:
        self.n_steps += 1
        learning_rate = (
            self.config.learning_rate
            * min(self.n_steps / WARMUP_STEPS, 1)
            / math.sqrt(1 + self.n_steps / DECAY_STEPS)
        )
        input_weight = self.input_weight(self.weights)
        input_weight *= math.exp(-learning_rate * self.config.weight_decay)
        for name, tile, optimizer in self.parts:
            optimizer.learning_rate = learning_rate * _get_lr_multiplier(name)
            optimizer.step(self.views[name](gradient)[tile].reshape(optimizer.values.shape))

    def state_dict(self) -> State:
        states = [optimizer.state_dict() for _, _, optimizer in self.parts]
        return {"n_steps": self.n_steps, "parts": states}

    def load_state_dict(self, state: State) -> None:
        self.n_steps = state["n_steps"]
        for (_, _, optimizer), saved in zip(self.parts, state["parts"], strict=True):
            optimizer.load_state_dict(saved)
