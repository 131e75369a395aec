"""The interface of an ensemble's members, and the inputs that they share."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np

from .. import _core
from .._core import FloatArray
from .._utils.validation import FeatureMatrix
from ..training.tasks.targets import Targets
from .neighborhoods import (
    Neighborhoods,
    NodeIndices,
    compute_cross_fitted_statistics,
    compute_label_table,
)
from .random_walks import propagate_labels

MAX_LABEL_COLUMNS = 23


class InputShape(NamedTuple):
    """The sizes that a loaded member's arrays must agree with."""

    n_features: int
    n_plain_features: int
    n_message_types: int
    n_outputs: int
    n_fitted_nodes: int


@dataclass(frozen=True)
class MemberTraining:
    """The input of the members' `fit` methods.

    Attributes
    ----------
    neighborhoods : Neighborhoods
        The fitted graph. Its `label_inputs` are the training labels.
    targets : Targets
    validation_targets : Targets or None
        None in a refit, which takes the hyperparameters of the previous member.
    n_plain_features : int
        The number of leading feature columns that are not bins of other columns.
    max_iter, seed : int
    """

    neighborhoods: Neighborhoods
    targets: Targets
    validation_targets: Targets | None
    n_plain_features: int
    max_iter: int
    seed: int

    @cached_property
    def feature_rows(self) -> FeatureMatrix:
        return self.neighborhoods.data.features.take(self.targets.node_indices).rows

    @cached_property
    def mean_label(self) -> FloatArray:
        labels = self.neighborhoods.data.label_inputs
        assert labels is not None
        return np.asarray(labels.values.mean(axis=0), _core.real)

    @cached_property
    def label_scores(self) -> FloatArray:
        return propagate_labels(self.neighborhoods)

    @cached_property
    def label_projection(self) -> FloatArray:
        """Center the labels, and project them to at most `MAX_LABEL_COLUMNS`."""
        n_outputs = self.targets.n_outputs
        basis = np.eye(n_outputs, min(n_outputs, MAX_LABEL_COLUMNS))
        if n_outputs > MAX_LABEL_COLUMNS:
            basis = np.random.default_rng(self.seed).standard_normal(basis.shape)
            basis /= np.sqrt(MAX_LABEL_COLUMNS)
        return np.vstack([basis, -self.mean_label @ basis], dtype=_core.real)

    @cached_property
    def label_table(self) -> FloatArray:
        return compute_cross_fitted_statistics(
            self.neighborhoods,
            self.targets.node_indices,
            self.label_projection,
            np.random.default_rng(self.seed),
        )

    @cached_property
    def validation_label_table(self) -> FloatArray:
        assert self.validation_targets is not None
        nodes = self.validation_targets.node_indices
        return compute_label_table(self.neighborhoods, nodes, self.label_projection)


class Member(Protocol):
    """A model of the targets' deviation from their baseline, up to a positive factor."""

    signals: ClassVar[tuple[str, ...]]

    @classmethod
    def fit(cls, training: MemberTraining, previous: Self | None) -> Self:
        """Fit with the hyperparameters of `previous`, or else select them."""

    def predict(self, neighborhoods: Neighborhoods, nodes: NodeIndices) -> FloatArray:
        """Return (len(nodes), n_outputs), from the nodes within `N_HOPS`."""

    def accepts(self, shape: InputShape) -> bool:
        """Return whether the member's arrays agree with `shape`."""
