"""The container of model files and checkpoints: an uncompressed zip file without pickles.

Its members are a JSON manifest, one `.npy` file per array and a SHA-256 checksum.
"""

import hashlib
import json
from collections.abc import Collection, Sequence
from functools import partial
from typing import BinaryIO
from zipfile import ZIP_STORED, ZipFile, ZipInfo

import numpy as np

from .files import Writer
from .serializer import Array, Json, KindGetter, Serializer, decode

MANIFEST_NAME = "model.json"
CHECKSUM_NAME = "sha256"


class UnsupportedVersionError(ValueError):
    """The archive has the expected format, in a `version` that the reader does not list."""

    def __init__(self, version: int) -> None:
        super().__init__(f"unsupported format version {version}")
        self.version = version


def make_archive_writer(
    format_name: str, version: int, root: object, get_kind: KindGetter = lambda _: None
) -> Writer:
    """Encode `root` now, and return a function that writes the archive to a binary file.

    Arrays are not copied, so they must not change until the writer has run.

    Parameters
    ----------
    format_name, version
        Recorded in the manifest, and checked by `read_archive`.
    root : object
        The state tree. An unsupported value in it raises `InputTypeError`.
    get_kind : callable
        Returns the kind of an object to save through its `state_dict`, or None.
    """
    serializer = Serializer(get_kind)
    document = serializer.encode(root, type(root).__name__)
    manifest: Json = {"format": format_name, "version": version, "model": document}
    return partial(write_members, manifest, serializer.arrays)


def write_members(manifest: Json, arrays: Sequence[Array], file: BinaryIO) -> None:
    """Write the manifest, the arrays and their checksum to `file`."""
    manifest_bytes = json.dumps(manifest, separators=(",", ":")).encode()
    # ZipInfo has a fixed timestamp, so equal states give identical files.
    with ZipFile(file, "w") as archive:
        archive.writestr(ZipInfo(MANIFEST_NAME), manifest_bytes)
        for index, array in enumerate(arrays):
            with archive.open(ZipInfo(f"{index}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
        archive.writestr(ZipInfo(CHECKSUM_NAME), _compute_checksum(manifest_bytes, arrays))


def read_archive(
    file: BinaryIO, format_name: str, versions: Collection[int]
) -> tuple[int, object]:
    """Return the archive's version and its state tree, with a `Record` for each object.

    Raises
    ------
    UnsupportedVersionError
        If the version is not in `versions`. No array has been read by then.
    ValueError
        If `file` is truncated or corrupt, or is not an archive of `format_name`.
    """
    try:
        with ZipFile(file) as archive:
            manifest_bytes = _read_manifest(archive)
            version, document = _parse_manifest(manifest_bytes, format_name, versions)
            arrays = _read_arrays(archive)
            checksum = archive.read(CHECKSUM_NAME).decode()
        if checksum != _compute_checksum(manifest_bytes, arrays):
            raise ValueError("the checksum does not match")
        return version, decode(document, arrays)
    except ValueError, ModuleNotFoundError:
        raise
    except Exception as error:  # zipfile and NumPy raise many types for corrupt bytes
        raise ValueError(str(error)) from error


def _read_manifest(archive: ZipFile) -> bytes:
    if MANIFEST_NAME not in archive.namelist():
        raise ValueError(f"the archive has no member {MANIFEST_NAME}")
    # Uncompressed members bound the memory use by the size of the file.
    if any(member.compress_type != ZIP_STORED for member in archive.infolist()):
        raise ValueError("the archive is compressed")
    return archive.read(MANIFEST_NAME)


def _parse_manifest(
    manifest_bytes: bytes, format_name: str, versions: Collection[int]
) -> tuple[int, Json]:
    match json.loads(manifest_bytes):
        case {"format": actual_name} if actual_name != format_name:
            raise ValueError(f"expected the format {format_name!r}, got {actual_name!r}")
        case {"format": _, "version": int(version)} if version not in versions:
            raise UnsupportedVersionError(version)
        case {"format": _, "version": int(version), "model": document, **extra} if (
            not extra
        ):
            return version, document
    raise ValueError(f"{MANIFEST_NAME} must have the keys format, version and model")


def _read_arrays(archive: ZipFile) -> list[Array]:
    arrays = []
    array_count = len(archive.infolist()) - len((MANIFEST_NAME, CHECKSUM_NAME))
    for index in range(array_count):
        with archive.open(f"{index}.npy") as member:
            arrays.append(np.lib.format.read_array(member, allow_pickle=False))
    return arrays


def _compute_checksum(manifest_bytes: bytes, arrays: Sequence[Array]) -> str:
    digest = hashlib.sha256(manifest_bytes)
    for array in arrays:
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
    return digest.hexdigest()
