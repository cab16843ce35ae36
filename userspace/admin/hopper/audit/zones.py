"""Which zone each device is shown in."""

import ipaddress
from functools import lru_cache

from hopper.audit.model import Zone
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
    for rule in plant.live.values():
        for host in rule.listeners:
            served.setdefault(host.name, f"serves {rule.service_words[0]}")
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
    return _network_text(address[:3] if len(address) == 4 else address[:8])


@lru_cache(1 << 12)
def _network_text(start: bytes) -> str:
    return str(ipaddress.ip_network((start.ljust(4 if len(start) == 3 else 16, b"\0"), 8 * len(start))))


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
