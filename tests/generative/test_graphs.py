import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from disen import Coupling, CouplingSNE
from disen._utils.threads import limit_blas_threads
from disen.generative import (
    GraphChain,
    edge_means,
    sample_graph,
    sample_posterior,
    sample_prior,
)

from ..helpers import make_blobs
from .enumeration import PRIORS, Enumeration, compute_dense_laplacian, compute_log_pdet

DEGREES = {
    "bernoulli": [1] * 4,
    "fixed_degree": [1, 2, 1, 1, 1],
    "fixed_edges": [1, 1, 1, 0],
}


@pytest.fixture(scope="module", params=PRIORS)
def case(request):
    prior = request.param
    degrees = DEGREES[prior]
    rng = np.random.default_rng(0)
    X = rng.normal(size=(len(degrees), 2))
    weights = rng.uniform(0.5, 2, (len(X), len(X))) * np.exp(-(cdist(X, X) ** 2) / 2)
    return prior, degrees, weights, Enumeration(prior, degrees)


def sample_dense_graphs(function, *arguments, n_samples=600):
    rng = np.random.RandomState(0)
    return np.array(
        [function(*arguments, random_state=rng).toarray() for _ in range(n_samples)]
    )


def test_edge_means_match_enumeration(case):
    prior, degrees, weights, graphs = case
    actual = edge_means(weights, prior, degrees).toarray()
    np.testing.assert_allclose(
        actual, graphs.compute_mean(graphs.compute_distribution(weights)), atol=1e-12
    )


def test_sample_graph_frequencies_match_enumeration(case):
    prior, degrees, weights, graphs = case
    samples = sample_dense_graphs(sample_graph, edge_means(weights, prior, degrees), prior)
    assert graphs.compute_chi_square_z(graphs.compute_distribution(weights), samples) < 4
    assert (
        graphs.compute_chi_square_z(graphs.compute_distribution(weights**0.5), samples) > 8
    )


def test_sample_prior_frequencies_match_enumeration(case):
    prior, degrees, weights, graphs = case
    degree = 0.75 if prior == "fixed_edges" else degrees
    samples = sample_dense_graphs(sample_prior, len(degrees), prior, degree)
    assert (
        graphs.compute_chi_square_z(
            graphs.compute_distribution(np.full_like(weights, 1 / 2)), samples
        )
        < 4
    )


@pytest.mark.parametrize("power", [-1.5, 1.5])
def test_chain_matches_enumeration(case, power):
    prior, degrees, weights, graphs = case
    probabilities = graphs.compute_distribution(weights, power)
    chain = GraphChain(edge_means(weights, prior, degrees), prior, power, random_state=0)
    with limit_blas_threads():
        means, mean_log_pdet = chain.expectations(1500)
        samples = []
        for _ in range(250):
            chain.expectations(2)
            samples.append(chain.graph.toarray())
    # The tolerance is well below the determinant's effect on the means.
    shift = np.abs(
        graphs.compute_mean(probabilities)
        - graphs.compute_mean(graphs.compute_distribution(weights))
    ).max()
    np.testing.assert_allclose(
        means, graphs.compute_mean(probabilities), atol=min(shift / 4, 0.025)
    )
    assert mean_log_pdet == pytest.approx(probabilities @ graphs.log_pdets, abs=0.06)
    assert graphs.compute_chi_square_z(probabilities, np.array(samples)) < 4


def test_sweep_at_power_zero_returns_edge_means(case):
    prior, degrees, weights, _ = case
    means = edge_means(weights, prior, degrees)
    np.testing.assert_allclose(GraphChain(means, prior, 0).sweep(), means.toarray())


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize(("degree", "power"), [(1, 1), (3, 1), (1, 300), (2, -300)])
def test_incremental_log_pdet_matches_dense_reference(rng, prior, degree, power):
    X = rng.random((150, 2))
    means = edge_means(degree * np.exp(-200 * cdist(X, X) ** 2), prior, degree)
    chain = GraphChain(means, prior, power, random_state=0)
    for _ in range(3):
        assert np.isfinite(chain.sweep()).all()
        expected = compute_log_pdet(compute_dense_laplacian(chain.graph.toarray()))
        assert chain.log_pdet == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("prior", PRIORS)
def test_sample_posterior_means_match_both_posteriors(rng, prior):
    coupling = Coupling(prior, prior, strength=3)
    model = CouplingSNE(coupling=coupling, perplexity=2, n_neighbors=3, random_state=0)
    embedding = model.fit_transform(rng.normal(size=(5, 3)))
    means = model.affinities_.toarray()
    weights = 1 / (1 + cdist(embedding, embedding) ** 2)
    if prior == "bernoulli":
        weights *= 3 * means.sum() / 25
    given_layout = edge_means(weights, prior, means.sum(axis=1)).toarray()
    for given, expected in [("data", means), ("layout", given_layout)]:
        actual = sample_dense_graphs(sample_posterior, model, given, n_samples=200).mean(
            axis=0
        )
        assert np.all(
            np.abs(actual - expected)
            <= 4 * np.sqrt(expected / 200) + 0.005 * (expected > 0)
        )


def test_batched_sample_posterior_has_no_self_loops():
    X, classes = make_blobs(1500)
    model = CouplingSNE(max_iter=100, random_state=0).fit(X)
    graph = sample_posterior(model, "layout", random_state=0)
    sources, targets = graph.nonzero()
    assert graph.sum() == 1500 and np.all(sources != targets)
    assert np.mean(classes[sources] == classes[targets]) > 0.7


@pytest.mark.parametrize("prior", PRIORS)
def test_sample_prior_is_sparse_on_large_graphs(prior):
    graph = sample_prior(30_000, prior, 3, random_state=0)
    assert graph.sum() == pytest.approx(90_000, rel=0.02) and not graph.diagonal().any()


@pytest.mark.parametrize("prior", PRIORS)
def test_zero_expectations_give_empty_graph(prior):
    means = edge_means(sparse.csr_array((3, 3)), prior)
    assert sample_graph(means, prior).nnz == 0
    assert not GraphChain(means, prior, 1).sweep().any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: edge_means(-np.ones((3, 3)), "bernoulli"), "non-negative"),
        (lambda: edge_means(np.ones((3, 4)), "bernoulli"), "square"),
        (lambda: edge_means(np.full((3, 3), np.nan), "bernoulli"), "NaN"),
        (lambda: edge_means(np.ones((3, 3)), "fixed_degree", [1, 2]), "degree must"),
        (lambda: sample_graph(np.full((3, 3), 2), "bernoulli"), "probabilities"),
        (lambda: sample_graph(np.full((3, 3), 1e12), "fixed_edges"), "exceeds the limit"),
        (lambda: sample_prior(4, "bernoulli", 5), "at most 3"),
        (lambda: sample_prior(4, "poisson"), "prior must be one of"),
        (lambda: sample_posterior(CouplingSNE()), "not fitted"),
        (
            lambda: GraphChain(np.full((3, 3), 0.3), "fixed_degree", 1),
            "integer edge counts",
        ),
        (lambda: GraphChain(sparse.eye_array(3001), "bernoulli", 1), "at most 3000"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()
