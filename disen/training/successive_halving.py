"""Selecting among trainers by successive halving."""

from functools import partial
from typing import NamedTuple

from ..nn.config import ModelConfig
from .concurrency import train_all
from .tasks.base import compute_paired_lower_bound
from .trainer import Trainer


class Rung(NamedTuple):
    """Train to `epoch`, then keep the best `n_promoted` configurations."""

    epoch: int
    n_promoted: int


RUNGS = (Rung(epoch=24, n_promoted=2), Rung(epoch=60, n_promoted=1))
# A candidate replaces an earlier one only if it is better by this many standard errors.
CONFIG_Z_THRESHOLD = 0.5
# A wrong choice of architecture costs far more, and few samples estimate the standard
# error poorly. So such a candidate needs this many more, divided by sqrt(n_samples).
ARCHITECTURE_Z_THRESHOLD = 6.0
# A slow starter ends the other candidates once it leads them by this many standard errors.
# They can end it in the same way, but only after this many epochs.
DOMINANCE_Z_THRESHOLD, SLOW_START_EPOCHS = 2.0, 60


def _get_architecture(config: ModelConfig) -> tuple[bool, bool, bool]:
    return config.own_features, config.n_layers > 0, config.network == "blocks"


def _is_slow_starter(trainer: Trainer) -> bool:
    """Return whether early epochs underrate the trainer's final score."""
    return trainer.config.network == "blocks"


def _select_best(trainers: list[Trainer]) -> Trainer:
    best = trainers[0]
    for trainer in trainers[1:]:
        candidate, incumbent = trainer.metrics["selected"], best.metrics["selected"]
        z_threshold = CONFIG_Z_THRESHOLD
        if _get_architecture(trainer.config) != _get_architecture(best.config):
            z_threshold += ARCHITECTURE_Z_THRESHOLD / len(incumbent.sample_scores) ** 0.5
        if compute_paired_lower_bound(candidate, incumbent, z_threshold) > 0:
            best = trainer
    return best


def _promote(trainers: list[Trainer], n_promoted: int) -> list[Trainer]:
    promoted: list[Trainer] = []
    for _ in range(min(n_promoted, len(trainers))):
        promoted.append(_select_best([t for t in trainers if t not in promoted]))
    return promoted


def _is_dominated(trainer: Trainer, rivals: list[Trainer]) -> bool:
    return any(
        compute_paired_lower_bound(
            rival.metrics["selected"], trainer.metrics["selected"], DOMINANCE_Z_THRESHOLD
        )
        > 0
        for rival in rivals[:1]
    )


def _run_rung(trainers: list[Trainer], rung: Rung, is_last: bool) -> list[bool]:
    """Return whether each trainer is promoted. Slow starters compete among themselves."""
    train_all(trainers, rung.epoch)
    slow = [] if is_last else list(filter(_is_slow_starter, trainers))
    best_slow = _promote(slow, rung.n_promoted)
    others = [t for t in trainers if t not in slow and not _is_dominated(t, best_slow)]
    promoted = _promote(others, rung.n_promoted)
    rivals = promoted if rung.epoch >= SLOW_START_EPOCHS else []
    promoted = promoted + [t for t in best_slow if not _is_dominated(t, rivals)]
    return [trainer in promoted for trainer in trainers]


def run_successive_halving(trainers: list[Trainer]) -> Trainer:
    """Return the best of `trainers`, fully trained. Near ties go to the earlier one."""
    settings = trainers[0].settings
    for index, rung in enumerate([*RUNGS, Rung(settings.max_iter, 1)]):
        is_promoted = settings.checkpoint.get_or_compute(
            f"rung {index}", partial(_run_rung, trainers, rung, index == len(RUNGS))
        )
        promoted = []
        for trainer, keep in zip(trainers, is_promoted, strict=True):
            if keep:
                promoted.append(trainer)
            else:
                trainer.release_buffers()
        trainers = promoted
    return trainers[0]
