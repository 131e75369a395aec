"""The sparsified objective and the stop on convergence."""

import numpy as np
import pytest
from scipy import sparse

from disen import CouplingSNE, _core
from disen.coupling import monitors
from disen.coupling.model import PRESETS
from disen.coupling.objective import build_objective, to_padded_embedding
from disen.graph import to_kernel_csr
from disen.metrics import neighbor_recall

from ..helpers import make_blobs, make_random_graph

X, _ = make_blobs(500)


@pytest.fixture(autouse=True)
def approximate_at_every_size(monkeypatch):
    monkeypatch.setattr("disen.coupling.objective.COARSENESS_RAMP", (0, 1))


def fit_model(**options):
    return CouplingSNE(random_state=0, **options).fit(X)


def test_edge_sample_is_symmetric_and_unbiased(simd_target, rng):
    graph = make_random_graph(rng, 400, 60).astype(_core.real)
    thresholds = rng.uniform(1, 3, 400).astype(_core.real)
    kernel = PRESETS["tsne"].build_embedding_kernel(2, 400, 1)
    edges = _core.attraction.Attraction(*to_kernel_csr(graph), kernel, 2)
    indptr, indices, weights = edges.sample_edges(thresholds)
    sample, dense = sparse.csr_array((weights, indices, indptr)).toarray(), graph.toarray()
    limits = np.minimum.outer(thresholds, thresholds)
    is_kept = (sample > 0) | (dense >= limits)
    np.testing.assert_array_equal(sample, sample.T)
    np.testing.assert_array_equal(sample, is_kept * (dense > 0) * np.maximum(dense, limits))
    assert len(weights) < 0.8 * graph.nnz
    assert sample.sum() == pytest.approx(dense.sum(), rel=0.02)


@pytest.mark.parametrize("coupling", ["tsne", "umap"])
def test_sparsified_gradient_approximates_the_gradient(simd_target, rng, coupling):
    affinities = fit_model(coupling=coupling, max_iter=1).affinities_
    embedding = to_padded_embedding(rng.normal(size=(500, 2)))
    objective = build_objective(PRESETS[coupling], affinities, 2, 0.5, 1)
    expected = objective.compute_gradient(embedding, 12).copy()
    error = objective.sparsify().compute_gradient(embedding, 12) - expected
    assert 0 < np.linalg.norm(error) < 0.15 * np.linalg.norm(expected)


@pytest.mark.parametrize("coupling", ["tsne", "umap", "sne"])
def test_fit_stops_on_a_plateau_near_the_final_loss(coupling, monkeypatch):
    monkeypatch.setattr(monitors, "PLATEAU_TOLERANCES", {len(X): 0.18})
    iterations = []
    stopped = fit_model(coupling=coupling, callback=lambda i, _: iterations.append(i))
    complete = fit_model(coupling=coupling, n_iter_without_progress=500)
    assert iterations == list(range(1, stopped.n_iter_ + 1))
    assert stopped.n_iter_ < 250 and complete.n_iter_ == 500
    assert stopped.kl_divergence_ < 1.05 * complete.kl_divergence_ + 0.03


@pytest.mark.parametrize("max_iter", [1, 2, 7, 60])
def test_max_iter_counts_every_phase(max_iter):
    assert fit_model(max_iter=max_iter).n_iter_ == max_iter


def test_fit_is_bitwise_equal_without_the_copy_of_the_affinities(monkeypatch):
    expected = fit_model(max_iter=60)
    monkeypatch.setattr("disen.coupling.objective.MAX_COPIED_EDGES", 0)
    actual = fit_model(max_iter=60)
    np.testing.assert_array_equal(actual.embedding_, expected.embedding_)
    assert actual.kl_divergence_ == expected.kl_divergence_


@pytest.mark.parametrize(("informedness", "expected"), [(0, False), (1, True)])
def test_informed_exaggeration_stops_once_it_shrinks(rng, informedness, expected):
    embedding = rng.normal(size=(50, 2))
    monitor = monitors.CollapseMonitor(embedding, informedness)
    assert not monitor(10)
    embedding *= 0.3
    assert monitor(20) == expected


def test_gaussian_kernel_keeps_every_edge(rng):
    affinities = CouplingSNE(coupling="sne", max_iter=1).fit(X).affinities_
    objective = build_objective(PRESETS["sne"], affinities, 2, 0.5, 1)
    embedding = to_padded_embedding(rng.normal(size=(len(X), 2)))
    np.testing.assert_array_equal(
        objective.sparsify().attraction.compute_row_values(embedding),
        objective.attraction.compute_row_values(embedding),
    )


def test_approximations_keep_the_recall_of_low_degree_points(rng, monkeypatch):
    # Unequal densities give "markov" many points of low degree.
    X = rng.normal(size=(900, 3)) * rng.lognormal(sigma=0.6, size=(900, 1))
    model, recalls = CouplingSNE(coupling="markov", random_state=0), []
    for ramp in [(0, 1), (10**6, 10**7)]:
        monkeypatch.setattr("disen.coupling.objective.COARSENESS_RAMP", ramp)
        recalls.append(neighbor_recall(X, model.fit_transform(X)))
    assert recalls[0] > recalls[1] - 0.01
