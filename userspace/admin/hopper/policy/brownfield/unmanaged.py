"""What a host that sends and reads no tags cannot take part in."""

from collections.abc import Collection, Iterable

from hopper.policy.model import Group, Host, Rule
from hopper.policy.problems import Log, quote


def check(
    hosts: dict[str, Host], nodes: Collection[str], groups: Iterable[Group], rules: Iterable[Rule], log: Log
) -> None:
    """`nodes` are the forwarders and delegates."""
    unmanaged = {name for name, host in hosts.items() if host.unmanaged}
    if not unmanaged:
        return
    for name in sorted(unmanaged.intersection(nodes)):
        log.error(hosts[name].line, f"{quote(name)} is a forwarder or delegate, and holds keys; remove 'unmanaged'")
    for group in groups:
        for name in sorted(unmanaged.intersection(group.members)):
            log.error(
                hosts[name].line,
                f"{quote(name)} is unmanaged and a member of {quote(group.name)}, whose traffic would lose its tags "
                "for every member; take it out of the group, or put it behind a delegate",
            )
    check_rules(rules, log)


def check_rules(rules: Iterable[Rule], log: Log) -> None:
    for rule in (rule for rule in rules if rule.encrypt):
        if end := next((host for host in (*rule.senders, *rule.receivers) if host.unmanaged), None):
            log.error(rule.line, f"{quote(end.name)} is unmanaged and cannot encrypt; give it a flow without 'encrypt'")
