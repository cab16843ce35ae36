"""A valid policy's own words. The model has resolved them, and a reader knows `plcs` better than its 200 members."""

from typing import NamedTuple

from hopper.policy import Policy, document, values
from hopper.policy.document import Mapping, Node
from hopper.policy.ethernet import ether_type
from hopper.policy.problems import Log
from hopper.policy.services import Service


class Words(NamedTuple):
    senders: list[str]
    receivers: list[str]
    services: dict[str, tuple[Service, ...]]


class Wording:
    """`flows` is in the order of the policy's rules."""

    def __init__(self, policy: Policy) -> None:
        top = _fields(document.parse(policy.source, Log(policy.file)))
        self.flows: list[Words] = []
        for flow in map(_fields, values.items(top.get("flows"))):
            named = {word: policy.catalogue.look_up(word) for word in _texts(flow["services"])}
            self.flows.append(Words(_texts(flow["from"]), _texts(flow["to"]), named))
        self.legacy_lines: dict[str, int] = {}
        for item in values.words(top.get("legacy")):
            word = values.fold(values.text(_fields(item)["kind"] if isinstance(item, Mapping) else item, ""))
            number = ether_type(word := word.replace("_", "-"))
            self.legacy_lines[word if number is None else f"ether/{number:#06x}"] = item.line


def _fields(node: Node) -> dict[str, Node]:
    """Under the singular and the plural, as the loader takes both."""
    found = {values.fold(key.text): value for key, value in values.entries(node, "", "")}
    return {f"{key}s": value for key, value in found.items()} | found


def _texts(node: Node) -> list[str]:
    return [values.text(word, "") for word in values.words(node)]
