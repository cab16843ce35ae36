"""The store of a directory: one SQLite file, changed in one transaction at a time."""

import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any

from hopper.domain.abilities import FIRST_RELEASE
from hopper.policy.channels import Grants, Pair
from hopper.state import journal, records
from hopper.state.records import Record
from hopper.state.store import BusyError, Installation, StateError, Store, too_new
from hopper.state.versions import FIRST_VERSION, FORMAT_VERSION
from hopper.util import files

_APPLICATION_ID = int.from_bytes(b"HOPS")
_LOCK_WAIT_SECONDS = 60
# Older SQLites take 999 parameters.
_ADDRESSES_AT_ONCE = 900
_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION_ID}",
    "CREATE TABLE records (epoch INTEGER PRIMARY KEY, json BLOB NOT NULL, root_keys BLOB NOT NULL,"
    " crc INTEGER NOT NULL)",
    "CREATE TABLE grants (epoch INTEGER, receiver BLOB, sender BLOB, channels BLOB NOT NULL, crc INTEGER NOT NULL,"
    " PRIMARY KEY (epoch, receiver, sender)) WITHOUT ROWID",
    "CREATE INDEX grants_by_sender ON grants (sender, epoch)",
    "CREATE TABLE policies (digest BLOB PRIMARY KEY, source BLOB NOT NULL)",
    "CREATE TABLE installations (identifier BLOB PRIMARY KEY, node TEXT NOT NULL, number INTEGER NOT NULL,"
    " spare INTEGER NOT NULL, generation INTEGER NOT NULL, key BLOB)",
    "CREATE INDEX installations_by_node ON installations (node)",
)
# Release 0.1.0 neither makes these tables nor minds them. `json` is null for an installation that has yet to report.
_ABILITIES = "CREATE TABLE IF NOT EXISTS abilities (identifier BLOB PRIMARY KEY, json TEXT NOT NULL)"
_DOCUMENTS = "CREATE TABLE IF NOT EXISTS documents (name TEXT PRIMARY KEY, crc INTEGER NOT NULL, data BLOB NOT NULL)"


class FileStore(Store):
    def __init__(self, path: Path, log: Path | None, uri: str = "") -> None:
        super().__init__(str(path.parent))
        self._path, self._log = path, log
        with self._translated():
            uri = uri or f"{self._path.absolute().as_uri()}?mode=rw"
            self._db = sqlite3.connect(uri, uri=True, timeout=_LOCK_WAIT_SECONDS, isolation_level=None)
            self._db.execute("PRAGMA secure_delete = ON")
            # EXTRA also syncs the directory, so a power cut cannot undo a serial that is already in a bundle.
            self._db.execute("PRAGMA synchronous = EXTRA")
            self._db.execute("PRAGMA temp_store = MEMORY")

    @staticmethod
    def in_memory(name: str, image: bytes | None = None) -> "FileStore":
        """It has no log."""
        store = FileStore(Path(name), None, ":memory:")
        if image:
            store._db.deserialize(image)
        return store

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[Store]:
        with self._translated(), self._db:
            self._start(write)
            self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            self._check_format()
            yield self
            # Before the commit, so that the log is never behind what was issued.
            if self._entries and self._log:
                journal.append(self._log, self._entries)

    def version(self) -> int:
        with self._translated():
            return int(self._db.execute("PRAGMA data_version").fetchone()[0])

    def fingerprint(self) -> object:
        return [crc for (crc,) in self._db.execute("SELECT crc FROM records ORDER BY epoch")]

    def log(self) -> Iterator[dict[str, Any]]:
        return journal.read(self._log) if self._log and self._log.exists() else iter(())

    def replace_log(self, entries: list[dict[str, Any]]) -> None:
        if self._log:
            files.write_secret(self._log, b"".join(map(journal.line, entries)), into_state=True)

    def verify(self) -> None:
        """Whoever can change the file has its keys too, so there is only damage to find, and each read finds that."""

    def add_policy(self, source: bytes) -> None:
        self._db.execute("INSERT OR IGNORE INTO policies VALUES (?, ?)", (sha256(source).digest(), source))

    def policy(self, digest: bytes) -> bytes:
        row = self._db.execute("SELECT source FROM policies WHERE digest = ?", (digest,)).fetchone()
        if not row or sha256(row[0]).digest() != digest:
            raise self.damaged("the policy's text is missing")
        return bytes(row[0])

    def document(self, name: str) -> bytes | None:
        query = "SELECT crc, data FROM documents WHERE name = ?"
        row = self._db.execute(query, (name,)).fetchone() if self._has("documents") else None
        if row and zlib.crc32(row[1]) != row[0]:
            raise self.damaged("a document has a wrong checksum")
        return bytes(row[1]) if row else None

    def documents(self) -> list[str]:
        rows = self._db.execute("SELECT name FROM documents ORDER BY name") if self._has("documents") else ()
        return [name for (name,) in rows]

    def put_document(self, name: str, data: bytes | None) -> None:
        self._db.execute(_DOCUMENTS)
        if data is None:
            self._db.execute("DELETE FROM documents WHERE name = ?", (name,))
        else:
            self._db.execute("INSERT OR REPLACE INTO documents VALUES (?, ?, ?)", (name, zlib.crc32(data), data))

    def _installations(self, node: str | None, ended_too: bool) -> list[Installation]:
        said = "abilities" if self._has("abilities") else "(SELECT NULL AS identifier, NULL AS json)"
        query = f"SELECT installations.*, json FROM installations LEFT JOIN {said} USING (identifier)"
        query += f" WHERE (key NOT NULL OR {ended_too:d})" + " AND node = ?" * (node is not None)
        found = []
        with self._checked():
            for identifier, name, number, spare, generation, key, text in self._db.execute(
                query, (node,) * (node is not None)
            ):
                # What has no entry was issued by 0.1.0. A spare that was never used is a file, and has no release yet.
                can = records.abilities_of(text) if text else None if spare and not generation else FIRST_RELEASE
                found.append(Installation(identifier, name, number, bool(spare), generation, key or b"", can))
        return found

    def put_abilities(self, installations: Iterable[Installation]) -> None:
        self._db.execute(_ABILITIES)
        rows = ((one.identifier, records.abilities_text(one.abilities)) for one in installations)
        self._db.executemany("INSERT OR REPLACE INTO abilities VALUES (?, ?)", rows)

    def add_installation(self, one: Installation) -> None:
        row = one.identifier, one.node, one.number, one.spare, one.generation, one.key or None
        self._db.execute("INSERT INTO installations VALUES (?, ?, ?, ?, ?, ?)", row)
        self.put_abilities([one])

    def end_installations(self, node: str, spares_too: bool) -> None:
        query = "UPDATE installations SET key = NULL WHERE node = ? AND key NOT NULL AND spare <= ?"
        self._db.execute(query, (node, spares_too))

    def move_keys_on(self, installations: Iterable[Installation]) -> None:
        query = "UPDATE installations SET generation = ?1, key = ? WHERE identifier = ? AND key NOT NULL"
        query += " AND generation < ?1"
        self._db.executemany(query, ((one.generation, one.key, one.identifier) for one in installations))

    def image(self) -> bytes:
        return self._db.serialize()

    def damaged(self, cause: object) -> StateError:
        return StateError(f"{self._path}: the state is damaged ({cause}); restore the directory from a backup")

    def _has(self, table: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (table,)).fetchone())

    def _check_format(self) -> None:
        (application,) = self._db.execute("PRAGMA application_id").fetchone()
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        self._empty = not self._db.execute("SELECT 1 FROM sqlite_master").fetchone()
        if not self._empty and application != _APPLICATION_ID:
            raise StateError(f"{self._path}: not a HOPPER state file; check --state")
        if not self._empty and not FIRST_VERSION <= version <= FORMAT_VERSION:
            raise too_new(self._path, version)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, UnicodeDecodeError) as error:
            name, path = getattr(error, "sqlite_errorname", ""), self._path
            if name.startswith("SQLITE_BUSY"):
                raise BusyError(f"{path}: another command is using it; try again when that has finished") from None
            if name.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_PERM")):
                raise StateError(f"{path}: {error}; check its owner, its permissions and the free space") from None
            raise self.damaged(error) from None

    def _clear(self, for_arrival: bool) -> None:
        for (table,) in self._db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            self._db.execute(f'DELETE FROM "{table}"')

    def _records(self) -> Iterator[Record]:
        for epoch, text, keys, crc in self._db.execute("SELECT * FROM records ORDER BY epoch"):
            if zlib.crc32(keys, zlib.crc32(text)) != crc:
                raise ValueError("a record has a wrong checksum")
            yield Record(epoch, text, keys)

    def _put_records(self, version: int, new: list[Record]) -> None:
        for statement in _SCHEMA if self._empty else ():
            self._db.execute(statement)
        self._db.execute(f"PRAGMA user_version = {version}")
        self._db.execute("DELETE FROM records")
        rows = ((*one, zlib.crc32(one.root_keys, zlib.crc32(one.text))) for one in new)
        self._db.executemany("INSERT INTO records VALUES (?, ?, ?, ?)", rows)

    def _keep_policies(self, digests: tuple[bytes, bytes]) -> None:
        self._db.execute("DELETE FROM policies WHERE digest NOT IN (?, ?)", digests)

    def _grants(self, part: int, addresses: list[bytes] | None) -> Grants:
        grants = {}
        shared: dict[bytes, bytes] = {}
        share = shared.setdefault
        for rows in self._grant_rows(part, addresses):
            for receiver, sender, granted, crc in rows:
                if zlib.crc32(receiver + sender + granted) != crc:
                    raise ValueError("a grant has a wrong checksum")
                grants[share(receiver, receiver), share(sender, sender)] = share(granted, granted)
        return grants

    def _grant_rows(self, part: int, addresses: list[bytes] | None) -> Iterator[sqlite3.Cursor]:
        query = "SELECT receiver, sender, channels, crc FROM grants WHERE epoch = ?1"
        if addresses is None:
            yield self._db.execute(query, (part,))
            return
        for start in range(0, len(addresses), _ADDRESSES_AT_ONCE):
            some = addresses[start : start + _ADDRESSES_AT_ONCE]
            among = f"IN ({', '.join(f'?{at + 2}' for at in range(len(some)))})"
            yield self._db.execute(f"{query} AND receiver {among} UNION ALL {query} AND sender {among}", (part, *some))

    def _put_grants(self, part: int, changed: list[Pair], new: Grants) -> None:
        self._db.executemany(
            "DELETE FROM grants WHERE epoch = ? AND receiver = ? AND sender = ?",
            ((part, *pair) for pair in changed if pair not in new),
        )
        self._db.executemany(
            "INSERT OR REPLACE INTO grants VALUES (?, ?, ?, ?, ?)",
            (
                (part, *pair, new[pair], zlib.crc32(b"".join(pair) + new[pair]))
                for pair in sorted(changed)
                if pair in new
            ),
        )
