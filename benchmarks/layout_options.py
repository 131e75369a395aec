"""CouplingSNE's `batch`, `density_weight` and `target_weight`, compared with umap-learn.

    python -m benchmarks.layout_options [SECTION ...]

Each cell is a mean over seeds. Times are CPU seconds on one thread, after a warm-up.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.stats import spearmanr
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

from disen import CouplingSNE
from disen.metrics import neighbor_recall

from .data import get_data_directory, load_points
from .sections import run_sections
from .tables import print_header, print_row

SEEDS = (0, 1, 2)
COUPLINGS = ("umap", "tsne")
N_CELL_COMPONENTS = 20
N_SCORED_NEIGHBORS = 30
N_RADIUS_NEIGHBORS = 15
N_FITTED_ROWS = 5_000
N_NEW_ROWS = 2_000

# Takes a seed, and returns an unfitted estimator.
type ModelFactory = Callable[[int], Any]


def create_umap_learn(seed: int, **options: object) -> Any:
    from umap import UMAP

    return UMAP(random_state=seed, n_jobs=1, **options)


def create_disen(seed: int, **options: Any) -> CouplingSNE:
    return CouplingSNE(random_state=seed, n_jobs=1, **options)


def load_cells(name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the principal components, the cell types and the batches."""
    with np.load(get_data_directory() / "points" / f"{name}.npz") as file:
        X, types, batches = file["X"], file["y"], file["batch"]
    if X.shape[1] > N_CELL_COMPONENTS:
        X = PCA(N_CELL_COMPONENTS, random_state=0).fit_transform(X)
    return X, types, batches


def score_integration(
    embedding: np.ndarray, types: np.ndarray, batches: np.ndarray
) -> tuple[float, float]:
    """Return the mean inverse Simpson index of the neighbors' batches, and type purity."""
    search = NearestNeighbors(n_neighbors=N_SCORED_NEIGHBORS).fit(embedding)
    neighbors = search.kneighbors(return_distance=False)
    fractions = np.eye(batches.max() + 1)[batches[neighbors]].mean(axis=1)
    mixing = np.mean(1 / np.sum(fractions**2, axis=1))
    return mixing, np.mean(types[neighbors] == types[:, None])


def embed_after_harmony(X: np.ndarray, batches: np.ndarray, seed: int) -> np.ndarray:
    from harmonypy import run_harmony

    metadata = {"batch": batches.astype(str)}
    corrected = run_harmony(X, metadata, "batch", random_state=seed, verbose=False).Z_corr
    return create_umap_learn(seed).fit_transform(corrected)


def embed_with_batches(
    X: np.ndarray, batches: np.ndarray | None, seed: int, coupling: str
) -> np.ndarray:
    return create_disen(seed, coupling=coupling).fit_transform(X, batch=batches)


def report_batches() -> None:
    methods = {"Harmony, umap-learn": embed_after_harmony} | {
        f"`{coupling}`": partial(embed_with_batches, coupling=coupling)
        for coupling in COUPLINGS
    }
    print_header("data", *methods)
    for name in ("cells_lines", "cells_pbmc_3protocols"):
        X, types, batches = load_cells(name)
        cells = []
        for embed in methods.values():
            scores = [
                score_integration(embed(X, batches, seed), types, batches) for seed in SEEDS
            ]
            cells.append("{:.2f}, {:.3f}".format(*np.mean(scores, axis=0)))
        print_row(name, *cells)


def compute_local_radii(points: np.ndarray) -> np.ndarray:
    """Return each point's root mean squared distance to its nearest neighbors."""
    distances = NearestNeighbors(n_neighbors=N_RADIUS_NEIGHBORS).fit(points).kneighbors()[0]
    return np.sqrt(np.mean(distances**2, axis=1))


def measure_density(create_model: ModelFactory, name: str, seed: int) -> list[float]:
    """Return the rank correlation of local radii, the neighbor recall and the seconds."""
    X = load_points(name, N_FITTED_ROWS)[0]
    start = time.process_time()
    embedding = create_model(seed).fit_transform(X)
    seconds = time.process_time() - start
    correlation = spearmanr(compute_local_radii(X), compute_local_radii(embedding))
    return [correlation.statistic, neighbor_recall(X, embedding), seconds]


def measure_supervision(
    create_model: ModelFactory, labeled_fraction: float, seed: int
) -> list[float]:
    """Return the 10-neighbor accuracy of transformed rows, and the seconds."""
    X, y = load_points("mnist", N_FITTED_ROWS + N_NEW_ROWS)
    fitted, new = slice(N_FITTED_ROWS), slice(N_FITTED_ROWS, None)
    is_labeled = np.arange(N_FITTED_ROWS) < labeled_fraction * N_FITTED_ROWS
    labels = np.where(is_labeled, y[fitted].astype(int), -1)
    start = time.process_time()
    model = create_model(seed).fit(X[fitted], labels)
    transformed = model.transform(X[new])
    seconds = time.process_time() - start
    classifier = KNeighborsClassifier(10)
    classifier.fit(model.embedding_[is_labeled], labels[is_labeled])
    return [classifier.score(transformed, y[new]), seconds]


def compare_models(
    measure: Callable[[ModelFactory, Any, int], list[float]],
    cases: dict[str, Any],
    peer_options: dict[str, object],
    disen_options: dict[str, object],
) -> None:
    factories: dict[str, ModelFactory] = {
        "umap-learn": partial(create_umap_learn, **peer_options)
    }
    for coupling in COUPLINGS:
        factories[f"`{coupling}`"] = partial(
            create_disen, coupling=coupling, **disen_options
        )
    print_header("data", *factories)
    for factory in factories.values():
        measure(factory, next(iter(cases.values())), 0)  # compiles umap-learn
    for title, case in cases.items():
        cells = []
        for factory in factories.values():
            *scores, seconds = np.mean([measure(factory, case, s) for s in SEEDS], axis=0)
            cells.append("".join(f"{score:.3f}, " for score in scores) + f"{seconds:.2f} s")
        print_row(title, *cells)


def report_density() -> None:
    cases = {name: name for name in ("mnist", "citeseq_cbmc")}
    compare_models(measure_density, cases, {"densmap": True}, {"density_weight": 1.0})


def report_labels() -> None:
    cases = {"mnist, all labels": 1.0, "mnist, 10% of the labels": 0.1}
    options: dict[str, object] = {"target_weight": 0.5}
    compare_models(measure_supervision, cases, options, options)


if __name__ == "__main__":
    run_sections(
        {"batches": report_batches, "density": report_density, "labels": report_labels}
    )
