"""Which parts of which rules the packets of captures use."""

import math
import struct
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from hopper.audit.plant import Plant
from hopper.packets import headers
from hopper.policy import channels
from hopper.policy.model import Host
from hopper.policy.rules import address_pairs
from hopper.policy.services import ANY_PORT_REPLY, SAME_PORT_REPLY, Service, openings
from hopper.protocol import ANY_PORT, ENCRYPTED, ETHER_TYPE, ETHERNET, ICMP, ICMPV6, REPLY, TCP, UDP
from hopper.traffic.capture import ETHERNET as ETHERNET_LINK
from hopper.traffic.capture import Capture, Record

_IPV6_OPTIONS = (0, 43, 60)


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

    def __init__(self, plant: Plant) -> None:
        self._rules = rules = plant.live
        self._networks, self._masks = plant.cutting, _masks(plant)
        self.services: dict[int, set[Service]] = defaultdict(set)
        self.senders: dict[int, set[str]] = defaultdict(set)
        self.receivers: dict[int, set[str]] = defaultdict(set)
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
            matched += any([self._note(self._keyed(packet)) for packet in _readings(record)])  # noqa: C419
        return Span(capture.packets, matched, first / 1e9, last / 1e9)

    def _keyed(self, packet: Packet) -> Packet:
        if not self._networks.prefixes:
            return packet
        sender, receiver = map(self._networks.key_of, packet[:2])
        return packet._replace(sender=sender, receiver=receiver)

    def _index(self, sides: Iterable[tuple[int, tuple[Host, ...]]]) -> dict[bytes, set[int]]:
        found: dict[bytes, set[int]] = defaultdict(set)
        for at, hosts in sides:
            for host in hosts:
                for address in host.addresses:
                    found[address].add(at)
                    self._names[address] = host.name
        return found

    def _match(self, packet: Packet) -> bool:
        sender, receiver = self._names.get(packet.sender), self._names.get(packet.receiver)
        self.seen.update(filter(None, (sender, receiver)))
        if not sender or not receiver or sender == receiver:
            return False
        # A mirror port may show one direction only.
        is_request, is_reply = self._request(packet), self._reply(packet)
        for address in self._masks.get(packet.sender, ()) if is_request else ():
            self._request(packet._replace(sender=address))
        for address in self._masks.get(packet.receiver, ()) if is_reply else ():
            self._reply(packet._replace(receiver=address))
        return is_request or is_reply

    def _request(self, packet: Packet) -> bool:
        matched = False
        for at in self._from[packet.sender] & self._to[packet.receiver]:
            if used := [one for one in self._rules[at].services if _covers(one, packet.protocol, packet.port)]:
                matched = self._use(at, used, self._names[packet.sender], self._names[packet.receiver])
        return matched

    def _reply(self, packet: Packet) -> bool:
        matched = False
        for at in self._from[packet.receiver] & self._heard_by[packet.sender]:
            rule = self._rules[at]
            if used := [one for one in rule.services if _answers(one, rule.reply, packet)]:
                matched = self._use(at, used, self._names[packet.receiver], self._names[packet.sender])
        return matched

    def _use(self, at: int, services: list[Service], sender: str, receiver: str) -> bool:
        self.services[at].update(services)
        self.senders[at].add(sender)
        self.receivers[at].add(receiver)
        return True


def _masks(plant: Plant) -> dict[bytes, list[bytes]]:
    """A network's addresses and its gateway's, each under the other.

    Masquerading needs a flow for both, and a capture shows only one, so a packet of either counts for both.
    """
    hosts, found = plant.policy.hosts, defaultdict(list)
    for network in map(hosts.__getitem__, plant.networks):
        for gateway in (hosts[name] for name in network.via if name in hosts):
            for one, other in address_pairs(network, gateway):
                found[one].append(other)
                found[other].append(one)
    return found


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
    frame, found = record.frame, []
    kind, at = headers.link_layer(frame, math.inf)
    with suppress(IndexError, struct.error):
        if record.link == ETHERNET_LINK and len(frame) >= at:
            port = headers.claim(frame, at)[2] if kind == ETHER_TYPE else kind * (kind >= headers.FIRST_ETHER_TYPE)
            found.append(Packet(frame[6:12], frame[:6], ETHERNET, port, port))
        if kind in (headers.IPV4, headers.IPV6) and (packet := _ip(frame, at, kind)):
            found.append(packet)
    return found


def _ip(frame: bytes, at: int, kind: int) -> Packet | None:
    sender, receiver, protocol, size, _, fragment_field = headers.ip_header(frame, kind, at)
    at += size
    while kind == headers.IPV6 and protocol in _IPV6_OPTIONS:
        protocol, at = frame[at], at + 8 * (frame[at + 1] + 1)
    if fragment_field & 0x1FFF or not (found := headers.transport(frame, protocol, at)) or found[1] == ETHERNET:
        return None
    flags, protocol, claimed, at = found
    if flags and flags & ENCRYPTED:
        # Only the header's port is readable. With ANY_PORT that is 0, which only a service for any port covers.
        is_reply, has_ports = flags & REPLY, protocol in (TCP, UDP)
        return Packet(
            sender, receiver, protocol, None if is_reply else claimed, claimed if is_reply or not has_ports else None
        )
    if protocol not in (TCP, UDP):
        port = frame[at] if protocol in (ICMP, ICMPV6) else 0
        return Packet(sender, receiver, protocol, port, port)
    source, destination = headers.PORTS.unpack_from(frame, at)
    request = reply = True
    if flags is not None:
        request, reply = not flags & REPLY, bool(flags & REPLY)
    elif protocol == TCP and (control := int.from_bytes(frame[at + 13 : at + 14])) & headers.SYN:
        request, reply = not control & headers.ACK, bool(control & headers.ACK)
    return Packet(sender, receiver, protocol, destination if request else None, source if reply else None)
