"""Cover-free families: sets of keys such that no `t` of them together contain another. A set is a bit mask."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from math import isqrt


def construct(keys: int, count: int, t: int, min_size: int) -> list[int] | None:
    """`count` sets of at least `min_size` out of `keys` keys, none of them all, or None if we know no such family."""
    t = max(1, min(t, count - 1))
    for family in _candidates(keys, t, min_size):
        sets = list(islice(family, count))
        if len(sets) == count and all(mask.bit_count() < keys for mask in sets) and is_cover_free(sets, t):
            return sets
    return None


def is_cover_free(sets: Sequence[int], t: int) -> bool:
    """Check the property itself, whichever construction the sets came from."""
    for index, victim in enumerate(sets):
        overlaps = {other & victim for other in (*sets[:index], *sets[index + 1 :])}
        if _can_cover(victim, overlaps, t):
            return False
    return True


def _can_cover(target: int, parts: set[int], t: int) -> bool:
    if not target:
        return True
    parts = {part & target for part in parts}
    if target.bit_count() > t * max((part.bit_count() for part in parts), default=0):
        return False
    lowest = target & -target
    return any(_can_cover(target & ~part, parts, t - 1) for part in parts if part & lowest)


def _candidates(keys: int, t: int, min_size: int) -> Iterator[Iterator[int]]:
    """Families to try, the strongest first. Each has t * overlap < size, so t sets cannot fill another."""
    yield (((1 << min_size) - 1) << start for start in range(0, keys - min_size + 1, min_size))

    if t == 1:
        shapes = [(size, size - 1) for size in range(min_size, max(min_size, keys // 2) + 1)]
    else:
        shapes = [(1, 0), (t + 1, 1)] + [(5, 2)] * (t == 2)
    for size, overlap in shapes:
        # Keys that every set shares make up the minimum and do not affect the property.
        shared = max(0, min_size - size)
        yield _with_shared(_packing(keys - shared, size, overlap), shared)

    for order in (3, 5):
        shared = max(0, min_size - order)
        if t < order <= isqrt(max(0, keys - shared)):
            yield _with_shared(_affine_plane(order), shared)


def _with_shared(family: Iterator[int], shared: int) -> Iterator[int]:
    return (mask << shared | (1 << shared) - 1 for mask in family)


def _packing(keys: int, size: int, overlap: int) -> Iterator[int]:
    """In lexicographic order, each set of `size` keys that shares at most `overlap` with every set before it."""
    taken: set[tuple[int, ...]] = set()

    def extend(chosen: tuple[int, ...]) -> Iterator[int]:
        if len(chosen) == size:
            taken.update(combinations(chosen, overlap + 1))
            yield sum(1 << key for key in chosen)
            return
        for key in range(chosen[-1] + 1 if chosen else 0, keys - (size - len(chosen)) + 1):
            if taken.isdisjoint(combinations((*chosen, key), overlap + 1)):
                yield from extend((*chosen, key))

    return extend(())


def _affine_plane(order: int) -> Iterator[int]:
    """The lines of the plane over a prime field. Two lines meet at most once."""
    for x in range(order):
        yield sum(1 << (x * order + y) for y in range(order))
    for slope in range(order):
        for offset in range(order):
            yield sum(1 << (x * order + (slope * x + offset) % order) for x in range(order))
