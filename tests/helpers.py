"""Input generators and assertions shared by the test modules."""

import numpy as np
from hypothesis import strategies as st
from scipy import sparse

from disen import _core

seeds = st.integers(0, 2**31)


def to_kernel_array(values):
    """Return a copy of `values` with the kernels' dtype, alignment and padding."""
    out = _core.zeros(*np.shape(values))
    out[...] = values
    return out


def assert_close(actual, expected, n_epsilons=200):
    """Assert an absolute error of at most n_epsilons * eps * max(abs(expected))."""
    tolerance = (
        n_epsilons * np.finfo(_core.real).eps * max(np.abs(expected).max(initial=0), 1e-3)
    )
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def assert_gradient(function, point, gradient, rng, mask=1, step=1e-6):
    """Compare a gradient with central differences along random directions."""
    for _ in range(3):
        direction = rng.normal(size=point.shape) * mask
        upper, lower = (
            function(to_kernel_array(point + s * direction)) for s in (step, -step)
        )
        np.testing.assert_allclose(
            np.sum(gradient * direction),
            (upper - lower) / (2 * step),
            rtol=2e-5,
            atol=1e-7,
        )


def make_random_graph(rng, n, mean_degree, *, weighted=True):
    """Return a symmetric graph without self-loops, which may have isolated nodes."""
    upper = np.triu(rng.random((n, n)) < mean_degree / n, 1)
    upper = upper * (rng.uniform(0.2, 2, (n, n)) if weighted else 1.0)
    return sparse.csr_array(upper + upper.T)


def make_sbm_dataset(n=240, *, homophily=0.9, signal=0.45, n_columns=12, seed=0):
    """Return (X, classes, adjacency) from a stochastic block model with three classes.

    `homophily` is the probability that an edge is intra-class, and `signal` scales the
    class means relative to the unit-variance feature noise.
    """
    rng = np.random.default_rng(seed)
    classes = np.arange(n) % 3
    X = (
        rng.normal(size=(n, n_columns))
        + signal * (np.arange(n_columns) % 3 == classes[:, None]) * 2
    )
    sources = np.repeat(np.arange(n), 3)
    shifts = np.where(
        rng.random(len(sources)) < homophily, 0, rng.integers(1, 3, len(sources))
    )
    targets = 3 * rng.integers(0, n // 3, len(sources)) + (classes[sources] + shifts) % 3
    adjacency = sparse.csr_array((np.ones(len(sources)), (sources, targets)), shape=(n, n))
    adjacency.setdiag(0)
    return X, classes, sparse.csr_array((adjacency + adjacency.T) > 0, dtype=float)


def mask_labels(labels, labeled_nodes):
    """Return `labels` with -1 (unlabeled) everywhere except at `labeled_nodes`."""
    y = np.full_like(labels, -1)
    y[labeled_nodes] = labels[labeled_nodes]
    return y


def make_blobs(n=300, n_clusters=4, n_columns=8, seed=0):
    """Return (X, classes) for well-separated Gaussian clusters with unit variance."""
    rng = np.random.default_rng(seed)
    classes = np.arange(n) % n_clusters
    centers = 6 * rng.normal(size=(n_clusters, n_columns))
    return centers[classes] + rng.normal(size=(n, n_columns)), classes


def compute_1nn_accuracy(embedding, classes):
    """Return the leave-one-out 1-nearest-neighbor accuracy of `embedding`."""
    sq_distances = ((embedding[:, None] - embedding[None]) ** 2).sum(axis=2)
    np.fill_diagonal(sq_distances, np.inf)
    return np.mean(classes[sq_distances.argmin(axis=1)] == classes)
