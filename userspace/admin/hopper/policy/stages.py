"""Where each host and forwarder is in a roll-out, and the order in which they move.

Each step moves one wave by one level, and is safe with any mix of nodes before and after it. `accept` takes two levels
because a node must read tags before its peers may be told that it does.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

OBSERVE, READING, ACCEPT, TAG, ENFORCE = range(5)
LEVELS = {"observe": OBSERVE, "accept": ACCEPT, "tag": TAG, "enforce": ENFORCE}
NAMES = ("observe", "accept", "accept", "tag", "enforce")
# Under `transit`, the domain's own stage, which holds for the nodes that are not forwarders.
DOMAIN = ""


@dataclass(frozen=True)
class Levels:
    """By the name of a host, and of a forwarder. Those at ENFORCE are left out."""

    hosts: dict[str, int] = field(default_factory=dict)
    transit: dict[str, int] = field(default_factory=dict)

    def of_host(self, name: str) -> int:
        return self.hosts.get(name, ENFORCE)

    def of_transit(self, name: str) -> int:
        return self.transit.get(name, ENFORCE)


@dataclass(frozen=True)
class Front:
    """The lowest level that has yet to rise, and the highest that has yet to fall. The defaults say nothing."""

    floor: int = OBSERVE
    ceiling: int = ENFORCE


@dataclass(frozen=True)
class Rollout:
    """`at` is what bundles say, and `goal` what the policy does."""

    at: Levels = field(default_factory=Levels)
    goal: Levels = field(default_factory=Levels)

    @property
    def moving(self) -> bool:
        return self.at != self.goal

    @property
    def front(self) -> Front:
        pairs = [*_pairs(self.at.hosts, self.goal.hosts).values(), *_pairs(self.at.transit, self.goal.transit).values()]
        return Front(
            min((at for at, goal in pairs if at < goal), default=ENFORCE),
            max((at for at, goal in pairs if at > goal), default=OBSERVE),
        )

    @property
    def lowering(self) -> bool:
        return self.front.ceiling > OBSERVE

    def step(self) -> "Rollout":
        """Lowers from the top; once nothing is left to lower, raises from the bottom."""
        front = self.front
        if self.lowering:
            return self.caught_up(replace(front, ceiling=front.ceiling - 1))
        return self.caught_up(replace(front, floor=front.floor + 1))

    def caught_up(self, front: Front) -> "Rollout":
        """As it stands when the waves have come that far."""
        return self._moved(
            lambda at, goal: min(goal, max(at, front.floor)) if at < goal else max(goal, min(at, front.ceiling))
        )

    def toward(self, goal: Levels, hosts: Collection[str], transit: Collection[str]) -> "Rollout":
        """With another goal. The named ones stay where they are, and newcomers start at theirs."""
        at = Levels(
            _sparse(goal.hosts | {name: self.at.of_host(name) for name in hosts}),
            _sparse(goal.transit | {name: self.at.of_transit(name) for name in transit}),
        )
        return Rollout(at, goal)

    def _moved(self, move: Callable[[int, int], int]) -> "Rollout":
        def moved(at: dict[str, int], goal: dict[str, int]) -> dict[str, int]:
            return _sparse({name: move(*pair) for name, pair in _pairs(at, goal).items()})

        return replace(
            self, at=Levels(moved(self.at.hosts, self.goal.hosts), moved(self.at.transit, self.goal.transit))
        )


def _pairs(at: dict[str, int], goal: dict[str, int]) -> dict[str, tuple[int, int]]:
    return {name: (at.get(name, ENFORCE), goal.get(name, ENFORCE)) for name in at | goal}


def _sparse(levels: dict[str, int]) -> dict[str, int]:
    return {name: level for name, level in levels.items() if level != ENFORCE}


def jumps(before: Levels, after: Levels, hosts: Collection[str], transit: Collection[str]) -> set[str]:
    """Those of the named that skip a stage."""
    order = list(LEVELS)

    def skips(old: int, new: int) -> bool:
        return abs(order.index(NAMES[old]) - order.index(NAMES[new])) > 1

    found = {name for name in hosts if skips(before.of_host(name), after.of_host(name))}
    return found | {name for name in transit if skips(before.of_transit(name), after.of_transit(name))}
