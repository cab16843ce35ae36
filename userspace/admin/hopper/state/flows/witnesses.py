"""Which nodes would have counted a pair's packets, and for how long. Only their silence shows that there were none."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from hopper.domain import Domain
from hopper.state.flows.ledger import Ledger
from hopper.util import times


class Watch(NamedTuple):
    """No packet can have gone uncounted from `since` to `until`, unless `unknown` says why one can."""

    since: float = 0
    until: float = float("inf")
    unknown: str = ""


def of_all(watches: Iterable[Watch]) -> Watch:
    """The time that they have in common."""
    since, until, _ = Watch()
    for one in watches:
        if one.unknown:
            return one
        since, until = max(since, one.since), min(until, one.until)
    return Watch(since, until)


class Witnesses:
    """`ledgers` has the latest of each node."""

    def __init__(self, domain: Domain, ledgers: dict[str, Ledger], now: float) -> None:
        self._domain, self._ledgers, self._now = domain, ledgers, now

    def of(self, sender: str, receivers: list[str], to_group: bool) -> Watch:
        """For the packets of one host to another, or to the members of a group. Either end will do."""
        domain, shares_a_node = self._domain, False
        sending = domain.holders(sender)
        for receiver in receivers:
            for node in set(sending).intersection(domain.holders(receiver)):
                shares_a_node = True
                if not self._stands_between(node, sender, receiver, to_group):
                    return Watch(unknown=f"{sender} can reach {receiver} without passing the checks of {node}")
        sent = self._of_host(sender, strictly=False)
        # A receiver sees neither what stays in a cell, nor whose packet it was before a gateway's NAT.
        if shares_a_node or not receivers or not self._gateways.isdisjoint(sending):
            return sent
        is_tagged = not domain.profiles[sender].unmanaged
        received = of_all(self._of_host(receiver, strictly=is_tagged) for receiver in receivers)
        if sent.unknown and received.unknown:
            return Watch(unknown=f"{sent.unknown}, and {received.unknown}")
        return min(sent, received, key=lambda one: (bool(one.unknown), one.since))

    @cached_property
    def _gateways(self) -> set[str]:
        """The delegates that want a device's flow for a packet to which they may then give their own address."""
        profiles = self._domain.profiles
        serving = {node for profile in profiles.values() if profile.prefixes for node in profile.via}
        return serving | {node for node, profile in profiles.items() if profile.isolates}

    def _stands_between(self, node: str, sender: str, receiver: str, to_group: bool) -> bool:
        profiles = self._domain.profiles
        if not profiles[node].isolates or (to_group and node == sender):
            return False
        ports = {profiles[sender].port, profiles[receiver].port}
        return node in (sender, receiver) or (len(ports) == 2 and all(ports))

    def _of_host(self, host: str, strictly: bool) -> Watch:
        """A receiver cannot tell the flow of an untagged packet, so it is a witness only while it refuses those."""
        if not (nodes := self._domain.holders(host)):
            return Watch(unknown=f"{host} is {'unmanaged' if self._domain.profiles[host].unmanaged else 'revoked'}")
        return of_all(self._of_node(node, strictly) for node in nodes)

    def _of_node(self, node: str, strictly: bool) -> Watch:
        if not (ledger := self._ledgers.get(node)):
            return Watch(unknown=f"{node} has reported no counts")
        if not ledger.is_fresh(self._now):
            return Watch(
                unknown=f"{node} has reported no counts for {times.describe_duration(self._now - ledger.until)}"
            )
        if ledger.counted_since >= ledger.until:
            return Watch(unknown=f"{node} may have missed packets just now")
        if strictly and ledger.strict_since >= ledger.until:
            return Watch(unknown=f"{node} admits untagged packets")
        return Watch(max(ledger.counted_since, ledger.strict_since if strictly else 0), ledger.until)
