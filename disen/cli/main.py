"""The entry point: dispatches a subcommand and maps its outcome to an exit status.

Ctrl-C prints a traceback until `main` takes over signal handling, so every import that
takes more than a few milliseconds is inside a function.
"""

import gc
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module

from .._utils.errors import InputError, InputTypeError
from .._utils.optional import import_optional
from .signals import TerminationSignal, handle_termination_signals, reset_sigint_handler

REQUIRED_LIBRARIES = ("pandas", "pyarrow", "duckdb", "jinja2", "plotly")
# A shell reports termination by signal n as this status plus n.
SIGNAL_STATUS_OFFSET = 128


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand and return its exit status.

    An error in the user's input or environment prints one line and returns 1. Any other
    exception is a defect in disen, and propagates with its traceback.

    Parameters
    ----------
    argv : sequence of str, optional
        The arguments. None reads `sys.argv` and treats this call as the whole process.
    """
    if argv is None:
        reset_sigint_handler()
    from .console import print_error, suppress_stream_errors

    with suppress_stream_errors():
        try:
            _dispatch_command(argv)
        except TerminationSignal as interrupt:
            print_error(f"Interrupted by {interrupt.signal.name}.")
            return SIGNAL_STATUS_OFFSET + interrupt.signal
        except Exception as error:
            if not _is_user_error(error):
                raise
            is_bare = isinstance(error, MemoryError) and not str(error)
            print_error("Out of memory." if is_bare else str(error))
            return 1
    return 0


def _dispatch_command(argv: Sequence[str] | None) -> None:
    from .parser import parse_options

    options = parse_options(argv)
    with _freeze_imported_objects() if argv is None else nullcontext():
        for library in REQUIRED_LIBRARIES:
            import_optional(library, "cli")
        from .backends import open_backend
        from .option_validation import validate_options

        command = import_module(f"{__package__}.commands.{options.command}")
    validate_options(options)
    with (
        handle_termination_signals(),
        warnings.catch_warnings(),
        open_backend(options.scheduler) as backend,
    ):
        warnings.showwarning = _print_warning
        command.run_command(options, backend)


@contextmanager
def _freeze_imported_objects() -> Iterator[None]:
    """Exempt the objects that the block creates from garbage collection.

    Modules live until the process exits, so scanning them only delays start-up and exit.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _is_user_error(error: Exception) -> bool:
    if isinstance(error, ModuleNotFoundError):
        # `import_optional` chains the failed import to the error that names the extra.
        return isinstance(error.__cause__, ImportError)
    return isinstance(error, InputError | InputTypeError | OSError | MemoryError)


def _print_warning(message: Warning | str, *args: object, **kwargs: object) -> None:
    from .console import print_error

    print_error(f"warning: {message}")
