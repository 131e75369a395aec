"""Attribution of predictions to features, neighbors and relations."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from benchmarks.explanations import make_planted_dataset
from disen import IPGDNClassifier, IPGDNRegressor
from disen.explain import (
    ablations,
    attribution,
    compute_importances,
    explain_channels,
    explain_node,
)
from disen.graph import check_graph
from disen.ipgdn import prepare_data
from disen.training.subgraph import Subgraph

from ..helpers import make_sbm_dataset

FIT_PARAMS = {
    "random_state": 0,
    "max_iter": 80,
    "network": "blocks",
    "n_layers": 1,
    "directed": True,
}
NETWORKS = [{"network": name} for name in ("residual", "paper", "gcn")]
ALL_MEMBERS = {
    "ensemble": ("linear", "neighbor_labels", "label_propagation", "trees", "block_model")
}


@pytest.fixture(scope="module")
def planted():
    return make_planted_dataset(800, seed=0)


@pytest.fixture(scope="module")
def classifier(planted):
    y = (planted.values > 0).astype(int).where(np.arange(800) < 600, -1)
    return IPGDNClassifier(**FIT_PARAMS).fit(planted.X, y, graph=planted.edges)


@pytest.fixture(scope="module")
def regressor(planted):
    y = (1000 * planted.values).where(np.arange(800) < 600)
    return IPGDNRegressor(**FIT_PARAMS).fit(planted.X, y, graph=planted.edges)


@pytest.mark.parametrize("fixture_name", ["classifier", "regressor"])
def test_top_reasons_are_the_planted_ones(planted, fixture_name, request):
    model, nodes = request.getfixturevalue(fixture_name), planted.X.index[600:700]
    reports = explain_node(model, planted.X, nodes, graph=planted.edges)
    assert min(planted.compute_hit_rates(nodes, reports)) >= 0.9
    importances = compute_importances(model, planted.X, graph=planted.edges, n_samples=50)
    assert (importances.features[0], importances.relations[0]) == ("signal", "cause")


def test_regressor_effects_are_signed_and_in_the_unit_of_the_target(planted, regressor):
    nodes = planted.X.index[600:650]
    reports = explain_node(regressor, planted.X, nodes, graph=planted.edges)
    predictions = regressor.predict(planted.X, graph=planted.edges, nodes=nodes)
    np.testing.assert_allclose([each.label for each in reports], predictions, atol=0.1)
    effects = np.array([each.feature_effects[0] for each in reports])
    assert np.median(effects / predictions) == pytest.approx(1, abs=0.3)
    assert all(each.probability is None for each in reports)
    with pytest.raises(ValueError, match="None for a regressor"):
        explain_node(regressor, planted.X, nodes[0], graph=planted.edges, label=1)


def test_effects_on_the_other_class_have_the_opposite_sign(planted, classifier):
    node = planted.X.index[600]
    report = explain_node(classifier, planted.X, node, graph=planted.edges)
    other = explain_node(
        classifier, planted.X, node, graph=planted.edges, label=1 - report.label
    )
    assert other.probability == pytest.approx(1 - report.probability)
    assert other.opposing_neighbors.tolist() == report.neighbors.tolist()
    assert other.features[-1] == report.features[0]
    assert other.feature_effects[-1] == pytest.approx(-report.feature_effects[0], rel=1e-3)


def test_explanation_does_not_depend_on_the_batch(planted, classifier, monkeypatch):
    nodes = planted.X.index[[700, 3, 700, 650]]
    alone = [explain_node(classifier, planted.X, n, graph=planted.edges) for n in nodes]
    monkeypatch.setattr(attribution, "MIN_CHUNK_NODES", 3)
    monkeypatch.setattr(attribution, "MAX_CHUNK_COUNT", 1000)
    monkeypatch.setattr(ablations, "MIN_BATCH_SIZE", 40)
    together = explain_node(classifier, planted.X, nodes, graph=planted.edges)
    for expected, actual in zip(alone, together, strict=True):
        assert actual.features == expected.features
        assert actual.neighbors.tolist() == expected.neighbors.tolist()
        np.testing.assert_allclose(actual.effects, expected.effects, atol=1e-3)
        np.testing.assert_allclose(actual.shares, expected.shares, atol=1e-4)


@pytest.mark.parametrize(
    "params", [{"network": "blocks", **ALL_MEMBERS}, *NETWORKS], ids=str
)
@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
def test_copies_have_the_outputs_of_a_modified_graph(params, to_matrix, rng):
    """Intact copies equal their originals, and a copy of all nodes equals a new graph."""
    X, classes, adjacency = make_sbm_dataset(90)
    X = to_matrix(np.where(X > 0.5, 1.0, 0.0))
    sources, targets = sparse.triu(adjacency).coords
    edges = pd.DataFrame({"source": sources, "target": targets})
    edges["weight"] = rng.uniform(1, 2, len(edges))
    edges["relation"] = rng.choice(["a", "b"], len(edges))
    model = IPGDNClassifier(random_state=0, max_iter=4, directed=True, **params)
    model.fit(X, np.where(np.arange(90) < 60, classes, -1), graph=edges)
    data, node = prepare_data(model, X, edges), 70
    feature_columns = attribution._build_feature_columns(model.model_, np.arange(90))

    def compute_outputs(subgraph):
        return model.model_.compute_outputs(subgraph, 1)

    evaluate = ablations.AblationEvaluator(data, feature_columns, compute_outputs).evaluate
    neighbors = data.graph.adjacency[[node]].indices
    intact = evaluate(
        [
            ablations.EdgeAblations(node, np.ones((1, len(neighbors)), bool)),
            ablations.EdgeAblations(node, np.ones((1, 4), bool), is_by_type=True),
            ablations.FeatureAblations(np.append(node, neighbors[:2]), [np.arange(0)] * 2),
        ]
    )
    expected = compute_outputs(Subgraph(data))[:, [node] * 4]
    np.testing.assert_allclose(intact, expected, atol=1e-4)

    rows = sparse.csr_array(data.features.rows).toarray()
    columns = feature_columns[[2]].indices
    rows[:, columns] = ablations.get_column_means(data.features)[columns]
    modified = replace(data, features=model.model_.preprocessor.scaler.wrap_rows(rows))
    all_nodes = np.roll(np.arange(90), -node)
    actual = evaluate([ablations.FeatureAblations(all_nodes, [np.array([2])])])
    expected = compute_outputs(Subgraph(modified))[:, [node]]
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_edge_ablations_equal_removed_edges_in_one_layer(planted, classifier):
    data, edges, node = (
        prepare_data(classifier, planted.X, planted.edges),
        planted.edges,
        700,
    )
    fitted, node_id = classifier.model_, planted.X.index[node]
    is_incident = (edges.source == node_id) | (edges.target == node_id)
    remaining = edges[~(is_incident & (edges.relation == "cause"))]
    graph = check_graph(remaining, 800, planted.X.index, schema=data.graph.schema)
    keep_mask = np.array([[name != "cause" for name in graph.relations]]).repeat(2, axis=1)
    (copies,) = ablations.EdgeAblations(node, keep_mask, True).build_copies(data.graph)
    assert fitted.config.n_layers == 1
    for actual, matrix in zip(copies.matrices, ablations.get_matrices(graph), strict=True):
        assert actual.columns.tolist() == matrix[[node]].indices.tolist()
        np.testing.assert_allclose(actual.weights, matrix[[node]].data)


def test_screening_finds_one_feature_among_many_without_a_graph(rng):
    X = rng.normal(size=(600, 100))
    X[:, 77] = np.where(X[:, 77] > 0, 1, -1) + rng.normal(0, 0.1, 600)
    model = IPGDNClassifier(random_state=0, max_iter=60, n_layers=0).fit(X, X[:, 77] > 0)
    reports = explain_node(model, X, range(20))
    assert [report.features[0] for report in reports] == [77] * 20
    assert all(len(report.neighbors) == 0 and not report.relations for report in reports)
    assert explain_channels(model, X).nodes == [[]] * model.n_channels


def test_own_training_label_does_not_make_neighbors_oppose_it():
    X, classes, graph = make_sbm_dataset(120, homophily=1, signal=0.1)
    model = IPGDNClassifier(random_state=0, max_iter=5, ensemble=["label_propagation"])
    reports = explain_node(model.fit(X, classes, graph=graph), X, range(20), graph=graph)
    assert model.members_["label_propagation"] > 0.5
    assert all(each.effects.sum() > -each.opposing_effects.sum() for each in reports)


def test_neighbors_count_where_they_are_only_features():
    _, classes, graph = make_sbm_dataset(120, homophily=1)
    model = IPGDNClassifier(random_state=0, max_iter=40, n_layers=0)
    model.fit(None, np.where(np.arange(120) < 100, classes, -1), graph=graph)
    for node, report in enumerate(
        explain_node(model, None, range(100, 120), graph=graph), 100
    ):
        assert report.graph_effect > 0 and report.features == []
        assert report.neighbors[0] in graph[[node]].indices


def test_screening_finds_one_neighbor_of_a_hub(planted, classifier):
    X, hub = planted.X.copy(), planted.X.index[700]
    sources = X.index[:300]
    X.loc[sources] = 0.0  # identical neighbors, so that only one can stand out
    X.loc[sources, "signal"] = -1.0
    X.loc[sources[123], "signal"] = 1.5
    edges = pd.DataFrame({"source": sources, "target": hub, "relation": "cause"})
    report = explain_node(classifier, X, hub, graph=edges, label=1)
    assert report.neighbors[0] == sources[123]
    isolated = explain_node(classifier, X, X.index[701], graph=edges)
    assert len(isolated.neighbors) == isolated.graph_effect == len(isolated.relations) == 0
