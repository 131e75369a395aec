"""Detection of duplicate rows by hashing."""

from collections.abc import Iterator
from hashlib import sha256
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import gen_batches

from .._utils.validation import FeatureMatrix


def hash_rows(X: FeatureMatrix) -> NDArray[np.bytes_]:
    """Return a 128-bit digest of each row's values, independent of their float dtype.

    Model files store the digests, so they must not change.
    """
    digests = [sha256(row).digest() for row in _iter_row_bytes(X)]
    return np.array(digests, dtype="S16")


def _iter_row_bytes(X: FeatureMatrix) -> Iterator[bytes]:
    for batch in gen_batches(X.shape[0], 1024):
        rows = X[batch].astype(np.float64)
        if isinstance(rows, np.ndarray):
            # Adding zero turns -0.0 into 0.0.
            rows = np.add(rows, 0.0, order="C")
            yield from rows.view(f"V{rows[0].nbytes}").ravel().tolist()
        else:
            rows.eliminate_zeros()
            entries = np.column_stack([rows.indices, rows.data])
            for start, stop in pairwise(rows.indptr.tolist()):
                yield entries[start:stop].tobytes()


def find_unique_rows(
    hashes: NDArray[np.bytes_] | NDArray[np.intp],
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Deduplicate `hashes`, in order of first occurrence.

    Returns
    -------
    unique_rows : array of shape (n_unique,)
        The index of the first occurrence of each hash, ascending.
    inverse_indices : array of shape (n_rows,)
        `hashes[unique_rows][inverse_indices]` equals `hashes`.
    """
    # Sorting integers is many times faster than sorting bytes.
    prefixes = hashes.astype("S8").view(np.int64) if hashes.dtype.kind == "S" else hashes
    if np.diff(np.sort(prefixes)).all():
        return np.arange(len(hashes)), np.arange(len(hashes))
    _, first_indices, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    unique_rows = np.sort(first_indices)
    return unique_rows, np.searchsorted(unique_rows, first_indices)[inverse]


def find_hashes(
    hashes: NDArray[np.bytes_], known_hashes: NDArray[np.bytes_]
) -> NDArray[np.intp]:
    """Return the index of each hash in `known_hashes`, or -1 where it is absent."""
    order = np.argsort(known_hashes)
    ranks = np.searchsorted(known_hashes, hashes, sorter=order)
    indices = order[ranks.clip(max=len(known_hashes) - 1)]
    return np.where(known_hashes[indices] == hashes, indices, -1)
