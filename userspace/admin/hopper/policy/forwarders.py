"""The `forwarders` section."""

import re

from hopper.policy import values
from hopper.policy.addresses import ip_address, ip_interface, mac_address
from hopper.policy.document import Mapping, Node
from hopper.policy.model import Attachment, Forwarder
from hopper.policy.problems import Log, Problem, quote
from hopper.policy.stage_settings import read_stage

DEFAULT_CLASS = "default"
MAX_CLASSES = 256
MAX_INTERFACES = 256

_PORT_EXAMPLE = "{addresses: [10.0.1.1/24], mac: 02:00:00:00:01:01}"


def read_forwarders(node: Node | None, log: Log) -> dict[str, Forwarder]:
    forwarders = {}
    with log:
        for key, value in values.entries(node, "forwarders", "{core: {class: routers}}"):
            with log:
                name = values.name(key, "a forwarder's name")
                forwarders[name] = _forwarder(name, key.line, value, log)
        if node and (count := len({one.class_name for one in forwarders.values()})) > MAX_CLASSES:
            raise Problem(node.line, f"{count} classes, and the limit is {MAX_CLASSES}; put like devices in one class")
    return forwarders


def _forwarder(name: str, line: int, node: Node, log: Log) -> Forwarder:
    what = f"forwarder {quote(name)}"
    fields = values.fields(node, log, what, "{class: routers}", ["class", "address", "interfaces", "stage", "replay"])
    class_name = values.name(fields["class"], "class") if "class" in fields else DEFAULT_CLASS
    address, patterns, attachments = None, list[str](), list[Attachment]()
    with log:
        address = ip_address(fields["address"]) if "address" in fields else None
    stage = None
    with log:
        stage = read_stage(fields)
    limits_replays = False
    with log:
        limits_replays = "replay" in fields and _limits_replays(fields["replay"])
    listed = fields.get("interfaces")
    ports = listed.entries if isinstance(listed, Mapping) else [(item, None) for item in values.words(listed)]
    if len(ports) > MAX_INTERFACES:
        log.error(line, f"{what} has {len(ports)} interfaces, and the limit is {MAX_INTERFACES}; use a pattern")
    for port, details in ports:
        with log:
            patterns.append(interface_name(port))
            facts = values.fields(details, log, f"interface {quote(patterns[-1])}", _PORT_EXAMPLE, ["addresses", "mac"])
            mac = mac_address(facts["mac"]) if "mac" in facts else None
            attachments += [Attachment(*ip_interface(item), mac) for item in values.words(facts.get("addresses"))]
    return Forwarder(line, class_name, address, patterns, attachments, stage, limits_replays)


def _limits_replays(node: Node) -> bool:
    # A program that rewrites the policy takes `off` for a truth value, and writes `false`.
    is_false = values.fold(values.text(node, "replay")) in values.FALSE
    return not is_false and values.choice(node, "replay", ("limit", "off")) == "limit"


def interface_name(node: Node) -> str:
    text = values.name(node, "an interface's name")
    if len(text.encode()) > 15 or re.search(r"[\s/:,]", text):
        raise Problem(node.line, f"invalid interface {quote(text)}; give a name of up to 15 bytes, like eth0 or 'lan*'")
    return text


def exact_interface(node: Node, what: str) -> str:
    values.text(node, what)
    name = interface_name(node)
    if re.search(r"[*?[]", name):
        raise Problem(node.line, f"{what} is the pattern {quote(name)}; name one interface, like eth0")
    return name
