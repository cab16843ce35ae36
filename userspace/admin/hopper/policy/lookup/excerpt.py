"""A small policy that says of a few hosts what the whole one does. The usual loader reads it, from the index."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from typing import Any

from hopper.policy import values
from hopper.policy.document import Mapping, Node, Scalar, Sequence, tree
from hopper.policy.files import sections
from hopper.policy.files.sections import Sections
from hopper.policy.loader import of_sections
from hopper.policy.lookup import index
from hopper.policy.lookup.index import Name
from hopper.policy.model import Policy
from hopper.policy.places import Places
from hopper.policy.problems import Log, PolicyError

# An item's line, its value, and when it expires.
Item = tuple[int, dict[str, Any], float | None]


class Index:
    """`read` gives the documents that hopper.policy.lookup.index has built."""

    def __init__(self, read: Callable[[str], bytes]) -> None:
        self._read = cache(lambda name: index.decode(read(name)))
        self.head = self._read(index.HEAD)

    def is_of(self, digest: bytes) -> bool:
        return (self.head["format"], self.head["digest"]) == (index.FORMAT_VERSION, digest.hex())

    def find(self, word: str) -> Name | None:
        found = self._read(index.document_of(word, self.head["names"])).get(word)
        return Name(*found) if found else None

    def words(self) -> list[str]:
        return [word for number in range(self.head["names"]) for word in self._read(f"names/{number}")]

    def meant(self, word: str) -> set[str]:
        """The hosts and networks that a name stands for. A multicast group stands for itself and its members."""
        name = self.find(word)
        return {*name.members, *[word] * bool(name.section)} if name else set()

    def node_addresses(self) -> dict[str, list[bytes]]:
        return {node: list(map(bytes.fromhex, own)) for node, own in self.head["node_addresses"].items()}

    def between(self, these: Iterable[str], those: Iterable[str]) -> Iterator[tuple[bool, Item]]:
        """The items that lead from one to the other, either way, in order. The first value is true of a flow."""
        (sends, receives), (returns, gets) = self._mentions(these), self._mentions(those)
        for number in sorted(sends & gets | returns & receives):
            document, at = divmod(number, index.ITEMS_IN_A_DOCUMENT)
            yield number < self.head["flows"], self._read(f"items/{document}")[at]

    def _mentions(self, hosts: Iterable[str]) -> tuple[set[int], set[int]]:
        own = list(filter(None, map(self.find, hosts)))
        own += filter(None, map(self.find, {label for name in own for label in name.labels}))
        return {at for name in own for at in name.sends}, {at for name in own for at in name.receives}


class Excerpt:
    """It has all flows between `these` and `those`. Of the `others`, and what else it needs, it has only the hosts."""

    def __init__(
        self, source: Index, file: str, these: Collection[str], those: Collection[str], others: Iterable[str] = ()
    ) -> None:
        self._index, self._places = source, Places(file, source.head["included"])
        self._names = self._with_what_they_need({*these, *those, *others, *source.head["always"]})
        self._present = {word for own, name in self._names.items() for word in (own, *name.labels)}
        items = list(source.between(these, those))
        self._flows, self._tests = ([item for is_flow, item in items if is_flow == kind] for kind in (True, False))

    @property
    def flows(self) -> list[Any]:
        """As they are written, in the order of the rules."""
        return [value for _, value, _ in self._flows]

    def policy(self, now: float = -math.inf) -> Policy:
        """It has no source and no legacy rules, and its networks are cut only around its own hosts."""
        log = Log(self._places.file, self._places, lenient=True)
        found = of_sections(b"", self._sections(self._flows, self._tests), now, log, is_new=False)
        return replace(found, node_addresses=self._index.node_addresses())

    def try_out(self, additions: bytes, policy: Policy) -> None:
        """Raises what the whole policy would with these sections added. `policy` is this excerpt's."""
        tests = [test for test, read in zip(self._tests, policy.denials, strict=True) if read.has_pairs]
        log = Log(self._places.file, self._places)
        with log:
            of_sections(b"", sections.add(self._sections([], tests), additions, log), 0, log, is_new=True)
        if log.errors:
            raise PolicyError(log.errors)

    def _with_what_they_need(self, wanted: set[str]) -> dict[str, Name]:
        """Their delegates, halves and multicast groups, the forwarders, and the controller's host."""
        found: dict[str, Name] = {}
        self._nodes = set[str]()
        pending = [*wanted, *(name for name, _, _ in self._index.head["entries"]["forwarders"])]
        pending += self._index.head["controller"]
        while pending:
            if (word := pending.pop()) not in self._nodes:
                self._nodes.add(word)
                if (name := self._index.find(word)) and name.section:
                    found[word] = name
                    needed = (value for key, value in name.value.items() if _key(key) in ("via", "shared_by"))
                    pending += [*name.labels, *_words(list(needed))]
        return found

    def _sections(self, flows: list[Item], tests: list[Item]) -> Sections:
        head, found = self._index.head, {section: list[tuple[Scalar, Node]]() for section in sections.NAMED}
        for word, name in sorted(self._names.items(), key=lambda entry: entry[1].line):
            value = self._narrowed(name.value) if name.section == "multicast" else name.value
            found[name.section].append((Scalar(name.line, word), tree(value, name.line)))
        for section, entries in head["entries"].items():
            wanted = {"delegates": self._nodes, "zones": self._present}.get(section)
            some = (entry for entry in entries if wanted is None or entry[0] in wanted)
            found[section] = [(Scalar(line, word), tree(value, line)) for word, line, value in some]
        top: Sections = {key: tree(value, line) for key, (line, value) in head["settings"].items()}
        for section, items in (("flows", flows), ("tests", tests)):
            top[section] = Sequence(1, [tree(self._narrowed(value, expires), line) for line, value, expires in items])
        return top | {section: Mapping(1, entries) for section, entries in found.items()}

    def _narrowed(self, fields: dict[str, Any], expires: float | None = None) -> dict[str, Any]:
        """With only the names that the excerpt has, and with the time as it was read in the zone of that machine."""

        def narrowed(key: str, value: Any) -> Any:
            if key in ("from", "to", "member"):
                return [word for word in _words(value) if word in self._present]
            if key == "expire" and expires is not None:
                return datetime.fromtimestamp(expires, UTC).isoformat()
            return value

        return {key: narrowed(_key(key), value) for key, value in fields.items()}


@cache
def _key(written: str) -> str:
    return values.fold(written).replace("-", "_").removesuffix("s")


def _words(value: Any) -> list[str]:
    return [value] if isinstance(value, str) else [word for item in value for word in _words(item)]
