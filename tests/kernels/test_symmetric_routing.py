import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import sparse

from disen.graph import to_kernel_csr
from disen.nn.channels import ChannelLayout
from disen.nn.config import ModelConfig
from disen.nn.layers import Workspace
from disen.nn.routing import (
    RoutingConv,
    SymmetricRoutingConv,
    build_router,
    build_routing_conv,
)

from ..helpers import assert_close, make_random_graph, seeds
from .test_routing import draw_inputs, pack_channels

configs = st.builds(
    ModelConfig,
    n_channels=st.integers(3, 4),
    channel_dim=st.integers(2, 16),
    n_layers=st.integers(1, 4),
    n_routing_iter=st.integers(0, 1),
    temperature=st.just(0.7),
    restart=st.sampled_from([0.0, 0.3]),
)


def create_workspace(config, n_nodes, n_threads=2):
    return Workspace(
        n_nodes, ChannelLayout(config.n_channels, config.channel_dim), n_threads
    )


def compute_gradient(layer, z, gradient):
    channels = layer.workspace.channels
    layer.forward(pack_channels(channels, z), None, None)
    return layer.backward(pack_channels(channels, gradient), None, None)


@given(seeds, st.integers(1, 300), st.floats(0, 9), configs)
@example(0, 60, 5, ModelConfig(n_layers=7))
@example(0, 20, 0, ModelConfig())
def test_gradient_equals_that_of_the_general_kernel(simd_target, seed, n, degree, config):
    rng, workspace = np.random.default_rng(seed), create_workspace(config, n)
    adjacency = to_kernel_csr(make_random_graph(rng, n, degree))
    z, gradient = draw_inputs(rng, n, workspace.channels)
    layer = build_routing_conv(workspace, adjacency, config, None)
    assert isinstance(layer, SymmetricRoutingConv)
    router = build_router(workspace, adjacency, config.n_routing_iter, config.temperature)
    general = RoutingConv(workspace, router, config.n_layers, config.restart)
    actual = compute_gradient(layer, z, gradient)
    assert_close(actual, compute_gradient(general, z, gradient), 10_000)
    serial = build_routing_conv(create_workspace(config, n, 1), adjacency, config, None)
    np.testing.assert_array_equal(compute_gradient(serial, z, gradient), actual)


@pytest.mark.parametrize(
    ("reverse_weight", "params"),
    [(2, {}), (1, {"n_routing_iter": 2}), (1, {"n_channels": 5}), (1, {"channel_dim": 17})],
)
def test_unsupported_cases_use_the_general_kernel(reverse_weight, params):
    config = ModelConfig(**params)
    adjacency = to_kernel_csr(sparse.csr_array([[0.0, 1.0], [reverse_weight, 0.0]]))
    layer = build_routing_conv(create_workspace(config, 2), adjacency, config, None)
    assert type(layer) is RoutingConv
