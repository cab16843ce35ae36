"""Which root keys each class of forwarders holds."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field

from hopper.keys import coverfree
from hopper.protocol import MAX_MACS
from hopper.util.errors import HopperError

RANDOM = "random"
COVER_FREE = "cover-free"
MANUAL = "manual"

# The indices of the root keys that each class holds, rising.
Plan = dict[str, list[int]]

_random = secrets.SystemRandom()


class NoPlanError(HopperError):
    """The distribution cannot serve these classes with this many keys."""


@dataclass(frozen=True)
class Distribution:
    """The policy's `distribution`. `tolerate` is the number of fallen classes that the plan should survive."""

    scheme: str = RANDOM
    probability: float = 0.2
    min_keys: int = 2
    tolerate: int = 1
    keys: Plan = field(default_factory=dict)

    def size_limits(self, macs: int) -> tuple[int, int]:
        """The fewest and the most keys in a random draw. Only a probability of 1 asks for all."""
        return (macs, macs) if self.probability == 1 else (self.min_keys, macs - 1)


def draw(distribution: Distribution, macs: int, classes: Iterable[str]) -> Plan:
    """A fresh plan for one epoch."""
    names = sorted(set(classes))
    if distribution.scheme == MANUAL:
        return {name: distribution.keys[name] for name in names}
    if distribution.scheme == COVER_FREE:
        return _draw_cover_free(distribution, macs, names)
    return {name: _draw_random(distribution, macs) for name in names}


def extend(plan: Plan, macs: int, classes: Iterable[str], distribution: Distribution, meant_for: int) -> Plan:
    """The plan of a live epoch, with keys for the classes that it lacks. `distribution` is for `meant_for` keys."""
    names = set(classes)
    late = sorted(names - set(plan))
    if late and macs == meant_for:
        drawn = draw(distribution, macs, names)
        return plan | {name: drawn[name] for name in late}
    # Two keys, or one where two would be all.
    return plan | {name: sorted(_random.sample(range(macs), 2 if macs > 2 else 1)) for name in late}


def _draw_random(distribution: Distribution, macs: int) -> list[int]:
    fewest, most = distribution.size_limits(macs)
    if fewest > most:
        raise NoPlanError(
            f"with macs: {macs}, a class cannot hold at least {fewest} keys and still not all; "
            "raise macs, lower min_keys, or set probability: 1 to give every class every key"
        )
    size = sum(_random.random() < distribution.probability for _ in range(macs))
    return sorted(_random.sample(range(macs), min(max(size, fewest), most)))


def _draw_cover_free(distribution: Distribution, macs: int, names: list[str]) -> Plan:
    t, min_keys = distribution.tolerate, distribution.min_keys
    sets = coverfree.construct(macs, len(names), t, min_keys)
    if sets is None:
        larger = (n for n in range(macs + 1, MAX_MACS + 1) if coverfree.construct(n, len(names), t, min_keys))
        needed = next(larger, None)
        advice = f"set macs: {needed}" if needed else f"even macs: {MAX_MACS} is too few, so use the random scheme"
        raise NoPlanError(
            f"no cover-free plan is known for {len(names)} classes with tolerate: {t} and macs: {macs}; "
            f"{advice}, or lower tolerate, or merge classes"
        )
    # The construction is public; shuffling keeps secret which MACs a class checks.
    order = _random.sample(range(macs), macs)
    return {
        name: sorted(order[key] for key in range(macs) if mask >> key & 1)
        for name, mask in zip(names, sets, strict=True)
    }
