"""The lines that would allow what a policy denies."""

import math
from collections.abc import Callable, Collection, Iterator

import yaml

from hopper.policy import PolicyError
from hopper.policy.brownfield.networks import read_block
from hopper.policy.document import Scalar
from hopper.policy.model import Host
from hopper.policy.rules import is_tunnel
from hopper.protocol import address_text, is_group
from hopper.util import prose
from hopper.why.question import Question
from hopper.why.sides import SOME_GATEWAY, Side

_MEMBERS, _DELEGATE = "ITS-MEMBERS", "ITS-DELEGATE"


def additions(question: Question, missing: Collection[tuple[str, str]]) -> dict[str, list[str]]:
    """By section. `missing` are the (sender, receiver) pairs that lack something."""
    found: dict[str, list[str]] = {}
    ends: list[str | list[str]] = []
    for at, side in enumerate((question.sender, question.receiver)):
        if side.stranger:
            section, entry = _entry_for(side, side.stranger)
            found.setdefault(section, []).append(f"{side.stranger.name}: {_line(entry)}")
        lacking = list(dict.fromkeys(pair[at] for pair in missing)) if side.is_prefix else [side.word]
        ends.append(lacking if len(lacking) > 1 else lacking[0])
    flow = {"from": ends[0], "to": ends[1], "services": [question.word]}
    unchecked = {"contents": "unchecked"} if any(map(is_tunnel, question.services)) else {}
    return found | {"flows": [f"- {_line(flow | unchecked)}"]}


def objections(try_out: Callable[[bytes], object], added: dict[str, list[str]]) -> list[str]:
    text = "".join(f"{section}:\n" + "".join(f"  {line}\n" for line in lines) for section, lines in added.items())
    if any(blank in text for blank in (_MEMBERS, _DELEGATE, SOME_GATEWAY)):
        return ["Fill in the names in capitals."]
    try:
        try_out(text.encode())
    except PolicyError as error:
        return [f"But 'hopper check' would then say: {note.message}." for note in error.notes[:3]]
    return []


def caveats(question: Question) -> Iterator[str]:
    """What the lines assume, and where they allow more than was asked."""
    for side in (question.sender, question.receiver):
        host = side.stranger or side.hosts[0]
        if side.stranger and host.via and SOME_GATEWAY not in host.via:
            yield f"The entry for {host.name} takes it to be behind {prose.names(host.via)}."
        elif side.stranger and not host.via and len(host.addresses[0]) != 6 and not is_group(host.addresses[0]):
            yield (
                f"The entry for {host.name} takes it to run HOPPER. If it cannot, give it a 'via' or "
                "'unmanaged: true', or put its prefix under networks."
            )
        elif host.is_network and side.remarks and not side.is_prefix:
            section = "hosts" if side.address else "networks"
            yield (
                f"The line allows it for all of {host.name}. For {side.place} alone, list that under {section} with "
                f"{_line(_place(host))}; it then has none of the flows of {host.name}."
            )


def _line(value: object) -> str:
    return yaml.safe_dump(value, default_flow_style=True, allow_unicode=True, sort_keys=False, width=math.inf).strip()


def _place(host: Host) -> dict[str, object]:
    given = {"via": host.via[0] if len(host.via) == 1 else list(host.via), "port": host.port}
    return {key: value for key, value in given.items() if value}


def _entry_for(side: Side, host: Host) -> tuple[str, dict[str, object]]:
    place = _place(host)
    if host.is_network:
        is_whole = not read_block(Scalar(0, side.place)) - host.blocks[0]
        written = [side.place] if is_whole else list(map(_prefix_text, host.blocks[0].prefixes()))
        return "networks", {"prefixes": written, **place}
    address = host.addresses[0]
    text = address_text(address)
    if address == b"\xff" * 4:
        return "multicast", {"broadcast": text, "members": [_MEMBERS]}
    if is_group(address):
        return "multicast", {"address": text, "members": [_MEMBERS]}
    return "hosts", {"mac": text, "via": _DELEGATE} if len(address) == 6 else {"addresses": [text], **place}


def _prefix_text(prefix: bytes) -> str:
    """With its length, since a bare address that ends in 0 is refused as a slip."""
    text = address_text(prefix)
    return text if "/" in text else f"{text}/{8 * len(prefix)}"
