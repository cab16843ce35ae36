"""Errors and warnings that point at a line of the policy."""

from collections import Counter
from types import TracebackType
from typing import NamedTuple

from hopper.policy.places import Places
from hopper.util.errors import HopperError

MAX_ERRORS = 25


class Limit(NamedTuple):
    """On a sum over the whole policy. A small file can stand for a great deal, through aliases and names."""

    most: int
    what: str
    advice: str


class Note(NamedTuple):
    """`line` counts within `file`. A timed grant has its name in place of the file, and the line 0."""

    file: str
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    @staticmethod
    def at(places: Places, line: int, message: str) -> "Note":
        place = places.of(line)
        return Note(place.file or str(place), place.line, message)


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


class Log:
    """Collects mistakes, so that one run reports many: `with log:` records a Problem and carries on.

    A `lenient` one keeps nothing, for parts of a policy that was found valid as a whole.
    """

    def __init__(self, file: str, places: Places | None = None, lenient: bool = False) -> None:
        self.file, self.places, self._lenient = file, places or Places(file), lenient
        self.errors: list[Note] = []
        self.warnings: list[Note] = []
        self.values = 0  # in the files that have been read
        self._sums: Counter[Limit] = Counter()

    def error(self, line: int, message: str) -> None:
        if self._lenient:
            return
        note = Note.at(self.places, line, message)
        if note not in self.errors:
            self.errors.append(note)
        if len(self.errors) >= MAX_ERRORS:
            self.stop_on_errors()

    def warn(self, line: int, message: str) -> None:
        if not self._lenient:
            self.warnings.append(Note.at(self.places, line, message))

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
