"""Takes a frame apart, and makes the checks that need no epoch. ValueError means malformed."""

import struct
from collections.abc import Collection
from typing import NamedTuple, SupportsBytes

from hopper.packets.headers import IPV4, IPV6, ip_header, link_layer
from hopper.protocol import (
    ANY_PORT,
    ENCRYPTED,
    ETHER_TYPE,
    FORBIDDEN_PROTOCOLS,
    FRAGMENT,
    HEADER,
    HEADER_SIZE,
    ICMP,
    ICMPV6,
    IP_PROTOCOL,
    REPLY,
    TCP,
    UDP,
    VERSION,
    Flow,
)

Frame = bytes | bytearray | SupportsBytes

_DONT_FRAGMENT = 0x4000
_PROTOCOL_OFFSET = {IPV4: 9, IPV6: 6}
_TRANSPORT_HEADER_SIZE = {TCP: 20, UDP: 8, ICMP: 8, ICMPV6: 8}
FRAGMENT_HEADER = struct.Struct(">BBHI")


class Packet(NamedTuple):
    """A frame in parts. In Ethernet mode `ip` is empty and the addresses are MAC addresses."""

    link: bytes
    ip: bytes
    receiver: bytes
    sender: bytes
    protocol: int
    body: bytes

    @property
    def ipv4(self) -> bool:
        return len(self.receiver) == 4

    def to_group(self, broadcasts: Collection[bytes]) -> bool:
        """Whether the flow's receiver is a group. In IP mode the frame's MAC address has no say."""
        if self.ipv4:
            return self.receiver[0] >> 4 == 0xE or self.receiver in broadcasts
        return self.receiver[0] == 0xFF if self.ip else bool(self.receiver[0] & 1)

    def rebuild(self, protocol: int, body: bytes, fragment_field: int = _DONT_FRAGMENT) -> bytes:
        """The same frame around another IP payload."""
        ip = bytearray(self.ip)
        if len(body) + self.ipv4 * len(ip) > 0xFFFF:
            raise ValueError("too big for one IP packet; use tag_fragments")
        if self.ipv4:
            struct.pack_into(">H", ip, 2, len(ip) + len(body))
            struct.pack_into(">HBBH", ip, 6, fragment_field, ip[8], protocol, 0)
            struct.pack_into(">H", ip, 10, -sum(struct.unpack(">10H", ip)) % 0xFFFF)
        else:
            struct.pack_into(">HB", ip, 4, len(body), protocol)
        return self.link + bytes(ip) + body


class Tagged(NamedTuple):
    """A well-formed tagged packet. `transport_at` is None where the payload has no transport header."""

    flow: Flow
    epoch: int
    header: bytes
    tag: bytes
    payload: bytes
    transport_at: int | None
    to_group: bool

    @property
    def encrypted(self) -> bool:
        return bool(self.flow.flags & ENCRYPTED)

    def has_wrong_port(self, plain: bytes) -> bool:
        flow, at = self.flow, self.transport_at
        return at is not None and flow.port != port_of(flow.protocol, flow.flags, plain[at:])

    def check_transport(self, plain: bytes) -> None:
        if self.transport_at is not None:
            protocol, transport = self.flow.protocol, plain[self.transport_at :]
            need(len(transport) >= _TRANSPORT_HEADER_SIZE.get(protocol, 0), "the transport header is cut short")
            need(protocol != TCP or len(transport) >= 4 * (transport[12] >> 4), "the TCP options are cut short")


def need(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def is_tagged(frame: bytes) -> bool:
    ether_type, start = link_layer(frame)
    if ether_type not in _PROTOCOL_OFFSET:
        return ether_type == ETHER_TYPE
    at = start + _PROTOCOL_OFFSET[ether_type]
    return at < len(frame) and frame[at] == IP_PROTOCOL


def split(frame: bytes) -> Packet:
    ether_type, start = link_layer(frame)
    link, rest = frame[:start], frame[start:]
    if ether_type == ETHER_TYPE:
        return Packet(link, b"", frame[:6], frame[6:12], 0, rest)
    if ether_type == IPV4:
        need(len(rest) >= 20 and rest[0] == 0x45, "not a plain IPv4 header")
    else:
        need(ether_type == IPV6 and len(rest) >= 40 and rest[0] >> 4 == 6, "not an IP packet")
    ip = ip_header(frame, ether_type, start)
    need(ip.size <= ip.length <= len(rest), "the IP length does not fit the frame")
    need(ip.fragment_field & 0x3FFF == 0, "an IP fragment")
    return Packet(link, rest[: ip.size], ip.receiver, ip.sender, ip.protocol, rest[ip.size : ip.length])


def split_ip(frame: Frame) -> Packet:
    packet = split(bytes(frame))
    need(bool(packet.ip), "not an IP packet")
    return packet


def port_of(protocol: int, flags: int, transport: bytes) -> int:
    if protocol in (ICMP, ICMPV6):
        return int.from_bytes(transport[:1])
    if protocol not in (TCP, UDP) or flags & ANY_PORT:
        return 0
    return int.from_bytes(transport[:2] if flags & REPLY else transport[2:4])


def parse(packet: Packet, broadcasts: Collection[bytes] = ()) -> Tagged:
    """The checks that read an encrypted transport header are left for whoever can decrypt it."""
    body, to_group = packet.body, packet.to_group(broadcasts)
    need(len(body) >= HEADER_SIZE and len(body) >= HEADER_SIZE + body[3], "cut short")
    first, epoch, protocol, tag_length, port, _, _ = HEADER.unpack_from(body)
    flags, payload = first & 0xF, body[HEADER_SIZE + tag_length :]
    need(first >> 4 == VERSION, "wrong version")

    transport_at: int | None = None
    if packet.ip:
        need(to_group or not packet.link[0] & 1, "a group MAC address over a unicast IP address")
        protocol, transport_at = _parse_piece(payload, packet.ipv4) if protocol == FRAGMENT else (protocol, 0)
        need(protocol not in FORBIDDEN_PROTOCOLS, "forbidden next protocol")
    else:
        size = 2 + int.from_bytes(payload[:2])
        need(protocol == 0 and size <= len(payload), "a next protocol in Ethernet mode, or cut short")
        payload = payload[:size]

    valid = ENCRYPTED | (REPLY | ANY_PORT if protocol in (TCP, UDP) else 0)
    need(not flags & ~valid, "a flag that is not valid here")
    flow, tag = Flow(packet.receiver, packet.sender, protocol, port, flags), body[HEADER_SIZE:][:tag_length]
    tagged = Tagged(flow, epoch, body[:HEADER_SIZE], tag, payload, transport_at, to_group)
    if not tagged.encrypted:
        tagged.check_transport(payload)
    return tagged


def _parse_piece(payload: bytes, ipv4: bool) -> tuple[int, int | None]:
    """A piece's protocol and, for the first piece, where its data starts."""
    need(len(payload) >= FRAGMENT_HEADER.size, "the fragment header is cut short")
    protocol, reserved, field, identification = FRAGMENT_HEADER.unpack_from(payload)
    offset, data = field & ~7, payload[FRAGMENT_HEADER.size :]
    need(not reserved and not field & 6 and not (ipv4 and identification >> 16), "reserved bits are set")
    need(offset + len(data) <= 0xFFFF, "the piece ends past 65,535")
    need(not field & 1 or len(data) % 8 == 0, "more follows a piece whose size is no multiple of 8")
    return protocol, None if offset else FRAGMENT_HEADER.size
