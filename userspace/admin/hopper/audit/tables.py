"""The report's tables as plain rows, which are the JSON's lists and the CSV files."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from hopper.audit import model
from hopper.audit.model import Audit
from hopper.state.flows import Use
from hopper.util import times

TABLES = {
    "findings": model.Finding,
    "zones": model.Zone,
    "conduits": model.Conduit,
    "devices": model.Device,
    "networks": model.Network,
    "flows": model.Flow,
    "grants": model.Grant,
    "nodes": model.Node,
    "alarms": model.Alarm,
    "reach": model.Reach,
    "classes": model.ClassReach,
    "evidence": model.Evidence,
    "unused": model.Unused,
    "exceptions": model.Loosening,
}

_TRAFFIC = "packets", "bytes", "packets_per_second", "bytes_per_second", "last_used", "idle_seconds", "uncounted"
# The columns that a field brings. They come last, so that no column of an earlier release moves.
_FURTHER = {"line": ("file",), "lines": ("places",), "traffic": _TRAFFIC}


def columns(table: str) -> list[str]:
    own = _fields(table)
    further = [column for name in own for column in _FURTHER.get(name, ())]
    return own if table == "evidence" else [name for name in own if name != "traffic"] + further


def rows(audit: Audit, table: str) -> Iterator[dict[str, Any]]:
    own, shown = _fields(table), columns(table)
    for one in getattr(audit, table):
        row = {name: getattr(one, name) for name in own}
        if "line" in row:
            row["line"], row["file"] = _line(audit, row["line"])
        if "lines" in row:
            row["places"] = [audit.place(line) for line in row["lines"]]
            row["lines"] = [line for line in row["lines"] if audit.places.of(line).line == line]
        if "uncounted" in shown:
            row |= zip(_TRAFFIC, _traffic(row["traffic"]), strict=True)
        yield {column: row[column] for column in shown}


def _fields(table: str) -> list[str]:
    return [field.name for field in fields(TABLES[table])]


def _line(audit: Audit, line: int | None) -> tuple[int | None, str | None]:
    if line is None or (place := audit.places.of(line)).grant:
        return None, None
    return place.line, audit.policy_file if place.line == line else place.file


def _traffic(use: Use | None) -> tuple[object, ...]:
    """Where nothing can be known, there is no figure, and not one of 0."""
    if not use or (use.unknown and not use.packets):
        return *[None] * (len(_TRAFFIC) - 1), use.unknown if use else None
    rates = round(use.packets_per_second, 3), round(use.bytes_per_second, 3)
    last = None if use.last is None else times.describe_moment(use.last)
    idle = None if use.idle_seconds is None else int(use.idle_seconds)
    return use.packets, use.bytes, *rates, last, idle, use.unknown or None
