"""Loaders of the public data sets in the directory that DISEN_DATA names."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.metrics import r2_score, roc_auc_score

from disen import IPGDNClassifier, IPGDNRegressor

PLANETOID = ("cora", "citeseer", "pubmed")
# These have no public split, and are usually given 20 labels per class.
FEW_LABEL_GRAPHS = ("amazon_photo", "coauthor_cs", "flickr")
SPLIT_NAMES = ("train", "val", "test")
IMAGE_DIRECTORY = Path("docs/images")

type Features = np.ndarray | sparse.csr_array


def get_data_directory() -> Path:
    if "DISEN_DATA" not in os.environ:
        raise SystemExit("Set DISEN_DATA to the directory with graphs/ and points/.")
    return Path(os.environ["DISEN_DATA"])


@dataclass(frozen=True)
class NodeDataset:
    """A graph, with the indices of its training, validation and test nodes.

    `labels` are integer classes, or floats for regression. `relations` has the edges of
    each relation, if there are any.
    """

    X: Features | None
    graph: sparse.csr_array
    labels: np.ndarray
    train: np.ndarray
    val: np.ndarray
    test: np.ndarray
    relations: dict[str, sparse.csr_array] | None = None

    @property
    def is_regression(self) -> bool:
        return self.labels.dtype.kind == "f"

    def mask_labels(self, nodes: np.ndarray) -> np.ndarray:
        """Return the labels of `nodes`, with -1 or NaN for all other nodes."""
        y = np.full_like(self.labels, np.nan if self.is_regression else -1)
        y[nodes] = self.labels[nodes]
        return y

    def fit_classifier[E: (IPGDNClassifier, IPGDNRegressor)](
        self, model: E, use_validation: bool = True
    ) -> E:
        """Fit `model` on the training labels, with the validation labels as `y_val`."""
        y_val = self.mask_labels(self.val) if use_validation else None
        return model.fit(
            self.X, self.mask_labels(self.train), graph=self.graph, y_val=y_val
        )

    def pad_missing_classes(self, probabilities: np.ndarray) -> np.ndarray:
        """Insert a column of zeros for each class that no training node has."""
        if self.labels.ndim == 2:
            return probabilities
        training_classes = np.unique(self.labels[self.train])
        return probabilities @ np.eye(self.labels.max() + 1)[training_classes]

    def compute_score(self, probabilities: np.ndarray, nodes: np.ndarray) -> float:
        """Return accuracy in percent, or ROC AUC if binary or multilabel, or R^2."""
        y_true, scores = self.labels[nodes], probabilities[nodes]
        if self.is_regression:
            return 100 * r2_score(y_true, scores)
        if y_true.ndim == 2:
            has_positives = y_true.any(axis=0)
            return 100 * roc_auc_score(y_true[:, has_positives], scores[:, has_positives])
        if scores.shape[1] == 2:
            return 100 * roc_auc_score(y_true, scores[:, 1])
        return 100 * np.mean(scores.argmax(axis=1) == y_true)


def load_node_dataset(name: str, split: int = 0) -> NodeDataset:
    """Load a graph with its public split if it has one, or else a seeded random split."""
    with np.load(get_data_directory() / "graphs" / f"{name}.npz") as file:
        X, graph = (
            sparse.csr_array(
                tuple(file[f"{prefix}_{key}"] for key in ("data", "indices", "indptr")),
                shape=tuple(file[f"{prefix}_shape"]),
                dtype=np.float32,
            )
            if f"{prefix}_data" in file
            else None
            for prefix in ("attr", "adj")
        )
        if "target" in file:
            labels = file["target"].astype(np.float64)
        else:
            labels = file["labels" if "labels" in file else "circles"].astype(np.int64)
        if "train_masks" in file:
            splits = [np.flatnonzero(file[f"{key}_masks"][split]) for key in SPLIT_NAMES]
        elif name in PLANETOID:
            splits = [file[f"idx_{key}"] for key in SPLIT_NAMES]
        else:
            splits = sample_split(labels, split, name in FEW_LABEL_GRAPHS)
        relations = read_relations(file, graph.shape) if "edge_type" in file else None
    return NodeDataset(X, graph, labels, *splits, relations)


def read_relations(
    file: np.lib.npyio.NpzFile, shape: tuple[int, int]
) -> dict[str, sparse.csr_array]:
    sources, targets, types = (file[f"edge_{key}"] for key in ("source", "target", "type"))
    return {
        name: sparse.csr_array(
            (np.ones(mask.sum(), np.float32), (sources[mask], targets[mask])), shape
        )
        for index, name in enumerate(file["relation_names"].tolist())
        if (mask := types == index).any()
    }


def sample_split(labels: np.ndarray, seed: int, has_few_labels: bool) -> list[np.ndarray]:
    """Split 50 / 25 / 25%; 60 / 20 / 20% if multilabel; or 20 per class, 500, the rest."""
    order = np.random.default_rng(seed).permutation(len(labels))
    if labels.ndim == 2:
        return np.split(order, [len(order) * 6 // 10, len(order) * 8 // 10])
    if not has_few_labels:
        is_labeled = ~np.isnan(labels) if labels.dtype.kind == "f" else labels >= 0
        order = order[is_labeled[order]]
        return np.split(order, [len(order) // 2, len(order) * 3 // 4])
    train = np.concatenate([order[labels[order] == c][:20] for c in np.unique(labels)])
    remaining = order[~np.isin(order, train)]
    return [train, remaining[:500], remaining[500:]]


@cache
def load_points(
    name: str, n_rows: int | None = None, n_components: int | None = 50
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return shuffled rows, reduced by PCA to at most `n_components`, and their labels."""
    with np.load(get_data_directory() / "points" / f"{name}.npz") as file:
        X = file["X_pca" if "X_pca" in file else "X"]
        rows = np.random.default_rng(0).permutation(len(X))[:n_rows]
        X, y = X[rows].astype(np.float32), file["y"][rows] if "y" in file else None
    if n_components is not None and X.shape[1] > n_components:
        X = PCA(n_components, random_state=0).fit_transform(X)
    return np.ascontiguousarray(X), y
