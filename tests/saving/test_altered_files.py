import io
import pickle
import warnings
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pytest

from disen._utils.errors import InputError
from disen.saving import FORMAT_VERSION

from .archives import build_archive, get_file_bytes, list_files, read_members, walk_json
from .samples import SAMPLES

# Between them, these contain every kind of object whose arrays reach a kernel.
KERNEL_SAMPLES = [
    "classifier",
    "classifier-of-rows",
    "classifier-of-graph",
    "classifier-with-factors",
    "layout",
    "layout-by-metric",
    "layout-pca",
    "layout-sparse",
    "smoother",
]
KERNEL_FILES = [*list_files(KERNEL_SAMPLES), ("classifier-ensemble", FORMAT_VERSION)]


def corrupt_bytes(content, rng):
    """Truncate, delete a range, overwrite a range or flip one bit."""
    offset, length = rng.integers(len(content)), rng.integers(1, 9)
    head, tail = content[:offset], content[offset + length :]
    flipped = bytes([content[offset] ^ 1 << length - 1])
    return [
        head,
        head + tail,
        head + rng.bytes(length) + tail,
        head + flipped + content[offset + 1 :],
    ][rng.integers(4)]


@pytest.mark.parametrize(
    ("name", "version"), list_files([*KERNEL_SAMPLES, "one-graph-layout"])
)
def test_corrupt_file_is_rejected_or_predicts_the_same(name, version, load_bytes, rng):
    content, predict = get_file_bytes(name, version), SAMPLES[name].predict
    expected, rejected_count = predict(load_bytes(content)), 0
    for _ in range(50):
        try:
            model = load_bytes(corrupt_bytes(content, rng))
        except InputError as error:
            assert "model.npz" in str(error)
            rejected_count += 1
        else:
            np.testing.assert_array_equal(predict(model), expected)
    assert rejected_count > 35


def generate_invalid_arrays(array):
    if array.ndim:
        yield from (array[:-1], array[:0], np.concatenate([array, array]), array[..., None])
    if array.ndim == 2:
        yield array[:, :-1]
    if array.dtype.kind == "i":
        yield from (array + 10**6, array - 10**6)


@pytest.mark.parametrize(("name", "version"), KERNEL_FILES)
def test_invalid_array_with_valid_checksum_reaches_no_kernel(name, version, load_members):
    """The array raises `ValueError`, or has no effect on the predictions."""
    (manifest, arrays), predict = read_members(name, version), SAMPLES[name].predict
    expected, rejected_count = predict(load_members(manifest, arrays)), 0
    for index, array in enumerate(arrays):
        for invalid in generate_invalid_arrays(array):
            edited = [*arrays[:index], invalid, *arrays[index + 1 :]]
            try:
                actual = predict(load_members(manifest, edited))
            except ValueError:
                rejected_count += 1
            else:
                np.testing.assert_array_equal(actual, expected, f"array {index}")
    assert rejected_count > 10


@pytest.mark.parametrize(("name", "version"), KERNEL_FILES)
def test_edited_integer_raises_or_predicts_finite_values(name, version, load_members, rng):
    (manifest, arrays), predict = read_members(name, version), SAMPLES[name].predict
    expected = predict(load_members(manifest, arrays))
    entries = [entry for entry in walk_json(manifest["model"]) if type(entry[2]) is int]
    accepted_count = rejected_count = 0
    for index in rng.permutation(len(entries))[:40]:
        container, key, original = entries[index]
        container[key] = int(rng.choice([-1, 0, original + 1, 30 * original]))
        try:
            with warnings.catch_warnings(action="ignore"):
                actual = predict(load_members(manifest, arrays))
        except ValueError, TypeError:
            rejected_count += 1
        else:
            assert np.isfinite(actual).all()
            accepted_count += 1
        container[key] = original
    assert accepted_count > 0 and rejected_count > 0
    restored = load_members(manifest, arrays)
    np.testing.assert_array_equal(predict(restored), expected)


def rewrite_archive(content, edit_member=lambda name, data: data, **zip_options):
    output = io.BytesIO()
    with (
        ZipFile(io.BytesIO(content)) as source,
        ZipFile(output, "w", **zip_options) as target,
    ):
        for name in source.namelist():
            target.writestr(name, edit_member(name, source.read(name)))
    return output.getvalue()


@pytest.mark.parametrize("version", [1, FORMAT_VERSION])
def test_edited_array_fails_the_checksum(version, load_bytes):
    def flip_last_bit(name, data):
        return data[:-1] + bytes([data[-1] ^ 1]) if name == "0.npy" else data

    with pytest.raises(InputError, match="checksum"):
        load_bytes(rewrite_archive(get_file_bytes("layout", version), flip_last_bit))


def test_compressed_archive_is_rejected(load_bytes):
    with pytest.raises(InputError, match="compressed"):
        load_bytes(rewrite_archive(get_file_bytes("layout"), compression=ZIP_DEFLATED))


def test_newer_version_is_reported_before_arrays_are_read(load_bytes):
    manifest, arrays = read_members("layout")
    content = build_archive(manifest | {"version": FORMAT_VERSION + 1}, arrays)
    content = rewrite_archive(content, lambda name, data: b"" if ".npy" in name else data)
    with pytest.raises(InputError, match=rf"version {FORMAT_VERSION + 1}.*Upgrade"):
        load_bytes(content)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": "other"}, "expected the format 'disen model', got 'other'"),
        ({"unexpected": 1}, "must have the keys"),
        ({"model": [1]}, "root value is a list"),
        ({"model": {"array": -1}}, "malformed tag 'array'"),
        ({"model": {"object": ["pathlib:Path", {}]}}, "unknown object kind"),
    ],
)
@pytest.mark.parametrize("version", [1, FORMAT_VERSION])
def test_invalid_manifest_is_rejected(changes, message, version, load_bytes):
    manifest, arrays = read_members("layout", version)
    with pytest.raises(InputError, match=message):
        load_bytes(build_archive(manifest | changes, arrays))


class CreatesFileWhenUnpickled:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_load_does_not_unpickle(load_bytes, tmp_path):
    payload = CreatesFileWhenUnpickled(tmp_path / "marker")
    file = io.BytesIO(build_archive(read_members("layout")[0], []))
    with ZipFile(file, "a") as archive, archive.open("0.npy", "w") as member:
        np.save(member, np.array([payload]))
    for content in pickle.dumps(payload), file.getvalue():
        with pytest.raises(InputError, match="not a disen model"):
            load_bytes(content)
    assert not payload.path.exists()
