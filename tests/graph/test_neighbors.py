import os
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import pairwise_distances

from disen._utils.errors import InputError
from disen._utils.threads import limit_blas_threads
from disen.neighbors import KNNGraph, build_neighbor_index, factory, ivf
from disen.neighbors.base import compute_overlap
from disen.neighbors.metric_transform import compute_principal_axes

from ..helpers import make_blobs

R = np.diag([9.0, 1, 1, 4, 0.1, 1]) + 0.2


def run_search(X, k=7, **options):
    with limit_blas_threads():
        index = build_neighbor_index(X, k, np.random.RandomState(0), 2, **options)
        return index, index.kneighbors(X, 2)


def assert_matches_distances(actual, distances):
    expected = np.argsort(distances + np.diag(np.full(len(distances), np.inf)), axis=1)[
        :, :7
    ]
    np.testing.assert_array_equal(actual.indices, expected)
    ratios = actual.distances / np.take_along_axis(distances, expected, axis=1)
    np.testing.assert_allclose(ratios, ratios[0, 0], rtol=1e-3)


@pytest.mark.parametrize(
    ("metric", "params"),
    [
        *[(name, {}) for name in ("euclidean", "sqeuclidean", "cosine", "correlation")],
        *[(name, {}) for name in ("manhattan", "chebyshev", "canberra", "minkowski")],
        *[(name, {}) for name in ("seuclidean", "mahalanobis")],
        ("minkowski", {"p": 3}),
        ("mahalanobis", {"VI": R}),
    ],
)
def test_named_metrics_match_scikit_learn(rng, metric, params):
    X = rng.normal(size=(80, 6)) + 1
    actual = run_search(X, metric=metric, metric_params=params)[1]
    assert_matches_distances(actual, pairwise_distances(X, metric=metric, **params))


def test_boolean_metric_accepts_float_input(rng):
    X = rng.random((60, 40)) < 0.3
    actual = run_search(X.astype(float), metric="jaccard")[1]
    expected = np.sort(pairwise_distances(X, metric="jaccard"), axis=1)[:, 1:8]
    np.testing.assert_allclose(
        actual.distances / actual.distances[0, 0], expected / expected[0, 0], 1e-5
    )


def test_weighted_metric_matches_quadratic_form(rng):
    X = rng.normal(size=(80, 6))
    offsets = X[:, None] - X[None]
    expected = np.sqrt(np.einsum("ijk,kl,ijl->ij", offsets, R, offsets))
    assert_matches_distances(
        run_search(X, metric="weighted", metric_params={"R": R})[1], expected
    )


@pytest.mark.parametrize("metric", ["manhattan", "chebyshev"])
def test_kernel_metrics_are_exact_at_any_offset(simd_target, rng, metric, monkeypatch):
    monkeypatch.setattr("disen.neighbors.brute_force.BATCH_DIFFERENCES", 1)
    X = rng.normal(size=(301, 7))
    actual = run_search(1e30 * (X + 1e6), metric=metric)[1]
    assert_matches_distances(actual, pairwise_distances(X, metric=metric))


def compute_power_distance(a, b, power):
    return np.sum(np.abs(a - b) ** power)


@pytest.mark.parametrize(
    "metric", [compute_power_distance, numba.njit(compute_power_distance)]
)
def test_callable_metric_with_and_without_numba(rng, metric):
    X = rng.normal(size=(40, 6))
    actual = run_search(X, metric=metric, metric_params={"power": 3})[1]
    assert_matches_distances(actual, pairwise_distances(X, metric="minkowski", p=3) ** 3)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_wide_sparse_input_is_not_densified(rng, metric):
    X = rng.random((60, 30)) * (rng.random((60, 30)) < 0.6)
    rows, columns = X.nonzero()
    wide_matrix = sparse.csr_array(
        (X[rows, columns], (rows, columns * 10**5)), shape=(60, 3 * 10**6)
    )
    assert_matches_distances(
        run_search(wide_matrix, metric=metric)[1], pairwise_distances(X, metric=metric)
    )


def test_precomputed_distances_dense_and_sparse(rng):
    distances = pairwise_distances(rng.normal(size=(50, 4)))
    truncated = distances * (distances <= np.sort(distances, axis=1)[:, [12]])
    for matrix in (distances, 1e30 * distances, sparse.csr_array(truncated)):
        assert_matches_distances(run_search(matrix, metric="precomputed")[1], distances)


@pytest.mark.parametrize(
    "transform", [lambda X: X * 1e-20, lambda X: X * 1e20, lambda X: X + 1e9]
)
def test_search_is_invariant_to_scale_and_offset(rng, transform):
    X = rng.normal(size=(80, 6))
    assert_matches_distances(run_search(transform(X))[1], pairwise_distances(X))


def test_outlier_does_not_change_other_neighbors(rng):
    X = rng.normal(size=(80, 6))
    actual = run_search(np.vstack([X, np.full(6, 1e30)]))[1]
    np.testing.assert_array_equal(actual.indices[:80], run_search(X)[1].indices)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_pca_preserves_neighbors_of_low_rank_data(rng, convert):
    X = rng.normal(size=(90, 4)) @ rng.normal(size=(4, 200))
    assert_matches_distances(run_search(convert(X), n_pca=4)[1], pairwise_distances(X))


def test_ivf_recall_estimate_is_accurate(monkeypatch):
    monkeypatch.setattr(ivf, "MAX_EXACT_ROWS", 1000)
    X = make_blobs(8000, n_clusters=6, n_columns=10)[0]
    index, actual = run_search(X, 15)
    recall = compute_overlap(
        actual.indices, run_search(X, 15, exact=True)[1].indices
    ).mean()
    assert index.ivf.n_probes < index.ivf.n_lists / 3
    assert recall > 0.97 and index.recall == pytest.approx(recall, abs=0.01)


def check_nndescent_recall():
    X = make_blobs(600)[0]
    expected = run_search(X, metric="manhattan")[1]
    factory.MAX_PAIRWISE_ROWS = 100
    index, actual = run_search(X, metric="manhattan")
    assert type(index).__name__ == "NNDescentIndex"
    assert compute_overlap(actual.indices, expected.indices).mean() > 0.97
    assert index.recall > 0.97
    np.testing.assert_allclose(
        actual.distances.mean(), expected.distances.mean(), rtol=0.01
    )


def test_nndescent_recall_estimate_is_accurate():
    # numba reads the variable at its import. Without optimization it compiles faster.
    subprocess.run(
        [
            sys.executable,
            "-c",
            f"import {__name__} as tests; tests.check_nndescent_recall()",
        ],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"NUMBA_OPT": "0"},
        check=True,
    )


def test_ivf_recall_is_measured_on_held_out_rows(rng, monkeypatch):
    monkeypatch.setattr(ivf, "MAX_EXACT_ROWS", 1000)
    samples, compute_ranks = [], ivf.IVFIndex._compute_probe_ranks

    def record_sample(index, queries, *arguments):
        samples.append(queries[:, : index.n_dims])
        return compute_ranks(index, queries, *arguments)

    monkeypatch.setattr(ivf.IVFIndex, "_compute_probe_ranks", record_sample)
    X = rng.normal(size=(4000, 8))
    index, actual = run_search(X, 15)
    row_indices = {row.tobytes(): i for i, row in enumerate(index.get_fitted_rows())}
    tuning, held_out = ([row_indices[row.tobytes()] for row in rows] for rows in samples)
    assert len(held_out) == 300 and set(tuning).isdisjoint(held_out)
    expected = run_search(X, 15, exact=True)[1]
    recall = compute_overlap(actual.indices[held_out], expected.indices[held_out]).mean()
    assert index.recall == pytest.approx(recall, abs=1e-9) and recall < 1


def test_measuring_recall_draws_no_random_numbers(rng, monkeypatch):
    X, next_draws = rng.normal(size=(2000, 3)), []
    for max_exact_rows in (100, 2000):
        monkeypatch.setattr(ivf, "MAX_EXACT_ROWS", max_exact_rows)
        random_state = np.random.RandomState(0)
        build_neighbor_index(X, 7, random_state, 1)
        next_draws.append(random_state.random())
    assert next_draws[0] == next_draws[1]


@pytest.mark.parametrize(
    ("convert", "options", "backend"),
    [
        (np.asarray, {}, "IVFNeighborIndex"),
        (np.asarray, {"metric": "mahalanobis", "n_pca": 3}, "IVFNeighborIndex"),
        (sparse.csr_array, {"n_pca": 3}, "IVFNeighborIndex"),
        (sparse.csr_array, {"exact": True}, "BruteForceIndex"),
        (np.asarray, {"metric": "manhattan", "exact": True}, "BruteForceIndex"),
        (np.asarray, {"metric": "manhattan"}, "NNDescentIndex"),
        (pairwise_distances, {"metric": "precomputed"}, "PrecomputedIndex"),
    ],
)
def test_each_backend_restores_from_its_state(rng, monkeypatch, convert, options, backend):
    monkeypatch.setattr(factory, "MAX_PAIRWISE_ROWS", 10)
    X = convert(rng.normal(size=(30, 6)))
    index = build_neighbor_index(X, 5, np.random.RandomState(0), 1, **options)
    assert type(index).__name__ == backend
    restored = type(index).from_state_dict(index.state_dict())
    np.testing.assert_equal(restored.query(X, 5, 1), index.query(X, 5, 1))
    assert restored.accepts_n_features(X.shape[1])
    assert not restored.accepts_n_features(X.shape[1] - 1)
    with pytest.raises(ValueError, match=rf"{backend}\.k must"):
        type(index).from_state_dict(index.state_dict() | {"k": 30})


@pytest.mark.parametrize("metric", ["euclidian", 3])
def test_unknown_metric_raises_input_error(rng, metric):
    with pytest.raises(InputError, match="metric"):
        run_search(rng.normal(size=(20, 3)), metric=metric)


def test_knn_graph_maps_duplicate_rows_to_one_node(rng):
    X, new_row = rng.normal(size=(20, 3)), rng.normal(size=3)
    graph = KNNGraph(np.vstack([X, X[4]]), np.random.RandomState(0), 1)
    assert graph.n_nodes == 20 and graph.inverse_indices[20] == 4
    queries = graph.connect_queries(np.vstack([X[7], new_row, new_row]), 1)
    assert queries.node_indices.tolist() == [7, 20, 20] and queries.new_rows.tolist() == [1]
    expected = np.argsort(np.linalg.norm(X - new_row, axis=1))[:10]
    np.testing.assert_array_equal(queries.edges.indices, expected)


def test_principal_axes_do_not_depend_on_a_periodic_row_order(rng):
    X = rng.normal(size=(16_384, 5))
    X[::2, 3] += 20
    assert abs(compute_principal_axes(X, 1, 0)[1][3, 0]) > 0.99
