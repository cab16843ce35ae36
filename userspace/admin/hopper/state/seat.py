"""A controller's claim to lead a state."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hopper.state.place import State


class Seat(ABC):
    """Where `is_shared`, several controllers may have a claim, and the nodes' address follows the one that leads."""

    is_shared: bool

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def take(self) -> "State | None":
        """The state as only its leader can write to it, or None while we do not lead."""

    @abstractmethod
    def why_outdated(self) -> str | None:
        """Why what `take` last gave, and all that was read from it, must be given up."""

    @property
    @abstractmethod
    def leads(self) -> bool: ...

    @property
    @abstractmethod
    def trouble(self) -> str | None:
        """Why the state's server cannot be reached."""
