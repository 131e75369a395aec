import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MaxAbsScaler, TargetEncoder

import disen
from disen import GraphSmoother, IPGDNClassifier, IPGDNRegressor, OnGraph

from ..helpers import make_sbm_dataset, mask_labels

X, CLASSES, GRAPH = make_sbm_dataset(signal=0.3)
EDGES = np.column_stack(GRAPH.nonzero())
NODES = np.arange(90)
TARGETS = CLASSES + 0.1 * np.random.default_rng(0).normal(size=len(X))
NETWORK_PARAMS = {"network": "residual", "n_layers": 2, "random_state": 0}
CLASSIFIER = IPGDNClassifier(max_iter=3, **NETWORK_PARAMS)
REGRESSOR = IPGDNRegressor(max_iter=3, **NETWORK_PARAMS)
PIPELINE = make_pipeline(MaxAbsScaler(), GraphSmoother(alpha=1), CLASSIFIER)


def fit_predict_proba(estimator, features, graph, nodes, y, **fit_params):
    """Return the probabilities of `nodes` after a fit on the first 90 of them."""
    model = OnGraph(estimator, features, graph).fit(nodes[:90], y[:90], **fit_params)
    return model.predict_proba(nodes)


@pytest.mark.parametrize("features", [X, None], ids=["features", "featureless"])
def test_cross_validation_uses_the_whole_graph(features):
    names = np.array(["ant", "bee", "cat"])[CLASSES]
    model = OnGraph(IPGDNClassifier(max_iter=4, random_state=0), features, GRAPH)
    assert cross_val_score(model, NODES, names[NODES], cv=3).mean() > 0.85
    assert clone(model).graph is GRAPH and clone(model).X is features


def test_shuffled_labels_score_at_chance(rng):
    model = OnGraph(IPGDNClassifier(max_iter=10, random_state=0), None, GRAPH)
    assert cross_val_score(model, NODES, rng.permutation(CLASSES[NODES]), cv=3).mean() < 0.5


@pytest.mark.parametrize(
    ("estimator", "y", "method"),
    [
        (IPGDNClassifier(max_iter=2, random_state=0), CLASSES, "predict_proba"),
        (clone(CLASSIFIER).set_params(network="blocks"), CLASSES, "predict_proba"),
        (make_pipeline(SelectKBest(k=4), PIPELINE), CLASSES, "predict_proba"),
        (make_pipeline(MaxAbsScaler(), REGRESSOR), TARGETS, "predict"),
    ],
    ids=["default", "labels as input", "supervised step", "regressor"],
)
def test_predictions_do_not_depend_on_held_out_targets(estimator, y, method):
    altered = np.r_[np.roll(y[:45], 1), y[45:90]]
    original, changed = (
        cross_val_predict(
            OnGraph(estimator, X, GRAPH), NODES, targets, cv=KFold(2), method=method
        )
        for targets in (y[:90], altered)
    )
    np.testing.assert_array_equal(changed[:45], original[:45])
    assert not np.allclose(changed[45:], original[45:])


@pytest.mark.parametrize("has_routing", [False, True])
def test_pipeline_equals_its_fit_on_partial_labels(has_routing):
    with config_context(enable_metadata_routing=True):
        expected = clone(PIPELINE).fit(X, mask_labels(CLASSES, NODES), graph=GRAPH)
    with config_context(enable_metadata_routing=has_routing):
        actual = fit_predict_proba(PIPELINE, X, GRAPH, np.arange(len(X)), CLASSES)
    np.testing.assert_array_equal(actual, expected[-1].label_distributions_)


@pytest.mark.parametrize(
    ("estimator", "y", "scoring"),
    [
        (clone(CLASSIFIER).set_params(max_iter=20), CLASSES, "neg_log_loss"),
        (clone(REGRESSOR).set_params(max_iter=20), TARGETS, None),
    ],
    ids=["classifier", "regressor"],
)
@pytest.mark.parametrize("in_pipeline", [False, True])
def test_grid_search_selects_graph_layers(estimator, y, scoring, in_pipeline):
    name = "estimator__n_layers"
    if in_pipeline:
        name = f"estimator__{type(estimator).__name__.lower()}__n_layers"
        estimator = make_pipeline(MaxAbsScaler(), estimator)
    search = GridSearchCV(
        OnGraph(estimator, X, GRAPH), {name: [0, 4]}, cv=2, scoring=scoring
    )
    search.fit(NODES, y[NODES])
    assert search.best_params_ == {name: 4}
    assert hasattr(search, "predict_proba") == (y is CLASSES)
    assert np.corrcoef(search.predict(np.arange(90, 240)), y[90:])[0, 1] > 0.7


@pytest.mark.parametrize(
    "step",
    [GraphSmoother(), make_union(GraphSmoother(), MaxAbsScaler())],
    ids=["smoother", "union"],
)
def test_grid_search_selects_smoothing_before_a_linear_model(step):
    model = OnGraph(make_pipeline(step, LogisticRegression()), X, GRAPH)
    name = next(name for name in model.get_params() if name.endswith("__alpha"))
    search = GridSearchCV(model, {name: [0, 10]}, cv=3).fit(NODES, CLASSES[NODES])
    without_smoothing, with_smoothing = search.cv_results_["mean_test_score"]
    assert with_smoothing > without_smoothing + 0.1


@pytest.mark.parametrize("convert", [np.asarray, sparse.coo_array, pd.DataFrame])
def test_supervised_step_is_fitted_on_the_labeled_nodes(convert):
    nodes = np.arange(239, 0, -3) - np.arange(80) % 3
    pipeline = make_pipeline(SelectKBest(k=3), "passthrough", LogisticRegression())
    expected = clone(pipeline).fit(X[nodes], CLASSES[nodes]).predict_proba(X)
    if convert is pd.DataFrame:
        pipeline.set_output(transform="pandas")
    model = OnGraph(pipeline, convert(X), GRAPH).fit(nodes, CLASSES[nodes])
    np.testing.assert_allclose(model.predict_proba(np.arange(240)), expected, atol=1e-4)


def test_nested_target_encoder_is_cross_fitted(rng):
    # Each node has its own category, so only a leak of its target makes that informative.
    encoder = ColumnTransformer([("encoder", TargetEncoder(smooth=0), [0])])
    pipeline = make_pipeline(encoder, LogisticRegression())
    y = rng.permutation(NODES % 2)
    model = OnGraph(pipeline, np.arange(240)[:, None], GRAPH).fit(NODES, y)
    assert model.score(NODES, y) < 0.7


@pytest.fixture(scope="module")
def positional_probabilities():
    return fit_predict_proba(PIPELINE, X, EDGES, np.arange(len(X)), CLASSES)


@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.parametrize(
    "ids",
    [np.array([f"node {row}" for row in range(240)]), np.roll(np.arange(240), 1)],
    ids=["strings", "permuted integers"],
)
def test_ids_are_kept_after_a_step_that_drops_the_index(
    ids, output, positional_probabilities
):
    features = pd.DataFrame(X, ids)
    pipeline = clone(PIPELINE).set_output(transform=output)
    for nodes in (features.index, np.arange(len(X))):
        actual = fit_predict_proba(pipeline, features, ids[EDGES], nodes, CLASSES)
        np.testing.assert_allclose(actual, positional_probabilities, atol=1e-4)


def test_relations_are_kept_after_a_step_that_drops_the_index():
    ids = np.roll(np.arange(240), 1)
    graph = {"cites": ids[EDGES[::2]], "funds": ids[EDGES[1::2]]}
    pipeline = make_pipeline(MaxAbsScaler(), CLASSIFIER)
    model = OnGraph(pipeline, pd.DataFrame(X, ids), graph).fit(NODES, CLASSES[NODES])
    assert model.estimator_[-1].relations_ == ("cites", "funds")


@pytest.mark.parametrize("convert", [np.asarray, lambda edges: nx.Graph(edges.tolist())])
@pytest.mark.parametrize(
    "ids",
    [pd.Index([f"node {row}" for row in range(240)]), pd.Index(1000 + 7 * np.arange(240))],
    ids=["strings", "gapped integers"],
)
def test_featureless_graph_takes_ids(ids, convert, tmp_path):
    estimator = clone(CLASSIFIER).set_params(max_iter=10)
    model = OnGraph(estimator, None, convert(ids.to_numpy()[EDGES]))
    model.fit(ids[:90], CLASSES[:90])
    assert model.score(ids[90:], CLASSES[90:]) > 0.85
    if convert is np.asarray:
        disen.save(model, tmp_path / "model.npz")
        actual = disen.load(tmp_path / "model.npz").predict(ids)
        np.testing.assert_array_equal(actual, model.predict(ids))


def test_integer_ids_that_may_be_row_indices_raise():
    ids = np.roll(np.arange(240), 1)
    y = pd.Series(CLASSES, ids)[:90]
    model = OnGraph(CLASSIFIER, pd.DataFrame(X, ids), ids[EDGES])
    with pytest.raises(ValueError, match=r"Pass y\.index as nodes"):
        model.fit(y.index.to_numpy(), y)


def test_repeated_nodes_add_their_weights():
    repeated = np.r_[NODES, NODES[:30]]
    expected = OnGraph(CLASSIFIER, X, GRAPH).fit(NODES, CLASSES[NODES], 1 + (NODES < 30))
    actual = OnGraph(CLASSIFIER, X, GRAPH).fit(repeated, CLASSES[repeated])
    np.testing.assert_array_equal(
        actual.predict_proba(NODES), expected.predict_proba(NODES)
    )


def test_zero_weight_hides_a_target_from_every_step():
    model = OnGraph(make_pipeline(SelectKBest(k=3), CLASSIFIER), X, GRAPH)
    expected = clone(model).fit(NODES[:45], CLASSES[:45]).predict_proba(NODES)
    model.fit(NODES, CLASSES[NODES], sample_weight=NODES < 45)
    np.testing.assert_array_equal(model.predict_proba(NODES), expected)


def test_sample_weight_is_routed_unless_a_request_declines_it():
    model, weights = OnGraph(LogisticRegression(), X, GRAPH), 0.01 + (CLASSES[NODES] == 0)

    def get_majority_fraction():
        params = {"sample_weight": weights}
        predictions = cross_val_predict(model, NODES, CLASSES[NODES], cv=2, params=params)
        return np.mean(predictions == 0)

    with config_context(enable_metadata_routing=True):
        assert get_majority_fraction() > 0.9
        model.set_fit_request(sample_weight=False)
        assert (
            clone(model).get_metadata_routing().consumes("fit", ["sample_weight"]) == set()
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 240], [0, 1]), r"in \[0, 240\), got 240"),
        ((X[:2], [0, 1]), "integer node indices"),
        (([True, False], [0, 1]), "integer node indices"),
        ((["a", "b"], [0, 1]), "if X or graph has node ids"),
        (([0, 1, 2], [0, 1]), "inconsistent numbers"),
        (([0, 1, 2], [0, 1, -1]), "no target at the positions 2"),
        (([0, 1, 0], [0, 1, 1]), "repeats 0 with different targets"),
        (([0, 1], [0, 1], [1, np.nan]), "finite, non-negative"),
        (([0, 1], [0, 1], [0, 0]), "zero for every node"),
    ],
)
def test_invalid_samples_raise(arguments, message):
    with pytest.raises(ValueError, match=message):
        OnGraph(CLASSIFIER, X, GRAPH).fit(*arguments)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (GraphSmoother(), "end in a classifier or a regressor"),
        (TransformedTargetRegressor(REGRESSOR), "Put OnGraph inside"),
    ],
)
def test_unsupported_estimator_raises(estimator, message):
    with pytest.raises(TypeError, match=message):
        OnGraph(estimator, X, GRAPH).fit(NODES, TARGETS[NODES])


def test_saving_a_pipeline_raises_and_writes_no_file(tmp_path):
    model = OnGraph(PIPELINE, X, GRAPH).fit(NODES, CLASSES[NODES])
    with pytest.raises(TypeError, match="Pipeline"):
        disen.save(model, tmp_path / "model.npz")
    assert not any(tmp_path.iterdir())
