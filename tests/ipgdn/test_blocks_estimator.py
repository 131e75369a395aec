"""The "blocks" network and its selection, through the estimators."""

import numpy as np
import pytest
from scipy import sparse

import disen
from disen import IPGDNClassifier, IPGDNRegressor
from disen.graph import Graph
from disen.ipgdn import candidates
from disen.nn.data import GraphData
from disen.nn.features import Features

from ..helpers import make_sbm_dataset, mask_labels

N = 450
TRAIN, VALIDATION, TEST = slice(225), slice(225, 330), slice(330, None)
X, CLASSES, GRAPH = make_sbm_dataset(N)
BLOCKS = {"network": "blocks", "n_layers": 1, "weight_decay": 0.1, "feature_dropout": 0.0}


def fit_classifier(X=X, classes=CLASSES, graph=GRAPH, **options):
    options = {"random_state": 0, "max_iter": 28, "ensemble": ()} | options
    y, y_val = mask_labels(classes, TRAIN), mask_labels(classes, VALIDATION)
    return IPGDNClassifier(**options).fit(X, y, graph=graph, y_val=y_val)


def compute_accuracy(predicted, classes=CLASSES):
    return np.mean(predicted[TEST] == classes[TEST])


def make_cycle(rng):
    """Return a directed cycle through all nodes, and the successor of each node."""
    order, successors = rng.permutation(N), np.empty(N, int)
    successors[order] = np.roll(order, -1)
    return sparse.csr_array((np.ones(N), (np.arange(N), successors))), successors


@pytest.mark.parametrize("message_type", ["direction", "relation"])
def test_default_fit_distinguishes_message_types(rng, message_type):
    cycle, successors = make_cycle(rng)
    colors = rng.integers(3, size=N)
    if message_type == "direction":
        options, classes = {"graph": cycle, "directed": True}, colors[successors]
    else:
        pairs = rng.permutation(N).reshape(-1, 2)
        partners = np.empty(N, int)
        partners[pairs] = pairs[:, ::-1]
        matching = sparse.csr_array((np.ones(N), (np.arange(N), partners)))
        options, classes = {"graph": {"a": cycle, "b": matching}}, colors[partners]
    model = fit_classifier(np.eye(3)[colors], classes, **options)
    assert model.chosen_["network"] == "blocks"
    assert compute_accuracy(model.transduction_, classes) > 0.97


def test_degree_is_an_input(rng):
    classes = rng.integers(2, size=N)
    sources = np.repeat(np.arange(N), 2 + 2 * classes)
    targets = rng.integers(N, size=len(sources))
    graph = sparse.csr_array((np.ones(len(sources)), (sources, targets)), shape=(N, N))
    model = fit_classifier(rng.normal(size=(N, 1)), classes, graph, directed=True, **BLOCKS)
    assert compute_accuracy(model.transduction_, classes) > 0.95


@pytest.mark.parametrize("batch_size", [None, 64])
def test_labels_as_input_replace_uninformative_features(rng, batch_size):
    noise = rng.integers(2, size=(N, 1))
    with_labels, without_labels = (
        compute_accuracy(
            fit_classifier(
                noise, label_rate=rate, batch_size=batch_size, **BLOCKS
            ).transduction_
        )
        for rate in (0.7, 0)
    )
    assert with_labels > 0.85
    assert without_labels < 0.7


def test_validation_labels_are_no_input():
    changed = CLASSES.copy()
    changed[VALIDATION] = 0
    first, second = (
        fit_classifier(classes=classes, max_iter=1, **BLOCKS)
        for classes in (CLASSES, changed)
    )
    np.testing.assert_array_equal(first.embedding_, second.embedding_)


def test_network_with_label_inputs_predicts_another_graph():
    other_X, classes, graph = make_sbm_dataset(N, seed=1)
    predicted = fit_classifier(**BLOCKS).predict(other_X, graph=graph)
    assert compute_accuracy(predicted, classes) > 0.9


@pytest.mark.parametrize("options", [BLOCKS, {"network": "residual"}])
def test_heavy_tailed_weights_do_not_reduce_accuracy(rng, options):
    upper = sparse.triu(GRAPH, format="csr")
    upper.data = rng.lognormal(sigma=4, size=upper.nnz)
    weighted, unweighted = (
        compute_accuracy(fit_classifier(graph=graph, **options).transduction_)
        for graph in (upper + upper.T, GRAPH)
    )
    assert weighted > unweighted - 0.03


def test_informative_weights_are_kept():
    X, classes, graph = make_sbm_dataset(N, homophily=1 / 3, signal=0.25)
    rows, columns = graph.nonzero()
    graph.data = np.where(classes[rows] == classes[columns], 1000.0, 1.0)
    model = fit_classifier(X, classes, graph, network="blocks")
    assert model.chosen_["edge_weight_power"] == 1


@pytest.mark.parametrize("batch_size", [None, 64])
def test_fit_is_reproducible_and_resumable(tmp_path, monkeypatch, batch_size):
    monkeypatch.setattr("disen.training.checkpoint.CHECKPOINT_INTERVAL_SECONDS", 0)
    options = {"max_iter": 10, "batch_size": batch_size, "directed": True}
    model = fit_classifier(n_jobs=1, **options | BLOCKS)

    def interrupt(history):
        if len(history["loss"]) == 6:
            raise KeyboardInterrupt

    options |= model.chosen_ | {"checkpoint": tmp_path / "state.npz", "n_jobs": 2}
    with pytest.raises(KeyboardInterrupt):
        fit_classifier(callback=interrupt, **options)
    epochs = []
    resumed = fit_classifier(callback=lambda h: epochs.append(len(h["loss"])), **options)
    assert epochs[0] == 6
    np.testing.assert_array_equal(resumed.embedding_, model.embedding_)


def test_saved_model_predicts_and_continues_training(tmp_path):
    model = fit_classifier(max_iter=4, label_rate=0, directed=True, **BLOCKS)
    disen.save(model, tmp_path / "model.npz")
    loaded = disen.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(loaded.transform(X, graph=GRAPH), model.embedding_)
    edges, routing_weights = loaded.edge_factors(X, graph=GRAPH)
    assert len(edges) == GRAPH.nnz // 2
    np.testing.assert_allclose(routing_weights.sum(axis=1), 1, rtol=1e-5)
    loaded.set_params(warm_start=True, label_rate=0.5)
    loaded.fit(X, mask_labels(CLASSES, TRAIN), graph=GRAPH)
    assert loaded.history_["loss"][0] < model.history_["loss"][0]


def test_regressor_learns_a_product_with_the_successor(rng):
    cycle, successors = make_cycle(rng)
    values = rng.uniform(-1, 1, N)
    target = values * values[successors]
    y = np.where(np.arange(N) < TEST.start, target, np.nan)
    model = IPGDNRegressor(
        random_state=0, directed=True, ensemble=(), max_iter=60, **BLOCKS
    )
    errors = model.fit(values[:, None], y, graph=cycle).transduction_ - target
    assert errors[TEST].var() < 0.1 * target.var()


def test_full_batch_and_minibatch_candidates_are_compared(rng, monkeypatch):
    monkeypatch.setattr("disen.training.loaders.MAX_FULL_BATCH_COST", 0)
    monkeypatch.setattr("disen.training.loaders.MIN_VALIDATION_SEEDS", 50)
    monkeypatch.setattr("disen.ipgdn.fitting.AUTO_BATCH_SIZE", 32)
    cycle, successors = make_cycle(rng)
    colors = rng.integers(3, size=N)
    model = fit_classifier(np.eye(3)[colors], colors[successors], cycle, directed=True)
    assert {trial["network"] for trial in model.trials_} == {"residual", "blocks"}
    assert (model.chosen_["network"], model.batch_size_) == ("blocks", None)


def get_configs(n_nodes, n_labeled, n_message_types=1, **fixed_params):
    adjacency = sparse.eye_array(n_nodes, k=1, format="csr")
    graph = Graph(adjacency, split_adjacencies=(adjacency,) * n_message_types)
    data = GraphData(Features(sparse.csr_array((n_nodes, 5)), 1), graph, np.arange(n_nodes))
    return candidates.get_candidate_configs(fixed_params, data, n_labeled, 7, False)


@pytest.mark.parametrize(
    ("arguments", "fixed_params", "expected"),
    [
        ((3000, 140), {}, {"residual"}),
        ((3000, 140, 2), {}, {"residual", "blocks"}),
        ((3000, 1500), {}, {"residual", "blocks"}),
        ((3000, 1500), {"restart": 0.2}, {"residual"}),
        ((3000, 140), {"network": "blocks"}, {"blocks"}),
        ((100_000, 1500, 500), {}, {"residual"}),
    ],
)
def test_candidate_networks_follow_the_data(arguments, fixed_params, expected):
    configs = get_configs(*arguments, **fixed_params)
    assert {config.network for config in configs} == expected
