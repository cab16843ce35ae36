"""The state object of a database."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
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
from hopper.util import times
from hopper.util.clock import BEHIND_SECONDS


class Database(State):
    """With the session of the `leader`, it does everything through that."""

    log_advice = "Keep a current copy of the log too; 'hopper log -o FILE' writes one."

    def __init__(self, address: Address, leader: Session | None = None) -> None:
        self._address, self._leader, self._key = address, leader, cache(key.StateKey)
        self._has_warned = False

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

    def now(self) -> float:
        """Commands come from any machine, so its clock counts only if the controller or the server bears it out."""
        clock, own = self.reports(nodes=False).clock, time.time()
        if clock and (clock.believed.is_of_this_boot or _agree(clock.believed.wall, own)):
            return clock.believed.now()
        if _agree(servers := self._servers_time(), own):
            return own
        # With nobody to judge between them, the earlier time ends no flow too soon.
        chosen = servers if clock and _agree(clock.believed.wall, servers) else min(own, servers)
        if not self._has_warned:
            off = f"{times.describe_duration(abs(own - servers))} {'ahead of' if own > servers else 'behind'}"
            used = f"going by {times.describe_moment(chosen)}"
            print(f"warning: this machine's clock is {off} the database server's; {used}", file=sys.stderr)
        self._has_warned = True
        return chosen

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

    def _servers_time(self) -> float:
        with closing(Session(self._address)) as session:
            return float(session.run("SELECT extract(epoch FROM clock_timestamp())")[0][0])

    def _notice_rollback(self, store: DatabaseStore) -> None:
        """Such a state catches up as a restored one does, beginning with the last note that this machine has seen."""
        with store.transaction():
            if not (store.lost or store.elsewhere):
                return
        with store.transaction(write=True):
            if not (seen := store.elsewhere or store.lost):
                return
            if store.lost and store.lost.has_left:
                raise StateError(
                    f"{self}: the database was rolled back to before its domain was moved away; use the new place, "
                    "or if that is lost, restore a backup into an empty database"
                )
            old = new = store.require()
            was_catching_up, what = bool(old.recovery), f"it is at serial {old.serial}, and was seen at {seen.serial}"
            if (found := note.read(old, bytes.fromhex(seen.note))) and recovery.is_news(old, found):
                old = old if old.recovery else recovery.settle_trial(store, old, found, time.time())
                new = recovery.absorb(store, recovery.resume(old, found), found)
            elif not store.lost:
                return
            elif not was_catching_up:
                # Enrolments and spares leave the serial as it is. A restore keeps clear of their numbers.
                known = recovery.begin(old).recovery
                new = recovery.finish(replace(old, recovery=known and replace(known, informed=True)))
            store.save(old, new, "catch up" if was_catching_up else "notice a rollback", [what])
            store.lost = None
        if not was_catching_up:
            outcome = "it issues nothing until it has caught up" if new.recovery else "issue lost enrolments again"
            raise UnavailableError(f"{self}: the database was rolled back ({what}); {outcome}; see 'hopper status'")


def _agree(one: float, other: float) -> bool:
    return abs(one - other) <= BEHIND_SECONDS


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
