"""The version 1 converter for the projection of gene expression."""

from ..._utils.serializer import Record
from ..._utils.state import State
from .common import Converter, rename_keys


def _convert_projection(state: State) -> Record:
    state = rename_keys(state, {"basis": "basis_hash", "stage": "is_centered"})
    state |= {"is_centered": state["is_centered"] == "scaled", "normalizer": None}
    return Record("expression_projection", state)


CONVERTERS: dict[str, Converter] = {"reduction": _convert_projection}
