"""The state object: all that commands and the controller know of the place where a domain is kept."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any

from hopper.domain import Domain
from hopper.state import backup, journal, reports
from hopper.state.board import Board
from hopper.state.reports import Reports, ReportWriter
from hopper.state.seat import Seat
from hopper.state.store import Store
from hopper.util import files


class State(ABC):
    """One domain's storage, leadership, log and backups. It holds nothing open, so threads can share it."""

    log_advice: str

    @abstractmethod
    def __str__(self) -> str:
        """Without any password."""

    @property
    def absolute(self) -> str:
        """A name that holds in any working directory."""
        return str(self)

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def connect(self, *, write: bool = False, create: bool = False) -> Store:
        """A connection that lasts, and so can tell when another has changed the state."""

    @abstractmethod
    def board(self) -> Board: ...

    @abstractmethod
    def claim(self, has_address: Callable[[], bool]) -> Seat:
        """`has_address` says whether nodes would reach a controller on this machine."""

    @abstractmethod
    def has_leader(self) -> bool: ...

    @abstractmethod
    def restoring(self, file: Path, passphrase: Callable[[], str]) -> AbstractContextManager[Store]:
        """A transaction on the backup's contents. Nothing else can use those before it has ended well."""

    @contextmanager
    def transaction(self, *, write: bool = False, create: bool = False) -> Iterator[Store]:
        with closing(self.connect(write=write, create=create)) as opened, opened.transaction(write):
            yield opened

    def read(self, node: str | None = None) -> Domain:
        with self.transaction() as opened:
            return opened.require(node)

    def outline(self) -> Domain:
        return self.read("")

    def reports(self, nodes: bool = True) -> Reports:
        with closing(self.board()) as board:
            return reports.read(board, nodes)

    def report_writer(self) -> ReportWriter:
        return ReportWriter(self.board())

    def now(self) -> float:
        """The time of day, without a jump that the controller still doubts."""
        clock = self.reports(nodes=False).clock
        return clock.believed.now() if clock else time.time()

    def policy_time(self, domain: Domain) -> float:
        """The time by which the policy in force is to be read. A clock that has gone back revives no flow."""
        return max(self.now(), domain.judged_at)

    def log(self) -> list[dict[str, Any]]:
        with self.transaction() as opened:
            return [{key: entry[key] for key in entry if key != "note"} for entry in opened.log()]

    def copy_log(self, output: Path) -> int:
        with self.transaction() as opened:
            lines = list(map(journal.line, opened.log()))
        files.write_secret(output, b"".join(lines))
        return len(lines)

    def back_up(self, output: Path, passphrase: str) -> Domain:
        with self.transaction() as opened:
            domain, image = opened.require(), opened.image()
        files.write_secret(output, backup.seal(image, passphrase))
        return domain
