"""What the cross-validation of a classifier and of a regressor share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from .._utils.progress import create_progress_bar
from .._utils.validation import FeatureMatrix
from ..graph import PLAIN_SCHEMA, check_graph
from ..io.model import GraphInput
from ..neighbors.knn_graph import N_NEIGHBORS
from ..preprocessing import FeatureScaler
from .backends import Backend, NodeModel

MODEL_NAME = "disen"
MIN_HELD_OUT_LABELS = 10
# From this many labels, the folds reuse the hyperparameters selected on all labels, since
# the resulting optimistic bias is negligible.
MIN_LABELS_TO_REUSE_PARAMS = 1000
# Evaluation stops at this many labels, where the standard error is about 0.5 points.
TARGET_HELD_OUT_LABELS = 5000
# Above this many nodes plus edges a fit is slow, so a standard error of 2 points suffices.
LARGE_GRAPH_SIZE = 200_000
LARGE_GRAPH_TARGET_HELD_OUT_LABELS = 500


@dataclass(frozen=True)
class FoldRunner:
    """The inputs of a fit, and the options for repeating it without some labels.

    If the model's features depend on the labels, `compute_features` recomputes them from
    each fold's training labels, and `X` is for the baselines only.
    """

    X: FeatureMatrix | None
    graph: GraphInput | None
    n_folds: int
    seed: int
    backend: Backend
    verbose: bool
    compute_features: Callable[[NDArray[Any]], FeatureMatrix] | None = None

    def fit_folds[M: NodeModel](
        self, model: M, y: NDArray[Any], node_indices: NDArray[np.intp]
    ) -> Iterator[tuple[NDArray[np.bool_], NDArray[Any], M]]:
        """Yield each fold's test mask, its training labels, and a refitted `model`.

        `node_indices` are the nodes to hold out. The folds are stratified by `y`, in which
        -1 (for classes) or NaN (for values) hides a label. Nothing is yielded for fewer
        than `MIN_HELD_OUT_LABELS` nodes.
        """
        if len(node_indices) < MIN_HELD_OUT_LABELS:
            return
        node_indices = np.random.default_rng(self.seed).permutation(node_indices)
        node_indices = node_indices[np.argsort(y[node_indices], kind="stable")]
        fold_indices = np.full(len(y), -1)
        fold_indices[node_indices] = np.arange(len(node_indices)) % self.n_folds
        n_evaluated = self._count_evaluated_folds(fold_indices)
        template = clone(model).set_params(verbose=0)
        if len(node_indices) >= MIN_LABELS_TO_REUSE_PARAMS:
            template.set_params(**model.chosen_)
        with create_progress_bar(self.verbose, n_evaluated, "cross-validation") as progress:
            for fold_index in range(n_evaluated):
                test_mask = fold_indices == fold_index
                y_train = np.where(test_mask, np.nan if y.dtype.kind == "f" else -1, y)
                fold_model = clone(template)
                X = self.compute_features(y_train) if self.compute_features else self.X
                self.backend.fit_model(fold_model, X, y_train, self.graph)
                yield test_mask, y_train, fold_model
                progress.update()

    def _count_evaluated_folds(self, fold_indices: NDArray[np.intp]) -> int:
        """Return the number of leading folds that reaches the target number of labels."""
        n_nodes, fold_sizes = len(fold_indices), np.bincount(fold_indices + 1)[1:]
        n_edges = N_NEIGHBORS * n_nodes
        if self.graph is not None:
            n_edges = (
                check_graph(self.graph, n_nodes, schema=PLAIN_SCHEMA).adjacency.nnz // 2
            )
        is_large = n_nodes + n_edges > LARGE_GRAPH_SIZE
        target = LARGE_GRAPH_TARGET_HELD_OUT_LABELS if is_large else TARGET_HELD_OUT_LABELS
        return min(len(fold_sizes), int(np.searchsorted(fold_sizes.cumsum(), target)) + 1)


def scale_for_baseline(X: FeatureMatrix, scale: str) -> FeatureMatrix:
    """Return X as an estimator scales it, without bins. Its rows have a norm of about 1."""
    return FeatureScaler.fit(X, scale=scale).transform(X)
