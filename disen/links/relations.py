"""Inference of the relations of edges from those of a few."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, logit

from .. import _core
from .._core import FloatArray
from .._utils.state import State, StateReader
from ..factors.descriptors import EdgeDescriber
from ..factors.profiles import ProfiledGraph
from ..graph import Graph
from ..graph.pairs import PairGraph, Pairs, split_into_batches

# Known edges are split into these folds, and get their evidence from the other folds.
N_FOLDS, MAX_TRAINING_EDGES = 8, 20_000
# The leading profile dimensions whose sums and products are inputs.
N_PROFILE_DIMS = 16
N_STRUCTURE_INPUTS, N_EVIDENCE_INPUTS = 19, 5
N_INPUTS = N_STRUCTURE_INPUTS + 2 * N_PROFILE_DIMS + N_EVIDENCE_INPUTS
# The prior standard deviations of the coefficients of standardized inputs.
PRIOR_SCALES = np.repeat(
    [0.17, 0.05, 0.25], [N_STRUCTURE_INPUTS, 2 * N_PROFILE_DIMS, N_EVIDENCE_INPUTS]
)
# Added to every relation's probability in a routing prior, so that no weight is zero.
MIN_ROUTING_WEIGHT = 0.01
# Bounds the logit of a channel's fraction.
MIN_CHANNEL_FRACTION = 1e-4

# Maps pairs to each tied channel's fraction of their edge rate, (n_pairs, n_relations).
type ChannelPredictor = Callable[[Pairs], FloatArray]


def get_known_relations(graph: Graph, pair_graph: PairGraph) -> NDArray[np.bool_]:
    """Return the indicator, (n_edges, n_relations), of either direction of each edge."""
    relations = graph.relations or ()
    known = np.zeros((pair_graph.n_edges, len(relations)), bool)
    matrices = graph.typed_adjacencies[:: 1 + graph.is_directed]
    for index, matrix in enumerate(matrices[: len(relations)]):
        known[pair_graph.find_edges(np.column_stack(matrix.nonzero())), index] = True
    return known


class RelationEvidence:
    """The frequency of each relation among the known edges near a pair.

    Parameters
    ----------
    graph : PairGraph
    known : bool array of shape (n_edges, n_relations)
        A row without a true value is an edge whose relations are unknown.
    frequencies : array of shape (n_relations,)
        Subtracted from the result, which is shrunk to 0 where there are few known edges.
    """

    def __init__(
        self, graph: PairGraph, known: NDArray[np.bool_], frequencies: FloatArray
    ) -> None:
        self.graph = graph
        # The last column of each sum counts the known edges.
        self._edge_sums = np.column_stack([known - frequencies, np.ones(len(known))])
        self._edge_sums = (self._edge_sums * known.any(axis=1)[:, None]).astype(_core.real)
        node_sums = graph.incidence @ self._edge_sums
        self._node_means = _shrink_means(node_sums, 1)
        self._neighbor_means = _shrink_means(graph.adjacency @ node_sums, 1)
        with_ones = np.column_stack([self._edge_sums, np.ones(len(known), _core.real)])
        sums = graph.sum_over_triangles(with_ones, graph.edges)
        self._triangle_sums = sums[:, :-1] / (sums[:, -1:] + 1e-6)

    def compute_inputs(self, pairs: Pairs) -> FloatArray:
        """Return an array of shape (n_relations, n_pairs, N_EVIDENCE_INPUTS)."""
        endpoint_means = self._node_means[pairs.T]
        columns = [
            endpoint_means.min(axis=0),
            endpoint_means.max(axis=0),
            self._neighbor_means[pairs.T].sum(axis=0),
            _shrink_means(self.graph.sum_over_triangles(self._edge_sums, pairs), 0.3),
            _shrink_means(self.graph.sum_over_triangles(self._triangle_sums, pairs), 0.1),
        ]
        return np.array(columns, _core.real).T


def _shrink_means(sums: FloatArray, pseudo_count: float) -> FloatArray:
    return np.asarray(sums[:, :-1] / (sums[:, -1:] + pseudo_count))


class RelationalGraph:
    """A profiled graph with the relations of some edges. See `RelationEvidence`."""

    def __init__(self, data: ProfiledGraph, known: NDArray[np.bool_]) -> None:
        self.data, self.known = data, known
        self.known_edges = np.flatnonzero(known.any(axis=1))
        self._describer = EdgeDescriber(data)
        self._evidence: dict[bytes, RelationEvidence] = {}

    def get_evidence(self, frequencies: FloatArray) -> RelationEvidence:
        """Return the evidence of all known edges, which is cached."""
        key = frequencies.tobytes()
        if key not in self._evidence:
            self._evidence[key] = RelationEvidence(self.data.graph, self.known, frequencies)
        return self._evidence[key]

    @cached_property
    def _node_means(self) -> FloatArray:
        sums = self.data.graph.incidence @ self._describer.edge_values[:, [0, 2, -1]]
        return _shrink_means(sums, 1e-6)

    def compute_shared_inputs(self, pairs: Pairs) -> FloatArray:
        """Return the inputs that are the same for every relation, one row per pair."""
        paths, own, around = self._describer.describe_pairs(pairs)
        low, high, common = paths.low_degree, paths.high_degree, paths.common_neighbors
        node_means = self._node_means[pairs.T]
        profiles = self.data.profiles[pairs.T, :N_PROFILE_DIMS] * self.data.has_features
        columns = [
            own,
            around,
            node_means.min(axis=0),
            node_means.max(axis=0),
            np.log1p(high),
            np.log1p(10 * paths.resource_allocation),
            (common + 1) / (low + 1),
            (common + 1) / (high + 1),
            np.log1p(low - common),
            np.log1p(high - common),
            np.log1p(paths.three_paths),
            profiles.sum(axis=0),
            profiles.prod(axis=0),
        ]
        return np.column_stack(columns)


@dataclass(frozen=True)
class RelationModel:
    """One logistic regression per relation.

    Attributes
    ----------
    coefficients : array of shape (n_relations, N_INPUTS)
    intercepts : array of shape (n_relations,)
    frequencies : array of shape (n_relations,)
        Among the known edges of the fit. They are fixed, so a prediction is local.
    """

    coefficients: FloatArray
    intercepts: FloatArray
    frequencies: FloatArray

    @classmethod
    def fit(cls, relational: RelationalGraph, rng: np.random.Generator) -> Self:
        """Fit to the known edges, each of which is hidden from its own evidence."""
        graph, known = relational.data.graph, relational.known
        edge_indices = rng.permutation(relational.known_edges)
        frequencies = (known.sum(axis=0) + 0.5) / (len(edge_indices) + 1)
        fold_size = max(-(-len(edge_indices) // N_FOLDS), 1)
        n_samples = min(len(edge_indices), MAX_TRAINING_EDGES)
        evidence = _core.zeros(known.shape[1], n_samples, N_EVIDENCE_INPUTS)
        pairs = graph.edges[edge_indices[:n_samples]]
        for start in range(0, n_samples, fold_size):
            fold, remainder = slice(start, start + fold_size), known.copy()
            remainder[edge_indices[fold]] = False
            fold_evidence = RelationEvidence(graph, remainder, frequencies)
            evidence[:, fold] = fold_evidence.compute_inputs(pairs[fold])
        shared = relational.compute_shared_inputs(pairs)
        solutions = np.array(
            [
                _fit_logistic(np.hstack([shared, own]), targets)
                for own, targets in zip(
                    evidence, known[edge_indices[:n_samples]].T, strict=True
                )
            ]
        )
        return cls(solutions[:, :-1], solutions[:, -1], frequencies)

    def predict_proba(
        self,
        relational: RelationalGraph,
        pairs: Pairs,
        predict_channels: ChannelPredictor | None = None,
    ) -> FloatArray:
        """Return (n_pairs, n_relations). An edge with known relations gets 0 or 1.

        The log-odds of `predict_channels`, less those of the relations' frequencies, are
        added as independent evidence. It matters most where edges have few triangles.
        """
        shared, own = np.split(self.coefficients, [-N_EVIDENCE_INPUTS], axis=1)
        evidence = relational.get_evidence(self.frequencies)
        probabilities = np.empty((len(pairs), len(self.intercepts)))
        for batch in split_into_batches(len(pairs)):
            logits = relational.compute_shared_inputs(pairs[batch]) @ shared.T
            logits += np.matvec(evidence.compute_inputs(pairs[batch]), own).T
            if predict_channels is not None:
                logits += _compute_logits(predict_channels(pairs[batch]))
                logits -= _compute_logits(self.frequencies / self.frequencies.sum())
            probabilities[batch] = expit(logits + self.intercepts)
        edge_indices = relational.data.graph.find_edges(pairs)
        is_known = np.isin(edge_indices, relational.known_edges)
        probabilities[is_known] = relational.known[edge_indices[is_known]]
        return probabilities

    def compute_edge_weights(
        self, relational: RelationalGraph, predict_channels: ChannelPredictor | None = None
    ) -> FloatArray:
        """Return each edge's positive distribution over the relations."""
        weights = relational.known.astype(_core.real)
        is_unknown = ~relational.known.any(axis=1)
        if is_unknown.any():
            pairs = relational.data.graph.edges[is_unknown]
            weights[is_unknown] = self.predict_proba(relational, pairs, predict_channels)
        weights += MIN_ROUTING_WEIGHT / weights.shape[1]
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    def state_dict(self) -> State:
        return {
            "coefficients": self.coefficients,
            "intercepts": self.intercepts,
            "frequencies": self.frequencies,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader(cls.__name__, state) as reader:
            intercepts = reader.read_array("intercepts", (None,))
            frequencies = reader.read_array("frequencies", intercepts.shape)
            reader.check(
                "frequencies", np.all((frequencies > 0) & (frequencies < 1)), "be in (0, 1)"
            )
            shape = (len(intercepts), N_INPUTS)
            return cls(reader.read_array("coefficients", shape), intercepts, frequencies)


def _compute_logits(fractions: FloatArray) -> FloatArray:
    clipped = fractions.astype(float).clip(MIN_CHANNEL_FRACTION, 1 - MIN_CHANNEL_FRACTION)
    return np.asarray(logit(clipped))


def _fit_logistic(inputs: FloatArray, is_positive: NDArray[np.bool_]) -> FloatArray:
    """Return the most probable coefficients of the raw `inputs`, then the intercept.

    The intercept has a prior too, so a relation of every known edge has a finite solution.
    """
    means, deviations = inputs.mean(axis=0, dtype=np.float64), inputs.std(axis=0)
    # The lower bound keeps rounding errors in a constant input from being amplified.
    factors = PRIOR_SCALES / deviations.clip(1e-3)
    intercept_scale = 3.0
    design = np.column_stack(
        [(inputs - means) * factors, np.full(len(inputs), intercept_scale)]
    )

    def compute_loss(values: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        logits = design @ values
        loss = np.sum(np.logaddexp(0, logits) - logits * is_positive) + values @ values / 2
        return float(loss), (expit(logits) - is_positive) @ design + values

    values = minimize(compute_loss, np.zeros(N_INPUTS + 1), method="L-BFGS-B", jac=True).x
    coefficients = values[:-1] * factors
    return np.append(coefficients, intercept_scale * values[-1] - coefficients @ means)
