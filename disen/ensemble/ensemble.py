"""An ensemble: its members, and the weights that pool them with a network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._core import FloatArray
from .._utils.errors import InputError
from .._utils.state import State, StateReader
from .block_model import BlockModelMember
from .linear_members import LinearMember, NeighborLabelMember
from .members import InputShape, Member
from .neighborhoods import Neighborhoods, NodeIndices
from .pooling import NETWORK
from .propagation import PropagationMember
from .tree_member import TreeMember

MEMBER_TYPES: dict[str, type[Member]] = {
    "trees": TreeMember,
    "linear": LinearMember,
    "neighbor_labels": NeighborLabelMember,
    "label_propagation": PropagationMember,
    "block_model": BlockModelMember,
}


def check_member_names(names: Any, has_features: bool, n_outputs: int) -> tuple[str, ...]:
    """Validate the `ensemble` parameter, and return its names in the order of the table."""
    if not (
        isinstance(names, list | tuple)
        and all(isinstance(name, str) and name in MEMBER_TYPES for name in names)
    ):
        raise InputError(
            f'ensemble must be "auto" or a list of names from {list(MEMBER_TYPES)}; got '
            f"{names!r}."
        )
    if "linear" in names and not has_features:
        raise InputError('The "linear" member of ensemble needs features; got X=None.')
    if "block_model" in names and n_outputs == 1:
        raise InputError(
            'The "block_model" member of ensemble needs at least two classes; got a '
            "numeric target or one class."
        )
    return tuple(name for name in MEMBER_TYPES if name in names)


@dataclass(frozen=True)
class Ensemble:
    """outputs = baseline + the weighted sum of the deviations from it.

    Attributes
    ----------
    members : dict
        By name. The network is not among them.
    baseline : array of shape (n_outputs,)
    weights, label_free_weights : arrays of shape (1 + len(members),)
        Of the network and then the members: where training labels are known, and elsewhere.
    shares : array of shape (1 + len(members),)
        The relative size of each term on the held-out nodes. They sum to 1, or are all 0.
    min_coverage : float
        A node with a lower label coverage gets the label-free weights.
    """

    members: Mapping[str, Member]
    baseline: FloatArray
    weights: FloatArray
    label_free_weights: FloatArray
    shares: FloatArray
    min_coverage: float = 0.0

    def get_shares(self) -> dict[str, float]:
        return dict(zip((NETWORK, *self.members), self.shares.tolist(), strict=True))

    def pool(self, terms: Sequence[FloatArray], weights: FloatArray) -> FloatArray:
        """Combine the network's and the members' deviations, each (n_nodes, n_outputs)."""
        outputs = np.tile(self.baseline, (len(terms[0]), 1))
        for weight, term in zip(weights, terms, strict=True):
            outputs += weight * term
        return outputs

    def compute_outputs(
        self,
        network_outputs: FloatArray,
        neighborhoods: Neighborhoods,
        nodes: NodeIndices,
        is_label_free: NDArray[np.bool_],
    ) -> FloatArray:
        """Pool for `nodes`. The network's and the result are (n_outputs, len(nodes))."""
        terms: list[FloatArray] = [network_outputs.T - self.baseline]
        terms += [member.predict(neighborhoods, nodes) for member in self.members.values()]
        both = np.array([self.weights, self.label_free_weights], terms[0].dtype)
        return self.pool(terms, both[is_label_free.astype(np.intp)].T[:, :, None]).T

    def accepts(self, shape: InputShape) -> bool:
        """Return whether all arrays agree with `shape`."""
        return len(self.baseline) == shape.n_outputs and all(
            member.accepts(shape) for member in self.members.values()
        )

    def state_dict(self) -> State:
        return {name: self.members.get(name) for name in MEMBER_TYPES} | {
            "baseline": self.baseline,
            "weights": self.weights,
            "label_free_weights": self.label_free_weights,
            "shares": self.shares,
            "min_coverage": self.min_coverage,
        }

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        with StateReader("Ensemble", state) as reader:
            members = {
                name: reader.read(name, member_type)
                for name, member_type in MEMBER_TYPES.items()
                if not reader.is_none(name)
            }
            shape = (1 + len(members),)
            return cls(
                members,
                reader.read_array("baseline", (None,)),
                reader.read_array("weights", shape),
                reader.read_array("label_free_weights", shape),
                reader.read_array("shares", shape),
                reader.read_number("min_coverage", 0, 1),
            )
