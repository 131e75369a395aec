"""Version 1 converters for the classes of `disen.model_selection`."""

from ..._utils.serializer import Record
from ..._utils.state import State
from .common import Converter, rename_keys, split_estimator_state


def _convert_on_graph(state: State) -> Record:
    state = split_estimator_state(state)
    if state["fitted"] is not None:
        names = {"estimator_": "estimator", "classes_": "classes"}
        state["fitted"] = rename_keys(state["fitted"], names)
    return Record("on_graph", state)


CONVERTERS: dict[str, Converter] = {"on_graph": _convert_on_graph}
