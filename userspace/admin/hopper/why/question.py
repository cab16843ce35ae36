"""The three words of a question, as hosts, addresses and services."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from hopper.policy import Policy, channels
from hopper.policy.channels import Channels, Pair, Run
from hopper.policy.model import Host
from hopper.policy.problems import Problem, quote
from hopper.policy.rules import MAX_ADDRESS_PAIRS, address_pairs
from hopper.policy.services import NO_REPLY, Service, openings
from hopper.protocol import ETHERNET, TCP, UDP
from hopper.util.errors import HopperError
from hopper.why.sides import Reader, Side

# What the legacy rules for routing admit.
ROUTING = {
    "ospf": channels.pack([Run(89, 0, 0, 0)]),
    "bgp": channels.pack([Run(TCP, 0, 179, 179)]),
    "bfd": channels.pack([Run(UDP, 0, 3784, 3785), Run(UDP, 0, 4784, 4784)]),
    "rip": channels.pack([Run(UDP, 0, 520, 521)]),
}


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

    def keyed(self, pair: Pair) -> Pair:
        """What `asked` would have for a (receiver, sender) pair of real addresses."""
        return self.receiver.key_of(pair[0]), self.sender.key_of(pair[1])


def read(policy: Policy, sender: str, receiver: str, service: str, barred: Mapping[bytes, str]) -> Question:
    try:
        services = policy.catalogue.look_up(service)
        reader = Reader(policy, barred, openings(services, NO_REPLY).keys())
        routes = _routing_kind(services)
        one, other = ((routes and reader.router(word)) or reader.side(word) for word in (sender, receiver))
        question = Question(one, other, service, services)
    except Problem as problem:
        raise HopperError(problem.message) from None
    if any(host.members for host in question.sender.hosts):
        raise HopperError(f"{quote(sender)} is a multicast group, which can only receive; name one of its members")
    if len(question.sender.hosts) * len(question.receiver.hosts) > MAX_ADDRESS_PAIRS:
        raise HopperError(f"that is more than {MAX_ADDRESS_PAIRS:,} pairs of hosts; ask about smaller groups")
    if not question.host_pairs and (network := question.sender.hosts[0]).is_network:
        raise HopperError(
            f"{quote(sender)} and {quote(receiver)} are both in {quote(network.name)}, where nothing checks"
        )
    if not question.host_pairs:
        raise HopperError(f"{quote(sender)} and {quote(receiver)} are one host, whose own packets never leave it")
    return question


def _routing_kind(services: tuple[Service, ...]) -> str | None:
    """The legacy rule for routing that takes in all of these services."""
    asked = channels.pack(services)
    return next((kind for kind, admitted in ROUTING.items() if not channels.difference(asked, admitted)), None)
