"""Which controller leads: the one whose session has an advisory lock.

The leader writes through that same session. So the server itself sees to it that one without the lock commits nothing.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from hopper.state.postgres.session import DOMAIN, HOLDING_THE_ADDRESS, LEADING, Address, Session
from hopper.state.store import StateError

_BEAT_SECONDS = 0.25
# A session that has said nothing for this long is taken for frozen or cut off.
_SILENCE_SECONDS = 4
_SETTINGS = {
    "idle_session_timeout": f"{_SILENCE_SECONDS}s",
    "idle_in_transaction_session_timeout": f"{_SILENCE_SECONDS}s",
    # Nodes wait while the leader does.
    "lock_timeout": "100ms",
}
_PATIENCE_SECONDS = 10
# How long keepalived may take to bring the address to a new leader.
_ADDRESS_SECONDS = 4
# When the server is back, the controller that has the address gets this long to say so.
_HEAD_START_SECONDS = 1

_HOLDERS = (
    "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND granted AND classid = %s::oid AND objsubid = 2"
    f" AND objid = {DOMAIN}::oid AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)
# The server's own timeouts miss a leader that froze in the middle of a message.
_END_SILENT_LEADER = (
    f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid IN ({_HOLDERS})"
    f" AND wait_event_type = 'Client' AND state_change < now() - interval '{_SILENCE_SECONDS + 1}s'"
)


def has_leader(session: Session) -> bool:
    return bool(session.run(_HOLDERS, LEADING))


class Election:
    """Stands for the lock in a thread of its own, so that no work or wait of the controller's loses it.

    `won` is the session that has the lock. `stands_by` holds once the server has refused us that, and
    `trouble` says why it does not answer.
    """

    def __init__(self, address: Address, has_address: Callable[[], bool]) -> None:
        self._address, self._has_address = address, has_address
        self.won: Session | None = None
        self.stands_by = False
        self.trouble: str | None = None
        self._session: Session | None = None
        self._shows_address, self._process = False, 0
        self._connected = self._answered = self._had_address = self._was_first = time.monotonic()
        self._ending = threading.Event()
        threading.Thread(target=self._stand, daemon=True).start()

    def close(self) -> None:
        self._ending.set()
        self._leave()

    @property
    def leads(self) -> bool:
        """After so long without an answer, the server has given the lock to another."""
        return bool(self.won) and time.monotonic() - self._answered < _SILENCE_SECONDS

    @property
    def has_lost_the_address(self) -> bool:
        if self._has_address():
            self._had_address = time.monotonic()
        return time.monotonic() - self._had_address > _ADDRESS_SECONDS

    def _stand(self) -> None:
        while not self._ending.is_set():
            try:
                self._beat()
                self.trouble, self._answered = None, time.monotonic()
            except StateError as error:
                # Our query may have come inside a failed transaction of the controller's, which it will roll back.
                if not (self.won and self.won.is_open):
                    self.stands_by, self.trouble = False, str(error)
                    self._leave()
            self._ending.wait(_BEAT_SECONDS)
        self._leave()

    def _beat(self) -> None:
        if not (session := self._session):
            session = self._session = Session(self._address, _SETTINGS, _PATIENCE_SECONDS)
            self._connected = time.monotonic()
        if (has_address := self._has_address()) != self._shows_address:
            action = "pg_advisory_lock_shared" if has_address else "pg_advisory_unlock_shared"
            session.run(f"SELECT {action}(%s, {DOMAIN})", HOLDING_THE_ADDRESS)
            self._shows_address = has_address
        # Nodes reach only the machine that has the address, so a controller there comes first.
        is_first = not session.run(_HOLDERS, HOLDING_THE_ADDRESS) or has_address
        if is_first:
            self._was_first = time.monotonic()
        if has_address:
            self._had_address = time.monotonic()
        if not self.won:
            # Another role's session is not ours to end.
            with suppress(StateError):
                session.run(_END_SILENT_LEADER, LEADING)
            is_first &= has_address or time.monotonic() - self._connected > _HEAD_START_SECONDS
            if is_first and session.run(f"SELECT pg_try_advisory_lock(%s, {DOMAIN})", LEADING)[0][0]:
                self.won, self._process = session, session.process
            # Our own last session may still have the lock, if the server has stalled.
            self.stands_by = not self.won and (self._process,) not in session.run(_HOLDERS, LEADING)
        elif time.monotonic() - self._was_first > _ADDRESS_SECONDS:
            self._leave()

    def _leave(self) -> None:
        session, self._session, self.won, self._shows_address = self._session, None, None, False
        if session:
            session.close()
