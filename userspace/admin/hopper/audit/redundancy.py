"""The rules that could go without any flow going with them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TypeVar

from hopper.policy import channels
from hopper.policy.channels import Channels
from hopper.policy.model import Host, Rule
from hopper.policy.services import Service, openings

_Key = TypeVar("_Key")


def find(rules: dict[int, Rule]) -> Iterator[tuple[int, list[int]]]:
    """Each such rule, and those that cover it for as long and as secretly. All that are listed can go together."""
    sending = _index((host.name, at) for at, rule in rules.items() for host in rule.senders)
    receiving = _index((host.name, at) for at, rule in rules.items() for host in rule.receivers)
    by_port = _index(((one.protocol, _port(one)), at) for at, rule in rules.items() for one in rule.services)
    by_protocol = _index((one.protocol, at) for at, rule in rules.items() for one in rule.services)
    gone: set[int] = set()

    def near(service: Service) -> list[frozenset[int]]:
        """The rules that may share a port with it. A pair of hosts can have thousands that do not."""
        protocol, port = service.protocol, _port(service)
        if port is None:
            return [by_protocol[protocol]]
        return [by_port[protocol, port], by_port.get((protocol, None), frozenset())]

    def cover(at: int) -> set[int]:
        rule, used = rules[at], set[int]()
        receivers, related = _alike(rule.receivers, receiving), {some for one in rule.services for some in near(one)}
        for from_rules, some in _alike(rule.senders, sending).items():
            for to_rules, others in receivers.items():
                if len(some) == 1 and some == others:
                    continue
                left = _opened(rule.services, rule.reply)
                shared = set[int]().union(*(_shared(from_rules, to_rules, one) for one in related))
                for place in sorted(shared - gone - {at}):
                    other = rules[place]
                    opened = map(channels.with_every_port, _opened(other.services, other.reply))
                    less = tuple(map(channels.difference, left, opened))
                    if less != left and _end(other) >= _end(rule) and other.encrypt >= rule.encrypt:
                        left = less
                        used.add(place)
                        if not any(left):
                            break
                else:
                    return set()
        return used

    # Of two equal rules, the later goes.
    for at in reversed(rules):
        if used := cover(at):
            gone.add(at)
            yield at, sorted(used)


def _index(entries: Iterable[tuple[_Key, int]]) -> dict[_Key, frozenset[int]]:
    found: dict[_Key, list[int]] = defaultdict(list)
    for key, at in entries:
        found[key].append(at)
    return {key: frozenset(found.pop(key)) for key in list(found)}


def _shared(*sets: frozenset[int]) -> frozenset[int]:
    """From the smallest on, since that is what an intersection costs."""
    return frozenset.intersection(*sorted(sets, key=len))


def _port(service: Service) -> int | None:
    return service.first if service.first == service.last and not service.flags else None


def _end(rule: Rule) -> float:
    return math.inf if rule.expires is None else rule.expires


@lru_cache(1 << 12)
def _opened(services: tuple[Service, ...], reply: str) -> tuple[Channels, ...]:
    """Forward and back, in all families."""
    return tuple(channels.union(*way) for way in zip(*openings(services, reply).values(), strict=True))


def _alike(hosts: tuple[Host, ...], table: dict[str, frozenset[int]]) -> dict[frozenset[int], list[str]]:
    """Hosts that stand in the same rules need to be judged only once."""
    found: dict[frozenset[int], list[str]] = {}
    for host in hosts:
        found.setdefault(table[host.name], []).append(host.name)
    return found
