"""Layouts of cells, and the projection of new cells on them."""

from collections.abc import Collection
from typing import Any

from .._utils.errors import InputTypeError
from ..expression.projection import get_neighbor_graph, get_representation
from .models import CellEmbedding
from .obs import CellLabels, read_groups, write_summary


def embed(
    adata: Any,
    *,
    use_rep: str | None = None,
    layer: str | None = None,
    batch_key: str | None = None,
    label: str | None = None,
    unlabelled: Collection[Any] = (),
    key_added: str = "X_disen",
    verbose: bool = True,
    **parameters: Any,
) -> CellEmbedding:
    """Write a layout of the cells to `obsm[key_added]`.

    Parameters
    ----------
    adata : AnnData
        The cells. The results are written to it.
    use_rep : str, default=None
        A key of `obsm`, or "X". The default is the representation behind scanpy's
        neighbor graph, else "X_pca", else "X". An entry of `obsm` is not rescaled.
    layer : str, default=None
        Read the expression from this layer. It is normalized, log-transformed and reduced
        by PCA.
    batch_key : str, default=None
        A column of `obs` with batches to mix. scanpy's neighbor graph is then not used.
    label : str, default=None
        A column of `obs` with full or partial labels, for `target_weight`.
    unlabelled : collection, default=()
        Values of that column that mark an unlabeled cell, in addition to missing values
        and "".
    key_added : str, default="X_disen"
        The key of `obsm` to write.
    verbose : bool, default=True
        Whether to show progress and print the summary, which is also in
        `uns["disen"][key_added]`.
    **parameters : dict
        Passed to `CouplingSNE`. `random_state` defaults to 0.

    Returns
    -------
    CellEmbedding
        The fitted `CouplingSNE`, for `project` and `disen.save`.

    Examples
    --------
    >>> import anndata
    >>> import numpy as np
    >>> import disen
    >>> counts = np.random.default_rng(0).poisson(3, (120, 20))
    >>> cells = anndata.AnnData(counts)
    >>> model = disen.anndata.embed(cells, max_iter=50, verbose=False)
    >>> cells.obsm["X_disen"].shape
    (120, 2)
    """
    notes: list[str] = []
    model = CellEmbedding(random_state=0, verbose=verbose).set_params(**parameters)
    y = None if label is None else CellLabels.from_obs(adata, label, unlabelled).codes
    batches = None if batch_key is None else read_groups(adata, batch_key)
    X, model.projection_ = get_representation(adata, use_rep, layer, notes)
    graph = None
    if batches is None:
        graph = get_neighbor_graph(adata, use_rep, layer, notes)
    else:
        notes.append(f"Batches: {batches.max() + 1:,} in obs[{batch_key!r}]")
    adata.obsm[key_added] = model.fit_transform(X, y, graph=graph, batch=batches)
    write_summary(adata, key_added, [*notes, f"Wrote obsm[{key_added!r}]"], verbose)
    return model  # type: ignore[no-any-return]


def project(
    model: CellEmbedding, query: Any, *, key_added: str = "X_disen", verbose: bool = True
) -> None:
    """Write the positions of the cells of `query` in a fitted layout to `obsm[key_added]`.

    Genes are matched by name and converted to the fitted units. A cell's position does not
    depend on the other cells of the query.

    Parameters
    ----------
    model : CellEmbedding
        From `embed`. It is not changed.
    query : AnnData
        The new cells. The results are written to it.
    key_added : str, default="X_disen"
        The key of `obsm` to write.
    verbose : bool, default=True
        Whether to print the summary, which is also in `uns["disen"][key_added]`.

    Examples
    --------
    >>> import anndata
    >>> import numpy as np
    >>> import disen
    >>> counts = np.random.default_rng(0).poisson(3, (120, 20))
    >>> reference, query = anndata.AnnData(counts[:110]), anndata.AnnData(counts[110:])
    >>> model = disen.anndata.embed(reference, max_iter=50, verbose=False)
    >>> disen.anndata.project(model, query, verbose=False)
    >>> query.obsm["X_disen"].shape
    (10, 2)
    """
    if not isinstance(model, CellEmbedding) or model.projection_ is None:
        raise InputTypeError(
            f"model must be a result of disen.anndata.embed; got {type(model).__name__}."
        )
    notes: list[str] = []
    query.obsm[key_added] = model.transform(model.projection_.apply(query, notes))
    write_summary(query, key_added, [*notes, f"Wrote obsm[{key_added!r}]"], verbose)
