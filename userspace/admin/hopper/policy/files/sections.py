"""The sections of a policy, gathered from its files."""

from hopper.policy import document, values
from hopper.policy.document import Mapping, Node, Scalar, Sequence
from hopper.policy.files import sources
from hopper.policy.places import PROPOSED
from hopper.policy.problems import Log, Problem, quote

# The one with no name is empty, and has the line on which the policy starts.
Sections = dict[str, Node]

# What several files can add to: entries by name, and lists.
OF_JOINING = ("joining", "greeters", "authorities")
NAMED: tuple[str, ...] = ("hosts", "networks", "services", "forwarders", "delegates", "multicast", "links", "zones")
NAMED += ("relays", *OF_JOINING)
LISTED = ("flows", "tests", "legacy")

_EXAMPLE = "{version: 1, domain: plant, hosts: {...}, flows: [...]}"
_SETTINGS = ("stage", "mtu", "crypto", "distribution", "controller")
_KEYS = ("version", "domain", *NAMED, *LISTED, *_SETTINGS, "include")


def of_source(source: bytes, log: Log) -> Sections:
    main, *others = sources.unpack(source)
    top = of_main(main.data, log)
    if not others and values.items(top.get("include")):
        raise Problem(top["include"].line, "this text comes without the files that it includes; give its path")
    return merge(top, [of_included(one, top, log) for one in others], log)


def of_main(data: bytes, log: Log) -> Sections:
    if (root := document.parse(data, log)) is None:
        raise Problem(1, "the policy is empty; it needs version, domain, hosts and flows")
    keys = [values.fold(key.text) for key, _ in root.entries] if isinstance(root, Mapping) else []
    empty = Mapping(root.line, [])
    # With includes, the hosts and flows may all be elsewhere.
    if "include" in keys or "includes" in keys:
        top = _fields(root, log, "the policy", ("version", "domain"))
        return {"": empty, "hosts": empty, "include": Sequence(root.line, []), **top}
    return {"": empty, **_fields(root, log, "the policy", ("version", "domain", "hosts", "flows"))}


def of_included(file: sources.File, main: Sections, log: Log) -> Sections:
    start = log.places.add(file.name)
    if (root := document.parse(file.data, log, start)) is None:
        # One with a comment is meant to be empty. One with nothing is more likely what a failed copy has left.
        if b"#" not in file.data:
            raise Problem(start + 1, "this file is empty; restore it, remove it, or write a comment into it")
        log.warn(start + 1, "this file has only comments, and adds nothing to the policy")
        return {}
    found = _fields(root, log, "an included file", ())
    for key in found.keys() & _SETTINGS:
        advice = "give each host its 'stage', or their zone one under 'zones'" if key == "stage" else "move it there"
        log.error(found[key].line, f"{key!r} holds for the whole domain, so only the main file can have it; {advice}")
    if "domain" in found and "domain" in main:
        own, meant = (values.text(one["domain"], "domain") for one in (found, main))
        if own != meant:
            log.error(found["domain"].line, f"this file is for domain {quote(own)}, not {quote(meant)}; leave it out")
    return found


def _fields(root: Node, log: Log, what: str, required: tuple[str, ...]) -> Sections:
    if isinstance(root, Mapping):
        # A key that starts with "x-" is a place to keep anchors.
        root.entries = [entry for entry in root.entries if not entry[0].text.startswith("x-")]
    top = values.fields(root, log, what, _EXAMPLE, _KEYS, required=required)
    if "version" in top and (version := values.text(top["version"], "version")) not in ("1", "1.0"):
        raise Problem(top["version"].line, f"unknown version {quote(version)}; use 'version: 1', or a newer hopper")
    return top


def add(top: Sections, additions: bytes, log: Log) -> Sections:
    root = document.parse(additions, log, PROPOSED) if additions else None
    return merge(top, [{key.text: value for key, value in values.entries(root, "", "")}], log)


def merge(main: Sections, others: list[Sections], log: Log) -> Sections:
    top = dict(main)
    for key in {key: None for other in others for key in other if key in NAMED + LISTED}:
        parts = [one[key] for one in (main, *others) if key in one]
        if key in LISTED:
            top[key] = Sequence(parts[0].line, [item for part in parts for item in values.items(part)])
        else:
            top[key] = Mapping(parts[0].line, _entries(key, parts, log))
    return top


def _entries(section: str, parts: list[Node], log: Log) -> list[tuple[Scalar, Node]]:
    found: dict[str, tuple[Scalar, Node]] = {}
    for part in parts:
        with log:
            for key, value in values.entries(part, section, "{name: ...}"):
                if (first := found.setdefault(key.text, (key, value))[0]) is not key:
                    place = log.places.refer(first.line)
                    log.error(key.line, f"{quote(key.text)} is repeated from {place}; rename or remove one")
    return list(found.values())
