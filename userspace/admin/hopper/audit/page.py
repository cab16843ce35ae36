"""The report as one HTML page."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from hashlib import sha256
from itertools import islice
from typing import BinaryIO, TypeVar

import jinja2
from markupsafe import Markup, escape

from hopper import __version__
from hopper.audit import figures, picture
from hopper.audit.model import Audit, Flow, Node, Reach, Unused
from hopper.audit.text import visible
from hopper.audit.zones import NETWORK, NO_ZONE, ZONE
from hopper.state.survey import ASLEEP, CURRENT
from hopper.util import times
from hopper.util.prose import plural

# A browser is slow to lay out more.
MAX_ROWS = 5_000
_MAX_NAMES, _UNBROKEN = 1000, 24
# Of more nodes than this, only those that need attention are listed.
_FEW_NODES = 50
_REACH_NAMES, _REACH_ZONES = 6, 3

_Row = TypeVar("_Row")


def write(audit: Audit, file: BinaryIO) -> list[str]:
    """Returns the tables that were too long for a page, each of which says so itself."""
    left_out: dict[str, int] = {}

    def capped(rows: Iterable[_Row], table: str, size: int | None = None) -> Iterator[_Row]:
        ahead = iter(rows)
        yield from islice(ahead, MAX_ROWS)
        if (left := sum(1 for _ in ahead) if size is None else size - MAX_ROWS) > 0:
            left_out[table] = left

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hopper.audit"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_finalize,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"names": _names, "plural": plural, "moment": _moment, "capped": capped}
    environment.filters |= {"rounded": figures.rounded, "duration": figures.span}
    environment.filters |= {"time": lambda seconds: _moment(times.describe_moment(seconds))}
    environment.filters |= {"places": lambda lines, most=8: _places(audit, lines, most)}
    environment.tests["idle"] = figures.is_idle
    environment.globals |= {"left_out": left_out}
    parts = environment.get_template("page.html").generate(
        audit=audit,
        picture=picture.draw(audit),
        reach=_alike(capped(audit.reach, "reach", len(audit.reach))),
        verdicts=((one, flow) for one, flow in zip(audit.unused, audit.verdicts, strict=True) if one.certain),
        undecided=_undecided(audit),
        redundant={one.line for one in audit.unused if one.kind == "redundant"},
        counted=any(one.source == "counts" for one in audit.evidence),
        owned=any(one.owner or one.description for table in (audit.networks, audit.devices) for one in table),
        states=Counter(one.state for one in audit.nodes),
        nodes=_notable(audit),
        all_nodes=len(audit.nodes) <= _FEW_NODES,
        zone_count=sum(zone.name not in (NO_ZONE, NETWORK) for zone in audit.zones) if audit.zoned_by == ZONE else 0,
        conduit_count=sum(source != target for source, target in audit.conduits.keys),
        max_rows=MAX_ROWS,
        version=__version__,
    )
    file.writelines(part.encode() for part in parts)
    return list(left_out)


def _undecided(audit: Audit) -> Iterator[tuple[Flow, Unused | None]]:
    """The flows that the nodes have not shown to be used or unused, each with any hint."""
    for one, flow in zip(audit.unused, audit.verdicts, strict=True):
        if not one.certain and flow.unused is None:
            yield flow, one
    if any(one.kind in ("too_early", "not_counted") for one in audit.findings):
        yield from ((flow, None) for flow in audit.flows if flow.unused is None and flow.traffic and not flow.grant)


def _notable(audit: Audit) -> Iterator[Node]:
    """Those in trouble first."""

    def rank(one: Node) -> int:
        return (
            0 if one.open or one.bypassed or one.alarms or one.problem else 2 if one.state in (CURRENT, ASLEEP) else 1
        )

    for wanted in range(3 if len(audit.nodes) <= _FEW_NODES else 2):
        yield from (one for one in audit.nodes if rank(one) == wanted)


def _finalize(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return visible(value)
    return "" if value is None else value


def _names(names: Sequence[str], most: int = _MAX_NAMES, total: int | None = None) -> Markup:
    """Each apart, so that a name in a right-to-left script cannot change places with its neighbours."""
    shown = [visible(name) for name in names[:most]]
    parts = ('<bdi class="long">' if len(name) > _UNBROKEN else "<bdi>" for name in shown)
    text = ", ".join(f"{start}{escape(name)}</bdi>" for start, name in zip(parts, shown, strict=True))
    left = (len(names) if total is None else total) - len(shown)
    return Markup(f'{text} <i class="more">and {left:,} more</i>' if left > 0 else text)


def _places(audit: Audit, lines: Sequence[int], most: int) -> Markup:
    most = most if not audit.places.included else most // 2
    return _names([audit.place(line) for line in lines[: most or 1]], total=len(lines))


def _moment(text: str) -> str:
    return f"{text[:10]} {text[11:16]} {text[19:].replace('+00:00', 'UTC')}"


def _alike(reach: Iterable[Reach]) -> list[tuple[list[str], Reach]]:
    """Devices of one zone that reach the same share a row, which keeps only the names that it shows."""
    rows: dict[bytes, tuple[list[str], Reach]] = {}
    for one in reach:
        if (key := sha256(repr(replace(one, name="")).encode()).digest()) not in rows:
            shown = replace(one, direct_names=one.direct_names[:_REACH_NAMES], zone_names=one.zone_names[:_REACH_ZONES])
            rows[key] = [], shown
        rows[key][0].append(one.name)
    return list(rows.values())
