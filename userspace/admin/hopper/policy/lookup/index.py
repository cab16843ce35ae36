"""A policy's hosts, flows and tests in small documents, from which `excerpt` reads what concerns a few hosts.

`head` has the other sections. Each name is in one of the `names/N`, with the numbers of the items that mention it, and
the `items/N` have the flows and then the tests that deny, in order.
"""

import json
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any, NamedTuple

from hopper.policy import values
from hopper.policy.document import plain
from hopper.policy.expectations import Expectation
from hopper.policy.files.sections import Sections
from hopper.policy.model import Group, Host, Rule

FORMAT_VERSION = 1
HEAD = "head"
ITEMS_IN_A_DOCUMENT = 500
# The sections whose entries stand in flows, and those that the head has whole.
OF_NAMES = ("hosts", "networks", "multicast")
IN_HEAD = ("services", "forwarders", "delegates", "links", "relays", "zones")

_SETTINGS = ("version", "domain", "stage", "mtu", "crypto", "distribution", "controller")
_NAMES_IN_A_DOCUMENT = 400


class Name(NamedTuple):
    """`labels` are the zone and the groups of both kinds that it is in. Those have `members`."""

    section: str
    line: int
    value: Any
    labels: list[str]
    members: list[str]
    sends: list[int]
    receives: list[int]


def document_of(name: str, count: int) -> str:
    return f"names/{zlib.crc32(name.encode(errors='replace')) % count}"


def encode(value: object) -> bytes:
    """Parts of the tree become plain only here, so that they never all are at once."""
    return zlib.compress(json.dumps(value, separators=(",", ":"), check_circular=False, default=plain).encode(), 1)


def decode(data: bytes) -> Any:
    return json.loads(zlib.decompress(data))


def build(
    source: bytes,
    top: Sections,
    hosts: dict[str, Host],
    groups: Iterable[Group],
    rules: list[Rule],
    tests: list[Expectation],
    **more: object,
) -> dict[str, bytes]:
    """From valid sections, and what was read from them. `more` goes into the head."""
    denials = [(node, one) for node, one in zip(values.items(top.get("tests")), tests, strict=True) if one.denies]
    items = [*zip(values.items(top.get("flows")), (rule.expires for rule in rules), strict=True)]
    items += [(node, None) for node, _ in denials]
    found = {}
    for number, start in enumerate(range(0, len(items), ITEMS_IN_A_DOCUMENT)):
        some = items[start : start + ITEMS_IN_A_DOCUMENT]
        found[f"items/{number}"] = encode([(node.line, node, expires) for node, expires in some])

    ends = [(rule.sender_words, rule.receiver_words) for rule in rules] + [one.words for _, one in denials]
    count = len(hosts) // _NAMES_IN_A_DOCUMENT + 1
    names: dict[str, dict[str, Name]] = {f"names/{number}": {} for number in range(count)}
    for word, name in _names(top, hosts, groups, ends):
        names[document_of(word, count)][word] = name
    head = {
        "format": FORMAT_VERSION,
        "digest": sha256(source).hexdigest(),
        "names": count,
        "flows": len(rules),
        "always": [name for name, host in hosts.items() if host.is_network or host.shared_by],
        "settings": {key: (top[key].line, plain(top[key])) for key in _SETTINGS if key in top},
        "entries": {
            section: [(key.text, key.line, plain(value)) for key, value in values.entries(top.get(section), "", "")]
            for section in IN_HEAD
        },
    }
    return found | {document: encode(own) for document, own in names.items()} | {HEAD: encode(head | more)}


def _names(
    top: Sections, hosts: dict[str, Host], groups: Iterable[Group], ends: list[tuple[tuple[str, ...], tuple[str, ...]]]
) -> Iterator[tuple[str, Name]]:
    sends, receives = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)
    for number, (senders, receivers) in enumerate(ends):
        for word in senders:
            sends[word].append(number)
        for word in receivers:
            receives[word].append(number)
    members, labels = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    memberships = [(one, host.name) for host in hosts.values() for one in filter(None, (host.zone, *host.groups))]
    for label, member in [*memberships, *((group.name, member) for group in groups for member in group.members)]:
        members[label].append(member)
        labels[member].append(label)

    def name(word: str, section: str = "", line: int = 0, value: object = None) -> tuple[str, Name]:
        lists = labels.get(word, []), members.pop(word, []), sends.get(word, []), receives.get(word, [])
        return word, Name(section, line, value, *lists)

    for section in OF_NAMES:
        for key, value in values.entries(top.get(section), "", ""):
            yield name(key.text, section, key.line, value)
    yield from map(name, list(members))
