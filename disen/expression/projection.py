"""Features and a neighbor graph from an AnnData object."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler
from sklearn.utils import gen_batches

from .._core import FloatArray
from .._utils.batches import subsample_rows
from .._utils.errors import InputError
from .._utils.formatting import format_count, format_list
from .._utils.state import State, StateReader
from .._utils.threads import limit_blas_threads
from .._utils.validation import FeatureMatrix, validate_csr
from ..graph import CSRArray
from .genes import get_expression_matrix, match_genes, to_dense
from .normalization import Expression, Normalizer, check_centering
from .weights import compute_gene_weights

N_TOP_GENES = 2000
N_COMPONENTS = 50
# A classifier gains from more components than a neighbor search does.
N_SUPERVISED_COMPONENTS = 128
MAX_PCA_CELLS = 20_000
# The fraction of the fitted genes that new cells must have.
MIN_SHARED_GENE_FRACTION = 0.5
# The target sum of plotted counts, and of the models that have no `Normalizer`.
COUNTS_PER_CELL = 10_000


@dataclass(frozen=True)
class ExpressionProjection:
    """The map from cells to features: `obsm[use_rep]`, a linear projection, or both.

    Attributes
    ----------
    use_rep, layer : str or None
        Keys of `obsm` and of `layers`.
    basis_hash : str or None
        Identifies scanpy's principal axes. Another file's "X_pca" is in another basis,
        and so is recomputed from its genes.
    is_centered : bool
        Whether the fitted matrix was centered.
    normalizer : Normalizer or None
        None without `genes`, and in files of format 1.
    genes, means : arrays of shape (n_genes,), or None
    axes : array of shape (n_genes, n_components), or None
        None if the features are the centered genes.
    """

    use_rep: str | None = None
    basis_hash: str | None = None
    layer: str | None = None
    is_centered: bool = False
    normalizer: Normalizer | None = None
    genes: NDArray[np.object_] | None = None
    means: FloatArray | None = None
    axes: FloatArray | None = None

    def names(self, n_features: int) -> list[str]:
        """Return the names of the output features."""
        if self.use_rep is None and self.axes is None and self.genes is not None:
            return list(self.genes)
        prefix = "PC" if self.use_rep in (None, "X_pca") else self.use_rep
        return [f"{prefix} {index + 1}" for index in range(n_features)]

    def apply(self, adata: Any, notes: list[str]) -> FeatureMatrix:
        """Return the features of new cells, and append the steps taken to `notes`."""
        if self.use_rep is not None and (
            self.basis_hash is None
            or (self.use_rep in adata.obsm and self.basis_hash == _hash_pca_basis(adata))
        ):
            notes.append(f"Features: obsm[{self.use_rep!r}], not rescaled")
            return _get_obsm_matrix(adata, self.use_rep)
        if self.genes is None:
            raise InputError(
                "The model was fitted on the principal components stored in its file, "
                'which cannot be recomputed from these genes. Refit it with `use_rep="X"`.'
            )
        if self.is_centered:
            return self.transform_expression(
                Expression.from_anndata(adata, self.layer), notes
            )
        expression = Expression.read_uncentered(adata, self.layer, "X", notes)
        return self.transform_expression(expression, notes)

    def transform_expression(
        self, expression: Expression, notes: list[str]
    ) -> NDArray[np.float32]:
        """Convert new cells to the fitted units, and project them."""
        assert self.genes is not None
        check_centering(self.is_centered, expression.units is None)
        columns = match_genes(self.genes, expression.genes)
        matched = np.flatnonzero(columns >= 0)
        counts = f"{len(matched):,} of the model's {len(columns):,} genes"
        if len(matched) < MIN_SHARED_GENE_FRACTION * len(columns):
            raise InputError(
                f"These cells have only {counts}. The missing genes are "
                f"{format_list([*self.genes[columns < 0]])}."
            )
        if self.normalizer is None:
            X = _log_normalize_counts(expression)
        else:
            X, genes = self.normalizer.transform(expression)
            columns = match_genes(self.genes, genes)
            matched = np.flatnonzero(columns >= 0)
        if not self.is_centered:
            notes.append(f"{expression.describe_units()}: converted to the model's units")
        notes.append(f"Matched {counts} by name")
        return self.project_genes(X[:, columns[matched]], matched)

    def project_genes(
        self, X: FeatureMatrix, gene_indices: NDArray[np.intp]
    ) -> NDArray[np.float32]:
        """Project the columns `genes[gene_indices]`. Other genes are imputed by `means`."""
        assert self.means is not None
        axes = np.eye(len(self.means)) if self.axes is None else self.axes
        axes, means = axes[gene_indices].astype(np.float64), self.means[gene_indices]
        with limit_blas_threads():
            batches = gen_batches(X.shape[0], 4096)
            scores = np.vstack([X[batch] @ axes for batch in batches]) - means @ axes
        return np.asarray(scores, dtype=np.float32)

    def state_dict(self) -> State:
        return {
            "use_rep": self.use_rep,
            "basis_hash": self.basis_hash,
            "layer": self.layer,
            "is_centered": self.is_centered,
            "normalizer": self.normalizer,
            "genes": self.genes,
            "means": self.means,
            "axes": self.axes,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader(cls.__name__, state) as reader:
            genes = means = axes = None
            if not all(reader.is_none(key) for key in ("genes", "means", "axes")):
                genes = reader.read_array("genes", (None,), "O")
                means = reader.read_array("means", (len(genes),))
                if not reader.is_none("axes"):
                    axes = reader.read_array("axes", (len(genes), None), "fiu")
            return cls(
                use_rep=reader.read_optional("use_rep", str),
                basis_hash=reader.read_optional("basis_hash", str),
                layer=reader.read_optional("layer", str),
                is_centered=reader.read_flag("is_centered"),
                normalizer=reader.read_optional("normalizer", Normalizer),
                genes=genes,
                means=means,
                axes=axes,
            )


def _log_normalize_counts(expression: Expression) -> FeatureMatrix:
    """Return natural logarithms: of normalized counts, or of the stored normalization."""
    if expression.units is not None and expression.units.log_scale:
        expression = replace(
            expression, totals=np.full_like(expression.totals, COUNTS_PER_CELL)
        )
    return expression.normalize(COUNTS_PER_CELL)


def _get_graph_representation(adata: Any) -> str:
    """Return the key of the representation from which scanpy built its neighbor graph."""
    return str(adata.uns.get("neighbors", {}).get("params", {}).get("use_rep") or "X_pca")


def get_representation(
    adata: Any,
    use_rep: str | None,
    layer: str | None,
    notes: list[str],
    class_indices: NDArray[np.intp] | None = None,
) -> tuple[FeatureMatrix, ExpressionProjection]:
    """Return the cells' features, and the projection that computes them for new cells.

    The features are `obsm[use_rep]`. If both keys are None, they are the representation
    behind scanpy's neighbor graph, or `obsm["X_pca"]`. Otherwise they are the principal
    components of X or of `layer`, for which `class_indices` is as in `fit_projection`.
    """
    if use_rep not in (None, "X") and layer is not None:
        raise InputError("Pass `use_rep=` or `layer=`, not both.")
    if use_rep is None and layer is None:
        keys = _get_graph_representation(adata), "X_pca"
        use_rep = next((key for key in keys if key == "X" or key in adata.obsm), None)
    if use_rep is not None and use_rep != "X":
        X = _get_obsm_matrix(adata, use_rep)
        notes.append(
            f"Features: the {X.shape[1]} columns of obsm[{use_rep!r}], not rescaled"
        )
        if use_rep == "X_pca":
            return X, _recover_scanpy_projection(adata)
        return X, ExpressionProjection(use_rep)
    expression = Expression.from_anndata(adata, layer)
    is_variable = adata.var.get("highly_variable")
    X, projection = fit_projection(expression, notes, is_variable, class_indices)
    return X, replace(projection, layer=layer)


def fit_projection(
    expression: Expression,
    notes: list[str],
    is_variable: pd.Series[bool] | None = None,
    class_indices: NDArray[np.intp] | None = None,
) -> tuple[NDArray[np.float32], ExpressionProjection]:
    """Normalize, select genes and fit PCA. Return the features and the projection.

    The genes are those of the mask `is_variable`, or else the N_TOP_GENES of the highest
    variance. PCA is skipped for N_COMPONENTS genes or fewer. With `class_indices` (-1 for
    no label), genes are first weighted by how well they separate the classes, and more
    components are kept.
    """
    genes, normalizer = expression.genes, Normalizer.fit(expression)
    if len(duplicates := genes[genes.duplicated()]):
        notes.append(
            f"Excluded genes with duplicate names: {format_list([*duplicates.unique()])}"
        )
    X = expression.values
    if normalizer.target_sum is not None:
        X = expression.normalize(normalizer.target_sum)
        notes.append(
            f"{expression.describe_units()}: normalized to {normalizer.target_sum:,.0f} "
            "per cell, and log-transformed"
        )
    sample = subsample_rows(X, MAX_PCA_CELLS)
    moments = StandardScaler(with_mean=False).fit(sample)
    is_usable = ~genes.duplicated(keep=False) & (moments.var_ > 0)
    if not is_usable.any():
        raise InputError("No gene with a unique name varies between the cells.")
    weights = np.ones(len(genes))
    if class_indices is not None:
        weights = compute_gene_weights(X, class_indices)
    if is_variable is not None and np.any(is_usable & np.asarray(is_variable, bool)):
        selected = np.flatnonzero(is_usable & np.asarray(is_variable, bool))
    else:
        usable = np.flatnonzero(is_usable)
        ranking = np.argsort(-(moments.var_ * weights**2)[usable], kind="stable")
        selected = np.sort(usable[ranking[:N_TOP_GENES]])
    axes, description = None, format_count(len(selected), "gene")
    if len(selected) > N_COMPONENTS:
        limit = N_COMPONENTS if class_indices is None else N_SUPERVISED_COMPONENTS
        n_components = min(limit, sample.shape[0] - 1, len(selected))
        axes = _fit_axes(sample[:, selected], weights[selected], n_components)
        description = f"{n_components} principal components of {description}"
    notes.append(f"Features: {description}")
    projection = ExpressionProjection(
        is_centered=expression.units is None,
        normalizer=normalizer,
        genes=np.asarray(genes[selected], dtype=object),
        means=moments.mean_[selected],
        axes=axes,
    )
    return projection.project_genes(X[:, selected], np.arange(len(selected))), projection


def _fit_axes(X: FeatureMatrix, weights: FloatArray, n_components: int) -> FloatArray:
    """Return the principal axes of the weighted genes, as a map from unweighted ones."""
    weights = weights.astype(np.float32)
    with limit_blas_threads():
        pca = PCA(n_components, svd_solver="randomized", random_state=0)
        return np.asarray(pca.fit(to_dense(X) * weights).components_.T * weights[:, None])


def _get_obsm_matrix(adata: Any, key: str) -> FeatureMatrix:
    if key not in adata.obsm:
        available = format_list(["X", *adata.obsm])
        raise InputError(
            f"There is no obsm[{key!r}]. The representations are: {available}."
        )
    X = adata.obsm[key]
    return validate_csr(X, key) if sparse.issparse(X) else np.asarray(X)


def _hash_pca_basis(adata: Any) -> str | None:
    matrix = adata.varm.get("PCs", adata.obsm.get("X_pca"))
    if matrix is None:
        return None
    # Sorted, so that the hash is invariant to the order of the genes.
    return hashlib.sha256(np.sort(np.asarray(matrix)[:, 0]).tobytes()).hexdigest()


def _recover_scanpy_projection(adata: Any) -> ExpressionProjection:
    """Return the "X_pca" projection, with scanpy's loadings if they reproduce it from X."""
    projection = ExpressionProjection("X_pca", _hash_pca_basis(adata))
    if "PCs" not in adata.varm or adata.X is None or not adata.var_names.is_unique:
        return projection
    sample = adata[subsample_rows(np.arange(adata.n_obs), 500)]
    scores, X = np.asarray(sample.obsm["X_pca"]), get_expression_matrix(sample, None)
    axes = np.nan_to_num(np.asarray(adata.varm["PCs"]))[:, : scores.shape[1]]
    if axes.shape[1] != scores.shape[1]:
        return projection
    selected = np.flatnonzero(axes.any(axis=1))
    axes = axes[selected]
    offsets = X[:, selected] @ axes - scores
    if not offsets.std(axis=0).max() < 0.01 * scores.std(axis=0).max():
        return projection
    # Correct the sample's means, so that they reproduce the offset of scanpy's centering.
    means = np.asarray(X[:, selected].mean(axis=0), dtype=np.float64)
    means += np.linalg.lstsq(axes.T, offsets.mean(axis=0) - means @ axes)[0]
    expression = Expression.from_anndata(sample, None)
    return replace(
        projection,
        is_centered=expression.units is None,
        normalizer=Normalizer.fit(expression, keep_units=True),
        genes=np.asarray(adata.var_names[selected], dtype=object),
        means=means,
        axes=axes,
    )


def get_neighbor_graph(
    adata: Any, use_rep: str | None, layer: str | None, notes: list[str]
) -> CSRArray | None:
    """Return scanpy's graph, or None if it is absent or was built from other features."""
    metadata = adata.uns.get("neighbors", {})
    key = metadata.get("connectivities_key", "connectivities")
    graph_rep = _get_graph_representation(adata)
    if key not in adata.obsp or layer is not None or use_rep not in (None, graph_rep):
        return None
    notes.append(f"Edges: the neighbor graph in obsp[{key!r}]")
    return sparse.csr_array(adata.obsp[key])


def get_gene_values(
    adata: Any, genes: list[str], layer: str | None
) -> dict[str, FloatArray]:
    """Return each gene's expression: from `layer`, else `raw` as scanpy does, else X."""
    if not genes:
        return {}
    source = adata.raw if layer is None and adata.raw is not None else adata
    columns = match_genes(genes, source.var_names)
    if missing := [gene for gene, i in zip(genes, columns, strict=True) if i < 0]:
        raise InputError(
            f"There is no gene {format_list(missing)} among "
            f"{format_list([*source.var_names])}."
        )
    X = get_expression_matrix(source, layer)
    expression = Expression.from_matrix(X, source.var_names)
    if expression.units is not None and not expression.units.log_scale:
        X = expression.normalize(COUNTS_PER_CELL)
    return dict(zip(source.var_names[columns], to_dense(X[:, columns]).T, strict=True))
