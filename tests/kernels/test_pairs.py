"""The pair kernels against dense NumPy references."""

import numpy as np
import pytest
from scipy import sparse

from disen import _core
from disen.graph import pairs as pairs_module
from disen.graph.pairs import PairGraph, compute_pair_dots
from disen.nn.channels import ChannelLayout

from ..helpers import assert_close, make_random_graph, to_kernel_array

N_NODES = 24
ALL_PAIRS = np.argwhere(~np.eye(N_NODES, dtype=bool)).astype(np.int32)


@pytest.mark.parametrize("share_sources", [False, True])
@pytest.mark.parametrize("max_degree", [1024, 6])
def test_path_counts_match_enumeration(
    simd_target, rng, monkeypatch, max_degree, share_sources
):
    monkeypatch.setattr(pairs_module, "MAX_PATH_DEGREE", max_degree)
    monkeypatch.setattr(pairs_module, "PAIRS_PER_BATCH", 100)
    graph = PairGraph(make_random_graph(rng, N_NODES, 5), 2)
    is_edge = graph.adjacency.toarray() > 0
    degrees = is_edge.sum(axis=1)
    taper, clipped = (1 - degrees.clip(2) / max_degree).clip(0), degrees.clip(2)
    expected = []
    for u, v in ALL_PAIRS:
        common = is_edge[u] & is_edge[v]
        paths = np.outer(is_edge[u], is_edge[v]) & is_edge
        paths[v, :] = paths[:, u] = False
        expected.append(
            [
                *np.sort(degrees[[u, v]]) - is_edge[u, v],
                common.sum(),
                common @ (1 / np.log(clipped)),
                common @ (1 / clipped),
                taper @ paths @ taper,
                (taper / clipped) @ paths @ (taper / clipped),
            ]
        )
    actual = graph.count_paths(ALL_PAIRS, share_sources=share_sources)
    assert_close(np.transpose(actual), np.array(expected))


def test_triangle_sums_match_enumeration(simd_target, rng):
    graph = PairGraph(make_random_graph(rng, N_NODES, 7), 2)
    values, (sources, targets) = rng.normal(size=(graph.n_edges, 3)), graph.edges.T
    dense_values, similarities = np.zeros((N_NODES, N_NODES, 3)), np.zeros((N_NODES,) * 2)
    dense_values[sources, targets] = dense_values[targets, sources] = values
    similarities[sources, targets] = graph.edge_paths.jaccard**2
    one_side = np.einsum("uwc,vw->uvc", dense_values, similarities + similarities.T)
    expected = (one_side + one_side.transpose(1, 0, 2))[tuple(ALL_PAIRS.T)]
    assert_close(graph.sum_over_triangles(values, ALL_PAIRS), expected)


def test_sampled_triangle_sums_are_scaled_to_the_degree(monkeypatch):
    graph = PairGraph(sparse.csr_array(1 - np.eye(200)), 1)
    ones, pair = np.ones((graph.n_edges, 1)), np.array([[3, 7]], np.int32)
    sampled = graph.sum_over_triangles(ones, pair)
    monkeypatch.setattr(pairs_module, "MAX_TRIANGLE_SAMPLES", 200)
    np.testing.assert_allclose(sampled, graph.sum_over_triangles(ones, pair), rtol=0.02)


@pytest.mark.parametrize("shape", [(1, 40), (3, 5), (4, 16), (20, 3)])
def test_channel_dots_and_their_gradient(simd_target, rng, shape):
    layout, channels = ChannelLayout(*shape), rng.normal(size=(N_NODES, *shape))
    rows = _core.zeros(N_NODES, layout.width)
    layout.view(rows)[:] = channels
    left, right = channels[ALL_PAIRS.T]
    dots = compute_pair_dots(rows, ALL_PAIRS, 2, layout.stride)
    assert_close(dots[:, : shape[0]], np.sum(left * right, axis=2))

    grad_dots, actual = rng.normal(size=dots.shape), _core.zeros(*rows.shape)
    _core.pairs.backward_channel_dots(
        rows, np.ascontiguousarray(ALL_PAIRS), to_kernel_array(grad_dots), actual, 3
    )
    expected, factors = np.zeros_like(channels), grad_dots[:, : shape[0], None]
    np.add.at(expected, ALL_PAIRS[:, 0], factors * right)
    np.add.at(expected, ALL_PAIRS[:, 1], factors * left)
    assert_close(layout.view(actual), expected)
