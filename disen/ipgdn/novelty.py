"""Novelty detection: the distance to the labeled nodes, calibrated on held-out labels.

Two distances give evidence. One is from a node's own features to the nearest prototype.
The other, on a given graph, is the cosine distance from the mean features of its two-hop
neighborhood to the nearest class mean; it finds communities whose single nodes are noisy.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils import gen_batches

from .._core import FloatArray
from .._utils.state import State, StateReader
from ..graph import CSRArray
from ..nn.data import GraphData
from ..preprocessing import chunks
from .prototypes import MIN_PROTOTYPE_SIZE, Array, PrototypeMetric, compute_group_means

# A fit reads about this many labeled nodes, whatever their number.
MAX_LABELED_NODES = 3000
N_FOLDS = 4
# For each hop, the most edges that a fit follows from all of those nodes together. Beyond
# them it samples neighbors, whose noise makes the scores conservative.
MAX_EDGES_PER_HOP = (50_000, 500_000)
MAX_FANOUT = 50
MAX_KNOTS = 200
# The tail is fitted to this fraction of the held-out values, and to at least this many.
TAIL_FRACTION, MIN_TAIL_SIZE = 0.1, 8
# An atypical neighborhood, such as none at all, cannot make a node novel by itself.
MAX_NEIGHBORHOOD_SURPRISAL = 4.0
BATCH_SIZE = 2048


@dataclass(frozen=True)
class SurvivalFunction:
    """-log P(a held-out value is at least x): empirical, with a parametric tail.

    The tail is exponential with an uncertain rate (a Lomax distribution), so the fewer
    the values, the less surprising a large one is.

    Attributes
    ----------
    knots, surprisals : arrays of shape (n_knots,)
    tail_size, tail_sum : float
        The number of values beyond the last knot, and the sum of their excesses.
    """

    knots: Array
    surprisals: Array
    tail_size: float
    tail_sum: float

    @classmethod
    def fit(cls, values: Array) -> Self:
        values, count = np.sort(values), len(values)
        tail_size = min(max(math.ceil(TAIL_FRACTION * count), MIN_TAIL_SIZE), count // 2)
        body = values[: count - tail_size]
        knots = np.unique(np.quantile(body, np.linspace(0, 1, MAX_KNOTS), method="nearest"))
        fractions = (count + 1 - np.searchsorted(values, knots)) / (count + 1)
        tail_sum = np.sum(values[len(body) :] - knots[-1]) + 0.1
        return cls(knots, -np.log(fractions), float(max(tail_size, 1)), float(tail_sum))

    def compute_surprisal(self, values: Array) -> Array:
        excesses = (values - self.knots[-1]).clip(0)
        tail = self.tail_size * np.log1p(excesses / self.tail_sum)
        return np.asarray(np.interp(values, self.knots, self.surprisals) + tail)

    def state_dict(self) -> State:
        return {
            "knots": self.knots,
            "surprisals": self.surprisals,
            "tail_size": self.tail_size,
            "tail_sum": self.tail_sum,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader(cls.__name__, state) as reader:
            knots = reader.read_array("knots", (None,))
            reader.check("knots", len(knots) > 0, "not be empty")
            return cls(
                knots,
                reader.read_array("surprisals", (len(knots),)),
                reader.read_number("tail_size", 1),
                reader.read_number("tail_sum", 0.1),
            )


@dataclass(frozen=True)
class NoveltyModel:
    """Summaries of the labeled nodes, and the distribution of held-out distances to them.

    Attributes
    ----------
    metric : PrototypeMetric
    class_directions : array of shape (n_classes, n_components)
        The normalized mean neighborhood of each class. Empty if the graph is not used.
    own, neighborhood, combined : SurvivalFunction
        Of the two distances, and of the sum of their surprisals (Fisher's method).
    """

    metric: PrototypeMetric
    class_directions: Array
    own: SurvivalFunction
    neighborhood: SurvivalFunction
    combined: SurvivalFunction

    @classmethod
    def fit(
        cls,
        data: GraphData,
        node_indices: NDArray[np.intp],
        class_indices: NDArray[np.intp],
        use_graph: bool,
        seed: int,
    ) -> Self:
        """Fit to at least two labeled nodes and their classes."""
        rng = np.random.RandomState(seed)
        sample = _sample_labels(class_indices, rng)
        node_indices, class_indices = node_indices[sample], class_indices[sample]
        rows = data.features.take(node_indices).rows
        metric = PrototypeMetric.fit(rows, class_indices, rng)
        directions = np.zeros((len(sample), metric.axes.shape[1]))
        if use_graph:
            walks = _sample_walks(data.graph.adjacency, node_indices, rng)
            directions = _average_walks(metric, data, walks)
        # The sample is ordered by class, so these folds are stratified.
        folds, distances = np.arange(len(sample)) % N_FOLDS, np.zeros((2, len(sample)))
        for is_held_out in (folds == fold for fold in np.unique(folds)):
            training_classes = class_indices[~is_held_out]
            fold_metric = PrototypeMetric.fit(rows[~is_held_out], training_classes, rng)
            distances[0, is_held_out] = fold_metric.measure_rows(rows[is_held_out])[0]
            distances[1, is_held_out] = _compute_cosine_distances(
                directions[is_held_out],
                _compute_class_directions(directions[~is_held_out], training_classes),
            )
        distances[0] = _compress_distances(distances[0])
        own, neighborhood = map(SurvivalFunction.fit, distances)
        combined = SurvivalFunction.fit(_add_surprisals(own, neighborhood, *distances))
        class_directions = _compute_class_directions(directions, class_indices)
        return cls(
            metric,
            class_directions[: None if use_graph else 0],
            own,
            neighborhood,
            combined,
        )

    def score_rows(self, data: GraphData) -> Array:
        """Return, per input row, the fraction of held-out nodes that are as distant."""
        if len(self.class_directions) == 0:
            distances = _measure_nodes(self.metric, data, data.node_indices)[0]
            return np.exp(-self.own.compute_surprisal(_compress_distances(distances)))
        distances, points = _measure_nodes(self.metric, data, np.arange(data.graph.n_nodes))
        directions = _average_neighborhoods(points, data.graph.adjacency)
        surprisals = _add_surprisals(
            self.own,
            self.neighborhood,
            _compress_distances(distances),
            _compute_cosine_distances(directions, self.class_directions),
        )
        return data.to_input_order(np.exp(-self.combined.compute_surprisal(surprisals)))

    def state_dict(self) -> State:
        return {
            "metric": self.metric,
            "class_directions": self.class_directions,
            "own": self.own,
            "neighborhood": self.neighborhood,
            "combined": self.combined,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader(cls.__name__, state) as reader:
            metric = reader.read("metric", PrototypeMetric)
            return cls(
                metric,
                reader.read_array("class_directions", (None, metric.axes.shape[1])),
                reader.read("own", SurvivalFunction),
                reader.read("neighborhood", SurvivalFunction),
                reader.read("combined", SurvivalFunction),
            )


def _sample_labels(
    class_indices: NDArray[np.intp], rng: np.random.RandomState
) -> NDArray[np.intp]:
    """Return a proportional sample, ordered by class, that retains the rare classes."""
    sizes = np.bincount(class_indices)
    quotas = (sizes * MAX_LABELED_NODES / len(class_indices)).clip(4 * MIN_PROTOTYPE_SIZE)
    keys = rng.random_sample(len(class_indices))
    # Only the keys that can be among the lowest of their class are sorted.
    order = np.flatnonzero(keys < (4 * quotas / sizes.clip(1))[class_indices])
    order = order[np.lexsort([keys[order], class_indices[order]])]
    sorted_classes = class_indices[order]
    ranks = np.arange(len(order)) - np.searchsorted(sorted_classes, sorted_classes)
    return order[ranks < quotas[sorted_classes]]


def _measure_nodes(
    metric: PrototypeMetric, data: GraphData, node_indices: NDArray[np.intp]
) -> tuple[Array, NDArray[np.float32]]:
    """Apply `PrototypeMetric.measure_rows` in batches."""
    distances = np.empty(len(node_indices))
    points = np.empty((len(node_indices), metric.axes.shape[1]), np.float32)
    for batch in gen_batches(len(node_indices), min(BATCH_SIZE, chunks.CHUNK_ROWS)):
        rows = data.features.take(node_indices[batch]).rows
        distances[batch], points[batch] = metric.measure_rows(rows)
    return distances, points


def _average_neighborhoods(points: FloatArray, adjacency: CSRArray) -> Array:
    """Return the unit direction of the random-walk mean of `points` around each node."""
    degrees = 1 + adjacency.sum(axis=1).reshape(-1, 1)
    points = points.astype(adjacency.dtype, copy=False)
    for _ in MAX_EDGES_PER_HOP:
        points = (points + adjacency @ points) / degrees
    return np.asarray(normalize(points.astype(np.float64), copy=False))


def _sample_walks(
    adjacency: CSRArray, node_indices: NDArray[np.intp], rng: np.random.RandomState
) -> CSRArray:
    """Return the distribution of the random walk from each of `node_indices`.

    The shape is (len(node_indices), n_nodes). The cost does not depend on the graph's size.
    """
    origins, nodes = np.arange(len(node_indices)), node_indices
    probabilities = np.ones(len(nodes))
    for max_edges in MAX_EDGES_PER_HOP:
        starts = adjacency.indptr[nodes]
        degrees = adjacency.indptr[nodes + 1] - starts
        fanouts = degrees.clip(max=np.clip(max_edges // len(nodes), 1, MAX_FANOUT))
        strides = degrees / fanouts.clip(1)
        parents = np.repeat(np.arange(len(nodes)), fanouts)
        # Systematic sampling: evenly spaced edges from a random offset.
        ranks = np.arange(len(parents)) - (np.cumsum(fanouts) - fanouts)[parents]
        offsets = (ranks + 0.999 * rng.random_sample(len(nodes))[parents]) * strides[
            parents
        ]
        edges = starts[parents] + offsets.astype(np.intp)
        weights = adjacency.data[edges] * strides[parents]
        probabilities = probabilities / (1 + np.bincount(parents, weights, len(nodes)))
        probabilities = np.concatenate([probabilities, probabilities[parents] * weights])
        origins = np.concatenate([origins, origins[parents]])
        nodes = np.concatenate([nodes, adjacency.indices[edges]])
    shape = len(node_indices), adjacency.shape[1]
    return sparse.csr_array((probabilities, (origins, nodes)), shape=shape)


def _average_walks(metric: PrototypeMetric, data: GraphData, walks: CSRArray) -> Array:
    """Return what `_average_neighborhoods` does, but read only the nodes of `walks`."""
    nodes, columns = np.unique_inverse(walks.indices)
    visits = sparse.csr_array((walks.data, columns, walks.indptr)).tocsc()
    means = np.zeros((walks.shape[0], metric.axes.shape[1]))
    for batch in gen_batches(len(nodes), min(BATCH_SIZE, chunks.CHUNK_ROWS)):
        rows = data.features.take(nodes[batch]).rows
        means += visits[:, batch] @ metric.project_rows(rows)
    return np.asarray(normalize(means, copy=False))


def _compute_class_directions(directions: Array, class_indices: NDArray[np.intp]) -> Array:
    groups = np.unique_inverse(class_indices).inverse_indices
    means = normalize(compute_group_means(directions, groups))
    return np.asarray(means[np.bincount(groups) >= MIN_PROTOTYPE_SIZE])


def _compute_cosine_distances(directions: Array, class_directions: Array) -> Array:
    similarities = np.zeros(len(directions))
    for batch in gen_batches(len(directions), BATCH_SIZE):
        similarities[batch] = (directions[batch] @ class_directions.T).max(
            axis=1, initial=-1
        )
    return 1 - similarities


def _compress_distances(distances: Array) -> Array:
    """Take logarithms, so that the exponential tail is a power law in the distance."""
    return np.log(distances + 0.05)


def _add_surprisals(
    own: SurvivalFunction,
    neighborhood: SurvivalFunction,
    own_distances: Array,
    neighborhood_distances: Array,
) -> Array:
    surprisals = neighborhood.compute_surprisal(neighborhood_distances)
    limit = MAX_NEIGHBORHOOD_SURPRISAL
    return own.compute_surprisal(own_distances) + limit * np.tanh(surprisals / limit)
