"""The state directory: one SQLite file, changed in one transaction at a time."""

import json
import os
import sqlite3
import stat
import struct
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hopper.channels import Grants
from hopper.domain import Domain, Epoch
from hopper.errors import HopperError
from hopper.keyplan import Distribution
from hopper.policy import Settings
from hopper.protocol import KEY_SIZE, Parameters

FILE_NAME = "state.db"
FORMAT_VERSION = 1

_APPLICATION_ID = int.from_bytes(b"HOPS")
_LOCK_WAIT_SECONDS = 60
# Both tables are keyed by epoch. Epochs start at 1, which leaves 0 for the domain and its grants in force.
_CURRENT = 0
_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
    "CREATE TABLE records (epoch INTEGER PRIMARY KEY, json BLOB NOT NULL, root_keys BLOB NOT NULL,"
    " crc INTEGER NOT NULL)",
    "CREATE TABLE grants (epoch INTEGER, receiver BLOB, sender BLOB, channels BLOB NOT NULL, crc INTEGER NOT NULL,"
    " PRIMARY KEY (epoch, receiver, sender)) WITHOUT ROWID",
    "CREATE INDEX grants_by_sender ON grants (sender, epoch)",
)


class StateError(HopperError):
    """The state directory cannot be used."""


class Store:
    """An open transaction on the state."""

    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._db = connection
        self._path = path
        (application,) = connection.execute("PRAGMA application_id").fetchone()
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        self._empty = not connection.execute("SELECT 1 FROM sqlite_master").fetchone()
        if not self._empty and application != _APPLICATION_ID:
            raise StateError(f"{path}: not a HOPPER state file; check --state")
        if not self._empty and version != FORMAT_VERSION:
            raise StateError(f"{path}: state format {version}, and this hopper reads {FORMAT_VERSION}; upgrade hopper")

    def load(self, node: str | None = None) -> Domain | None:
        """The domain, if there is one. With `node`, only what is granted or revoked to or from it is read."""
        if self._empty:
            return None
        try:
            domain, *epochs = self._records()
            owners = _owners_from_json(domain["owners"])
            addresses = None if node is None else [address for address, host in owners.items() if host == node]
            if not 1 <= len(epochs) <= 2:
                raise ValueError("epochs are missing")
            return _domain_from_json(
                domain,
                owners,
                self._grants(_CURRENT, addresses),
                [_epoch_from_json(epoch, self._grants(epoch["number"], addresses)) for epoch in epochs],
            )
        except (ValueError, KeyError, TypeError, struct.error) as error:
            raise _damaged(self._path, error) from None

    def require(self, node: str | None = None) -> Domain:
        if domain := self.load(node):
            return domain
        raise _no_domain(self._path.parent)

    def save(self, old: Domain | None, new: Domain) -> None:
        """Replace `old`, as a whole `load` returned it, with `new`."""
        if self._empty:
            for statement in _SCHEMA:
                self._db.execute(statement)
            self._empty = False
        self._db.execute("DELETE FROM records")
        self._put_record(_CURRENT, _domain_to_json(new), b"")
        for epoch in new.epochs:
            self._put_record(epoch.number, _epoch_to_json(epoch), b"".join(epoch.root_keys))
        before, after = _grant_tables(old) if old else {}, _grant_tables(new)
        for number in before.keys() | after.keys():
            self._put_grants(number, before.get(number, {}), after.get(number, {}))

    def _records(self) -> Iterator[dict[str, Any]]:
        for text, keys, crc in self._db.execute("SELECT json, root_keys, crc FROM records ORDER BY epoch"):
            if zlib.crc32(text + keys) != crc:
                raise ValueError("a record has a wrong checksum")
            yield json.loads(text) | {"root_keys": [keys[at : at + KEY_SIZE] for at in range(0, len(keys), KEY_SIZE)]}

    def _put_record(self, epoch: int, record: dict[str, Any], keys: bytes) -> None:
        text = json.dumps(record).encode()
        self._db.execute("INSERT INTO records VALUES (?, ?, ?, ?)", (epoch, text, keys, zlib.crc32(text + keys)))

    def _grants(self, epoch: int, addresses: list[bytes] | None) -> Grants:
        query = "SELECT receiver, sender, channels, crc FROM grants WHERE epoch = ?1"
        if addresses is not None:
            among = f"IN ({', '.join(f'?{at + 2}' for at in range(len(addresses)))})"
            query = f"{query} AND receiver {among} UNION ALL {query} AND sender {among}"
        grants = {}
        shared: dict[bytes, bytes] = {}
        share = shared.setdefault
        for receiver, sender, granted, crc in self._db.execute(query, (epoch, *(addresses or ()))):
            if zlib.crc32(receiver + sender + granted) != crc:
                raise ValueError("a grant has a wrong checksum")
            grants[share(receiver, receiver), share(sender, sender)] = share(granted, granted)
        return grants

    def _put_grants(self, epoch: int, old: Grants, new: Grants) -> None:
        self._db.executemany(
            "DELETE FROM grants WHERE epoch = ? AND receiver = ? AND sender = ?",
            ((epoch, *pair) for pair in old if pair not in new),
        )
        changed = sorted(pair for pair, granted in new.items() if old.get(pair) != granted)
        self._db.executemany(
            "INSERT OR REPLACE INTO grants VALUES (?, ?, ?, ?, ?)",
            ((epoch, *pair, new[pair], zlib.crc32(b"".join(pair) + new[pair])) for pair in changed),
        )


def exists(directory: Path) -> bool:
    try:
        (directory / FILE_NAME).stat()
    except FileNotFoundError:
        return False
    except OSError as error:
        raise _unusable(directory, error) from None
    return True


@contextmanager
def transaction(directory: Path, *, write: bool = False, create: bool = False) -> Iterator[Store]:
    """Open the state. A writer waits for any other, and its changes count only if the block ends without an error."""
    path = directory / FILE_NAME
    if not create and not exists(directory):
        raise _no_domain(directory)
    if write:
        _make_private(directory)
    try:
        uri = f"{path.absolute().as_uri()}?mode=rw"
        with closing(sqlite3.connect(uri, uri=True, timeout=_LOCK_WAIT_SECONDS, isolation_level=None)) as connection:
            connection.execute("PRAGMA secure_delete = ON")
            # EXTRA also syncs the directory, so a power cut cannot undo a serial that is already in a bundle.
            connection.execute("PRAGMA synchronous = EXTRA")
            connection.execute("PRAGMA temp_store = MEMORY")
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield Store(connection, path)
            connection.execute("COMMIT")
    except (sqlite3.Error, UnicodeDecodeError) as error:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith("SQLITE_BUSY"):
            raise StateError(f"{path}: another command is using it; try again when that has finished") from None
        if name.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_PERM")):
            raise StateError(f"{path}: {error}; check its owner, its permissions and the free space") from None
        raise _damaged(path, error) from None


def _make_private(directory: Path) -> None:
    path = directory / FILE_NAME
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        if stat.S_IMODE(directory.stat().st_mode) & 0o077:
            # Closing a directory such as /tmp or a home would break whatever else uses it.
            if not path.exists() and any(not name.startswith(FILE_NAME) for name in os.listdir(directory)):
                raise StateError(f"{directory}: holds other files and is open to other users; give a new directory")
            directory.chmod(0o700)
        # SQLite would create the file by the umask. Its journal takes the file's mode.
        if not path.exists():
            path.touch(0o600)
        if path.is_file() and stat.S_IMODE(path.stat().st_mode) & 0o077:
            path.chmod(0o600)
    except OSError as error:
        raise _unusable(directory, error) from None


def _unusable(directory: Path, error: OSError) -> StateError:
    problem = "Not a directory" if isinstance(error, FileExistsError) else error.strerror
    return StateError(f"{directory}: {problem}; give --state a directory that you own and can write to")


def _no_domain(directory: Path) -> StateError:
    return StateError(f"{directory}: no domain here; check --state, or create one with 'hopper apply'")


def _damaged(path: Path, error: Exception) -> StateError:
    return StateError(f"{path}: the state is damaged ({error}); restore the directory from a backup")


def _grant_tables(domain: Domain) -> dict[int, Grants]:
    return {_CURRENT: domain.grants} | {epoch.number: epoch.revoked for epoch in domain.epochs}


def _owners_to_json(owners: dict[bytes, str]) -> dict[str, str]:
    return {address.hex(): host for address, host in owners.items()}


def _owners_from_json(owners: dict[str, str]) -> dict[bytes, str]:
    return {bytes.fromhex(address): host for address, host in owners.items()}


def _domain_to_json(domain: Domain) -> dict[str, Any]:
    return {
        "name": domain.name,
        "identifier": domain.identifier.hex(),
        "serial": domain.serial,
        "settings": asdict(domain.settings),
        "owners": _owners_to_json(domain.owners),
        "forwarders": domain.forwarders,
        "sending": domain.sending,
    }


def _domain_from_json(record: dict[str, Any], owners: dict[bytes, str], grants: Grants, epochs: list[Epoch]) -> Domain:
    settings = record["settings"]
    return Domain(
        name=record["name"],
        identifier=bytes.fromhex(record["identifier"]),
        serial=record["serial"],
        settings=Settings(
            parameters=Parameters(**settings["parameters"]),
            distribution=Distribution(**settings["distribution"]),
            mtu=settings["mtu"],
            legacy=settings["legacy"],
        ),
        owners=owners,
        forwarders=record["forwarders"],
        grants=grants,
        epochs=epochs,
        sending=record["sending"],
    )


def _epoch_to_json(epoch: Epoch) -> dict[str, Any]:
    return {
        "number": epoch.number,
        "parameters": asdict(epoch.parameters),
        "distribution": asdict(epoch.distribution),
        "plan": epoch.plan,
        "owners": _owners_to_json(epoch.owners),
        "members": epoch.members,
        "late_classes": epoch.late_classes,
        "departures": epoch.departures,
    }


def _epoch_from_json(record: dict[str, Any], revoked: Grants) -> Epoch:
    return Epoch(
        number=record["number"],
        parameters=Parameters(**record["parameters"]),
        distribution=Distribution(**record["distribution"]),
        root_keys=record["root_keys"],
        plan=record["plan"],
        owners=_owners_from_json(record["owners"]),
        members=record["members"],
        late_classes=record["late_classes"],
        departures=record["departures"],
        revoked=revoked,
    )
