"""Which zone each device is shown in, and the conduits between zones."""

import ipaddress
from itertools import permutations

from hopper.audit.loosenings import of_rule
from hopper.audit.model import Conduit, Zone
from hopper.audit.plant import Plant
from hopper.policy.model import Host
from hopper.policy.stages import ENFORCE

ZONE = "zone"
NO_ZONE, NETWORK = "(no zone)", "(network)"
_FEW_HOSTS = 8


def assign(plant: Plant) -> tuple[str, dict[str, str]]:
    """What the zones are made from, and each device's. Forwarders and delegates that are no hosts have their own."""
    basis, of_host = _partition(plant)
    return basis, {name: of_host.get(name, NETWORK) for name in plant.policy.profiles}


def _partition(plant: Plant) -> tuple[str, dict[str, str]]:
    hosts = plant.policy.hosts.values()
    if any(host.zone for host in hosts):
        return ZONE, {host.name: _zone(host) for host in hosts}
    if len(hosts) <= _FEW_HOSTS:
        return "host", {host.name: host.name for host in hosts}
    groups = {host.name: host.groups[0] if host.groups else "(no group)" for host in hosts}
    if 2 * sum(bool(host.groups) for host in hosts) >= len(hosts) and len(set(groups.values())) > 1:
        return "group", groups
    networks = {host.name: _network(host) for host in hosts}
    if len(set(networks.values())) > 1:
        return "network", networks
    served: dict[str, str] = {}
    for at, rule in plant.live.items():
        for host in rule.listeners:
            served.setdefault(host.name, f"serves {next(iter(plant.wording.flows[at].services))}")
    return "service", {host.name: served.get(host.name, "serves nothing") for host in hosts}


def _zone(host: Host) -> str:
    """A floating address that names none is in that of its halves."""
    of_halves = {half.zone for half in host.shared_by}
    return host.zone or (of_halves.pop() if len(of_halves) == 1 else None) or NO_ZONE


def _network(host: Host) -> str:
    if host.is_network:
        return host.name
    address = host.addresses[0]
    if len(address) == 6:
        return "Ethernet only"
    return str(ipaddress.ip_network((address, 24 if len(address) == 4 else 64), strict=False))


def zones(plant: Plant, zone_of: dict[str, str]) -> list[Zone]:
    """In the policy's order, which tends to be the plant's own."""
    found: dict[str, Zone] = {}
    for name, zone in zone_of.items():
        entry = found.setdefault(zone, Zone(zone, [], 0, [], []))
        if name in plant.networks or name in plant.floating:
            (entry.networks if name in plant.networks else entry.floating).append(name)
            continue
        entry.devices.append(name)
        is_lax = min(plant.levels.of_host(name), plant.levels.of_transit(name)) < ENFORCE
        entry.below_enforce += is_lax or plant.is_open(name) or name in plant.unmanaged
    return sorted(found.values(), key=lambda zone: (zone.name == NETWORK, zone.name == NO_ZONE))


def conduits(plant: Plant, zone_of: dict[str, str], order: list[Zone]) -> list[Conduit]:
    found: dict[tuple[str, str], Conduit] = {}
    joined: dict[tuple[str, str], dict[str, set[str]]] = {}

    def conduit(ends: tuple[str, str]) -> Conduit:
        return found.setdefault(ends, Conduit(*ends, [], 0, [], False, [], [], False))

    for at, rule in plant.live.items():
        senders, listeners = (_by_zone(side, zone_of) for side in (rule.senders, rule.listeners))
        loosened = any(of_rule(rule))
        for source, some in senders.items():
            for target, others in listeners.items():
                if len(some) == 1 and some == others:
                    continue
                one = conduit((source, target))
                one.services += plant.wording.flows[at].services
                one.lines.append(rule.line)
                one.networks += sorted((some | others) & plant.networks.keys() - set(one.networks))
                one.unauthenticated |= not (plant.unmanaged.isdisjoint(some) and plant.unmanaged.isdisjoint(others))
                one.loosened |= loosened or one.unauthenticated
                reached = joined.setdefault((source, target), {})
                for sender in some:
                    reached.setdefault(sender, set()).update(others)
    for ends, reached in joined.items():
        found[ends].pairs = sum(len(others) - (sender in others) for sender, others in reached.items())
        found[ends].services = list(dict.fromkeys(found[ends].services))
    for delegate, cell in plant.cells.items():
        meeting = ({zone_of[name] for name in names if name in plant.policy.hosts} for names in cell.unchecked)
        for source, target in {ends for zones in meeting for ends in permutations(zones, 2)}:
            conduit((source, target)).shared_delegates.append(delegate)
            found[source, target].loosened = True
    place = {zone.name: at for at, zone in enumerate(order)}
    return sorted(found.values(), key=lambda one: (place[one.from_zone], place[one.to_zone]))


def _by_zone(hosts: tuple[Host, ...], zone_of: dict[str, str]) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for host in hosts:
        found.setdefault(zone_of[host.name], set()).add(host.name)
    return found
