"""IPGDNLinkPredictor's scores, recommendations and input handling."""

import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score

from disen import IPGDNLinkPredictor
from disen._utils.errors import InputError, InputTypeError
from disen.datasets import make_factor_graph
from disen.links.model import LinkModel

from ..helpers import compute_1nn_accuracy

PLANTED = make_factor_graph(300, 1, 15, mean_degree=7, n_features=8, random_state=0)
X, IS_HIDDEN = PLANTED.X, np.arange(len(PLANTED.edges)) % 5 == 0
EDGES, HIDDEN = PLANTED.edges[~IS_HIDDEN], PLANTED.edges[IS_HIDDEN]
PAIRS = np.random.default_rng(0).integers(300, size=(400, 2))


def fit_links(features=X, graph=EDGES, **params):
    params = {"max_iter": 12, "random_state": 0} | params
    return IPGDNLinkPredictor(**params).fit(features, graph=graph)


def compute_hidden_auc(model):
    scores = model.score_edges(np.vstack([HIDDEN, PAIRS]))
    return roc_auc_score(np.arange(len(scores)) < len(HIDDEN), scores)


@pytest.fixture(scope="module")
def model():
    return fit_links(max_iter=60)


def test_hidden_edges_outscore_random_pairs_and_the_embedding_clusters(model):
    assert compute_hidden_auc(model) > 0.95
    assert compute_1nn_accuracy(model.embedding_, PLANTED.communities[:, 0]) > 0.9
    assert model.history_["val_loss"][-1] < model.history_["val_loss"][0]


@pytest.mark.parametrize("features", [None, X * 1e-8, X * 1e8, np.zeros((300, 3))])
def test_scores_are_accurate_in_any_unit_and_without_features(features):
    assert compute_hidden_auc(fit_links(features)) > 0.92


def test_training_learns_that_a_bipartite_graph_has_no_triangles(rng):
    users, items = rng.integers(200, size=(2, 4000))
    edges = np.unique(np.column_stack([users, 200 + items])[users % 4 == items % 4], axis=0)
    edges = rng.permutation(edges)
    model = fit_links(None, edges[100:], max_iter=60)
    shares_item = edges[100:, None, 1] == edges[None, 100:, 1]
    same_side = edges[100:, 0][np.argwhere(np.triu(shares_item, 1))]
    hidden_scores, same_side_scores = map(model.score_edges, (edges[:100], same_side))
    assert np.median(hidden_scores) > 0 > np.quantile(same_side_scores, 0.9)
    table = model.recommend_edges(n_edges=5)
    assert np.mean((table.source < 200) != (table.target < 200)) > 0.98
    assert np.mean(table.source % 4 == table.target % 4) > 0.98


def test_recommendations_in_a_bipartite_graph_connect_its_sides(rng):
    edges = np.column_stack([rng.integers(200, size=900), 200 + rng.zipf(1.5, 900) % 40])
    table = fit_links(None, edges, max_iter=2).recommend_edges(np.unique(edges), n_edges=3)
    table = table[table.target.isin(edges.ravel())]
    assert table.source.nunique() > 0.95 * len(np.unique(edges))
    assert np.all((table.source < 200) != (table.target < 200))


def test_a_path_is_not_taken_for_a_bipartite_graph():
    edges = np.column_stack([np.arange(29), np.arange(1, 30)])
    assert len(fit_links(None, edges, max_iter=2).recommend_edges([0], n_edges=28)) == 28


def test_a_complete_bipartite_graph_has_no_edge_to_recommend():
    edges = np.argwhere(np.ones((7, 7))) + np.array([0, 7])
    assert fit_links(None, edges, max_iter=2).recommend_edges().empty


def test_scores_are_symmetric_and_independent_of_the_other_pairs(model):
    scores = model.score_edges(PAIRS)
    np.testing.assert_array_equal(model.score_edges(PAIRS[:, ::-1]), scores)
    np.testing.assert_allclose(model.score_edges(PAIRS[7:8]), scores[7:8], atol=1e-4)
    assert model.score_edges([(3, 3)]) < scores[PAIRS[:, 0] != PAIRS[:, 1]].min()
    assert model.score_edges([]).shape == (0,)


def test_recommendations_match_the_ranking_of_all_pairs(model):
    table = model.recommend_edges([40, 2, 40], n_edges=5)
    assert table.source.tolist() == [40] * 5 + [2] * 5 + [40] * 5
    np.testing.assert_allclose(model.score_edges(table), table.score, atol=1e-4)
    scores = model.score_edges(np.argwhere(np.ones((300, 300)))).reshape(300, 300)
    scores[tuple(EDGES.T)] = scores[tuple(EDGES.T[::-1])] = -np.inf
    recommended = model.recommend_edges(n_edges=5)
    actual = scores[recommended.source, recommended.target].reshape(300, 5)
    assert np.all(actual > -100) and np.all(np.diff(actual) <= 1e-4)
    assert np.mean(actual >= np.sort(scores)[:, [-5]]) > 0.9


def test_a_hub_is_linear_in_the_edges_and_few_pairs_are_scored(monkeypatch):
    n_nodes, n_scored, score_pairs = 30_000, [], LinkModel.score_pairs
    star = np.column_stack([np.zeros(n_nodes - 1, int), np.arange(1, n_nodes)])
    model = fit_links(np.arange(n_nodes)[:, None], star, max_iter=1, channel_dim=4)

    def count_pairs(self, pairs, **options):
        n_scored.append(len(pairs))
        return score_pairs(self, pairs, **options)

    monkeypatch.setattr(LinkModel, "score_pairs", count_pairs)
    table = model.recommend_edges(range(100), n_edges=3)
    assert table.source.tolist() == np.repeat(np.arange(1, 100), 3).tolist()
    assert sum(n_scored) < 100 * 100


@pytest.mark.parametrize(
    ("features", "graph", "n_non_edges"),
    [
        (X[:5], sparse.csr_array((5, 5)), 20),
        (None, sparse.csr_array((5, 5)), 20),
        (None, [(0, 1)], 0),
        (None, sparse.csr_array(np.ones((30, 30))), 0),
        (X[:5], [(0, 1), (1, 2)], 16),
    ],
    ids=["no edges", "nothing", "one edge", "complete", "isolated nodes"],
)
def test_degenerate_graphs_give_finite_results(features, graph, n_non_edges):
    model = fit_links(features, graph)
    table = model.recommend_edges(n_edges=10**9)
    assert len(table) == n_non_edges and np.isfinite(table.score).all()
    assert np.isfinite(model.embedding_).all() and np.isfinite(model.score_edges([(0, 1)]))
    weights = model.edge_factors(features, graph=graph)[1]
    np.testing.assert_allclose(weights.sum(axis=1), 1, rtol=1e-5)
    assert not model.factors_.found


def test_a_small_graph_recommends_within_its_triangles():
    graph = nx.disjoint_union(nx.complete_graph(5), nx.complete_graph(5))
    graph.remove_edges_from([(0, 1), (5, 6)])
    table = fit_links(None, graph, max_iter=100).recommend_edges([0, 6], n_edges=1)
    assert table.target.tolist() == [1, 5]


def test_equivalent_inputs_and_thread_counts_are_bitwise_equal():
    expected = fit_links(n_jobs=1)
    repeated = np.vstack([EDGES[::-1, ::-1], EDGES[:50], [[4, 4]]])
    read_only = np.asfortranarray(X)
    read_only.flags.writeable = False
    for actual in (
        fit_links(read_only, repeated, n_jobs=3),
        clone(expected).set_params(n_jobs=2).fit(X, graph=EDGES),
        pickle.loads(pickle.dumps(expected)).set_params(n_jobs=8),
    ):
        np.testing.assert_array_equal(actual.embedding_, expected.embedding_)
        assert actual.recommend_edges().equals(expected.recommend_edges())


def test_ids_are_matched_exactly_and_returned():
    ids = np.array(["007", "7", "NA", *(f"n{row}" for row in range(3, 300))], object)
    named = fit_links(
        pd.DataFrame(X, ids), pd.DataFrame(ids[EDGES], columns=["source", "target"])
    )
    plain = fit_links()
    reordered = pd.DataFrame(ids[PAIRS], columns=["target", "source"]).assign(extra=1)
    for pairs in (ids[PAIRS], ids[PAIRS].tolist(), reordered):
        np.testing.assert_allclose(
            named.score_edges(pairs), plain.score_edges(PAIRS), atol=1e-3
        )
    table = named.recommend_edges("007", n_edges=2)
    assert table.target.tolist() == ids[plain.recommend_edges([0], 2).target].tolist()
    with pytest.raises(InputError, match="unknown nodes: 7"):
        named.score_edges([(7, "NA")])


def test_tuple_and_large_integer_ids():
    grid = fit_links(None, nx.grid_2d_graph(4, 4))
    assert grid.recommend_edges([(0, 0)], 1).source.tolist() == [(0, 0)]
    assert grid.score_edges([((0, 0), (1, 1))]).shape == (1,)
    large = fit_links(None, EDGES + 2**60)
    assert large.recommend_edges([2**60 + 1], 1).source.tolist() == [2**60 + 1]


def test_displaying_a_model_does_not_start_the_factor_search():
    model = fit_links(max_iter=1)
    assert "embedding_" in model._repr_html_() and model.model_.factor_report is None


def test_edge_weights_change_the_embedding():
    weights = np.random.default_rng(0).uniform(0.1, 3, len(EDGES))
    table = pd.DataFrame(EDGES, columns=["source", "target"]).assign(weight=weights)
    assert np.abs(fit_links(graph=table).embedding_ - fit_links().embedding_).max() > 0.01


def test_transform_embeds_the_fitted_nodes_and_new_ones(model):
    np.testing.assert_allclose(model.transform(X, graph=EDGES), model.embedding_, atol=1e-5)
    extended = np.vstack([EDGES, [[300, 0]]])
    for fitted, features in ((model, np.vstack([X, X[:1]])), (fit_links(None), None)):
        embedding = fitted.transform(features, graph=extended)
        similarities = embedding[:300] @ embedding[300]
        assert PLANTED.communities[similarities.argmax()] == PLANTED.communities[0]


def test_with_graph_recommends_for_a_new_node_and_keeps_the_original(model):
    expected = model.score_edges(PAIRS)
    updated = model.with_graph(np.vstack([X, X[:1]]), graph=np.vstack([EDGES, [[300, 0]]]))
    targets = updated.recommend_edges([300], n_edges=3).target
    assert 0 not in targets.tolist()
    assert np.all(PLANTED.communities[targets] == PLANTED.communities[0])
    np.testing.assert_array_equal(model.score_edges(PAIRS), expected)
    assert len(model.embedding_) == 300


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.score_edges([(0, 300)]), "unknown nodes: 300"),
        (lambda model: model.score_edges([(0, -1)]), "unknown nodes: -1"),
        (lambda model: model.score_edges([(0, 1.5)]), "not row indices"),
        (lambda model: model.score_edges(PAIRS.T), r"shape \(n_pairs, 2\)"),
        (lambda model: model.score_edges([0, 1]), "list of pairs"),
        (lambda model: model.recommend_edges([0], n_edges=0), "n_edges"),
        (lambda model: model.recommend_edges([True, False]), "nodes"),
        (lambda model: model.predict_relation_proba(PAIRS), "has a relation"),
        (lambda model: model.edge_factors(X, graph=None), "graph=None"),
        (lambda model: model.fit(X, graph=None), "graph=None"),
        (lambda model: model.fit(X[:10, :2], graph=EDGES), "unknown nodes"),
        (lambda model: model.fit(X * np.nan, graph=EDGES), "NaN"),
        (lambda model: model.fit(X, graph=-PLANTED.graph), "negative"),
        (lambda model: clone(model).set_params(n_channels=0).fit(X, graph=EDGES), "n_chan"),
    ],
)
def test_invalid_input_raises_and_leaves_the_model_unchanged(model, call, message):
    expected = model.score_edges(PAIRS)
    with pytest.raises((InputError, InputTypeError), match=message):
        call(model)
    np.testing.assert_array_equal(model.score_edges(PAIRS), expected)
    assert model.n_features_in_ == X.shape[1]


def test_unfitted_and_oversized_models_raise():
    with pytest.raises(NotFittedError):
        IPGDNLinkPredictor().score_edges(PAIRS)
    with pytest.raises(InputError, match="GiB"):
        fit_links(None, sparse.csr_array((10**5, 10**5)), n_channels=256, channel_dim=4096)
