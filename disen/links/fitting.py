"""The stages of the link predictor's fit."""

from dataclasses import replace

import numpy as np

from .._utils.memory import check_memory
from ..factors.profiles import MAX_PROFILE_DIM
from ..factors.report import EndpointProducts
from ..nn.channels import ChannelLayout
from ..nn.config import ModelConfig
from ..nn.data import GraphData
from ..nn.encoders import ResidualRoutingEncoder
from ..preprocessing import Preprocessor
from ..training.trainer import TrainerConfig
from .folds import EdgeFolds
from .gradient import LinkGradient
from .inputs import InputEncoder
from .model import LinkModel
from .network import LinkNetwork
from .relations import RelationModel
from .trainer import LinkTrainer

MIN_CHANNEL_DIM = 4
MAX_PRETRAINING_STEPS = 60
# The copies of the profiles and of the weights, and the values per stored edge.
N_PROFILE_COPIES, N_WEIGHT_COPIES, VALUES_PER_ENTRY = 6, 7, 24


def tie_channels(config: ModelConfig, n_relations: int) -> ModelConfig:
    """Return `config` with one channel per relation, and about the same total width."""
    channel_dim = max(
        config.n_channels * config.channel_dim // n_relations, MIN_CHANNEL_DIM
    )
    return replace(config, n_channels=n_relations, channel_dim=channel_dim)


def _check_fit_memory(config: ModelConfig, data: GraphData) -> None:
    channels, graph = ChannelLayout(config.n_channels, config.channel_dim), data.graph
    per_node = N_PROFILE_COPIES * MAX_PROFILE_DIM + sum(
        ResidualRoutingEncoder.count_floats(config, channels.width, 1, requires_grad)[0]
        for requires_grad in (True, False)
    )
    per_entry = VALUES_PER_ENTRY + (6 * channels.stride if graph.relations else 0)
    n_weights = N_WEIGHT_COPIES * data.features.n_columns * channels.width
    check_memory(
        4 * (graph.n_nodes * per_node + graph.adjacency.nnz * per_entry + n_weights),
        f"Link prediction on {graph.n_nodes:,} nodes at width {channels.width}",
        "Use fewer channels, or a subgraph.",
    )


def fit_link_model(
    config: ModelConfig,
    preprocessor: Preprocessor,
    data: GraphData,
    feature_names: list[str] | None,
    settings: TrainerConfig,
) -> tuple[LinkModel, LinkTrainer]:
    """Fit the profiles, then the relations if the graph has any, and then the network.

    `feature_names` names the columns of `data.features`, or is None without features.
    """
    relations, n_threads = data.graph.relations, settings.n_threads
    config = tie_channels(config, len(relations)) if relations else config
    _check_fit_memory(config, data)
    rng = np.random.default_rng(settings.seed)
    products = relation_model = relation_weights = None
    input_encoder = InputEncoder.fit(data, feature_names is not None, settings.seed, rng)
    relational = input_encoder.transform(data, n_threads)
    graph = relational.data.graph
    if feature_names is not None:
        products = EndpointProducts.sample(graph, data.features.rows, feature_names, rng)
    if relations:
        relation_model = RelationModel.fit(relational, rng)
        relation_weights = relation_model.compute_edge_weights(relational)
    inputs = input_encoder.build_encoder_inputs(data, graph, relation_weights)
    folds = EdgeFolds(relational.data, inputs, int(rng.integers(2**32)))
    axes = None if input_encoder.projection is None else input_encoder.projection.axes
    gradient = LinkGradient(config, folds, axes, relation_weights, rng, n_threads)
    gradient.pretrain_head(min(MAX_PRETRAINING_STEPS, settings.max_iter), rng)
    trainer = LinkTrainer(config, gradient, gradient.scorer, rng, settings)
    trainer.train_until(settings.max_iter)
    weights = trainer.selected_weights
    network = LinkNetwork(config, inputs, n_threads, requires_grad=False)
    model = LinkModel(
        config,
        weights,
        folds.feature_means,
        preprocessor,
        input_encoder,
        graph.adjacency,
        relational.data.profiles,
        relational.known,
        network.compute_embedding(weights),
        relation_model,
        products,
    )
    return model, trainer
