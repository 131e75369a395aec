"""`IPGDNClassifier.score_samples`."""

from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score

import disen
from disen import IPGDNClassifier
from disen.ipgdn import novelty


def fit_classifier(X, y, graph=None, **params):
    return IPGDNClassifier(max_iter=3, random_state=0, **params).fit(X, y, graph=graph)


def make_blobs(rng, classes):
    return rng.normal(size=(len(classes), 30)) + 9 * np.eye(4, 30)[classes]


def make_word_graph(rng, classes):
    """Return noisy bags of words, and a homophilous graph."""
    rates = 0.03 + 0.05 * np.repeat(np.eye(4), 50, axis=1)
    X = sparse.csr_array(rng.random((len(classes), 200)) < rates[classes], dtype=float)
    probabilities = np.where(classes[:, None] == classes, 0.02, 0.0005)
    return X, sparse.csr_array(rng.random(probabilities.shape) < probabilities)


def test_scores_are_calibrated_and_low_for_a_new_class(rng):
    y = np.arange(600) % 3
    model = fit_classifier(make_blobs(rng, y), y)
    scores = model.score_samples(make_blobs(rng, np.arange(3000) % 3))
    for level in 0.05, 0.2, 0.5:
        assert np.mean(scores < level) == pytest.approx(level, abs=0.03 + 0.15 * level)
    assert np.mean(scores < 0.001) < 0.004
    assert np.median(model.score_samples(make_blobs(rng, np.full(100, 3)))) < 0.01
    assert np.median(model.score_samples(2 * make_blobs(rng, np.full(100, 3)))) < 0.001


def test_neighborhoods_reveal_a_new_community(rng):
    classes = np.arange(800) % 4
    X, graph = make_word_graph(rng, classes)
    y = np.where((classes < 3) & (np.arange(800) < 200), classes, -1)
    scores = fit_classifier(X, y, graph, n_layers=2).score_samples(X, graph=graph)[200:]
    without_graph = fit_classifier(X, y, graph, n_layers=0).score_samples(X, graph=graph)
    is_known = classes[200:] < 3
    assert (
        roc_auc_score(is_known, scores)
        > roc_auc_score(is_known, without_graph[200:]) + 0.05
    )
    assert roc_auc_score(is_known, scores) > 0.8
    assert np.mean(scores[is_known] < 0.001) < 0.01


def test_walks_are_exact_within_the_edge_limit_and_bounded_beyond_it(rng, monkeypatch):
    adjacency = sparse.random_array((300, 300), density=0.1, format="csr", rng=rng)
    transitions = np.eye(300) + adjacency.toarray()
    transitions /= transitions.sum(axis=1, keepdims=True)
    nodes, random_state = np.arange(0, 300, 3), np.random.RandomState(0)
    expected = (transitions @ transitions)[nodes]
    walks = novelty._sample_walks(adjacency, nodes, random_state)
    np.testing.assert_allclose(walks.toarray(), expected, atol=1e-12)
    monkeypatch.setattr(novelty, "MAX_EDGES_PER_HOP", (1000, 5000))
    walks = novelty._sample_walks(adjacency, nodes, random_state)
    assert walks.nnz <= 6100
    np.testing.assert_allclose(walks.sum(axis=1), 1)
    positions = np.linspace(0, 1, 300)
    assert np.mean(walks @ positions - expected @ positions) == pytest.approx(0, abs=0.01)


def test_score_depends_only_on_the_neighborhood(rng):
    y = np.arange(200) % 3
    X, graph = make_blobs(rng, y), sparse.eye_array(200, k=3, format="csr")
    model = fit_classifier(X, y, graph, n_layers=2)
    expected = model.score_samples(X, graph=graph)[:40]
    actual = model.score_samples(X[:50], graph=graph[:50, :50])[:40]
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


@pytest.mark.parametrize("X", [None, np.zeros((6, 2)), np.arange(12.0).reshape(6, 2)])
def test_two_labels_give_finite_scores(X):
    graph = sparse.block_diag([sparse.coo_array(np.ones((3, 3)))] * 2, format="csr")
    scores = fit_classifier(X, [0, -1, -1, 1, -1, -1], graph).score_samples(X, graph=graph)
    assert np.all((scores > 0.001) & (scores <= 1))


def test_model_file_keeps_the_scores(rng, tmp_path):
    y = np.arange(90) % 3
    X, graph = make_blobs(rng, y), sparse.eye_array(90, k=3, format="csr")
    model = fit_classifier(X, y, graph)
    disen.save(model, tmp_path / "model.npz")
    np.testing.assert_array_equal(
        disen.load(tmp_path / "model.npz").score_samples(X + 1, graph=graph),
        model.score_samples(X + 1, graph=graph),
    )


def test_format_1_model_asks_for_a_refit():
    directory = Path(__file__).parents[1] / "saving/files/version-1"
    model = disen.load(directory / "classifier-of-rows.npz")
    with pytest.raises(ValueError, match="Refit"):
        model.score_samples(np.zeros((2, model.n_features_in_)))
