"""The stage of the domain, of each zone, host and forwarder, and which of them can work together."""

from collections.abc import Iterable

from hopper.bundle import MAX_EXEMPT
from hopper.policy import values
from hopper.policy.document import Node
from hopper.policy.model import Forwarder, Host, Networks, Rule
from hopper.policy.problems import Log, Problem, quote
from hopper.policy.stages import ACCEPT, DOMAIN, ENFORCE, LEVELS, NAMES, TAG, Levels
from hopper.util.errors import suggest


def read_stage(fields: dict[str, Node]) -> int | None:
    return LEVELS[values.choice(fields["stage"], "stage", LEVELS)] if "stage" in fields else None


def read_levels(top: dict[str, Node], hosts: dict[str, Host], forwarders: dict[str, Forwarder], log: Log) -> Levels:
    """A host's own stage comes before its zone's, and that before the domain's. An unmanaged host has none."""
    default, zones = None, dict[str | None, int | None]()
    with log:
        default = read_stage(top)
    with log:
        known = {host.zone for host in hosts.values() if host.zone}
        for key, value in values.entries(top.get("zones"), "zones", "{dam: {stage: tag}}"):
            with log:
                if key.text not in known:
                    advice = suggest(key.text, known, "give a host that zone, or remove it")
                    raise Problem(key.line, f"no host is in the zone {quote(key.text)}; {advice}")
                what = f"zone {quote(key.text)}"
                zones[key.text] = read_stage(values.fields(value, log, what, "{stage: tag}", ["stage"]))

    def first(*given: int | None) -> int:
        return next(level for level in (*given, default, ENFORCE) if level is not None)

    def level(host: Host) -> int:
        return min(map(level, host.shared_by)) if host.shared_by else first(host.stage, zones.get(host.zone))

    own = {name: level(host) for name, host in hosts.items() if not host.unmanaged}
    transit = {DOMAIN: first()} | {name: first(forwarder.stage) for name, forwarder in forwarders.items()}
    return Levels(*({name: level for name, level in each.items() if level != ENFORCE} for each in (own, transit)))


def check_flows(rules: list[Rule], levels: Levels, log: Log) -> None:
    def level(host: Host) -> int:
        return levels.of_host(host.name)

    def check(line: int, these: Iterable[Host], those: Iterable[Host], lowest: int, how: str) -> None:
        strict = max((host for host in these if not host.unmanaged), key=level, default=None)
        lax = min(those, key=level)
        if strict and level(strict) == ENFORCE and level(lax) < lowest:
            raise Problem(
                line,
                f"{quote(strict.name)} is at 'enforce' and {quote(lax.name)} at {NAMES[level(lax)]!r}, so {how}; "
                f"put {quote(strict.name)} at 'tag', or {quote(lax.name)} at {NAMES[lowest]!r}",
            )

    for rule in rules if levels.hosts else ():
        with log:
            for sides in ((rule.senders, rule.listeners), (rule.listeners, rule.senders)):
                check(rule.line, *sides, TAG, "one would drop what the other sends")
            for group in rule.receivers:
                if group.members:
                    how = f"what goes untagged to {quote(group.name)} for the second would be dropped by the first"
                    check(rule.line, group.members, group.members, ACCEPT, how)


def warn_of_lax_forwarders(
    levels: Levels, hosts: dict[str, Host], networks: Networks, forwarders: dict[str, Forwarder], log: Log
) -> None:
    count = sum(len(networks.spelled(address)) for name in levels.hosts for address in hosts[name].addresses)
    for name, forwarder in forwarders.items():
        if count > MAX_EXEMPT and levels.of_transit(name) == ENFORCE:
            log.warn(
                forwarder.line,
                f"{count:,} addresses are below 'enforce' and a forwarder can exempt {MAX_EXEMPT:,}, so {quote(name)} "
                "stays at 'tag' and drops nothing; bring more hosts to 'enforce'",
            )
