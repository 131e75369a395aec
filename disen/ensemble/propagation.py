"""Label propagation by personalized PageRank."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from .. import _core
from .._core import FloatArray
from .._utils.state import State, StateReader
from .members import InputShape, MemberTraining
from .neighborhoods import Neighborhoods, NodeIndices
from .random_walks import CONTINUATION_PROBABILITY

# The weight of the class frequencies in a node's distribution, which bounds its logarithm.
SMOOTHING = 0.05


def _compute_deviations(scores: FloatArray, prior: FloatArray) -> FloatArray:
    masses = scores[:, -1:]
    return np.asarray((scores[:, :-1] - masses * prior) / masses.clip(1e-35))


def compute_log_ratios(scores: FloatArray, prior: FloatArray) -> FloatArray:
    """Return the logarithm of the mean label in each row of `scores`, over `prior`."""
    ratios = (_compute_deviations(scores, prior) / prior.clip(1e-6)).clip(-1)
    return np.asarray(np.log1p((1 - SMOOTHING) * ratios))


@dataclass(frozen=True)
class PropagationMember:
    """The mean of the labels whose random walks reach a node.

    The walks are run once, on the fitted graph. A prediction takes one more step from the
    neighbors' stored scores, so it is local, and it extends to new nodes.

    Attributes
    ----------
    scores : array of shape (n_fitted_nodes, n_outputs + 1)
        The weighted sum of the labels that reach each node, and then their total weight.
    prior : array of shape (n_outputs,)
        The mean label.
    is_regression : bool
    """

    signals: ClassVar[tuple[str, ...]] = ("graph", "labels")
    scores: FloatArray
    prior: FloatArray
    is_regression: bool

    @classmethod
    def fit(cls, training: MemberTraining, previous: Self | None) -> Self:
        return cls(
            training.label_scores, training.mean_label, training.targets.is_regression
        )

    def predict(self, neighborhoods: Neighborhoods, nodes: NodeIndices) -> FloatArray:
        data = neighborhoods.data
        scores = _core.zeros(data.graph.n_nodes, self.scores.shape[1])
        if data.fitted_indices is not None:
            is_fitted = data.fitted_indices >= 0
            scores[is_fitted] = self.scores[data.fitted_indices[is_fitted]]
            if not is_fitted.all():
                scores[~is_fitted] = (neighborhoods.mean @ scores)[~is_fitted]
        sums = (neighborhoods.mean @ scores)[nodes]
        if (labels := data.label_inputs) is not None:
            own_labels = labels.to_matrix(data.graph.n_nodes)[nodes].toarray()
            degrees = neighborhoods.mean.degrees[nodes].clip(1)
            sums = CONTINUATION_PROBABILITY * sums + own_labels / degrees
        convert = _compute_deviations if self.is_regression else compute_log_ratios
        return convert(sums, self.prior)

    def accepts(self, shape: InputShape) -> bool:
        return self.scores.shape == (shape.n_fitted_nodes, shape.n_outputs + 1)

    def state_dict(self) -> State:
        return {
            "scores": self.scores,
            "prior": self.prior,
            "is_regression": self.is_regression,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader("PropagationMember", state) as reader:
            prior = reader.read_array("prior", (None,))
            scores = reader.read_array("scores", (None, len(prior) + 1))
            return cls(scores, prior, reader.read_flag("is_regression"))
