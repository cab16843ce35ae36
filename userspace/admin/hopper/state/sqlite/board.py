"""The board of a directory: a database beside the state's, with a table for each kind of row."""

import sqlite3
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from hopper.state.board import Board, Rows
from hopper.util.errors import HopperError

FORMAT_VERSION = 1


class FileBoard(Board):
    """The file is made by the first write that can."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._db: sqlite3.Connection | None = None

    def close(self) -> None:
        if self._db:
            self._db.close()

    def kinds(self) -> list[str]:
        return [name.decode() for (name,) in self._select("name FROM sqlite_master WHERE type = 'table'")]

    def read(self, kind: str) -> dict[bytes, bytes]:
        return dict(self._select(f"* FROM {kind}"))

    def write(self, changes: Mapping[str, Rows]) -> None:
        try:
            database = self._db = self._db or self._open_or_replace()
            with database:
                for kind, rows in changes.items():
                    _write(database, kind, dict(rows))
        except (sqlite3.Error, OSError) as error:
            raise HopperError(f"cannot write {self._path}: {error}") from None

    def _select(self, what: str) -> list[Any]:
        try:
            with closing(sqlite3.connect(f"{self._path.absolute().as_uri()}?mode=rw", uri=True)) as database:
                database.text_factory = bytes
                is_ours = database.execute("PRAGMA user_version").fetchone() == (FORMAT_VERSION,)
                return database.execute(f"SELECT {what}").fetchall() if is_ours else []
        except sqlite3.Error:
            return []

    def _open_or_replace(self) -> sqlite3.Connection:
        try:
            return self._open()
        except sqlite3.DatabaseError:
            for suffix in ("", "-wal", "-shm"):
                Path(f"{self._path}{suffix}").unlink(missing_ok=True)
            return self._open()

    def _open(self) -> sqlite3.Connection:
        self._path.touch(0o600)
        database = sqlite3.connect(self._path)
        database.executescript(
            f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA user_version = {FORMAT_VERSION};"
        )
        return database


def _write(database: sqlite3.Connection, kind: str, rows: dict[bytes, bytes | None]) -> None:
    # Release 0.1.0 looks a fact up by a name that is text.
    column, given = ("name", "CAST(? AS TEXT)") if kind == "facts" else ("identifier", "?")
    database.execute(f"CREATE TABLE IF NOT EXISTS {kind} ({column} BLOB PRIMARY KEY, json BLOB NOT NULL)")
    gone = [(key,) for key, value in rows.items() if value is None]
    kept = [(key, value) for key, value in rows.items() if value is not None]
    database.executemany(f"DELETE FROM {kind} WHERE {column} = {given}", gone)
    database.executemany(f"INSERT OR REPLACE INTO {kind} VALUES ({given}, ?)", kept)
