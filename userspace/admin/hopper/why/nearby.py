"""Drops of other traffic that a flow may need: on other ports between its hosts, or what finds its way for it."""

from collections import defaultdict
from collections.abc import Iterator

from hopper.bundle import ROUTING_KINDS
from hopper.domain import Domain
from hopper.protocol import REPLY, TCP, UDP, Flow, address_text, is_group
from hopper.state.reports import Sighting
from hopper.state.samples import service_text
from hopper.traffic.drafting import known
from hopper.why import legacy
from hopper.why.finding import Finding
from hopper.why.question import Question
from hopper.why.sides import Side

# The asked service has handed the port out, so the drop is a fault of that service.
DATA_PORT = "data_port"

_FTP_DATA = 20
_UNDERPINNINGS = {4: ("arp",), 16: ("nd", "mld")}


class Nearby:
    def __init__(self, domain: Domain, question: Question) -> None:
        self._domain, self._question = domain, question
        self._hosts = {(sender.name, receiver.name) for sender, receiver in question.host_pairs}
        self._ends = {node for pair in question.host_pairs for host in pair for node in host.holders}
        self._brokers = {
            protocol: name
            for (protocol, port), name in known.NAMES.items()
            if name in known.BROKERS and (protocol, 0, port, port) in question.services
        }
        self._needed = {kind for to, _ in question.asked for kind in _UNDERPINNINGS.get(len(to), ())}
        self._needed |= {"igmp" for to, _ in question.asked if len(to) == 4 and is_group(to)}

    def finding(self, seen: Sighting, flow: Flow) -> Finding | None:
        """What a stage lets through is left out: it harms nothing, and its samples may show a client's port."""
        if seen.let_through or self._domain.permits(flow):
            return None
        if kind := seen.legacy():
            is_needed = kind in self._needed and seen.node in self._ends
            is_relevant = is_needed or kind in (*ROUTING_KINDS, "vrrp") or self._client_and_server(flow)
            return legacy.explain(self._domain, seen, flow, kind) if is_relevant else None
        if seen.reason not in ("no_flow", "untagged") or flow.protocol not in (TCP, UDP):
            return None
        if ends := self._client_and_server(flow):
            return self._other_port(seen, flow, *ends)
        return self._other_address(seen, flow)

    def _client_and_server(self, flow: Flow) -> tuple[str, str] | None:
        """As in the question, whichever of the two has sent this."""
        ways = (flow.sender, flow.receiver), (flow.receiver, flow.sender)
        named = ((self._name(self._question.sender, one), self._name(self._question.receiver, to)) for one, to in ways)
        return next((pair for pair in named if pair in self._hosts), None)

    def _name(self, side: Side, address: bytes) -> str:
        """Of a network, only the addresses that were asked about count."""
        is_meant = self._domain.networks.key_of(address) in (address, side.key_of(address))
        return (is_meant and self._domain.name_of(address)) or ""

    def _other_port(self, seen: Sighting, flow: Flow, client: str, server: str) -> Finding:
        from_server, broker = self._domain.name_of(flow.sender) == server, self._brokers.get(flow.protocol)
        transport = "tcp" if flow.protocol == TCP else "udp"
        if broker and (flow.port == _FTP_DATA or not known.is_fixed(flow.protocol, flow.port)):
            return Finding(DATA_PORT, seen.node, *_data_port(broker, transport, client, server, from_server), seen)
        sender, receiver = (server, client) if from_server else (client, server)
        if flow.flags & REPLY:
            explanation = f"the policy has no flow for what {sender} sends to {receiver} from another port"
            remedy = f"if {self._question.word} needs that, add a flow for the port that these packets are sent to"
        else:
            explanation = f"the policy has no flow from {sender} to {receiver} for this other port"
            remedy = f"if {self._question.word} needs it, add {_line(sender, receiver, service_text(flow))}"
        if from_server and flow.protocol == UDP and any(one.protocol == UDP for one in self._question.services):
            remedy = f"if these are its answers, add 'reply: any-port' to the flow; or else, {remedy}"
        return Finding("other_port", seen.node, explanation, remedy, seen)

    def _other_address(self, seen: Sighting, flow: Flow) -> Finding | None:
        """One end's own node refuses what it sends to the other end from an address that the policy lacks."""
        peer, owner = self._domain.name_of(flow.receiver), self._domain.name_of(flow.sender)
        if seen.reason != "no_flow" or flow.sender in self._domain.owners or owner in self._domain.hosts_of(seen.node):
            return None
        if self._hosts.isdisjoint({(seen.node, peer), (peer, seen.node)}):
            return None
        address = address_text(flow.sender)
        explanation = f"{seen.node} sends to {peer} from {address}, which is not among its addresses in the policy"
        remedy = f"bind the program to an address that the policy has, or add {address} to {seen.node}"
        return Finding("other_address", seen.node, explanation, remedy, seen)


def folded(findings: list[Finding]) -> Iterator[Finding]:
    """The first of each kind. A scan, or a client that tries again, brings a new port each time."""
    alike = defaultdict[tuple[str, str], list[Finding]](list)
    for one in findings:
        alike[one.cause, one.explanation].append(one)
    for first, *others in alike.values():
        more = f" ({len(others):,} more like it in 'hopper status --json')" * bool(others)
        yield first._replace(explanation=first.explanation + more)


def _line(sender: str, receiver: str, service: str) -> str:
    return f"{{from: {sender}, to: {receiver}, services: [{service}]}}"


def _data_port(broker: str, transport: str, client: str, server: str, from_server: bool) -> tuple[str, str]:
    """The explanation and the remedy."""
    forth, back = _line(client, server, f"{transport}/any"), _line(server, client, f"{transport}/any")
    example = _line(client, server, f"{transport}/50000-50009")
    ranged = f"give {server} a fixed range of ports and permit it, as in {example}"
    if broker == "tftp":
        return "TFTP moves each transfer to new ports on both sides, which have no flow", f"add {forth} and {back}"
    if broker == "ftp" and from_server:
        explanation = f"in active FTP, {server} opens each data connection to a new port of {client}, which has no flow"
        return explanation, f"use passive mode, {ranged}; or add {back}"
    if broker == "ftp":
        explanation = f"in passive FTP, each data connection goes to a new port of {server}, which has no flow"
        return explanation, f"{ranged}; or add {forth}"
    if from_server:
        return f"{server} calls {client} back on a port that {broker} has handed out, which has no flow", f"add {back}"
    return f"{broker} hands out another port of {server}, which has no flow", f"{ranged}; or add {forth}"
