"""Drops that nodes report, as lines for syslog and as a table for `hopper status`."""

import syslog
import time
from collections.abc import Callable
from dataclasses import replace

from hopper.bundle.layout import pack_flow
from hopper.channels import NONE, Run, difference, pack, with_every_port
from hopper.control.messages import Drop
from hopper.control.status import Sighting
from hopper.domain import Domain
from hopper.protocol import Flow, address_text

# Nodes report replays only of a flow that brings nothing else.
ALARMING = ("bad_tag", "replay")
MAX_SIGHTINGS = 1000
_LINES_A_SECOND = 20


class Alarms:
    def __init__(self, known: list[Sighting], say: Callable[[str, int], None]) -> None:
        # Apart, so that a flood of ordinary drops pushes no alarm out.
        self._tables: dict[bool, dict[tuple[str | bool, ...], Sighting]] = {False: {}, True: {}}
        for one in known:
            self._tables[one.alarm][_key(one)] = one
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
        seen = Sighting(node, drop.interface, drop.reason, flow, alarm, drop.packets, let_through=drop.let_through)
        self._count(replace(seen, packed=pack_flow(drop.flow).hex()) if drop.flow else seen)
        if alarm:
            place = f"{node} on {drop.interface}" if drop.interface else node
            fate = ", let through" * drop.let_through
            self._raise(f"{drop.reason} at {place}: {drop.packets} packets claiming {flow}{fate}", drop.packets, now)

    def add_bypass(self, node: str, now: float) -> None:
        self._count(Sighting(node, "", "bypass", "all flows", alarm=True))
        self._raise(f"bypass at {node}: it lets everything through until that ends", 1, now)

    def _count(self, new: Sighting) -> None:
        table, key = self._tables[new.alarm], _key(new)
        one = table[key] = table.pop(key, replace(new, packets=0, first=time.time()))
        one.packets, one.last, self.changed = one.packets + new.packets, time.time(), True
        if len(table) > MAX_SIGHTINGS:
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


def describe(domain: Domain, flow: Flow) -> str:
    def name(address: bytes) -> str:
        text, owner = address_text(address), domain.name_of(address)
        return f"{owner} ({text})" if owner else text

    return f"{name(flow.sender)} -> {name(flow.receiver)} {Run(flow.protocol, flow.flags, flow.port, flow.port)}"


def _is_granted(domain: Domain, flow: Flow) -> bool:
    asked = pack([Run(flow.protocol, 0, flow.port, flow.port)])
    return not difference(asked, with_every_port(domain.grants.get((flow.receiver, flow.sender), NONE)))
