"""The rules that could go without any flow going with them."""

import math
from collections import defaultdict
from collections.abc import Iterator

from hopper.audit import bits
from hopper.policy import channels
from hopper.policy.channels import Channels
from hopper.policy.model import Host, Rule
from hopper.policy.services import Service, openings


def find(rules: dict[int, Rule]) -> Iterator[tuple[int, list[int]]]:
    """Each such rule, and those that cover it for as long and as secretly. All that are listed can go together."""
    sending: dict[str, int] = {}
    receiving: dict[str, int] = {}
    for at, rule in rules.items():
        for table, hosts in ((sending, rule.senders), (receiving, rule.receivers)):
            for host in hosts:
                table[host.name] = table.get(host.name, 0) | 1 << at
    opened = {at: _opened(rule) for at, rule in rules.items()}
    related = _related(rules)
    kept = bits.union(1 << at for at in rules)

    def cover(at: int) -> set[int]:
        rule, used = rules[at], set[int]()
        receivers = _alike(rule.receivers, receiving)
        for from_rules, some in _alike(rule.senders, sending).items():
            for to_rules, others in receivers.items():
                if len(some) == 1 and some == others:
                    continue
                left = opened[at]
                for other in bits.members(from_rules & to_rules & related[at] & kept & ~(1 << at)):
                    less = tuple(map(channels.difference, left, map(channels.with_every_port, opened[other])))
                    if less != left and _end(rules[other]) >= _end(rule) and rules[other].encrypt >= rule.encrypt:
                        left = less
                        used.add(other)
                        if not any(left):
                            break
                else:
                    return set()
        return used

    # Of two equal rules, the later goes.
    for at in reversed(rules):
        if used := cover(at):
            kept &= ~(1 << at)
            yield at, sorted(used)


def _related(rules: dict[int, Rule]) -> dict[int, int]:
    """For each rule, those that may share a port with it. A pair of hosts can have thousands that do not."""
    by_port: dict[tuple[int, int | None], int] = defaultdict(int)
    by_protocol: dict[int, int] = defaultdict(int)
    for at, rule in rules.items():
        for service in rule.services:
            by_port[service.protocol, _port(service)] |= 1 << at
            by_protocol[service.protocol] |= 1 << at

    def near(service: Service) -> int:
        protocol, port = service.protocol, _port(service)
        return by_protocol[protocol] if port is None else by_port[protocol, port] | by_port[protocol, None]

    return {at: bits.union(map(near, rule.services)) for at, rule in rules.items()}


def _port(service: Service) -> int | None:
    return service.first if service.first == service.last and not service.flags else None


def _end(rule: Rule) -> float:
    return math.inf if rule.expires is None else rule.expires


def _opened(rule: Rule) -> tuple[Channels, ...]:
    """Forward and back, in all families."""
    return tuple(channels.union(*way) for way in zip(*openings(rule.services, rule.reply).values(), strict=True))


def _alike(hosts: tuple[Host, ...], table: dict[str, int]) -> dict[int, list[str]]:
    """Hosts that stand in the same rules need to be judged only once."""
    found: dict[int, list[str]] = {}
    for host in hosts:
        found.setdefault(table[host.name], []).append(host.name)
    return found
