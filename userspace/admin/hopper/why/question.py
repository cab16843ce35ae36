"""The three words of a question, as hosts, addresses and services."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

from hopper.policy import Policy, channels
from hopper.policy.addresses import any_address, is_mac
from hopper.policy.channels import Channels, Pair, Run
from hopper.policy.model import Host
from hopper.policy.problems import Problem, quote
from hopper.policy.rules import MAX_ADDRESS_PAIRS, address_pairs
from hopper.policy.services import NO_REPLY, Service, openings
from hopper.protocol import ETHERNET, TCP, UDP, address_text
from hopper.traffic.drafting.draft import name_for
from hopper.util.errors import HopperError, suggest

# What the legacy rules for routing admit.
ROUTING = {
    "ospf": channels.pack([Run(89, 0, 0, 0)]),
    "bgp": channels.pack([Run(TCP, 0, 179, 179)]),
    "bfd": channels.pack([Run(UDP, 0, 3784, 3785), Run(UDP, 0, 4784, 4784)]),
    "rip": channels.pack([Run(UDP, 0, 520, 521)]),
}


@dataclass(frozen=True)
class Side:
    """`word` names it in a policy. A `stranger` is an address that the policy lacks, under a name of our making.

    A `router` is a node that is no host, and so can have no flow.
    """

    word: str
    hosts: tuple[Host, ...]
    stranger: bool = False
    router: bool = False

    def __str__(self) -> str:
        addresses = [address for host in self.hosts for address in host.addresses]
        addresses = [address for address in addresses if len(address) != 6] or addresses
        if self.stranger:
            return address_text(addresses[0])
        return f"{self.word} ({address_text(addresses[0])})" if len(addresses) == 1 else self.word


@dataclass(frozen=True)
class Question:
    sender: Side
    receiver: Side
    word: str
    services: tuple[Service, ...]

    @cached_property
    def framed(self) -> bool:
        return any(service.protocol == ETHERNET for service in self.services)

    @cached_property
    def routing(self) -> str | None:
        return _routing_kind(self.services)

    @cached_property
    def host_pairs(self) -> list[tuple[Host, Host]]:
        return [(one, other) for one in self.sender.hosts for other in self.receiver.hosts if one.name != other.name]

    def asked_of(self, sender: Host, receiver: Host) -> dict[Pair, Channels]:
        """For each (receiver, sender) pair of addresses that can carry some of the services."""
        opened = openings(self.services, NO_REPLY)
        return {
            pair: opened[len(pair[0])].forward for pair in address_pairs(sender, receiver) if len(pair[0]) in opened
        }

    @cached_property
    def asked(self) -> dict[Pair, Channels]:
        return {pair: asked for hosts in self.host_pairs for pair, asked in self.asked_of(*hosts).items()}


def read(policy: Policy, sender: str, receiver: str, service: str) -> Question:
    try:
        services = policy.catalogue.look_up(service)
        sizes = openings(services, NO_REPLY).keys()
        routes = _routing_kind(services)
        one, other = ((routes and _router(policy, word)) or _side(policy, word, sizes) for word in (sender, receiver))
        question = Question(one, other, service, services)
    except Problem as problem:
        raise HopperError(problem.message) from None
    if any(host.members for host in question.sender.hosts):
        raise HopperError(f"{quote(sender)} is a multicast group, which can only receive; name one of its members")
    if len(question.sender.hosts) * len(question.receiver.hosts) > MAX_ADDRESS_PAIRS:
        raise HopperError(f"that is more than {MAX_ADDRESS_PAIRS:,} pairs of hosts; ask about smaller groups")
    if not question.host_pairs:
        raise HopperError(f"{quote(sender)} and {quote(receiver)} are one host, whose own packets never leave it")
    return question


def _routing_kind(services: tuple[Service, ...]) -> str | None:
    """The legacy rule for routing that takes in all of these services."""
    asked = channels.pack(services)
    return next((kind for kind, admitted in ROUTING.items() if not channels.difference(asked, admitted)), None)


def _router(policy: Policy, word: str) -> Side | None:
    for name, given in policy.node_addresses.items():
        addresses = dict.fromkeys(address for address in given if len(address) != 6)
        meant = tuple(address for address in addresses if word in (name, address_text(address)))
        if meant and name not in policy.hosts:
            return Side(name, (Host(name, 0, meant),), router=True)
    return None


def _side(policy: Policy, word: str, sizes: Collection[int]) -> Side:
    """An address stands for itself, unless the service needs its host's MAC address in place of IP, or the reverse."""
    known = dict(policy.hosts)
    for address, group in policy.groups.items():
        known[group.name] = Host(group.name, 0, (address,), members=tuple(map(policy.hosts.__getitem__, group.members)))
    if hosts := tuple(host for host in known.values() if word in (host.name, host.zone, *host.groups)):
        return Side(word, hosts)
    if is_mac(word) or re.fullmatch(r"[0-9./]+|.*:.*", word):
        address = any_address(word)
        if owner := next((host for host in known.values() if address in host.addresses), None):
            usable = len(address) in sizes or (len(address) != 6 and 6 not in sizes)
            return Side(owner.name, (replace(owner, addresses=(address,)) if usable else owner,))
        if node := next((name for name, profile in policy.profiles.items() if profile.has(address)), None):
            raise HopperError(
                f"{word} belongs to {quote(node)}; to send or receive on it, give it that address under hosts"
            )
        name = name_for(address)
        return Side(name, (Host(name, 0, (address,)),), stranger=True)
    if word in policy.profiles:
        raise HopperError(f"{quote(word)} only forwards; to send or receive, it must be under hosts too")
    names = {name for host in known.values() for name in (host.name, host.zone, *host.groups) if name}
    raise HopperError(f"unknown host, group or zone {quote(word)}; {suggest(word, names, 'give a name or an address')}")
