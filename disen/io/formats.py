"""Dispatch on a file's extension to the library that reads the format."""

import gzip
import re
import warnings
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
import scipy.io
from numpy.typing import NDArray
from scipy import sparse

from .._utils.errors import InputError
from .._utils.files import PathLike
from .._utils.memory import check_memory
from .._utils.optional import import_optional
from .._utils.validation import validate_csr
from ..graph import CSRArray
from .delimited import RawTable, parse_delimited
from .graph_formats import GraphRecords, parse_graph_text, parse_graphml
from .header import HeaderHints, build_table
from .table import ColumnTable, Dialect, normalize_name
from .tenx import build_tenx_anndata, find_tenx_files
from .values import convert_to_text

# Peak memory for each byte of text, for each stored value, and for each id or name.
BYTES_PER_CHARACTER, BYTES_PER_VALUE, BYTES_PER_NAME = 8, 24, 64
UNSUPPORTED_EXTENSIONS = (".json", ".cyjs", ".cx", ".xgmml", ".dot", ".gv", ".zip", ".pkl")
KONECT_HEADER = re.compile(r"% ?(sym|asym|bip) +\w+.*\n")


@dataclass
class ParsedFile:
    """The content of one file. `annotations` are columns that are never features."""

    table: ColumnTable
    matrix: CSRArray | None = None
    annotations: set[str] = field(default_factory=set)
    id_column: str | None = None
    edges: ColumnTable | CSRArray | None = None  # of a file that also holds the nodes
    is_directed: NDArray[np.bool_] | None = None  # for each edge, if the file declares it
    adata: Any = None  # anndata is optional


def read_file(file: PathLike, dialect: Dialect, hints: HeaderHints) -> ParsedFile:
    """Read a file. Every error in its content becomes an `InputError` that names it."""
    path = Path(file)
    tenx_files = find_tenx_files(path) if hints.role == "nodes" else None
    if not path.exists() or (path.is_dir() and tenx_files is None):
        raise FileNotFoundError(f"There is no file {path}.")
    if hints.role != "nodes":
        dialect = Dialect(decimal=dialect.decimal, encoding=dialect.encoding)
    try:
        if tenx_files is not None:
            counts = _load_matrix_market(tenx_files.matrix)
            return _convert_anndata(path, build_tenx_anndata(tenx_files, counts))
        if (extension := _get_extension(path)) in UNSUPPORTED_EXTENSIONS:
            raise InputError(f"{extension} files are not supported. Export CSV or GraphML")
        if extension in READERS and zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _check_size(2 * sum(member.file_size for member in archive.infolist()))
        return READERS.get(extension, _read_text)(path, dialect, hints)
    except ModuleNotFoundError:
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        causes = {MemoryError: "it does not fit in memory", KeyError: f"it lacks {error}"}
        cause = next((causes[key] for key in causes if isinstance(error, key)), str(error))
        raise InputError(f"Cannot read {path}: {cause.rstrip('.')}.") from error


def _get_extension(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _check_size(n_bytes: float) -> None:
    check_memory(n_bytes, "its content", "Pass a smaller file.")


def _read_bytes(path: Path) -> bytes:
    """Read a file, and stop as soon as its decompressed size is past the memory limit."""
    chunks: list[bytes] = []
    if path.suffix.lower() != ".gz":
        _check_size(BYTES_PER_CHARACTER * path.stat().st_size)
        return path.read_bytes()
    with gzip.open(path) as file:
        while chunk := file.read(2**24):
            chunks.append(chunk)
            _check_size(BYTES_PER_CHARACTER * file.tell())
    return b"".join(chunks)


def _read_text(path: Path, dialect: Dialect, hints: HeaderHints) -> ParsedFile:
    try:
        text = _read_bytes(path).decode(dialect.encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise InputError(
            f"it is not {dialect.encoding} text. Save it as UTF-8, or pass its "
            "`encoding=`, such as cp1252 or utf-16"
        ) from error
    text = text.replace("\r\n", "\n").replace("\r", "\n") + "\n"
    if records := parse_graph_text(text, _get_extension(path)):
        return _convert_graph(path, records)
    if hints.role == "edges" and (konect := KONECT_HEADER.match(text)):
        return _read_konect(path, re.sub(r"(?m)^%.*\n", "", text), konect[1])
    raw = parse_delimited(text, dialect.separator)
    return ParsedFile(build_table(path.name, raw, dialect, hints))


def _read_konect(path: Path, text: str, structure: str) -> ParsedFile:
    arrays = parse_delimited(text.replace("\t", " "), " ").columns
    columns = dict(zip(("source", "target", "weight", "timestamp"), arrays, strict=False))
    table = ColumnTable(path.name, columns, len(arrays[0]))
    if structure == "bip":  # each side is numbered from 1
        left, right = (column.cast(pa.int64()) for column in arrays[:2])
        columns["target"] = pc.add(right, pc.max(left))
        table.notes.append(f"{path.name} is bipartite: added {pc.max(left)} to each target")
    return ParsedFile(table, is_directed=np.full(table.n_rows, structure == "asym"))


def _convert_graph(path: Path, records: GraphRecords) -> ParsedFile:
    frames = (
        pd.DataFrame(records.nodes, columns=None if records.nodes else ["id"]),
        pd.DataFrame(
            records.edges, columns=None if records.edges else ["source", "target"]
        ),
    )
    nodes, edges = (ColumnTable.from_frame(path.name, frame) for frame in frames)
    is_directed = (
        None if records.is_directed is None else np.array(records.is_directed, bool)
    )
    return ParsedFile(nodes, id_column="id", edges=edges, is_directed=is_directed)


def _read_workbook(path: Path, dialect: Dialect, hints: HeaderHints) -> ParsedFile:
    calamine = import_optional("python_calamine", "io")
    has_merged_ranges = _get_extension(path) != ".ods"
    with calamine.CalamineWorkbook.from_path(path) as book:
        names = {normalize_name(name): name for name in book.sheet_names}
        if dialect.sheet is not None and normalize_name(dialect.sheet) not in names:
            raise InputError(f"it has no sheet {dialect.sheet!r}, only {book.sheet_names}")
        visible = calamine.SheetVisibleEnum.Visible
        candidates = [
            sheet.name for sheet in book.sheets_metadata if sheet.visible == visible
        ]
        name = names.get(normalize_name(dialect.sheet or hints.role))
        if dialect.sheet or name in candidates:
            candidates = [name]
        for name in candidates:
            sheet = book.get_sheet_by_name(name, load_merged_cells=has_merged_ranges)
            if sheet.height > 1 and sheet.width > 1:  # skip empty sheets and cover notes
                break
        rows = sheet.to_python(skip_empty_area=False)
    # A range is filled downward only, since a title is merged across a row.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if has_merged_ranges else []:
        for row in rows[top + 1 : bottom + 1] if left < len(rows[0]) else []:
            row[left] = rows[top][left]

    def format_value(value: object) -> str:
        if not isinstance(value, float):
            return str(value)
        # A fourth decimal keeps the point of 1.234 from being taken for a thousands mark.
        text = re.sub(r"\.\d{3}$", r"\g<0>0", str(value).removesuffix(".0"))
        return text.replace(".", dialect.decimal or ".")

    columns = [pa.array(map(format_value, column)) for column in zip(*rows, strict=True)]
    raw = RawTable(columns[(sheet.start or (0, 0))[1] :], [], [], "")
    source = path.name if len(names) == 1 else f"{path.name} (sheet {name})"
    return ParsedFile(build_table(source, raw, dialect, hints))


def _read_parquet(path: Path, dialect: Dialect, hints: HeaderHints) -> ParsedFile:
    with path.open("rb") as file, pyarrow.parquet.ParquetFile(file) as parquet:
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
        _check_size(
            sum(BYTES_PER_VALUE * c.num_values + c.total_uncompressed_size for c in chunks)
        )
        stored = parquet.read()
    metadata = stored.schema.pandas_metadata or {"index_columns": [], "columns": []}
    categorical = {
        c["field_name"] for c in metadata["columns"] if c["pandas_type"] == "categorical"
    }
    arrays = {name: stored[name].combine_chunks() for name in stored.column_names}
    index = {
        name: arrays.pop(name)
        for name in metadata["index_columns"]
        if isinstance(name, str)
    }
    for level in metadata["index_columns"]:  # pandas stores a RangeIndex as metadata only
        if isinstance(level, dict):
            ids = range(level["start"], level["stop"], level["step"])
            if len(ids) == len(stored) and (level["name"] or ids != range(len(ids))):
                index[str(level["name"] or "__index_level_0__")] = pa.array(ids)
    if (unnamed := index.pop("__index_level_0__", None)) is not None:
        index["index" if len(unnamed.unique()) == len(unnamed) else "unnamed 1"] = unnamed
    columns: dict[str, pa.Array] = {}
    for name, column in (index | arrays).items():
        if _holds_vectors(column):
            vectors = ColumnTable.from_matrix(name, np.stack(list(np.asarray(column))))
            columns |= {f"{name} {key}": array for key, array in vectors.columns.items()}
        elif pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
            columns[name] = pa.array([str(value or "") for value in column.to_pylist()])
        elif name in categorical:
            columns[name] = convert_to_text(column).dictionary_encode()
        else:
            is_text = column.type in (pa.large_string(), pa.string_view())
            columns[name] = column.cast(pa.string()) if is_text else column
    parsed = ParsedFile(ColumnTable(path.name, columns, len(stored)))
    for name, column in index.items() if len(index) == 1 and unnamed is None else ():
        if len(column.unique()) == len(column):
            parsed.id_column = parsed.table.find_column("id", name)
    return parsed


def _holds_vectors(column: pa.Array) -> bool:
    """Return whether `column` holds equally long lists of floats, such as embeddings."""
    is_list = hasattr(column, "value_lengths") and column.null_count == 0
    is_float_list = is_list and pa.types.is_floating(column.flatten().type)
    return is_float_list and len(column.value_lengths().unique()) == 1


def _convert_matrix(path: Path, matrix: Any) -> ParsedFile:
    if len(matrix.shape) != 2 or 0 in matrix.shape:
        raise InputError(f"it needs rows and columns, but has the shape {matrix.shape}")
    _check_size(BYTES_PER_NAME * sum(matrix.shape))
    if not isinstance(matrix, np.ndarray):
        table = ColumnTable(path.name, {}, matrix.shape[0], has_header=False)
        return ParsedFile(table, validate_csr(matrix, "it"))
    is_narrow = matrix.dtype.kind == "b" or matrix.dtype == np.float16
    dtype = np.dtype(np.float32) if is_narrow else matrix.dtype.newbyteorder("=")
    return ParsedFile(ColumnTable.from_matrix(path.name, matrix.astype(dtype, copy=False)))


def _read_npy(path: Path, dialect: Dialect, hints: HeaderHints) -> ParsedFile:
    _check_size(2 * path.stat().st_size)
    with path.open("rb") as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
    if array.dtype.names:
        return ParsedFile(ColumnTable.from_frame(path.name, pd.DataFrame(array)))
    return _convert_matrix(path, array[:, None] if array.ndim == 1 else array)


def _read_npz(path: Path, dialect: Dialect, hints: HeaderHints) -> ParsedFile:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
        if "format" in arrays and "shape" in arrays:
            return _convert_matrix(path, sparse.load_npz(path))
        graph, features = _read_csr(arrays, "adj"), _read_csr(arrays, "attr")
        if graph is not None and hints.role == "edges":
            return _convert_matrix(path, graph)
        dense = {
            key: arrays[key] for key in arrays if not key.startswith(("adj_", "attr_"))
        }
    keys = [key for key, array in dense.items() if array.ndim == 2]
    if features is None and "X" not in keys and len(keys) != 1:
        raise InputError(f"it needs one matrix, or one called X, but has {list(dense)}")
    matrix = dense["X" if "X" in keys else keys[0]] if features is None else features
    parsed = _convert_matrix(path, matrix)
    for key, array in dense.items():
        if array.shape == (parsed.table.n_rows,) and hints.role == "nodes":
            parsed.table.columns[key] = pa.array(array)
            parsed.annotations.add(key)
    return replace(parsed, edges=graph)


def _read_csr(arrays: Mapping[str, NDArray[Any]], prefix: str) -> CSRArray | None:
    if f"{prefix}_indptr" not in arrays:
        return None
    keys = ("data", "indices", "indptr", "shape")
    data, indices, indptr, shape = (arrays[f"{prefix}_{key}"] for key in keys)
    return validate_csr(sparse.csr_array((data, indices, indptr), tuple(shape)), prefix)


def _load_matrix_market(path: Path) -> Any:
    _check_size(BYTES_PER_VALUE * scipy.io.mminfo(path)[2])
    return scipy.io.mmread(path, spmatrix=False)


def _read_matrix_market(path: Path, dialect: Dialect, hints: HeaderHints) -> ParsedFile:
    return _convert_matrix(path, _load_matrix_market(path))


def _read_h5ad(path: Path, dialect: Dialect, hints: HeaderHints) -> ParsedFile:
    anndata = import_optional("anndata", "anndata")
    with import_optional("h5py", "anndata").File(path) as file:
        sizes: list[int] = []
        file.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
        _check_size(sum(sizes))
    with warnings.catch_warnings(action="ignore"):  # about older layouts, which it upgrades
        return _convert_anndata(path, anndata.read_h5ad(path))


def _convert_anndata(path: Path, adata: Any) -> ParsedFile:
    table = ColumnTable.from_frame(path.name, adata.obs)
    table.columns = {"obs_names": pa.array(adata.obs_names.tolist())} | table.columns
    return ParsedFile(table, None, set(table.columns), "obs_names", adata=adata)


READERS: dict[str, Callable[[Path, Dialect, HeaderHints], ParsedFile]] = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), _read_workbook),
    **dict.fromkeys((".parquet", ".pq"), _read_parquet),
    ".npy": _read_npy,
    ".npz": _read_npz,
    ".mtx": _read_matrix_market,
    ".graphml": lambda path, *_: _convert_graph(path, parse_graphml(_read_bytes(path))),
    ".h5ad": _read_h5ad,
}
