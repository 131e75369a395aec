"""Training one network on any task, resumably."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from .. import _core
from .._core import FloatArray
from .._core.memory import MAX_LANES
from .._utils.errors import InputError
from .._utils.state import State
from ..nn.config import ModelConfig
from ..nn.data import LabelInputs
from .block_optimizer import BlockOptimizer
from .checkpoint import Checkpoint, Resumable
from .gradients import (
    GradientEstimator,
    GradientSource,
    StepInputs,
    create_gradient_estimator,
)
from .graph_prior import GraphPriorOptimizer
from .loaders import Loader
from .tasks.base import Scorer, Task, ValidationMetrics, compute_paired_lower_bound

type History = dict[str, list[float]]

# The consistency weight rises linearly over these epochs, while its targets are noise.
WARMUP_EPOCHS = 25
# The latest epoch is selected unless the best one exceeds it by this many standard errors.
EPOCH_Z_THRESHOLD = 1.0
MIN_IMPROVEMENT = 1e-3


@dataclass(frozen=True)
class TrainerConfig:
    """The settings that all trainers of one fit share.

    Attributes
    ----------
    max_iter, n_iter_no_change, n_threads, seed : int
    get_prior_basis : callable
        Returns the graph prior's basis, which is computed on first use.
    on_epoch_end : callable
        Takes the history. A true result stops that trainer.
    checkpoint : Checkpoint
    initial_weights : array, optional
        For a warm start.
    allows_concurrency : bool
        Whether trainers may run their epochs at the same time, in different threads.
    """

    max_iter: int
    n_iter_no_change: int
    n_threads: int
    seed: int
    get_prior_basis: Callable[[], FloatArray]
    on_epoch_end: Callable[[History], bool]
    checkpoint: Checkpoint
    initial_weights: FloatArray | None = None
    allows_concurrency: bool = False


class Optimizer(Resumable, Protocol):
    def step(self, gradient: FloatArray) -> None: ...


class BaseTrainer[E: GradientSource](ABC):
    """Optimize the weights of a gradient estimator, and select an epoch by `scorer`.

    Attributes
    ----------
    selected_weights, selected_epoch
        The moving average of the weights to predict with, and its epoch.
    metrics : dict of ValidationMetrics
        Those of the "latest", the "best" and the "selected" epoch.
    history : dict of lists
    """

    def __init__(
        self,
        config: ModelConfig,
        estimator: E,
        scorer: Scorer | None,
        rng: np.random.Generator,
        settings: TrainerConfig,
    ) -> None:
        self.config, self.settings, self.rng = config, settings, rng
        self._estimator, self.scorer = estimator, scorer
        self.weights, self._pseudo_targets = (
            estimator.initial_weights,
            estimator.pseudo_targets,
        )
        self.ema_weights = _core.zeros(len(self.weights))
        self.selected_weights = _core.zeros(len(self.weights))
        self.metrics: dict[str, ValidationMetrics] = {}
        self.history: History = defaultdict(list)
        self.epoch = self.selected_epoch = self.best_epoch = 0
        self.is_finished = False
        self._warmup_offset = 0
        if settings.initial_weights is not None:
            self.weights[:] = self.ema_weights[:] = settings.initial_weights
            self._warmup_offset = WARMUP_EPOCHS
            self._evaluate()
        self.optimizer = self._create_optimizer()
        settings.checkpoint.register(self)

    @abstractmethod
    def _create_optimizer(self) -> Optimizer: ...

    @abstractmethod
    def _get_bias(self) -> FloatArray:
        """Return the bias that the scorer adds to the estimator's validation outputs."""

    def is_done(self, last_epoch: int) -> bool:
        """Return whether `train_until(last_epoch)` has nothing to do."""
        return self.is_finished or self.epoch >= min(last_epoch, self.settings.max_iter)

    def train_until(self, last_epoch: int) -> None:
        """Train up to `last_epoch`, `max_iter` or an early stop."""
        settings = self.settings
        while not self.is_done(last_epoch):
            self._run_epoch()
            self.is_finished = settings.on_epoch_end(self.history) or (
                self.scorer is not None
                and self.epoch - self.best_epoch >= settings.n_iter_no_change
            )
            settings.checkpoint.write_if_due()

    def release_buffers(self) -> None:
        """Free the networks, which only further training would need."""
        del self._estimator

    def _run_epoch(self) -> None:
        config, step = self.config, self.epoch + self._warmup_offset
        consistency_weight = config.consistency_weight * min(step / WARMUP_EPOCHS, 1)
        seed = int(self.rng.integers(2**32))
        gradient, loss, hsic = self._estimator.compute_gradient(
            StepInputs(self.weights, self.ema_weights, seed, consistency_weight)
        )
        if not math.isfinite(loss):
            raise InputError(
                f"Training diverged at epoch {self.epoch + 1}. Lower learning_rate or the "
                "weights of the penalties."
            )
        self.optimizer.step(gradient)
        self.epoch += 1
        ema_decay = min(config.averaging, step / (step + 1))
        average = self.ema_weights.reshape(-1, MAX_LANES)
        weights = self.weights.reshape(-1, MAX_LANES)
        _core.rowwise.axpby(
            ema_decay, average, 1 - ema_decay, weights, average, self.settings.n_threads
        )
        # A moving average changes slowly, so it is not evaluated in every epoch.
        interval = 4 if config.network == "blocks" else 2
        if (
            ema_decay < 0.5
            or self.epoch % interval == 0
            or self.epoch == self.settings.max_iter
        ):
            self._evaluate()
        values = {"loss": loss, "hsic": hsic}
        if self.scorer is not None:
            latest = self.metrics["latest"]
            values |= latest.reported | {"val_score": latest.score}
        for name, value in values.items():
            self.history[name].append(value)

    def _evaluate(self) -> None:
        outputs = self._estimator.evaluate(self.ema_weights)
        if self.scorer is not None and outputs is not None:
            latest = self.metrics["latest"] = self.scorer.score(outputs, self._get_bias())
            if (
                self.best_epoch == 0
                or latest.score > self.metrics["best"].score + MIN_IMPROVEMENT
            ):
                self.metrics["best"], self.best_epoch = latest, self.epoch
            if (
                compute_paired_lower_bound(self.metrics["best"], latest, EPOCH_Z_THRESHOLD)
                > 0
            ):
                return
            self.metrics["selected"] = latest
        self.selected_weights[:], self.selected_epoch = self.ema_weights, self.epoch

    def state_dict(self) -> State:
        return {
            "weights": self.weights,
            "ema_weights": self.ema_weights,
            "selected_weights": self.selected_weights,
            "pseudo_targets": self._pseudo_targets,
            "optimizer": self.optimizer.state_dict(),
            "scorer": None if self.scorer is None else self.scorer.state_dict(),
            "epoch": self.epoch,
            "selected_epoch": self.selected_epoch,
            "best_epoch": self.best_epoch,
            "is_finished": self.is_finished,
            "metrics": {name: list(metrics) for name, metrics in self.metrics.items()},
            "history": dict(self.history),
            "rng": self.rng.bit_generator.state,
        }

    def load_state_dict(self, state: State) -> None:
        self.weights[:], self.ema_weights[:] = state["weights"], state["ema_weights"]
        self.selected_weights[:] = state["selected_weights"]
        if self._pseudo_targets is not None:
            self._pseudo_targets[:] = state["pseudo_targets"]
        self.optimizer.load_state_dict(state["optimizer"])
        if self.scorer is not None:
            self.scorer.load_state_dict(state["scorer"])
        self.epoch, self.selected_epoch = state["epoch"], state["selected_epoch"]
        self.best_epoch, self.is_finished = state["best_epoch"], state["is_finished"]
        self.metrics = {name: ValidationMetrics(*m) for name, m in state["metrics"].items()}
        self.history.update(state["history"])
        self.rng.bit_generator.state = state["rng"]


class Trainer(BaseTrainer[GradientEstimator]):
    """Train the encoder that `config` describes on `task`, with batches from `loader`.

    Attributes
    ----------
    label_inputs : LabelInputs or None
        The labels of `task`, if the network reads labels. Inference needs them.
    n_nodes : int
        Of the graph on which it validates.
    """

    def __init__(
        self,
        config: ModelConfig,
        task: Task,
        validation_task: Task | None,
        loader: Loader,
        settings: TrainerConfig,
    ) -> None:
        rng = np.random.default_rng(settings.seed)
        self.label_inputs = (
            LabelInputs.from_samples(task.node_indices, task.encode_targets())
            if config.uses_labels
            else None
        )
        estimator = create_gradient_estimator(
            loader,
            config,
            task,
            validation_task,
            self.label_inputs,
            rng,
            settings.seed,
            settings.n_threads,
        )
        self.n_nodes, samples = estimator.network.n_nodes, estimator.validation_task
        scorer = None if samples is None else samples.create_scorer()
        super().__init__(config, estimator, scorer, rng, settings)

    def _create_optimizer(self) -> BlockOptimizer | GraphPriorOptimizer:
        config, settings, network = self.config, self.settings, self._estimator.network
        if config.network == "blocks":
            return BlockOptimizer(self.weights, network, config)
        return GraphPriorOptimizer(
            self.weights,
            network.encoder.input_layer.weight,
            config.graph_prior * settings.get_prior_basis() if config.graph_prior else None,
            config.learning_rate,
            config.weight_decay,
            settings.n_threads,
        )

    def _get_bias(self) -> FloatArray:
        return np.asarray(self._estimator.network.bias(self.ema_weights)[0])
