"""The score of a node pair: a mixture over channels, plus a network on pair features."""

import math
from typing import NamedTuple

import numpy as np

from .. import _core
from .._core import FloatArray
from ..factors.profiles import ProfiledGraph
from ..graph.pairs import Pairs
from ..nn.parameters import ParameterLayout

N_PAIR_FEATURES = 17
N_HIDDEN_UNITS = 32
# The parameters are this multiple of the stored weights. Adam's steps do not depend on the
# gradient's scale, so the head learns that much faster than the encoder.
GAIN = 3.0
# The initial slope of a channel's log-rate in its cosine.
INITIAL_CHANNEL_SCALE = 3.0
# The initial linear weights, by column. They rank the pairs of a graph with few edges.
ADAMIC_ADAR_COLUMN, NEAR_COSINE_COLUMN = 4, 11
INITIAL_LINEAR_WEIGHTS = {ADAMIC_ADAR_COLUMN: 1.0, NEAR_COSINE_COLUMN: 0.5}


def compute_pair_features(
    data: ProfiledGraph, pairs: Pairs, *, share_sources: bool = False
) -> FloatArray:
    """Return (n_pairs, N_PAIR_FEATURES) values of order 1, symmetric in the two nodes."""
    paths = data.graph.count_paths(pairs, share_sources=share_sources)
    low, high, common = paths.low_degree, paths.high_degree, paths.common_neighbors
    cosine, squared_distance = data.compare_features(pairs)
    triangle_weight, jaccard, group_size, deviation = data.graph.summarize_triangles(pairs)
    columns = [
        np.log1p(low),
        np.log1p(high),
        low == 0,
        np.log1p(common),
        np.log1p(paths.adamic_adar),
        np.log1p(10 * paths.resource_allocation),
        2 * common / (low + high - common).clip(1),
        np.log1p(paths.three_paths),
        np.log1p(100 * paths.normalized_three_paths / np.sqrt((low + 1) * (high + 1))),
        4 * cosine,
        np.log(squared_distance + 1e-3) / 2,
        *(4 * values for values in data.compare_neighborhoods(pairs)),
        np.log1p(100 * triangle_weight) / 2,
        4 * jaccard,
        group_size,
        2 * deviation,
    ]
    return np.array(columns, _core.real).T


class HeadOutput(NamedTuple):
    """The scores, (n_pairs,), and the activations that `backward` needs."""

    scores: FloatArray
    channel_probabilities: FloatArray
    dots: FloatArray
    inputs: FloatArray
    hidden: FloatArray


class LinkHead:
    """score = mixture + linear(inputs) + mlp(inputs), where inputs = [features, mixture].

    `mixture` is the logarithm of the mean over channels of exp(scale * dot + bias).

    Parameters
    ----------
    parameters : ParameterLayout
        The head appends its matrices to it.
    n_channels : int
    """

    def __init__(self, parameters: ParameterLayout, n_channels: int) -> None:
        n_inputs = N_PAIR_FEATURES + 1
        self.channel_scale = parameters.add("head.channel_scale", 1, n_channels)
        self.channel_bias = parameters.add("head.channel_bias", 1, n_channels)
        self.hidden_weight = parameters.add("head.hidden_weight", n_inputs, N_HIDDEN_UNITS)
        self.hidden_bias = parameters.add("head.hidden_bias", 1, N_HIDDEN_UNITS)
        self.output_weight = parameters.add("head.output_weight", 1, N_HIDDEN_UNITS)
        self.linear_weight = parameters.add("head.linear_weight", 1, n_inputs)
        self.bias = parameters.add("head.bias", 1, 1)

    def initialize(self, weights: FloatArray, rng: np.random.Generator) -> None:
        """Write the initial weights, with which the hidden layer has no effect."""
        self.channel_scale(weights)[:] = INITIAL_CHANNEL_SCALE / GAIN
        hidden_weight = self.hidden_weight(weights)
        bound = 1 / (GAIN * math.sqrt(len(hidden_weight)))
        hidden_weight[:] = rng.uniform(-bound, bound, hidden_weight.shape)
        for column, value in INITIAL_LINEAR_WEIGHTS.items():
            self.linear_weight(weights)[0, column] = value / GAIN
        self.bias(weights)[:] = -1 / GAIN

    def mix_channels(
        self, weights: FloatArray, dots: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return `mixture`, (n_pairs, 1), and each channel's fraction of its rate."""
        # Column-major arrays make the reductions over the few channels fast.
        logits = np.asfortranarray(dots) * self.channel_scale(weights)
        logits = GAIN * (logits + self.channel_bias(weights))
        max_logits = logits.max(axis=1, keepdims=True)
        rates = np.exp(logits - max_logits)
        totals = rates.sum(axis=1, keepdims=True)
        return np.log(totals / dots.shape[1]) + max_logits, rates / totals

    def forward(
        self, weights: FloatArray, dots: FloatArray, features: FloatArray
    ) -> HeadOutput:
        """Score pairs from their `dots`, (n_pairs, n_channels), and centered `features`."""
        dots = np.asfortranarray(dots)
        mixture, channel_probabilities = self.mix_channels(weights, dots)
        inputs = np.hstack([features, mixture - 1])
        hidden = inputs @ (GAIN * self.hidden_weight(weights))
        hidden += GAIN * self.hidden_bias(weights)
        np.maximum(hidden, 0, out=hidden)
        scores = mixture[:, 0] + GAIN * (
            hidden @ self.output_weight(weights)[0]
            + inputs @ self.linear_weight(weights)[0]
            + self.bias(weights)[0]
        )
        return HeadOutput(scores, channel_probabilities, dots, inputs, hidden)

    def backward(
        self,
        output: HeadOutput,
        grad_scores: FloatArray,
        grad_channel_logits: FloatArray | float,
        weights: FloatArray,
        gradients: FloatArray,
    ) -> FloatArray:
        """Write the gradients of the head's weights, and return that of the dots.

        `grad_channel_logits` is from a further loss on `channel_probabilities`.
        """
        scaled = GAIN * grad_scores
        self.bias(gradients)[:] = scaled.sum()
        self.linear_weight(gradients)[:] = scaled @ output.inputs
        self.output_weight(gradients)[:] = scaled @ output.hidden
        grad_hidden = (GAIN * scaled[:, None]) * self.output_weight(weights)
        grad_hidden *= output.hidden > 0
        self.hidden_weight(gradients)[:] = output.inputs.T @ grad_hidden
        self.hidden_bias(gradients)[:] = np.ones_like(scaled) @ grad_hidden
        grad_mixture = (
            grad_scores
            + scaled * self.linear_weight(weights)[0, -1]
            + grad_hidden @ self.hidden_weight(weights)[-1]
        )
        grad_logits = GAIN * (
            grad_mixture[:, None] * output.channel_probabilities + grad_channel_logits
        )
        self.channel_bias(gradients)[:] = grad_logits.sum(axis=0)
        self.channel_scale(gradients)[:] = (grad_logits * output.dots).sum(axis=0)
        return np.asarray(grad_logits * self.channel_scale(weights))
