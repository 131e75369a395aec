"""Denoising of node features by graph Laplacian regularization."""

import math
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from ._utils.errors import InputError
from ._utils.memory import check_memory
from ._utils.metadata import GraphRequestMixin
from ._utils.state import State, StateReader, get_estimator_state, restore_estimator
from ._utils.threads import get_thread_count, limit_blas_threads
from ._utils.validation import check_number, is_auto, rollback_on_error, validate_features
from .graph import PLAIN_SCHEMA, CSRArray, GraphSchema, check_graph, get_node_ids
from .graph.csr import invert_or_zero
from .graph.laplacian import (
    Float64Array,
    SpectralQuadrature,
    compute_lanczos_quadrature,
    compute_scaled_laplacian,
    solve_conjugate_gradient,
)
from .neighbors import KNNGraph

MAX_ALPHA = 1e6
# Per element of X: a float64 copy, and the vectors of the conjugate gradient solver.
BYTES_PER_ELEMENT = 64
# Upper bounds of successive grids of alpha. The next is tried if the best is the bound.
ALPHA_GRID_BOUNDS = (1e4, MAX_ALPHA)
# The risk of a wider matrix is estimated on a random projection to this many columns.
MAX_RISK_COLUMNS = 16
# Elements in the probe vectors of Hutchinson's trace estimator. Its relative error is
# about the inverse square root of this.
PROBE_ELEMENTS = 100_000
# The least noise of a column, as a fraction of its range. Otherwise a column without
# noise, or a nearly constant one, would determine alpha.
MIN_RELATIVE_NOISE = 0.02
# The neighbor search takes the columns as they are if their ranges differ by at most the
# first ratio. From the second on, it divides each column by its range.
RANGE_RATIOS = (10, 100)


class GraphSmoother(
    GraphRequestMixin, OneToOneFeatureMixin, TransformerMixin, BaseEstimator
):
    """Denoise rows along a graph.

    The result is the M that minimizes ``|X - M|^2 + alpha tr(M' L M)``.

    L is the graph Laplacian divided by the mean weighted degree of the graph passed to
    `fit`. Directions and relations are ignored. The result is dense.

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        The regularization strength, in [0, 1e6]. "auto" estimates the noise variance by
        marginal likelihood, and minimizes Stein's estimate of the squared error. It
        scales the columns to equal noise, so their units do not matter.
    random_state : int, RandomState or None, default=0
        Seeds the neighbor search and the estimate of the risks.
    n_jobs : int, optional
        The number of threads for the neighbor search. The result does not depend on it.

    Attributes
    ----------
    alpha_ : float
        The effective `alpha`.
    alphas_, risks_ : arrays of shape (n_alphas,)
        With "auto", the candidate values, and the estimated squared error of each as a
        fraction of the variance of X, after that scaling.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : array of shape (n_features,)
        The column names of X, if it has any.

    Examples
    --------
    >>> from disen import GraphSmoother
    >>> GraphSmoother(alpha=1).fit_transform([[0], [3]], graph=[(0, 1)])
    array([[1.],
           [2.]])
    """

    _mean_degree: float | None

    def __init__(
        self,
        alpha: float | Literal["auto"] = "auto",
        *,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _validate_rows(self, X: Any, *, reset: bool) -> Float64Array:
        rows = validate_features(self, X, reset=reset, min_rows=1 + reset)
        if rows is None:
            raise InputError("X is None, but GraphSmoother needs a feature matrix.")
        check_memory(
            BYTES_PER_ELEMENT * math.prod(rows.shape),
            f"Smoothing {rows.shape[0]:,} rows of {rows.shape[1]:,} columns",
            "The result is dense, so smooth the columns in batches.",
        )
        return np.asarray(rows if isinstance(rows, np.ndarray) else rows.toarray(), float)

    def fit(self, X: Any, y: Any = None, *, graph: Any = None) -> Self:
        """Select alpha.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The noisy rows, one per node.
        y : None, default=None
            Ignored.
        graph : graph, optional
            The edges among the rows, in any form that the classifier accepts. By default,
            each unique row is joined to its 10 nearest.

        Returns
        -------
        GraphSmoother
            The fitted estimator.
        """
        if not is_auto(self.alpha):
            check_number("alpha", self.alpha, 0, MAX_ALPHA)
        rng = check_random_state(self.random_state)
        n_threads = get_thread_count(self.n_jobs)
        with rollback_on_error(self), limit_blas_threads():
            rows = self._validate_rows(X, reset=True)
            for name in ("alphas_", "risks_", "_smoothed_rows"):
                if hasattr(self, name):
                    delattr(self, name)
            self._knn_graph = self._mean_degree = None
            self._graph_schema = PLAIN_SCHEMA
            if graph is None:
                self._knn_graph = knn_graph = KNNGraph(
                    rows, rng, n_threads, compute_column_weights(rows)
                )
                rows, adjacency = rows[knn_graph.unique_rows], knn_graph.adjacency
            else:
                checked = check_graph(
                    graph, len(rows), get_node_ids(X), schema=PLAIN_SCHEMA
                )
                adjacency, self._graph_schema = checked.adjacency, checked.schema
                self._mean_degree = float(adjacency.sum()) / len(rows) or None
            if self.alpha == "auto":
                self._select_alpha(rows, adjacency, rng)
            else:
                self.alpha_ = float(self.alpha)
            if graph is None:
                self._smoothed_rows = smooth_rows(rows, adjacency, self.alpha_)
        return self

    def _select_alpha(
        self, rows: Float64Array, adjacency: CSRArray, rng: np.random.RandomState
    ) -> None:
        for upper_bound in ALPHA_GRID_BOUNDS:
            self.alphas_: Float64Array = np.geomspace(0.01, upper_bound, 161)
            self.risks_ = estimate_risks(rows, adjacency, self.alphas_, rng)
            self.alpha_ = float(self.alphas_[np.argmin(self.risks_)])
            # If the risk has already converged, a wider grid would not lower it.
            if self.alpha_ < upper_bound or self.risks_[-20] - self.risks_[-1] < 1e-4:
                break

    def transform(self, X: Any, *, graph: Any = None) -> Float64Array:
        """Smooth the rows of X with the fitted alpha.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The noisy rows, one per node.
        graph : graph, optional
            The edges among the rows of X. It is required after a fit with a graph. Without
            it, each row moves toward its nearest fitted rows.

        Returns
        -------
        array of shape (n_samples, n_features)
            The smoothed rows.
        """
        check_is_fitted(self)
        rows = self._validate_rows(X, reset=False)
        with limit_blas_threads():
            if graph is not None:
                adjacency = check_graph(
                    graph, len(rows), get_node_ids(X), schema=self._graph_schema
                ).adjacency
                # `smooth_rows` divides by this graph's mean degree, not by the fitted one.
                mean_degree = float(adjacency.sum()) / len(rows)
                ratio = mean_degree / self._mean_degree if self._mean_degree else 1.0
                return smooth_rows(rows, adjacency, self.alpha_ * ratio)
            if self._knn_graph is None:
                raise InputError(
                    "This smoother was fitted with a graph, and needs one: pass `graph=` "
                    "with the edges among the rows of X."
                )
            queries = self._knn_graph.connect_queries(rows, get_thread_count(self.n_jobs))
        # Each new row minimizes its own terms of the objective, with the fitted M fixed.
        fitted_rows, n_entries = self._smoothed_rows, self._knn_graph.adjacency.nnz
        edge_weight = self.alpha_ * len(fitted_rows) / max(n_entries, 1)
        sums = rows[queries.new_rows] + edge_weight * (queries.edges @ fitted_rows)
        means = sums / (1 + edge_weight * queries.edges.sum(axis=1))[:, None]
        return np.vstack([fitted_rows, means])[queries.node_indices]

    def fit_transform(self, X: Any, y: Any = None, *, graph: Any = None) -> Float64Array:
        """Select alpha, and smooth the rows of X.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The noisy rows, one per node.
        y : None, default=None
            Ignored.
        graph : graph, optional
            The edges among the rows, in any form that the classifier accepts. By default,
            each unique row is joined to its 10 nearest.

        Returns
        -------
        array of shape (n_samples, n_features)
            The smoothed rows.
        """
        return self.fit(X, graph=graph).transform(X, graph=graph)

    def state_dict(self) -> State:
        """Return the state that `disen.save` writes."""
        if not hasattr(self, "alpha_"):
            return get_estimator_state(self, None)
        fitted_state = {
            "alpha": self.alpha_,
            "alphas": getattr(self, "alphas_", None),
            "risks": getattr(self, "risks_", None),
            "graph_schema": self._graph_schema,
            "mean_degree": self._mean_degree,
            "knn_graph": self._knn_graph,
            "smoothed_rows": getattr(self, "_smoothed_rows", None),
        }
        return get_estimator_state(self, fitted_state)

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        """Validate the result of `state_dict`, and restore the estimator."""
        self, fitted_state = restore_estimator(cls, state)
        if fitted_state is None:
            return self
        with StateReader(cls.__name__, fitted_state) as reader:
            reader.check("n_features", hasattr(self, "n_features_in_"), "be set")
            self.alpha_ = reader.read_number("alpha", 0, MAX_ALPHA)
            if not (reader.is_none("alphas") and reader.is_none("risks")):
                self.alphas_ = reader.read_array("alphas", (None,))
                self.risks_ = reader.read_array("risks", self.alphas_.shape)
            self._graph_schema = reader.read("graph_schema", GraphSchema)
            self._mean_degree = (
                None
                if reader.is_none("mean_degree")
                else reader.read_number("mean_degree", 1e-12)
            )
            self._knn_graph = knn_graph = reader.read_optional("knn_graph", KNNGraph)
            if knn_graph is None:
                reader.check("smoothed_rows", reader.is_none("smoothed_rows"), "be None")
                return self
            n_features = self.n_features_in_
            reader.check(
                "knn_graph",
                knn_graph.index.accepts_n_features(n_features),
                f"index rows of {n_features} features",
            )
            shape = knn_graph.n_nodes, n_features
            self._smoothed_rows = reader.read_array("smoothed_rows", shape)
        return self


def compute_ranges(rows: Float64Array) -> Float64Array:
    """Return each column's range, or 0 if the column is constant up to rounding."""
    ranges: Float64Array = np.ptp(rows, axis=0)
    ranges[ranges < 1e-12 * np.abs(rows[0])] = 0
    return ranges


def compute_column_weights(rows: Float64Array) -> Float64Array | None:
    """Return the weights of the columns' squared differences in the neighbor search.

    Otherwise the column in the smallest unit would determine the graph, and the others
    would be averaged over unrelated rows. None means equal weights.
    """
    ranges = compute_ranges(rows)
    log_ranges = np.log(ranges[ranges > 0])
    spread = np.ptp(log_ranges) if len(log_ranges) else 0
    exponent = np.interp(spread, np.log(RANGE_RATIOS), (0, 1))
    if exponent == 0:
        return None
    weights = np.zeros(len(ranges))
    weights[ranges > 0] = np.exp(-2 * exponent * (log_ranges - log_ranges.min()))
    return weights


def smooth_rows(rows: Float64Array, adjacency: CSRArray, alpha: float) -> Float64Array:
    """Solve (I + alpha L) M = rows."""
    laplacian = compute_scaled_laplacian(adjacency)
    system = sparse.csr_array(sparse.eye_array(len(rows)) + alpha * laplacian)
    # The column means are invariant, and would reduce the solver's relative precision.
    means = rows.mean(axis=0)
    smoothed: Float64Array = solve_conjugate_gradient(system, rows - means) + means
    return smoothed


def estimate_risks(
    rows: Float64Array,
    adjacency: CSRArray,
    alphas: Float64Array,
    rng: np.random.RandomState,
) -> Float64Array:
    """Return Stein's estimate of the squared error at each alpha, divided by var(rows)."""
    n_rows, n_columns = rows.shape
    centered = rows - rows.mean(axis=0)
    laplacian = compute_scaled_laplacian(adjacency)
    centered *= invert_or_zero(compute_ranges(rows))
    # The differences along the edges estimate each column's noise, in its own unit.
    roughness = np.einsum("ij,ij->j", centered, laplacian @ centered) / n_rows
    centered /= np.sqrt(roughness.clip(MIN_RELATIVE_NOISE**2))
    if n_columns > MAX_RISK_COLUMNS:
        # A Rademacher projection preserves every sum of squares in expectation.
        centered = centered @ rng.choice([-1.0, 1.0], (n_columns, MAX_RISK_COLUMNS))
    n_probes = math.ceil(PROBE_ELEMENTS / n_rows)
    probes = (
        np.eye(n_rows)
        if n_probes >= n_rows
        else rng.choice([-1.0, 1.0], (n_rows, n_probes))
    )

    # Lanczos needs O(sqrt(alpha)) steps to resolve eigenvalues near 1 / alpha.
    n_steps = round(1.5 * math.sqrt(alphas[-1]))
    data_spectrum = compute_lanczos_quadrature(laplacian, centered, n_steps)
    noise_spectrum = compute_lanczos_quadrature(laplacian, probes, n_steps)
    if not np.any(data_spectrum.weights * data_spectrum.points > 1e-12):
        return np.zeros(len(alphas))  # the rows are constant on each connected component
    data_spectrum, noise_spectrum = (
        SpectralQuadrature(points, weights / weights.sum())
        for points, weights in (data_spectrum, noise_spectrum)
    )
    noise_fraction = estimate_noise_fraction(data_spectrum, noise_spectrum)
    data_gains = 1 / (1 + np.outer(alphas, data_spectrum.points))
    noise_gains = 1 / (1 + np.outer(alphas, noise_spectrum.points))
    residuals = (1 - data_gains) ** 2 @ data_spectrum.weights
    degrees_of_freedom = noise_gains @ noise_spectrum.weights  # per row
    risks: Float64Array = residuals + noise_fraction * (2 * degrees_of_freedom - 1)
    return risks


def estimate_noise_fraction(
    data_spectrum: SpectralQuadrature, noise_spectrum: SpectralQuadrature
) -> float:
    """Return the fraction of the variance that is white noise, by marginal likelihood.

    The variance at eigenvalue x of L is noise + signal / (1 + x / cutoff)^exponent. The
    smoother's own prior has an exponent of 1, but most signals decay faster.
    """

    def compute_deviance(log_parameters: Float64Array) -> float:
        noise, signal, cutoff, exponent = np.exp(log_parameters)
        data_variances, noise_variances = (
            noise + signal * (1 + spectrum.points / cutoff) ** -exponent
            for spectrum in (data_spectrum, noise_spectrum)
        )
        quadratic_form = data_spectrum.weights @ (1 / data_variances)
        return float(quadratic_form + noise_spectrum.weights @ np.log(noise_variances))

    bounds = [(-20, 1), (-10, 20), (-12, 2), (0, 2.5)]
    results = [
        minimize(compute_deviance, np.log([0.5, 1 / cutoff, cutoff, 2]), bounds=bounds)
        for cutoff in (1e-3, 3e-2, 1)
    ]
    return math.exp(min(results, key=lambda result: result.fun).x[0])
