"""The state object of a database."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

from hopper.domain import note
from hopper.state import backup, recovery
from hopper.state.board import Board
from hopper.state.place import State
from hopper.state.postgres import election, key
from hopper.state.postgres.board import DatabaseBoard
from hopper.state.postgres.election import Election
from hopper.state.postgres.parts import has_tables
from hopper.state.postgres.session import Address, Session
from hopper.state.postgres.store import DatabaseStore
from hopper.state.seat import Seat
from hopper.state.sqlite.store import FileStore
from hopper.state.store import StateError, Store, UnavailableError, no_domain


class Database(State):
    """With the session of the `leader`, it does everything through that."""

    log_advice = "Keep a current copy of the log too; 'hopper log -o FILE' writes one."

    def __init__(self, address: Address, leader: Session | None = None) -> None:
        self._address, self._leader, self._key = address, leader, cache(key.StateKey)

    def __str__(self) -> str:
        return str(self._address)

    def exists(self) -> bool:
        with closing(Session(self._address)) as session:
            return has_tables(session)

    def connect(self, *, write: bool = False, create: bool = False) -> Store:
        session = self._leader or Session(self._address)
        try:
            if not has_tables(session):
                if not create:
                    raise no_domain(self)
                if path := key.create_if_missing():
                    print(f"Created the state key {path}. Keep a copy: nothing else opens {self}.", file=sys.stderr)
            store = DatabaseStore(session, self._key(), owns_session=not self._leader)
            self._notice_rollback(store)
        except BaseException:
            if not self._leader:
                session.close()
            raise
        return store

    def board(self) -> Board:
        return DatabaseBoard(self._leader or Session(self._address), self._key, owns_session=not self._leader)

    def claim(self, has_address: Callable[[], bool]) -> Seat:
        return _Seat(self._address, has_address)

    def has_leader(self) -> bool:
        with closing(Session(self._address)) as session:
            return has_tables(session) and election.has_leader(session)

    @contextmanager
    def restoring(self, file: Path, passphrase: Callable[[], str]) -> Iterator[Store]:
        taken = StateError(f"{self}: holds a domain already; restore into an empty database")
        if self.exists():
            raise taken
        with closing(FileStore.in_memory(str(file), backup.read(file, passphrase))) as draft, draft.transaction(True):
            yield draft
            with self.transaction(write=True, create=True) as opened:
                if opened.load(""):
                    raise taken
                opened.copy_from(draft)

    def _notice_rollback(self, store: DatabaseStore) -> None:
        """Such a state catches up as a restored one does, beginning with the last note that this machine has seen."""
        with store.transaction():
            if not store.lost:
                return
        with store.transaction(write=True):
            if not (lost := store.lost):
                return
            old = new = store.require()
            found, serial = note.read(old, lost.note), old.serial
            what = f"it is at serial {serial}, and this machine has seen it go further, to {found and found.serial}"
            if found and recovery.is_news(old, found):
                old = old if old.recovery else recovery.settle_trial(store, old, found, time.time())
                new = recovery.absorb(store, recovery.resume(old, found), found)
            store.save(old, new, "notice a rollback", [what])
            store.lost = None
        outcome = "it issues nothing until it has caught up" if new.recovery else "no key depends on what is lost"
        raise UnavailableError(f"{self}: the database was rolled back ({what}); {outcome}; see 'hopper status'")


class _Seat(Seat):
    is_shared = True

    def __init__(self, address: Address, has_address: Callable[[], bool]) -> None:
        self._address, self._election = address, Election(address, has_address)
        self._session: Session | None = None

    def close(self) -> None:
        self._election.close()

    def take(self) -> State | None:
        self._session = self._election.won
        return Database(self._address, self._session) if self._session else None

    def why_outdated(self) -> str | None:
        """Whoever has lost the lock for a moment cannot know who had it in between."""
        election = self._election
        if election.won is self._session:
            return None
        if election.won:
            return "the database is back; reading the state again"
        if election.stands_by:
            return "another controller leads now"
        return "the address has gone to another machine" if election.has_lost_the_address else None

    @property
    def leads(self) -> bool:
        return self._election.leads

    @property
    def trouble(self) -> str | None:
        return self._election.trouble
