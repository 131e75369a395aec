"""Operations that the converters share."""

from collections.abc import Callable, Collection, Mapping

import numpy as np

from ..._utils.serializer import Record
from ..._utils.state import State

# Takes a version 1 state whose nested records are already converted.
type Converter = Callable[[State], Record]


def rename_keys(state: State, names: Mapping[str, str]) -> State:
    """Rename keys. Other keys are kept, so that `from_state_dict` rejects unknown ones."""
    return {names.get(key, key): value for key, value in state.items()}


def split_estimator_state(state: State, private_keys: Collection[str] = ()) -> State:
    """Group a version 1 estimator's attributes as `get_estimator_state` does.

    "fitted" receives the attributes that start or end with an underscore, less
    `private_keys`, and is None if there are none.
    """
    state = {key: value for key, value in state.items() if key not in private_keys}
    state.pop("callback", None)
    n_features = state.pop("n_features_in_", None)
    feature_names = state.pop("feature_names_in_", None)
    output_config = state.pop("_sklearn_output_config", None)
    fitted = {k: v for k, v in state.items() if k.startswith("_") or k.endswith("_")}
    return {
        "params": {key: value for key, value in state.items() if key not in fitted},
        "n_features": n_features,
        "feature_names": feature_names,
        "output_config": output_config,
        "fitted": fitted or None,
    }


def create_graph_schema() -> Record:
    """Version 1 saved no mean edge weight: it used each graph's own mean."""
    state = {
        "is_directed": False,
        "relations": None,
        "has_unknown_relation": False,
        "weight_scale": None,
        "relation_frequencies": np.empty(0),
    }
    return Record("graph_schema", state)
