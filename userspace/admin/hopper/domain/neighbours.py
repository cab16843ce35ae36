"""Link-layer addresses for nodes that may not ask for them. A node uses those that turn out to be on its links."""

from collections import defaultdict

from hopper.domain.model import Domain
from hopper.policy.model import Attachment

_RESOLVERS = {4: "arp", 16: "nd"}


class Neighbourhood:
    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        # Where ARP or ND is admitted, fixed entries would only stand in the way of a spare.
        sizes = {size for size, rule in _RESOLVERS.items() if rule not in domain.settings.legacy}
        # A node may not have heard yet that it has moved, so its old address counts until the rekey is over.
        self._left = {
            address: host
            for epoch in (domain.epochs if domain.settings.controller else ())
            for address, host in epoch.owners.items()
            if len(address) in sizes and address not in domain.owners and host in domain.nodes
        }
        self._macs = {
            address: mac
            for address, host in (self._left | domain.owners).items()
            if len(address) in sizes and (mac := domain.profiles[host].mac)
        }
        self._gateways: dict[tuple[int, int, int], list[bytes]] = defaultdict(list)
        self._prefixes: dict[int, Attachment] = {}
        for profile in domain.profiles.values():
            for one in profile.attachments:
                if one.mac and len(one.address) in sizes:
                    self._macs[one.address] = one.mac
                    self._gateways[one.network_of(one.address)].append(one.address)
                    self._prefixes[one.prefix_length] = one
        self._peers: dict[bytes, list[bytes]] = defaultdict(list)
        for receiver, sender in domain.grants if self._macs else ():
            self._peers[sender].append(receiver)

    def of(self, node: str, addresses: list[bytes], enrolment: bool) -> dict[bytes, bytes]:
        """The node's gateways and the controller; and unless for an enrolment, whoever it sends or routes to."""
        if not self._macs:
            return {}
        controller, attachments = self._domain.settings.controller, self._domain.profiles[node].attachments
        own = {*addresses, *(attachment.address for attachment in attachments)}
        wanted = set(controller.addresses if controller else ())
        for address in (*own, *(address for address, host in self._left.items() if host == node)):
            for prefix in self._prefixes.values():
                wanted.update(self._gateways.get(prefix.network_of(address), ()))
        if not enrolment:
            wanted.update(peer for address in addresses for peer in self._peers.get(address, ()))
            domain = self._domain
            wanted.update(address for device in domain.devices.get(node, ()) for address in domain.addresses[device])
            for attachment in attachments:
                wanted.update(filter(attachment.reaches, self._macs))
            if controller and controller.host == node:
                wanted.update(self._macs)
        return {address: self._macs[address] for address in sorted(wanted - own) if address in self._macs}
