"""The flows of unmanaged hosts, which need no keys. Their other ends are told of them, and so is every forwarder."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product

from hopper.bundle import MAX_UNMANAGED, FlowRange
from hopper.domain.model import Domain
from hopper.policy import Policy, PolicyError, channels
from hopper.policy.channels import Channels, Pair
from hopper.protocol import Flow


class Unmanaged:
    def __init__(self, domain: Domain) -> None:
        self._domain, self._all = domain, list[FlowRange]()
        self._by_node: dict[str, list[FlowRange]] = defaultdict(list)
        self._ending: dict[Pair, list[Channels]] = defaultdict(list)
        for one in domain.expiring or ():
            self._ending[one.receiver, one.sender].append(one.channels)
        for pair in filter(domain.is_untagged, domain.grants) if domain.unmanaged else ():
            if not any(domain.owners.get(end) in domain.shut_out for end in pair):
                ranges = list(self._ranges(pair))
                self._all += ranges
                for node in {node for end in pair for node in domain.holders_of(end)}:
                    self._by_node[node] += ranges

    def of(self, node: str) -> list[FlowRange]:
        return self._all if node in self._domain.forwarders else self._by_node.get(node, [])

    def _ranges(self, pair: Pair) -> Iterator[FlowRange]:
        """What ends at one time stands apart, so that a node can leave it out by itself."""
        ending = self._ending.get(pair, [])
        lasting = channels.difference(self._domain.grants[pair], channels.union(*ending))
        runs = [run for part in (lasting, *ending) for run in channels.runs(part)]
        for receiver, sender, run in product(self._domain.spelled(pair[0]), self._domain.spelled(pair[1]), runs):
            yield FlowRange(Flow(receiver, sender, run.protocol, run.first, run.flags), run.last)


def check_room(domain: Domain, policy: Policy) -> None:
    unmanaged = Unmanaged(domain)
    for node in domain.nodes if domain.unmanaged else ():
        if (count := len(unmanaged.of(node))) > MAX_UNMANAGED:
            problem = f"{node!r} would admit {count:,} flows of unmanaged hosts, and the limit is {MAX_UNMANAGED:,}"
            line = next(host.line for host in policy.hosts.values() if host.unmanaged)
            raise PolicyError([policy.note(line, f"{problem}; put some of them behind delegates")])
