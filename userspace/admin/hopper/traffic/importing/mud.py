"""Reads a Manufacturer Usage Description (RFC 8520), also as its drafts spelled it.

Its lists are of packets, each way by itself. A flow is a request with its replies, so the entries are paired.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from hopper.policy.channels import Run
from hopper.policy.problems import quote
from hopper.policy.services import NO_REPLY, PING, SAME_PORT_REPLY
from hopper.protocol import ICMP, ICMPV6, TCP, UDP
from hopper.traffic.drafting.draft import Draft
from hopper.traffic.importing.access import Access
from hopper.traffic.importing.ports import Unclear, port_range, spelled_out
from hopper.traffic.importing.references import Reference
from hopper.util.errors import HopperError

Ports = tuple[int, int]

_EVERY: Ports = (0, 0xFFFF)
_LAYERS = {"tcp": TCP, "udp": UDP, "icmp": ICMP}
_CONTAINERS = ("ipv4", "ipv6", "eth", "mud", "l2", "l3", "l4", *_LAYERS)
_CLASSES = ("my-controller", "local-networks", "same-manufacturer")
_NAMED_CLASSES = ("controller", "manufacturer", "model")
_EVERYONE = "ff:ff:ff:ff:ff:ff"
# An entry has its family apart from its peer.
_EVERYWHERE = ("0.0.0.0/0", "::/0")
_ENDS = {"src": "source", "dst": "destination"}


@dataclass
class _Entry:
    """`ports` are the packet's source and destination. `lacking` says what a flow cannot express."""

    place: str
    outbound: bool
    permits: bool = False
    family: int = 0
    peer: Reference = Reference("any")
    protocol: int | None = None
    ports: list[Ports] = field(default_factory=lambda: [_EVERY, _EVERY])
    number: int | None = None  # the ICMP type
    ether_type: str = ""
    opens: bool | None = None
    lacking: list[str] = field(default_factory=list)

    @property
    def is_answer(self) -> bool:
        if self.protocol in (ICMP, ICMPV6):
            return self.number == (0 if self.protocol == ICMP else 129)
        return self.opens is False or (not self.opens and self.ports[0] != _EVERY and self.ports[1] == _EVERY)

    def answers(self, request: "_Entry") -> bool:
        """Whether it would match replies to the request. A denial need only match some."""
        (low, high), (first, last) = self.ports[0], request.ports[1]
        fits = low <= first and last <= high and self.ports[1] == _EVERY and not self.lacking and not self.opens
        # A denial of some destination ports is meant for requests.
        meets = low <= last and first <= high and not self.opens and (self.ports[1] == _EVERY or low > 0)
        return (
            self.outbound != request.outbound
            and (self.peer == request.peer or self.peer.is_anybody)
            and self.protocol in (None, request.protocol)
            and (self.family in (0, request.family) or not request.family)
            and (self.number is None or self.is_answer)
            and (fits if self.permits else meets)
        )


def _bare(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Without the modules' prefixes, which changed from draft to draft."""
    found = {key.rpartition(":")[2].strip().lower(): value for key, value in pairs}
    found |= {key: value.strip() for key, value in found.items() if isinstance(value, str)}
    if len(found) < len(pairs):
        keys = [key.rpartition(":")[2].strip().lower() for key, _ in pairs]
        raise ValueError(f"the key {quote(next(key for at, key in enumerate(keys) if key in keys[:at]))} is repeated")
    return found


def _get(node: Any, *keys: str) -> Any:
    return next((node[key] for key in keys if key in node), None) if isinstance(node, dict) else None


def _listed(node: Any) -> list[Any]:
    return node if isinstance(node, list) else [] if node is None else [node]


class Description:
    def __init__(self, file: str, text: str) -> None:
        try:
            root = json.loads(text, object_pairs_hook=_bare)
        except json.JSONDecodeError as error:
            raise HopperError(f"{file}:{error.lineno}: invalid JSON: {error.msg}") from None
        except (ValueError, RecursionError) as error:
            raise HopperError(f"{file}: invalid JSON: {error}") from None
        self._file, self._mud = file, _get(root, "mud", "meta-info", "support-information")
        self._lists = _listed(_get(_get(root, "acls", "access-lists"), "acl", "access-list"))
        if not isinstance(self._mud, dict):
            raise HopperError(f"{file}: no MUD file, since it has no 'ietf-mud:mud'")
        self.model = str(_get(self._mud, "model-name", "systeminfo") or "")

    def rules(self, device: str, draft: Draft) -> list[Access]:
        entries = list(self._entries(draft))
        rules: dict[str, Access] = {}
        paired = set()
        for entry in entries:
            sides = [[Reference(device)], [entry.peer]][:: 1 if entry.outbound else -1]
            rule = Access(entry.place, sides[0], sides[1], [], entry.permits, family=entry.family)
            rule.reason = f"MUD of {self.model or device}"
            try:
                if not entry.permits:
                    rule.services = _denied(entry)
                    draft.leave_out(entry.place, rule, "a denial; whatever has no flow is denied")
                    if entry.opens is False:
                        continue
                elif entry.is_answer:
                    continue
                else:
                    rule.services = _services(entry)
                    answer = next((other for other in entries if other.answers(entry)), None)
                    paired |= {id(other) for other in entries if other.answers(entry)}
                    rule.reply = _reply(entry, answer, rule.doubts)
            except Unclear as cause:
                draft.leave_out(entry.place, rule, str(cause))
                continue
            # Most files have each entry twice, for IPv4 and for IPv6.
            twin = rules.setdefault(f"{rule} {rule.permits} {rule.reply}", rule)
            if twin.family != rule.family and not any(not one.permits for one in rules.values() if one is not twin):
                twin.family = 0
            elif twin.family != rule.family:
                rules[f"{rule} {len(rules)}"] = rule
        for entry in entries:
            if entry.permits and entry.is_answer and id(entry) not in paired:
                way = "to" if entry.outbound else "from"
                draft.leave_out(entry.place, f"answers {way} {entry.peer}", "no entry that became a flow asks for them")
        return list(rules.values())

    def _entries(self, draft: Draft) -> Iterator[_Entry]:
        lists = {str(_get(one, "name", "acl-name")): one for one in self._lists}
        if len(lists) < len(self._lists):
            raise HopperError(f"{self._file}: two lists have the same name; give each its own")
        ways = [
            (str(_get(reference, "name", "acl-name")), way == "from-device")
            for way in ("from-device", "to-device")
            for reference in _listed(
                _get(_get(_get(self._mud, f"{way}-policy"), "access-lists", "acls"), "access-list", "acl")
            )
        ]
        # The first drafts had the direction on the list.
        ways += [(name, way == "from-device") for name, one in lists.items() if (way := _get(one, "packet-direction"))]
        for name in sorted(lists.keys() - {name for name, _ in ways}):
            draft.leave_out(f"{self._file}[{name}]", "the whole list", "neither policy of the device names it")
        for name, outbound in ways:
            if name not in lists:
                raise HopperError(f"{self._file}: a policy names the list {quote(name)}, and the file has no such list")
            kind = str(_get(lists[name], "type", "acl-type")).lower()
            if not (aces := _listed(_get(_get(lists[name], "aces", "access-list-entries"), "ace"))):
                draft.leave_out(f"{self._file}[{name}]", "the whole list", "it has no 'aces' with an 'ace' in it")
            for number, ace in enumerate(aces, 1):
                entry = _Entry(f"{self._file}[{name}]:{_get(ace, 'name', 'rule-name') or number}", outbound)
                entry.family = {(True, False): 4, (False, True): 16}.get(("ipv4" in kind, "ipv6" in kind), 0)
                actions = _get(ace, "actions")
                forwarding = str(_get(actions, "forwarding")).lower().rpartition(":")[2]
                if forwarding not in ("accept", "drop", "reject", "none"):
                    draft.warnings.append(f"warning: {entry.place}: the action {quote(forwarding)} is taken to deny")
                entry.permits = forwarding == "accept" or _get(actions, "permit") not in (None, False, "false")
                _match(entry, _get(ace, "matches") or {}, "matches")
                entry.protocol = ICMPV6 if (entry.protocol, entry.family) == (ICMP, 16) else entry.protocol
                yield entry


def _match(entry: _Entry, node: Any, container: str, depth: int = 0) -> None:
    if not isinstance(node, dict) or depth > 4:
        entry.lacking.append(f"{quote(container)} is no object")
        return
    for key, value in node.items():
        if (layer := key.removesuffix("-acl")) in _CONTAINERS:
            entry.family = {"ipv4": 4, "ipv6": 16}.get(layer, entry.family)
            if layer in _LAYERS and entry.protocol not in (None, _LAYERS[layer], ICMPV6):
                entry.lacking.append("it names two protocols")
            entry.protocol = entry.protocol or _LAYERS.get(layer)
            _match(entry, value, key, depth + 1)
            continue
        try:
            _match_one(entry, key, value)
        except Unclear as cause:
            entry.lacking.append(str(cause))


def _match_one(entry: _Entry, key: str, value: Any) -> None:
    end, _, what = key.partition("-")
    end = _ENDS.get(end, end)
    is_peers = end == ("destination" if entry.outbound else "source")
    if key == "protocol":
        number = _LAYERS.get(str(value).lower()) or _number(key, value, 255)
        if entry.protocol not in (None, number, ICMP):
            raise Unclear("it names two protocols")
        entry.protocol = number
    elif key == "direction-initiated" and str(value).lower() in ("from-device", "to-device"):
        entry.opens = (str(value).lower() == "from-device") == entry.outbound
    elif key == "type":
        entry.number = _number(key, value, 255)
    elif key == "code" and value in (0, "0"):
        pass
    elif key == "ethertype":
        entry.ether_type = f"{value:#06x}" if isinstance(value, int) else str(value)
    elif end in _ENDS.values() and what.startswith("port"):
        entry.ports[end == "destination"] = _ports(value)
    elif is_peers and what in ("ipv4-network", "ipv6-network", "mac-address"):
        # Beside an IP address, the broadcast MAC address says nothing more.
        if str(value).lower() == _EVERYONE and entry.peer.addresses:
            return
        if not entry.peer.is_anybody and str(entry.peer) not in ("local-networks", _EVERYONE):
            raise Unclear(f"the peer is both {entry.peer} and {value}")
        entry.peer = Reference("any") if value in _EVERYWHERE else Reference("", (str(value).lower(),))
    elif (is_peers and what in ("dnsname", "hostname")) or key in _NAMED_CLASSES or key in _CLASSES:
        name = key if key in _CLASSES else str(value).removeprefix("urn:ietf:params:mud:").rstrip(".")
        if entry.peer.is_anybody or entry.peer.name == "local-networks":
            entry.peer = Reference(name)
        elif key != "local-networks":
            raise Unclear(f"the peer is both {entry.peer} and {name}")
    else:
        raise Unclear(f"a flow cannot match on {quote(key)}")


def _number(key: str, value: Any, highest: int) -> int:
    text = str(value).strip().removesuffix(".0")
    if not text.isascii() or not text.isdigit() or len(text) > 5 or int(text) > highest:
        raise Unclear(f"{key} is {quote(text)}, and no number up to {highest}")
    return int(text)


def _ports(node: Any) -> Ports:
    if not isinstance(node, dict):
        return (port := _number("port", node, 0xFFFF)), port
    operator = str(_get(node, "operator", "operation") or "eq").lower()
    if "lower-port" in node and operator in ("eq", "range"):
        low = _number("lower-port", node["lower-port"], 0xFFFF)
        return low, _number("upper-port", node.get("upper-port", low), 0xFFFF)
    port = _number("port", _get(node, "port", "lower-port"), 0xFFFF)
    if operator not in ("eq", "lte", "gte"):
        raise Unclear(f"a flow cannot match ports by {quote(operator)}; name the ports")
    return 1 if operator == "lte" else port, 0xFFFF if operator == "gte" else port


def _services(entry: _Entry) -> list[Run]:
    if entry.lacking:
        raise Unclear(entry.lacking[0])
    if entry.protocol == UDP and entry.ports[1] in ((67, 67), (68, 68), (546, 546), (547, 547)):
        raise Unclear("DHCP cannot be tagged; add 'dhcp' under legacy")
    if entry.protocol in (TCP, UDP):
        if entry.ports[0] != _EVERY:
            raise Unclear("a flow cannot hold a client to a source port")
        return [*port_range(entry.protocol, *entry.ports[1])]
    if entry.ports != [_EVERY, _EVERY]:
        raise Unclear("it has a port, and is neither TCP nor UDP")
    if entry.protocol in (ICMP, ICMPV6):
        if entry.number is None or Run(entry.protocol, 0, entry.number, entry.number) in PING:
            return [*PING]
        return [Run(entry.protocol, 0, entry.number, entry.number)]
    if entry.protocol is not None or entry.ether_type:
        return [*spelled_out(f"ether/{entry.ether_type}" if entry.protocol is None else f"ip/{entry.protocol}")]
    raise Unclear("no flow permits every protocol; add the services that the device uses")


def _denied(entry: _Entry) -> list[Run]:
    """At its widest. An empty list is everything."""
    if entry.protocol in (TCP, UDP):
        return [Run(entry.protocol, 0, *entry.ports[1])]
    if entry.protocol in (ICMP, ICMPV6):
        return [Run(entry.protocol, 0, *((0, 255) if entry.number is None else (entry.number, entry.number)))]
    return [] if entry.protocol is None else [Run(entry.protocol, 0, 0, 0)]


def _reply(request: _Entry, answer: _Entry | None, doubts: list[str]) -> str:
    doubts += ["ICMP was narrowed to ping"] * (request.protocol in (ICMP, ICMPV6) and request.number is None)
    if answer and answer.permits:
        return SAME_PORT_REPLY
    if request.protocol != TCP:
        return NO_REPLY
    if answer and answer.protocol:
        raise Unclear(f"{answer.place} denies its answers")
    doubts.append("the file permits no answers, and TCP needs them, so the flow has them")
    return SAME_PORT_REPLY
