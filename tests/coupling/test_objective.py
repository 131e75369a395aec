"""Affinities and objectives of every prior and kernel, against dense references."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import entr, rel_entr

from disen import Coupling, CouplingSNE
from disen.coupling.model import PRIORS, fit_umap_curve
from disen.coupling.objective import build_objective, to_padded_embedding

from .. import reference
from ..helpers import assert_gradient, compute_1nn_accuracy, make_blobs

KERNELS = [
    {"kernel": "gaussian"},
    {"kernel": "student"},
    {"kernel": "student", "dof": 0.5},
    {"kernel": "umap", "min_dist": 0.3},
]
COUPLINGS = [
    Coupling(data_prior, layout_prior, **kernel)
    for data_prior in PRIORS
    for layout_prior in PRIORS
    for kernel in KERNELS
] + [Coupling("bernoulli", "bernoulli", "umap_unbounded")]
COUPLING_IDS = [f"{c.data_prior}-{c.layout_prior}-{c.kernel}-{c.dof}" for c in COUPLINGS]


def fit_affinities(X, coupling, **options):
    options = {
        "perplexity": 6,
        "method": "exact",
        "max_iter": 1,
        "random_state": 0,
    } | options
    return CouplingSNE(coupling=coupling, **options).fit(X).affinities_


@pytest.mark.parametrize("coupling", COUPLINGS, ids=COUPLING_IDS)
def test_kl_divergence_and_gradient_match_the_reference(float64, rng, coupling):
    affinities, embedding = (
        fit_affinities(rng.normal(size=(30, 5)), coupling),
        rng.normal(size=(30, 2)),
    )
    P, prior = affinities.toarray(), coupling.layout_prior
    kernel = coupling.build_embedding_kernel(2, 30, P.sum() / 30)
    objective = build_objective(coupling, affinities, n_dims=2, angle=0, n_threads=2)
    Q = reference.compute_embedding_posterior(prior, kernel, embedding, P)
    divergence = rel_entr(P, Q).sum()
    if prior == "bernoulli":
        divergence += rel_entr((1 - P).clip(0), 1 - Q).sum()
    assert objective.compute_kl_divergence(to_padded_embedding(embedding)) == pytest.approx(
        divergence / P.sum(), rel=1e-9
    )
    assert_gradient(
        objective.compute_value,
        embedding,
        objective.compute_gradient(to_padded_embedding(embedding)).copy(),
        rng,
    )


@pytest.mark.parametrize("method", ["barnes_hut", "exact"])
@pytest.mark.parametrize("coupling", COUPLINGS, ids=COUPLING_IDS)
def test_every_coupling_converges_with_default_parameters(coupling, method):
    # Below `MIN_TREE_POINTS`, "barnes_hut" would be exact too.
    X, classes = make_blobs(450 if method == "barnes_hut" else 200)
    model = CouplingSNE(
        coupling=coupling, method=method, warm_start=True, random_state=0
    ).fit(X)
    divergence = model.kl_divergence_
    assert compute_1nn_accuracy(model.embedding_, classes) > 0.97
    assert model.set_params(max_iter=100).fit(X).kl_divergence_ == pytest.approx(
        divergence, rel=0.05
    )


def test_kernels_match_their_formulas():
    squared_distances = np.array([0.5, 4.0])
    a, b = fit_umap_curve(0.1)
    assert (a, b) == pytest.approx((1.577, 0.895), abs=1e-3)  # umap-learn's constants
    for options, expected in [
        ({"kernel": "gaussian"}, np.exp(-squared_distances)),
        ({"dof": 3}, (1 + squared_distances / 3) ** -2),
        ({"kernel": "umap"}, 1 / (1 + a * squared_distances**b)),
        (
            {"kernel": "umap_unbounded", "layout_prior": "bernoulli"},
            1 / (a * squared_distances**b),
        ),
    ]:
        kernel = Coupling(**options).build_embedding_kernel(2, 10, 1)
        np.testing.assert_allclose(
            reference.compute_kernel(kernel, squared_distances)[0], expected, rtol=1e-6
        )


def compute_entropy(weights):
    return entr(weights / weights.sum()).sum()


def solve_by_bisection(function, target):
    low, high = 0.0, 1e4
    for _ in range(80):
        middle = (low + high) / 2
        low, high = (middle, high) if function(middle) > target else (low, middle)
    return middle


def compute_conditional_probabilities(X, perplexity):
    """Return p(j | i), and each row's precision."""
    squared_distances = cdist(X, X, "sqeuclidean") + np.diag(np.full(len(X), np.inf))
    shifted = squared_distances - squared_distances.min(axis=1, keepdims=True)
    precisions = np.array(
        [
            solve_by_bisection(
                lambda t, row=row: compute_entropy(np.exp(-t * row)), np.log(perplexity)
            )
            for row in shifted
        ]
    )
    weights = np.exp(-precisions[:, None] * shifted)
    return weights / weights.sum(axis=1, keepdims=True), precisions


def test_fixed_degree_affinities_match_the_reference(float64, rng):
    X, degrees = rng.normal(size=(25, 4)), rng.uniform(0.5, 3, 25)
    p = compute_conditional_probabilities(X, 6)[0]
    weighted, mixed = (
        degrees[:, None] * p,
        (p + compute_conditional_probabilities(X, 3)[0]) / 2,
    )
    for coupling, options, expected in [
        (Coupling(), {}, (p + p.T) / 2),
        (Coupling(symmetrise="max"), {}, np.maximum(p, p.T)),
        (Coupling(symmetrise="union"), {}, p + p.T - p * p.T),
        (Coupling(degrees=degrees), {}, (weighted + weighted.T) / 2),
        (Coupling(), {"perplexity": [3, 6]}, (mixed + mixed.T) / 2),
    ]:
        np.testing.assert_allclose(
            fit_affinities(X, coupling, **options).toarray(), expected, atol=1e-9
        )


def test_markov_affinities_use_one_bandwidth(float64, rng):
    X = rng.normal(size=(25, 4))
    K = np.exp(
        -np.median(compute_conditional_probabilities(X, 6)[1]) * cdist(X, X, "sqeuclidean")
    ) - np.eye(25)
    np.testing.assert_allclose(
        fit_affinities(X, "markov").toarray(), 25 * K / K.sum(), atol=1e-9
    )


def test_umap_affinities_are_the_fuzzy_union(float64, rng):
    X, p = rng.normal(size=(40, 4)), np.zeros((40, 40))
    for row, distances in zip(p, cdist(X, X), strict=True):
        nearest = np.argsort(distances)[1:8]
        shifted = distances[nearest] - distances[nearest[0]]
        row[nearest] = np.exp(
            -solve_by_bisection(lambda t, shifted=shifted: np.exp(-t * shifted).sum(), 3)
            * shifted
        )
    actual = fit_affinities(X, "umap", n_neighbors=8).toarray()
    np.testing.assert_allclose(actual, p + p.T - p * p.T, atol=1e-9)
