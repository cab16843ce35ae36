"""Asks each node for its counters. The controller sets the pace, so no node and no plant can swamp it.

A poll follows a report, since a machine whose hopperd has stopped would answer it with an ICMP error, and count a drop.
"""

import heapq
import itertools
import math
from dataclasses import dataclass

from hopper.control import counting, messages
from hopper.control.associations import MESSAGES_A_SECOND, ControlChannel
from hopper.control.messages import Counts, Report
from hopper.control.peer import Peer
from hopper.control.timekeeper import Timekeeper
from hopper.domain import Domain
from hopper.state.flows import ledger
from hopper.state.flows.ledger import Ledger
from hopper.state.reports import REPORT_SECONDS

_SHORTEST_INTERVAL = 5
# Nodes report more often than they otherwise would, as long as that makes no more reports than this.
_REPORTS_A_SECOND = 30
# A node reports up to a fifth earlier than it was told.
_EARLY = 0.75
_POLLS_A_SECOND = 200
# The rest is for retries, and for catching up after a rekey.
_PLANNED_POLLS_A_SECOND = 150
_BURST_SECONDS = 0.05
# Half of what the node may send.
_NEXT_PART_SECONDS = 2 / MESSAGES_A_SECOND
_RETRY_SECONDS = 1
# For how long after a node was heard. That makes three tries.
_ALIVE_SECONDS = 2.5
# More than a full table of IPv6 flows takes.
_MAX_PARTS = 4096


@dataclass(slots=True)
class _Turn:
    """`awaited` is the number of the poll that is out. The `reading` under way, from `began`, has come in `parts`.

    `load` is the parts of the one before.
    """

    ledger: Ledger
    due: float | None = None
    awaited: int | None = None
    heard: float = 0
    rests_until: float = -math.inf
    reading: int = 0
    place: int = 0
    began: float = 0
    parts: int = 0
    load: int = 0


class Poller:
    """`changed` has the ledgers that the board lacks, by installation."""

    def __init__(self, channel: ControlChannel, clock: Timekeeper, domain: Domain) -> None:
        self.changed: dict[bytes, Ledger] = {}
        self._channel, self._clock, self._claims = channel, clock, counting.Claims(domain)
        self._turns: dict[Peer, _Turn] = {}
        self._agenda: list[tuple[float, int, Peer]] = []
        self._numbers = itertools.count()
        self._load, self._free_at = 0, -math.inf

    def follow(self, domain: Domain) -> None:
        self._claims = counting.Claims(domain)

    @property
    def interval(self) -> float:
        """Between two readings of a node."""
        for_reports = min(len(self._turns) / _REPORTS_A_SECOND, REPORT_SECONDS)
        return max(_SHORTEST_INTERVAL, for_reports, self._load / _PLANNED_POLLS_A_SECOND)

    def report_seconds(self, report: Report) -> int:
        return min(math.ceil(self.interval), REPORT_SECONDS) if report.takes_polls else REPORT_SECONDS

    def hear_report(self, peer: Peer, now: float) -> None:
        if not (peer.report and peer.report.takes_polls):
            return
        if peer not in self._turns:
            self._turns[peer], peer.ledger_row = _Turn(ledger.decode(peer.ledger_row) or Ledger(peer.node)), b""
        turn = self._turns[peer]
        turn.heard = now
        if turn.due is None and now >= turn.rests_until:
            self._plan(peer, turn, now)

    def hear_counts(self, peer: Peer, counts: Counts, now: float) -> None:
        """Only the answer to the last poll is taken, so that the parts of a reading follow each other."""
        turn = self._turns.get(peer)
        if not turn or counts.number != turn.awaited or peer.node not in self._claims.domain.nodes:
            return
        turn.awaited, turn.heard, turn.parts = None, now, turn.parts + 1
        if counts.mark:
            self._take(turn, counts)
        if counts.mark and counts.next_place and turn.parts < _MAX_PARTS:
            return self._plan(peer, turn, now + _NEXT_PART_SECONDS)
        self._load += turn.parts - turn.load
        if counts.mark:
            turn.ledger.interval = self.interval + turn.parts * _NEXT_PART_SECONDS
            self.changed[peer.line.installation.identifier] = turn.ledger
        turn.load, turn.parts, turn.place = turn.parts, 0, 0
        turn.due, turn.rests_until = None, now + _EARLY * self.interval

    def forget(self, peer: Peer) -> None:
        if turn := self._turns.pop(peer, None):
            self._load -= turn.load

    def work(self, now: float) -> float:
        """Returns the seconds until there is more to do."""
        while self._agenda and max(self._agenda[0][0], self._free_at) <= now:
            due, _, peer = heapq.heappop(self._agenda)
            if (turn := self._turns.get(peer)) and turn.due == due:
                turn.due = None
                self._poll(peer, turn, now)
        return max(self._agenda[0][0], self._free_at) - now if self._agenda else math.inf

    def _poll(self, peer: Peer, turn: _Turn, now: float) -> None:
        """One that is passed over goes on where it was after its next report."""
        if now - turn.heard > _ALIVE_SECONDS or peer.offer or not peer.fresh:
            return
        self._plan(peer, turn, now + _RETRY_SECONDS)
        turn.awaited, book = next(self._numbers) % 2**32, turn.ledger
        self._free_at = max(self._free_at, now - _BURST_SECONDS) + 1 / _POLLS_A_SECOND
        self._channel.send(peer.line, messages.poll(turn.awaited, book.mark, book.reading, turn.reading, turn.place))

    def _take(self, turn: _Turn, counts: Counts) -> None:
        if not turn.place or (counts.mark, counts.reading) != (turn.ledger.mark, turn.reading):
            turn.reading, turn.began = counts.reading, self._clock.now()
            counting.begin(turn.ledger, counts, turn.began)
        if turn.parts == 1:
            counting.make_room(turn.ledger, self._claims)
        counting.enter(turn.ledger, counts, self._claims, turn.began)
        turn.place = counts.next_place
        if not turn.place:
            counting.finish(turn.ledger, counts, turn.began)

    def _plan(self, peer: Peer, turn: _Turn, when: float) -> None:
        turn.due = when
        heapq.heappush(self._agenda, (when, next(self._numbers), peer))
