"""The two kinds of state, for commands that run in processes of their own."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from lab import postgres

KINDS = "SQLite", "PostgreSQL"


class Place:
    """A directory, or with a `server` a schema there. `folder` is for other files too."""

    def __init__(self, folder: Path, server: postgres.Postgres | None) -> None:
        self.folder, self._server = folder, server
        self.key = folder / "state.key"
        self.empty()

    def empty(self) -> None:
        shutil.rmtree(self.folder / "state", ignore_errors=True)
        self.name = self._server.url(self._server.create()) if self._server else str(self.folder / "state")

    def command(self, *arguments: object) -> list[str]:
        return ["env", f"HOPPER_STATE_KEY={self.key}", "hopper", *map(str, arguments), "--state", self.name]


@contextlib.contextmanager
def place(kind: str) -> Iterator[Place]:
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(postgres.cluster(durable=True)) if kind == "PostgreSQL" else None
        if server:
            server.start()
        yield Place(Path(stack.enter_context(tempfile.TemporaryDirectory())), server)
