"""The `disen` command."""

import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from .._utils.optional import import_optional
from .._utils.validation import check_integer
from .arguments import parser
from .backends import backend_at
from .console import printable
from .flags import replace_parameters_with_flags

LIBRARIES = ("pandas", "pyarrow", "duckdb", "jinja2", "plotly")
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status. A refusal is one line."""
    options = parser().parse_args(argv)
    try:
        check_integer("--seed", options.seed, 0, 2**32 - 1)
        for library in LIBRARIES:
            import_optional(library, "cli")
        with warnings.catch_warnings(), backend_at(options.scheduler) as options.backend:
            warnings.showwarning = _show_warning
            import_module(f"{__name__}.{options.command}").run(options)
    except (ValueError, TypeError, OSError, MemoryError, ModuleNotFoundError) as error:
        _complain(str(error) or "There is not enough memory.")
        return 1
    except KeyboardInterrupt:
        _complain("Interrupted.")
        return INTERRUPTED
    return 0


def _complain(message: str) -> None:
    message = replace_parameters_with_flags(message)
    print("disen:", printable(" ".join(message.split("\n")), sys.stderr), file=sys.stderr)


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    _complain(f"warning: {message}")
