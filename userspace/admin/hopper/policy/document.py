"""From a file's bytes to a tree of text, each value with its line.

No scalar gets a type here. The schema decides, so `no` can be a name and `02:00:00:00:02:21` is never a number.
"""

import re
import sys
import unicodedata
from dataclasses import dataclass
from typing import Any

import yaml

from hopper.policy.problems import Limit, Log, Problem, quote
from hopper.util.text import decode

MAX_DEPTH = 32
VALUES = Limit(2_000_000, "values, with those that aliases repeat", "use groups and named services")
# Longer text counts as several values.
_VALUE_SIZE = 64

_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufffe\uffff]")
_CODE_FENCE = re.compile(r"(\s*)```\w* *(\n.*\n)```\s*", re.DOTALL)
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


@dataclass(slots=True)
class Scalar:
    line: int
    text: str


@dataclass(slots=True)
class Sequence:
    line: int
    items: "list[Node]"


@dataclass(slots=True)
class Mapping:
    line: int
    entries: "list[tuple[Scalar, Node]]"


Node = Scalar | Sequence | Mapping


def parse(data: bytes, log: Log, start: int = 0) -> Node | None:
    """The file's one document, unless it is empty. `start` is added to the number of each line."""
    text = _text_of(data, log, start)
    try:
        documents = _Composer(text, log, start).documents()
    except yaml.MarkedYAMLError as error:
        raise _syntax_problem(error, text, start) from None
    documents = [node for node in documents if not isinstance(node, Scalar) or node.text]
    if len(documents) > 1:
        raise Problem(documents[1].line, "a second YAML document starts here; remove the '---' before it")
    return documents[0] if documents else None


def plain(node: Node) -> Any:
    """As strings, lists and dictionaries, without the lines."""
    if isinstance(node, Scalar):
        return node.text
    if isinstance(node, Sequence):
        return list(map(plain, node.items))
    return {key.text: plain(value) for key, value in node.entries}


def tree(value: Any, line: int) -> Node:
    """The reverse of `plain`, with all on one line."""
    if isinstance(value, str):
        return Scalar(line, value)
    if isinstance(value, list):
        return Sequence(line, [tree(item, line) for item in value])
    return Mapping(line, [(Scalar(line, key), tree(item, line)) for key, item in value.items()])


def _text_of(data: bytes, log: Log, start: int) -> str:
    if (text := decode(data, lambda line, message: log.warn(start + line, message))) is None:
        raise Problem(start + 1, "this is not text; save the file as UTF-8 text")
    # Editors and pasting leave these behind: no-break spaces, and a code fence.
    text = re.sub("\r+\n|\r", "\n", text.replace("\xa0", " "))
    if fenced := _CODE_FENCE.fullmatch(text):
        text = fenced[1] + fenced[2]
    if match := _UNPRINTABLE.search(text):
        line = start + text.count("\n", 0, match.start()) + 1
        raise Problem(line, f"control character {match[0]!r}; remove it, and save the file as UTF-8 text")
    return re.sub(r"(?m)^[ \t]+(?=#|$)", "", text) if "\t" in text else text


def _syntax_problem(error: yaml.MarkedYAMLError, text: str, start: int) -> Problem:
    lines = text.rstrip("\n").split("\n")
    mark, context = error.problem_mark, error.context or ""
    if error.context_mark and ("simple key" in context or "quoted" in context):
        mark = error.context_mark
    index = min(mark.line if mark else 0, len(lines) - 1)
    if re.match(r" *\t", lines[index]):
        advice = "indent with spaces, not tabs"
    elif "flow" in context and error.context_mark:
        advice = f"check the brackets and commas from line {min(error.context_mark.line, index) + 1} on"
    else:
        advice = (
            "check the indentation and the space after each ':', and quote text that holds ': ' or starts with a sign"
        )
    return Problem(start + index + 1, f"invalid YAML at {quote(lines[index].strip())}: {error.problem}; {advice}")


class _Composer:
    """Builds the tree from parser events, in a fraction of the memory that PyYAML's own nodes take."""

    def __init__(self, text: str, log: Log, start: int) -> None:
        self._next_event = _LOADER(text).get_event
        self._log, self._first_line = log, start + 1
        self._anchors: dict[str, tuple[Node, int]] = {}
        self._values, self._line = log.values, 0

    def documents(self) -> list[Node]:
        found = []
        while not isinstance(event := self._next_event(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent):
                found.append(self._node(event, 0))
        self._log.values = self._values
        return found

    def _node(self, event: Any, depth: int) -> Node:
        # The values of one line share one number, which is a fifth of a large tree.
        if (line := event.start_mark.line + self._first_line) != self._line:
            self._line = line
        line = self._line
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), line)
        if event.tag and not event.tag.startswith("tag:yaml.org,2002:"):
            self._log.error(line, f"{quote(event.tag)} is a YAML tag, and a policy has none; remove it or quote it")
        before = self._values
        self._add(line, 1 + len(getattr(event, "value", "")) // _VALUE_SIZE)
        node: Node
        if isinstance(event, yaml.ScalarEvent):
            node = Scalar(line, sys.intern(unicodedata.normalize("NFC", event.value).strip()))
        elif depth == MAX_DEPTH:
            raise Problem(line, f"nested more than {MAX_DEPTH} deep; check the brackets")
        else:
            children = []
            while not isinstance(child := self._next_event(), yaml.CollectionEndEvent):
                children.append(self._node(child, depth + 1))
            is_list = isinstance(event, yaml.SequenceStartEvent)
            node = Sequence(line, children) if is_list else self._mapping(line, children)
        if event.anchor:
            self._anchors[event.anchor] = node, self._values - before
        return node

    def _alias(self, name: str, line: int) -> Node:
        if name not in self._anchors:
            raise Problem(line, f"unknown alias {quote('*' + name)}; mark a value above with '&{name}'")
        node, size = self._anchors[name]
        self._add(line, size)
        return node

    def _add(self, line: int, values: int) -> None:
        self._values += values
        if self._values > VALUES.most:
            self._log.count(line, self._values, VALUES)

    def _mapping(self, line: int, children: list[Node]) -> Mapping:
        entries: dict[str, tuple[Scalar, Node]] = {}
        merged: list[Node] = []
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key, Scalar):
                self._log.error(key.line, "a list or mapping stands where a key belongs; check the brackets")
            elif key.text == "<<":
                merged += value.items if isinstance(value, Sequence) else [value]
            elif key.text in entries:
                first = self._log.places.of(entries[key.text][0].line).line
                self._log.error(key.line, f"{quote(key.text)} is repeated from line {first}; rename or remove one")
            else:
                entries[key.text] = key, value
        for source in merged:
            if not isinstance(source, Mapping):
                raise Problem(line, "'<<' merges mappings only; give it an alias of one, as in '<<: *defaults'")
            for entry in source.entries:
                entries.setdefault(entry[0].text, entry)
        return Mapping(line, list(entries.values()))
