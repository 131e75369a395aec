"""A small attributed graph, and helpers that write and read it as files."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from disen.io import FeatureEncoder, read_dataset

from ..helpers import make_sbm_dataset

TOPICS = np.array(["art", "law", "sport"])
SHORT_FIT_OPTIONS = "--max-iter 4 --folds 2"


def make_node_table(n=90):
    """Return a half-labeled node table, an edge table and every node's true topic."""
    rng = np.random.default_rng(0)
    X, classes, graph = make_sbm_dataset(n, n_columns=3)
    ids, y_true = np.array([f"p{7 * row:03}" for row in range(n)]), TOPICS[classes]
    nodes = pd.DataFrame(
        {
            "id": ids,
            "height": (170 + 9 * X[:, 0]).round(2),
            "income": (30_000 + 5000 * X[:, 1]).astype(int),
            "joined": pd.date_range("2020-01-03", periods=n, freq="17D").strftime(
                "%Y-%m-%d"
            ),
            "town": rng.choice(["Zürich", "New York", "Oslo"], n),
            "about": [" ".join(rng.choice(list("abcdefgh"), 4)) + ", too" for _ in ids],
            "topic": np.where(np.arange(n) < n // 2, y_true, ""),
        }
    )
    sources, targets = sparse.triu(graph).coords
    return nodes, pd.DataFrame({"source": ids[sources], "target": ids[targets]}), y_true


def write_node_tables(directory=Path()):
    nodes, edges, y_true = make_node_table()
    nodes.to_csv(directory / "nodes.csv", index=False)
    edges.to_csv(directory / "edges.csv", index=False)
    return nodes, edges, y_true


def write_file(text, name="table.csv"):
    Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
    return name


def encode_file(path, *, text=True, **options):
    data = read_dataset(path, **options)
    X = FeatureEncoder(text=text).fit_transform(data)
    return data, X.toarray() if sparse.issparse(X) else X


def has_note(data, text):
    return any(text in note for note in data.notes)
