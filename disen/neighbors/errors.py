"""The error for a row whose distances are undefined."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from numpy.typing import NDArray

from .._utils.errors import InputError

type RowMap = Sequence[int] | NDArray[Any]


class UndefinedDistanceError(InputError):
    """Names the query `row` and, if the problem concerns a pair, the `fitted_row`."""

    def __init__(self, reason: str, row: int, fitted_row: int | None = None) -> None:
        super().__init__(reason, row, fitted_row)
        self.reason, self.row, self.fitted_row = reason, row, fitted_row

    def __str__(self) -> str:
        if self.fitted_row is None:
            return f"Row {self.row} of X {self.reason}"
        return f"Between row {self.row} and fitted row {self.fitted_row}, {self.reason}"


@contextmanager
def map_error_rows(rows: RowMap, fitted_rows: RowMap | None = None) -> Iterator[None]:
    """Report the original row indices, for a search on `X[rows]` among `fitted_rows`."""
    try:
        yield
    except UndefinedDistanceError as error:
        fitted_row = error.fitted_row
        if fitted_row is not None and fitted_rows is not None:
            fitted_row = int(fitted_rows[fitted_row])
        raise UndefinedDistanceError(
            error.reason, int(rows[error.row]), fitted_row
        ) from None
