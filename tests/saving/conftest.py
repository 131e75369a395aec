import pytest

import disen
from disen._utils.serializer import decode


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


@pytest.fixture
def load_bytes(path):
    def load_bytes(content):
        path.write_bytes(content)
        return disen.load(path)

    return load_bytes


@pytest.fixture
def load_members(path, monkeypatch):
    """Like `load_bytes(build_archive(manifest, arrays))`, but it writes no zip file."""
    path.touch()

    def load_members(manifest, arrays):
        def read_archive(*_):
            # Order "A" gives the memory layout that a round trip through .npy gives.
            copies = [array.copy("A") for array in arrays]
            return manifest["version"], decode(manifest["model"], copies)

        monkeypatch.setattr("disen.saving.archive.read_archive", read_archive)
        return disen.load(path)

    return load_members
