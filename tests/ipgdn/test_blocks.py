"""The "blocks" network compared with a NumPy reference and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit, softmax

from disen import _core
from disen.graph import Graph
from disen.graph.csr import view_kernel_csr
from disen.nn import messages
from disen.nn.config import ModelConfig
from disen.nn.data import GraphData, LabelInputs
from disen.nn.features import Features
from disen.nn.network import Network
from disen.optim import SOAP
from disen.training.executor import Inference
from disen.training.labels import LabelEncoder
from disen.training.objective import Objective
from disen.training.subgraph import Subgraph
from disen.training.tasks.classification import ClassificationTask

from .. import reference
from ..helpers import assert_close, assert_gradient, make_random_graph, to_kernel_array

N_OUTPUTS = 3
BASE = ModelConfig(
    network="blocks", n_layers=2, hsic_weight=0.3, label_rate=0.5, edge_weight_power=0.5
)
CONFIGS = {
    "default": BASE,
    "padded": replace(BASE, n_channels=3, channel_dim=5),
    "many channels": replace(BASE, n_channels=20, channel_dim=2, n_layers=1),
    "three iterations": replace(BASE, n_routing_iter=3, consistency_weight=1),
    "uniform routing": replace(BASE, n_routing_iter=0, label_rate=0),
    "routing prior": replace(BASE, temperature=2),
    "no blocks": replace(BASE, n_layers=0),
}


def make_task(n_labeled):
    labels = np.arange(n_labeled) % N_OUTPUTS
    encoder = LabelEncoder.from_labels(labels)
    class_indices = encoder.encode(labels, "y")
    frequencies = encoder.compute_frequencies(class_indices)
    return ClassificationTask(
        2 * np.arange(n_labeled), class_indices, encoder, np.ones(N_OUTPUTS), frequencies
    )


def make_data(rng, task, n_nodes, mean_degree=4, has_prior=False):
    """Return a graph with two directions as its message types."""
    adjacency = make_random_graph(rng, n_nodes, mean_degree).astype(_core.real)
    directions = tuple(
        sparse.csr_array(split(adjacency)) for split in (sparse.triu, sparse.tril)
    )
    return GraphData(
        Features(to_kernel_array(rng.normal(size=(n_nodes, 7))), 0.5),
        Graph(adjacency, split_adjacencies=directions),
        np.arange(n_nodes),
        routing_prior=rng.dirichlet([1] * 4, adjacency.nnz) if has_prior else None,
        label_inputs=LabelInputs.from_samples(task.node_indices, task.encode_targets()),
    )


def draw_weights(rng, network):
    """Return the initial weights, with random values for those that start at zero."""
    weights = network.initialize_weights(rng)
    for name, view in network.parameters.views.items():
        if name != "head.bias":
            values = network.channels.view(view(weights))
            rows = slice(-1, None) if name.startswith("block") else slice(None)
            values[rows] = rng.uniform(-0.5, 0.5, values[rows].shape)
    return weights


def compute_reference(config, data, network, weights):
    """Return the embedding and the mean routing weights, as in docs/mathematics.md."""
    n_nodes, shape = data.graph.n_nodes, (config.n_channels, config.channel_dim)
    width = network.channels.width
    columns = network.channels.view(np.arange(width)[None]).ravel()
    matrices = {
        name: matrix[:, columns].astype(float)
        for name, matrix in network.parameters.split(weights).items()
        if name != "head.bias"
    }

    def apply_affine(name, inputs):
        matrix = matrices[name]
        terms = [x @ matrix[width * i + columns] for i, x in enumerate(inputs)]
        return sum(terms) + matrix[-1]

    def normalize_layer(rows):
        centered = rows - rows.mean(axis=1, keepdims=True)
        return centered / np.sqrt(rows.var(axis=1, keepdims=True) + 1e-5)

    prior = np.ones((n_nodes, n_nodes, config.n_channels))
    if data.routing_prior is not None:
        prior[data.graph.adjacency.nonzero()] = data.routing_prior

    def compute_routing_weights(queries, channels):
        scores = np.einsum("umd,vmd->uvm", queries, channels) / config.temperature
        return softmax(scores * (config.n_routing_iter > 0) + np.log(prior), axis=2)

    def route(adjacency, channels):
        edges = adjacency.toarray().astype(float) ** config.edge_weight_power
        edges *= shape[0] * shape[1] ** 0.5 / edges.sum(axis=1, keepdims=True).clip(1e-30)
        queries = channels
        for _ in range(max(config.n_routing_iter, 1)):
            routed = edges[..., None] * compute_routing_weights(queries, channels)
            sums = np.einsum("uvm,vmd->umd", routed, channels)
            queries = reference.normalize_channels(channels + sums)
        return sums.reshape(n_nodes, -1)

    adjacencies = data.graph.typed_adjacencies
    hidden = data.features.rows @ matrices["layer0.weight"]
    if config.n_layers:
        degrees = np.column_stack([np.diff(each.indptr) for each in adjacencies])
        hats = (1 - np.abs(np.log2(1 + degrees)[..., None] - np.arange(14))).clip(0)
        hidden += hats.reshape(n_nodes, -1) @ matrices["degrees.weight"]
    label_terms, labels = np.zeros_like(hidden), data.label_inputs
    if config.uses_labels:
        label_weight = matrices["labels.weight"]
        label_terms[labels.node_indices] = (
            labels.values @ label_weight[:-1] + label_weight[-1]
        )
    routing_weights = np.zeros_like(prior)
    for depth in range(config.n_layers):
        x = normalize_layer(hidden)
        z = apply_affine(f"block{depth}.projection", [x]) + label_terms
        channels = reference.normalize_channels(z.reshape(-1, *shape), config.softness)
        routing_weights += compute_routing_weights(channels, channels) / config.n_layers
        inputs = [x, *(route(adjacency, channels) for adjacency in adjacencies)]
        activations = apply_affine(f"block{depth}.weight", inputs)
        hidden += activations * expit(1.702 * activations)
    return normalize_layer(hidden), routing_weights[data.graph.adjacency.nonzero()]


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("name", CONFIGS)
def test_forward_matches_reference(simd_target, rng, name, requires_grad):
    config = CONFIGS[name]
    data = make_data(rng, make_task(12), 41, has_prior=name == "routing prior")
    network = Network(config, data, N_OUTPUTS, 2, requires_grad=requires_grad)
    weights = draw_weights(rng, network)
    embedding, routing_weights = compute_reference(config, data, network, weights)
    network.forward(weights)
    if config.n_layers and config.n_routing_iter <= 1:
        assert_close(network.encoder.compute_routing_weights(), routing_weights)
    assert_close(network.get_embedding(), embedding)


def build_objective(name, n_nodes=40, n_threads=2):
    rng, task = np.random.default_rng(0), make_task(12)
    data = make_data(rng, task, n_nodes, 8, has_prior=name == "routing prior")
    network = Network(CONFIGS[name], data, N_OUTPUTS, n_threads)
    weights = draw_weights(rng, network)
    objective = Objective(network, CONFIGS[name], task, rng)
    objective.update_pseudo_targets(weights)
    return objective, weights


@pytest.mark.parametrize("name", CONFIGS)
def test_gradient_matches_finite_differences(float64, rng, name, monkeypatch):
    monkeypatch.setattr(messages, "MAX_FANOUT", 5)
    objective, weights = build_objective(name)
    gradient = objective.compute_gradient(weights, 5, 1.5).gradient.copy()
    is_used = weights != 0
    objective.network.bias(is_used)[:] = True
    assert not gradient[~is_used].any(), "the padding must stay zero"
    if CONFIGS[name].uses_labels:
        assert objective.network.encoder.label_weight(gradient).any()
    assert_gradient(
        lambda w: objective.compute_gradient(w, 5, 1.5).loss,
        weights,
        gradient,
        rng,
        is_used,
    )


@pytest.mark.parametrize("name", ["default", "padded", "many channels"])
def test_gradient_matches_float64_on_any_thread_count(simd_target, name):
    def compute_gradient(n_threads):
        objective, weights = build_objective(name, 700, n_threads)
        return objective.compute_gradient(weights, 5, 0).gradient

    gradient = compute_gradient(1)
    np.testing.assert_array_equal(compute_gradient(3), gradient)
    _core.set_simd_target("float64")
    expected = compute_gradient(1)
    _core.set_simd_target(simd_target)
    assert_close(gradient, expected, 1000)


def test_loss_covers_only_hidden_labels():
    objective, _ = build_objective("default")
    shown_counts = set()
    for seed in range(30):
        loss = objective._mask_labels(seed)
        shown = objective.network.encoder.training_labels.node_indices
        nodes = np.sort(np.concatenate([shown, loss.task.node_indices]))
        np.testing.assert_array_equal(nodes, objective.task.node_indices)
        shown_counts.add(len(shown))
    assert min(shown_counts) == 0
    assert max(shown_counts) >= 6


def test_inference_on_a_subgraph_is_exact(rng):
    task, nodes = make_task(100), np.array([3, 50, 51])
    data = make_data(rng, task, 300)
    weights = draw_weights(rng, Network(BASE, data, N_OUTPUTS, 1))
    inference = Inference(BASE, weights, N_OUTPUTS, False, 1, data.label_inputs)
    full_graph = Subgraph(replace(data, label_inputs=None))
    subgraph = full_graph.extract_k_hop(nodes, BASE.n_hops)
    assert subgraph.data.graph.n_nodes < 150
    assert_close(inference(subgraph).outputs, inference(full_graph).outputs[:, nodes])


def test_edge_sample_is_unbiased(rng):
    adjacency = make_random_graph(rng, 30, 8)
    indptr = np.cumulative_sum(
        np.diff(adjacency.indptr).clip(max=3), dtype=np.int64, include_initial=True
    )
    indices, values = np.zeros(indptr[-1], np.int32), _core.zeros(indptr[-1])
    rows, total = np.repeat(np.arange(30), np.diff(indptr)), np.zeros((30, 30))
    edges = view_kernel_csr(adjacency)
    for seed in rng.integers(2**32, size=4000):
        _core.subgraphs.sample_edges(*edges, seed, indptr, indices, values)
        total[rows, indices] += values
    np.testing.assert_allclose(total / 4000, adjacency.toarray(), rtol=0.15)


def test_soap_solves_an_ill_conditioned_problem(rng):
    rotation = np.linalg.qr(rng.normal(size=(20, 20)))[0]
    inputs = rng.normal(size=(100, 20)) * np.geomspace(0.01, 1, 20) @ rotation
    inputs[:, 3] = 0
    solution, values = rng.normal(size=(20, 5)), np.zeros((20, 5))
    optimizer = SOAP(values, 2)
    for step in range(300):
        optimizer.learning_rate = 0.2 * (1 - step / 300)
        optimizer.step(inputs.T @ (inputs @ (values - solution)))
    solution[3] = 0
    assert not values[3].any()
    np.testing.assert_allclose(values, solution, atol=0.02)
