"""Cell Ranger's output: a Matrix Market file of genes by cells, and two lists of names."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from .._utils.errors import InputError
from .._utils.optional import import_optional


class TenxFiles(NamedTuple):
    matrix: Path
    barcodes: Path
    features: Path


def find_tenx_files(path: Path) -> TenxFiles | None:
    """Return the files if `path` is such a directory or its matrix, and otherwise None.

    The three names may share a prefix, and each file may be gzipped.
    """
    matrices = [*path.glob("*matrix.mtx*")] if path.is_dir() else [path]
    if len(matrices) != 1 or not (name := matrices[0].name.removesuffix(".gz")).endswith(
        "matrix.mtx"
    ):
        return None

    def find_file(*stems: str) -> Path | None:
        prefix = name.removesuffix("matrix.mtx")
        names = (f"{prefix}{stem}.tsv{suffix}" for stem in stems for suffix in ("", ".gz"))
        return next(filter(Path.is_file, map(matrices[0].with_name, names)), None)

    barcodes, features = find_file("barcodes"), find_file("features", "genes")
    return TenxFiles(matrices[0], barcodes, features) if barcodes and features else None


def build_tenx_anndata(files: TenxFiles, counts: Any) -> Any:
    """Return an AnnData of the genes in `counts`, the content of `files.matrix`."""
    anndata = import_optional("anndata", "anndata")
    barcodes, features = (
        pd.read_csv(path, sep="\t", header=None, dtype=str, na_filter=False)
        for path in (files.barcodes, files.features)
    )
    if counts.shape != (len(features), len(barcodes)):
        raise InputError(
            f"{files.matrix.name} has the shape {counts.shape}, but there are "
            f"{len(features):,} features and {len(barcodes):,} barcodes"
        )
    # The columns are the id, the symbol and the kind, such as "Antibody Capture".
    is_gene = np.asarray(features.get(2, "Gene Expression") == "Gene Expression")
    genes = np.flatnonzero(is_gene) if is_gene.ndim and is_gene.any() else slice(None)
    features = features.iloc[genes]
    symbols = pd.Index(features.iloc[:, min(1, features.shape[1] - 1)].to_list())
    return anndata.AnnData(
        sparse.csr_array(counts.T, dtype=np.float32)[:, genes],
        pd.DataFrame(index=pd.Index(barcodes[0].to_list())),
        pd.DataFrame(
            {"gene_ids": features[0].to_list()}, anndata.utils.make_index_unique(symbols)
        ),
    )
