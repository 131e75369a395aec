"""Tests of the kernel that combines a matrix with its transpose."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from disen import _core
from disen.coupling.affinity import symmetrize_matrix

from ..helpers import assert_close, seeds

RULES = {
    "mean": lambda p: (p + p.T) / 2,
    "union": lambda p: p + p.T - p * p.T,
    "max": lambda p: np.maximum(p, p.T),
    "none": lambda p: p,
}


def check_symmetrization(dense, rule, n_threads, rng):
    order = rng.permutation(len(dense))
    matrix = sparse.csr_array(dense[:, order].astype(_core.real))
    matrix = sparse.csr_array(
        (matrix.data, order[matrix.indices], matrix.indptr), shape=dense.shape
    )
    result = symmetrize_matrix(matrix, rule, n_threads)
    assert result.has_canonical_format and result.data.all()
    assert_close(result.toarray(), RULES[rule](dense), 4)
    if rule != "none":
        assert (result != result.T).nnz == 0


@given(seeds, st.integers(1, 70), st.floats(0, 1), st.sampled_from(list(RULES)))
def test_symmetrization_matches_dense_formula(simd_target, seed, n, density, rule):
    rng = np.random.default_rng(seed)
    dense = rng.random((n, n)) * (rng.random((n, n)) < density)
    check_symmetrization(dense, rule, 1 + seed % 4, rng)


@pytest.mark.parametrize("length", [1024, 1025])
def test_symmetrization_sorts_long_rows(rng, length):
    dense = np.zeros((1030, 1030))
    dense[[3, 1029], :length] = rng.uniform(0.1, 1, (2, length))
    check_symmetrization(dense, "mean", 2, rng)
