"""Small estimators that together reach every state that a model file can hold."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import cdist

from disen import (
    Coupling,
    CouplingSNE,
    GraphSmoother,
    IPGDNClassifier,
    IPGDNLinkPredictor,
    IPGDNRegressor,
    OnGraph,
)
from disen.datasets import make_factor_graph
from disen.generative import OneGraphSNE

from ..helpers import make_sbm_dataset, mask_labels


class Sample(NamedTuple):
    """`fit()` returns a model, and `predict(model)` a numeric array that depends on it."""

    fit: Callable
    predict: Callable


X, LABELS, GRAPH = make_sbm_dataset(60, n_columns=6)
Y = mask_labels(LABELS, slice(36))
X_NEW = X[:8] + 0.1
COUNTS = np.random.default_rng(0).poisson(
    0.1 + 0.2 * (np.arange(120) % 3 == LABELS[:, None])
)
SPARSE_COUNTS = sparse.csr_array(COUNTS)
FACTOR_DATA = make_factor_graph(120, 2, 3, mean_degree=30, n_features=2, random_state=0)
NODE_IDS = [f"n{row}" for row in range(60)]
NAMED_LABELS = pd.Series(np.array(["a", "b", "c", None])[Y], NODE_IDS)
NAMED_EDGES = NAMED_LABELS.index.to_numpy()[np.column_stack(GRAPH.nonzero())]
FRAME = pd.DataFrame(X, NODE_IDS).add_prefix("c")


def make_classifier(preset=IPGDNClassifier, **params):
    return preset(random_state=0, max_iter=3, channel_dim=4, **params)


def make_embedder(**params):
    return CouplingSNE(**{"random_state": 0, "max_iter": 60, "perplexity": 4} | params)


def make_classifier_sample(features=X, y=Y, graph=GRAPH, **params):
    return Sample(
        lambda: make_classifier(**params).fit(features, y, graph=graph),
        lambda model: model.predict_proba(features, graph=graph),
    )


def make_embedder_sample(convert=np.asarray, graph=None, **params):
    return Sample(
        lambda: make_embedder(**params).fit(convert(X), graph=graph),
        lambda model: model.transform(convert(X_NEW)),
    )


def make_unfitted_sample(make_estimator, *param_names):
    return Sample(
        make_estimator,
        lambda model: np.hstack([model.get_params()[name] for name in param_names]),
    )


def fit_factor_classifier(features):
    classifier = make_classifier(learn_factors=True, n_channels=2, n_layers=1)
    return classifier.fit(features, FACTOR_DATA.communities[:, 0], graph=FACTOR_DATA.graph)


def fit_warm_started_classifier():
    classifier = make_classifier(warm_start=True, class_weight="balanced")
    classifier.set_params(random_state=np.random.RandomState(3))
    y_val = mask_labels(LABELS, slice(36, 50))
    return classifier.fit(X, Y, graph=GRAPH, y_val=y_val).fit(X, Y, graph=GRAPH)


def compute_sparse_distances(rows):
    distances = cdist(rows, X)
    return sparse.csr_array(distances * (distances.argsort().argsort() < 20))


CLASSIFIER_SAMPLES = {
    "classifier": Sample(
        lambda: make_classifier().fit(X, Y, graph=GRAPH),
        lambda model: model.predict_proba(X[::-1], graph=GRAPH),
    ),
    "classifier-of-rows": Sample(
        lambda: make_classifier(class_weight={0: 2.0}).fit(X, Y),
        lambda model: model.predict_proba(X_NEW),
    ),
    "classifier-of-graph": make_classifier_sample(None, NAMED_LABELS, NAMED_EDGES),
    "classifier-with-factors": Sample(
        lambda: fit_factor_classifier(FACTOR_DATA.X),
        # The first five rows are perturbed, so they are treated as new nodes.
        lambda model: model.predict_proba(
            FACTOR_DATA.X + (np.arange(120) < 5)[:, None] / 10, graph=FACTOR_DATA.graph
        ),
    ),
    "classifier-featureless-with-factors": Sample(
        lambda: fit_factor_classifier(None),
        lambda model: model.predict_proba(None, graph=FACTOR_DATA.graph),
    ),
    "classifier-factors-not-found": make_classifier_sample(learn_factors=True),
    "classifier-paper": make_classifier_sample(preset=IPGDNClassifier.paper),
    "classifier-gcn": make_classifier_sample(preset=IPGDNClassifier.gcn),
    "classifier-skip-connection": make_classifier_sample(own_features=True, n_layers=2),
    "classifier-no-skip-connection": make_classifier_sample(own_features=False, relu=True),
    "classifier-no-layers": make_classifier_sample(n_layers=0),
    "classifier-multilabel": make_classifier_sample(y=np.eye(3)[LABELS]),
    "classifier-sparse-counts": make_classifier_sample(SPARSE_COUNTS),
    "classifier-sparse-counts-knn": make_classifier_sample(SPARSE_COUNTS, graph=None),
    "classifier-dataframe": make_classifier_sample(FRAME, NAMED_LABELS, NAMED_EDGES),
    "classifier-minibatch": make_classifier_sample(batch_size=8),
    "classifier-warm-start": Sample(
        fit_warm_started_classifier, lambda model: model.predict_proba(X, graph=GRAPH)
    ),
    "classifier-ensemble": make_classifier_sample(
        FRAME,
        NAMED_LABELS,
        NAMED_EDGES,
        ensemble=("trees", "linear", "neighbor_labels", "label_propagation", "block_model"),
    ),
    "regressor": Sample(
        lambda: make_classifier(IPGDNRegressor).fit(X, np.exp(3 * X[:, 0]), graph=GRAPH),
        lambda model: np.column_stack(
            [model.predict(X, graph=GRAPH), model.predict_interval(X, graph=GRAPH)]
        ),
    ),
    "on-graph": Sample(
        lambda: OnGraph(make_classifier(), X, GRAPH).fit(np.arange(30), LABELS[:30]),
        lambda model: model.predict_proba(np.arange(30, 60)),
    ),
}

EMBEDDER_SAMPLES = {
    "layout": make_embedder_sample(),
    "layout-by-metric": make_embedder_sample(
        coupling=Coupling(dof=0.7), metric="manhattan"
    ),
    "layout-cosine": make_embedder_sample(metric="cosine"),
    "layout-sparse": make_embedder_sample(sparse.csr_array, metric="cosine"),
    "layout-pca": make_embedder_sample(n_pca=3, n_components=3),
    "layout-mahalanobis": make_embedder_sample(metric="mahalanobis", coupling="sne"),
    "layout-seuclidean": make_embedder_sample(
        metric="seuclidean", metric_params={"V": np.arange(1.0, 7)}, coupling="largevis"
    ),
    "layout-precomputed": make_embedder_sample(
        lambda rows: cdist(rows, X), metric="precomputed"
    ),
    "layout-precomputed-sparse": make_embedder_sample(
        compute_sparse_distances, metric="precomputed"
    ),
    "layout-umap": make_embedder_sample(coupling="umap"),
    "layout-fixed-edges": make_embedder_sample(
        coupling=Coupling("fixed_edges", "fixed_degree"), perplexity=(3, 6)
    ),
    "layout-degrees": make_embedder_sample(
        coupling=Coupling(degrees=1 + LABELS, symmetrise="none"), method="exact"
    ),
    "layout-auto-perplexity": make_embedder_sample(perplexity="auto"),
    "layout-dataframe": make_embedder_sample(
        lambda rows: pd.DataFrame(rows).add_prefix("c"), init=pd.DataFrame(X[:, :2])
    ),
    "layout-duplicates": Sample(
        lambda: make_embedder().fit(np.vstack([X, X[:10]])),
        lambda model: model.transform(np.vstack([X_NEW, X[:3]])),
    ),
    "layout-with-options": Sample(
        lambda: make_embedder(target_weight=0.5, density_weight=1.0).fit(
            X, LABELS, batch=np.arange(len(X)) % 2
        ),
        lambda model: model.transform(X_NEW),
    ),
    "layout-with-graph": make_embedder_sample(graph=GRAPH),
    "layout-graph-only": Sample(
        lambda: make_embedder().fit(None, graph=NAMED_EDGES),
        lambda model: model.embedding_,
    ),
    "one-graph-layout": Sample(
        lambda: OneGraphSNE(random_state=0, perplexity=4, max_iter=20).fit(X),
        lambda model: model.embedding_,
    ),
}

SMOOTHER_SAMPLES = {
    "smoother": Sample(
        lambda: GraphSmoother(2.0).fit(X), lambda model: model.transform(X_NEW)
    ),
    "smoother-with-graph": Sample(
        lambda: GraphSmoother().fit(X, graph=GRAPH),
        lambda model: model.transform(X[::-1], graph=GRAPH),
    ),
    "smoother-pandas-output": Sample(
        lambda: GraphSmoother().set_output(transform="pandas").fit(FRAME),
        lambda model: model.transform(FRAME + 0.1).to_numpy(),
    ),
}

UNFITTED_SAMPLES = {
    "unfitted-classifier": make_unfitted_sample(make_classifier, "max_iter", "channel_dim"),
    "unfitted-layout": make_unfitted_sample(
        lambda: make_embedder(coupling=Coupling(dof=2), perplexity=(5, 9)), "perplexity"
    ),
    "unfitted-one-graph-layout": make_unfitted_sample(
        lambda: OneGraphSNE(n_sweeps=7), "n_sweeps"
    ),
    "unfitted-smoother": make_unfitted_sample(lambda: GraphSmoother(3.0), "alpha"),
    "unfitted-on-graph": make_unfitted_sample(
        lambda: OnGraph(make_classifier(), FRAME, NAMED_EDGES), "estimator__max_iter"
    ),
}


def make_link_sample(features, graph):
    def fit_links():
        model = IPGDNLinkPredictor(n_channels=2, channel_dim=4, max_iter=4, random_state=0)
        model.fit(features, graph=graph).edge_factors(features, graph=graph)
        return model

    def predict_links(model):
        parts = [model.score_edges([(0, 1), (2, 9)]), model.recommend_edges([3], 2).score]
        parts += [model.transform(features, graph=graph)[0]]
        return np.hstack([*parts, model.edge_factors(features, graph=graph)[1][:9].ravel()])

    return Sample(fit_links, predict_links)


PARTLY_TYPED_EDGES = pd.DataFrame(
    np.column_stack(sparse.triu(GRAPH).coords), columns=["source", "target"]
).assign(relation=pd.Series(["a", "b"] * 10))
LINK_SAMPLES = {
    "classifier-unknown-relations": make_classifier_sample(graph=PARTLY_TYPED_EDGES),
    "links-edge-types": make_link_sample(None, GRAPH[:30, :30]),
    "links-partitions": make_link_sample(FACTOR_DATA.X, FACTOR_DATA.graph),
    "links-relations": make_link_sample(X, {"a": sparse.triu(GRAPH, 20), "b": GRAPH}),
}

ESTIMATOR_SAMPLES = LINK_SAMPLES | (
    CLASSIFIER_SAMPLES | EMBEDDER_SAMPLES | SMOOTHER_SAMPLES | UNFITTED_SAMPLES
)
