"""Folds of target edges, each with a message graph that lacks them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .._core import FloatArray
from ..factors.profiles import ProfiledGraph
from ..graph.pairs import Pairs
from .head import compute_pair_features
from .network import EncoderInputs

MIN_FOLDS, MAX_FOLDS, MAX_FOLD_SIZE = 10, 20, 16_384
# Per target edge: the non-edges that a fold stores, and those that a step draws from them.
N_STORED_NEGATIVES, N_NEGATIVES = 8, 4
# Fewer validation edges select an epoch by chance, and training needs them more.
MIN_VALIDATION_EDGES = 20


@dataclass(frozen=True)
class Fold:
    """Target edges followed by sampled non-edges, with their uncentered pair features."""

    edge_indices: NDArray[np.intp]
    pairs: Pairs
    features: FloatArray

    def sample_rows(self, rng: np.random.Generator) -> NDArray[np.intp]:
        """Select the edges, and N_NEGATIVES of every N_STORED_NEGATIVES non-edges."""
        is_kept = rng.random(len(self.pairs)) < N_NEGATIVES / N_STORED_NEGATIVES
        is_kept[: len(self.edge_indices)] = True
        return np.flatnonzero(is_kept)


class EdgeFolds:
    """Disjoint random folds of a graph's edges, whose features are computed on first use.

    A model that saw a target edge in its messages or in its pair features would learn
    evidence that no missing edge has. The validation fold is absent from every graph: the
    encoder also memorizes edges that only carry messages.

    Parameters
    ----------
    data : ProfiledGraph
    inputs : EncoderInputs
        Of the whole graph.
    seed : int
    """

    def __init__(self, data: ProfiledGraph, inputs: EncoderInputs, seed: int) -> None:
        self.data, self.inputs, self.seed = data, inputs, seed
        n_edges = data.graph.n_edges
        order = np.random.default_rng(seed).permutation(n_edges)
        order = order[: MAX_FOLDS * MAX_FOLD_SIZE]
        n_folds = min(max(MIN_FOLDS, -(-len(order) // MAX_FOLD_SIZE)), max(n_edges, 1))
        self._edge_indices = [np.sort(part) for part in np.array_split(order, n_folds)]
        # The index of the validation fold, or None.
        self.validation_index = (
            n_folds - 1 if len(self._edge_indices[-1]) >= MIN_VALIDATION_EDGES else None
        )
        self.n_training_folds = self.validation_index or n_folds
        self._folds: dict[int, Fold] = {}

    def __len__(self) -> int:
        return len(self._edge_indices)

    def _get_message_mask(self, index: int) -> NDArray[np.bool_]:
        is_kept = np.ones(self.data.graph.n_edges, bool)
        for removed in {index, self.validation_index or index}:
            is_kept[self._edge_indices[removed]] = False
        return is_kept

    def get_fold(self, index: int) -> Fold:
        if index not in self._folds:
            graph, edge_indices = self.data.graph, self._edge_indices[index]
            rng = np.random.default_rng([self.seed, index])
            negatives = graph.sample_non_edges(N_STORED_NEGATIVES * len(edge_indices), rng)
            pairs = np.vstack([graph.edges[edge_indices], negatives])
            remainder = self.data.select_edges(self._get_message_mask(index))
            features = np.ascontiguousarray(compute_pair_features(remainder, pairs))
            self._folds[index] = Fold(edge_indices, pairs, features)
        return self._folds[index]

    def build_inputs(self, index: int) -> EncoderInputs:
        """Return the encoder's inputs without the edges of the fold."""
        graph, prior = self.data.graph, self.inputs.routing_prior
        is_kept = self._get_message_mask(index)
        return replace(
            self.inputs,
            adjacency=graph.select_edges(is_kept).adjacency,
            routing_prior=None if prior is None else prior[is_kept[graph.entry_edges]],
        )

    @cached_property
    def feature_means(self) -> FloatArray:
        """The means by which the head's pair features are centered."""
        features = self.get_fold(0).features
        return np.asarray(features.sum(axis=0) / max(len(features), 1))
