"""Bandwidth selection.

`perplexity="auto"` maximizes the affinity overlap minus the cross-cluster affinity.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .._core import FloatArray
from .._utils.progress import create_progress_bar
from .._utils.validation import FeatureMatrix
from ..graph.csr import invert_or_zero
from ..neighbors import NeighborIndex
from .affinity import (
    AffinityInputs,
    Bandwidth,
    compute_conditional_affinities,
    compute_joint_affinities,
    compute_max_perplexity,
)
from .initialization import Initializer
from .inputs import EmbeddingInputs
from .model import Coupling, Prior
from .optimizer import fit_coarse_embedding
from .overlap import AffinityOverlapScorer

DEFAULT_PERPLEXITY = 30.0
CANDIDATE_PERPLEXITIES = (8.0, 15.0, 30.0, 50.0, 80.0)
N_QUERIES = 200
# Short trials rank the candidates nearly as converged fits do, at a tenth of the cost.
TRIAL_ITERATIONS = 60
# With more, the clusters of a wide kernel would not expand again within a trial.
MAX_TRIAL_EXAGGERATION = 4.0
SMOOTHING_WEIGHTS = (0.25, 0.5, 0.25)
# At uniform density, a spacing exceeds this multiple of its mean with probability exp(-8).
BOUNDARY_SPACING_RATIO = 8.0
# Groups with fewer neighbors are near-duplicates, which no candidate could isolate.
MIN_CLUSTER_NEIGHBORS = 4
# Larger clusters are covered by the overlap score, whose perplexities start near this size.
MAX_CLUSTER_NEIGHBORS = 20


def build_bandwidth(prior: Prior, perplexity: float) -> Bandwidth:
    """Return one candidate. A Bernoulli prior uses `perplexity` as its `n_neighbors`."""
    return Bandwidth(prior, [perplexity], max(round(perplexity), 2))


def build_candidate_bandwidths(prior: Prior, inputs: EmbeddingInputs) -> list[Bandwidth]:
    """Return the candidates of `perplexity="auto"`, in ascending order."""
    if inputs.features is None:
        return [build_bandwidth(prior, DEFAULT_PERPLEXITY)]
    max_perplexity = compute_max_perplexity(inputs.n_candidates + 1)
    perplexities = {min(value, max_perplexity) for value in CANDIDATE_PERPLEXITIES}
    return [build_bandwidth(prior, perplexity) for perplexity in sorted(perplexities)]


def build_requested_bandwidth(
    prior: Prior,
    perplexity: float | Sequence[float],
    n_neighbors: int,
    inputs: EmbeddingInputs,
) -> Bandwidth:
    """Return the requested bandwidth, reduced if there are too few points for it."""
    n_points = inputs.n_candidates + 1
    requested = np.atleast_1d(np.asarray(perplexity, dtype=float))
    limit = compute_max_perplexity(n_points)
    effective = np.where(requested < n_points - 1, requested, np.minimum(requested, limit))
    uses_perplexity = inputs.features is not None and prior != "bernoulli"
    if uses_perplexity and np.any(effective < requested):
        warnings.warn(
            f"perplexity={requested.max():g} is too large for {n_points} distinct rows"
            f"{' in a neighborhood' * (n_points < inputs.n_points)}; "
            f"using {limit:.3g}.",
            skip_file_prefixes=(str(Path(__file__).parent),),
        )
    return Bandwidth(prior, effective.tolist(), min(n_neighbors, max(n_points, 2)))


@dataclass(frozen=True)
class PerplexitySearch:
    """Scores each bandwidth by a short trial fit. All trials share one initialization.

    Attributes
    ----------
    coupling : Coupling
    degrees : array of shape (n_points,) or None
    initializer : Initializer
    features : matrix or None
    index : NeighborIndex or None
        The index of `features`. A search requires both.
    exaggeration : float
    n_threads, verbose : int
    """

    coupling: Coupling
    degrees: NDArray[np.float64] | None
    initializer: Initializer
    features: FeatureMatrix | None
    index: NeighborIndex | None
    exaggeration: float
    n_threads: int
    verbose: int

    def score_bandwidths(
        self,
        bandwidths: Sequence[Bandwidth],
        inputs: AffinityInputs,
        rng: np.random.RandomState,
    ) -> NDArray[np.float64]:
        """Return one score for each of the ascending `bandwidths`. Higher is better."""
        features, index = self.features, self.index
        assert features is not None and index is not None and inputs.neighbors is not None
        scorer = AffinityOverlapScorer(features, index, N_QUERIES, rng, self.n_threads)
        overlaps = self._run_trials(bandwidths, inputs, scorer, rng)
        # Near the maximum, the noise of a trial exceeds the differences between candidates.
        scores = np.convolve(np.pad(overlaps, 1, "edge"), SMOOTHING_WEIGHTS, "valid")
        distances = inputs.neighbors.distances[scorer.query_indices]
        mask = mask_cross_cluster_neighbors(distances[:, : bandwidths[-1].k])
        penalties = [
            self._compute_cross_cluster_mass(bandwidth, distances, mask)
            for bandwidth in bandwidths
        ]
        return np.array(scores - penalties)

    def _run_trials(
        self,
        bandwidths: Sequence[Bandwidth],
        inputs: AffinityInputs,
        scorer: AffinityOverlapScorer,
        rng: np.random.RandomState,
    ) -> list[float]:
        initial_embedding, overlaps = None, []
        with create_progress_bar(self.verbose, len(bandwidths), "perplexity") as progress:
            # Widest first: a graph-based initialization is best on the densest graph.
            for bandwidth in reversed(bandwidths):
                conditional, _ = compute_conditional_affinities(
                    inputs.truncate_neighbors(bandwidth.k), bandwidth, self.n_threads
                )
                joint = compute_joint_affinities(
                    conditional, self.coupling, self.degrees, self.n_threads
                )
                if initial_embedding is None:
                    initial_embedding = self.initializer.initialize_embedding(
                        conditional, joint, rng
                    )
                del conditional
                embedding = fit_coarse_embedding(
                    self.coupling,
                    joint,
                    initial_embedding,
                    TRIAL_ITERATIONS,
                    min(self.exaggeration, MAX_TRIAL_EXAGGERATION),
                    self.n_threads,
                )
                overlaps.append(scorer.score_embedding(embedding))
                progress.update()
        return overlaps[::-1]

    def _compute_cross_cluster_mass(
        self, bandwidth: Bandwidth, distances: FloatArray, mask: NDArray[np.bool_]
    ) -> float:
        """Return the median, over rows, of the fraction of the affinity inside `mask`."""
        k = bandwidth.k
        affinities = bandwidth.compute_affinities(distances[:, :k], self.n_threads)
        masked_sums = np.sum(affinities * mask[:, :k], axis=1)
        return float(np.median(masked_sums * invert_or_zero(affinities.sum(axis=1))))


def mask_cross_cluster_neighbors(distances: FloatArray) -> NDArray[np.bool_]:
    """Return which of each row's sorted neighbors lie outside the row's small cluster.

    At locally uniform density in d dimensions, the spacings k log(r_k+1 / r_k) are
    independent and exponential with mean 1 / d. A cluster ends at the first spacing that
    is an outlier under that distribution.
    """
    is_boundary = np.zeros(distances.shape, bool)
    if distances.shape[1] <= MIN_CLUSTER_NEIGHBORS:
        return is_boundary
    radii = np.where(np.isfinite(distances) & (distances > 0), distances, np.nan)
    spacings = np.diff(np.log(radii), axis=1) * np.arange(1, radii.shape[1])
    # The median excludes ties and unknown distances. Sorting moves their NaN to the end.
    sorted_spacings = np.sort(np.where(spacings > 0, spacings, np.nan), axis=1)
    counts = np.count_nonzero(spacings > 0, axis=1, keepdims=True)
    medians = np.take_along_axis(sorted_spacings, counts // 2, axis=1)
    is_boundary[:, 1:] = spacings > BOUNDARY_SPACING_RATIO * medians / math.log(2)
    is_boundary[:, :MIN_CLUSTER_NEIGHBORS] = False
    is_boundary[:, MAX_CLUSTER_NEIGHBORS + 1 :] = False
    return np.logical_or.accumulate(is_boundary, axis=1)
