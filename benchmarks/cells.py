"""Cell type annotation between protocols, and of types that the reference lacks.

Usage: python -m benchmarks.cells [protocols] [skewed] [unknown] [unknown-protocols]
       [--seeds N]

The peers get scanpy's usual input: logistic regression the log-normalized genes, and kNN
their 50 principal components, with or without Harmony. They must label every cell, so the
tables give disen's figures both with `min_confidence=0` and with "unknown" as an error.
"""

import argparse
import logging
import os
from collections.abc import Iterator
from itertools import permutations, product
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import disen

N_QUERY_CELLS, N_REFERENCE_CELLS = 1000, 1500
# A major type has at least this fraction of the cells.
MAJOR_FRACTION = 0.04
SINGLE_TYPES = ("Mono_CD14", "B", "T_CD4", "NK", "T_CD8")
PEERS = ["kNN", "Harmony, kNN", "logistic"]

type Labels = dict[str, NDArray[np.str_]]


def load_cells(name: str) -> Any:
    arrays = np.load(Path(os.environ["DISEN_DATA"], "points", f"{name}.npz"))
    cells = anndata.AnnData(arrays["X"].astype(np.float32))
    cells.obs["type"] = arrays["class_names"][arrays["y"]]
    if "batch" in arrays:
        cells.obs["batch"] = arrays["batch_names"][arrays["batch"]]
    return cells[cells.obs["type"] != "Unknown"].copy()


def run_peers(reference: Any, query: Any, seed: int) -> Labels:
    import harmonypy

    logging.getLogger("harmonypy").setLevel(logging.ERROR)
    cells, y = anndata.concat([reference, query]), np.asarray(reference.obs["type"])
    pca = PCA(50, random_state=seed)
    separate = np.vstack([pca.fit_transform(reference.X), pca.transform(query.X)])
    joint = pca.fit_transform(cells.X)
    harmony = harmonypy.run_harmony(
        joint, cells.obs, "batch", verbose=False, random_state=seed
    )
    labels = {
        name: KNeighborsClassifier(15).fit(X[: len(y)], y).predict(X[len(y) :])
        for name, X in (("kNN", separate), ("Harmony, kNN", np.asarray(harmony.Z_corr)))
    }
    logistic = LogisticRegression(max_iter=1000).fit(reference.X, y)
    return labels | {"logistic": logistic.predict(query.X)}


def run_disen(
    reference: Any, query: Any, seed: int, batch_keys: list[str | None]
) -> Labels:
    results = {}
    options = {"random_state": seed, "verbose": False}
    for batch_key in batch_keys:
        transferred, cells = query.copy(), anndata.concat([reference, query])
        cells.obs["type"] = cells.obs["type"].iloc[: len(reference)]
        disen.anndata.transfer_labels(
            reference, transferred, "type", batch_key=batch_key, **options
        )
        disen.anndata.spread_labels(cells, "type", batch_key=batch_key, **options)
        suffix = ", batch_key" if batch_key else ""
        results[f"transfer_labels{suffix}"] = transferred
        results[f"spread_labels{suffix}"] = cells[len(reference) :]
    unpooled = results["transfer_labels, pool_cells=False"] = query.copy()
    disen.anndata.transfer_labels(reference, unpooled, "type", pool_cells=False, **options)
    labels = {}
    for name, result in results.items():
        labels[name] = np.asarray(result.obs["type_predicted"]).astype(str)
        probabilities = result.obsm["type_predicted_probabilities"]
        labels[f"{name}, min_confidence=0"] = np.asarray(probabilities.idxmax(axis=1))
    return labels


def iterate_protocol_pairs() -> Iterator[tuple[Any, Any]]:
    cells = load_cells("cells_pbmc_3protocols")
    protocols = cells.obs["batch"]
    for first, second in permutations(protocols.unique(), 2):
        yield cells[protocols == first].copy(), cells[protocols == second].copy()


def score_methods(
    reference: Any, query: Any, seed: int, batch_keys: list[str | None]
) -> pd.DataFrame:
    labels = run_peers(reference, query, seed) | run_disen(
        reference, query, seed, batch_keys
    )
    is_correct = pd.DataFrame(labels).eq(np.asarray(query.obs["type"]), axis=0)
    recalls = is_correct.groupby(np.asarray(query.obs["type"])).mean()
    return 100 * pd.DataFrame(
        {"accuracy": is_correct.mean(), "macro recall": recalls.mean()}
    )


def compare_protocols(n_seeds: int) -> pd.DataFrame:
    """Average over the six ordered pairs of protocols."""
    scores = [
        score_methods(reference, query, seed, [None, "batch"])
        for seed in range(n_seeds)
        for reference, query in iterate_protocol_pairs()
    ]
    return pd.concat(scores).groupby(level=0, sort=False).mean()


def iterate_skewed_queries(n_seeds: int) -> Iterator[tuple[str, int, Any, Any]]:
    """Yield each type alone, and with a tenth of the other cells.

    Each seed takes another pair of protocols.
    """
    pairs = list(iterate_protocol_pairs())
    for seed, name in product(range(n_seeds), SINGLE_TYPES):
        reference, query = pairs[seed % len(pairs)]
        is_dominant = np.asarray(query.obs["type"] == name)
        is_sampled = np.random.default_rng(seed).random(len(query)) < 0.1
        yield f"only {name}", seed, reference, query[is_dominant].copy()
        yield f"mostly {name}", seed, reference, query[is_dominant | is_sampled].copy()


def compare_skewed_queries(n_seeds: int) -> pd.DataFrame:
    """Return accuracies, and margins over the best peer of each seed and query."""
    accuracies = pd.DataFrame(
        {
            (title, seed): score_methods(reference, query, seed, [None, "batch"])[
                "accuracy"
            ]
            for title, seed, reference, query in iterate_skewed_queries(n_seeds)
        }
    ).T
    margins = accuracies.sub(accuracies[PEERS].max(axis=1), axis=0)
    seed_means = accuracies.groupby(level=1).mean()
    seed_margins = seed_means.sub(seed_means[PEERS].max(axis=1), axis=0)
    return (
        accuracies.groupby(level=0)
        .mean()
        .T.assign(
            **{
                "mean": accuracies.mean(),
                "lowest": accuracies.min(),
                "lowest margin of a seed": seed_margins.min(),
                "lowest margin of a query": margins.min(),
                "queries 2 under": (margins < -2).sum(),
            }
        )
    )


def iterate_random_splits(n_seeds: int) -> Iterator[tuple[str, int, Any, Any]]:
    for name, seed in product(("citeseq_cbmc", "cells_pbmc_3protocols"), range(n_seeds)):
        cells = load_cells(name)
        order = np.random.default_rng(seed).permutation(len(cells))
        first, second = np.array_split(order, 2)
        yield name, seed, cells[first[:N_REFERENCE_CELLS]], cells[second[:N_QUERY_CELLS]]


def iterate_protocol_splits(n_seeds: int) -> Iterator[tuple[str, int, Any, Any]]:
    for seed, (reference, query) in product(range(n_seeds), iterate_protocol_pairs()):
        protocols = {cells.obs["batch"].iloc[0] for cells in (reference, query)}
        yield "with 5p" if "5p" in protocols else "3pv1 and 3pv2", seed, reference, query


def measure_unknown_types(splits: Iterator[tuple[str, int, Any, Any]]) -> pd.DataFrame:
    """Remove each major type from each split's reference in turn."""
    rows = []
    for name, seed, reference, query in splits:
        data_set = "cells_pbmc_3protocols" if "batch" in query.obs else name
        fractions = load_cells(data_set).obs["type"].value_counts(normalize=True)
        for cell_type in fractions.index[fractions >= MAJOR_FRACTION]:
            rest = reference[reference.obs["type"] != cell_type].copy()
            is_new = np.asarray(query.obs["type"] == cell_type)
            for call, labels in run_disen(rest, query.copy(), seed, [None]).items():
                if "min_confidence" not in call:
                    is_unknown = 100 * (labels == "unknown")
                    rates = is_unknown[is_new].mean(), is_unknown[~is_new].mean()
                    rows += [(name, call, title, *rates) for title in (cell_type, "~ mean")]
    table = pd.DataFrame(
        rows, columns=["data", "call", "type", "removed type", "other cells"]
    )
    return table.groupby(["data", "call", "type"]).mean()


SECTIONS = {
    "protocols": (compare_protocols, 3),
    "skewed": (compare_skewed_queries, 5),
    "unknown": (lambda n: measure_unknown_types(iterate_random_splits(n)), 3),
    "unknown-protocols": (lambda n: measure_unknown_types(iterate_protocol_splits(n)), 3),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=list(SECTIONS))
    parser.add_argument("--seeds", type=int)
    arguments = parser.parse_args()
    for section in arguments.sections or SECTIONS:
        function, default_seed_count = SECTIONS[section]
        table = function(arguments.seeds or default_seed_count)
        print(f"{section}\n{table.round(1).to_string()}", flush=True)
