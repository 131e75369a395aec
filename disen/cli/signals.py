"""Handling of the signals that request termination."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# Selected by name, because Windows has no SIGHUP.
TERMINATION_SIGNALS = [
    member for member in signal.Signals if member.name in ("SIGINT", "SIGTERM", "SIGHUP")
]


class TerminationSignal(KeyboardInterrupt):
    """Raised for every termination signal, so that each runs the cleanup of Ctrl-C."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal = signal.Signals(signal_number)


def reset_sigint_handler() -> None:
    """Let SIGINT terminate the process at once instead of raising KeyboardInterrupt.

    Nothing needs cleanup during imports or interpreter shutdown, and an exception raised
    there cannot be caught reliably: extension modules print it or replace it.
    """
    if _is_main_thread() and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


@contextmanager
def handle_termination_signals(*, defer: bool = False) -> Iterator[None]:
    """Raise `TerminationSignal` when a termination signal arrives within the block.

    With `defer`, the block runs to its end first. A signal that the process ignores, as
    under nohup, stays ignored.
    """
    received: list[int] = []

    def handle_signal(signal_number: int, frame: FrameType | None) -> None:
        received.append(signal_number)
        if not defer:
            raise TerminationSignal(signal_number)

    previous_handlers = {
        member: signal.signal(member, handle_signal)
        for member in TERMINATION_SIGNALS
        if _is_main_thread() and signal.getsignal(member) not in (signal.SIG_IGN, None)
    }
    try:
        yield
    finally:
        for member, handler in previous_handlers.items():
            signal.signal(member, handler)
        # Also without `defer`: a library may have replaced the exception with its own.
        if received:
            raise TerminationSignal(received[0])


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
