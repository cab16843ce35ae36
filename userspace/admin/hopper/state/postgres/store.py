"""The store of a database. A transaction changes parts in memory, and writes them when it ends."""

import socket
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from hashlib import sha256
from typing import Any

from hopper.domain import Domain
from hopper.policy.channels import Grants, Pair
from hopper.state import records
from hopper.state.postgres import grants, witness
from hopper.state.postgres.key import StateKey
from hopper.state.postgres.log import Log
from hopper.state.postgres.parts import Parts, has_tables
from hopper.state.postgres.session import DOMAIN, WRITING, Session, tampered
from hopper.state.postgres.witness import Seen
from hopper.state.records import Record
from hopper.state.sqlite.store import FileStore
from hopper.state.store import Installation, StateError, Store, UnavailableError, too_new
from hopper.state.versions import FORMAT_VERSION

_NONCE_SIZE = 24
# An installation's row, by its identifier.
_NODE, _NUMBER, _SPARE, _GENERATION, _KEY, _ABILITIES = range(6)


class DatabaseStore(Store):
    """`lost` is what this machine has seen of the database, if the last transaction found that undone.

    `elsewhere` is a later state of the same domain, which it has seen before or after a move or a restore.
    """

    def __init__(self, session: Session, key: StateKey, owns_session: bool = True) -> None:
        super().__init__(str(session.address))
        self._session, self._key, self._owns_session = session, key, owns_session
        self._held: Parts | None = None
        self._own_head, self._version = b"", 0
        self.lost: Seen | None = None
        self.elsewhere: Seen | None = None

    def close(self) -> None:
        if self._owns_session:
            self._session.close()

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[Store]:
        # Read first, since another process may see more than our snapshot has.
        seen = witness.read(self._key)
        self._start(write)
        try:
            if write:
                self._session.run("BEGIN ISOLATION LEVEL READ COMMITTED")
                self._session.run(f"SELECT pg_advisory_xact_lock(%s, {DOMAIN})", WRITING)
            else:
                self._session.run("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            self._begin(seen)
            yield self
            self._commit(write)
            if (now := self._seen()) and not self.lost and seen.get(self._parts.identifier.hex()) != now:
                witness.write(self._key, self._parts.identifier.hex(), now)
        except BaseException:
            self._session.roll_back()
            raise
        finally:
            self._held = None

    def version(self) -> int:
        head = b"".join(
            row[0] for row in self._session.run(f"SELECT substr(sealed, 1, {_NONCE_SIZE}) FROM hopper_head")
        )
        if head != self._own_head:
            self._own_head, self._version = head, self._version + 1
        return self._version

    def fingerprint(self) -> object:
        return [self._parts.digest(name) for name in self._parts.names("records/")]

    def verify(self) -> None:
        with self._checked():
            for name in self._parts.names(""):
                self._parts.take(name)
            self._log.entries()

    def log(self) -> Iterator[dict[str, Any]]:
        with self._checked():
            return self._log.entries() if self._held else iter(())

    def replace_log(self, entries: list[dict[str, Any]]) -> None:
        self._session.run("DELETE FROM hopper_log")
        self._parts.facts.pop("log", None)
        self._log.append(entries)

    def add_policy(self, source: bytes) -> None:
        self._parts.put(f"policies/{sha256(source).hexdigest()}", source)

    def policy(self, digest: bytes) -> bytes:
        if (source := self._take(f"policies/{digest.hex()}")) is None:
            raise self.damaged("the policy's text is missing")
        return source

    def document(self, name: str) -> bytes | None:
        return self._take(f"documents/{name}")

    def documents(self) -> list[str]:
        return [name.partition("/")[2] for name in self._parts.names("documents/")] if self._held else []

    def put_document(self, name: str, data: bytes | None) -> None:
        self._parts.put(f"documents/{name}", data)

    def _installations(self, node: str | None, ended_too: bool) -> list[Installation]:
        rows = [one for one in self._rows(node) if one[1][_KEY] or ended_too]
        kinds = {text: records.abilities_of(text) for text in {row[_ABILITIES] for _, row in rows}}
        return [Installation(key, row[0], row[1], row[2], row[3], row[4], kinds[row[5]]) for key, row in rows]

    def add_installation(self, one: Installation) -> None:
        row = one.node, one.number, one.spare, one.generation, one.key, records.abilities_text(one.abilities)
        self._bucket_to_change(one.node)[one.identifier] = row

    def end_installations(self, node: str, spares_too: bool) -> None:
        for identifier, row in self._rows(node):
            if row[_SPARE] <= spares_too:
                self._bucket_to_change(node)[identifier] = (*row[:_KEY], b"", row[_ABILITIES])

    def move_keys_on(self, installations: Iterable[Installation]) -> None:
        for one, bucket, row in self._to_change(installations):
            if row[_KEY] and row[_GENERATION] < one.generation:
                bucket[one.identifier] = (*row[:_GENERATION], one.generation, one.key, row[_ABILITIES])

    def put_abilities(self, installations: Iterable[Installation]) -> None:
        for one, bucket, row in self._to_change(installations):
            bucket[one.identifier] = (*row[:_ABILITIES], records.abilities_text(one.abilities))

    def image(self) -> bytes:
        with closing(FileStore.in_memory(self._name)) as copy:
            with copy.transaction(write=True):
                copy.copy_from(self)
            return copy.image()

    def damaged(self, cause: object) -> StateError:
        return tampered(self._session.address, cause)

    @property
    def _parts(self) -> Parts:
        self._held = self._held or Parts.anew(self._session, self._key)
        return self._held

    @property
    def _log(self) -> Log:
        return Log(self._session, self._parts)

    def _seen(self) -> Seen | None:
        if not self._held or "note" not in (facts := self._held.facts):
            return None
        return Seen(self._log.end, facts["domain"], facts["serial"], facts["note"], not self._held.names("records/"))

    def _begin(self, seen: dict[str, Seen]) -> None:
        self._empty, self.lost, self.elsewhere = not has_tables(self._session), None, None
        if self._empty:
            return
        with self._checked():
            parts = self._held = Parts.read(self._session, self._key)
            if (before := seen.get(parts.identifier.hex())) and not self._log.has(before.mark):
                self.lost = before
        if (now := self._seen()) and not now.has_left:
            later = [one for one in seen.values() if one.domain == now.domain and one.serial > now.serial]
            self.elsewhere = max(later, key=lambda one: one.serial, default=None)
        if (version := parts.facts.get("version", 0)) > FORMAT_VERSION:
            raise too_new(self._name, version)

    def _commit(self, write: bool) -> None:
        head = None
        if write and self._held:
            self.version()
            self._log.append(entry | {"machine": socket.gethostname()} for entry in self._entries)
            if self._entries:
                self._held.facts |= {name: self._entries[-1][name] for name in ("serial", "note")}
            head = self._held.write()
        try:
            self._session.run("COMMIT")
        except UnavailableError as error:
            if not head:
                raise
            raise UnavailableError(f"{error}; 'hopper log' will show whether the change was saved") from None
        self._own_head = head[:_NONCE_SIZE] if head else self._own_head

    def _take(self, name: str) -> bytes | None:
        with self._checked():
            value: bytes | None = self._held.take(name) if self._held else None
        return value

    def _rows(self, node: str | None) -> list[tuple[bytes, Any]]:
        names = self._parts.names("installations/") if node is None else [_bucket_name(node)]
        with self._checked():
            self._parts.fetch(names)
        rows = (one for name in names for one in (self._parts.get(name) or {}).items())
        return list(rows) if node is None else [one for one in rows if one[1][_NODE] == node]

    def _bucket_to_change(self, node: str) -> dict[bytes, Any]:
        with self._checked():
            bucket: dict[bytes, Any] = self._parts.get(name := _bucket_name(node)) or {}
        self._parts.put(name, bucket)
        return bucket

    def _to_change(self, installations: Iterable[Installation]) -> Iterator[tuple[Installation, dict[bytes, Any], Any]]:
        installations = list(installations)
        with self._checked():
            self._parts.fetch(_bucket_name(one.node) for one in installations)
        for one in installations:
            if row := (bucket := self._bucket_to_change(one.node)).get(one.identifier):
                yield one, bucket, row

    def _write(self, old: Domain | None, new: Domain) -> None:
        super()._write(old, new)
        self._parts.facts["domain"] = new.identifier.hex()

    def _clear(self, for_arrival: bool) -> None:
        if for_arrival:
            self._held, self.lost = Parts.anew(self._session, self._key), None
        for name in self._parts.names(""):
            self._parts.put(name, None)

    def _records(self) -> Iterator[Record]:
        numbers = sorted(int(name.partition("/")[2]) for name in self._parts.names("records/"))
        return (Record(number, *self._parts.take(f"records/{number}")) for number in numbers)

    def _put_records(self, version: int, new: list[Record]) -> None:
        for name in self._parts.names("records/"):
            self._parts.put(name, None)
        for one in new:
            self._parts.put(f"records/{one.number}", one[1:])
        self._parts.facts["version"] = version

    def _keep_policies(self, digests: tuple[bytes, bytes]) -> None:
        for name in set(self._parts.names("policies/")) - {f"policies/{digest.hex()}" for digest in digests}:
            self._parts.put(name, None)

    def _grants(self, part: int, addresses: list[bytes] | None) -> Grants:
        return grants.read(self._parts, part, addresses)

    def _put_grants(self, part: int, changed: list[Pair], new: Grants) -> None:
        with self._checked():
            grants.write(self._parts, part, changed, new)


def _bucket_name(node: str) -> str:
    return f"installations/{grants.bucket(node.encode())}"
