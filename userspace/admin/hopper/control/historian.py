"""Keeps the history of traffic on the board: the nodes' ledgers, and since when each flow has been permitted."""

import itertools
import time
from collections.abc import Iterator

from hopper.control.fleet import Fleet
from hopper.control.peer import Peer
from hopper.domain import Domain
from hopper.policy.channels import Channels
from hopper.state.board import Board
from hopper.state.flows import ledger, openings

_SLICE_SECONDS = 0.01
_PAIRS_AT_ONCE = 2000
_ROWS_AT_ONCE = 2000
# How long the ledger of an installation outlasts it.
_KEPT_SECONDS = 400 * 86400


def _has_same_flows(old: Domain, new: Domain) -> bool:
    """As after a step of a rekey."""
    return old.grants is new.grants and old.profiles is new.profiles and old.revoked_nodes == new.revoked_nodes


class Historian:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._unclaimed, self._openings = board.read(ledger.KIND), board.read(openings.KIND)
        self._unwritten: dict[bytes, bytes | None] = {}  # of the openings
        self._outdated: list[bytes] = []  # ledgers
        self._followed: Domain | None = None
        self._job: Iterator[None] = iter(())

    def close(self) -> None:
        self._board.close()

    def recall(self, peer: Peer) -> None:
        peer.ledger_row = self._unclaimed.pop(peer.line.installation.identifier, b"")

    def work(self, fleet: Fleet, now: float) -> None:
        """Follows the policy a slice at a time, and not while bundles are on their way. `now` is the time of day."""
        domain, old = fleet.domain, self._followed
        if fleet.is_busy or domain.recovery:
            return
        if not old or (domain is not old and not _has_same_flows(old, domain)):
            self._job = self._follow(domain, now)
        self._followed = domain
        end = time.monotonic() + _SLICE_SECONDS
        for _ in self._job:
            if time.monotonic() > end:
                break

    def write(self, fleet: Fleet) -> None:
        """Raises HopperError, and then has it all still to write."""
        changed, opened = fleet.poller.changed, dict(itertools.islice(self._unwritten.items(), _ROWS_AT_ONCE))
        if fleet.is_busy or not (changed or opened or self._outdated):
            return
        ledgers = {identifier: one.encode() for identifier, one in changed.items()} | dict.fromkeys(self._outdated)
        self._board.write({ledger.KIND: ledgers.items(), openings.KIND: opened.items()})
        changed.clear()
        self._outdated.clear()
        for address in opened:
            del self._unwritten[address]

    def _follow(self, domain: Domain, now: float) -> Iterator[None]:
        sent: dict[bytes, dict[bytes, Channels]] = {}
        for count, ((receiver, sender), granted) in enumerate(domain.grants.items()):
            sent.setdefault(sender, {})[receiver] = granted
            if not count % _PAIRS_AT_ONCE:
                yield
        for address in [one for one in self._openings if one not in domain.owners and one not in domain.groups]:
            del self._openings[address]
            self._unwritten[address] = None
        for address in itertools.chain(domain.owners, domain.groups):
            old = self._openings.get(address, b"")
            new = openings.follow(old, openings.place_of(domain, address), sent.pop(address, {}), now)
            if new != old:
                self._openings[address] = self._unwritten[address] = new
            yield
        for identifier in list(self._unclaimed):
            # The others stay, since their installations may have yet to be read from the state.
            if (found := ledger.decode(self._unclaimed.get(identifier, b""))) and now - found.until > _KEPT_SECONDS:
                self._outdated.append(identifier)
                del self._unclaimed[identifier]
            yield
