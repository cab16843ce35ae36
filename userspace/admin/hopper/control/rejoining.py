"""Which epochs a node is given next, so that it goes on hearing, and being heard by, everyone that it does now.

Most nodes get the live epochs. Those that were cut off together rejoin together: each learns the epoch in use
beside its own, switches when all of them have, and drops its own when nobody sends with it and it has drained.
tests/protocol/models/rekey.pml checks the order.
"""

from collections import Counter

from hopper.control.messages import Share
from hopper.protocol import DATA_EPOCHS


class Crowd:
    """The shares that the nodes which a step waits for have reported or are being offered. None is an unknown one."""

    def __init__(self) -> None:
        self._shares: Counter[Share | None] = Counter()
        self._draining: dict[int, float] = {}  # by epoch, until when its packets may be on their way
        self.changed = False

    def add(self, share: Share | None, count: int = 1) -> None:
        self._shares[share] += count
        if not self._shares[share]:
            del self._shares[share]
        self.changed = True

    def drain(self, epoch: int, until: float) -> None:
        self._draining[epoch] = until

    def expire(self, now: float) -> None:
        for epoch in [epoch for epoch, until in self._draining.items() if until <= now]:
            del self._draining[epoch]
            self.changed = True

    def may_hear(self, epochs: tuple[int, ...], epoch: int) -> bool:
        """Whether a node with `epochs` may yet get packets of one of them."""
        return epoch in self._draining or self.may_hold(Share(epochs, epoch))

    def may_hold(self, share: Share) -> bool:
        return None in self._shares or share in self._shares

    def may_move(self, old: int, new: int) -> bool:
        """Whether everyone who accepts `old` accepts `new` too."""
        return all(share is not None and (old not in share.epochs or new in share.epochs) for share in self._shares)

    @property
    def complete(self) -> bool:
        return None not in self._shares


def next_share(held: Share, live: Share, crowd: Crowd) -> Share:
    own, goal = held.sending, live.sending
    if own is None or goal is None or own > goal:
        return live
    older, newer = held.epochs[0], held.epochs[-1]
    if older != own and older not in live.epochs and crowd.may_hear(held.epochs, older):
        return held
    # It has arrived, or its epoch has the same number on the wire as the goal and cannot be live beside it.
    if (goal - own) % DATA_EPOCHS == 0:
        return live
    # A rekey that its neighbours had half finished comes first.
    if own < newer < goal and crowd.may_hold(Share(held.epochs, newer)):
        return Share(held.epochs, newer) if crowd.complete else held
    return Share((own, goal), goal if newer == goal and crowd.may_move(own, goal) else own)
