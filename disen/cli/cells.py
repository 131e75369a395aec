"""The options --batch-key and --h5ad."""

import io
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._core import FloatArray
from .._utils.errors import InputError
from .._utils.files import Writer
from .._utils.optional import import_optional
from ..expression.genes import find_empty_cells
from ..expression.slots import escape_column_name
from ..io import Dataset
from .output_files import ANNDATA_SIGNATURE

USER_BLOCK_BYTES = 512


def read_batches(data: Dataset, column: str | None) -> NDArray[np.intp] | None:
    """Return the index of each row's batch, or None without --batch-key."""
    if column is None:
        return None
    name = data.table.resolve_column(column, "batch_key")
    values = np.asarray(data.table.get_text(name))
    if n_missing := int(np.sum(values == "")):
        raise InputError(f"--batch-key: the column {name} is empty in {n_missing:,} rows.")
    indices = pd.factorize(values, sort=True)[0]
    data.notes.append(f"Batches: {indices.max() + 1:,} in column {name}")
    return indices


def read_cell_batches(
    data: Dataset, column: str | None, layer: str | None
) -> NDArray[np.intp] | None:
    """Like `read_batches`, with -1 for an empty cell, which no offset applies to."""
    if (batches := read_batches(data, column)) is not None:
        batches[find_empty_cells(data.cells, layer)] = -1
    return batches


def make_anndata_writer(
    adata: Any, columns: Mapping[str, object], coordinates: FloatArray | None
) -> Writer:
    """Add the `columns` of the CSV files and a layout to `adata`, and return its writer."""
    arrays = {name: np.asarray(values) for name, values in columns.items() if name != "id"}
    table = pd.DataFrame(arrays, adata.obs_names)
    is_probability = np.array([name.startswith("p_") for name in arrays], dtype=bool)
    for name in table.columns[~is_probability]:
        adata.obs[f"disen_{name}"] = table[name]
    if is_probability.any():
        adata.obsm["disen_probabilities"] = table.loc[:, is_probability].rename(
            columns=lambda name: escape_column_name(name.removeprefix("p_"))
        )
    if coordinates is not None:
        adata.obsm["X_disen"] = coordinates

    def write(file: BinaryIO) -> None:
        h5py, buffer = import_optional("h5py", "anndata"), io.BytesIO()
        adata.strings_to_categoricals()
        with h5py.File(buffer, "w", userblock_size=USER_BLOCK_BYTES) as root:
            import_optional("anndata.io", "anndata").write_elem(root, "/", adata)
        # HDF5 ignores the user block, in which the signature identifies the file as ours.
        file.write(ANNDATA_SIGNATURE.ljust(USER_BLOCK_BYTES, b"\0"))
        file.write(buffer.getbuffer()[USER_BLOCK_BYTES:])

    return write
