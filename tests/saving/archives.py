"""The sample models as archives, in the released format and in the current one."""

import io
import json
from functools import cache

import numpy as np

from disen._utils.archive import MANIFEST_NAME, write_members
from disen.saving import FORMAT_VERSION
from disen.saving.archive import make_model_writer

from .samples import FILES_DIRECTORY, SAMPLES

VERSIONS = range(1, FORMAT_VERSION + 1)


def serialize_model(model):
    make_model_writer(model)(file := io.BytesIO())
    return file.getvalue()


@cache
def get_fitted_model(name):
    """Fit a sample once per session. Callers must not modify the model."""
    return SAMPLES[name].fit()


def list_sample_names(version):
    """Return the samples of a format version. Some versions lack some of them."""
    if version == FORMAT_VERSION:
        return list(SAMPLES)
    return sorted(
        path.stem for path in (FILES_DIRECTORY / f"version-{version}").glob("*.npz")
    )


def list_files(names):
    """Return each (name, version) that exists."""
    return [
        (name, version)
        for version in VERSIONS
        for name in list_sample_names(version)
        if name in names
    ]


def get_file_bytes(name, version=FORMAT_VERSION):
    if version == FORMAT_VERSION:
        return serialize_model(get_fitted_model(name))
    return (FILES_DIRECTORY / f"version-{version}" / f"{name}.npz").read_bytes()


def read_members(name, version=FORMAT_VERSION):
    """Return the manifest and the arrays, read with NumPy alone."""
    with np.load(io.BytesIO(get_file_bytes(name, version))) as members:
        arrays = [members[str(index)] for index in range(len(members) - 2)]
        return json.loads(members[MANIFEST_NAME]), arrays


def build_archive(manifest, arrays):
    """Return the bytes of an archive with a valid checksum."""
    write_members(manifest, arrays, file := io.BytesIO())
    return file.getvalue()


def walk_json(document):
    """Yield (container, key, value) for every value nested in a JSON document."""
    items = document.items() if isinstance(document, dict) else enumerate(document)
    for key, value in items:
        yield document, key, value
        if isinstance(value, dict | list):
            yield from walk_json(value)


def list_records(manifest):
    """Return the [kind, state] of every object in a manifest."""
    return [value for _, key, value in walk_json(manifest) if key == "object"]
