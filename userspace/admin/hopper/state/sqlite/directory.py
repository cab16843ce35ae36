"""The state object of a directory. Only this knows which files that holds."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hopper.state import backup, journal
from hopper.state.board import Board
from hopper.state.place import State
from hopper.state.seat import Seat
from hopper.state.sqlite.board import FileBoard
from hopper.state.sqlite.seat import FileSeat, is_taken
from hopper.state.sqlite.store import FileStore
from hopper.state.store import StateError, Store, no_domain
from hopper.util import files

_DATABASE = "state.db"


class Directory(State):
    def __init__(self, directory: Path) -> None:
        self._directory, self._database, self._log = directory, directory / _DATABASE, directory / journal.FILE_NAME
        self._reports, self._lock = directory / "status.db", directory / "controller.lock"
        self.log_advice = f"Keep a current copy of {self._log} too."

    def __str__(self) -> str:
        return str(self._directory)

    @property
    def absolute(self) -> str:
        return str(self._directory.absolute())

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
        return FileStore(self._database, self._log)

    def board(self) -> Board:
        return FileBoard(self._reports)

    def claim(self, has_address: Callable[[], bool]) -> Seat:
        self._make_private()
        return FileSeat(self, self._database, self._lock)

    def has_leader(self) -> bool:
        return is_taken(self._lock)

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
        draft._log.unlink()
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
