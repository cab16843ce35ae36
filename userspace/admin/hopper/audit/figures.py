"""Traffic in few words."""

from hopper.state.flows import Use
from hopper.util.prose import plural

_UNITS = {"day": 86400, "hour": 3600, "minute": 60}


def rounded(value: float, unit: str = "") -> str:
    """To three digits, like `12.3 kB`, or `12.3k` with no unit."""
    for prefix in ("", "k", "M", "G", "T", "P", "E"):  # noqa: B007
        if value < 999.5:
            break
        value /= 1000
    digits = "<0.01" if 0 < value < 0.01 else f"{round(value, 2):.3g}"
    return f"{digits} {prefix}{unit}" if unit else digits + prefix


def span(seconds: float) -> str:
    """In its largest unit of which it has two, and never rounded up."""
    unit = next((unit for unit, size in _UNITS.items() if seconds >= 2 * size), "second")
    return plural(int(seconds // _UNITS.get(unit, 1)), unit)


def is_idle(use: Use | None) -> bool:
    """Whether it was watched, and no packet has been counted."""
    return bool(use and not use.packets and not use.unknown)


def brief(use: Use | None) -> str:
    if not use:
        return ""
    if use.bytes_per_second:
        return f"{rounded(use.bytes_per_second, 'B')}/s"
    if use.packets:
        return f"{rounded(use.bytes, 'B')} in all"
    return "not counted" if use.unknown else f"none in {span(use.idle_seconds or 0)}"
