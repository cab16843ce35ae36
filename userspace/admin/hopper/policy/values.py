"""Reads the tree's nodes as the types that the schema expects."""

import re
import unicodedata
from collections.abc import Callable, Collection

from hopper.bundle import MAX_NAME_BYTES
from hopper.policy.document import Mapping, Node, Scalar, Sequence
from hopper.policy.problems import Log, Problem, quote
from hopper.util.errors import closest, suggest

TRUE = ("true", "yes", "on")
FALSE = ("false", "no", "off")

_NULLS = ("", "~", "null", "Null", "NULL")
_JOINERS = "\u200c\u200d"  # Invisible, but part of ordinary spelling in Persian and in Indic scripts.


def is_null(node: Node) -> bool:
    return isinstance(node, Scalar) and node.text in _NULLS


def _found(node: Node) -> str:
    if isinstance(node, Scalar):
        return quote(node.text) if node.text else "empty"
    return "a list" if isinstance(node, Sequence) else "a mapping"


def text(node: Node, what: str) -> str:
    if isinstance(node, Sequence) and len(node.items) == 1:
        node = node.items[0]
    if not isinstance(node, Scalar) or not node.text:
        raise Problem(node.line, f"{what} is {_found(node)}; give it a single value")
    return node.text


def fold(value: str) -> str:
    """A keyword, number or address without regard to letter case or to full-width forms."""
    return unicodedata.normalize("NFKC", value).casefold()


def name(node: Node, what: str) -> str:
    value = text(node, what)
    if len(value.encode()) > MAX_NAME_BYTES:
        raise Problem(node.line, f"{what} {quote(value)} is too long; use at most {MAX_NAME_BYTES} bytes")
    if any(unicodedata.category(c) in ("Cc", "Cf", "Zl", "Zp") and c not in _JOINERS for c in value):
        raise Problem(node.line, f"{what} {quote(value)} holds an invisible character; type it again")
    return value


def remark(node: Node, what: str) -> str:
    """Free text, on one line."""
    if not isinstance(node, Scalar):
        raise Problem(node.line, f"{what} is not plain text; put it in quotes")
    value = " ".join(node.text.split())
    if not value.isprintable() and any(unicodedata.category(c) in ("Cc", "Cs") for c in value):
        raise Problem(node.line, f"{what} {quote(value)} holds a control character; type it again")
    return value


def choice(node: Node, what: str, options: Collection[str]) -> str:
    value = text(node, what)
    word = fold(value).replace("_", "-")
    if word not in options:
        raise Problem(node.line, f"unknown {what} {quote(value)}; {suggest(word, options)}")
    return word


def flag(node: Node, what: str) -> bool:
    return choice(node, what, (*TRUE, *FALSE)) in TRUE


def integer(node: Node, what: str, low: int, high: int) -> int:
    value = text(node, what)
    # Not "1.000": that is a thousand in half the world.
    match = re.fullmatch(r"\+?([0-9]{1,12})(\.00?)?", fold(value))
    if not match or not low <= int(match[1]) <= high:
        raise Problem(node.line, f"{what} is {quote(value)}; use a whole number from {low} to {high}")
    return int(match[1])


def time(node: Node, what: str, read: Callable[[str], float]) -> float:
    """With one of the readers in hopper.util.times."""
    value = text(node, what)
    try:
        return read(value)
    except ValueError as error:
        raise Problem(node.line, f"{what} is {quote(value)}; {error}") from None


def items(node: Node | None) -> list[Node]:
    """A list's items. One value stands for a list of one, and nothing for an empty list."""
    if isinstance(node, Sequence):
        return node.items
    return [] if node is None or is_null(node) else [node]


def words(node: Node | None) -> list[Node]:
    """Like `items` for a list of plain values, where an alias can bring in a list within the list."""
    found: list[Node] = []
    pending = items(node)[::-1]
    while pending:
        item = pending.pop()
        if isinstance(item, Sequence):
            pending += reversed(item.items)
        else:
            found.append(item)
    return found


def entries(node: Node | None, what: str, example: str) -> list[tuple[Scalar, Node]]:
    """The keys and values of a mapping, which may be left empty."""
    if isinstance(node, Mapping):
        return node.entries
    if node is not None and items(node):
        raise Problem(node.line, f"{what} is {_found(node)}, not a mapping; write it like {example}")
    return []


def fields(
    node: Node | None,
    log: Log,
    what: str,
    example: str,
    known: Collection[str],
    *,
    required: Collection[str] = (),
    kept: Collection[str] = (),
) -> dict[str, Node]:
    """A mapping with fixed keys, in any letter case, and in the singular too.

    Empty values are left out, unless they are `required` or `kept`.
    """
    found: dict[str, Node] = {}
    misspelt = set()
    for key, value in entries(node, what, example):
        word = key.text if key.text in known else fold(key.text).replace("-", "_")
        if word not in known:
            word = next((plural for plural in (word + "s", word + "es") if plural in known), word)
        if word not in known:
            misspelt.add(closest(word.partition(":")[0], known))
            log.error(key.line, f"unknown key {quote(key.text)} in {what}; {_key_advice(word, value, known)}")
        elif word in found:
            log.error(key.line, f"{quote(key.text)} repeats {word!r} in {what}; remove one")
        else:
            found[word] = value
    for word in required:
        if node is not None and word not in found and word not in misspelt:
            log.error(node.line, f"{what} has no {word!r}; write it like {example}")
    return {word: value for word, value in found.items() if not is_null(value) or word in required or word in kept}


def _key_advice(word: str, value: Node, known: Collection[str]) -> str:
    if ":" in word:
        return "put a space after the ':'"
    if is_null(value) and not closest(word, known):
        return "if it belongs to the value before the comma, put that value in [brackets] or quotes"
    return suggest(word, known)
