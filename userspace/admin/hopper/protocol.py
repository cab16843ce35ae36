"""The protocol's constants, an epoch's parameters, and the key hierarchy: root, receiver, flow."""

import ipaddress
import socket
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import NamedTuple

from hopper import primitives
from hopper.suites import AES, SEALED_SUITE, SUITES
from hopper.util import numbers, prefixes

VERSION = 1
IP_PROTOCOL, ETHER_TYPE = numbers.configured()
# Version and flags, epoch, next protocol, tag length, port, instance, sequence number.
HEADER = struct.Struct(">BBBBHHQ")
HEADER_SIZE = HEADER.size
KEY_SIZE = 16
MAX_MACS = 32
# A sealed tag starts with the seal and two bytes of free bits, and the seal takes two more keys.
SEAL_SIZE = 16
SEALED_MACS_AT = SEAL_SIZE + 2
SEAL_KEYS = 2

DATA_EPOCHS = 128

# In the order of every table of counters.
VERDICTS = (
    *("passed", "untagged", "malformed", "unknown_epoch", "no_key", "wrong_port", "bad_tag", "revoked", "replay"),
    *("no_room", "unsolicited", "no_flow", "too_big", "rate_limited", "legacy", "sent", "bad_seal"),
)
DROPS = tuple(verdict for verdict in VERDICTS if verdict not in ("passed", "legacy", "sent"))

REPLY = 1
ANY_PORT = 2
ENCRYPTED = 4

# How many low bits of the receiver's address, and of the sender's, the keys ignore.
FreeBits = tuple[int, int]
NO_FREE_BITS: FreeBits = (0, 0)

ICMP = 1
TCP = 6
UDP = 17
FRAGMENT = 44
ICMPV6 = 58

# Each of these can have any other protocol behind it, so its key would grant everything.
FORBIDDEN_PROTOCOLS = frozenset({0, 43, FRAGMENT, 51, 60, IP_PROTOCOL})

FAMILY_BY_SIZE = {4: 1, 16: 2, 6: 3}
FAMILY_NAMES = {4: "IPv4", 16: "IPv6", 6: "MAC"}

# In Ethernet mode a flow has this protocol, and its port is the EtherType.
ETHERNET = 0
ETHER_NAMES = {"goose": 0x88B8, "sampled-values": 0x88BA, "profinet": 0x8892, "ethercat": 0x88A4, "llc": 0}


@dataclass(frozen=True)
class Parameters:
    """What an epoch fixes besides its keys."""

    suite: str = "aes-sha256"
    macs: int = 10
    mac_bytes: int = 2

    def __post_init__(self) -> None:
        if self.suite not in SUITES:
            raise ValueError(f"unknown suite {self.suite!r}; use one of {', '.join(SUITES)}")
        suite = SUITES[self.suite]
        if not 1 <= self.macs <= suite.max_macs:
            raise ValueError(f"macs is {self.macs}; use 1 to {suite.max_macs} with {self.suite}")
        if not 1 <= self.mac_bytes <= suite.max_mac_bytes:
            raise ValueError(f"mac_bytes is {self.mac_bytes}; use 1 to {suite.max_mac_bytes} with {self.suite}")
        if not 8 <= self.macs * self.mac_bytes <= suite.mac_room:
            raise ValueError(
                f"{self.macs} macs of {self.mac_bytes} mac_bytes make a tag of {self.macs * self.mac_bytes} bytes; "
                f"choose them so that it has 8 to {suite.mac_room}"
            )

    @property
    def sealed(self) -> bool:
        """Whether the tag has a seal, and so flows can be encrypted and have free bits."""
        return SUITES[self.suite].sealed

    @property
    def keys(self) -> int:
        """How many keys a root, a receiver or a flow has: one for each MAC, then the seal's."""
        return self.macs + SEAL_KEYS * self.sealed

    @property
    def macs_at(self) -> int:
        """Where the MACs start in the tag."""
        return SEALED_MACS_AT * self.sealed

    @property
    def tag_length(self) -> int:
        """The tag's size on the wire, with its padding."""
        return (self.macs_at + self.macs * self.mac_bytes + 3) & ~3


class Flow(NamedTuple):
    """What one set of flow keys permits. Addresses are packed: 4, 16 or 6 bytes.

    In a bundle, an end may be a network's prefix: its cut address, and one more byte with the number of its free bits.
    """

    receiver: bytes
    sender: bytes
    protocol: int
    port: int
    flags: int


def family(address: bytes) -> int:
    """The number that stands for a packed address's kind in key derivation and in bundles."""
    if len(address) not in FAMILY_BY_SIZE:
        raise ValueError(f"an address has 4, 16 or 6 bytes, not {len(address)}")
    return FAMILY_BY_SIZE[len(address)]


def address_text(address: bytes) -> str:
    """Of a packed address or prefix."""
    if len(address) == 4:
        return socket.inet_ntoa(address)
    address, free_bits = prefixes.split(address)
    text = address.hex(":") if len(address) == 6 else str(ipaddress.ip_address(address))
    return f"{text}/{8 * len(address) - free_bits}" if free_bits else text


def is_group(address: bytes) -> bool:
    """Whether it is a multicast address of any family, or 255.255.255.255."""
    if len(address) == 4:
        return address[0] >> 4 == 0xE or address == b"\xff" * 4
    return address[0] == 0xFF if len(address) == 16 else bool(address[0] & 1)


def link_key(roots: Sequence[bytes], identifier: int) -> bytes:
    """A site link's key in an epoch. It takes every root key, so no other forwarder can derive it."""
    return sha256(b"link" + identifier.to_bytes(4) + b"".join(roots)).digest()


def cut(address: bytes, free_bits: int) -> bytes:
    """The address with its free bits cleared."""
    if not 0 <= free_bits < 8 * len(address):
        raise ValueError(f"an address of {8 * len(address)} bits cannot have {free_bits} free bits")
    return (int.from_bytes(address) >> free_bits << free_bits).to_bytes(len(address)) if free_bits else address


def _cut_in(suite: str, address: bytes, free_bits: int) -> bytes:
    if free_bits and not SUITES[suite].sealed:
        raise ValueError(f"{suite} has no free bits; use {SEALED_SUITE}")
    return cut(address, free_bits)


def receiver_keys(suite: str, roots: Sequence[bytes], address: bytes, *, free_bits: int = 0) -> list[bytes]:
    """The keys with which `address`, or the network around it, checks everything that is sent to it."""
    address = _cut_in(suite, address, free_bits)
    return SUITES[suite].prf_each(roots, bytes([family(address), free_bits, 0, 0]) + address)


def sender_keys(
    suite: str, of_receiver: Sequence[bytes], flow: Flow, *, free_bits: FreeBits = NO_FREE_BITS
) -> list[bytes]:
    """The keys with which a sender tags `flow`, from its receiver's."""
    return SUITES[suite].prf_each(of_receiver, _label(suite, flow, flow.sender, free_bits[1]))


def keys_of_senders(suite: str, of_receiver: Sequence[bytes], flows: Sequence[Flow]) -> list[bytes]:
    """For each of some flows to one receiver, as a bundle names them, its `sender_keys` joined."""
    labels = [_label(suite, flow, *prefixes.split(flow.sender)) for flow in flows]
    if SUITES[suite] is AES:
        return primitives.aes_cbc_of_each(of_receiver, labels)
    return [b"".join(SUITES[suite].prf_each(of_receiver, label)) for label in labels]


def _label(suite: str, flow: Flow, sender: bytes, free_bits: int) -> bytes:
    label = struct.pack(">BBH", family(sender) | flow.flags << 2, flow.protocol, flow.port)
    return label + _cut_in(suite, sender, free_bits) + bytes([free_bits]) * SUITES[suite].sealed


def receiver_key(suite: str, root: bytes, address: bytes, *, free_bits: int = 0) -> bytes:
    return receiver_keys(suite, [root], address, free_bits=free_bits)[0]


def flow_key(suite: str, receiver_key: bytes, flow: Flow, *, free_bits: FreeBits = NO_FREE_BITS) -> bytes:
    return sender_keys(suite, [receiver_key], flow, free_bits=free_bits)[0]


def flow_keys(suite: str, roots: Iterable[bytes], flow: Flow, *, free_bits: FreeBits = NO_FREE_BITS) -> list[bytes]:
    """The keys of `flow` under each root key."""
    of_receiver = receiver_keys(suite, list(roots), flow.receiver, free_bits=free_bits[0])
    return sender_keys(suite, of_receiver, flow, free_bits=free_bits)
