"""The link objective's gradient, and the separation of targets from messages."""

import numpy as np
import pytest

from disen import _core
from disen.factors.profiles import ProfiledGraph, draw_random_profiles
from disen.graph.pairs import PairGraph
from disen.links.folds import EdgeFolds
from disen.links.gradient import LinkGradient
from disen.links.head import compute_pair_features
from disen.links.network import EncoderInputs
from disen.nn.config import ModelConfig
from disen.nn.features import Features

from ..helpers import assert_gradient, make_random_graph, to_kernel_array

N_NODES = 60


def make_folds(features=None, relation_weights=None):
    graph = PairGraph(make_random_graph(np.random.default_rng(1), N_NODES, 9), 1)
    data = ProfiledGraph(graph, draw_random_profiles(N_NODES, 0), True)
    n_columns = N_NODES if features is None else features.n_columns
    prior = None if relation_weights is None else relation_weights[graph.entry_edges]
    return EdgeFolds(data, EncoderInputs(graph.adjacency, features, n_columns, prior), 0)


@pytest.mark.parametrize("has_features", [False, True])
@pytest.mark.parametrize("has_relations", [False, True])
def test_gradient_matches_finite_differences(float64, rng, has_features, has_relations):
    n_edges = make_folds().data.graph.n_edges
    targets = rng.dirichlet(np.ones(3), n_edges) if has_relations else None
    features = Features(to_kernel_array(rng.normal(size=(N_NODES, 7))), 0.5)
    folds = make_folds(features if has_features else None, targets)
    config = ModelConfig(network="residual", n_channels=3, channel_dim=5, hsic_weight=0.5)
    objective = LinkGradient(config, folds, None, targets, rng, 2)
    # The padding of the encoder's weights must stay zero.
    initial = objective.initial_weights
    mask = (initial != 0) | (
        np.arange(len(initial)) >= objective._network.head.channel_scale.offset
    )
    weights = to_kernel_array(initial + 0.05 * rng.normal(size=len(mask)) * mask)
    gradient = objective.compute_fold_gradient(2, weights, 5).gradient
    assert_gradient(
        lambda point: objective.compute_fold_gradient(2, point, 5).loss,
        weights,
        gradient,
        rng,
        mask,
        step=1e-7,
    )


def test_a_fold_is_absent_from_its_messages_and_its_pair_features():
    folds = make_folds()
    graph, target_indices = folds.data.graph, []
    for index in range(len(folds)):
        fold, inputs = folds.get_fold(index), folds.build_inputs(index)
        messages, n_targets = PairGraph(inputs.adjacency, 1), len(fold.edge_indices)
        validation = folds.get_fold(folds.validation_index).edge_indices
        n_removed = len(np.union1d(fold.edge_indices, validation))
        assert messages.n_edges == graph.n_edges - n_removed
        assert np.all(messages.find_edges(graph.edges[validation]) < 0)
        assert np.all(messages.find_edges(fold.pairs) < 0)
        assert np.all(graph.find_edges(fold.pairs[n_targets:]) < 0)
        assert inputs.build_data().features.rows[tuple(fold.pairs.T)].sum() == 0
        expected = compute_pair_features(
            ProfiledGraph(messages, folds.data.profiles, True), fold.pairs
        )
        np.testing.assert_array_equal(fold.features, expected.astype(_core.real))
        target_indices += fold.edge_indices.tolist()
    assert sorted(target_indices) == list(range(graph.n_edges))
