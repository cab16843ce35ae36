"""The change log in the database. Each entry names the one before it, and the head names the last."""

import json
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any, NamedTuple

from hopper.state import journal
from hopper.state.postgres.parts import Parts
from hopper.state.postgres.session import Session

_START = bytes(32)


class Mark(NamedTuple):
    """A place in a log: the number of entries, and a digest that depends on them all."""

    entries: int = 0
    digest: bytes = _START


class Log:
    def __init__(self, session: Session, parts: Parts) -> None:
        self._session, self._parts = session, parts

    @property
    def end(self) -> Mark:
        return Mark(*self._parts.facts.get("log", ()))

    def entries(self) -> Iterator[dict[str, Any]]:
        return (json.loads(data[len(_START) :]) for data in self._after(0))

    def has(self, mark: Mark) -> bool:
        """Whether it goes on from there."""
        if mark.entries >= self.end.entries:
            return mark == self.end
        return self._after(mark.entries)[0].startswith(mark.digest)

    def append(self, entries: Iterable[dict[str, Any]]) -> None:
        (number, digest), rows = self.end, {}
        for entry in entries:
            data, number = digest + journal.line(entry), number + 1
            rows[number], digest = self._parts.cipher.seal(f"log entry {number}", data), sha256(data).digest()
        if rows:
            query = "INSERT INTO hopper_log SELECT * FROM unnest(%s::bigint[], %b::bytea[])"
            self._session.run(query, list(rows), list(rows.values()))
            self._parts.facts["log"] = number, digest

    def _after(self, number: int) -> list[bytes]:
        rows = dict(self._session.run("SELECT number, sealed FROM hopper_log WHERE number > %s", number))
        (last, digest), found = self.end, []
        for at in range(last, number, -1):
            data = self._parts.cipher.open(f"log entry {at}", rows.pop(at, None))
            if sha256(data).digest() != digest:
                raise ValueError(f"log entry {at} is of another history")
            found.append(data)
            digest = data[: len(_START)]
        if rows:
            raise ValueError("its log goes further than its head")
        return found[::-1]
