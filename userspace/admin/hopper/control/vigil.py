"""Keeps the old control keys in force for the nodes that sleep through a change of them."""

import math

from hopper.control.fleet import Fleet
from hopper.domain import Domain
from hopper.state.reports import REPORT_SECONDS


class Vigil:
    """Each sleeper gets one whole sleep and `patience`, from when we first saw the switch or were last cut off.

    So an outage of ours costs it nothing, and nothing that it says makes the wait longer than the policy allows.
    """

    def __init__(self, fleet: Fleet) -> None:
        self.awaited: dict[str, float] = {}  # by node, until when on the monotonic clock
        self._fleet = fleet
        self._epoch, self._since, self._next_look = 0, 0.0, -math.inf

    def look(self, domain: Domain, now: float) -> None:
        if not domain.control.retires_next:
            self.awaited, self._epoch = {}, 0
            return
        if self._epoch != domain.control.sending:
            self._epoch, self._since, self._next_look = domain.control.sending, now, now
        # The wait lasts for hours, and there may be thousands.
        if now < self._next_look:
            return
        if now > self._fleet.last_heard + 3 * REPORT_SECONDS and self._some_stay_awake():
            self._since = now
        self._next_look, start = now + 1, self._since + domain.require_controller().patience
        self.awaited = {
            peer.node: start + peer.sleeps
            for peer in self._fleet.may_sleep
            if now < start + peer.sleeps and not (peer.report and self._epoch in peer.report.control.epochs)
        }

    def _some_stay_awake(self) -> bool:
        return any(peer.line.installation.generation and not peer.sleeps for peer in self._fleet.peers.values())
