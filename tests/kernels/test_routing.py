import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import sparse

from disen import _core
from disen.graph import to_kernel_csr
from disen.nn.channels import ChannelLayout
from disen.nn.layers import ChannelNorm, Workspace
from disen.nn.routing import build_router

from .. import reference
from ..helpers import assert_close, make_random_graph, seeds

channel_layouts = st.builds(ChannelLayout, st.integers(1, 20), st.integers(2, 19))


def pack_channels(channels, values):
    rows = _core.zeros(len(values), channels.width)
    channels.view(rows)[:] = values
    return rows


def run_routing(channels, graph, z, gradient, n_iterations, temperature=1.0, n_threads=2):
    workspace = Workspace(len(z), channels, n_threads)
    router = build_router(workspace, to_kernel_csr(graph), n_iterations, temperature)
    out, grad_z, routing_weights = (
        workspace.allocate_rows(),
        workspace.allocate_rows(),
        _core.zeros(graph.nnz, channels.stride),
    )
    router.forward(pack_channels(channels, z), out, routing_weights)
    router.backward(pack_channels(channels, z), pack_channels(channels, gradient), grad_z)
    return (
        channels.view(out),
        routing_weights[:, : channels.n_channels],
        channels.view(grad_z),
    )


def draw_inputs(rng, n, channels):
    shape = (n, channels.n_channels, channels.channel_dim)
    return reference.normalize_channels(rng.normal(size=shape) + 0.5), rng.normal(
        size=shape
    )


@given(seeds, st.integers(1, 70), st.floats(0, 9), channel_layouts, st.integers(1, 4))
@example(0, 60, 5, ChannelLayout(4, 16), 7)
@example(0, 60, 5, ChannelLayout(4, 8), 1)
@example(0, 60, 5, ChannelLayout(8, 8), 2)
@example(0, 20, 0, ChannelLayout(3, 10), 2)
def test_forward_and_backward_match_reference(
    simd_target, seed, n, degree, channels, n_iterations
):
    rng = np.random.default_rng(seed)
    graph, (z, gradient) = make_random_graph(rng, n, degree), draw_inputs(rng, n, channels)
    out, routing_weights, grad_z = run_routing(
        channels, graph, z, gradient, n_iterations, 0.7
    )
    expected, expected_weights = reference.compute_routing(z, graph, n_iterations, 0.7)
    assert_close(out, expected, 1000)
    assert_close(routing_weights, expected_weights, 1000)

    direction, step = rng.normal(size=z.shape), 1e-6
    plus, minus = (
        reference.compute_routing(z + s * direction, graph, n_iterations, 0.7)[0]
        for s in (step, -step)
    )
    derivative = np.sum((plus - minus) * gradient) / (2 * step)
    tolerance = (1e-7 if simd_target == "float64" else 1e-4) * float(np.linalg.norm(grad_z))
    assert np.sum(grad_z * direction) == pytest.approx(derivative, abs=tolerance + 1e-8)


@pytest.mark.parametrize("n_iterations", [1, 2])
def test_many_chunks_and_a_hub_are_bitwise_reproducible_across_thread_counts(
    simd_target, n_iterations, rng
):
    n, channels = 3000, ChannelLayout(4, 16)
    edges = sparse.random_array((n, n), density=3 / n, rng=rng).tolil()
    edges[7, :] = 0.01
    graph, (z, gradient) = sparse.csr_array(edges + edges.T), draw_inputs(rng, n, channels)
    results = [
        run_routing(channels, graph, z, gradient, n_iterations, n_threads=count)
        for count in (1, 2, 5)
    ]
    for result in results[1:]:
        for actual, first in zip(result, results[0], strict=True):
            np.testing.assert_array_equal(actual, first)
    direction = rng.normal(size=z.shape)
    plus, minus = (
        reference.compute_routing(z + s * direction, graph, n_iterations)[0]
        for s in (1e-6, -1e-6)
    )
    derivative = np.sum((plus - minus) * gradient) / 2e-6
    assert np.sum(results[0][2] * direction) == pytest.approx(derivative, rel=1e-3)


def test_zero_iterations_give_uniform_weights(simd_target, rng):
    channels, graph = ChannelLayout(3, 5), make_random_graph(rng, 30, 4)
    routing_weights = run_routing(channels, graph, *draw_inputs(rng, 30, channels), 0)[1]
    assert_close(routing_weights, np.full_like(routing_weights, 1 / 3))


def test_zero_channel_has_zero_output_and_gradient(simd_target, rng):
    channels, graph = ChannelLayout(4, 16), make_random_graph(rng, 30, 4)
    z, gradient = draw_inputs(rng, 30, channels)
    z[:, 2] = 0
    out, _, grad_z = run_routing(channels, graph, z, gradient, 7)
    assert not out[:, 2].any() and not grad_z[:, 2].any()
    assert np.isfinite(grad_z).all()


@given(seeds, channel_layouts, st.sampled_from([0.0, 1.0]))
def test_channel_norm_matches_reference(simd_target, seed, channels, softness):
    rng = np.random.default_rng(seed)
    rows, gradient, direction = rng.normal(
        size=(3, 9, channels.n_channels, channels.channel_dim)
    )
    layer = ChannelNorm(Workspace(9, channels, 2), softness)
    assert_close(
        channels.view(layer.forward(pack_channels(channels, rows), None, None)),
        reference.normalize_channels(rows, softness),
    )
    grad_rows = channels.view(layer.backward(pack_channels(channels, gradient), None, None))
    plus, minus = (
        reference.normalize_channels(rows + s * direction, softness) for s in (1e-6, -1e-6)
    )
    derivative = np.sum((plus - minus) * gradient) / 2e-6
    assert np.sum(grad_rows * direction) == pytest.approx(
        derivative, abs=1e-5 * float(np.linalg.norm(grad_rows))
    )
