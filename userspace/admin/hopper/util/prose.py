"""Counts, lists and tables for people to read."""

from collections.abc import Collection, Iterator, Sequence


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}{'es' if noun.endswith('ss') else 's'}"


def names(listed: Collection[str], most: int = 20) -> str:
    return ", ".join(sorted(listed)[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Flush left, for text."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        yield "   ".join(map(str.ljust, row, widths)).rstrip()
