"""What one installation has counted. Its row also says how far it has been read, so the two cannot disagree."""

import json
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import NamedTuple

from hopper.state.flows.counters import name_size

KIND = "ledgers"

_FORMAT = b"\1"
_COUNT = struct.Struct(">QQQQdQff")
_MISSED_READINGS, _SLACK_SECONDS = 3, 60
_GAP_FACTOR = 100


class Count(NamedTuple):
    """`packets` and `size` are all that there have been, and the `raw` ones are what the node's counter shows.

    It last rose in the node's `reading`, at the time `last`, and by these rates.
    """

    packets: int = 0
    size: int = 0
    raw_packets: int = 0
    raw_size: int = 0
    last: float = 0
    reading: int = 0
    packet_rate: float = 0
    byte_rate: float = 0

    def pack(self) -> bytes:
        return _COUNT.pack(*self)

    @classmethod
    def unpack(cls, packed: bytes) -> "Count":
        return cls._make(_COUNT.unpack(packed))


@dataclass(slots=True)
class Ledger:
    """The node's counters all start again whenever it has another `mark`. `reading` is the last that came whole.

    It has counted all its flows from `since` to `until`, but for a restart: `gap` seconds before it `resumed`. It has
    admitted only tagged packets from `strict_since`. It has `missed` as many packets under this mark, and is read every
    `interval` seconds. `counts` are packed, by name.
    """

    node: str
    mark: int = 0
    reading: int = 0
    missed: int = 0
    since: float = 0
    gap: float = 0
    resumed: float = 0
    strict_since: float = 0
    until: float = 0
    interval: float = 0
    counts: dict[bytes, bytes] = field(default_factory=dict, repr=False)

    @property
    def counted_since(self) -> float:
        """A restart is passed over once it is as nothing beside the time since."""
        is_slight = self.gap * _GAP_FACTOR <= self.until - self.resumed
        return self.since if is_slight else max(self.since, self.resumed)

    def is_fresh(self, now: float) -> bool:
        return now - self.until <= _MISSED_READINGS * self.interval + _SLACK_SECONDS

    def encode(self) -> bytes:
        head = json.dumps({name: getattr(self, name) for name in _HEAD}).encode()
        return b"".join([_FORMAT, head, b"\n", *map(b"".join, self.counts.items())])


_HEAD = [one.name for one in fields(Ledger) if one.name != "counts"]


def decode(row: bytes) -> Ledger | None:
    """None if it is damaged, or of a later format."""
    head, _, body = row[1:].partition(b"\n")
    try:
        return Ledger(**json.loads(head), counts=dict(_counts(body))) if row.startswith(_FORMAT) else None
    except (ValueError, TypeError, KeyError):
        return None


def _counts(body: bytes) -> Iterator[tuple[bytes, bytes]]:
    end = 0
    while end < len(body):
        start, middle = end, end + name_size(body[end])
        end = middle + _COUNT.size
        if end > len(body):
            raise ValueError("cut short")
        yield body[start:middle], body[middle:end]
