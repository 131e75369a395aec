"""Timings of every public function on synthetic inputs of two sizes, a factor of 10 apart.

python -m benchmarks.calls [SECTION ...]
"""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy import sparse

import disen
from disen import (
    CouplingSNE,
    GraphSmoother,
    IPGDNClassifier,
    IPGDNLinkPredictor,
    IPGDNRegressor,
    explain,
    generative,
    metrics,
)
from disen.coupling.model import PRESETS

from .large_data import load_mapped_dataset, write_graph
from .sections import run_sections
from .tables import print_header, print_row
from .timing import measure_median_seconds

type Calls = dict[str, Callable[[], object]]

SIZES = (4_000, 40_000)


def make_curved_clusters(n_rows: int) -> np.ndarray:
    """Sample twelve nonlinear 6-dimensional manifolds in 40 dimensions."""
    rng = np.random.default_rng(0)
    latent = (
        rng.normal(size=(n_rows, 6)) + 3 * rng.normal(size=(12, 6))[rng.choice(12, n_rows)]
    )
    rows = np.sin(latent @ rng.normal(scale=0.15, size=(6, 40)))
    return (rows + rng.normal(scale=0.02, size=rows.shape)).astype(np.float32)


def make_sparse_counts(n_rows: int) -> sparse.csr_array:
    """Sample documents of 50 words, from 20 topics of 500 words each."""
    rng = np.random.default_rng(0)
    words = 250 * rng.integers(20, size=(n_rows, 1)) + rng.integers(500, size=(n_rows, 50))
    return sparse.csr_array(
        (np.ones(words.size), (np.arange(n_rows).repeat(50), words.ravel()))
    )


def make_embedding_calls(n_rows: int, directory: Path) -> Calls:
    X, X_new = np.split(make_curved_clusters(n_rows + n_rows // 4), [n_rows])
    model = CouplingSNE(random_state=0).fit(X)
    Z, graph = model.embedding_, model.affinities_
    scorers = [
        metrics.neighbor_recall,
        metrics.false_neighbors,
        metrics.rnx_area,
        metrics.distance_correlation,
        generative.coupling_score,
    ]
    disen.save(model, directory / "layout.npz")
    return {
        f'fit, `"{name}"`': partial(CouplingSNE(coupling=name).fit, X) for name in PRESETS
    } | {
        "fit, graph only": partial(CouplingSNE().fit, None, graph=graph),
        "`transform` of n/4 rows": partial(model.transform, X_new),
        "`transform` of one row": partial(model.transform, X_new[:1]),
        **{f"`{scorer.__name__}`": partial(scorer, X, Z) for scorer in scorers},
        "`GraphSmoother`": partial(GraphSmoother().fit_transform, X),
        "`save`": partial(disen.save, model, directory / "copy.npz"),
        "`load`": partial(disen.load, directory / "layout.npz"),
    }


def make_option_calls(n_rows: int, directory: Path) -> Calls:
    X, groups = make_curved_clusters(n_rows), np.arange(n_rows) % 3
    sparse_rows = make_sparse_counts(n_rows)
    options = {
        "metric": ("cosine", "manhattan"),
        "n_components": (3,),
        "init": ("ccpca", "spectral"),
        "perplexity": ("auto",),
        "density_weight": (1,),
    }
    return {
        f"`{name}={value!r}`": partial(CouplingSNE(**{name: value}).fit, X)
        for name, values in options.items()
        for value in values
    } | {
        "`target_weight=0.5`": partial(CouplingSNE(target_weight=0.5).fit, X, groups - 1),
        "three batches": partial(CouplingSNE().fit, X, batch=groups),
        "sparse rows": partial(CouplingSNE().fit, sparse_rows),
        "sparse rows, `n_pca=50`": partial(CouplingSNE(n_pca=50).fit, sparse_rows),
    }


def make_generative_calls(n_rows: int, directory: Path) -> Calls:
    X = make_curved_clusters(n_rows)
    model = CouplingSNE(random_state=0).fit(X)
    graph = generative.sample_posterior(model, random_state=0)
    return {
        "`sample_posterior`": partial(generative.sample_posterior, model),
        "`layout_uncertainty`, 2 draws": partial(
            generative.layout_uncertainty, model, n_draws=2
        ),
        "`laplacian`": partial(generative.laplacian, graph),
        "`sample_rows`": partial(generative.sample_rows, graph, 10),
        "`log_density`": partial(generative.log_density, X, graph),
        "`estimate_precision`": partial(generative.estimate_precision, X, graph),
    }


def make_node_calls(n_nodes: int, directory: Path) -> Calls:
    """Return calls that must run in order, since the later ones use the fitted models."""
    write_graph(directory, n_nodes)
    dataset = load_mapped_dataset(directory)
    X, nodes = dataset.X, np.arange(100)
    y = dataset.mask_labels(np.arange(n_nodes // 20))
    model, regressor = IPGDNClassifier(random_state=0), IPGDNRegressor(random_state=0)
    methods = [model.predict, model.transform, model.score_samples, model.edge_factors]
    functions = [explain.explain_channels, explain.compute_importances]
    graph_calls = {
        "classifier's `fit`": partial(model.fit, X, y),
        **{f"`{method.__name__}`": partial(method, X) for method in methods},
        "`predict` of one node": partial(model.predict, X, nodes=[0]),
        "`explain_node`, one node": partial(explain.explain_node, model, X, 0),
        "`explain_node`, 100 nodes": partial(explain.explain_node, model, X, nodes),
        **{f"`{each.__name__}`": partial(each, model, X) for each in functions},
        "regressor's `fit`": partial(regressor.fit, X, np.where(y < 0, np.nan, y)),
        "`predict_interval`": partial(regressor.predict_interval, X),
    }
    return {
        name: partial(call, graph=dataset.graph) for name, call in graph_calls.items()
    } | {
        "`cluster_embedding`": lambda: metrics.cluster_embedding(
            model.embedding_, dataset.labels
        ),
        "`save`": partial(disen.save, model, directory / "model.npz"),
        "`load`": partial(disen.load, directory / "model.npz"),
    }


def make_link_calls(n_nodes: int, directory: Path) -> Calls:
    write_graph(directory, n_nodes, bandwidth=500)
    dataset, model = load_mapped_dataset(directory), IPGDNLinkPredictor(random_state=0)
    pairs = np.random.default_rng(0).integers(n_nodes, size=(n_nodes, 2))
    return {
        "`fit`": partial(model.fit, dataset.X, graph=dataset.graph),
        "`score_edges` of n pairs": partial(model.score_edges, pairs),
        "`recommend_edges`, one node": partial(model.recommend_edges, [0]),
        "`recommend_edges`, all nodes": model.recommend_edges,
    }


def report_scaling(title: str, make_calls: Callable[[int, Path], Calls]) -> None:
    seconds = []
    for size in SIZES:
        with TemporaryDirectory() as directory:
            seconds.append(measure_median_seconds(make_calls(size, Path(directory)), 1))
    print_header(title, *(f"{size:,}" for size in SIZES), "ratio")
    for name, small_seconds in seconds[0].items():
        large_seconds = seconds[1][name]
        print_row(
            name,
            f"{small_seconds:.2g}",
            f"{large_seconds:.2g}",
            f"{large_seconds / small_seconds:.0f}",
        )


def report_embedding_calls() -> None:
    report_scaling("seconds, by rows", make_embedding_calls)


def report_node_calls() -> None:
    report_scaling("seconds, by nodes", make_node_calls)


def report_link_calls() -> None:
    report_scaling("seconds, by nodes", make_link_calls)


def report_import_times() -> None:
    run = partial(subprocess.run, check=True)
    modules = ("disen", "sklearn.manifold")
    calls = {
        name: partial(run, [sys.executable, "-c", f"import {name}"]) for name in modules
    }
    for name, seconds in measure_median_seconds(calls, 5).items():
        print(f"import {name}: {seconds:.2f} s")


if __name__ == "__main__":
    run_sections(
        {
            "layouts": report_embedding_calls,
            "layout_options": partial(
                report_scaling, "seconds, by rows", make_option_calls
            ),
            "generative": partial(
                report_scaling, "seconds, by rows", make_generative_calls
            ),
            "nodes": report_node_calls,
            "links": report_link_calls,
            "imports": report_import_times,
        }
    )
