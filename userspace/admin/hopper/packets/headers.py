"""Finds the headers in a frame, and judges nothing. One that is cut short raises IndexError or struct.error."""

import struct
from typing import NamedTuple

from hopper.protocol import DATA_EPOCHS, FRAGMENT, HEADER_SIZE, IP_PROTOCOL, VERSION

IPV4 = 0x0800
IPV6 = 0x86DD
VLAN_TYPES = (0x8100, 0x88A8)
ALL_VLAN_TYPES = (*VLAN_TYPES, 0x9100)
# Below this, the field of the EtherType has the length of an 802.3 frame.
FIRST_ETHER_TYPE = 0x600
EVERYONE = b"\xff" * 6
PORTS = struct.Struct(">HH")
SYN, RST, ACK = 0x02, 0x04, 0x10

_IPV4 = struct.Struct(">BxHxxHxBxx4s4s")
_IPV6 = struct.Struct(">4xHBx16s16s")
_CLAIM = struct.Struct(">BxBBH")


class Ip(NamedTuple):
    """`size` is the header's, and `length` the whole packet's, as the header says."""

    sender: bytes
    receiver: bytes
    protocol: int
    size: int
    length: int
    fragment_field: int = 0


def link_layer(frame: bytes, most: float = 2, vlan_types: tuple[int, ...] = VLAN_TYPES) -> tuple[int, int]:
    """The EtherType behind the VLAN tags, and where its content starts. A node looks behind two."""
    start = 14
    while (ether_type := int.from_bytes(frame[start - 2 : start])) in vlan_types and start < 14 + 4 * most:
        start += 4
    return ether_type, start


def ip_header(frame: bytes, ether_type: int, at: int) -> Ip:
    if ether_type == IPV4:
        first, length, fragment_field, protocol, sender, receiver = _IPV4.unpack_from(frame, at)
        return Ip(sender, receiver, protocol, 4 * (first & 0xF), length, fragment_field)
    length, protocol, sender, receiver = _IPV6.unpack_from(frame, at)
    return Ip(sender, receiver, protocol, 40, 40 + length)


def claim(frame: bytes, at: int) -> tuple[int, int, int, int]:
    """The flags, next protocol and port in our header, and where the payload starts."""
    first, protocol, tag_length, port = _CLAIM.unpack_from(frame, at)
    return first & 0xF, protocol, port, at + HEADER_SIZE + tag_length


def transport(frame: bytes, protocol: int, at: int) -> tuple[int | None, int, int, int] | None:
    """As `claim`, but behind a fragment header too, and with None for the flags if the packet has no tag.

    There is none in a later piece, and none of the policy's in a control epoch.
    """
    flags, port = None, 0
    if protocol == IP_PROTOCOL and frame[at] >> 4 == VERSION:
        if frame[at + 1] >= DATA_EPOCHS:
            return None
        flags, protocol, port, at = claim(frame, at)
    if protocol == FRAGMENT:
        return None if PORTS.unpack_from(frame, at)[1] & ~7 else (flags, frame[at], port, at + 8)
    return flags, protocol, port, at
