"""What is to be added to a policy, which may be an empty one."""

import ipaddress
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hopper.keys import subsets
from hopper.policy import Policy, channels, document, values
from hopper.policy.channels import NONE, Run
from hopper.policy.problems import Log
from hopper.policy.services import PING, SAME_PORT_REPLY, TUNNEL_PROTOCOLS, Catalogue, openings
from hopper.protocol import ICMP, ICMPV6, Parameters, address_text, is_group
from hopper.suites import SEALED_SUITE
from hopper.traffic.drafting import known
from hopper.traffic.drafting.editing import Entry, listed, one_line, scalar


class Remark(NamedTuple):
    """`place` is a file and its row or entry, where there is one."""

    place: str
    subject: str
    cause: str

    def __str__(self) -> str:
        return ": ".join(filter(None, self))


@dataclass(eq=False)
class Party:
    """A host, or with `members` a multicast group. One that is not `new` is in the policy already."""

    name: str
    addresses: list[bytes]
    new: bool = True
    zone: str = ""
    members: "list[Party] | None" = None
    review: list[str] = field(default_factory=list)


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
        self.owners: dict[bytes, Party] = {}
        # What each name of the base policy stands for.
        self.names: dict[str, list[Party]] = {}
        self.services: dict[str, tuple[Run, ...]] = {}
        self.hints: dict[Run, str] = {}
        if base:
            self._take_names(base)
        self._taken = {*self.names, *(base.profiles if base else ())}
        self._words = {runs[0]: name for name, runs in self.services.items() if len(runs) == 1}

    def _take_names(self, base: Policy) -> None:
        for host in base.hosts.values():
            party = Party(host.name, list(host.addresses), new=False)
            self.owners |= dict.fromkeys(host.addresses, party)
            for name in filter(None, (host.name, host.zone, *host.groups)):
                self.names.setdefault(name, []).append(party)
        for address, group in base.groups.items():
            members = [self.names[name][0] for name in group.members]
            self.owners[address] = Party(group.name, [address], new=False, members=members)
            self.names[group.name] = [self.owners[address]]
        log = Log(base.file)
        for key, node in values.entries(document.parse(base.source, log), "the policy", ""):
            if values.fold(key.text) in ("service", "services"):
                catalogue = Catalogue(node, log)
                self.services = {name.text: catalogue.read(name) for name, _ in values.entries(node, "services", "")}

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

    def propose(self, flow: Proposal) -> None:
        """Keeps the services that the policy lacks."""
        flow.services = [service for service in dict.fromkeys(flow.services) if not self._has(flow, service)]
        if any(service.protocol in TUNNEL_PROTOCOLS for service in flow.services):
            flow.review.append("a tunnel, inside which anything can travel")
        if flow.services:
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

    def grants(self, receiver: bytes, sender: bytes, wanted: channels.Channels) -> bool:
        granted = self.base.grants.get((receiver, sender), NONE) if self.base else NONE
        return not channels.difference(wanted, channels.with_every_port(granted))

    def parties(self, items: Iterable[Item]) -> list[Party]:
        """The new hosts and groups that these need."""
        named = {one for item in items if isinstance(item, Proposal) for one in (*item.senders, *item.receivers)}
        named |= {member for one in named for member in one.members or ()}
        return sorted((one for one in named if one.new), key=lambda one: (len(one.addresses[0]), one.addresses[0]))

    def doubts(self, party: Party) -> list[str]:
        found = list(party.review)
        if self._is_crowded(party):
            found.append("too many members to keep each from posing as a sender; raise macs, or keep forgeable")
        if _needs_delegate(party):
            found.append("it has no IP address, so it needs a delegate; put the real one in place of this")
        return found

    def _is_crowded(self, party: Party) -> bool:
        parameters = self.base.settings.parameters if self.base else Parameters(SEALED_SUITE)
        return bool(party.members) and not subsets.fits(parameters, len(party.members or ()))

    def sections(self, items: Sequence[Item]) -> dict[str, list[Entry]]:
        sections: dict[str, list[Entry]] = {name: [] for name in ("services", "hosts", "delegates", "multicast")}
        flows, rules = [one for one in items if isinstance(one, Proposal)], [x for x in items if isinstance(x, Legacy)]
        words, taken = dict(self._words), {values.fold(name) for name in self.services}
        for run in sorted({service for flow in flows for service in flow.services} - words.keys()):
            name = self.hints.get(run) or (run.first == run.last and known.NAMES.get((run.protocol, run.first)))
            if name and name not in taken:
                words[run] = name
                sections["services"].append(Entry(f"{name}: {run}"))
        parties = self.parties(items)
        for party in parties:
            fields = self._group(party) if party.members is not None else _host(party)
            if _needs_delegate(party):
                delegate = scalar(f"{party.name}-delegate")
                fields.append(f"via: {delegate}")
                sections["delegates"].append(Entry(f"{delegate}: {{inside: eth1, outside: eth0}}"))
            entry = Entry(f"{scalar(party.name)}: {{{', '.join(fields)}}}", _marks(self.doubts(party)))
            sections["hosts" if party.members is None else "multicast"].append(entry)
        sections["flows"] = [Entry(_flow(flow, words), _marks(flow.review)) for flow in flows]
        sections["legacy"] = [Entry(one.spelled(), _marks(one.review)) for one in rules]
        given = {rule.kind for rule in rules} | set(self.base.settings.legacy if self.base else ())
        sections["legacy"] += [Entry(kind) for kind in self._implied(parties) if kind not in given]
        return sections

    def _implied(self, parties: list[Party]) -> list[str]:
        """A short capture shows no ARP, and nothing works without it. An existing policy has made its own choice."""
        hosts = {len(at) for one in parties if one.members is None and not self.base for at in one.addresses}
        groups = {len(one.addresses[0]) for one in parties if one.members is not None and not _is_broadcast(one)}
        wanted = {"arp": 4 in hosts, "nd": 16 in hosts, "igmp": 4 in groups, "mld": 16 in groups}
        return [kind for kind in wanted if wanted[kind]]

    def _group(self, party: Party) -> list[str]:
        return [
            f"{'broadcast' if _is_broadcast(party) else 'address'}: {scalar(address_text(party.addresses[0]))}",
            f"members: {listed(one.name for one in party.members or ())}",
            *["forgeable: true"] * self._is_crowded(party),
        ]


def _is_broadcast(group: Party) -> bool:
    return len(group.addresses[0]) == 4 and group.addresses[0][0] >> 4 != 0xE


def _needs_delegate(party: Party) -> bool:
    return party.members is None and all(len(address) == 6 for address in party.addresses)


def _marks(review: Sequence[str]) -> list[str]:
    return [f"review: {doubt}" for doubt in dict.fromkeys(review)]


def _host(party: Party) -> list[str]:
    addresses = [address_text(address) for address in party.addresses if len(address) != 6]
    return [
        *[f"addresses: {listed(addresses)}"] * bool(addresses),
        *(f"mac: {scalar(address_text(address))}" for address in party.addresses if len(address) == 6),
        *[f"zone: {scalar(party.zone)}"] * bool(party.zone),
    ]


def _flow(flow: Proposal, words: dict[Run, str]) -> str:
    senders, receivers = (scalar(side[0]) if len(side) == 1 else listed(side) for side in flow.sides())
    services = listed(dict.fromkeys(words.get(run) or spelled(run) for run in flow.services))
    fields = [
        f"from: {senders}, to: {receivers}, services: {services}",
        *[f"reply: {flow.reply}"] * (flow.reply != SAME_PORT_REPLY),
        *["encrypt: true"] * flow.encrypt,
        *["contents: unchecked"] * any(run.protocol in TUNNEL_PROTOCOLS for run in flow.services),
        *[f"expires: {scalar(flow.expires)}"] * bool(flow.expires),
        *[f"reason: {scalar(one_line(flow.reason))}"] * bool(flow.reason),
    ]
    return f"{{{', '.join(fields)}}}"
