"""Which parts of which rules the packets of captures use."""

import struct
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from hopper.audit import bits
from hopper.policy import channels
from hopper.policy.model import Host, Rule
from hopper.policy.services import ANY_PORT_REPLY, SAME_PORT_REPLY, Service, openings
from hopper.protocol import (
    ANY_PORT,
    DATA_EPOCHS,
    ENCRYPTED,
    ETHER_TYPE,
    ETHERNET,
    FRAGMENT,
    HEADER_SIZE,
    ICMP,
    ICMPV6,
    IP_PROTOCOL,
    REPLY,
    TCP,
    UDP,
)
from hopper.traffic.capture import ETHERNET as ETHERNET_LINK
from hopper.traffic.capture import Capture, Record

_IPV4, _IPV6, _VLAN_TYPES, _FIRST_TYPE = 0x0800, 0x86DD, (0x8100, 0x88A8), 0x0600
_IPV6_OPTIONS = (0, 43, 60)
_SYN, _ACK = 0x02, 0x10


class Packet(NamedTuple):
    """`port` is what it is for if it is a request, and `reply_port` if it is a reply. None rules that reading out."""

    sender: bytes
    receiver: bytes
    protocol: int
    port: int | None
    reply_port: int | None


class Span(NamedTuple):
    """What one capture held. `matched` packets are permitted by some rule."""

    packets: int
    matched: int
    first: float
    last: float


class Usage:
    """For each rule, by its place, the services, senders and receivers that were used."""

    def __init__(self, rules: dict[int, Rule]) -> None:
        self._rules = rules
        self.services: dict[int, set[Service]] = {at: set() for at in rules}
        self.senders: dict[int, set[str]] = {at: set() for at in rules}
        self.receivers: dict[int, set[str]] = {at: set() for at in rules}
        self.seen: set[str] = set()
        self._names: dict[bytes, str] = {}
        self._from, self._to, self._heard_by = (
            self._index((at, getattr(rule, side)) for at, rule in rules.items())
            for side in ("senders", "receivers", "listeners")
        )
        # A connection's packets look alike, and the bound keeps a capture of any size in little memory.
        self._note = lru_cache(1 << 16)(self._match)

    def read(self, capture: Capture) -> Span:
        matched, first, last = 0, 0, 0
        for record in capture:
            first, last = min(first or record.nanoseconds, record.nanoseconds), max(last, record.nanoseconds)
            matched += any([self._note(packet) for packet in _readings(record)])  # noqa: C419
        return Span(capture.packets, matched, first / 1e9, last / 1e9)

    def _index(self, sides: Iterable[tuple[int, tuple[Host, ...]]]) -> dict[bytes, int]:
        found: dict[bytes, int] = {}
        for at, hosts in sides:
            for host in hosts:
                for address in host.addresses:
                    found[address] = found.get(address, 0) | 1 << at
                    self._names[address] = host.name
        return found

    def _match(self, packet: Packet) -> bool:
        sender, receiver = self._names.get(packet.sender), self._names.get(packet.receiver)
        self.seen.update(filter(None, (sender, receiver)))
        if not sender or not receiver or sender == receiver:
            return False
        matched = False
        for at in bits.members(self._from.get(packet.sender, 0) & self._to.get(packet.receiver, 0)):
            if used := [one for one in self._rules[at].services if _covers(one, packet.protocol, packet.port)]:
                matched = self._use(at, used, sender, receiver)
        # A mirror port may show one direction only.
        for at in bits.members(self._from.get(packet.receiver, 0) & self._heard_by.get(packet.sender, 0)):
            rule = self._rules[at]
            if used := [one for one in rule.services if _answers(one, rule.reply, packet)]:
                matched = self._use(at, used, receiver, sender)
        return matched

    def _use(self, at: int, services: list[Service], sender: str, receiver: str) -> bool:
        self.services[at].update(services)
        self.senders[at].add(sender)
        self.receivers[at].add(receiver)
        return True


def _covers(run: Service, protocol: int, port: int | None) -> bool:
    return run.protocol == protocol and port is not None and bool(run.flags & ANY_PORT or run.first <= port <= run.last)


def _answers(service: Service, reply: str, packet: Packet) -> bool:
    # An answer from any port does not say which service it is of.
    exact = SAME_PORT_REPLY if reply == ANY_PORT_REPLY else reply
    opening = openings((service,), exact).get(len(packet.sender))
    back = channels.runs(opening.back) if opening else []
    return any(_covers(run, packet.protocol, packet.reply_port) for run in back)


def _readings(record: Record) -> list[Packet]:
    """The frame in Ethernet mode and as IP. Unlike hopper.frames, this takes frames that the capture has cut short."""
    frame, at, found = record.frame, 14, []
    try:
        while (kind := int.from_bytes(frame[at - 2 : at])) in _VLAN_TYPES:
            at += 4
        if record.link == ETHERNET_LINK and len(frame) >= at:
            port = kind if kind >= _FIRST_TYPE else 0
            if kind == ETHER_TYPE:
                (port,) = struct.unpack_from(">H", frame, at + 4)
            found.append(Packet(frame[6:12], frame[:6], ETHERNET, port, port))
        if kind in (_IPV4, _IPV6) and (packet := _ip(frame, at, kind)):
            found.append(packet)
    except (IndexError, struct.error):
        pass
    return found


def _ip(frame: bytes, at: int, kind: int) -> Packet | None:
    if kind == _IPV4:
        first, offset, protocol, sender, receiver = struct.unpack_from(">B5xHxB2x4s4s", frame, at)
        at, later = at + 4 * (first & 0xF), offset & 0x1FFF
    else:
        protocol, sender, receiver = struct.unpack_from(">6xBx16s16s", frame, at)
        at, later = at + 40, 0
        while protocol in _IPV6_OPTIONS:
            protocol, at = frame[at], at + 8 * (frame[at + 1] + 1)
    flags, claimed = None, 0
    if protocol == IP_PROTOCOL and not later:
        if frame[at + 1] >= DATA_EPOCHS:
            return None
        (claimed,) = struct.unpack_from(">H", frame, at + 4)
        flags, protocol, at = frame[at], frame[at + 2], at + HEADER_SIZE + frame[at + 3]
    if protocol == FRAGMENT and not later:
        protocol, later, at = frame[at], int.from_bytes(frame[at + 2 : at + 4]) >> 3, at + 8
    if later or protocol == ETHERNET:
        return None
    if flags and flags & ENCRYPTED:
        # Only the header's port is readable. With ANY_PORT that is 0, which only a service for any port covers.
        is_reply, has_ports = flags & REPLY, protocol in (TCP, UDP)
        return Packet(
            sender, receiver, protocol, None if is_reply else claimed, claimed if is_reply or not has_ports else None
        )
    if protocol not in (TCP, UDP):
        port = frame[at] if protocol in (ICMP, ICMPV6) else 0
        return Packet(sender, receiver, protocol, port, port)
    source, destination = struct.unpack_from(">HH", frame, at)
    request = reply = True
    if flags is not None:
        request, reply = not flags & REPLY, bool(flags & REPLY)
    elif protocol == TCP and (control := int.from_bytes(frame[at + 13 : at + 14])) & _SYN:
        request, reply = not control & _ACK, bool(control & _ACK)
    return Packet(sender, receiver, protocol, destination if request else None, source if reply else None)
