"""Means of features and labels over the 1-hop and 2-hop neighborhoods of nodes."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._core import FloatArray
from .._core.memory import round_up
from ..graph import CSRArray
from ..graph.csr import compute_row_sums, invert_or_zero, raise_weights, view_kernel_csr
from ..nn.data import GraphData, LabelInputs

type NodeIndices = NDArray[np.intp]

N_HOPS = 2
# A mean of labels is shrunk toward zero by this many neighbors.
PSEUDO_COUNT = 0.5
# The labels of a training node's own fold are hidden from its statistics. Hiding only its
# own label would let a tree recover that label from the mean of its community.
N_FOLDS = 8
# The size of a batch of nodes, in stored edges. A node itself counts as NODE_COST edges.
BATCH_COST, NODE_COST = 2**20, 64
# The first hop is computed for all nodes if the second would read more than this fraction.
MAX_PARTIAL_FRACTION = 0.3


def pad_columns(*blocks: FloatArray) -> FloatArray:
    """Concatenate the columns of `blocks`, and append zeros up to whole SIMD vectors."""
    width = sum(block.shape[1] for block in blocks)
    if len(blocks) == 1 and width == round_up(width):
        return np.ascontiguousarray(blocks[0], _core.real)
    padded = _core.zeros(len(blocks[0]), round_up(width))
    np.concatenate(blocks, axis=1, out=padded[:, :width])
    return padded


class MeanOperator:
    """The weighted mean over the neighbors in each row of an adjacency matrix."""

    def __init__(self, adjacency: CSRArray, n_threads: int) -> None:
        self.csr, self.n_threads = view_kernel_csr(adjacency), n_threads
        self.inverse_sums = invert_or_zero(compute_row_sums(self.csr)).astype(_core.real)
        self.degrees = np.diff(self.csr.indptr).astype(_core.real)[:, None]
        # An edge whose weight was set to zero, as in an ablation, does not count.
        if self.csr.values.min(initial=1) == 0:
            is_edge = self.csr._replace(values=np.sign(self.csr.values))
            self.degrees[:, 0] = compute_row_sums(is_edge)

    def __matmul__(self, values: FloatArray) -> FloatArray:
        padded = pad_columns(values)
        sums = _core.zeros(len(self.degrees), padded.shape[1])
        _core.linalg.spmm(*self.csr, padded, sums, 0.0, 0, False, self.n_threads)
        sums *= self.inverse_sums[:, None]
        return sums[:, : values.shape[1]]


class Neighborhoods:
    """One graph with its features and known labels, as the input of an ensemble.

    The first hop has one mean per message type. The second hop follows edges of any type,
    so that the cost is linear in the number of types.
    """

    def __init__(self, data: GraphData, weight_power: float, n_threads: int) -> None:
        self.data, self.weight_power, self.n_threads = data, weight_power, n_threads

    def create_mean(self, adjacency: CSRArray) -> MeanOperator:
        return MeanOperator(raise_weights(adjacency, self.weight_power), self.n_threads)

    @cached_property
    def mean(self) -> MeanOperator:
        """The mean over the neighbors of all message types."""
        return self.create_mean(self.data.graph.adjacency)

    def project_features(self, projection: FloatArray) -> FloatArray:
        """Return features[:, :len(projection)] @ projection, for all nodes."""
        features, (n_rows, width) = self.data.features, projection.shape
        if projection.size == 0:
            return _core.zeros(features.n_nodes, width)
        matrix = _core.zeros(features.n_columns, round_up(width))
        matrix[:n_rows, :width] = projection
        projected = _core.zeros(features.n_nodes, matrix.shape[1])
        features.matmul(matrix, projected, self.n_threads)
        return projected[:, :width]

    def split_nodes(self, nodes: NodeIndices) -> list[NodeIndices]:
        """Return batches of `nodes` whose rows of the adjacency matrix fit a budget."""
        graph = self.data.graph
        cost = len(nodes) * (NODE_COST + graph.adjacency.nnz / graph.n_nodes)
        return np.array_split(nodes, min(int(cost // BATCH_COST) + 1, len(nodes)))

    def get_typed_means(self, nodes: NodeIndices | None = None) -> list[MeanOperator]:
        """Return each message type's mean, for the rows `nodes` or for all."""
        adjacencies = self.data.graph.typed_adjacencies
        if nodes is not None:
            return [self.create_mean(adjacency[nodes]) for adjacency in adjacencies]
        return [
            self.mean if each is self.data.graph.adjacency else self.create_mean(each)
            for each in adjacencies
        ]

    def stack_hops(
        self, nodes: NodeIndices, values: FloatArray, *others: FloatArray
    ) -> FloatArray:
        """Return [values, their mean, *others], padded. Its typed mean has both hops.

        Only the rows of the neighbors of `nodes` are sure to be filled.
        """
        adjacency = self.data.graph.adjacency
        if len(nodes) * adjacency.nnz > MAX_PARTIAL_FRACTION * len(values) ** 2:
            return pad_columns(values, self.mean @ values, *others)
        is_read = np.zeros(len(values), bool)
        is_read[adjacency[nodes].indices] = True
        rows = np.flatnonzero(is_read)
        means = self.create_mean(adjacency[rows]) @ values
        block = pad_columns(values[rows], means, *(other[rows] for other in others))
        stacked = _core.zeros(len(values), block.shape[1])
        stacked[rows] = block
        return stacked


class LabelStatistics:
    """The known labels around each node, in the columns of `projection`.

    Parameters
    ----------
    neighborhoods : Neighborhoods
    nodes : array
        All those for which `compute` will be called.
    labels : LabelInputs or None
    projection : array of shape (n_outputs + 1, width)
        Applies to a label with a trailing 1, so that it can also center the label.
    """

    def __init__(
        self,
        neighborhoods: Neighborhoods,
        nodes: NodeIndices,
        labels: LabelInputs | None,
        projection: FloatArray,
    ) -> None:
        self.width = projection.shape[1]
        values = _core.zeros(neighborhoods.data.graph.n_nodes, self.width + 1)
        if labels is not None:
            projected = labels.values @ projection[:-1] + projection[-1]
            values[labels.node_indices, :-1] = projected
            values[labels.node_indices, -1] = 1
        self.sources = neighborhoods.stack_hops(nodes, values)

    @staticmethod
    def count_columns(projection: FloatArray, n_message_types: int) -> int:
        return int(N_HOPS * n_message_types * (projection.shape[1] + 1))

    def compute(self, typed_means: list[MeanOperator]) -> FloatArray:
        """Return the mean label and the labeled fraction, for each type and hop."""
        blocks = []
        for mean in typed_means:
            sums = (mean @ self.sources)[:, : N_HOPS * (self.width + 1)]
            for hop, block in enumerate(np.hsplit(sums, N_HOPS), 1):
                fractions = block[:, -1:]
                prior_fractions = PSEUDO_COUNT / mean.degrees.clip(1) ** hop
                blocks += [block[:, :-1] / (fractions + prior_fractions), fractions]
        return np.hstack(blocks)


def compute_label_table(
    neighborhoods: Neighborhoods, nodes: NodeIndices, projection: FloatArray
) -> FloatArray:
    """Return the `LabelStatistics` of `nodes`, from all known labels."""
    statistics = LabelStatistics(
        neighborhoods, nodes, neighborhoods.data.label_inputs, projection
    )
    return np.vstack(
        [
            statistics.compute(neighborhoods.get_typed_means(batch))
            for batch in neighborhoods.split_nodes(nodes)
        ]
    )


def compute_cross_fitted_statistics(
    neighborhoods: Neighborhoods,
    nodes: NodeIndices,
    projection: FloatArray,
    rng: np.random.Generator,
) -> FloatArray:
    """Return the `LabelStatistics` of training `nodes`, free of their own labels."""
    labels, graph = neighborhoods.data.label_inputs, neighborhoods.data.graph
    assert labels is not None
    label_folds = rng.permutation(len(labels.node_indices)) % N_FOLDS
    folds = label_folds[np.searchsorted(labels.node_indices, nodes)]
    n_columns = LabelStatistics.count_columns(projection, len(graph.typed_adjacencies))
    table = _core.zeros(len(nodes), n_columns)
    for fold in np.unique(folds):
        visible = labels.select(label_folds != fold)
        fold_nodes = nodes[folds == fold]
        statistics = LabelStatistics(neighborhoods, fold_nodes, visible, projection)
        table[folds == fold] = statistics.compute(neighborhoods.get_typed_means(fold_nodes))
    return table
