"""Between what the controller knows in memory and its status file."""

import time
from collections.abc import Callable
from ipaddress import ip_address
from typing import Any

from hopper.control.alarms import Alarms
from hopper.control.fleet import Fleet
from hopper.control.historian import Historian
from hopper.control.joining.knocks import Knocks
from hopper.control.messages import Report, Share, Waking
from hopper.control.peer import Peer
from hopper.protocol import VERDICTS, address_text
from hopper.state import State
from hopper.state.reports import OUTDATED_KEY, Clock, Heard
from hopper.util.errors import HopperError

_INTERVAL = 1


class Publisher:
    def __init__(self, state: State, complain: Callable[[str], None]) -> None:
        self.before = state.reports()
        self._writer, self._complain = state.report_writer(), complain
        self._historian = Historian(state.board())
        self._next, self._reached = 0.0, 0
        self._awaited: dict[str, float] = {}
        self._stamp_ahead = 0.0

    def close(self) -> None:
        self._writer.close()
        self._historian.close()

    def recall(self, peer: Peer) -> None:
        """What an earlier run knew of a peer."""
        self._historian.recall(peer)
        if heard := self.before.heard.pop(peer.line.installation.identifier, None):
            peer.excused, peer.last_contact = heard.excused, heard.last_contact
            peer.sleeps = heard.sleeps
            if heard.tells_sleep and heard.last_contact is not None:
                left = min(heard.last_contact - time.time(), 0) + heard.awake_seconds
                peer.listens_until, peer.is_promised = time.monotonic() + left, left > 0
            peer.address = ip_address(heard.address).packed if heard.address else None
            peer.report = Report(
                serial=heard.serial,
                trial=heard.trial,
                data=Share(tuple(heard.epochs), heard.sending),
                control=Share(tuple(heard.control_epochs)),
                counters=tuple(heard.counters.get(verdict, 0) for verdict in VERDICTS),
                problem=heard.problem,
                bypassed=heard.bypassed,
                open=heard.open,
                bpf=heard.bpf,
                would_drop=tuple(heard.would_drop.get(verdict, 0) for verdict in VERDICTS),
                waking=Waking(heard.sleeps, heard.awake_seconds) if heard.tells_sleep else None,
            )

    def note_awaited(self, awaited: dict[str, float], stamp_ahead: float) -> None:
        """The sleepers that the control keys wait for, with times that are `stamp_ahead` behind our stamps."""
        self._awaited, self._stamp_ahead = awaited, stamp_ahead

    def publish(
        self,
        fleet: Fleet,
        alarms: Alarms,
        knocks: Knocks,
        dropped: dict[str, int],
        reached: int,
        clock: Clock,
        now: float,
    ) -> None:
        """A full disk costs the status, and not the service."""
        self._historian.work(fleet, clock.believed.now())
        if now < self._next and reached == self._reached:
            return
        self._next, self._reached = now + _INTERVAL, reached
        facts: dict[str, Any] = {"reached": reached, "dropped": dropped, "clock": clock}
        facts["awaited"] = {node: until + self._stamp_ahead for node, until in self._awaited.items()}
        if alarms.changed:
            facts["sightings"] = alarms.sightings()
        if knocks.changed:
            facts["knocks"] = list(knocks.by_key.values())
        try:
            self._writer.write(((peer.line.installation.identifier, _heard(peer)) for peer in fleet.touched), facts)
            self._historian.write(fleet)
        except HopperError as error:
            return self._complain(str(error))
        fleet.touched.clear()
        alarms.changed = knocks.changed = False


def _heard(peer: Peer) -> Heard:
    report = peer.report or Report()
    return Heard(
        last_contact=peer.last_contact,
        serial=report.serial,
        epochs=list(report.data.epochs),
        sending=report.data.sending,
        control_epochs=list(report.control.epochs),
        trial=report.trial,
        counters=_by_verdict(report.counters),
        problem=OUTDATED_KEY if peer.line.outdated_hello else report.problem,
        excused=peer.excused,
        bypassed=report.bypassed,
        open=report.open,
        bpf=report.bpf,
        would_drop=_by_verdict(report.would_drop),
        address=address_text(peer.address) if peer.address else None,
        sleeps=peer.sleeps,
        tells_sleep=peer.is_sleeper,
        awake_seconds=report.waking.awake_seconds if report.waking and peer.is_sleeper else 0,
    )


def _by_verdict(counters: tuple[int, ...]) -> dict[str, int]:
    return {verdict: count for verdict, count in zip(VERDICTS, counters, strict=False) if count}
