"""The affinities P: the posterior mean of the latent adjacency matrix, given the data."""

import math
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import gen_even_slices

from .. import _core
from .._core import FloatArray
from .._core.memory import round_up
from .._utils.batches import map_batches
from .._utils.state import State, StateReader
from ..graph import CSRArray
from ..graph.csr import invert_or_zero, scale_rows, view_kernel_csr
from ..neighbors import KNNResult
from .edge_priors import LabelPrior
from .model import PRIORS, Coupling, Prior, Symmetrization

NEIGHBORS_PER_PERPLEXITY = 3
SYMMETRIZATION_CHUNK_EDGES = 2**20
# More chunks need less memory, but each of them scans the whole matrix.
MAX_SYMMETRIZATION_CHUNKS = 64


def compute_max_perplexity(n_points: int) -> float:
    """Return the largest perplexity for which `n_points` give enough neighbors."""
    return max((n_points - 1) / NEIGHBORS_PER_PERPLEXITY, 1.0)


@dataclass(frozen=True)
class Bandwidth:
    """The calibration target of the kernel in the input space.

    Attributes
    ----------
    prior : Prior
        The data prior.
    perplexities : sequence of float
        Their affinities are averaged. Unused under a Bernoulli prior.
    n_neighbors : int
        UMAP's neighborhood size. Used only under a Bernoulli prior.
    """

    prior: Prior
    perplexities: Sequence[float]
    n_neighbors: int

    @property
    def k(self) -> int:
        """The number of neighbors that hold nearly all of a row's affinity."""
        if self.prior == "bernoulli":
            return self.n_neighbors - 1  # umap-learn counts the row itself
        return int(NEIGHBORS_PER_PERPLEXITY * max(self.perplexities)) + 1

    def compute_affinities(self, distances: FloatArray, n_threads: int) -> FloatArray:
        """Return the conditional affinities for sorted neighbor distances, both (n, k)."""
        affinities = np.zeros(distances.shape, distances.dtype)
        if self.prior == "fixed_edges":
            for perplexity in self.perplexities:
                affinities += _compute_global_bandwidth_affinities(
                    distances**2, perplexity, n_threads
                ) / len(self.perplexities)
            return affinities

        def calibrate_batch(batch: slice) -> None:
            rows = distances[batch]
            if self.prior == "bernoulli":
                target = math.log2(self.n_neighbors)
                affinities[batch] = calibrate_affinities(rows, target, False, 1)[0]
                return
            for perplexity in self.perplexities:
                weights = calibrate_affinities(rows**2, perplexity, True, 1)[0]
                sums = weights.sum(axis=1, keepdims=True)
                affinities[batch] += weights * invert_or_zero(sums * len(self.perplexities))

        map_batches(calibrate_batch, distances.shape, n_threads)
        return affinities

    def state_dict(self) -> State:
        return {
            "prior": self.prior,
            "perplexities": list(self.perplexities),
            "n_neighbors": self.n_neighbors,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader("Bandwidth", state) as reader:
            prior = reader.read_choice("prior", PRIORS)
            perplexities = reader.read("perplexities", list)
            reader.check(
                "perplexities",
                len(perplexities) > 0
                and all(
                    isinstance(value, Real) and 0 < float(value) < math.inf
                    for value in perplexities
                ),
                "be a non-empty list of positive numbers",
            )
            return cls(prior, perplexities, reader.read_integer("n_neighbors", 2))


def calibrate_affinities(
    distances: FloatArray, target: float, match_perplexity: bool, n_threads: int
) -> tuple[FloatArray, FloatArray]:
    """Return the weights exp(-precision (d - min d)), (n, k), and the precisions, (n,).

    Each row's precision makes its perplexity equal `target` if `match_perplexity`, and
    otherwise its sum. The rows of `distances` must be sorted in ascending order.
    """
    n_rows, k = distances.shape
    shifted, weights = _core.zeros(n_rows, round_up(k)), _core.zeros(n_rows, round_up(k))
    shifted[:, k:] = np.inf
    np.subtract(distances, np.nan_to_num(distances[:, :1], posinf=0), out=shifted[:, :k])
    precisions = _core.zeros(n_rows)
    _core.calibration.calibrate_bandwidths(
        shifted, target, match_perplexity, weights, precisions, n_threads
    )
    return weights[:, :k], precisions


def _compute_global_bandwidth_affinities(
    squared_distances: FloatArray, perplexity: float, n_threads: int
) -> FloatArray:
    """Return Gaussian weights at the median precision, scaled to a mean row sum of 1."""
    precision = np.median(
        calibrate_affinities(squared_distances, perplexity, True, n_threads)[1]
    )
    weights: FloatArray = np.exp(
        -np.minimum(precision * (squared_distances - squared_distances.min()), 50)
    )
    weights *= np.isfinite(squared_distances)
    weights *= len(weights) / weights.sum(dtype=np.float64)
    return weights


@dataclass(frozen=True)
class AffinityInputs:
    """The inputs of the conditional affinities that do not depend on the bandwidth.

    Attributes
    ----------
    neighbors : KNNResult or None
        None without features, or for a single unique row.
    adjacency : CSR matrix or None
        The user's graph, which acts as an edge prior.
    graph_weight : float
        The fraction of each row's affinity that goes to the edges of `adjacency`.
    label_prior : LabelPrior or None
    """

    neighbors: KNNResult | None
    adjacency: CSRArray | None
    graph_weight: float
    label_prior: LabelPrior | None = None

    def truncate_neighbors(self, k: int) -> Self:
        """Return a view with the `k` nearest neighbors of each row."""
        if self.neighbors is None:
            return self
        return replace(self, neighbors=self.neighbors.truncate(k))


def compute_conditional_affinities(
    inputs: AffinityInputs, bandwidth: Bandwidth, n_threads: int
) -> tuple[CSRArray, LabelPrior | None]:
    """Return the directed affinities, (n_points, n_points), under the edge priors.

    The second result is the label prior that was applied, with its propagated labels.
    """
    conditional = _compute_unlabeled_affinities(inputs, bandwidth, n_threads)
    if (prior := inputs.label_prior) is None:
        return conditional, None
    prior = prior.propagate_labels(conditional)
    return prior.reweight_affinities(conditional, prior.labels), prior


def _compute_unlabeled_affinities(
    inputs: AffinityInputs, bandwidth: Bandwidth, n_threads: int
) -> CSRArray:
    neighbors, adjacency = inputs.neighbors, inputs.adjacency
    if neighbors is None:
        if adjacency is None:
            return sparse.csr_array((1, 1))
        return normalize_graph_affinities(adjacency, bandwidth.prior)
    affinities = bandwidth.compute_affinities(neighbors.distances, n_threads)
    if adjacency is None:
        return neighbors.to_csr(affinities, len(affinities), copy=False)
    return blend_graph_affinities(neighbors, affinities, adjacency, inputs.graph_weight)


def blend_graph_affinities(
    neighbors: KNNResult, affinities: FloatArray, adjacency: CSRArray, graph_weight: float
) -> CSRArray:
    """Return the posterior under the edge prior pi_ij = 1 + c_i A_ij.

    c_i is such that the term in A receives the fraction `graph_weight` of row i's sum.
    An edge to a row outside the neighbor list gets the list's smallest affinity: the
    kernel is uninformative at that range, and no further distances need to be computed.
    """
    feature_part = neighbors.to_csr(affinities, adjacency.shape[0])
    row_sums = feature_part.sum(axis=1)
    row_minima = np.where(affinities > 0, affinities, np.inf).min(axis=1)
    is_empty = row_sums == 0
    row_minima[is_empty], row_sums[is_empty] = 1, row_sums.mean() or 1
    graph_part = (
        scale_rows(adjacency, row_minima).maximum(adjacency.multiply(feature_part)).tocsr()
    )
    graph_row_sums = graph_part.sum(axis=1)
    blended: CSRArray = scale_rows(
        graph_part, graph_weight * row_sums * invert_or_zero(graph_row_sums)
    ) + scale_rows(feature_part, 1 - graph_weight * (graph_row_sums > 0))
    return blended


def normalize_graph_affinities(adjacency: CSRArray, prior: Prior) -> CSRArray:
    """Return the affinities of a graph without features. Its weights replace pi K."""
    if prior == "fixed_degree":
        return scale_rows(adjacency, invert_or_zero(adjacency.sum(axis=1)))
    if adjacency.nnz == 0:
        return adjacency
    if prior == "bernoulli":
        return sparse.csr_array(adjacency / adjacency.max())
    return sparse.csr_array(adjacency / (adjacency.sum() / adjacency.shape[0]))


def compute_joint_affinities(
    conditional: CSRArray,
    coupling: Coupling,
    degrees: NDArray[np.float64] | None,
    n_threads: int = 1,
) -> CSRArray:
    """Scale the rows of `conditional` by `degrees`, and symmetrize as `coupling` says."""
    if degrees is not None:
        conditional = scale_rows(conditional, degrees)
    rule = coupling.symmetrise
    if rule == "auto":
        rule = "union" if coupling.data_prior == "bernoulli" else "mean"
    if rule == "union" or coupling.layout_prior == "bernoulli":
        conditional = _clip_to_probabilities(conditional)
    return symmetrize_matrix(conditional, rule, n_threads)


def symmetrize_matrix(
    matrix: CSRArray, rule: Symmetrization, n_threads: int = 1
) -> CSRArray:
    """Combine `matrix` with its transpose, in the kernels' precision and sorted."""
    if rule == "none":
        return matrix.astype(_core.real, copy=False).sorted_indices()
    symmetrizer = _core.symmetrization.Symmetrizer(*view_kernel_csr(matrix), rule)
    n_chunks = min(
        matrix.nnz // SYMMETRIZATION_CHUNK_EDGES + n_threads,
        max(MAX_SYMMETRIZATION_CHUNKS, 2 * n_threads),
    )
    with ThreadPoolExecutor(n_threads) as pool:
        chunks = pool.map(
            lambda rows: symmetrizer.compute_rows(rows.start, rows.stop),
            gen_even_slices(matrix.shape[0], n_chunks),
            buffersize=n_threads + 1,
        )
        return _stack_rows(chunks, matrix.shape[0], 2 * matrix.nnz)


def _stack_rows(
    chunks: Iterable[tuple[NDArray[np.int64], NDArray[np.int32], FloatArray]],
    size: int,
    max_nnz: int,
) -> CSRArray:
    """Return a square matrix from `chunks` of (row lengths, indices, values), streamed."""
    index_dtype = np.int32 if max_nnz < 2**31 else np.int64
    # Pages that are never written take no memory.
    indices, values = np.empty(max_nnz, index_dtype), np.empty(max_nnz, _core.real)
    lengths, nnz = [], 0
    for row_lengths, chunk_indices, chunk_values in chunks:
        entries = slice(nnz, nnz + len(chunk_indices))
        indices[entries], values[entries] = chunk_indices, chunk_values
        lengths.append(row_lengths)
        nnz = entries.stop
    indices.resize(nnz, refcheck=False)
    values.resize(nnz, refcheck=False)
    indptr = np.cumulative_sum(
        np.concatenate(lengths), dtype=index_dtype, include_initial=True
    )
    return sparse.csr_array((values, indices, indptr), shape=(size, size))


def _clip_to_probabilities(matrix: CSRArray) -> CSRArray:
    return sparse.csr_array(
        (np.minimum(matrix.data, 1), matrix.indices, matrix.indptr), shape=matrix.shape
    )


def draw_targets(
    affinities: CSRArray, sources: NDArray[np.intp], rng: np.random.RandomState
) -> NDArray[np.intp]:
    """Sample one neighbor per source, with probability proportional to its affinity.

    A source with an empty row is its own target.
    """
    if affinities.nnz == 0:
        return sources
    probabilities = scale_rows(
        affinities, invert_or_zero(affinities.sum(axis=1, dtype=np.float64))
    )
    cumulative = np.concatenate([[0], np.cumsum(probabilities.data)])
    starts, stops = affinities.indptr[sources], affinities.indptr[sources + 1]
    edges = np.searchsorted(cumulative, cumulative[starts] + rng.rand(*sources.shape)) - 1
    edges = edges.clip(starts, stops - 1)
    return np.where(stops > starts, affinities.indices[edges], sources)
