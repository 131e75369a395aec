"""The keys of a model file are a schema, independent of the classes' attribute names."""

import copy
import io
from itertools import product

import numpy as np
import pytest

from disen._utils.archive import read_archive
from disen._utils.errors import InputError
from disen._utils.serializer import Serializer, map_records
from disen._utils.state import Serializable
from disen.saving import FORMAT_VERSION
from disen.saving.archive import FORMAT_NAME
from disen.saving.migrations import CONVERTERS, migrate_version_1
from disen.saving.registry import CLASSES, build_object, get_class, get_kind

from .archives import (
    VERSIONS,
    get_file_bytes,
    get_fitted_model,
    list_records,
    list_sample_names,
    read_members,
    serialize_model,
)
from .samples import SAMPLES

ESTIMATOR_SECTIONS = ("params", "fitted")


def get_section_items(state):
    """Return the [key, value] lists of an estimator's "params" and "fitted"."""
    if "fitted" not in state:
        return []
    return [state[key]["dict"] for key in ESTIMATOR_SECTIONS if state.get(key)]


@pytest.mark.parametrize("version", [1, FORMAT_VERSION])
def test_samples_contain_every_kind(version):
    kinds = {
        kind
        for name in list_sample_names(version)
        for kind, _ in list_records(read_members(name, version)[0])
    }
    # NN-descent is used above 50,000 rows, which is too many for a sample.
    assert kinds == set(CONVERTERS if version == 1 else CLASSES) - {"nndescent_index"}


def test_large_version_1_index_converts_to_nndescent():
    _, root = read_archive(
        io.BytesIO(get_file_bytes("layout-by-metric", 1)), FORMAT_NAME, [1]
    )
    record = root.state["_index"]
    record.state.update(
        n_rows=50_001, points=np.resize(record.state["points"], (50_001, 6))
    )
    index = map_records(build_object, map_records(migrate_version_1, record))
    assert get_kind(index) == "nndescent_index" and index.seed == record.state["seed"]


@pytest.mark.parametrize("kind", CLASSES)
def test_registered_class_is_serializable(kind):
    assert issubclass(get_class(kind), Serializable)


# Version 1 tells an estimator's parameters from its fitted state by underscores.
@pytest.mark.parametrize(
    ("name", "version", "key"),
    [
        (name, version, key)
        for version, key in [(1, "_unexpected"), *product(VERSIONS, ["unexpected"])]
        for name in list_sample_names(version)
    ],
)
def test_unknown_key_is_rejected_in_every_record(name, version, key, load_members):
    manifest, arrays = read_members(name, version)
    accepting_kinds = []
    for kind, state in list_records(manifest):
        state[key] = 0
        try:
            load_members(manifest, arrays)
        except InputError:
            pass
        else:
            accepting_kinds.append(kind)
        del state[key]
    assert not accepting_kinds
    load_members(manifest, arrays)


@pytest.mark.parametrize("name", SAMPLES)
def test_unknown_key_is_rejected_in_params_and_fitted_state(name, load_members):
    manifest, arrays = read_members(name)
    sections = [
        items for _, state in list_records(manifest) for items in get_section_items(state)
    ]
    assert sections
    for items in sections:
        items.append(["unexpected", 0])
        with pytest.raises(InputError, match="unexpected"):
            load_members(manifest, arrays)
        items.pop()


@pytest.mark.parametrize("name", SAMPLES)
def test_keys_do_not_come_from_attribute_names(name):
    for kind, state in list_records(read_members(name, FORMAT_VERSION)[0]):
        keys = [*state, *(key for items in get_section_items(state) for key, _ in items)]
        assert [key for key in keys if key != key.strip("_")] == [], kind

    model, values = copy.deepcopy(get_fitted_model(name)), []
    expected = serialize_model(model)
    Serializer(lambda value: values.append(value) or get_kind(value)).encode(model, name)
    for value in values:
        if get_kind(value) is not None and hasattr(value, "__dict__"):
            vars(value).update(added=0, _added=0, added_=0)
    assert serialize_model(model) == expected
