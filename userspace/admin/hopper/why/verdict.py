"""What a policy says to a question."""

import ipaddress
import math
from dataclasses import dataclass, field

import yaml

from hopper import channels, report, times
from hopper.channels import NONE, Channels, Run
from hopper.policy import Policy, document
from hopper.policy.model import Host, Rule
from hopper.policy.problems import Log
from hopper.policy.rules import granted_by, is_tunnel
from hopper.protocol import ETHERNET, ICMP, ICMPV6, REPLY, UDP, address_text
from hopper.stages import ENFORCE, NAMES
from hopper.why.question import Pair, Question, Side

# Only the rules that admit all of a service. The others also look at addresses, TTL or contents.
_WHOLLY_LEGACY = {"icmp-errors": channels.pack([Run(ICMP, 0, 3, 3), Run(ICMP, 0, 11, 12), Run(ICMPV6, 0, 1, 4)])}
_PARTLY_LEGACY = {
    "dhcp": channels.pack([Run(UDP, 0, 67, 68), Run(UDP, 0, 546, 547)]),
    "ptp": channels.pack([Run(UDP, 0, 319, 320), Run(ETHERNET, 0, 0x88F7, 0x88F7)]),
    "lldp": channels.pack([Run(ETHERNET, 0, 0x88CC, 0x88CC)]),
    "nd": channels.pack([Run(ICMPV6, 0, 133, 136)]),
    "igmp": channels.pack([Run(2, 0, 0, 0)]),
    "vrrp": channels.pack([Run(112, 0, 0, 0)]),
}


@dataclass
class Verdict:
    """`missing` has what each (sender, receiver) lacks, and `additions` the lines to add to each section."""

    rules: list[Rule] = field(default_factory=list)
    legacy: list[str] = field(default_factory=list)
    missing: dict[tuple[str, str], str] = field(default_factory=dict)
    additions: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def judge(policy: Policy, question: Question, now: float) -> Verdict:
    """`policy` still has the rules that have expired."""
    verdict, left = Verdict(), dict(question.asked)
    expired = [rule for rule in policy.rules if rule.expires is not None and rule.expires <= now]
    verdict.rules = [rule for rule in policy.rules if rule not in expired and _take(rule, question.asked, left)]
    verdict.legacy = [kind for kind in policy.settings.legacy if _take_legacy(policy, kind, left)]
    unable = []
    for sender, receiver in question.host_pairs:
        pairs = question.asked_of(sender, receiver)
        if lacking := channels.union(*(left[pair] for pair in pairs)):
            verdict.missing[sender.name, receiver.name] = channels.describe(lacking)
        if not pairs or (_is_framed(question) and all(len(pair[0]) != 6 for pair in pairs)):
            verdict.missing[sender.name, receiver.name] = question.word
            unable.append((sender, receiver))
    if verdict.missing:
        verdict.additions = _additions(question)
        verdict.notes = [*_near_misses(policy, question, expired, left), *_loopholes(policy, question, left)]
    if unable:
        lack = "a 'mac'" if _is_framed(question) else "an address of a family that carries it"
        verdict.notes.insert(0, f"First give both {unable[0][0].name} and {unable[0][1].name} {lack}.")
    return verdict


def text_of(policy: Policy, rules: list[Rule]) -> list[str]:
    """As written. One in block style goes on while the lines are indented deeper."""
    lines, found = document.decode(policy.source, Log(policy.file)).split("\n"), []
    for rule in rules:
        taken = [lines[rule.line - 1]]
        depth = len(taken[0]) - len(taken[0].lstrip())
        for line in lines[rule.line : rule.line + 20]:
            if len(line) - len(line.lstrip()) <= depth:
                break
            taken.append(line)
        found.append("\n".join(line[depth:] for line in taken))
    return found


def _take(rule: Rule, asked: dict[Pair, Channels], left: dict[Pair, Channels]) -> bool:
    """Takes out of `left` what the rule grants, and says whether it grants any of `asked`."""
    ends = {address for host in (*rule.senders, *rule.receivers, *rule.listeners) for address in host.addresses}
    parts = {pair: granted_by(rule, pair, asked[pair]) for pair in asked if ends.issuperset(pair)}
    for pair, part in parts.items():
        left[pair] = channels.difference(left[pair], part)
    return any(parts.values())


def _take_legacy(policy: Policy, kind: str, left: dict[Pair, Channels]) -> bool:
    number = int(kind.removeprefix("ether/"), 16) if kind.startswith("ether/") else None
    admitted = channels.pack([Run(ETHERNET, 0, number, number)]) if number else _WHOLLY_LEGACY.get(kind, NONE)
    senders, before = policy.settings.legacy_senders.get(kind), dict(left)
    for pair in before:
        if senders is None or pair[1] in senders:
            left[pair] = channels.difference(left[pair], admitted)
    return left != before


def _is_framed(question: Question) -> bool:
    return any(service.protocol == ETHERNET for service in question.services)


def _additions(question: Question) -> dict[str, list[str]]:
    def line(value: object) -> str:
        return yaml.safe_dump(
            value, default_flow_style=True, allow_unicode=True, sort_keys=False, width=math.inf
        ).strip()

    found: dict[str, list[str]] = {}
    for side in (question.sender, question.receiver):
        if side.stranger:
            section, entry = _entry_for(side)
            found.setdefault(section, []).append(f"{side.word}: {line(entry)}")
    flow = {"from": question.sender.word, "to": question.receiver.word, "services": [question.word]}
    unchecked = {"contents": "unchecked"} if any(map(is_tunnel, question.services)) else {}
    return found | {"flows": [f"- {line(flow | unchecked)}"]}


def _entry_for(side: Side) -> tuple[str, dict[str, object]]:
    address = side.hosts[0].addresses[0]
    text = address_text(address)
    if address[0] & 1 if len(address) == 6 else ipaddress.ip_address(address).is_multicast:
        return "multicast", {"address": text, "members": ["ITS-MEMBERS"]}
    return "hosts", {"mac": text, "via": "ITS-DELEGATE"} if len(address) == 6 else {"addresses": [text]}


def _near_misses(policy: Policy, question: Question, expired: list[Rule], left: dict[Pair, Channels]) -> list[str]:
    notes = [
        f"The flow on line {rule.line} granted it until {times.describe_moment(rule.expires or 0)}."
        for rule in expired
        if _take(rule, left, dict(left))
    ]
    backwards = {(sender, receiver): asked for (receiver, sender), asked in left.items()}
    if rule := next(
        (one for one in policy.rules if one not in expired and _take(one, backwards, dict(backwards))), None
    ):
        notes.append(f"The flow on line {rule.line} grants it the other way round.")
    others = (
        channels.union(*(policy.grants.get(pair, NONE) for pair in left)) if len(question.host_pairs) == 1 else NONE
    )
    if not expired and (requests := channels.pack(run for run in channels.runs(others) if not run.flags & REPLY)):
        notes.append(f"{question.sender.word} may send it only: {channels.describe(requests)}.")
    return notes


def _loopholes(policy: Policy, question: Question, left: dict[Pair, Channels]) -> list[str]:
    """Ways in which what the policy denies may arrive all the same."""

    def level(host: Host) -> int:
        return min(policy.levels.of_host(one.name) for one in host.members or (host,))

    notes, lacking = [], channels.union(*set(left.values()))
    for kind, admitted in _PARTLY_LEGACY.items():
        if kind in policy.settings.legacy and channels.permitted(lacking, admitted):
            notes.append(f"The legacy rule {kind!r} admits that protocol's own packets untagged.")
    denied = [pair for pair in question.host_pairs if any(left[one] for one in question.asked_of(*pair))]
    if shared := {name for sender, receiver in denied for name in sender.via if name in receiver.via}:
        notes.append(f"Behind {report.names(shared)}, devices reach each other unchecked all the same.")
    if lax := {host.name: level(host) for _, host in denied if host.name in policy.hosts and level(host) != ENFORCE}:
        notes.append(f"At the stage {NAMES[min(lax.values())]}, {report.names(lax)} still accepts it.")
    return notes
