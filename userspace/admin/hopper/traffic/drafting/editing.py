"""Adds entries to the sections of a YAML text, and leaves every other byte as it is."""

import difflib
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

from hopper.policy import values
from hopper.util.errors import HopperError

_LISTS = ("flows", "legacy")
_PLAIN = re.compile(r"[^\W\d][\w./-]*|\d+(\.\d+){3}(/\d+)?")
_TYPED = (*values.TRUE, *values.FALSE, "null")


class Entry(NamedTuple):
    """`text` is one line, without a list's dash."""

    text: str
    comments: Sequence[str] = ()


@dataclass
class _Value:
    """Where a value lies. `first` is the start of its first item, and `last` the end of its last."""

    opening: Any
    first: Any
    last: int
    end: int
    key_end: int = 0


def one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() or c in "\u200c\u200d" else " " for c in text).split())


def scalar(text: str) -> str:
    return text if _PLAIN.fullmatch(text) and text.lower() not in _TYPED else json.dumps(text, ensure_ascii=False)


def listed(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(scalar, texts))}]"


class Editor:
    def __init__(self, text: str, file: str) -> None:
        self._mark = "\ufeff" * text.startswith("\ufeff")
        self._text, self._file = text.removeprefix("\ufeff"), file
        self._newline = next((end for end in ("\r\n", "\n", "\r") if end in text), "\n")
        self._sections: dict[str, _Value] = {}
        # The policy's reader forgives these, and blanking them moves nothing.
        tame = re.sub(r"(?m)^```.*|[\xa0\t\x1a\ufeff]", lambda found: " " * len(found[0]), self._text)
        try:
            events = yaml.parse(tame, yaml.BaseLoader)
            opening = next(event for event in events if isinstance(event, yaml.MappingStartEvent))
            self._root = self._measure(opening, events, top=True)
        except yaml.YAMLError:
            raise HopperError(f"{file}: cannot add to YAML of this form; save it as plain UTF-8 text") from None

    def _measure(self, opening: Any, events: Iterator[Any], top: bool = False) -> _Value:
        value = _Value(opening, None, opening.end_mark.index, opening.end_mark.index)
        if not isinstance(opening, yaml.CollectionStartEvent):
            return value
        key = None
        while not isinstance(event := next(events), yaml.CollectionEndEvent):
            child = self._measure(event, events)
            value.first, value.last = value.first or event.start_mark, child.end
            if top and key:
                child.key_end = self._text.index(":", key.end) + 1
                self._sections[values.fold(getattr(key.opening, "value", "")).strip().removesuffix("s")] = child
            key = None if key else child
        value.end = event.end_mark.index if event.end_mark and opening.flow_style else value.last
        return value

    def adding(self, sections: Mapping[str, Sequence[Entry]]) -> str:
        edits, absent = [], []
        for name, entries in sections.items():
            if entries and (value := self._sections.get(name.removesuffix("s"))):
                edits.append(self._extend(name, value, entries))
            elif entries:
                absent.append(name)
        root, margin = self._root, " " * self._root.first.column
        for name in absent:
            if root.opening.flow_style:
                edits.append((root.last, root.last, f",\n{margin}{name}: {self._bracketed(name, sections[name])}"))
            else:
                at = self._line_end(root.last)
                edits.append((at, at, f"\n{margin}{name}:{_block(name, sections[name], margin + '  ')}"))
        text = self._text
        for start, end, new in sorted(edits, key=lambda edit: edit[0])[::-1]:
            text = text[:start] + new.replace("\n", self._newline) + text[end:]
        return self._mark + text

    def _extend(self, name: str, value: _Value, entries: Sequence[Entry]) -> tuple[int, int, str]:
        """The span to replace, and with what."""
        opening, margin = value.opening, " " * (self._root.first.column + 2)
        old = self._text[opening.start_mark.index : value.end]
        fits = isinstance(opening, yaml.SequenceStartEvent if name in _LISTS else yaml.MappingStartEvent)
        if re.fullmatch(r"|~|null|Null|NULL|\[\s*\]|\{\s*\}", old):
            if self._root.opening.flow_style:
                return value.key_end, value.end, f" {self._bracketed(name, entries)}"
            at = self._line_end(value.end)
            before = self._text[value.key_end : opening.start_mark.index].rstrip()
            return value.key_end, at, before + self._text[value.end : at] + _block(name, entries, margin)
        if fits and opening.flow_style:
            return value.last, value.last, "," * bool(value.first) + _inline(name, entries, margin)
        if fits:
            dashes = re.finditer(r"(?m)(?:^|\r)( *)-\s", self._text[value.key_end : value.first.index + 1])
            column = len(next(dashes)[1]) if name in _LISTS else value.first.column
            at = self._line_end(value.last)
            return at, at, _block(name, entries, " " * column)
        if "\n" in old or (value.first and not opening.flow_style):
            line = opening.start_mark.line + 1
            raise HopperError(f"{self._file}:{line}: cannot add to {name}; start its one entry with a dash")
        merged = f"[{old},{_inline(name, entries, margin)}]"
        return opening.start_mark.index, value.end, merged if name in _LISTS else f"{{<<: {merged[1:-1]}}}"

    def _bracketed(self, name: str, entries: Sequence[Entry]) -> str:
        inside = _inline(name, entries, " " * (self._root.first.column + 2)).lstrip(" ")
        return f"[{inside}]" if name in _LISTS else f"{{{inside}}}"

    def _line_end(self, at: int) -> int:
        # A block scalar ends behind its line break.
        at = len(self._text[:at].rstrip())
        return at + len(re.split("[\r\n]", self._text[at:], maxsplit=1)[0])


def _lines(entry: Entry, margin: str, dash: str = "") -> str:
    return "".join(f"\n{margin}# {one_line(comment)}" for comment in entry.comments) + f"\n{margin}{dash}{entry.text}"


def _block(name: str, entries: Sequence[Entry], margin: str) -> str:
    return "".join(_lines(entry, margin, "- " * (name in _LISTS)) for entry in entries)


def _inline(name: str, entries: Sequence[Entry], margin: str) -> str:
    short = name in ("legacy", "services")
    return ",".join(f" {one.text}" if short and not one.comments else _lines(one, margin) for one in entries)


def diff(old: str, new: str, file: str) -> str:
    """As `diff -u` would print it."""
    sides = [re.findall(r"[^\n]*\n|[^\n]+", text) for text in (old, new)]
    # Only a tab tells patch where a name with spaces ends.
    name = f"{file}\t" if " " in file else file
    lines = difflib.unified_diff(sides[0], sides[1], name, name)
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
