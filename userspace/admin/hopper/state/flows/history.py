"""The traffic of each rule and pair, from the counters of all the nodes."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from hopper.domain import Domain
from hopper.policy import channels, services
from hopper.policy.channels import Channels, Pair, Run
from hopper.policy.model import Host, Rule
from hopper.policy.rules import address_pairs, host_pairs
from hopper.protocol import ENCRYPTED
from hopper.state.flows import counters, ledger, openings
from hopper.state.flows.ledger import Count, Ledger
from hopper.state.flows.witnesses import Watch, Witnesses, of_all
from hopper.state.place import State

_CACHE_SIZE = 4096
# A large plant has millions of counters, so each pair's are kept packed.
_SEEN = struct.Struct(">BBHBIQQffd")


@dataclass(frozen=True, slots=True)
class Use:
    """Requests and replies together. `last` is when a packet was last reported, and the rates are those of now.

    No packet can have gone uncounted from `since` to `until`. Where there is no such time, `unknown` says why.
    """

    packets: int = 0
    bytes: int = 0
    packets_per_second: float = 0
    bytes_per_second: float = 0
    last: float | None = None
    since: float | None = None
    until: float | None = None
    unknown: str = ""

    @property
    def idle_seconds(self) -> float | None:
        """For how long it is certain to have carried no packet. None if that cannot be known."""
        if self.since is None or self.until is None:
            return None
        return max(self.until - max(self.since, self.last or 0), 0)

    def is_unused(self, seconds: float) -> bool:
        return (self.idle_seconds or 0) >= seconds > 0


class PairUse(NamedTuple):
    """The names of two hosts, networks or groups."""

    sender: str
    receiver: str
    use: Use


class RuleUse(NamedTuple):
    rule: Rule
    use: Use
    pairs: list[PairUse]


class _Seen(NamedTuple):
    """What one node has counted on one flow. `source` numbers its ledger."""

    protocol: int
    flags: int
    port: int
    way: int
    source: int
    packets: int
    size: int
    packet_rate: float
    byte_rate: float
    last: float


def total(uses: list[Use]) -> Use:
    watch = of_all(Watch(one.since or 0, one.until or 0, one.unknown) for one in uses)
    return _use(
        sum(one.packets for one in uses),
        sum(one.bytes for one in uses),
        sum(one.packets_per_second for one in uses),
        sum(one.bytes_per_second for one in uses),
        max((one.last for one in uses if one.last is not None), default=None),
        watch if uses else Watch(unknown="it joins no two addresses"),
    )


def _use(packets: int, size: int, packet_rate: float, byte_rate: float, last: float | None, watch: Watch) -> Use:
    if watch.unknown:
        return Use(packets, size, packet_rate, byte_rate, last, unknown=watch.unknown)
    return Use(packets, size, packet_rate, byte_rate, last, min(watch.since, watch.until), watch.until)


class History:
    """`domain` needs no flows. `counting` has the names of the nodes that have ever reported counts."""

    def __init__(self, domain: Domain, ledgers: Iterable[Ledger], opened: Mapping[bytes, bytes], now: float) -> None:
        self._domain, self._stand_ins = domain, counters.stand_ins(domain)
        self._seen: dict[bytes, bytes] = {}  # by a receiver's address and a sender's, joined
        latest: dict[str, Ledger] = {}
        for source, one in enumerate(ledgers):
            self._enter(one, source, now)
            one.counts = {}
            if one.until > (latest[one.node].until if one.node in latest else 0):
                latest[one.node] = one
        self.counting = set(latest)
        self._witnesses = Witnesses(domain, latest, now)

        @lru_cache(_CACHE_SIZE)
        def opening(address: bytes) -> openings.Opening | None:
            found = openings.decode(opened.get(address, b""))
            is_known = address in domain.owners or address in domain.groups
            return found if is_known and found.place == openings.place_of(domain, address) else None

        self._opening = opening

    def of_rule(self, rule: Rule) -> RuleUse:
        """A packet counts for every rule that grants its flow."""
        pairs = [
            PairUse(sender.name, receiver.name, use)
            for sender, receiver in host_pairs(rule.senders, rule.receivers)
            if (use := self.of_pair(rule, sender, receiver))
        ]
        return RuleUse(rule, pairs[0].use if len(pairs) == 1 else total([one.use for one in pairs]), pairs)

    def of_pair(self, rule: Rule, sender: Host, receiver: Host) -> Use | None:
        """None if the rule grants these two nothing."""
        if not (legs := list(_legs(rule, sender, receiver))):
            return None
        by_flow: dict[tuple[Pair, Run], list[_Seen]] = {}
        for leg in legs:
            for one in map(_Seen._make, _SEEN.iter_unpack(self._seen.get(b"".join(leg.pair), b""))):
                if _has(leg.granted, channel := Run(one.protocol, one.flags, one.port, one.port)):
                    by_flow.setdefault((leg.pair, channel), []).append(one)
        sums = [_agreed(seen, pair[0] in self._domain.groups) for (pair, _), seen in by_flow.items()]
        packets, size, packet_rate, byte_rate = map(sum, zip((0, 0, 0, 0), *sums, strict=True))
        last = max((one.last for seen in by_flow.values() for one in seen), default=None)
        watch = of_all(self._watch(leg) for leg in legs if leg.may_start)
        return _use(int(packets), int(size), packet_rate, byte_rate, last, watch)

    def _enter(self, of: Ledger, source: int, now: float) -> None:
        is_fresh, found = of.is_fresh(now), defaultdict(list)
        for name, packed in of.counts.items():
            (flow, way), count = counters.read_name(name), Count.unpack(packed)
            rates = (count.packet_rate, count.byte_rate) if is_fresh and count.reading >= of.reading else (0, 0)
            channel = flow.protocol, flow.flags & ~ENCRYPTED, flow.port
            seen = _SEEN.pack(*channel, way, source, count.packets, count.size, *rates, count.last)
            found[self._key_of(flow.receiver) + self._key_of(flow.sender)].append(seen)
        for pair, own in found.items():
            self._seen[pair] = self._seen.get(pair, b"") + b"".join(own)

    def _key_of(self, address: bytes) -> bytes:
        return self._stand_ins.get(address, address)

    def _watch(self, leg: "_Leg") -> Watch:
        receiving, sending = map(self._opening, leg.pair)
        since = sending.permitted_since(leg.pair[0], leg.granted) if sending else None
        if since is None or not receiving or not self._is_as_in_force(leg):
            return Watch(unknown="the controller has not seen it in force")
        listeners = [host.name for host in leg.receiver.members or (leg.receiver,) if host is not leg.sender]
        watch = self._witnesses.of(leg.sender.name, listeners, bool(leg.receiver.members))
        return watch._replace(since=max(watch.since, since, receiving.since))

    def _is_as_in_force(self, leg: "_Leg") -> bool:
        """The rule may be of a file that has not been applied."""
        hosts = (leg.sender, *(leg.receiver.members or (leg.receiver,)))
        return self._domain.owners.get(leg.pair[1]) == leg.sender.name and all(
            host.name in self._domain.profiles for host in hosts
        )


class _Leg(NamedTuple):
    """What a rule grants from one address to another. A mere answer cannot start any traffic."""

    sender: Host
    receiver: Host
    pair: Pair
    granted: Channels
    may_start: bool


def _legs(rule: Rule, sender: Host, receiver: Host) -> Iterator[_Leg]:
    opened = services.openings(rule.services, rule.reply)
    for to, source in address_pairs(sender, receiver):
        if len(to) not in opened:
            continue
        forward, back = opened[len(to)]
        yield _Leg(sender, receiver, (to, source), forward, True)
        for host in (receiver.members or (receiver,)) if back else ():
            for address in host.addresses if receiver.members else (to,):
                if host is not sender and len(address) == len(source):
                    yield _Leg(host, sender, (source, address), back, _may_start(back))


def _agreed(seen: list[_Seen], to_group: bool) -> list[float]:
    """One flow's packets, bytes and rates. Each end counts the same packets, and so does each member of a group."""
    views: dict[tuple[int, int], list[float]] = {}
    for one in seen:
        view = one.way, one.source if to_group and one.way == counters.RECEIVED else -1
        figures = one.packets, one.size, one.packet_rate, one.byte_rate
        views[view] = list(map(sum, zip(views[view], figures, strict=True))) if view in views else list(figures)
    return list(map(max, zip(*views.values(), strict=True)))


@lru_cache(_CACHE_SIZE)
def _has(granted: Channels, channel: Run) -> bool:
    return not channels.difference(channels.pack([channel]), granted)


@lru_cache(_CACHE_SIZE)
def _may_start(back: Channels) -> bool:
    """Protocols without ports or types have no replies of their own: the way back is open like the way there."""
    return any(run.protocol not in channels.PROTOCOL_NAMES for run in channels.runs(back))


def read(state: State, domain: Domain) -> History:
    """As it stands on the board now. `domain` may be an outline."""
    with closing(state.board()) as board:
        rows, opened = board.read(ledger.KIND), board.read(openings.KIND)
    # Each row is let go of as it is read.
    ledgers = (ledger.decode(rows.pop(identifier)) for identifier in list(rows))
    return History(domain, filter(None, ledgers), opened, state.now())
