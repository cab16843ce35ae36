"""Drops that nodes report, as lines for syslog and as a table for `hopper status`."""

import ipaddress
import syslog
import time
from collections.abc import Callable

from hopper.channels import NONE, Run, difference, pack, with_every_port
from hopper.control.messages import Drop
from hopper.control.status import Sighting
from hopper.domain import Domain
from hopper.protocol import Flow

# Nodes report replays only of a flow that brings nothing else.
ALARMING = ("bad_tag", "replay")
MAX_SIGHTINGS = 1000
_LINES_A_SECOND = 20


class Alarms:
    def __init__(self, known: list[Sighting], say: Callable[[str, int], None]) -> None:
        # Apart, so that a flood of ordinary drops pushes no alarm out.
        self._tables: dict[bool, dict[tuple[str, ...], Sighting]] = {False: {}, True: {}}
        for one in known:
            self._tables[one.alarm][one.node, one.interface, one.reason, one.flow] = one
        self.changed = False
        self._say = say
        self._second, self._lines, self._unsaid = 0, 0, 0

    def sightings(self) -> list[Sighting]:
        return [one for table in self._tables.values() for one in table.values()]

    def add(self, domain: Domain, node: str, drop: Drop, now: float) -> None:
        # A node that asks for a flow which the policy has is only waiting for its bundle.
        if drop.reason == "no_flow" and drop.flow and _is_granted(domain, drop.flow):
            return
        flow, alarm = describe(domain, drop.flow) if drop.flow else "other flows", drop.reason in ALARMING
        table, key = self._tables[alarm], (node, drop.interface, drop.reason, flow)
        one = table[key] = table.pop(key, Sighting(*key, alarm=alarm, first=time.time()))
        one.packets, one.last, self.changed = one.packets + drop.packets, time.time(), True
        if len(table) > MAX_SIGHTINGS:
            del table[next(iter(table))]
        if not alarm:
            return
        self.flush(now)
        self._lines += 1
        if self._lines > _LINES_A_SECOND:
            self._unsaid += drop.packets
        else:
            place = f"{node} on {drop.interface}" if drop.interface else node
            self._say(f"alarm: {drop.reason} at {place}: {drop.packets} packets claiming {flow}", syslog.LOG_ALERT)

    def flush(self, now: float) -> None:
        if int(now) != self._second:
            if self._unsaid:
                self._say(f"alarm: {self._unsaid} more packets; see 'hopper status'", syslog.LOG_ALERT)
            self._second, self._lines, self._unsaid = int(now), 0, 0


def describe(domain: Domain, flow: Flow) -> str:
    def name(address: bytes) -> str:
        text = address.hex(":") if len(address) == 6 else str(ipaddress.ip_address(address))
        return f"{domain.owners[address]} ({text})" if address in domain.owners else text

    return f"{name(flow.sender)} -> {name(flow.receiver)} {Run(flow.protocol, flow.flags, flow.port, flow.port)}"


def _is_granted(domain: Domain, flow: Flow) -> bool:
    asked = pack([Run(flow.protocol, 0, flow.port, flow.port)])
    return not difference(asked, with_every_port(domain.grants.get((flow.receiver, flow.sender), NONE)))
