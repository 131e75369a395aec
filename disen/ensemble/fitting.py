"""Fitting the members of an ensemble, and selecting among them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from .._core import FloatArray
from ..nn.data import GraphData, LabelInputs
from ..training.selection import Holdout, subsample_task
from ..training.tasks.base import NodeTask
from ..training.tasks.targets import Targets
from .coverage import compute_label_coverage, find_min_coverage
from .ensemble import MEMBER_TYPES, Ensemble
from .members import Member, MemberTraining
from .neighborhoods import Neighborhoods
from .pooling import NETWORK, compute_spread, fit_weights, select_members

# The members are fitted on at most this many samples, and this many target values.
MAX_SAMPLES, MAX_TARGET_VALUES = 100_000, 10_000_000
# Fewer held-out samples cannot rank models. The network is then pooled with only one
# member, which has no hyperparameters, and a weight of 1.
MIN_POOLING_SAMPLES, UNVALIDATED_MEMBER = 6, "label_propagation"
# Both assume homophily, under which informative features correlate across edges. The
# network's weight rises through this range with the z-score of that correlation.
MIN_NETWORK_WEIGHT, MAX_NETWORK_WEIGHT, HALF_WEIGHT_Z_SCORE = 0.02, 0.7, 5.0
N_SAMPLED_EDGES = 1500
# Features are informative if they give this fraction of the ensemble's gain in loss.
MIN_FEATURE_GAIN = 0.25


class PooledHoldout(NamedTuple):
    """An ensemble, and its outputs on all held-out samples, (n_outputs, len(task))."""

    ensemble: Ensemble
    task: NodeTask
    outputs: FloatArray
    label_free_outputs: FloatArray


@dataclass(frozen=True)
class EnsembleFitter:
    """Fit ensembles on one graph.

    Attributes
    ----------
    data : GraphData
        Without labels.
    n_plain_features : int
        0 for a graph without features, where a node has no evidence but labels.
    edge_weight_power : float
        As in the network's configuration.
    max_iter, seed, n_threads : int
    """

    data: GraphData
    n_plain_features: int
    edge_weight_power: float
    max_iter: int
    seed: int
    n_threads: int

    def _subsample(self, task: NodeTask) -> Targets:
        n_samples = min(MAX_SAMPLES, MAX_TARGET_VALUES // task.n_outputs)
        return subsample_task(task, n_samples, self.seed).to_targets()

    def _prepare(self, task: NodeTask, validation_task: NodeTask | None) -> MemberTraining:
        data = replace(
            self.data,
            label_inputs=LabelInputs.from_samples(task.node_indices, task.encode_targets()),
            fitted_indices=np.arange(self.data.graph.n_nodes),
        )
        return MemberTraining(
            Neighborhoods(data, self.edge_weight_power, self.n_threads),
            self._subsample(task),
            None if validation_task is None else validation_task.to_targets(),
            self.n_plain_features,
            self.max_iter,
            self.seed,
        )

    def predict_held_out(self, name: str, task: NodeTask, held_out: NodeTask) -> FloatArray:
        """Fit the member `name` alone, and return (len(held_out), n_outputs) outputs."""
        training = self._prepare(task, held_out)
        member = MEMBER_TYPES[name].fit(training, None)
        outputs = member.predict(training.neighborhoods, held_out.node_indices)
        return outputs + training.targets.baseline

    def refit(self, ensemble: Ensemble, task: NodeTask) -> Ensemble:
        """Fit the members to `task`, with their hyperparameters and their weights."""
        if not ensemble.members:
            return replace(ensemble, baseline=self._subsample(task).baseline)
        training = self._prepare(task, None)
        members = _fit_members(training, list(ensemble.members), ensemble.members)
        return replace(ensemble, members=members, baseline=training.targets.baseline)

    def _estimate_network_weight(self) -> float:
        if not self.n_plain_features:
            return 0.0
        adjacency, rng = self.data.graph.adjacency, np.random.default_rng(self.seed)
        if adjacency.nnz == 0:
            return MAX_NETWORK_WEIGHT
        edges = rng.choice(
            adjacency.nnz, min(adjacency.nnz, N_SAMPLED_EDGES), replace=False
        )
        sources = np.searchsorted(adjacency.indptr, edges, "right") - 1
        first, second = (
            self.data.features.take(nodes).rows
            for nodes in (sources, adjacency.indices[edges])
        )
        products: Any = first * (second - second[rng.permutation(len(edges))])
        gains = products.sum(axis=1)
        z_score = max(gains.mean() * np.sqrt(len(gains)) / (gains.std() + 1e-30), 0)
        # Labels cannot reach an isolated node.
        isolated_fraction = np.mean(np.diff(adjacency.indptr) == 0)
        trust = max(1 - 1 / (1 + (z_score / HALF_WEIGHT_Z_SCORE) ** 4), isolated_fraction)
        return float(MIN_NETWORK_WEIGHT + trust * (MAX_NETWORK_WEIGHT - MIN_NETWORK_WEIGHT))

    def _get_unvalidated_weights(self, n_members: int, targets: Targets) -> FloatArray:
        if n_members == 0:
            return np.ones(1)
        weights = np.array([self._estimate_network_weight(), 1.0])
        # Evidence for a class adds up, whereas each term estimates a number in full.
        return weights / weights.sum() if targets.is_regression else weights

    def fit_unvalidated(self, names: Sequence[str], task: NodeTask) -> Ensemble:
        """Return the members among `names` that need no validation, with fixed weights."""
        training = self._prepare(task, None)
        names = [name for name in names if name == UNVALIDATED_MEMBER]
        weights = self._get_unvalidated_weights(len(names), training.targets)
        return Ensemble(
            _fit_members(training, names, {}),
            training.targets.baseline,
            weights,
            np.eye(len(weights))[0] * (self.n_plain_features > 0),
            weights / weights.sum(),
        )

    def fit(
        self, names: Sequence[str], holdouts: Sequence[Holdout[Any]], select: bool
    ) -> PooledHoldout:
        """Fit the members `names` on each holdout, and weight them on all together.

        The result's members are those of the first holdout, which also sets the
        hyperparameters. With `select`, only members that lower the loss are kept.
        """
        trainings = [
            self._prepare(each.training_task, None if index else each.validation_task)
            for index, each in enumerate(holdouts)
        ]
        tasks = [holdout.validation_task for holdout in holdouts]
        task = reduce(lambda joined, other: joined.concatenate(other), tasks)
        baseline, targets = trainings[0].targets.baseline, task.to_targets()
        has_evidence = _can_rank_models(targets)
        if not has_evidence:
            is_tiny = len(targets) < MIN_POOLING_SAMPLES or not self.n_plain_features
            names = [name for name in names if is_tiny and name == UNVALIDATED_MEMBER]
        folds = [_fit_members(trainings[0], names, {})]
        folds += [_fit_members(training, names, folds[0]) for training in trainings[1:]]

        def predict_holdouts(name: str, show_labels: bool) -> FloatArray:
            terms: list[FloatArray] = []
            for holdout, training, members in zip(holdouts, trainings, folds, strict=True):
                if name == NETWORK:
                    outputs = holdout.outputs if show_labels else holdout.label_free_outputs
                    terms.append(outputs.T - baseline)
                else:
                    inputs = training.neighborhoods if show_labels else label_free_inputs
                    nodes = holdout.validation_task.node_indices
                    terms.append(members[name].predict(inputs, nodes))
            return np.vstack(terms)

        label_free_inputs = Neighborhoods(self.data, self.edge_weight_power, self.n_threads)
        terms = {name: predict_holdouts(name, True) for name in (NETWORK, *names)}
        can_shift = names and has_evidence and self.n_plain_features
        min_coverage = _find_min_coverage(trainings, tasks) if can_shift else 0.0
        # A member that adds nothing near the labels may be the best one far from them.
        if select and names and has_evidence and not min_coverage:
            terms = {name: terms[name] for name in select_members(terms, targets)}
        label_free_terms = {name: predict_holdouts(name, False) for name in terms}
        label_free_weights = np.eye(len(terms))[0] * (self.n_plain_features > 0)
        if has_evidence and len(terms) > 1:
            weights = fit_weights(terms, targets)[0]
            if self.n_plain_features:
                label_free_weights = _fit_label_free_weights(label_free_terms, targets)
        else:  # the scale of a network on its own is left to the calibration
            weights = self._get_unvalidated_weights(len(terms) - 1, targets)
        sizes = weights * [compute_spread(term, targets) for term in terms.values()]
        members = {name: folds[0][name] for name in terms if name != NETWORK}
        shares = sizes / (sizes.sum() or 1)
        ensemble = Ensemble(members, baseline, weights, label_free_weights, shares)
        outputs = ensemble.pool(list(terms.values()), weights)
        label_free_outputs = ensemble.pool(
            list(label_free_terms.values()), label_free_weights
        )
        if min_coverage and _are_features_informative(targets, outputs, label_free_outputs):
            ensemble = replace(ensemble, min_coverage=min_coverage)
        return PooledHoldout(ensemble, task, outputs.T, label_free_outputs.T)


def _fit_label_free_weights(
    terms: Mapping[str, FloatArray], targets: Targets
) -> FloatArray:
    """Give no weight to a member that reads no features, since its output is constant."""
    reads_features = {
        name: name == NETWORK or "features" in MEMBER_TYPES[name].signals for name in terms
    }
    masked = {name: term * reads_features[name] for name, term in terms.items()}
    return fit_weights(masked, targets)[0]


def _are_features_informative(
    targets: Targets, outputs: FloatArray, label_free_outputs: FloatArray
) -> bool:
    """Return whether the label-free outputs are worth more than distant labels."""
    baseline_loss, loss, label_free_loss = (
        targets.compute_losses(each).sum()
        for each in (
            np.tile(targets.baseline, (len(targets), 1)),
            outputs,
            label_free_outputs,
        )
    )
    return bool(baseline_loss - label_free_loss > MIN_FEATURE_GAIN * (baseline_loss - loss))


def _find_min_coverage(
    trainings: Sequence[MemberTraining], held_out_tasks: Sequence[NodeTask]
) -> float:
    """Compare the held-out nodes with the unlabeled ones, under the same labels."""
    held_out, unlabeled = [], []
    for training, task in zip(trainings, held_out_tasks, strict=True):
        coverage = compute_label_coverage(training.neighborhoods)
        held_out.append(coverage[task.node_indices])
        labeled_nodes = np.append(training.targets.node_indices, task.node_indices)
        unlabeled.append(np.delete(coverage, labeled_nodes))
    return find_min_coverage(np.concatenate(held_out), np.concatenate(unlabeled))


def _fit_members(
    training: MemberTraining, names: Sequence[str], previous: Mapping[str, Member]
) -> dict[str, Member]:
    return {name: MEMBER_TYPES[name].fit(training, previous.get(name)) for name in names}


def _can_rank_models(held_out: Targets) -> bool:
    """Return whether `held_out` is large enough, and its targets are not all equal."""
    return len(held_out) >= MIN_POOLING_SAMPLES and bool(
        np.ptp(held_out.values, axis=0).any()
    )
