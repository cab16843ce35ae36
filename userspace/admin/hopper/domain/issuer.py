"""Each node's share of a domain, as a bundle. Keys are derived here and never stored."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, product

from hopper.bundle import KEEP_ALL, Bundle, BundleEpoch, Expiry, Link, pack_keys
from hopper.domain import devices, note, relays
from hopper.domain.derivation import Deriver
from hopper.domain.encryption import Readiness
from hopper.domain.expiry import Expiring
from hopper.domain.model import Domain, Epoch
from hopper.domain.neighbours import Neighbourhood
from hopper.domain.staging import Staging
from hopper.domain.unmanaged import Unmanaged
from hopper.keys.control_keys import ControlEpoch
from hopper.policy import channels
from hopper.policy.channels import NONE, Channels, Pair
from hopper.protocol import UDP, Flow, flow_keys, link_key, receiver_keys
from hopper.suites import AES, SUITES

# Frames a second from each MAC address. A greeter sends at most 30 on one interface.
_JOIN_RATE = 100


class Issuer:
    """Makes the bundles of one state of a domain, and remembers what it has derived."""

    def __init__(self, domain: Domain, before: "Issuer | None" = None, serves_all: bool = False) -> None:
        """One that `serves_all` will be asked for every node's bundle, and so will those that come after it."""
        self.domain = domain
        self._serves_all: bool = before._serves_all if before else serves_all
        self._staging, self._readiness = Staging(domain), Readiness.of_domain(domain)
        self._groups: dict[str, list[bytes]] = {}
        for address in sorted(domain.groups):
            for node in domain.group_holders(domain.groups[address]):
                self._groups.setdefault(node, []).append(address)
        self._broadcasts = sorted(address for address, group in domain.groups.items() if group.broadcast)
        self._shut_out = {address for host in domain.shut_out for address in domain.addresses[host]}
        is_same = before and before.domain.grants is domain.grants
        self._sent: dict[bytes, list[Pair]] = before._sent if before and is_same else _by_address(domain.grants, 1)
        self._received: dict[bytes, list[Pair]] = before._received if before and is_same else {}
        self._encrypting = {node for _, sender in domain.encrypted for node in domain.holders(domain.owners[sender])}
        self._revoked: dict[int, dict[bytes, list[Pair]]] = {}
        self._derivers: dict[int, Deriver] = {}
        self._packed: dict[int, dict[str, bytes]] = defaultdict(dict)  # control epochs count downward
        self._note = note.write(domain)

    def can_follow(self, new: Domain) -> bool:
        """Whether `new` differs only by its stages and live epochs, so that the keys that were derived still hold."""
        old = self.domain
        data = {epoch.number: replace(epoch, reasons=[]) for epoch in old.epochs}
        control = {epoch.number: epoch for epoch in old.control.epochs}
        rest = replace(new, serial=old.serial, sending=old.sending, epochs=old.epochs, control=old.control)
        return (
            old == replace(rest, rollout=old.rollout)
            and all(data[epoch.number] == replace(epoch, reasons=[]) for epoch in new.epochs if epoch.number in data)
            and all(control[epoch.number] == epoch for epoch in new.control.epochs if epoch.number in control)
        )

    def follow(self, domain: Domain) -> None:
        """Moves on to a state that differs only by a step of a rekey or of the stages."""
        live = {epoch.number for epoch in domain.epochs} | {-epoch.number for epoch in domain.control.epochs}
        for cache in (self._revoked, self._derivers, self._packed):
            for retired in cache.keys() - live:
                del cache[retired]
        if domain.epochs[0].owners != self.domain.epochs[0].owners:
            vars(self).pop("_neighbourhood", None)
        if domain.narrowing != self.domain.narrowing:
            for packed in self._packed.values():
                for node in self.refusing() & packed.keys():
                    del packed[node]
        if domain.rollout.at != self.domain.rollout.at:
            for packed in self._packed.values():
                for node in self._encrypting:
                    packed.pop(node, None)
        self.domain, self._note = domain, note.write(domain)
        self._staging, self._readiness = Staging(domain), Readiness.of_domain(domain)

    def refusing(self) -> set[str]:
        """The nodes that are receivers of revoked flows."""
        domain = self.domain
        addresses = {address for epoch in domain.epochs for address in self._revoked_in(epoch)}
        listed = (address for address in addresses if address in domain.owners or address in domain.groups)
        return {node for address in listed for node in domain.holders_of(address)}

    def refuses_something(self, node: str) -> bool:
        """Whether the node is the receiver of a revoked flow."""
        addresses = self._served(node) + self._groups.get(node, [])
        return any(at in self._revoked_in(epoch) for epoch in self.domain.epochs for at in addresses)

    def bundle(self, node: str, numbers: Iterable[int] | None = None, sending: int | None = None) -> Bundle:
        """With the live epochs, or with `numbers`, of which the node must have those that are no longer live."""
        domain, bundle = self.domain, self._settings(node)
        live = {epoch.number: epoch for epoch in domain.epochs}
        sending = domain.sending if sending is None else sending
        for number in live if numbers is None else numbers:
            if number not in live:
                bundle.kept[number] = number == sending
                continue
            epoch, packed = live[number], self._packed[number]
            if number > sending and node in self._encrypting and (early := self._too_early(node, live.get(sending))):
                keys = pack_keys(self._share(epoch, node, early))
            else:
                keys = packed[node] = packed.get(node) or pack_keys(self._share(epoch, node))
            bundle.epochs.append(BundleEpoch(number, epoch.parameters, number == sending, packed=keys))
        return bundle

    def enrolment(self, node: str) -> Bundle:
        """What reaching the controller takes."""
        bundle = self._settings(node, enrolment=True)
        bundle.serial, bundle.note, bundle.kept = 0, b"", {KEEP_ALL: False}
        # A node that cannot limit replays must still get far enough to say so.
        bundle.limits_replays = False
        return bundle

    def with_expiries(self, bundle: Bundle, now: float) -> Bundle:
        """So that the node can end its flows by itself. `now` is the time of day."""
        node, expiries = bundle.node, []
        received = {*self._served(node), *self._groups.get(node, ())}
        for one in self._expiring.get(node, ()):
            revokes = one.receiver in received and not self.domain.is_untagged((one.receiver, one.sender))
            for receiver, sender, run in product(
                self._ever(one.receiver), self._ever(one.sender), channels.runs(one.channels)
            ):
                first = Flow(receiver, sender, run.protocol, run.first, run.flags)
                expiries.append(Expiry(math.ceil(1000 * one.time), first, run.last, revokes))
        return replace(bundle, issued=max(int(1000 * now), 1), expiries=expiries) if expiries else bundle

    def encrypts(self, node: str) -> bool:
        return node in self._encrypting

    def has_expiries(self, node: str) -> bool:
        return node in self._expiring

    @cached_property
    def _expiring(self) -> dict[str, list[Expiring]]:
        """By each node that sends or receives them."""
        domain, found = self.domain, defaultdict(list)
        for one in domain.expiring or ():
            for node in {*domain.holders_of(one.receiver), *domain.holders_of(one.sender)}:
                found[node].append(one)
        return dict(found)

    @cached_property
    def _neighbourhood(self) -> Neighbourhood:
        return Neighbourhood(self.domain)

    @cached_property
    def _unmanaged(self) -> Unmanaged:
        return Unmanaged(self.domain)

    def _ever(self, address: bytes) -> list[bytes]:
        """As it is cut now, and in each live epoch."""
        earlier = (prefix for epoch in self.domain.epochs for prefix in epoch.spelled(address))
        return sorted({*self.domain.spelled(address), *earlier})

    def _served(self, node: str) -> list[bytes]:
        """Its own addresses, and its devices'."""
        return [address for host in self.domain.hosts_of(node) for address in self.domain.addresses[host]]

    def _too_early(self, node: str, sending: Epoch | None) -> list[bytes]:
        """The addresses that get no encrypted flows in an epoch that is only being learned. None is a kept epoch.

        A sender tries encrypted flows first in both epochs, so it would leave a clear flow of the sending epoch for
        one that its routers and receivers may not know yet. That clear flow may also be of the network that an address
        is being cut out of.
        """
        if sending and self.domain.encrypts_in(sending) and not self._readiness.borrowing:
            return []
        return [address for address in self._served(node) if not sending or self.domain.may_send(sending, address)]

    def _issued(self, epoch: Epoch, pair: Pair, too_early: bool) -> Channels:
        """The flows whose keys the sender gets, each in one form."""
        domain = self.domain
        if pair not in domain.encrypted or self._readiness.early_hosts(pair):
            return domain.in_force(epoch, pair)
        if not domain.encrypts_in(epoch):
            return channels.difference(domain.in_force(epoch, pair), domain.withheld.get(pair, NONE))
        # The pair's clear flows wait too, since one for any port would take in what is to be encrypted.
        return NONE if too_early else domain.forms(epoch, pair)

    def _settings(self, node: str, enrolment: bool = False) -> Bundle:
        domain, settings, profile = self.domain, self.domain.settings, self.domain.profiles[node]
        bundle = Bundle(domain.name, domain.identifier, node, domain.serial, settings.mtu, {}, [])
        bundle.legacy, bundle.legacy_senders = self._legacy(node)
        bundle.addresses, bundle.interfaces = devices.own_addresses(domain, node), profile.interfaces
        bundle.protected, bundle.sleeps = profile.protected, profile.sleeps
        bundle.neighbours = self._neighbourhood.of(node, bundle.addresses, enrolment)
        bundle.routers = {one.address: one.prefix_length for one in profile.routers}
        bundle.inside, bundle.outside = profile.inside, profile.outside
        bundle.devices = devices.of(domain, self._staging, node)
        bundle.isolates, bundle.shared = profile.isolates, devices.floating_addresses(domain, node)
        bundle.members = devices.members(domain, node, self._groups.get(node, ())) if profile.isolates else []
        bundle.unmanaged = self._unmanaged.of(node) if profile.admits_unmanaged else []
        bundle.broadcasts, bundle.links = self._broadcasts, self._links(node)
        bundle.stage, bundle.transit_stage = self._staging.stage(node), self._staging.transit_stage(node)
        bundle.exempt, bundle.limits_replays = self._staging.exempt(node), profile.limits_replays
        bundle.unready = self._staging.unready(pair for at in self._served(node) for pair in self._sent.get(at, ()))
        if settings.joining and settings.joining.concerns(node):
            bundle.join_rate, bundle.greets_on = _JOIN_RATE, settings.joining.greeters.get(node, [])
        if (controller := settings.controller) and (source := profile.source):
            bundle.controllers = dict.fromkeys(controller.addresses, controller.port)
            bundle.source, bundle.note = source, self._note
            (target,) = (address for address in controller.addresses if len(address) == len(source))
            for epoch in domain.control.epochs:
                packed = self._packed[-epoch.number]
                if node not in packed:
                    packed[node] = pack_keys(
                        self._control_share(epoch, node, Flow(target, source, UDP, controller.port, 0))
                    )
                send = epoch.number == domain.control.sending
                bundle.control.append(BundleEpoch(epoch.number, epoch.parameters, send, packed=packed[node]))
        return bundle

    def _legacy(self, node: str) -> tuple[dict[str, int], dict[str, list[bytes]]]:
        rates, senders = self.domain.settings.legacy_of(node)
        for kind in senders.keys() & self.domain.settings.legacy_senders.keys() if self._shut_out else ():
            senders[kind] = [address for address in senders[kind] if address not in self._shut_out]
            # With no senders listed, the rule would admit everyone.
            if not senders[kind]:
                del rates[kind], senders[kind]
        return rates, senders

    def _links(self, node: str) -> list[Link]:
        found, settings = [], self.domain.settings
        for link, at in settings.links_of(node):
            near, remote = link.ends[at], settings.remote_of(link, at)
            local = near.address or bytes(len(remote))
            tunnel = link.name, link.kind, at, link.identifier, link.port, link.mtu
            found.append(Link(*tunnel, local, remote, near.bridge, near.inner, near.prefix_length))
        return found

    def _forwarding_share(self, epoch: Epoch | ControlEpoch, node: str) -> BundleEpoch:
        share = BundleEpoch(epoch.number, epoch.parameters, False)
        if node in self.domain.forwarders:
            roots, links = epoch.root_keys, self.domain.settings.links_of(node)
            share.root_keys = {index: roots[index] for index in epoch.plan[epoch.members[node]]}
            share.link_keys = {link.identifier: link_key(roots, link.identifier) for link, _ in links}
            share.relay_keys = relays.keys(self.domain, epoch, node)
        return share

    def _control_share(self, epoch: ControlEpoch, node: str, flow: Flow) -> BundleEpoch:
        suite, roots = epoch.parameters.suite, epoch.root_keys
        share = self._forwarding_share(epoch, node)
        share.receivers[flow.sender] = receiver_keys(suite, roots, flow.sender)
        share.flows[flow] = flow_keys(suite, roots, flow)
        return share

    def _share(self, epoch: Epoch, node: str, too_early: Collection[bytes] = ()) -> BundleEpoch:
        domain, deriver = self.domain, self._derivers.get(epoch.number) or Deriver(epoch)
        self._derivers[epoch.number], keys_of = deriver, deriver.of_receiver
        # A receiver of a revoked flow is served first, and must not wait for others' keys.
        looks_ahead = self._serves_all and SUITES[epoch.parameters.suite] is AES and not self.refuses_something(node)

        def flows_to(receiver: bytes) -> Iterator[Flow]:
            self._received = self._received or _by_address(domain.grants, 0)
            for pair in self._received[receiver]:
                yield from flows(pair, domain.grants[pair])

        def flows(pair: Pair, granted: Channels) -> Iterator[Flow]:
            if not epoch.prefixes:
                return channels.flows(*pair, granted)
            return chain.from_iterable(channels.flows(to, by, granted) for to, by in product(*map(epoch.spelled, pair)))

        share = self._forwarding_share(epoch, node)
        received = self._served(node)
        for address in received:
            share.receivers.update((prefix, keys_of(prefix)) for prefix in epoch.spelled(address))
            for pair in self._sent.get(address, ()):
                if pair[0] not in self._shut_out:
                    its_like = partial(flows_to, pair[0]) if looks_ahead else None
                    for flow in flows(pair, self._issued(epoch, pair, address in too_early)):
                        share.flows[flow] = [deriver.of_flow(flow, its_like)]
        for address in self._groups.get(node, ()):
            if epoch.spelled(address) and (indices := epoch.shares[address].get(node)):
                of_seal = range(epoch.parameters.macs, epoch.parameters.keys)
                share.groups[address] = {index: keys_of(address)[index] for index in (*indices, *of_seal)}
        keep_wider = domain.narrowing and bool(domain.settings.controller)
        for address in (*received, *share.groups):
            for pair in self._revoked_in(epoch).get(address, ()):
                share.revoked += flows(pair, domain.refused(epoch, pair, keep_wider))
        return share

    def _revoked_in(self, epoch: Epoch) -> dict[bytes, list[Pair]]:
        if epoch.number not in self._revoked:
            self._revoked[epoch.number] = _by_address(epoch.revoked, 0)
        return self._revoked[epoch.number]


def _by_address(pairs: Iterable[Pair], side: int) -> dict[bytes, list[Pair]]:
    found: dict[bytes, list[Pair]] = {}
    for pair in pairs:
        found.setdefault(pair[side], []).append(pair)
    for own in found.values():
        own.sort()
    return found
