"""Tag, untag and verify Ethernet frames: the protocol's reference in Python, for tests and tools."""

import hmac
import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple, SupportsBytes

from hopper.protocol import (
    ANY_PORT,
    DATA_EPOCHS,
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
    Parameters,
    flow_keys,
)
from hopper.suites import SUITES

Frame = bytes | bytearray | SupportsBytes

_IPV4 = 0x0800
_IPV6 = 0x86DD
_VLAN_TYPES = (0x8100, 0x88A8)
_DONT_FRAGMENT = 0x4000
_MORE_FRAGMENTS = 0x2000
_PROTOCOL_OFFSET = {_IPV4: 9, _IPV6: 6}
_TRANSPORT_HEADER_SIZE = {TCP: 20, UDP: 8, ICMP: 8, ICMPV6: 8}
_FRAGMENT = struct.Struct(">BBHI")


class _Packet(NamedTuple):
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


class _Tagged(NamedTuple):
    """A well-formed tagged packet. `transport` is None where there is no transport header to judge."""

    flow: Flow
    epoch: int
    header: bytes
    tag: bytes
    payload: bytes
    transport: bytes | None


def _need(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _link_layer(frame: bytes) -> tuple[int, int]:
    """The EtherType behind up to two VLAN tags, and where its content starts."""
    start = 14
    while start < 22 and int.from_bytes(frame[start - 2 : start]) in _VLAN_TYPES:
        start += 4
    return int.from_bytes(frame[start - 2 : start]), start


def is_tagged(frame: bytes) -> bool:
    ether_type, start = _link_layer(frame)
    if ether_type not in _PROTOCOL_OFFSET:
        return ether_type == ETHER_TYPE
    at = start + _PROTOCOL_OFFSET[ether_type]
    return at < len(frame) and frame[at] == IP_PROTOCOL


def _split(frame: bytes) -> _Packet:
    ether_type, start = _link_layer(frame)
    link, rest = frame[:start], frame[start:]
    if ether_type == ETHER_TYPE:
        return _Packet(link, b"", frame[:6], frame[6:12], 0, rest)
    if ether_type == _IPV4:
        _need(len(rest) >= 20 and rest[0] == 0x45, "not a plain IPv4 header")
        length, _, fragment_field = struct.unpack_from(">HHH", rest, 2)
        _need(20 <= length <= len(rest), "the IP length does not fit the frame")
        _need(fragment_field & 0x3FFF == 0, "an IP fragment")
        return _Packet(link, rest[:20], rest[16:20], rest[12:16], rest[9], rest[20:length])
    _need(ether_type == _IPV6 and len(rest) >= 40 and rest[0] >> 4 == 6, "not an IP packet")
    length = 40 + int.from_bytes(rest[4:6])
    _need(length <= len(rest), "the IP length does not fit the frame")
    return _Packet(link, rest[:40], rest[24:40], rest[8:24], rest[6], rest[40:length])


def _split_ip(frame: Frame) -> _Packet:
    packet = _split(bytes(frame))
    _need(bool(packet.ip), "not an IP packet")
    return packet


def _port(protocol: int, flags: int, transport: bytes) -> int:
    if protocol in (ICMP, ICMPV6):
        return int.from_bytes(transport[:1])
    if protocol not in (TCP, UDP) or flags & ANY_PORT:
        return 0
    return int.from_bytes(transport[:2] if flags & REPLY else transport[2:4])


def _parse(packet: _Packet) -> _Tagged:
    """Make every check that needs no epoch. ValueError means malformed."""
    body = packet.body
    _need(len(body) >= HEADER_SIZE and len(body) >= HEADER_SIZE + body[3], "cut short")
    first, epoch, protocol, tag_length, port, _, _ = HEADER.unpack_from(body)
    flags, payload = first & 0xF, body[HEADER_SIZE + tag_length :]
    _need(first >> 4 == VERSION, "wrong version")

    transport: bytes | None = None
    if packet.ip:
        multicast = packet.receiver[0] >> 4 == 0xE if packet.ipv4 else packet.receiver[0] == 0xFF
        _need(multicast or not packet.link[0] & 1, "a group MAC address over a unicast IP address")
        protocol, transport = _parse_piece(payload, packet.ipv4) if protocol == FRAGMENT else (protocol, payload)
        _need(protocol not in FORBIDDEN_PROTOCOLS, "forbidden next protocol")
    else:
        size = 2 + int.from_bytes(payload[:2])
        _need(protocol == 0 and size <= len(payload), "a next protocol in Ethernet mode, or cut short")
        payload = payload[:size]

    _need(not flags & ~(REPLY | ANY_PORT if protocol in (TCP, UDP) else 0), "a flag that is not valid here")
    if transport is not None:
        _need(len(transport) >= _TRANSPORT_HEADER_SIZE.get(protocol, 0), "the transport header is cut short")
        _need(protocol != TCP or len(transport) >= 4 * (transport[12] >> 4), "the TCP options are cut short")
    flow = Flow(packet.receiver, packet.sender, protocol, port, flags)
    return _Tagged(flow, epoch, body[:HEADER_SIZE], body[HEADER_SIZE : HEADER_SIZE + tag_length], payload, transport)


def _parse_piece(payload: bytes, ipv4: bool) -> tuple[int, bytes | None]:
    """A piece's protocol and, for the first piece, its data."""
    _need(len(payload) >= _FRAGMENT.size, "the fragment header is cut short")
    protocol, reserved, field, identification = _FRAGMENT.unpack_from(payload)
    offset, data = field & ~7, payload[_FRAGMENT.size :]
    _need(not reserved and not field & 6 and not (ipv4 and identification >> 16), "reserved bits are set")
    _need(offset + len(data) <= 0xFFFF, "the piece ends past 65,535")
    _need(not field & 1 or len(data) % 8 == 0, "more follows a piece whose size is no multiple of 8")
    return protocol, None if offset else data


def _macs(parameters: Parameters, keys: Sequence[bytes], header: bytes, payload: bytes) -> bytes:
    return SUITES[parameters.suite].macs(keys, parameters.mac_bytes, header + payload)


def _whole_tag(parameters: Parameters, keys: Sequence[bytes], header: bytes, payload: bytes) -> bytes:
    _need(len(keys) == parameters.macs, f"{len(keys)} keys for {parameters.macs} MACs")
    return _macs(parameters, keys, header, payload)


def _wrap(packet: _Packet, parameters: Parameters, keys: Sequence[bytes], header: bytes, payload: bytes) -> bytes:
    macs = _whole_tag(parameters, keys, header, payload)
    return packet.rebuild(IP_PROTOCOL, header + macs.ljust(parameters.tag_length, b"\0") + payload)


def flow_of(frame: Frame, flags: int = 0) -> Flow:
    """The flow that an untagged frame belongs to when it is sent with `flags`."""
    packet = _split_ip(frame)
    return Flow(packet.receiver, packet.sender, packet.protocol, _port(packet.protocol, flags, packet.body), flags)


def tag(
    frame: Frame,
    parameters: Parameters,
    keys: Sequence[bytes],
    *,
    epoch: int,
    flags: int = 0,
    instance: int = 1,
    sequence: int = 1,
) -> bytes:
    """Tag a frame with its flow keys. `epoch` is the byte on the wire."""
    packet = _split_ip(frame)
    port = _port(packet.protocol, flags, packet.body)
    header = HEADER.pack(VERSION << 4 | flags, epoch, packet.protocol, parameters.tag_length, port, instance, sequence)
    return _wrap(packet, parameters, keys, header, packet.body)


def tag_fragments(
    frame: Frame,
    parameters: Parameters,
    keys: Sequence[bytes],
    *,
    mtu: int,
    identification: int,
    epoch: int,
    flags: int = 0,
    instance: int = 1,
    sequence: int = 1,
) -> list[bytes]:
    """Cut a frame into tagged pieces of at most `mtu` IP bytes. Even a frame that fits gets a fragment header."""
    packet = _split_ip(frame)
    port = _port(packet.protocol, flags, packet.body)
    step = (mtu - len(packet.ip) - HEADER_SIZE - parameters.tag_length - _FRAGMENT.size) & ~7
    _need(step > 0, f"an MTU of {mtu} leaves no room for data")
    pieces = []
    for number, offset in enumerate(range(0, len(packet.body) or 1, step), sequence):
        more = offset + step < len(packet.body)
        header = HEADER.pack(VERSION << 4 | flags, epoch, FRAGMENT, parameters.tag_length, port, instance, number)
        payload = (
            _FRAGMENT.pack(packet.protocol, 0, offset | more, identification) + packet.body[offset : offset + step]
        )
        pieces.append(_wrap(packet, parameters, keys, header, payload))
    return pieces


def seal(tagged_frame: Frame, parameters: Parameters, keys: Sequence[bytes]) -> bytes:
    """Recompute the MACs and leave every other byte, right or wrong, as it is."""
    frame = bytes(tagged_frame)
    ether_type, start = _link_layer(frame)
    _need(ether_type in (_IPV4, _IPV6), "not an IP packet")
    if ether_type == _IPV4:
        at = start + 4 * max(5, int.from_bytes(frame[start : start + 1]) & 0xF)
        end = start + int.from_bytes(frame[start + 2 : start + 4])
    else:
        at = start + 40
        end = at + int.from_bytes(frame[start + 4 : start + 6])
    tag_at = at + HEADER_SIZE
    _need(tag_at <= len(frame), "no room for a header")
    tag_length = frame[at + 3]
    macs = _whole_tag(parameters, keys, frame[at:tag_at], frame[tag_at + tag_length : end])
    macs = macs[: min(tag_length, len(frame) - tag_at)]
    return frame[:tag_at] + macs + frame[tag_at + len(macs) :]


def untag(frame: Frame) -> bytes:
    """Strip the header and tag without checking the MACs. A piece becomes an IP fragment; a whole packet keeps DF."""
    _need(is_tagged(bytes(frame)), "not tagged")
    packet = _split(bytes(frame))
    tagged = _parse(packet)
    if not packet.ip:
        # An 802.3 frame has its length where others have their EtherType.
        return (
            packet.link[:-2]
            + (tagged.flow.port.to_bytes(2) if tagged.flow.port else tagged.payload[:2])
            + tagged.payload[2:]
        )
    next_protocol = tagged.header[2]
    if not packet.ipv4:
        return packet.rebuild(next_protocol, tagged.payload)
    if next_protocol != FRAGMENT:
        return packet.rebuild(next_protocol, tagged.payload, int.from_bytes(packet.ip[6:8]))
    protocol, _, field, identification = _FRAGMENT.unpack_from(tagged.payload)
    packet = packet._replace(ip=packet.ip[:4] + identification.to_bytes(2) + packet.ip[6:])
    return packet.rebuild(protocol, tagged.payload[_FRAGMENT.size :], field >> 3 | _MORE_FRAGMENTS * (field & 1))


def verify(frame: Frame, epochs: Mapping[int, tuple[Parameters, Mapping[int, bytes]]]) -> str | None:
    """A forwarder's verdict, with no legacy rules: None to pass, or the reason to drop.

    `epochs` maps the epoch byte on the wire to the parameters and to the root keys held, by index.
    """
    data = bytes(frame)
    if not is_tagged(data):
        return "untagged"
    try:
        flow, epoch, header, wire_tag, payload, transport = _parse(_split(data))
    except ValueError:
        return "malformed"
    if epoch not in epochs:
        return "unknown_epoch"
    parameters, roots = epochs[epoch]
    size = parameters.mac_bytes
    if len(wire_tag) != parameters.tag_length or any(wire_tag[parameters.macs * size :]):
        return "malformed"
    if not roots:
        return "no_key"
    # No control flow is configured here, so nothing is valid under a control epoch.
    if epoch >= DATA_EPOCHS or (transport is not None and flow.port != _port(flow.protocol, flow.flags, transport)):
        return "wrong_port"
    expected = _macs(parameters, flow_keys(parameters.suite, roots.values(), flow), header, payload)
    found = b"".join(wire_tag[index * size : (index + 1) * size] for index in roots)
    return None if hmac.compare_digest(expected, found) else "bad_tag"
