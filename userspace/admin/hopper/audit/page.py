"""The report as one HTML page."""

from collections.abc import Sequence

import jinja2
from markupsafe import Markup

from hopper import __version__
from hopper.audit import picture
from hopper.audit.model import Audit, Flow, Reach
from hopper.audit.text import visible
from hopper.audit.zones import NETWORK, NO_ZONE, ZONE
from hopper.util.prose import plural

_SHORT, _LONG = Markup("<bdi>{}</bdi>"), Markup('<bdi class="long">{}</bdi>')
_UNBROKEN = 24


def render(audit: Audit) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hopper.audit"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_finalize,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"names": _names, "lines": _lines, "plural": plural, "moment": _moment}
    by_line: dict[int, list[Flow]] = {}
    for flow in audit.flows:
        by_line.setdefault(flow.line, []).append(flow)
    page = environment.get_template("page.html").render(
        audit=audit,
        picture=picture.draw(audit),
        reach=_alike(audit.reach),
        by_line=by_line,
        redundant={one.line for one in audit.unused if one.kind == "redundant"},
        zone_count=sum(zone.name not in (NO_ZONE, NETWORK) for zone in audit.zones) if audit.zoned_by == ZONE else 0,
        conduit_count=sum(one.from_zone != one.to_zone for one in audit.conduits),
        version=__version__,
    )
    return page.encode()


def _finalize(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return visible(value)
    return "" if value is None else value


def _names(names: Sequence[str], most: int | None = None, total: int | None = None) -> Markup:
    """Each apart, so that a name in a right-to-left script cannot change places with its neighbours."""
    shown = [visible(name) for name in names[:most]]
    text = Markup(", ").join((_LONG if len(name) > _UNBROKEN else _SHORT).format(name) for name in shown)
    left = (len(names) if total is None else total) - len(shown)
    return text + Markup(' <i class="more">and {:,} more</i>').format(left) if left > 0 else text


def _lines(lines: Sequence[int], most: int = 8) -> str:
    return ", ".join(map(str, lines[:most])) + f" and {len(lines) - most:,} more" * (len(lines) > most)


def _moment(text: str) -> str:
    return f"{text[:10]} {text[11:16]} {text[19:].replace('+00:00', 'UTC')}"


def _alike(reach: list[Reach]) -> list[tuple[list[str], Reach]]:
    """Devices of one zone that reach the same share a row."""
    rows: dict[object, tuple[list[str], Reach]] = {}
    for one in reach:
        lists = one.through, one.services, one.direct_names, one.zone_names, one.direct_networks, one.onward_networks
        rows.setdefault((one.zone, one.network, one.direct, one.onward, one.zones, *map(tuple, lists)), ([], one))[
            0
        ].append(one.name)
    return list(rows.values())
