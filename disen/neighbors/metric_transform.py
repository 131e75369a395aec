"""Row transforms that reduce a metric to the Euclidean one, at a float32-safe scale."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import PAIRWISE_BOOLEAN_FUNCTIONS
from sklearn.preprocessing import normalize

from .. import _core
from .._core import FloatArray
from .._utils.batches import map_batches, subsample_rows
from .._utils.errors import InputError, InputTypeError
from .._utils.state import State, StateReader
from .._utils.validation import FeatureMatrix, check_finite, convert_input_errors
from ..graph.csr import invert_or_zero
from .errors import UndefinedDistanceError

type Metric = str | Callable[..., float]
type MetricParams = dict[str, Any]

ANGULAR_METRICS = {"cosine", "correlation"}
EUCLIDEAN_METRICS = {"euclidean", "l2", "sqeuclidean"}
# These are 1 for any two rows that share no nonzero column.
OVERLAP_METRICS = {"jaccard", "dice", "sokalsneath", "braycurtis", "russellrao"}
# Each weighted metric, and the key of its weights in `metric_params`.
WEIGHTED_METRICS = {"weighted": "R", "mahalanobis": "VI", "seuclidean": "V"}
# The keys of `metric_params` for the metrics that are not passed on to scikit-learn.
PARAM_NAMES = dict.fromkeys(EUCLIDEAN_METRICS | ANGULAR_METRICS, ("w",)) | {
    "weighted": ("R",),
    "mahalanobis": ("VI", "V"),
    "seuclidean": ("V",),
    "precomputed": (),
}
# The square of this, summed over any number of columns in practice, fits in float32.
MAX_DISTANCE = 1e15
MIN_PCA_SAMPLE_SIZE = 2048
PCA_SAMPLES_PER_COMPONENT = 200


def estimate_scale(values: Any) -> float:
    """Return the median nonzero magnitude, rounded down to a power of two, or 1."""
    magnitudes = np.abs(values[values != 0]).astype(np.float64)
    if magnitudes.size == 0:
        return 1.0
    return float(2.0 ** np.floor(np.log2(np.median(magnitudes))))


def compute_row_max_abs(rows: FeatureMatrix) -> FloatArray:
    """Return the largest magnitude in each row."""
    if isinstance(rows, np.ndarray):
        return np.asarray(np.abs(rows).max(axis=1))
    return abs(rows).max(axis=1).toarray()


def compute_principal_axes(
    X: FeatureMatrix, n_components: int, seed: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Fit PCA to a sample of the rows.

    Returns
    -------
    mean : array of shape (n_features,)
    axes : array of shape (n_features, at most n_components)
    """
    sample_size = max(MIN_PCA_SAMPLE_SIZE, PCA_SAMPLES_PER_COMPONENT * n_components)
    sample: Any = subsample_rows(X, sample_size).astype(np.float64)
    n_components = min(n_components, min(sample.shape) - sparse.issparse(sample))
    if n_components == 0:
        return np.zeros(X.shape[1]), np.eye(X.shape[1], 1)
    if not (sample[1:] != sample[:-1]).max():
        return np.zeros(X.shape[1]), np.zeros((X.shape[1], n_components))
    scale = estimate_scale(compute_row_max_abs(sample))
    pca = PCA(n_components, random_state=seed).fit(sample / scale)
    return scale * pca.mean_, pca.components_.T


def resolve_metric(metric: Metric, params: MetricParams) -> tuple[Metric, MetricParams]:
    """Replace a parameter that selects another metric, and refuse unknown parameters."""
    params = dict(params)
    if params.get("w") is None:
        params.pop("w", None)
    if metric == "minkowski" and params.get("p", 2) == 2:
        metric = "euclidean"
        params.pop("p", None)
    if metric in ("euclidean", "l2") and params.pop("squared", False):
        metric = "sqeuclidean"
    if metric == "correlation" and not params.pop("centered", True):
        metric = "cosine"
    names = PARAM_NAMES.get(metric) if isinstance(metric, str) else None
    if names is not None and (params.keys() - names or len(params) > 1):
        raise InputError(
            f"metric={metric!r} takes {' or '.join(names) or 'no key'} in metric_params; "
            f"got {list(params)}."
        )
    return metric, params


def _validate_column_weights(values: object, n_features: int) -> FloatArray:
    with convert_input_errors():
        weights = np.asarray(values, dtype=np.float64)
    if weights.shape != (n_features,) or not (weights.min() >= 0 < weights.max() < np.inf):
        raise InputError(
            f"w must have {n_features} finite values >= 0, not all 0; got {values}."
        )
    return weights


def _factorize_weights(X: FloatArray, metric: str, params: MetricParams) -> FloatArray:
    """Return F such that F F' is the metric's weight matrix; a vector if F is diagonal."""
    name, n_features = next(iter(params), WEIGHTED_METRICS[metric]), X.shape[1]
    weights: FloatArray
    if name in params:
        weights = np.asarray(params[name], dtype=np.float64)
    elif metric == "weighted":
        raise InputError('metric="weighted" needs metric_params={"R": a matrix}.')
    elif metric == "mahalanobis":
        weights = np.linalg.pinv(np.atleast_2d(np.cov(X, rowvar=False)), hermitian=True)
    else:
        weights = np.where(np.ptp(X, axis=0) > 0, np.var(X, axis=0, ddof=1), 1)
    if weights.shape != (n_features,) * (1 if metric == "seuclidean" else 2):
        raise InputError(
            f"{name} has shape {weights.shape}, but X has {n_features} columns."
        )
    check_finite(np.atleast_2d(weights), name)
    if metric == "seuclidean":
        if weights.min() <= 0:
            raise InputError("V must contain only positive variances.")
        return np.asarray(weights**-0.5)
    eigenvalues, eigenvectors = np.linalg.eigh((weights + weights.T) / 2)
    if eigenvalues[0] < -1e-8 * abs(eigenvalues[-1]):
        raise InputError(f"{name} must be positive semi-definite.")
    if name == "V":  # the covariance, instead of its inverse
        eigenvalues = invert_or_zero(eigenvalues * (eigenvalues > 1e-14 * eigenvalues[-1]))
    factor: FloatArray = eigenvectors * np.sqrt(eigenvalues.clip(0))
    return factor


@dataclass(eq=False)
class MetricTransform:
    """Maps rows so that, if `is_euclidean`, Euclidean neighbors are those under `metric`.

    Attributes
    ----------
    is_sparse : bool
        The format of the fitted rows, to which queries are converted.
    weight_factor : array of shape (n_features,) or (n_features, n_features), or None
        The square root of a weighted metric's matrix.
    center : array of shape (n_features,) or None
        Subtracted from dense rows.
    scale : float
        The divisor of the centered rows.
    pca_mean, pca_axes : arrays of shape (n_features,) and (n_features, n_pca), or None
    """

    metric: Metric
    is_sparse: bool
    weight_factor: FloatArray | None = None
    center: FloatArray | None = None
    scale: float = 1.0
    pca_mean: FloatArray | None = None
    pca_axes: FloatArray | None = None

    @classmethod
    def fit(
        cls,
        X: FeatureMatrix,
        metric: Metric,
        params: MetricParams,
        n_pca: int | None,
        seed: int,
    ) -> Self:
        """Estimate the transform from a sample of the rows of X."""
        self = cls(metric, sparse.issparse(X))
        if metric in {*WEIGHTED_METRICS, "correlation"} and self.is_sparse:
            raise InputTypeError(f"metric={metric!r} needs dense rows, but X is sparse.")
        if isinstance(metric, str) and metric in WEIGHTED_METRICS:
            self.weight_factor = _factorize_weights(np.asarray(X), metric, params)
        elif self.is_euclidean and "w" in params:
            self.weight_factor = np.sqrt(_validate_column_weights(params["w"], X.shape[1]))
        if not self.is_euclidean:
            if n_pca is not None:
                raise InputError(
                    f"n_pca preserves Euclidean distances, not those of metric={metric!r}."
                )
            return self
        sample_size = max(1024, PCA_SAMPLES_PER_COMPONENT * (n_pca or 0))
        sample = self._apply_metric(subsample_rows(X, sample_size))
        if isinstance(sample, np.ndarray):
            # Both statistics are medians, so that an outlier costs no precision elsewhere.
            self.center = np.median(sample[:: len(sample) // 256 + 1], axis=0)
        sample = self._subtract_center(sample)
        self.scale = estimate_scale(compute_row_max_abs(sample))
        if n_pca is not None and n_pca < X.shape[1]:
            self.pca_mean, self.pca_axes = compute_principal_axes(
                sample / self.scale, n_pca, seed
            )
        return self

    @property
    def is_euclidean(self) -> bool:
        """Whether `metric` reduces to the Euclidean distance between transformed rows."""
        return self.metric in {*EUCLIDEAN_METRICS, *ANGULAR_METRICS, *WEIGHTED_METRICS}

    def _apply_metric(self, X: FeatureMatrix) -> FeatureMatrix:
        rows: FeatureMatrix = X.astype(np.float64)
        factor = self.weight_factor
        if self.metric == "correlation":
            assert isinstance(rows, np.ndarray)
            # The shift makes a constant row exactly 0.
            rows -= rows[:, [0 if factor is None else int(np.argmax(factor))]]
            rows -= np.average(rows, 1, None if factor is None else factor**2)[:, None]
        if factor is not None:
            rows = rows @ (sparse.diags_array(factor) if factor.ndim == 1 else factor)
        if self.metric in ANGULAR_METRICS:
            # Rescale first: `normalize` skips rows whose norm is below about 1e-15.
            maxima = compute_row_max_abs(rows)
            rows = normalize(sparse.diags_array(1 / np.where(maxima > 0, maxima, 1)) @ rows)
        return rows

    def _check_rows(self, rows: FeatureMatrix, start: int = 0) -> FeatureMatrix:
        """Refuse a result of `_apply_metric` that has no direction."""
        if (
            self.metric in ANGULAR_METRICS
            and not (maxima := compute_row_max_abs(rows)).all()
        ):
            raise UndefinedDistanceError(
                f"is {'all zeros' if self.metric == 'cosine' else 'constant'}, so its "
                f"{self.metric} distances are undefined. Remove such rows, or use another "
                "metric.",
                start + int(np.argmin(maxima)),
            )
        return rows

    def _subtract_center(self, rows: FeatureMatrix) -> FeatureMatrix:
        return rows if self.center is None else rows - self.center

    def match_fitted_format(self, X: FeatureMatrix) -> FeatureMatrix:
        """Convert X to dense or sparse, whichever the fitted rows were."""
        if self.metric == "precomputed":
            return X  # a missing entry is an unknown distance, not 0
        if self.is_sparse:
            rows = sparse.csr_array(X)
            if max(rows.nnz, rows.shape[1]) < 2**31:  # some metrics reject 64-bit indices
                rows.indices, rows.indptr = sparse.safely_cast_index_arrays(rows, np.int32)
            return rows
        return X if isinstance(X, np.ndarray) else X.toarray()

    def transform(self, X: FeatureMatrix, n_threads: int = 1) -> FeatureMatrix:
        """Transform each row, independently of the other rows."""
        X, axes = self.match_fitted_format(X), self.pca_axes
        if not self.is_euclidean:
            return X.astype(bool) if self.metric in PAIRWISE_BOOLEAN_FUNCTIONS else X
        if self.is_sparse and axes is None:
            return sparse.csr_array(self._check_rows(self._apply_metric(X)) / self.scale)
        n_dims = X.shape[1] if axes is None else axes.shape[1]
        transformed = np.empty((X.shape[0], n_dims), _core.real)

        def transform_batch(batch: slice) -> None:
            rows = self._check_rows(self._apply_metric(X[batch]), batch.start)
            rows = self._subtract_center(rows) / self.scale
            if axes is not None and self.pca_mean is not None:
                rows = rows @ axes - self.pca_mean @ axes
            transformed[batch] = np.asarray(rows).clip(-MAX_DISTANCE, MAX_DISTANCE)

        map_batches(transform_batch, X.shape, n_threads)
        return transformed

    def to_metric_distances(self, squared_distances: FloatArray) -> FloatArray:
        """Convert squared Euclidean distances, in place, to a multiple of the metric's."""
        if self.metric in {*ANGULAR_METRICS, "sqeuclidean"}:
            return squared_distances
        return np.sqrt(squared_distances, out=squared_distances)

    @property
    def disjoint_distance(self) -> float | None:
        """The distance between rows that share no nonzero column, if it is a constant."""
        if self.metric == "cosine" and self.pca_axes is None:
            return 2 / self.scale**2  # in the units of `to_metric_distances`
        return 1.0 if self.metric in OVERLAP_METRICS else None

    def matches_dimensions(self, n_features: int, n_dims: int) -> bool:
        """Return whether `transform` maps `n_features` columns to `n_dims` columns."""
        arrays = (self.weight_factor, self.center, self.pca_axes)
        n_outputs = n_features if self.pca_axes is None else self.pca_axes.shape[1]
        return n_outputs == n_dims and all(
            array is None or len(array) == n_features for array in arrays
        )

    def state_dict(self) -> State:
        return {
            "metric": self.metric,
            "is_sparse": self.is_sparse,
            "weight_factor": self.weight_factor,
            "center": self.center,
            "scale": self.scale,
            "pca_mean": self.pca_mean,
            "pca_axes": self.pca_axes,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader(cls.__name__, state) as reader:
            self = cls(reader.read("metric", str), reader.read_flag("is_sparse"))
            self.scale = reader.read_number("scale")
            reader.check("scale", self.scale > 0, "be positive")
            n_features = None
            if not reader.is_none("center"):
                self.center = reader.read_array("center", (None,))
                n_features = len(self.center)
                reader.check("center", not self.is_sparse, "be None for sparse rows")
            if not reader.is_none("weight_factor"):
                shape = (n_features,) * (1 + (self.metric in ("weighted", "mahalanobis")))
                self.weight_factor = reader.read_array("weight_factor", shape)
            if not (reader.is_none("pca_mean") and reader.is_none("pca_axes")):
                self.pca_axes = reader.read_array("pca_axes", (n_features, None))
                self.pca_mean = reader.read_array("pca_mean", (len(self.pca_axes),))
        return self
