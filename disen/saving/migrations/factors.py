"""Version 1 converters for the classes of `disen.factors`."""

from ..._utils.serializer import Record
from ..._utils.state import State
from .common import Converter, rename_keys


def _convert_block_model(state: State) -> Record:
    names = {
        "channels": "channel_indices",
        "labels": "label_indices",
        "background": "background_rate",
        "score": "log_likelihood",
    }
    return Record("block_model", rename_keys(state, names))


def _convert_routing_prior(state: State) -> Record:
    names = {
        "communities": "block_model",
        "keys": "row_hashes",
        "centre": "feature_mean",
        "offsets": "centroids",
    }
    # Version 1 omits these keys for a graph without features.
    defaults = {"centre": None, "offsets": None}
    return Record("routing_prior", rename_keys(defaults | state, names))


CONVERTERS: dict[str, Converter] = {
    "factors": lambda state: Record("factors", state),
    "anchor": _convert_routing_prior,
    "communities": _convert_block_model,
}
