"""The estimators that the AnnData calls return, which also map genes to features."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from .._core import FloatArray
from .._utils.state import State, StateReader
from ..coupling import CouplingSNE
from ..expression.projection import ExpressionProjection
from ..ipgdn import IPGDNClassifier


def _split_state(state: State, *keys: str) -> tuple[State, State]:
    """Return the base class's part of `state`, and the entries `keys`."""
    base_state = {key: value for key, value in state.items() if key not in keys}
    return base_state, {key: state[key] for key in keys if key in state}


class _CellModel:
    projection_: ExpressionProjection | None = None

    @property
    def gene_names_(self) -> NDArray[np.object_] | None:
        """The genes behind the features, or None if they cannot be recomputed."""
        if self.projection_ is None:
            raise AttributeError("gene_names_ is set by the calls of disen.anndata")
        return self.projection_.genes


class CellEmbedding(_CellModel, CouplingSNE):
    """A `CouplingSNE` from `embed`, which `project` applies to new cells.

    Attributes
    ----------
    gene_names_ : array of shape (n_genes,) or None
        The genes behind the features, or None if they cannot be recomputed.
    """

    def state_dict(self) -> State:
        return super().state_dict() | {"projection": self.projection_}

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        base_state, own_state = _split_state(state, "projection")
        model = super().from_state_dict(base_state)
        with StateReader(cls.__name__, own_state) as reader:
            model.projection_ = reader.read_optional("projection", ExpressionProjection)
        return model


class CellClassifier(_CellModel, IPGDNClassifier):
    """An `IPGDNClassifier` whose `classes_` are the names of cell types.

    Attributes
    ----------
    gene_names_ : array of shape (n_genes,) or None
        The genes behind the features, or None if they cannot be recomputed.
    class_means_ : array of shape (n_classes, n_features)
        The mean features of the cells that are predicted to have each type.
    """

    class_means_: FloatArray | None = None

    def state_dict(self) -> State:
        own_state = {"projection": self.projection_, "class_means": self.class_means_}
        return super().state_dict() | own_state

    @classmethod
    def from_state_dict(cls, state: State) -> Self:
        base_state, own_state = _split_state(state, "projection", "class_means")
        model = super().from_state_dict(base_state)
        with StateReader(cls.__name__, own_state) as reader:
            model.projection_ = reader.read_optional("projection", ExpressionProjection)
            if not reader.is_none("class_means"):
                shape = (
                    len(getattr(model, "classes_", ())),
                    getattr(model, "n_features_in_", 0),
                )
                model.class_means_ = reader.read_array("class_means", shape)
        return model
