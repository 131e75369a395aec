"""Reproduction of the IPGDN paper's tables and figures.

    python -m benchmarks.paper [SECTION ...]

Tables go to standard output and figures to docs/images. Finished fits and tuning
trials are cached in .asv/paper, so a run can be resumed; delete it to recompute them.
Test labels are used only for reporting.
"""

from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from joblib import Memory, Parallel, delayed
from sklearn.metrics import f1_score

from disen import CouplingSNE, IPGDNClassifier
from disen.metrics import calibration_error, cluster_embedding
from disen.model_selection import tune
from disen.plot import plot_layout

from .data import IMAGE_DIRECTORY, PLANETOID, NodeDataset, load_node_dataset
from .sections import run_sections
from .tables import format_mean_std, print_header, print_row

type Params = dict[str, object]

CACHE_DIRECTORY = Path(".asv/paper")
N_SEEDS = 5
# An epoch on Pubmed costs ten times one on the other graphs.
N_TRIALS = {"cora": 20, "citeseer": 20, "pubmed": 6}
CLUSTERING_METRICS = ("accuracy", "nmi", "ari", "precision", "f1")
GCN_PARAMS = IPGDNClassifier.gcn().get_params()
cache_on_disk = Memory(CACHE_DIRECTORY, verbose=0).cache


def fit_with_seed(
    dataset: NodeDataset, params: Params, seed: int, use_validation: bool = True
) -> IPGDNClassifier:
    model = IPGDNClassifier(**params | {"ensemble": (), "random_state": seed, "n_jobs": 1})
    return dataset.fit_classifier(model, use_validation)


@cache_on_disk
def compute_metrics(
    name: str, params: Params, seed: int, use_validation: bool
) -> dict[str, float | Params]:
    dataset = load_node_dataset(name)
    model = fit_with_seed(dataset, params, seed, use_validation)
    y_true, is_labeled = dataset.labels[dataset.test], dataset.labels >= 0
    clusters = cluster_embedding(
        model.embedding_[is_labeled],
        dataset.labels[is_labeled],
        n_runs=3,
        random_state=seed,
    )
    head = model.model_.head
    head = replace(head, calibration=replace(head.calibration, offsets=()))
    model.model_ = replace(model.model_, head=head)
    without_offsets = model.predict_proba(dataset.X, graph=dataset.graph)
    return {f"cluster {key}": 100 * value for key, value in clusters.items()} | {
        "accuracy": dataset.compute_score(model.label_distributions_, dataset.test),
        "accuracy without offsets": dataset.compute_score(without_offsets, dataset.test),
        "f1": 100 * f1_score(y_true, model.transduction_[dataset.test], average="macro"),
        "calibration": calibration_error(y_true, model.label_distributions_[dataset.test]),
        "config": model.chosen_,
    }


def collect_metric(
    key: str, name: str, params: Params, use_validation: bool = True
) -> list[float | Params]:
    runs = Parallel(-1)(
        delayed(compute_metrics)(name, params, seed, use_validation)
        for seed in range(N_SEEDS)
    )
    return [run[key] for run in runs]


@cache_on_disk
def tune_params(name: str) -> Params:
    dataset = load_node_dataset(name)
    best, _ = tune(
        IPGDNClassifier.paper(n_jobs=1),
        dataset.X,
        dataset.mask_labels(dataset.train),
        graph=dataset.graph,
        y_val=dataset.mask_labels(dataset.val),
        n_trials=N_TRIALS[name],
        n_seeds=2,
        path=CACHE_DIRECTORY / f"{name}.log",
        random_state=1000,  # disjoint from the reported seeds
        verbose=0,
    )
    return best.get_params()


def get_method_params(name: str) -> dict[str, Params]:
    return {
        "`gcn()`": GCN_PARAMS,
        "`paper()`, tuned, without HSIC": tune_params(name) | {"hsic_weight": 0},
        "`paper()`, tuned": tune_params(name),
        "defaults": {},
    }


def report_defaults() -> None:
    print_header("defaults", *PLANETOID)
    for title, use_validation in [("with `y_val`", True), ("without `y_val`", False)]:
        runs = (
            collect_metric("accuracy", name, {}, use_validation=use_validation)
            for name in PLANETOID
        )
        print_row(f"accuracy {title}", *map(format_mean_std, runs))
        errors = (
            collect_metric("calibration", name, {}, use_validation=use_validation)
            for name in PLANETOID
        )
        print_row(f"calibration error {title}", *(f"{np.mean(e):.3f}" for e in errors))
    runs = (collect_metric("accuracy without offsets", name, {}) for name in PLANETOID)
    print_row(
        "accuracy with `y_val`, without the class offsets", *map(format_mean_std, runs)
    )
    inductive = Parallel(-1)(
        delayed(compute_inductive_accuracy)(seed) for seed in range(N_SEEDS)
    )
    print_row("accuracy with the test nodes unseen", format_mean_std(inductive), "", "")


@cache_on_disk
def compute_inductive_accuracy(seed: int) -> float:
    dataset = load_node_dataset("cora")
    kept = np.setdiff1d(np.arange(len(dataset.labels)), dataset.test)
    model = IPGDNClassifier(ensemble=(), random_state=seed, n_jobs=1).fit(
        dataset.X[kept],
        dataset.mask_labels(dataset.train)[kept],
        graph=dataset.graph[kept][:, kept],
        y_val=dataset.mask_labels(dataset.val)[kept],
    )
    return dataset.compute_score(
        model.predict_proba(dataset.X, graph=dataset.graph), dataset.test
    )


def report_classification() -> None:
    Parallel(-1)(delayed(tune_params)(name) for name in reversed(PLANETOID))
    print_header("accuracy (macro F1)", *PLANETOID)
    for method in get_method_params("cora"):
        cells = [
            [
                collect_metric(key, name, get_method_params(name)[method])
                for key in ("accuracy", "f1")
            ]
            for name in PLANETOID
        ]
        print_row(method, *(f"{format_mean_std(a)} ({np.mean(f):.1f})" for a, f in cells))


def report_clustering() -> None:
    print_header("graph", "model", *CLUSTERING_METRICS)
    for name in PLANETOID:
        for method in ("`gcn()`", "`paper()`, tuned", "defaults"):
            runs = (
                collect_metric(f"cluster {key}", name, get_method_params(name)[method])
                for key in CLUSTERING_METRICS
            )
            print_row(name, method, *map(format_mean_std, runs))


def get_modal_config(name: str) -> Params:
    """Return the most often selected configuration, as the fixed base of ablations."""
    configs = collect_metric("config", name, {})
    return max(configs, key=configs.count)


def report_ablations() -> None:
    print_header("accuracy", *PLANETOID)
    for title, overrides in [
        ("the selected configuration", {}),
        ("routing off", {"n_routing_iter": 0}),
        ("HSIC off", {"hsic_weight": 0}),
        ("consistency off", {"consistency_weight": 0}),
        ("graph prior off", {"graph_prior": 0}),
    ]:
        runs = (
            collect_metric("accuracy", name, get_modal_config(name) | overrides)
            for name in PLANETOID
        )
        print_row(title, *map(format_mean_std, runs))


def plot_figures() -> None:
    dataset = load_node_dataset("cora")
    variants = {
        "GCN": GCN_PARAMS,
        "paper(), tuned": tune_params("cora"),
        "defaults": {},
    }
    models = {
        title: fit_with_seed(dataset, params, 0) for title, params in variants.items()
    }
    figure, axes = plt.subplots(1, 3, figsize=(12, 4), layout="constrained")
    for ax, (title, model) in zip(axes, models.items(), strict=True):
        embedding = CouplingSNE(random_state=0).fit_transform(model.embedding_)
        plot_layout(embedding, dataset.labels, ax=ax, title=title, legend=False)
    figure.savefig(IMAGE_DIRECTORY / "cora-embeddings.png", dpi=80)

    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    for title, params, weights in [
        ("paper(), tuned", tune_params("cora"), [1e-6, 1e-5, 1e-3, 0.1, 10, 1000]),
        ("defaults", get_modal_config("cora"), [1e-3, 0.01, 0.1, 1, 10]),
    ]:
        runs = [
            collect_metric("accuracy", "cora", params | {"hsic_weight": w}) for w in weights
        ]
        left.errorbar(weights, np.mean(runs, axis=1), np.std(runs, axis=1), label=title)
        right.plot(100 * np.array(models[title].history_["val_accuracy"]), label=title)
    left.set(xscale="log", xlabel="hsic_weight", ylabel="test accuracy on Cora, %")
    right.set(xlabel="epoch", ylabel="validation accuracy on Cora, %")
    right.legend()
    figure.savefig(IMAGE_DIRECTORY / "cora-curves.png", dpi=80)


if __name__ == "__main__":
    run_sections(
        {
            "defaults": report_defaults,
            "classification": report_classification,
            "clustering": report_clustering,
            "ablations": report_ablations,
            "figures": plot_figures,
        }
    )
