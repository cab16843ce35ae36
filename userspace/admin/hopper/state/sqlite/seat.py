"""The one controller of a directory holds a lock on a file in it."""

import fcntl
import os
from functools import partial
from pathlib import Path
from typing import BinaryIO

from hopper.state.place import State
from hopper.state.seat import Seat
from hopper.state.store import StateError


class FileSeat(Seat):
    is_shared, leads, trouble = False, True, None

    def __init__(self, state: State, database: Path, lock: Path) -> None:
        self._state, self._database, self._lock = state, database, lock
        self._file: BinaryIO | None = None
        self.take()

    def close(self) -> None:
        if self._file:
            self._file.close()

    def take(self) -> State:
        self.close()
        self._incarnation = self._look()
        try:
            self._file = open(self._lock, "wb", opener=partial(os.open, mode=0o600))  # noqa: SIM115
        except OSError as error:
            raise StateError(f"{self._lock}: {error.strerror}; check the directory's owner") from None
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self.close()
            raise StateError(f"{self._state}: a controller is already running on it") from None
        return self._state

    def why_outdated(self) -> str | None:
        """A connection that lasts would never see other files."""
        is_same = self._look() in (self._incarnation, None)
        return None if is_same else "other files have taken the state's place; reading those"

    def _look(self) -> tuple[int, int] | None:
        try:
            found = self._database.stat()
        except OSError:
            return None
        return found.st_dev, found.st_ino


def is_taken(lock: Path) -> bool:
    """Not for the leader to ask: closing any descriptor of the file would give up its lock."""
    try:
        with open(lock, "rb") as file:
            os.lockf(file.fileno(), os.F_TEST, 0)
    except FileNotFoundError:
        return False
    except (PermissionError, BlockingIOError):
        return True
    return False
