"""Flows that nothing uses or needs. Nodes keep no counter for each flow, so each verdict names its evidence."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from hopper.audit import redundancy
from hopper.audit.model import Evidence, Unused
from hopper.audit.plant import Plant
from hopper.audit.traffic import Span, Usage
from hopper.policy.model import Host, Rule
from hopper.policy.services import NO_REPLY
from hopper.policy.stages import TAG
from hopper.protocol import TCP
from hopper.traffic.capture import Capture
from hopper.util import times
from hopper.util.prose import plural

POLICY, STATE, CAPTURE = "policy", "state", "capture"
_LINES_NAMED = 5
_LAST_DATE = 2**32


@dataclass
class Verdicts:
    """By a rule's place in the policy. `used` are those that a packet was seen to use."""

    evidence: list[Evidence] = field(default_factory=list)
    found: list[tuple[int, Unused]] = field(default_factory=list)
    used: set[int] = field(default_factory=set)


def find(plant: Plant, captures: Sequence[Capture]) -> Verdicts:
    text = "Flows that have expired, and flows that others cover for at least as long."
    verdicts = Verdicts([Evidence(POLICY, None, False, text)], list(_by_policy(plant)))
    if plant.domain:
        verdicts.evidence.append(Evidence(STATE, None, bool(plant.sent), _describe_state(plant)))
        verdicts.found += [(at, one) for at, rule in plant.live.items() if (one := _by_state(plant, rule))]
    if captures:
        usage = Usage(plant)
        spans = [usage.read(capture) for capture in captures]
        for capture, span in zip(captures, spans, strict=True):
            verdicts.evidence.append(Evidence(CAPTURE, capture.name, bool(span.matched), _describe_capture(span)))
        if any(span.matched for span in spans):
            verdicts.found += [(at, one) for at in plant.live for one in _by_capture(plant, usage, at)]
            verdicts.used = {at for at, services in usage.services.items() if services}
    # Counters start again with their node, and a node that was given its bundle by hand reports none.
    verdicts.found = [
        (at, one)
        for at, one in verdicts.found
        if not (at in verdicts.used and one.evidence == STATE and one.kind != "revoked")
    ]
    verdicts.found.sort(key=lambda pair: pair[0])
    return verdicts


def _by_policy(plant: Plant) -> Iterator[tuple[int, Unused]]:
    rules, current = plant.policy.rules, {}
    for at, rule in enumerate(rules):
        if not plant.expired(rule):
            current[at] = rule
        else:
            text = "It has expired, and the state still grants it." if plant.overdue(rule) else "It has expired."
            yield at, Unused(rule.line, POLICY, "expired", True, text, [])
    for at, others in redundancy.find(current):
        lines = ", ".join(str(rules[other].line) for other in others[:_LINES_NAMED])
        more = f" and {len(others) - _LINES_NAMED:,} more" * (len(others) > _LINES_NAMED)
        text = f"All that it permits is also permitted on line{'s' * (len(others) > 1)} {lines}{more}."
        yield at, Unused(rules[at].line, POLICY, "redundant", True, text, [])


def _describe_state(plant: Plant) -> str:
    if not plant.sent:
        return "Revocations only: no node has reported to the controller."
    return (
        f"Revocations, and the last reports of {len(plant.sent):,} of {plural(len(plant.rows), 'node')}. A node's "
        "counters are sums over all its flows since it started, so they show only hosts that are wholly idle."
    )


def _by_state(plant: Plant, rule: Rule) -> Unused | None:
    def revoked(host: Host) -> bool:
        return host.name in plant.revoked

    def unheard(host: Host) -> bool:
        return revoked(host) or (not host.unmanaged and plant.sent.keys().isdisjoint(host.holders))

    def mute(host: Host) -> bool:
        return revoked(host) or not any(plant.sent.get(node) for node in host.holders)

    def deaf(host: Host) -> bool:
        return revoked(host) or not any(row.passed for node in host.holders for row in plant.rows.get(node, ()))

    sides = [("sender", rule.senders), ("receiver", rule.listeners)]
    checks: list[tuple[str, str, Callable[[Host], bool], list[tuple[str, tuple[Host, ...]]]]]
    checks = [("revoked", "Every {} is revoked.", revoked, sides)]
    if plant.sent:
        checks.append(("never_heard", "The controller has never heard from any {}.", unheard, sides))
        if _is_counted(plant, rule):
            answered = rule.reply != NO_REPLY and all(service.protocol == TCP for service in rule.services)
            checks.append(("sent_nothing", "No {} has sent a tagged packet.", mute, sides[: 1 + answered]))
            checks.append(("passed_nothing", "No {} has passed a tagged packet.", deaf, sides[1:]))
    for kind, text, holds, asked in checks:
        for side, hosts in asked:
            if all(map(holds, hosts)):
                return Unused(rule.line, STATE, kind, True, text.format(side), [host.name for host in hosts])
    return None


def _is_counted(plant: Plant, rule: Rule) -> bool:
    """Only tagged packets are: none of an unmanaged host, and none that stay behind one delegate."""
    sending, receiving = ({node for host in side for node in host.holders} for side in (rule.senders, rule.listeners))
    ends = (*rule.senders, *rule.listeners)
    is_tagged = all(plant.levels.of_host(host.name) >= TAG and not host.unmanaged for host in ends)
    return is_tagged and plant.cells.keys().isdisjoint(sending & receiving)


def _describe_capture(span: Span) -> str:
    text = plural(span.packets, "packet")
    if 0 < span.first <= span.last < _LAST_DATE:
        text += f" over {times.describe_duration(span.last - span.first)} from {times.describe_moment(span.first)}"
    if not span.matched:
        return f"{text}. None belongs to a flow of this policy, so it is no evidence."
    return f"{text}; {span.matched:,} belong to a flow. It shows only what passed that place in that time."


def _by_capture(plant: Plant, usage: Usage, at: int) -> Iterator[Unused]:
    rule, used = plant.live[at], usage.services[at]
    if not used:
        if any(host.name in usage.seen for host in (*rule.senders, *rule.receivers, *rule.listeners)):
            yield Unused(rule.line, CAPTURE, "no_packet", True, "No packet used it.", [])
        else:
            text = "No packet used it, and none of its hosts was seen: the capture may be from elsewhere."
            yield Unused(rule.line, CAPTURE, "hosts_not_seen", True, text, [])
        return
    services: list[str] = []
    for word, runs in plant.wording.flows[at].services.items():
        # The two halves of `ping` read alike, and either is enough.
        idle = [name for name in dict.fromkeys(map(str, runs)) if name not in map(str, used)]
        services += [word] if used.isdisjoint(runs) else idle
    reached = usage.receivers[at]
    senders = [host.name for host in rule.senders if host.name not in usage.senders[at]]
    receivers = [one.name for one in rule.receivers if reached.isdisjoint(h.name for h in (one, *one.members))]
    for part, names in (("services", services), ("senders", senders), ("receivers", receivers)):
        if names:
            yield Unused(rule.line, CAPTURE, f"idle_{part}", False, f"In use, but not these {part}:", names)
