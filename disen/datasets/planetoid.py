"""The Planetoid citation graphs (Yang, Cohen and Salakhutdinov 2016; Sen et al. 2008)."""

import hashlib
import io
import os
import pickle
import shutil
import tempfile
from collections import defaultdict
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import Bunch

from .._utils.validation import check_choice
from ..graph import check_graph

DATASET_NAMES = ("cora", "citeseer", "pubmed")
FILE_SUFFIXES = ("y", "allx", "ally", "tx", "ty", "graph", "test.index")
URL = (
    "https://raw.githubusercontent.com/kimiyoung/planetoid/"
    "af6abf468a772cc055bec88c52e4d6f51b7c37e3/data/"
)
N_VALIDATION = 500


def fetch_planetoid(
    name: str, *, data_home: str | os.PathLike[str] | None = None, url: str = URL
) -> Bunch:
    """Load Cora, Citeseer or Pubmed with its public split, downloading it once.

    The graphs are by Sen et al. (2008), and the splits by Yang, Cohen and Salakhutdinov
    (2016): 20 training labels per class, 500 for validation and 1,000 for testing.

    Parameters
    ----------
    name : {"cora", "citeseer", "pubmed"}
        The citation graph, in any letter case.
    data_home : str or path-like, default=None
        The directory of the ``ind.NAME.*`` files. None is ``planetoid`` under
        ``DISEN_DATA`` if that is set, and under the user's cache directory otherwise.
    url : str, default=the Planetoid repository
        The base URL. Set it to use a mirror; the checksums are verified either way.

    Returns
    -------
    sklearn.utils.Bunch
        `X` (sparse), `graph` (sparse), and four label arrays of shape (n_nodes,) with
        -1 for unlabeled nodes: `y` (all labels), `y_train`, `y_val` and `y_test`.

    Raises
    ------
    OSError
        If a download fails, or a file has the wrong checksum.

    Examples
    --------
    >>> from disen.datasets import fetch_planetoid
    >>> fetch_planetoid("cora").X.shape  # doctest: +SKIP
    (2708, 1433)
    """
    name = name.lower() if isinstance(name, str) else name
    check_choice("name", name, DATASET_NAMES)
    directory = (
        _get_default_directory() if data_home is None else Path(data_home).expanduser()
    )
    files = {suffix: f"ind.{name}.{suffix}" for suffix in FILE_SUFFIXES}
    if missing := [file for file in files.values() if not (directory / file).exists()]:
        _download_files(missing, url, directory)
    return _build_dataset(
        {suffix: _read_file(directory / file) for suffix, file in files.items()}
    )


def _get_default_directory() -> Path:
    import pooch

    return Path(os.environ.get("DISEN_DATA") or pooch.os_cache("disen")) / "planetoid"


@cache
def _load_checksums() -> dict[str, str]:
    lines = resources.files().joinpath("planetoid.sha256").read_text().splitlines()
    return {file: digest for digest, file in map(str.split, lines)}


def _download_files(files: list[str], url: str, directory: Path) -> None:
    """Download `files` to a temporary directory, and move them only if all succeed."""
    import pooch

    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory) as temporary_directory:
        for file in files:
            source = f"{url.rstrip('/')}/{file}"
            try:
                pooch.retrieve(source, _load_checksums()[file], file, temporary_directory)
            except (OSError, ValueError) as error:
                cause = "checksum mismatch" if type(error) is ValueError else error
                raise OSError(
                    f"Could not download {source}: {cause}. Nothing was saved. "
                    "Retry, or pass a directory with the files as `data_home=`."
                ) from error
        for file in files:
            shutil.move(Path(temporary_directory, file), directory / file)


class _LegacyCSRMatrix:
    """Receives the attributes of a CSR matrix that was pickled by an old SciPy."""


class _RestrictedUnpickler(pickle.Unpickler):
    """Resolves only the globals that Planetoid files use, so loading cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "numpy.core.multiarray", "_reconstruct":
                return lambda *_: np.empty(0)
            case "numpy", "ndarray":
                return None  # only ever passed to _reconstruct
            case "numpy", "dtype":
                return lambda code, *_: np.dtype(code, copy=True)
            case "scipy.sparse.csr", "csr_matrix":
                return _LegacyCSRMatrix
            case "collections", "defaultdict":
                return defaultdict
            case "__builtin__", "list":
                return list
        raise pickle.UnpicklingError(
            f"Forbidden global in a Planetoid file: {module}.{name}."
        )


def _read_file(path: Path) -> Any:
    """Verify the checksum, and return an array, a CSR matrix or adjacency lists."""
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != _load_checksums()[path.name]:
        raise OSError(f"{path} has a checksum mismatch. Delete it to download it again.")
    if path.suffix == ".index":
        return np.array(content.split(), dtype=np.intp)
    loaded = _RestrictedUnpickler(io.BytesIO(content), encoding="latin1").load()
    if isinstance(loaded, _LegacyCSRMatrix):
        fields = vars(loaded)
        arrays = fields["data"], fields["indices"], fields["indptr"]
        return sparse.csr_array(arrays, shape=fields["_shape"])
    return loaded


def _build_dataset(contents: dict[str, Any]) -> Bunch:
    n_nodes, n_train, test_indices = (
        len(contents["graph"]),
        len(contents["y"]),
        contents["test.index"],
    )
    # 15 Citeseer nodes are in neither `allx` nor `tx`, and have no features or label.
    node_indices = np.concatenate([np.arange(len(contents["ally"])), test_indices])
    features = sparse.vstack([contents["allx"], contents["tx"]], format="coo")
    X = sparse.csr_array(
        (features.data, (node_indices[features.row], features.col)),
        shape=(n_nodes, features.shape[1]),
    )
    y = np.full(n_nodes, -1)
    y[node_indices] = np.vstack([contents["ally"], contents["ty"]]).argmax(axis=1)
    edges = [
        (source, target)
        for source, targets in contents["graph"].items()
        for target in targets
    ]
    data = Bunch(X=X, y=y, graph=check_graph(np.array(edges), n_nodes).adjacency)
    validation = slice(n_train, n_train + N_VALIDATION)
    for key, selection in [
        ("y_train", slice(n_train)),
        ("y_val", validation),
        ("y_test", test_indices),
    ]:
        data[key] = np.full(n_nodes, -1)
        data[key][selection] = y[selection]
    return data
