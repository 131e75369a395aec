"""The classifier's recovery of planted latent factors.

    python -m benchmarks.factors [SECTION ...]

Each metric is over three seeds, and each seed generates its own graph.
"""

from collections.abc import Callable, Mapping

import numpy as np
from joblib import Parallel, delayed
from sklearn.metrics import f1_score
from sklearn.utils import Bunch

from disen import IPGDNClassifier
from disen.datasets import make_factor_graph
from disen.metrics import clustering_scores
from disen.plot import plot_channels

from .data import IMAGE_DIRECTORY, load_node_dataset
from .sections import run_sections
from .tables import format_mean_std, print_header, print_row

SEEDS = range(10, 13)
# Nodes, factors, communities and mean degree.
GRAPH_SHAPES = [(1000, 2, 16, 40), (1000, 4, 16, 40), (1000, 6, 16, 40), (600, 2, 5, 24)]


def map_seeds(function: Callable[..., object], *arguments: object) -> np.ndarray:
    return np.array(Parallel(-1)(delayed(function)(*arguments, seed) for seed in SEEDS)).T


def format_count(flags: np.ndarray) -> str:
    return f"{flags.sum():.0f} of {len(flags)}"


def mask_label_range(labels: np.ndarray, start: float, stop: float) -> np.ndarray:
    """Mask the labels outside a fractional range. The nodes are in random order."""
    y = np.full_like(labels, -1)
    kept = slice(int(start * len(labels)), int(stop * len(labels)))
    y[kept] = labels[kept]
    return y


def fit_on_first_factor(planted: Bunch, seed: int, **params: object) -> IPGDNClassifier:
    model = IPGDNClassifier(
        learn_factors=True, n_channels=planted.factors.shape[1], random_state=seed, n_jobs=1
    )
    y = mask_label_range(planted.communities[:, 0], 0, 0.2)
    return model.set_params(**params).fit(planted.X, y, graph=planted.graph)


def compute_edge_accuracy(planted: Bunch, routing_weights: np.ndarray) -> float:
    has_one_factor = planted.edge_factor >= 0
    matched = clustering_scores(
        planted.edge_factor[has_one_factor], routing_weights.argmax(axis=1)[has_one_factor]
    )
    return 100 * matched["accuracy"]


def compute_node_accuracy(planted: Bunch, model: IPGDNClassifier) -> float:
    start = len(planted.communities) // 5
    return 100 * np.mean(model.transduction_[start:] == planted.communities[start:, 0])


def evaluate_recovery(shape: tuple[int, ...], seed: int) -> list[float]:
    planted = make_factor_graph(*shape[:3], mean_degree=shape[3], random_state=seed)
    model = fit_on_first_factor(planted, seed)
    routing_weights = model.edge_factors(None, graph=planted.graph)[1]
    same_community = np.equal(*planted.communities[planted.edges.T])
    return [
        compute_edge_accuracy(planted, routing_weights),
        compute_edge_accuracy(planted, same_community),
        compute_node_accuracy(planted, model),
        model.factors_.found,
    ]


def report_edge_recovery() -> None:
    shape_titles = ("nodes", "factors", "communities", "mean degree")
    print_header(*shape_titles, "edge accuracy", "oracle", "node accuracy", "found")
    for shape in GRAPH_SHAPES:
        *scores, found = map_seeds(evaluate_recovery, shape)
        print_row(*shape, *map(format_mean_std, scores), format_count(found))


def evaluate_ablation(params: Mapping[str, object], seed: int) -> list[float]:
    planted = make_factor_graph(random_state=seed)
    model = fit_on_first_factor(planted, seed, **params)
    routing_weights = model.edge_factors(None, graph=planted.graph)[1]
    return [
        compute_edge_accuracy(planted, routing_weights),
        compute_node_accuracy(planted, model),
    ]


def report_ablations() -> None:
    print_header("four factors", "edge accuracy", "node accuracy")
    for params in ({"n_routing_iter": 0}, {"learn_factors": False}):
        print_row(params, *map(format_mean_std, map_seeds(evaluate_ablation, params)))


def evaluate_multilabel(n_factors: int, seed: int) -> float:
    planted = make_factor_graph(1000, n_factors, random_state=seed)
    labels = np.eye(16, dtype=int)[planted.communities].reshape(1000, -1)
    model = IPGDNClassifier(
        learn_factors=True, n_channels=n_factors, random_state=seed, n_jobs=1
    )
    y, y_val = mask_label_range(labels, 0, 0.6), mask_label_range(labels, 0.6, 0.8)
    model.fit(planted.graph, y, graph=planted.graph, y_val=y_val)
    return 100 * f1_score(labels[800:], model.transduction_[800:], average="micro")


def report_multilabel() -> None:
    print_header("factors", "micro-F1")
    for n_factors in (4, 6, 8):
        print_row(n_factors, format_mean_std(map_seeds(evaluate_multilabel, n_factors)))


def compute_diagnostics(name: str, seed: int) -> list[float]:
    if name in ("a random graph", "one factor"):
        planted = make_factor_graph(
            1000, 1, 16 if name == "one factor" else 1, random_state=seed
        )
        y = planted.communities[:, 0] if name == "one factor" else np.arange(1000) % 4
        X, y, graph = None, mask_label_range(y, 0, 0.2), planted.graph
    else:
        dataset = load_node_dataset(name, seed - SEEDS[0])
        X, y, graph = dataset.X, dataset.mask_labels(dataset.train), dataset.graph
    model = IPGDNClassifier(learn_factors=True, max_iter=1, random_state=seed, n_jobs=1)
    factors = model.fit(X, y, graph=graph).factors_
    return [factors.found, factors.reproducibility, factors.distinctness]


def report_diagnostics() -> None:
    print_header("graph", "found", "reproducibility", "distinctness")
    for name in ("a random graph", "one factor", "cora"):
        found, *diagnostics = map_seeds(compute_diagnostics, name)
        print_row(name, format_count(found), *(f"{f.mean():.2f}" for f in diagnostics))


def plot_planted_channels() -> None:
    planted = make_factor_graph(600, 3, 8, mean_degree=30, random_state=0)
    figure = plot_channels(
        fit_on_first_factor(planted, 0),
        None,
        graph=planted.graph,
        colors=planted.communities[:, 0],
    )
    figure.savefig(IMAGE_DIRECTORY / "channels.png", dpi=80)


if __name__ == "__main__":
    run_sections(
        {
            "picture": plot_planted_channels,
            "edges": report_edge_recovery,
            "ablation": report_ablations,
            "multilabel": report_multilabel,
            "diagnostics": report_diagnostics,
        }
    )
