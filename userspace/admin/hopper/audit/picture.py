"""Where everything goes in the picture of zones and conduits.

It is drawn like a wiring diagram, in which no line can hide another: the zones are stacked, and each has one vertical
trunk that carries what starts in it. With few conduits, each is a labelled arrow from its trunk into its zone. With
many, it is a numbered stop where the trunk crosses that zone's row.
"""

import unicodedata
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hopper.audit import figures
from hopper.audit.model import Audit, Conduit, Device, Network, Rows, Zone
from hopper.audit.text import visible
from hopper.audit.zones import NETWORK, NO_ZONE
from hopper.state.flows import total
from hopper.state.survey import SILENT
from hopper.util.prose import plural

WIDTH = 1040
MAX_ZONES = 36

_MAX_LABELLED_ZONES, _MAX_LABELLED_CONDUITS = 12, 26
_COLOURS = ("#2563a8", "#1b7f6b", "#7a4fb0", "#4d7c1f", "#0e7490", "#a23b86", "#4f55b8", "#7c6338")
_GREY = "#667085"
_CHIP_ROWS, _CHIP_PITCH, _PORT_PITCH, _HEADING = 3, 27, 25, 130


class Chip(NamedTuple):
    x: float
    y: float
    width: float
    text: str
    style: str


@dataclass
class Card:
    """`rail` is the height at which its own conduits leave, and `trunk` their place and extent."""

    zone: Zone
    colour: str
    title: str
    heading: str
    note: str
    y: float
    height: float
    rail: float
    bar: float = 0
    chips: list[Chip] = field(default_factory=list)
    trunk: tuple[float, float, float] | None = None


class Stop(NamedTuple):
    conduit: Conduit
    x: float
    y: float
    colour: str
    label: str
    origin: str
    traffic: str


class Picture(NamedTuple):
    """`folded` zones did not fit, and share the last card."""

    labelled: bool
    width: float
    height: float
    card_width: float
    cards: list[Card]
    stops: list[Stop]
    folded: int


def draw(audit: Audit) -> Picture:
    zones, conduits = _fold(audit.zones, audit.conduits)
    crossing = [one for one in conduits if one.from_zone != one.to_zone]
    labelled = len(zones) <= _MAX_LABELLED_ZONES and len(crossing) <= _MAX_LABELLED_CONDUITS
    sources = list(dict.fromkeys(one.from_zone for one in (crossing if labelled else conduits)))
    card_width, first_lane = (440, 800) if labelled else (290, 312)
    first_lane += 60 * (labelled and len(sources) < 8 and any(one.traffic for one in crossing))
    pitch = min(110 if labelled else 44, (WIDTH - 16 - first_lane) / max(len(sources) - 1, 1))
    lanes = {name: round(first_lane + at * pitch) for at, name in enumerate(sources)}
    styles = {one.name: _style(one) for table in (audit.devices, audit.networks) if labelled for one in table}
    inside = {one.to_zone: len(one.lines) for one in conduits if one.from_zone == one.to_zone}
    largest = max([1, *(len(zone.devices) for zone in zones)])

    cards: dict[str, Card] = {}
    heights: dict[tuple[str, str], float] = {}
    y = 2.0 if labelled else 20.0 + min(max((_width(name, 12) for name in sources), default=0), _HEADING)
    for at, zone in enumerate(zones):
        colour = _GREY if zone.name in (NO_ZONE, NETWORK) else _COLOURS[at % len(_COLOURS)]
        titles = _fit(zone.name, 150, 13), _fit(zone.name, _HEADING, 12)
        card = cards[zone.name] = Card(zone, colour, *titles, "", y, 23, y + 11.5)
        card.bar = round(max(2, 70 * len(zone.devices) / largest), 1)
        if labelled:
            counts = {"device": len(zone.devices), "network": len(zone.networks)}
            notes = [plural(count, noun) for noun, count in counts.items() if count]
            notes += [f"{plural(inside[zone.name], 'flow')} inside"] if zone.name in inside else []
            card.title, card.note = _fit(zone.name, 205, 15), " · ".join(notes)
            card.chips = _chips([*zone.networks, *zone.devices, *zone.floating], styles, y + 34, card_width)
            ports = [one.from_zone for one in crossing if one.to_zone == zone.name]
            # Arrows from above come in over the zone's own way out, and those from below under it.
            if zone.name in lanes:
                ports.insert(sum(name in cards for name in ports), zone.name)
            card.height = max(card.chips[-1].y + 32 - y, _PORT_PITCH * len(ports) + 14)
            top = y + (card.height - _PORT_PITCH * (len(ports) - 1)) / 2 + 2
            heights |= {(name, zone.name): top + _PORT_PITCH * place for place, name in enumerate(ports)}
            card.rail = heights.get((zone.name, zone.name), 0)
        y += card.height + (12 if labelled else 4)

    stops = []
    for one in crossing if labelled else conduits:
        source = cards[one.from_zone]
        x, height = lanes[one.from_zone], heights.get((one.from_zone, one.to_zone), cards[one.to_zone].rail)
        _, low, high = source.trunk or (x, source.rail, source.rail)
        source.trunk = x, min(low, height), max(high, height)
        count = str(len(one.lines) or "!") if len(one.lines) < 1000 else f"{len(one.lines) // 1000}k"
        has_grant = any(audit.places.of(line).grant for line in one.lines)
        words = ["unchecked"] * bool(one.shared_delegates) + ["timed grant"] * has_grant + one.services
        traffic = figures.brief(one.traffic)
        room = first_lane - card_width - 50 - _width(source.heading, 12) - _width(traffic and f" · {traffic}", 12)
        label = _label(words, room) if labelled else count
        stops.append(Stop(one, x, height, source.colour, label, source.heading, traffic))
    width = max([*lanes.values(), card_width]) + 16
    folded = len(audit.zones) - len(zones) + 1 if len(zones) < len(audit.zones) else 0
    return Picture(labelled, width, y, card_width, list(cards.values()), stops, folded)


def _style(one: Device | Network) -> str:
    style = "lax" if one.stage != "enforce" or one.open else "behind" * bool(one.via)
    return f"{style} alarmed" if one.alarms else f"{style} silent" if SILENT in (one.state or "") else style


def _fold(zones: list[Zone], conduits: Rows[Conduit]) -> tuple[list[Zone], list[Conduit]]:
    """Keeps the zones with the most conduits, and then the most devices."""
    if len(zones) <= MAX_ZONES:
        return zones, list(conduits)
    weight = {zone.name: [0, len(zone.devices)] for zone in zones}
    for one in conduits:
        weight[one.from_zone][0] += 1
        weight[one.to_zone][0] += 1
    kept = set(sorted(weight, key=weight.__getitem__, reverse=True)[: MAX_ZONES - 1])
    others = [zone for zone in zones if zone.name not in kept]
    devices = [name for zone in others for name in zone.devices]
    networks, floating = ([name for zone in others for name in getattr(zone, key)] for key in ("networks", "floating"))
    rest = Zone(f"({len(others):,} other zones)", devices, sum(one.below_enforce for one in others), networks, floating)
    zones = [*(zone for zone in zones if zone.name in kept), rest]
    merged: dict[tuple[str, str], Conduit] = {}
    services: dict[tuple[str, str], dict[str, None]] = {}
    for one in conduits:
        source, target = (name if name in kept else rest.name for name in (one.from_zone, one.to_zone))
        services.setdefault((source, target), {}).update(dict.fromkeys(one.services))
        if not (known := merged.get((source, target))):
            merged[source, target] = replace(one, from_zone=source, to_zone=target)
            continue
        known.lines += one.lines
        known.loosened |= one.loosened
        known.traffic = total(uses) if (uses := [use for use in (known.traffic, one.traffic) if use]) else None
    place = {zone.name: at for at, zone in enumerate(zones)}
    return zones, [
        replace(one, services=list(services[ends]), lines=sorted(set(one.lines)))
        for ends, one in sorted(merged.items(), key=lambda item: place[item[0][0]])
    ]


def _chips(names: list[str], styles: dict[str, str], y: float, card_width: float) -> list[Chip]:
    chips, x, row = list[Chip](), 16.0, 1
    for at, name in enumerate(names):
        text = _fit(name, 190, 12)
        width = _width(text, 12) + 14
        last_row = row == _CHIP_ROWS and at < len(names) - 1
        if x + width > card_width - 10 - 84 * last_row:
            if row == _CHIP_ROWS:
                return [*chips, Chip(x, y, 76, f"+{len(names) - at:,} more", "more")]
            x, y, row = 16, y + _CHIP_PITCH, row + 1
        chips.append(Chip(x, y, width, text, styles[name]))
        x += width + 6
    return chips


def _label(words: list[str], room: float) -> str:
    for shown in range(min(len(words), 8), 0, -1):
        more = f" +{len(words) - shown}" * (shown < len(words))
        if _width(text := ", ".join(words[:shown]), 12) < room - 30:
            return text + more
    return _fit(words[0], room - 30, 12) + more


def _width(text: str, size: float) -> int:
    """A generous guess, since the reader's browser picks the font."""

    def ems(character: str) -> float:
        if unicodedata.east_asian_width(character) in "WF" or character in "mwMW@%<>=+#&~":
            return 1
        return 0.34 if character in "iljtfr.,:-/() " else 0.72 if character.isupper() else 0.6

    return round(size * sum(map(ems, text)))


def _fit(text: str, room: float, size: float) -> str:
    """Cuts from the middle, because names tend to differ at their ends."""
    shown = text = visible(text)
    keep = min(len(text), 100) // 2
    while _width(shown, size) > room and keep > 1:
        keep -= 1
        shown = f"{text[:keep]}…{text[-keep:]}"
    return shown
