"""What a roll-out means for nodes: what each is told, and which of them the next step waits for."""

from collections.abc import Iterable
from functools import cached_property

from hopper.bundle import MAX_EXEMPT
from hopper.domain.model import Domain
from hopper.policy.channels import Pair
from hopper.policy.stages import ACCEPT, DOMAIN, ENFORCE, NAMES, TAG


class Staging:
    """The stages of one state of a domain. A host that is shut out counts as enforcing, so no stage is low for it."""

    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self._hosts = {name: level for name, level in domain.rollout.at.hosts.items() if domain.holders(name)}

    def level(self, host: str) -> int:
        return self._hosts.get(host, ENFORCE)

    def stage(self, node: str) -> str:
        """That of its own addresses, or for a delegate with none the laxest of its devices'."""
        domain = self._domain
        if node in domain.addresses:
            return NAMES[self.level(node)]
        if devices := domain.devices.get(node):
            return NAMES[min(map(self.level, devices))]
        return self.transit_stage(node)

    def transit_stage(self, node: str) -> str:
        levels = self._domain.rollout.at
        if node not in self._domain.forwarders:
            return NAMES[levels.of_transit(DOMAIN)]
        return NAMES[min(levels.of_transit(node), TAG if len(self._lax) > MAX_EXEMPT else ENFORCE)]

    def exempt(self, node: str) -> list[bytes]:
        return self._lax if node in self._domain.forwarders and self.transit_stage(node) == NAMES[ENFORCE] else []

    def unready(self, pairs: Iterable[Pair]) -> list[bytes]:
        """The receivers among these (receiver, sender) pairs to which a sender at `tag` must not tag yet."""
        if not self._unready:
            return []
        owners = self._domain.owners
        unready = {to for to, sender in pairs if to in self._unready and self.level(owners[sender]) == TAG}
        return sorted(self._domain.networks.all_spelled(unready))

    @cached_property
    def _lax(self) -> list[bytes]:
        addresses = (address for host in sorted(self._hosts) for address in self._domain.addresses[host])
        return self._domain.networks.all_spelled(addresses)

    @cached_property
    def _unready(self) -> set[bytes]:
        hosts = {host for host, level in self._hosts.items() if level < ACCEPT}
        groups = {address for address, group in self._domain.groups.items() if not hosts.isdisjoint(group.members)}
        return groups | {address for host in hosts for address in self._domain.addresses[host]}


def awaited(domain: Domain) -> set[str]:
    """The nodes that must be enrolled and current before the next step. Lowering waits for none in particular."""
    rollout = domain.rollout
    if not rollout.moving or rollout.lowering:
        return set()
    before, after = rollout.at, rollout.step().at
    moving = {host for host, level in before.hosts.items() if after.of_host(host) != level}
    # A forwarder that begins to enforce would drop the traffic of any host that is not exempt and does not tag yet.
    closing = bool(before.transit.keys() - after.transit.keys())
    hosts, groups = set(moving), set[bytes]()
    for receiver, sender in domain.grants:
        source = domain.owners[sender]
        if receiver in domain.groups:
            if source in moving or (closing and source not in after.hosts):
                groups.add(receiver)
                hosts.add(source)
            continue
        pair = source, domain.owners[receiver]
        if not moving.isdisjoint(pair) or (closing and after.hosts.keys().isdisjoint(pair)):
            hosts.update(pair)
    joined = {address for address, group in domain.groups.items() if not moving.isdisjoint(group.members)}
    hosts.update(domain.owners[sender] for receiver, sender in domain.grants if receiver in joined)
    hosts.update(member for address in groups | joined for member in domain.groups[address].members)
    return {node for host in hosts for node in domain.holders(host)}
