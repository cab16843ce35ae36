"""The state's database: one SQLite file, changed in one transaction at a time."""

import json
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import cattrs

from hopper.domain import Domain, Epoch
from hopper.domain.abilities import FIRST_RELEASE, Abilities, Reader
from hopper.keys.control_keys import ControlEpoch
from hopper.policy.channels import Grants
from hopper.protocol import KEY_SIZE
from hopper.util.errors import HopperError

# A state has the first version while release 0.1.0 would read it rightly, which keeps the way back open.
FIRST_VERSION, FORMAT_VERSION = 1, 2

_APPLICATION_ID = int.from_bytes(b"HOPS")
_LOCK_WAIT_SECONDS = 60
# Older SQLites take 999 parameters; for a node with more addresses, everything is read.
_MAX_ADDRESSES_ASKED = 900
# Records and grants are keyed by epoch. Epochs start at 1, which leaves 0 for the domain and its grants in force.
_CURRENT = 0
# The parts of those that are to be encrypted, and that wait until they can be.
_ENCRYPTED, _WITHHELD = -1, -2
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
# Release 0.1.0 neither makes this table nor minds it. `json` is null for an installation that has yet to report.
_ABILITIES = "CREATE TABLE IF NOT EXISTS abilities (identifier BLOB PRIMARY KEY, json TEXT NOT NULL)"

_json = cattrs.Converter(omit_if_default=True, detailed_validation=False)
_json.register_unstructure_hook(bytes, bytes.hex)
_json.register_structure_hook(bytes, lambda text, _: bytes.fromhex(text))


class StateError(HopperError):
    """The state directory cannot be used."""


@dataclass(slots=True)
class Installation:
    """One machine that is, or may become, a node. Its generation is 0 until it has reached the controller.

    `abilities` are what it last reported, and None where nothing can be said.
    """

    identifier: bytes
    node: str
    number: int
    spare: bool
    generation: int
    key: bytes = field(repr=False)
    abilities: Abilities | None = None


def readers_of(installations: Iterable[Installation]) -> list[Reader]:
    return [Reader(one.node, one.number if one.spare else None, can) for one in installations if (can := one.abilities)]


class Store:
    """A connection to the state. All but `version` is for use inside `transaction`."""

    def __init__(self, path: Path, log: Callable[[Domain, str, list[str]], None]) -> None:
        self._path, self._log = path, log
        self._empty = True
        self._entries: list[tuple[Domain, str, list[str]]] = []
        with self._translated():
            uri = f"{self._path.absolute().as_uri()}?mode=rw"
            self._db = sqlite3.connect(uri, uri=True, timeout=_LOCK_WAIT_SECONDS, isolation_level=None)
            self._db.execute("PRAGMA secure_delete = ON")
            # EXTRA also syncs the directory, so a power cut cannot undo a serial that is already in a bundle.
            self._db.execute("PRAGMA synchronous = EXTRA")
            self._db.execute("PRAGMA temp_store = MEMORY")

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator["Store"]:
        """A writer waits for any other, and its changes count only if the block ends without an error."""
        with self._translated(), self._db:
            self._entries.clear()
            self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            self._check_format()
            yield self
            # Before the commit, so that the log is never behind what was issued.
            for entry in self._entries:
                self._log(*entry)

    def version(self) -> int:
        """Changes when another connection has written."""
        with self._translated():
            return int(self._db.execute("PRAGMA data_version").fetchone()[0])

    def fingerprint(self) -> list[int]:
        """Changes with the domain, and not with its installations."""
        return [crc for (crc,) in self._db.execute("SELECT crc FROM records ORDER BY epoch")]

    def load(self, node: str | None = None) -> Domain | None:
        """The domain, if there is one. With `node`, only the flows of its addresses, devices and groups are read."""
        if self._empty:
            return None
        try:
            (record, _), *epochs = self._records()
            domain = _json.structure(record, Domain)
            addresses = None if node is None else _addresses_served(domain, node)
            if not 1 <= len(epochs) <= 2:
                raise ValueError("epochs are missing")
            for record, keys in epochs:
                epoch = _json.structure(record, Epoch)
                domain.epochs.append(replace(epoch, root_keys=keys, revoked=self._grants(epoch.number, addresses)))
            grants, encrypted, withheld = (self._grants(at, addresses) for at in (_CURRENT, _ENCRYPTED, _WITHHELD))
            domain = replace(domain, grants=grants, encrypted=encrypted, withheld=withheld)
            return replace(domain, readers=readers_of(self.installations()))
        except (ValueError, KeyError, TypeError) as error:
            raise _damaged(self._path, error) from None

    def require(self, node: str | None = None) -> Domain:
        if domain := self.load(node):
            return domain
        raise no_domain(self._path.parent)

    def outline(self) -> Domain:
        """The domain without its flows, which are most of a large one. It must not be saved."""
        return self.require("")

    def save(self, old: Domain | None, new: Domain, action: str, details: Iterable[str] = ()) -> Domain:
        """Replaces `old`, as `load` returned it, with `new`, logs that, and returns `new`."""
        if self._empty:
            for statement in _SCHEMA:
                self._db.execute(statement)
            self._empty = False
        self._db.execute(f"PRAGMA user_version = {_version_of(new)}")
        self._db.execute("DELETE FROM records")
        self._put_record(_CURRENT, replace(new, grants={}, epochs=[], encrypted={}, withheld={}, readers=[]), b"")
        for epoch in new.epochs:
            self._put_record(epoch.number, replace(epoch, root_keys=[], revoked={}), b"".join(epoch.root_keys))
        before, after = _grant_tables(old) if old else {}, _grant_tables(new)
        for number in before.keys() | after.keys():
            if before.get(number) is not after.get(number):
                self._put_grants(number, before.get(number, {}), after.get(number, {}))
        needed = new.policy_digest, new.trial.previous if new.trial else b""
        self._db.execute("DELETE FROM policies WHERE digest NOT IN (?, ?)", needed)
        self._entries.append((new, action, list(details)))
        return new

    def add_policy(self, source: bytes) -> None:
        self._db.execute("INSERT OR IGNORE INTO policies VALUES (?, ?)", (sha256(source).digest(), source))

    def policy(self, digest: bytes) -> bytes:
        """The text of the policy in force, or of the one before a trial."""
        row = self._db.execute("SELECT source FROM policies WHERE digest = ?", (digest,)).fetchone()
        if not row or sha256(row[0]).digest() != digest:
            raise _damaged(self._path, ValueError("the policy's text is missing"))
        return bytes(row[0])

    def installations(self, node: str | None = None) -> list[Installation]:
        """Those that have not ended."""
        query = "SELECT * FROM installations WHERE key NOT NULL"
        rows = self._db.execute(query) if node is None else self._db.execute(f"{query} AND node = ?", (node,))
        found = [Installation(row[0], row[1], row[2], bool(row[3]), row[4], row[5]) for row in rows]
        said = self._abilities(node)
        for one in found:
            # What has no entry was issued by 0.1.0. A spare that was never used is a file, and has no release yet.
            one.abilities = said.get(one.identifier, None if one.spare and not one.generation else FIRST_RELEASE)
        return found

    def put_abilities(self, installations: Iterable[Installation]) -> None:
        self._db.execute(_ABILITIES)
        rows = ((one.identifier, json.dumps(_json.unstructure(one.abilities))) for one in installations)
        self._db.executemany("INSERT OR REPLACE INTO abilities VALUES (?, ?)", rows)

    def count_installations(self, node: str) -> int:
        """All that it has ever had."""
        return int(self._db.execute("SELECT count(*) FROM installations WHERE node = ?", (node,)).fetchone()[0])

    def highest_installation(self, node: str) -> int:
        return int(self._db.execute("SELECT max(number) FROM installations WHERE node = ?", (node,)).fetchone()[0] or 0)

    def add_installation(self, one: Installation) -> None:
        row = one.identifier, one.node, one.number, one.spare, one.generation, one.key
        self._db.execute("INSERT INTO installations VALUES (?, ?, ?, ?, ?, ?)", row)
        self.put_abilities([one])

    def end_installations(self, node: str, spares_too: bool) -> None:
        query = "UPDATE installations SET key = NULL WHERE node = ? AND key NOT NULL AND spare <= ?"
        self._db.execute(query, (node, spares_too))

    def move_keys_on(self, installations: Iterable[Installation]) -> None:
        query = "UPDATE installations SET generation = ?, key = ? WHERE identifier = ? AND key NOT NULL"
        self._db.executemany(query, ((one.generation, one.key, one.identifier) for one in installations))

    def image(self) -> bytes:
        """The whole file."""
        return self._db.serialize()

    def _check_format(self) -> None:
        (application,) = self._db.execute("PRAGMA application_id").fetchone()
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        self._empty = not self._db.execute("SELECT 1 FROM sqlite_master").fetchone()
        if not self._empty and application != _APPLICATION_ID:
            raise StateError(f"{self._path}: not a HOPPER state file; check --state")
        if not self._empty and not FIRST_VERSION <= version <= FORMAT_VERSION:
            raise StateError(
                f"{self._path}: state format {version}, and this hopper reads {FORMAT_VERSION}; upgrade hopper"
            )

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, UnicodeDecodeError) as error:
            name, path = getattr(error, "sqlite_errorname", ""), self._path
            if name.startswith("SQLITE_BUSY"):
                raise StateError(f"{path}: another command is using it; try again when that has finished") from None
            if name.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_PERM")):
                raise StateError(f"{path}: {error}; check its owner, its permissions and the free space") from None
            raise _damaged(path, error) from None

    def _abilities(self, node: str | None) -> dict[bytes, Abilities | None]:
        if not self._db.execute("SELECT 1 FROM sqlite_master WHERE name = 'abilities'").fetchone():
            return {}
        query = "SELECT identifier, json FROM installations JOIN abilities USING (identifier)"
        rows = dict(self._db.execute(query) if node is None else self._db.execute(f"{query} WHERE node = ?", (node,)))
        try:
            kinds = {text: json.loads(text) for text in set(rows.values())}
            kinds = {text: _json.structure(said, Abilities) if said else None for text, said in kinds.items()}
        except (ValueError, KeyError, TypeError) as error:
            raise _damaged(self._path, error) from None
        return {identifier: kinds[text] for identifier, text in rows.items()}

    def _records(self) -> Iterator[tuple[Any, list[bytes]]]:
        for text, keys, crc in self._db.execute("SELECT json, root_keys, crc FROM records ORDER BY epoch"):
            if zlib.crc32(text + keys) != crc:
                raise ValueError("a record has a wrong checksum")
            yield json.loads(text), [keys[at : at + KEY_SIZE] for at in range(0, len(keys), KEY_SIZE)]

    def _put_record(self, epoch: int, record: Domain | Epoch, keys: bytes) -> None:
        text = json.dumps(_json.unstructure(record)).encode()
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


def no_domain(directory: Path) -> StateError:
    return StateError(f"{directory}: no domain here; check --state, or create one with 'hopper apply'")


def _damaged(path: Path, error: Exception) -> StateError:
    return StateError(f"{path}: the state is damaged ({error}); restore the directory from a backup")


def _addresses_served(domain: Domain, node: str) -> list[bytes] | None:
    hosts = set(domain.hosts_of(node))
    found = [address for host in hosts for address in domain.addresses[host]]
    found += domain.unmanaged if node in domain.forwarders else ()
    found += [address for address, group in domain.groups.items() if not hosts.isdisjoint(group.members)]
    return found if len(found) <= _MAX_ADDRESSES_ASKED else None


def _version_of(domain: Domain) -> int:
    """Encryption needs the sealed suite, so the flows, of which only some may be loaded, need no look."""
    epochs: list[Epoch | ControlEpoch] = [*domain.epochs, *domain.control.epochs]
    is_sealed = domain.settings.parameters.sealed or any(epoch.parameters.sealed for epoch in epochs)
    is_newer = is_sealed or domain.unmanaged or any(map(domain.features, domain.nodes))
    return FORMAT_VERSION if is_newer else FIRST_VERSION


def _grant_tables(domain: Domain) -> dict[int, Grants]:
    in_force = {_CURRENT: domain.grants, _ENCRYPTED: domain.encrypted, _WITHHELD: domain.withheld}
    return in_force | {epoch.number: epoch.revoked for epoch in domain.epochs}
