"""The effects of features, neighbors and relations on the predictions of many nodes."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import gen_batches

from .._core import FloatArray
from .._utils.threads import limit_blas_threads
from ..graph import CSRArray
from ..ipgdn.fitted_model import FittedModel
from ..ipgdn.heads import RegressionHead
from ..ipgdn.predictor import PooledOutputs
from ..nn.data import GraphData
from ..preprocessing import FeaturePreprocessor
from ..training.subgraph import Subgraph
from .ablations import (
    NO_INDICES,
    AblationEvaluator,
    Ablations,
    EdgeAblations,
    FeatureAblations,
    Indices,
    get_column_means,
    get_row_entries,
)

type Values = NDArray[np.float64]
# Yields ablations, and receives the score of each: a logit margin or a predicted value.
type Procedure[T] = Generator[list[Ablations], list[Values], T]

# The ablations per round. With more candidates, rounds on groups narrow them down first.
MAX_GROUPS = 40
# A round on groups keeps one candidate in this many, or `MAX_GROUPS` if that is more.
SCREENING_FACTOR = 8
# A feature is ablated in the node and in as many of its strongest neighbors as keep a round
# within this many copies. Hubs are not copied, since each copy repeats all of their edges.
MAX_FEATURE_COPIES, MAX_COPIED_NEIGHBORS, MAX_COPIED_DEGREE = 160, 16, 2000
# Of the sparse features that none of those nodes has, only the most frequent are tested.
N_ABSENT_FEATURES = 8
# In logits, or in standard deviations of the target. Smaller effects are rounding errors.
MIN_EFFECT = 1e-4
# The nodes of one chunk share their predictions. A chunk grows with the graph, so that the
# pass over the original nodes remains a small part of the cost.
MIN_CHUNK_NODES, MAX_CHUNK_COUNT = 2048, 50


class Effects(NamedTuple):
    """Signed effects, by descending magnitude."""

    indices: Indices
    values: Values


class Attribution(NamedTuple):
    """The effects on one node's logit margin, or on its predicted value.

    Attributes
    ----------
    class_index : int
        The explained class. It is 0 for a regressor.
    prediction : float
        That class's probability, or the predicted value.
    contrast : array of shape (n_outputs,)
        The weight of each output in the margin.
    features, neighbors, relations : Effects
        The indices are those of the scaler's inputs, of nodes, and of edge types.
    own_feature_effects : array
        For each of `features`, the effect of the node's own value alone.
    graph_effect : float
        The effect of all of the node's edges.
    """

    class_index: int
    prediction: float
    contrast: Values
    features: Effects
    own_feature_effects: Values
    neighbors: Effects
    relations: Effects
    graph_effect: float


NO_EFFECTS = Effects(NO_INDICES, np.empty(0))


def _build_contrast(probabilities: Values, class_index: int, is_multilabel: bool) -> Values:
    """Return each output's weight in the margin; other classes count by probability."""
    is_target = np.arange(len(probabilities)) == class_index
    if is_multilabel:
        return np.outer(is_target, [-1.0, 1.0]).ravel()
    other_classes = (probabilities + 1e-12) * ~is_target
    contrast: Values = is_target - other_classes / other_classes.sum()
    return contrast


def _screen_candidates(
    candidates: Indices, ablate_groups: Callable[[list[Indices]], Ablations]
) -> Procedure[Indices]:
    """Return at most `MAX_GROUPS` candidates, from the groups that move the score most."""
    while len(candidates) > MAX_GROUPS:
        groups = [candidates[start::MAX_GROUPS] for start in range(MAX_GROUPS)]
        (scores,) = yield [ablate_groups([*groups, NO_INDICES])]
        order = np.argsort(-np.abs(scores[:-1] - scores[-1]), kind="stable")
        n_kept = max(MAX_GROUPS, len(candidates) // SCREENING_FACTOR)
        candidates = np.sort(np.concatenate([groups[index] for index in order])[:n_kept])
    return candidates


@dataclass(frozen=True)
class _NodeAblator:
    """The procedures for one node of `data`, whose intact score is `score`."""

    data: GraphData
    feature_columns: CSRArray
    is_featureless: bool
    node: int
    score: float
    min_effect: float

    def _rank(self, values: Values) -> Indices:
        n_kept = np.count_nonzero(np.abs(values) > self.min_effect)
        return np.argsort(-np.abs(values), kind="stable")[:n_kept]

    def _average_marginal_effects(
        self, indices: Indices, scores: Values, graph_effect: float
    ) -> Effects:
        """Take the scores without each item, then those with that item alone."""
        without, alone = scores.reshape(2, -1)
        values = (alone - without + graph_effect) / 2
        order = self._rank(values)
        return Effects(indices[order], values[order])

    def ablate_edges(self) -> Procedure[tuple[Effects, Effects, float]]:
        """Return the effects of the neighbors, of the relations, and of all edges."""
        graph, node = self.data.graph, self.node
        neighbors = graph.adjacency.indices[get_row_entries(graph.adjacency, node)]
        if len(neighbors) == 0:
            return NO_EFFECTS, NO_EFFECTS, 0.0

        keep_edges = partial(EdgeAblations, node, has_neighbor_features=self.is_featureless)

        def remove_groups(groups: list[Indices]) -> EdgeAblations:
            keep_mask = np.ones((len(groups), len(neighbors)), bool)
            for row, group in zip(keep_mask, groups, strict=True):
                row[group] = False
            return keep_edges(keep_mask)

        positions = np.arange(len(neighbors))
        tested = yield from _screen_candidates(positions, remove_groups)
        # Removing one of many redundant edges has no effect, so each is also tested alone.
        is_tested = tested[:, None] == positions
        masks = np.vstack([~is_tested, is_tested, positions < 0, positions >= 0])
        ablations: list[Ablations] = [keep_edges(masks)]
        edge_types = np.arange(graph.schema.n_message_types) // (1 + graph.is_directed)
        relations = np.unique(edge_types[self.data.get_degrees(np.array([node]))[0] > 0])
        if graph.schema.n_edge_types > 1:
            is_relation = relations[:, None] == edge_types
            masks = np.vstack([~is_relation, is_relation])
            ablations.append(keep_edges(masks, is_by_type=True))
        scores, *relation_scores = yield ablations
        graph_effect = float(scores[-1] - scores[-2])
        relation_effects = NO_EFFECTS
        if graph.relations:  # if there is only one, its edges are all edges
            relation_scores.append(scores[-2:])
            relation_effects = self._average_marginal_effects(
                relations, relation_scores[0], graph_effect
            )
        return (
            self._average_marginal_effects(
                neighbors[tested].astype(np.intp), scores[:-2], graph_effect
            ),
            relation_effects,
            graph_effect,
        )

    def _find_candidate_features(
        self, nodes: Indices, frequent_columns: Indices
    ) -> Indices:
        rows = self.data.features.rows
        if isinstance(rows, np.ndarray):
            is_candidate = rows[nodes].any(axis=0)
        else:
            is_candidate = np.zeros(rows.shape[1], bool)
            for node in nodes.tolist():
                is_candidate[rows.indices[get_row_entries(rows, node)]] = True
        absent_columns = frequent_columns[~is_candidate[frequent_columns]]
        is_candidate[absent_columns[:N_ABSENT_FEATURES]] = True
        return np.flatnonzero(self.feature_columns @ is_candidate)

    def ablate_features(
        self, neighbors: Indices, frequent_columns: Indices
    ) -> Procedure[tuple[Effects, Values]]:
        """Return the effects with the strongest `neighbors`, and in the node alone."""
        n_features = self.feature_columns.shape[0]
        if self.is_featureless:
            return NO_EFFECTS, np.empty(0)
        indptr = self.data.graph.adjacency.indptr
        neighbors = neighbors[
            indptr[neighbors + 1] - indptr[neighbors] <= MAX_COPIED_DEGREE
        ]
        n_copied = MAX_FEATURE_COPIES // min(n_features, MAX_GROUPS) - 1
        nodes = np.append(self.node, neighbors[: min(n_copied, MAX_COPIED_NEIGHBORS)])
        tested = yield from _screen_candidates(
            self._find_candidate_features(nodes, frequent_columns),
            lambda groups: FeatureAblations(nodes, groups),
        )
        groups = list(tested[:, None])
        scores, own_scores = yield [
            FeatureAblations(nodes, groups),
            FeatureAblations(nodes[:1], groups),
        ]
        order = self._rank(self.score - scores)
        return (
            Effects(tested[order], self.score - scores[order]),
            self.score - own_scores[order],
        )


def _build_feature_columns(model: FittedModel[Any], node_indices: Indices) -> CSRArray:
    """Mark the encoded columns of each feature, such as the bins of a number.

    Without X, each fitted node among `node_indices` is a feature.
    """
    if not isinstance(preprocessor := model.preprocessor, FeaturePreprocessor):
        shape = (
            max(int(node_indices.max()) + 1, preprocessor.n_features),
            preprocessor.n_features,
        )
        return sparse.csr_array(sparse.eye_array(*shape, format="csr")[node_indices])
    sources = preprocessor.scaler.source_columns
    return sparse.csr_array(
        (np.ones(len(sources)), (sources, np.arange(len(sources)))),
        shape=(preprocessor.scaler.n_input_features, len(sources)),
    )


def _run_procedures[T](
    procedures: list[Procedure[T]],
    contrasts: Values,
    evaluate: Callable[[Iterator[Ablations]], FloatArray],
) -> list[T]:
    """Advance all procedures in lockstep, with one call of `evaluate` per round."""
    results: dict[int, T] = {}
    responses: dict[int, Any] = dict.fromkeys(range(len(procedures)))
    while True:
        requests = {}
        for index, response in responses.items():
            try:
                requests[index] = procedures[index].send(response)
            except StopIteration as stop:
                results[index] = stop.value
        if not requests:
            return [results[index] for index in range(len(procedures))]
        outputs = evaluate(each for request in requests.values() for each in request)
        responses, start = {index: [] for index in requests}, 0
        for index, request in requests.items():
            for count in map(len, request):
                responses[index].append(
                    contrasts[index] @ outputs[:, start : start + count]
                )
                start += count


def _attribute_chunk(
    model: FittedModel[Any],
    subgraph: Subgraph,
    class_indices: Indices | None,
    n_threads: int,
) -> list[Attribution]:
    head, data, nodes = model.head, subgraph.data, np.asarray(subgraph.owned_nodes)
    parent_indices = np.asarray(subgraph.parent_indices, np.intp)

    predictor = model.predictor

    def extract_scores(pooled: PooledOutputs) -> FloatArray:
        is_regression = isinstance(head, RegressionHead)
        return predictor.decode(pooled, None)[None] if is_regression else pooled.outputs

    def compute_outputs(subgraph: Subgraph) -> FloatArray:
        return extract_scores(predictor.compute_outputs(subgraph, n_threads))

    pooled, min_effect = predictor.compute_outputs(subgraph, n_threads), MIN_EFFECT
    outputs = extract_scores(pooled)
    if isinstance(head, RegressionHead):
        predictions, contrasts = outputs.T, np.ones((len(nodes), 1))
        class_indices = np.zeros(len(nodes), np.intp)
        min_effect *= float(np.ptp(head.predict(np.array([[-0.5, 0.5]]))))
    else:
        predictions = predictor.decode(pooled, None)
        is_multilabel = head.label_encoder.is_multilabel
        if class_indices is None:
            class_indices = predictions.argmax(axis=1)
        contrasts = np.array(
            [
                _build_contrast(probabilities, class_index, is_multilabel)
                for probabilities, class_index in zip(
                    predictions, class_indices, strict=True
                )
            ]
        )
    feature_columns = _build_feature_columns(model, parent_indices)
    frequent_columns = np.argsort(-np.abs(get_column_means(data.features)), kind="stable")

    def attribute_node(index: int, class_index: int) -> Procedure[Attribution]:
        score = float(contrasts[index] @ outputs[:, index])
        ablator = _NodeAblator(
            data,
            feature_columns,
            not model.has_features,
            int(nodes[index]),
            score,
            min_effect,
        )
        neighbors, relations, graph_effect = yield from ablator.ablate_edges()
        features, own_effects = yield from ablator.ablate_features(
            neighbors.indices, frequent_columns
        )
        return Attribution(
            class_index,
            float(predictions[index, class_index]),
            contrasts[index],
            features,
            own_effects,
            Effects(parent_indices[neighbors.indices], neighbors.values),
            relations,
            graph_effect,
        )

    return _run_procedures(
        [attribute_node(*pair) for pair in enumerate(class_indices.tolist())],
        contrasts,
        AblationEvaluator(data, feature_columns, compute_outputs).evaluate,
    )


def attribute_predictions(
    model: FittedModel[Any],
    data: GraphData,
    nodes: Indices,
    class_indices: Indices | None,
    n_threads: int,
) -> list[Attribution]:
    """Explain each of `nodes`: its entry of `class_indices`, or else its prediction."""
    full_graph, attributions = Subgraph(data), []
    chunk_size = max(MIN_CHUNK_NODES, data.graph.n_nodes // MAX_CHUNK_COUNT)
    with limit_blas_threads():
        for chunk in gen_batches(len(nodes), chunk_size):
            subgraph = full_graph.extract_k_hop(nodes[chunk], max(model.n_hops, 1))
            chunk_classes = None if class_indices is None else class_indices[chunk]
            attributions += _attribute_chunk(model, subgraph, chunk_classes, n_threads)
    return attributions
