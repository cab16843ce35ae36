"""Where a line of a policy is.

A `line` in this package is one number for the whole policy. Each included file has a range of its own, and so have the
timed grants, so the main file's lines are themselves.
"""

import os
from dataclasses import dataclass, field
from typing import NamedTuple

# More than any file has lines.
_RANGE = 10**8
_GRANTS = 10**14
# Lines that are only being tried out.
PROPOSED = _GRANTS - _RANGE


class Place(NamedTuple):
    """A timed grant has no file and no line, but its number."""

    file: str
    line: int
    grant: int = 0

    def __str__(self) -> str:
        return f"grant {self.grant}" if self.grant else f"{self.file}:{self.line}"


def line_of_grant(number: int) -> int:
    return _GRANTS + number


@dataclass
class Places:
    """`file` is what the main file is called, and `included` has the others' paths from its directory."""

    file: str
    included: list[str] = field(default_factory=list)

    def add(self, name: str) -> int:
        """Returns what is to be added to the numbers of that file's lines."""
        self.included.append(name)
        return _RANGE * len(self.included)

    def of(self, line: int) -> Place:
        if line >= _GRANTS:
            return Place("", 0, line - _GRANTS)
        index, number = divmod(line - PROPOSED if line >= PROPOSED else line, _RANGE)
        return Place(self.path(self.included[index - 1]) if index else self.file, number)

    def path(self, name: str) -> str:
        return os.path.join(os.path.dirname(self.file), name)

    def refer(self, line: int) -> str:
        """For use in a sentence. It names the file only if there are several."""
        if PROPOSED <= line < _GRANTS:
            return "the new line"
        place = self.of(line)
        return str(place) if place.grant else f"line {place.line}" + f" of {place.file}" * bool(self.included)

    def flow(self, line: int) -> str:
        return self.refer(line) if line >= _GRANTS else f"the flow on {self.refer(line)}"
