"""Tag, untag and verify Ethernet frames: the protocol's reference in Python, for tests and tools.

`keys` are a flow's, from hopper.protocol. `broadcasts` are the IPv4 broadcast addresses that the policy lists, packed.
"""

from collections.abc import Collection, Sequence

from hopper.packets.headers import FIRST_ETHER_TYPE, IPV4, IPV6, ip_header, link_layer
from hopper.packets.parsing import (
    FRAGMENT_HEADER,
    Frame,
    Packet,
    Tagged,
    is_tagged,
    need,
    parse,
    port_of,
    split,
    split_ip,
)
from hopper.packets.tags import Envelope, free_bits_in
from hopper.packets.verdicts import envelope_of, receive, verify
from hopper.protocol import (
    ENCRYPTED,
    ETHER_TYPE,
    ETHERNET,
    FRAGMENT,
    HEADER,
    HEADER_SIZE,
    IP_PROTOCOL,
    NO_FREE_BITS,
    SEAL_SIZE,
    VERSION,
    Flow,
    FreeBits,
    Parameters,
)

__all__ = [
    "Frame",
    "claim_of",
    "decrypt",
    "ethernet_flow_of",
    "flow_of",
    "is_tagged",
    "receive",
    "seal",
    "tag",
    "tag_ethernet",
    "tag_fragments",
    "untag",
    "verify",
]

_MORE_FRAGMENTS = 0x2000


def _need_keys(parameters: Parameters, keys: Sequence[bytes]) -> None:
    wanted = f"{parameters.macs} MACs" + " and a seal, which takes two" * parameters.sealed
    need(len(keys) == parameters.keys, f"{len(keys)} keys for {wanted}")


def _envelope(
    packet: Packet, parameters: Parameters, header: bytes, free_bits: FreeBits, broadcasts: Collection[bytes]
) -> Envelope:
    need(parameters.sealed or not any(free_bits), f"{parameters.suite} has no free bits")
    return Envelope(parameters, header, packet.receiver, packet.sender, free_bits, packet.to_group(broadcasts))


def flow_of(frame: Frame, flags: int = 0) -> Flow:
    """The flow that an untagged frame belongs to when it is sent with `flags`."""
    packet = split_ip(frame)
    return Flow(packet.receiver, packet.sender, packet.protocol, port_of(packet.protocol, flags, packet.body), flags)


def ethernet_flow_of(frame: Frame, flags: int = 0) -> Flow:
    """The same in Ethernet mode."""
    data = bytes(frame)
    ether_type, start = link_layer(data)
    need(start <= len(data), "not an Ethernet frame")
    return Flow(data[:6], data[6:12], ETHERNET, ether_type if ether_type >= FIRST_ETHER_TYPE else 0, flags)


def claim_of(frame: Frame, *, broadcasts: Collection[bytes] = ()) -> tuple[int, Flow]:
    """The epoch byte and the flow that a tagged frame claims."""
    tagged = _parse_tagged(frame, broadcasts)[1]
    return tagged.epoch, tagged.flow


def tag(
    frame: Frame,
    parameters: Parameters,
    keys: Sequence[bytes],
    *,
    epoch: int,
    flags: int = 0,
    instance: int = 1,
    sequence: int = 1,
    free_bits: FreeBits = NO_FREE_BITS,
    broadcasts: Collection[bytes] = (),
) -> bytes:
    """Tag a frame with its flow keys. `epoch` is the byte on the wire."""
    packet = split_ip(frame)
    _need_keys(parameters, keys)
    port = port_of(packet.protocol, flags, packet.body)
    header = HEADER.pack(VERSION << 4 | flags, epoch, packet.protocol, parameters.tag_length, port, instance, sequence)
    envelope = _envelope(packet, parameters, header, free_bits, broadcasts)
    return packet.rebuild(IP_PROTOCOL, envelope.wrap(keys, packet.body))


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
    free_bits: FreeBits = NO_FREE_BITS,
    broadcasts: Collection[bytes] = (),
) -> list[bytes]:
    """Cut a frame into tagged pieces of at most `mtu` IP bytes. Even a frame that fits gets a fragment header."""
    packet = split_ip(frame)
    _need_keys(parameters, keys)
    port = port_of(packet.protocol, flags, packet.body)
    step = (mtu - len(packet.ip) - HEADER_SIZE - parameters.tag_length - FRAGMENT_HEADER.size) & ~7
    need(step > 0, f"an MTU of {mtu} leaves no room for data")
    pieces = []
    for number, offset in enumerate(range(0, len(packet.body) or 1, step), sequence):
        more = offset + step < len(packet.body)
        header = HEADER.pack(VERSION << 4 | flags, epoch, FRAGMENT, parameters.tag_length, port, instance, number)
        start = FRAGMENT_HEADER.pack(packet.protocol, 0, offset | more, identification)
        envelope = _envelope(packet, parameters, header, free_bits, broadcasts)
        pieces.append(packet.rebuild(IP_PROTOCOL, envelope.wrap(keys, start + packet.body[offset : offset + step])))
    return pieces


def tag_ethernet(
    frame: Frame,
    parameters: Parameters,
    keys: Sequence[bytes],
    *,
    epoch: int,
    flags: int = 0,
    instance: int = 1,
    sequence: int = 1,
) -> bytes:
    """Tag a frame in Ethernet mode. An 802.3 frame loses its padding."""
    data, flow = bytes(frame), ethernet_flow_of(frame, flags)
    _need_keys(parameters, keys)
    ether_type, start = link_layer(data)
    content = data[start:] if flow.port else data[start : start + ether_type]
    header = HEADER.pack(VERSION << 4 | flags, epoch, ETHERNET, parameters.tag_length, flow.port, instance, sequence)
    envelope = Envelope(parameters, header, flow.receiver, flow.sender, to_group=bool(flow.receiver[0] & 1))
    return data[: start - 2] + ETHER_TYPE.to_bytes(2) + envelope.wrap(keys, len(content).to_bytes(2) + content)


def seal(
    tagged_frame: Frame,
    parameters: Parameters,
    keys: Sequence[bytes],
    *,
    broadcasts: Collection[bytes] = (),
    macs_only: bool = False,
) -> bytes:
    """Recompute the seal and the MACs, and leave every other byte, right or wrong, as it is.

    With `macs_only` the seal stays too, and its keys are not needed: that is all that forwarders' keys can do.
    """
    frame = bytes(tagged_frame)
    packet, at = _split_unchecked(frame)
    need(len(packet.body) >= HEADER_SIZE, "no room for a header")
    if not (macs_only and len(keys) == parameters.macs):
        _need_keys(parameters, keys)
    header, tag_at = packet.body[:HEADER_SIZE], at + HEADER_SIZE
    old, payload = frame[tag_at : tag_at + header[3]], packet.body[HEADER_SIZE + header[3] :]
    if not packet.ip:
        payload = payload[: 2 + int.from_bytes(payload[:2])]
    envelope = _envelope(packet, parameters, header, free_bits_in(parameters, old), broadcasts)
    if macs_only:
        new = old[: parameters.macs_at] + envelope.macs(keys[: parameters.macs], old[:SEAL_SIZE], payload)
    else:
        new = envelope.tag(keys, payload)
    new = new[: len(old)]
    return frame[:tag_at] + new + frame[tag_at + len(new) :]


def _split_unchecked(frame: bytes) -> tuple[Packet, int]:
    """The parts of a frame whose IP header may be wrong, and where our header starts."""
    ether_type, start = link_layer(frame)
    if ether_type == ETHER_TYPE:
        return split(frame), start
    need(ether_type in (IPV4, IPV6), "not an IP packet")
    need(len(frame) >= start + (20 if ether_type == IPV4 else 40), "no room for a header")
    ip = ip_header(frame, ether_type, start)
    at = start + max(ip.size, 20)
    body = frame[at : max(start + ip.length, at + HEADER_SIZE)]
    return Packet(frame[:start], frame[start:at], ip.receiver, ip.sender, IP_PROTOCOL, body), at


def _parse_tagged(frame: Frame, broadcasts: Collection[bytes]) -> tuple[Packet, Tagged]:
    need(is_tagged(bytes(frame)), "not tagged")
    packet = split(bytes(frame))
    return packet, parse(packet, broadcasts)


def untag(frame: Frame, *, broadcasts: Collection[bytes] = ()) -> bytes:
    """Strip the header and tag without checking the MACs. A piece becomes an IP fragment; a whole packet keeps DF."""
    packet, tagged = _parse_tagged(frame, broadcasts)
    need(not tagged.flow.flags & ENCRYPTED, "encrypted; use decrypt")
    return _restore(packet, tagged, tagged.payload)


def decrypt(
    frame: Frame, parameters: Parameters, keys: Sequence[bytes], *, broadcasts: Collection[bytes] = ()
) -> bytes:
    """Like `untag`, but it checks the seal first, and then decrypts the payload if that is encrypted."""
    packet, tagged = _parse_tagged(frame, broadcasts)
    need(parameters.sealed, f"{parameters.suite} has no seal")
    _need_keys(parameters, keys)
    envelope = envelope_of(tagged, parameters)
    need(envelope.seal_holds(keys, tagged.tag, tagged.payload), "the seal is wrong")
    plain = envelope.crypt(keys, tagged.payload)
    tagged.check_transport(plain)
    return _restore(packet, tagged, plain)


def _restore(packet: Packet, tagged: Tagged, plain: bytes) -> bytes:
    if not packet.ip:
        # An 802.3 frame has its length where others have their EtherType.
        return packet.link[:-2] + (tagged.flow.port.to_bytes(2) if tagged.flow.port else plain[:2]) + plain[2:]
    next_protocol = tagged.header[2]
    if not packet.ipv4:
        return packet.rebuild(next_protocol, plain)
    if next_protocol != FRAGMENT:
        return packet.rebuild(next_protocol, plain, int.from_bytes(packet.ip[6:8]))
    protocol, _, field, identification = FRAGMENT_HEADER.unpack_from(plain)
    packet = packet._replace(ip=packet.ip[:4] + identification.to_bytes(2) + packet.ip[6:])
    return packet.rebuild(protocol, plain[FRAGMENT_HEADER.size :], field >> 3 | _MORE_FRAGMENTS * (field & 1))
