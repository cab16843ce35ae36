"""Errors and warnings that point at a line of the policy."""

from collections import Counter
from dataclasses import dataclass, field
from types import TracebackType
from typing import NamedTuple

from hopper.util.errors import HopperError

MAX_ERRORS = 25


class Limit(NamedTuple):
    """On a sum over the whole policy. A small file can stand for a great deal, through aliases and names."""

    most: int
    what: str
    advice: str


class Note(NamedTuple):
    file: str
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"


class PolicyError(HopperError):
    """Everything that was found wrong with a policy."""

    def __init__(self, notes: list[Note]) -> None:
        self.notes = sorted(notes)
        more = [f"stopped after {MAX_ERRORS} errors"] if len(notes) >= MAX_ERRORS else []
        super().__init__("\n".join([*map(str, self.notes), *more]))


class Problem(Exception):
    """One mistake. Raising it abandons the entry that it is in."""

    def __init__(self, line: int, message: str) -> None:
        self.line = line
        self.message = message


@dataclass
class Log:
    """Collects mistakes, so that one run reports many: `with log:` records a Problem and carries on."""

    file: str
    errors: list[Note] = field(default_factory=list)
    warnings: list[Note] = field(default_factory=list)
    _sums: Counter[Limit] = field(default_factory=Counter)

    def error(self, line: int, message: str) -> None:
        note = Note(self.file, line, message)
        if note not in self.errors:
            self.errors.append(note)
        if len(self.errors) >= MAX_ERRORS:
            self.stop_on_errors()

    def warn(self, line: int, message: str) -> None:
        self.warnings.append(Note(self.file, line, message))

    def count(self, line: int, amount: int, limit: Limit) -> None:
        self._sums[limit] += amount
        if self._sums[limit] > limit.most:
            self.error(line, f"by here the policy has more than {limit.most:,} {limit.what}; {limit.advice}")
            self.stop_on_errors()

    def stop_on_errors(self) -> None:
        if self.errors:
            raise PolicyError(self.errors)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        if isinstance(error, Problem):
            self.error(error.line, error.message)
        return isinstance(error, Problem)


def quote(value: str) -> str:
    """A value as a message shows it: escaped, and cut if it is long."""
    return repr(value if len(value) <= 60 else value[:57] + "...")
