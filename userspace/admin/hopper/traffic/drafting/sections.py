"""Writes the items of a draft, and all that they need, as entries of a policy's sections."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from ipaddress import ip_network

from hopper.keys import subsets
from hopper.policy import Policy, values
from hopper.policy.channels import Run
from hopper.policy.services import SAME_PORT_REPLY, TUNNEL_PROTOCOLS
from hopper.policy.stages import DOMAIN
from hopper.policy.stages import NAMES as STAGES
from hopper.protocol import address_text
from hopper.traffic.drafting import known
from hopper.traffic.drafting.draft import Draft, Item, Legacy, Party, Proposal, Remark, spelled
from hopper.traffic.drafting.editing import Entry, listed, one_line, scalar
from hopper.traffic.drafting.networks import spelled_blocks
from hopper.util.prefixes import Addresses
from hopper.util.times import describe_moment

# Kept for documentation, so that a placeholder's address is nobody's.
_SPARE = {4: ip_network("192.0.2.0/24"), 16: ip_network("2001:db8::/120")}


class Additions:
    """`parties` are the new hosts, networks and groups."""

    def __init__(self, draft: Draft, items: Sequence[Item]) -> None:
        self._draft, self._base = draft, draft.base
        self._flows = [one for one in items if isinstance(one, Proposal)]
        self._rules = [one for one in items if isinstance(one, Legacy)]
        named = {one for flow in self._flows for one in (*flow.senders, *flow.receivers)}
        named |= {member for one in named for member in one.members or ()}
        # Unless they are written, a flow for the network would take them in.
        named.update(draft.parts_of(named))
        self.parties = sorted((one for one in named if one.new), key=_order)
        if draft.base and any(one.parent for one in self.parties):
            self._flows += self._inherited(draft.base)

    def _inherited(self, base: Policy) -> Iterator[Proposal]:
        """What is cut out of a network would otherwise lose the flows that it has today."""
        parts = defaultdict(list)
        for party in self.parties:
            if party.parent:
                parts[party.parent.name].append(party)
        for rule in base.rules:
            sides = rule.senders, rule.receivers
            old = [[self._draft.names[host.name][0] for host in side] for side in sides]
            new = [[part for host in side for part in parts.get(host.name, ())] for side in sides]
            expires = describe_moment(rule.expires) if rule.expires else ""
            reason = rule.reason or "as for the network that it was cut out of"
            for senders, receivers in ((new[0], old[1] + new[1]), (old[0], new[1])):
                if any(one is not other and one.families & other.families for one in senders for other in receivers):
                    flow = Proposal(senders, receivers, [*rule.services], rule.reply, reason)
                    flow.expires, flow.encrypt = expires, rule.encrypt
                    yield flow

    def review(self) -> list[Remark]:
        """The marks of all but flows and legacy rules."""
        found = [Remark("", name, doubt) for name, _, doubts in self._delegates() for doubt in doubts]
        return found + [Remark("", one.name, doubt) for one in self.parties for doubt in self._doubts(one)]

    def _doubts(self, party: Party) -> list[str]:
        found = list(dict.fromkeys(party.review))
        if self._is_crowded(party):
            found.append("too many members to keep each from posing as a sender; raise macs, or keep forgeable")
        if _needs_delegate(party):
            found.append("it has no IP address, so it needs a delegate; put the real one in place of this")
        return found

    def _is_crowded(self, party: Party) -> bool:
        return bool(party.members) and not subsets.fits(self._draft.parameters, len(party.members or ()))

    def sections(self) -> dict[str, list[Entry]]:
        draft = self._draft
        sections: dict[str, list[Entry]] = {name: [] for name in ("services", "hosts", "networks", "multicast")}
        words = {runs[0]: name for name, runs in draft.services.items() if len(runs) == 1}
        taken = {values.fold(name) for name in draft.services}
        for run in sorted({service for flow in self._flows for service in flow.services} - words.keys()):
            name = draft.hints.get(run) or (run.first == run.last and known.NAMES.get((run.protocol, run.first)))
            if name and name not in taken:
                words[run] = name
                sections["services"].append(Entry(f"{name}: {run}"))
        written = set(self.parties)
        nodes = self._base.profiles if self._base else {}
        singles = Addresses.of(at for at, one in draft.owners.items() if one in written or one.name in nodes)
        singles = Addresses([*singles, *Addresses.of(self._base.groups if self._base else ())])
        for party in self.parties:
            if party.members is not None:
                section, fields = "multicast", self._group(party)
            elif party.cover:
                section, fields = "networks", _network(party.blocks, party.cover, singles) + self._place(party)
            else:
                section, fields = "hosts", _host(party) + self._place(party)
            sections[section].append(_entry(party.name, fields, self._doubts(party)))
        sections["delegates"] = [_entry(*delegate) for delegate in self._delegates()]
        sections["flows"] = [Entry(_flow(flow, words), _marks(flow.review)) for flow in self._flows]
        sections["legacy"] = [Entry(one.spelled(), _marks(one.review)) for one in self._rules]
        given = {rule.kind for rule in self._rules} | set(self._base.settings.legacy if self._base else ())
        sections["legacy"] += [Entry(kind) for kind in self._implied() if kind not in given]
        return sections

    def _place(self, party: Party) -> list[str]:
        fields = [f"via: {_one_or_list(via)}"] if (via := _via(party)) else []
        fields += [f"port: {scalar(party.port)}"] * bool(party.port)
        if self._base and party.parent:
            levels = self._base.levels
            if (level := levels.of_host(party.parent.name)) != levels.of_transit(DOMAIN):
                fields.append(f"stage: {STAGES[level]}")
        return fields

    def _delegates(self) -> Iterator[tuple[str, list[str], list[str]]]:
        """The name, fields and marks of each that the policy does not have."""
        ports = defaultdict[str, set[str]](set)
        for party in self.parties:
            for name in (name for name in _via(party) if not self._draft.is_delegate(name)):
                ports[name].add(party.port or "eth1")
        base = self._base
        controller = base and base.settings.controller
        spare = _SPARE[len(controller.addresses[0])].hosts() if controller else ()
        free = (address for address in spare if address.packed not in self._draft.owners)
        for name, inside in ports.items():
            outside = "uplink0" if "eth0" in inside else "eth0"
            fields = [f"inside: {_one_or_list(sorted(inside))}", f"outside: {outside}", "isolate: true"]
            # Every node needs one from which to reach the controller.
            address = next(free, None) if base and name not in base.profiles else None
            fields += [f"address: {scalar(str(address))}"] * bool(address)
            yield name, fields, [f"a placeholder; give it its real ports{' and address' * bool(address)}"]

    def _implied(self) -> list[str]:
        """A short capture shows no ARP, and nothing works without it. An existing policy has made its own choice."""
        hosts = (one for one in self.parties if one.members is None and not one.cover and not self._base)
        sizes = {size for one in hosts for size in one.families}
        groups = {len(one.addresses[0]) for one in self.parties if one.members is not None and not _is_broadcast(one)}
        wanted = {"arp": 4 in sizes, "nd": 16 in sizes, "igmp": 4 in groups, "mld": 16 in groups}
        return [kind for kind in wanted if wanted[kind]]

    def _group(self, party: Party) -> list[str]:
        return [
            f"{'broadcast' if _is_broadcast(party) else 'address'}: {scalar(address_text(party.addresses[0]))}",
            f"members: {listed(one.name for one in party.members or ())}",
            *["forgeable: true"] * self._is_crowded(party),
        ]


def _order(party: Party) -> tuple[object, ...]:
    return (0, next(iter(party.cover))) if party.cover else (len(party.addresses[0]), party.addresses[0])


def _is_broadcast(group: Party) -> bool:
    return len(group.addresses[0]) == 4 and group.addresses[0][0] >> 4 != 0xE


def _needs_delegate(party: Party) -> bool:
    return party.members is None and not party.families and not party.via


def _via(party: Party) -> Sequence[str]:
    return [f"{party.name}-delegate"] if _needs_delegate(party) else party.via


def _one_or_list(words: Sequence[str]) -> str:
    return scalar(words[0]) if len(words) == 1 else listed(words)


def _marks(review: Sequence[str]) -> list[str]:
    return [f"review: {doubt}" for doubt in dict.fromkeys(review)]


def _entry(name: str, fields: list[str], review: Sequence[str]) -> Entry:
    return Entry(f"{scalar(name)}: {{{', '.join(fields)}}}", _marks(review))


def _host(party: Party) -> list[str]:
    addresses = [address_text(address) for address in party.addresses if len(address) != 6]
    return [
        *[f"addresses: {listed(addresses)}"] * bool(addresses),
        *(f"mac: {scalar(address_text(address))}" for address in party.addresses if len(address) == 6),
        *[f"zone: {scalar(party.zone)}"] * bool(party.zone),
    ]


def _network(blocks: Sequence[Addresses], cover: Addresses, singles: Addresses) -> list[str]:
    """The policy's reader cuts out the `singles`. Every other gap must be spelled out."""
    gaps = Addresses(span for block in blocks for span in block) - cover
    excepted = Addresses(gap for gap in gaps if singles.gaps_in(gap))
    return [
        f"prefixes: {listed(word for block in blocks for word in spelled_blocks(block))}",
        *[f"except: {listed(spelled_blocks(excepted))}"] * bool(excepted),
    ]


def _flow(flow: Proposal, words: dict[Run, str]) -> str:
    senders, receivers = map(_one_or_list, flow.sides())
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
