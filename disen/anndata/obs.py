"""Reading labels and groups from `obs`, and writing summaries to `uns`."""

from collections.abc import Collection, Hashable
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._utils.errors import InputError
from .._utils.formatting import format_count, format_list


def _get_categorical(adata: Any, column: str) -> pd.Series[Any]:
    if column not in adata.obs:
        available = format_list([*adata.obs]) or "none"
        raise InputError(f"obs has no column {column!r}. Its columns are: {available}.")
    values: pd.Series[Any] = adata.obs[column].astype("category")
    return values


def read_groups(adata: Any, column: str) -> NDArray[np.intp]:
    """Return `obs[column]`, which must be complete, as consecutive indices from 0."""
    codes = np.asarray(_get_categorical(adata, column).cat.codes)
    if n_missing := int(np.sum(codes < 0)):
        raise InputError(
            f"obs[{column!r}] is missing for {format_count(n_missing, 'cell')}."
        )
    return np.unique_inverse(codes).inverse_indices


class CellLabels(NamedTuple):
    """A column of `obs` as indices into `classes`, with -1 for an unlabeled cell."""

    column: str
    classes: list[Hashable]
    codes: NDArray[np.intp]

    @classmethod
    def from_obs(cls, adata: Any, column: str, unlabeled: Collection[Hashable]) -> Self:
        markers = ["", *([unlabeled] if isinstance(unlabeled, str) else unlabeled)]
        values = _get_categorical(adata, column)
        values = values.where(~values.isin(markers)).cat.remove_unused_categories()
        if len(values.cat.categories) < 2:
            raise InputError(f"obs[{column!r}] must have labels of at least two classes.")
        return cls(
            column, list(values.cat.categories), np.asarray(values.cat.codes, np.intp)
        )

    @property
    def names(self) -> list[str]:
        """The classes as text, so that the value -1 can be a class."""
        return [str(value) for value in self.classes]

    def to_targets(self) -> NDArray[np.object_]:
        """Return each cell's name, or None."""
        return np.array([*self.names, None], dtype=object)[self.codes]

    def format_summary(self) -> str:
        return (
            f"Label: obs[{self.column!r}]; {np.sum(self.codes >= 0):,} of "
            f"{len(self.codes):,} labeled, in {format_count(len(self.classes), 'class')}"
        )


def write_summary(adata: Any, key: str, notes: list[str], verbose: bool) -> None:
    """Store the lines `notes` in `uns["disen"][key]`, and print them if `verbose`."""
    summary = "\n".join(notes)
    adata.uns["disen"] = {**adata.uns.get("disen", {}), key: summary}
    if verbose:
        print(summary)
