"""The term that arranges the clusters during the descent."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from disen import CouplingSNE
from disen.coupling.group_distances import GroupDistanceTerm, compute_point_groups
from disen.metrics import distance_correlation, neighbor_recall


def compute_groups(X, n_threads=1):
    return compute_point_groups(X, np.random.RandomState(0), n_threads)


def test_group_distances_are_root_mean_squares(rng):
    X = rng.normal(size=(300, 6))
    labels, distances = compute_groups(X)
    membership = np.eye(len(distances))[labels] / np.bincount(labels)
    expected = np.sqrt(membership.T @ cdist(X, X, "sqeuclidean") @ membership)
    np.testing.assert_allclose(
        distances / distances.max(), expected / expected.max(), atol=1e-6
    )


@pytest.mark.parametrize(
    "transform", [sparse.csr_array, lambda X: 1e-30 * X, lambda X: 1e30 * (X + 1e6)]
)
def test_groups_do_not_depend_on_format_scale_or_offset(rng, transform):
    X = rng.normal(size=(2500, 6))
    expected, actual = compute_groups(X), compute_groups(transform(X), 2)
    np.testing.assert_array_equal(actual.labels, expected.labels)
    assert np.corrcoef(actual.distances.ravel(), expected.distances.ravel())[0, 1] > 0.9999


def test_outlier_does_not_dominate_group_distances(rng):
    X = rng.normal(size=(100, 6))
    X[0] *= 1e9
    distances = compute_groups(X).distances
    assert distances.max() == pytest.approx(4 * np.median(distances))


def test_group_gradient_matches_finite_differences(float64, rng):
    groups = compute_groups(rng.normal(size=(250, 6)))
    labels, embedding = groups.labels, 100 * rng.normal(size=(250, 2))
    embedding = embedding[labels] + 0.01 * embedding  # the groups do not overlap
    averaging = (np.eye(len(groups.distances))[labels] / np.bincount(labels)).T

    def compute_loss(points):
        centroids = (averaging @ points)[labels]
        targets = groups.distances[np.ix_(labels, labels)]
        return -np.corrcoef(cdist(centroids, centroids).ravel(), targets.ravel())[0, 1]

    term = GroupDistanceTerm(groups, 2, np.ones(250))
    gradient = term.compute_group_gradients(embedding)[labels]
    for step in 1e-3 * rng.normal(size=(3, 250, 2)):
        difference = (compute_loss(embedding + step) - compute_loss(embedding - step)) / 2
        assert np.vdot(gradient, step) == pytest.approx(difference, rel=0.02)


@pytest.mark.parametrize("coupling", ["tsne", "umap"])
def test_group_term_improves_global_structure(rng, coupling, monkeypatch):
    monkeypatch.setattr("disen.coupling.objective.COARSENESS_RAMP", (0, 1))
    centers = 4 * rng.normal(size=(20, 10)) * rng.uniform(0.3, 2, (20, 1))
    X = centers[rng.integers(0, 20, 800)] + rng.normal(size=(800, 10))
    model = CouplingSNE(coupling=coupling, perplexity=10, max_iter=200, random_state=0)
    with_term = model.fit_transform(X)
    monkeypatch.setattr("disen.coupling.optimizer.GROUP_TERM_WEIGHT", 0)
    without_term = model.fit_transform(X)
    assert distance_correlation(X, with_term) > distance_correlation(X, without_term) + 0.05
    assert neighbor_recall(X, with_term) > neighbor_recall(X, without_term) - 0.015


def test_group_term_ejects_no_point_from_a_single_cluster(rng):
    X = rng.normal(size=(2500, 50))
    embedding = CouplingSNE(coupling="umap", random_state=0).fit_transform(X)
    radii = np.linalg.norm(embedding - np.median(embedding, axis=0), axis=1)
    assert radii.max() < 1.4 * np.quantile(radii, 0.95)
