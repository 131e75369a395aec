"""Tests of the matrix products, dropout, activations, softmax losses and optimizers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import softmax

from disen import _core
from disen.graph import to_kernel_csr
from disen.graph.csr import view_kernel_csr
from disen.optim import Adam, MomentumWithGains

from ..helpers import assert_close, seeds, to_kernel_array


def make_dropout_mask(shape, rate, seed):
    mask = _core.zeros(*shape)
    _core.rowwise.apply_dropout(to_kernel_array(np.ones(shape)), mask, rate, seed, 2)
    return mask


@given(
    seeds,
    st.integers(1, 40),
    st.integers(1, 400),
    st.integers(1, 7),
    st.sampled_from([0, 0.6]),
)
def test_spmm_applies_the_same_dropout_mask_when_transposed(
    simd_target, seed, n, n_columns, n_vectors, rate
):
    rng, width = np.random.default_rng(seed), 16 * n_vectors
    X = sparse.random_array((n, n_columns), density=0.5, rng=rng, format="csr")
    dropped = X.toarray() * make_dropout_mask(X.shape, rate, seed)
    for matrix, expected, transposed in [
        (X, dropped, False),
        (X.T.tocsr(), dropped.T, True),
    ]:
        dense, out = (
            to_kernel_array(rng.normal(size=(matrix.shape[1], width))),
            _core.zeros(len(expected), width),
        )
        _core.linalg.spmm(*to_kernel_csr(matrix), dense, out, rate, seed, transposed, 2)
        assert_close(out, expected @ dense)


def test_spmm_with_a_dense_matrix_that_is_prefetched(simd_target, rng):
    matrix = sparse.random_array((40, 2**15), density=0.003, rng=rng, format="csr")
    dense, out = to_kernel_array(rng.normal(size=(2**15, 16))), _core.zeros(40, 16)
    _core.linalg.spmm(*view_kernel_csr(matrix), dense, out, 0, 0, False, 2)
    assert_close(out, matrix @ dense)


@given(seeds, st.integers(1, 700), st.integers(1, 20), st.integers(1, 20), st.booleans())
def test_matmul_matches_numpy(simd_target, seed, n, inner_size, width, transpose):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(n, inner_size)), rng.normal(size=(inner_size, width))
    out, transposed_out = _core.zeros(n, width), _core.zeros(width, n)
    stored_a, stored_b = (
        to_kernel_array(a.T if transpose else a),
        to_kernel_array(b.T if transpose else b),
    )
    _core.linalg.matmul(
        stored_a, stored_b, out, 2, transpose_a=transpose, transpose_b=transpose
    )
    _core.linalg.matmul(
        to_kernel_array(a),
        stored_b,
        transposed_out,
        2,
        transpose_b=transpose,
        transpose_out=True,
    )
    assert_close(out, a @ b)
    assert_close(transposed_out.T, a @ b)
    partial_sums = _core.zeros(3, inner_size, width)
    _core.linalg.matmul_reduce(stored_a, out, partial_sums, 2, transpose_a=transpose)
    assert_close(partial_sums.sum(axis=0), a.T @ a @ b)


def test_dropout_is_unbiased_and_independent(simd_target):
    first, second = (make_dropout_mask((400, 250), 0.8, seed) for seed in (1, 2))
    assert_close(np.unique(first), [0, 5])
    assert first.mean() == pytest.approx(1, abs=0.02)
    for other in (second, np.roll(first, 1, axis=0), np.roll(first, 1, axis=1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.015


def test_drop_rows_zeroes_entire_rows(simd_target):
    rows = to_kernel_array(np.ones((5000, 16)))
    _core.rowwise.drop_rows(rows, 0.3, 4, 2)
    np.testing.assert_array_equal(np.unique(rows.sum(axis=1)), [0, 16])
    assert rows.mean() == pytest.approx(0.7, abs=0.02)


@pytest.mark.parametrize("lower_bound", [0, -np.inf])
def test_bias_activation_and_axpby_match_numpy(simd_target, rng, lower_bound):
    x, gradient = rng.normal(size=(2, 50, 32))
    bias, partial_sums = rng.normal(size=32), _core.zeros(3, 32)
    values, grad_x = to_kernel_array(x), to_kernel_array(gradient)
    _core.rowwise.apply_bias_activation(values, to_kernel_array(bias), lower_bound, 2)
    _core.rowwise.backward_bias_activation(values, lower_bound, grad_x, partial_sums, 2)
    assert_close(values, np.maximum(x + bias, lower_bound))
    assert_close(grad_x, gradient * (x + bias > lower_bound))
    assert_close(partial_sums.sum(axis=0), grad_x.sum(axis=0))
    _core.rowwise.axpby(2, to_kernel_array(x), -3, to_kernel_array(gradient), values, 2)
    assert_close(values, 2 * x - 3 * gradient)


@given(seeds, st.integers(1, 3), st.integers(2, 9))
def test_softmax_loss_and_gradient_match_reference(simd_target, seed, n_groups, group_size):
    rng, shape = np.random.default_rng(seed), (n_groups, group_size, 32)
    logits, bias = rng.normal(size=shape), rng.normal(size=(n_groups, group_size, 1))
    labels, targets, weights = rng.random(shape), rng.random(shape), rng.random(32)

    def compute_losses(scores):
        p = softmax(scores, axis=1)
        return (0.7 * weights * (p - targets) ** 2 - labels * np.log(p)).sum(axis=1)

    def flatten_groups(values):
        return to_kernel_array(values.reshape(-1, 32))

    values, losses = flatten_groups(logits), _core.zeros(n_groups, 32)
    _core.softmax.compute_probabilities(
        values, 2, to_kernel_array(bias.ravel()), group_size, values, 2
    )
    assert_close(values, flatten_groups(softmax(2 * logits + bias, axis=1)))
    _core.softmax.compute_loss_gradient(
        values,
        flatten_groups(labels),
        flatten_groups(targets),
        to_kernel_array(weights),
        0.7,
        losses,
        2,
    )
    assert_close(losses, compute_losses(2 * logits + bias))
    direction = rng.normal(size=shape)
    upper, lower = (
        compute_losses(2 * logits + bias + s * direction).sum() for s in (1e-6, -1e-6)
    )
    assert np.sum(values * flatten_groups(direction)) == pytest.approx(
        (upper - lower) / 2e-6, abs=1e-3
    )


def test_adam_matches_reference(simd_target, rng):
    expected, weight_decay = rng.normal(size=48), 0.1
    values, exp_avg, exp_avg_sq = to_kernel_array(expected), 0, 0
    adam = Adam(values, weight_decay, 0.05, 2)
    for step in range(1, 20):
        gradient = rng.normal(size=48)
        adam.step(to_kernel_array(gradient))
        gradient = gradient + weight_decay * expected
        exp_avg, exp_avg_sq = (
            0.9 * exp_avg + 0.1 * gradient,
            0.999 * exp_avg_sq + 0.001 * gradient**2,
        )
        expected = expected - 0.05 * exp_avg / (1 - 0.9**step) / (
            np.sqrt(exp_avg_sq / (1 - 0.999**step)) + 1e-8
        )
    assert_close(values, expected, 500)


def test_momentum_adapts_gains_and_clips_step_norms(simd_target, rng):
    expected, step_sizes = rng.normal(size=(30, 2)), rng.random(30)
    positions, velocity, gains = (
        to_kernel_array(expected),
        np.zeros((30, 2)),
        np.ones((30, 2)),
    )
    optimizer = MomentumWithGains(positions, step_sizes, 1.5, 2)
    for _ in range(20):
        gradient = rng.normal(size=(30, 2))
        optimizer.step(to_kernel_array(gradient), 0.8)
        gains = np.where(
            velocity * gradient < 0, gains + 0.2, np.maximum(gains * 0.8, 0.01)
        )
        velocity = 0.8 * velocity - step_sizes[:, None] * gains * gradient
        velocity *= np.minimum(1, 1.5 / np.linalg.norm(velocity, axis=1, keepdims=True))
        expected = expected + velocity
    assert_close(positions, expected)
