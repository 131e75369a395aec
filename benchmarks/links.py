"""Missing edges, relations from a few examples, and factors without labels.

Each run's result is cached under build/links, so an interrupted command resumes. Delete
that directory after a change to the code.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

from disen import IPGDNLinkPredictor
from disen.datasets import make_factor_graph

from .data import get_data_directory
from .sections import run_sections
from .tables import format_mean_std, print_header, print_row

SEEDS = (0, 1, 2)
LINK_GRAPHS = ("cora", "citeseer", "pubmed", "twitch_engb", "facebook_ego107", "aminer")
RELATION_GRAPHS = ("imdb", "aminer", "aucs", "lazega")
FACTOR_GRAPHS = ("imdb", "aminer", "aucs", "facebook_ego107")
# The nodes, factors, communities per factor and mean degree.
PLANTED_GRAPHS = ((1000, 2, 16, 40), (1000, 4, 16, 40), (1500, 3, 30, 30))
# The communities of graphs without separate factors. One community is a random graph.
NULL_COMMUNITY_COUNTS = (1, 4, 16)
DEFAULT_HSIC_WEIGHT, ABLATION_HSIC_WEIGHT = IPGDNLinkPredictor().hsic_weight, 0.1

cache_result = joblib.Memory("build/links", verbose=0).cache


class EdgeDataset(NamedTuple):
    """An undirected graph. `relations` has a row per edge, and may have no columns."""

    X: sparse.csr_array | None
    n_nodes: int
    edges: np.ndarray
    relations: np.ndarray


class EdgeSplit(NamedTuple):
    train: np.ndarray
    val: np.ndarray
    test: np.ndarray
    non_edges: np.ndarray


def load_edge_dataset(name: str) -> EdgeDataset:
    with np.load(get_data_directory() / "graphs" / f"{name}.npz") as file:

        def read_csr(prefix: str) -> sparse.csr_array:
            arrays = tuple(file[f"{prefix}_{key}"] for key in ("data", "indices", "indptr"))
            return sparse.csr_array(arrays, tuple(file[f"{prefix}_shape"]), np.float32)

        adjacency = read_csr("adj")
        n_nodes = adjacency.shape[0]
        keys = np.unique(encode_pairs(np.column_stack(adjacency.nonzero()), n_nodes))
        relations = np.zeros((len(keys), len(file.get("relation_names", ()))), bool)
        if relations.size:
            typed = np.column_stack([file["edge_source"], file["edge_target"]])
            rows = np.searchsorted(keys, encode_pairs(typed, n_nodes))
            relations[rows, file["edge_type"]] = True
        if "circles" in file:
            relations = relations[:, np.argsort(-file["circles"].sum(axis=0))[:4]]
        X = read_csr("attr") if "attr_data" in file else None
    return EdgeDataset(X, n_nodes, np.column_stack(np.divmod(keys, n_nodes)), relations)


def encode_pairs(pairs: np.ndarray, n_nodes: int) -> np.ndarray:
    return pairs.min(axis=1).astype(np.int64) * n_nodes + pairs.max(axis=1)


def build_adjacency(edges: np.ndarray, n_nodes: int) -> sparse.csr_array:
    upper = sparse.csr_array((np.ones(len(edges)), tuple(edges.T)), (n_nodes, n_nodes))
    return upper + upper.T


def split_edges(data: EdgeDataset, seed: int) -> EdgeSplit:
    """Split 70 / 10 / 20, and draw as many non-edges as there are test edges."""
    rng, n_edges = np.random.default_rng(seed), len(data.edges)
    parts = np.split(rng.permutation(data.edges), [n_edges * 7 // 10, n_edges * 8 // 10])
    pairs = rng.integers(data.n_nodes, size=(n_edges, 2))
    is_edge = np.isin(*(encode_pairs(each, data.n_nodes) for each in (pairs, data.edges)))
    return EdgeSplit(
        *parts, pairs[~is_edge & (pairs[:, 0] != pairs[:, 1])][: len(parts[2])]
    )


def compute_hits(
    score_pairs: Callable[[np.ndarray], np.ndarray], split: EdgeSplit
) -> float:
    """Return the percentage of test edges that score above the 100th best non-edge."""
    threshold = np.sort(score_pairs(split.non_edges))[-100]
    return 100 * float(np.mean(score_pairs(split.test) > threshold))


def compute_peer_features(
    adjacency: sparse.csr_array, X: sparse.csr_array | None, pairs: np.ndarray
) -> np.ndarray:
    """Return Adamic-Adar, common neighbors, Jaccard, both degrees and the cosine."""
    degrees, (sources, targets) = adjacency.sum(axis=1), pairs.T
    common = adjacency[sources] * adjacency[targets]
    counts, (low, high) = common.sum(axis=1), np.sort(degrees[pairs]).T
    columns = [common @ (1 / np.log(degrees.clip(2))), counts]
    columns += [counts / (low + high - counts).clip(1), low, high]
    if X is not None:
        rows = sparse.csr_array(normalize(X))
        columns.append((rows[sources] * rows[targets]).sum(axis=1))
    return np.column_stack(columns)


@cache_result
def measure_links(name: str, seed: int, hsic_weight: float) -> tuple[float, float]:
    """Return Hits@100 of Adamic-Adar and of disen, which see only the training edges."""
    data = load_edge_dataset(name)
    split = split_edges(data, seed)
    graph = build_adjacency(split.train, data.n_nodes)
    model = IPGDNLinkPredictor(hsic_weight=hsic_weight, random_state=seed)
    return (
        compute_hits(lambda pairs: compute_peer_features(graph, None, pairs)[:, 0], split),
        compute_hits(model.fit(data.X, graph=graph).score_edges, split),
    )


@cache_result
def measure_relations(name: str, seed: int, hsic_weight: float) -> tuple[float, float]:
    """Return the mean ROC AUC of LightGBM and of disen, given a tenth of the edges."""
    from lightgbm import LGBMClassifier

    data = load_edge_dataset(name)
    order = np.random.default_rng(seed).permutation(len(data.edges))
    known, hidden = np.split(order, [len(order) // 10])
    rows, relations = np.nonzero(data.relations[known])
    table = pd.DataFrame(
        data.edges[np.append(known[rows], hidden)], columns=["source", "target"]
    )
    table["relation"] = pd.Series(relations, dtype=object)
    model = IPGDNLinkPredictor(hsic_weight=hsic_weight, random_state=seed)
    model.fit(data.X, graph=table)
    probabilities = np.zeros(data.relations[hidden].shape)  # 0 for an unseen relation
    probabilities[:, list(model.relations_)] = model.predict_relation_proba(
        data.edges[hidden]
    )
    adjacency = build_adjacency(data.edges, data.n_nodes)
    features = compute_peer_features(adjacency, data.X, data.edges)
    # With the default of 20 edges per leaf, a tenth of a small graph allows no split.
    peer = LGBMClassifier(min_child_samples=min(20, len(known) // 7), verbose=-1)
    peer_probabilities = [
        peer.fit(features[known], y[known]).predict_proba(features[hidden])[:, 1]
        for y in data.relations.T
    ]
    return (
        100 * roc_auc_score(data.relations[hidden], np.column_stack(peer_probabilities)),
        100 * roc_auc_score(data.relations[hidden], probabilities),
    )


def fit_factors(
    X: sparse.csr_array | None, graph: sparse.csr_array, n_channels: int, seed: int
) -> tuple[np.ndarray, int]:
    """Return the edges' weights by channel, and the number of factors that are reported."""
    # The search does not read the network, so one epoch gives the same.
    model = IPGDNLinkPredictor(n_channels=n_channels, max_iter=1, random_state=seed)
    model.fit(X, graph=graph)
    return model.edge_factors(X, graph=graph)[1], len(model.factors_.factors)


@cache_result
def measure_factors(name: str, seed: int) -> tuple[float, int]:
    """Return the mean ROC AUC of each relation's own channel, and the factor count."""
    data = load_edge_dataset(name)
    graph = build_adjacency(data.edges, data.n_nodes)
    weights, n_factors = fit_factors(data.X, graph, max(4, data.relations.shape[1]), seed)
    auc = np.array([[roc_auc_score(y, x) for x in weights.T] for y in data.relations.T])
    return 100 * auc[linear_sum_assignment(auc, maximize=True)].mean(), n_factors


@cache_result
def measure_planted(shape: tuple[int, ...], seed: int) -> tuple[float, int]:
    """Return the accuracy on the edges that one factor generated, and the factor count."""
    planted = make_factor_graph(*shape[:3], mean_degree=shape[3], random_state=seed)
    weights, n_factors = fit_factors(None, planted.graph, 4, seed)
    is_single = planted.edge_factor >= 0
    counts = pd.crosstab(planted.edge_factor[is_single], weights.argmax(axis=1)[is_single])
    matched = counts.to_numpy()[linear_sum_assignment(counts, maximize=True)]
    return 100 * matched.sum() / is_single.sum(), n_factors


@cache_result
def count_false_factors(n_communities: int, seed: int) -> int:
    planted = make_factor_graph(600, 1, n_communities, mean_degree=16, random_state=seed)
    return fit_factors(None, planted.graph, 4, seed)[1]


def print_links() -> None:
    print_header("graph", "Adamic-Adar", "disen")
    for name in LINK_GRAPHS:
        runs = np.array([measure_links(name, seed, DEFAULT_HSIC_WEIGHT) for seed in SEEDS])
        print_row(name, *map(format_mean_std, runs.T))


def print_ablation() -> None:
    weights = (DEFAULT_HSIC_WEIGHT, ABLATION_HSIC_WEIGHT)
    print_header("task", "graph", *(f"`hsic_weight={weight}`" for weight in weights))
    for task, measure, names in (
        ("missing edges", measure_links, LINK_GRAPHS[:3]),
        ("relations", measure_relations, ("imdb", "aucs", "lazega")),
    ):
        for name in names:
            runs = np.array([[measure(name, s, w)[1] for s in SEEDS] for w in weights])
            print_row(task, name, *map(format_mean_std, runs))


def print_relations() -> None:
    print_header("graph", "LightGBM", "disen")
    for name in RELATION_GRAPHS:
        runs = np.array([measure_relations(name, s, DEFAULT_HSIC_WEIGHT) for s in SEEDS])
        print_row(name, *map(format_mean_std, runs.T))


def print_factors() -> None:
    print_header("graph", "ROC AUC", "factors reported")
    means = []
    for name in FACTOR_GRAPHS:
        aucs, counts = zip(*(measure_factors(name, seed) for seed in SEEDS), strict=True)
        print_row(name, format_mean_std(aucs), counts)
        means.append(aucs)
    print_row("mean", format_mean_std(np.mean(means, axis=0)), "")


def print_planted() -> None:
    print_header("nodes, factors, communities, degree", "edge accuracy", "factors reported")
    for shape in PLANTED_GRAPHS:
        accuracies, counts = zip(*(measure_planted(shape, s) for s in SEEDS), strict=True)
        print_row(shape, format_mean_std(accuracies), counts)
    for n_communities in NULL_COMMUNITY_COUNTS:
        counts = tuple(count_false_factors(n_communities, seed) for seed in SEEDS)
        print_row((600, 1, n_communities, 16), "", counts)


def print_speed() -> None:
    from .torch_autoencoder import fit_autoencoder

    data = load_edge_dataset("pubmed")
    split = split_edges(data, 0)
    graph = build_adjacency(split.train, data.n_nodes)
    fits = {
        "graph autoencoder": lambda: fit_autoencoder(data.X, graph, seed=0),
        "disen": lambda: (
            IPGDNLinkPredictor(random_state=0).fit(data.X, graph=graph).score_edges
        ),
    }
    print_header("Pubmed", "seconds", "CPU seconds", "Hits@100")
    for name, fit in fits.items():
        start = np.array([time.perf_counter(), time.process_time()])
        score_pairs = fit()
        seconds = np.array([time.perf_counter(), time.process_time()]) - start
        print_row(name, *seconds.round(1), f"{compute_hits(score_pairs, split):.1f}")


if __name__ == "__main__":
    run_sections(
        {
            "links": print_links,
            "ablation": print_ablation,
            "relations": print_relations,
            "factors": print_factors,
            "planted": print_planted,
            "speed": print_speed,
        }
    )
