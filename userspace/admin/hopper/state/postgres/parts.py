"""Named values in the database, each sealed. The head lists a digest of each, so none can be swapped or left out."""

import secrets
from collections.abc import Iterable
from hashlib import sha256
from typing import Any

import msgpack

from hopper.state.postgres.key import VARIABLE, Cipher, StateKey
from hopper.state.postgres.session import Session
from hopper.state.store import StateError

FORMAT_VERSION = 1

_SCHEMA = """
CREATE TABLE hopper_head (
    format integer NOT NULL, identifier bytea NOT NULL, key_check bytea NOT NULL, sealed bytea NOT NULL);
CREATE TABLE hopper_parts (name text PRIMARY KEY, sealed bytea NOT NULL);
CREATE TABLE hopper_log (number bigint PRIMARY KEY, sealed bytea NOT NULL);
CREATE TABLE hopper_board (kind text, number bigint, sealed bytea NOT NULL, PRIMARY KEY (kind, number));
ALTER TABLE hopper_head ALTER sealed SET STORAGE EXTERNAL;
ALTER TABLE hopper_parts ALTER sealed SET STORAGE EXTERNAL;
ALTER TABLE hopper_board ALTER sealed SET STORAGE EXTERNAL
"""
_DIGEST_SIZE = 16


def has_tables(session: Session) -> bool:
    # Unlike to_regclass(), a query sees tables that were made while its transaction waited for a lock.
    query = "SELECT 1 FROM pg_tables WHERE tablename = 'hopper_head' AND schemaname = current_schema()"
    return bool(session.run(query))


def read_identifier(session: Session, key: StateKey) -> bytes:
    """Each arrival of a domain in a database gets another, from which its cipher is derived."""
    rows = session.run("SELECT format, identifier, key_check FROM hopper_head")
    if len(rows) != 1:
        raise ValueError("its head is missing" if not rows else "it has several heads")
    version, identifier, check = rows[0]
    if version != FORMAT_VERSION:
        raise StateError(
            f"{session.address}: database format {version}, and this hopper reads {FORMAT_VERSION}; upgrade hopper"
        )
    if check != key.check:
        raise StateError(f"{session.address}: {key.path} is not this database's key; set {VARIABLE} to the one that is")
    return bytes(identifier)


class Parts:
    """One transaction's view. `facts` are small values in the head itself. Damage raises ValueError."""

    def __init__(self, session: Session, key: StateKey, identifier: bytes) -> None:
        self._session, self._key, self.identifier = session, key, identifier
        self.cipher: Cipher = key.cipher(identifier)
        self.digests: dict[str, bytes] = {}
        self.facts: dict[str, Any] = {}
        self._values: dict[str, Any] = {}
        self._changed: set[str] = set()
        self._stored: dict[str, bytes] = {}
        self._head = b""

    @classmethod
    def read(cls, session: Session, key: StateKey) -> "Parts":
        parts = cls(session, key, read_identifier(session, key))
        ((sealed,),) = session.run("SELECT sealed FROM hopper_head WHERE format = %s", FORMAT_VERSION)
        parts._head = parts.cipher.open("its head", sealed)
        parts.digests, parts.facts = msgpack.unpackb(parts._head)
        parts._stored = dict(parts.digests)
        return parts

    @classmethod
    def anew(cls, session: Session, key: StateKey) -> "Parts":
        """In place of all that the database has of ours."""
        tables = ("hopper_head", "hopper_parts", "hopper_log", "hopper_board")
        session.run("; ".join(f"DELETE FROM {table}" for table in tables) if has_tables(session) else _SCHEMA)
        parts = cls(session, key, secrets.token_bytes(16))
        session.run("INSERT INTO hopper_head VALUES (%s, %s, %s, '')", FORMAT_VERSION, parts.identifier, key.check)
        return parts

    def names(self, prefix: str) -> list[str]:
        return sorted(name for name in self.digests if name.startswith(prefix))

    def fetch(self, names: Iterable[str]) -> None:
        """In one query."""
        if not (wanted := [name for name in set(names) if name in self.digests and name not in self._values]):
            return
        rows = dict(self._session.run("SELECT name, sealed FROM hopper_parts WHERE name = ANY(%s)", wanted))
        for name in wanted:
            data = self.cipher.open(f"part {name}", rows.pop(name, None))
            if _digest(data) != self.digests[name]:
                raise ValueError(f"part {name} is of another time")
            self._values[name] = msgpack.unpackb(data, use_list=False, strict_map_key=False)

    def get(self, name: str) -> Any:
        self.fetch([name])
        return self._values.get(name)

    def take(self, name: str) -> Any:
        """Like `get`, for a large value that need not stay in memory."""
        value = self.get(name)
        if name not in self._changed:
            self._values.pop(name, None)
        return value

    def put(self, name: str, value: Any) -> None:
        """None removes it. A value may still be changed in place until the commit."""
        self._values[name] = value
        self._changed.add(name)
        if value is None:
            self.digests.pop(name, None)
        else:
            self.digests[name] = b""

    def digest(self, name: str) -> bytes:
        return self.digests[name] or _digest(msgpack.packb(self._values[name]))

    def write(self) -> bytes | None:
        """Returns the sealed head, if anything has changed."""
        rows = {}
        for name in self._changed & self.digests.keys():
            data = msgpack.packb(self._values.pop(name))
            self.digests[name] = _digest(data)
            if self.digests[name] != self._stored.get(name):
                rows[name] = self.cipher.seal(f"part {name}", data)
        if gone := list(self._stored.keys() - self.digests.keys()):
            self._session.run("DELETE FROM hopper_parts WHERE name = ANY(%s)", gone)
        if rows:
            query = "INSERT INTO hopper_parts SELECT * FROM unnest(%s::text[], %b::bytea[])"
            query += " ON CONFLICT (name) DO UPDATE SET sealed = excluded.sealed"
            self._session.run(query, list(rows), list(rows.values()))
        if (head := msgpack.packb([self.digests, self.facts])) == self._head:
            return None
        sealed = self.cipher.seal("its head", head)
        self._session.run("UPDATE hopper_head SET sealed = %s", sealed)
        return sealed


def _digest(data: bytes) -> bytes:
    return sha256(data).digest()[:_DIGEST_SIZE]
