from functools import cache

import joblib
import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.neighbors import kneighbors_graph

from disen import GraphSmoother
from disen.graph.laplacian import compute_lanczos_quadrature

from .helpers import make_blobs, make_random_graph, make_sbm_dataset, seeds


def compute_dense_laplacian(graph):
    degrees = graph.sum(axis=1)
    return (np.diag(degrees) - graph.toarray()) / (degrees.mean() or 1)


@given(seeds, st.integers(2, 60), st.floats(0, 8), st.sampled_from([0, 0.3, 20, 1e4]))
def test_result_matches_dense_closed_form(seed, n, degree, alpha):
    rng, scales = np.random.default_rng(seed), np.array([1e-9, 1, 1e9])
    graph, X = make_random_graph(rng, n, degree), rng.normal(size=(n, 3)) + 5
    expected = np.linalg.solve(np.eye(n) + alpha * compute_dense_laplacian(graph), X)
    actual = GraphSmoother(alpha).fit_transform(X * scales, graph=graph)
    np.testing.assert_allclose(actual / scales, expected, atol=1e-6)


def test_estimated_risk_matches_actual_error(rng):
    graph, signal = make_smooth_signal("plane", 10, rng)
    X = signal + rng.normal(size=signal.shape)
    model = GraphSmoother()
    error = np.mean((model.fit_transform(X, graph=graph) - signal) ** 2)
    assert model.risks_.min() == pytest.approx(error / X.var(axis=0).mean(), rel=0.25)


def make_smooth_signal(kind, n_columns, rng):
    if kind == "communities":
        _, classes, graph = make_sbm_dataset(900, homophily=0.97)
        return graph, rng.normal(size=(3, n_columns))[classes]
    if kind == "path":
        coordinates, graph = (
            np.linspace(0, 1, 900)[:, None],
            nx.adjacency_matrix(nx.path_graph(900)),
        )
    else:
        coordinates = rng.random((900, 2))
        directed = sparse.csr_array(kneighbors_graph(coordinates, 8))
        graph = directed.maximum(directed.T)
    frequencies = 5 * rng.normal(size=(coordinates.shape[1], n_columns))
    return graph, np.sin(coordinates @ frequencies + rng.uniform(0, 6, n_columns))


@cache
def decompose_laplacian(kind):
    """Return the eigenpairs of the graph that `make_smooth_signal` draws with seed 0."""
    graph = make_smooth_signal(kind, 1, np.random.default_rng(0))[0]
    return np.linalg.eigh(compute_dense_laplacian(graph))


QUADRATURES = {}


def compute_cached_quadrature(matrix, start_vectors, n_steps):
    """Memoize the probes' spectrum, which is the same for each signal on one graph."""
    key = joblib.hash([matrix.data, matrix.indices, matrix.indptr, start_vectors, n_steps])
    if key not in QUADRATURES:
        QUADRATURES[key] = compute_lanczos_quadrature(matrix, start_vectors, n_steps)
    return QUADRATURES[key]


@pytest.mark.parametrize("noise", [0.2, 1, 3])
@pytest.mark.parametrize("n_columns", [5, 40])
@pytest.mark.parametrize("kind", ["path", "plane", "communities"])
def test_auto_alpha_is_near_optimal(rng, kind, n_columns, noise, monkeypatch):
    monkeypatch.setattr(
        "disen.smoother.compute_lanczos_quadrature", compute_cached_quadrature
    )
    graph, signal = make_smooth_signal(kind, n_columns, rng)
    values, vectors = decompose_laplacian(kind)
    filters = 1 / (1 + np.logspace(-3, 5, 81)[:, None, None] * values[:, None])
    ratios = []
    # With few columns, the selected alpha has a high variance, so average over draws.
    for _ in range(4 if n_columns == 5 else 1):
        X = signal + noise * rng.normal(size=signal.shape)
        min_error = (
            ((filters * (vectors.T @ X) - vectors.T @ signal) ** 2).sum(axis=(1, 2)).min()
        )
        ratios.append(
            np.sum((GraphSmoother().fit_transform(X, graph=graph) - signal) ** 2)
            / min_error
        )
    assert np.mean(ratios) < 1.15


def test_knn_smoothing_denoises_and_transforms_rows_independently():
    X, classes = make_blobs(500, n_columns=30)
    centers = np.array([X[classes == c].mean(axis=0) for c in range(4)])[classes]
    model = GraphSmoother().fit(X[:400])
    smoothed = model.transform(X)
    for rows in (slice(400), slice(400, 500)):
        assert np.var(smoothed[rows] - centers[rows]) < 0.6 * np.var(
            X[rows] - centers[rows]
        )
    np.testing.assert_array_equal(model.transform(X[[450, 3]]), smoothed[[450, 3]])


def test_constant_rows_and_edgeless_graphs_are_unchanged():
    X, _, graph = make_sbm_dataset(30)
    np.testing.assert_allclose(GraphSmoother().fit_transform(X, graph=[]), X)
    np.testing.assert_allclose(GraphSmoother().fit_transform(0 * X + 2, graph=graph), 2)
    np.testing.assert_allclose(GraphSmoother().fit_transform(0 * X + 2), 2)


def test_invalid_input_error_names_the_cause():
    X, _, graph = make_sbm_dataset(30)
    with pytest.raises(ValueError, match="pass `graph=`"):
        GraphSmoother().fit(X, graph=graph).transform(X)
    with pytest.raises(ValueError, match="alpha must be at least 0"):
        GraphSmoother(-1).fit(X)


def test_refit_removes_attributes_of_the_previous_fit():
    X, _, graph = make_sbm_dataset(30)
    model = GraphSmoother().fit(X).set_params(alpha=1.0).fit(X, graph=graph)
    assert not hasattr(model, "alphas_") and not hasattr(model, "risks_")
    assert GraphSmoother.from_state_dict(model.state_dict()).alpha_ == 1


def test_auto_alpha_does_not_depend_on_the_units_of_the_columns(rng):
    signal = np.column_stack([np.zeros(500), np.sin(np.linspace(0, 30, 500))])
    noisy, units = signal + rng.normal(scale=0.2, size=signal.shape), np.array([1e3, 1])
    graph = [(node, node + 1) for node in range(499)]
    expected = GraphSmoother().fit_transform(noisy, graph=graph)
    actual = GraphSmoother().fit_transform(noisy * units, graph=graph) / units
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert np.mean((actual - signal)[:, 1] ** 2) < 0.3 * 0.2**2


def test_neighbor_graph_uses_columns_in_every_unit(rng):
    signal = 4 * np.eye(6)[rng.integers(3, size=600) + 1]
    noisy, units = signal + rng.normal(scale=0.2, size=signal.shape), [1e4, 1, 1, 1, 1, 1]
    smoothed = GraphSmoother(alpha=3).fit_transform(noisy * units) / units
    assert np.mean((smoothed - signal)[:, 1:4] ** 2) < 0.2**2
