"""MCMC for graph distributions that include a power of the pseudo-determinant of L."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import softmax
from sklearn.utils import check_random_state

from .. import _core
from .._utils.errors import InputError
from .._utils.threads import limit_blas_threads
from .._utils.validation import check_integer, check_number
from ..coupling.model import Prior
from ..graph import CSRArray
from ..graph.laplacian import Float64Array
from .graphs import build_multigraph, draw_edges, is_near_integer, validate_expectations
from .validation import RandomStateLike

if TYPE_CHECKING:
    from .._core.chains import ResistanceMatrix

# The state is a few dense matrices, and a sweep over a connected graph takes cubic time.
MAX_CHAIN_NODES = 3000
MAX_CHAIN_EDGES = 100_000
MAX_POWER = 1e6
BURN_IN_SWEEPS = 10
# Edges per kernel call, which bounds the latency of KeyboardInterrupt.
EDGES_PER_BATCH = 128


class GraphChain:
    """A Markov chain for a factorized graph distribution multiplied by pdet(L)^power.

    L is the Laplacian of (A + A') / 2. In the model of Chiquet, Espinasse, Gindraud,
    Picard and Van Assel, `power` is -a / 2 for the prior, and (p - a) / 2 for the posterior
    given p features. The initial state is a sample at power 0.

    Parameters
    ----------
    means : sparse or dense matrix of shape (n, n)
        The `edge_means` of the factorized distribution, with integer degrees
        ("fixed_degree") or an integer edge count ("fixed_edges"). n is at most 3,000.
    prior : {"bernoulli", "fixed_degree", "fixed_edges"}
        Independent edges, a fixed out-degree per node, or a fixed number of edges.
    power : float
        In [-1e6, 1e6]. Positive values favor graphs with many spanning trees.
    random_state : int, RandomState or None, default=None
        Seeds the chain.

    Attributes
    ----------
    base : array of shape (n, n)
        `means` as a dense array.

    Examples
    --------
    >>> import numpy as np
    >>> from disen.generative import GraphChain, edge_means
    >>> means = edge_means(np.ones((5, 5)), "fixed_degree")
    >>> adjacency, log_pdet = GraphChain(means, "fixed_degree", 1).expectations(10)
    >>> adjacency.sum(axis=1).round(3)
    array([1., 1., 1., 1., 1.])
    """

    def __init__(
        self,
        means: Any,
        prior: Prior,
        power: float,
        *,
        random_state: RandomStateLike = None,
    ) -> None:
        check_number("power", power, -MAX_POWER, MAX_POWER)
        if np.ndim(means) == 2:
            check_chain_size(np.shape(means)[0])
        expectations = validate_expectations(means, prior)
        n_edges = expectations.sum()
        counts = expectations.sum(axis=1) if prior == "fixed_degree" else np.array(n_edges)
        if prior != "bernoulli" and not is_near_integer(counts).all():
            raise InputError(
                f"With prior={prior!r}, means must sum to integer edge counts. Normalize "
                "them with edge_means."
            )
        if n_edges > MAX_CHAIN_EDGES:
            raise InputError(
                f"GraphChain supports at most {MAX_CHAIN_EDGES} edges, got {n_edges:.0f}."
            )
        self.prior, self.power = prior, float(power)
        self._rng = check_random_state(random_state)
        self.base: Float64Array = expectations.toarray()
        if prior == "bernoulli":
            self.base.clip(max=1, out=self.base)
        sources, targets = draw_edges(expectations, prior, self._rng)
        self._sources, self._targets = sources.astype(np.int32), targets.astype(np.int32)
        self._resistances: ResistanceMatrix | None = None

    @property
    def graph(self) -> CSRArray:
        """The current graph."""
        return build_multigraph(self._sources, self._targets, self.base.shape)

    @property
    def log_pdet(self) -> float:
        """The log pseudo-determinant of the current graph's Laplacian."""
        if self._resistances is None:
            return float(self._rebuild_resistances().log_pdet)
        return float(self._resistances.log_pdet)

    def sweep(self) -> Float64Array:
        """Propose one update per edge, and estimate E[A].

        The estimate is Rao-Blackwellized: it sums each edge's conditional distribution
        given the rest of the graph. It is unbiased at stationarity, and exact at power 0.

        Returns
        -------
        array of shape (n, n)
            The expected number of edges from i to j.
        """
        with limit_blas_threads():
            # Rank-one updates accumulate rounding error, so every sweep starts afresh.
            resistances = self._rebuild_resistances()
            if not self.base.any():
                return self.base.copy()
            if self.prior == "bernoulli":
                return self._resample_pairs(resistances)
            if self.prior == "fixed_degree":
                return self._resample_targets(resistances)
            return self._swap_edges(resistances)

    def expectations(self, n_sweeps: int = 100) -> tuple[Float64Array, float]:
        """Estimate E[A] and E[log pdet(L)].

        Parameters
        ----------
        n_sweeps : int, default=100
            The sweeps to average, after a burn-in of min(10, n_sweeps) sweeps.

        Returns
        -------
        adjacency : array of shape (n, n)
            The expected number of edges from i to j.
        log_pdet : float
            The expected log pseudo-determinant of the Laplacian.
        """
        check_integer("n_sweeps", n_sweeps, 1)
        adjacency_sum, log_pdet_sum = np.zeros_like(self.base), 0.0
        with limit_blas_threads():
            for _ in range(min(BURN_IN_SWEEPS, n_sweeps)):
                self.sweep()
            for _ in range(n_sweeps):
                adjacency_sum += self.sweep()
                log_pdet_sum += self.log_pdet
        return adjacency_sum / n_sweeps, log_pdet_sum / n_sweeps

    def _get_edge_batches(self) -> list[slice]:
        starts = range(0, len(self._sources), EDGES_PER_BATCH)
        return [slice(start, start + EDGES_PER_BATCH) for start in starts]

    def _rebuild_resistances(self) -> ResistanceMatrix:
        self._resistances = None  # free the old matrix before allocating the new one
        resistances = _core.chains.ResistanceMatrix(len(self.base))
        with limit_blas_threads():
            for batch in self._get_edge_batches():
                resistances.add_edges(self._sources[batch], self._targets[batch])
        self._resistances = resistances
        return resistances

    def _resample_pairs(self, resistances: ResistanceMatrix) -> Float64Array:
        adjacency, estimate = np.zeros(self.base.shape, np.uint8), np.empty_like(self.base)
        adjacency[self._sources, self._targets] = 1
        for node, probabilities in enumerate(self.base):
            uniforms = self._rng.rand(len(probabilities))
            resistances.resample_pairs(
                node, adjacency[node], uniforms, probabilities, self.power, estimate[node]
            )
        sources, targets = adjacency.nonzero()
        self._sources, self._targets = sources.astype(np.int32), targets.astype(np.int32)
        return estimate

    def _resample_targets(self, resistances: ResistanceMatrix) -> Float64Array:
        estimate, uniforms = np.zeros_like(self.base), self._rng.rand(len(self._sources))
        for batch in self._get_edge_batches():
            resistances.resample_targets(
                self._sources[batch],
                self._targets[batch],
                uniforms[batch],
                self.base,
                self.power,
                estimate,
            )
        return estimate

    def _swap_edges(self, resistances: ResistanceMatrix) -> Float64Array:
        n_edges, probabilities = len(self._sources), self.base / self.base.sum()
        proposals = self._rng.choice(probabilities.size, n_edges, p=probabilities.ravel())
        new_sources, new_targets = np.array(np.divmod(proposals, len(self.base)), np.int32)
        uniforms = self._rng.rand(n_edges)
        for batch in self._get_edge_batches():
            resistances.swap_edges(
                self._sources[batch],
                self._targets[batch],
                new_sources[batch],
                new_targets[batch],
                uniforms[batch],
                self.power,
            )
        # The edges are exchangeable, so one edge's conditional distribution suffices.
        edge, logits = self._rng.randint(n_edges), np.empty_like(probabilities)
        resistances.compute_log_gains_without(
            self._sources[edge], self._targets[edge], logits
        )
        logits *= self.power
        with np.errstate(divide="ignore"):
            logits += np.log(probabilities, out=probabilities)
        estimate: Float64Array = n_edges * softmax(logits)
        return estimate


def check_chain_size(n_nodes: int) -> None:
    if n_nodes > MAX_CHAIN_NODES:
        raise InputError(
            f"MCMC over graphs supports at most {MAX_CHAIN_NODES} points, got {n_nodes}. "
            "Subsample the data, or use a factorized model such as CouplingSNE."
        )
