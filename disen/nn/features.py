"""Scaled input features, and their products with a weight matrix."""

import threading
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .. import _core
from .._core import FloatArray
from .._utils.validation import FeatureMatrix
from ..graph import KernelCSR, to_kernel_csr

type RowSelection = NDArray[np.integer] | slice


class DropoutState(NamedTuple):
    """A dropout mask, which the kernels recompute from `seed`."""

    rate: float
    seed: int


NO_DROPOUT = DropoutState(0.0, 0)


@dataclass
class _Buffers:
    """The dense rows under the mask `dropout`, and the centering's arrays by width."""

    masked_rows: FloatArray | None = None
    dropout: DropoutState = NO_DROPOUT
    centering: dict[int, tuple[FloatArray, ...]] = field(default_factory=dict)


class Features:
    """A dense or sparse matrix whose rows have a norm of about 1.

    Parameters
    ----------
    rows : array or csr_array of shape (n_nodes, n_columns)
    max_dropout : float
        The highest feature dropout rate that leaves enough values in a row.
    center : array of shape (n_columns,), optional
        Subtracted from every row inside the products, so that sparse rows stay sparse.
        Otherwise the mean row would dominate the channels early in training.
    """

    def __init__(
        self, rows: FeatureMatrix, max_dropout: float, center: FloatArray | None = None
    ) -> None:
        self.rows = rows
        self._initialize(rows.shape, max_dropout, center)

    def _initialize(
        self, shape: tuple[int, ...], max_dropout: float, center: FloatArray | None
    ) -> None:
        self.max_dropout, self.center = max_dropout, center
        self.n_nodes, self.n_columns = shape
        self._buffers: dict[int, _Buffers] = {}

    @cached_property
    def _csr(self) -> KernelCSR:
        return to_kernel_csr(sparse.csr_array(self.rows))

    @cached_property
    def _transposed_csr(self) -> KernelCSR:
        return to_kernel_csr(sparse.csr_array(self.rows.T))

    def _get_buffers(self) -> _Buffers:
        """Return this thread's buffers. Concurrent trainers share the features."""
        return self._buffers.setdefault(threading.get_ident(), _Buffers())

    def _get_centering_buffers(self, width: int) -> tuple[FloatArray, ...]:
        buffers = self._get_buffers().centering
        if width not in buffers:
            buffers[width] = (
                _core.zeros(1, self.n_nodes) + 1,
                _core.zeros(1, width),
                _core.zeros(self.n_columns, width),
            )
        return buffers[width]

    def take(self, node_indices: RowSelection) -> Features:
        """Return the features of some nodes."""
        return Features(self.rows[node_indices], self.max_dropout, self.center)

    def set_rows(self, rows: FloatArray) -> None:
        """Replace the values, as a hidden layer does in each pass. The shape is fixed."""
        self.rows, self._get_buffers().dropout = rows, NO_DROPOUT

    def _apply_dropout(
        self, rows: FloatArray, dropout: DropoutState, n_threads: int
    ) -> FloatArray:
        if not dropout.rate:
            return rows
        buffers = self._get_buffers()
        if buffers.masked_rows is None:
            buffers.masked_rows = _core.zeros(self.n_nodes, self.n_columns)
        if dropout != buffers.dropout:
            _core.rowwise.apply_dropout(rows, buffers.masked_rows, *dropout, n_threads)
            buffers.dropout = dropout
        return buffers.masked_rows

    def matmul(
        self,
        matrix: FloatArray,
        out: FloatArray,
        n_threads: int,
        dropout: DropoutState = NO_DROPOUT,
    ) -> None:
        """Compute out = (dropout(rows) - center) @ matrix."""
        if isinstance(self.rows, np.ndarray):
            rows = self._apply_dropout(self.rows, dropout, n_threads)
            _core.linalg.matmul(rows, matrix, out, n_threads)
        else:
            _core.linalg.spmm(*self._csr, matrix, out, *dropout, False, n_threads)
        if self.center is not None:
            offset = -(self.center @ matrix)
            _core.rowwise.apply_bias_activation(out, offset, -np.inf, n_threads)

    def rmatmul(
        self,
        matrix: FloatArray,
        out: FloatArray,
        partial_sums: FloatArray,
        n_threads: int,
        dropout: DropoutState = NO_DROPOUT,
    ) -> None:
        """Compute out = (dropout(rows) - center).T @ matrix.

        Dense rows use `partial_sums`, of shape (n_partial_sums, *out.shape).
        """
        if isinstance(self.rows, np.ndarray):
            rows = self._apply_dropout(self.rows, dropout, n_threads)
            _core.linalg.matmul_reduce(rows, matrix, partial_sums, n_threads)
            partial_sums.sum(axis=0, out=out)
        else:
            _core.linalg.spmm(*self._transposed_csr, matrix, out, *dropout, True, n_threads)
        if self.center is not None:
            ones, column_sums, correction = self._get_centering_buffers(out.shape[1])
            np.matmul(ones, matrix, out=column_sums)
            center = self.center.reshape(-1, 1)
            _core.linalg.matmul(center, column_sums, correction, n_threads)
            out -= correction
