"""Version 1 converters for `IPGDNClassifier` and the objects that it holds."""

from collections.abc import Iterator

import numpy as np

from ..._utils.serializer import Record
from ..._utils.state import State
from .common import Converter, create_graph_schema, rename_keys, split_estimator_state

# Version 1 padded each row of channels, and each matrix, to a multiple of this.
ALIGNMENT = 16


def _align(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _iterate_parameter_shapes(
    config: State, n_features: int, n_outputs: int
) -> Iterator[tuple[str, int, int]]:
    """Yield the name and the shape of each matrix, in the order of the flat weights."""
    width = _align((1 << (config["n_channels"] - 1).bit_length()) * config["channel_dim"])
    network, n_layers = config["network"], config["n_layers"]
    n_projections = {"residual": 1, "paper": n_layers, "gcn": max(n_layers - 1, 1)}[network]
    for depth in range(min(n_projections, 32)):
        yield f"layer{depth}.weight", width if depth else n_features, width
        if network != "gcn" or n_layers > 1:
            yield f"layer{depth}.bias", 1, width
    if network == "residual" and config["own_features"] and n_layers:
        yield "skip_head.weight", n_outputs, width
    yield "head.weight", n_outputs, width
    yield "head.bias", 1, n_outputs


def _convert_model(fitted: State) -> Record:
    config, preprocessor = fitted.pop("_recipe"), fitted.pop("_reader")
    encoder, weights = fitted.pop("_classes"), fitted.pop("_weights")
    n_features = (
        preprocessor.state["scaler"].state["n_input_features"]
        if "scaler" in preprocessor.state
        else preprocessor.state["adjacency"].shape[0]
    )
    n_outputs = len(encoder.state["classes"]) * (1 + encoder.state["is_multilabel"])
    parameters, offset = {}, 0
    for name, n_rows, n_columns in _iterate_parameter_shapes(
        config.state, n_features, n_outputs
    ):
        size = n_rows * n_columns
        parameters[name] = weights[offset : offset + size].reshape(n_rows, n_columns)
        offset += _align(size)
    if weights.shape != (offset,):
        raise ValueError(f"the weights must have shape ({offset},), got {weights.shape}")
    head = {"label_encoder": encoder, "calibration": fitted.pop("_calibration")}
    model = {
        "config": config,
        "parameters": parameters,
        "preprocessor": preprocessor,
        "routing_prior": fitted.pop("_anchor"),
        "head": Record("classification_head", head),
        "ensemble": None,
        "fitted_labels": None,
        "label_free_head": None,
        "relation_imputer": None,
    }
    return Record("fitted_model", model)


def _convert_classifier(state: State) -> Record:
    derived_keys = ("_n_features_out", "chosen_", "classes_", "transduction_")
    state = split_estimator_state(state, derived_keys)
    if (fitted := state["fitted"]) is not None:
        fitted["model"] = _convert_model(fitted)
        history = fitted["history_"]
        fitted["validation_history"] = history if "val_score" in history else {}
        fitted["novelty_model"] = None
        names = {
            "label_distributions_": "probabilities",
            "embedding_": "embedding",
            "node_ids_": "node_ids",
            "factors_": "factors",
            "communities_": "communities",
            "trials_": "trials",
            "history_": "history",
            "validation_score_": "validation_score",
            "n_iter_": "n_iter",
            "batch_size_": "batch_size",
        }
        state["fitted"] = rename_keys(fitted, names)
    return Record("classifier", state)


def _convert_classes(state: State) -> Record:
    derived_keys = ("group", "n_groups", "n_outputs")
    state = {key: value for key, value in state.items() if key not in derived_keys}
    names = {"names": "classes", "multilabel": "is_multilabel"}
    return Record("label_encoder", rename_keys(state, names))


def _convert_scaler(state: State) -> Record:
    """Version 1 encoded either all columns as counts, or all as continuous values."""
    state = rename_keys(state, {"safe_dropout": "max_dropout", "centre": "center"})
    is_count_data, factors = state.pop("are_words"), state.pop("factors")
    columns = np.arange(len(factors))
    parameters = (
        np.zeros((4, 0))
        if is_count_data
        else np.array([*state.pop("fences"), state.pop("means"), factors])
    )
    n_counts = len(columns) if is_count_data else 0
    counts = {
        "columns": columns[:n_counts],
        "scale_factors": factors[:n_counts],
        "linear_limit": None,
        "norm_exponent": 1.0,
        "gain": 1.0,
    }
    continuous = {
        "columns": columns[n_counts:],
        "parameters": parameters,
        "skewed_outputs": columns[:0],
        "knots": np.zeros((0, 1)),
        "corrections": np.zeros((0, 1)),
        "n_bins": 0,
    }
    encoders = {
        "n_input_features": len(columns),
        "counts": Record("count_encoder", counts),
        "continuous": Record("continuous_encoder", continuous),
        "continuous_fraction": 0.0 if is_count_data else 1.0,
        "is_sparse": is_count_data,
    }
    return Record("feature_scaler", state | encoders)


def _convert_preprocessor(kind: str, state: State) -> Record:
    if "scaler" in state:
        state = state | {"frame_encoder": None}
    return Record(kind, state | {"graph_schema": create_graph_schema()})


CONVERTERS: dict[str, Converter] = {
    "classifier": _convert_classifier,
    "recipe": lambda state: Record(
        "model_config", state | {"label_rate": 0.0, "edge_weight_power": 1.0}
    ),
    "classes": _convert_classes,
    "calibration": lambda state: Record(
        "calibration", state | {"offsets": np.array(state["offsets"], float)}
    ),
    "feature_scaler": _convert_scaler,
    "features_and_graph": lambda state: _convert_preprocessor(
        "attributed_graph_preprocessor", state
    ),
    "graph_alone": lambda state: _convert_preprocessor(
        "featureless_preprocessor",
        rename_keys(state, {"graph": "adjacency", "ids": "node_ids"}),
    ),
    "features_alone": lambda state: _convert_preprocessor(
        "knn_graph_preprocessor", rename_keys(state, {"nearest": "knn_graph"})
    ),
}
