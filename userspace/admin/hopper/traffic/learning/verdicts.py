"""Decides which uses become flows, which of those need a second look, and which are left out."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from ipaddress import ip_address
from itertools import filterfalse

from hopper.policy import routing
from hopper.policy.brownfield.networks import INTERNET
from hopper.policy.channels import Run, pack
from hopper.policy.legacy import DEFAULT_RATE
from hopper.protocol import ETHER_NAMES, ETHERNET, ICMP, ICMPV6, REPLY, TCP, UDP, address_text
from hopper.traffic.drafting import known
from hopper.traffic.drafting.draft import Draft, Legacy, Party, Proposal, is_usable, spelled
from hopper.traffic.drafting.networks import Plan, Wish
from hopper.traffic.learning import uses
from hopper.traffic.learning.owners import Owners
from hopper.traffic.learning.uses import Target, Traffic, Use
from hopper.util.prefixes import Addresses
from hopper.util.prose import names, plural

MAX_FLOWS = 10_000

_FLOOD = 1000  # clients that have probed one target
_FEW_PACKETS = 10
_SEVERAL_PORTS = 4
_MOST_LISTED = 200
_REDIRECTS = ((ICMP, 5), (ICMPV6, 137))
_FAILURES = {
    uses.ORPHANED: "only answers were seen, and no request",
    uses.UNANSWERED: "never answered",
    uses.REFUSED: "refused",
    uses.ABANDONED: "broken off before any data",
}
_OPEN_DHCP = "anyone can answer as a server; name the servers under 'from', or take it out if addresses are fixed"
_DHCP_SERVERS = "only these may answer; check that each is a server or relay, and add any that was not seen"
_PUBLIC_IPV4 = INTERNET & Addresses.parse("0.0.0.0/0")
_ROUTERS = "these can change routes; check that each is a router"
_CHANGING = "the port seems to be drawn anew each time; fix it on the server, or permit {}/any"


class Judge:
    """`sampled` is for what nodes report, which has no times and only one port of each packet."""

    def __init__(self, traffic: Traffic, draft: Draft, plan: Plan, wishes: Sequence[Wish], sampled: bool) -> None:
        self._traffic, self._draft, self._sampled = traffic, draft, sampled
        self._probes = traffic.probes()
        self._by_client = self._probes.by_client
        working = [target for target, use in traffic.uses.items() if sampled or use.outcome >= uses.ONE_WAY]
        # A stray frame to everyone's MAC address, or a host at .255 in a larger network, makes no broadcast address.
        traffic.broadcasts -= {one.client for one in working} | {one.server for one in working if one.protocol == TCP}
        self._owners = Owners(traffic, draft, plan, wishes)
        self._brokered = {
            (frozenset(one[:2]), one.protocol) for one in working if known.NAMES.get(one[2:]) in known.BROKERS
        }
        self._odd_ports = Counter(one[:3] for one in working if self._may_be_ephemeral(one))
        self._left: dict[tuple[str, str], set[str]] = defaultdict(set)

    def fill(self, reason: str) -> None:
        draft, traffic, owners = self._draft, self._traffic, self._owners
        draft.hints |= {Run(protocol, 0, port, port): name for (protocol, port), name in traffic.names.items()}
        draft.hints[uses.TRACEROUTE] = "traceroute"
        kept = [target for target, use in traffic.uses.items() if self._keeps(target, use)]
        routed = [one for one in kept if one[2:] in routing.KINDS and not traffic.uses[one].encrypted]
        self._admit_routing(routed)
        kept = list(filterfalse(set(routed).__contains__, kept))
        owners.settle(kept)
        merged = sorted(self._merged(kept), key=lambda pair: -pair[1].packets)
        if excess := traffic.lost + len(merged[MAX_FLOWS:]):
            draft.leave_out("", f"about {excess:,} rarely used flows", "too many; split the capture by network")
        del merged[MAX_FLOWS:]
        owners.find_members([target for target, _ in merged])

        flows: dict[tuple[Party, Party, str, tuple[str, ...], bool, bool], list[Run]] = defaultdict(list)
        for target, use in sorted(merged, key=lambda pair: pair[0]):
            sender, receiver = map(owners.party, target[:2])
            doubts = (*self._doubts(target, use), *self._doubts_of_ends(sender, receiver, use))
            is_ethernet = target.protocol == ETHERNET
            flows[sender, receiver, use.reply, doubts, use.encrypted, is_ethernet].append(target.service)
        before = len(draft.items) + len(draft.left_out)
        for (sender, receiver, reply, doubts, encrypt, _), services in flows.items():
            draft.propose(Proposal([sender], [receiver], services, reply, reason, list(doubts), encrypt=encrypt))
        if had := len(flows) - (len(draft.items) + len(draft.left_out) - before):
            draft.ignored.append(f"{plural(had, 'flow')} that it has already")
        self._admit_legacy()
        owners.warn_of_misplaced()
        self._report()

    def _merged(self, kept: list[Target]) -> list[tuple[Target, Use]]:
        """One for each flow. All the addresses of a network share theirs, and the lowest stands for them."""
        merged: dict[tuple[Party, Party, int, int], tuple[Target, Use]] = {}
        for target in sorted(kept):
            use, (sender, receiver) = self._traffic.uses[target], map(self._owners.party, target[:2])
            if lacking := next(filter(self._owners.lacks, target[:2]), None):
                addition = f"{'mac: ' * (len(lacking) == 6)}{address_text(lacking)}"
                self._leave(target, f"add {addition} to {self._owners.party(lacking).name} first")
            elif sender is receiver:
                self._traffic.ignored[f"inside {sender.name}"] += use.packets
            elif held := merged.get(key := (sender, receiver, target.protocol, target.port)):
                held[1].add(use)
            else:
                merged[key] = target, replace(use)
        return [*merged.values()]

    def _admit_legacy(self) -> None:
        for kind, rate in sorted(self._traffic.legacy.items()):
            # A burst of ARP or of errors is a scan or a fault, and no reason to admit more.
            if rate > DEFAULT_RATE and (kind == "ptp" or "/" in kind):
                self._draft.admit(Legacy(kind, 2 * rate, ["twice the highest rate that was seen"]))
            elif kind == "dhcp" and (servers := set(filter(is_usable, self._traffic.servers))):
                self._admit_from(kind, servers, _DHCP_SERVERS)
            else:
                self._draft.admit(Legacy(kind, review=[_OPEN_DHCP] * (kind == "dhcp")))

    def _admit_routing(self, targets: list[Target]) -> None:
        """As flows, these could cut a site off at a rekey. Both ends are routers, unless one is a group."""
        routers = defaultdict[str, set[bytes]](set)
        for target in targets:
            routers[routing.KINDS[target[2:]]].update(filterfalse(self._owners.is_group, target[:2]))
        for kind, addresses in sorted(routers.items()):
            self._admit_from(kind, addresses, _ROUTERS)

    def _admit_from(self, kind: str, addresses: set[bytes], doubt: str) -> None:
        draft = self._draft
        named = draft.base.settings.legacy_senders.get(kind, []) if draft.base else []
        absent = [address_text(one) for one in sorted(addresses.difference(named))]
        if not named:
            draft.admit(Legacy(kind, review=[doubt], senders=absent))
        elif absent:
            advice = "add to its 'from' if that is right, unless it has their MAC addresses"
            draft.leave_out("", names(absent), f"seen in {kind.upper()}, which has a legacy rule; {advice}")

    def _report(self) -> None:
        for client, count in self._traffic.forgotten.items():
            if count >= uses.SCAN:
                self._note(client, self._scan(client))
        # Scans come first, since they explain the rest.
        left = sorted(self._left.items(), key=lambda item: ("->" in item[0][0], item[0]))
        for (subject, cause), services in left[:_MOST_LISTED]:
            self._draft.leave_out("", f"{subject} {names(services, 8)}", cause)
        if more := len(left[_MOST_LISTED:]):
            self._draft.leave_out("", f"{more:,} more pairs of hosts", "for the same kinds of reason")
        for cause, count in self._traffic.unfit.items():
            self._draft.leave_out("", plural(count, "packet"), cause)
        self._draft.ignored += [
            f"{plural(count, 'packet')} {kind}" for kind, count in self._traffic.ignored.most_common(5)
        ]

    def _may_be_ephemeral(self, target: Target) -> bool:
        if target.protocol not in (TCP, UDP) or known.is_fixed(*target[2:]) or target[2:] in self._traffic.names:
            return False
        return (self._sampled or target.port >= known.FIRST_EPHEMERAL) and not self._owners.is_group(target.server)

    def _scan(self, client: bytes) -> str:
        return f"looks like a scan: {self._by_client[client]:,} targets that it barely spoke to, or that never answered"

    def _keeps(self, target: Target, use: Use) -> bool:
        client, server, protocol, port = target
        if kind := self._needless(client, server):
            self._traffic.ignored[kind] += use.packets
            return False
        if not any(client):
            self._leave(target, "the sender has no address")
            return False
        if cause := self._owners.translation(target, use):
            self._leave(target, cause)
            return False
        if use.outcome < uses.ONE_WAY and self._draft.grants(server, client, pack([target.service])):
            return False
        is_faint = use.is_probe or (use.outcome < uses.IDLE and use.packets <= _FEW_PACKETS)
        if self._by_client[prober := use.prober(target)] >= uses.SCAN and (
            use.is_probe or self._is_slight(target, use)
        ):
            self._note(prober, self._scan(prober))
            if not use.is_probe and not self._is_granted(target):
                self._leave(target, "its client seems to scan, and said little here")
        elif is_faint and self._probes.crowd(target) >= _FLOOD:
            count = max(self._probes.by_server[server, port], self._probes.by_server[server, None])
            self._note(server, f"looks like the target of a flood, from {count:,} addresses or more")
        elif cause := self._objection(target, use):
            if use.outcome < uses.ONE_WAY or not self._is_granted(target):
                self._leave(target, cause)
        else:
            return True
        return False

    def _needless(self, client: bytes, server: bytes) -> str | None:
        if any(map(_is_loopback, (client, server))):
            return "on the loopback interface; capture on the one that leads to the network"
        if client == server:
            return "from a host to itself"
        is_possible = (is_usable(client) or not any(client)) and (is_usable(server) or self._owners.is_group(server))
        return None if is_possible and not self._owners.is_group(client) else "with an address that no host can have"

    def _is_slight(self, target: Target, use: Use) -> bool:
        """No more than a scanner says to a port that it finds open."""
        return use.packets <= (2 * _FEW_PACKETS if target.protocol == TCP else 4) or use.outcome == uses.IDLE

    def _is_granted(self, target: Target) -> bool:
        return self._draft.grants(target.server, target.client, pack([target.service])) or self._draft.grants(
            target.server, target.client, pack([target.service._replace(flags=REPLY)])
        )

    def _objection(self, target: Target, use: Use) -> str | None:
        protocol, port = target[2:]
        if use.outcome in _FAILURES:
            return _FAILURES[use.outcome]
        if (protocol, port) in _REDIRECTS:
            return "a redirect would change routes"
        if protocol in (TCP, UDP) and not port and not use.encrypted:
            return "no flow can have port 0"
        changing = _CHANGING.format("tcp" if protocol == TCP else "udp")
        is_brokered = (frozenset(target[:2]), protocol) in self._brokered
        if self._sampled and self._may_be_ephemeral(target):
            if port >= known.FIRST_EPHEMERAL or self._odd_ports[target[:3]] >= _SEVERAL_PORTS:
                return "nodes report the lower port, which here seems to be the client's; learn this from a capture"
        elif self._may_be_ephemeral(target):
            if is_brokered or (use.conversations < _SEVERAL_PORTS and self._odd_ports[target[:3]] >= _SEVERAL_PORTS):
                return changing
            # On an open connection, the first data may as well be an answer or a notification.
            is_weak = use.guess == uses.LOWER_PORT or (use.guess == uses.FIRST_WORD and protocol == TCP)
            if is_weak or (use.outcome == uses.ONE_WAY and use.packets < _FEW_PACKETS and not use.doubt):
                return "nothing shows that this port is a server's; capture for longer, or while the client connects"
        elif is_brokered and use.conversations < _SEVERAL_PORTS and port <= known.LAST_OLD_EPHEMERAL:
            return None if known.is_fixed(protocol, port) or target[2:] in self._traffic.names else changing
        return None

    def _doubts(self, target: Target, use: Use) -> list[str]:
        name, to_group = known.NAMES.get(target[2:]), self._owners.is_group(target.server)
        brief = (use.last - use.first) * 20 < self._traffic.duration
        unusual = target.protocol not in (TCP, UDP) and target.service not in _ORDINARY
        doubts = {
            f"the server's side is a guess, from {use.guess}": use.guess,
            "one-off: seen once, and briefly": use.conversations == 1 and (use.packets <= _FEW_PACKETS or brief),
            "this may be a client's port, as others between these hosts are": self._sampled
            and target.port >= known.FIRST_UNPRIVILEGED
            and self._odd_ports[target[:3]] >= _SEVERAL_PORTS,
            "it connected, and sent no data": use.outcome == uses.IDLE,
            "never answered, so taken to be one-way": use.outcome == uses.ONE_WAY
            and not (use.doubt or target.port == uses.TRACED)
            and not (to_group or name in known.ONE_WAY or target.protocol == ETHERNET),
            "only one direction was seen": use.outcome == uses.HALF_SEEN,
            "answers come from another port": use.any_port,
            "discovery that most plants can do without": name in known.CHATTER,
            "an unusual protocol": unusual,
            "this client also seems to scan": self._by_client[target.client] >= uses.SCAN,
            use.doubt: use.doubt,
        }
        return [doubt for doubt, holds in doubts.items() if holds]

    def _doubts_of_ends(self, sender: Party, receiver: Party, use: Use) -> Iterator[str]:
        if self._draft.base and any(one.new and not one.cover and one.members is None for one in (sender, receiver)):
            yield "a host that the policy did not have"
        if sender.cover and (sender.cover & _PUBLIC_IPV4).size > _PUBLIC_IPV4.size // 2:
            yield f"{sender.name} is the whole internet; give those that may connect a network of their own"
        behind = [one.name for one in self._draft.networks if sender.name in one.via and not one.new]
        if behind and not use.translated and not receiver.cover and receiver.members is None:
            yield f"if {sender.name} masquerades for {names(behind)} here, add that under 'from' too"

    def _shown(self, target: Target) -> str:
        if self._may_be_ephemeral(target):
            return f"{'tcp' if target.protocol == TCP else 'udp'} on a high port"
        return spelled(target.service)

    def _note(self, address: bytes, cause: str) -> None:
        self._left.setdefault((address_text(address), cause), set())

    def _leave(self, target: Target, cause: str) -> None:
        self._left[" -> ".join(map(self._owners.shown, target[:2])), cause].add(self._shown(target))


def _is_loopback(address: bytes) -> bool:
    return len(address) != 6 and ip_address(address).is_loopback


_ORDINARY = {
    *(Run(ETHERNET, 0, number, number) for number in ETHER_NAMES.values() if number),
    *(Run(ICMP, 0, 8, 8), Run(ICMPV6, 0, 128, 128)),
}
