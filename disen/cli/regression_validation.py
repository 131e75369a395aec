"""Cross-validated R2 and interval coverage of a regressor, beside those of baselines."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_absolute_error, r2_score

from .._utils.threads import limit_blas_threads
from ..graph import PLAIN_SCHEMA, CSRArray, check_graph
from ..ipgdn import IPGDNRegressor
from .baselines import TREES_BASELINE, can_fit_trees, predict_with_trees
from .folds import MODEL_NAME, FoldRunner, scale_for_baseline

type Values = NDArray[np.float64]

FEATURES_BASELINE = "ridge regression on the features alone"
GRAPH_BASELINE = "the neighbors' mean"
CONSTANT_BASELINE = "the overall mean"
BASELINES_HINT = "The same held-out values for each."


class RegressionValidation(NamedTuple):
    """Out-of-fold results. Each array has one entry for each of `node_indices`.

    `predictions` maps `MODEL_NAME`, then the name of each baseline, to its values.
    """

    node_indices: NDArray[np.intp]
    targets: Values
    predictions: dict[str, Values]
    intervals: Values

    def compute_scores(self) -> dict[str, tuple[float, float]]:
        """Return the R2 and the mean absolute error, by the keys of `predictions`."""
        return {
            name: (
                r2_score(self.targets, values),
                mean_absolute_error(self.targets, values),
            )
            for name, values in self.predictions.items()
        }

    def format_metrics(self) -> dict[str, dict[str, str]]:
        """Return each metric by model. The regressor is the first model."""
        scores = self.compute_scores()
        return {
            "R2": {name: f"{r2:z.3f}" for name, (r2, _) in scores.items()},
            "mean absolute error": {
                name: f"{mae:.3g}" for name, (_, mae) in scores.items()
            },
        }

    def format_summary(self, coverage: float) -> list[str]:
        (r2, error), *_ = (scores := self.compute_scores()).values()
        baselines = "".join(
            f"; {name}: {scores[name][0]:z.3f}" for name in scores if name != MODEL_NAME
        )
        lower, upper = self.intervals.T
        covered = np.mean((lower <= self.targets) & (self.targets <= upper))
        return [
            f"R2 on {len(self.targets):,} held-out values: {r2:z.3f} "
            f"(mean absolute error {error:.3g}){baselines}",
            f"The {100 * coverage:g}% intervals contain {covered:.1%} of those values",
        ]


def cross_validate_regressor(
    model: IPGDNRegressor, y: Values, runner: FoldRunner, coverage: float
) -> RegressionValidation | None:
    """Refit clones of `model` on folds of `y`. Return None if it has too few values."""
    X, graph = runner.X, runner.graph
    features = None if X is None else scale_for_baseline(X, model.scale)
    adjacency = None
    if graph is not None:
        adjacency = check_graph(graph, len(y), schema=PLAIN_SCHEMA).adjacency
    predictions: defaultdict[str, list[Values]] = defaultdict(list)
    node_indices, intervals = [], []
    folds = runner.fit_folds(model, y, np.flatnonzero(~np.isnan(y)))
    for test_mask, y_train, fold_model in folds:
        node_indices.append(np.flatnonzero(test_mask))
        bounds = runner.backend.predict_interval(fold_model, X, graph, coverage)
        intervals.append(bounds[test_mask])
        predictions[MODEL_NAME].append(fold_model.transduction_[test_mask])
        if features is not None:
            train_mask = ~np.isnan(y_train)
            # Standardized, because the solver works in the features' precision.
            mean, unit = np.nanmean(y_train), np.nanstd(y_train) or 1
            with limit_blas_threads():
                ridge = Ridge().fit(features[train_mask], (y[train_mask] - mean) / unit)
                values = ridge.predict(features[test_mask]).astype(np.float64)
            predictions[FEATURES_BASELINE].append(mean + unit * values)
            if can_fit_trees(features, int(np.sum(~np.isnan(y))), 1):
                values = predict_with_trees(features, (y_train - mean) / unit, test_mask)
                predictions[TREES_BASELINE].append(mean + unit * values)
        if adjacency is not None:
            values = _average_neighbors(adjacency[test_mask], y_train)
            predictions[GRAPH_BASELINE].append(values)
        predictions[CONSTANT_BASELINE].append(np.full(test_mask.sum(), np.nanmean(y_train)))
    if not node_indices:
        return None
    indices = np.concatenate(node_indices)
    return RegressionValidation(
        indices,
        y[indices],
        {name: np.concatenate(values) for name, values in predictions.items()},
        np.concatenate(intervals),
    )


def _average_neighbors(edges: CSRArray, y: Values) -> Values:
    """Return each row's mean of its neighbors' known values, or else the overall mean."""
    weights = edges @ (~np.isnan(y)).astype(np.float64)
    means = np.full(len(weights), np.nanmean(y))
    np.divide(edges @ np.nan_to_num(y), weights, out=means, where=weights > 0)
    return means
