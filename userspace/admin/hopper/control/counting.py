"""Takes a node's counters into its ledger. They only ever rise, so to take one twice changes nothing."""

from functools import cached_property

from hopper.control.messages import Counts
from hopper.domain import Domain
from hopper.policy import channels
from hopper.policy.channels import NONE, Run
from hopper.protocol import ENCRYPTED
from hopper.state.flows import counters
from hopper.state.flows.ledger import Count, Ledger

# Twice the counters that a node can have, so that there is room for flows that have left the policy.
MAX_COUNTS = 131_072
_MAX_FIGURE = 2**64 - 1
# A node that has lost its counters is taken to have been restarting, if that has taken no longer than this.
_RESTART_SECONDS = 600
_JUMP_SECONDS = 600
_NOTHING = Count().pack()


class Claims:
    """Which counters a node can have in one state of the domain."""

    def __init__(self, domain: Domain) -> None:
        self.domain = domain

    @cached_property
    def _stand_ins(self) -> dict[bytes, bytes]:
        return counters.stand_ins(self.domain)

    def allows(self, node: str, name: bytes) -> bool:
        flow, way = counters.read_name(name)
        receiver, sender = (self._stand_ins.get(end, end) for end in flow[:2])
        asked = channels.pack([Run(flow.protocol, flow.flags & ~ENCRYPTED, flow.port, flow.port)])
        if way not in counters.WAYS or channels.difference(asked, self.domain.grants.get((receiver, sender), NONE)):
            return False
        return node in self.domain.holders_of(receiver if way == counters.RECEIVED else sender)


def begin(ledger: Ledger, counts: Counts, now: float) -> None:
    """For the first answer of a reading, which the node has taken just now."""
    began = now - counts.reading / 1000
    if counts.mark == ledger.mark:
        # If a clock has jumped, the times that we have are worth nothing.
        if abs(began - (ledger.until - ledger.reading / 1000)) > _JUMP_SECONDS and ledger.reading:
            ledger.since = ledger.resumed = now
        return
    gap = began - ledger.until
    if ledger.until and -_JUMP_SECONDS <= gap <= _RESTART_SECONDS + ledger.interval:
        ledger.gap = max(gap, 0) + (ledger.gap if ledger.counted_since > ledger.since else 0)
    else:
        ledger.since, ledger.gap = max(began, min(ledger.until, now)), 0
    ledger.mark, ledger.reading, ledger.missed, ledger.resumed = counts.mark, 0, 0, began
    for name, packed in ledger.counts.items():
        old = Count.unpack(packed)
        ledger.counts[name] = Count(old.packets, old.size, last=old.last).pack()


def enter(ledger: Ledger, counts: Counts, claims: Claims, now: float) -> None:
    """`now` is the time of the reading."""
    seconds = max(counts.reading - ledger.reading, 1) / 1000
    for name, packets, size in counts.counters:
        if name not in ledger.counts and not claims.allows(ledger.node, name):
            continue
        if name not in ledger.counts and len(ledger.counts) >= MAX_COUNTS:
            ledger.since = now
            continue
        old = Count.unpack(ledger.counts.get(name, _NOTHING))
        more_packets, more_size = max(packets - old.raw_packets, 0), max(size - old.raw_size, 0)
        if more_packets or more_size:
            totals = min(old.packets + more_packets, _MAX_FIGURE), min(old.size + more_size, _MAX_FIGURE)
            raw = old.raw_packets + more_packets, old.raw_size + more_size
            rates = more_packets / seconds, more_size / seconds
            ledger.counts[name] = Count(*totals, *raw, now, counts.reading, *rates).pack()


def finish(ledger: Ledger, counts: Counts, now: float) -> None:
    """For the last answer of a reading, after all the others."""
    if counts.was_open or counts.missed != ledger.missed:
        ledger.since = now
    if counts.was_lax:
        ledger.strict_since = now
    ledger.reading, ledger.missed, ledger.until = counts.reading, counts.missed, now


def make_room(ledger: Ledger, claims: Claims) -> None:
    """The counts of flows that have left the policy stay until their room is needed."""
    if len(ledger.counts) >= MAX_COUNTS:
        ledger.counts = {name: count for name, count in ledger.counts.items() if claims.allows(ledger.node, name)}
