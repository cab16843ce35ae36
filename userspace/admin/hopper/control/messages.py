"""What travels inside sealed messages. docs/channel.md gives the bytes."""

import struct
from dataclasses import dataclass, field
from typing import NamedTuple

from hopper.bundle import unpack_flow
from hopper.domain.abilities import FIRST_RELEASE, Abilities, Room
from hopper.protocol import VERDICTS, Flow
from hopper.state.flows.counters import name_size

REPORT, ACKNOWLEDGEMENT, PIECE, FETCH, POLL, COUNTS, CURRENT = range(1, 8)
# What a greeter passes between a joiner and the controller.
PASSED_ON, PASSED_BACK = 32, 33
PIECE_SIZE = 1024
FIRST_PIECES = 8
# In place of a drop's reason: the node has put back something of its own, as many times as `packets` says.
REPAIRED = "repaired"

_STATE, _EPOCH, _COUNTERS, _PROBLEM, _NOTE, _BATCH, _DROP, _WOULD_DROP, _ABILITIES, _ROOM, _WAKING, _TALLY = range(
    1, 13
)
_ON_TRIAL, _BYPASSED, _BPF, _OPEN, _TAKES_POLLS = 1, 2, 4, 8, 16
_WAS_LAX, _WAS_OPEN = 1, 2
_REASONS = dict(enumerate(VERDICTS)) | {127: REPAIRED}
_LET_THROUGH = 128
_RECORD = struct.Struct(">HH")
_DROP_START = struct.Struct(">40sBI")
_ABILITIES_START = struct.Struct(">BQ")
_ROOM_FIELDS = struct.Struct(">IIIHHB")
_WAKING_FIELDS = struct.Struct(">IHQ")
_TALLY_ENTRY = struct.Struct(">BQ")
_COUNTS_START = struct.Struct(">IQQQIB")
_AMOUNT = struct.Struct(">QQ")
_MAX_DROPS = 8


class Share(NamedTuple):
    """The epochs of one kind that a node holds, oldest first, and the one that it sends with."""

    epochs: tuple[int, ...] = ()
    sending: int | None = None


class Drop(NamedTuple):
    """`flow` is None for all that are not listed."""

    flow: Flow | None
    reason: str
    packets: int
    interface: str
    let_through: bool = False


class Waking(NamedTuple):
    """Of a node that `sleeps` for some seconds, or only asks whether it is current. `outline` is for a refill."""

    sleeps: int
    awake_seconds: int
    outline: int = 0


@dataclass(slots=True)
class Report:
    number: int = 0
    finished: int = 0
    serial: int = 0
    trial: bool = False
    data: Share = field(default_factory=Share)
    control: Share = field(default_factory=Share)
    counters: tuple[int, ...] = ()
    problem: str = ""
    note: bytes = b""
    batch: int | None = None
    drops: list[Drop] = field(default_factory=list)
    bypassed: bool = False
    open: bool = False
    bpf: bool = False
    would_drop: tuple[int, ...] = ()
    abilities: Abilities = FIRST_RELEASE
    room: Room | None = None
    takes_polls: bool = False
    waking: Waking | None = None


class Fetch(NamedTuple):
    transfer: int
    pieces: list[int]


class Counts(NamedTuple):
    """One part of a `reading`, which is a time in milliseconds after the `mark` began. A `next_place` of 0 ends it.

    `counters` have a name, packets and bytes. The two flags tell of any time since the reading before.
    """

    number: int
    mark: int
    reading: int
    missed: int
    next_place: int
    was_lax: bool
    was_open: bool
    counters: list[tuple[bytes, int, int]]


def parse(message: bytes) -> Report | Fetch | Counts | None:
    """None for what is malformed, or from a later version."""
    try:
        if message[0] == FETCH:
            transfer, first, wanted = struct.unpack_from(">IHI", message, 1)
            return Fetch(transfer, [first + bit for bit in range(32) if wanted >> bit & 1])
        if message[0] == COUNTS:
            return _counts(message)
        return _report(message) if message[0] == REPORT else None
    except (ValueError, LookupError, struct.error):
        return None


def _counts(message: bytes) -> Counts:
    number, mark, reading, missed, next_place, flags = _COUNTS_START.unpack_from(message, 1)
    counts = Counts(number, mark, reading, missed, next_place, bool(flags & _WAS_LAX), bool(flags & _WAS_OPEN), [])
    start = 1 + _COUNTS_START.size
    while start < len(message):
        middle = start + name_size(message[start])
        packets, size = _AMOUNT.unpack_from(message, middle)
        counts.counters.append((message[start:middle], packets, size))
        start = middle + _AMOUNT.size
    return counts


def _report(message: bytes) -> Report:
    report, end = Report(*struct.unpack_from(">II", message, 1)), 9
    while end < len(message):
        kind, size = _RECORD.unpack_from(message, end)
        end += _RECORD.size + size
        if end > len(message):
            raise ValueError("cut short")
        _read_record(report, kind, message[end - size : end])
    return report


def _read_record(report: Report, kind: int, value: bytes) -> None:
    if kind == _STATE:
        report.serial, flags = struct.unpack_from(">QB", value)
        report.trial, report.bypassed, report.bpf = (bool(flags & bit) for bit in (_ON_TRIAL, _BYPASSED, _BPF))
        report.open, report.takes_polls = bool(flags & _OPEN), bool(flags & _TAKES_POLLS)
    elif kind == _EPOCH:
        number, control, sends = struct.unpack_from(">I??", value)
        old = report.control if control else report.data
        if len(old.epochs) == 2:
            raise ValueError("too many epochs")
        share = Share(tuple(sorted({*old.epochs, number})), number if sends else old.sending)
        report.data, report.control = (report.data, share) if control else (share, report.control)
    elif kind == _COUNTERS:
        report.counters = _counters(value)
    elif kind == _WOULD_DROP:
        report.would_drop = _counters(value)
    elif kind == _ABILITIES:
        report.abilities = Abilities(
            printable(value[_ABILITIES_START.size :][:15]), *_ABILITIES_START.unpack_from(value)
        )
    elif kind == _ROOM:
        report.room = Room(*_ROOM_FIELDS.unpack_from(value))
    elif kind == _WAKING:
        report.waking = Waking(*_WAKING_FIELDS.unpack_from(value))
    elif kind == _TALLY:
        tally = dict(_TALLY_ENTRY.iter_unpack(value))
        report.counters, report.would_drop = (
            tuple(tally.get(first + verdict, 0) for verdict in range(len(VERDICTS))) for first in (0, _LET_THROUGH)
        )
    elif kind == _PROBLEM:
        report.problem = printable(value[:200])
    elif kind == _NOTE:
        report.note = value
    elif kind == _BATCH:
        (report.batch,) = struct.unpack(">I", value)
    elif kind == _DROP and len(report.drops) < _MAX_DROPS:
        flow, verdict, count = _DROP_START.unpack_from(value)
        let_through, verdict = divmod(verdict, _LET_THROUGH)
        if verdict in _REASONS:
            interface = printable(value[_DROP_START.size :][:15])
            claimed = unpack_flow(flow) if flow[0] else None
            report.drops.append(Drop(claimed, _REASONS[verdict], count, interface, bool(let_through)))


def _counters(value: bytes) -> tuple[int, ...]:
    return struct.unpack_from(f">{min(len(value) // 8, len(VERDICTS))}Q", value)


def printable(value: bytes) -> str:
    """A node's words go to terminals and logs, so they keep no control characters."""
    return "".join(letter if letter.isprintable() else "?" for letter in value.decode(errors="replace"))


def acknowledgement(number: int, seconds: int, time_of_day: float | None = None) -> bytes:
    told = b"" if time_of_day is None else struct.pack(">Q", max(int(1000 * time_of_day), 1))
    return struct.pack(">BIH", ACKNOWLEDGEMENT, number, seconds) + told


def current(number: int, seconds: int) -> bytes:
    return struct.pack(">BIH", CURRENT, number, seconds)


def poll(number: int, mark: int, since: int, reading: int = 0, place: int = 0) -> bytes:
    return struct.pack(">BIQQQI", POLL, number, mark, since, reading, place)


def piece(transfer: int, bundle: bytes, number: int, trial_seconds: int) -> bytes:
    start = struct.pack(">BIIHI", PIECE, transfer, len(bundle), number, trial_seconds)
    return start + bundle[number * PIECE_SIZE : (number + 1) * PIECE_SIZE]
