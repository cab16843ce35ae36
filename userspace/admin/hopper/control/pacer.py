"""Tells when the stages may take their next step."""

from hopper.control.fleet import Fleet
from hopper.domain import Domain
from hopper.domain.staging import awaited


class Pacer:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._domain: Domain | None = None
        self._awaited: set[str] = set()
        self._blocker: str | None = None

    def is_ready(self, domain: Domain) -> bool:
        """Beyond the ordinary barrier, raising waits for each node concerned, with no limit."""
        if self._fleet.lagging:
            return False
        if domain is not self._domain:
            self._domain, self._awaited, self._blocker = domain, awaited(domain), None
        # The wait can last for days, so while the same node holds it up the others are not looked at.
        if self._blocker is None or self._fleet.node_is_current(self._blocker):
            self._blocker = next((node for node in self._awaited if not self._fleet.node_is_current(node)), None)
        return self._blocker is None
