"""What a node knows, and who suffers if it is revoked."""

from collections.abc import Iterator
from dataclasses import dataclass

from hopper.domain.model import Domain
from hopper.policy import channels
from hopper.protocol import address_text
from hopper.util import prose


@dataclass
class Exposure:
    """`reach` maps each host that it holds flow keys for to the services. `root_keys` are of the sending epoch.

    `partners` are the delegates that go on sending for some of its `devices`.
    """

    addresses: list[str]
    reach: dict[str, str]
    root_keys: int
    macs: int
    classmates: list[str]
    peers: list[str]
    behind: list[str]
    devices: list[str]
    partners: list[str]
    groups: list[str]
    links: list[str]
    via: list[str]


def of(domain: Domain, node: str) -> Exposure:
    hosts = domain.hosts_of(node)
    devices = [host for host in hosts if host != node]
    lost = {host for host in hosts if host == node or domain.holders(host) == [node]}
    own = {address for host in hosts for address in domain.addresses[host]}
    reach: dict[str, channels.Channels] = {}
    peers: set[str] = set()
    for grants in (domain.grants, *(epoch.revoked for epoch in domain.epochs)):
        for (receiver, sender), granted in grants.items():
            if sender in own and (host := domain.name_of(receiver)):
                reach[host] = channels.union(reach.get(host, channels.NONE), channels.in_clear(granted))
    joined = {address for address, group in domain.groups.items() if not lost.isdisjoint(group.members)}
    for receiver, sender in domain.grants:
        if domain.owners[sender] in lost:
            peers.update(domain.groups[receiver].members if receiver in domain.groups else [domain.owners[receiver]])
        elif receiver in joined or domain.owners.get(receiver) in lost:
            peers.add(domain.owners[sender])
    epoch = next(epoch for epoch in domain.epochs if epoch.number == domain.sending)
    class_name = epoch.members.get(node)
    return Exposure(
        addresses=[
            address_text(address) for host in hosts for at in domain.addresses[host] for address in domain.spelled(at)
        ],
        reach={host: channels.describe(reach[host]) for host in sorted(reach)},
        root_keys=len(epoch.plan[class_name]) if class_name else 0,
        macs=epoch.parameters.macs,
        classmates=sorted(name for name, other in epoch.members.items() if other == class_name and name != node),
        peers=sorted(peers - lost),
        behind=sorted({*_behind(domain, node), *lost} - {node}),
        devices=devices,
        partners=sorted({other for device in devices for other in domain.holders(device)} - {node}),
        groups=sorted(group.name for group in domain.groups.values() if not set(hosts).isdisjoint(group.members)),
        links=[link.name for link, _ in domain.settings.links_of(node)],
        via=domain.profiles[node].via,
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
    yield f"{node} has no keys. For it, {' and '.join(found.via)} held:" if found.via else f"What {node} knows:"
    if found.addresses:
        yield f"  the receiver keys of {prose.names(found.addresses, 65)}"
    for host, services in found.reach.items():
        yield f"  flow keys to {host}: {services}"
    if found.root_keys:
        shared = f", shared with {prose.names(found.classmates)}" if found.classmates else ""
        yield f"  {found.root_keys} of the {found.macs} root keys{shared}"
    if found.groups:
        yield f"  receiver keys of the groups {prose.names(found.groups)}"
    if found.links:
        yield f"  the keys of the links {prose.names(found.links)}"
    if found.partners:
        yield (
            f"Its devices go on through {prose.names(found.partners)} with the same keys, so receivers "
            f"cannot tell the two apart: for those devices, {node} is shut out only by the rekey."
        )
    yield "Who is cut off:"
    if found.peers:
        yield f"  from {node}: {prose.names(found.peers, 200)}"
    if found.root_keys:
        known = f", such as that of {prose.names(found.behind)}" if found.behind else ""
        yield f"  whatever traffic has no way but through {node}{known}"
    elif found.behind:
        yield f"  from everything: {prose.names(found.behind, 200)}"
