"""Simple models that read only the features, or only the graph and its labels."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

from .._core import FloatArray
from .._utils.threads import limit_blas_threads
from .._utils.validation import FeatureMatrix
from ..graph import Graph

type Labels = NDArray[np.intp]

N_PROPAGATION_STEPS, CONTINUATION_PROBABILITY = 6, 0.9
# The statistics of a training node exclude the labels of its own fold.
N_INNER_FOLDS = 4
# With more classes times message types, the types are merged.
MAX_TYPED_COLUMNS = 256
TREES_BASELINE = "boosted trees on the features alone"
# Trees need enough labels, and their time grows with the columns times the classes.
MIN_TREE_LABELS, MAX_TREE_LABELS, MAX_TREE_COLUMNS = 300, 50_000, 400


def _fit_predict(
    X_train: FeatureMatrix, y: Labels, X_test: FeatureMatrix, class_weight: Any
) -> FloatArray:
    """Return the probabilities of a logistic regression. Every class occurs in `y`."""
    with limit_blas_threads(), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        regression = LogisticRegression(max_iter=200, class_weight=class_weight)
        return np.asarray(regression.fit(X_train, y).predict_proba(X_test))


def predict_class_frequencies(y: Labels, test_mask: NDArray[np.bool_]) -> FloatArray:
    """Return the class frequencies of `y` for each test node."""
    counts = np.bincount(y[y >= 0])
    return np.tile(counts / counts.sum(), (int(test_mask.sum()), 1))


def predict_from_features(
    X: FeatureMatrix, y: Labels, test_mask: NDArray[np.bool_], class_weight: Any
) -> FloatArray:
    """Return the test nodes' probabilities by logistic regression on their features."""
    X_train, X_test = X[y >= 0], X[test_mask]
    if isinstance(X_train, sparse.csr_array):
        values = X_train.data
    else:
        mean = X_train.mean(axis=0)
        X_train, X_test = X_train - mean, X_test - mean
        values = X_train
    # One scale for all columns, so that the L2 penalty does not depend on their unit.
    scale = np.abs(values).sum() / np.count_nonzero(values) if values.any() else 1
    return _fit_predict(X_train / scale, y[y >= 0], X_test / scale, class_weight)


def can_fit_trees(X: FeatureMatrix, n_labels: int, n_outputs: int) -> bool:
    return n_labels >= MIN_TREE_LABELS and X.shape[1] * n_outputs <= MAX_TREE_COLUMNS


def predict_with_trees(
    X: FeatureMatrix,
    y: NDArray[Any],
    test_mask: NDArray[np.bool_],
    class_weight: Any = None,
) -> FloatArray:
    """Return the test nodes' probabilities, or their values if `y` has floats.

    With only a linear baseline, the gain from nonlinearity would seem due to the graph.
    """
    from sklearn import ensemble

    is_regression = y.dtype.kind == "f"
    train_mask = ~np.isnan(y) if is_regression else y >= 0
    rows = np.random.default_rng(0).permutation(np.flatnonzero(train_mask))
    if len(rows) > MAX_TREE_LABELS:  # a sample, with a row of every class
        first = np.unique(y[rows], return_index=True)[1][: 0 if is_regression else None]
        rows = np.union1d(rows[:MAX_TREE_LABELS], rows[first])
    X_train, X_test = (
        part if isinstance(part, np.ndarray) else part.toarray()
        for part in (X[rows], X[test_mask])
    )
    params = {"early_stopping": False, "random_state": 0}
    with threadpool_limits(1):
        if is_regression:
            regressor = ensemble.HistGradientBoostingRegressor(**params)
            return np.asarray(regressor.fit(X_train, y[rows]).predict(X_test))
        model = ensemble.HistGradientBoostingClassifier(class_weight=class_weight, **params)
        return np.asarray(model.fit(X_train, y[rows]).predict_proba(X_test))


class GraphBaseline:
    """Logistic regression on propagated labels, the neighbors' labels, and degrees.

    Unlike label propagation alone, it also learns that neighbors differ in class.
    """

    def __init__(self, graph: Graph, n_classes: int, seed: int) -> None:
        graph, self.n_classes, self.seed = graph.astype(np.float32), n_classes, seed
        self.transitions = normalize(graph.adjacency, "l1")
        self.typed_transitions = [self.transitions]
        if 1 < len(graph.typed_adjacencies) <= MAX_TYPED_COLUMNS / n_classes:
            self.typed_transitions = [normalize(m, "l1") for m in graph.typed_adjacencies]

    def _compute_statistics(self, y: Labels, nodes: NDArray[np.intp]) -> FloatArray:
        labels = (y[:, None] == np.arange(self.n_classes)).astype(np.float32)
        scores = labels
        for _ in range(N_PROPAGATION_STEPS - 1):
            scores = labels + CONTINUATION_PROBABILITY * (self.transitions @ scores)
        blocks = [normalize(self.transitions[nodes] @ scores, "l1")]
        for transitions in self.typed_transitions:
            rows = transitions[nodes]
            blocks += [normalize(rows @ labels, "l1"), np.log1p(np.diff(rows.indptr))]
        return np.column_stack(blocks)

    def predict(
        self, y: Labels, test_mask: NDArray[np.bool_], class_weight: Any
    ) -> FloatArray:
        """Return the test nodes' probabilities. `y` is -1 for them."""
        nodes = np.random.default_rng(self.seed).permutation(np.flatnonzero(y >= 0))
        nodes = nodes[np.argsort(y[nodes], kind="stable")]
        folds = [
            nodes[start::N_INNER_FOLDS] for start in range(min(N_INNER_FOLDS, len(nodes)))
        ]
        tables = []
        for fold in folds:
            visible = y.copy()
            visible[fold] = -1
            tables.append(self._compute_statistics(visible, fold))
        X_train = np.vstack(tables)
        X_test = self._compute_statistics(y, np.flatnonzero(test_mask))
        mean, scale = X_train.mean(axis=0), X_train.std(axis=0) + 0.05
        return _fit_predict(
            (X_train - mean) / scale,
            y[np.concatenate(folds)],
            (X_test - mean) / scale,
            class_weight,
        )
