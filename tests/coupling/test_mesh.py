import numpy as np
import pytest
from scipy.signal import fftconvolve

from disen import Coupling, CouplingSNE, _core
from disen.coupling.backends import TreeBackend
from disen.coupling.mesh import ParticleMesh, compute_length_scale
from disen.coupling.model import compute_log_similarity
from disen.coupling.normalization import FixedDegreeNormalization
from disen.coupling.objective import build_repulsion, to_padded_embedding
from disen.metrics import neighbor_recall

COUPLINGS = [
    Coupling(dof=1),
    Coupling(dof=0.01),
    Coupling(dof=10_000),
    Coupling(kernel="gaussian"),
    Coupling(layout_prior="bernoulli", odds=1e-3),
    Coupling(layout_prior="bernoulli", odds=1e9),
    Coupling(layout_prior="bernoulli", kernel="umap", odds=0.01),
    Coupling(layout_prior="bernoulli", kernel="umap", min_dist=0, odds=0.01),
    Coupling(layout_prior="bernoulli", kernel="umap", min_dist=1, odds=0.01),
]
KERNELS = [coupling.build_embedding_kernel(2, 1, 1) for coupling in COUPLINGS]


def make_clusters(rng, n_points):
    return rng.normal(size=(n_points, 2)) + rng.integers(0, 3, (n_points, 2)) * [4, 3]


def compute_mesh_forces(kernel, points, angle=0.5, n_threads=2):
    row_sums, forces = _core.zeros(len(points)), _core.zeros(len(points), 2)
    mesh = ParticleMesh(kernel, angle, n_threads)
    is_computed = mesh.try_compute_forces(to_padded_embedding(points), row_sums, forces)
    return (row_sums, forces) if is_computed else None


def compute_relative_errors(kernel, points, angle):
    backend = TreeBackend(len(points), 2, kernel, angle=0, n_threads=2)
    embedding = to_padded_embedding(points)
    exact = _core.zeros(len(points)), _core.zeros(len(points), 2)
    backend.compute_forces(embedding, *exact, logarithm=True)
    backend.compute_forces(embedding, _core.zeros(len(points)), exact[1])
    return [
        np.linalg.norm(actual - expected) / np.linalg.norm(expected)
        for actual, expected in zip(
            compute_mesh_forces(kernel, points, angle), exact, strict=True
        )
    ]


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("scale", [1e-3, 1])
def test_mesh_approximates_exact_sums_at_any_scale(rng, kernel, scale):
    points = scale * compute_length_scale(kernel) * make_clusters(rng, 4000)
    sum_error, force_error = compute_relative_errors(kernel, points, 0.5)
    assert sum_error < 2e-3 and force_error < 0.01


@pytest.mark.parametrize("shape", [(16, 32), (48, 80), (240, 144), (400, 64)])
def test_convolution_matches_scipy(simd_target, rng, shape):
    grids = _core.zeros(3, *shape)
    grids[:, 6:-6, 6:-6] = rng.random((3, shape[0] - 12, shape[1] - 12))
    x, y = (0.3 * np.arange(1 - size, size) for size in shape)
    potential = np.exp(compute_log_similarity(KERNELS[0], x[:, None] ** 2 + y**2))
    convolution = _core.convolution.GridConvolution(KERNELS[0], shape, 0.3, 2)
    expected = fftconvolve(grids.sum(axis=0), potential - convolution.min_potential, "same")
    convolution.convolve_in_place(grids)
    # The convolution undoes two B-splines per axis, so they are applied again.
    spline = np.convolve([1, 4, 1], [1, 4, 1]) / 36
    actual = fftconvolve(grids[0], np.outer(spline, spline), "same")
    np.testing.assert_allclose(
        actual[2:-2, 2:-2], expected[2:-2, 2:-2], atol=2e-5 * expected.max()
    )


def test_mesh_is_accurate_between_opposite_corners():
    points = 1e-2 * np.repeat([[0, 0], [1, 0.7]], 2000, axis=0)
    assert compute_relative_errors(KERNELS[0], points, 0.5)[1] < 0.01


@pytest.mark.parametrize("n_points", [1, 3, 8, 9, 1001])
def test_bounds_match_numpy(simd_target, rng, n_points):
    points = to_padded_embedding(5 + rng.normal(size=(n_points, 2)))
    expected = points.min(axis=0), np.ptp(points, axis=0)
    np.testing.assert_array_equal(_core.mesh.compute_bounds(points), expected)
    points[-1, 0] = np.nan
    assert np.isnan(_core.mesh.compute_bounds(points)[1]).all()


def test_mesh_error_decreases_with_angle(float64, rng):
    points = 0.7 * make_clusters(rng, 5000)
    coarse, medium, fine = (
        compute_relative_errors(KERNELS[0], points, angle)[1] for angle in (1, 0.4, 0.2)
    )
    assert coarse > medium > fine and fine < 2e-4


def test_mesh_is_bitwise_equal_across_thread_counts(simd_target, rng):
    points = 7 * make_clusters(rng, 50_000)
    first, *others = (
        compute_mesh_forces(KERNELS[0], points, n_threads=count) for count in (1, 2, 5)
    )
    assert first is not None
    for other in others:
        np.testing.assert_equal(other, first)


@pytest.mark.parametrize("angle", [0.5, 1e-300])
def test_coincident_points_have_zero_force(simd_target, angle):
    row_sums, forces = compute_mesh_forces(KERNELS[0], np.full((5000, 2), 1e6), angle)
    np.testing.assert_allclose(row_sums, 4999, rtol=1e-5)
    assert np.abs(forces).max() < 1e-3


@pytest.mark.parametrize("coordinate", [1e4, -3e38, np.inf, np.nan])
def test_mesh_declines_distant_or_non_finite_points(simd_target, rng, coordinate):
    points = make_clusters(rng, 5000)
    assert compute_mesh_forces(KERNELS[0], points) is not None
    points[77, 1] = coordinate
    assert compute_mesh_forces(KERNELS[0], points) is None


def test_parallel_for_propagates_exceptions():
    with pytest.raises(ZeroDivisionError):
        _core.cpu.parallel_for(lambda divisor: 1 / divisor, [3, 2, 1, 0, 1], 3)


def test_fft_backend_matches_tree_backend_in_a_fit(rng, monkeypatch):
    X = rng.normal(size=(6000, 4)) + 5 * rng.integers(0, 2, (6000, 4))

    def fit_model():
        return CouplingSNE(coupling="umap", random_state=0).fit(X)

    fft_model = fit_model()
    monkeypatch.setattr(ParticleMesh, "try_compute_forces", lambda *_: False)
    tree_model = fit_model()
    assert not np.array_equal(fft_model.embedding_, tree_model.embedding_)
    assert fft_model.kl_divergence_ == pytest.approx(tree_model.kl_divergence_, rel=0.005)
    recalls = [neighbor_recall(X, model.embedding_) for model in (fft_model, tree_model)]
    assert recalls[0] == pytest.approx(recalls[1], abs=0.01)


@pytest.mark.parametrize("outlier_distance", [0, 3.5])
def test_fixed_degree_forces_are_accurate_with_an_isolated_point(rng, outlier_distance):
    points = rng.uniform(-6, 0, (4000, 2))
    points[0] = outlier_distance, -3
    embedding = to_padded_embedding(points)
    normalization = FixedDegreeNormalization(rng.uniform(0.5, 2, 4000), KERNELS[3])
    exact, approximate = (build_repulsion(normalization, 2, angle, 2) for angle in (0, 0.2))
    expected, actual = _core.zeros(4000, 2), _core.zeros(4000, 2)
    exact.compute_forces(embedding, expected)
    approximate.compute_forces(embedding, actual)
    assert approximate.backend._is_accurate == (outlier_distance == 0)
    assert np.abs(actual - expected).max() < 0.01 * np.abs(expected).max()
