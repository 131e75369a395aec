"""Test scores of the default estimators and of their peers, on every graph.

    python -m benchmarks.accuracy [GRAPH ...] [--methods METHOD ...] [--ablation]

Each result is appended to a file, so an interrupted run resumes. Delete the file, or pass
--rerun, after a change. A peer whose library is not installed is skipped.
"""

import argparse
import json
import time
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from disen import IPGDNClassifier, IPGDNRegressor

from . import accuracy_baselines as baselines
from .data import FEW_LABEL_GRAPHS, PLANETOID, NodeDataset, load_node_dataset
from .tables import format_mean_std, print_header, print_row

type Result = dict[str, Any]

SMALL_GRAPHS = ("aucs", "lazega", "telegram", "texas", "wisconsin", "chameleon_filtered")
REGRESSION_GRAPHS = ("county_election", "twitch_engb", "chameleon_traffic")
MANY_LABEL_GRAPHS = (
    "roman_empire",
    "roman_empire+directed",
    "amazon_ratings",
    "minesweeper",
    "tolokers",
    "squirrel_filtered+directed",
    "yelpchi+relations",
    "imdb+relations",
    "aminer+relations",
    "actor",
)
# A suffix passes the directions or the relations, to every method alike.
GRAPHS = (
    *PLANETOID,
    *FEW_LABEL_GRAPHS,
    "aucs+relations",
    "lazega+directed+relations",
    "telegram+directed",
    "texas",
    "wisconsin",
    "chameleon_filtered",
    "facebook_ego107",
    "humloc",
    *REGRESSION_GRAPHS,
    *MANY_LABEL_GRAPHS,
)
# Each peer's function, and the library that it needs.
PEERS = {
    "linear": (baselines.predict_linear, "sklearn"),
    "trees": (baselines.predict_trees, "lightgbm"),
    "GCN": (baselines.predict_gcn, "torch_geometric"),
    "GraphSAGE": (baselines.predict_graphsage, "torch"),
}
# The parameters of each variant of disen.
VARIANTS: dict[str, dict[str, Any]] = {
    "no features": {},
    "disen": {},
    "network": {"ensemble": ()},
    "no routing": {"ensemble": (), "n_routing_iter": 0},
    "no HSIC": {"ensemble": (), "hsic_weight": 0.0},
}
COMPARISON = (*PEERS, "no features", "disen")
ABLATION = ("disen", "network", "no routing", "no HSIC")


class Job(NamedTuple):
    graph: str
    split: int
    method: str


def count_splits(graph: str) -> int:
    return 5 if graph.split("+")[0] in (*SMALL_GRAPHS, *PLANETOID) else 3


def is_applicable(graph: str, method: str) -> bool:
    if method == "GCN" and graph not in (*PLANETOID, *FEW_LABEL_GRAPHS):
        return False
    return method not in PEERS or find_spec(PEERS[method][1]) is not None


def build_adjacencies(dataset: NodeDataset, is_directed: bool) -> baselines.Adjacencies:
    """Return one unweighted matrix per relation and direction, for the peers."""
    matrices = (dataset.relations or {"": dataset.graph}).values()
    if is_directed:
        return [each.sign().tocsr() for matrix in matrices for each in (matrix, matrix.T)]
    return [(matrix + matrix.T).sign().tocsr() for matrix in matrices]


def run_disen(
    dataset: NodeDataset, is_directed: bool, job: Job
) -> tuple[np.ndarray, Result]:
    """Return the predictions of a variant, and what it selected."""
    X = None if job.method == "no features" else dataset.X
    inputs = replace(dataset, X=X, graph=dataset.relations or dataset.graph)
    estimator = IPGDNRegressor if dataset.is_regression else IPGDNClassifier
    model = inputs.fit_classifier(
        estimator(directed=is_directed, random_state=job.split, **VARIANTS[job.method])
    )
    details = {
        "members": model.members_,
        "signals": model.signals_,
        "chosen": model.chosen_,
    }
    if not dataset.is_regression:
        return dataset.pad_missing_classes(model.label_distributions_), details
    lower, upper = model.predict_interval(X, graph=inputs.graph, coverage=0.9)[
        dataset.test
    ].T
    y_true = dataset.labels[dataset.test]
    details["coverage"] = 100 * np.mean((lower <= y_true) & (y_true <= upper))
    return model.transduction_, details


def run_job(job: Job) -> Result:
    name, *options = job.graph.split("+")
    dataset, is_directed = load_node_dataset(name, job.split), "directed" in options
    if "relations" not in options:
        dataset = replace(dataset, relations=None)
    adjacencies = build_adjacencies(dataset, is_directed) if job.method in PEERS else []
    start = time.perf_counter()
    if job.method in PEERS:
        predictions, details = PEERS[job.method][0](dataset, adjacencies, job.split), {}
    else:
        predictions, details = run_disen(dataset, is_directed, job)
    return job._asdict() | {
        "seconds": time.perf_counter() - start,
        "validation": dataset.compute_score(predictions, dataset.val),
        "test": dataset.compute_score(predictions, dataset.test),
        **details,
    }


class ResultFile:
    """One JSON line per job. A later line replaces an earlier one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self.results = {
            Job(*(result[key] for key in Job._fields)): result
            for result in map(json.loads, path.read_text().splitlines())
        }

    def run(self, job: Job) -> None:
        self.results[job] = run_job(job)
        with self.path.open("a") as file:
            print(json.dumps(self.results[job]), file=file)

    def get_values(self, graph: str, method: str, key: str, n_splits: int) -> list[Any]:
        jobs = (Job(graph, split, method) for split in range(n_splits))
        return [self.results[job][key] for job in jobs if key in self.results.get(job, ())]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=GRAPHS)
    parser.add_argument("--methods", nargs="*", choices=[*PEERS, *VARIANTS], help="to run")
    parser.add_argument("--ablation", action="store_true", help="of routing and HSIC")
    parser.add_argument("--splits", type=int, default=5, help="the most splits per graph")
    parser.add_argument("--score", choices=["test", "validation"], default="test")
    parser.add_argument("--rerun", action="store_true", help="ignore stored results")
    parser.add_argument("--results", type=Path, default=Path(".asv/accuracy.jsonl"))
    return parser.parse_args()


def main(options: argparse.Namespace) -> None:
    """Print the stored results of every column, after running the missing `--methods`."""
    results, columns = (
        ResultFile(options.results),
        ABLATION if options.ablation else COMPARISON,
    )
    margins, time_ratios, coverages = [], [], {}
    print_header("graph", "splits", *columns, "margin", "seconds", "labels as input")
    for graph in options.graphs:
        n_splits = min(count_splits(graph), options.splits)
        for method in columns if options.methods is None else options.methods:
            for job in (Job(graph, split, method) for split in range(n_splits)):
                if is_applicable(graph, method) and (
                    options.rerun or job not in results.results
                ):
                    results.run(job)
        scores = {m: results.get_values(graph, m, options.score, n_splits) for m in columns}
        cells = [format_mean_std(values) if values else "" for values in scores.values()]
        if not (own_scores := scores.pop("disen")):
            print_row(graph.replace("+", ", "), n_splits, *cells, "", "", "")
            continue
        # Each margin is over the splits that both methods have.
        differences = [
            np.mean([own - other for own, other in zip(own_scores, values, strict=False)])
            for values in scores.values()
            if values
        ]
        margins += [min(differences)] if differences else []
        seconds = np.mean(results.get_values(graph, "disen", "seconds", n_splits))
        peer_seconds = results.get_values(graph, "GraphSAGE", "seconds", n_splits)
        if peer_seconds and graph in MANY_LABEL_GRAPHS:
            time_ratios.append(seconds / np.mean(peer_seconds))
        if values := results.get_values(graph, "disen", "coverage", n_splits):
            coverages[graph] = format_mean_std(values)
        signals = results.get_values(graph, "disen", "signals", n_splits)
        print_row(
            graph.replace("+", ", "),
            len(own_scores),
            *cells,
            f"{margins[-1]:+.1f}" if differences else "",
            f"{seconds:.1f}",
            f"{sum('labels' in each for each in signals)} of {len(signals)}",
        )
    if margins:
        print(f"\nMean margin over the best other column: {np.mean(margins):+.1f}")
    for graph, coverage in coverages.items():
        print(f"Coverage of 90% intervals on {graph}: {coverage}")
    if time_ratios:
        ratio = np.exp(np.mean(np.log(time_ratios)))
        print(f"Time relative to GraphSAGE on {len(time_ratios)} graphs: {ratio:.2f}")


if __name__ == "__main__":
    main(parse_arguments())
