"""What each node has counted on each flow, packed: as objects, a large plant's counters take hundreds of megabytes."""

import struct
from collections import defaultdict
from typing import NamedTuple

from hopper.policy.channels import Pair, Run

# Pairs share this many buckets, and a look-up reads through one.
_BUCKETS = 1 << 17
_FIGURES = "BBHBIQQffd"


class Seen(NamedTuple):
    """What one node has counted on one flow."""

    channel: Run
    way: int
    node: str
    packets: int
    size: int
    packet_rate: float
    byte_rate: float
    last: float


class Sums:
    def __init__(self) -> None:
        self._nodes: list[str] = []
        self._buckets: dict[int, bytearray] = defaultdict(bytearray)

    def add(self, pair: Pair, seen: Seen) -> None:
        if seen.node not in self._nodes[-1:]:
            self._nodes.append(seen.node)
        key, channel = b"".join(pair), seen.channel
        fields = key, channel.protocol, channel.flags, channel.first, seen.way, len(self._nodes) - 1, *seen[3:]
        self._buckets[_bucket(key)] += struct.pack(f">{len(key)}s{_FIGURES}", *fields)

    def of(self, pair: Pair) -> list[Seen]:
        key = b"".join(pair)
        entries = struct.iter_unpack(f">{len(key)}s{_FIGURES}", self._buckets.get(_bucket(key), b""))
        return [
            Seen(Run(protocol, flags, port, port), way, self._nodes[node], *figures)
            for _, protocol, flags, port, way, node, *figures in (one for one in entries if one[0] == key)
        ]


def _bucket(key: bytes) -> int:
    """Keys of different sizes never share one."""
    return len(key) * _BUCKETS + hash(key) % _BUCKETS
