"""IPGDNRegressor: the scikit-learn interface for node regression."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from .._utils.errors import InputError
from .._utils.state import State, StateReader
from .._utils.threads import get_thread_count
from .._utils.validation import check_number
from ..ensemble.ridge import validate_ridge
from ..nn.config import ModelConfig
from ..nn.data import GraphData
from ..preprocessing import Preprocessor
from ..training.numeric_targets import TargetTransform, Values, to_target_array
from ..training.tasks.regression import RegressionTask
from .base import BaseIPGDN, InputFitter
from .candidates import Params, get_candidate_configs
from .docstrings import insert_sections
from .heads import RegressionHead
from .predictor import Decoder
from .samples import Samples
from .transform_selection import select_target_transform

# The fields of `ModelConfig` that only a classifier's loss reads.
WITHOUT_CONSISTENCY: Params = {"consistency_weight": 0.0, "sharpening": 1.0, "balance": 0.0}


def _to_task(samples: Samples) -> RegressionTask:
    return RegressionTask(samples.node_indices, samples.targets, samples.weights)


@insert_sections
@dataclass(kw_only=True, eq=False, repr=False)
class IPGDNRegressor(RegressorMixin, BaseIPGDN[RegressionTask, RegressionHead]):
    """Semi-supervised node regression, with calibrated prediction intervals.

    It has the routing network [1]_, the ensemble and the model selection of
    `IPGDNClassifier`. NaN marks a node without a target; -1 is a value. Targets need no
    scaling, and skewed ones need no logarithm.

    Parameters
    ----------
    $parameters

    Attributes
    ----------
    transduction_ : ndarray of shape (n_nodes,)
        The expected target of each fitted node.
    validation_score_ : float or None
        The coefficient of determination on `y_val` or held-out targets.
    $attributes

    See Also
    --------
    IPGDNClassifier : Predicts a label per node.
    OnGraph : Makes the regressor usable in scikit-learn's cross-validation.

    References
    ----------
    $reference

    Examples
    --------
    A path of 60 nodes, of which every third has no target:

    >>> import numpy as np
    >>> from disen import IPGDNRegressor
    >>> edges = [(node, node + 1) for node in range(59)]
    >>> X = np.linspace(0, 1, 60)[:, None]
    >>> targets = 10 + 5 * X[:, 0]
    >>> y = np.where(np.arange(60) % 3 == 1, np.nan, targets)
    >>> model = IPGDNRegressor(max_iter=20, random_state=0).fit(X, y, graph=edges)
    >>> model.score(X, np.where(np.isnan(y), targets, np.nan), graph=edges) > 0.9
    True
    >>> model.predict_interval(X, graph=edges, nodes=[1, 4, 7]).shape
    (3, 2)
    """

    _head_type: ClassVar[type] = RegressionHead

    def _read_targets(self, y: Any, name: str) -> tuple[NDArray[np.intp], Values, int]:
        values = to_target_array(y, name)
        rows = np.flatnonzero(~np.isnan(values))
        if len(rows) == 0:
            raise InputError(f"Input {name} contains NaN for every node, so has no target.")
        return rows, values[rows], len(values)

    def _create_head(
        self, samples: Samples, data: GraphData, n_plain_features: int
    ) -> RegressionHead:
        task, n_threads = _to_task(samples), get_thread_count(self.n_jobs)
        return RegressionHead(
            select_target_transform(task, data, n_plain_features, n_threads)
        )

    def _create_task(
        self, samples: Samples, head: RegressionHead, training_task: RegressionTask | None
    ) -> RegressionTask:
        return _to_task(samples).transform(head.transform)

    def _select_preprocessor(
        self, fit_inputs: InputFitter, targets: Sequence[Any]
    ) -> tuple[Preprocessor, GraphData]:
        """Keep the lengths of a bag of words if a linear model validates better with them.

        A target can follow the proportions of the words, or be a sum over the words.
        """

        def compute_score(inputs: tuple[Preprocessor, GraphData]) -> float:
            data, (y, _, sample_weight) = inputs[1], targets
            task = _to_task(self._read_samples(data, y, sample_weight, "y"))
            return validate_ridge(
                data.features, task.transform(TargetTransform.fit(task.values))
            )

        normalized = fit_inputs(True)
        if not normalized[0].normalizes_rows:
            return normalized
        return max(normalized, fit_inputs(False), key=compute_score)

    def _get_candidates(
        self, fixed_params: Params, data: GraphData, task: RegressionTask
    ) -> list[ModelConfig]:
        params = fixed_params | WITHOUT_CONSISTENCY
        return get_candidate_configs(params, data, len(task), 1, False)

    def _store_predictions(self, predictions: Values) -> None:
        self.transduction_ = predictions

    @insert_sections
    def predict(self, X: Any, *, graph: Any = None, nodes: Any = None) -> Values:
        """Return the expected target of each node.

        Parameters
        ----------
        $X
        $graph
        $nodes

        Returns
        -------
        ndarray of shape (n_nodes,)
            In the unit of `y`. With `nodes`, a value for each of them.
        """
        return self._predict(X, graph, nodes, RegressionHead.predict)

    @insert_sections
    def predict_interval(
        self, X: Any, *, graph: Any = None, coverage: float = 0.9, nodes: Any = None
    ) -> Values:
        """Return a split conformal prediction interval for each node.

        Parameters
        ----------
        $X
        $graph
        coverage : float, default=0.9
            The fraction of the targets that the intervals contain, in (0, 0.999999], among
            nodes that are like the held-out ones. A higher value widens the intervals.
        $nodes

        Returns
        -------
        ndarray of shape (n_nodes, 2)
            The lower and the upper bound. With `nodes`, a row for each of them.
        """
        return self._predict(X, graph, nodes, make_interval_decoder(coverage))

    @insert_sections
    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, graph: Any = None
    ) -> float:
        """Return the coefficient of determination on the nodes that have a target in `y`.

        Parameters
        ----------
        $X
        $score_targets
        $graph

        Returns
        -------
        float
            At most 1. Predicting the mean of those targets scores 0.
        """
        predictions, samples = self._predict_samples(X, y, sample_weight, graph)
        return float(r2_score(samples.targets, predictions, sample_weight=samples.weights))

    def _get_fitted_state(self) -> State:
        return super()._get_fitted_state() | {"predictions": self.transduction_}

    def _load_fitted_state(self, reader: StateReader) -> None:
        super()._load_fitted_state(reader)
        self._store_predictions(reader.read_array("predictions", (len(self.embedding_),)))


def make_interval_decoder(coverage: float) -> Decoder[RegressionHead]:
    """Validate `coverage`, and return a function from a head's outputs to intervals."""
    check_number("coverage", coverage, 0, 0.999999, exclusive_low=True)
    return partial(RegressionHead.predict_interval, coverage=coverage)
