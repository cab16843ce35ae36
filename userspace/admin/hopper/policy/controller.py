"""The `controller` section."""

from hopper.policy import values
from hopper.policy.document import Mapping, Node, Scalar
from hopper.policy.model import Controller, Host
from hopper.policy.problems import Log, Problem, quote
from hopper.util import times
from hopper.util.errors import suggest

# What the channel's longest message needs under the longest tag.
MIN_MTU = 1280

_EXAMPLE = "{host: admin, rekey_every: 30d}"
_DURATIONS = ("rekey_every", "patience", "drain", "grant_rekey_every")


def read_controller(node: Node | None, hosts: dict[str, Host], mtu: int, log: Log) -> Controller | None:
    if node is None:
        return None
    if isinstance(node, Scalar):
        node = Mapping(node.line, [(Scalar(node.line, "host"), node)])
    fields = values.fields(node, log, "controller", _EXAMPLE, ["host", "port", *_DURATIONS])
    if "host" not in fields:
        raise Problem(node.line, f"controller has no 'host'; write it like {_EXAMPLE}")
    name = values.name(fields["host"], "the controller's host")
    if name not in hosts:
        raise Problem(fields["host"].line, f"unknown host {quote(name)}; {suggest(name, hosts, 'add it under hosts')}")
    if hosts[name].via:
        raise Problem(
            node.line, f"{quote(name)} is behind a delegate, and a controller tags for itself; remove its 'via'"
        )
    if not hosts[name].is_node:
        raise Problem(node.line, f"{quote(name)} is unmanaged or shared, and a controller tags for itself; name a node")
    if mtu < MIN_MTU:
        raise Problem(
            node.line, f"mtu is {mtu}, and a controller's messages need {MIN_MTU}; raise it, and that of any link"
        )
    first_of_family = {len(address): address for address in reversed(hosts[name].addresses) if len(address) != 6}
    port = values.integer(fields["port"], "port", 1, 0xFFFF) if "port" in fields else Controller.port
    durations = {key: values.time(fields[key], key, times.duration) for key in _DURATIONS if key in fields}
    return Controller(name, sorted(first_of_family.values(), key=len), port, **durations)
