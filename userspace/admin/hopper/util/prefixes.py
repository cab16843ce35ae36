"""Prefixes and sets of IP addresses.

A packed prefix is its first address, and then one byte with the number of its free bits. A single address stands for
itself, so every packed address is a prefix too.
"""

import ipaddress
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

# The first number and the one after the last. IPv6 follows IPv4, with a gap so that the two never merge.
Span = tuple[int, int]
Owner = TypeVar("Owner")

_IPV6 = 1 << 128


def join(address: bytes, free_bits: int) -> bytes:
    return address + bytes([free_bits]) if free_bits else address


def split(prefix: bytes) -> tuple[bytes, int]:
    """Its address and its free bits."""
    return (prefix[:-1], prefix[-1]) if len(prefix) in (5, 17) else (prefix, 0)


def pack(network: ipaddress.IPv4Network | ipaddress.IPv6Network) -> bytes:
    return join(network.network_address.packed, network.max_prefixlen - network.prefixlen)


def span(prefix: bytes) -> Span:
    """That of a MAC address is empty."""
    address, free_bits = split(prefix)
    first = int.from_bytes(address) + _IPV6 * (len(address) == 16)
    return (0, 0) if len(address) == 6 else (first, first + (1 << free_bits))


class Addresses:
    """A set of IPv4 and IPv6 addresses."""

    def __init__(self, spans: Iterable[Span] = ()) -> None:
        # Where membership begins and ends, in turn.
        self._edges: list[int] = []
        for one in sorted(spans):
            self.add(one)

    @classmethod
    def of(cls, prefixes: Iterable[bytes]) -> "Addresses":
        return cls(map(span, prefixes))

    @classmethod
    def parse(cls, *networks: str) -> "Addresses":
        return cls.of(pack(ipaddress.ip_network(network)) for network in networks)

    def __bool__(self) -> bool:
        return bool(self._edges)

    def __iter__(self) -> Iterator[Span]:
        return zip(self._edges[::2], self._edges[1::2], strict=True)

    def __sub__(self, other: "Addresses") -> "Addresses":
        return Addresses(gap for one in self for gap in other.gaps_in(one))

    def __and__(self, other: "Addresses") -> "Addresses":
        return self - (self - other)

    @property
    def size(self) -> int:
        return sum(end - first for first, end in self)

    def add(self, one: Span) -> None:
        if one[0] < one[1]:
            left, right = bisect_left(self._edges, one[0]), bisect_right(self._edges, one[1])
            self._edges[left:right] = [one[0]] * (left % 2 == 0) + [one[1]] * (right % 2 == 0)

    def gaps_in(self, one: Span) -> list[Span]:
        left, right = bisect_right(self._edges, one[0]), bisect_left(self._edges, one[1])
        edges = [one[0]] * (left % 2 == 0) + self._edges[left:right] + [one[1]] * (right % 2 == 0)
        return list(zip(edges[::2], edges[1::2], strict=True))

    def meets(self, prefix: bytes) -> bool:
        one = span(prefix)
        return one[0] < one[1] and self.gaps_in(one) != [one]

    def prefixes(self) -> list[bytes]:
        """The fewest that make it up, in order."""
        found: list[bytes] = []
        for first, end in self:
            kind = ipaddress.IPv6Address if first >= _IPV6 else ipaddress.IPv4Address
            found += map(pack, ipaddress.summarize_address_range(kind(first % _IPV6), kind((end - 1) % _IPV6)))
        return found


class Directory(Generic[Owner]):
    """Says whose prefix an address lies in. The prefixes do not overlap."""

    def __init__(self, prefixes: Iterable[tuple[bytes, Owner]]) -> None:
        self._entries = sorted(((span(prefix), owner) for prefix, owner in prefixes), key=lambda entry: entry[0])

    def find(self, address: bytes) -> Owner | None:
        first, end = span(address)
        at = bisect_right(self._entries, first, key=lambda entry: entry[0][0]) - 1
        return self._entries[at][1] if at >= 0 and first < end <= self._entries[at][0][1] else None
