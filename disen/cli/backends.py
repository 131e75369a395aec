"""Execution of the estimators: in this process, or on the Dask cluster at --scheduler."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, Protocol

from numpy.typing import NDArray

from .. import cluster
from .._core import FloatArray
from .._utils.errors import InputError
from .._utils.optional import import_optional
from .._utils.validation import FeatureMatrix
from ..cluster.executor import allow_large_task_graphs, get_worker_threads
from ..coupling import CouplingSNE
from ..io.model import GraphInput
from ..ipgdn import IPGDNClassifier, IPGDNRegressor

if TYPE_CHECKING:
    from dask.array import Array
    from distributed import Client

CONNECT_TIMEOUT_SECONDS = 10

type NodeModel = IPGDNClassifier | IPGDNRegressor
type InferenceMethod = Literal["predict", "predict_proba", "transform"]


class Backend(Protocol):
    """The estimator calls that the subcommands make. `X` is None without features."""

    def fit_model(
        self,
        model: NodeModel,
        X: FeatureMatrix | None,
        y: NDArray[Any],
        graph: GraphInput | None,
    ) -> None:
        """Fit `model` in place."""

    def fit_embedding(
        self, model: CouplingSNE, X: FeatureMatrix | None, graph: GraphInput | None
    ) -> FloatArray:
        """Fit `model` in place and return the embedding of all rows."""

    def run_inference(
        self,
        model: NodeModel | CouplingSNE,
        method: InferenceMethod,
        X: FeatureMatrix | None,
        graph: GraphInput | None = None,
    ) -> FloatArray:
        """Return the result of the fitted model's `method`."""

    def predict_interval(
        self,
        model: IPGDNRegressor,
        X: FeatureMatrix | None,
        graph: GraphInput | None,
        coverage: float,
    ) -> FloatArray:
        """Return the bounds of each node, (n_nodes, 2)."""


class LocalBackend:
    def fit_model(
        self,
        model: NodeModel,
        X: FeatureMatrix | None,
        y: NDArray[Any],
        graph: GraphInput | None,
    ) -> None:
        model.fit(X, y, graph=graph)

    def fit_embedding(
        self, model: CouplingSNE, X: FeatureMatrix | None, graph: GraphInput | None
    ) -> FloatArray:
        return model.fit_transform(X, graph=graph)

    def run_inference(
        self,
        model: NodeModel | CouplingSNE,
        method: InferenceMethod,
        X: FeatureMatrix | None,
        graph: GraphInput | None = None,
    ) -> FloatArray:
        graph_argument = {} if graph is None else {"graph": graph}
        result: FloatArray = getattr(model, method)(X, **graph_argument)
        return result

    def predict_interval(
        self,
        model: IPGDNRegressor,
        X: FeatureMatrix | None,
        graph: GraphInput | None,
        coverage: float,
    ) -> FloatArray:
        return model.predict_interval(X, graph=graph, coverage=coverage)


class DaskBackend:
    def __init__(self, client: Client) -> None:
        self.client = client

    def fit_model(
        self,
        model: NodeModel,
        X: FeatureMatrix | None,
        y: NDArray[Any],
        graph: GraphInput | None,
    ) -> None:
        cluster.fit(model, X, y, graph=graph, client=self.client)

    def fit_embedding(
        self, model: CouplingSNE, X: FeatureMatrix | None, graph: GraphInput | None
    ) -> FloatArray:
        if graph is not None:
            raise InputError(
                "A cluster embeds rows by their features only. Omit --edges or --scheduler."
            )
        get_worker_threads(self.client)  # raises if the cluster has no workers
        return self._compute_array(cluster.lay_out(model, X))

    def run_inference(
        self,
        model: NodeModel | CouplingSNE,
        method: InferenceMethod,
        X: FeatureMatrix | None,
        graph: GraphInput | None = None,
    ) -> FloatArray:
        if graph is None and method != "transform":  # there is no graph to partition
            return LocalBackend().run_inference(model, method, X)
        n_workers = len(get_worker_threads(self.client))
        return self._compute_array(
            getattr(cluster, method)(model, X, graph=graph, n_parts=n_workers)
        )

    def predict_interval(
        self,
        model: IPGDNRegressor,
        X: FeatureMatrix | None,
        graph: GraphInput | None,
        coverage: float,
    ) -> FloatArray:
        if graph is None:
            return LocalBackend().predict_interval(model, X, graph, coverage)
        n_workers = len(get_worker_threads(self.client))
        return self._compute_array(
            cluster.predict_interval(
                model, X, graph=graph, coverage=coverage, n_parts=n_workers
            )
        )

    def _compute_array(self, array: Array) -> FloatArray:
        with allow_large_task_graphs():
            result: FloatArray = self.client.compute(array).result()  # type: ignore[no-untyped-call]
        return result


@contextmanager
def open_backend(scheduler_address: str | None) -> Iterator[Backend]:
    if scheduler_address is None:
        yield LocalBackend()
        return
    distributed = import_optional("distributed", "cluster")
    try:
        client = distributed.Client(scheduler_address, timeout=CONNECT_TIMEOUT_SECONDS)
    except ValueError as error:
        raise InputError(f"Invalid --scheduler {scheduler_address!r}: {error}") from error
    with client:
        yield DaskBackend(client)
