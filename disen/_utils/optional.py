"""Imports of optional dependencies."""

from importlib import import_module
from types import ModuleType


def import_optional(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise an error that names the `extra` that installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This feature requires {module.partition('.')[0]}, from the {extra!r} extra. "
            f'In disen\'s source directory, run: pip install ".[{extra}]"'
        ) from error
