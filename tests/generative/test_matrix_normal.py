import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from disen.generative import (
    estimate_precision,
    laplacian,
    laplacian_solver,
    log_density,
    sample_prior,
    sample_rows,
)

from ..helpers import make_random_graph
from .enumeration import compute_dense_laplacian, compute_log_pdet

# Directed and weighted, with two components and an isolated node.
GRAPH = sparse.csr_array(
    ([1, 2, 0.5, 3, 1], ([0, 1, 1, 2, 3], [1, 0, 2, 0, 4])), shape=(6, 6)
)
R = np.array([[2, 0.9, 0], [0.9, 1, -0.3], [0, -0.3, 4]])


def compute_reference_laplacian(weighting):
    symmetric = (GRAPH + GRAPH.T).toarray() / 2
    if weighting == "degree":
        symmetric = np.linalg.pinv(np.diag(symmetric.sum(axis=1))) @ symmetric
    return compute_dense_laplacian(symmetric)


@pytest.mark.parametrize("weighting", ["plain", "degree"])
def test_row_covariance_is_laplacian_pseudoinverse(weighting):
    expected = compute_reference_laplacian(weighting)
    np.testing.assert_allclose(laplacian(GRAPH, weighting=weighting).toarray(), expected)
    X = sample_rows(GRAPH, 200_000, weighting=weighting, random_state=0)
    np.testing.assert_allclose(X @ X.T / 200_000, np.linalg.pinv(expected), atol=0.006)


def test_component_means_match_means_argument(rng):
    means = rng.normal(size=(6, 3))
    X = sample_rows(GRAPH, R, means=means, random_state=0)
    for nodes in ([0, 1, 2], [3, 4], [5]):
        np.testing.assert_allclose(X[nodes].mean(axis=0), means[nodes].mean(axis=0))
    assert np.abs(X - means)[:5].min() > 0


@pytest.mark.parametrize("weighting", ["plain", "degree"])
def test_log_density_matches_singular_multivariate_normal(weighting):
    X = sample_rows(GRAPH, R, weighting=weighting, random_state=0)
    covariance = np.kron(
        np.linalg.pinv(compute_reference_laplacian(weighting)), np.linalg.inv(R)
    )
    expected = stats.multivariate_normal(cov=covariance, allow_singular=True).logpdf(
        X.ravel()
    )
    for rows in (X, X + 1e6, sparse.csr_array(X)):
        assert log_density(rows, GRAPH, R, weighting=weighting) == pytest.approx(expected)


def test_networkx_graph_preserves_weights_and_aligns_by_node_id():
    X = sample_rows(GRAPH, R, random_state=0)
    directed = nx.from_scipy_sparse_array(GRAPH, create_using=nx.DiGraph)
    np.testing.assert_allclose(
        laplacian(directed).toarray(), compute_reference_laplacian("plain")
    )
    relabeled = nx.relabel_nodes(directed, dict(enumerate("abcdef")))
    shuffled = pd.DataFrame(X, index=list("abcdef")).iloc[[3, 0, 5, 1, 4, 2]]
    assert log_density(shuffled, relabeled, R) == pytest.approx(log_density(X, GRAPH, R))


def make_graph(kind, rng):
    if kind == "disconnected":
        return make_random_graph(rng, 900, 1.5)
    if kind == "dense":
        return make_random_graph(rng, 900, 12)
    lattice = nx.path_graph(900) if kind == "path" else nx.grid_2d_graph(30, 30)
    return nx.adjacency_matrix(lattice).astype(float)


@pytest.mark.parametrize("kind", ["disconnected", "dense", "path", "grid"])
def test_all_solver_paths_match_dense_reference(rng, monkeypatch, kind):
    graph = make_graph(kind, rng)
    matrix = compute_dense_laplacian(graph.toarray())
    rank, zeros = np.linalg.matrix_rank(matrix, hermitian=True), np.zeros((900, 1))
    expected = (compute_log_pdet(matrix) - rank * np.log(2 * np.pi)) / 2
    monkeypatch.setattr(laplacian_solver, "MIN_ELIMINATION_NODES", 900)
    X = sample_rows(graph, 50, random_state=0)
    assert np.trace(X.T @ matrix @ X) == pytest.approx(50 * rank, rel=0.03)
    monkeypatch.setattr(laplacian_solver, "MIN_ELIMINATION_NODES", 0)
    assert log_density(zeros, graph) == pytest.approx(expected, abs=1e-6)
    np.testing.assert_allclose(sample_rows(graph, 50, random_state=0), X, atol=1e-7)
    monkeypatch.setattr(laplacian_solver, "MAX_DENSE_NODES", 0)
    assert log_density(zeros, graph) == pytest.approx(expected, abs=1)
    np.testing.assert_allclose(sample_rows(graph, 50, random_state=0), X, atol=1e-5)


def test_path_and_star_match_closed_form_tree_density():
    n = 50_000
    expected = (np.log(n) - (n - 1) * np.log(2 * np.pi)) / 2
    for sources in (np.arange(n - 1), np.zeros(n - 1, int)):
        edges = np.column_stack([sources, np.arange(1, n)])
        assert log_density(np.zeros((n, 1)), edges) == pytest.approx(expected)


def test_estimate_precision_recovers_r_and_maximizes_density():
    graph = sample_prior(5000, "fixed_degree", 1, random_state=0)
    X = sample_rows(graph, R, random_state=0)
    np.testing.assert_allclose(estimate_precision(X, graph), R, atol=0.1, rtol=0.05)
    mle = estimate_precision(X, graph, shrinkage=0)
    alternatives = [R, 0.99 * mle, 1.01 * mle]
    assert log_density(X, graph, mle) > max(
        log_density(X, graph, precision) for precision in alternatives
    )


def test_shrinkage_improves_held_out_density_and_is_scale_invariant(rng):
    graph, scales = nx.cycle_graph(50), 10.0 ** rng.integers(-8, 8, 40)
    X, X_test = (sample_rows(graph, 40, random_state=seed) for seed in (0, 1))
    shrunk, unshrunk = (estimate_precision(X, graph, shrinkage=s) for s in ("auto", 0))
    assert log_density(X_test, graph, shrunk) > log_density(X_test, graph, unshrunk) + 1000
    rescaled = estimate_precision(X * scales, graph) * scales * scales[:, None]
    np.testing.assert_allclose(rescaled, shrunk, atol=1e-8)
    X[:, 0] = 7
    assert np.linalg.eigvalsh(estimate_precision(X[:10], nx.path_graph(10))).min() > 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sample_rows(GRAPH, -R), "positive definite"),
        (lambda: sample_rows(GRAPH, np.triu(R)), "symmetric"),
        (lambda: sample_rows(GRAPH, 2, means=np.zeros(3)), "means must have shape"),
        (lambda: sample_rows(-GRAPH, 2), "negative"),
        (lambda: log_density(np.eye(5), GRAPH), r"shape \(6, 6\).*5"),
        (lambda: log_density(np.eye(6), GRAPH, R), "6 columns"),
        (lambda: estimate_precision(np.ones((6, 2)), GRAPH), "constant along every edge"),
        (
            lambda: estimate_precision(np.eye(6), GRAPH, shrinkage=0),
            "Increase `shrinkage=`",
        ),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()
