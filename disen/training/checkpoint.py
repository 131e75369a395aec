"""Checkpoints, from which an interrupted fit resumes."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol
from zipfile import ZipFile

from .._utils.archive import UnsupportedVersionError, make_archive_writer, read_archive
from .._utils.errors import InputError
from .._utils.files import PathLike, write_files
from .._utils.state import State

CHECKPOINT_INTERVAL_SECONDS = 20.0
FORMAT_NAME, FORMAT_VERSION = "disen checkpoint", 3
# Version 1 had no manifest, and is recognized by this member.
VERSION_1_MEMBER = "state.npy"


class Resumable(Protocol):
    def state_dict(self) -> State: ...
    def load_state_dict(self, state: State) -> None: ...


class Checkpoint:
    """The states of a fit's trainers, and the decisions that it made between them.

    A fit is deterministic, so a resumed one registers its trainers in the same order.

    Parameters
    ----------
    path : path or None
        With None, nothing is read or written.
    compute_fingerprint : callable
        Returns a hash of the data and the parameters.
    """

    def __init__(
        self, path: PathLike | None, compute_fingerprint: Callable[[], str]
    ) -> None:
        self.path = None if path is None else Path(path)
        self._trainers: list[Resumable] = []
        self._saved_trainers: list[State] = []
        self._decisions: State = {}
        self._last_write_time = time.monotonic()
        if self.path is not None:
            self._fingerprint = compute_fingerprint()
            if self.path.exists():
                self._read(self.path)
            else:
                self.write()  # so that an invalid path fails before the training

    def _read(self, path: Path) -> None:
        version_error = InputError(
            f"{path} is a checkpoint of another version of disen. Delete it, or use "
            "another path."
        )
        try:
            with ZipFile(path) as archive:
                if VERSION_1_MEMBER in archive.namelist():
                    raise version_error
            with path.open("rb") as file:
                state: Any = read_archive(file, FORMAT_NAME, [FORMAT_VERSION])[1]
            fingerprint = state["fingerprint"]
            self._decisions, self._saved_trainers = state["decisions"], state["trainers"]
        except Exception as error:  # damaged bytes can raise any exception in the decoders
            if error is version_error or isinstance(error, UnsupportedVersionError):
                raise version_error from None
            raise InputError(
                f"{path} is not a checkpoint, or is damaged: {error}."
            ) from error
        if fingerprint != self._fingerprint:
            raise InputError(
                f"{path} is the checkpoint of a fit with other data or settings. "
                "Delete it, or use another path."
            )

    def get_or_compute[T](self, key: str, compute: Callable[[], T]) -> T:
        """Return the decision that was saved under `key`, or compute and save it."""
        if key not in self._decisions:
            self._decisions[key] = compute()
        decision: T = self._decisions[key]
        return decision

    def register(self, trainer: Resumable) -> None:
        """Restore a new trainer's saved state, and include it in later writes."""
        if self.path is not None:
            self._trainers.append(trainer)
            if self._saved_trainers:
                trainer.load_state_dict(self._saved_trainers.pop(0))

    def write_if_due(self) -> None:
        if time.monotonic() - self._last_write_time >= CHECKPOINT_INTERVAL_SECONDS:
            self.write()

    def write(self) -> None:
        if self.path is None:
            return
        state = {
            "fingerprint": self._fingerprint,
            "decisions": self._decisions,
            "trainers": [trainer.state_dict() for trainer in self._trainers],
        }
        write_files({self.path: make_archive_writer(FORMAT_NAME, FORMAT_VERSION, state)})
        self._last_write_time = time.monotonic()
