import numpy as np
import pytest
from scipy.optimize import approx_fprime, minimize
from scipy.spatial.distance import cdist
from scipy.special import xlogy
from sklearn.utils.estimator_checks import parametrize_with_checks

from disen import CouplingSNE
from disen.coupling.objective import build_embedding_kernel
from disen.generative import GraphChain, OneGraphSNE, edge_means
from disen.generative.one_graph import compute_gaussian_gradient

from ..helpers import compute_1nn_accuracy, make_blobs
from .enumeration import PRIORS, Enumeration

X4 = np.array([[0, 0, 0], [1, 0.2, 0], [0.3, 1.2, 0.4], [1.5, 1.1, 1.2]])


def compute_similarities(coordinates):
    embedding = coordinates.reshape(4, -1)
    return np.exp(-cdist(embedding, embedding, "sqeuclidean"))


@pytest.fixture(scope="module", params=PRIORS)
def enumerated_prior(request):
    return request.param, Enumeration(request.param, [1] * 4)


def test_sampled_gradient_matches_the_enumerated_gradient(enumerated_prior, rng):
    prior, graphs = enumerated_prior
    data_posterior, embedding = (
        graphs.compute_distribution(compute_similarities(X4), 1.5),
        rng.normal(size=(4, 2)) / 2,
    )
    expected = approx_fprime(
        embedding.ravel(),
        lambda coordinates: (
            -data_posterior
            @ np.log(graphs.compute_distribution(compute_similarities(coordinates), 1))
        ),
    )
    chain = GraphChain(
        edge_means(compute_similarities(embedding), prior), prior, 1, random_state=0
    )
    actual = compute_gaussian_gradient(
        graphs.compute_mean(data_posterior) - chain.expectations(1000)[0], embedding
    )
    np.testing.assert_allclose(actual.ravel(), expected, atol=0.05 * np.abs(expected).max())


def test_fit_reaches_the_optimum_of_the_enumerated_objective(enumerated_prior):
    prior, graphs = enumerated_prior
    params = {"n_components": 1, "perplexity": 2, "n_neighbors": 4, "random_state": 0}
    model = OneGraphSNE(prior=prior, a_X=5, a_Z=-2, n_sweeps=1000, max_iter=600, **params)
    model.fit(X4)
    initial_model = CouplingSNE(coupling=model.coupling_, method="exact", **params).fit(X4)
    data_posterior = graphs.compute_distribution_from_means(
        initial_model.affinities_.toarray().astype(float), prior, -1
    )
    affinities = graphs.compute_mean(data_posterior)
    np.testing.assert_allclose(model.affinities_.toarray(), affinities, atol=0.01)

    odds = build_embedding_kernel(model.coupling_, model.affinities_, 1)["odds"] or 1
    factorized = graphs.compute_distribution_from_means(
        affinities.clip(max=1) if odds != 1 else affinities, prior
    )
    entropy = -xlogy(factorized, factorized).sum()

    def compute_objective(coordinates):
        embedding_posterior = graphs.compute_distribution(
            odds * compute_similarities(coordinates), 1.5
        )
        return (
            -xlogy(data_posterior, embedding_posterior).sum() - entropy
        ) / affinities.sum()

    actual, initial = (
        compute_objective(m.embedding_.astype(float)) for m in (model, initial_model)
    )
    best = minimize(compute_objective, model.embedding_.ravel().astype(float)).fun
    assert actual - best < 0.05 * (initial - best)
    assert model.objective_ == pytest.approx(actual, abs=0.03)


@pytest.mark.parametrize("prior", PRIORS)
def test_zero_powers_give_the_factorized_objective(prior):
    X, _ = make_blobs(80, n_clusters=1)
    model = OneGraphSNE(prior=prior, a_X=8, a_Z=2, max_iter=20, random_state=0).fit(X)
    factorized_model = CouplingSNE(
        coupling=model.coupling_, method="exact", random_state=0
    ).fit(X)
    assert model.objective_ == pytest.approx(factorized_model.kl_divergence_, rel=1e-3)
    np.testing.assert_allclose(
        model.affinities_.toarray(), factorized_model.affinities_.toarray(), atol=1e-6
    )


@pytest.mark.parametrize("prior", PRIORS)
def test_fit_preserves_clusters_and_is_reproducible(prior):
    X, classes = make_blobs(100)
    X[1], classes[1] = X[0], classes[0]
    first, second = (
        OneGraphSNE(
            prior=prior, n_sweeps=10, max_iter=20, random_state=0, n_jobs=n_jobs
        ).fit_transform(X)
        for n_jobs in (1, 2)
    )
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(first[0], first[1])
    assert compute_1nn_accuracy(first, classes) > 0.95


@pytest.mark.parametrize("prior", PRIORS)
def test_degenerate_inputs_and_large_powers_give_finite_results(prior, rng):
    for X in (np.ones((9, 3)), np.eye(2), rng.normal(size=(30, 2000))):
        model = OneGraphSNE(prior=prior, a_X=0, perplexity="auto", n_sweeps=3, max_iter=10)
        assert np.isfinite(model.fit_transform(X)).all() and np.isfinite(model.objective_)


def test_too_many_rows_raise():
    with pytest.raises(ValueError, match="at most 3000 points, got 3001"):
        OneGraphSNE().fit(np.zeros((3001, 2)))


@parametrize_with_checks([OneGraphSNE(perplexity="auto", n_sweeps=1, max_iter=2)])
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)
