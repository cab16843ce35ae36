"""What a node knows, and who suffers if it is revoked."""

import ipaddress
from collections.abc import Iterator
from dataclasses import dataclass

from hopper import channels, report
from hopper.domain import Domain


@dataclass
class Exposure:
    """`reach` maps each host that it holds flow keys for to the services. `root_keys` are of the sending epoch."""

    addresses: list[str]
    reach: dict[str, str]
    root_keys: int
    macs: int
    classmates: list[str]
    peers: list[str]
    behind: list[str]


def of(domain: Domain, node: str) -> Exposure:
    own = sorted(address for address, host in domain.owners.items() if host == node)
    reach: dict[str, channels.Channels] = {}
    peers = set()
    for grants in (domain.grants, *(epoch.revoked for epoch in domain.epochs)):
        for (receiver, sender), granted in grants.items():
            if sender in own and (host := domain.owners.get(receiver)):
                reach[host] = channels.union(reach.get(host, channels.NONE), granted)
    for pair in domain.grants:
        if pair[0] in own or pair[1] in own:
            peers |= {domain.owners[address] for address in pair}
    epoch = next(epoch for epoch in domain.epochs if epoch.number == domain.sending)
    class_name = epoch.members.get(node)
    return Exposure(
        addresses=[str(ipaddress.ip_address(address)) for address in own],
        reach={host: channels.describe(reach[host]) for host in sorted(reach)},
        root_keys=len(epoch.plan[class_name]) if class_name else 0,
        macs=epoch.parameters.macs,
        classmates=sorted(name for name, other in epoch.members.items() if other == class_name and name != node),
        peers=sorted(peers - {node}),
        behind=_behind(domain, node),
    )


def _behind(domain: Domain, node: str) -> list[str]:
    """The hosts on networks where the policy names no other forwarder."""
    others = [
        attachment.address
        for name, profile in domain.profiles.items()
        if name != node and name not in domain.revoked_nodes
        for attachment in profile.attachments
    ]
    alone = [one for one in domain.profiles[node].attachments if not any(map(one.reaches, others))]
    return sorted({host for at, host in domain.owners.items() if any(one.reaches(at) for one in alone)} - {node})


def describe(node: str, found: Exposure) -> Iterator[str]:
    yield f"What {node} knows:"
    if found.addresses:
        yield f"  the receiver keys of {', '.join(found.addresses)}"
    for host, services in found.reach.items():
        yield f"  flow keys to {host}: {services}"
    if found.root_keys:
        shared = f", shared with {report.names(found.classmates)}" if found.classmates else ""
        yield f"  {found.root_keys} of the {found.macs} root keys{shared}"
    yield "Who is cut off:"
    if found.peers:
        yield f"  from {node}: {report.names(found.peers, 200)}"
    if found.root_keys:
        known = f", such as that of {report.names(found.behind)}" if found.behind else ""
        yield f"  whatever traffic has no way but through {node}{known}"
