"""The accuracy, the fidelity and the cost of `explain_node`.

python -m benchmarks.explanations planted
python -m benchmarks.explanations cora yelpchi
"""

import sys
import time
import timeit
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from disen import IPGDNClassifier, IPGDNRegressor
from disen.explain import NodeReport, explain_node
from disen.ipgdn import prepare_data
from disen.prediction_analysis import find_rare_class

from .data import get_data_directory, load_node_dataset

N_TIMED_NODES, N_REMOVED = 1000, 3
# One prediction removes the reasons of this fraction of the nodes, so that few interact.
BATCH_FRACTION = 0.005
N_FIDELITY_NODES = 200


class PlantedDataset(NamedTuple):
    """A node's value is the "signal" of its one "cause" neighbor, which `causes` names."""

    X: pd.DataFrame
    edges: pd.DataFrame
    values: pd.Series
    causes: pd.Series

    def compute_hit_rates(self, nodes: pd.Index, reports: list[NodeReport]) -> list[float]:
        """Return how often the top feature, neighbor and relation are the planted ones."""
        hits = [
            (
                report.features[:1] == ["signal"],
                report.neighbors[:1].tolist() == [self.causes[node]],
                report.relations[:1] == ["cause"],
            )
            for node, report in zip(nodes, reports, strict=True)
        ]
        return np.mean(hits, axis=0).tolist()


def make_planted_dataset(n_nodes: int, seed: int) -> PlantedDataset:
    """Return a directed graph with one causal and four noise edges into each node."""
    rng = np.random.default_rng(seed)
    ids = pd.Index([f"n{index}" for index in range(n_nodes)])
    X = pd.DataFrame(rng.normal(size=(n_nodes, 7)), ids).add_prefix("noise")
    X.insert(3, "signal", rng.choice([-1, 1], n_nodes) * rng.uniform(0.5, 1.5, n_nodes))
    targets = np.tile(np.arange(n_nodes), 5)
    sources = (targets + rng.integers(1, n_nodes, len(targets))) % n_nodes
    relations = np.repeat(["cause", "chat", "chat", "trade", "trade"], n_nodes)
    edges = pd.DataFrame(
        {"source": ids[sources], "target": ids[targets], "relation": relations}
    )
    causes = pd.Series(ids[sources[:n_nodes]], ids)
    return PlantedDataset(X, edges, X["signal"][causes].set_axis(ids), causes)


def report_planted_hit_rates(n_seeds: int = 2) -> None:
    """Print the hit rates of default models, on 500 unlabeled nodes of 2,000."""
    for estimator in IPGDNClassifier, IPGDNRegressor:
        rates = []
        for seed in range(n_seeds):
            planted, is_labeled = make_planted_dataset(2000, seed), np.arange(2000) < 1500
            y = planted.values.where(is_labeled)
            if estimator is IPGDNClassifier:
                y = (y > 0).astype(int).where(is_labeled, -1)
            model = estimator(directed=True, random_state=seed)
            model.fit(planted.X, y, graph=planted.edges)
            nodes = planted.X.index[~is_labeled]
            reports = explain_node(model, planted.X, nodes, graph=planted.edges)
            rates.append(planted.compute_hit_rates(nodes, reports))
        feature, neighbor, relation = np.mean(rates, axis=0)
        print(f"{estimator.__name__}: {feature=:.1%} {neighbor=:.1%} {relation=:.1%}")


def load_edges(name: str, adjacency: sparse.csr_array) -> pd.DataFrame:
    """Return the edges of a data set, with their relations if it has any."""
    with np.load(get_data_directory() / "graphs" / f"{name}.npz") as file:
        if "edge_type" in file:
            keys = {
                "source": "edge_source",
                "target": "edge_target",
                "relation": "edge_type",
            }
            return pd.DataFrame({column: file[key] for column, key in keys.items()})
    sources, targets = sparse.triu(adjacency).coords
    return pd.DataFrame({"source": sources, "target": targets})


class Removal(NamedTuple):
    """The edges of `node` to `neighbors` or of `relation`, and the `features` of `rows`."""

    node: int
    neighbors: np.ndarray
    rows: np.ndarray
    features: np.ndarray
    relation: int | None = None


def choose_removals(
    node: int, report: NodeReport, X: np.ndarray, adjacency: sparse.csr_array
) -> dict[str, Removal]:
    """Return the top supporting reasons of each kind, and as many others at random.

    The others are neighbors too, and features that the same rows have. Features are removed
    from the node and from its top neighbors.
    """
    rng, empty = np.random.default_rng(node), np.arange(0)
    all_neighbors = adjacency[[node]].indices
    neighbors = report.neighbors[: min(N_REMOVED, len(all_neighbors) // 2)]
    rows = np.append(node, report.neighbors[:N_REMOVED])
    features = np.array(report.features, int)[report.feature_effects > 0][:N_REMOVED]

    def sample_others(candidates: np.ndarray, named: np.ndarray) -> np.ndarray:
        return rng.permutation(np.setdiff1d(candidates, named))[: len(named)]

    other_features = sample_others(np.flatnonzero(X[rows].any(axis=0)), features)
    relations: list[int | None] = [None, None]
    if len(report.relations) > 1 and report.relation_effects[0] > 0:
        relations = [report.relations[0], rng.choice(report.relations[1:])]
    return {
        "named neighbors": Removal(node, neighbors, rows, empty),
        "other neighbors": Removal(
            node, sample_others(all_neighbors, neighbors), rows, empty
        ),
        "named features": Removal(node, empty, rows, features),
        "other features": Removal(node, empty, rows, other_features),
        "named relation": Removal(node, empty, rows, empty, relations[0]),
        "other relation": Removal(node, empty, rows, empty, relations[1]),
    }


def predict_without(
    model: IPGDNClassifier, X: np.ndarray, edges: pd.DataFrame, removals: list[Removal]
) -> np.ndarray:
    """Return the probabilities of the removals' nodes, by editing the model's input."""
    X, medians, keys = X.copy(), np.median(X, axis=0), []
    removed_relations = np.full(len(X), -1)
    for node, neighbors, rows, features, relation in removals:
        X[np.ix_(rows, features)] = medians[features]
        keys += [node * len(X) + neighbors, neighbors * len(X) + node]
        removed_relations[node] = -1 if relation is None else relation
    endpoints = edges[["source", "target"]].to_numpy(np.int64).T
    is_removed = np.isin(endpoints[0] * len(X) + endpoints[1], np.concatenate(keys))
    if "relation" in edges:
        is_removed |= (removed_relations[endpoints] == edges["relation"].to_numpy()).any(
            axis=0
        )
    graph = edges[~is_removed]
    return model.predict_proba(X, graph=graph)[[removal.node for removal in removals]]


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    return min(timeit.repeat(function, timer=time.process_time, repeat=2, number=1))


def report_fidelity_and_cost(name: str, model: IPGDNClassifier | None = None) -> None:
    """Print the CPU cost of 1,000 explanations, and the effect of removing reasons."""
    dataset = load_node_dataset(name)
    X, edges = dataset.X.toarray(), load_edges(name, dataset.graph)
    if model is None:
        y, y_val = map(dataset.mask_labels, (dataset.train, dataset.val))
        model = IPGDNClassifier(random_state=0).fit(X, y, graph=edges, y_val=y_val)
    nodes = np.random.default_rng(0).permutation(dataset.test)[:N_TIMED_NODES]
    input_seconds = measure_cpu_seconds(lambda: prepare_data(model, X, edges))
    prediction_seconds = measure_cpu_seconds(lambda: model.predict_proba(X, graph=edges))
    start = time.process_time()
    reports = explain_node(model, X, nodes, graph=edges)
    seconds = time.process_time() - start
    net_ratio = (seconds - input_seconds) / (prediction_seconds - input_seconds)
    print(
        f"{name}: {len(nodes):,} nodes in {seconds:.1f} CPU seconds, or "
        f"{seconds / prediction_seconds:.1f} predictions of {prediction_seconds:.2f} s; "
        f"{net_ratio:.1f} without the input's conversion; members {model.members_}"
    )
    pairs = list(zip(nodes.tolist(), reports, strict=True))
    samples = {"any class": pairs[:N_FIDELITY_NODES]}
    if (rare_class := find_rare_class(dataset.labels[dataset.train])) is not None:
        samples["the rare class"] = [pair for pair in pairs if pair[1].label == rare_class]
    for title, sample in samples.items():
        print(f"  {len(sample)} nodes that are predicted as {title}")
        print_probability_drops(model, X, edges, dataset.graph, sample)


def print_probability_drops(
    model: IPGDNClassifier,
    X: np.ndarray,
    edges: pd.DataFrame,
    adjacency: sparse.csr_array,
    pairs: list[tuple[int, NodeReport]],
) -> None:
    removals = [choose_removals(node, report, X, adjacency) for node, report in pairs]
    batch_size = int(BATCH_FRACTION * len(X))
    for kind in removals[0]:
        if kind.endswith("relation") and "relation" not in edges:
            continue
        selected = [each[kind] for each in removals]
        probabilities = np.vstack(
            [
                predict_without(model, X, edges, selected[start : start + batch_size])
                for start in range(0, len(selected), batch_size)
            ]
        )
        drops = [
            report.probability - row[report.label]
            for (_, report), row in zip(pairs, probabilities, strict=True)
        ]
        print(
            f"    without the {kind}, the probability falls by {np.mean(drops):.4f}, and "
            f"changes by {np.mean(np.abs(drops)):.4f}"
        )


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        if argument == "planted":
            report_planted_hit_rates()
        else:
            report_fidelity_and_cost(argument)
