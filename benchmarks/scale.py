"""Time and memory at millions of nodes and rows.

    python -m benchmarks.scale [SECTION ...]

Each measurement runs in a fresh process, whose peak memory includes the pages of the
memory-mapped input. The generated files, 5 GB in all, are cached in .asv/scale.
"""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from disen import IPGDNClassifier, cluster
from disen._utils.threads import get_thread_count
from disen.metrics import neighbor_recall

from .data import NodeDataset, load_node_dataset
from .embedding_baselines import METHODS
from .large_data import (
    load_mapped_dataset,
    make_block_model,
    make_interpolated_digits,
    write_graph,
)
from .sections import run_sections
from .tables import format_mean_std, print_header, print_row

CACHE_DIRECTORY = Path(".asv/scale")

# Seconds, peak memory in GiB, and accuracy or recall.
type Metrics = tuple[float, float, float]


def get_peak_memory_gib() -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 2**20


def run_in_subprocess[T](function: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def prepare_graph_directory(n_nodes: int, bandwidth: int | None = None) -> Path:
    directory = CACHE_DIRECTORY / f"graph-{n_nodes}-{bandwidth}"
    if not (directory / "X.npy").exists():
        run_in_subprocess(write_graph, directory, n_nodes, bandwidth)
    return directory


def measure_classifier(directory: Path) -> Metrics:
    return measure_fit(load_mapped_dataset(directory))


def measure_fit(dataset: NodeDataset) -> Metrics:
    model, start = IPGDNClassifier(random_state=0), time.perf_counter()
    dataset.fit_classifier(model)
    seconds = time.perf_counter() - start
    peak, probabilities = get_peak_memory_gib(), model.label_distributions_
    score = dataset.compute_score(dataset.pad_missing_classes(probabilities), dataset.test)
    return seconds, peak, score


def measure_graphsage(directory: Path, seconds: float) -> Metrics:
    from .torch_baselines import fit_graphsage

    dataset, start = load_mapped_dataset(directory), time.perf_counter()
    scores = fit_graphsage(dataset, seconds)
    return (
        time.perf_counter() - start,
        get_peak_memory_gib(),
        dataset.compute_score(scores, dataset.test),
    )


def print_run(title: str, size: int, metrics: Metrics, precision: int = 1) -> None:
    seconds, peak, score = metrics
    print_row(title, f"{size:,}", f"{seconds:.1f}", f"{peak:.1f}", f"{score:.{precision}f}")


def report_graphs() -> None:
    print_header("model", "nodes", "seconds", "GiB", "accuracy")
    for n_nodes in (100_000, 1_000_000):
        directory = prepare_graph_directory(n_nodes)
        disen_metrics = run_in_subprocess(measure_classifier, directory)
        print_run("disen", n_nodes, disen_metrics)
    for title, seconds in [
        ("GraphSAGE", 0),
        ("GraphSAGE, for longer", 3 * disen_metrics[0]),
    ]:
        print_run(title, n_nodes, run_in_subprocess(measure_graphsage, directory, seconds))
    dataset = load_mapped_dataset(directory)
    logistic_regression = LogisticRegression().fit(
        dataset.X[dataset.train], dataset.labels[dataset.train]
    )
    accuracy = 100 * logistic_regression.score(
        dataset.X[dataset.test], dataset.labels[dataset.test]
    )
    print_row("features only", f"{n_nodes:,}", "", "", f"{accuracy:.1f}")


def report_largest_graph() -> None:
    print_run(
        "disen",
        10**7,
        run_in_subprocess(measure_classifier, prepare_graph_directory(10**7)),
    )


def measure_block_model(n_nodes: int, n_classes: int, mean_degree: int) -> Metrics:
    return measure_fit(make_block_model(n_nodes, n_classes, mean_degree))


def report_growth() -> None:
    print_header("classes, mean degree", "nodes", "seconds", "GiB", "accuracy")
    for n_classes, mean_degree in [(10, 10), (100, 10), (1000, 10), (10, 100), (10, 1000)]:
        metrics = run_in_subprocess(measure_block_model, 10_000, n_classes, mean_degree)
        print_run(f"{n_classes:,} and {mean_degree:,}", 10_000, metrics)


def report_batch_sizes() -> None:
    sizes = (None, 512, 128)
    print_header("accuracy by batch_size", *sizes)
    for name in ("pubmed", "coauthor_cs"):
        scores = np.zeros((len(sizes), 5))
        for row, seed in np.ndindex(scores.shape):
            dataset = load_node_dataset(name, seed)
            model = IPGDNClassifier(batch_size=sizes[row], random_state=seed)
            dataset.fit_classifier(model)
            scores[row, seed] = dataset.compute_score(
                model.label_distributions_, dataset.test
            )
        print_row(name, *map(format_mean_std, scores))


def report_workers() -> None:
    from distributed import Client

    dataset = load_mapped_dataset(prepare_graph_directory(1_000_000, bandwidth=2000))
    y, y_val = dataset.mask_labels(dataset.train), dataset.mask_labels(dataset.val)
    print_header("workers", "seconds", "GiB per worker", "accuracy")
    for n_workers in (1, 2, 4):
        with Client(
            n_workers=n_workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
        ) as client:
            start, model = time.perf_counter(), IPGDNClassifier(random_state=0)
            cluster.fit(
                model, dataset.X, y, graph=dataset.graph, y_val=y_val, client=client
            )
            seconds = time.perf_counter() - start
            peak = max(client.run(get_peak_memory_gib).values())
        accuracy = dataset.compute_score(model.label_distributions_, dataset.test)
        print_row(n_workers, f"{seconds:.0f}", f"{peak:.2f}", f"{accuracy:.1f}")


def measure_embedding(method: str, path: Path) -> Metrics:
    X = np.load(path)
    METHODS[method](X[:500], 0, get_thread_count(None))
    start = time.perf_counter()
    embedding = METHODS[method](X, 0, get_thread_count(None))
    return time.perf_counter() - start, get_peak_memory_gib(), neighbor_recall(X, embedding)


def prepare_points_file(n_rows: int) -> Path:
    path = CACHE_DIRECTORY / f"points-{n_rows}.npy"
    if not path.exists():
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        np.save(path, make_interpolated_digits(n_rows))
    return path


def report_embeddings() -> None:
    print_header("t-SNE", "rows", "seconds", "GiB", "recall")
    for size in (100_000, 1_000_000):
        print_run(
            "disen",
            size,
            run_in_subprocess(measure_embedding, "disen tsne", prepare_points_file(size)),
            3,
        )


def report_baseline_embedding() -> None:
    """Measure the baseline that is fastest at 70,000 rows."""
    metrics = run_in_subprocess(
        measure_embedding, "tsne-h2pack", prepare_points_file(1_000_000)
    )
    print_run("tsne-h2pack", 1_000_000, metrics, 3)


if __name__ == "__main__":
    run_sections(
        {
            "graphs": report_graphs,
            "largest_graph": report_largest_graph,
            "growth": report_growth,
            "sampling": report_batch_sizes,
            "workers": report_workers,
            "points": report_embeddings,
            "peer_points": report_baseline_embedding,
        }
    )
