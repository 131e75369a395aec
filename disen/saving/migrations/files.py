"""Version 1 converters for `FileModel` and the column encoders of `disen.io`."""

from ..._utils.serializer import Record
from ..._utils.state import State
from .common import Converter, rename_keys


def _convert_file_model(state: State) -> Record:
    # Version 1 does not record whether the fit had added nodes, and always accepted them.
    state = rename_keys(state, {"roles": "column_roles"}) | {"accepts_added_nodes": True}
    return Record("file_model", state)


def _convert_roles(state: State) -> Record:
    return Record("column_roles", rename_keys(state, {"unlabelled": "unlabeled"}))


def _convert_feature_encoder(state: State) -> Record:
    # Version 1 stored only the constructor's parameters for an unfitted encoder.
    unfitted: State = {
        "feature_names": None,
        "numeric_columns": [],
        "date_orders": {},
        "vocabularies": [],
        "scaler": None,
        "projection": None,
        "sparse_names": None,
        "n_sparse_features": 0,
    }
    names = {
        "numbers": "numeric_columns",
        "terms": "vocabularies",
        "scaling": "scaler",
        "reduction": "projection",
        "sparse_width": "n_sparse_features",
    }
    state = unfitted | rename_keys(state, names)
    for column, date_format in state.pop("date_formats", {}).items():
        prefix = date_format[:2] + date_format[3:5]  # "%d%m" of "%d.%m.%Y"
        state["date_orders"][column] = {"%d%m": "day", "%m%d": "month"}.get(prefix)
    return Record("feature_encoder", state)


def _convert_terms(state: State) -> Record:
    names = {"are_words": "is_tokenized", "vocabulary": "terms"}
    defaults = {"is_case_sensitive": False, "unknown_rate": 0.0}
    return Record("text_vocabulary", defaults | rename_keys(state, names))


def _convert_scaling(state: State) -> Record:
    names = {"fill": "fill_values", "centre": "center", "spread": "scale"}
    return Record("column_scaler", rename_keys(state, names))


CONVERTERS: dict[str, Converter] = {
    "file_model": _convert_file_model,
    "roles": _convert_roles,
    "edge_columns": lambda state: Record("edge_columns", state | {"relation": None}),
    "feature_encoder": _convert_feature_encoder,
    "terms": _convert_terms,
    "scaling": _convert_scaling,
}
