"""Synthetic inputs of any size, written to files that a fit can memory-map."""

from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches

from disen.neighbors import build_neighbor_index

from .data import NodeDataset, load_points

N_CLASSES, N_FEATURES, EDGES_PER_NODE = 10, 64, 10
# The other edges end at a node of a uniformly random class.
INTRA_CLASS_PROBABILITY = 0.35
CLASS_CENTER_SCALE = 0.15


def write_graph(directory: Path, n_nodes: int, bandwidth: int | None = None) -> None:
    """Write noisy features, and homophilous edges that span up to `bandwidth` rows."""
    rng, bandwidth = np.random.default_rng(0), bandwidth or n_nodes
    directory.mkdir(parents=True, exist_ok=True)
    sources = rng.integers(0, n_nodes, EDGES_PER_NODE * n_nodes)
    offsets = rng.integers(1, bandwidth // N_CLASSES, len(sources)) * N_CLASSES
    offsets += (rng.random(len(sources)) > INTRA_CLASS_PROBABILITY) * rng.integers(
        0, N_CLASSES, len(offsets)
    )
    targets = (sources + offsets) % n_nodes
    edge_keys = np.concatenate([sources * n_nodes + targets, targets * n_nodes + sources])
    del sources, offsets, targets
    edge_keys.sort()
    edge_keys = edge_keys[np.diff(edge_keys, prepend=-1) > 0]
    indptr = np.searchsorted(edge_keys, np.arange(n_nodes + 1) * n_nodes)
    np.save(directory / "indptr", indptr.astype(np.int32))
    np.save(directory / "indices", (edge_keys % n_nodes).astype(np.int32))
    np.save(directory / "data", np.ones(len(edge_keys), np.float32))
    centers = CLASS_CENTER_SCALE * rng.standard_normal((N_CLASSES, N_FEATURES))
    X = np.lib.format.open_memmap(
        directory / "X.npy", "w+", np.float32, (n_nodes, N_FEATURES)
    )
    for batch in gen_batches(n_nodes, 100_000):
        X[batch] = rng.standard_normal(X[batch].shape, np.float32)
        X[batch] += centers[np.arange(batch.start, batch.stop) % N_CLASSES]
    X.flush()


def load_mapped_dataset(directory: Path) -> NodeDataset:
    """Memory-map a graph. 1% of the nodes are labeled, a fifth of them for validation."""
    X, *arrays = (
        np.load(directory / f"{name}.npy", mmap_mode="r")
        for name in ("X", "data", "indices", "indptr")
    )
    n_nodes = len(X)
    n_sampled = min(n_nodes // 100 + 50_000, n_nodes)
    sampled = np.random.default_rng(1).choice(n_nodes, n_sampled, replace=False)
    splits = np.split(sampled, [n_nodes // 125, n_nodes // 100])
    graph = sparse.csr_array(tuple(arrays), (n_nodes, n_nodes))
    return NodeDataset(X, graph, (np.arange(n_nodes) % N_CLASSES).astype(np.int8), *splits)


def make_block_model(n_nodes: int, n_classes: int, mean_degree: int) -> NodeDataset:
    """Return a homophilous graph, with 40% training nodes and 20% validation nodes."""
    rng, labels = np.random.default_rng(0), np.arange(n_nodes) % n_classes
    sources, targets = rng.integers(n_nodes, size=(2, n_nodes * mean_degree // 2))
    is_inside = rng.random(len(sources)) < INTRA_CLASS_PROBABILITY
    targets += is_inside * (labels[sources] - labels[targets])
    edges = sparse.csr_array(
        (np.ones(len(sources), np.float32), (sources, targets)), (n_nodes, n_nodes)
    )
    centers = 2 * CLASS_CENTER_SCALE * rng.standard_normal((n_classes, N_FEATURES))
    X = (centers[labels] + rng.standard_normal((n_nodes, N_FEATURES))).astype(np.float32)
    splits = np.split(rng.permutation(n_nodes), [n_nodes * 2 // 5, n_nodes * 3 // 5])
    return NodeDataset(X, (edges + edges.T).sign(), labels, *splits)


def make_interpolated_digits(n_rows: int) -> np.ndarray:
    """Return random convex combinations of three neighboring MNIST rows, after PCA."""
    X, rng = load_points("mnist")[0], np.random.default_rng(0)
    neighbors = (
        build_neighbor_index(X, 15, np.random.RandomState(0), 2).kneighbors(X, 2).indices
    )
    rows = rng.integers(0, len(X), n_rows)
    weights = rng.dirichlet([1, 1, 1], n_rows).astype(np.float32)
    interpolated = weights[:, :1] * X[rows]
    for weight in weights.T[1:]:
        interpolated += weight[:, None] * X[neighbors[rows, rng.integers(0, 15, n_rows)]]
    return interpolated
