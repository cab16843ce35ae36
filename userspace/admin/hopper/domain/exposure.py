"""What a node knows, and who suffers if it is revoked."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from hopper.domain.model import Domain
from hopper.policy import channels
from hopper.protocol import address_text
from hopper.util import prefixes, prose

NODE, DEVICE, NETWORK, FLOATING, UNMANAGED = "node", "device", "network", "floating", "unmanaged"


@dataclass
class Exposure:
    """`reach` maps each host that it holds flow keys for to the services. `root_keys` are of the sending epoch.

    `untagged` is like `reach`, for the flows that need no keys, and `unguarded` are its peers that are unmanaged.
    `partners` are the nodes that go on sending for some of its `devices`, `networks` and `floating` addresses. `spared`
    maps each floating address that outlives it to the halves that are left.
    """

    kind: str
    addresses: list[str]
    reach: dict[str, str]
    untagged: dict[str, str]
    root_keys: int
    macs: int
    classmates: list[str]
    peers: list[str]
    unguarded: list[str]
    behind: list[str]
    devices: list[str]
    networks: list[str]
    floating: list[str]
    partners: list[str]
    spared: dict[str, list[str]]
    groups: list[str]
    links: list[str]
    via: list[str]


def kind_of(domain: Domain, name: str) -> str:
    one = domain.profiles[name]
    marks = {UNMANAGED: one.unmanaged, FLOATING: one.shared_by, NETWORK: one.prefixes, DEVICE: one.via}
    return next((kind for kind, mark in marks.items() if mark), NODE)


def of(domain: Domain, node: str) -> Exposure:
    kind, hosts = kind_of(domain, node), domain.hosts_of(node)
    served = {host: kind_of(domain, host) for host in hosts if host != node}
    after = replace(domain, revoked_nodes=[*domain.revoked_nodes, node])
    lost = (after.shut_out - domain.shut_out) | ({node} & domain.addresses.keys())
    own = [address for host in hosts for address in domain.addresses[host]]
    keyed = [] if kind == UNMANAGED else domain.networks.all_spelled(own)
    floating = [name for name, one in domain.profiles.items() if name in served or node in one.shared_by]
    floating = sorted(name for name in floating if domain.profiles[name].shared_by)
    peers = _peers(domain, lost)
    epoch = domain.sending_epoch
    class_name = epoch.members.get(node)
    return Exposure(
        kind=kind,
        addresses=list(map(address_text, keyed)),
        reach=_reach(domain, set(own), untagged=False),
        untagged=_reach(domain, set(own), untagged=True),
        root_keys=len(epoch.plan[class_name]) if class_name else 0,
        macs=epoch.parameters.macs,
        classmates=sorted(name for name, other in epoch.members.items() if other == class_name and name != node),
        peers=peers,
        unguarded=[peer for peer in peers if domain.profiles[peer].unmanaged],
        behind=sorted({*_behind(domain, node), *lost} - {node}),
        devices=[host for host in served if served[host] == DEVICE],
        networks=[host for host in served if served[host] == NETWORK],
        floating=floating,
        partners=sorted({other for host in served for other in domain.holders(host)} - {node}),
        spared={
            name: list(filter(after.holders, domain.profiles[name].shared_by))
            for name in filter(after.holders, floating)
        },
        groups=sorted(group.name for group in domain.groups.values() if not set(hosts).isdisjoint(group.members)),
        links=[link.name for link, _ in domain.settings.links_of(node)],
        via=domain.profiles[node].via,
    )


def _reach(domain: Domain, own: set[bytes], untagged: bool) -> dict[str, str]:
    """A flow that was revoked still has its keys until the rekey."""
    reach: dict[str, channels.Channels] = {}
    for grants in (domain.grants, *(() if untagged else (epoch.revoked for epoch in domain.epochs))):
        for pair, granted in grants.items():
            is_wanted = pair[1] in own and untagged == (grants is domain.grants and domain.is_untagged(pair))
            if is_wanted and (host := domain.name_of(pair[0])):
                reach[host] = channels.union(reach.get(host, channels.NONE), channels.in_clear(granted))
    return {host: channels.describe(reach[host]) for host in sorted(reach)}


def _peers(domain: Domain, lost: set[str]) -> list[str]:
    peers: set[str] = set()
    joined = {address for address, group in domain.groups.items() if not lost.isdisjoint(group.members)}
    for receiver, sender in domain.grants:
        if domain.owners[sender] in lost:
            peers.update(domain.groups[receiver].members if receiver in domain.groups else [domain.owners[receiver]])
        elif receiver in joined or domain.owners.get(receiver) in lost:
            peers.add(domain.owners[sender])
    return sorted(peers - lost)


def _behind(domain: Domain, node: str) -> list[str]:
    """The hosts on networks where the policy names no other forwarder."""
    others = [
        attachment.address
        for name, profile in domain.profiles.items()
        if name != node and name not in domain.revoked_nodes
        for attachment in profile.attachments
    ]
    alone = [one for one in domain.profiles[node].attachments if not any(map(one.reaches, others))]

    def is_there(address: bytes) -> bool:
        return all(any(one.reaches(prefixes.split(prefix)[0]) for one in alone) for prefix in domain.spelled(address))

    return sorted({host for at, host in domain.owners.items() if alone and is_there(at)} - {node})


def describe(node: str, found: Exposure) -> Iterator[str]:
    held = f"For it, {' and '.join(found.via)} held:"
    yield {
        NODE: f"What {node} knows:",
        DEVICE: f"{node} has no keys. {held}",
        NETWORK: f"{node} is a network, and has no keys. {held}",
        FLOATING: f"{node} is a floating address. {held}",
        UNMANAGED: f"{node} is unmanaged and has no keys, so none change. The nodes stop admitting its flows:",
    }[found.kind]
    if found.addresses:
        yield f"  the receiver keys of {prose.names(found.addresses, 65)}"
    for host, services in found.reach.items():
        yield f"  flow keys to {host}: {services}"
    for host, services in found.untagged.items():
        yield f"  untagged flows to {host}: {services}"
    if found.root_keys:
        shared = f", shared with {prose.names(found.classmates)}" if found.classmates else ""
        yield f"  {found.root_keys} of the {found.macs} root keys{shared}"
    if found.groups:
        yield f"  receiver keys of the groups {prose.names(found.groups)}"
    if found.links:
        yield f"  the keys of the links {prose.names(found.links)}"
    for name, halves in found.spared.items():
        yield f"The floating address {name} stays with {prose.names(halves)}."
    if found.partners:
        what = "addresses" if found.floating or found.networks else "devices"
        yield (
            f"Its {'shared ' * (what == 'addresses')}{what} go on through {prose.names(found.partners)} with the same "
            f"keys, so receivers cannot tell the two apart: for those {what}, {node} is shut out only by the rekey."
        )
    yield "Who is cut off:"
    if found.peers:
        yield f"  from {node}: {prose.names(found.peers, 200)}"
    if found.root_keys:
        known = f", such as that of {prose.names(found.behind)}" if found.behind else ""
        yield f"  whatever traffic has no way but through {node}{known}"
    elif found.behind:
        yield f"  from everything: {prose.names(found.behind, 200)}"


def limits(node: str, found: Exposure) -> Iterator[str]:
    """What revoking it does not do."""
    if found.kind == NETWORK:
        yield f"Hosts and smaller networks inside {node} keep their flows."
        yield f"If you remove {node} from the policy, a larger network takes its addresses in."
    if found.kind == FLOATING:
        yield f"The hosts that share {node} keep their own addresses and flows. To shut one of them out, revoke it."
    if found.kind == UNMANAGED:
        yield f"{node} checks nothing itself, so any machine on its own network still reaches it."
    if found.unguarded and found.kind in (NODE, UNMANAGED):
        yield f"Unmanaged hosts check nothing, so only a forwarder keeps {node} from {prose.names(found.unguarded)}."
