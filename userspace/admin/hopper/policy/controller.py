"""The `controller` section, and the address from which each node reaches it."""

from hopper import times
from hopper.errors import suggest
from hopper.policy import values
from hopper.policy.document import Mapping, Node, Scalar
from hopper.policy.model import Controller, Forwarder, Host, Profile
from hopper.policy.problems import Log, Problem, quote

# What the channel's longest message needs under the longest tag.
MIN_MTU = 1280

_EXAMPLE = "{host: admin, rekey_every: 30d}"


def read_controller(node: Node | None, hosts: dict[str, Host], mtu: int, log: Log) -> Controller | None:
    if node is None:
        return None
    if isinstance(node, Scalar):
        node = Mapping(node.line, [(Scalar(node.line, "host"), node)])
    fields = values.fields(node, log, "controller", _EXAMPLE, ["host", "port", "rekey_every", "patience"])
    if "host" not in fields:
        raise Problem(node.line, f"controller has no 'host'; write it like {_EXAMPLE}")
    name = values.name(fields["host"], "the controller's host")
    if name not in hosts:
        raise Problem(fields["host"].line, f"unknown host {quote(name)}; {suggest(name, hosts, 'add it under hosts')}")
    if mtu < MIN_MTU:
        raise Problem(node.line, f"mtu is {mtu}, and a controller's messages need {MIN_MTU}; raise it")
    first_of_family = {len(address): address for address in reversed(hosts[name].addresses)}
    return Controller(
        name,
        sorted(first_of_family.values(), key=len),
        values.integer(fields["port"], "port", 1, 0xFFFF) if "port" in fields else Controller.port,
        _duration(fields["rekey_every"], "rekey_every") if "rekey_every" in fields else Controller.rekey_every,
        _duration(fields["patience"], "patience") if "patience" in fields else Controller.patience,
    )


def _duration(node: Node, what: str) -> float:
    text = values.text(node, what)
    try:
        return times.duration(text)
    except ValueError as error:
        raise Problem(node.line, f"{what} is {quote(text)}; {error}") from None


def profiles(
    hosts: dict[str, Host], forwarders: dict[str, Forwarder], controller: Controller | None, log: Log
) -> dict[str, Profile]:
    owners = {address: host.name for host in hosts.values() for address in host.addresses}
    sizes = {len(address) for address in controller.addresses} if controller else set()
    found = {}
    for name in {**hosts, **forwarders}:
        host, forwarder = hosts.get(name), forwarders.get(name)
        line = forwarder.line if forwarder else hosts[name].line
        candidates = list(host.addresses) if host else []
        if forwarder and forwarder.address:
            if host and forwarder.address not in host.addresses:
                log.error(line, f"the address of {quote(name)} is not among those of its host; add it there")
            candidates = [forwarder.address]
        elif forwarder and not host:
            candidates = [attachment.address for attachment in forwarder.attachments]
        source = next((address for address in candidates if len(address) in sizes), None)
        if controller and not source:
            log.error(line, f"{quote(name)} has no address from which to reach the controller; give it one")
        if source and owners.setdefault(source, name) != name:
            log.error(line, f"{quote(name)} has an address of {quote(owners[source])}; give it an 'address' of its own")
        interfaces, attachments = (forwarder.interfaces, forwarder.attachments) if forwarder else ([], [])
        found[name] = Profile(source, host.mac if host else None, interfaces, attachments)
    return found
