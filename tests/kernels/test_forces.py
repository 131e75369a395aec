"""Tests of the attraction and Barnes-Hut repulsion kernels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from disen import Coupling, CouplingSNE, _core
from disen.coupling.objective import to_padded_embedding
from disen.graph.csr import view_kernel_csr

from .. import reference
from ..helpers import assert_close, make_random_graph, seeds, to_kernel_array

COUPLINGS = [
    Coupling(dof=1),
    Coupling(dof=2),
    Coupling(dof=0.4),
    Coupling(kernel="gaussian"),
    Coupling(layout_prior="bernoulli", dof=1, odds=0.3),
    Coupling(layout_prior="bernoulli", kernel="umap", odds=0.01),
    Coupling(layout_prior="bernoulli", kernel="umap_unbounded", odds=1),
]
KERNELS = [coupling.build_embedding_kernel(2, 1, 1) for coupling in COUPLINGS]
kernels = st.sampled_from(KERNELS)
# The forces use the CPU's approximate reciprocal, which is accurate to 12 to 14 bits.
APPROX_EPSILONS = 15_000


def compute_repulsion(
    kernel, points, angle, masses=None, query_points=None, rebuild=True, n_threads=2
):
    positions = to_padded_embedding(points)
    tree = _core.repulsion.BarnesHutTree(
        len(points), max(points.shape[1], 2), kernel, angle, 0, n_threads
    )
    if (
        not rebuild
    ):  # keep a point order that was built for other, more spread out positions
        tree.update(100 * positions[::-1].copy())
    tree.update(positions, None if masses is None else to_kernel_array(masses))
    targets = positions if query_points is None else to_padded_embedding(query_points)
    sums, forces = _core.zeros(len(targets)), _core.zeros(*targets.shape)
    tree.compute_forces(sums, forces, None if query_points is None else targets)
    return sums, forces[:, : points.shape[1]]


@given(seeds, kernels, st.integers(2, 80), st.integers(1, 7), st.floats(0, 40))
def test_attraction_matches_reference(simd_target, seed, kernel, n, n_dims, degree):
    rng = np.random.default_rng(seed)
    P, points = make_random_graph(rng, n, degree), rng.normal(size=(n, n_dims))
    deltas, values, force_coefficients = reference.compute_pair_terms(
        kernel, points, points
    )
    attraction = _core.attraction.Attraction(*view_kernel_csr(P), kernel, 2)
    positions, losses = to_padded_embedding(points), _core.zeros(n)
    forces = positions.copy()
    attraction.compute_forces(positions, positions, 3, -1, forces)
    attraction.compute_losses(positions, positions, losses)
    expected = (
        3 * np.einsum("ij,ijk->ik", P.toarray() * force_coefficients, deltas) - points
    )
    assert_close(forces[:, :n_dims], expected, APPROX_EPSILONS)
    assert_close(losses, -(P.toarray() * np.log(values)).sum(axis=1), 1000)


@given(seeds, kernels, st.integers(2, 300), st.integers(1, 7), st.booleans())
def test_repulsion_matches_reference_for_zero_and_tiny_angles(
    simd_target, seed, kernel, n, n_dims, rebuild
):
    rng = np.random.default_rng(seed)
    points, masses = (
        to_kernel_array(rng.normal(size=(n, n_dims))).astype(float),
        rng.uniform(0.5, 2, n),
    )
    for query_points in (None, to_kernel_array(rng.normal(size=(5, n_dims))).astype(float)):
        expected = reference.compute_repulsion(kernel, points, masses, query_points)
        for angle in [0, 1e-12] if n_dims <= 3 else [0]:
            actual = compute_repulsion(kernel, points, angle, masses, query_points, rebuild)
            for actual_array, expected_array in zip(actual, expected, strict=True):
                assert_close(actual_array, expected_array, APPROX_EPSILONS)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("n_dims", [1, 2, 3])
def test_barnes_hut_error_decreases_with_angle(float64, rng, kernel, n_dims):
    points = rng.normal(size=(800, n_dims)) + 3 * rng.integers(0, 3, (800, n_dims))
    exact = compute_repulsion(kernel, points, 0)[1]
    errors = [
        np.linalg.norm(compute_repulsion(kernel, points, angle)[1] - exact)
        / np.linalg.norm(exact)
        for angle in (1, 0.5, 0.25, 0.1, 0.02)
    ]
    assert errors == sorted(errors, reverse=True)
    assert errors[0] > 1e-5 and errors[1] < 0.05 and errors[-1] < 1e-4


def test_barnes_hut_is_accurate_and_independent_of_thread_count(simd_target, rng):
    points = 20 * rng.normal(size=(5000, 2))
    exact = compute_repulsion(KERNELS[0], points, 0)[1]
    results = [
        compute_repulsion(KERNELS[0], points, 0.5, n_threads=n_threads)[1]
        for n_threads in (1, 2, 5)
    ]
    assert np.linalg.norm(results[0] - exact) < 0.02 * np.linalg.norm(exact)
    np.testing.assert_array_equal(results[0], results[1])
    np.testing.assert_array_equal(results[0], results[2])


def test_coincident_points_have_zero_force(simd_target):
    sums, forces = compute_repulsion(KERNELS[0], np.ones((1000, 2)), 0.5)
    assert_close(sums, np.full(1000, 999), APPROX_EPSILONS)
    assert np.abs(forces).max() < 1e-3


def test_tree_rebuilds_when_interaction_lists_grow(rng):
    tree = _core.repulsion.BarnesHutTree(20_000, 3, KERNELS[0], 0.5, 0.5, 2)
    tree.update(to_padded_embedding(1e-3 * rng.normal(size=(20_000, 3))))
    assert tree.get_mean_list_length() < 50
    tree.update(to_padded_embedding(0.1 * rng.normal(size=(20_000, 3))))
    assert 50 < tree.get_mean_list_length() < 2000


@pytest.mark.parametrize(("prior", "n_dims"), [("fixed_degree", 2), ("fixed_edges", 3)])
@pytest.mark.parametrize("n_points", [400, 401, 1000, 5000])
def test_tree_traversal_stays_within_its_buffers(
    simd_target, monkeypatch, rng, n_points, prior, n_dims
):
    """An out-of-bounds access fails this test under `make sanitize`."""
    list_lengths = []

    class RecordingTree(_core.repulsion.BarnesHutTree):
        def compute_forces(self, *args, **kwargs):
            list_lengths.append(self.get_mean_list_length())
            super().compute_forces(*args, **kwargs)

    monkeypatch.setattr(_core.repulsion, "BarnesHutTree", RecordingTree)
    monkeypatch.setattr("disen.coupling.mesh.FIXED_COST", np.inf)  # never use the mesh
    model = CouplingSNE(
        n_components=n_dims,
        coupling=Coupling(layout_prior=prior),
        random_state=0,
        max_iter=3,
        perplexity=4,
    )
    assert np.isfinite(model.fit_transform(rng.normal(size=(n_points, 4)))).all()
    assert len(list_lengths) >= 3
    # Exact repulsion would list every point outside the group of 16.
    assert min(list_lengths) < n_points / 2
