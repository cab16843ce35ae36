"""What is to be added to a policy, which may be an empty one."""

import ipaddress
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hopper.policy import Policy, channels
from hopper.policy.channels import NONE, Channels, Run
from hopper.policy.services import PING, SAME_PORT_REPLY, TUNNEL_PROTOCOLS, openings
from hopper.protocol import ICMP, ICMPV6, Parameters, address_text, is_group
from hopper.suites import SEALED_SUITE
from hopper.traffic.drafting.editing import listed, one_line
from hopper.util.prefixes import Addresses

_NODE = "a forwarder or delegate that has traffic of its own, so it becomes a host too"


class Remark(NamedTuple):
    """`place` is a file and its row or entry, where there is one."""

    place: str
    subject: str
    cause: str

    def __str__(self) -> str:
        return ": ".join(filter(None, self))


@dataclass(eq=False)
class Party:
    """A host, a multicast group if it has `members`, or a network. One that is not `new` is in the policy already.

    A network has the addresses in `cover`, which are all or a part of the `blocks` that it is written with. Its
    `addresses` only stand in for them. A party that is cut out of a network of the policy has that as its `parent`.
    """

    name: str
    addresses: list[bytes]
    new: bool = True
    zone: str = ""
    members: "list[Party] | None" = None
    review: list[str] = field(default_factory=list)
    via: Sequence[str] = ()
    port: str = ""
    unmanaged: bool = False
    cover: Addresses | None = None
    blocks: Sequence[Addresses] = ()
    parent: "Party | None" = None

    @property
    def families(self) -> set[int]:
        """The sizes of its IP addresses."""
        return {*map(len, self.addresses)} - {6}


@dataclass
class Proposal:
    """An entry of `flows`. `label` has the words for its two sides, where those are groups or zones."""

    senders: Sequence[Party]
    receivers: Sequence[Party]
    services: list[Run]
    reply: str = SAME_PORT_REPLY
    reason: str = ""
    review: list[str] = field(default_factory=list)
    place: str = ""
    expires: str = ""
    label: tuple[Sequence[str], Sequence[str]] = ((), ())
    encrypt: bool = False

    def sides(self) -> list[Sequence[str]]:
        parties = self.senders, self.receivers
        return [words or [one.name for one in side] for words, side in zip(self.label, parties, strict=True)]

    def __str__(self) -> str:
        return f"{' -> '.join(', '.join(side) for side in self.sides())} {', '.join(map(spelled, self.services))}"


class Legacy(NamedTuple):
    kind: str
    rate: int = 0
    review: Sequence[str] = ()
    place: str = ""
    senders: Sequence[str] = ()

    def __str__(self) -> str:
        return f"legacy rule {self.kind}"

    def spelled(self) -> str:
        more = [f"rate: {self.rate}"] * bool(self.rate) + [f"from: {listed(self.senders)}"] * bool(self.senders)
        return f"{{kind: {self.kind}, {', '.join(more)}}}" if more else self.kind


Item = Proposal | Legacy


def spelled(service: Run) -> str:
    """As a policy writes it."""
    if service.protocol in (ICMP, ICMPV6) and service not in PING:
        return f"{channels.PROTOCOL_NAMES[service.protocol]}/{service.first}"
    return str(service)


def name_for(address: bytes, kind: str = "host") -> str:
    """For an address that has none."""
    return f"{kind}-{re.sub('[.:]+', '-', address_text(address))}"


def is_usable(address: bytes) -> bool:
    """Whether a policy can give this address to a host."""
    if is_group(address) or not any(address):
        return False
    if len(address) == 16:
        return not ((parsed := ipaddress.IPv6Address(address)).is_loopback or parsed.ipv4_mapped)
    return len(address) == 6 or address[0] != 127


class Draft:
    def __init__(self, base: Policy | None) -> None:
        self.base = base
        self.items: list[Item] = []
        self.left_out: list[Remark] = []
        self.warnings: list[str] = []
        # What was read and gave no flow, to explain a draft that has none.
        self.ignored: list[str] = []
        self.parameters = base.settings.parameters if base else Parameters(SEALED_SUITE)
        # Hosts and groups, by their addresses.
        self.owners: dict[bytes, Party] = {}
        self.networks: list[Party] = []
        # What each name of the base policy stands for.
        self.names: dict[str, list[Party]] = {}
        self.services: dict[str, tuple[Run, ...]] = {}
        self.hints: dict[Run, str] = {}
        if base:
            self._take_names(base)
        self._taken = {*self.names, *(base.profiles if base else ())}

    def _take_names(self, base: Policy) -> None:
        for host in base.hosts.values():
            party = Party(host.name, [*host.addresses], False, via=host.via, port=host.port, unmanaged=host.unmanaged)
            if host.is_network:
                party.cover, party.blocks = Addresses.of(base.profiles[host.name].prefixes), host.blocks
                self.networks.append(party)
            else:
                self.owners |= dict.fromkeys(host.addresses, party)
            for name in filter(None, (host.name, host.zone, *host.groups)):
                self.names.setdefault(name, []).append(party)
        for address, group in base.groups.items():
            members = [self.names[name][0] for name in group.members]
            self.owners[address] = Party(group.name, [address], new=False, members=members)
            self.names[group.name] = [self.owners[address]]
        for name, addresses in base.node_addresses.items():
            own = [address for address in addresses if len(address) != 6 and address not in self.owners]
            # Under any other name, it would be one more node to enrol.
            party = self.names[name][0] if name in base.hosts else Party(name, [*dict.fromkeys(own)], review=[_NODE])
            self.owners |= dict.fromkeys(own, party)
        self.services = dict(base.catalogue.as_written)

    def free_name(self, wish: str) -> str:
        name = stem = one_line(wish).encode()[:240].decode(errors="ignore").strip()
        number = 1
        while name in self._taken:
            number += 1
            name = f"{stem}-{number}"
        self._taken.add(name)
        return name

    def party(self, address: bytes, name: str = "", group: bool = False) -> Party:
        """Whoever has this address. A new one is written only if a flow comes to name it."""
        if address not in self.owners:
            group = group or is_group(address)
            name = name or name_for(address, "group" if group else "host")
            self.owners[address] = Party(self.free_name(name), [address], members=[] if group else None)
        return self.owners[address]

    def leave_out(self, place: str, subject: object, cause: str) -> None:
        self.left_out.append(Remark(place, one_line(str(subject)), one_line(cause)))

    def admit(self, rule: Legacy) -> None:
        if not (self.base and rule.kind in self.base.settings.legacy):
            self.items.append(rule)

    def enlist(self, group: Party, members: Iterable[Party]) -> None:
        """Gives a new group those that can be its members."""
        found = [*dict.fromkeys(members)]
        group.members = [one for one in found if not one.unmanaged]
        for one in (one for one in found if one.unmanaged):
            group.review.append(f"{one.name} is unmanaged, so it is no member, and will not hear what is sent here")

    def propose(self, flow: Proposal) -> None:
        """Keeps the services that the policy lacks."""
        if empty := [one for one in flow.receivers if one.members == []]:
            self.leave_out(flow.place, flow, f"no host is known that can be a member of {empty[0].name}")
            flow.receivers, flow.label = [one for one in flow.receivers if one not in empty], (flow.label[0], ())
        for end in (one for one in (*flow.senders, *flow.receivers) if one.unmanaged and flow.encrypt):
            flow.encrypt = False
            flow.review.append(f"it was seen encrypted, but {end.name} is unmanaged and cannot encrypt")
        flow.services = [service for service in dict.fromkeys(flow.services) if not self._has(flow, service)]
        if any(service.protocol in TUNNEL_PROTOCOLS for service in flow.services):
            flow.review.append("a tunnel, inside which anything can travel")
        if flow.services and flow.receivers:
            self.items.append(flow)

    def _has(self, flow: Proposal, service: Run) -> bool:
        opened = openings((service,), flow.reply)
        pairs = [
            (to, source, receiver.members is None)
            for sender in (flow.senders if self.base else ())
            for receiver in flow.receivers
            for source in sender.addresses
            for to in receiver.addresses
            if len(to) == len(source) and len(to) in opened and sender is not receiver
        ]
        return bool(pairs) and all(
            self.grants(to, source, opened[len(to)].forward)
            and (not unicast or self.grants(source, to, opened[len(to)].back))
            for to, source, unicast in pairs
        )

    def granted(self, receiver: bytes, sender: bytes) -> Channels:
        """What the policy has, with every port that an `any` takes in."""
        if not self.base:
            return NONE
        return channels.with_every_port(self.base.grants.get(self.base.networks.keyed((receiver, sender)), NONE))

    def grants(self, receiver: bytes, sender: bytes, wanted: Channels) -> bool:
        return not channels.difference(wanted, self.granted(receiver, sender))

    def is_delegate(self, name: str) -> bool:
        return bool(self.base and name in self.base.isolates)

    def parts_of(self, networks: Iterable[Party]) -> list[Party]:
        """The new hosts and networks that are cut out of these."""
        wholes = {one for one in networks if one.cover and not one.new}
        found = (*self.owners.values(), *self.networks) if wholes else ()
        return [one for one in dict.fromkeys(found) if one.parent in wholes]
