"""Graph Laplacians, linear solves and spectral sums, in memory linear in the edges."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import eigh_tridiagonal
from scipy.sparse.linalg import LinearOperator, cg

from .._utils.errors import InputError
from .csr import CSRArray

type Float64Array = NDArray[np.float64]

RELATIVE_TOLERANCE = 1e-9


def compute_laplacian(graph: CSRArray) -> CSRArray:
    """Return D - A, where D is the diagonal matrix of weighted degrees."""
    return sparse.csr_array(sparse.diags_array(graph.sum(axis=1)) - graph)


def compute_scaled_laplacian(graph: CSRArray) -> CSRArray:
    """Return D - A, divided by the mean weighted degree."""
    return sparse.csr_array(compute_laplacian(graph) / (graph.sum(axis=1).mean() or 1))


def solve_conjugate_gradient(matrix: CSRArray, rhs: Float64Array) -> Float64Array:
    """Solve `matrix @ x = rhs` for all columns as one system (Jacobi preconditioner)."""
    # Scale the columns equally, so that each reaches the same relative tolerance.
    scales = np.abs(rhs).max(axis=0)
    scales[scales == 0] = 1

    def flatten_operator(operator: CSRArray) -> LinearOperator[np.float64]:
        return LinearOperator(
            (rhs.size, rhs.size),
            lambda flat: (operator @ flat.reshape(rhs.shape)).ravel(),
            dtype=np.float64,
        )

    preconditioner = flatten_operator(sparse.diags_array(1 / matrix.diagonal()).tocsr())
    flat, status = cg(
        flatten_operator(matrix),
        (rhs / scales).ravel(),
        rtol=RELATIVE_TOLERANCE,
        M=preconditioner,
    )
    if status:
        raise InputError(
            "The conjugate gradient solver did not converge: the range of the edge "
            "weights is too wide."
        )
    solution: Float64Array = flat.reshape(rhs.shape) * scales
    return solution


class SpectralQuadrature(NamedTuple):
    """A rule for which tr(V' f(L) V) is about sum(weights * f(points)), for smooth f."""

    points: Float64Array
    weights: Float64Array


def compute_lanczos_quadrature(
    matrix: CSRArray, start_vectors: Float64Array, n_steps: int
) -> SpectralQuadrature:
    """Return the Gauss quadrature of `n_steps` Lanczos steps, from V = `start_vectors`.

    The columns of V are concatenated into one start vector.
    """
    norm = float(np.linalg.norm(start_vectors))
    current, previous = start_vectors / (norm or 1), np.zeros_like(start_vectors)
    diagonal, off_diagonal = [], [0.0]
    for _ in range(n_steps):
        residual = matrix @ current
        previous *= off_diagonal[-1]
        residual -= previous
        diagonal.append(np.vdot(residual, current))
        residual -= np.multiply(current, diagonal[-1], out=previous)
        off_diagonal.append(float(np.linalg.norm(residual)))
        if off_diagonal[-1] < 1e-10:
            break
        residual /= off_diagonal[-1]
        previous, current = current, residual
    points, eigenvectors = eigh_tridiagonal(
        np.array(diagonal), np.array(off_diagonal[1:-1])
    )
    return SpectralQuadrature(points.clip(0), (norm * eigenvectors[0]) ** 2)
