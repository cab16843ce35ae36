"""The state object of a directory. Only this knows which files that holds."""

import fcntl
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from hopper.state import backup, journal
from hopper.state.board import Board
from hopper.state.place import State
from hopper.state.sqlite.board import FileBoard
from hopper.state.sqlite.store import FileStore
from hopper.state.store import StateError, Store, no_domain
from hopper.util import files

_DATABASE = "state.db"


class Directory(State):
    def __init__(self, directory: Path) -> None:
        self._directory, self._database, self.log_path = directory, directory / _DATABASE, directory / journal.FILE_NAME
        self._reports, self._lock = directory / "status.db", directory / "controller.lock"

    def __str__(self) -> str:
        return str(self._directory)

    def exists(self) -> bool:
        try:
            self._database.stat()
        except FileNotFoundError:
            return False
        except OSError as error:
            raise self._unusable(error) from None
        return True

    def connect(self, *, write: bool = False, create: bool = False) -> Store:
        if not create and not self.exists():
            raise no_domain(self._directory)
        if write:
            self._make_private()
        return FileStore(self._database, self.log_path)

    def board(self) -> Board:
        return FileBoard(self._reports)

    def lead(self) -> BinaryIO:
        """Makes this process the state's controller, until the result is closed."""
        file = open(self._lock, "wb", opener=partial(os.open, mode=0o600))  # noqa: SIM115
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            file.close()
            raise StateError(f"{self}: a controller is already running on it") from None
        return file

    def has_leader(self) -> bool:
        """Not for the leader to ask: closing any descriptor of the file would give up its lock."""
        try:
            with open(self._lock, "rb") as file:
                os.lockf(file.fileno(), os.F_TEST, 0)
        except FileNotFoundError:
            return False
        except (PermissionError, BlockingIOError):
            return True
        return False

    def incarnation(self) -> tuple[int, int] | None:
        """Changes when other files take the state's place, which a connection that lasts would never see."""
        try:
            found = self._database.stat()
        except OSError:
            return None
        return found.st_dev, found.st_ino

    def adopt_log(self, copy: Path) -> None:
        if not self.log_path.exists():
            files.write_secret(self.log_path, copy.read_bytes(), into_state=True)

    @contextmanager
    def restoring(self, file: Path, passphrase: Callable[[], str]) -> Iterator[Store]:
        if self.exists():
            raise StateError(f"{self}: holds a domain already; restore into a new directory")
        image, draft = backup.read(file, passphrase), Directory(self._directory / f"{_DATABASE}.restoring")
        self._make_private(touch=False)
        draft._make_private(touch=False)
        files.write_secret(draft._database, image, into_state=True)
        with draft.transaction(write=True) as opened:
            yield opened
        draft._database.rename(self._database)
        draft.log_path.unlink()
        draft._directory.rmdir()

    def _make_private(self, touch: bool = True) -> None:
        directory, path = self._directory, self._database
        try:
            directory.mkdir(0o700, parents=True, exist_ok=True)
            if stat.S_IMODE(directory.stat().st_mode) & 0o077:
                # Closing a directory such as /tmp or a home would break whatever else uses it.
                if not path.exists() and any(not name.startswith(_DATABASE) for name in os.listdir(directory)):
                    raise StateError(f"{self}: holds other files and is open to other users; give a new directory")
                directory.chmod(0o700)
            # SQLite would create the file by the umask. Its journal takes the file's mode.
            if touch and not path.exists():
                path.touch(0o600)
            if path.is_file() and stat.S_IMODE(path.stat().st_mode) & 0o077:
                path.chmod(0o600)
        except OSError as error:
            raise self._unusable(error) from None

    def _unusable(self, error: OSError) -> StateError:
        problem = "Not a directory" if isinstance(error, FileExistsError) else error.strerror
        return StateError(f"{self}: {problem}; give --state a directory that you own and can write to")
