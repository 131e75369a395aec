"""A residual GraphSAGE in PyTorch: the baseline for graphs with many labels."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import nn

WIDTH, N_BLOCKS, DROPOUT, N_EPOCHS = 64, 4, 0.2, 200
EPOCHS_PER_VALIDATION = 5


class SparseProduct(torch.autograd.Function):
    """matrix @ dense, with a stored transpose: PyTorch would rebuild it in every step."""

    @staticmethod
    def forward(
        context: torch.autograd.function.FunctionCtx,
        matrices: tuple[torch.Tensor, torch.Tensor],
        dense: torch.Tensor,
    ) -> torch.Tensor:
        context.transposed = matrices[1]
        return matrices[0] @ dense

    @staticmethod
    def backward(
        context: torch.autograd.function.FunctionCtx, gradient: torch.Tensor
    ) -> tuple[None, torch.Tensor]:
        return None, context.transposed @ gradient


def make_product(matrix: sparse.csr_array) -> Callable[[torch.Tensor], torch.Tensor]:
    """Return a differentiable multiplication by `matrix`, in its faster format."""
    if matrix.nnz > 0.1 * np.prod(matrix.shape):
        return torch.tensor(matrix.toarray(), dtype=torch.float32).matmul
    matrices = tuple(
        torch.sparse_csr_tensor(each.indptr, each.indices, each.data, each.shape).float()
        for each in (matrix.tocsr(), matrix.T.tocsr())
    )
    return lambda dense: SparseProduct.apply(matrices, dense)


class ResidualGraphSAGE(nn.Module):
    """Blocks of h + dropout(relu(W [x, mean(x)])), where x = batch_norm(h)."""

    def __init__(
        self, X: sparse.csr_array, means: list[sparse.csr_array], n_outputs: int
    ) -> None:
        super().__init__()
        self.project, self.means = make_product(X), list(map(make_product, means))
        self.input_layer = nn.Linear(X.shape[1], WIDTH)
        self.norms = nn.ModuleList(nn.BatchNorm1d(WIDTH) for _ in range(N_BLOCKS))
        self.layers = nn.ModuleList(
            nn.Linear((1 + len(means)) * WIDTH, WIDTH) for _ in range(N_BLOCKS)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, n_outputs))

    def forward(self) -> torch.Tensor:
        hidden = (
            self.project(self.input_layer.weight.T.contiguous()) + self.input_layer.bias
        )
        for norm, layer in zip(self.norms, self.layers, strict=True):
            x = norm(hidden)
            update = layer(torch.cat([x, *(mean(x) for mean in self.means)], 1)).relu()
            hidden = hidden + F.dropout(update, DROPOUT, self.training)
        return self.head(hidden)


def fit_graphsage(
    X: sparse.csr_array,
    means: list[sparse.csr_array],
    y: np.ndarray,
    train: np.ndarray,
    n_outputs: int,
    validate: Callable[[np.ndarray], float],
    seed: int,
) -> np.ndarray:
    """Return all nodes' predictions at the epoch with the highest `validate`.

    `means` has a row-normalized adjacency matrix per message type. `y` holds the classes,
    the 0/1 label columns or the float targets of the nodes `train`.
    """
    torch.manual_seed(seed)
    model, targets = ResidualGraphSAGE(X, means, n_outputs), torch.from_numpy(y)
    if y.dtype.kind == "f":
        targets = ((targets - y.mean()) / y.std()).float()[:, None]
        compute_loss, decode = F.mse_loss, lambda out: out[:, 0] * y.std() + y.mean()
    elif y.ndim == 2:
        targets = targets.float()
        compute_loss, decode = F.binary_cross_entropy_with_logits, torch.sigmoid
    else:
        compute_loss, decode = F.cross_entropy, nn.Softmax(1)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=N_EPOCHS)
    best_score, best_predictions = -np.inf, np.empty(0)
    for epoch in range(1, N_EPOCHS + 1):
        optimizer.zero_grad()
        compute_loss(model.train()()[train], targets).backward()
        optimizer.step()
        schedule.step()
        if epoch % EPOCHS_PER_VALIDATION == 0:
            with torch.no_grad():
                predictions = decode(model.eval()()).numpy()
            if (score := validate(predictions)) > best_score:
                best_score, best_predictions = score, predictions
    return best_predictions
