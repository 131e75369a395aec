"""Ensembles, labels as input and confidence, through the estimators."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score

from disen import IPGDNClassifier, IPGDNRegressor
from disen.ensemble.neighborhoods import Neighborhoods, compute_cross_fitted_statistics
from disen.explain import explain_node
from disen.ipgdn import prepare_data
from disen.nn.data import LabelInputs

from ..helpers import make_sbm_dataset, mask_labels

ALL_MEMBERS = ("trees", "linear", "neighbor_labels", "label_propagation", "block_model")
N_NODES = 450
X, CLASSES, GRAPH = make_sbm_dataset(N_NODES, signal=0.12, n_columns=6)
Y, Y_VAL = mask_labels(CLASSES, slice(150)), mask_labels(CLASSES, slice(150, 270))
TEST = slice(270, None)


def fit_classifier(X=X, y=Y, graph=GRAPH, y_val=Y_VAL, sample_weight=None, **options):
    model = IPGDNClassifier(
        **{"random_state": 0, "max_iter": 40, "network": "residual"} | options
    )
    return model.fit(X, y, graph=graph, y_val=y_val, sample_weight=sample_weight)


def compute_accuracy(model, classes=CLASSES):
    return np.mean(model.transduction_[TEST] == classes[TEST])


def get_fitted_indices(model, X, graph):
    return prepare_data(model, X, graph).fitted_indices


def append_nodes(X, graph, new_rows, neighbors):
    """Return the input with `new_rows`, each connected to its entry of `neighbors`."""
    edges = np.column_stack([len(X) + np.arange(len(new_rows)), neighbors])
    return np.vstack([X, new_rows]), np.vstack([np.column_stack(graph.nonzero()), edges])


@pytest.fixture(scope="module")
def model():
    return fit_classifier(ensemble=ALL_MEMBERS, network="blocks", max_iter=20)


@pytest.mark.parametrize("n_labels", [3, 12, 150])
def test_noise_features_match_a_featureless_fit(n_labels, rng):
    y, noise = mask_labels(CLASSES, slice(n_labels)), rng.normal(size=(N_NODES, 1))
    with_noise, alone = (fit_classifier(x, y, y_val=None) for x in (noise, None))
    assert compute_accuracy(with_noise) > compute_accuracy(alone) - 0.05 > 0.5
    assert "labels" in with_noise.signals_ and "features" not in alone.signals_


def test_label_propagates_along_a_chain():
    classes, y = np.arange(1000) // 500, np.full(1000, -1)
    y[[0, 999]] = 0, 1
    model = fit_classifier(None, y, nx.path_graph(1000), None, max_iter=5)
    assert np.mean(model.transduction_ == classes) >= 0.998


@pytest.mark.parametrize("shift", [0, 1])
def test_block_model_learns_which_classes_are_adjacent(shift, rng):
    rates = np.where((CLASSES[:, None] + shift) % 3 == CLASSES, 0.1, 0.01)
    graph = sparse.csr_array(rng.random(rates.shape) < rates)
    noise = rng.normal(size=(N_NODES, 6))
    model = fit_classifier(
        noise, graph=graph, ensemble=["block_model"], directed=True, max_iter=1
    )
    assert model.members_["block_model"] > 0.7 and compute_accuracy(model) > 0.97


def test_block_model_treats_each_label_separately(rng):
    indicators = np.eye(3)[CLASSES]
    y, y_val = (np.where(each[:, None] < 0, -1, indicators) for each in (Y, Y_VAL))
    noise = rng.normal(size=(N_NODES, 6))
    model = fit_classifier(noise, y, y_val=y_val, ensemble=["block_model"], max_iter=1)
    assert roc_auc_score(indicators[TEST], model.label_distributions_[TEST]) > 0.95


def test_block_model_rejects_numeric_targets():
    with pytest.raises(ValueError, match="needs at least two classes"):
        IPGDNRegressor(ensemble=["block_model"]).fit(X, X[:, 0], graph=GRAPH)


def test_trees_are_selected_for_a_tabular_rule(rng):
    table = rng.normal(size=(1500, 5))
    classes = ((table[:, 0] > 0.3) ^ (np.abs(table[:, 1]) > 0.8)).astype(int)
    model = fit_classifier(table, mask_labels(classes, slice(900)), [], None, max_iter=10)
    assert max(model.members_, key=model.members_.get) == "trees"
    assert np.mean(model.transduction_[900:] == classes[900:]) > 0.95
    assert sum(model.members_.values()) == pytest.approx(1)


def test_label_statistics_of_a_training_node_ignore_its_own_label(model):
    data, nodes = prepare_data(model, X, GRAPH), np.arange(150)

    def compute_table(classes):
        labels = LabelInputs.from_samples(nodes, np.eye(3)[classes[nodes]])
        neighborhoods = Neighborhoods(replace(data, label_inputs=labels), 1.0, 1)
        rng = np.random.default_rng(0)
        return compute_cross_fitted_statistics(neighborhoods, nodes, np.eye(4, 3), rng)

    flipped = np.where(np.arange(N_NODES) == 7, (CLASSES + 1) % 3, CLASSES)
    is_changed = np.any(compute_table(CLASSES) != compute_table(flipped), axis=1)
    assert is_changed.any() and not is_changed[7]


def test_presets_and_a_fixed_depth_use_the_network_alone():
    for model in (
        IPGDNClassifier.gcn(max_iter=5).fit(X, Y, graph=GRAPH),
        fit_classifier(n_layers=0, max_iter=5),
    ):
        assert model.members_ == {"network": 1.0} and model.chosen_["ensemble"] == ()
    assert model.signals_ == ("features",)


@pytest.mark.parametrize("y_val", [Y_VAL, None])
def test_chosen_params_reproduce_the_ensemble(y_val):
    model = fit_classifier(y_val=y_val)
    refitted = fit_classifier(y_val=y_val, **model.chosen_)
    assert model.chosen_["ensemble"] and refitted.members_ == model.members_
    np.testing.assert_array_equal(refitted.label_distributions_, model.label_distributions_)


def test_ensemble_is_bitwise_reproducible_across_thread_counts():
    first, second = (
        fit_classifier(ensemble=ALL_MEMBERS, max_iter=3, n_jobs=n_jobs) for n_jobs in (1, 3)
    )
    np.testing.assert_array_equal(first.label_distributions_, second.label_distributions_)


def test_warm_start_refits_the_members_to_new_labels():
    model = fit_classifier(warm_start=True, ensemble=["label_propagation"])
    shifted = (CLASSES + 1) % 3
    model.fit(X, mask_labels(shifted, slice(150)), graph=GRAPH)
    assert compute_accuracy(model, shifted) > 0.85


def test_fitted_graph_uses_its_labels_in_any_row_order(model, rng):
    expected, order = model.label_distributions_, rng.permutation(N_NODES)
    np.testing.assert_array_equal(model.predict_proba(X, graph=GRAPH), expected)
    actual = model.predict_proba(X[order].astype(np.float32), graph=GRAPH[order][:, order])
    np.testing.assert_allclose(actual, expected[order], atol=2e-3)


def test_new_nodes_get_the_labels_of_their_neighbors(model, rng):
    extended, edges = append_nodes(X, GRAPH, rng.normal(size=(90, 6)), np.arange(90))
    indices = get_fitted_indices(model, extended, edges)
    np.testing.assert_array_equal(indices, np.append(np.arange(N_NODES), np.full(90, -1)))
    assert np.mean(model.predict(extended, graph=edges)[N_NODES:] == CLASSES[:90]) > 0.85


def test_another_graph_uses_no_labels(model):
    other_X, classes, graph = make_sbm_dataset(N_NODES, signal=0.12, n_columns=6, seed=1)
    assert np.all(get_fitted_indices(model, other_X, graph) == -1)
    assert np.all(get_fitted_indices(model, other_X, GRAPH) == -1)
    probabilities = model.predict_proba(other_X, graph=graph)
    assert np.mean(probabilities.argmax(axis=1) == classes) > 0.45
    # The two graphs side by side do not affect each other.
    both = model.predict_proba(
        np.vstack([other_X, X]), graph=sparse.block_diag([graph, GRAPH])
    )
    np.testing.assert_allclose(
        both, np.vstack([probabilities, model.label_distributions_]), atol=1e-4
    )


@pytest.mark.parametrize("has_ids", [False, True])
def test_nodes_with_repeated_features_need_their_neighborhood(has_ids, rng):
    grid = nx.to_scipy_sparse_array(nx.grid_2d_graph(15, 30))
    ids = np.array([f"cell{row}" for row in range(N_NODES + 1)])

    def make_input(rows, graph, order):
        edges = np.column_stack(graph.nonzero()) if sparse.issparse(graph) else graph
        if has_ids:
            return pd.DataFrame(rows, ids[: len(rows)]).iloc[order], ids[edges]
        return rows[order], np.argsort(order)[edges]

    board, other_board = np.eye(4)[rng.integers(4, size=(2, N_NODES))]
    rows, order = np.arange(N_NODES), rng.permutation(N_NODES)
    features, edges = make_input(board, grid, rows)
    model = fit_classifier(features, Y, edges, ensemble=["label_propagation"], max_iter=1)
    assert np.all(get_fitted_indices(model, *make_input(other_board, grid, rows)) == -1)
    np.testing.assert_array_equal(
        get_fitted_indices(model, *make_input(board, grid, order)), order
    )
    extended = make_input(
        *append_nodes(board, grid, board[:1], [40]), np.arange(N_NODES + 1)
    )
    np.testing.assert_array_equal(get_fitted_indices(model, *extended), np.append(rows, -1))


def test_sparse_rows_are_recognized_in_dense_form(rng):
    counts, order = rng.poisson(0.1, (N_NODES, 200)), rng.permutation(N_NODES)
    model = fit_classifier(sparse.csr_array(counts), ensemble=ALL_MEMBERS[3:], max_iter=1)
    indices = get_fitted_indices(model, counts[order], GRAPH[order][:, order])
    np.testing.assert_array_equal(indices, order)


def test_other_ids_are_other_nodes():
    ids, edges = np.arange(N_NODES) + 1000, np.column_stack(GRAPH.nonzero())
    model = fit_classifier(
        pd.DataFrame(X, ids), Y, ids[edges], ensemble=ALL_MEMBERS[2:], max_iter=1
    )
    assert np.all(get_fitted_indices(model, pd.DataFrame(X, -ids), -ids[edges]) == -1)


def test_nodes_reads_only_their_neighborhood(rng):
    ring = sparse.csr_array(nx.to_scipy_sparse_array(nx.cycle_graph(N_NODES)))
    classes = np.arange(N_NODES) // 15 % 3
    y, y_val = (mask_labels(classes, np.arange(N_NODES) % 3 == k) for k in (0, 1))
    model, nodes = fit_classifier(X, y, ring, y_val, ensemble=ALL_MEMBERS), [200, 5, 6]
    changed = np.where((np.arange(N_NODES) // 100 == 3)[:, None], 0, X)
    np.testing.assert_allclose(
        model.predict_proba(changed, graph=ring, nodes=nodes),
        model.label_distributions_[nodes],
        atol=1e-5,
    )
    with pytest.raises(ValueError, match="unknown nodes: 450"):
        model.predict(X, graph=ring, nodes=[450])
    with pytest.raises(ValueError, match="mask"):
        model.predict(X, graph=ring, nodes=classes == 0)


def test_explanation_names_neighbors_of_the_predicted_class(model):
    node = TEST.start + int(model.label_distributions_[TEST].max(axis=1).argmax())
    report = explain_node(model, X, node, graph=GRAPH)
    assert report.probability == pytest.approx(
        model.label_distributions_[node].max(), abs=1e-4
    )
    assert len(report.neighbors) and np.all(CLASSES[report.neighbors] == report.label)


def test_unreachable_nodes_get_the_class_frequencies_and_certain_ones_do_not():
    cliques = [sparse.csr_array(np.ones((size, size))) for size in (150, 50, 8, 1)]
    y = np.repeat([0, 1, -1], [150, 50, 9])
    y[1::2] = -1
    model = fit_classifier(None, y, sparse.block_diag(cliques), None)
    np.testing.assert_allclose(model.label_distributions_[200:, 0], 0.75, atol=0.05)
    assert model.label_distributions_[:200].max(axis=1).min() > 0.95


def test_unlabeled_nodes_may_have_other_class_frequencies(rng):
    classes = np.append(np.arange(120) % 2, rng.random(1500) < 0.05)
    table = rng.normal(size=(len(classes), 3)) + 1.1 * classes[:, None]
    model = fit_classifier(table, mask_labels(classes, slice(120)), [], None, n_layers=0)
    # With the labeled frequencies, the Bayes rule has an accuracy of 0.83.
    assert np.mean(model.transduction_[120:] == classes[120:]) > 0.91


def test_sample_weight_discounts_wrong_labels():
    is_wrong = (np.arange(N_NODES) % 5 < 3) & (np.arange(N_NODES) < TEST.start)
    y, y_val = (np.where(is_wrong & (v >= 0), (v + 1) % 3, v) for v in (Y, Y_VAL))
    assert compute_accuracy(fit_classifier(y=y, y_val=y_val)) < 0.5
    weighted = fit_classifier(y=y, y_val=y_val, sample_weight=np.where(is_wrong, 0.01, 1))
    assert compute_accuracy(weighted) > 0.8


def test_zero_weight_equals_no_label():
    weights = (np.arange(N_NODES) % 2).astype(float)
    masked = (np.where(weights > 0, labels, -1) for labels in (Y, Y_VAL))
    np.testing.assert_array_equal(
        fit_classifier(sample_weight=weights, max_iter=3).label_distributions_,
        fit_classifier(y=next(masked), y_val=next(masked), max_iter=3).label_distributions_,
    )


def test_selection_metric_is_sensitive_to_a_rare_class(rng):
    classes = (rng.random(6000) < 0.02).astype(int)
    table = rng.normal(size=(6000, 4)) + 0.6 * classes[:, None]
    y, y_val = mask_labels(classes, slice(2000)), mask_labels(classes, slice(2000, 4000))
    model = fit_classifier(table, y, [], y_val, n_layers=0)
    best = roc_auc_score(classes[4000:], table[4000:].sum(axis=1))
    assert roc_auc_score(classes[4000:], model.label_distributions_[4000:, 1]) > best - 0.04
    # Accuracy is constant, so only a metric that weights the rare class can rise.
    assert np.ptp(model.history_["val_accuracy"][10:]) < 0.005
    assert np.ptp(model.history_["val_score"]) > 0.02


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ensemble": "trees"}, "list of names"),
        ({"ensemble": ["forest"]}, "forest"),
        ({"ensemble": ["linear"], "X": None}, "needs features"),
        ({"sample_weight": -np.ones(N_NODES)}, "row 0 has -1"),
        ({"sample_weight": np.ones(5)}, r"shape \(450,\)"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        fit_classifier(**options)


def make_partly_labeled_graph(signal):
    """Return two communities of each class, of which only the first has labels."""
    X, classes, graph = make_sbm_dataset(300, homophily=0.95, signal=signal, n_columns=6)
    X_far = X + np.random.default_rng(0).normal(0, 0.01, X.shape)
    y = np.append(classes, np.full(len(classes), -1))
    return np.vstack([X, X_far]), y, sparse.block_diag([graph, graph]), classes


def test_nodes_far_from_all_labels_get_the_label_free_weights():
    X, y, graph, classes = make_partly_labeled_graph(signal=0.5)
    model = fit_classifier(X, y, graph, None, max_iter=10)
    assert model.model_.ensemble.min_coverage > 0
    assert np.mean(model.transduction_[300:] == classes) > 0.9
    # The same nodes under the same weights, as a graph of their own.
    separate = model.predict_proba(X[300:], graph=graph.tocsr()[300:, 300:])
    np.testing.assert_allclose(model.label_distributions_[300:], separate, atol=0.02)
    some = model.predict_proba(X, graph=graph, nodes=[3, 400])
    np.testing.assert_allclose(some, model.label_distributions_[[3, 400]], atol=1e-4)


def test_scattered_labels_set_no_coverage_threshold(model):
    assert model.model_.ensemble.min_coverage == 0
