"""A PostgreSQL server of our own: Debian's programs, on a new cluster in a temporary folder."""

import contextlib
import itertools
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psycopg

from lab.machine import Node, wait_until

PROGRAMS = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
_USER = "postgres"


class Postgres:
    """It listens on a socket in its folder, and only inside a node on an address too."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._names = folder, itertools.count()
        self._process: subprocess.Popen[bytes] | None = None
        if not os.geteuid():
            shutil.chown(folder, _USER)
        arguments = self._program("initdb", "-D", f"{folder}/data", "-U", "hopper", "-A", "trust", "-N", "--no-locale")
        subprocess.run([*arguments, "-E", "UTF8"], check=True, cwd=folder, stdout=subprocess.DEVNULL)
        with open(folder / "data/pg_hba.conf", "a") as file:
            print("host all all all trust", file=file)

    def start(self) -> None:
        self._process = subprocess.Popen(self._server(""), cwd=self._folder, stderr=subprocess.DEVNULL)
        self._await_start()

    def start_in(self, node: Node, address: str) -> int:
        """It ends with the node. Returns its process."""
        pid = node.start(shlex.join(["env", "-C", str(self._folder), *self._server(address)]))
        self._await_start()
        return pid

    def stop(self) -> None:
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()

    def create(self) -> str:
        """The name of a new schema, which serves as a database does and is far quicker to make."""
        self.ask("public", f"CREATE SCHEMA {(name := f'hopper{next(self._names)}')}")
        return name

    def url(self, schema: str, address: str | None = None) -> str:
        host = address or str(self._folder).replace("/", "%2F")
        return f"postgresql://hopper@{host}/postgres?options=-csearch_path%3D{schema}"

    def ask(self, schema: str, query: str, *parameters: object) -> list[Any]:
        with psycopg.connect(self.url(schema), autocommit=True) as connection:
            cursor = connection.execute(query.encode(), parameters or None)
            return cursor.fetchall() if cursor.description else []

    def dump(self, schema: str) -> bytes:
        return subprocess.check_output(
            [f"{PROGRAMS}/pg_dump", "--clean", "--if-exists", "-n", schema, self.url(schema)]
        )

    def load(self, schema: str, dump: bytes) -> None:
        command = [f"{PROGRAMS}/psql", "-q1", "-v", "ON_ERROR_STOP=1", "-f", "-", self.url(schema)]
        subprocess.run(command, input=dump, check=True, stdout=subprocess.DEVNULL)

    def _server(self, address: str) -> list[str]:
        options = ["-D", f"{self._folder}/data", "-k", str(self._folder), "-h", address]
        return self._program("postgres", *options)

    def _program(self, name: str, *arguments: str) -> list[str]:
        """It refuses to run as root."""
        as_user = [] if os.geteuid() else ["setpriv", "--reuid", _USER, "--regid", _USER, "--clear-groups"]
        return [*as_user, f"{PROGRAMS}/{name}", *arguments]

    def _await_start(self) -> None:
        def answers() -> bool:
            with contextlib.suppress(psycopg.OperationalError):
                return bool(self.ask("public", "SELECT 1"))
            return False

        if not wait_until(answers, 60):
            raise RuntimeError("PostgreSQL did not start")


@contextlib.contextmanager
def cluster(durable: bool = False) -> Iterator[Postgres]:
    """Unless it is `durable`, it lies in memory."""
    with tempfile.TemporaryDirectory(prefix="hopper-pg-", dir=None if durable else "/dev/shm") as folder:
        server = Postgres(Path(folder))
        try:
            yield server
        finally:
            server.stop()
