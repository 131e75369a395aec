"""A graph autoencoder in PyTorch, the peer of the link predictor's speed."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.preprocessing import normalize
from torch.nn import functional

N_EPOCHS, HIDDEN_WIDTH, OUTPUT_WIDTH = 200, 128, 64


def convert_to_torch(matrix: sparse.csr_array) -> torch.Tensor:
    indices = (
        torch.from_numpy(a.astype(np.int64)) for a in (matrix.indptr, matrix.indices)
    )
    values = torch.from_numpy(matrix.data.astype(np.float32))
    return torch.sparse_csr_tensor(*indices, values, matrix.shape, check_invariants=True)


class ConstantProduct(torch.autograd.Function):
    """A sparse product whose backward pass uses a stored transpose, which is faster."""

    @staticmethod
    def forward(
        context: Any, matrix: torch.Tensor, transposed: torch.Tensor, dense: torch.Tensor
    ) -> torch.Tensor:
        context.transposed = transposed
        return matrix @ dense

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[None, None, torch.Tensor]:
        return None, None, context.transposed @ gradient


def fit_autoencoder(
    X: sparse.csr_array, graph: sparse.csr_array, seed: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Fit a two-layer GCN with a dot-product decoder, and return its scoring function.

    Each epoch is one Adam step on all edges and as many random pairs. The features stay
    sparse.
    """
    torch.manual_seed(seed)
    looped = graph + sparse.eye_array(graph.shape[0])
    factors = sparse.diags_array(looped.sum(axis=1) ** -0.5)
    adjacency = convert_to_torch(sparse.csr_array(factors @ looped @ factors))
    rows = sparse.csr_array(normalize(X))
    features = convert_to_torch(rows), convert_to_torch(rows.T.tocsr())
    edges = torch.from_numpy(np.array(sparse.triu(graph).coords, np.int64))
    first = torch.nn.init.xavier_uniform_(torch.empty(X.shape[1], HIDDEN_WIDTH))
    second = torch.nn.Linear(HIDDEN_WIDTH, OUTPUT_WIDTH)
    optimizer = torch.optim.Adam([first.requires_grad_(), *second.parameters()], lr=0.01)

    def encode_nodes() -> torch.Tensor:
        hidden = ConstantProduct.apply(*features, first)
        hidden = ConstantProduct.apply(adjacency, adjacency, hidden).relu()
        return ConstantProduct.apply(adjacency, adjacency, second(hidden))

    def compute_dots(nodes: torch.Tensor, pairs: torch.Tensor) -> torch.Tensor:
        return (nodes.index_select(0, pairs[0]) * nodes.index_select(0, pairs[1])).sum(1)

    for _ in range(N_EPOCHS):
        optimizer.zero_grad()
        nodes, negatives = encode_nodes(), torch.randint(graph.shape[0], edges.shape)
        positive_loss = functional.softplus(-compute_dots(nodes, edges)).mean()
        (
            positive_loss + functional.softplus(compute_dots(nodes, negatives)).mean()
        ).backward()
        optimizer.step()
    embedding = encode_nodes().detach()
    return lambda pairs: compute_dots(embedding, torch.from_numpy(pairs.T)).numpy()
