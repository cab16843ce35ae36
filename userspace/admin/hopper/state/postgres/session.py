"""One connection to the server, with its failures in an operator's words."""

import socket
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from hopper.state.store import BusyError, StateError, UnavailableError

# The first half of each advisory lock's key. The second goes by a name, since a dump that is loaded changes OIDs.
WRITING, LEADING, HOLDING_THE_ADDRESS = (int.from_bytes(name) for name in (b"HOPw", b"HOPl", b"HOPa"))
DOMAIN = "hashtext(current_schema())"

# The URL can override these. A replica would grant the leader's lock a second time.
_DEFAULTS = {
    "connect_timeout": "3",
    "target_session_attrs": "read-write",
    "application_name": "hopper",
    "client_encoding": "utf8",
}
# Either end notices within seconds that the other is cut off, and the server ends a command that was left suspended.
_KEEPALIVES = {"keepalives_idle": "2", "keepalives_interval": "1", "keepalives_count": "3"}
_SETTINGS = {f"tcp_{name}": value for name, value in _KEEPALIVES.items()} | {
    "tcp_user_timeout": "10s",
    "idle_in_transaction_session_timeout": "10min",
    "idle_session_timeout": "0",
    "lock_timeout": "60s",
    "statement_timeout": "0",
    # A crash must not undo a serial that is already in a bundle.
    "synchronous_commit": "on",
}
_OLDEST_SERVER = 14
# What no waiting mends. A connection that fails has no code, but only the server's words.
_REFUSALS = ("authentication failed", "no password supplied", "does not exist", "pg_hba.conf", "permission denied")


class Address:
    """A URL. Its text has no password."""

    def __init__(self, url: str) -> None:
        try:
            given = {name: str(value) for name, value in conninfo_to_dict(url).items()}
        except (psycopg.Error, UnicodeError):
            given = {"host": "@"}
        # An @ or / in a password leaves a part of it in another field, which messages would show.
        if "@" in given.get("host", "") + given.get("dbname", "") or given.get("port", "").strip("0123456789,"):
            raise StateError(
                "the PostgreSQL URL cannot be read; write it like postgresql://USER@HOST:5432/DATABASE, "
                "and keep the password in ~/.pgpass or in the file that PGPASSFILE names"
            )
        self.parameters: dict[str, Any] = _DEFAULTS | _KEEPALIVES | {"tcp_user_timeout": "10000"} | given
        user, port = (f"{given['user']}@" if "user" in given else ""), (f":{given['port']}" if "port" in given else "")
        host, service = quote(given.get("host", ""), ",:"), f"?service={given['service']}" if "service" in given else ""
        self._text = f"postgresql://{user}{host}{port}/{given.get('dbname', '')}{service}"

    def __str__(self) -> str:
        return self._text


class Session:
    """Threads may share it. One that has waited `patience` seconds for another's query cuts the connection."""

    def __init__(self, address: Address, settings: dict[str, str] | None = None, patience: float = -1) -> None:
        self.address, self._patience, self._turn = address, patience, threading.Lock()
        try:
            self._connection = psycopg.connect(autocommit=True, prepare_threshold=None, **address.parameters)
        except psycopg.Error as error:
            cause = _first_line(error)
            if not isinstance(error, psycopg.OperationalError) or any(words in cause for words in _REFUSALS):
                raise StateError(f"{address}: {cause}; check the URL, the password and the server's set-up") from None
            raise UnavailableError(f"{address}: the database cannot be reached ({cause})") from None
        self.process = self._connection.info.backend_pid
        self._socket = socket.fromfd(self._connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM)
        try:
            if (version := self._connection.info.server_version // 10000) < _OLDEST_SERVER:
                raise StateError(f"{address}: it is PostgreSQL {version}, and hopper needs {_OLDEST_SERVER} or later")
            settings = _SETTINGS | (settings or {})
            query = "SELECT set_config(name, value, false) FROM unnest(%s::text[], %s::text[]) AS given (name, value)"
            self.run(query, list(settings), list(settings.values()))
        except StateError:
            self.close()
            raise

    @property
    def is_open(self) -> bool:
        return not self._connection.closed

    def close(self) -> None:
        self._cut()
        with self._turn:
            self._connection.close()
            self._socket.close()

    def run(self, query: str, *parameters: object) -> Sequence[Any]:
        """The rows, if it has any."""
        if not self._turn.acquire(timeout=self._patience):
            self._cut()
            raise UnavailableError(f"{self.address}: the database does not answer")
        try:
            cursor = self._connection.execute(query.encode(), parameters or None, binary=bool(parameters))
            # Another thread's query may have failed inside the transaction, which no error tells of here.
            if query == "COMMIT" and cursor.statusmessage != query:
                raise errors.InFailedSqlTransaction("the transaction was rolled back")
            return cursor.fetchall() if cursor.description else ()
        except psycopg.Error as error:
            raise self._translated(error) from None
        finally:
            self._turn.release()

    def roll_back(self) -> None:
        with suppress(UnavailableError):
            self.run("ROLLBACK")

    def _cut(self) -> None:
        """Wakes a thread that waits for the server, by saying no more and hearing no more."""
        if self._turn.locked():
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def _translated(self, error: psycopg.Error) -> StateError:
        cause = _first_line(error)
        if isinstance(error, errors.LockNotAvailable):
            return BusyError(f"{self.address}: another command is using it; try again when that has finished")
        if not self.is_open:
            return UnavailableError(f"{self.address}: the database cannot be reached ({cause})")
        if isinstance(error, psycopg.OperationalError | errors.ReadOnlySqlTransaction | errors.InFailedSqlTransaction):
            return UnavailableError(f"{self.address}: {cause}; see the server's log")
        if isinstance(error, errors.InsufficientPrivilege | errors.InvalidSchemaName):
            return StateError(f"{self.address}: {cause}; connect as the role that owns the database")
        return tampered(self.address, cause)


def tampered(address: Address, cause: object) -> StateError:
    return StateError(
        f"{address}: the database is damaged or was tampered with ({cause}); restore a backup into an empty one"
    )


def _first_line(error: psycopg.Error) -> str:
    return " ".join(str(error).partition("\n")[0].split())
