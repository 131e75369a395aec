"""Model selection and the final training run, for any task."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

import numpy as np

from .._core import FloatArray
from ..nn.config import ModelConfig
from .executor import Executor, Inference, InferenceResult
from .loaders import Loader
from .successive_halving import run_successive_halving
from .tasks.base import NodeTask, Task
from .trainer import History, Trainer, TrainerConfig

type Trial = dict[str, object]

N_FOLDS = 3
MIN_VALIDATION_SAMPLES = 10
EPOCHS_WITHOUT_VALIDATION = 100
MIN_FOLD_EPOCHS = 80
# The "blocks" network's refit continues from the selected weights, for this fraction of a
# fold's epochs. The others start again, since self-training would keep their early errors.
REFIT_EPOCH_FRACTION = 0.4
# A holdout keeps the outputs of at most this many samples, and this many values.
MAX_HOLDOUT_SAMPLES, MAX_HOLDOUT_VALUES = 20_000, 2_000_000


class Holdout[T: Task](NamedTuple):
    """The selected configuration, trained on one task and evaluated on another.

    The outputs have shape (n_outputs, len(validation_task)). The label-free ones are those
    of a network that is shown no label, as on another graph.
    """

    training_task: T
    validation_task: T
    outputs: FloatArray
    label_free_outputs: FloatArray


class FitResult[T: Task](NamedTuple):
    """The final trainer and its inference on the full graph.

    `trials` and `validation_history` are empty if there was no selection. Otherwise the
    first of `holdouts` is the one that the selection used.
    """

    trainer: Trainer
    inference: InferenceResult
    trials: list[Trial]
    holdouts: list[Holdout[T]]
    validation_history: History


def _describe_trial(trainer: Trainer) -> Trial:
    metrics = trainer.metrics["selected"]
    summary = {"n_iter": trainer.epoch, "val_score": metrics.score}
    reported = {
        name: value for name, value in metrics.reported.items() if name != "val_loss"
    }
    return asdict(trainer.config) | summary | reported


def subsample_task[T: Task](task: T, max_samples: int, seed: int) -> T:
    """Return at most `max_samples` random samples of `task`, in their order."""
    order = np.random.default_rng(seed).permutation(len(task))
    return task.select(np.sort(order[:max_samples]))


@dataclass(frozen=True)
class ModelSelector[T: NodeTask]:
    """Select and train a network for `task`. Each configuration has its own loader."""

    task: T
    loaders: Mapping[ModelConfig, Loader]
    executor: Executor
    settings: TrainerConfig

    def _run_inference(
        self, trainer: Trainer, return_embedding: bool, show_labels: bool = True
    ) -> InferenceResult:
        inference = Inference(
            trainer.config,
            trainer.selected_weights,
            self.task.n_outputs,
            return_embedding,
            self.executor.n_threads,
            trainer.label_inputs if show_labels else None,
        )
        return inference.run(self.executor)

    def _train(
        self, config: ModelConfig, task: T, n_epochs: int, weights: FloatArray | None
    ) -> Trainer:
        max_iter = min(n_epochs, self.settings.max_iter)
        settings = replace(self.settings, max_iter=max_iter, initial_weights=weights)
        trainer = Trainer(config, task, None, self.loaders[config], settings)
        trainer.train_until(n_epochs)
        trainer.release_buffers()
        return trainer

    def _split(self, fold: int) -> tuple[T, T]:
        rng = np.random.default_rng(self.settings.seed)
        return self.task.split(1 / N_FOLDS, rng, fold)

    def _create_holdout(
        self, trainer: Trainer, training_task: T, task: T, inference: InferenceResult
    ) -> Holdout[T]:
        n_samples = min(MAX_HOLDOUT_SAMPLES, MAX_HOLDOUT_VALUES // task.n_outputs)
        task = subsample_task(task, n_samples, self.settings.seed)
        outputs = inference.outputs[:, task.node_indices]
        if trainer.config.uses_labels:
            inference = self._run_inference(trainer, False, show_labels=False)
        return Holdout(
            training_task, task, outputs, inference.outputs[:, task.node_indices]
        )

    def select_and_train(
        self, validation_task: T | None, min_held_out: int
    ) -> FitResult[T]:
        """Select one of the configurations on `validation_task`.

        Without that, select on a held-out fold of `task`, and then refit on all of it. The
        selection is also evaluated on further folds, up to `min_held_out` samples.
        """
        configs = list(self.loaders)
        needs_refit, training_task = validation_task is None, self.task
        # The weights of a warm start were trained on the samples that would be held out.
        folds = list(range(N_FOLDS if self.settings.initial_weights is None else 0))
        if (
            validation_task is None
            and folds
            and len(self._split(0)[1]) >= MIN_VALIDATION_SAMPLES
        ):
            training_task, validation_task = self._split(folds.pop(0))
        config, n_epochs = configs[0], EPOCHS_WITHOUT_VALIDATION
        trials: list[Trial] = []
        holdouts: list[Holdout[T]] = []
        validation_history: History = {}
        if validation_task is not None:
            trainers = [
                Trainer(
                    each, training_task, validation_task, self.loaders[each], self.settings
                )
                for each in configs
            ]
            trainer = run_successive_halving(trainers)
            trainer.release_buffers()
            inference = self._run_inference(trainer, not needs_refit)
            holdouts = [
                self._create_holdout(trainer, training_task, validation_task, inference)
            ]
            trials = [_describe_trial(each) for each in trainers]
            config, n_epochs = trainer.config, max(trainer.selected_epoch, MIN_FOLD_EPOCHS)
            validation_history = dict(trainer.history)
            if needs_refit:
                del inference
        for fold in folds:
            if sum(len(each.validation_task) for each in holdouts) >= min_held_out:
                break
            training_task, held_out = self._split(fold)
            if len(held_out):
                fold_trainer = self._train(config, training_task, n_epochs, None)
                outputs = self._run_inference(fold_trainer, False)
                holdouts += [
                    self._create_holdout(fold_trainer, training_task, held_out, outputs)
                ]
        if needs_refit:
            weights = self.settings.initial_weights
            if trials and config.network == "blocks":
                weights = trainer.selected_weights
                n_epochs = round(REFIT_EPOCH_FRACTION * n_epochs)
            trainer = self._train(config, self.task, n_epochs, weights)
            inference = self._run_inference(trainer, True)
        return FitResult(trainer, inference, trials, holdouts, validation_history)
