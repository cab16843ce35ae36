"""What a compromised device or class reaches: at once, and if all that it reaches is compromised in turn."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from hopper.audit.closure import NO_TARGET, Closure
from hopper.audit.model import MAX_REACH_NAMES, ClassReach, Reach, Rows
from hopper.audit.plant import Plant
from hopper.audit.ways import MASTER, Step, Ways

# A larger set that is reached gets a vertex of its own, so that it is listed once for all who reach it.
_FEW = 4


class _Common(NamedTuple):
    """What all of one kind reach directly. The lists have the first few, as they are shown."""

    reached: set[int]
    size: int
    machines: list[int]
    networks: list[int]


class _Onward:
    """The zones, or the networks, that paths lead to. `label` gives a machine's, if it has one."""

    def __init__(self, closure: Closure, names: list[str], label: Callable[[str], str | None]) -> None:
        self._labels = [one for one in dict.fromkeys(map(label, names)) if one is not None]
        place: dict[str | None, int] = {one: at for at, one in enumerate(self._labels)}
        self._targets = [place.get(label(name), NO_TARGET) for name in names]
        self._component = closure.component
        self._counts, self._lowest, self._alone = closure.listed(self._targets, MAX_REACH_NAMES + 1)

    def of(self, at: int) -> tuple[int, list[str]]:
        """How many, and the first. Its own counts only if it leads to another machine that has it."""
        component, own = self._component[at], self._targets[at] if at in self._alone else NO_TARGET
        listed = [self._labels[one] for one in self._lowest[component] if one != own]
        return self._counts[component] - (own != NO_TARGET), listed[:MAX_REACH_NAMES]


class Graph:
    def __init__(self, plant: Plant, zone_of: dict[str, str]) -> None:
        self._plant, self._zone_of, self._ways = plant, zone_of, Ways(plant)
        names, place = self._ways.names, self._ways.place
        self._networks = {place[name] for name in plant.networks}
        self._unguarded = {place[name] for name in plant.unguarded | plant.unmanaged}
        self._common = {kind: self._summed_up(steps) for kind, steps in self._ways.common.items()}
        self._classes: dict[str, list[str]] = {}
        for node, name in plant.policy.forwarders.items():
            self._classes.setdefault(name, []).append(node)

        closure = Closure(self._successors())
        counts = closure.count([at < len(names) and at not in self._networks for at in range(len(closure.component))])
        # Each of these counts takes in the machines that the paths start from.
        self._counts = [counts[one] for one in closure.component]
        self._zones = _Onward(closure, names, zone_of.get)
        self._onward_networks = _Onward(closure, names, lambda name: name if name in plant.networks else None)
        self._order = sorted(place.values(), key=lambda at: -self._onward(at) * len(names) - self._direct(at)[0])

    def devices(self) -> Rows[Reach]:
        """The worst first."""
        return Rows(self._order, self._row)

    def wide(self, enough: float) -> list[str]:
        """Those that reach so many onward, and do not simply hold every key."""
        ways = self._ways
        return [ways.names[at] for at in self._order if ways.kind[at] != MASTER and self._onward(at) >= enough]

    def classes(self) -> list[ClassReach]:
        settings, strength, ways = self._plant.policy.settings, self._plant.strength, self._ways
        found = []
        for vertex, (name, forwarders) in enumerate(self._classes.items(), len(ways.names)):
            fallen, known = {ways.place[node] for node in forwarders}, strength.class_bits[name]
            links = {link.name for node in forwarders for link, _ in settings.links_of(node)}
            direct = _reached(step for at in fallen for step in ways.own.get(at, ()))
            direct.update(*(self._common[kind].reached for kind in {ways.kind[at] for at in fallen}))
            counts = len(direct - fallen - self._networks), self._counts[vertex] - len(fallen)
            left = strength.seal_bits or round(strength.tag_bits - known, 1)
            found.append(ClassReach(name, forwarders, known, left, sorted(links), *counts))
        return sorted(found, key=lambda one: one.name)

    def _successors(self) -> list[tuple[int, ...]]:
        """Of the machines, then of each class, and then of the large sets."""
        ways = self._ways
        found: list[tuple[int, ...]] = [()] * len(ways.names)
        found += [tuple(ways.place[node] for node in nodes) for nodes in self._classes.values()]
        vertices: dict[int, int] = {}

        def toward(reached: tuple[int, ...]) -> tuple[int, ...]:
            if len(reached) <= _FEW:
                return reached
            if vertices.setdefault(id(reached), len(found)) == len(found):
                found.append(reached)
            return (vertices[id(reached)],)

        for at, kind in enumerate(ways.kind):
            steps = *ways.own.get(at, ()), *ways.common[kind]
            found[at] = tuple({to for step in steps for to in toward(step.reached)})
        return found

    def _summed_up(self, steps: list[Step]) -> _Common:
        reached = _reached(steps)
        machines, networks = self._as_shown(reached - self._networks), sorted(reached & self._networks)
        return _Common(reached, len(machines), machines[: MAX_REACH_NAMES + 1], networks[: MAX_REACH_NAMES + 1])

    def _as_shown(self, machines: set[int]) -> list[int]:
        """What everyone reaches says least about a device, so it comes last."""
        return sorted(machines - self._unguarded) + sorted(machines & self._unguarded)

    def _direct(self, at: int) -> tuple[int, set[int]]:
        """How many machines, and what it reaches beyond the others of its kind."""
        common = self._common[self._ways.kind[at]]
        more = _reached(self._ways.own.get(at, ())) - common.reached - {at}
        return common.size - (at in common.reached and at not in self._networks) + len(more - self._networks), more

    def _onward(self, at: int) -> int:
        return self._counts[at] - (at not in self._networks)

    def _row(self, at: int) -> Reach:
        names, common = self._ways.names, self._common[self._ways.kind[at]]
        (direct, more), (zones, zone_names) = self._direct(at), self._zones.of(at)
        machines = self._as_shown((more - self._networks).union(common.machines) - {at})
        networks = sorted((more & self._networks).union(common.networks) - {at})
        return Reach(
            name=names[at],
            zone=self._zone_of[names[at]],
            direct=direct,
            onward=self._onward(at),
            zones=zones,
            through=self._ways.through(at),
            services=self._ways.services(at),
            direct_names=[names[one] for one in machines[:MAX_REACH_NAMES]],
            zone_names=zone_names,
            network=at in self._networks,
            direct_networks=[names[one] for one in networks[:MAX_REACH_NAMES]],
            onward_networks=self._onward_networks.of(at)[1],
        )


def _reached(steps: Iterable[Step]) -> set[int]:
    return set[int]().union(*(step.reached for step in steps))
