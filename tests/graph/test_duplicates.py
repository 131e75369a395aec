"""Tests of the row digests, which model files store."""

from hashlib import sha256

import numpy as np
import pytest

from disen.neighbors.duplicates import find_unique_rows, hash_rows


@pytest.mark.parametrize("n_columns", [1, 50])
def test_digests_do_not_depend_on_dtype_or_layout(rng, n_columns):
    X = rng.integers(-3, 4, (37, n_columns)) * rng.choice([-1.0, 1.0], (37, n_columns))
    expected = np.array([sha256(row + 0.0).digest() for row in X], "S16")
    for rows in (X, X.astype(np.float32), np.asfortranarray(X), X.astype(int)):
        np.testing.assert_array_equal(hash_rows(rows), expected)


def test_digests_with_equal_prefixes_stay_distinct():
    hashes = np.array([b"12345678a", b"12345678b", b"12345678a", b"2"], "S16")
    np.testing.assert_equal(find_unique_rows(hashes), ([0, 1, 3], [0, 1, 0, 2]))
