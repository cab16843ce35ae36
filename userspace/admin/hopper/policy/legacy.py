"""The `legacy` section: the untagged traffic that is admitted, and from whom."""

import re

from hopper.bundle import CUSTOM_KINDS, LEGACY_KINDS, MAX_LEGACY_SENDERS, ROUTING_KINDS, UNLIMITED
from hopper.policy import routing, values
from hopper.policy.addresses import ip_address, is_mac, mac_address
from hopper.policy.document import Mapping, Node
from hopper.policy.ethernet import IP_TYPES, ether_type
from hopper.policy.hosts import Inventory
from hopper.policy.model import Settings
from hopper.policy.problems import Log, Problem, quote
from hopper.protocol import ETHER_NAMES
from hopper.util.errors import suggest

DEFAULT_RATE = 100

_EXAMPLE = "{kind: vrrp, from: [router-a, router-b], rate: 50}"


def read_legacy(
    node: Node | None, inventory: Inventory, nodes: dict[str, list[bytes]], log: Log
) -> tuple[dict[str, int], dict[str, list[bytes]], dict[str, int]]:
    """Each rule's rate, senders if it names some, and line. `nodes` has forwarders' and delegates' addresses."""
    lines: dict[str, int] = {}
    rates: dict[str, int] = {}
    senders: dict[str, list[bytes]] = {}
    for item in values.words(node):
        with log:
            fields = {"kind": item}
            if isinstance(item, Mapping):
                fields = values.fields(
                    item, log, "a legacy rule", _EXAMPLE, ("kind", "rate", "from"), required=["kind"]
                )
                # An empty `from` must not turn into everyone.
                if "from" not in fields and any(values.fold(key.text) == "from" for key, _ in item.entries):
                    raise Problem(item.line, "from is empty; name the senders, or leave it out to admit everyone")
            if "kind" not in fields:
                continue
            kind = _kind(fields["kind"])
            if kind in rates:
                raise Problem(
                    item.line, f"legacy rule {kind!r} is repeated from {log.places.refer(lines[kind])}; remove one"
                )
            lines[kind] = item.line
            if kind in ROUTING_KINDS and "from" not in fields:
                advice = f"name the routers, like {{kind: {kind}, from: [router-a, router-b]}}"
                raise Problem(item.line, f"legacy rule {kind!r} would let anyone change routes; {advice}")
            rates[kind] = _rate(fields["rate"]) if "rate" in fields else routing.DEFAULT_RATES.get(kind, DEFAULT_RATE)
            if "from" in fields:
                senders[kind] = _senders(fields["from"], inventory, nodes)
    order = [*(kind for kind in LEGACY_KINDS if kind in rates), *sorted(rates.keys() - LEGACY_KINDS.keys())]
    return {kind: rates[kind] for kind in order}, {kind: senders[kind] for kind in order if kind in senders}, lines


def check_room(settings: Settings, line: int) -> None:
    """The ends of links have rules of their own beside the policy's."""
    for node in ("", *(end.node for link in settings.links for end in link.ends)):
        rates, senders = settings.legacy_of(node)
        where = f" at {quote(node)}, counting its links" if node else ""
        if (count := len(rates.keys() - LEGACY_KINDS.keys())) > len(CUSTOM_KINDS):
            limit = f"the limit is {len(CUSTOM_KINDS)}; give some of that traffic flows"
            raise Problem(line, f"{count} legacy rules for EtherTypes and ports{where}, and {limit}")
        if (count := sum(map(len, senders.values()))) > MAX_LEGACY_SENDERS:
            limit = f"the limit is {MAX_LEGACY_SENDERS}; name fewer, or single addresses"
            raise Problem(line, f"legacy rules name {count:,} addresses of senders{where}, and {limit}")


def _kind(node: Node) -> str:
    text = values.text(node, "legacy rule")
    word = values.fold(text).replace("_", "-")
    if word in LEGACY_KINDS:
        return word
    try:
        number = ether_type(word)
    except ValueError as error:
        raise Problem(node.line, f"invalid legacy rule {quote(text)}; {error}") from None
    if number is None:
        known = [*LEGACY_KINDS, *(name for name, number in ETHER_NAMES.items() if number)]
        advice = suggest(word, known, f"use one of {', '.join(known)}, or an EtherType like ether/0x8892")
        raise Problem(node.line, f"unknown legacy rule {quote(text)}; {advice}")
    if not number or number in IP_TYPES:
        advice = "use a narrow rule such as 'arp', 'nd' or 'dhcp'" if number else "use 'stp', or a flow for 'llc'"
        raise Problem(node.line, f"legacy rule {quote(text)} would let anything in; {advice}")
    return f"ether/{number:#06x}"


def _rate(node: Node) -> int:
    if values.text(node, "rate").lower() == "unlimited":
        return UNLIMITED
    try:
        return values.integer(node, "rate", 1, UNLIMITED - 1)
    except Problem as problem:
        raise Problem(problem.line, f"{problem.message} (packets a second), or 'unlimited'") from None


def _senders(node: Node, inventory: Inventory, nodes: dict[str, list[bytes]]) -> list[bytes]:
    found: set[bytes] = set()
    if not (items := values.words(node)):
        raise Problem(node.line, "from is empty; name the senders, or leave it out to admit everyone")
    for item in items:
        name = values.text(item, "from")
        if name in nodes or name in inventory.names:
            hosts = inventory.resolve(item, "from") if name in inventory.names else ()
            if network := next((host for host in hosts if host.is_network), None):
                advice = "name single senders, or leave 'from' out to admit everyone"
                raise Problem(item.line, f"a legacy rule cannot name the network {quote(network.name)}; {advice}")
            addresses = [*nodes.get(name, ()), *(address for host in hosts for address in host.addresses)]
            if not addresses and name in nodes:
                advice = "give it an 'address', or its interfaces' addresses, or write the address here"
                raise Problem(item.line, f"the policy has no address of {quote(name)}; {advice}")
            found.update(addresses)
        elif is_mac(name):
            found.add(mac_address(item))
        elif re.fullmatch(r"[0-9./]+|.*:.*", values.fold(name)):
            found.add(ip_address(item))
        else:
            advice = suggest(name, [*inventory.names, *nodes], "name a host, group, zone or forwarder, or an address")
            raise Problem(item.line, f"unknown sender {quote(name)}; {advice}")
    return sorted(found)
