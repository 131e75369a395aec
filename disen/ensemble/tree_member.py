"""The member that boosts trees on a table of neighborhood statistics."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from sklearn.utils.extmath import randomized_svd

from .. import _core
from .._core import FloatArray
from .._utils.state import State, StateReader
from .boosting import MAX_ROUNDS, BoostedTrees, fit_boosted_trees
from .members import InputShape, MemberTraining
from .neighborhoods import N_HOPS, LabelStatistics, Neighborhoods, NodeIndices

# Trees read the features that correlate most with the targets, and as many principal
# components as there are other features, up to these limits.
MAX_SELECTED_COLUMNS, MAX_COMPONENTS = 48, 48
MAX_COMPONENT_SAMPLES = 4096
# The number of those columns that are averaged over neighbors: for one message type, and
# for all types together.
MAX_AVERAGED_COLUMNS, MAX_TOTAL_AVERAGED_COLUMNS = 48, 128
# The fraction of the trees' training rows that see no label, like nodes of another graph.
LABEL_FREE_FRACTION = 0.05
# Limits the rounds times the outputs, to which the time and the leaves are proportional.
MAX_TREE_OUTPUTS = 10_000
# A low `max_iter` asks for a quick fit, so it limits the rounds too.
ROUNDS_PER_EPOCH = 5


def _fit_feature_projection(training: MemberTraining) -> FloatArray:
    """Return (n_plain_features, width): principal axes, and then single columns."""
    n_columns, targets = training.n_plain_features, training.targets
    if n_columns == 0:
        return _core.zeros(0, 0)
    rows = training.feature_rows[:, :n_columns]
    uniform = np.full(len(targets), 1 / len(targets))
    variances = uniform @ rows**2 - (uniform @ rows) ** 2
    covariances = rows.T @ (targets.values - targets.values.mean(axis=0))
    scores = (covariances**2).sum(axis=1) / (variances.clip(0) + 1e-9)
    selected = np.argsort(-scores, kind="stable")[:MAX_SELECTED_COLUMNS]
    n_components = min(n_columns - len(selected), MAX_COMPONENTS)
    projection = _core.zeros(n_columns, n_components + len(selected))
    projection[selected, n_components + np.arange(len(selected))] = 1
    if n_components:
        features = training.neighborhoods.data.features
        nodes = np.random.default_rng(training.seed).permutation(features.n_nodes)
        sample = features.take(np.sort(nodes[:MAX_COMPONENT_SAMPLES])).rows[:, :n_columns]
        axes = randomized_svd(sample, n_components, n_iter=1, random_state=training.seed)[2]
        projection[:, : len(axes)] = axes.T
    return projection


def _count_averaged_columns(projection: FloatArray, n_message_types: int) -> int:
    per_type = max(MAX_TOTAL_AVERAGED_COLUMNS // n_message_types, 1)
    return int(min(projection.shape[1], MAX_AVERAGED_COLUMNS, per_type))


class _FeatureStatistics:
    """Projected features, their means for each message type and hop, and the degrees."""

    def __init__(
        self, neighborhoods: Neighborhoods, nodes: NodeIndices, projection: FloatArray
    ) -> None:
        n_message_types = len(neighborhoods.data.graph.typed_adjacencies)
        self.neighborhoods = neighborhoods
        self.projected = neighborhoods.project_features(projection)
        n_averaged = _count_averaged_columns(projection, n_message_types)
        degrees = np.log1p(neighborhoods.mean.degrees)
        averaged = self.projected[:, :n_averaged]
        self.n_sources = N_HOPS * n_averaged + 1
        self.sources = neighborhoods.stack_hops(nodes, averaged, degrees)

    @staticmethod
    def count_columns(projection: FloatArray, n_message_types: int) -> int:
        n_averaged = _count_averaged_columns(projection, n_message_types)
        return int(projection.shape[1] + n_message_types * (N_HOPS * n_averaged + 2))

    def compute(
        self, nodes: NodeIndices, labels: LabelStatistics | FloatArray
    ) -> FloatArray:
        """Return the table of `nodes`. `labels` supplies its last columns."""
        typed_means = self.neighborhoods.get_typed_means(nodes)
        blocks = [self.projected[nodes]]
        for mean in typed_means:
            blocks += [(mean @ self.sources)[:, : self.n_sources], mean.degrees]
        if isinstance(labels, LabelStatistics):
            labels = labels.compute(typed_means)
        return np.hstack([*blocks, labels])


@dataclass(frozen=True)
class TreeMember:
    """Boosted trees on features, their neighborhood means, degrees and label statistics."""

    signals: ClassVar[tuple[str, ...]] = ("features", "graph", "labels")
    feature_projection: FloatArray
    label_projection: FloatArray
    trees: BoostedTrees

    @classmethod
    def fit(cls, training: MemberTraining, previous: Self | None) -> Self:
        neighborhoods, rng = training.neighborhoods, np.random.default_rng(training.seed)
        projection = _fit_feature_projection(training)
        targets, nodes = training.validation_targets, training.targets.node_indices
        if targets is not None:
            nodes = np.append(nodes, targets.node_indices)
        statistics = _FeatureStatistics(neighborhoods, nodes, projection)
        sees_labels = rng.random((len(training.targets), 1)) > LABEL_FREE_FRACTION
        table = statistics.compute(
            training.targets.node_indices, training.label_table * sees_labels
        )
        validation = None
        if targets is not None:
            labels = training.validation_label_table
            validation = statistics.compute(targets.node_indices, labels), targets
        del statistics
        max_rounds = min(
            MAX_ROUNDS,
            ROUNDS_PER_EPOCH * training.max_iter,
            MAX_TREE_OUTPUTS // training.targets.n_outputs + 20,
        )
        if previous is not None:
            max_rounds = len(previous.trees)
        trees = fit_boosted_trees(
            table, training.targets, validation, rng, neighborhoods.n_threads, max_rounds
        )
        return cls(projection, training.label_projection, trees)

    def predict(self, neighborhoods: Neighborhoods, nodes: NodeIndices) -> FloatArray:
        statistics = _FeatureStatistics(neighborhoods, nodes, self.feature_projection)
        labels = LabelStatistics(
            neighborhoods, nodes, neighborhoods.data.label_inputs, self.label_projection
        )
        tables = (
            statistics.compute(batch, labels) for batch in neighborhoods.split_nodes(nodes)
        )
        return np.vstack(
            [self.trees.predict(table, neighborhoods.n_threads) for table in tables]
        )

    def accepts(self, shape: InputShape) -> bool:
        n_types = shape.n_message_types
        return (
            len(self.feature_projection) == shape.n_plain_features
            and len(self.label_projection) == shape.n_outputs + 1
            and self.trees.leaf_values.shape[2] == shape.n_outputs
            and self.trees.n_columns
            == _FeatureStatistics.count_columns(self.feature_projection, n_types)
            + LabelStatistics.count_columns(self.label_projection, n_types)
        )

    def state_dict(self) -> State:
        return {
            "feature_projection": self.feature_projection,
            "label_projection": self.label_projection,
            "trees": self.trees,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader("TreeMember", state) as reader:
            trees = reader.read("trees", BoostedTrees)
            reader.check("trees", len(trees) > 0, "not be empty")
            return cls(
                reader.read_array("feature_projection", (None, None)),
                reader.read_array("label_projection", (None, None)),
                trees,
            )
