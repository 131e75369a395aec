"""Quality and cost of the generative model and the smoother.

    python -m benchmarks.generative [SECTION ...]

Seconds are CPU time on one thread.
"""

import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import networkx as nx
import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs

from disen import CouplingSNE, GraphSmoother
from disen.coupling.model import PRESETS, PRIORS
from disen.generative import (
    OneGraphSNE,
    coupling_score,
    estimate_precision,
    layout_uncertainty,
    log_density,
    sample_prior,
    sample_rows,
)
from disen.metrics import distance_correlation, neighbor_recall
from disen.neighbors import KNNGraph

from .data import load_points
from .sections import run_sections
from .tables import print_header, print_row

POINT_SETS = {
    "coil20": (300, 1000, 1440),
    "citeseq_cbmc": (300, 1000, 3000, 8617),
    "mnist": (300, 1000, 3000, 10_000),
    "mammoth_50k": (300, 1000, 3000, 10_000),
}
PERPLEXITY_GRID = (5, 15, 30, 90)
SEEDS = range(2)


def measure_cpu_seconds[T](
    function: Callable[..., T], *arguments: object
) -> tuple[T, float]:
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def compute_recalls(X: np.ndarray, embedding: np.ndarray) -> list[float]:
    return [neighbor_recall(X, embedding, k, n_jobs=1) for k in (10, len(X) // 10)]


def format_distinct(values: list[float]) -> str:
    return ", ".join(f"{value:g}" for value in sorted(set(values)))


def report_perplexity_selection() -> None:
    """Compare `perplexity="auto"` with a grid, by the mean recall at 10 and at n/10."""
    print_header("data", "selected", "score", "best on the grid", "cost in fits")
    for name, sizes in POINT_SETS.items():
        for n_rows in sizes:
            X, scores, seconds, selected = load_points(name, n_rows)[0], {}, {}, []
            for perplexity in (*PERPLEXITY_GRID, "auto"):
                fits = [
                    measure_cpu_seconds(
                        CouplingSNE(perplexity=perplexity, random_state=seed, n_jobs=1).fit,
                        X,
                    )
                    for seed in SEEDS
                ]
                scores[perplexity] = np.mean(
                    [compute_recalls(X, fit.embedding_) for fit, _ in fits]
                )
                seconds[perplexity] = sum(duration for _, duration in fits)
                selected = [fit.perplexity_ for fit, _ in fits]
            best = max(PERPLEXITY_GRID, key=scores.get)
            print_row(
                f"{name}, {n_rows:,}",
                format_distinct(selected),
                f"{scores['auto']:.3f}",
                f"{scores[best]:.3f} at {best}",
                f"{seconds['auto'] / seconds[30]:.1f}",
            )


def report_cluster_perplexities() -> None:
    """Print the selected perplexities for five samples of 2,400 clustered points."""
    widths = (5, 10, 20, 100)
    print_header("cluster size", *(f"{width} columns" for width in widths))
    model = CouplingSNE(perplexity="auto", max_iter=1, random_state=0, n_jobs=1)
    for size in (8, 300):
        make_data = partial(make_blobs, [size] * (2400 // size))
        choices = (
            [
                model.fit(make_data(width, random_state=seed)[0]).perplexity_
                for seed in range(5)
            ]
            for width in widths
        )
        print_row(size, *map(format_distinct, choices))


def report_coupling_scores() -> None:
    """Print the `coupling_score` of each preset on 1,000 rows."""
    print_header("data", *PRESETS)
    for name in POINT_SETS:
        X, row = load_points(name, 1000)[0], []
        for coupling in PRESETS:
            models = (CouplingSNE(coupling=coupling, random_state=seed) for seed in SEEDS)
            row.append(np.mean([coupling_score(X, m.fit_transform(X)) for m in models]))
        print_row(name, *(f"{score:.3f}" for score in row))


def report_one_graph_quality() -> None:
    """Compare `OneGraphSNE` with t-SNE, averaged over 500 rows of each point set."""
    datasets = [load_points(name, 500)[0] for name in POINT_SETS]
    factories = {"t-SNE": CouplingSNE}
    for prior in PRIORS:
        coupling = (
            OneGraphSNE(prior=prior, n_sweeps=1, max_iter=1).fit(datasets[0]).coupling_
        )
        factories[f"{prior}, factorized"] = partial(
            CouplingSNE, coupling=coupling, method="exact"
        )
        factories[f"{prior}, default"] = partial(OneGraphSNE, prior=prior)
    factories["fixed_degree, a_X = a_Z = 0"] = partial(OneGraphSNE, a_X=0)
    titles = ("recall at 10", "at n/10", "distance correlation", "seconds")
    print_header("model", *titles)
    for title, make_model in factories.items():
        rows = []
        for X in datasets:
            for seed in SEEDS:
                Z, seconds = measure_cpu_seconds(
                    make_model(random_state=seed, n_jobs=1).fit_transform, X
                )
                rows.append([*compute_recalls(X, Z), distance_correlation(X, Z), seconds])
        *scores, seconds = np.mean(rows, axis=0)
        print_row(title, *(f"{score:.3f}" for score in scores), f"{seconds:.1f}")


def report_one_graph_limit() -> None:
    """Time a default fit at the maximum row count."""
    fit = OneGraphSNE(random_state=0, n_jobs=1).fit
    print_header("MNIST rows", "seconds")
    print_row("3,000", f"{measure_cpu_seconds(fit, load_points('mnist', 3000)[0])[1]:.0f}")


def report_uncertainty() -> None:
    """Evaluate three k-means clusters in embeddings of 600 points, over five samples."""
    titles = [
        f"{kind}: {statistic}"
        for statistic in ("apart", "movement")
        for kind in ("noise", "clusters")
    ]
    print_header("columns", "perplexity", *titles)
    centers = 8 * np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])[np.arange(600) % 3]
    for n_columns in (2, 10, 100):
        for perplexity in (5, 30):
            statistics = np.zeros((5, 2, 2))
            for seed, clustered in np.ndindex(5, 2):
                X = np.random.default_rng(seed).normal(size=(600, n_columns))
                X[:, :2] += clustered * centers
                model = CouplingSNE(perplexity=perplexity, random_state=seed).fit(X)
                clusters = KMeans(3, n_init=3, random_state=seed).fit_predict(
                    model.embedding_
                )
                result = layout_uncertainty(model, clusters, random_state=seed)
                statistics[seed, :, clustered] = (
                    result.apart.sum() / 6,
                    np.median(result.movement),
                )
            print_row(
                n_columns,
                perplexity,
                *(f"{x:.2f}" for x in statistics.mean(axis=0).ravel()),
            )


def make_planar_knn_graph(n_nodes: int) -> tuple[np.ndarray, sparse.csr_array]:
    """Return uniform points in the unit square, and their 10-nearest-neighbor graph."""
    rng = np.random.RandomState(0)
    points = rng.rand(n_nodes, 2)
    return points, KNNGraph(points, rng, 1).adjacency


def profile_call[T](function: Callable[[], T]) -> tuple[T, str, str]:
    """Return the result, the CPU seconds and the peak traced memory in megabytes."""
    tracemalloc.start()
    result, seconds = measure_cpu_seconds(function)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, f"{seconds:.1f}", f"{peak / 1e6:.0f}"


def report_smoother_scaling() -> None:
    """Smooth 50 plane waves with additive noise of variance 1."""
    print_header("nodes", "seconds", "peak MB", "squared error")
    for n_nodes in (25_000, 50_000, 100_000):
        (points, graph), rng = make_planar_knn_graph(n_nodes), np.random.default_rng(0)
        signal = np.sin(points @ rng.normal(scale=10, size=(2, 50)))
        X = signal + rng.normal(size=signal.shape)
        smoothed, *costs = profile_call(
            partial(GraphSmoother().fit_transform, X, graph=graph)
        )
        print_row(f"{n_nodes:,}", *costs, f"{np.mean((smoothed - signal) ** 2):.3f}")


def report_sampling_costs() -> None:
    """Print the seconds and the peak megabytes for 100,000 nodes and 10 columns."""
    graphs = {
        "a path": nx.adjacency_matrix(nx.path_graph(100_000)),
        "10 nearest neighbors in a plane": make_planar_knn_graph(100_000)[1],
        "5 random edges per node": sample_prior(100_000, "fixed_degree", 5, random_state=0),
    }
    print_header("graph", "sample_rows", "log_density", "estimate_precision")
    for title, graph in graphs.items():
        X, *sampling_cost = profile_call(partial(sample_rows, graph, 10, random_state=0))
        other_costs = [
            profile_call(partial(function, X, graph))[1:]
            for function in (log_density, estimate_precision)
        ]
        print_row(
            title,
            *(f"{seconds} s, {peak} MB" for seconds, peak in [sampling_cost, *other_costs]),
        )


if __name__ == "__main__":
    run_sections(
        {
            "perplexity": report_perplexity_selection,
            "clusters": report_cluster_perplexities,
            "couplings": report_coupling_scores,
            "one_graph": report_one_graph_quality,
            "one_graph_limit": report_one_graph_limit,
            "uncertainty": report_uncertainty,
            "smoother": report_smoother_scaling,
            "sampling": report_sampling_costs,
        }
    )
