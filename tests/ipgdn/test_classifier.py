"""The public behavior of IPGDNClassifier."""

import pickle
from functools import partial

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from disen import IPGDNClassifier
from disen.metrics import calibration_error
from disen.nn import hsic

from ..helpers import make_sbm_dataset, mask_labels

X, CLASSES, GRAPH = make_sbm_dataset()
Y, Y_VAL, TEST = (
    mask_labels(CLASSES, slice(30)),
    mask_labels(CLASSES, slice(30, 100)),
    slice(100, None),
)


def fit_classifier(
    X=X, y=Y, graph=GRAPH, y_val=Y_VAL, make_classifier=IPGDNClassifier, **options
):
    return make_classifier(random_state=0, **options).fit(X, y, graph=graph, y_val=y_val)


def compute_accuracy(model, classes=CLASSES):
    return np.mean(model.transduction_[TEST] == classes[TEST])


@pytest.fixture(scope="module")
def model():
    return fit_classifier()


@pytest.fixture(scope="module")
def short_model():
    return fit_classifier(max_iter=4)


@pytest.mark.parametrize(
    "make_classifier", [IPGDNClassifier, IPGDNClassifier.paper, IPGDNClassifier.gcn]
)
@pytest.mark.parametrize("y_val", [Y_VAL, None])
def test_graph_improves_on_logistic_regression(make_classifier, y_val):
    baseline_accuracy = (
        LogisticRegression().fit(X[:30], CLASSES[:30]).score(X[TEST], CLASSES[TEST])
    )
    y = mask_labels(CLASSES, slice(45)) if y_val is None else Y
    assert (
        compute_accuracy(fit_classifier(y=y, y_val=y_val, make_classifier=make_classifier))
        > baseline_accuracy + 0.08
    )


def test_random_graph_selects_skip_connection():
    X, classes, graph = make_sbm_dataset(600, homophily=1 / 3, signal=0.6)
    y, y_val = mask_labels(classes, slice(50)), mask_labels(classes, slice(50, 100))
    baseline_accuracy = (
        LogisticRegression().fit(X[:50], classes[:50]).score(X[TEST], classes[TEST])
    )
    model = fit_classifier(X, y, graph, y_val)
    assert model.chosen_["own_features"] or model.chosen_["n_layers"] == 0
    assert compute_accuracy(model, classes) > baseline_accuracy - 0.04


def test_methods_match_fitted_attributes(model):
    probabilities = model.predict_proba(X, graph=GRAPH)
    np.testing.assert_array_equal(probabilities, model.label_distributions_)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_array_equal(model.predict(X, graph=GRAPH), model.transduction_)
    np.testing.assert_array_equal(model.transform(X, graph=GRAPH), model.embedding_)
    assert model.score(X, mask_labels(CLASSES, TEST), graph=GRAPH) == compute_accuracy(
        model
    )
    assert {len(values) for values in model.history_.values()} == {model.n_iter_}
    assert model.history_["val_loss"][-1] < model.history_["val_loss"][0]
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.predict_proba(X, graph=GRAPH), probabilities)


def test_chosen_params_reproduce_the_fit_without_selection(model):
    refitted = fit_classifier(**model.chosen_)
    assert len(model.trials_) > 1 and len(refitted.trials_) == 1
    np.testing.assert_array_equal(refitted.embedding_, model.embedding_)


def test_validation_labels_do_not_affect_gradients(model):
    options = model.chosen_ | {"max_iter": 30}
    y_val_wrong = np.where(Y_VAL < 0, -1, (Y_VAL + 1) % 3)
    assert (
        fit_classifier(**options).history_["loss"]
        == fit_classifier(y_val=y_val_wrong, **options).history_["loss"]
    )


def test_without_validation_labels_every_label_is_trained_on(rng):
    noise = rng.permutation(np.arange(60) % 3)
    model = fit_classifier(
        np.eye(60, 120), noise, [], None, consistency_weight=0, weight_decay=1e-4
    )
    assert model.trials_
    np.testing.assert_array_equal(model.transduction_, noise)


def test_validation_history_is_kept_after_the_refit():
    model = fit_classifier(y=mask_labels(CLASSES, slice(90)), y_val=None, max_iter=30)
    (trial,) = (trial for trial in model.trials_ if trial.items() >= model.chosen_.items())
    assert "val_score" not in model.history_
    assert len(model.validation_history_["val_score"]) == trial["n_iter"]
    assert trial["val_score"] in model.validation_history_["val_score"]


@pytest.mark.parametrize(("network", "n_epochs"), [("residual", 80), ("blocks", 32)])
def test_only_the_blocks_shorten_their_refit(network, n_epochs):
    X, classes, graph = make_sbm_dataset(150)
    options = {"network": network, "n_layers": 1, "n_iter_no_change": 1}
    model = fit_classifier(X, mask_labels(classes, slice(90)), graph, None, **options)
    assert model.n_iter_ == n_epochs


def test_early_stopping_and_the_callback():
    fit_network = partial(fit_classifier, ensemble=())
    assert fit_network(max_iter=5000).n_iter_ < 500
    assert fit_network(callback=lambda history: len(history["loss"]) == 7).n_iter_ == 7


@pytest.mark.parametrize("make_classifier", [IPGDNClassifier, IPGDNClassifier.paper])
@pytest.mark.parametrize("form", ["dense", "counts", "no graph", "no features"])
def test_fit_is_bitwise_reproducible_across_thread_counts(make_classifier, form):
    X, classes, graph = make_sbm_dataset(1500, n_columns=120 if form == "counts" else 12)
    X = {"counts": sparse.csr_array(X > 1.5), "no features": None}.get(form, X)
    graph, y = None if form == "no graph" else graph, mask_labels(classes, slice(60))
    first, *others = (
        fit_classifier(X, y, graph, None, make_classifier, n_jobs=n_jobs, max_iter=3)
        for n_jobs in (1, 2, 5)
    )
    for other in others:
        np.testing.assert_array_equal(other.embedding_, first.embedding_)
        np.testing.assert_array_equal(
            other.label_distributions_, first.label_distributions_
        )


def test_text_labels_and_ids_in_any_order(short_model, rng):
    ids, names = (
        np.array([f"n{i:03}" for i in range(len(X))]),
        np.array(["ant", "bee", "cat"]),
    )
    missing_values = rng.choice(np.array([None, np.nan, "", pd.NA], dtype=object), len(X))
    y, y_val = (
        pd.Series(np.where(labels < 0, missing_values, names[labels]), ids).sample(
            frac=1, random_state=0
        )
        for labels in (Y, Y_VAL)
    )
    edges = pd.DataFrame(ids[np.column_stack(GRAPH.nonzero())]).sample(
        frac=1, random_state=0
    )
    model_with_ids = fit_classifier(pd.DataFrame(X, ids), y, edges, y_val, max_iter=4)
    np.testing.assert_array_equal(model_with_ids.embedding_, short_model.embedding_)
    np.testing.assert_array_equal(
        model_with_ids.transduction_, names[short_model.transduction_]
    )
    np.testing.assert_array_equal(model_with_ids.node_ids_, ids)


@pytest.mark.parametrize("n_columns", [12, 150])
def test_storage_and_units_of_the_features_do_not_matter(n_columns):
    X = make_sbm_dataset(n_columns=n_columns, signal=0.45 if n_columns == 12 else 0.2)[0]
    X = X if n_columns == 12 else (X > 1).astype(float)
    fit_six_epochs = partial(fit_classifier, max_iter=6)
    baseline, read_only = fit_six_epochs(X), np.asfortranarray(X)
    read_only.flags.writeable = False
    for form in (sparse.csc_matrix(X), read_only):
        np.testing.assert_allclose(
            fit_six_epochs(form).embedding_, baseline.embedding_, atol=1e-4
        )
    for factor in (1e-8, 1e8, np.where(np.arange(n_columns) == 3, 1e6, 1)):
        assert compute_accuracy(fit_six_epochs(X * factor)) == pytest.approx(
            compute_accuracy(baseline), abs=0.02
        )


def test_outlier_row_does_not_affect_accuracy(model):
    with_outlier = np.where(np.arange(len(X))[:, None] == 50, 1e9, X)
    assert compute_accuracy(fit_classifier(with_outlier)) == pytest.approx(
        compute_accuracy(model), abs=0.02
    )


def test_class_only_in_y_val_is_ignored(short_model):
    y_val = Y_VAL.copy()
    y_val[-1] = 7
    actual = fit_classifier(y_val=y_val, max_iter=4)
    np.testing.assert_array_equal(actual.embedding_, short_model.embedding_)
    np.testing.assert_array_equal(
        actual.label_distributions_, short_model.label_distributions_
    )


def test_nullable_integer_labels_stay_integers():
    y = pd.Series(Y, dtype="Int64").mask(Y < 0)
    assert fit_classifier(y=y, max_iter=1).transduction_.dtype.kind == "i"


def test_edge_weights_are_used():
    noise = (
        make_sbm_dataset(homophily=0, seed=1)[2] + make_sbm_dataset(homophily=0, seed=2)[2]
    )
    options = {"n_layers": 4, "own_features": False}
    weighted = compute_accuracy(fit_classifier(graph=GRAPH + 0.01 * noise, **options))
    assert (
        weighted
        > compute_accuracy(fit_classifier(graph=(GRAPH + noise) > 0, **options)) + 0.1
    )


def test_another_graph_needs_no_refit(model):
    X, classes, graph = make_sbm_dataset(150, seed=5)
    assert model.score(X, classes, graph=graph) > 0.9
    with pytest.raises(ValueError, match="pass X, and graph="):
        model.predict(X)


def test_without_a_graph_new_rows_do_not_affect_each_other():
    model, new = fit_classifier(graph=None, max_iter=10), make_sbm_dataset(300, seed=5)[0]
    batch_embedding = model.transform(np.vstack([new, X[:3], new[:2]]))
    for row in (0, 131, 299):
        np.testing.assert_allclose(
            model.transform(new[[row]])[0], batch_embedding[row], atol=1e-6
        )
    np.testing.assert_allclose(batch_embedding[300:303], model.embedding_[:3], atol=1e-6)
    np.testing.assert_array_equal(batch_embedding[303:], batch_embedding[:2])


def test_featureless_model_accepts_only_graph_extensions():
    triangles = [("a", "b"), ("b", "c"), ("a", "c"), ("x", "y"), ("y", "z"), ("x", "z")]
    y = pd.Series(["left", None, None, "right", None, None], list("abcxyz"))
    model = fit_classifier(None, y, nx.Graph(triangles), None)
    assert model.transduction_.tolist() == ["left"] * 3 + ["right"] * 3
    predictions = model.predict(None, graph=[*triangles, ("new", "y"), ("new", "z")])
    assert predictions.tolist() == [*model.transduction_, "right"]
    with pytest.raises(ValueError, match="extension of it"):
        model.predict(None, graph=triangles[1:])


def test_isolated_and_all_zero_nodes_give_finite_results():
    with_zero_rows = sparse.csr_array(
        (make_sbm_dataset(n_columns=150)[0] > 1) * (np.arange(240) % 5 > 0)[:, None]
    )
    for make_classifier in (IPGDNClassifier, IPGDNClassifier.paper, IPGDNClassifier.gcn):
        for features, graph in [
            (with_zero_rows, GRAPH),
            (X, []),
            (np.zeros((240, 3)), GRAPH),
            (None, []),
        ]:
            model = fit_classifier(
                features, graph=graph, make_classifier=make_classifier, max_iter=10
            )
            assert np.isfinite(model.embedding_).all()
            assert np.isfinite(model.label_distributions_).all()


def test_multilabel_classification():
    y_true = np.column_stack([CLASSES == 0, CLASSES != 2, X[:, 0] > 0]).astype(int)
    model = fit_classifier(y=mask_labels(y_true, slice(100)), y_val=None)
    assert model.transduction_.shape == y_true.shape
    assert roc_auc_score(y_true[TEST], model.label_distributions_[TEST]) > 0.93


def test_balanced_weights_let_one_label_in_400_be_predicted(rng):
    rare = np.arange(600) >= 570
    X, y = rng.normal(size=(600, 8)) + 2.0 * rare[:, None], np.full(600, -1)
    y[:400], y[-1] = 0, 1
    model = fit_classifier(X, y, None, None, class_weight="balanced")
    assert (
        model.transduction_[rare].mean() > 0.7 and model.transduction_[~rare].mean() < 0.05
    )


def test_class_weight_increases_predictions_of_its_class():
    unweighted, weighted = (
        fit_classifier(n_layers=0, network="residual", max_iter=40, class_weight=weight)
        for weight in (None, {2: 10})
    )
    assert np.sum(weighted.transduction_ == 2) > np.sum(unweighted.transduction_ == 2) + 10


def test_predict_proba_is_calibrated():
    X, classes, graph = make_sbm_dataset(3000, homophily=0.6, signal=0.3)
    model = fit_classifier(
        X, mask_labels(classes, slice(60)), graph, mask_labels(classes, slice(60, 560))
    )
    assert calibration_error(classes[560:], model.label_distributions_[560:]) < 0.05


def test_validation_score_uses_calibrated_probabilities():
    X, classes, graph = make_sbm_dataset(1500, homophily=0.6, signal=0.3)
    # Most of the validation nodes are of one class.
    validation_nodes = np.flatnonzero((classes == 0) | (np.arange(1500) < 300))[60:]
    model = fit_classifier(
        X, mask_labels(classes, slice(60)), graph, mask_labels(classes, validation_nodes)
    )
    probabilities, y_true = (
        model.label_distributions_[validation_nodes],
        classes[validation_nodes],
    )
    brier = ((probabilities - np.eye(probabilities.shape[1])[y_true]) ** 2).sum(axis=1)
    expected = np.mean((probabilities.argmax(axis=1) == y_true) - brier)
    assert model.validation_score_ == pytest.approx(expected, abs=0.005)


def test_warm_start_continues_from_fitted_weights():
    model = fit_classifier(
        warm_start=True, make_classifier=IPGDNClassifier.gcn, max_iter=60
    )
    first = model.history_["loss"]
    model.fit(X, Y, graph=GRAPH, y_val=Y_VAL)
    assert model.history_["loss"][0] < 0.5 * first[0]
    with pytest.raises(ValueError, match="warm_start cannot change n_layers"):
        model.set_params(n_layers=3).fit(X, Y, graph=GRAPH)


def test_edge_factors_average_both_directions():
    model = fit_classifier(
        n_layers=1, restart=0.0, own_features=False, n_routing_iter=2, n_channels=3
    )
    edges, routing_weights = model.edge_factors(X, graph=GRAPH)
    np.testing.assert_array_equal(edges, np.column_stack(sparse.triu(GRAPH).nonzero()))
    np.testing.assert_allclose(routing_weights.sum(axis=1), 1, atol=1e-5)
    assert routing_weights.shape == (GRAPH.nnz // 2, 3) and routing_weights.std() > 0.005
    # Reversing the node order swaps each edge's two directions.
    flipped_edges, flipped = model.edge_factors(X[::-1], graph=GRAPH[::-1][:, ::-1])
    order = np.lexsort((len(X) - 1 - flipped_edges).T)
    np.testing.assert_allclose(flipped[order], routing_weights, atol=1e-5)


def test_hsic_penalty_reduces_channel_dependence(rng):
    unpenalized, penalized = (
        hsic.make_node_hsic("linear", 8, rng)(
            fit_classifier(
                hsic_weight=weight, n_layers=2, network="residual"
            ).embedding_.reshape(len(X), 4, 8)
        )[0]
        for weight in (0, 1)
    )
    assert penalized < 0.5 * unpenalized


NAN_X = X.copy()
NAN_X[4, 2] = np.nan


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": NAN_X}, "row 4, column 2"),
        ({"X": sparse.csr_array(NAN_X)}, "row 4, column 2"),
        ({"X": X[:, :5], "y": Y[:-1]}, "y has 239 entries, but there are 240"),
        ({"X": None, "graph": None}, "at least one"),
        ({"y": np.full(240, -1)}, "labels no node"),
        ({"y": np.where(CLASSES == 0, 1, -1)}, "only one class.*-1"),
        ({"y": X[:, 0]}, "continuous"),
        ({"y": np.array([1, "a"] * 120, dtype=object)}, "mixes text with numbers"),
        ({"y": np.tile([1, -1], (240, 1))}, "partly labeled"),
        ({"y_val": np.full(240, 7)}, "classes that were not in y: 7"),
        ({"y_val": Y}, "some nodes that y does not"),
        ({"graph": GRAPH[:9, :9]}, "240 nodes need"),
    ],
)
def test_invalid_input_raises_and_leaves_the_model_unchanged(model, change, message):
    arguments, before = {"X": X, "y": Y, "graph": GRAPH} | change, dict(vars(model))
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(**arguments)
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is value for name, value in before.items())


@pytest.mark.parametrize(
    "options",
    [
        {"n_channels": 0},
        {"channel_dim": 2.5},
        {"dropout": 1},
        {"temperature": 0},
        {"hsic_kernel": "cosine"},
        {"learning_rate": np.nan},
        {"max_iter": 0},
        {"n_jobs": 0},
        {"class_weight": {9: 1}},
        {"relu": "yes"},
    ],
)
def test_invalid_parameter_is_named_in_the_error(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        fit_classifier(**options)


def test_noisy_continuous_features_select_uniform_routing():
    X, classes, first_graph = make_sbm_dataset(
        3000, homophily=0.55, signal=0.06, n_columns=60
    )
    others = (make_sbm_dataset(3000, homophily=0.55, seed=seed)[2] for seed in (1, 2))
    graph = sum(others, first_graph).sign()
    y, y_val = (
        mask_labels(classes, np.arange(300)),
        mask_labels(classes, np.arange(300, 600)),
    )

    def compute_accuracy(**settings):
        model = IPGDNClassifier(random_state=0, max_iter=40, **settings)
        model.fit(X, y, graph=graph, y_val=y_val)
        return np.mean(model.transduction_[600:] == classes[600:])

    low_temperature_accuracy = compute_accuracy(temperature=0.7, restart=0.1, n_layers=3)
    assert compute_accuracy() > low_temperature_accuracy + 0.03, low_temperature_accuracy
