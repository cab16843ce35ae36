"""Reads frames for who talks to whom. They may be cut short, and tagged."""

import math
import struct
from collections import Counter
from collections.abc import Iterable

from hopper.packets import headers
from hopper.packets.headers import EVERYONE, IPV4, IPV6, PORTS
from hopper.protocol import (
    ENCRYPTED,
    ETHER_TYPE,
    ETHERNET,
    FORBIDDEN_PROTOCOLS,
    HEADER_SIZE,
    ICMP,
    ICMPV6,
    IP_PROTOCOL,
    REPLY,
    SEAL_SIZE,
    SEALED_MACS_AT,
    TCP,
    UDP,
    is_group,
)
from hopper.traffic.capture import ETHERNET as ETHERNET_LINK
from hopper.traffic.capture import Record
from hopper.traffic.drafting.known import NAMES, is_fixed
from hopper.traffic.learning import conversations
from hopper.traffic.learning.conversations import ACK, ANSWERS, ASKS, DATA, RESET, TRACES, Conversations, Key
from hopper.traffic.learning.translation import Translations
from hopper.traffic.learning.uses import DHCP_PORTS, ICMP_REQUESTS, MAX_USES, TRACEROUTE, Traffic, legacy_kind, remember

_IGMP = 2
_DHCP_MAGIC, _DHCP_MAGIC_AT = bytes.fromhex("63825363"), 8 + 236  # behind UDP's header and BOOTP's
_LEASE_AT = 8 + 16
_MOST_HOPS = 30  # that traceroute tries
# A few routers away from where systems start.
_ROUTED_TTLS = {start - hops for start in (64, 128, 255) for hops in (1, 2, 3)}
# OPC UA servers sit on any port. These are the types of Browse, Read, Write, Call and Publish; a response's is 3 more.
_OPC_UA_SIGNS = {
    struct.pack("<HH", 1, request + step): sign
    for request in (527, 631, 673, 712, 826)
    for step, sign in ((0, ASKS), (3, ANSWERS))
}


class Reader:
    def __init__(self) -> None:
        self._traffic = Traffic()
        self._conversations = Conversations(self._traffic)
        self._second, self._rates = 0, Counter[tuple[str, bytes]]()
        self._translations = Translations()
        self._capture = bytes(conversations.PLACE_SIZE)
        # For each address, the free bits in its first tag, and that packet's sequence number.
        self._first_tags: dict[bytes, tuple[int, bytes]] = {}

    def finish(self) -> Traffic:
        self._conversations.conclude()
        return self._traffic

    def read(self, capture: Iterable[Record]) -> None:
        self._capture = (int.from_bytes(self._capture) + 1).to_bytes(len(self._capture))
        first = record = None
        for record in capture:
            first = first or record
            self._frame(record)
        if first and record:
            self._traffic.duration = max(self._traffic.duration, record.nanoseconds - first.nanoseconds)

    def _frame(self, record: Record) -> None:
        try:
            ether_type, at = headers.link_layer(record.frame, math.inf, headers.ALL_VLAN_TYPES)
            if at > len(record.frame):
                raise IndexError
            if ether_type == IPV4:
                self._ipv4(record, at)
            elif ether_type == IPV6:
                self._ipv6(record, at)
            else:
                self._ethernet(record, ether_type, at)
        except (IndexError, struct.error):
            self._traffic.unfit["their headers are cut short"] += 1

    def _ethernet(self, record: Record, ether_type: int, at: int) -> None:
        frame = record.frame
        receiver, sender = frame[:6], frame[6:12]
        number = headers.claim(frame, at)[2] if ether_type == ETHER_TYPE else ether_type
        number *= number >= headers.FIRST_ETHER_TYPE
        if ether_type == 0x0806 and any(address := frame[at + 14 : at + 18]) and len(address) == 4:
            remember(self._traffic.claims, [(frame[at + 8 : at + 14], address)])
        if ether_type != ETHER_TYPE and (kind := legacy_kind(receiver, ETHERNET, number, True)):
            self._admit(kind, sender, record)
        elif record.link != ETHERNET_LINK:
            self._traffic.unfit["they are not IP, and the capture has no MAC addresses; capture on one interface"] += 1
        else:
            encrypted = ether_type == ETHER_TYPE and bool(frame[at] & ENCRYPTED)
            self._see(record, (ETHERNET, sender, number, receiver, number), DATA, encrypted)

    def _ipv4(self, record: Record, at: int) -> None:
        frame = record.frame
        source, destination, protocol, size, length, fragment = headers.ip_header(frame, IPV4, at)
        if frame[at] != 0x45 and protocol != _IGMP:
            self._traffic.unfit["they have IPv4 options or a damaged header"] += 1
        elif fragment & 0x1FFF:
            self._traffic.ignored["in later fragments"] += 1
        else:
            if destination[3] & 3 == 3 and len(self._traffic.broadcasts) < MAX_USES:
                framed = record.link == ETHERNET_LINK
                if frame.startswith(EVERYONE) if framed else destination[3] == 255 and protocol == UDP:
                    self._traffic.broadcasts.add(destination)
            # A card that cuts segments itself is handed them with no length.
            end = at + length if length else len(frame)
            self._content(record, protocol, source, destination, frame[at : at + size], at + size, end)

    def _ipv6(self, record: Record, at: int) -> None:
        frame = record.frame
        source, destination, protocol, size, length, _ = headers.ip_header(frame, IPV6, at)
        header, at, end = frame[at : at + size], at + size, at + length
        if protocol == 0 and frame[at] == ICMPV6 and legacy_kind(destination, ICMPV6, frame[at + 8], True) == "mld":
            protocol, at = ICMPV6, at + 8
        self._content(record, protocol, source, destination, header, at, end)

    def _content(
        self, record: Record, protocol: int, source: bytes, destination: bytes, header: bytes, at: int, end: int
    ) -> None:
        frame = record.frame
        if not (found := headers.transport(frame, protocol, at)):
            what = "of the control channel, or in later pieces" if protocol == IP_PROTOCOL else "in later fragments"
            self._traffic.ignored[what] += 1
            return
        if found[0] is not None:
            self._note_free_bits(frame[at : found[3]], destination, source)
        flags, protocol, claimed, at = found
        signs = 0 if flags is None else ANSWERS if flags & REPLY else ASKS
        if protocol in FORBIDDEN_PROTOCOLS:
            self._traffic.unfit[f"no flow can carry IP protocol {protocol}"] += 1
            return
        if flags and flags & ENCRYPTED:
            return self._encrypted(record, protocol, source, destination, claimed, signs)
        if protocol == TCP:
            source_port, port = PORTS.unpack_from(frame, at)
            signs |= self._tcp(frame, at, end, source_port, port)
        else:
            if protocol == UDP:
                source_port, port = PORTS.unpack_from(frame, at)
                if TRACEROUTE.first <= port <= TRACEROUTE.last and not is_fixed(UDP, source_port):
                    signs |= TRACES * (header[8 if len(source) == 4 else 7] <= _MOST_HOPS)
            else:
                source_port = port = frame[at] if protocol in (ICMP, ICMPV6) else 0
                signs = 0
            if kind := legacy_kind(destination, protocol, port, is_group(destination)):
                self._legacy(kind, record, source, at)
                return
            if (protocol, port) in ICMP_REQUESTS:
                source_port = port = ICMP_REQUESTS[protocol, port]
                signs = ANSWERS
            elif protocol in (ICMP, ICMPV6):
                # Each direction is a conversation of its own, which only an answer joins.
                source_port, signs = -1, ASKS
            source_port, port = (port, -1) if signs == ANSWERS and protocol != UDP else (source_port, port)
            signs |= DATA
        key = protocol, source, source_port, destination, port
        if (novelty := self._see(record, key, signs)) and len(source) == 4:
            self._note_sender(record, source, header[8])
            if novelty == conversations.FIRST:
                for translation, outer in self._translations.match(key, record.nanoseconds, header, frame[at:end]):
                    remember(self._traffic.translations, [translation])
                    self._conversations.mark_translated(outer)

    def _see(self, record: Record, key: Key, signs: int, encrypted: bool = False) -> int:
        return self._conversations.see(key, record.nanoseconds, signs, self._capture + record.frame[6:12], encrypted)

    def _note_sender(self, record: Record, source: bytes, ttl: int) -> None:
        sent_for, mac = self._traffic.sent_for, record.frame[6:12]
        is_direct = record.link == ETHERNET_LINK and ttl not in _ROUTED_TTLS
        if is_direct and (mac in sent_for or len(sent_for) < MAX_USES) and len(sent_for.setdefault(mac, set())) < 3:
            sent_for[mac].add(source)

    def _note_free_bits(self, tag: bytes, receiver: bytes, sender: bytes) -> None:
        """In another suite these two bytes are part of a MAC, and so differ from one packet to the next."""
        if len(tag) <= HEADER_SIZE + SEALED_MACS_AT:
            return
        sequence, both = tag[8:HEADER_SIZE], tag[HEADER_SIZE + SEAL_SIZE :][:2]
        for address, given in zip((receiver, sender), both, strict=True):
            free_bits = given * (max(both) < 8 * len(address))
            if not (first := self._first_tags.get(address)):
                if len(self._first_tags) < MAX_USES:
                    self._first_tags[address] = free_bits, sequence
            elif first[0] != free_bits:
                self._traffic.free_bits[address] = 0
            elif first[1] != sequence:
                self._traffic.free_bits.setdefault(address, free_bits)

    def _encrypted(
        self, record: Record, protocol: int, source: bytes, destination: bytes, port: int, side: int
    ) -> None:
        """The header names the server's port, or 0 for any. All of a client's ports make one conversation."""
        if protocol not in (TCP, UDP):
            side = ANSWERS if (protocol, port) in ICMP_REQUESTS else ASKS if protocol in (ICMP, ICMPV6) else 0
            port = ICMP_REQUESTS.get((protocol, port), port)
        ports = {ASKS: (-1, port), ANSWERS: (port, -1), 0: (port, port)}[side]
        key = protocol, source, ports[0], destination, ports[1]
        self._see(record, key, side | ACK | DATA, encrypted=True)

    def _tcp(self, frame: bytes, at: int, end: int, source_port: int, port: int) -> int:
        flags, at = frame[at + 13], at + 4 * (frame[at + 12] >> 4)
        if flags & headers.RST:
            return RESET
        if flags & headers.SYN:
            return ANSWERS if flags & headers.ACK else ASKS
        if not flags & headers.ACK:
            return 0
        if end <= at:
            return ACK
        start = frame[at : at + 4]
        side = ASKS if start == b"HELF" else _OPC_UA_SIGNS.get(frame[at + 24 : at + 28], 0) if start == b"MSGF" else 0
        if side and (service := (TCP, port if side == ASKS else source_port)) not in NAMES:
            self._traffic.names[service] = f"opc-ua-{service[1]}"
        return ACK | DATA | side

    def _legacy(self, kind: str, record: Record, source: bytes, at: int) -> None:
        frame = record.frame
        if kind == "dhcp" and not _is_dhcp(frame[at:], len(source)):
            self._traffic.unfit["they go to DHCP's ports, and are not DHCP"] += 1
            return
        self._admit(kind, source, record)
        if kind in ("igmp", "mld"):
            remember(self._traffic.members, ((group, source) for group in _joined(frame[at:], len(source))))
        elif kind == "dhcp" and PORTS.unpack_from(frame, at)[0] == DHCP_PORTS[len(source)][0]:
            remember(self._traffic.servers, [source])
            if len(source) == 4 and len(lease := frame[at + _LEASE_AT :][:4]) == 4 and any(lease):
                remember(self._traffic.leases, [lease])
        elif kind == "icmp-errors" and frame[at] == (3 if len(source) == 4 else 1):
            sender, receiver, protocol, *_ = headers.ip_header(frame, IPV4 if len(source) == 4 else IPV6, at + 8)
            at += 8 + (20 if len(source) == 4 else 40)
            source_port, port = PORTS.unpack_from(frame, at) if protocol in (TCP, UDP) else (0, 0)
            self._conversations.refuse((protocol, sender, source_port, receiver, port))

    def _admit(self, kind: str, sender: bytes, record: Record) -> None:
        if (second := record.nanoseconds // 10**9) != self._second or len(self._rates) > MAX_USES:
            self._second, self._rates = second, Counter()
        self._rates[kind, sender] += 1
        self._traffic.ignored[f"for the legacy rule {kind}"] += 1
        self._traffic.legacy[kind] = max(self._traffic.legacy.get(kind, 0), self._rates[kind, sender])


def _is_dhcp(datagram: bytes, size: int) -> bool:
    """As a node tells, but that the capture may have cut off the magic number."""
    source_port, port, length = struct.unpack_from(">HHH", datagram)
    server, client = DHCP_PORTS[size]
    is_marked = length >= _DHCP_MAGIC_AT + 4 and _DHCP_MAGIC.startswith(datagram[_DHCP_MAGIC_AT:][:4])
    return (source_port == server or (source_port, port) == (client, server)) and (size == 16 or is_marked)


def _joined(message: bytes, size: int) -> list[bytes]:
    """The groups in an IGMP or MLD report."""
    if message[0] in (0x12, 0x16, 131):
        return [message[4:8] if size == 4 else message[8:24]]
    groups, at = [], 8
    for _ in range(int.from_bytes(message[6:8]) if message[0] in (0x22, 143) else 0):
        mode, extra, sources = struct.unpack_from(">BBH", message, at)
        # Modes 2 and 4 exclude sources, and so take the rest. To include none is to leave.
        if mode in (2, 4) or (sources and mode != 6):
            groups.append(message[at + 4 : at + 4 + size])
        at += 4 + size * (1 + sources) + 4 * extra
    return groups
