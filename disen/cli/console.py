"""Writing to standard output and standard error."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from io import StringIO
from typing import TextIO, cast

from .flags import replace_parameters_with_flags


class Summary:
    """The lines that a command prints and repeats in its report.

    Parameters
    ----------
    notes : list of str
        The `notes` of a dataset. The library appends to the same list.
    quiet : bool
        Print only the warnings, to standard error.
    """

    def __init__(self, notes: list[str], *, quiet: bool) -> None:
        self.notes, self.quiet = notes, quiet
        self._n_printed = 0
        self.flush()

    def add_line(self, line: str) -> None:
        self.notes.append(line)
        self.flush()

    def flush(self) -> None:
        """Print the notes added since the last call, with their parameters as flags."""
        for index in range(self._n_printed, len(self.notes)):
            line = self.notes[index] = replace_parameters_with_flags(self.notes[index])
            if not self.quiet:
                _print_escaped(line, sys.stdout)
            elif line.startswith("Warning"):
                _print_escaped(line, sys.stderr)
        self._n_printed = len(self.notes)


def print_lines(lines: Iterable[str]) -> None:
    """Print a command's result to standard output."""
    for line in lines:
        _print_escaped(line, sys.stdout)


def print_error(message: str) -> None:
    """Print `message` to standard error as one line."""
    line = replace_parameters_with_flags(message).replace("\n", " ")
    _print_escaped(f"disen: {line}", sys.stderr)


def _print_escaped(text: str, stream: TextIO) -> None:
    """Escape control characters, and characters that `stream` cannot encode."""
    escaped = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    encoding = stream.encoding or "utf-8"
    encodable = escaped.encode(encoding, "backslashreplace").decode(encoding)
    print(encodable, file=stream, flush=True)


class _BestEffortStream:
    """A proxy for a text stream that discards all output after the first failed write."""

    def __init__(self, stream: TextIO | None) -> None:
        # A standard stream is None if its descriptor was closed at startup.
        self._stream = stream or StringIO()

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            # Redirect the descriptor, or the interpreter's flush at exit fails as well.
            null_descriptor = os.open(os.devnull, os.O_WRONLY)
            os.dup2(null_descriptor, self._stream.fileno())
            os.close(null_descriptor)
        return len(text)


@contextmanager
def suppress_stream_errors() -> Iterator[None]:
    """Ignore write errors on the standard streams, such as a closed pipe.

    The results are files, so a failure to print progress must not abort the command.
    """
    with (
        redirect_stdout(cast(TextIO, _BestEffortStream(sys.stdout))),
        redirect_stderr(cast(TextIO, _BestEffortStream(sys.stderr))),
    ):
        yield
