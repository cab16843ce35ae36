"""How much of a tag still holds when classes of forwarders fall. Nothing here reveals a key's index."""

import random
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import combinations
from math import comb

from hopper.domain.model import Epoch
from hopper.keys.keyplan import RANDOM, Distribution, Plan, draw
from hopper.protocol import SEAL_SIZE, Parameters

ACTUAL = "actual"
EXPECTED = "expected"

_REPORTED_FALLS = 5
_MAX_COALITIONS = 20_000
_WEAK_CLASS_BITS = 16
_WEAK_RECEIVER_BITS = 32
_WEAK_CHANCE = 0.01


@dataclass(frozen=True)
class Fall:
    """What is left when `classes` classes fall. `forwarder_bits` is None when no class is left."""

    classes: int
    receiver_bits: float
    forwarder_bits: float | None
    full_compromise: float
    exact: bool = True


@dataclass(frozen=True)
class Odds:
    """The chance that `classes` random draws hold every key: by our rules, and with no limit on a draw's size."""

    classes: int
    chance: float
    paper_formula: float


@dataclass(frozen=True)
class Strength:
    """Worst cases of a plan that exists (ACTUAL), or means over the plans that may be drawn (EXPECTED).

    `tag_bits` are those of the MACs, and `seal_bits` is 0 in a suite with no seal.
    """

    scheme: str
    basis: str
    tag_bits: int
    class_bits: dict[str, float]
    falls: list[Fall]
    odds: list[Odds]
    warnings: list[str]
    seal_bits: int


def of_policy(parameters: Parameters, distribution: Distribution, classes: Collection[str]) -> Strength:
    """What can be said before a plan is drawn. Only a random plan's strength depends on the draw."""
    n, bits = parameters.macs, 8 * parameters.mac_bytes
    if distribution.scheme != RANDOM or not classes:
        return of_plan(parameters, distribution, draw(distribution, n, classes))
    missed = _miss_chances(distribution, n)
    held = float(1 - missed[1])
    falls = []
    for t in _fall_counts(distribution, len(classes)):
        left = n * bits * float(missed[1] ** t)
        at_forwarder = round(left * held, 1) if t < len(classes) else None
        falls.append(Fall(t, round(left, 1), at_forwarder, _chance_of_all(missed, t)))
    class_bits = dict.fromkeys(sorted(classes), round(n * bits * held, 1))
    return _judge(parameters, distribution, EXPECTED, class_bits, falls)


def of_epoch(epoch: Epoch) -> Strength:
    return of_plan(epoch.parameters, epoch.distribution, epoch.plan)


def of_plan(parameters: Parameters, distribution: Distribution, plan: Plan) -> Strength:
    """The strength of the keys that the classes really hold."""
    masks = [sum(1 << index for index in indices) for _, indices in sorted(plan.items())]
    falls = [_worst_fall(parameters, masks, t) for t in _fall_counts(distribution, len(masks))]
    class_bits: dict[str, float] = {name: 8 * parameters.mac_bytes * len(plan[name]) for name in sorted(plan)}
    return _judge(parameters, distribution, ACTUAL, class_bits, falls)


def _fall_counts(distribution: Distribution, classes: int) -> list[int]:
    return sorted({min(t, classes) for t in (*range(1, _REPORTED_FALLS + 1), distribution.tolerate)} - {0})


def _miss_chances(distribution: Distribution, n: int) -> list[Fraction]:
    """For each j, the chance that one class holds none of j given keys."""
    p = Fraction(str(distribution.probability))
    fewest, most = distribution.size_limits(n)
    sizes = [(min(max(k, fewest), most), comb(n, k) * p**k * (1 - p) ** (n - k)) for k in range(n + 1)]
    return [
        sum((chance * Fraction(comb(n - j, size), comb(n, size)) for size, chance in sizes), Fraction())
        for j in range(n + 1)
    ]


def _chance_of_all(missed: Sequence[Fraction], t: int) -> float:
    # Inclusion and exclusion over the keys that nobody holds. The terms nearly cancel, hence exact fractions.
    n = len(missed) - 1
    return float(sum((-1) ** j * comb(n, j) * missed[j] ** t for j in range(n + 1)))


def _odds(distribution: Distribution, n: int) -> list[Odds]:
    missed = _miss_chances(distribution, n)
    return [
        Odds(t, _chance_of_all(missed, t), (1 - (1 - distribution.probability) ** t) ** n)
        for t in range(1, _REPORTED_FALLS + 1)
    ]


def _worst_fall(parameters: Parameters, masks: list[int], t: int) -> Fall:
    n, bits, indices = parameters.macs, 8 * parameters.mac_bytes, range(len(masks))
    exact = comb(len(masks), t) <= _MAX_COALITIONS
    coalitions: list[Sequence[int]]
    if exact:
        coalitions = list(combinations(indices, t))
    else:
        # A fixed seed makes the report repeatable; nothing secret depends on it.
        sampler = random.Random(t)
        coalitions = [sampler.sample(indices, t) for _ in range(_MAX_COALITIONS // 10)]
    full = sum(_known(masks, fallen).bit_count() == n for fallen in coalitions) / len(coalitions)
    if not exact:
        coalitions += _greedy_coalitions(masks, t, n)

    at_receiver = at_forwarder = n
    for fallen in coalitions:
        known = _known(masks, fallen)
        at_receiver = min(at_receiver, n - known.bit_count())
        if at_forwarder:
            left = ((masks[index] & ~known).bit_count() for index in indices if index not in fallen)
            at_forwarder = min(at_forwarder, min(left, default=0))
    return Fall(t, at_receiver * bits, at_forwarder * bits if t < len(masks) else None, full, exact)


def _known(masks: list[int], fallen: Sequence[int]) -> int:
    known = 0
    for index in fallen:
        known |= masks[index]
    return known


def _greedy_coalitions(masks: list[int], t: int, n: int) -> Iterator[list[int]]:
    """The classes that an attacker would pick, against the receivers and against each class in turn."""
    for victim, target in [(-1, (1 << n) - 1), *enumerate(masks)]:
        fallen: list[int] = []
        for _ in range(t):
            gains = [
                ((mask & target).bit_count(), i) for i, mask in enumerate(masks) if i != victim and i not in fallen
            ]
            fallen.append(max(gains)[1])
            target &= ~masks[fallen[-1]]
        yield fallen


def _judge(
    parameters: Parameters, distribution: Distribution, basis: str, class_bits: dict[str, float], falls: list[Fall]
) -> Strength:
    tag_bits = 8 * parameters.macs * parameters.mac_bytes
    odds = _odds(distribution, parameters.macs) if distribution.scheme == RANDOM and class_bits else []
    if seal_bits := 8 * SEAL_SIZE * parameters.sealed:
        # No class holds the seal's keys, and the suite is no stronger than its seal.
        falls = [replace(fall, receiver_bits=seal_bits) for fall in falls]
    warnings = [*_weak_classes(parameters, class_bits), *_weak_falls(parameters, distribution, falls)]
    return Strength(distribution.scheme, basis, tag_bits, class_bits, falls, odds, warnings, seal_bits)


def _every_key(parameters: Parameters) -> str:
    return "every MAC key" if parameters.sealed else "every root key"


def _weak_classes(parameters: Parameters, class_bits: dict[str, float]) -> Iterator[str]:
    mac_bits = 8 * parameters.mac_bytes
    for name, bits in class_bits.items():
        if bits == parameters.macs * mac_bits:
            harm = "get forgeries past all the others" if parameters.sealed else "forge any flow"
            yield f"class {name!r} holds {_every_key(parameters)}, so any of its forwarders can {harm}; give it fewer"
        elif bits < _WEAK_CLASS_BITS:
            yield f"class {name!r} checks only {bits:g} bits, which are easy to guess; raise mac_bytes or min_keys"
        elif bits == mac_bits:
            yield f"class {name!r} checks a single MAC; give it at least two keys"


def _weak_falls(parameters: Parameters, distribution: Distribution, falls: list[Fall]) -> Iterator[str]:
    def who(fall: Fall) -> str:
        return "one fallen class" if fall.classes == 1 else f"{fall.classes} fallen classes"

    tolerated = [fall for fall in falls if fall.classes <= distribution.tolerate]
    fatal = [f for f in falls if f.classes <= max(2, distribution.tolerate) and f.full_compromise >= _WEAK_CHANCE]
    thin = [fall for fall in tolerated if fall.receiver_bits < _WEAK_RECEIVER_BITS]
    blind = [fall for fall in tolerated if fall.forwarder_bits is not None and fall.forwarder_bits < 1]
    if fatal:
        yield (
            f"{who(fatal[0])} can yield {_every_key(parameters)} (chance {100 * fatal[0].full_compromise:.3g} %); "
            "raise macs or give each class fewer keys"
        )
    elif thin:
        yield (
            f"{who(thin[0])} can leave receivers only {thin[0].receiver_bits:g} bits to check; "
            "raise macs or mac_bytes, or give each class fewer keys"
        )
    if blind:
        yield (
            f"{who(blind[0])} can yield all the keys of another class, which then passes forgeries; "
            "scheme: cover-free rules that out"
        )
