"""A trained link predictor with the graph that it answers queries about."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._core import FloatArray
from .._utils.state import State, StateReader
from ..factors.discovery import FactorModel, compute_factor_weights, discover_factors
from ..factors.edge_types import EdgeTypeModel
from ..factors.profiles import MAX_PROFILE_DIM, ProfiledGraph
from ..factors.report import EndpointProducts, FactorReport, describe_factors
from ..factors.routing_prior import RoutingPrior
from ..graph import CSRArray
from ..graph.pairs import PairGraph, Pairs, split_into_batches
from ..nn.config import ModelConfig
from ..nn.data import GraphData
from ..preprocessing import Preprocessor
from .candidates import CandidateGenerator, Indices, select_top
from .head import N_PAIR_FEATURES, compute_pair_features
from .inputs import InputEncoder
from .network import LinkNetwork
from .relations import RelationalGraph, RelationModel

# The score of a node with itself, since a graph has no self-loops.
SELF_LOOP_SCORE = -100.0


@dataclass(eq=False)
class LinkModel:
    """All that the link predictor's results depend on.

    Attributes
    ----------
    config : ModelConfig
    weights : array
        The flat weights of the encoder and the head.
    feature_means : array of shape (N_PAIR_FEATURES,)
    preprocessor : Preprocessor
    input_encoder : InputEncoder
    adjacency, profiles, known_relations, embedding
        Of the fitted graph. See `RelationalGraph`.
    relation_model : RelationModel or None
    endpoint_products : EndpointProducts or None
    factor_model, factor_report
        None until `find_factors` has run. With relations, `factor_model` stays None.
    n_threads : int
        Not saved.
    """

    config: ModelConfig
    weights: FloatArray
    feature_means: FloatArray
    preprocessor: Preprocessor
    input_encoder: InputEncoder
    adjacency: CSRArray
    profiles: FloatArray
    known_relations: NDArray[np.bool_]
    embedding: FloatArray
    relation_model: RelationModel | None
    endpoint_products: EndpointProducts | None
    factor_model: FactorModel | None = None
    factor_report: FactorReport | None = None
    n_threads: int = 1

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle omits the caches, whose arrays must be aligned and padded.
        return type(self), tuple(getattr(self, each.name) for each in fields(self))

    def set_thread_count(self, n_threads: int) -> None:
        """Use `n_threads` from now on, which does not change any result."""
        if n_threads != self.n_threads:
            self.n_threads = n_threads
            for name in ("_relational", "_network", "_candidates"):
                vars(self).pop(name, None)

    @cached_property
    def _relational(self) -> RelationalGraph:
        profiles = _core.zeros(*self.profiles.shape)
        profiles[:] = self.profiles
        graph = PairGraph(self.adjacency, self.n_threads)
        data = ProfiledGraph(graph, profiles, self.input_encoder.projection is not None)
        return RelationalGraph(data, self.known_relations)

    @cached_property
    def _network(self) -> LinkNetwork:
        n_columns = self.preprocessor.n_features
        return LinkNetwork.create_without_graph(self.config, n_columns, self.n_threads)

    @cached_property
    def _encoded(self) -> FloatArray:
        channels = self._network.channels
        encoded = _core.zeros(len(self.embedding), channels.width)
        channels.view(encoded)[:] = self.embedding.reshape(channels.view(encoded).shape)
        return encoded

    @cached_property
    def _candidates(self) -> CandidateGenerator:
        graph = self._relational.data.graph
        return CandidateGenerator(graph, self.embedding, self.input_encoder.seed)

    def score_pairs(self, pairs: Pairs, *, share_sources: bool = False) -> FloatArray:
        """Return the score of each pair of rows. See `PairGraph.count_paths`."""
        scores = np.empty(len(pairs))
        for batch in split_into_batches(len(pairs)):
            features = compute_pair_features(
                self._relational.data, pairs[batch], share_sources=share_sources
            )
            scores[batch] = self._network.score_pairs(
                self.weights, self._encoded, pairs[batch], features - self.feature_means
            ).scores
        scores[pairs[:, 0] == pairs[:, 1]] = SELF_LOOP_SCORE
        return scores

    def recommend_pairs(self, sources: Indices, n_edges: int) -> tuple[Pairs, FloatArray]:
        """Return the best `n_edges` candidates of each source, with their scores."""
        all_pairs: list[Pairs] = [np.zeros((0, 2), np.int32)]
        all_scores: list[FloatArray] = [np.zeros(0)]
        for positions, pairs in self._candidates.iterate_batches(sources, n_edges):
            scores = self.score_pairs(pairs, share_sources=True)
            top = select_top(positions, scores, n_edges)
            all_pairs.append(pairs[top])
            all_scores.append(scores[top])
        return np.concatenate(all_pairs), np.concatenate(all_scores)

    def predict_relations(self, pairs: Pairs) -> FloatArray:
        """Return the probability of each relation, (n_pairs, n_relations)."""
        assert self.relation_model is not None
        return self.relation_model.predict_proba(
            self._relational, pairs, self._predict_channels
        )

    def _predict_channels(self, pairs: Pairs) -> FloatArray:
        dots = self._network.compute_dots(self._encoded, pairs)
        return self._network.head.mix_channels(self.weights, dots)[1]

    def replace_graph(self, data: GraphData) -> LinkModel:
        """Return a model with the same weights that answers queries about `data`."""
        relational = self.input_encoder.transform(data, self.n_threads)
        relation_weights = None
        if self.relation_model is not None:
            relation_weights = self.relation_model.compute_edge_weights(relational)
        inputs = self.input_encoder.build_encoder_inputs(
            data, relational.data.graph, relation_weights
        )
        network = LinkNetwork(self.config, inputs, self.n_threads, requires_grad=False)
        return replace(
            self,
            adjacency=inputs.adjacency,
            profiles=relational.data.profiles,
            known_relations=relational.known,
            embedding=network.compute_embedding(self.weights),
            endpoint_products=self.endpoint_products
            and self.endpoint_products.resample(relational.data.graph, data.features.rows),
            factor_model=None,
            factor_report=None,
        )

    def find_factors(self) -> FactorReport:
        """Describe the relations, or search for latent factors. The result is cached."""
        if self.factor_report is None:
            data, evidence = self._relational.data, self.preprocessor.graph_schema.relations
            if evidence is not None:
                kind, tests = "relations", None
            else:
                self.factor_model, tests = discover_factors(
                    data, self.config.n_channels, self.input_encoder.seed
                )
                is_block_model = isinstance(self.factor_model, RoutingPrior)
                kind = "partitions" if is_block_model else "edge types"
            weights = self.compute_edge_weights()[1]
            factors = describe_factors(
                data.graph, weights, self.endpoint_products, tests or evidence or ()
            )
            self.factor_report = FactorReport(kind, factors)
        return self.factor_report

    def compute_edge_weights(self) -> tuple[Indices, FloatArray]:
        """Return the fitted graph's edges, and their weights by relation or by factor."""
        if self.relation_model is None:
            return self._compute_factor_weights(self._relational.data)
        weights = self.relation_model.compute_edge_weights(
            self._relational, self._predict_channels
        )
        return self._relational.data.graph.edges.astype(np.intp), weights

    def _compute_factor_weights(self, data: ProfiledGraph) -> tuple[Indices, FloatArray]:
        assert self.factor_model is not None
        weights = compute_factor_weights(self.factor_model, data)
        return data.graph.edges.astype(np.intp), weights

    def compute_edge_factors(self, data: GraphData) -> tuple[Indices, FloatArray]:
        """Return the result of `compute_edge_weights` for any preprocessed graph."""
        if self.relation_model is not None:
            return self.replace_graph(data).compute_edge_weights()
        self.find_factors()
        profiled = self.input_encoder.transform(data, self.n_threads).data
        return self._compute_factor_weights(profiled)

    def state_dict(self) -> State:
        return {
            "config": self.config,
            "parameters": self._network.parameters.split(self.weights),
            "feature_means": self.feature_means,
            "preprocessor": self.preprocessor,
            "input_encoder": self.input_encoder,
            "adjacency": self.adjacency,
            "profiles": self.profiles,
            "known_relations": self.known_relations,
            "embedding": self.embedding,
            "relation_model": self.relation_model,
            "endpoint_products": self.endpoint_products,
            "factor_model": self.factor_model,
            "factor_report": self.factor_report,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader(cls.__name__, state) as reader:
            config = reader.read("config", ModelConfig)
            preprocessor = reader.read("preprocessor", Preprocessor)  # type: ignore[type-abstract]
            input_encoder = reader.read("input_encoder", InputEncoder)
            projection, n_columns = input_encoder.projection, preprocessor.n_features
            reader.check(
                "input_encoder",
                input_encoder.accepts(preprocessor),
                "take the preprocessor's features",
            )
            embedding = reader.read_array(
                "embedding", (None, config.n_channels * config.channel_dim)
            )
            adjacency = _read_adjacency(reader, len(embedding))
            profile_dim = MAX_PROFILE_DIM if projection is None else len(projection.offset)
            n_edges = adjacency.nnz // 2
            n_relations = len(preprocessor.graph_schema.relations or ())
            network = LinkNetwork.create_without_graph(config, n_columns, 1)
            model = cls(
                config,
                network.parameters.join(reader.read("parameters", dict)),
                reader.read_array("feature_means", (N_PAIR_FEATURES,)),
                preprocessor,
                input_encoder,
                adjacency,
                reader.read_array("profiles", (len(embedding), profile_dim)),
                reader.read_array("known_relations", (n_edges, n_relations), "b"),
                embedding,
                reader.read_optional("relation_model", RelationModel),
                reader.read_optional("endpoint_products", EndpointProducts),
                reader.read_any("factor_model"),
                reader.read_optional("factor_report", FactorReport),
            )
            model._check_parts(reader)
        return model

    def _check_parts(self, reader: StateReader) -> None:
        """Validate the optional parts against the shapes of the others."""
        (n_edges, n_relations), n_channels = (
            self.known_relations.shape,
            self.config.n_channels,
        )
        reader.check(
            "relation_model",
            n_relations == 0
            if self.relation_model is None
            else len(self.relation_model.intercepts) == n_relations == n_channels,
            "have one channel for each relation",
        )
        if self.endpoint_products is not None:
            indices = self.endpoint_products.edge_indices
            reader.check(
                "endpoint_products",
                np.all((indices >= 0) & (indices < n_edges)),
                f"index {n_edges} edges",
            )
        match self.factor_model:
            case EdgeTypeModel() as model:
                shape = (len(model.intercepts), model.profile_dim)
                is_valid = shape == (n_channels, self.profiles.shape[1])
            case RoutingPrior() as prior:
                is_valid = prior.block_model.n_channels == n_channels
            case other:
                is_valid = other is None and (self.factor_report is None or n_relations > 0)
        reader.check("factor_model", is_valid, f"be a model of {n_channels} channels")


def _read_adjacency(reader: StateReader, n_nodes: int) -> CSRArray:
    adjacency = reader.read_csr("adjacency", (n_nodes, n_nodes))
    reader.check(
        "adjacency",
        n_nodes > 0
        and adjacency.has_canonical_format
        and np.all(adjacency.data > 0)
        and not adjacency.diagonal().any()
        and (adjacency != adjacency.T).nnz == 0,
        "be symmetric and sorted, with positive weights and no self-loops",
    )
    return adjacency
