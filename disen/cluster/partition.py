"""Graph partitioning, as tasks that Dask can recompute if a worker is lost."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import reverse_cuthill_mckee

from .._utils.optional import import_optional
from .._utils.validation import FeatureMatrix, check_integer, is_dask_array, validate_rows
from ..graph import CSRArray
from ..graph.csr import scale_rows
from ..nn.features import Features, RowSelection
from ..preprocessing import FeatureScaler, LazyFeatures
from ..training.subgraph import Subgraph

# The number of edges on which the size of a cut is estimated.
CUT_SAMPLE_SIZE = 100_000
HUB_DEGREE = 2000


def _drop_hub_rows(adjacency: CSRArray) -> CSRArray:
    """Empty the rows of hubs: they have no locality, and SciPy uses an insertion sort."""
    degrees = np.diff(adjacency.indptr)
    if degrees.max() <= HUB_DEGREE:
        return adjacency
    pattern = scale_rows(adjacency.astype(bool), degrees <= HUB_DEGREE).copy()
    pattern.eliminate_zeros()
    return pattern


def partition_graph(adjacency: CSRArray, n_partitions: int) -> NDArray[np.int32]:
    """Return each node's partition.

    The partitions are equal ranges of the input order or of the reverse Cuthill-McKee
    order, whichever cuts fewer edges.
    """
    check_integer("n_parts", n_partitions, 1)
    n_nodes = adjacency.shape[0]
    ranges = (np.arange(n_nodes) * min(n_partitions, n_nodes) // n_nodes).astype(np.int32)
    if adjacency.nnz == 0:
        return ranges
    banded = np.empty_like(ranges)
    banded[reverse_cuthill_mckee(_drop_hub_rows(adjacency), symmetric_mode=True)] = ranges
    edges = np.arange(0, adjacency.nnz, adjacency.nnz // CUT_SAMPLE_SIZE + 1)
    sources = np.searchsorted(adjacency.indptr, edges, "right") - 1
    targets = adjacency.indices[edges]

    def count_cut_edges(assignments: NDArray[np.int32]) -> int:
        return int(np.count_nonzero(assignments[sources] != assignments[targets]))

    return min(ranges, banded, key=count_cut_edges)


class _RemoteFeatures(LazyFeatures):
    """Rows of a Dask array, which move between workers without passing the client."""

    def take(self, node_indices: RowSelection) -> Features:
        return LazyFeatures(self.X[node_indices], self.scaler)


def _replace_features(subgraph: Subgraph, features: Features | None) -> Subgraph:
    return replace(subgraph, data=replace(subgraph.data, features=cast(Features, features)))


def _attach_rows(
    subgraph: Subgraph, scaler: FeatureScaler, rows: FeatureMatrix
) -> Subgraph:
    return _replace_features(
        subgraph, scaler.wrap_rows(scaler.transform(validate_rows(rows)))
    )


def create_partition_task(
    full_graph: Subgraph, owned_nodes: NDArray[np.intp], n_hops: int
) -> Any:
    """Return the `n_hops` neighborhood of `owned_nodes` as a `dask.delayed` Subgraph."""
    delayed, features = import_optional("dask", "cluster").delayed, full_graph.data.features
    if not (isinstance(features, LazyFeatures) and is_dask_array(features.X)):
        return delayed(full_graph.extract_k_hop(owned_nodes, n_hops), traverse=False)
    remote = _replace_features(full_graph, _RemoteFeatures(features.X, features.scaler))
    partition = remote.extract_k_hop(owned_nodes, n_hops)
    rows = cast(LazyFeatures, partition.data.features).X
    structure = delayed(_replace_features(partition, None), traverse=False)
    return delayed(_attach_rows)(structure, features.scaler, rows)
