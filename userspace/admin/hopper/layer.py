"""Scapy layers for IP mode. Importing this module makes scapy dissect tagged frames down to TCP, UDP or ICMP."""

from typing import SupportsIndex

from scapy.fields import (
    BitField,
    ByteEnumField,
    ByteField,
    FieldLenField,
    FlagsField,
    IntField,
    LongField,
    ShortField,
    XStrLenField,
)
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.inet6 import ICMPv6Unknown, IPv6, icmp6typescls
from scapy.packet import Packet, Raw, bind_layers

from hopper import protocol
from hopper.frames import (
    claim_of,
    decrypt,
    ethernet_flow_of,
    flow_of,
    receive,
    seal,
    tag,
    tag_ethernet,
    tag_fragments,
    untag,
    verify,
)

__all__ = [
    "Hopper",
    "HopperFragment",
    "claim_of",
    "decrypt",
    "ethernet_flow_of",
    "flow_of",
    "receive",
    "seal",
    "tag",
    "tag_ethernet",
    "tag_fragments",
    "untag",
    "verify",
]

_PROTOCOL_NAMES = {
    protocol.ICMP: "icmp",
    protocol.TCP: "tcp",
    protocol.UDP: "udp",
    protocol.FRAGMENT: "fragment",
    protocol.ICMPV6: "icmpv6",
}


def _icmpv6_class(payload: bytes) -> type[Packet]:
    # Scapy has a class for each ICMPv6 type, so a binding by protocol number cannot choose one.
    layer: object = icmp6typescls.get(payload[0]) if payload else None
    return layer if isinstance(layer, type) else ICMPv6Unknown


class _FlagNames(list[str]):
    """Release 0.1.0 called ENCRYPTED `RESERVED_4`, and programs may still."""

    def index(self, name: str, *limits: SupportsIndex) -> int:
        return super().index("ENCRYPTED" if name == "RESERVED_4" else name, *limits)


class Hopper(Packet):
    """The header and tag."""

    name = "HOPPER"
    fields_desc = [
        BitField("version", protocol.VERSION, 4),
        FlagsField("flags", 0, 4, _FlagNames(["REPLY", "ANY_PORT", "ENCRYPTED", "RESERVED_8"])),
        ByteField("epoch", 1),
        ByteEnumField("next_protocol", 59, _PROTOCOL_NAMES),
        FieldLenField("tag_length", None, length_of="tag", fmt="B"),
        ShortField("port", 0),
        ShortField("instance", 1),
        LongField("sequence", 1),
        XStrLenField("tag", bytes(protocol.Parameters().tag_length), length_from=lambda packet: packet.tag_length),
    ]

    def guess_payload_class(self, payload: bytes) -> type[Packet]:
        is_secret = self.flags & protocol.ENCRYPTED and self.next_protocol != protocol.FRAGMENT
        return Raw if is_secret else super().guess_payload_class(payload)

    def default_payload_class(self, payload: bytes) -> type[Packet]:
        return _icmpv6_class(payload) if self.next_protocol == protocol.ICMPV6 else Raw


class HopperFragment(Packet):
    """The header of a piece. `offset` counts units of 8 bytes."""

    name = "HOPPER fragment"
    fields_desc = [
        ByteEnumField("next_protocol", 59, _PROTOCOL_NAMES),
        ByteField("reserved", 0),
        BitField("offset", 0, 13),
        BitField("reserved_bits", 0, 2),
        BitField("more", 0, 1),
        IntField("identification", 0),
    ]

    def guess_payload_class(self, payload: bytes) -> type[Packet]:
        is_secret = isinstance(self.underlayer, Hopper) and self.underlayer.flags & protocol.ENCRYPTED
        return Raw if is_secret else super().guess_payload_class(payload)

    def default_payload_class(self, payload: bytes) -> type[Packet]:
        return _icmpv6_class(payload) if self.next_protocol == protocol.ICMPV6 and not self.offset else Raw


bind_layers(IP, Hopper, frag=0, proto=protocol.IP_PROTOCOL)
bind_layers(IPv6, Hopper, nh=protocol.IP_PROTOCOL)
bind_layers(Hopper, HopperFragment, next_protocol=protocol.FRAGMENT)
for _layer, _number in ((TCP, protocol.TCP), (UDP, protocol.UDP), (ICMP, protocol.ICMP)):
    bind_layers(Hopper, _layer, next_protocol=_number)
    bind_layers(HopperFragment, _layer, next_protocol=_number, offset=0)
