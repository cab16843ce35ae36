"""The `delegates` section, and the devices behind each."""

from collections import Counter
from collections.abc import Iterable
from fnmatch import fnmatchcase

from hopper.policy import values
from hopper.policy.addresses import ip_address
from hopper.policy.document import Node
from hopper.policy.forwarders import exact_interface, interface_name
from hopper.policy.model import Delegate, Forwarder, Host
from hopper.policy.problems import Log, Problem, quote
from hopper.util.errors import suggest

MAX_INSIDE = 31

_EXAMPLE = "{inside: eth1, outside: eth0}"
_REQUIRED = ("inside", "outside")
_NAMES_SHOWN = 5


def read_delegates(node: Node | None, log: Log) -> dict[str, Delegate]:
    """One that is wrong is still listed, so that its devices are not refused as well."""
    delegates = {}
    with log:
        for key, value in values.entries(node, "delegates", f"{{cell-1: {_EXAMPLE}}}"):
            with log:
                name = values.name(key, "a delegate's name")
                delegates[name] = Delegate(key.line, ["*"], "", None)
                what = f"delegate {quote(name)}"
                fields = values.fields(
                    value, log, what, _EXAMPLE, (*_REQUIRED, "address", "isolate"), required=_REQUIRED
                )
                if all(word in fields for word in _REQUIRED):
                    delegates[name] = _delegate(what, key.line, fields)
    return delegates


def _delegate(what: str, line: int, fields: dict[str, Node]) -> Delegate:
    inside = [interface_name(item) for item in values.words(fields["inside"])]
    outside = exact_interface(fields["outside"], "outside")
    if not 0 < len(inside) <= MAX_INSIDE:
        raise Problem(line, f"{what} has {len(inside)} inside ports; give it 1 to {MAX_INSIDE} names or patterns")
    if outside in inside:
        raise Problem(line, f"{what} has {quote(outside)} both inside and outside; give it two ports")
    address = ip_address(fields["address"]) if "address" in fields else None
    return Delegate(line, inside, outside, address, "isolate" in fields and values.flag(fields["isolate"], "isolate"))


def check_devices(
    hosts: dict[str, Host], delegates: dict[str, Delegate], forwarders: dict[str, Forwarder], log: Log
) -> None:
    for host in hosts.values():
        if (host.via or host.shared_by) and (host.name in delegates or host.name in forwarders):
            role = "delegate" if host.name in delegates else "forwarder"
            advice = "rename the network" if host.is_network else f"remove its '{'via' if host.via else 'shared_by'}'"
            log.error(host.line, f"{quote(host.name)} is a {role} and holds its own keys; {advice}")
        for name in host.via:
            if name not in delegates:
                advice = suggest(name, delegates, "add it under delegates")
                log.error(host.line, f"unknown delegate {quote(name)}; {advice}")
            elif host.port and not any(fnmatchcase(host.port, pattern) for pattern in delegates[name].inside):
                advice = f"use one of {', '.join(delegates[name].inside)}, or add it to 'inside'"
                log.error(host.line, f"{quote(host.port)} is no inside port of {quote(name)}; {advice}")


def cells(hosts: Iterable[Host]) -> dict[str, list[Host]]:
    """The devices behind each delegate that has any."""
    found: dict[str, list[Host]] = {}
    for host in hosts:
        for name in host.via:
            found.setdefault(name, []).append(host)
    return found


def warn_of_neighbours(hosts: Iterable[Host], delegates: dict[str, Delegate], log: Log) -> None:
    for name, devices in cells(hosts).items():
        users = Counter(device.port for device in devices)
        loose = [quote(one.name) for one in devices if not one.mac and not (one.port and users[one.port] == 1)]
        if loose and len(devices) > 1 and not all(device.is_network and device.port for device in devices):
            more = f" and {len(loose) - _NAMES_SHOWN} more" * (len(loose) > _NAMES_SHOWN)
            log.warn(
                delegates[name].line,
                f"behind {quote(name)}, a neighbour can send as {', '.join(loose[:_NAMES_SHOWN])}{more}; "
                "give each a 'port' of its own, or its 'mac'",
            )
