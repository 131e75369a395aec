"""An executor whose partitions are held by Dask workers."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from itertools import cycle
from typing import Any

import numpy as np

from .._utils.errors import InputError, InputTypeError
from .._utils.optional import import_optional
from .._utils.threads import limit_blas_threads
from ..training.subgraph import IndexArray, Subgraph
from .partition import create_partition_task, partition_graph


def get_worker_threads(client: Any) -> dict[str, int]:
    """Validate `client`, and return the thread count of each worker address."""
    if not isinstance(client, import_optional("distributed", "cluster").Client):
        raise InputTypeError(f"client must be a distributed.Client; got {client!r}.")
    thread_counts: dict[str, int] = client.nthreads()
    if not thread_counts:
        raise InputError("The cluster has no workers. Start some with `dask worker`.")
    return thread_counts


def allow_large_task_graphs() -> AbstractContextManager[object]:
    """Silence Dask's warning on data in tasks. Scattered data is lost with its worker."""
    threshold = {"distributed.admin.large-graph-warning-threshold": 2**62}
    context: AbstractContextManager[object] = import_optional("dask", "cluster").config.set(
        threshold
    )
    return context


def _identity[T](value: T) -> T:
    return value


def persist_on_worker(client: Any, delayed_value: Any, **placement: object) -> Any:
    """Return the future of a delayed value. `placement` goes to `Client.compute`."""
    delayed = import_optional("dask", "cluster").delayed
    with allow_large_task_graphs():
        return client.compute(delayed(_identity)(delayed_value), **placement)


class _WorkerCall[T]:
    """A function on a partition. As a plain object, Dask does not search it for tasks."""

    def __init__(self, function: Callable[[Subgraph], T]) -> None:
        self.function = function

    def __call__(self, partition: Subgraph) -> T:
        with limit_blas_threads():
            return self.function(partition)


class DaskExecutor:
    """Partition `full_graph`, by default into one partition per worker."""

    def __init__(
        self, client: Any, n_partitions: int | None, full_graph: Subgraph, n_hops: int
    ) -> None:
        thread_counts = get_worker_threads(client)
        self.client, self.n_threads = client, min(thread_counts.values())
        self._assignments = partition_graph(
            full_graph.data.graph.adjacency,
            len(thread_counts) if n_partitions is None else n_partitions,
        )
        self.n_partitions = int(self._assignments.max()) + 1
        self._partitions = [
            persist_on_worker(
                client,
                create_partition_task(
                    full_graph, np.flatnonzero(self._assignments == index), n_hops
                ),
                workers=[worker],
                allow_other_workers=True,
            )
            for index, worker in zip(range(self.n_partitions), cycle(thread_counts))
        ]

    def get_partitions(self, node_indices: IndexArray) -> IndexArray:
        return self._assignments[node_indices]

    def map[T](self, functions: Mapping[int, Callable[[Subgraph], T]]) -> list[T]:
        with allow_large_task_graphs():
            futures = [
                self.client.submit(
                    _WorkerCall(function), self._partitions[index], pure=False
                )
                for index, function in functions.items()
            ]
        results: list[T] = self.client.gather(futures)
        return results
