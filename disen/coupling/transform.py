"""Out-of-sample embedding: each new point is optimized against the fixed fitted points."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._core import FloatArray
from .._utils.state import State, StateReader
from ..graph.csr import invert_or_zero, view_kernel_csr
from ..neighbors import KNNResult
from ..optim import MomentumWithGains
from .affinity import Bandwidth
from .descent import Phase, compute_step_sizes, limit_iterations, run_phases
from .edge_priors import UNLABELED, LabelPrior
from .model import PRIORS, Kernel, Prior, restore_kernel
from .normalization import NORMALIZATIONS
from .objective import Attraction, build_tree_backend, to_padded_embedding
from .validation import MAX_DIMS

# A new point cannot move its neighbors, so with a wide kernel it would converge to a
# position between their clusters.
MAX_PERPLEXITY = 5.0
# A label prior keeps a new point in one cluster, and more neighbors give a better vote.
MAX_SUPERVISED_PERPLEXITY = 12.0
N_INITIAL_CANDIDATES = 5
N_ITERATIONS = 40
MAX_STEP_NORM = 0.25
MOMENTUM = 0.5


@dataclass(frozen=True)
class OutOfSampleEmbedder:
    """Minimizes each new point's own terms of a fitted model's loss.

    Attributes
    ----------
    reference_embedding : array of shape (n_points, n_dims)
    bandwidth : Bandwidth
        The bandwidth of the fit.
    layout_prior : Prior
    kernel : Kernel
    angle : float
        The Barnes-Hut angle.
    mean_degree : float
        The mean row sum of the fitted affinities, and the degree of each new point.
    normalization_constant : float
        m / sum K under a fixed-edges layout prior, else 1.
    label_prior : LabelPrior or None
        A new point takes the label with the most affinity among its neighbors.
    """

    reference_embedding: FloatArray
    bandwidth: Bandwidth
    layout_prior: Prior
    kernel: Kernel
    angle: float
    mean_degree: float
    normalization_constant: float
    label_prior: LabelPrior | None

    @property
    def transform_bandwidth(self) -> Bandwidth:
        """The bandwidth of new points: narrower, and independent of other new points."""
        limit = MAX_PERPLEXITY if self.label_prior is None else MAX_SUPERVISED_PERPLEXITY
        return replace(
            self.bandwidth,
            prior="bernoulli" if self.bandwidth.prior == "bernoulli" else "fixed_degree",
            perplexities=[min(limit, *self.bandwidth.perplexities)],
        )

    def embed_new_points(self, neighbors: KNNResult, n_threads: int) -> FloatArray:
        """Return the (n_new, n_dims) embedding of points with these fitted `neighbors`."""
        n_points, n_dims = self.reference_embedding.shape
        reference = to_padded_embedding(self.reference_embedding)
        weights = self.transform_bandwidth.compute_affinities(
            neighbors.distances, n_threads
        )
        weights *= self.mean_degree * invert_or_zero(weights.sum(axis=1, keepdims=True))
        affinities, candidates = neighbors.to_csr(weights, n_points), neighbors.indices
        if (prior := self.label_prior) is not None:
            labels = prior.predict_labels(affinities)
            affinities = prior.reweight_affinities(affinities, labels)
            is_conflict = prior.labels[candidates] != labels[:, None]
            is_conflict &= prior.labels[candidates] != UNLABELED
            order = np.argsort(is_conflict | (candidates < 0), axis=1, kind="stable")
            candidates = np.take_along_axis(candidates, order, axis=1)
        attraction = Attraction(
            view_kernel_csr(affinities), self.kernel, n_threads, reference
        )
        embedding = _initialize_at_best_neighbor(attraction, reference, candidates)

        tree = build_tree_backend(n_points, n_dims, self.kernel, self.angle, n_threads).tree
        tree.update(reference)
        degrees = np.full(len(embedding), self.mean_degree)
        normalization = NORMALIZATIONS[self.layout_prior](degrees, self.kernel)
        row_sums, forces = _core.zeros(len(embedding)), _core.zeros(*embedding.shape)

        def compute_gradient(_: int) -> FloatArray:
            tree.compute_forces(row_sums, forces, embedding)
            normalization.normalize_query_forces(row_sums, forces)
            attraction.combine_forces(embedding, forces, self.normalization_constant)
            return forces

        step_sizes = compute_step_sizes(degrees, self.kernel)
        rule = MomentumWithGains(embedding, step_sizes, MAX_STEP_NORM, n_threads)
        # A convergence criterion would make each point depend on the others in its batch.
        stop_criteria = [limit_iterations(N_ITERATIONS)]
        run_phases([Phase(compute_gradient, rule, MOMENTUM, stop_criteria)])
        return embedding[:, :n_dims]

    def state_dict(self) -> State:
        labels, target_weight = self.label_prior or (None, 0.0)
        return {
            "reference_embedding": self.reference_embedding,
            "bandwidth": self.bandwidth,
            "layout_prior": self.layout_prior,
            "kernel": dict(self.kernel),
            "angle": self.angle,
            "mean_degree": self.mean_degree,
            "normalization_constant": self.normalization_constant,
            "labels": labels,
            "target_weight": float(target_weight),
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader("OutOfSampleEmbedder", state) as reader:
            embedding = reader.read_array("reference_embedding", (None, None))
            reader.check(
                "reference_embedding",
                len(embedding) > 0 and 1 <= embedding.shape[1] <= MAX_DIMS,
                f"have at least 1 row and 1 to {MAX_DIMS} columns, got {embedding.shape}",
            )
            label_prior, weight = None, reader.read_number("target_weight", 0, 1)
            if not reader.is_none("labels"):
                labels = reader.read_array("labels", (len(embedding),), "i")
                reader.check(
                    "labels",
                    np.all((labels >= UNLABELED) & (labels < len(labels))),
                    f"be in [{UNLABELED}, {len(labels)})",
                )
                label_prior = LabelPrior(labels, weight)
            return cls(
                embedding,
                reader.read("bandwidth", Bandwidth),
                reader.read_choice("layout_prior", PRIORS),
                restore_kernel(reader.read("kernel", dict)),
                reader.read_number("angle", 0, 1),
                reader.read_number("mean_degree", 0),
                reader.read_number("normalization_constant", 0),
                label_prior,
            )


def _initialize_at_best_neighbor(
    attraction: Attraction, reference: FloatArray, neighbor_indices: NDArray[np.int32]
) -> FloatArray:
    """Return the position, among each point's nearest neighbors, of lowest attraction loss.

    The mean of the neighbors could lie between two clusters.
    """
    candidates = neighbor_indices[:, :N_INITIAL_CANDIDATES]
    candidates = np.where(candidates < 0, candidates[:, :1], candidates)
    losses = [attraction.compute_row_values(reference[column]) for column in candidates.T]
    best: NDArray[np.int32] = candidates[np.arange(len(candidates)), np.argmin(losses, 0)]
    return reference[best]
