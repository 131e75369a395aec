"""End-to-end embedding times, compared with the fastest baseline.

    python -m benchmarks.layout_speed [SECTION ...]

A section is a coupling and an input, such as tsne-2500 or umap-mammoth_50k. Each method has
its own process, and they take turns. Every baseline runs once, and those that could be the
fastest twice more.
"""

import atexit
import time
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from itertools import product
from statistics import median

import numpy as np
from sklearn.preprocessing import normalize

from disen import _core
from disen._utils.threads import get_thread_count
from disen.coupling.model import PRESETS
from disen.coupling.objective import build_tree_backend, to_padded_embedding
from disen.metrics import distance_correlation, neighbor_recall

from .data import Features, load_node_dataset, load_points
from .embedding_baselines import METHODS
from .embedding_process import EmbeddingProcess
from .sections import run_sections
from .tables import print_header, print_row
from .timing import measure_thread_seconds, occupy_core

SIZES = (2_500, 10_000, 70_000)
# No parameter was tuned on these.
HELD_OUT = ("citeseq_cbmc", "mammoth_50k")
N_RUNS = 3
# A baseline is not repeated if its first run takes this many times the fastest one's.
MAX_REPEATED_SLOWDOWN = 1.5
TSNE_3D_BASELINES = ["scikit-learn-intelex", "tsne-h2pack"]
TSNE_BASELINES = [*TSNE_3D_BASELINES, "manifolds-rs t-SNE, qd", "manifolds-rs t-SNE, FFT"]
UMAP_BASELINES = [
    "umap-learn, next pipeline",
    "manifolds-rs UMAP",
    "manifolds-rs UMAP, IVF",
]
# At 50,000 rows and more, this one would add minutes. It is never the fastest.
SLOW_BASELINE = "manifolds-rs t-SNE, qd"
HEADER = (
    "data",
    "fastest baseline",
    "baseline, s",
    "disen, s",
    "speedup",
    "recall: disen, best baseline",
    "rank correlation: disen, fastest",
    "other baselines, s",
)


@cache
def get_process(method: str) -> EmbeddingProcess:
    process = EmbeddingProcess(method)
    atexit.register(process.close)
    return process


@cache
def print_header_once() -> None:
    print_header(*HEADER)


def compare_methods(
    title: str,
    load: Callable[[], Features],
    disen_method: str,
    baselines: list[str],
    **options: object,
) -> None:
    """Print a row of `HEADER`. Each score is a mean over the method's runs."""
    X, n_jobs = load(), get_thread_count(None)
    seconds, embeddings = defaultdict(list), defaultdict(list)
    if X.shape[0] >= 50_000:
        baselines = [name for name in baselines if name != SLOW_BASELINE]
    for method in (disen_method, *baselines):
        # umap-learn compiles other functions for other row counts.
        rows = X if "umap-learn" in method else X[:300]
        get_process(method).measure_call(rows, 0, n_jobs, **options)
    repeated = baselines
    for seed in range(N_RUNS):
        for method in (disen_method, *repeated):
            duration, Z = get_process(method).measure_call(X, seed, n_jobs, **options)
            seconds[method].append(duration)
            embeddings[method].append(Z)
        limit = MAX_REPEATED_SLOWDOWN * min(seconds[name][0] for name in baselines)
        repeated = [name for name in baselines if seconds[name][0] <= limit]
    medians = {name: median(durations) for name, durations in seconds.items()}
    recalls, correlations = (
        {name: np.mean([score(X, Z) for Z in runs]) for name, runs in embeddings.items()}
        for score in (neighbor_recall, distance_correlation)
    )
    fastest = min(repeated, key=medians.__getitem__)
    print_header_once()
    print_row(
        f"{title}, {X.shape[0]:,}",
        fastest,
        f"{medians[fastest]:.2f}",
        f"{medians[disen_method]:.2f}",
        f"{medians[fastest] / medians[disen_method]:.1f}",
        f"{recalls[disen_method]:.3f}, {max(recalls[name] for name in baselines):.3f}",
        f"{correlations[disen_method]:.3f}, {correlations[fastest]:.3f}",
        "; ".join(f"{name} {medians[name]:.1f}" for name in baselines if name != fastest),
    )


def load_rows(name: str, n_rows: int | None, n_components: int | None = 50) -> Features:
    return load_points(name, n_rows, n_components)[0]


def load_sparse_rows() -> Features:
    X = load_node_dataset("pubmed").X
    return normalize(X[np.random.default_rng(0).permutation(2500)])


def list_comparisons() -> dict[str, Callable[[], None]]:
    inputs = {str(size): ("mnist", size) for size in SIZES}
    inputs |= {name: (name, None) for name in HELD_OUT}
    baselines = {"tsne": TSNE_BASELINES, "umap": UMAP_BASELINES, "sne": ["disen tsne"]}
    comparisons = {
        f"{coupling}-{key}": partial(
            compare_methods,
            f"{coupling}, {name}",
            partial(load_rows, name, n_rows),
            f"disen {coupling}",
            baselines[coupling],
        )
        for coupling in baselines
        for key, (name, n_rows) in inputs.items()
    }
    for key, load, methods, options in [
        ("784_columns", partial(load_rows, "mnist", 5000, None), TSNE_BASELINES, {}),
        ("sparse", load_sparse_rows, ["scikit-learn-intelex"], {}),
        ("3d", partial(load_rows, "mnist", 2500), TSNE_3D_BASELINES, {"n_components": 3}),
    ]:
        comparisons[f"tsne-{key}"] = partial(
            compare_methods, f"tsne, {key}", load, "disen tsne", methods, **options
        )
    return comparisons


def sum_all_pairs(X: Features, n_jobs: int) -> None:
    """Run one parallel loop that fits in the cache, and has no serial part."""
    points, kernel = (
        to_padded_embedding(X[:, :2]),
        PRESETS["tsne"].build_embedding_kernel(2, 1, 1),
    )
    backend = build_tree_backend(len(points), 2, kernel, 0, n_jobs)
    backend.compute_forces(points, _core.zeros(len(points)), _core.zeros(*points.shape))


def measure_seconds(call: Callable[[int], object], n_jobs: int) -> tuple[float, float]:
    """Return the wall time and the CPU time."""
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    call(n_jobs)
    return time.perf_counter() - wall_start, time.process_time() - cpu_start


def report_thread_speedups() -> None:
    """Print the speedup, and the fraction of the work during which one core is idle."""
    X = load_rows("mnist", 70_000)
    calls = {name: partial(METHODS[name], X, 0) for name in ("disen tsne", "disen umap")}
    calls["one parallel loop"] = partial(sum_all_pairs, X)
    runs = [
        [[measure_seconds(call, n_jobs) for n_jobs in (1, 2)] for call in calls.values()]
        for _ in range(5)
    ]
    print_header("70,000 rows", "one thread, s", "two, s", "speedup", "serial fraction")
    for name, seconds in zip(calls, np.swapaxes(runs, 0, 1), strict=True):
        serial, parallel = np.median(seconds[:, :, 0], axis=0)
        fraction = np.median(2 * seconds[:, 1, 0] / seconds[:, 1, 1] - 1)
        values = serial, parallel, serial / parallel
        print_row(name, *(f"{value:.2f}" for value in values), f"{fraction:.3f}")


def report_busy_core() -> None:
    """Compare two threads with one, while another process occupies one of two cores."""
    print_header("method", "rows", "one thread, s", "two, s", "ratio")
    with occupy_core():
        for method, n_rows in product(("disen tsne", "disen umap"), SIZES):
            fit = partial(METHODS[method], load_rows("mnist", n_rows), 0)
            serial, parallel = measure_thread_seconds(fit, 5)
            values = serial, parallel, parallel / serial
            print_row(method, f"{n_rows:,}", *(f"{value:.2f}" for value in values))


if __name__ == "__main__":
    run_sections(
        list_comparisons()
        | {"threads": report_thread_speedups, "busy_core": report_busy_core}
    )
