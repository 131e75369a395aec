"""A degree-corrected stochastic block model whose blocks are the classes."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from .. import _core
from .._core import FloatArray
from .._utils.state import State, StateReader
from ..training.tasks.targets import compute_log_softmax
from .members import InputShape, MemberTraining
from .neighborhoods import MeanOperator, Neighborhoods, NodeIndices
from .propagation import SMOOTHING, compute_log_ratios

# The time is quadratic in the number of outputs, so "auto" tries no more than these.
MAX_BLOCK_MODEL_OUTPUTS = 100
# Damped steps of mean-field EM. Run to convergence, the blocks drift from the classes
# toward the graph's own communities.
N_STEPS, STEP_SIZE = 4, 0.6
# Label propagation gives the initial posteriors, but is too close to the class frequencies.
INITIAL_SHARPENING = 3.0
# Added to the observed and to the expected number of edges between two classes.
EDGE_PSEUDO_COUNT = 1.0


def _compute_softmax(logits: FloatArray, softmax_size: int) -> FloatArray:
    return np.asarray(np.exp(compute_log_softmax(logits, softmax_size)), _core.real)


@dataclass(frozen=True)
class BlockModelMember:
    """The evidence of a node's edges for each class, from its neighbors' posteriors.

    The unlabeled nodes count too, so a few labels suffice to learn which classes are
    adjacent. Unlike a mean of labels, the evidence grows with the number of neighbors.

    Attributes
    ----------
    posteriors : array of shape (n_fitted_nodes, n_outputs)
    affinities : array of shape (n_message_types, n_outputs, n_outputs)
        The number of edges between two classes, over the number that their degrees imply.
    prior : array of shape (n_outputs,)
    softmax_size : int
    """

    signals: ClassVar[tuple[str, ...]] = ("graph", "labels")
    posteriors: FloatArray
    affinities: FloatArray
    prior: FloatArray
    softmax_size: int

    @classmethod
    def fit(cls, training: MemberTraining, previous: Self | None) -> Self:
        targets, size = training.targets, training.targets.softmax_size
        means, scores = training.neighborhoods.get_typed_means(), training.label_scores
        log_ratios = compute_log_ratios(scores, training.mean_label)
        posteriors = _compute_softmax(
            targets.baseline + INITIAL_SHARPENING * log_ratios, size
        )
        affinities = _core.zeros(len(means), targets.n_outputs, targets.n_outputs)
        # The steps update its arrays in place.
        member = cls(posteriors, affinities, targets.mean, size)
        for step in range(N_STEPS + 1):
            posteriors[targets.node_indices] = targets.values
            affinities[:] = [_estimate_affinities(mean, posteriors, size) for mean in means]
            if step < N_STEPS:
                updated = member.infer_posteriors(means, np.arange(len(posteriors)))
                posteriors += STEP_SIZE * (updated - posteriors)
        return member

    def infer_posteriors(
        self, typed_means: list[MeanOperator], fitted_indices: NodeIndices
    ) -> FloatArray:
        """Return those of the rows of `typed_means`. Only fitted nodes send messages."""
        posteriors = self.posteriors.take(fitted_indices, 0)
        evidence = _core.zeros(len(typed_means[0].degrees), len(self.prior))
        for mean, affinities in zip(typed_means, self.affinities, strict=True):
            messages = np.log((posteriors @ affinities.T).clip(1e-30))
            messages[fitted_indices < 0] = 0
            evidence += (mean @ messages) * mean.degrees
        # The message types are correlated, so their evidence does not add up in full.
        evidence /= len(typed_means) ** 0.5
        return _compute_softmax(np.log(self.prior) + evidence, self.softmax_size)

    def predict(self, neighborhoods: Neighborhoods, nodes: NodeIndices) -> FloatArray:
        if (indices := neighborhoods.data.fitted_indices) is None:
            return _core.zeros(len(nodes), len(self.prior))
        posteriors = self.infer_posteriors(neighborhoods.get_typed_means(nodes), indices)
        return np.asarray(np.log(SMOOTHING + (1 - SMOOTHING) * posteriors / self.prior))

    def accepts(self, shape: InputShape) -> bool:
        return self.posteriors.shape == (shape.n_fitted_nodes, shape.n_outputs) and (
            len(self.affinities) == shape.n_message_types
        )

    def state_dict(self) -> State:
        return {
            "posteriors": self.posteriors,
            "affinities": self.affinities,
            "prior": self.prior,
            "softmax_size": self.softmax_size,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader("BlockModelMember", state) as reader:
            prior = reader.read_array("prior", (None,))
            reader.check("prior", bool(np.all(prior > 0)), "be positive")
            n_outputs = len(prior)
            softmax_size = reader.read_integer("softmax_size", 1, n_outputs)
            reader.check(
                "softmax_size", n_outputs % softmax_size == 0, f"divide {n_outputs}"
            )
            return cls(
                reader.read_array("posteriors", (None, n_outputs)),
                reader.read_array("affinities", (None, n_outputs, n_outputs)),
                prior,
                softmax_size,
            )


def _estimate_affinities(
    mean: MeanOperator, posteriors: FloatArray, softmax_size: int
) -> FloatArray:
    """Return one message type's affinities, which are 0 between softmax groups."""
    groups = np.arange(posteriors.shape[1]) // softmax_size
    is_same_group = groups[:, None] == groups
    counts = is_same_group * (posteriors.T @ ((mean @ posteriors) * mean.degrees))
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(mean.degrees.sum(), 1)
    ratios = (counts + EDGE_PSEUDO_COUNT) / (expected + EDGE_PSEUDO_COUNT)
    return np.asarray(is_same_group * ratios)
