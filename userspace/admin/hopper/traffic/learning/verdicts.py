"""Decides which uses become flows, which of those need a second look, and which are left out."""

from collections import Counter, defaultdict
from itertools import filterfalse

from hopper.policy import routing
from hopper.policy.channels import Run, pack
from hopper.policy.legacy import DEFAULT_RATE
from hopper.policy.services import ANY_PORT_REPLY, NO_REPLY, SAME_PORT_REPLY
from hopper.protocol import ANY_PORT, ETHER_NAMES, ETHERNET, ICMP, ICMPV6, REPLY, TCP, UDP, address_text, is_group
from hopper.traffic.drafting import known
from hopper.traffic.drafting.draft import Draft, Legacy, Party, Proposal, is_usable, spelled
from hopper.traffic.learning import uses
from hopper.traffic.learning.uses import Target, Traffic, Use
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
_ROUTERS = "these can change routes; check that each is a router"
_CHANGING = "the port seems to be drawn anew each time; fix it on the server, or permit {}/any"


class Judge:
    """`sampled` is for what nodes report, which has no times and only one port of each packet."""

    def __init__(self, traffic: Traffic, draft: Draft, sampled: bool = False) -> None:
        self._traffic, self._draft, self._sampled = traffic, draft, sampled
        self._probes = traffic.probes()
        self._by_client = self._probes.by_client
        working = [target for target, use in traffic.uses.items() if sampled or use.outcome >= uses.ONE_WAY]
        # A stray frame to everyone's MAC address, or a host at .255 in a larger network, makes no broadcast address.
        traffic.broadcasts -= {one.client for one in working} | {one.server for one in working if one.protocol == TCP}
        self._brokered = {
            (frozenset(one[:2]), one.protocol) for one in working if known.NAMES.get(one[2:]) in known.BROKERS
        }
        self._odd_ports = Counter(one[:3] for one in working if self._may_be_ephemeral(one))
        self._left: dict[tuple[str, str], set[str]] = defaultdict(set)

    def fill(self, reason: str) -> None:
        draft, traffic = self._draft, self._traffic
        draft.hints |= {Run(protocol, 0, port, port): name for (protocol, port), name in traffic.names.items()}
        kept = [target for target, use in traffic.uses.items() if self._keeps(target, use)]
        routed = [one for one in kept if one[2:] in routing.KINDS and not traffic.uses[one].encrypted]
        self._admit_routing(routed)
        kept = list(filterfalse(set(routed).__contains__, kept))
        kept.sort(key=lambda target: -traffic.uses[target].packets)
        if excess := traffic.lost + len(kept[MAX_FLOWS:]):
            draft.leave_out("", f"about {excess:,} rarely used flows", "too many; split the capture by network")

        flows: dict[tuple[Party, Party, str, tuple[str, ...], bool, bool], list[Run]] = defaultdict(list)
        for target in sorted(kept[:MAX_FLOWS]):
            use, sender, receiver = traffic.uses[target], self._party(target.client), self._party(target.server)
            if lacking := [at for at in target[:2] if at not in self._party(at).addresses]:
                owner = self._party(lacking[0]).name
                self._leave(target, f"add mac: {address_text(lacking[0])} to {owner} first")
            elif sender is not receiver:
                reply = ANY_PORT_REPLY if use.any_port else NO_REPLY if use.outcome == uses.ONE_WAY else SAME_PORT_REPLY
                doubts = tuple(self._doubts(target, use))
                flows[sender, receiver, reply, doubts, use.encrypted, target.protocol == ETHERNET].append(
                    _service(target)
                )
        self._find_members(kept[:MAX_FLOWS])
        for (sender, receiver, reply, doubts, encrypt, _), services in flows.items():
            draft.propose(Proposal([sender], [receiver], services, reply, reason, list(doubts), encrypt=encrypt))
        for kind, rate in sorted(traffic.legacy.items()):
            # A burst of ARP or of errors is a scan or a fault, and no reason to admit more.
            if rate > DEFAULT_RATE and (kind == "ptp" or "/" in kind):
                draft.admit(Legacy(kind, 2 * rate, ["twice the highest rate that was seen"]))
            else:
                draft.admit(Legacy(kind, review=[_OPEN_DHCP] * (kind == "dhcp")))
        self._report()

    def _admit_routing(self, targets: list[Target]) -> None:
        """As flows, these could cut a site off at a rekey. Both ends are routers, unless one is a group."""
        draft, routers = self._draft, defaultdict[str, set[bytes]](set)
        for target in targets:
            routers[routing.KINDS[target[2:]]].update(filterfalse(self._is_group, target[:2]))
        for kind, addresses in sorted(routers.items()):
            named = draft.base.settings.legacy_senders.get(kind, []) if draft.base else []
            absent = [address_text(one) for one in sorted(addresses.difference(named))]
            if not named:
                draft.admit(Legacy(kind, review=[_ROUTERS], senders=absent))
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

    def _is_group(self, address: bytes) -> bool:
        if party := self._draft.owners.get(address):
            return party.members is not None
        return is_group(address) or address in self._traffic.broadcasts

    def _may_be_ephemeral(self, target: Target) -> bool:
        if target.protocol not in (TCP, UDP) or known.is_fixed(*target[2:]) or target[2:] in self._traffic.names:
            return False
        return (self._sampled or target.port >= known.FIRST_EPHEMERAL) and not self._is_group(target.server)

    def _scan(self, client: bytes) -> str:
        return f"looks like a scan: {self._by_client[client]:,} targets that it barely spoke to, or that never answered"

    def _keeps(self, target: Target, use: Use) -> bool:
        client, server, protocol, port = target
        if client == server or not is_usable(client) or not (is_usable(server) or self._is_group(server)):
            if client != server and not any(client):
                self._leave(target, "the sender has no address")
            return False
        if self._is_group(client):
            return False
        if use.outcome < uses.ONE_WAY and self._draft.grants(server, client, pack([_service(target)])):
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

    def _is_slight(self, target: Target, use: Use) -> bool:
        """No more than a scanner says to a port that it finds open."""
        return use.packets <= (2 * _FEW_PACKETS if target.protocol == TCP else 4) or use.outcome == uses.IDLE

    def _is_granted(self, target: Target) -> bool:
        return self._draft.grants(target.server, target.client, pack([_service(target)])) or self._draft.grants(
            target.server, target.client, pack([_service(target)._replace(flags=REPLY)])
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
            if is_weak or (use.outcome == uses.ONE_WAY and use.packets < _FEW_PACKETS):
                return "nothing shows that this port is a server's; capture for longer, or while the client connects"
        elif is_brokered and use.conversations < _SEVERAL_PORTS and port <= known.LAST_OLD_EPHEMERAL:
            return None if known.is_fixed(protocol, port) or target[2:] in self._traffic.names else changing
        return None

    def _doubts(self, target: Target, use: Use) -> list[str]:
        name, to_group = known.NAMES.get(target[2:]), self._is_group(target.server)
        brief = (use.last - use.first) * 20 < self._traffic.duration
        unusual = target.protocol not in (TCP, UDP) and _service(target) not in _ORDINARY
        doubts = {
            f"the server's side is a guess, from {use.guess}": use.guess,
            "one-off: seen once, and briefly": use.conversations == 1 and (use.packets <= _FEW_PACKETS or brief),
            "this may be a client's port, as others between these hosts are": self._sampled
            and target.port >= known.FIRST_UNPRIVILEGED
            and self._odd_ports[target[:3]] >= _SEVERAL_PORTS,
            "it connected, and sent no data": use.outcome == uses.IDLE,
            "never answered, so taken to be one-way": use.outcome == uses.ONE_WAY
            and not (to_group or name in known.ONE_WAY or target.protocol == ETHERNET),
            "only one direction was seen": use.outcome == uses.HALF_SEEN,
            "answers come from another port": use.any_port,
            "discovery that most plants can do without": name in known.CHATTER,
            "an unusual protocol": unusual,
            "this client also seems to scan": self._by_client[target.client] >= uses.SCAN,
            "a host that the policy did not have": self._draft.base
            and any(self._party(address).new for address in target[:2]),
        }
        return [doubt for doubt, holds in doubts.items() if holds]

    def _party(self, address: bytes) -> Party:
        draft = self._draft
        ip = self._traffic.arp.get(address)
        if ip and address not in draft.owners and is_usable(address) and is_usable(ip) and not self._is_group(ip):
            host = draft.party(ip)
            if not host.new:
                return host
            if host.members is None and 6 not in map(len, host.addresses):
                host.addresses.append(address)
                draft.owners[address] = host
        return draft.party(address, group=self._is_group(address))

    def _find_members(self, kept: list[Target]) -> None:
        """Listeners are silent, so a group has those that joined or answered, and its senders if it has several."""
        senders, heard = defaultdict[bytes, set[bytes]](set), defaultdict[bytes, set[bytes]](set)
        for target in kept:
            if self._is_group(target.server):
                senders[target.server].add(target.client)
        for address, member in self._traffic.members:
            if address in senders and is_usable(member) and not self._is_group(member):
                heard[address].add(member)
        for address, sending in sorted(senders.items()):
            group, members = self._party(address), heard[address]
            if group.new:
                found = "those that joined or answered" if members else "only its senders"
                group.review.append(f"listeners are silent, so the members are {found}; add the others")
                members = members | sending if len(sending) > 1 or not members else members
                group.members = [host for at in sorted(members) if at in (host := self._party(at)).addresses]
            elif absent := {self._party(at).name for at in members} - {one.name for one in group.members or ()}:
                self._draft.leave_out("", names(absent), f"seen in {group.name}; add to its members if that is right")

    def _shown(self, target: Target) -> str:
        if self._may_be_ephemeral(target):
            return f"{'tcp' if target.protocol == TCP else 'udp'} on a high port"
        return spelled(_service(target))

    def _note(self, address: bytes, cause: str) -> None:
        self._left.setdefault((address_text(address), cause), set())

    def _leave(self, target: Target, cause: str) -> None:
        owners = [(self._draft.owners.get(address), address) for address in target[:2]]
        sides = [owner.name if owner and not owner.new else address_text(address) for owner, address in owners]
        self._left[" -> ".join(sides), cause].add(self._shown(target))


def _service(target: Target) -> Run:
    """Port 0 is what an encrypted flow for any port shows."""
    is_wide = target.protocol in (TCP, UDP) and not target.port
    return Run(target.protocol, ANY_PORT * is_wide, target.port, target.port)


_ORDINARY = {
    *(Run(ETHERNET, 0, number, number) for number in ETHER_NAMES.values() if number),
    *(Run(ICMP, 0, 8, 8), Run(ICMPV6, 0, 128, 128)),
}
