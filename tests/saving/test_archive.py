"""The container that model files and checkpoints share."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from disen._utils.archive import UnsupportedVersionError, make_archive_writer, read_archive
from disen._utils.errors import InputTypeError
from disen._utils.serializer import Record


def write_archive(root, version=1):
    make_archive_writer("test", version, root)(file := io.BytesIO())
    return file


def round_trip(root):
    return read_archive(write_archive(root), "test", [1])[1]


@pytest.mark.parametrize(
    "value",
    [
        None,
        2**70,
        -np.inf,
        np.float32(0.1),
        np.dtype("<U3"),
        range(1, 9, 2),
        {1: ("a", [True, 0.5]), "array": 0},
        Record("outer", {"inner": Record("inner", {})}),
        np.array([["a", None], [1, 2.5]], dtype=object),
        np.array([b"ab", b"c"]),
        np.zeros((0, 3), np.float32),
        pd.Series([1, 2], ["a", "b"]),
        pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_value_round_trips_with_its_type(value):
    restored = round_trip(value)
    assert type(restored) is type(value) and repr(restored) == repr(value)


def test_memory_order_and_index_order_are_preserved():
    """Both determine the order of summation, and so the rounding."""
    unsorted = sparse.csr_array(([1.0, 2.0], [1, 0], [0, 2]), shape=(1, 2))
    matrix, array = round_trip([unsorted, np.ones((3, 2), np.float32, order="F")])
    assert matrix.indices.tolist() == [1, 0] and array.flags.f_contiguous


def test_unsupported_value_is_reported_with_its_path():
    with pytest.raises(InputTypeError, match=r"dict\.outer\.inner is a set"):
        write_archive({"outer": {"inner": {1}}})


def test_unsupported_version_is_an_attribute_of_the_error():
    assert read_archive(write_archive(None, 3), "test", [2, 3]) == (3, None)
    with pytest.raises(UnsupportedVersionError) as error:
        read_archive(write_archive(None, 1), "test", [2, 3])
    assert error.value.version == 1
