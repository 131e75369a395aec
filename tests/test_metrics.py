import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from scipy.stats import spearmanr

from disen import metrics

from .helpers import make_blobs

X = np.random.default_rng(0).normal(size=(260, 5))
Z = X[:, :2]


def compute_reference_recall(k):
    x_neighbors, z_neighbors = (
        np.argsort(cdist(points, points), axis=1)[:, 1 : k + 1] for points in (X, Z)
    )
    return (
        np.mean(
            [len(set(a) & set(b)) for a, b in zip(x_neighbors, z_neighbors, strict=True)]
        )
        / k
    )


@pytest.mark.parametrize("k", [1, 10, 230])
def test_recall_and_rnx_match_reference(k):
    expected = compute_reference_recall(k)
    for points, metric in [
        (X + 1e8, "euclidean"),
        (sparse.csr_array(X), "euclidean"),
        (cdist(X, X), "precomputed"),
    ]:
        assert metrics.neighbor_recall(points, Z, k, metric=metric) == pytest.approx(
            expected
        )
    assert metrics.rnx_curve(X, Z)[k - 1] == pytest.approx((259 * expected - k) / (259 - k))


def test_rnx_area_ranges_from_zero_to_one(rng):
    assert metrics.rnx_area(X, 3 * X) == pytest.approx(1)
    assert abs(metrics.rnx_area(X, rng.normal(size=Z.shape))) < 0.02
    assert metrics.rnx_area(X, Z, n_samples=100) == pytest.approx(
        metrics.rnx_area(X, Z), abs=0.03
    )


def test_distance_correlation_matches_spearmanr():
    assert metrics.distance_correlation(X, Z) == pytest.approx(
        spearmanr(pdist(X), pdist(Z))[0]
    )
    with pytest.raises(ValueError, match="All distances are equal"):
        metrics.distance_correlation(X, 0 * Z)


def test_false_neighbors_detects_displaced_point():
    points = make_blobs(n_columns=2)[0]
    embedding = points.copy()
    embedding[0] = points[1] + 0.01
    scores = metrics.false_neighbors(points, embedding)
    assert scores[0] == 1 and scores[1:].max() <= 0.1 + 1e-9


def test_clusters_are_matched_before_precision_and_f1():
    scores = metrics.clustering_scores(list("aaaabbcc"), [2, 2, 2, 0, 0, 0, 1, 1])
    assert scores["accuracy"] == 7 / 8
    assert scores["precision"] == pytest.approx((1 + 2 / 3 + 1) / 3)
    assert scores["f1"] == pytest.approx((6 / 7 + 4 / 5 + 1) / 3)
    assert set(
        metrics.cluster_embedding(*make_blobs(), n_runs=2, random_state=0).values()
    ) == {1.0}


def test_calibration_error_matches_known_value():
    probabilities = [[0.9, 0.1]] * 4 + [[0.4, 0.6]]
    actual = metrics.calibration_error(list("aabbb"), probabilities, classes=["a", "b"])
    assert actual == pytest.approx(0.8 * (0.9 - 0.5) + 0.2 * (1 - 0.6))


def test_large_inputs_are_subsampled(rng, monkeypatch):
    X = rng.normal(size=(2000, 4))
    exact = metrics.neighbor_recall(X, X[:, :2]), metrics.false_neighbors(X, X[:, :2])
    monkeypatch.setattr(metrics.embedding, "MAX_EXACT_ROWS", 1000)
    assert metrics.neighbor_recall(X, X[:, :2], n_samples=2000) == pytest.approx(exact[0])
    assert metrics.neighbor_recall(X, X[:, :2]) == pytest.approx(exact[0], abs=0.01)
    np.testing.assert_array_equal(metrics.false_neighbors(X, X[:, :2]), exact[1])
