"""Networks compared with finite differences and the paper's equations."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from disen import IPGDNClassifier
from disen.graph import Graph
from disen.ipgdn.candidates import get_fixed_params
from disen.nn import hsic
from disen.nn.config import ModelConfig
from disen.nn.data import GraphData
from disen.nn.features import Features
from disen.nn.layers import BiasActivation, Linear
from disen.nn.network import Network
from disen.training.labels import LabelEncoder
from disen.training.objective import Objective
from disen.training.tasks.classification import ClassificationTask

from .. import reference
from ..helpers import assert_gradient, make_random_graph, to_kernel_array

N = 40
REGULARIZATION = {
    "consistency_weight": 2,
    "balance": 0.5,
    "node_dropout": 0.2,
    "hsic_weight": 0.3,
}


def get_config(estimator):
    return ModelConfig(**get_fixed_params(estimator.get_params()))


CONFIGS = {
    "deep": ModelConfig(n_layers=5, **REGULARIZATION),
    "skip connection": ModelConfig(own_features=True, n_routing_iter=3, **REGULARIZATION),
    "routing prior": ModelConfig(n_routing_iter=2, **REGULARIZATION),
    "one layer": ModelConfig(
        n_layers=1, n_channels=3, channel_dim=5, dropout=0, **REGULARIZATION
    ),
    "no graph": ModelConfig(n_layers=0, relu=True, **REGULARIZATION),
    "routing off": ModelConfig(
        n_routing_iter=0, restart=0, hsic_kernel="rbf", **REGULARIZATION
    ),
    "paper": get_config(IPGDNClassifier.paper(hsic_weight=50)),
    "padded paper": get_config(IPGDNClassifier.paper(n_channels=3, channel_dim=6)),
    "gcn": get_config(IPGDNClassifier.gcn(n_layers=3)),
    "linear gcn": get_config(IPGDNClassifier.gcn(n_layers=1)),
}


def build_network(rng, config, n_outputs, is_sparse=False):
    X, graph = (
        rng.normal(size=(N, 9)) * (rng.random((N, 9)) < 0.7),
        make_random_graph(rng, N, 4),
    )
    features = Features(to_kernel_array(X), 0.5)
    if is_sparse:
        features = Features(sparse.csr_array(X), 0.5, X.mean(axis=0))
    routing_prior = (
        rng.dirichlet([1] * 4, graph.nnz) if config is CONFIGS["routing prior"] else None
    )
    network = Network(
        config,
        GraphData(features, Graph(graph), np.arange(N), routing_prior=routing_prior),
        n_outputs,
        2,
    )
    weights = network.initialize_weights(rng)
    for layer in network.encoder.layers:
        if isinstance(layer, BiasActivation):
            network.channels.view(layer.bias(weights))[:] = rng.uniform(0.1, 0.3)
    return X, graph, network, weights


@pytest.mark.parametrize("multilabel", [False, True])
@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("name", CONFIGS)
def test_objective_gradient_matches_finite_differences(
    float64, rng, name, is_sparse, multilabel
):
    labels = rng.integers(0, 2, (12, 3)) if multilabel else np.arange(12) % 3
    encoder = LabelEncoder.from_labels(labels)
    _, _, network, weights = build_network(rng, CONFIGS[name], encoder.n_outputs, is_sparse)
    class_indices = encoder.encode(labels, "y")
    class_weights = rng.uniform(0.5, 2, encoder.n_outputs)
    frequencies = encoder.compute_frequencies(class_indices)
    task = ClassificationTask(
        np.arange(12), class_indices, encoder, class_weights, frequencies
    )
    objective = Objective(network, CONFIGS[name], task, rng)
    objective.update_pseudo_targets(weights)
    gradient = objective.compute_gradient(weights, 5, 1.5).gradient.copy()
    is_used = weights != 0
    network.bias(is_used)[:] = True
    assert not gradient[~is_used].any(), "the padding must stay zero"
    assert_gradient(
        lambda w: objective.compute_gradient(w, 5, 1.5).loss,
        weights,
        gradient,
        rng,
        is_used,
        1e-7,
    )


def test_paper_computes_the_printed_equations(float64, rng):
    X, graph, network, weights = build_network(rng, CONFIGS["paper"], 3)
    view, h = network.channels.view, X
    projections = [layer for layer in network.encoder.layers if isinstance(layer, Linear)]
    biases = [
        layer for layer in network.encoder.layers if isinstance(layer, BiasActivation)
    ]
    assert len(projections) == CONFIGS["paper"].n_layers
    for depth, (projection, activation) in enumerate(zip(projections, biases, strict=True)):
        W = view(projection.weight(weights))
        if depth:
            W = np.moveaxis(view(np.ascontiguousarray(W.reshape(64, -1).T)), 0, 2).reshape(
                64, 4, 16
            )
        z = np.maximum(np.einsum("nf,fmd->nmd", h, W) + view(activation.bias(weights)), 0)
        h = reference.compute_routing(reference.normalize_channels(z), graph, 7)[0].reshape(
            N, -1
        )
    head_weight = view(network.head.weight(weights)).reshape(3, -1)
    np.testing.assert_allclose(
        network.forward(weights)[:, :N].T, h @ head_weight.T, atol=1e-12
    )
    np.testing.assert_allclose(network.get_embedding(), h, atol=1e-12)


def test_gcn_computes_equation_one(float64, rng):
    X, graph, network, weights = build_network(rng, get_config(IPGDNClassifier.gcn()), 3)
    with_self_loops = graph.toarray() + np.eye(N)
    normalized = with_self_loops / np.sqrt(
        np.outer(with_self_loops.sum(axis=1), with_self_loops.sum(axis=1))
    )
    hidden = normalized @ X @ network.encoder.layers[0].weight(
        weights
    ) + network.encoder.layers[2].bias(weights)
    expected = normalized @ np.maximum(hidden, 0) @ network.head.weight(weights).T
    np.testing.assert_allclose(network.forward(weights)[:, :N].T, expected, atol=1e-12)


def compute_gram(kernel, points, scale=1.0):
    distances = scale * cdist(points, points)
    return {
        "linear": points @ points.T,
        "polynomial": (1 + points @ points.T) ** 2,
        "rbf": np.exp(-(distances**2) / 2),
        "laplace": np.exp(-distances),
    }[kernel]


def compute_trace_hsic(K, S):
    R = np.eye(len(K)) - 1 / len(K)
    return np.trace(K @ R @ S @ R) / (len(K) - 1) ** 2


@pytest.mark.parametrize("kernel", hsic.KERNELS)
def test_hsic_over_coordinates_is_equation_eight(float64, rng, kernel):
    channels, compute_hsic = (
        reference.normalize_channels(rng.normal(size=(5, 3, 9))),
        hsic.make_coordinate_hsic(kernel),
    )
    expected = sum(
        compute_trace_hsic(
            compute_gram(kernel, node[i, :, None], 3),
            compute_gram(kernel, node[j, :, None], 3),
        )
        for node in channels
        for i in range(3)
        for j in range(3)
        if i != j
    )
    value, gradient = compute_hsic(channels)
    assert value == pytest.approx(expected / 5)
    assert_gradient(lambda e: 1e3 * compute_hsic(e)[0], channels, 1e3 * gradient, rng)


@pytest.mark.parametrize("kernel", hsic.KERNELS)
def test_node_hsic_is_the_normalized_trace(float64, rng, kernel, monkeypatch):
    monkeypatch.setattr(hsic, "N_FOURIER_FEATURES", 1000)
    channels = reference.normalize_channels(
        rng.normal(size=(60, 2, 3)) + rng.normal(size=(60, 1, 3))
    )
    compute_hsic = hsic.make_node_hsic(kernel, 3, rng)
    K, S = compute_gram(kernel, channels[:, 0]), compute_gram(kernel, channels[:, 1])
    expected = compute_trace_hsic(K, S) / np.sqrt(
        compute_trace_hsic(K, K) * compute_trace_hsic(S, S)
    )
    value, gradient = compute_hsic(channels)
    assert value == pytest.approx(
        expected, abs=0.03 if kernel in ("rbf", "laplace") else 1e-9
    )
    assert_gradient(lambda e: compute_hsic(e)[0], channels, gradient, rng, step=1e-7)


def test_only_nonlinear_kernels_detect_quadratic_dependence(rng):
    x = rng.uniform(-1.5, 1.5, size=(5000, 1))
    channels = np.stack([x, x**2], axis=1)
    values = {
        kernel: hsic.make_node_hsic(kernel, 1, rng)(channels)[0] for kernel in hsic.KERNELS
    }
    assert values.pop("linear") < 0.01
    assert min(values.values()) > 0.1
