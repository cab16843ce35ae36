"""Which receiver keys of a group each holder gets: words of a constant-weight code, found greedily.

The distance between two holders is the number of MACs that one checks and the other cannot compute.
"""

import random
import secrets
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from itertools import combinations, islice
from math import comb

from hopper.protocol import Parameters
from hopper.suites import SUITES

MIN_PRIVATE_BYTES = 4

# The indices of the MACs that each holder checks, rising.
Shares = dict[str, list[int]]

_MAX_CANDIDATES = 20_000
# The search for more distance than is needed takes quadratic time, so larger groups go without.
_MAX_OPTIMISED = 500

_random = secrets.SystemRandom()


def fits(parameters: Parameters, holders: int) -> bool:
    return len(_code(parameters.macs, _needed(parameters), holders)) == holders


def draw(parameters: Parameters, holders: Collection[str], forgeable: bool) -> Shares:
    """Fresh shares for one epoch, as far apart as fits."""
    macs, distance, count = parameters.macs, _needed(parameters), len(holders)
    if forgeable:
        return {name: list(range(macs)) for name in sorted(holders)}
    while count <= _MAX_OPTIMISED and distance < macs // 2 and len(_code(macs, distance + 1, count)) == count:
        distance += 1
    # The code is public; shuffling keeps secret which MACs a holder checks.
    order = _random.sample(range(macs), macs)
    words = _code(macs, distance, count)
    return {name: sorted(order[at] for at in _indices(word)) for name, word in zip(sorted(holders), words, strict=True)}


def extend(shares: Shares, parameters: Parameters, holders: Collection[str], forgeable: bool) -> Shares:
    """The shares of a live epoch, with one for each late holder that fits beside them."""
    late = sorted(set(holders) - shares.keys())
    if not late:
        return shares
    if forgeable or (not shares and fits(parameters, len(late))):
        return shares | draw(parameters, late, forgeable)
    macs, taken = parameters.macs, [_word(indices) for indices in shares.values()]
    if any(word.bit_count() != _weight(macs) for word in taken):
        return shares
    order = _random.sample(range(macs), macs)
    shuffled = (_word(order[at] for at in _indices(word)) for word in _candidates(macs))
    return shares | dict(zip(late, map(_indices, _greedy(shuffled, _needed(parameters), taken)), strict=False))


def remedies(parameters: Parameters, holders: int) -> list[str]:
    """The least `macs`, and the least `mac_bytes`, with which that many holders fit."""
    suite, macs, size = parameters.suite, parameters.macs, parameters.mac_bytes
    options = {
        "macs": {more: (more, size) for more in range(macs + 1, SUITES[suite].max_macs + 1)},
        "mac_bytes": {more: (macs, more) for more in range(size + 1, SUITES[suite].max_mac_bytes + 1)},
    }
    found = []
    for key, tried in options.items():
        usable = (value for value, (n, each) in tried.items() if n * each <= SUITES[suite].mac_room)
        if value := next((value for value in usable if fits(Parameters(suite, *tried[value]), holders)), None):
            found.append(f"{key}: {value}")
    return found


def _needed(parameters: Parameters) -> int:
    return -(-MIN_PRIVATE_BYTES // parameters.mac_bytes)


def _weight(macs: int) -> int:
    return (macs + 1) // 2


def _word(indices: Iterable[int]) -> int:
    return sum(1 << index for index in indices)


def _indices(word: int) -> list[int]:
    return [index for index in range(word.bit_length()) if word >> index & 1]


@lru_cache(4)
def _candidates(macs: int) -> list[int]:
    """Every word, or a sample that is the same each time, so that what fitted at `check` fits at every rekey."""
    weight = _weight(macs)
    if comb(macs, weight) <= _MAX_CANDIDATES:
        return list(map(_word, combinations(range(macs), weight)))
    draws = random.Random(macs)
    words = [_word(draws.sample(range(macs), weight)) for _ in range(_MAX_CANDIDATES)]
    return [_word(range(weight)), _word(range(macs - weight, macs)), *words]


@lru_cache(256)
def _code(macs: int, distance: int, count: int) -> tuple[int, ...]:
    """`count` words, or fewer if no more are found."""
    words = _candidates(macs)
    found = tuple(islice(_greedy(words, distance, []), count))
    if len(found) < count and distance == 2:
        # Words whose indices have the same sum modulo their length are two apart (Graham and Sloane): a good start.
        by_sum = sorted(words, key=lambda word: sum(_indices(word)) % macs)
        return max(found, tuple(islice(_greedy(by_sum, distance, []), count)), key=len)
    return found


def _greedy(candidates: Iterable[int], distance: int, taken: list[int]) -> Iterator[int]:
    """Each candidate that keeps its distance from `taken` and from those before it."""
    if distance > 2:
        for word in candidates:
            if all((word & ~other).bit_count() >= distance for other in reversed(taken)):
                taken.append(word)
                yield word
        return

    # Two words are closer than 2 exactly if they are equal after each loses one index, which a set finds at once.
    def shadow(word: int) -> list[int]:
        return [word] if distance == 1 else [word ^ 1 << index for index in _indices(word)]

    covered = {part for word in taken for part in shadow(word)}
    for word in candidates:
        if covered.isdisjoint(parts := shadow(word)):
            covered.update(parts)
            yield word
