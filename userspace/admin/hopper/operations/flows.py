"""Finds the traffic of the rules and pairs that an operator asks for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from hopper.domain import Domain
from hopper.policy import Policy, channels
from hopper.policy.model import Host, Rule
from hopper.policy.problems import Problem
from hopper.policy.rules import host_pairs
from hopper.policy.services import Service
from hopper.protocol import ANY_PORT
from hopper.state import State, flows
from hopper.state.flows import History, PairUse, Use, rules
from hopper.util import times
from hopper.util.errors import HopperError, suggest

USED, UNUSED, UNKNOWN = "used", "unused", "unknown"


@dataclass(frozen=True)
class Filter:
    host: str | None = None
    zone: str | None = None
    service: str | None = None


class Entry(NamedTuple):
    """`use` is the whole rule's, whatever the filter. `pairs` are those that pass it, in the `services` that do."""

    rule: Rule
    use: Use
    services: tuple[Service, ...]
    pairs: list[PairUse]


class Listing(NamedTuple):
    domain: Domain
    policy: Policy
    entries: list[Entry]
    now: float


def verdict(use: Use, seconds: float, now: float) -> tuple[str, str]:
    """Whether it has carried a packet in the last `seconds`, and why that cannot be said, if it cannot."""
    if use.last is not None and now - use.last < seconds:
        return USED, ""
    if use.is_unused(seconds):
        return UNUSED, ""
    return UNKNOWN, use.unknown or f"it is known to be idle for only {times.describe_duration(use.idle_seconds or 0)}"


def listings(state: State, wanted: Filter) -> Iterator[Listing]:
    """Without end. Each is as the board stands when it is asked for."""
    policies = rules.PolicyCache()
    while True:
        with state.transaction() as opened:
            domain = opened.outline()
            domain.require_controller()
            policy = policies.in_force(opened, domain)
        history, passes = flows.read(state, domain), _pair_filter(policy, wanted)
        asked = _services(policy, wanted.service) if wanted.service is not None else None
        found = (_entry(history, rule, passes, asked) for rule in rules.live(policy, state.policy_time(domain)))
        yield Listing(domain, policy, list(filter(None, found)), state.now())


def _entry(
    history: History, rule: Rule, passes: Callable[[Host, Host], bool], asked: tuple[Service, ...] | None
) -> Entry | None:
    services = rule.services if asked is None else _narrowed(rule.services, asked)
    if not (services and (pairs := [pair for pair in host_pairs(rule.senders, rule.receivers) if passes(*pair)])):
        return None
    whole = history.of_rule(rule)
    if services == rule.services:
        names = {(sender.name, receiver.name) for sender, receiver in pairs}
        uses = [one for one in whole.pairs if one[:2] in names]
    else:
        part = replace(rule, services=services)
        uses = [PairUse(a.name, b.name, use) for a, b in pairs if (use := history.of_pair(part, a, b))]
    return Entry(rule, whole.use, services, uses) if uses else None


def _narrowed(own: tuple[Service, ...], asked: tuple[Service, ...]) -> tuple[Service, ...]:
    """A flow for any port has one counter for all ports, and so stays whole."""
    found: list[Service] = []
    for service in own:
        met = channels.permitted(channels.pack([service]), channels.pack(asked))
        found += [service] if met and service.flags & ANY_PORT else channels.runs(met)
    return tuple(dict.fromkeys(found))


def _services(policy: Policy, word: str) -> tuple[Service, ...]:
    try:
        return policy.catalogue.look_up(word)
    except Problem as problem:
        raise HopperError(f"--service: {problem.message}") from None


def _pair_filter(policy: Policy, wanted: Filter) -> Callable[[Host, Host], bool]:
    tests = []
    if wanted.host is not None:
        tests.append(_end_filter(policy, wanted.host, "host, network or group", _names_of))
    if wanted.zone is not None:
        tests.append(_end_filter(policy, wanted.zone, "zone", lambda host: [host.zone] if host.zone else []))
    return lambda sender, receiver: all(test(sender) or test(receiver) for test in tests)


def _names_of(host: Host) -> list[str]:
    """A delegate's name stands for its devices too, and a host's for the floating addresses that it shares."""
    return [host.name, *host.groups, *host.via, *(half.name for half in host.shared_by)]


def _end_filter(policy: Policy, name: str, kind: str, names_of: Callable[[Host], list[str]]) -> Callable[[Host], bool]:
    """A multicast group passes if one of its members does."""
    groups = [Host(group.name, 0, ()) for group in policy.groups.values()]
    known = {one for host in (*policy.hosts.values(), *groups) for one in names_of(host)}
    if name not in known:
        advice = suggest(name, known, "see 'hopper policy' for the names")
        raise HopperError(f"the policy has no {kind} {name!r}; {advice}")
    return lambda host: any(name in names_of(one) for one in (host, *host.members))
