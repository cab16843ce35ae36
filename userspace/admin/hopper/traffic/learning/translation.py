"""Recognises a packet that was captured on both sides of a NAT. Only IPv4 is looked at."""

from itertools import islice
from typing import NamedTuple

from hopper.protocol import TCP, UDP
from hopper.traffic.drafting.known import is_fixed
from hopper.traffic.learning.conversations import Key
from hopper.traffic.learning.uses import Translation

_MOST_REMEMBERED = 10_000
_MOST_HOPS = 4
# TCP's sequence numbers are nobody else's. Alike devices do send alike datagrams, but hardly in the same instant.
_TCP_DELAY, _OTHER_DELAY = 5 * 10**9, 50 * 10**6


class _Seen(NamedTuple):
    ttl: int
    key: Key
    moment: int


class Translations:
    def __init__(self) -> None:
        self._seen: dict[bytes, tuple[_Seen, ...]] = {}

    def match(self, key: Key, moment: int, header: bytes, content: bytes) -> list[tuple[Translation, Key]]:
        """Each translation that the packet shows, with the conversation in which the NAT's own address is used."""
        protocol, identification, own = key[0], header[4:6], _Seen(header[8], key, moment)
        # What no NAT changes. For ICMP, that follows the identifier.
        kept = content[4:12] if protocol == TCP else content[8 if protocol == UDP else 6 :][:16]
        if not any(kept):
            return []
        mark = header[9:10] + identification + kept
        others = self._seen.get(mark, ())
        if len(self._seen) >= _MOST_REMEMBERED:
            self._seen = dict(islice(self._seen.items(), _MOST_REMEMBERED // 2, None))
        self._seen[mark] = (*others[-_MOST_HOPS:], own)
        pairs = (sorted((own, other), reverse=True) for other in others)
        return [found for early, late in pairs if (found := _between(early, late, any(identification)))]


def _between(early: _Seen, late: _Seen, is_numbered: bool) -> tuple[Translation, Key] | None:
    (protocol, source, port, destination, _), (_, new_source, new_port, new_destination, _) = early.key, late.key
    is_prompt = abs(late.moment - early.moment) <= (_TCP_DELAY if protocol == TCP else _OTHER_DELAY)
    is_distinct = protocol == TCP or is_numbered or (port == new_port and not is_fixed(protocol, port))
    if not (is_prompt and is_distinct and 0 < early.ttl - late.ttl <= _MOST_HOPS):
        return None
    if source != new_source and destination == new_destination:
        return Translation(source, new_source, destination), late.key
    if source == new_source and destination != new_destination:
        return Translation(new_destination, destination, source), early.key
    return None
