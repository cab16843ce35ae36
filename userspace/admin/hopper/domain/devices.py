"""The addresses for which a node speaks, and where it is to find them."""

from collections.abc import Iterable, Iterator

from hopper.bundle import Device
from hopper.domain.model import Domain
from hopper.domain.staging import Staging
from hopper.policy.stages import NAMES


def _floating(domain: Domain, node: str) -> list[str]:
    return [host for host in domain.hosts_of(node) if domain.profiles[host].shared_by]


def floating_addresses(domain: Domain, node: str) -> list[bytes]:
    return [address for host in _floating(domain, node) for address in domain.addresses[host]]


def own_addresses(domain: Domain, node: str) -> list[bytes]:
    hosts = [node, *(host for host in _floating(domain, node) if node in domain.profiles[host].shared_by)]
    return [address for host in hosts for address in domain.addresses.get(host, ())]


def _places(domain: Domain, node: str, host: str) -> list[str]:
    """The devices through whose ports the host's frames come."""
    return [half for half in domain.halves(host, node) if half != node] if domain.profiles[host].shared_by else [host]


def of(domain: Domain, staging: Staging, node: str) -> list[Device]:
    """A revoked one stays listed, at `enforce` and with no keys, so that the delegate passes nothing for it."""

    def prefixes(host: str) -> Iterator[bytes]:
        for address in domain.addresses[host]:
            for prefix in domain.spelled(address):
                # While an epoch has it as part of another network, being listed would give it that one's flows.
                covering = (epoch for epoch in domain.epochs if epoch.covered.meets(prefix))
                if host not in domain.revoked_nodes or all(prefix in epoch.spelled(address) for epoch in covering):
                    yield prefix

    return [
        Device(prefix, NAMES[staging.level(host)], domain.profiles[place].mac, domain.profiles[place].port)
        for host in domain.devices.get(node, ())
        for prefix in prefixes(host)
        for place in _places(domain, node, host)
    ]


def members(domain: Domain, node: str, groups: Iterable[bytes]) -> list[tuple[bytes, str]]:
    """Each group with the port of each member behind the node."""
    behind = set(domain.hosts_of(node)) - {node}
    found = {
        (address, domain.profiles[place].port)
        for address in groups
        for host in behind.intersection(domain.groups[address].members)
        for place in _places(domain, node, host)
    }
    return sorted(found)
