"""The optimization stage of a fit: exaggeration, descent to convergence, refinement."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._core import FloatArray
from .._utils.progress import create_progress_bar
from ..graph import CSRArray
from ..neighbors.base import invert_permutation
from ..optim import MomentumWithGains
from .density import DensityTarget
from .descent import Phase, StopCriterion, compute_step_sizes, limit_iterations, run_phases
from .group_distances import GroupDistanceTerm, PointGroups
from .model import Coupling, Kernel, compute_kernel_curvature
from .monitors import CollapseMonitor, ConvergenceMonitor, interpolate_by_size
from .objective import Objective, build_objective, to_padded_embedding
from .schedules import MAX_STEP_NORM, ScheduledMomentum
from .validation import MAX_TREE_DIMS

EXAGGERATION_ITERATIONS = 50
EXAGGERATION_MOMENTUM = 0.8
# After an initialization that reflects the data, both depend on the point count. If they
# are too low, parts of a large cluster stay on either side of another cluster.
INFORMED_EXAGGERATION_ITERATIONS = {5_000: 35, 100_000: 70}
# For a Bernoulli prior. Under the others, a larger momentum loses global structure.
INFORMED_EXAGGERATION_MOMENTUM = {10_000: 0.8, 50_000: 0.9}
MOMENTUM = 0.9
# An unnormalized repulsion would scatter the points of a still compact embedding.
BERNOULLI_STEP_NORM = 0.3
REFINEMENT_ITERATIONS = 20
REFINEMENT_MOMENTUM = 0.8
# The density term fades in over these iterations after the exaggeration. Earlier, it
# would split clusters that are still forming.
DENSITY_RAMP = (30, 60)
# The weight of the group distance term per expected edge. A larger one tears clusters.
GROUP_TERM_WEIGHT = 1.5
# It acts for at most this many iterations, between the exaggeration and the refinement.
GROUP_TERM_ITERATIONS = 80
COARSE_EMBEDDING_ANGLE = 0.8


@dataclass(frozen=True)
class GradientDescent:
    """Descent with momentum and per-coordinate gains, after an early exaggeration.

    At automatic step sizes, the exaggeration and the descent minimize a sparsified
    objective, and a short refinement with decaying steps minimizes the objective itself.

    Attributes
    ----------
    max_iter : int
    exaggeration : float
        1 skips the exaggeration phase.
    learning_rate : float or None
        In scikit-learn's units. None derives a step size per point from the curvature.
    n_iter_without_progress, min_grad_norm
        The convergence criteria.
    n_threads : int
    has_informed_init : bool
        Whether the initial embedding is known to keep neighbors close.
    """

    max_iter: int
    exaggeration: float
    learning_rate: float | None
    n_iter_without_progress: int
    min_grad_norm: float
    n_threads: int
    has_informed_init: bool = False

    @property
    def is_accelerated(self) -> bool:
        return self.learning_rate is None and self.exaggeration > 1

    def minimize(
        self,
        objective: Objective,
        embedding: FloatArray,
        callback: StopCriterion | None = None,
        groups: PointGroups | None = None,
    ) -> int:
        """Update the padded `embedding` in place, and return the number of iterations."""
        if objective.n_edges == 0:
            return 0
        return run_phases(self._generate_phases(objective, embedding, groups), callback)

    def compute_nominal_learning_rate(self, n_points: int, kernel: Kernel) -> float:
        """Return the initial learning rate of a point of mean degree."""
        return self.learning_rate or (
            compute_step_multiplier(self.exaggeration)
            * n_points
            / (4 * compute_kernel_curvature(kernel))
        )

    def _compute_step_sizes(
        self, objective: Objective, exaggeration: float
    ) -> NDArray[np.float64]:
        degrees = objective.attraction.weighted_degrees
        if self.learning_rate is not None:
            return np.full(len(degrees), self.learning_rate / objective.n_edges)
        multiplier = compute_step_multiplier(exaggeration)
        return compute_step_sizes(degrees, objective.kernel) * multiplier

    def _get_step_norm(self, objective: Objective) -> float:
        """Return the limit on the norm of a point's first steps."""
        is_limited = self.is_accelerated and objective.kernel["odds"] > 0
        return BERNOULLI_STEP_NORM if is_limited else MAX_STEP_NORM

    def _count_refinements(self, objective: Objective) -> int:
        """Return the length of the last phase. The density term's noise also needs it."""
        fraction = objective.coarseness if objective.density is None else 1
        n_iter = min(round(fraction * REFINEMENT_ITERATIONS), self.max_iter // 5)
        return n_iter if self.is_accelerated else 0

    def _build_group_term(
        self, objective: Objective, groups: PointGroups | None
    ) -> GroupDistanceTerm | None:
        weight = GROUP_TERM_WEIGHT * objective.coarseness * self.is_accelerated
        if groups is None or weight == 0:
            return None
        return GroupDistanceTerm(
            groups, weight * objective.n_edges, objective.point_weights
        )

    def _build_exaggeration_phase(
        self, objective: Objective, embedding: FloatArray
    ) -> Phase:
        coarseness = objective.coarseness * (self.is_accelerated and self.has_informed_init)

        def blend_values(default: float, informed: Mapping[int, float]) -> float:
            value = interpolate_by_size(informed, len(embedding))
            return default + coarseness * (value - default)

        n_iter = round(
            blend_values(EXAGGERATION_ITERATIONS, INFORMED_EXAGGERATION_ITERATIONS)
        )
        momentum = EXAGGERATION_MOMENTUM
        if objective.kernel["odds"] > 0:
            momentum = blend_values(momentum, INFORMED_EXAGGERATION_MOMENTUM)
        step_sizes = self._compute_step_sizes(objective, self.exaggeration)
        return Phase(
            lambda _: objective.compute_gradient(embedding, self.exaggeration, 0),
            MomentumWithGains(
                embedding, step_sizes, self._get_step_norm(objective), self.n_threads
            ),
            momentum,
            [
                limit_iterations(min(n_iter, self.max_iter // 3)),
                CollapseMonitor(embedding, coarseness),
            ],
        )

    def _generate_phases(
        self, objective: Objective, embedding: FloatArray, groups: PointGroups | None
    ) -> Iterator[Phase]:
        coarse = objective.sparsify() if self.is_accelerated else objective
        if self.exaggeration > 1:
            yield self._build_exaggeration_phase(coarse, embedding)

        step_sizes = self._compute_step_sizes(coarse, 1)
        rule = ScheduledMomentum(
            embedding, step_sizes, self._get_step_norm(objective), self.n_threads
        )
        if self.is_accelerated and objective.normalization.expands_slowly:
            rule.accelerate_expansion(objective.kernel, objective.coarseness)
        ramp = np.multiply(DENSITY_RAMP, min(self.max_iter / (4 * DENSITY_RAMP[1]), 1))
        group_term = self._build_group_term(objective, groups)

        def compute_coarse_gradient(_: int) -> FloatArray:
            density_scale = 1.0
            if self.exaggeration > 1 and objective.density is not None:
                density_scale = float(np.interp(rule.n_steps, ramp, (0, 1)))
            gradient = coarse.compute_gradient(embedding, 1, density_scale)
            if group_term is not None and rule.n_steps < GROUP_TERM_ITERATIONS:
                group_term.add_gradient(embedding, gradient)
            return gradient

        n_refinements = self._count_refinements(objective)
        monitor = ConvergenceMonitor(
            coarse,
            embedding,
            self.max_iter,
            self.n_iter_without_progress,
            self.min_grad_norm,
            stops_on_plateau=self.is_accelerated,
            n_skipped=0 if objective.density is None else DENSITY_RAMP[1],
        )
        limit = limit_iterations(self.max_iter - n_refinements)
        yield Phase(compute_coarse_gradient, rule, MOMENTUM, [limit, monitor])

        rule.start_decay(n_refinements)
        yield Phase(
            lambda _: objective.compute_gradient(embedding),
            rule,
            REFINEMENT_MOMENTUM,
            [lambda _: rule.has_decayed],
        )


def compute_step_multiplier(exaggeration: float) -> float:
    """Return the factor on the step sizes under `exaggeration`.

    The exaggeration multiplies the curvature. With momentum, twice its inverse is stable.
    """
    return min(2 / exaggeration, 1)


@dataclass(frozen=True)
class OptimizationResult:
    """An embedding of shape (n_points, n_dims), and the final state of its objective."""

    embedding: FloatArray
    n_iter: int
    kl_divergence: float
    kernel: Kernel
    mean_degree: float
    normalization_constant: float


def optimize_embedding(
    coupling: Coupling,
    affinities: CSRArray,
    initial_embedding: FloatArray,
    optimizer: GradientDescent,
    *,
    angle: float,
    order: NDArray[np.integer] | None,
    callback: Callable[[int, FloatArray], object] | None,
    verbose: int,
    density_target: DensityTarget | None = None,
    groups: PointGroups | None = None,
) -> OptimizationResult:
    """Minimize the loss of `coupling`, starting from `initial_embedding`.

    Parameters
    ----------
    angle : float
        The Barnes-Hut angle. 0 computes the repulsion exactly.
    order : array of shape (n_points,) or None
        A permutation that keeps neighbors close, for cache locality in the attraction.
        None sorts by the first coordinate. Results are in the original order.
    callback : callable or None
        Takes the iteration count and a copy of the embedding. A true result stops.
    groups : PointGroups, optional
        An accelerated descent also preserves their distances.
    """
    n_points, n_dims = initial_embedding.shape
    if order is None:
        order = np.argsort(initial_embedding[:, 0], kind="stable")
    inverse_order = invert_permutation(order)
    if groups is not None:
        groups = groups._replace(labels=groups.labels[order])
    objective = build_objective(
        coupling, affinities, n_dims, angle, optimizer.n_threads, order, density_target
    )
    embedding = to_padded_embedding(initial_embedding.take(order, axis=0))
    with create_progress_bar(verbose, optimizer.max_iter, "embedding") as progress_bar:

        def report_iteration(n_iter: int) -> bool:
            progress_bar.update()
            return callback is not None and bool(
                callback(n_iter, embedding[inverse_order, :n_dims])
            )

        n_iter = optimizer.minimize(objective, embedding, report_iteration, groups)
    return OptimizationResult(
        embedding[:, :n_dims].take(inverse_order, axis=0),
        n_iter,
        objective.compute_kl_divergence(embedding) if affinities.nnz else 0.0,
        objective.kernel,
        objective.n_edges / n_points or 1.0,
        objective.repulsion.compute_normalization_constant(embedding),
    )


def fit_coarse_embedding(
    coupling: Coupling,
    affinities: CSRArray,
    initial_embedding: FloatArray,
    n_iter: int,
    exaggeration: float,
    n_threads: int,
) -> FloatArray:
    """Return a low-accuracy embedding, for model selection and uncertainty estimates."""
    n_dims, embedding = initial_embedding.shape[1], to_padded_embedding(initial_embedding)
    angle = COARSE_EMBEDDING_ANGLE if n_dims <= MAX_TREE_DIMS else 0
    objective = build_objective(coupling, affinities, n_dims, angle, n_threads)
    optimizer = GradientDescent(
        max_iter=n_iter,
        exaggeration=exaggeration,
        learning_rate=None,
        n_iter_without_progress=n_iter,
        min_grad_norm=0,
        n_threads=n_threads,
    )
    optimizer.minimize(objective, embedding)
    return embedding[:, :n_dims]
