"""Grants as parts. Each is kept twice, by its receiver and by its sender, so that one node's are a few small reads."""

import zlib
from collections import defaultdict
from collections.abc import Iterable

from hopper.policy.channels import Grants, Pair
from hopper.state.postgres.parts import Parts

_SIDES = "to", "from"


def bucket(key: bytes) -> int:
    return zlib.crc32(key) & 0xFF


def read(parts: Parts, part: int, addresses: list[bytes] | None) -> Grants:
    found: Grants = {}
    if addresses is None:
        shared: dict[bytes, bytes] = {}
        share = shared.setdefault
        for name in parts.names(f"grants/{part}/to/"):
            for (receiver, sender), granted in parts.take(name).items():
                found[share(receiver, receiver), share(sender, sender)] = share(granted, granted)
        return found
    wanted = set(addresses)
    for side in range(len(_SIDES)):
        names = {_name(part, side, number) for number in set(map(bucket, wanted))}
        parts.fetch(names)
        for name in names:
            found.update(row for row in (parts.get(name) or {}).items() if row[0][side] in wanted)
    return found


def write(parts: Parts, part: int, changed: Iterable[Pair], new: Grants) -> None:
    by_bucket: dict[tuple[int, int], list[Pair]] = defaultdict(list)
    for pair in changed:
        by_bucket[0, bucket(pair[0])].append(pair)
        by_bucket[1, bucket(pair[1])].append(pair)
    parts.fetch(_name(part, *at) for at in by_bucket)
    for at, pairs in by_bucket.items():
        held = parts.get(name := _name(part, *at)) or {}
        for pair in pairs:
            if pair in new:
                held[pair] = new[pair]
            else:
                held.pop(pair, None)
        parts.put(name, held or None)


def _name(part: int, side: int, number: int) -> str:
    return f"grants/{part}/{_SIDES[side]}/{number}"
