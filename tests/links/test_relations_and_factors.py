"""Relations from a few examples, and factors without any."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score, roc_auc_score

from disen import IPGDNClassifier, IPGDNLinkPredictor
from disen.datasets import make_factor_graph
from disen.factors.partitions import find_partitions, fit_unlabeled
from disen.graph.csr import average_edge_directions
from disen.graph.pairs import PairGraph
from disen.ipgdn import prepare_data
from disen.ipgdn.edge_factors import compute_channel_weights

from ..helpers import make_random_graph, mask_labels

PLANTED = make_factor_graph(240, 2, 12, mean_degree=22, n_features=3, random_state=0)
X = pd.DataFrame(PLANTED.X, columns=["a0", "a1", "a2", "b0", "b1", "b2"])
NAMES = np.array(["school", "work"], object)
IS_KNOWN = np.random.default_rng(0).random(len(PLANTED.edges)) < 0.1


def make_edge_table():
    rows, relations = np.nonzero(PLANTED.factors & IS_KNOWN[:, None])
    table = pd.DataFrame(
        np.vstack([PLANTED.edges[rows], PLANTED.edges[~IS_KNOWN]]),
        columns=["source", "target"],
    )
    return table.assign(relation=pd.Series(NAMES[relations]))


def fit_links(features, graph, **params):
    params = {"max_iter": 2, "n_channels": 2, "random_state": 0} | params
    return IPGDNLinkPredictor(**params).fit(features, graph=graph)


@pytest.fixture(scope="module")
def relational_model():
    return fit_links(X, make_edge_table(), n_channels=4, max_iter=40)


def test_relations_are_inferred_and_given_ones_are_kept(relational_model):
    assert relational_model.relations_ == ("school", "work")
    probabilities = relational_model.predict_relation_proba(PLANTED.edges[:, ::-1])
    assert roc_auc_score(PLANTED.factors[~IS_KNOWN], probabilities[~IS_KNOWN]) > 0.93
    assert PLANTED.factors[IS_KNOWN].all(axis=1).any()
    np.testing.assert_array_equal(probabilities[IS_KNOWN], PLANTED.factors[IS_KNOWN])


def test_each_channel_is_tied_to_its_relation(relational_model):
    channels = relational_model.embedding_.reshape(240, 2, -1)
    sources, targets = np.triu_indices(240, 1)
    dots = np.sum(channels[sources] * channels[targets], axis=2)
    is_shared = PLANTED.communities[sources] == PLANTED.communities[targets]
    auc = np.array([[roc_auc_score(y, x) for x in dots.T] for y in is_shared.T])
    assert auc.diagonal().min() > 0.88 > 0.75 > np.fliplr(auc).diagonal().max()
    edges, weights = relational_model.edge_factors(X, graph=make_edge_table())
    np.testing.assert_array_equal(edges, PLANTED.edges)
    assert roc_auc_score(PLANTED.factors, weights) > 0.93


def test_the_report_names_the_relations_and_their_features(relational_model):
    school, work = relational_model.factors_.factors
    assert (school.name, work.name) == ("school", "work")
    assert sorted(school.shared_features) == ["a0", "a1", "a2"]
    assert sorted(work.shared_features) == ["b0", "b1", "b2"]
    assert "work: " in str(relational_model.factors_)


@pytest.mark.parametrize("relations", [["a", None, None], ["a", "a", "a"], [2, 1, None]])
def test_a_single_example_gives_finite_probabilities(relations):
    table = pd.DataFrame({"source": [0, 1, 2], "target": [1, 2, 3]})
    model = fit_links(None, table.assign(relation=pd.Series(relations, dtype=object)))
    probabilities = model.predict_relation_proba([(0, 3)])
    assert probabilities.shape == (1, len(model.relations_))
    assert np.all((probabilities > 0) & (probabilities < 1))


def test_planted_partitions_are_found_and_described():
    model = fit_links(X, PLANTED.graph, n_channels=3)
    weights, is_single = (
        model.edge_factors(X, graph=PLANTED.graph)[1],
        PLANTED.edge_factor >= 0,
    )
    counts = pd.crosstab(PLANTED.edge_factor[is_single], weights.argmax(axis=1)[is_single])
    matched = counts.to_numpy()[linear_sum_assignment(counts, maximize=True)]
    assert matched.sum() / is_single.sum() > 0.9
    assert model.factors_.kind == "partitions"
    described = sorted(sorted(factor.shared_features) for factor in model.factors_.factors)
    assert described == [["a0", "a1", "a2"], ["b0", "b1", "b2"]]


def test_overlapping_groups_of_two_sizes_are_edge_types(rng):
    groups = [rng.choice(500, size, replace=False) for size in [20] * 15 + [5] * 200]
    is_large = np.zeros((500, 500), bool)
    graph = np.zeros((500, 500))
    for group in groups:
        graph[np.ix_(group, group)] = 1
        is_large[np.ix_(group, group)] |= len(group) == 20
    model = fit_links(None, graph)
    edges, weights = model.edge_factors(None, graph=graph)
    aucs = [roc_auc_score(is_large[tuple(edges.T)], column) for column in weights.T]
    assert model.factors_.kind == "edge types" and max(aucs) > 0.95
    assert np.argmax(aucs) in [factor.channel for factor in model.factors_.factors]


@pytest.mark.parametrize("mean_degree", [3, 12, 30])
def test_a_random_graph_has_no_factors(rng, mean_degree):
    model = fit_links(rng.normal(size=(150, 4)), make_random_graph(rng, 150, mean_degree))
    assert not model.factors_.found and str(model.factors_).startswith("No factor")


@pytest.mark.parametrize("n_communities", [3, 12])
def test_a_single_partition_has_no_factors(n_communities):
    planted = make_factor_graph(
        240, 1, n_communities, mean_degree=12, across=0.005, n_features=4, random_state=0
    )
    assert not fit_links(planted.X, planted.graph, n_channels=3).factors_.found


def test_two_coarse_partitions_do_not_replace_a_fine_one():
    planted = make_factor_graph(64, 1, 8, mean_degree=6, across=0.06, random_state=0)
    graph = PairGraph(planted.graph, 1)
    single_partition = fit_unlabeled(graph, 1, 0)[0]
    assert single_partition.log_likelihood > 0.1
    assert all(find_partitions(graph, 4, single_partition, s) is None for s in range(4))


def test_the_sides_of_a_bipartite_graph_are_no_factor(rng):
    users, items = rng.integers(200, size=(2, 6000))
    edges = np.column_stack([users, 200 + items])[users % 4 == items % 4]
    assert not fit_links(None, edges, n_channels=4).factors_.found


def test_large_communities_get_a_channel_each(rng):
    planted = make_factor_graph(300, 1, 3, mean_degree=14, across=0.005, random_state=0)
    model = fit_links(None, planted.graph, n_channels=3)
    channels = model.edge_factors(None, graph=planted.graph)[1].argmax(axis=1)
    sources, targets = planted.communities[planted.edges.T, 0]
    is_within = sources == targets
    assert adjusted_rand_score(sources[is_within], channels[is_within]) > 0.95


def test_the_channels_infer_relations_where_edges_have_few_triangles(rng):
    planted = make_factor_graph(300, 2, 12, mean_degree=12, n_features=3, random_state=0)
    is_known = rng.random(len(planted.edges)) < 0.1
    table = pd.DataFrame(planted.edges, columns=["source", "target"])
    table["relation"] = np.where(
        is_known, np.append(NAMES, None)[planted.edge_factor], None
    )
    model = fit_links(planted.X, table, n_channels=4, max_iter=60)
    probabilities = model.predict_relation_proba(planted.edges[~is_known])
    assert roc_auc_score(planted.factors[~is_known], probabilities) > 0.9


@pytest.mark.parametrize("directed", [False, True])
def test_a_classifier_passes_messages_by_the_inferred_relations(directed):
    table, y = make_edge_table(), mask_labels(PLANTED.communities[:, 0], slice(60))
    model = IPGDNClassifier(max_iter=5, directed=directed, random_state=0)
    model.fit(X, y, graph=table)
    matrices = prepare_data(model, X, table).graph.typed_adjacencies
    school, work, unknown = matrices[directed :: 1 + directed]
    inferred = np.column_stack([m[tuple(PLANTED.edges.T)] > 0 for m in (school, work)])
    assert unknown.nnz == 0 and inferred.any(axis=1).all()
    assert np.mean(inferred == PLANTED.factors) > 0.85
    assert (matrices[0] != school.T).nnz == 0
    edges, weights = model.edge_factors(X, graph=table)
    np.testing.assert_array_equal(edges, PLANTED.edges)
    np.testing.assert_allclose(weights, inferred / inferred.sum(axis=1, keepdims=True))
    np.testing.assert_allclose(
        model.predict_proba(X, graph=table), model.label_distributions_, atol=1e-5
    )
    # Without any relation in the query, the features and the structure still give one.
    assert np.isfinite(model.predict_proba(X, graph=PLANTED.edges)).all()


def test_relations_do_not_depend_on_a_separate_component(relational_model):
    table = make_edge_table()
    other = pd.DataFrame({"source": range(240, 280), "target": 280, "relation": "work"})
    features = pd.concat([X, X[:41] + 3], ignore_index=True)
    extended = relational_model.with_graph(features, graph=pd.concat([table, other]))
    np.testing.assert_allclose(
        extended.predict_relation_proba(PLANTED.edges),
        relational_model.predict_relation_proba(PLANTED.edges),
        atol=1e-4,
    )


@pytest.mark.parametrize("n_channels", [2, 3])
def test_a_residual_network_routes_each_relation_through_its_channels(n_channels):
    graph = {name: PLANTED.edges[PLANTED.factors[:, i]] for i, name in enumerate(NAMES)}
    y = mask_labels(PLANTED.communities[:, 0], slice(60))
    model = IPGDNClassifier(
        network="residual", n_channels=n_channels, n_layers=2, max_iter=5, random_state=0
    ).fit(X, y, graph=graph)
    data = prepare_data(model, X, graph)
    weights = compute_channel_weights(model.model_, data, 1)
    weights = average_edge_directions(data.graph.adjacency, weights)[1]
    assert roc_auc_score(PLANTED.factors[:, np.arange(n_channels) % 2], weights) > 0.95
    np.testing.assert_allclose(
        model.predict_proba(X, graph=graph, nodes=[7]),
        model.label_distributions_[[7]],
        atol=1e-5,
    )
