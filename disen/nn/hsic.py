"""The Hilbert-Schmidt independence criterion (HSIC) between channels, and its gradient.

An `HSICFunction` takes an array of shape (n_nodes, n_channels, channel_dim), and returns
its value and its gradient with respect to that array.
"""

import math
from collections.abc import Callable

import numpy as np
from sklearn.utils import gen_batches

from .._core import FloatArray

type HSICFunction = Callable[[FloatArray], tuple[float, FloatArray]]
type Backward = Callable[[FloatArray], FloatArray]
type FeatureMap = Callable[[FloatArray], tuple[FloatArray, Backward]]

KERNELS = ("linear", "rbf", "laplace", "polynomial")
N_FOURIER_FEATURES = 64


def _compute_gram(values: FloatArray, kernel: str) -> tuple[FloatArray, FloatArray]:
    """Return K[p, q] between a channel's coordinates, and dK[p, q] / d(coordinate p)."""
    left, right = values[..., :, None], values[..., None, :]
    # The coordinates of a unit vector differ by about 1 / sqrt(channel_dim).
    scale = math.sqrt(values.shape[-1])
    if kernel == "polynomial":
        base = 1 + left * right
        return base**2, 2 * base * right
    differences = scale * (left - right)
    if kernel == "rbf":
        gram = np.exp(-(differences**2) / 2)
        return gram, -scale * differences * gram
    gram = np.exp(-np.abs(differences))
    return gram, -scale * np.sign(differences) * gram


def _sum_coordinate_hsic(channels: FloatArray, kernel: str) -> tuple[float, FloatArray]:
    if kernel == "linear":
        centered = channels - channels.mean(axis=2, keepdims=True)
        off_diagonal = 1 - np.eye(channels.shape[1], dtype=channels.dtype)
        dots = centered @ centered.mT * off_diagonal
        return float(np.sum(dots**2)), 4 * dots @ centered
    gram, derivatives = _compute_gram(channels, kernel)
    gram = gram - gram.mean(axis=2, keepdims=True)
    gram -= gram.mean(axis=3, keepdims=True)
    other_grams = gram.sum(axis=1, keepdims=True) - gram
    return float(np.sum(gram * other_grams)), 4 * np.sum(other_grams * derivatives, axis=3)


def make_coordinate_hsic(kernel: str) -> HSICFunction:
    """Return the paper's equations 8 and 10, whose sample is one node's coordinates."""

    def compute_hsic(channels: FloatArray) -> tuple[float, FloatArray]:
        n_nodes, _, channel_dim = channels.shape
        total, gradient = 0.0, np.empty(channels.shape, channels.dtype)
        for batch in gen_batches(n_nodes, 2**18 // (channels[0].size * channel_dim) + 1):
            value, gradient[batch] = _sum_coordinate_hsic(channels[batch], kernel)
            total += value
        normalizer = n_nodes * max(channel_dim - 1, 1) ** 2
        return total / normalizer, gradient / normalizer

    return compute_hsic


def _map_polynomial(channels: FloatArray) -> tuple[FloatArray, Backward]:
    augmented = np.concatenate([channels, np.ones_like(channels[..., :1])], axis=2)
    outer = augmented[..., :, None] * augmented[..., None, :]

    def backward(gradient: FloatArray) -> FloatArray:
        square = gradient.reshape(outer.shape)
        grad_augmented: FloatArray = np.matvec(square + square.mT, augmented)
        return grad_augmented[..., :-1]

    return outer.reshape(*channels.shape[:2], -1), backward


def _make_feature_map(
    kernel: str, channel_dim: int, rng: np.random.Generator
) -> FeatureMap:
    """Return a map to features whose dot product is `kernel`, with its backward pass."""
    if kernel == "linear":
        return lambda channels: (channels, lambda gradient: gradient)
    if kernel == "polynomial":
        return _map_polynomial
    # Random Fourier features of exp(-|x - y|^2 / 2) and of exp(-|x - y|), whose spectrum
    # is the multivariate Cauchy distribution.
    sampled_frequencies = rng.normal(size=(channel_dim, N_FOURIER_FEATURES // 2))
    if kernel == "laplace":
        sampled_frequencies /= np.abs(rng.normal(size=sampled_frequencies.shape[1]))

    def map_fourier(channels: FloatArray) -> tuple[FloatArray, Backward]:
        frequencies = sampled_frequencies.astype(channels.dtype)
        phases = channels @ frequencies
        cos, sin = np.cos(phases), np.sin(phases)

        def backward(gradient: FloatArray) -> FloatArray:
            grad_cos, grad_sin = np.split(gradient, 2, axis=2)
            return (grad_sin * cos - grad_cos * sin) @ frequencies.T

        return np.concatenate([cos, sin], axis=2), backward

    return map_fourier


def _compute_covariances(features: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the centered rows, their covariance by channel pair, and each pair's HSIC."""
    n_nodes, n_channels, n_features = features.shape
    centered = features.reshape(n_nodes, -1)
    centered = centered - centered.mean(axis=0)
    covariance = centered.T @ centered / n_nodes
    blocks = covariance.reshape(n_channels, n_features, n_channels, n_features)
    return centered, blocks, np.einsum("iajb,iajb->ij", blocks, blocks)


def compute_hsic_matrix(channels: FloatArray) -> FloatArray:
    """Return the normalized linear HSIC of every pair of channels, in [0, 1]."""
    hsic = _compute_covariances(channels)[2]
    diagonal = hsic.diagonal() + 1e-12
    normalized: FloatArray = hsic / np.sqrt(np.outer(diagonal, diagonal))
    return normalized


def make_node_hsic(kernel: str, channel_dim: int, rng: np.random.Generator) -> HSICFunction:
    """Return the mean over channel pairs of HSIC(i, j) / sqrt(HSIC(i, i) HSIC(j, j)).

    The nodes are the sample. The value is in [0, 1] and the cost is linear in n_nodes.
    """
    map_features = _make_feature_map(kernel, channel_dim, rng)

    def compute_hsic(channels: FloatArray) -> tuple[float, FloatArray]:
        features, backward = map_features(channels)
        n_nodes, n_channels, n_features = features.shape
        centered, blocks, hsic = _compute_covariances(features)
        diagonal = hsic.diagonal() + 1e-12  # a constant channel has an HSIC of 0
        off_diagonal = 1 - np.eye(n_channels, dtype=centered.dtype)
        weights = off_diagonal / np.sqrt(np.outer(diagonal, diagonal))
        weights /= max(n_channels * (n_channels - 1), 1)
        terms = weights * hsic
        np.fill_diagonal(weights, -terms.sum(axis=1) / diagonal)
        grad_blocks = blocks * weights[:, None, :, None]
        gradient = (
            centered @ grad_blocks.reshape(n_channels * n_features, -1) * (4 / n_nodes)
        )
        return float(terms.sum()), backward(gradient.reshape(features.shape))

    return compute_hsic
