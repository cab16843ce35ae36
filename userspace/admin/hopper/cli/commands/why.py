"""why."""

import time
from collections import defaultdict
from typing import Any

from hopper.cli.commands import Result
from hopper.operations.why import ask
from hopper.policy.model import Rule
from hopper.policy.places import Place
from hopper.state import State
from hopper.state.indexing import IN_FORCE
from hopper.util import prose, times
from hopper.why.finding import Dismissal, Finding
from hopper.why.question import Question
from hopper.why.recency import RECENT_SECONDS
from hopper.why.subject import Subject
from hopper.why.verdict import Verdict

_SHOWN = 10


def why(sender: str, receiver: str, service: str, policy: str | None, state: State | None) -> Result:
    asked, question, verdict, found, domain, is_in_force, heard = ask(sender, receiver, service, policy, state)
    result = _answer(asked, question, verdict)
    result.lines += found.lines
    result.data |= {"encrypted": found.encrypted, "unencrypted": [gap.as_json() for gap in found.gaps]}
    result.data["unauthenticated"] = [one.as_json() for one in found.unauthenticated]
    if not state or not domain:
        return result
    if not is_in_force:
        result.warnings.append(f"warning: {policy} is not {IN_FORCE}; the nodes follow that until 'hopper apply'")
    result.data |= {name: list(map(_as_json, listed)) for name, listed in heard._asdict().items()}
    result.lines += [*_listed(heard.findings), *_left_out(heard.dismissed)]
    if not domain.settings.controller:
        result.lines += ["", "With no controller, only 'hopperctl drops' on each node shows what it drops."]
    elif not state.has_leader():
        result.warnings.append("warning: the controller is not running, so what the nodes have reported is old")
    elif not heard.findings and not result.status:
        drop = "a drop" if all(one.drops.let_through for one in heard.dismissed) else "another drop"
        result.lines += [
            "",
            f"No node has reported {drop} of it in the last {times.describe_duration(RECENT_SECONDS)}. If it fails all "
            "the same, run 'hopperctl doctor' on both ends and the routers between: it finds firewalls and small MTUs.",
        ]
    if heard.nearby:
        result.lines += ["", "Other traffic was dropped, which this flow may need:", *_listed(heard.nearby)]
    return result


def _answer(asked: Subject, question: Question, verdict: Verdict) -> Result:
    subject = f"{question.sender} -> {question.receiver} {question.word}"
    lines = [f"{'Denied' if verdict.missing else 'Allowed'}: {subject}"]
    rules = [
        (rule, asked.policy.places.of(rule.line), text)
        for rule, text in zip(verdict.rules, asked.texts(verdict.rules), strict=True)
    ]
    if verdict.missing and (rules or verdict.legacy):
        lacking = [f"{sender} -> {receiver} {what}" for (sender, receiver), what in verdict.missing.items()]
        lines.append(f"It lacks {prose.names(lacking, _SHOWN)}. The rest is allowed:")
    lines += [f"  {_place(rule, place)}: {text}" for rule, place, text in rules]
    lines += [f"  untagged, by the legacy rule {kind!r}" for kind in verdict.legacy]
    for section, added in verdict.additions.items():
        lines += [f"To allow it, add under {section}:", *(f"  {line}" for line in added)]
    data = {
        "allowed": not verdict.missing,
        "rules": [_rule_as_json(*one) for one in rules],
        "legacy": verdict.legacy,
        "missing": [{"from": pair[0], "to": pair[1], "services": what} for pair, what in verdict.missing.items()],
        "add": verdict.additions,
        "notes": verdict.notes,
        "findings": [],
        "nearby": [],
        "dismissed": [],
    }
    return Result(lines + verdict.notes, data, status=int(bool(verdict.missing)))


def _place(rule: Rule, place: Place) -> str:
    if place.grant:
        return f"{place}, until {times.describe_moment(rule.expires or 0)}"
    return f"line {place.line} of {IN_FORCE}" if place.file == IN_FORCE else str(place)


def _rule_as_json(rule: Rule, place: Place, text: str) -> dict[str, Any]:
    """A key that release 0.1.0 lacked is there only where it says something."""
    found: dict[str, Any] = {"line": place.line, "text": text, "reason": rule.reason}
    if place.grant:
        return found | {"grant": place.grant, "expires": rule.expires}
    return found if place.line == rule.line else found | {"file": place.file}


def _listed(findings: list[Finding]) -> list[str]:
    lines = [line for finding in findings[:_SHOWN] for line in _describe(finding)]
    return lines + ["", f"And {len(findings) - _SHOWN} more; --json lists them all."] * (len(findings) > _SHOWN)


def _left_out(dismissed: list[Dismissal]) -> list[str]:
    places = defaultdict[tuple[str, str], set[str]](set)
    for explanation, seen in dismissed:
        places[seen.reason, explanation].add(seen.node)
    lines = [
        f"Reports of {reason} from {prose.names(nodes, _SHOWN)} are no cause now: {explanation}."
        for (reason, explanation), nodes in places.items()
    ]
    return ["", *lines] if lines else []


def _describe(finding: Finding) -> list[str]:
    if not (seen := finding.drops):
        return ["", f"{finding.node}: {finding.explanation}.", f"  To do: {finding.remedy}."]
    verb, packets = "would drop" if seen.let_through else "dropped", prose.plural(seen.packets, "packet")
    place, ago = (
        f" on {seen.interface}" * bool(seen.interface),
        times.describe_duration(max(time.time() - seen.last, 0)),
    )
    return [
        "",
        f"{seen.node} {verb} {packets}{place} as {seen.reason}, last {ago} ago: {seen.flow}",
        f"  Why: {finding.explanation}.",
        f"  To do: {finding.remedy}.",
    ]


def _as_json(finding: Finding | Dismissal) -> dict[str, Any]:
    return finding._asdict() | {"drops": finding.drops.as_json() if finding.drops else None}
