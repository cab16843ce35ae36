"""What a policy says to a question."""

import math
from dataclasses import dataclass, field

from hopper.policy import Policy, channels
from hopper.policy.channels import NONE, Grants, Run
from hopper.policy.model import Host, Rule
from hopper.policy.rules import granted_by
from hopper.policy.services import openings
from hopper.policy.stages import ENFORCE, NAMES
from hopper.protocol import ETHERNET, ICMP, ICMPV6, REPLY, UDP
from hopper.util import prose, times
from hopper.why import brownfield, proposal
from hopper.why.expiry import EARLY, EARLY_REMEDY, Expiry
from hopper.why.question import ROUTING, Question
from hopper.why.subject import Subject

# Only the rules that admit all of a service. The others also look at addresses, TTL or contents.
_WHOLLY_LEGACY = {
    "icmp-errors": channels.pack([Run(ICMP, 0, 3, 3), Run(ICMP, 0, 11, 12), Run(ICMPV6, 0, 1, 4)]),
    **ROUTING,
}
_PARTLY_LEGACY = {
    "arp": channels.pack([Run(ETHERNET, 0, 0x0806, 0x0806)]),
    "dhcp": channels.pack([Run(UDP, 0, 67, 68), Run(UDP, 0, 546, 547)]),
    "ptp": channels.pack([Run(UDP, 0, 319, 320), Run(ETHERNET, 0, 0x88F7, 0x88F7)]),
    "lldp": channels.pack([Run(ETHERNET, 0, 0x88CC, 0x88CC)]),
    "nd": channels.pack([Run(ICMPV6, 0, 133, 136)]),
    "igmp": channels.pack([Run(2, 0, 0, 0)]),
    "vrrp": channels.pack([Run(112, 0, 0, 0)]),
    "mld": channels.pack([Run(ICMPV6, 0, 130, 132), Run(ICMPV6, 0, 143, 143)]),
    "stp": channels.pack([Run(ETHERNET, 0, 0, 0)]),
}


@dataclass
class Verdict:
    """`missing` has what each (sender, receiver) lacks, and `additions` the lines to add to each section.

    `ended_early` is what the policy grants by the clock, and the state has revoked as expired.
    """

    rules: list[Rule] = field(default_factory=list)
    legacy: list[str] = field(default_factory=list)
    missing: dict[tuple[str, str], str] = field(default_factory=dict)
    additions: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    ended_early: Grants = field(default_factory=dict)


def judge(subject: Subject, question: Question, expiry: Expiry) -> Verdict:
    policy, verdict, left = subject.policy, Verdict(), dict(question.asked)
    expired = [rule for rule in policy.rules if expiry.has_ended(rule)]
    live = [rule for rule in policy.rules if not expiry.has_ended(rule)]
    verdict.rules = _granting(live, question.asked, left)
    verdict.legacy = [kind for kind in policy.settings.legacy if _take_legacy(policy, question, kind, left)]
    unable, denied = [], []
    for sender, receiver in question.host_pairs:
        pairs = question.asked_of(sender, receiver)
        if lacking := channels.union(*(left[pair] for pair in pairs)):
            verdict.missing[sender.name, receiver.name] = channels.describe(lacking)
            denied.append((sender, receiver))
        if not pairs or (question.framed and all(len(pair[0]) != 6 for pair in pairs)):
            verdict.missing[sender.name, receiver.name] = question.word
            unable.append((sender, receiver))
    verdict.notes = [*question.sender.remarks, *question.receiver.remarks]
    if verdict.missing:
        unwritten = dict(left)
        early = _granting(list(filter(expiry.is_early, expired)), left, unwritten)
        verdict.ended_early = {pair: channels.difference(left[pair], unwritten[pair]) for pair in left if early}
        needs_flow = (unable or any(unwritten.values())) and not (question.sender.router or question.receiver.router)
        verdict.additions = proposal.additions(question, verdict.missing) if needs_flow else {}
        if verdict.additions and not unable:
            verdict.notes = [*proposal.objections(subject.try_out, verdict.additions), *verdict.notes]
            verdict.notes += proposal.caveats(question)
        verdict.notes += [_ending(policy, rule, expiry) for rule in _granting(expired, left, dict(left))]
        verdict.notes += [
            _ending(policy, rule, Expiry(math.inf)) for rule in _granting(subject.ended, left, dict(left))[-1:]
        ]
        verdict.notes += [
            *_near_misses(policy, question, live, expired, left),
            *_loopholes(policy, question, left, denied),
        ]
    verdict.notes += brownfield.notes(policy, question, denied)
    if unable and question.framed and (odd := [host.name for host in unable[0] if host.is_network or host.shared_by]):
        verdict.additions = {}
        verdict.notes.insert(0, f"That goes between MAC addresses, and {odd[0]} can have none; name single hosts.")
    elif unable:
        lack = "a 'mac'" if question.framed else "an address of a family that carries it"
        verdict.notes.insert(0, f"First give both {unable[0][0].name} and {unable[0][1].name} {lack}.")
    return verdict


def _granting(rules: list[Rule], asked: Grants, left: Grants) -> list[Rule]:
    """Those that grant some of `asked`, which is taken out of `left`."""
    found, wanted = [], channels.union(*set(asked.values()))
    for rule in rules:
        opened = (part for opening in openings(rule.services, rule.reply).values() for part in opening)
        parts = list(granted_by(rule, asked)) if channels.permitted(wanted, channels.union(*opened)) else []
        for pair, part in parts:
            left[pair] = channels.difference(left[pair], part)
        found += [rule] * bool(parts)
    return found


def _take_legacy(policy: Policy, question: Question, kind: str, left: Grants) -> bool:
    number = int(kind.removeprefix("ether/"), 16) if kind.startswith("ether/") else None
    admitted = channels.pack([Run(ETHERNET, 0, number, number)]) if number else _WHOLLY_LEGACY.get(kind, NONE)
    senders, before = policy.settings.legacy_senders.get(kind), dict(left)
    for pair in before:
        if senders is None or all(one in senders for one in question.sender.spelled(pair[1])):
            left[pair] = channels.difference(left[pair], admitted)
    return left != before


def _named(policy: Policy, rule: Rule) -> str:
    """To start a sentence."""
    name = policy.places.flow(rule.line)
    return name[0].upper() + name[1:]


def _ending(policy: Policy, rule: Rule, expiry: Expiry) -> str:
    name, moment = _named(policy, rule), times.describe_moment(rule.expires or 0)
    if expiry.is_early(rule):
        return f"{name} should last until {moment}, but {EARLY}. To do: {EARLY_REMEDY}."
    overdue = " The state has yet to revoke it, which the controller or 'hopper apply' does." * expiry.is_overdue(rule)
    return f"{name} {'allowed' if rule.grant else 'granted'} it until {moment}.{overdue}"


def _near_misses(policy: Policy, question: Question, live: list[Rule], expired: list[Rule], left: Grants) -> list[str]:
    notes = []
    backwards = {(sender, receiver): asked for (receiver, sender), asked in left.items()}
    for rule in _granting(live, backwards, dict(backwards))[:1]:
        notes.append(f"{_named(policy, rule)} {'allows' if rule.grant else 'grants'} it the other way round.")
    others = (
        channels.union(*(policy.grants.get(pair, NONE) for pair in left)) if len(question.host_pairs) == 1 else NONE
    )
    is_outdated = any(True for rule in expired for _ in granted_by(rule, dict.fromkeys(left, others), exactly=True))
    if not is_outdated and (requests := channels.pack(run for run in channels.runs(others) if not run.flags & REPLY)):
        notes.append(f"{question.sender.word} may send it only: {channels.describe(requests)}.")
    return notes


def _routing_advice(policy: Policy, question: Question, kind: str) -> str:
    if kind in policy.settings.legacy:
        return f"The legacy rule {kind!r} admits it untagged, but only from the senders under its 'from'."
    side = question.sender
    # A legacy rule cannot name a network.
    sender = (side.place if side.address else "ITS-ADDRESSES") if side.parts else side.word
    entry = f"{{kind: {kind}, from: [{sender}]}}"
    return f"Routing should not depend on keys, so admit it with {entry} under legacy."


def _loopholes(policy: Policy, question: Question, left: Grants, denied: list[tuple[Host, Host]]) -> list[str]:
    """Ways in which what the policy denies may arrive all the same."""

    def level(host: Host) -> int:
        return min(policy.levels.of_host(one.name) for one in host.members or (host,))

    notes, lacking = [], channels.union(*set(left.values()))
    for kind, admitted in _PARTLY_LEGACY.items():
        if kind in policy.settings.legacy and channels.permitted(lacking, admitted):
            notes.append(f"The legacy rule {kind!r} admits that protocol's own packets untagged.")
    if question.routing:
        notes.append(_routing_advice(policy, question, question.routing))
    controller = policy.settings.controller
    control = channels.pack([Run(UDP, 0, controller.port, controller.port)]) if controller else NONE
    if controller and question.receiver.word == controller.host and channels.permitted(lacking, control):
        notes.append("hopperd's own packets to the controller have keys of their own, and need no flow.")
    if lax := {host.name: level(host) for _, host in denied if host.name in policy.hosts and level(host) != ENFORCE}:
        notes.append(f"At the stage {NAMES[min(lax.values())]}, {prose.names(lax)} still accepts it.")
    return notes
