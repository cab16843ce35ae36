"""The ways by which a compromised machine gets at others in one step."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from hopper.audit.plant import Plant
from hopper.policy.services import NO_REPLY
from hopper.protocol import ICMP, ICMPV6, TCP, UDP

FLOWS, NEIGHBOURS, DEVICES, FORGERY, UNGUARDED, UNMANAGED, POSING, ROOT_KEYS = WAYS = (
    *("flows", "neighbours", "its devices' keys", "forgeable group", "unenforced hosts", "unmanaged hosts"),
    *("posing as an unmanaged host", "all root keys"),
)
# The other protocols' replies are ordinary flows, which the server may start.
_ONLY_ANSWERED = (TCP, UDP, ICMP, ICMPV6)
# Those that an enforcing delegate holds back, those that can send untagged packets, and those with every key.
HELD_BACK, FREE, MASTER = range(3)


class Step(NamedTuple):
    """One that several machines can take is the same object for each."""

    way: str
    reached: tuple[int, ...]
    services: Collection[str] = ()


class Ways:
    """Machines and networks go by their place in `names`. A floating address is no machine: its halves stand for it.

    A machine has its `own` steps, and those that are `common` to its `kind`.
    """

    def __init__(self, plant: Plant) -> None:
        self._plant = plant
        self.names = [name for name in plant.policy.profiles if name not in plant.floating]
        self.place = {name: at for at, name in enumerate(self.names)}
        self.own: dict[int, list[Step]] = defaultdict(list)
        self._add_flows()
        self._add_cells()
        self._add_groups()
        unguarded = Step(UNGUARDED, self._places(plant.unguarded))
        # Forwarders admit an unmanaged host's flows by address, so whoever can send untagged packets has both ends.
        unmanaged = Step(UNMANAGED, self._places(plant.unmanaged))
        posing = {to for at in unmanaged.reached for step in self._flows_of(at) for to in step.reached}
        self.common = {
            HELD_BACK: [unguarded],
            FREE: [unguarded, unmanaged, Step(POSING, tuple(posing))],
            MASTER: [Step(ROOT_KEYS, tuple(self.place.values()))],
        }
        self.kind = [
            HELD_BACK if plant.policy.profiles[name].via and name not in plant.unguarded else FREE
            for name in self.names
        ]
        for at in self._places(self._masters()):
            self.kind[at] = MASTER

    def through(self, at: int) -> list[str]:
        """The ways by which it reaches another."""
        own = [] if self.kind[at] == MASTER else self.own.get(at, [])
        by_flows = {to for step in self._flows_of(at) for to in step.reached}
        found = {
            step.way
            for step in (*own, *self.common[self.kind[at]])
            if any(to != at and not (step.way == POSING and to in by_flows) for to in step.reached)
        }
        return [way for way in WAYS if way in found]

    def services(self, at: int) -> list[str]:
        return list(dict.fromkeys(word for step in self.own.get(at, ()) for word in step.services))

    def _flows_of(self, at: int) -> list[Step]:
        return [step for step in self.own.get(at, ()) if step.way == FLOWS]

    def _places(self, names: Iterable[str]) -> tuple[int, ...]:
        return tuple(self.place[name] for name in names)

    def _machines(self, names: Iterable[str]) -> set[str]:
        """Those that are not revoked, with the halves in the place of a floating address."""
        floating, revoked = self._plant.floating, self._plant.revoked
        named = (name for name in names if name not in revoked)
        return {one for name in named for one in floating.get(name, (name,)) if one not in revoked}

    def _add(self, starts: Iterable[str], step: Step) -> None:
        for at in self._places(starts):
            if step.reached not in ((), (at,)):
                self.own[at].append(step)

    def _add_flows(self) -> None:
        plant = self._plant
        for rule in plant.live.values():
            senders, listeners = (self._machines(host.name for host in side) for side in (rule.senders, rule.listeners))
            services = plant.services(rule)
            self._add(senders, Step(FLOWS, self._places(listeners), services))
            both_ways = [word for word, runs in services.items() if any(r.protocol not in _ONLY_ANSWERED for r in runs)]
            if both_ways and rule.reply != NO_REPLY:
                self._add(listeners, Step(FLOWS, self._places(senders), both_ways))

    def _add_cells(self) -> None:
        for delegate, cell in self._plant.cells.items():
            # Isolation is the delegate's own work, so it does not hold against the delegate.
            self._add([delegate], Step(NEIGHBOURS, self._places(cell.members)))
            for names in cell.unchecked:
                self._add(names, Step(NEIGHBOURS, self._places(names)))
            for at in () if delegate in self._plant.revoked else self._places(cell.members):
                self.own[self.place[delegate]] += [step._replace(way=DEVICES) for step in self._flows_of(at)]

    def _add_groups(self) -> None:
        policy = self._plant.policy
        for group in policy.groups.values():
            if group.forgeable:
                members = self._machines(group.members)
                holders = {node for name in members for node in policy.hosts[name].holders} - self._plant.revoked
                self._add(holders, Step(FORGERY, self._places(members)))

    def _masters(self) -> Iterator[str]:
        policy, strength = self._plant.policy, self._plant.strength
        # No forwarder holds the keys of a seal.
        if not strength.seal_bits:
            yield from (
                node for node, its in policy.forwarders.items() if strength.class_bits[its] == strength.tag_bits
            )
        if policy.settings.controller:
            yield policy.settings.controller.host
