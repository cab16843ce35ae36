"""Flows that nothing uses or needs. Each verdict names its evidence, and too little of that gives no verdict."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from hopper.audit import counts, figures, redundancy
from hopper.audit.model import Evidence, Unused
from hopper.audit.plant import Plant
from hopper.audit.traffic import Span, Usage
from hopper.policy.model import Host, Rule
from hopper.policy.services import NO_REPLY
from hopper.policy.stages import TAG
from hopper.protocol import TCP
from hopper.state.flows import History, Use
from hopper.traffic.capture import Capture
from hopper.util import times
from hopper.util.prose import plural

POLICY, STATE, COUNTS, CAPTURE = "policy", "state", "counts", "capture"
_LINES_NAMED = 5
_LAST_DATE = 2**32


@dataclass
class Verdicts:
    """By a rule's place in the policy. `used` are those that a packet was seen to use, and `traffic` is as counted."""

    evidence: list[Evidence] = field(default_factory=list)
    found: dict[int, list[Unused]] = field(default_factory=dict)
    used: set[int] = field(default_factory=set)
    traffic: counts.Uses[int] = field(default_factory=counts.Uses)

    def add(self, at: int, one: Unused | None) -> None:
        if one:
            self.found.setdefault(at, []).append(one)

    def is_unused(self, at: int) -> bool | None:
        if any(one.whole and one.certain for one in self.found.get(at, ())):
            return True
        return False if at in self.used else None


def of_policy(plant: Plant) -> Verdicts:
    text = "Flows that have expired, and flows that others cover for at least as long."
    verdicts = Verdicts([Evidence(POLICY, None, False, text)])
    for at, one in _by_policy(plant):
        verdicts.add(at, one)
    return verdicts


def add_traffic(verdicts: Verdicts, plant: Plant, captures: Sequence[Capture], history: History | None) -> None:
    if plant.domain:
        verdicts.evidence.append(Evidence(STATE, None, bool(plant.sent) and not history, _of_state(plant, history)))
    if history:
        verdicts.evidence.append(Evidence(COUNTS, None, True, _of_counts(plant, history)))
    usage = _read(plant, captures, verdicts.evidence)
    for at, rule in plant.live.items():
        verdicts.add(at, _by_revocation(plant, rule))
        found = list(_by_capture(plant, usage, at)) if usage else []
        is_used = bool(usage and at in usage.services)
        if history:
            verdicts.traffic[at], found = _by_counts(plant, history, rule, found, is_used)
            is_used = is_used or _is_recent(plant, verdicts.traffic[at])
        # Sums start again with their node, and a node that was given its bundle by hand reports none.
        elif plant.sent and not is_used and not _by_revocation(plant, rule):
            verdicts.add(at, _by_sums(plant, rule))
        for one in found:
            verdicts.add(at, one)
        if is_used:
            verdicts.used.add(at)


def _by_policy(plant: Plant) -> Iterator[tuple[int, Unused]]:
    rules, current = plant.policy.rules, {}
    for at, rule in enumerate(rules):
        if plant.expired(rule):
            text = "It has expired, and the state still grants it." if plant.overdue(rule) else "It has expired."
            yield at, Unused(rule.line, POLICY, "expired", True, text, [])
        # A grant can be ended at any time, so no flow can go for its sake.
        elif not rule.grant:
            current[at] = rule
    for at, others in redundancy.find(current):
        lines = ", ".join(plant.policy.places.refer(rules[other].line) for other in others[:_LINES_NAMED])
        more = f" and {len(others) - _LINES_NAMED:,} more" * (len(others) > _LINES_NAMED)
        text = f"All that it permits is also permitted on {lines}{more}."
        yield at, Unused(rules[at].line, POLICY, "redundant", True, text, [])


def _of_counts(plant: Plant, history: History) -> str:
    counting = f"{len(history.counting & plant.nodes.keys()):,} of {plural(len(plant.nodes), 'node')}"
    wait = figures.span(plant.unused_after)
    return f"The flow counts of {counting}. A flow is unused once it has been watched for {wait} with no packet."


def _is_recent(plant: Plant, use: Use) -> bool:
    return use.last is not None and plant.now - use.last < plant.unused_after


def _by_counts(
    plant: Plant, history: History, rule: Rule, captured: list[Unused], is_captured: bool
) -> tuple[Use, list[Unused]]:
    """With the verdicts of the captures that the counts do not refute."""
    _, use, pairs = history.of_rule(rule)
    if use.is_unused(plant.unused_after) and not is_captured:
        text = f"No packet has used it for {figures.span(use.idle_seconds or 0)}."
        return use, [Unused(rule.line, COUNTS, "idle", True, text, []), *captured]
    if not _is_recent(plant, use):
        return use, captured
    found, parts = [], counts.parts(plant, history, rule, pairs)
    for part, uses in parts.items():
        if names := [name for name, one in uses.items() if one.is_unused(plant.unused_after)]:
            found.append(Unused(rule.line, COUNTS, f"idle_{part}", False, f"In use, but not these {part}:", names))
    for one in captured:
        uses = parts.get(one.kind.removeprefix("idle_"), {})
        if names := [name for name in one.names if name in uses and not _is_recent(plant, uses[name])]:
            found.append(replace(one, names=names))
    return use, found


def _of_state(plant: Plant, history: History | None) -> str:
    if history:
        return "Flows whose senders or receivers are all revoked."
    if not plant.sent:
        return "Revocations only: no node has reported to the controller."
    return (
        f"Revocations, and the last reports of {len(plant.sent):,} of {plural(len(plant.nodes), 'node')}. None has "
        "reported flow counts, and a node's sums since it started only hint at hosts that are wholly idle."
    )


def _by_revocation(plant: Plant, rule: Rule) -> Unused | None:
    for side, hosts in (("sender", rule.senders), ("receiver", rule.listeners)) if plant.revoked else ():
        if plant.revoked.issuperset(names := [host.name for host in hosts]):
            return Unused(rule.line, STATE, "revoked", True, f"Every {side} is revoked.", names)
    return None


def _by_sums(plant: Plant, rule: Rule) -> Unused | None:
    """Nothing says for how long the nodes have been adding up, so this is never certain."""

    def unheard(host: Host) -> bool:
        return not host.unmanaged and not any(node in plant.sent for node in host.holders)

    def mute(host: Host) -> bool:
        return not any(plant.sent.get(node) for node in host.holders)

    def deaf(host: Host) -> bool:
        return not any(plant.nodes[node].passed for node in host.holders if node in plant.nodes)

    sides = [("sender", rule.senders), ("receiver", rule.listeners)]
    checks: list[tuple[str, str, Callable[[Host], bool], list[tuple[str, tuple[Host, ...]]]]]
    checks = [("never_heard", "The controller has never heard from any {}.", unheard, sides)]
    if _is_counted(plant, rule):
        answered = rule.reply != NO_REPLY and all(service.protocol == TCP for service in rule.services)
        checks.append(("sent_nothing", "No {} has sent a tagged packet.", mute, sides[: 1 + answered]))
        checks.append(("passed_nothing", "No {} has passed a tagged packet.", deaf, sides[1:]))
    for kind, text, holds, asked in checks:
        for side, hosts in asked:
            if all(host.name in plant.revoked or holds(host) for host in hosts):
                return Unused(rule.line, STATE, kind, True, text.format(side), [host.name for host in hosts], False)
    return None


def _is_counted(plant: Plant, rule: Rule) -> bool:
    """Only tagged packets are: none of an unmanaged host, and none that stay behind one delegate."""
    sending, receiving = ({node for host in side for node in host.holders} for side in (rule.senders, rule.listeners))
    ends = (*rule.senders, *rule.listeners)
    is_tagged = all(plant.levels.of_host(host.name) >= TAG and not host.unmanaged for host in ends)
    return is_tagged and plant.cells.keys().isdisjoint(sending & receiving)


def _read(plant: Plant, captures: Sequence[Capture], evidence: list[Evidence]) -> Usage | None:
    """None unless a packet of one belongs to a flow."""
    if not captures:
        return None
    usage = Usage(plant)
    spans = [usage.read(capture) for capture in captures]
    for capture, span in zip(captures, spans, strict=True):
        evidence.append(Evidence(CAPTURE, capture.name, bool(span.matched), _of_capture(span)))
    return usage if any(span.matched for span in spans) else None


def _of_capture(span: Span) -> str:
    text = plural(span.packets, "packet")
    if 0 < span.first <= span.last < _LAST_DATE:
        text += f" over {times.describe_duration(span.last - span.first)} from {times.describe_moment(span.first)}"
    if not span.matched:
        return f"{text}. None belongs to a flow of this policy, so it is no evidence."
    return f"{text}; {span.matched:,} belong to a flow. It shows only what passed that place in that time."


def _by_capture(plant: Plant, usage: Usage, at: int) -> Iterator[Unused]:
    rule, used = plant.live[at], usage.services.get(at)
    if not used:
        if any(host.name in usage.seen for host in (*rule.senders, *rule.receivers, *rule.listeners)):
            yield Unused(rule.line, CAPTURE, "no_packet", True, "No packet used it.", [])
        else:
            text = "No packet used it, and none of its hosts was seen: the capture may be from elsewhere."
            yield Unused(rule.line, CAPTURE, "hosts_not_seen", True, text, [])
        return
    services: list[str] = []
    for word, runs in plant.services(rule).items():
        # The two halves of `ping` read alike, and either is enough.
        idle = [name for name in dict.fromkeys(map(str, runs)) if name not in map(str, used)]
        services += [word] if used.isdisjoint(runs) else idle
    reached = usage.receivers[at]
    senders = [host.name for host in rule.senders if host.name not in usage.senders[at]]
    receivers = [one.name for one in rule.receivers if reached.isdisjoint(h.name for h in (one, *one.members))]
    for part, names in (("services", services), ("senders", senders), ("receivers", receivers)):
        if names:
            yield Unused(rule.line, CAPTURE, f"idle_{part}", False, f"In use, but not these {part}:", names)
