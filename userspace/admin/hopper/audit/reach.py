"""What a compromised device or class reaches: at once, and if all that it reaches is compromised in turn."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice

from hopper.audit import bits
from hopper.audit.model import MAX_REACH_NAMES, ClassReach, Reach
from hopper.audit.plant import Plant
from hopper.policy.services import NO_REPLY
from hopper.protocol import ICMP, ICMPV6, TCP, UDP

FLOWS, NEIGHBOURS, DEVICES, FORGERY, UNGUARDED, UNMANAGED, POSING, ROOT_KEYS = WAYS = (
    *("flows", "neighbours", "its devices' keys", "forgeable group", "unenforced hosts", "unmanaged hosts"),
    *("posing as an unmanaged host", "all root keys"),
)
# The other protocols' replies are ordinary flows, which the server may start.
_ONLY_ANSWERED = (TCP, UDP, ICMP, ICMPV6)


class Graph:
    """Of the machines and networks. A floating address is no machine: its halves stand in its place."""

    def __init__(self, plant: Plant) -> None:
        self._plant = plant
        self._names = [name for name in plant.policy.profiles if name not in plant.floating]
        self._bit = {name: 1 << at for at, name in enumerate(self._names)}
        self._everyone = self._set(self._names)
        self._networks = self._set(plant.networks)
        self._ways: dict[str, dict[str, int]] = {name: dict.fromkeys(WAYS, 0) for name in self._names}
        self._services: dict[str, dict[str, None]] = {name: {} for name in self._names}
        self._add_flows()
        self._add_cells()
        self._add_unmanaged()
        self._add_shortcuts()
        self._direct = [bits.union(self._ways[name].values()) for name in self._names]
        self._onward = _closure(self._direct)

    def devices(self, zone_of: dict[str, str]) -> list[Reach]:
        """The worst first."""
        zones: dict[str, int] = {}
        for name, bit in self._bit.items():
            zones[zone_of[name]] = zones.get(zone_of[name], 0) | bit

        @cache
        def listed(reached: int) -> list[str]:
            return [self._names[at] for at in islice(bits.members(reached), MAX_REACH_NAMES)]

        found = []
        unguarded = self._set(self._plant.unguarded | self._plant.unmanaged)
        for name, direct, onward in zip(self._names, self._direct, self._onward, strict=True):
            others, ways = ~self._bit[name], self._ways[name]
            direct, onward = direct & others, onward & others
            through = [way for way in WAYS if ways[way] & others]
            touched = [zone for zone, members in zones.items() if members & onward]
            networks = name in self._plant.networks, listed(direct & self._networks), listed(onward & self._networks)
            direct, onward = direct & ~self._networks, onward & ~self._networks
            # What everyone reaches says least about this device, so it comes last.
            names = (listed(direct & ~unguarded) + listed(direct & unguarded))[:MAX_REACH_NAMES]
            counts, services = (direct.bit_count(), onward.bit_count(), len(touched)), list(self._services[name])
            lists = through, services, names, touched[:MAX_REACH_NAMES]
            found.append(Reach(name, zone_of[name], *counts, *lists, *networks))
        return sorted(found, key=lambda one: (-one.onward, -one.direct))

    def classes(self) -> list[ClassReach]:
        policy, strength = self._plant.policy, self._plant.strength
        found = []
        for name in sorted(set(policy.forwarders.values())):
            forwarders = [node for node, other in policy.forwarders.items() if other == name]
            fallen, known = self._set(forwarders), strength.class_bits[name]
            links = {link.name for node in forwarders for link, _ in policy.settings.links_of(node)}
            direct, onward = (
                (bits.union(table[at] for at in bits.members(fallen)) & ~fallen & ~self._networks).bit_count()
                for table in (self._direct, self._onward)
            )
            left = strength.seal_bits or round(strength.tag_bits - known, 1)
            found.append(ClassReach(name, forwarders, known, left, sorted(links), direct, onward))
        return found

    def _set(self, names: Iterable[str]) -> int:
        return bits.union(self._bit[name] for name in names)

    def _machines(self, names: Iterable[str]) -> set[str]:
        """Those that are not revoked, with the halves in the place of a floating address."""
        plant = self._plant
        named = set(names) - plant.revoked
        halves = {half for name in named & plant.floating.keys() for half in plant.floating[name]}
        return (named - plant.floating.keys()) | (halves - plant.revoked)

    def _add_flows(self) -> None:
        plant = self._plant
        for at, rule in plant.live.items():
            senders, listeners = (self._machines(host.name for host in side) for side in (rule.senders, rule.listeners))
            services = plant.wording.flows[at].services
            self._permit(senders, listeners, services)
            both_ways = [word for word, runs in services.items() if any(r.protocol not in _ONLY_ANSWERED for r in runs)]
            if both_ways and rule.reply != NO_REPLY:
                self._permit(listeners, senders, both_ways)

    def _permit(self, senders: set[str], receivers: set[str], services: Iterable[str]) -> None:
        reached, named = self._set(receivers), dict.fromkeys(services)
        for name in senders:
            if reached & ~self._bit[name]:
                self._ways[name][FLOWS] |= reached
                self._services[name] |= named

    def _add_cells(self) -> None:
        for delegate, cell in self._plant.cells.items():
            own = self._ways[delegate]
            # Isolation is the delegate's own work, so it does not hold against the delegate.
            own[NEIGHBOURS] |= self._set(cell.members)
            for names in cell.unchecked:
                neighbours = self._set(names)
                for name in names:
                    self._ways[name][NEIGHBOURS] |= neighbours
            for name in () if delegate in self._plant.revoked else cell.members:
                own[DEVICES] |= self._ways[name][FLOWS]
                self._services[delegate] |= self._services[name]

    def _add_unmanaged(self) -> None:
        """Forwarders admit their flows by address, so whoever can send untagged packets has both ends of those."""
        plant = self._plant
        unmanaged, posing = self._set(plant.unmanaged), bits.union(self._ways[name][FLOWS] for name in plant.unmanaged)
        for name, ways in self._ways.items():
            if not plant.policy.profiles[name].via or name in plant.unguarded:
                ways[UNMANAGED] = unmanaged
                ways[POSING] = posing & ~ways[FLOWS]

    def _add_shortcuts(self) -> None:
        plant, policy = self._plant, self._plant.policy
        for group in policy.groups.values():
            if group.forgeable:
                members = self._machines(group.members)
                reached = self._set(members)
                for node in {node for name in members for node in policy.hosts[name].holders} - plant.revoked:
                    self._ways[node][FORGERY] |= reached
        unguarded = self._set(plant.unguarded)
        for ways in self._ways.values():
            ways[UNGUARDED] = unguarded
        strength = plant.strength
        masters = [node for node, name in policy.forwarders.items() if strength.class_bits[name] == strength.tag_bits]
        # No forwarder holds the keys of a seal.
        masters = [] if strength.seal_bits else masters
        if policy.settings.controller:
            masters.append(policy.settings.controller.host)
        for node in masters:
            self._ways[node] = dict.fromkeys(WAYS, 0) | {ROOT_KEYS: self._everyone}


def _closure(direct: list[int]) -> list[int]:
    """For each device, all that paths lead to. A device that is already done brings its whole result along."""
    onward, done = list(direct), 0
    for start in _ends_first(direct):
        reached, followed = direct[start], 1 << start
        while pending := reached & ~followed:
            at = (pending & done or pending).bit_length() - 1
            reached |= onward[at]
            followed |= 1 << at | (onward[at] if done >> at & 1 else 0)
        onward[start], done = reached, done | 1 << start
    return onward


def _ends_first(direct: list[int]) -> Iterator[int]:
    """Each device after those that it leads to, as far as cycles allow."""
    unseen, path = (1 << len(direct)) - 1, list[int]()
    while unseen or path:
        if ahead := unseen & direct[path[-1]] if path else unseen:
            path.append(ahead.bit_length() - 1)
            unseen ^= 1 << path[-1]
        else:
            yield path.pop()
