"""What the controller has heard of each node, in a fraction of the memory that the survey takes."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from hopper.audit.model import Alarm
from hopper.domain import Domain
from hopper.state.reports import Reports
from hopper.state.store import Installation, Store
from hopper.state.survey import SILENT, UNENROLLED, UNHEARD, Surveyor
from hopper.util import times


class Seen(NamedTuple):
    """Over all of a node's installations, but `state` leaves out its spares. `sent` is None until it has reported."""

    state: str
    is_absent: bool
    bypassed: bool
    open: bool
    problem: str
    last_contact: float | None
    release: str | None
    sent: int | None
    passed: int
    dropped: int
    alarms: int


def read(opened: Store, domain: Domain, reports: Reports) -> dict[str, Seen]:
    """A node at a time, since all the reports and rows at once take as much memory as the domain."""
    installed: dict[str, list[Installation]] = {node: [] for node in domain.nodes}
    for one in sorted(opened.installations(), key=lambda one: one.spare):
        installed.setdefault(one.node, []).append(one)
    raised, surveyor, found = Counter(one.node for one in reports.sightings if one.alarm), Surveyor(domain), {}
    for node in sorted(installed):
        own = installed.pop(node)
        heard = reports.heard_of(one.identifier for one in own)
        rows = [surveyor.vacancy(node)] if node in domain.nodes and all(one.spare for one in own) else []
        rows += [surveyor.row(one, heard.get(one.identifier)) for one in own]
        sent = [one.counters.get("sent", 0) for one in heard.values() if one.last_contact is not None]
        found[node] = Seen(
            state=", ".join(dict.fromkeys(row.state for row in rows if not row.spare)),
            is_absent=all(row.state in (SILENT, UNHEARD, UNENROLLED) for row in rows),
            bypassed=any(row.bypassed for row in rows),
            open=any(row.open for row in rows),
            problem="; ".join(dict.fromkeys(row.problem for row in rows if row.problem)),
            last_contact=max((row.last_contact for row in rows if row.last_contact is not None), default=None),
            release=rows[0].release,
            sent=sum(sent) if sent else None,
            passed=sum(row.passed for row in rows),
            dropped=sum(sum(row.dropped.values()) for row in rows),
            alarms=raised[node],
        )
    return found


def alarms(reports: Reports) -> Iterator[Alarm]:
    """The latest first."""
    for one in sorted(reports.sightings, key=lambda one: -one.last):
        if one.alarm:
            first, last = map(times.describe_moment, (one.first, one.last))
            yield Alarm(one.node, one.interface, one.reason, one.flow, one.packets, one.let_through, first, last)
