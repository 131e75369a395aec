"""Tests of the k-nearest-neighbor and bandwidth calibration kernels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.spatial.distance import cdist
from scipy.stats import entropy

from disen import _core
from disen.coupling.affinity import calibrate_affinities
from disen.neighbors.ivf import IVFIndex

from ..helpers import assert_close, seeds, to_kernel_array


@given(seeds, st.integers(1, 900), st.integers(1, 40), st.integers(1, 20))
def test_exact_search_breaks_ties_by_lower_index(simd_target, seed, n, n_dims, k):
    rng, k = np.random.default_rng(seed), min(k, n)
    # Small integers tie often, and their distances are exact in any precision.
    points, queries = rng.integers(0, 5, (n, n_dims)), rng.integers(0, 5, (120, n_dims))
    index = IVFIndex(points, k, np.random.RandomState(0), 2)
    indices, sq_distances = index.search(queries, k, 2, exact=True)
    expected = cdist(queries, points, "sqeuclidean")
    np.testing.assert_array_equal(
        indices, np.argsort(expected, axis=1, kind="stable")[:, :k]
    )
    np.testing.assert_array_equal(sq_distances, np.sort(expected, axis=1)[:, :k])


def test_exact_search_is_robust_to_cancellation_in_distant_clusters(simd_target, rng):
    points = to_kernel_array(rng.normal(size=(600, 5)) + 1e4 * rng.integers(0, 2, (600, 1)))
    indices = IVFIndex(points, 6, np.random.RandomState(0), 2).search(
        points, 6, 2, exact=True
    )[0]
    np.testing.assert_array_equal(indices, np.argsort(cdist(points, points), axis=1)[:, :6])


@given(seeds, st.integers(1, 200), st.integers(1, 20))
def test_push_distances_selects_k_smallest(simd_target, seed, n, k):
    distances, k = (
        to_kernel_array(np.random.default_rng(seed).integers(0, 30, (7, n))),
        min(k, n),
    )
    heaps = _core.knn.KNNHeaps(7, k, 2)
    heaps.push_distances(0, distances)
    expected = np.argsort(distances, axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(heaps.get_sorted_neighbors()[0], expected)


@given(seeds, st.integers(5, 100), st.floats(0.1, 0.9), st.booleans(), st.floats(-12, 12))
def test_calibration_matches_a_root_finder(
    simd_target, seed, k, fraction, use_perplexity, log_scale
):
    distances = np.sort(np.random.default_rng(seed).gamma(3, size=(4, k)), axis=1)
    target = 1 + fraction * (k - 1)
    weights, _ = calibrate_affinities(
        to_kernel_array(distances * 10**log_scale), target, use_perplexity, 2
    )
    for actual, shifted_distances in zip(
        weights, distances - distances[:, :1], strict=True
    ):

        def compute_residual(log_precision, shifted_distances=shifted_distances):
            values = np.exp(-np.exp(log_precision) * shifted_distances)
            return (np.exp(entropy(values)) if use_perplexity else values.sum()) - target

        expected = np.exp(
            -np.exp(brentq(compute_residual, -20, 20, xtol=1e-14)) * shifted_distances
        )
        assert_close(actual, expected, 5000)


def test_calibration_handles_ties_and_missing_neighbors(simd_target):
    rows = to_kernel_array([[2, 2, 2, 2], [0, 1, np.inf, np.inf], [np.inf] * 4])
    weights, _ = calibrate_affinities(rows, 3, True, 1)
    np.testing.assert_allclose(
        weights, [[1, 1, 1, 1], [1, 1, 0, 0], [0, 0, 0, 0]], atol=1e-5
    )


@pytest.mark.parametrize("n_dims", [24, 33, 200])
def test_quantized_search_is_exact_for_rows_of_any_norm(simd_target, rng, n_dims):
    points = rng.normal(size=(500, n_dims))
    points[:100] += 1e3
    points[100:200] *= 10.0 ** rng.uniform(-12, 12, (100, 1))
    points[200:250, 0] *= 1e4
    points[250] = 0
    points = to_kernel_array(points)
    index = IVFIndex(points, 6, np.random.RandomState(0), 2)
    expected = np.sort(cdist(points, points, "sqeuclidean"), axis=1)[:, :6]
    actual = index.search(None, 6, 2, exact=True).distances
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
