"""Linear systems and the determinant of a graph Laplacian, in linear memory.

Conjugate gradients converge slowly on paths and trees, and a sparse factorization has
heavy fill-in on well-connected graphs. Low-degree nodes are therefore eliminated while
that is cheap, and only the remaining core goes to Cholesky or conjugate gradients.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from .._utils.errors import InputError
from ..graph.csr import CSRArray, get_coo_rows, invert_or_zero, scale_rows
from ..graph.laplacian import (
    Float64Array,
    compute_lanczos_quadrature,
    compute_laplacian,
    solve_conjugate_gradient,
)

MAX_DENSE_NODES = 4000
# Up to this many nodes, a dense factorization is faster than another elimination step.
MIN_ELIMINATION_NODES = 500
MAX_PIVOT_NEIGHBORS = 32
# A step must eliminate this fraction of the nodes, which keeps the total work linear.
MIN_ELIMINATED_FRACTION = 0.02
# Elimination stops when fill-in has multiplied the number of edges by this factor.
MAX_FILL_RATIO = 2
N_PROBES = 32
N_LANCZOS_STEPS = 80


class EliminationStep(NamedTuple):
    """The elimination of an independent set of nodes."""

    eliminated_mask: NDArray[np.bool_]  # (n_nodes,)
    degrees: Float64Array  # (n_eliminated,)
    transitions: CSRArray  # (n_eliminated, n_remaining), edge weights divided by `degrees`


class LaplacianSolver:
    """The Laplacian of a symmetric graph, with one node per component grounded at 0."""

    def __init__(self, graph: CSRArray) -> None:
        self.steps: list[EliminationStep] = []
        self.rng = np.random.default_rng(0)
        max_edges = MAX_FILL_RATIO * graph.nnz
        while graph.shape[0] > MIN_ELIMINATION_NODES and graph.nnz <= max_edges:
            pivot_mask = self._select_pivots(graph)
            if pivot_mask.mean() < MIN_ELIMINATED_FRACTION:
                break
            graph = self._eliminate_nodes(graph, pivot_mask)
        ungrounded = np.ones(graph.shape[0], bool)
        if len(ungrounded):
            components = connected_components(graph, directed=False)[1]
            # Grounding the node of highest degree gives the best-conditioned matrix.
            order = np.argsort(-graph.sum(axis=1), kind="stable")
            ungrounded[order[np.unique(components[order], return_index=True)[1]]] = False
        self.ungrounded_mask = ungrounded
        self.core = sparse.csr_array(compute_laplacian(graph)[ungrounded][:, ungrounded])

    def _select_pivots(self, graph: CSRArray) -> NDArray[np.bool_]:
        """Return a mask of the local minima of the neighbor count, with random ties."""
        counts, rows = np.diff(graph.indptr), get_coo_rows(graph)
        ranks = counts.astype(np.int64) * len(counts) + self.rng.permutation(len(counts))
        pivot_mask: NDArray[np.bool_] = counts <= MAX_PIVOT_NEIGHBORS
        pivot_mask[rows[ranks[graph.indices] < ranks[rows]]] = False
        return pivot_mask

    def _eliminate_nodes(self, graph: CSRArray, mask: NDArray[np.bool_]) -> CSRArray:
        """Return the Schur complement as a graph. Only additions occur: no cancellation."""
        cut_weights = graph[mask][:, ~mask]
        degrees = cut_weights.sum(axis=1)
        transitions = scale_rows(cut_weights, invert_or_zero(degrees))
        self.steps.append(EliminationStep(mask, degrees, transitions))
        fill_in = sparse.triu(cut_weights.T @ transitions, 1)
        return sparse.csr_array(graph[~mask][:, ~mask] + fill_in + fill_in.T)

    def _factorize_core(self) -> Float64Array:
        try:
            factor: Float64Array = linalg.cholesky(self.core.toarray().T, overwrite_a=True)
        except linalg.LinAlgError as error:
            raise InputError(
                "The Laplacian is ill-conditioned: the edge weights span too many orders "
                "of magnitude."
            ) from error
        return factor

    def solve(self, rhs: Float64Array) -> Float64Array:
        """Solve L x = rhs. Each column of `rhs` must sum to 0 over each component."""
        offsets = []
        for mask, degrees, transitions in self.steps:
            offsets.append(rhs[mask] * invert_or_zero(degrees)[:, None])
            rhs = rhs[~mask] + transitions.T @ rhs[mask]
        solution, ungrounded = np.zeros_like(rhs), self.ungrounded_mask
        if self.core.shape[0] > MAX_DENSE_NODES:
            solution[ungrounded] = solve_conjugate_gradient(self.core, rhs[ungrounded])
        elif self.core.shape[0]:
            factor = self._factorize_core()
            solution[ungrounded] = linalg.cho_solve((factor, False), rhs[ungrounded])
        for mask, _, transitions in reversed(self.steps):
            extended = np.empty((len(mask), solution.shape[1]))
            extended[~mask] = solution
            extended[mask] = offsets.pop() + transitions @ solution
            solution = extended
        return solution

    def compute_log_determinant(self) -> float:
        """Return the log-determinant of the grounded Laplacian.

        It is exact for a core of up to MAX_DENSE_NODES nodes, and estimated otherwise.
        """
        pivot_term = sum(np.log(s.degrees[s.degrees > 0]).sum() for s in self.steps)
        n_nodes = self.core.shape[0]
        if n_nodes <= MAX_DENSE_NODES:
            return float(pivot_term + 2 * np.log(np.diag(self._factorize_core())).sum())
        diagonal = self.core.diagonal()
        scaling = sparse.diags_array(diagonal**-0.5)
        normalized = sparse.csr_array(scaling @ self.core @ scaling)
        probes = self.rng.choice(np.array([-1.0, 1.0]), (n_nodes, N_PROBES))
        points, weights = compute_lanczos_quadrature(normalized, probes, N_LANCZOS_STEPS)
        # Control variates: with x = 1 - eigenvalue, the traces of x and x^2 are known, so
        # the probes estimate only the remainder of the logarithm's Taylor series.
        remainder = np.log(points.clip(1e-300)) + (1 - points) + (1 - points) ** 2 / 2
        exact_term = np.log(diagonal).sum() - (np.sum(normalized.data**2) - n_nodes) / 2
        return float(pivot_term + exact_term + weights @ remainder / N_PROBES)
