"""What the controller has heard from the nodes, as it stands on the board."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from hopper.bundle import unpack_flow
from hopper.protocol import Flow, address_text
from hopper.state.board import Board
from hopper.state.samples import UNTAGGED_REASONS, legacy_kind
from hopper.util.clock import Reading

REPORT_SECONDS = 30
OUTDATED_KEY = "a machine uses an outdated copy of its key; if that is the node, run 'hopper enrol --again'"

_compact = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


@dataclass(slots=True)
class Heard:
    """An installation's last report, and the `address` that it came from."""

    last_contact: float | None = None
    serial: int = 0
    epochs: list[int] = field(default_factory=list)
    sending: int | None = None
    control_epochs: list[int] = field(default_factory=list)
    trial: bool = False
    counters: dict[str, int] = field(default_factory=dict)
    problem: str = ""
    excused: bool = False
    bypassed: bool = False
    open: bool = False
    bpf: bool = False
    would_drop: dict[str, int] = field(default_factory=dict)
    address: str | None = None


@dataclass(slots=True)
class Sighting:
    """The drops of one flow, for one reason, in one place."""

    node: str
    interface: str
    reason: str
    flow: str
    alarm: bool = False
    packets: int = 0
    first: float = 0
    last: float = 0
    let_through: bool = False
    packed: str = ""  # the flow as in a bundle, in hex

    def claimed(self) -> Flow | None:
        return unpack_flow(bytes.fromhex(self.packed)) if self.packed else None

    def legacy(self) -> str | None:
        """The legacy rule that is meant for these packets, if they had no tag."""
        flow = self.claimed()
        return legacy_kind(flow) if flow and self.reason in UNTAGGED_REASONS else None

    def as_json(self) -> dict[str, Any]:
        flow = self.claimed()
        ends = {"sender": address_text(flow.sender), "receiver": address_text(flow.receiver)} if flow else {}
        fields = {name: value for name, value in asdict(self).items() if name != "packed"}
        return fields | {"legacy": self.legacy()} | ends


@dataclass(slots=True)
class Knock:
    """A machine that has proved its key to the controller, and was refused. `entry` would admit it in `joining`."""

    key: str
    subject: str
    issuer: str
    greeter: str
    interface: str
    mac: str
    reason: str
    entry: str = ""
    tries: int = 0
    last: float = 0


@dataclass(frozen=True)
class Clock:
    """The controller's last reading that it `believed`, and the last it has `seen`, `skew` ahead of its stamps."""

    believed: Reading
    seen: Reading
    skew: float


@dataclass
class Reports:
    """`reached` is the last serial that every node had which the controller was waiting for.

    `rows` are the nodes' reports as they are stored, with times that are `shift` behind.
    """

    sightings: list[Sighting] = field(default_factory=list)
    dropped: dict[str, int] = field(default_factory=dict)
    reached: int = 0
    clock: Clock | None = None
    rows: dict[bytes, bytes] = field(default_factory=dict)
    shift: float = 0
    knocks: list[Knock] = field(default_factory=list)

    @cached_property
    def heard(self) -> dict[bytes, Heard]:
        return self.heard_of(self.rows)

    def heard_of(self, identifiers: Iterable[bytes]) -> dict[bytes, Heard]:
        """None, if a row is damaged."""
        known = [one for one in identifiers if one in self.rows]
        try:
            found = [Heard(**fields) for fields in json.loads(b"[%s]" % b",".join(map(self.rows.__getitem__, known)))]
            for one in found if self.shift else ():
                one.last_contact = None if one.last_contact is None else one.last_contact + self.shift
            return dict(zip(known, found, strict=True))
        except (ValueError, TypeError):
            return {}


def read(board: Board, nodes: bool) -> Reports:
    """Empty if the board's rows are damaged. Its times are by the time of day as it is now."""
    found = Reports(rows=board.read("heard") if nodes else {})
    try:
        facts = {name.decode(): json.loads(text) for name, text in board.read("facts").items()}
        found.reached, found.dropped = facts.get("reached", 0), facts.get("dropped", {})
        found.sightings = [Sighting(**one) for one in facts.get("sightings", [])]
        found.knocks = [Knock(**one) for one in facts.get("knocks", [])]
        if clock := facts.get("clock"):
            found.clock = Clock(Reading(**clock["believed"]), Reading(**clock["seen"]), clock["skew"])
            found.shift = found.clock.skew + found.clock.seen.step_to(Reading.take())
        for one in found.sightings:
            one.first, one.last = one.first + found.shift, one.last + found.shift
        for knock in found.knocks:
            knock.last += found.shift
    except (ValueError, TypeError, KeyError):
        return Reports()
    return found


class ReportWriter:
    """The controller's side."""

    def __init__(self, board: Board) -> None:
        self._board = board

    def close(self) -> None:
        self._board.close()

    def write(self, heard: Iterable[tuple[bytes, Heard]], facts: dict[str, Any]) -> None:
        rows = ((key, _text(one)) for key, one in heard)
        texts = ((name.encode(), json.dumps(value, default=asdict).encode()) for name, value in facts.items())
        self._board.write({"heard": rows, "facts": texts})


def _text(heard: Heard) -> bytes:
    """What is empty is as good as left out."""
    return _compact({name: value for name in heard.__slots__ if (value := getattr(heard, name))}).encode()
