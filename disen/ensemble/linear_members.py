"""The members that are ridge regressions."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from .._core import FloatArray
from .._utils.state import State, StateReader
from .members import InputShape, MemberTraining
from .neighborhoods import LabelStatistics, Neighborhoods, NodeIndices, compute_label_table
from .ridge import RidgeModel, fit_ridge


@dataclass(frozen=True)
class LinearMember:
    """Ridge regression on a node's own features."""

    signals: ClassVar[tuple[str, ...]] = ("features",)
    ridge: RidgeModel

    @classmethod
    def fit(cls, training: MemberTraining, previous: Self | None) -> Self:
        validation, features = None, training.neighborhoods.data.features
        if (targets := training.validation_targets) is not None:
            validation = features.take(targets.node_indices).rows, targets
        penalty = 0.0 if previous is None else previous.ridge.penalty
        return cls(fit_ridge(training.feature_rows, training.targets, validation, penalty))

    def predict(self, neighborhoods: Neighborhoods, nodes: NodeIndices) -> FloatArray:
        features = neighborhoods.data.features
        return np.vstack(
            [
                self.ridge.predict(features.take(batch).rows)
                for batch in neighborhoods.split_nodes(nodes)
            ]
        )

    def accepts(self, shape: InputShape) -> bool:
        return self.ridge.coefficients.shape == (shape.n_features, shape.n_outputs)

    def state_dict(self) -> State:
        return {"ridge": self.ridge}

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader("LinearMember", state) as reader:
            return cls(reader.read("ridge", RidgeModel))


@dataclass(frozen=True)
class NeighborLabelMember:
    """Ridge regression on `LabelStatistics`, which learns which classes are adjacent."""

    signals: ClassVar[tuple[str, ...]] = ("graph", "labels")
    label_projection: FloatArray
    ridge: RidgeModel

    @classmethod
    def fit(cls, training: MemberTraining, previous: Self | None) -> Self:
        validation, projection = None, training.label_projection
        if (targets := training.validation_targets) is not None:
            validation = training.validation_label_table, targets
        penalty = 0.0 if previous is None else previous.ridge.penalty
        ridge = fit_ridge(training.label_table, training.targets, validation, penalty)
        return cls(projection, ridge)

    def predict(self, neighborhoods: Neighborhoods, nodes: NodeIndices) -> FloatArray:
        table = compute_label_table(neighborhoods, nodes, self.label_projection)
        return self.ridge.predict(table)

    def accepts(self, shape: InputShape) -> bool:
        width = LabelStatistics.count_columns(self.label_projection, shape.n_message_types)
        return len(self.label_projection) == shape.n_outputs + 1 and (
            self.ridge.coefficients.shape == (width, shape.n_outputs)
        )

    def state_dict(self) -> State:
        return {"label_projection": self.label_projection, "ridge": self.ridge}

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader("NeighborLabelMember", state) as reader:
            return cls(
                reader.read_array("label_projection", (None, None)),
                reader.read("ridge", RidgeModel),
            )
