"""Atomic file replacement: a crash or a full disk leaves the existing files intact."""

import os
import secrets
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import BinaryIO

from .errors import InputError

type Writer = Callable[[BinaryIO], object]
type PathLike = str | os.PathLike[str]


def write_files(writers: Mapping[Path, Writer]) -> None:
    """Write a temporary file for each path, and rename them once all are on disk."""
    temporary_paths: dict[Path, Path] = {}
    try:
        for path, write in writers.items():
            target = path.resolve()
            if not target.parent.is_dir():
                raise FileNotFoundError(f"The directory {path.parent} does not exist.")
            if target.exists() and not target.is_file():
                raise InputError(f"{path} exists, and is not a regular file.")
            temporary_path = target.with_name(f".{secrets.token_hex(8)}.part")
            temporary_paths[target] = temporary_path
            with temporary_path.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, temporary_path)
                write(file)
                file.flush()
                os.fsync(file.fileno())
        for target, temporary_path in temporary_paths.items():
            temporary_path.replace(target)
    finally:
        for temporary_path in temporary_paths.values():
            temporary_path.unlink(missing_ok=True)
