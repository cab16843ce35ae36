"""The sections `joining`, `greeters` and `authorities`."""

import re
from collections.abc import Collection

from hopper.policy import values
from hopper.policy.document import Mapping, Node, Scalar
from hopper.policy.files.sections import Sections
from hopper.policy.forwarders import MAX_INTERFACES, interface_name
from hopper.policy.model import Authority, Host, Identity, Joining
from hopper.policy.problems import Log, Problem, quote
from hopper.util.errors import suggest

FINGERPRINT_SIZE = 16

_EXAMPLE = '{key: FINGERPRINT} or {ca: acme, subject: "CN=plc-7, O=Acme"}'
_AUTHORITY_EXAMPLE = "{certificate: PEM, crl: PEM}"


def read_joining(
    top: Sections, hosts: dict[str, Host], others: Collection[str], has_controller: bool, log: Log
) -> Joining | None:
    """`others` are the forwarders and delegates."""
    listed = values.entries(top.get("joining"), "joining", f"{{sensor: {_EXAMPLE}}}")
    posted = values.entries(top.get("greeters"), "greeters", "{core: [eth1, eth2]}")
    trusted = values.entries(top.get("authorities"), "authorities", f"{{acme: {_AUTHORITY_EXAMPLE}}}")
    if not (entries := listed or posted or trusted):
        return None
    if not has_controller:
        raise Problem(entries[0][0].line, "joining needs a controller; add 'controller: HOST'")
    if listed and not posted:
        log.error(
            listed[0][0].line, "nobody passes joiners on; name a node on their link, like 'greeters: {core: eth1}'"
        )
    found, owners = Joining({}, {}), dict[Identity, Scalar]()
    for key, value in trusted:
        with log:
            found.authorities[values.name(key, "an authority's name")] = _authority(key, value, log)
    for key, value in posted:
        with log:
            found.greeters[_node(key, hosts, others)] = _interfaces(key, value, hosts)
    authorities = {key.text for key, _ in trusted}
    for key, value in listed:
        with log:
            identity = found.nodes[_node(key, hosts, others)] = _identity(key, value, authorities, log)
            if (first := owners.setdefault(identity, key)) is not key:
                place = f"{quote(first.text)} on {log.places.refer(first.line)}"
                raise Problem(key.line, f"{quote(key.text)} would join as {place} does; give each machine its own key")
    return found


def _node(key: Scalar, hosts: dict[str, Host], others: Collection[str]) -> str:
    name = values.name(key, "a node's name")
    if name not in hosts and name not in others:
        advice = suggest(name, [*hosts, *others], "name a host, forwarder or delegate")
        raise Problem(key.line, f"unknown node {quote(name)}; {advice}")
    if name in hosts and not hosts[name].is_node:
        raise Problem(key.line, f"{quote(name)} has no keys of its own, so it neither joins nor greets; remove it here")
    return name


def _interfaces(key: Scalar, node: Node, hosts: dict[str, Host]) -> list[str]:
    if key.text in hosts and hosts[key.text].sleeps:
        raise Problem(key.line, f"{quote(key.text)} sleeps, and would keep joiners waiting; name another greeter")
    patterns = [] if values.is_null(node) else list(dict.fromkeys(map(interface_name, values.words(node))))
    if not 0 < len(patterns) <= MAX_INTERFACES:
        advice = f"give it 1 to {MAX_INTERFACES} names or patterns, or '*' for all"
        raise Problem(key.line, f"greeter {quote(key.text)} has {len(patterns)} interfaces; {advice}")
    return patterns


def _identity(key: Scalar, node: Node, authorities: Collection[str], log: Log) -> Identity:
    what = f"the entry of {quote(key.text)} in joining"
    if isinstance(node, Scalar) and not values.is_null(node):
        return Identity(_fingerprint(node))
    if isinstance(node, Mapping) and (torn := next((one for one, _ in node.entries if "=" in one.text), None)):
        raise Problem(torn.line, f"a comma has cut the subject of {quote(key.text)} in two; put the subject in quotes")
    fields = values.fields(node, log, what, _EXAMPLE, ("key", "ca", "subject"))
    if fields.keys() == {"key"}:
        return Identity(_fingerprint(fields["key"]))
    if fields.keys() != {"ca", "subject"}:
        raise Problem(key.line, f"{what} needs either 'key', or 'ca' and 'subject'; write it like {_EXAMPLE}")
    if (name := values.name(fields["ca"], "ca")) not in authorities:
        advice = suggest(name, authorities, "add its certificate under authorities")
        raise Problem(fields["ca"].line, f"unknown authority {quote(name)}; {advice}")
    # Most policies have no certificate, and the library takes long to import.
    from hopper.policy.joining import certificates

    text = values.text(fields["subject"], "subject")
    try:
        return Identity(b"", name, certificates.read_subject(text))
    except ValueError as error:
        raise Problem(fields["subject"].line, f"invalid subject {quote(text)}; {error}") from None


def _fingerprint(node: Node) -> bytes:
    text = values.text(node, "key")
    digits = re.sub(r"[\s:-]", "", values.fold(text))
    if not re.fullmatch(f"[0-9a-f]{{{2 * FINGERPRINT_SIZE}}}", digits):
        advice = f"give the {2 * FINGERPRINT_SIZE} digits that 'hopperctl fingerprint' or 'hopper status' prints"
        raise Problem(node.line, f"invalid fingerprint {quote(text)}; {advice}")
    return bytes.fromhex(digits)


def _authority(key: Scalar, node: Node, log: Log) -> Authority:
    from hopper.policy.joining import certificates

    what, fields = f"authority {quote(key.text)}", {"certificate": node}
    if isinstance(node, Mapping):
        fields = values.fields(node, log, what, _AUTHORITY_EXAMPLE, ("certificate", "crl"))
    if "certificate" not in fields:
        raise Problem(key.line, f"{what} has no 'certificate'; write it like {_AUTHORITY_EXAMPLE}")
    try:
        return certificates.read_authority(**{word: values.text(value, word) for word, value in fields.items()})
    except ValueError as error:
        raise Problem(key.line, f"{what}: {error}") from None
