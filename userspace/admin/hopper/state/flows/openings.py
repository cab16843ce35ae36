"""Since when each flow has been permitted, and its hosts have been where they are. There is a row for each address.

A flow that was added yesterday has carried nothing for a year, and is not unused for that.
"""

import hashlib
import struct
from dataclasses import dataclass, field

from hopper.domain import Domain
from hopper.policy import channels
from hopper.policy.channels import NONE, Channels

KIND = "openings"

_FORMAT = 1
_HEAD = struct.Struct(">B8s8sd")
_PART = struct.Struct(">BId")


@dataclass(slots=True)
class Opening:
    """An address has had this `place` from `since`. `parts` has what it may send to each receiver, and from when."""

    place: bytes = b""
    since: float = 0
    parts: dict[bytes, list[tuple[Channels, float]]] = field(default_factory=dict)

    def permitted_since(self, receiver: bytes, asked: Channels) -> float | None:
        """None unless all of it is."""
        since = self.since
        for part, time in self.parts.get(receiver, ()):
            if (left := channels.difference(asked, part)) != asked:
                asked, since = left, max(since, time)
        return None if asked else since


def place_of(domain: Domain, address: bytes) -> bytes:
    """A digest of all that decides which nodes see the packets of a host's or a group's address."""
    facts: list[object] = [domain.spelled(address)]
    for host in domain.groups[address].members if address in domain.groups else [domain.owners[address]]:
        facts += [domain.profiles[host].port, [(node, domain.profiles[node].isolates) for node in domain.holders(host)]]
    return _digest(facts)


def follow(row: bytes, place: bytes, granted: dict[bytes, Channels], now: float) -> bytes:
    """An address's row, now that it is in this place and may send this to each receiver. `row` may be empty."""
    digest = _digest(sorted(granted.items()))
    if row.startswith(bytes([_FORMAT]) + place + digest):
        return row
    old = decode(row)
    pieces = [_HEAD.pack(_FORMAT, place, digest, old.since if old.place == place else now)]
    for receiver, new in granted.items():
        parts = [(channels.intersection(part, new), time) for part, time in old.parts.get(receiver, ())]
        parts.append((channels.difference(new, channels.union(NONE, *(part for part, _ in parts))), now))
        pieces += [_PART.pack(len(receiver), len(part), time) + receiver + part for part, time in parts if part]
    return b"".join(pieces)


def decode(row: bytes) -> Opening:
    """Empty if it is damaged, or of a later format."""
    try:
        version, place, _, since = _HEAD.unpack_from(row)
        found, end = Opening(place, since), _HEAD.size
        while version == _FORMAT and end < len(row):
            address_size, size, time = _PART.unpack_from(row, end)
            middle = end + _PART.size + address_size
            end = middle + size
            found.parts.setdefault(row[middle - address_size : middle], []).append((row[middle:end], time))
    except struct.error:
        return Opening()
    return found if version == _FORMAT and end == len(row) else Opening()


def _digest(facts: object) -> bytes:
    return hashlib.blake2s(repr(facts).encode(), digest_size=8).digest()
