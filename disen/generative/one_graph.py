"""OneGraphSNE: the one-graph model, fitted by Monte Carlo EM."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state

from .._core import FloatArray
from .._utils.errors import InputError
from .._utils.progress import create_progress_bar
from .._utils.state import State, StateReader, get_estimator_state, restore_estimator
from .._utils.threads import limit_blas_threads
from .._utils.validation import (
    check_choice,
    check_integer,
    check_number,
    is_auto,
    rollback_on_error,
    validate_features,
)
from ..coupling import Coupling, CouplingSNE
from ..coupling.descent import Phase, compute_step_sizes, limit_iterations, run_phases
from ..coupling.model import PRIORS, Prior
from ..coupling.objective import Objective, build_objective, to_padded_embedding
from ..graph import CSRArray
from .chain import MAX_POWER, GraphChain, check_chain_size
from .posterior import compute_edge_expectations, get_unique_embedding
from .validation import RandomStateLike

MOMENTUM = 0.8
MAX_COORDINATE_STEP = 0.5
# The step size at iteration t is proportional to 1 / (1 + t / STEP_DECAY_ITERATIONS).
STEP_DECAY_ITERATIONS = 10
N_QUADRATURE_NODES = 3


class OneGraphSNE(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Embed points by the one-graph model, which keeps the pseudo-determinant.

    The embedding Z maximizes the expectation of log P(G | Z) over graphs G given X. Both
    kernels are Gaussian. The two posteriors contain pdet(L) to the powers (p - a_X) / 2
    and (q - a_Z) / 2, for p features and q components. It supports at most 3,000 rows,
    and has no `transform`.

    Parameters
    ----------
    n_components : int, default=2
        The dimension q of the embedding, at most 64.
    prior : {"fixed_degree", "fixed_edges", "bernoulli"}, default="fixed_degree"
        The data prior and the layout prior. The last two give large connected components,
        on which a sweep takes cubic time.
    a_X : float or "auto", default="auto"
        The prior given X contains pdet(L)^(-a_X / 2). "auto" is p - q + a_Z, which gives
        both posteriors the same power.
    a_Z : float, default=0.0
        With a_X = p and a_Z = q both posteriors factorize, as in `CouplingSNE`.
    perplexity : float or "auto", default=30.0
        The effective number of neighbors in the input space, as in `CouplingSNE`.
    n_neighbors : int, default=15
        Replaces `perplexity` under the Bernoulli prior.
    n_sweeps : int, default=50
        The sweeps of the Markov chain given X. The error is O(1 / sqrt(n_sweeps)).
    max_iter : int, default=100
        The gradient steps, each after one sweep of the Markov chain given Z. The result
        is the average over the second half of the iterates.
    verbose : int, default=0
        Show a progress bar.
    random_state : int, RandomState or None, default=None
        Seeds the initialization and the Markov chains.
    n_jobs : int, optional
        The number of threads for the initialization. The result does not depend on it.

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
        The position of each row.
    objective_ : float
        The expectation of -log P(G | Z), minus the entropy of the factorized distribution
        with means `affinities_`, per expected edge. If both posteriors factorize, it
        equals `kl_divergence_` of `CouplingSNE(coupling=coupling_)`.
    coupling_ : Coupling
        The factorized model whose embedding initializes the fit.
    affinities_ : sparse matrix
        The estimate of E[A | X], directed, between the distinct rows.
    a_X_ : float
        The effective `a_X`.
    n_iter_ : int
        The number of gradient steps.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : array of shape (n_features,)
        The column names of X, if it has any.

    References
    ----------
    .. [1] Chiquet, Espinasse, Gindraud, Picard and Van Assel. Towards a generative model
       for Stochastic Neighbor Embedding. Talk.

    Examples
    --------
    >>> import numpy as np
    >>> from disen.generative import OneGraphSNE
    >>> X = np.random.default_rng(0).normal(size=(40, 4))
    >>> OneGraphSNE(perplexity=5, n_sweeps=5, max_iter=10).fit_transform(X).shape
    (40, 2)
    """

    embedding_: FloatArray
    affinities_: CSRArray

    def __init__(
        self,
        n_components: int = 2,
        *,
        prior: Prior = "fixed_degree",
        a_X: float | Literal["auto"] = "auto",
        a_Z: float = 0.0,
        perplexity: float | Literal["auto"] = 30.0,
        n_neighbors: int = 15,
        n_sweeps: int = 50,
        max_iter: int = 100,
        verbose: int = 0,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.prior = prior
        self.a_X = a_X
        self.a_Z = a_Z
        self.perplexity = perplexity
        self.n_neighbors = n_neighbors
        self.n_sweeps = n_sweeps
        self.max_iter = max_iter
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return int(self.embedding_.shape[1])

    def fit(self, X: Any, y: Any = None) -> Self:
        """Embed the rows of X.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            At most 3,000 rows.
        y : None, default=None
            Ignored.

        Returns
        -------
        OneGraphSNE
            The fitted estimator.
        """
        check_choice("prior", self.prior, PRIORS)
        if not is_auto(self.a_X):
            check_number("a_X", self.a_X, -MAX_POWER, MAX_POWER)
        check_number("a_Z", self.a_Z, -MAX_POWER, MAX_POWER)
        check_integer("n_sweeps", self.n_sweeps, 1)
        check_integer("max_iter", self.max_iter, 1)
        with rollback_on_error(self), limit_blas_threads():
            self._fit_embedding(X, check_random_state(self.random_state))
        return self

    def fit_transform(self, X: Any, y: Any = None) -> FloatArray:
        """Embed the rows of X, and return their positions.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            At most 3,000 rows.
        y : None, default=None
            Ignored.

        Returns
        -------
        array of shape (n_samples, n_components)
            A copy of `embedding_`.
        """
        return self.fit(X).embedding_.copy()

    def _fit_embedding(self, X: Any, rng: np.random.RandomState) -> None:
        features = validate_features(self, X, reset=True, min_rows=2)
        if features is None:
            raise InputError("X is None, but the one-graph model requires features.")
        check_chain_size(features.shape[0])
        self.coupling_ = Coupling(self.prior, self.prior, "gaussian", symmetrise="none")
        factorized = CouplingSNE(
            self.n_components,
            coupling=self.coupling_,
            perplexity=self.perplexity,
            n_neighbors=self.n_neighbors,
            method="exact",
            random_state=rng,
            n_jobs=self.n_jobs,
        ).fit(features)
        n_features, n_dims = features.shape[1], self.n_components
        self.a_X_ = float(
            n_features - n_dims + self.a_Z if self.a_X == "auto" else self.a_X
        )
        self.affinities_ = factorized.affinities_
        embedding = to_padded_embedding(get_unique_embedding(factorized))
        self.objective_, self.n_iter_ = 0.0, 0
        if self.affinities_.nnz:
            self._run_em(embedding, (n_features - self.a_X_) / 2, rng)
        self.embedding_ = embedding[factorized.distinct_index_, :n_dims]

    def _run_em(
        self, embedding: FloatArray, data_power: float, rng: np.random.RandomState
    ) -> None:
        power = (self.n_components - self.a_Z) / 2
        # The posterior given X does not depend on Z, so one E-step is enough.
        data_chain = GraphChain(self.affinities_, self.prior, data_power, random_state=rng)
        affinities, log_pdet = data_chain.expectations(
            self.n_sweeps if data_power or power else 1
        )
        del data_chain
        self.affinities_ = sparse.csr_array(affinities)
        objective = build_objective(
            self.coupling_, self.affinities_, self.n_components, angle=0, n_threads=1
        )
        chain = GraphChain(
            self._compute_factorized_posterior(objective, embedding),
            self.prior,
            power,
            random_state=rng,
        )
        self._run_m_step(objective, affinities, chain, embedding)
        chain.base = self._compute_factorized_posterior(objective, embedding)
        log_ratio = estimate_log_normalizer_ratio(chain, self.n_sweeps // 10 + 1)
        normalizer_correction = (log_ratio - power * log_pdet) / objective.n_edges
        self.objective_ = objective.compute_kl_divergence(embedding) + normalizer_correction

    def _run_m_step(
        self,
        objective: Objective,
        affinities: NDArray[np.float64],
        chain: GraphChain,
        embedding: FloatArray,
    ) -> None:
        """Update `embedding` by stochastic approximation with iterate averaging."""
        n_burn_in, iterate_sum = self.max_iter // 2, np.zeros(embedding.shape)

        def estimate_gradient(_: int) -> FloatArray:
            chain.base = self._compute_factorized_posterior(objective, embedding)
            return compute_gaussian_gradient(affinities - chain.sweep(), embedding)

        step_sizes = compute_step_sizes(
            objective.attraction.weighted_degrees, objective.kernel
        )
        rule = DecayingStepMomentum(embedding, step_sizes)
        phase = Phase(estimate_gradient, rule, MOMENTUM, [limit_iterations(self.max_iter)])
        with create_progress_bar(self.verbose, self.max_iter, "one graph") as progress_bar:

            def record_iterate(n_iter: int) -> bool:
                if n_iter > n_burn_in:
                    np.add(iterate_sum, embedding, out=iterate_sum)
                progress_bar.update()
                return False

            self.n_iter_ = run_phases([phase], record_iterate)
        embedding[:] = iterate_sum / (self.n_iter_ - n_burn_in)

    def _compute_factorized_posterior(
        self, objective: Objective, embedding: FloatArray
    ) -> NDArray[np.float64]:
        """Return the dense edge expectations Q of the factorized model."""
        return compute_edge_expectations(
            embedding.astype(np.float64),
            slice(None),
            objective.kernel,
            self.prior,
            objective.normalization.degrees,
        )

    def state_dict(self) -> State:
        """Return the parameters and the fitted state, for a model file."""
        if not hasattr(self, "embedding_"):
            return get_estimator_state(self, None)
        fitted_state = {
            "embedding": self.embedding_,
            "affinities": self.affinities_,
            "coupling": self.coupling_,
            "a_X": self.a_X_,
            "objective": self.objective_,
            "n_iter": self.n_iter_,
        }
        return get_estimator_state(self, fitted_state)

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        """Validate `state` and restore the estimator."""
        estimator, fitted_state = restore_estimator(cls, state)
        if fitted_state is not None:
            with StateReader("OneGraphSNE", fitted_state) as reader:
                estimator.embedding_ = reader.read_array("embedding", (None, None))
                estimator.affinities_ = reader.read_csr("affinities", (None, None))
                estimator.coupling_ = reader.read("coupling", Coupling)
                estimator.a_X_ = reader.read_number("a_X")
                estimator.objective_ = reader.read("objective", float)
                estimator.n_iter_ = reader.read_integer("n_iter")
        return estimator


class DecayingStepMomentum:
    """Momentum with decreasing step sizes, for a stochastic gradient.

    Adaptive gains would respond to the gradient noise, and bias the result.
    """

    def __init__(self, embedding: FloatArray, step_sizes: NDArray[np.float64]) -> None:
        self.embedding, self.step_sizes = embedding, step_sizes[:, None]
        self.velocity, self.n_steps = np.zeros(embedding.shape), 0

    def step(self, gradient: FloatArray, momentum: float) -> None:
        decay = 1 + self.n_steps / STEP_DECAY_ITERATIONS
        self.velocity *= momentum
        self.velocity -= self.step_sizes * gradient / decay
        self.velocity.clip(-MAX_COORDINATE_STEP, MAX_COORDINATE_STEP, out=self.velocity)
        self.embedding += self.velocity
        self.n_steps += 1


def compute_gaussian_gradient(
    residuals: NDArray[np.float64], embedding: FloatArray
) -> NDArray[np.float64]:
    """Return the gradient of -E[log P(G | Z)] for K = exp(-d^2).

    `residuals` is E[A | X] - E[A | Z], of shape (n, n). For any power, the derivative of
    the log normalizer with respect to log K is E[A | Z].
    """
    degrees = residuals.sum(axis=0) + residuals.sum(axis=1)
    gradient: NDArray[np.float64] = 2 * (
        degrees[:, None] * embedding - residuals @ embedding - residuals.T @ embedding
    )
    return gradient


def estimate_log_normalizer_ratio(chain: GraphChain, n_sweeps: int) -> float:
    """Return log E[pdet(L)^power] under the factorized distribution.

    By thermodynamic integration: Gauss-Legendre quadrature of E[log pdet(L)] over the
    powers from 0 to `chain.power`.
    """
    power = chain.power
    if power == 0:
        return 0.0
    integral = 0.0
    nodes, weights = np.polynomial.legendre.leggauss(N_QUADRATURE_NODES)
    for node, weight in zip(-nodes, weights, strict=True):
        chain.power = power * (1 + node) / 2
        integral += power * weight / 2 * chain.expectations(n_sweeps)[1]
    chain.power = power
    return integral
