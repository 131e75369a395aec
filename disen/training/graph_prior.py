"""A prior on the input projection that favors the features that neighbors share.

With few labels, weight decay alone penalizes a feature of one node as much as a feature
of a whole community. So the projection is W + B U, where the basis B spans the directions
of feature space along which neighbors covary most, and W and U have the same decay.
"""

import numpy as np
from scipy import sparse

from .. import _core
from .._core import FloatArray
from .._utils.state import State
from ..graph import to_kernel_csr
from ..nn.features import NO_DROPOUT
from ..nn.parameters import ParameterView
from ..optim import Adam
from .subgraph import Subgraph

BASIS_SIZE = 32
SUBSPACE_SIZE = 48  # oversampling speeds up the convergence of the leading vectors
N_POWER_ITERATIONS = 4
N_SEED_NODES = 4096
# An entry of U replaces many of W, so it must grow larger in the same number of steps.
BASIS_LR_MULTIPLIER = 3.0


def compute_prior_basis(
    full_graph: Subgraph, use_sample: bool, seed: int, n_threads: int
) -> FloatArray:
    """Return B: the leading eigenvectors of X' S X, scaled by sqrt(|eigenvalue|).

    X is centered, and S is the degree-normalized adjacency. The mean column norm is 1.
    """
    data = full_graph.data
    if use_sample:
        seed_nodes = full_graph.sample_owned_nodes(
            N_SEED_NODES, np.random.default_rng(seed)
        )
        data = full_graph.sample_k_hop(
            seed_nodes, 2, 16 * N_SEED_NODES, seed, reweight=False
        ).data
    features, adjacency = data.features, data.graph.adjacency
    scale = sparse.diags_array((adjacency.sum(axis=1) + 1) ** -0.5)
    normalized = to_kernel_csr(sparse.csr_array(scale @ adjacency @ scale))
    projected, smoothed = (_core.zeros(features.n_nodes, SUBSPACE_SIZE) for _ in range(2))
    subspace, image = (_core.zeros(features.n_columns, SUBSPACE_SIZE) for _ in range(2))
    partial_sums = _core.zeros(1, *subspace.shape)
    rank = min(features.n_columns, SUBSPACE_SIZE)
    image[:] = np.random.default_rng(seed).standard_normal(image.shape, np.float32)
    for _ in range(N_POWER_ITERATIONS):
        subspace[:, :rank] = _orthonormalize(image[:, :rank])
        features.matmul(subspace, projected, n_threads)
        projected -= projected.mean(axis=0)
        _core.linalg.spmm(*normalized, projected, smoothed, *NO_DROPOUT, False, n_threads)
        smoothed -= smoothed.mean(axis=0)
        features.rmatmul(smoothed, image, partial_sums, n_threads)
    eigenvalues, eigenvectors = np.linalg.eigh(subspace.T @ image)
    # Under heterophily neighbors covary negatively, which is as informative.
    leading = np.argsort(-np.abs(eigenvalues))[: min(rank, BASIS_SIZE)]
    norms = np.sqrt(np.abs(eigenvalues[leading]))
    basis: FloatArray = subspace @ (eigenvectors[:, leading] * norms / (norms.mean() or 1))
    return basis


def _orthonormalize(columns: FloatArray) -> FloatArray:
    """Use the Gram matrix, which is far faster than a QR decomposition of tall columns."""
    matrix = columns.astype(np.float64)
    eigenvalues, eigenvectors = np.linalg.eigh(matrix.T @ matrix)
    is_nonzero = eigenvalues > 1e-12 * eigenvalues[-1]
    norms = np.sqrt(np.where(is_nonzero, eigenvalues, 1))
    orthonormal: FloatArray = matrix @ (eigenvectors * is_nonzero / norms)
    return orthonormal


class GraphPriorOptimizer:
    """Adam on W and U, which keeps `weights` equal to W + B U. Without a basis, plain Adam.

    Parameters
    ----------
    weights : array
        The flat weights, updated in place.
    projection : ParameterView
        The input projection's range in them.
    basis : array of shape (n_features, basis_size) or None
    """

    def __init__(
        self,
        weights: FloatArray,
        projection: ParameterView,
        basis: FloatArray | None,
        learning_rate: float,
        weight_decay: float,
        n_threads: int,
    ) -> None:
        self.weights, self.projection, self.basis = weights, projection, basis
        self.n_threads = n_threads
        self.residual_weights = weights
        self.optimizers: dict[str, Adam] = {}
        if basis is not None:
            self.residual_weights = _core.zeros(len(weights))
            self.residual_weights[:] = weights
            shape = (basis.shape[1], projection.shape[1])
            self.coefficients, self.grad_coefficients = (
                _core.zeros(*shape),
                _core.zeros(*shape),
            )
            self.optimizers["coefficients"] = Adam(
                self.coefficients.ravel(),
                weight_decay,
                BASIS_LR_MULTIPLIER * learning_rate,
                n_threads,
            )
        self.optimizers["residual"] = Adam(
            self.residual_weights, weight_decay, learning_rate, n_threads
        )

    def step(self, gradient: FloatArray) -> None:
        self.optimizers["residual"].step(gradient)
        if self.basis is not None:
            np.matmul(self.basis.T, self.projection(gradient), out=self.grad_coefficients)
            self.optimizers["coefficients"].step(self.grad_coefficients.ravel())
            self.weights.fill(0)
            _core.linalg.matmul(
                self.basis, self.coefficients, self.projection(self.weights), self.n_threads
            )
            self.weights += self.residual_weights

    def state_dict(self) -> State:
        return {name: adam.state_dict() for name, adam in self.optimizers.items()}

    def load_state_dict(self, state: State) -> None:
        for name, adam in self.optimizers.items():
            adam.load_state_dict(state[name])
