"""Durations and moments, as people write them."""

import re
from datetime import date, datetime, time, timedelta

_UNITS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = r"([0-9]{1,9}(?:\.[0-9]+)?) *(w(?:eeks?)?|d(?:ays?)?|h(?:ours?)?|m(?:in|inutes?)?|s(?:ec|econds?)?) *"
_LONGEST = 3650 * _UNITS["d"]


def duration(text: str) -> float:
    """Seconds. Raises ValueError with advice."""
    text = text.strip().lower()
    parts = re.findall(_PART, text) if re.fullmatch(f"(?:{_PART}){{1,5}}", text) else []
    seconds = sum(float(number) * _UNITS[unit[0]] for number, unit in parts)
    if not 0 < seconds <= _LONGEST:
        raise ValueError("write a time of up to ten years with its unit, like 90s, 10m, 1h30m or 30d")
    return seconds


def moment(text: str) -> float:
    """Seconds since 1970. A date alone means the end of that day, and no zone means this machine's."""
    try:
        if len(text) <= len("2027-01-31"):
            return datetime.combine(date.fromisoformat(text) + timedelta(days=1), time()).timestamp()
        return datetime.fromisoformat(text.upper().replace(" UTC", "Z")).timestamp()
    except (ValueError, OverflowError):
        raise ValueError("write it like 2027-01-31, 2027-01-31 18:00 or 2027-01-31T18:00+01:00") from None


def describe_duration(seconds: float) -> str:
    """The two largest units."""
    left, parts = round(seconds), []
    for unit in "dhms":
        count, left = divmod(left, _UNITS[unit])
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts[:2]) or "0s"


def describe_moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")
