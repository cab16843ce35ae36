"""How each host, forwarder and delegate is connected, gathered from the sections that name it."""

from collections.abc import Collection
from typing import Any

from hopper.policy.model import Controller, Delegate, Forwarder, Host, Profile, Rule, SiteLink
from hopper.policy.problems import Log, Problem, quote


def node_addresses(
    forwarders: dict[str, Forwarder], delegates: dict[str, Delegate], links: list[SiteLink]
) -> dict[str, list[bytes]]:
    """All that the policy gives for each forwarder and delegate, the likeliest source of control traffic first."""
    found: dict[str, list[bytes | None]] = {name: [delegate.address] for name, delegate in delegates.items()}
    for name, forwarder in forwarders.items():
        found.setdefault(name, []).append(forwarder.address)
        found[name] += [address for one in forwarder.attachments for address in (one.address, one.mac)]
    for link in links:
        for end in link.ends:
            found[end.node].append(end.inner)
    return {name: list(filter(None, addresses)) for name, addresses in found.items()}


def profiles(
    hosts: dict[str, Host],
    forwarders: dict[str, Forwarder],
    delegates: dict[str, Delegate],
    addresses: dict[str, list[bytes]],
    controller: Controller | None,
    prefixes: dict[str, list[bytes]],
    rules: list[Rule],
    log: Log,
) -> dict[str, Profile]:
    owners = {address: host.name for host in hosts.values() for address in host.addresses}
    sizes = {len(address) for address in controller.addresses} if controller else set()
    found, admitting = {}, admitting_unmanaged(hosts, rules, forwarders)
    # Empty lists of their own would be most of a plant's profiles.
    none: list[Any] = []
    for name in {**hosts, **forwarders, **delegates}:
        host, forwarder, delegate = hosts.get(name), forwarders.get(name), delegates.get(name)
        if host and host.sleeps:
            with log:
                _check_sleeper(host, bool(forwarder or delegate), controller)
        if host and not host.is_node:
            found[name] = Profile(
                mac=host.mac,
                via=sorted(host.holders),
                port=host.port,
                prefixes=prefixes.get(name, []),
                shared_by=sorted(half.name for half in host.shared_by),
                unmanaged=host.unmanaged,
            )
            continue
        line = (forwarder or delegate or hosts[name]).line
        with log:
            named = {role.address for role in (forwarder, delegate) if role and role.address}
            if len(named) > 1:
                raise Problem(
                    line, f"{quote(name)} has one 'address' as a forwarder and another as a delegate; keep one"
                )
            if host and not named <= set(host.addresses):
                raise Problem(line, f"the address of {quote(name)} is not among those of its host; add it there")
            if host and host.interfaces and delegate:
                raise Problem(host.line, f"{quote(name)} is a delegate, whose ports are protected; remove 'interfaces'")
            candidates = named or (host.addresses if host else addresses[name])
            source = next((address for address in candidates if len(address) in sizes), None)
            if controller and not source:
                raise Problem(line, f"{quote(name)} has no address from which to reach the controller; give it one")
            if source and owners.setdefault(source, name) != name:
                other = quote(owners[source])
                raise Problem(line, f"{quote(name)} has an address of {other}; give it an 'address' of its own")
            found[name] = Profile(
                source=source,
                mac=host.mac if host else None,
                interfaces=forwarder.interfaces if forwarder else none,
                attachments=forwarder.attachments if forwarder else none,
                via=none,
                inside=delegate.inside if delegate else none,
                outside=delegate.outside if delegate else None,
                routers=list(host.routers) if host and host.routers else none,
                limits_replays=bool(forwarder and forwarder.limits_replays),
                protected=list(host.interfaces) if host and host.interfaces else none,
                prefixes=none,
                shared_by=none,
                admits_unmanaged=name in admitting,
                isolates=bool(delegate and delegate.isolates),
                sleeps=host.sleeps if host else 0,
            )
    return found


def _check_sleeper(host: Host, serves_others: bool, controller: Controller | None) -> None:
    if not controller:
        cause = "the policy has no controller to wait for it"
    elif not host.is_node:
        cause = "it is no node, and so never reports"
    elif serves_others or host.name == controller.host:
        cause = "other nodes depend on it"
    else:
        return
    raise Problem(host.line, f"{quote(host.name)} has 'sleeps', but {cause}; remove that")


def admitting_unmanaged(hosts: dict[str, Host], rules: list[Rule], forwarders: Collection[str]) -> set[str]:
    found: set[str] = set()
    for rule in rules if any(host.unmanaged for host in hosts.values()) else ():
        for these, those in ((rule.senders, rule.listeners), (rule.listeners, rule.senders)):
            if any(host.unmanaged for host in these):
                found.update(forwarders, *(host.holders for host in those))
    return found
