"""The numbers, limits and records of the format."""

import struct
from enum import IntEnum

from hopper.protocol import FAMILY_BY_SIZE, KEY_SIZE, Flow, FreeBits, Parameters, family
from hopper.util import prefixes
from hopper.util.errors import HopperError

MAGIC = b"HOPB"
FORMAT_VERSION = 1
MAX_SIZE = 64 << 20
MAX_ADDRESSES = 64
MAX_NAME_BYTES = 255
MAX_NOTE = 512
MAX_PROTECTED = 32
MAX_LEGACY_SENDERS = 256
MAX_EXEMPT = 4096
MAX_UNMANAGED = 4096
MAX_BROADCASTS = 32
MIN_MTU = 576
KEEP_ALL = 0
UNLIMITED = 0xFFFFFFFF
LINK_KEY_SIZE = 32
ROUTING_KINDS = ("ospf", "bgp", "bfd", "rip")
LEGACY_KINDS = {
    name: number
    for number, name in enumerate(
        ("arp", "nd", "igmp", "mld", "icmp-errors", "stp", "lldp", "dhcp", "vrrp", "ptp", *ROUTING_KINDS), start=1
    )
}
CUSTOM_KINDS = range(16, 24)
STAGES = ("enforce", "tag", "accept", "observe")
LINK_KINDS = {"vxlan": 1, "l2tp": 2}

HEADER = struct.Struct(">4sHHI16sQ")
RECORD = struct.Struct(">HH")
LEGACY = struct.Struct(">BI")
CUSTOM_LEGACY = struct.Struct(">BIHH")
LEGACY_SENDER = struct.Struct(">B17s")
EPOCH = struct.Struct(">IBBBB")
ROOT = struct.Struct(">B16s")
ADDRESS = struct.Struct(">B16s")
FLOW = struct.Struct(">BBBxHBB16s16s")
MEMBER = struct.Struct(">17s16s")
UNMANAGED = struct.Struct(f">{FLOW.size}sHxx")
CONTROLLER = struct.Struct(">17sH")
NEIGHBOUR = struct.Struct(">17s6s")
ROUTER = struct.Struct(">17sB")
KEEP = struct.Struct(">I?")
PLACE = struct.Struct(">B6s16s")  # of a device, after its address
LINK = struct.Struct(">16sBBIHH17s17s16s17sB")
RELAY = struct.Struct(f">17sH{LINK_KEY_SIZE}s")
GROUP = struct.Struct(">17sI")
LINK_KEY = struct.Struct(f">I{LINK_KEY_SIZE}s")
NUMBERS = struct.Struct(">BH")
SLEEPS = RATE = struct.Struct(">I")
ISSUED = struct.Struct(">Q")
EXPIRY = struct.Struct(f">QH?{FLOW.size}s")
CRC_SIZE = 4
FIRST_OPTIONAL_TYPE = 0x8000

_ROOM_FOR_FLOWS = MAX_SIZE - (1 << 20)
_SIZE_BY_FAMILY = {number: size for size, number in FAMILY_BY_SIZE.items()}


class BundleError(HopperError, ValueError):
    """The bytes are not a bundle that this version reads, or the contents do not fit in one."""


class Type(IntEnum):
    DOMAIN = 1
    NODE = 2
    MTU = 3
    LEGACY = 4
    EPOCH = 5
    ROOT_KEY = 6
    RECEIVER = 7
    FLOW = 8
    REVOKED = 9
    ADDRESS = 10
    CONTROLLER = 11
    SOURCE = 12
    INTERFACE = 13
    NEIGHBOUR = 14
    CONTROL_EPOCH = 15
    KEEP = 16
    LEGACY_SENDERS = 17
    STAGE = 18
    DEVICE = 19
    INSIDE = 20
    OUTSIDE = 21
    UNREADY = 22
    EXEMPT = 23
    BROADCAST = 24
    LINK = 25
    GROUP = 26
    LINK_KEY = 27
    NETWORK = 28
    REPLAY_LIMIT = 29
    PROTECTED = 30
    ROUTING = 31
    NUMBERS = 32
    ISOLATE = 33
    MEMBER = 34
    UNMANAGED = 35
    SHARED = 36
    JOIN = 37
    GREET = 38
    RELAY = 39
    RELAY_KEY = 40
    NOTE = 0x8001
    ROUTER = 0x8002
    ISSUED = 0x8003
    EXPIRY = 0x8004
    SLEEPS = 0x8005


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise BundleError(problem)


def flow_limit(parameters: Parameters) -> int:
    """How many flows one node can send on: two epochs' keys must fit."""
    return _ROOM_FOR_FLOWS // (2 * _flow_record_size(parameters.keys))


def revocation_limit(macs: int, flows: int) -> int:
    """How many revoked flows fit beside two epochs' keys for `flows`. `macs` counts the seal's keys too."""
    return max(0, _ROOM_FOR_FLOWS - 2 * flows * _flow_record_size(macs)) // _flow_record_size(0)


def _flow_record_size(keys: int) -> int:
    return RECORD.size + FLOW.size + keys * KEY_SIZE


def pack_address(address: bytes) -> bytes:
    return ADDRESS.pack(family(address), address)


def unpack_address(value: bytes) -> bytes:
    return _unpad(*ADDRESS.unpack(value))


def pack_prefix(prefix: bytes, fields: bytes = b"") -> bytes:
    """A record that starts with an address. After its other `fields`, a network's has its free bits."""
    address, free_bits = prefixes.split(prefix)
    return prefixes.join(pack_address(address) + fields, free_bits)


def pack_flow(flow: Flow) -> bytes:
    (receiver, receiver_free), (sender, sender_free) = prefixes.split(flow.receiver), prefixes.split(flow.sender)
    return FLOW.pack(
        family(receiver), flow.flags, flow.protocol, flow.port, receiver_free, sender_free, receiver, sender
    )


def unpack_flow(value: bytes) -> Flow:
    family_number, flags, protocol, port, _, _, receiver, sender = FLOW.unpack(value)
    return Flow(_unpad(family_number, receiver), _unpad(family_number, sender), protocol, port, flags)


def unpack_free_bits(value: bytes) -> FreeBits:
    """Those of a packed flow."""
    receiver, sender = FLOW.unpack(value)[4:6]
    return receiver, sender


def _unpad(family_number: int, padded: bytes) -> bytes:
    require(family_number in _SIZE_BY_FAMILY, f"address family {family_number}")
    size = _SIZE_BY_FAMILY[family_number]
    require(not any(padded[size:]), "an address is not padded with zeros")
    return padded[:size]
