"""What the controller knows of one installation."""

from dataclasses import dataclass
from typing import NamedTuple

from hopper.control.associations import Line
from hopper.control.kiss import Association
from hopper.control.messages import Report, Share


class Target(NamedTuple):
    """What tells one bundle of a node from another."""

    serial: int
    data: Share


@dataclass(slots=True)
class Offer:
    """`keys` are those of its epochs, if the node will hold just these for as long as it has the bundle."""

    target: Target
    transfer: int
    bundle: bytes
    keys: dict[int, bytes]
    is_refill: bool = False
    is_final: bool = False  # it is to be stored even during a trial


@dataclass(slots=True, eq=False)
class Peer:
    """An `excused` one holds no step up; the others are `counted` in the crowd. A `fresh` one has reported lately.

    `owes_since` is when it was first asked for what it has yet to do, and `due` when it is next looked at; both are on
    the monotonic clock. One that `lacks_expiries` got its bundle before it could read those. `address` is where it
    was last heard, in this run or an earlier one. `ledger_row` is what an earlier run has left of its counts.

    `sleeps` is for how long after its last contact it may stay away. One that has said that it will `listens_until` a
    time on the monotonic clock. Steps wait for such a one only from when it is told that it is current, which it
    `is_promised` to stay, until that time. It `needs_whole` bundles once it has refused a refill.
    """

    line: Line
    report: Report | None = None
    association: Association | None = None
    fresh: bool = False
    excused: bool = False
    counted: tuple[Share | None, ...] = ()
    offer: Offer | None = None
    delivered: tuple[Target, dict[int, bytes]] | None = None
    transfers: int = 0
    tries: int = 0
    owes_since: float | None = None
    due: float | None = None
    rests_until: float = 0
    batch: int | None = None
    last_contact: float | None = None
    lacks_expiries: bool = False
    address: bytes | None = None
    ledger_row: bytes = b""
    sleeps: int = 0
    listens_until: float | None = None
    is_promised: bool = False
    needs_whole: bool = False

    @property
    def node(self) -> str:
        return self.line.installation.node

    @property
    def is_sleeper(self) -> bool:
        """Whether it tells when it listens. A Linux host never does, whatever the policy lets it."""
        return self.listens_until is not None

    @property
    def is_elsewhere(self) -> bool:
        """Whether it has yet to be heard at an address to which the policy has moved it."""
        return self.address not in (None, self.line.source)

    @property
    def share(self) -> Share | None:
        return self.report.data if self.report and self.fresh else None

    @property
    def known_keys(self) -> dict[int, bytes]:
        """Those of the last offer that it took, if it has loaded nothing since and cannot be about to."""
        return self.delivered[1] if self.delivered and self.delivered[0] == self.holds and not self.offer else {}

    @property
    def holds(self) -> Target | None:
        return Target(self.report.serial, self.report.data) if self.report and self.fresh else None
