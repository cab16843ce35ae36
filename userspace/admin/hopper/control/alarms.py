"""Drops that nodes report, as lines for syslog and as a table for `hopper status`."""

import syslog
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from hopper.bundle.layout import pack_flow
from hopper.control.messages import REPAIRED, Drop
from hopper.domain import Domain
from hopper.protocol import TCP, UDP, Flow, address_text
from hopper.state.reports import Sighting
from hopper.state.samples import may_be_masqueraded, traffic_text
from hopper.traffic.drafting.known import is_fixed

# Nodes report replays only of a flow that brings nothing else.
ALARMING = ("bad_tag", "bad_seal", "replay")
MAX_SIGHTINGS = 1000
# Below `enforce`, every flow of the plant is reported from each node on its way, and `learn` needs them.
MAX_LET_THROUGH = 4000
_PORTS_A_PAIR = 16
_LINES_A_SECOND = 20

_Table = dict[tuple[str | bool, ...], Sighting]


class Alarms:
    def __init__(
        self, known: list[Sighting], say: Callable[[str, int], None], stamp: Callable[[], float] = time.time
    ) -> None:
        # Apart, so that a flood of ordinary drops pushes out no alarm, and nothing that was observed.
        self._drops: _Table = {}
        self._alarms: _Table = {}
        self._let_through: _Table = {}
        for one in known:
            self._table_of(one)[_key(one)] = one
        self.changed = True
        self._say, self._stamp = say, stamp
        self._second, self._lines, self._unsaid = 0, 0, 0

    def sightings(self) -> list[Sighting]:
        return [one for table in (self._drops, self._let_through, self._alarms) for one in table.values()]

    def add(self, domain: Domain, node: str, drop: Drop, now: float) -> None:
        if drop.reason == REPAIRED:
            self._add_repair(node, drop, now)
            return
        # A node that asks for a flow which the policy has is only waiting for its bundle.
        is_waiting = drop.reason == "no_flow" and drop.flow and domain.permits(drop.flow)
        if is_waiting and not (drop.flow and may_be_masqueraded(domain, node, drop.flow)):
            return
        flow = _describe(domain, drop.flow, drop.reason) if drop.flow else "other flows"
        alarm = drop.reason in ALARMING
        seen = Sighting(node, drop.interface, drop.reason, flow, alarm, drop.packets, let_through=drop.let_through)
        self._count(replace(seen, packed=pack_flow(drop.flow).hex()) if drop.flow else seen)
        if len(self._let_through) > MAX_LET_THROUGH:
            self._forget_noise(domain)
        if alarm:
            place = f"{node} on {drop.interface}" if drop.interface else node
            fate = ", let through" * drop.let_through
            self._raise(f"{drop.reason} at {place}: {drop.packets} packets claiming {flow}{fate}", drop.packets, now)

    def add_bypass(self, node: str, now: float) -> None:
        self._count(Sighting(node, "", "bypass", "all flows", alarm=True))
        self._raise(f"bypass at {node}: it lets everything through until that ends", 1, now)

    def add_opening(self, node: str, problem: str, now: float) -> None:
        self._count(Sighting(node, "", "open", "all flows", alarm=True))
        self._raise(f"open at {node}: {problem}", 1, now)

    def add_event(self, place: str, reason: str, what: str, outcome: str, now: float) -> None:
        """One that concerns no packet."""
        self._count(Sighting(place, "", reason, what, alarm=True))
        self._raise(f"{reason} at {place}: {what}; {outcome}", 1, now)

    def _add_repair(self, node: str, drop: Drop, now: float) -> None:
        self._count(Sighting(node, drop.interface, REPAIRED, "all flows", alarm=True))
        place = f"{node} on {drop.interface}" if drop.interface else node
        self._raise(f"repaired at {place}: another program changed HOPPER's set-up; see that node's log", 1, now)

    def _table_of(self, one: Sighting) -> _Table:
        return self._alarms if one.alarm else self._let_through if one.let_through else self._drops

    def _forget_noise(self, domain: Domain) -> None:
        """Makes room for a tenth more. A network's further clients go first, then scans and clients' ports.

        After those go the flows that the policy has.
        """
        flows = {key: flow for key, one in self._let_through.items() if (flow := one.claimed())}
        ports = Counter((key[:3], flow[:2]) for key, flow in flows.items())
        by_use = sorted(flows, key=lambda key: self._let_through[key].packets)
        busiest = {(key[:3], *map(domain.networks.key_of, flows[key][:2]), flows[key][2:]): key for key in by_use}
        samples = set(busiest.values())

        def worth(key: tuple[str | bool, ...]) -> tuple[int, ...]:
            if key not in samples:
                return ()
            flow = flows[key]
            is_fixed_port = flow.protocol not in (TCP, UDP) or is_fixed(flow.protocol, flow.port)
            is_crowded = ports[key[:3], flow[:2]] > _PORTS_A_PAIR and (
                not is_fixed_port or self._let_through[key].packets < 10
            )
            is_ours = bool(domain.name_of(flow.sender) and domain.name_of(flow.receiver))
            return not is_crowded, not domain.permits(flow), is_ours, is_fixed_port, self._let_through[key].packets

        for key in sorted(self._let_through, key=worth)[: MAX_LET_THROUGH // 10]:
            del self._let_through[key]

    def _count(self, new: Sighting) -> None:
        table, key = self._table_of(new), _key(new)
        one = table[key] = table.pop(key, replace(new, packets=0, first=self._stamp()))
        one.packets, one.last, self.changed = one.packets + new.packets, self._stamp(), True
        if len(table) > MAX_SIGHTINGS and table is not self._let_through:
            del table[next(iter(table))]

    def _raise(self, text: str, packets: int, now: float) -> None:
        self.flush(now)
        self._lines += 1
        if self._lines > _LINES_A_SECOND:
            self._unsaid += packets
        else:
            self._say(f"alarm: {text}", syslog.LOG_ALERT)

    def flush(self, now: float) -> None:
        if int(now) != self._second:
            if self._unsaid:
                self._say(f"alarm: {self._unsaid} more packets; see 'hopper status'", syslog.LOG_ALERT)
            self._second, self._lines, self._unsaid = int(now), 0, 0


def _key(one: Sighting) -> tuple[str | bool, ...]:
    return one.node, one.interface, one.reason, one.flow, one.let_through


def _describe(domain: Domain, flow: Flow, reason: str) -> str:
    def name(address: bytes) -> str:
        text, owner = address_text(address), domain.name_of(address)
        return f"{owner} ({text})" if owner else text

    return f"{name(flow.sender)} -> {name(flow.receiver)} {traffic_text(flow, reason)}"
