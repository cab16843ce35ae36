"""Addresses that move between the halves of a redundant pair."""

from collections import Counter
from collections.abc import Iterable

from hopper.bundle import MAX_ADDRESSES
from hopper.policy import values
from hopper.policy.document import Node
from hopper.policy.model import Host
from hopper.policy.problems import Log, Problem, quote
from hopper.policy.stages import NAMES, Levels
from hopper.util.errors import suggest

_MOST_BEHIND_ONE = 2


def read_halves(node: Node, name: str, hosts: dict[str, Host], floating: Iterable[str]) -> tuple[Host, ...]:
    halves = {}
    for item in values.words(node):
        half = values.name(item, "shared_by")
        if half not in hosts:
            raise Problem(item.line, f"unknown host {quote(half)}; {suggest(half, hosts, 'add it under hosts')}")
        if half in floating or hosts[half].unmanaged or hosts[half].is_network:
            raise Problem(item.line, f"{quote(half)} cannot hold {quote(name)}; name a node, or a device with 'via'")
        halves[half] = hosts[half]
    if len(halves) < 2:
        raise Problem(node.line, f"{quote(name)} is shared by fewer than two hosts; name both halves of the pair")
    for delegate, count in Counter(node for half in halves.values() for node in half.holders).items():
        if count > _MOST_BEHIND_ONE or (count > 1 and delegate in halves):
            problem = f"{quote(delegate)} would hold {quote(name)} for {count} hosts"
            raise Problem(node.line, f"{problem}; a delegate holds it for itself, or for up to two devices")
    return tuple(halves.values())


def check(hosts: dict[str, Host], levels: Levels, log: Log) -> None:
    held: Counter[str] = Counter()
    for host in (host for host in hosts.values() if host.shared_by):
        if len(stages := {NAMES[levels.of_host(half.name)] for half in host.shared_by}) > 1:
            problem = f"the hosts that share {quote(host.name)} are at {' and '.join(map(quote, sorted(stages)))}"
            log.error(host.line, f"{problem}; give them one stage")
        held.update({half.name: len(host.addresses) for half in host.shared_by if not half.via})
    for name, count in held.items():
        if (total := count + sum(address != hosts[name].mac for address in hosts[name].addresses)) > MAX_ADDRESSES:
            problem = f"with those that it shares, {quote(name)} has {total} addresses"
            log.error(hosts[name].line, f"{problem}, and the limit is {MAX_ADDRESSES}")
