"""Cell type annotation, within one AnnData or from a reference to a query."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._utils.errors import InputError, InputTypeError
from .._utils.validation import check_flag, check_integer, check_number
from ..expression.annotation import (
    DEFAULT_MIN_CONFIDENCE,
    CellPredictions,
    CellReference,
    annotate_fitted_cells,
)
from ..expression.batches import align_batches
from ..expression.genes import find_empty_cells, stack_rows
from ..expression.projection import get_neighbor_graph, get_representation
from .features import compute_shared_features
from .fitting import create_classifier, fit_classifier
from .models import CellClassifier
from .obs import CellLabels, read_groups, write_summary
from .predictions import write_predictions


def spread_labels(
    adata: Any,
    label: str,
    *,
    unlabelled: Collection[Any] = (),
    use_rep: str | None = None,
    layer: str | None = None,
    batch_key: str | None = None,
    cluster_key: str | None = None,
    key_added: str | None = None,
    min_confidence: float = DEFAULT_MIN_CONFIDENCE,
    verbose: bool = True,
    **parameters: Any,
) -> CellClassifier:
    """Propagate the labels in `obs[label]` to every cell.

    A classifier predicts each cell's type, and the probabilities are then adapted to the
    unlabeled cells' batch effect and composition, and averaged over the neighbor graph.

    Parameters
    ----------
    adata : AnnData
        The cells. The results are written to it.
    label : str
        A column of `obs` with the types of some cells.
    unlabelled : collection, default=()
        Values of the column that mark an unlabeled cell, in addition to missing values
        and "".
    use_rep : str, default=None
        A key of `obsm`, or "X" for components of the genes. The default is as in `embed`.
    layer : str, default=None
        Read the expression from this layer.
    batch_key : str, default=None
        A column of `obs` with batches, such as donors or protocols, to align. scanpy's
        neighbor graph is then not used.
    cluster_key : str, default=None
        A column of `obs` with clusters. The cells of a cluster get their mean
        probabilities and median novelty, and so one label.
    key_added : str, default=None
        The labels are written to `obs[key_added]`, with the columns `key_added +
        "_confidence"` and `key_added + "_novelty"`, and `obsm[key_added +
        "_probabilities"]`. The default is `label + "_predicted"`.
    min_confidence : float, default=0.5
        In [0, 1]. A cell gets the label "unknown" if its highest class probability is
        lower, or if it is empty or unlike the labeled cells. With 0, no cell does.
    verbose : bool, default=True
        Whether to show progress and print the summary, which is also in
        `uns["disen"][key_added]`.
    **parameters : dict
        Passed to `IPGDNClassifier`. `random_state` defaults to 0. The default network
        reads each cell alone; setting `network` or `n_layers` selects a graph network.

    Returns
    -------
    CellClassifier
        The fitted classifier, for `explain` and `disen.save`.

    Examples
    --------
    >>> import anndata
    >>> import numpy as np
    >>> import disen
    >>> rates = 1 + 5 * np.repeat(np.eye(2), 10, axis=1)
    >>> counts = np.random.default_rng(0).poisson(rates[np.arange(60) % 2])
    >>> cells = anndata.AnnData(counts)
    >>> cells.obs["type"] = ["B", "T"] * 15 + [None] * 30
    >>> model = disen.anndata.spread_labels(cells, "type", verbose=False)
    >>> cells.obs["type_predicted"].iloc[-2:].tolist()
    ['B', 'T']
    """
    check_number("min_confidence", min_confidence, 0, 1)
    labels = CellLabels.from_obs(adata, label, unlabelled)
    clusters = None if cluster_key is None else read_groups(adata, cluster_key)
    batches = np.zeros(adata.n_obs, np.intp)
    if batch_key is not None:
        batches = read_groups(adata, batch_key)
    model = create_classifier(labels, {"verbose": verbose} | parameters)
    notes = [labels.format_summary()]
    X, projection = get_representation(adata, use_rep, layer, notes, labels.codes)
    graph, is_empty = None, find_empty_cells(adata, layer)
    if batch_key is None:
        graph = get_neighbor_graph(adata, use_rep, layer, notes)
    else:
        notes.append(f"Batches: aligned the {batches.max() + 1:,} in obs[{batch_key!r}]")
        batches[is_empty] = -1
        X = align_batches(X, batches, labels.codes, model.random_state)
    class_indices = fit_classifier(model, X, labels, graph, projection)
    predictions = CellPredictions.from_outputs(
        model.label_distributions_, model.score_samples(X, graph=graph), is_empty
    )
    predictions = annotate_fitted_cells(
        model, X, graph, class_indices, batches, predictions
    )
    if clusters is not None:
        predictions = predictions.pool_clusters(clusters)
    key = key_added or f"{label}_predicted"
    notes.append(write_predictions(adata, key, model, labels, predictions, min_confidence))
    write_summary(adata, key, notes, verbose)
    return model


def transfer_labels(
    reference: Any,
    query: Any,
    label: str,
    *,
    min_confidence: float = DEFAULT_MIN_CONFIDENCE,
    unlabelled: Collection[Any] = (),
    use_rep: str | None = None,
    layer: str | None = None,
    batch_key: str | None = None,
    cluster_key: str | None = None,
    key_added: str | None = None,
    pool_cells: bool = True,
    verbose: bool = True,
    **parameters: Any,
) -> CellClassifier:
    """Predict `reference.obs[label]` for the cells of `query`.

    Genes are matched by name, both objects are converted to one normalization, and the
    query is projected on the reference's principal components of the shared genes. Its
    cells are then labeled as in `spread_labels`.

    Parameters
    ----------
    reference : AnnData
        The labeled cells. It is not changed.
    query : AnnData
        The cells to label, of any composition. The results are written to it.
    label : str
        A column of `reference.obs` with the cell types.
    min_confidence : float, default=0.5
        In [0, 1]. A cell gets the label "unknown" if its highest class probability is
        lower, or if it is empty or unlike the labeled cells. With 0, no cell does.
    unlabelled : collection, default=()
        Values of the column that mark an unlabeled cell, in addition to missing values
        and "".
    use_rep : str, default=None
        A key of `obsm` that both objects have in one basis, such as an integrated
        embedding. The default is to use the genes.
    layer : str, default=None
        Read the expression of both objects from this layer.
    batch_key : str, default=None
        A column of `obs` with batches, such as donors or protocols. Each batch of the
        query is aligned to the reference, and is pooled separately. An object without
        that column is one batch.
    cluster_key : str, default=None
        A column of `query.obs` with clusters. The cells of a cluster get their mean
        probabilities and median novelty, and so one label.
    key_added : str, default=None
        The labels are written to `obs[key_added]`, with the columns `key_added +
        "_confidence"` and `key_added + "_novelty"`, and `obsm[key_added +
        "_probabilities"]`. The default is `label + "_predicted"`.
    pool_cells : bool, default=True
        Whether the query's cells pool their probabilities and their evidence of a new
        type. False is less accurate and misses most new types, but gives the same result
        for a query that is annotated in parts, without `batch_key` and `cluster_key`.
    verbose : bool, default=True
        Whether to show progress and print the summary, which is also in
        `uns["disen"][key_added]`.
    **parameters : dict
        Passed to `IPGDNClassifier`. `random_state` defaults to 0. The default network
        reads each cell alone; setting `network` or `n_layers` selects a graph network.

    Returns
    -------
    CellClassifier
        The fitted classifier, for `explain` and `disen.save`.

    Examples
    --------
    >>> import anndata
    >>> import numpy as np
    >>> import disen
    >>> rates = 1 + 5 * np.repeat(np.eye(2), 10, axis=1)
    >>> counts = np.random.default_rng(0).poisson(rates[np.arange(60) % 2])
    >>> reference, query = anndata.AnnData(counts[:40]), anndata.AnnData(counts[40:])
    >>> reference.obs["type"] = ["B", "T"] * 20
    >>> model = disen.anndata.transfer_labels(reference, query, "type", verbose=False)
    >>> query.obs["type_predicted"].iloc[-2:].tolist()
    ['B', 'T']
    """
    check_number("min_confidence", min_confidence, 0, 1)
    check_flag("pool_cells", pool_cells)
    labels = CellLabels.from_obs(reference, label, unlabelled)
    clusters = None if cluster_key is None else read_groups(query, cluster_key)
    batches = _read_batches(reference, query, batch_key)
    model = create_classifier(labels, {"verbose": verbose} | parameters)
    notes = [labels.format_summary()]
    X, X_query, is_empty, projection = compute_shared_features(
        reference, query, labels.codes, use_rep, layer, notes
    )
    n_fitted, X = reference.n_obs, stack_rows(X, X_query)
    if batch_key is not None:
        notes.append(f"Batches: aligned those in obs[{batch_key!r}] to the reference")
        batches[n_fitted:][is_empty] = -1
        codes = np.pad(labels.codes, (0, query.n_obs), constant_values=-1)
        X = align_batches(X, batches, codes, model.random_state)
    X, X_query = X[:n_fitted], X[n_fitted:]
    class_indices = fit_classifier(model, X, labels, None, projection)
    predictions = CellPredictions.from_outputs(
        model.predict_proba(X_query), model.score_samples(X_query), is_empty
    )
    sample = CellReference.from_cells(model, X, class_indices)
    predictions = (
        sample.annotate_new_cells(model, X_query, batches[n_fitted:], predictions)
        if pool_cells
        else sample.annotate_separate_cells(model, X_query, predictions)
    )
    if clusters is not None:
        predictions = predictions.pool_clusters(clusters)
    key = key_added or f"{label}_predicted"
    notes.append(write_predictions(query, key, model, labels, predictions, min_confidence))
    write_summary(query, key, notes, verbose)
    return model


def explain(model: CellClassifier, *, n_genes: int = 10) -> pd.DataFrame:
    """Return the genes behind each cell type.

    A gene's strength is its loading on the difference between the type's mean features and
    the mean of all types.

    Parameters
    ----------
    model : CellClassifier
        From `spread_labels` or `transfer_labels`.
    n_genes : int, default=10
        The number of genes per type, at least 1.

    Returns
    -------
    pandas.DataFrame
        A column of gene names per type, the strongest gene first.

    Examples
    --------
    >>> import anndata
    >>> import numpy as np
    >>> import disen
    >>> rates = np.array([[20, 1, 9, 9], [1, 20, 9, 9]])
    >>> cells = anndata.AnnData(np.random.default_rng(0).poisson(rates[np.arange(40) % 2]))
    >>> cells.var_names = ["CD79A", "CD3E", "ACTB", "B2M"]
    >>> cells.obs["type"] = ["B", "T"] * 20
    >>> model = disen.anndata.spread_labels(cells, "type", verbose=False)
    >>> disen.anndata.explain(model, n_genes=1)
           B     T
    0  CD79A  CD3E
    """
    check_integer("n_genes", n_genes, 1)
    if not isinstance(model, CellClassifier) or model.class_means_ is None:
        raise InputTypeError(
            "model must be a result of spread_labels or transfer_labels; got "
            f"{type(model).__name__}."
        )
    projection = model.projection_
    if projection is None or projection.genes is None:
        raise InputError(
            "The model was fitted on a representation that cannot be traced to genes. "
            'Refit it with `use_rep="X"`.'
        )
    contrasts = model.class_means_ - model.class_means_.mean(axis=0)
    strengths = contrasts.T if projection.axes is None else projection.axes @ contrasts.T
    ranking = np.argsort(-strengths, axis=0, kind="stable")[:n_genes]
    return pd.DataFrame(projection.genes[ranking], columns=model.classes_)


def _read_batches(reference: Any, query: Any, column: str | None) -> NDArray[np.intp]:
    """Return the batches of the reference's cells, and then the query's distinct ones."""
    if column is not None and column not in reference.obs and column not in query.obs:
        raise InputError(
            f"Neither the reference's obs nor the query's has a column {column!r}."
        )
    fitted, new = [
        read_groups(adata, column)
        if column is not None and column in adata.obs
        else np.zeros(adata.n_obs, np.intp)
        for adata in (reference, query)
    ]
    return np.concatenate([fitted, new + fitted.max() + 1])
