"""Where no tag vouches for a packet: between some neighbours, and on the flows of unmanaged hosts."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from hopper.domain.model import Domain
from hopper.policy import Group, Policy, channels
from hopper.policy.brownfield.delegates import cells
from hopper.policy.channels import NONE, Channels, Grants
from hopper.policy.model import Host
from hopper.util import prose

_FLOWS_SHOWN = 20


class Cell(NamedTuple):
    """What is behind one delegate. `same_port` has the sets that share a port, or may, which no isolation parts."""

    delegate: str
    isolates: bool
    members: list[str]
    same_port: list[list[str]]

    @property
    def unchecked(self) -> list[list[str]]:
        """The sets within which nothing checks."""
        return self.same_port if self.isolates else [[self.delegate, *self.members]]


def cells_of(policy: Policy) -> list[Cell]:
    return [
        Cell(name, policy.isolates[name], [one.name for one in members], _same_port(members))
        for name, members in cells(policy.hosts.values()).items()
    ]


def _same_port(members: list[Host]) -> list[list[str]]:
    """One that names no port may be on any."""
    ports = dict.fromkeys(one.port for one in members if one.port) or [""]
    sets = ([one.name for one in members if one.port in (port, "")] for port in ports)
    return [names for names in sets if len(names) > 1]


def shared_delegates(policy: Policy, one: Host, other: Host) -> set[str]:
    """Those that serve both, so that the packets between the two get no tag."""
    return policy.isolates.keys() & set(one.holders).intersection(other.holders)


class Untagged(NamedTuple):
    """What one host may send to another with no tag."""

    sender: str
    receiver: str
    services: str

    def as_json(self) -> dict[str, str]:
        return dict(zip(("from", "to", "services"), self, strict=True))


def flows_of_policy(policy: Policy, grants: Grants) -> list[Untagged]:
    unmanaged = {address for host in policy.hosts.values() if host.unmanaged for address in host.addresses}
    return _flows(grants, unmanaged, policy.owners, policy.groups, ())


def flows_of_domain(domain: Domain) -> list[Untagged]:
    return _flows(domain.grants, domain.unmanaged, domain.owners, domain.groups, domain.shut_out)


def _flows(
    grants: Grants,
    unmanaged: set[bytes],
    owners: Mapping[bytes, str],
    groups: Mapping[bytes, Group],
    shut_out: Collection[str],
) -> list[Untagged]:
    found: dict[tuple[str, str], Channels] = {}
    for (receiver, sender), granted in grants.items() if unmanaged else ():
        if receiver in unmanaged or sender in unmanaged:
            ends = owners[sender], groups[receiver].name if receiver in groups else owners[receiver]
            found[ends] = channels.union(found.get(ends, NONE), granted)
    live = (ends for ends in sorted(found) if not any(end in shut_out for end in ends))
    return [Untagged(*ends, channels.describe(found[ends])) for ends in live]


def describe_unmanaged(hosts: Collection[str], flows: list[Untagged]) -> Iterator[str]:
    if not hosts:
        return
    yield f"Unmanaged, so that whoever forges their addresses can use their flows: {prose.names(hosts, 200)}."
    yield from (f"  unauthenticated: {one.sender} -> {one.receiver} {one.services}" for one in flows[:_FLOWS_SHOWN])
    if more := len(flows[_FLOWS_SHOWN:]):
        yield f"  and {more:,} more; --json lists them all"
    if len(hosts) > 1:
        yield "Unmanaged hosts reach each other unchecked, unless a forwarder lies between them."


def describe_cells(found: list[Cell]) -> Iterator[str]:
    if loose := [cell for cell in found if not cell.isolates]:
        yield "Behind a delegate, devices reach each other and the delegate unchecked:"
        yield from (f"  {cell.delegate}: {prose.names(cell.members, 200)}" for cell in loose)
        yield "With 'isolate: true', a delegate would check between its inside ports, and between them and itself."
        yield from _port_lines("These would stay unchecked, until each has a 'port' of its own:", loose)
    isolating = [cell for cell in found if cell.isolates]
    yield from _port_lines("In spite of 'isolate', these are unchecked until each has a 'port' of its own:", isolating)


def _port_lines(heading: str, found: list[Cell]) -> list[str]:
    lines = [f"  {cell.delegate}: {prose.names(names, 200)}" for cell in found for names in cell.same_port]
    return [heading, *lines] if lines else []
