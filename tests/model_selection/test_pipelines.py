"""The estimators as steps of a Pipeline, with the graph routed as metadata."""

from functools import partial

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from disen import (
    CouplingSNE,
    GraphSmoother,
    IPGDNClassifier,
    IPGDNLinkPredictor,
    IPGDNRegressor,
)

from ..helpers import make_sbm_dataset, mask_labels

X, CLASSES, GRAPH = make_sbm_dataset(60)
SCALED = MinMaxScaler().fit_transform(X)
Y, Y_VAL = mask_labels(CLASSES, slice(20)), mask_labels(CLASSES, slice(20, 40))
EDGES = np.column_stack(GRAPH.nonzero())
IDS = np.array([f"node {row}" for row in range(len(X))])
NETWORK_PARAMS = {"max_iter": 3, "n_layers": 2, "network": "residual", "random_state": 0}
CLASSIFIER, REGRESSOR = IPGDNClassifier(**NETWORK_PARAMS), IPGDNRegressor(**NETWORK_PARAMS)
EMBEDDER = CouplingSNE(max_iter=10, perplexity=5, random_state=0)
LINK_PREDICTOR = IPGDNLinkPredictor(max_iter=2, random_state=0)
SMOOTHER = GraphSmoother(alpha=2)
ESTIMATORS = [CLASSIFIER, REGRESSOR, LINK_PREDICTOR, EMBEDDER, SMOOTHER]
parametrize_estimator = partial(
    pytest.mark.parametrize, "estimator", ids=lambda value: type(value).__name__
)


@pytest.fixture(autouse=True)
def enable_metadata_routing():
    with config_context(enable_metadata_routing=True):
        yield


def add_scaler(*steps):
    return make_pipeline(MinMaxScaler(), *map(clone, steps))


@parametrize_estimator(ESTIMATORS)
def test_pipeline_transforms_like_its_last_step(estimator):
    pipeline, expected = add_scaler(estimator), clone(estimator)
    np.testing.assert_array_equal(
        pipeline.fit_transform(X, CLASSES, graph=GRAPH),
        expected.fit_transform(SCALED, CLASSES, graph=GRAPH),
    )
    metadata = {} if estimator is EMBEDDER else {"graph": EDGES[::2]}
    np.testing.assert_array_equal(
        pipeline.fit(X, CLASSES, graph=GRAPH).transform(X[::-1], **metadata),
        expected.transform(SCALED[::-1], **metadata),
    )


@parametrize_estimator([CLASSIFIER, REGRESSOR])
def test_pipeline_predicts_and_scores_like_its_last_step(estimator, rng):
    y, y_val = (np.where(values < 0, np.nan, values) for values in (Y, Y_VAL))
    metadata = {"graph": GRAPH, "sample_weight": rng.uniform(0.1, 9, len(X))}
    pipeline = add_scaler(estimator).fit(X, y, y_val=y_val, **metadata)
    expected = clone(estimator).fit(SCALED, y, y_val=y_val, **metadata)
    assert pipeline[-1].validation_score_ == expected.validation_score_
    assert pipeline.score(X, CLASSES, **metadata) == expected.score(
        SCALED, CLASSES, **metadata
    )
    for method in ("predict", "predict_proba")[: 1 + (estimator is CLASSIFIER)]:
        for query in ({"graph": GRAPH}, {"graph": EDGES[::2], "nodes": [7, 3]}):
            np.testing.assert_array_equal(
                getattr(pipeline, method)(X, **query),
                getattr(expected, method)(SCALED, **query),
            )


def test_batch_is_routed_to_the_embedder():
    batch = np.arange(len(X)) % 2
    np.testing.assert_array_equal(
        add_scaler(EMBEDDER).fit_transform(X, batch=batch),
        clone(EMBEDDER).fit_transform(SCALED, batch=batch),
    )


@parametrize_estimator([SMOOTHER, LINK_PREDICTOR])
def test_graph_reaches_every_step_that_takes_it(estimator):
    features = clone(estimator).fit_transform(SCALED, graph=GRAPH)
    expected = clone(CLASSIFIER).fit(features, Y, graph=GRAPH)
    pipeline = add_scaler(estimator, CLASSIFIER).fit(X, Y, graph=GRAPH)
    np.testing.assert_allclose(
        pipeline.predict_proba(X, graph=GRAPH), expected.label_distributions_, atol=1e-5
    )


def test_explicit_request_overrides_the_default():
    pipeline = add_scaler(SMOOTHER, CLASSIFIER)
    pipeline[1].set_fit_request(graph=False).set_transform_request(graph=False)
    pipeline = clone(pipeline).fit(X, Y, graph=GRAPH)
    np.testing.assert_array_equal(
        pipeline[:2].transform(X), clone(SMOOTHER).fit_transform(SCALED)
    )


@parametrize_estimator(ESTIMATORS)
def test_pandas_output_keeps_the_node_ids(estimator):
    pipeline = add_scaler(estimator).set_output(transform="pandas")
    y = pd.Series(CLASSES, IDS)
    actual = pipeline.fit_transform(pd.DataFrame(X, IDS), y, graph=IDS[EDGES])
    expected = clone(estimator).fit_transform(pd.DataFrame(SCALED), CLASSES, graph=EDGES)
    assert actual.index.tolist() == IDS.tolist()
    assert actual.columns.tolist() == pipeline.get_feature_names_out().tolist()
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_without_routing_the_graph_is_a_prefixed_parameter():
    expected = clone(CLASSIFIER).fit(SCALED, Y, graph=GRAPH)
    with config_context(enable_metadata_routing=False):
        pipeline = add_scaler(CLASSIFIER).fit(X, Y, ipgdnclassifier__graph=GRAPH)
        np.testing.assert_array_equal(
            pipeline.predict(X, graph=GRAPH), expected.transduction_
        )
        with pytest.raises(ValueError, match="graph="):  # Pipeline.score drops it
            pipeline.score(X, CLASSES, graph=GRAPH)


SPLIT_GRAPHS = {
    "sparse matrix": (X, GRAPH, "OnGraph"),
    "relations": (X, {"cites": GRAPH}, "OnGraph"),
    "dense matrix": (X, GRAPH.toarray(), "graph must be"),
    "networkx": (X, nx.Graph(GRAPH), "graph must be"),
    "edges": (X, EDGES, "unknown nodes"),
    "an edge per row": (X, np.c_[range(60), np.roll(range(60), 1)], "unknown nodes"),
    "edges by id": (pd.DataFrame(X, IDS), IDS[EDGES], "unknown nodes"),
}


@pytest.mark.parametrize("splitter", [KFold(3), ShuffleSplit(2, random_state=0)])
@pytest.mark.parametrize("name", SPLIT_GRAPHS)
def test_splitting_the_rows_of_a_graph_raises(name, splitter):
    features, graph, message = SPLIT_GRAPHS[name]
    pipeline = add_scaler(CLASSIFIER).set_output(transform="pandas")
    with pytest.raises(ValueError, match=rf"(?s)All the \d fits failed.*{message}"):
        cross_val_score(pipeline, features, CLASSES, cv=splitter, params={"graph": graph})


@parametrize_estimator(ESTIMATORS)
def test_grid_search_over_the_rows_of_a_graph_raises(estimator):
    search = GridSearchCV(add_scaler(estimator), {}, cv=2, scoring=lambda *_: 0)
    with pytest.raises(ValueError, match=r"(?s)All the 2 fits failed.*OnGraph"):
        search.fit(X, CLASSES, graph=GRAPH)


def test_grid_search_splits_the_rows_if_there_is_no_graph():
    grid = {"ipgdnclassifier__learning_rate": [1e-9, 0.1]}
    search = GridSearchCV(add_scaler(CLASSIFIER), grid, cv=2, scoring="neg_log_loss")
    search.fit(X, CLASSES)
    assert search.best_params_ == {"ipgdnclassifier__learning_rate": 0.1}
