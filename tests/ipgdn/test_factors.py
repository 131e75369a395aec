import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

from disen import IPGDNClassifier
from disen.datasets import make_factor_graph
from disen.explain import explain_channels, explain_node
from disen.factors.search import assign_label_channels
from disen.metrics import clustering_scores
from disen.plot import plot_channels, plot_edge_factors

from ..helpers import make_sbm_dataset, mask_labels

N_NODES, LABELED_NODES = 360, np.arange(72)


@pytest.fixture(scope="module")
def dataset():
    return make_factor_graph(N_NODES, 3, 9, mean_degree=30, n_features=5, random_state=0)


def fit_model(X, y, graph, **params):
    params = {"n_channels": 3, "random_state": 0, "max_iter": 30} | params
    return IPGDNClassifier(learn_factors=True, **params).fit(X, y, graph=graph)


@pytest.fixture(scope="module")
def featureless_model(dataset):
    return fit_model(
        None,
        mask_labels(dataset.communities[:, 0], LABELED_NODES),
        dataset.graph,
        max_iter=80,
    )


@pytest.fixture(scope="module")
def attributed_model(dataset):
    return fit_model(
        dataset.X, mask_labels(dataset.communities[:, 0], LABELED_NODES), dataset.graph
    )


def compute_factor_accuracy(factors, weights):
    has_one_factor = factors >= 0
    return clustering_scores(
        factors[has_one_factor], weights.argmax(axis=1)[has_one_factor]
    )["accuracy"]


def test_make_factor_graph_ground_truth_matches_edges():
    dataset = make_factor_graph(random_state=0)
    same_community = np.equal(*dataset.communities[dataset.edges.T])
    assert same_community[dataset.factors].mean() > 0.99
    assert dataset.factors.sum() / (4 * 16 * 62.5 * 61.5 / 2) == pytest.approx(0.163, 0.03)
    assert np.ptp(np.bincount(dataset.communities[:, 2])) == 1
    np.testing.assert_array_equal(dataset.edges.T, sparse.triu(dataset.graph).coords)
    assert dataset.X is None
    with pytest.raises(ValueError, match="mean_degree"):
        make_factor_graph(100, 2, 10)


def test_factors_are_found_without_features(dataset, featureless_model):
    edges, weights = featureless_model.edge_factors(None, graph=dataset.graph)
    np.testing.assert_array_equal(edges, dataset.edges)
    assert compute_factor_accuracy(dataset.edge_factor, weights) > 0.87
    assert (
        featureless_model.factors_.found
        and featureless_model.factors_.n_communities == [9, 9, 9]
    )
    for expected in dataset.communities.T:
        assert (
            max(
                adjusted_rand_score(expected, found)
                for found in featureless_model.communities_.T
            )
            > 0.95
        )
    assert np.mean(featureless_model.transduction_ == dataset.communities[:, 0]) > 0.95


def test_routing_weights_are_uniform_without_routing_and_improve_accuracy(
    dataset, featureless_model
):
    unrouted_model = clone(featureless_model).set_params(n_routing_iter=0)
    unrouted_model.fit(
        None, mask_labels(dataset.communities[:, 0], LABELED_NODES), graph=dataset.graph
    )
    np.testing.assert_allclose(
        unrouted_model.edge_factors(None, graph=dataset.graph)[1], 1 / 3, 1e-6
    )
    assert not explain_channels(unrouted_model, None, graph=dataset.graph).found
    accuracies = [
        np.mean(m.transduction_ == dataset.communities[:, 0])
        for m in (featureless_model, unrouted_model)
    ]
    assert accuracies[0] > accuracies[1] + 0.05


def test_surplus_channels_do_not_split_factors():
    dataset = make_factor_graph(N_NODES, 2, 9, mean_degree=24, random_state=1)
    y = mask_labels(dataset.communities[:, 0], LABELED_NODES)
    model = fit_model(None, y, dataset.graph, n_channels=4, max_iter=5)
    weights = model.edge_factors(None, graph=dataset.graph)[1]
    assert (
        model.factors_.found and compute_factor_accuracy(dataset.edge_factor, weights) > 0.9
    )


@pytest.mark.parametrize("n_communities", [1, 6])
def test_no_factors_in_a_random_graph_or_in_one_partition(n_communities):
    graph = make_factor_graph(200, 1, n_communities, mean_degree=12, random_state=0).graph
    model = fit_model(
        None, mask_labels(np.arange(200) % 3, LABELED_NODES), graph, max_iter=5
    )
    assert not model.factors_.found and model.communities_ is None
    report = explain_channels(model, None, graph=graph)
    assert not report.found and report.verdict.startswith("No factors were found")


@pytest.mark.parametrize("edges", [[], [(0, 1)], [(0, k) for k in range(1, 6)]])
def test_tiny_graphs_give_finite_results(edges):
    model = fit_model(np.eye(6), [0, 1, -1, -1, -1, -1], edges, max_iter=5)
    assert not model.factors_.found and np.isfinite(model.label_distributions_).all()
    assert np.isfinite(explain_channels(model, np.eye(6), graph=edges).dependence).all()
    assert np.isfinite(explain_node(model, np.eye(6), 5, graph=edges).channels).all()


def test_bitwise_reproducible_across_n_jobs_and_pickling(dataset):
    y = mask_labels(dataset.communities[:, 0], LABELED_NODES)
    models = [
        fit_model(dataset.X, y, dataset.graph, n_jobs=n_jobs, max_iter=2)
        for n_jobs in (1, 2)
    ]
    for model in models:
        restored = pickle.loads(pickle.dumps(model))
        assert restored.factors_.found
        np.testing.assert_array_equal(
            restored.predict_proba(dataset.X, graph=dataset.graph),
            models[0].label_distributions_,
        )


@pytest.mark.parametrize("has_features", [False, True])
def test_communities_are_inferred_for_new_nodes(dataset, has_features):
    X, training_nodes = dataset.X if has_features else None, slice(N_NODES - 40)
    y = mask_labels(dataset.communities[training_nodes, 0], LABELED_NODES)
    model = fit_model(
        X if X is None else X[training_nodes],
        y,
        dataset.graph[training_nodes, training_nodes],
        max_iter=15,
    )
    edges, weights = model.edge_factors(X, graph=dataset.graph)
    is_new = edges[:, 1] >= N_NODES - 40
    assert compute_factor_accuracy(dataset.edge_factor[is_new], weights[is_new]) > 0.85
    predicted = model.predict(X, graph=dataset.graph)
    assert np.mean(predicted[-40:] == dataset.communities[-40:, 0]) > 0.85


def test_routing_weights_are_recovered_when_all_nodes_are_new(
    dataset, attributed_model, rng
):
    order = rng.permutation(N_NODES)
    X = dataset.X[order] + rng.normal(scale=0.3, size=dataset.X.shape)
    edges, weights = attributed_model.edge_factors(X, graph=dataset.graph[order][:, order])
    expected = attributed_model.edge_factors(dataset.X, graph=dataset.graph)[1]
    edge_order = np.lexsort(np.sort(order[edges], axis=1).T[::-1])
    assert np.abs(weights[edge_order] - expected).mean() < 0.02


def test_mutually_exclusive_labels_get_the_same_channel(dataset):
    indicator = np.eye(9, dtype=bool)[dataset.communities].reshape(N_NODES, -1)
    assert adjusted_rand_score(assign_label_channels(indicator, 3), np.arange(27) // 9) == 1


def test_learn_factors_requires_graph(dataset):
    with pytest.raises(ValueError, match=r"learn_factors.* graph"):
        fit_model(dataset.X, dataset.communities[:, 0], None)


def test_explain_channels_reports_features_of_each_factor(dataset, attributed_model):
    report = explain_channels(attributed_model, dataset.X, graph=dataset.graph, n_top=3)
    assert report.found and report.verdict.startswith("Factors were found")
    feature_factors = [{column // 5 for column in columns} for columns in report.features]
    assert sorted(map(sorted, feature_factors)) == [[0], [1], [2]]
    assert report.edge_shares == pytest.approx(1 / 3, abs=0.03)
    assert report.dependence[np.triu_indices(3, 1)].max() < 0.2


def test_explain_node_reports_neighbors_of_the_label_factor(dataset, featureless_model):
    for node in (100, 200):
        report = explain_node(featureless_model, None, node, graph=dataset.graph)
        assert report.label == dataset.communities[node, 0]
        has_same_label = dataset.communities[report.neighbors, 0] == report.label
        assert (
            has_same_label[:3].all()
            and report.effects[has_same_label].sum() > report.effects.sum() / 2
        )
        assert report.channels.argmax() == report.shares.mean(axis=0).argmax()


@pytest.mark.parametrize(
    "make_model", [IPGDNClassifier, IPGDNClassifier.paper, IPGDNClassifier.gcn]
)
def test_removing_reported_edges_lowers_probability(make_model):
    X, classes, graph = make_sbm_dataset(120)
    ids = np.array([f"n{row}" for row in range(120)])
    X, edges = pd.DataFrame(X, ids), ids[np.column_stack(sparse.triu(graph).coords)]
    model = make_model(random_state=0, max_iter=20).fit(
        X, mask_labels(classes, LABELED_NODES[:30]), graph=edges
    )
    report = explain_node(model, X, "n77", graph=edges)
    is_reported = (edges == "n77").any(axis=1) & np.isin(edges, report.neighbors).any(
        axis=1
    )
    assert is_reported.sum() == len(report.neighbors) > 0 and not report.found
    assert (
        model.predict_proba(X, graph=edges[~is_reported])[77, report.label]
        < report.probability
    )
    with pytest.raises(ValueError, match="No node has the id 77"):
        explain_node(model, X, 77, graph=edges)


def test_plots_show_all_edges_and_summary(dataset, featureless_model):
    ax = plot_edge_factors(featureless_model, None, graph=dataset.graph)
    assert len(ax.collections[-1].get_segments()) == len(dataset.edges)
    assert ax.get_title().startswith("Factors were found")
    figure = plot_channels(featureless_model, None, graph=dataset.graph)
    edge_counts = [len(ax.collections[-1].get_segments()) for ax in figure.axes]
    assert len(edge_counts) == 3 and sum(edge_counts) == len(dataset.edges)
    plt.close("all")
