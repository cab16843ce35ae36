"""Sets of channels. A channel is a flow without its addresses: protocol, flags and port.

The control channel is another thing, and is in hopper.control.

A set is kept as packed runs of ports, in order. Equal sets are equal bytes, a port range costs six bytes, and the many
address pairs that a rule covers share one object.
"""

import struct
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from hopper.protocol import ANY_PORT, ENCRYPTED, ETHER_NAMES, ETHERNET, ICMP, ICMPV6, REPLY, TCP, UDP, Flow

Channels = bytes
NONE: Channels = b""

# A receiver's address and a sender's, and what each such pair may use.
Pair = tuple[bytes, bytes]
Grants = dict[Pair, Channels]

PROTOCOL_NAMES = {TCP: "tcp", UDP: "udp", ICMP: "icmp", ICMPV6: "icmpv6"}

_RUN = struct.Struct(">BBHH")
_PING_NAMES = {(ICMP, 8): "ping", (ICMP, 0): "ping reply", (ICMPV6, 128): "ping", (ICMPV6, 129): "ping reply"}
_ETHER_WORDS = {number: name for name, number in ETHER_NAMES.items()}
_CACHE_SIZE = 4096


class Run(NamedTuple):
    """Ports, ICMP types or EtherTypes, from `first` to `last`."""

    protocol: int
    flags: int
    first: int
    last: int

    def __str__(self) -> str:
        if self.flags & ENCRYPTED:
            return f"{self._replace(flags=self.flags & ~ENCRYPTED)} encrypted"
        if self.protocol == ETHERNET:
            return ", ".join(_ETHER_WORDS.get(at, f"ether/{at:#06x}") for at in range(self.first, self.last + 1))
        if self.protocol not in PROTOCOL_NAMES:
            return f"ip/{self.protocol}"
        if self.first == self.last and (self.protocol, self.first) in _PING_NAMES:
            return _PING_NAMES[self.protocol, self.first]
        ports = str(self.first) if self.first == self.last else f"{self.first}-{self.last}"
        text = f"{PROTOCOL_NAMES[self.protocol]}/{'any' if self.flags & ANY_PORT else ports}"
        return f"{text} reply" if self.flags & REPLY else text


def pack(parts: Iterable[Run]) -> Channels:
    """The set that these runs cover."""
    merged: list[Run] = []
    for run in sorted(parts):
        if merged and merged[-1][:2] == run[:2] and run.first <= merged[-1].last + 1:
            merged[-1] = merged[-1]._replace(last=max(run.last, merged[-1].last))
        else:
            merged.append(run)
    return b"".join(_RUN.pack(*run) for run in merged)


def runs(channels: Channels) -> list[Run]:
    return [Run(*fields) for fields in _RUN.iter_unpack(channels)]


@lru_cache(_CACHE_SIZE)
def union(*sets: Channels) -> Channels:
    return pack(runs(b"".join(sets)))


@lru_cache(_CACHE_SIZE)
def difference(channels: Channels, removed: Channels) -> Channels:
    holes = runs(removed)
    left = []
    for run in runs(channels):
        start = run.first
        for hole in holes:
            if hole[:2] == run[:2] and hole.first <= run.last and hole.last >= start:
                if hole.first > start:
                    left.append(run._replace(first=start, last=hole.first - 1))
                start = hole.last + 1
        if start <= run.last:
            left.append(run._replace(first=start))
    return pack(left)


def intersection(channels: Channels, others: Channels) -> Channels:
    return difference(channels, difference(channels, others))


@lru_cache(_CACHE_SIZE)
def in_clear(channels: Channels) -> Channels:
    """Without ENCRYPTED. Only issued and revoked channels have that flag: a grant permits both forms."""
    return pack(run._replace(flags=run.flags & ~ENCRYPTED) for run in runs(channels))


@lru_cache(_CACHE_SIZE)
def encrypted(channels: Channels) -> Channels:
    return pack(run._replace(flags=run.flags | ENCRYPTED) for run in runs(channels))


@lru_cache(_CACHE_SIZE)
def drawn_in(granted: Channels, secret: Channels) -> Channels:
    """`secret`, and what else of `granted` must be encrypted so that each packet still takes the flow that it would.

    A sender tries encrypted flows first. One for any port would take every packet of its protocol, and a UDP reply
    would take the requests that a server sends from its own port, which the receiver would drop as unsolicited.
    """
    wide = {run.protocol for run in runs(secret) if run.flags & ANY_PORT}
    answers = any(run.protocol == UDP and run.flags == REPLY for run in runs(secret))
    taken = (run for run in runs(granted) if run.protocol in wide or (answers and run[:2] == (UDP, 0)))
    return union(secret, pack(taken))


@lru_cache(_CACHE_SIZE)
def with_every_port(channels: Channels) -> Channels:
    """The set, and the exact ports that its ANY_PORT channels take in."""
    wide = [Run(run.protocol, run.flags & REPLY, 1, 0xFFFF) for run in runs(channels) if run.flags & ANY_PORT]
    return union(channels, pack(wide))


@lru_cache(_CACHE_SIZE)
def permitted(asked: Channels, granted: Channels) -> Channels:
    """The part of `asked` on which a sender can start traffic. `any` on either side meets every port of the other."""
    if not granted:
        return NONE
    return intersection(with_every_port(asked), with_every_port(granted))


def admits(granted: Channels, flow: Flow) -> bool:
    return bool(permitted(pack([Run(flow.protocol, flow.flags & ~ENCRYPTED, flow.port, flow.port)]), granted))


@lru_cache(_CACHE_SIZE)
def widened(channels: Channels) -> Channels:
    """The ANY_PORT channels that would take in these ports."""
    return pack(Run(run.protocol, run.flags | ANY_PORT, 0, 0) for run in runs(channels) if run.protocol in (TCP, UDP))


@lru_cache(_CACHE_SIZE)
def shadowing_replies(channels: Channels) -> Channels:
    """The replies that a sender would choose before its own ANY_PORT requests, on ports that clients draw at random."""
    wide = {run.protocol for run in runs(channels) if run.flags == ANY_PORT}
    return pack(run for run in runs(channels) if run.protocol in wide and run.flags == REPLY and run.last >= 1024)


@lru_cache(_CACHE_SIZE)
def count(channels: Channels) -> int:
    return sum(run.last - run.first + 1 for run in runs(channels))


@lru_cache(_CACHE_SIZE)
def describe(channels: Channels) -> str:
    """The set in the policy's words."""
    return ", ".join(dict.fromkeys(str(run) for run in runs(channels)))


def flows(receiver: bytes, sender: bytes, channels: Channels) -> Iterator[Flow]:
    for protocol, flags, first, last in _RUN.iter_unpack(channels):
        for port in range(first, last + 1):
            yield Flow(receiver, sender, protocol, port, flags)
