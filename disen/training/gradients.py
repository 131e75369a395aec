"""Full-batch and minibatch estimates of the objective's gradient."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from .._core import FloatArray
from ..nn.config import ModelConfig
from ..nn.data import LabelInputs
from ..nn.network import Network
from .loaders import FullBatchLoader, Loader, NeighborLoader, sample_batch
from .objective import GradientResult, Objective
from .subgraph import Subgraph
from .tasks.base import Task


class StepInputs(NamedTuple):
    weights: FloatArray
    ema_weights: FloatArray
    seed: int
    consistency_weight: float


class GradientSource(Protocol):
    """The networks and buffers that training needs.

    Attributes
    ----------
    initial_weights : array
    pseudo_targets : array or None
        The consistency targets, if they persist between steps.
    """

    initial_weights: FloatArray
    pseudo_targets: FloatArray | None

    def compute_gradient(self, step: StepInputs) -> GradientResult: ...

    def evaluate(self, ema_weights: FloatArray) -> FloatArray | None:
        """Update persistent pseudo-targets, and return the validation outputs."""


class GradientEstimator(GradientSource, Protocol):
    """A gradient source for a task on nodes.

    Attributes
    ----------
    network : Network
        The network on which validation runs.
    validation_task : Task or None
        In the node indices of `network`.
    """

    network: Network
    validation_task: Task | None


class FullBatchGradient:
    """One network on the full graph. A validation pass also yields the pseudo-targets."""

    def __init__(
        self,
        loader: FullBatchLoader,
        config: ModelConfig,
        task: Task,
        validation_task: Task | None,
        label_inputs: LabelInputs | None,
        rng: np.random.Generator,
        n_threads: int,
    ) -> None:
        self.config, self.validation_task = config, validation_task
        data = loader.full_graph.attach_labels(label_inputs)
        self.network = Network(config, data, task.n_outputs, n_threads)
        self.initial_weights = self.network.initialize_weights(rng)
        self.objective = Objective(self.network, config, task, rng)
        self.pseudo_targets: FloatArray | None = self.objective.loss.pseudo_targets

    def compute_gradient(self, step: StepInputs) -> GradientResult:
        return self.objective.compute_gradient(
            step.weights, step.seed, step.consistency_weight
        )

    def evaluate(self, ema_weights: FloatArray) -> FloatArray | None:
        if self.config.consistency_weight > 0:
            return self.objective.update_pseudo_targets(ema_weights)
        return None if self.validation_task is None else self.network.forward(ema_weights)


@dataclass(frozen=True)
class PartitionStep:
    """One step on one partition. Random nodes fill the batch, for the consistency loss."""

    config: ModelConfig
    task: Task
    label_inputs: LabelInputs | None
    step: StepInputs
    batch_size: int
    n_threads: int

    def __call__(self, partition: Subgraph) -> GradientResult:
        config, step = self.config, self.step
        rng = np.random.default_rng(step.seed)
        n_unlabeled = max(self.batch_size - len(self.task), 0) * (
            step.consistency_weight > 0
        )
        unlabeled_nodes = partition.sample_owned_nodes(n_unlabeled, rng)
        subgraph, task = sample_batch(
            partition, self.task, unlabeled_nodes, config, self.batch_size, step.seed
        )
        data = subgraph.attach_labels(
            partition.attach_labels(self.label_inputs).label_inputs
        )
        network = Network(config, data, task.n_outputs, self.n_threads)
        objective = Objective(network, config, task, rng)
        if step.consistency_weight:
            objective.update_pseudo_targets(step.ema_weights, subgraph.owned_nodes)
        return objective.compute_gradient(step.weights, step.seed, step.consistency_weight)


class MinibatchGradient:
    """The mean of the partitions' minibatch gradients, weighted by their samples."""

    pseudo_targets: FloatArray | None = None

    def __init__(
        self,
        loader: NeighborLoader,
        config: ModelConfig,
        task: Task,
        validation_task: Task | None,
        label_inputs: LabelInputs | None,
        rng: np.random.Generator,
        seed: int,
        n_threads: int,
    ) -> None:
        self.loader, self.config, self.task = loader, config, task
        self.label_inputs = label_inputs
        # Without validation, the network only supplies the parameter layout.
        samples = task.select(np.arange(1)) if validation_task is None else validation_task
        batch = loader.load_validation_batch(samples, config, seed)
        self.validation_task = None if validation_task is None else batch.task
        self.network = Network(
            config,
            batch.subgraph.attach_labels(label_inputs),
            task.n_outputs,
            n_threads,
            requires_grad=False,
        )
        self.initial_weights = self.network.initialize_weights(rng)

    def compute_gradient(self, step: StepInputs) -> GradientResult:
        executor, batch_size = self.loader.executor, self.loader.batch_size
        tasks = self.loader.sample_tasks(self.task, step.seed)
        results = executor.map(
            {
                partition: PartitionStep(
                    self.config,
                    task,
                    self.label_inputs,
                    step,
                    batch_size,
                    executor.n_threads,
                )
                for partition, task in tasks.items()
            }
        )
        totals = np.array([task.get_total_weight() for task in tasks.values()])
        fractions = (totals / totals.cumsum()[-1]).tolist()
        return GradientResult._make(
            sum(term * fraction for term, fraction in zip(terms, fractions, strict=True))
            for terms in zip(*results, strict=True)
        )

    def evaluate(self, ema_weights: FloatArray) -> FloatArray | None:
        return None if self.validation_task is None else self.network.forward(ema_weights)


def create_gradient_estimator(
    loader: Loader,
    config: ModelConfig,
    task: Task,
    validation_task: Task | None,
    label_inputs: LabelInputs | None,
    rng: np.random.Generator,
    seed: int,
    n_threads: int,
) -> GradientEstimator:
    if isinstance(loader, FullBatchLoader):
        return FullBatchGradient(
            loader, config, task, validation_task, label_inputs, rng, n_threads
        )
    return MinibatchGradient(
        loader, config, task, validation_task, label_inputs, rng, seed, n_threads
    )
