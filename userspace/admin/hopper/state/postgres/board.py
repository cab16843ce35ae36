"""The board of a database. A kind is a run of sealed batches: all its rows, and then what has changed since."""

import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import msgpack

from hopper.state.board import Board, Rows
from hopper.state.postgres.key import Cipher, StateKey
from hopper.state.postgres.parts import has_tables, read_identifier
from hopper.state.postgres.session import Session, tampered

_MOST_BATCHES = 200


@dataclass
class _Run:
    """`first` and `last` number its batches, and `changes` counts the rows in those after the first."""

    rows: dict[bytes, bytes] = field(default_factory=dict)
    first: int = 0
    last: int = 0
    changes: int = 0

    def add(self, batch: dict[bytes, bytes | None]) -> None:
        for key, value in batch.items():
            if value is None:
                self.rows.pop(key, None)
            else:
                self.rows[key] = value
        self.last, self.changes = self.last + 1, self.changes + len(batch)


class DatabaseBoard(Board):
    """A writer remembers the kinds that it writes, so there must be only one at a time."""

    def __init__(self, session: Session, key: Callable[[], StateKey], owns_session: bool = True) -> None:
        self._session, self._key, self._owns_session = session, key, owns_session
        self._runs: dict[str, _Run] = {}

    def close(self) -> None:
        if self._owns_session:
            self._session.close()

    def kinds(self) -> list[str]:
        rows = self._session.run("SELECT DISTINCT kind FROM hopper_board") if has_tables(self._session) else ()
        return [kind for (kind,) in rows]

    def read(self, kind: str) -> dict[bytes, bytes]:
        if not has_tables(self._session):
            return {}
        return self._read(self._cipher(), kind).rows

    def write(self, changes: Mapping[str, Rows]) -> None:
        self._session.run("BEGIN")
        try:
            # No key depends on it, and the controller has better things to do than wait for a disk.
            self._session.run("SET LOCAL synchronous_commit = off")
            cipher = self._cipher()
            for kind, rows in changes.items():
                if batch := dict(rows):
                    self._write(cipher, kind, batch)
            self._session.run("COMMIT")
        except BaseException:
            self._runs.clear()
            self._session.roll_back()
            raise

    def _write(self, cipher: Cipher, kind: str, batch: dict[bytes, bytes | None]) -> None:
        run = self._runs.get(kind)
        # Whatever an earlier writer left, or a rollback since, the first write starts a new run.
        is_whole = not run or 2 * (run.changes + len(batch)) > len(run.rows) or run.last - run.first >= _MOST_BATCHES
        run = self._runs[kind] = run or self._read(cipher, kind)
        run.add(batch)
        query = "SELECT max(number) FROM hopper_board WHERE kind = %s"
        if is_whole or self._session.run(query, kind)[0][0] != run.last - 1:
            run.first, run.changes = run.last, 0
            self._session.run("DELETE FROM hopper_board WHERE kind = %s", kind)
        data = msgpack.packb([run.first, run.rows if run.first == run.last else batch])
        sealed = cipher.seal(f"batch {run.last} of {kind}", data)
        self._session.run("INSERT INTO hopper_board VALUES (%s, %s, %s)", kind, run.last, sealed)

    def _read(self, cipher: Cipher, kind: str) -> _Run:
        """Damage here costs no key, so it must not stop a revocation or a controller."""
        query = "SELECT number, sealed FROM hopper_board WHERE kind = %s ORDER BY number"
        try:
            return _replay(cipher, kind, self._session.run(query, kind))
        except ValueError as error:
            cause = f"the nodes' reports are damaged or were tampered with ({error})"
            print(f"warning: {self._session.address}: {cause}; going on without them", file=sys.stderr)
            return _Run()

    def _cipher(self) -> Cipher:
        try:
            return self._key().cipher(read_identifier(self._session, self._key()))
        except ValueError as error:
            raise tampered(self._session.address, error) from None


def _replay(cipher: Cipher, kind: str, batches: Iterable[tuple[int, bytes]]) -> _Run:
    run = _Run()
    for number, sealed in batches:
        first, batch = msgpack.unpackb(cipher.open(f"batch {number} of {kind}", sealed))
        if not run.first and first == number:
            run = _Run(batch, first, number)
        elif (first, number) == (run.first, run.last + 1):
            run.add(batch)
        else:
            raise ValueError(f"a batch of {kind} is missing")
    return run
