"""Where the controller posts what it observes. A board holds no secret, and losing it loses no key."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping

# A row's key and its value. None removes the row.
Rows = Iterable[tuple[bytes, bytes | None]]


class Board(ABC):
    """Rows of several kinds. The name of a kind is one lower-case word."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def kinds(self) -> list[str]: ...

    @abstractmethod
    def read(self, kind: str) -> dict[bytes, bytes]:
        """Empty if there are none, or they are damaged."""

    @abstractmethod
    def write(self, changes: Mapping[str, Rows]) -> None:
        """All of them, by kind, or none and a HopperError."""
