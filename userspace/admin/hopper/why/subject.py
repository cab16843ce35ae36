"""The policy that a question is put to: a whole one, or an excerpt of the one in force."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from hopper.domain import Domain
from hopper.policy import Policy, document, parse, timed, values
from hopper.policy.files import sections
from hopper.policy.lookup.excerpt import Index
from hopper.policy.model import Rule
from hopper.policy.problems import Log
from hopper.state import indexing
from hopper.why import scope

# Before any flow has expired, so that those which have can be named.
LONG_AGO = 0


@dataclass
class Subject:
    """`policy` still has the rules that have expired, and `ended` are those of the latest grants that are over.

    `try_out` raises what is wrong with some more sections. `flows` gives the written rules in their own words.
    """

    policy: Policy
    try_out: Callable[[bytes], object]
    flows: Callable[[], list[Any]]
    ended: list[Rule] = field(default_factory=list)

    def with_grants(self, domain: Domain) -> "Subject":
        policy = timed.of_excerpt(self.policy, domain.timed)
        return Subject(policy, self.try_out, self.flows, timed.rules_of(self.policy, domain.ended))

    def texts(self, rules: list[Rule]) -> list[str]:
        """Each on one line, whatever its layout."""
        flows = self.flows() if any(not rule.grant for rule in rules) else []
        written = {id(rule): flow for rule, flow in zip(self.policy.rules, flows, strict=False)}
        return [_spell(_words_of(rule) if rule.grant else written[id(rule)]) for rule in rules]


def whole(policy: Policy) -> Subject:
    def flows() -> list[Any]:
        return list(map(document.plain, values.items(sections.of_source(policy.source, Log(policy.file)).get("flows"))))

    return Subject(policy, partial(parse, policy.source, policy.file, LONG_AGO, is_new=True), flows)


def excerpt(index: Index, domain: Domain, sender: str, receiver: str) -> Subject:
    found, policy = indexing.excerpt(index, domain, LONG_AGO, *scope.of(index, domain, sender, receiver))
    return Subject(policy, partial(found.try_out, policy=policy), lambda: found.flows)


def _words_of(rule: Rule) -> dict[str, Any]:
    words = {"from": rule.sender_words[0], "to": rule.receiver_words[0], "services": list(rule.service_words)}
    return words | ({"encrypt": "true"} if rule.encrypt else {}) | {"reason": rule.reason}


def _spell(value: Any) -> str:
    if isinstance(value, str):
        return value if re.fullmatch(r"\w[\w ./()+-]*", value) else json.dumps(value, ensure_ascii=False)
    if isinstance(value, list):
        return f"[{', '.join(map(_spell, value))}]"
    return "{" + ", ".join(f"{key}: {_spell(item)}" for key, item in value.items()) + "}"
