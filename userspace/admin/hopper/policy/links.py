"""The `links` section: encrypted tunnels between two forwarders, across a foreign network."""

import zlib

from hopper.bundle import MIN_MTU
from hopper.policy import values
from hopper.policy.addresses import ip_address, ip_interface
from hopper.policy.document import Node, Scalar
from hopper.policy.forwarders import exact_interface
from hopper.policy.model import End, Forwarder, Relay, SiteLink
from hopper.policy.problems import Log, Problem, quote
from hopper.util.errors import suggest

MAX_NAME_BYTES = 13
FOREIGN_MTU = 1500

_PORTS = {"vxlan": 4789, "l2tp": 1701}
_MAX_IDENTIFIERS = {"vxlan": 0xFFFFFF, "l2tp": 0xFFFFFFFF}
_IP_HEADERS = {4: 20, 16: 40}
# UDP (8), the tunnel (8), Ethernet (14) and MACsec (32).
_OVERHEAD = 62
_VLAN_TAG = 4
_END_EXAMPLE = "{address: 198.51.100.1, inner: 10.0.9.1/30}"
_EXAMPLE = "{kind: vxlan, ends: {main-router: {address: 198.51.100.1}, dam-router: {address: 203.0.113.7}}}"


def read_links(
    node: Node | None, forwarders: dict[str, Forwarder], relays: dict[str, Relay], log: Log
) -> list[SiteLink]:
    links: list[SiteLink] = []
    with log:
        for key, value in values.entries(node, "links", f"{{sluice: {_EXAMPLE}}}"):
            with log:
                link = _link(key, value, forwarders, relays, log)
                for other in links:
                    _check_apart(key.line, link, other)
                links.append(link)
    return sorted(links, key=lambda link: link.name)


def _link(key: Scalar, node: Node, forwarders: dict[str, Forwarder], relays: dict[str, Relay], log: Log) -> SiteLink:
    what = f"link {quote(key.text)}"
    if len(key.text.encode()) > MAX_NAME_BYTES:
        raise Problem(key.line, f"{what} names an interface; shorten it to {MAX_NAME_BYTES} bytes")
    name = exact_interface(key, "a link's name")
    fields = values.fields(node, log, what, _EXAMPLE, ("kind", "mtu", "port", "id", "relay", "ends"))
    kind = values.choice(fields["kind"], "kind of link", _PORTS) if "kind" in fields else "vxlan"
    relay = _relay(fields, kind, relays, what) if "relay" in fields else ""
    entries = values.entries(fields.get("ends"), "ends", _EXAMPLE)
    if len(entries) != 2:
        raise Problem(key.line, f"{what} has {len(entries)} ends; give it two, like {_EXAMPLE}")
    # By name, so that the order in the file does not decide which end is which.
    near, far = ends = sorted((_end(*entry, forwarders, relay, log) for entry in entries), key=lambda end: end.node)
    if not relay and (len(near.address) != len(far.address) or near.address == far.address):
        raise Problem(key.line, f"the ends of {what} cannot reach each other; give them two addresses of one family")
    if near.inner and near.inner == far.inner:
        raise Problem(key.line, f"both ends of {what} have the same 'inner' address; give each its own")
    outer, default_port = (relays[relay].address, relays[relay].port) if relay else (near.address, _PORTS[kind])
    overhead = _IP_HEADERS[len(outer)] + _OVERHEAD + _VLAN_TAG * bool(near.bridge or far.bridge)
    mtu = values.integer(fields["mtu"], "mtu", MIN_MTU + overhead, 0xFFFF) if "mtu" in fields else FOREIGN_MTU
    port = values.integer(fields["port"], "port", 1, 0xFFFF) if "port" in fields else default_port
    identifier = zlib.crc32(name.encode()) % min(_MAX_IDENTIFIERS.values()) + 1
    if "id" in fields:
        identifier = values.integer(fields["id"], "id", 1, _MAX_IDENTIFIERS[kind])
    return SiteLink(name, kind, identifier, port, mtu - overhead, ends, relay)


def _relay(fields: dict[str, Node], kind: str, relays: dict[str, Relay], what: str) -> str:
    name = values.name(fields["relay"], "a link's relay")
    if name not in relays:
        advice = suggest(name, relays, "add it under relays")
        raise Problem(fields["relay"].line, f"unknown relay {quote(name)}; {advice}")
    if kind != "vxlan":
        raise Problem(fields["kind"].line, f"{what} has a relay, and only vxlan can follow an address; remove 'kind'")
    if "port" in fields:
        raise Problem(fields["port"].line, f"{what} uses the port of its relay; move 'port' to {quote(name)}")
    return name


def _end(key: Scalar, node: Node, forwarders: dict[str, Forwarder], relay: str, log: Log) -> End:
    if key.text not in forwarders:
        advice = suggest(key.text, forwarders, "add it under forwarders")
        raise Problem(key.line, f"a link ends at forwarders, and {quote(key.text)} is none; {advice}")
    what = f"the end at {quote(key.text)}"
    fields = values.fields(node, log, what, _END_EXAMPLE, ("address", "inner", "bridge"))
    if relay and "address" in fields:
        raise Problem(key.line, f"{what} dials {quote(relay)} from whatever address it has; remove its 'address'")
    if not relay and "address" not in fields:
        advice = f"write it like {_END_EXAMPLE}, or give the link a 'relay'"
        raise Problem(key.line, f"{what} has no 'address' on the foreign network; {advice}")
    if "inner" in fields and "bridge" in fields:
        raise Problem(key.line, f"{what} has 'inner' and 'bridge'; a bridge's port has no address, so keep one")
    bridge = exact_interface(fields["bridge"], "bridge") if "bridge" in fields else ""
    inner, prefix_length = ip_interface(fields["inner"]) if "inner" in fields else (None, 0)
    return End(key.text, b"" if relay else ip_address(fields["address"]), bridge, inner, prefix_length)


def _check_apart(line: int, link: SiteLink, other: SiteLink) -> None:
    both = f"links {quote(other.name)} and {quote(link.name)}"
    if link.identifier == other.identifier:
        raise Problem(line, f"{both} have the id {link.identifier}, and so the same keys; give one another 'id'")
    shared = {end.node for end in link.ends} & {end.node for end in other.ends}
    if shared and link.port == other.port and (link.kind != other.kind or link.kind == "l2tp"):
        raise Problem(line, f"{both} cannot share port {link.port} at {quote(min(shared))}; change a 'port'")
