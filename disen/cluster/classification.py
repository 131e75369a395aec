"""`IPGDNClassifier` and `IPGDNRegressor` on a cluster."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils.validation import check_is_fitted

from .._utils.errors import InputError
from .._utils.optional import import_optional
from .._utils.threads import get_thread_count
from .._utils.validation import is_dask_array
from ..ipgdn import IPGDNClassifier, IPGDNRegressor, prepare_data
from ..ipgdn.base import BaseIPGDN
from ..ipgdn.docstrings import insert_sections
from ..ipgdn.heads import ClassificationHead
from ..ipgdn.predictor import Decoder
from ..ipgdn.regressor import make_interval_decoder
from ..training.subgraph import Subgraph
from .executor import DaskExecutor, get_worker_threads, persist_on_worker
from .partition import create_partition_task, partition_graph
from .validation import check_model_type

type Method = Literal["predict", "predict_interval", "predict_proba", "transform"]

NODES_PER_PARTITION = 1_000_000
# The result of each method on the fitted graph, whose dtype and columns it has.
FITTED_ATTRIBUTES = {
    "predict": "transduction_",
    "predict_interval": "transduction_",  # with a last axis for the two bounds
    "predict_proba": "label_distributions_",
    "transform": "embedding_",
}


@insert_sections
def fit[E: BaseIPGDN[Any, Any]](
    model: E,
    X: Any,
    y: Any,
    *,
    graph: Any,
    y_val: Any = None,
    sample_weight: Any = None,
    client: Any,
    n_parts: int | None = None,
) -> E:
    """Fit one model on partitions of the graph, which the workers hold.

    At each step every partition samples its own nodes, and the gradients are averaged. Use
    it if the features, which may be a Dask array, do not fit in one machine's memory.
    Unlike the estimator's own `fit`, it has no default for `graph`.

    Parameters
    ----------
    model : IPGDNClassifier or IPGDNRegressor
        The estimator, which is fitted in place.
    $fit_parameters
    client : distributed.Client
        The cluster. It needs at least one worker.
    n_parts : int, default=None
        The number of partitions, at least 1; by default one per worker. The result depends
        on it, but not on the workers, so set it to reproduce a fit on another cluster.

    Returns
    -------
    IPGDNClassifier or IPGDNRegressor
        The fitted `model`.

    Examples
    --------
    >>> from distributed import Client
    >>> from disen import IPGDNClassifier, cluster
    >>> from disen.datasets import make_factor_graph
    >>> data = make_factor_graph(40, 1, 2, mean_degree=6, n_features=2, random_state=0)
    >>> model, y = IPGDNClassifier(n_layers=1, max_iter=2), data.communities[:, 0]
    >>> with Client(processes=False, n_workers=2, dashboard_address=None) as client:
    ...     model = cluster.fit(model, data.X, y, graph=data.graph, client=client)
    >>> model.transduction_.shape
    (40,)
    """
    check_model_type(model, "fit", IPGDNClassifier, IPGDNRegressor)
    get_worker_threads(client)
    return model.fit_with_executor(
        partial(DaskExecutor, client, n_parts), X, y, graph, y_val, sample_weight
    )


def _fit_on_worker(
    model: BaseEstimator,
    fit_arguments: dict[str, object],
    summarize: Callable[[Any], object] | None,
) -> object:
    model.fit(**fit_arguments)
    return model if summarize is None else summarize(model)


class RemoteFitter:
    """Fit whole models on workers, and send `fit_arguments` only once."""

    def __init__(self, client: Any, **fit_arguments: object) -> None:
        self.client, self.n_slots = client, sum(get_worker_threads(client).values())
        delayed = import_optional("dask", "cluster").delayed
        self._fit_arguments = persist_on_worker(
            client, delayed(fit_arguments, traverse=False)
        )

    def submit(
        self, model: BaseEstimator, summarize: Callable[[Any], object] | None = None
    ) -> Any:
        """Return the future of a fitted clone of `model`, or of its summary."""
        return self.client.submit(
            _fit_on_worker, clone(model), self._fit_arguments, summarize, pure=False
        )


@insert_sections
def fit_many[E: BaseIPGDN[Any, Any]](
    models: Iterable[E],
    X: Any,
    y: Any,
    *,
    graph: Any = None,
    y_val: Any = None,
    sample_weight: Any = None,
    client: Any,
) -> list[E]:
    """Fit clones of several models concurrently, each on one worker with the full graph.

    Parameters
    ----------
    models : iterable of IPGDNClassifier or IPGDNRegressor
        The estimators, for example with different seeds. They are not changed.
    $fit_parameters
    client : distributed.Client
        The cluster. It needs at least one worker.

    Returns
    -------
    list
        The fitted clones, in the order of `models`.

    Examples
    --------
    >>> from distributed import Client
    >>> from disen import IPGDNClassifier, cluster
    >>> models = [IPGDNClassifier(max_iter=2, random_state=seed) for seed in (0, 1)]
    >>> edges, y = [(0, 1), (2, 3)], ["cat", None, None, "dog"]
    >>> with Client(processes=False, n_workers=1, dashboard_address=None) as client:
    ...     fitted = cluster.fit_many(models, None, y, graph=edges, client=client)
    >>> [model.random_state for model in fitted]
    [0, 1]
    """
    models = list(models)
    for model in models:
        check_model_type(model, "fit_many", IPGDNClassifier, IPGDNRegressor)
    fitter = RemoteFitter(
        client, X=X, y=y, graph=graph, y_val=y_val, sample_weight=sample_weight
    )
    fitted: list[E] = client.gather([fitter.submit(model) for model in models])
    return fitted


class _PartitionMethod:
    """One method of a model, on a partition. It holds no features and no edges."""

    def __init__(
        self, estimator: BaseIPGDN[Any, Any], method: Method, decoder: Decoder[Any] | None
    ) -> None:
        self.predictor, self.n_jobs = estimator.model_.predictor, estimator.n_jobs
        self.method, self.decoder = method, decoder

    def __call__(self, partition: Subgraph) -> NDArray[Any] | None:
        predictor, n_threads = self.predictor, get_thread_count(self.n_jobs)  # the worker's
        if self.method == "transform":
            return predictor.run_network(partition, True, n_threads).embedding
        return predictor.decode(
            predictor.compute_outputs(partition, n_threads), self.decoder
        )


def map_partitions(
    model: BaseIPGDN[Any, Any],
    method: Method,
    X: Any,
    graph: Any,
    n_partitions: int | None,
    decoder: Decoder[Any] | None = None,
) -> Any:
    """Return the result of `method` as a lazy Dask array, with one task per partition.

    `decoder` replaces the `predict` method of the model's head.
    """
    check_is_fitted(model)
    dask_array = import_optional("dask.array", "cluster")
    delayed = import_optional("dask", "cluster").delayed
    if graph is None:
        raise InputError(
            f"{method} on a cluster needs a graph to partition; got graph=None."
        )
    full_graph = Subgraph(prepare_data(model, X, graph))
    if n_partitions is None:
        n_nodes = full_graph.data.graph.n_nodes
        n_partitions = (
            X.numblocks[0] if is_dask_array(X) else n_nodes // NODES_PER_PARTITION + 1
        )
    assignments = partition_graph(full_graph.data.graph.adjacency, n_partitions)
    template = getattr(model, FITTED_ATTRIBUTES[method])
    row_shape = (2,) if method == "predict_interval" else template.shape[1:]
    function, blocks = delayed(_PartitionMethod(model, method, decoder)), []
    for index in range(assignments.max() + 1):
        nodes = np.flatnonzero(assignments == index)
        values = function(create_partition_task(full_graph, nodes, model.model_.n_hops))
        shape = (len(nodes), *row_shape)
        blocks.append(dask_array.from_delayed(values, shape, template.dtype))
    result = dask_array.concatenate(blocks)
    if np.all(np.diff(assignments) >= 0):
        return result
    return result[np.argsort(np.argsort(assignments, kind="stable"))]


def predict(
    model: BaseIPGDN[Any, Any], X: Any, *, graph: Any, n_parts: int | None = None
) -> Any:
    """Predict each node lazily, with one task per partition of the graph.

    Parameters
    ----------
    model : IPGDNClassifier or IPGDNRegressor
        A fitted estimator.
    X : array-like, sparse matrix, DataFrame or Dask array, or None
        A row of features per node; None if the fit had no features.
    graph : sparse matrix, array or DataFrame of edges, graph object or dict
        The edges among the rows of `X`.
    n_parts : int, default=None
        The number of partitions, at least 1; by default one per block of a Dask array, or
        per million nodes. Raise it to lower each task's memory. The result is the same.

    Returns
    -------
    dask.array.Array
        The values of ``model.predict``.

    Examples
    --------
    >>> from disen import IPGDNClassifier, cluster
    >>> from disen.datasets import make_factor_graph
    >>> data = make_factor_graph(40, 1, 2, mean_degree=6, n_features=2, random_state=0)
    >>> model = IPGDNClassifier(n_layers=1, max_iter=2)
    >>> model = model.fit(data.X, data.communities[:, 0], graph=data.graph)
    >>> cluster.predict(model, data.X, graph=data.graph, n_parts=2).compute().shape
    (40,)
    """
    check_model_type(model, "predict", IPGDNClassifier, IPGDNRegressor)
    decoder = ClassificationHead.predict_labels if is_classifier(model) else None
    return map_partitions(model, "predict", X, graph, n_parts, decoder)


def predict_interval(
    model: IPGDNRegressor,
    X: Any,
    *,
    graph: Any,
    coverage: float = 0.9,
    n_parts: int | None = None,
) -> Any:
    """Compute prediction intervals lazily, with one task per partition of the graph.

    Parameters
    ----------
    model : IPGDNRegressor
        A fitted regressor.
    X : array-like, sparse matrix, DataFrame or Dask array, or None
        A row of features per node; None if the fit had no features.
    graph : sparse matrix, array or DataFrame of edges, graph object or dict
        The edges among the rows of `X`.
    coverage : float, default=0.9
        The fraction of the targets that the intervals contain, in (0, 0.999999].
    n_parts : int, default=None
        The number of partitions, at least 1; by default one per block of a Dask array, or
        per million nodes. Raise it to lower each task's memory. The result is the same.

    Returns
    -------
    dask.array.Array of shape (n_nodes, 2)
        The values of ``model.predict_interval``.

    Examples
    --------
    >>> from disen import IPGDNRegressor, cluster
    >>> from disen.datasets import make_factor_graph
    >>> data = make_factor_graph(40, 1, 2, mean_degree=6, n_features=2, random_state=0)
    >>> model = IPGDNRegressor(n_layers=1, max_iter=2)
    >>> model = model.fit(data.X, data.X[:, 0], graph=data.graph)
    >>> cluster.predict_interval(model, data.X, graph=data.graph).compute().shape
    (40, 2)
    """
    check_model_type(model, "predict_interval", IPGDNRegressor)
    decoder = make_interval_decoder(coverage)
    return map_partitions(model, "predict_interval", X, graph, n_parts, decoder)


def predict_proba(
    model: IPGDNClassifier, X: Any, *, graph: Any, n_parts: int | None = None
) -> Any:
    """Compute class probabilities lazily, with one task per partition of the graph.

    Parameters
    ----------
    model : IPGDNClassifier
        A fitted classifier.
    X : array-like, sparse matrix, DataFrame or Dask array, or None
        A row of features per node; None if the fit had no features.
    graph : sparse matrix, array or DataFrame of edges, graph object or dict
        The edges among the rows of `X`.
    n_parts : int, default=None
        The number of partitions, at least 1; by default one per block of a Dask array, or
        per million nodes. Raise it to lower each task's memory. The result is the same.

    Returns
    -------
    dask.array.Array of shape (n_nodes, n_classes)
        The values of ``model.predict_proba``.

    Examples
    --------
    >>> from disen import IPGDNClassifier, cluster
    >>> from disen.datasets import make_factor_graph
    >>> data = make_factor_graph(40, 1, 2, mean_degree=6, n_features=2, random_state=0)
    >>> model = IPGDNClassifier(n_layers=1, max_iter=2)
    >>> model = model.fit(data.X, data.communities[:, 0], graph=data.graph)
    >>> cluster.predict_proba(model, data.X, graph=data.graph).compute().shape
    (40, 2)
    """
    check_model_type(model, "predict_proba", IPGDNClassifier)
    return map_partitions(model, "predict_proba", X, graph, n_parts)
