"""Embedding quality, compared with openTSNE and umap-learn.

    python -m benchmarks.layout_quality [SECTION ...]

The baselines are slow, so their embeddings are cached in .asv/layouts.
"""

import numpy as np
from joblib import Memory
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize

from disen import CouplingSNE
from disen._utils.threads import get_thread_count
from disen.metrics import distance_correlation, neighbor_recall, rnx_curve

from .data import load_node_dataset, load_points
from .embedding_baselines import METHODS
from .sections import run_sections
from .tables import print_header, print_row
from .timing import measure_median_seconds

DATASETS = [
    ("coil20", None),
    ("citeseq_cbmc", None),
    ("mnist", 10_000),
    ("mammoth_50k", None),
    ("mnist", 70_000),
]
SEEDS = range(2)


def compute_embedding(method: str, name: str, n_rows: int | None, seed: int) -> np.ndarray:
    return METHODS[method](load_points(name, n_rows)[0], seed, 1)


def report_baselines() -> None:
    """Print the recall at 10 neighbors, and the rank correlation of distances."""
    compute_cached = Memory(".asv/layouts", verbose=0).cache(compute_embedding)
    methods, table = ["disen tsne", "openTSNE", "disen umap", "umap-learn"], []
    print_header("data", *methods)
    for name, n_rows in DATASETS:
        X, row = load_points(name, n_rows)[0], []
        for method in methods:
            compute = compute_embedding if method.startswith("disen") else compute_cached
            embeddings = [compute(method, name, n_rows, seed) for seed in SEEDS]
            scores = [
                (neighbor_recall(X, Z), distance_correlation(X, Z)) for Z in embeddings
            ]
            row.append(np.mean(scores, axis=0))
        table.append(row)
        print_row(f"{name}, {len(X):,}", *(f"{a:.3f}, {b:.3f}" for a, b in row))
    print_row("mean", *(f"{a:.3f}, {b:.3f}" for a, b in np.mean(table, axis=0)))


def report_initializations() -> None:
    """Print R_NX at n/4 and n/2 neighbors."""
    inits, table = ["pca", "ccpca"], []
    print_header("data", *inits)
    for name, n_rows in DATASETS:
        X, row = load_points(name, n_rows)[0], []
        for init in inits:
            embeddings = (
                CouplingSNE(init=init, random_state=seed).fit_transform(X) for seed in SEEDS
            )
            curve = np.mean([rnx_curve(X, Z) for Z in embeddings], axis=0)
            row.append(curve[[len(X) // 4 - 1, len(X) // 2 - 1]])
        table.append(row)
        print_row(f"{name}, {len(X):,}", *(f"{a:.3f}, {b:.3f}" for a, b in row))
    print_row("mean", *(f"{a:.3f}, {b:.3f}" for a, b in np.mean(table, axis=0)))


def report_out_of_sample() -> None:
    """Transform 10,000 MNIST rows into an embedding of the other 60,000."""
    from openTSNE import TSNE

    X, digits = load_points("mnist", 70_000)
    disen_model = CouplingSNE(random_state=0).fit(X[:60_000])
    baseline_model = TSNE(random_state=0, n_jobs=get_thread_count(None)).fit(X[:60_000])
    # openTSNE's transform recenters the fitted embedding, so read that afterwards.
    fitted = {
        "disen": (disen_model, disen_model.embedding_),
        "openTSNE": (baseline_model, baseline_model),
    }
    transformed = {}
    seconds = measure_median_seconds(
        {
            name: lambda name=name: transformed.update(
                {name: fitted[name][0].transform(X[60_000:])}
            )
            for name in fitted
        }
    )
    print_header("library", "10-NN accuracy", "seconds")
    for name, (_, embedding) in fitted.items():
        classifier = KNeighborsClassifier(10).fit(np.array(embedding), digits[:60_000])
        accuracy = classifier.score(np.array(transformed[name]), digits[60_000:])
        print_row(name, f"{100 * accuracy:.1f}", f"{seconds[name]:.1f}")


def report_graph_embedding() -> None:
    """Print the five-fold 10-NN classification accuracy in embeddings of Cora."""
    dataset = load_node_dataset("cora")
    X = normalize(dataset.X)
    print_header("Cora embedded from", "10-NN accuracy")
    for title, features, graph in [
        ("features", X, None),
        ("graph", None, dataset.graph),
        ("both", X, dataset.graph),
    ]:
        embeddings = (
            CouplingSNE(random_state=seed).fit_transform(features, graph=graph)
            for seed in range(5)
        )
        scores = [
            cross_val_score(KNeighborsClassifier(10), Z, dataset.labels) for Z in embeddings
        ]
        print_row(title, f"{100 * np.mean(scores):.1f}")


if __name__ == "__main__":
    run_sections(
        {
            "peers": report_baselines,
            "starts": report_initializations,
            "new_rows": report_out_of_sample,
            "with_a_graph": report_graph_embedding,
        }
    )
