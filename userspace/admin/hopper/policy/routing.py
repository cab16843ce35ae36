"""Dynamic routing, which must go on without data keys: a node that has missed a rekey needs a route to get new ones."""

from collections.abc import Collection, Iterable
from functools import lru_cache

from hopper.bundle import ROUTING_KINDS
from hopper.policy import channels
from hopper.policy.channels import Run
from hopper.policy.model import Host, Rule, Settings
from hopper.policy.problems import Log, quote
from hopper.protocol import ANY_PORT, TCP, UDP

# Each has room for the burst with which two routers exchange their tables, or for many fast sessions of BFD.
DEFAULT_RATES = {"ospf": 1000, "bgp": 5000, "bfd": 1000, "rip": 500}

# By protocol and port.
KINDS = {
    (89, 0): "ospf",
    (TCP, 179): "bgp",
    **{(UDP, port): "bfd" for port in (3784, 3785, 4784)},
    **{(UDP, port): "rip" for port in (520, 521)},
}

_RISK = "depends on data keys, so a site that misses a rekey can lose its route to the controller for good"
_MOST_NAMED = 8


def holders(
    senders: dict[str, list[bytes]], hosts: Collection[Host], nodes: dict[str, list[bytes]], forwarders: Collection[str]
) -> dict[str, list[str]]:
    """The nodes that need each rule for routing: every forwarder, and those that are or serve one of its senders."""
    found = {}
    for kind in filter(senders.__contains__, ROUTING_KINDS):
        named = set(senders[kind])
        of_hosts = (node for host in hosts if named.intersection(host.addresses) for node in host.holders)
        found[kind] = sorted({*forwarders, *of_hosts, *(node for node in nodes if named.intersection(nodes[node]))})
    return found


def warn_of_link_local_senders(settings: Settings, line: int, log: Log) -> None:
    for kind, protocol in (("ospf", "OSPFv3"), ("rip", "RIPng")):
        senders = settings.legacy_senders.get(kind, [])
        is_known = any(len(one) == 6 or (len(one) == 16 and one.startswith(b"\xfe\x80")) for one in senders)
        if 16 in map(len, senders) and not is_known:
            advice = f"if you use it, add those or the routers' MAC addresses to 'from' of {kind!r}"
            log.warn(line, f"{protocol} is sent from link-local addresses; {advice}")


def warn_of_flows(rules: Iterable[Rule], settings: Settings, forwarders: Collection[str], log: Log) -> None:
    has_rules = any(kind in settings.legacy for kind in ROUTING_KINDS)
    for rule in rules:
        if not (kinds := {kind for service in rule.services for kind in _kinds_in(service)}):
            continue
        exact = {kind for service in rule.services if _is_only_routing(service) for kind in _kinds_in(service)}
        # A wider service is taken for routing only between routers, and only where nothing else provides for it.
        is_likely = not has_rules and all(
            any(host.name in forwarders for host in side) for side in (rule.senders, rule.listeners)
        )
        for kind in sorted(kinds):
            if (kind in exact or kind in settings.legacy or is_likely) and (
                advice := _advice(rule, kind, kind in exact, settings)
            ):
                log.warn(rule.line, advice)


@lru_cache(4096)
def _kinds_in(service: Run) -> set[str]:
    return {
        kind
        for (protocol, port), kind in KINDS.items()
        if protocol == service.protocol and (service.flags & ANY_PORT or service.first <= port <= service.last)
    }


def _is_only_routing(service: Run) -> bool:
    return all((service.protocol, port) in KINDS for port in range(service.first, service.last + 1))


def _advice(rule: Rule, kind: str, is_exact: bool, settings: Settings) -> str | None:
    ends = {host.name: host for host in (*rule.senders, *rule.listeners)}
    named = set(settings.legacy_senders.get(kind, ()))
    absent = sorted(name for name, host in ends.items() if named.isdisjoint(host.addresses))
    routing = f"{kind.upper()} on this flow"
    listed = ", ".join(absent[:_MOST_NAMED] + ["..."] * (len(absent) > _MOST_NAMED))
    if kind not in settings.legacy:
        return f"{routing} {_RISK}; add {{kind: {kind}, from: [{listed}]}} to legacy"
    if rule.encrypt and len(ends) - len(absent) > 1:
        services = channels.describe(channels.pack(one for one in rule.services if kind in _kinds_in(one)))
        return f"{routing} is encrypted, and so {_RISK}; take {services} out of it, or do not encrypt"
    if not is_exact:
        return None
    if absent:
        return f"{routing} {_RISK}; add {listed} to 'from' of the legacy rule {quote(kind)}"
    return f"{routing} is sent twice, since the legacy rule {quote(kind)} admits it too; remove it from the flow"
