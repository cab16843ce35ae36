"""Reads a date however it is written, as long as it can mean only one day."""

import re
from contextlib import suppress
from datetime import date, datetime

from hopper.policy.problems import quote
from hopper.traffic.importing import ports
from hopper.traffic.importing.ports import Unclear
from hopper.util import times

_NEVER = ("", "never", "none", "permanent", "unlimited", "unbefristet")
_CLOCK = re.compile(r"(?:[ ,t]+|, *at +| at )([0-9]{1,2})(:[0-9]{2}(?::[0-9]{2})?) *(?:([ap])\.?m\.?)? *(.*)$")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+")
_MONTH_NAMES = """
    jan january januar, feb february februar, mar march mär märz mrz, apr april, may mai, jun june juni, jul july juli,
    aug august, sep sept september, oct october okt oktober, nov november, dec december dez dezember
"""
_MONTHS = {word: words[0] for words in map(str.split, _MONTH_NAMES.split(",")) for word in words}
_NUMBERED = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d")
_NAMED = ("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y")
_DOTTED = re.compile(r"[0-9]{1,2}\. ?[0-9]{1,2}\. ?([0-9]{2}){1,2}")


def expiry(cell: str, doubts: list[str]) -> str:
    """As a policy writes it, or empty for never."""
    if ports.tidy(cell) in _NEVER:
        return ""
    with suppress(ValueError):
        times.moment(cell)
        return cell
    text, clock = re.sub("[\u2010-\u2015]", "-", cell.lower().lstrip("'")), ""
    if found := _CLOCK.search(text):
        hour = int(found[1]) % 12 + 12 * (found[3] == "p") if found[3] else int(found[1])
        text, clock = text[: found.start()], f" {hour:02}{found[2]} {found[4].upper()}".rstrip()
    words = re.findall(r"[0-9]+|[^\W\d_]+", re.sub(r"(?<=[0-9])(st|nd|rd|th)\b( of)?", "", _WEEKDAY.sub("", text)))
    bare = " ".join(_MONTHS.get(word, word) for word in words)
    days = _days(bare, _NUMBERED + _NAMED)
    if len(days) > 1 and _DOTTED.fullmatch(text) and (usual := _days(bare, ("%d %m %Y", "%d %m %y"))):
        days = usual
        doubts.append(f"{quote(cell)} was read with the day first, as {days[0]}")
    if len(days) > 1:
        raise Unclear(f"it expires {quote(cell)}, which may be {' or '.join(map(str, days))}; write the one you mean")
    written = f"{days[0]}{re.sub(' (?=[-+Z])', '', clock)}" if days else ""
    try:
        times.moment(written)
    except ValueError as error:
        raise Unclear(f"it expires {quote(cell)}; {error}") from None
    return written


def _days(text: str, forms: tuple[str, ...]) -> list[date]:
    found = set()
    for form in forms:
        with suppress(ValueError):
            found.add(datetime.strptime(text, form).date())
    return sorted(found)
