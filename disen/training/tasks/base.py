"""The interface between the trainer and a task.

`outputs` are a network's outputs without the bias, of shape (n_outputs, padded n_nodes).
"""

import math
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from ..._core import FloatArray
from ..._utils.state import State
from ...graph import CSRArray
from ...nn.config import ModelConfig
from .targets import Targets


class ValidationMetrics(NamedTuple):
    """The result of one validation pass.

    Attributes
    ----------
    score : float
        The selection metric: the mean of `sample_scores`. Higher is better.
    sample_scores : array of shape (n_validation_samples,)
        For paired comparisons.
    reported : dict
        Further metrics for the history, such as "val_loss".
    """

    score: float
    sample_scores: NDArray[np.float64]
    reported: dict[str, float]


def compute_paired_lower_bound(
    candidate: ValidationMetrics, incumbent: ValidationMetrics, z_threshold: float
) -> float:
    """Return the mean difference of the scores, minus `z_threshold` standard errors.

    A minibatch trainer validates on a subset, so beside a full-batch one it is unpaired.
    """
    first, second = candidate.sample_scores, incumbent.sample_scores
    if len(first) != len(second):
        error = math.sqrt(first.var() / len(first) + second.var() / len(second))
        return float(first.mean() - second.mean() - z_threshold * error)
    differences = first - second
    margin = z_threshold * differences.std() / math.sqrt(len(differences))
    return float(differences.mean() - margin)


class Loss(Protocol):
    """A task's training loss on one graph."""

    pseudo_targets: FloatArray

    def update_pseudo_targets(
        self,
        outputs: FloatArray,
        bias: FloatArray,
        node_indices: NDArray[np.integer] | None,
    ) -> None:
        """Set the targets of the consistency loss, which covers `node_indices` or all."""

    def compute(
        self, outputs: FloatArray, bias: FloatArray, consistency_weight: float
    ) -> tuple[float, FloatArray]:
        """Return the loss, and its gradient with respect to `outputs`."""


class Scorer(Protocol):
    """A task's validation metric, which may keep state between epochs."""

    def score(self, outputs: FloatArray, bias: FloatArray) -> ValidationMetrics: ...
    def state_dict(self) -> State: ...
    def load_state_dict(self, state: State) -> None: ...


class Task(Protocol):
    """Samples, each with a node and a target."""

    @property
    def node_indices(self) -> NDArray[np.intp]: ...
    @property
    def n_outputs(self) -> int: ...
    def __len__(self) -> int: ...

    def select(self, sample_indices: NDArray[np.integer] | NDArray[np.bool_]) -> Self:
        """Return some of the samples."""

    def reindex(self, node_indices: NDArray[np.intp]) -> Self:
        """Return the same samples on a subgraph, in which they have these nodes."""

    def split(
        self, validation_fraction: float, rng: np.random.Generator
    ) -> tuple[Self, Self]:
        """Return a training task and a validation task."""

    def get_total_weight(self) -> float:
        """Return the sum of the samples' loss weights."""

    def get_arrays(self) -> list[NDArray[np.generic]]:
        """Return the arrays that identify the task, for a checkpoint's fingerprint."""

    def encode_targets(self) -> CSRArray | FloatArray:
        """Return the targets as a network's input, of shape (n_samples, n_outputs)."""

    def create_loss(self, config: ModelConfig, n_nodes: int, n_threads: int) -> Loss: ...
    def create_scorer(self) -> Scorer: ...


class NodeTask(Task, Protocol):
    """A task with one target per node, which models other than a network can fit too."""

    def split(
        self, validation_fraction: float, rng: np.random.Generator, fold: int = 0
    ) -> tuple[Self, Self]:
        """With equal generators, each `fold` holds out other samples."""

    def concatenate(self, other: Self) -> Self:
        """Return the samples of this task, and then those of `other`."""

    def to_targets(self) -> Targets: ...
