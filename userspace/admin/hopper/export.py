"""Each node's share of a domain, as a bundle. Keys are derived here and never stored."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from hopper import channels, note
from hopper.bundle import KEEP_ALL, Bundle, BundleEpoch, pack_keys
from hopper.channels import Channels
from hopper.domain import Domain, Epoch
from hopper.forest import ControlEpoch
from hopper.neighbours import Neighbourhood
from hopper.protocol import UDP, Flow, flow_keys, receiver_keys, sender_keys

Pair = tuple[bytes, bytes]


class Issuer:
    """Makes the bundles of one state of a domain, and remembers what it has derived."""

    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        self._addresses: dict[str, list[bytes]] = defaultdict(list)
        for address in sorted(domain.owners, key=lambda address: (len(address), address)):
            self._addresses[domain.owners[address]].append(address)
        self._sent = _by_address(domain.grants, 1)
        self._revoked: dict[int, dict[bytes, list[Pair]]] = {}
        self._receiver_keys: dict[int, dict[bytes, list[bytes]]] = defaultdict(dict)
        self._packed: dict[int, dict[str, bytes]] = defaultdict(dict)  # control epochs count downward
        self._note = note.write(domain)

    def can_follow(self, new: Domain) -> bool:
        """Whether `new` differs only by which epochs are live, so that what was derived for the others still holds."""
        old = self.domain
        data = {epoch.number: replace(epoch, reasons=[]) for epoch in old.epochs}
        control = {epoch.number: epoch for epoch in old.control.epochs}
        return (
            old == replace(new, serial=old.serial, sending=old.sending, epochs=old.epochs, control=old.control)
            and all(data[epoch.number] == replace(epoch, reasons=[]) for epoch in new.epochs if epoch.number in data)
            and all(control[epoch.number] == epoch for epoch in new.control.epochs if epoch.number in control)
        )

    def follow(self, domain: Domain) -> None:
        """Moves on to a state that differs only by a step of a rekey."""
        live = {epoch.number for epoch in domain.epochs} | {-epoch.number for epoch in domain.control.epochs}
        for cache in (self._revoked, self._receiver_keys, self._packed):
            for retired in cache.keys() - live:
                del cache[retired]
        if domain.narrowing != self.domain.narrowing:
            for packed in self._packed.values():
                for node in list(filter(self.refuses_something, packed)):
                    del packed[node]
        self.domain, self._note = domain, note.write(domain)

    def refuses_something(self, node: str) -> bool:
        """Whether the node is the receiver of a revoked flow."""
        return any(at in self._revoked_in(epoch) for epoch in self.domain.epochs for at in self._addresses[node])

    def bundle(self, node: str, numbers: Iterable[int] | None = None, sending: int | None = None) -> Bundle:
        """With the live epochs, or with `numbers`, of which the node must have those that are no longer live."""
        domain, bundle = self.domain, self._settings(node)
        live = {epoch.number: epoch for epoch in domain.epochs}
        for number in live if numbers is None else numbers:
            send = number == (domain.sending if sending is None else sending)
            if number not in live:
                bundle.kept[number] = send
                continue
            packed = self._packed[number]
            if node not in packed:
                packed[node] = pack_keys(self._share(live[number], node))
            bundle.epochs.append(BundleEpoch(number, live[number].parameters, send, packed=packed[node]))
        return bundle

    def enrolment(self, node: str) -> Bundle:
        """What reaching the controller takes."""
        bundle = self._settings(node, enrolment=True)
        bundle.serial, bundle.note, bundle.kept = 0, b"", {KEEP_ALL: False}
        return bundle

    @cached_property
    def _neighbourhood(self) -> Neighbourhood:
        return Neighbourhood(self.domain)

    def _settings(self, node: str, enrolment: bool = False) -> Bundle:
        domain, settings, profile = self.domain, self.domain.settings, self.domain.profiles[node]
        bundle = Bundle(domain.name, domain.identifier, node, domain.serial, settings.mtu, settings.legacy, [])
        bundle.addresses, bundle.interfaces = self._addresses[node], profile.interfaces
        bundle.neighbours = self._neighbourhood.of(node, self._addresses[node], enrolment)
        if (controller := settings.controller) and (source := profile.source):
            bundle.controllers = dict.fromkeys(controller.addresses, controller.port)
            bundle.source, bundle.note = source, self._note
            (target,) = (address for address in controller.addresses if len(address) == len(source))
            for epoch in domain.control.epochs:
                packed = self._packed[-epoch.number]
                if node not in packed:
                    packed[node] = pack_keys(self._control_share(
                        epoch, node, Flow(target, source, UDP, controller.port, 0)
                    ))
                send = epoch.number == domain.control.sending
                bundle.control.append(BundleEpoch(epoch.number, epoch.parameters, send, packed=packed[node]))
        return bundle

    def _root_keys(self, epoch: Epoch | ControlEpoch, node: str) -> dict[int, bytes]:
        if node not in self.domain.forwarders:
            return {}
        roots = epoch.root_keys
        return {index: roots[index] for index in epoch.plan[epoch.members[node]]}

    def _control_share(self, epoch: ControlEpoch, node: str, flow: Flow) -> BundleEpoch:
        suite, roots = epoch.parameters.suite, epoch.root_keys
        receivers = {flow.sender: receiver_keys(suite, roots, flow.sender)}
        flows = {flow: flow_keys(suite, roots, flow)}
        return BundleEpoch(epoch.number, epoch.parameters, False, self._root_keys(epoch, node), receivers, flows)

    def _share(self, epoch: Epoch, node: str) -> BundleEpoch:
        domain, suite, known = self.domain, epoch.parameters.suite, self._receiver_keys[epoch.number]

        def keys_of(address: bytes) -> list[bytes]:
            if address not in known:
                known[address] = receiver_keys(suite, epoch.root_keys, address)
            return known[address]

        share = BundleEpoch(epoch.number, epoch.parameters, False, self._root_keys(epoch, node))
        for address in self._addresses[node]:
            share.receivers[address] = keys_of(address)
            for pair in self._sent.get(address, ()):
                if domain.owners[pair[0]] not in domain.revoked_nodes:
                    for flow in channels.flows(*pair, domain.in_force(epoch, pair)):
                        share.flows[flow] = sender_keys(suite, keys_of(flow.receiver), flow)
            for pair in self._revoked_in(epoch).get(address, ()):
                share.revoked += channels.flows(*pair, self._refused(epoch, pair))
        return share

    def _refused(self, epoch: Epoch, pair: Pair) -> Channels:
        """What is revoked, but for what a sender with an older bundle would use for traffic that is still permitted."""
        permitted = self.domain.in_force(epoch, pair)
        spared = channels.with_every_port(permitted)
        if self.domain.narrowing and self.domain.settings.controller:
            spared = channels.union(spared, channels.widened(permitted))
        return channels.difference(epoch.revoked[pair], spared)

    def _revoked_in(self, epoch: Epoch) -> dict[bytes, list[Pair]]:
        if epoch.number not in self._revoked:
            self._revoked[epoch.number] = _by_address(epoch.revoked, 0)
        return self._revoked[epoch.number]


def _by_address(pairs: Iterable[Pair], side: int) -> dict[bytes, list[Pair]]:
    found: dict[bytes, list[Pair]] = {}
    for pair in sorted(pairs):
        found.setdefault(pair[side], []).append(pair)
    return found
