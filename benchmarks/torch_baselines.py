"""The PyTorch baselines."""

import copy
import time
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from sklearn.preprocessing import normalize

from .data import NodeDataset


def to_edge_list(graph: sparse.csr_array) -> tuple[torch.Tensor, torch.Tensor]:
    nodes, neighbors = graph.tocoo().coords
    return torch.from_numpy(nodes).long(), torch.from_numpy(neighbors).long()


def route_neighbors(
    z: torch.Tensor, nodes: torch.Tensor, neighbors: torch.Tensor, n_iterations: int
) -> torch.Tensor:
    """Route `z`, of shape (n_nodes, n_channels, channel_dim), over an edge list."""
    e = z = F.normalize(z, dim=2)
    messages = z.index_select(0, neighbors)
    for _ in range(n_iterations):
        routing_weights = (messages * e.index_select(0, nodes)).sum(2).softmax(1)
        e = F.normalize(
            z.index_add(0, nodes, messages * routing_weights.unsqueeze(2)), dim=2
        )
    return e


def fit_gcn(dataset: NodeDataset, seed: int) -> np.ndarray:
    """Return a two-layer GCN's probabilities at the best validation score of 200 epochs.

    The features stay sparse, and dropout applies only to their stored values.
    """
    from torch_geometric.utils import spmm

    torch.manual_seed(seed)
    X = normalize(dataset.X)
    columns = torch.from_numpy(X.indices).long()
    row_offsets = torch.from_numpy(X.indptr).long()
    values = torch.from_numpy(X.data)
    with_self_loops = dataset.graph + sparse.eye_array(X.shape[0], dtype=np.float32)
    scale = sparse.diags_array(with_self_loops.sum(axis=1) ** -0.5)
    normalized = (scale @ with_self_loops @ scale).tocsr()
    adjacency = torch.sparse_csr_tensor(
        normalized.indptr, normalized.indices, normalized.data, normalized.shape
    )
    labels = torch.from_numpy(dataset.labels)
    sizes = [X.shape[1], 64, dataset.labels.max() + 1]
    weights = [
        torch.nn.init.xavier_uniform_(torch.empty(sizes[k : k + 2])).requires_grad_()
        for k in range(2)
    ]
    biases = [torch.zeros(size, requires_grad=True) for size in sizes[1:]]
    optimizer = torch.optim.Adam(
        [
            {"params": [weights[0], biases[0]], "weight_decay": 5e-4},
            {"params": [weights[1], biases[1]]},
        ],
        lr=0.01,
    )

    def compute_logits(training: bool) -> torch.Tensor:
        projected = F.embedding_bag(
            columns,
            weights[0],
            row_offsets[:-1],
            mode="sum",
            per_sample_weights=F.dropout(values, 0.5, training),
        )
        hidden = F.dropout(F.relu(spmm(adjacency, projected) + biases[0]), 0.5, training)
        return spmm(adjacency, hidden @ weights[1]) + biases[1]

    best_score, best_probabilities = -1.0, torch.empty(0)
    for _ in range(200):
        optimizer.zero_grad()
        F.cross_entropy(
            compute_logits(True)[dataset.train], labels[dataset.train]
        ).backward()
        optimizer.step()
        with torch.no_grad():
            scores = compute_logits(False).softmax(1)
        score = dataset.compute_score(scores.numpy(), dataset.val)
        if score > best_score:
            best_score, best_probabilities = score, scores
    return best_probabilities.numpy()


def make_paper_epoch(dataset: NodeDataset, n_layers: int = 3) -> Callable[[], None]:
    """Return a function that runs a training step and a validation pass of `paper()`."""
    X, edges = normalize(dataset.X), to_edge_list(dataset.graph)
    columns = torch.from_numpy(X.indices).long()
    row_offsets = torch.from_numpy(X.indptr).long()
    values, labels = torch.from_numpy(X.data), torch.from_numpy(dataset.labels)
    input_weights = torch.nn.init.xavier_uniform_(
        torch.empty(X.shape[1], 64)
    ).requires_grad_()
    bias = torch.zeros(64, requires_grad=True)
    hidden_layers = torch.nn.ModuleList(
        torch.nn.Linear(64, 64) for _ in range(n_layers - 1)
    )
    output_layer = torch.nn.Linear(64, int(labels.max()) + 1)
    optimizer = torch.optim.Adam(
        [input_weights, bias, *hidden_layers.parameters(), *output_layer.parameters()],
        lr=0.01,
        weight_decay=0.01,
    )

    def forward(training: bool) -> tuple[torch.Tensor, torch.Tensor]:
        x = F.embedding_bag(
            columns, input_weights, row_offsets[:-1], mode="sum", per_sample_weights=values
        )
        x = x + bias
        for layer in [*hidden_layers, output_layer]:
            channels = route_neighbors(F.relu(x).view(-1, 4, 16), *edges, 7)
            x = layer(F.dropout(channels.flatten(1), 0.35, training))
        return x, channels

    def run_epoch() -> None:
        optimizer.zero_grad()
        logits, channels = forward(True)
        centered = channels[dataset.train] - channels[dataset.train].mean(2, keepdim=True)
        hsic = (centered @ centered.mT).triu(1).square().sum() * 2 / (len(centered) * 15**2)
        (
            F.cross_entropy(logits[dataset.train], labels[dataset.train]) + 1e-5 * hsic
        ).backward()
        optimizer.step()
        with torch.no_grad():
            dataset.compute_score(forward(False)[0].numpy(), dataset.val)

    return run_epoch


def fit_graphsage(dataset: NodeDataset, min_seconds: float = 0) -> np.ndarray:
    """Return all nodes' logits from a two-layer GraphSAGE of width 64, with dropout 0.5.

    It trains on batches of 512 with 15 and 10 sampled neighbors, for at least
    `min_seconds` and until the validation accuracy has not improved for five epochs.
    Prediction uses full neighborhoods and the weights of the best epoch.
    """
    earliest_stop = time.perf_counter() + min_seconds
    torch.manual_seed(0)
    rng, graph = np.random.default_rng(0), dataset.graph
    X = torch.from_numpy(np.array(dataset.X))
    labels = torch.from_numpy(dataset.labels).long()
    sizes = [(X.shape[1], 64), (64, int(labels.max()) + 1)]
    self_layers, neighbor_layers = (
        torch.nn.ModuleList(torch.nn.Linear(*s) for s in sizes) for _ in range(2)
    )
    optimizer = torch.optim.Adam(
        [*self_layers.parameters(), *neighbor_layers.parameters()], lr=0.01
    )
    degrees = np.diff(graph.indptr)

    def sample_neighbors(nodes: np.ndarray, fanout: int) -> np.ndarray:
        offsets = rng.random((len(nodes), fanout), np.float32) * degrees[nodes, None]
        return graph.indices[graph.indptr[nodes, None] + offsets.astype(np.int32)]

    def compute_hidden(nodes: np.ndarray, fanout: int) -> torch.Tensor:
        neighbor_values = F.embedding_bag(
            torch.from_numpy(sample_neighbors(nodes, fanout)), X, mode="mean"
        )
        values = F.relu(self_layers[0](X[nodes]) + neighbor_layers[0](neighbor_values))
        return F.dropout(values, 0.5, training=torch.is_grad_enabled())

    def compute_logits(nodes: np.ndarray, fanouts: tuple[int, int]) -> torch.Tensor:
        neighbor_values = compute_hidden(
            sample_neighbors(nodes, fanouts[0]).ravel(), fanouts[1]
        )
        means = neighbor_values.view(len(nodes), fanouts[0], -1).mean(1)
        return self_layers[1](compute_hidden(nodes, fanouts[0])) + neighbor_layers[1](means)

    scores, states = [], []
    while (
        len(scores) - 1 - np.argmax([*scores, -1]) < 5
        or time.perf_counter() < earliest_stop
    ):
        for nodes in np.array_split(
            rng.permutation(dataset.train), len(dataset.train) // 512 + 1
        ):
            optimizer.zero_grad()
            F.cross_entropy(compute_logits(nodes, (15, 10)), labels[nodes]).backward()
            optimizer.step()
        with torch.no_grad():
            is_correct = (
                compute_logits(dataset.val, (60, 20)).argmax(1) == labels[dataset.val]
            )
        scores.append(100 * float(is_correct.float().mean()))
        states.append(copy.deepcopy((self_layers, neighbor_layers)))
    self_layers, neighbor_layers = states[np.argmax(scores)]
    columns, row_offsets = (
        torch.from_numpy(np.array(a)) for a in (graph.indices, graph.indptr[:-1])
    )
    with torch.no_grad():
        x = F.relu(
            self_layers[0](X)
            + neighbor_layers[0](F.embedding_bag(columns, X, row_offsets, mode="mean"))
        )
        return (
            self_layers[1](x)
            + F.embedding_bag(columns, neighbor_layers[1](x), row_offsets, mode="mean")
        ).numpy()
