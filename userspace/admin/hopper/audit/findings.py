"""The summary: what an auditor should look at first."""

from collections.abc import Iterable, Iterator

from hopper.audit import figures, loosenings, zones
from hopper.audit.model import HIGH, MEDIUM, NOTE, SEVERITIES, Audit, Finding
from hopper.audit.plant import Plant
from hopper.audit.reach import Graph
from hopper.audit.unused import Verdicts
from hopper.policy.places import Places
from hopper.util.prose import plural

# For each kind of exception: how bad it is, what is counted, and what to say.
_LOOSENINGS = {
    loosenings.OPEN: (HIGH, "node", "Open, so that packets get past the checks at any stage: {}."),
    loosenings.BYPASS: (HIGH, "node", "Bypassed, so that any device can get through: {}."),
    loosenings.STAGE: (HIGH, "host", "Not enforced, so that any device can reach them: {}."),
    loosenings.FORWARDER_STAGE: (MEDIUM, "forwarder", "Not enforced, so that only receivers drop: {}."),
    loosenings.UNENCRYPTED: (HIGH, "flow", "In clear, although the policy asks for encryption: {}."),
    loosenings.FROM_INTERNET: (HIGH, "flow", "Open to anyone on the internet: {}."),
    loosenings.TO_INTERNET: (MEDIUM, "flow", "Leading to anywhere on the internet: {}."),
    loosenings.UNMANAGED: (MEDIUM, "host", "Unmanaged, so that they check nothing and can be posed as: {}."),
    loosenings.UNAUTHENTICATED: (MEDIUM, "flow", "Unauthenticated, so that a forged address gets through: {}."),
    loosenings.TUNNEL: (MEDIUM, "flow", "Tunnels whose contents nobody checks: {}."),
    loosenings.WIDE: (MEDIUM, "flow", "Open on every port: {}."),
    loosenings.FORGEABLE: (MEDIUM, "multicast group", "Members can pose as any sender: {}."),
    loosenings.WIDE_REPLY: (NOTE, "flow", "Answered from any port: {}."),
    loosenings.LEGACY: (NOTE, "legacy rule", "Untagged traffic is admitted: {}."),
    loosenings.SAME_PORT: (NOTE, "device", "Unchecked in spite of 'isolate', for want of a port of their own: {}."),
    loosenings.NETWORK: (NOTE, "host", "Any address in them has all their flows: {}."),
    loosenings.FLOATING: (NOTE, "host", "Several machines hold the same keys: {}."),
}
# Half of a handful is no news.
_WIDE_REACH = 10
_WARNINGS_SHOWN = 5


def find(plant: Plant, audit: Audit, graph: Graph, verdicts: Verdicts) -> list[Finding]:
    found = [*_of_state(plant), *_of_exceptions(plant, audit), *_of_zones(plant, audit, graph)]
    found += _of_flows(plant, audit, verdicts)
    found += [_finding(MEDIUM, "key_plan", f"Weak key plan: {text}.") for text in audit.strength.warnings]
    found += _of_warnings(plant)
    return sorted(found, key=lambda one: SEVERITIES.index(one.severity))


def _finding(severity: str, kind: str, text: str, names: Iterable[str] = (), lines: Iterable[int] = ()) -> Finding:
    return Finding(severity, kind, text, list(dict.fromkeys(names)), sorted(set(lines)))


def _of_state(plant: Plant) -> Iterator[Finding]:
    if not (domain := plant.domain):
        return
    if not plant.in_force:
        yield _finding(HIGH, "not_in_force", "This report describes a policy file that is not the one in force.")
    if lines := [rule.line for rule in plant.policy.rules if plant.overdue(rule)]:
        text = f"Expired, and still granted until the controller or 'hopper apply' runs: {plural(len(lines), 'flow')}."
        yield _finding(HIGH, "overdue", text, lines=lines)
    if lines := [rule.line for rule in plant.policy.rules if plant.ended_early(rule)]:
        text = f"Revoked before their time by a wrong clock, until 'hopper apply' runs: {plural(len(lines), 'flow')}."
        yield _finding(MEDIUM, "expired_early", text, lines=lines)
    if plant.alarms:
        text = f"The controller lists {plural(len(plant.alarms), 'alarm')}."
        yield _finding(MEDIUM, "alarms", text, (one.node for one in plant.alarms))
    if domain.step or domain.rekey_reasons():
        yield _finding(MEDIUM, "rekey", "A rekey is not through. Until it is, keys that were withdrawn pass routers.")
    if domain.trial:
        yield _finding(NOTE, "trial", "The policy in force is on trial, and is undone unless it is confirmed.")
    if lines := [rule.line for rule in plant.policy.rules if rule.grant]:
        yield _finding(MEDIUM, "grants", f"Let in beside the policy: {plural(len(lines), 'timed grant')}.", lines=lines)
    if names := [name for name, node in plant.nodes.items() if node.problem and not node.open]:
        yield _finding(MEDIUM, "problems", f"With a problem: {plural(len(names), 'node')}.", names)
    if names := [name for name, node in plant.nodes.items() if node.is_absent and domain.settings.controller]:
        text = f"Out of touch with the controller, so that what they enforce is unknown: {plural(len(names), 'node')}."
        yield _finding(MEDIUM, "out_of_touch", text, names)
    if names := sorted(plant.revoked & plant.policy.profiles.keys()):
        yield _finding(NOTE, "revoked", f"Revoked, and still in the policy: {plant.counted(names, 'device')}.", names)


def _of_exceptions(plant: Plant, audit: Audit) -> Iterator[Finding]:
    for kind, (severity, noun, text) in _LOOSENINGS.items():
        if found := [one for one in audit.exceptions if one.kind == kind]:
            lines = [one.line for one in found if one.line]
            lines = sorted(set(lines)) if kind == loosenings.UNENCRYPTED else lines
            names = [] if noun == "flow" else [name for one in found for name in one.names]
            names = list(plant.policy.settings.legacy) if kind == loosenings.LEGACY else names
            count = plant.counted(names, noun) if noun in ("host", "device") else plural(len(names or lines), noun)
            yield _finding(severity, kind, text.format(count), names, lines)
    if shared := {name: one.members for name, one in plant.cells.items() if one.members[1:] and not one.isolates}:
        count = plant.counted((name for members in shared.values() for name in members), "device")
        text = f"Unchecked among their neighbours: {count} behind {plural(len(shared), 'delegate')}."
        yield _finding(NOTE, loosenings.CELL, text, shared)


def _of_zones(plant: Plant, audit: Audit, graph: Graph) -> Iterator[Finding]:
    if audit.zoned_by != zones.ZONE:
        yield _finding(MEDIUM, "no_zones", "The policy has no zones. Give each host a 'zone'.")
    else:
        if names := [name for one in audit.conduits for name in one.shared_delegates]:
            text = f"Zones meet unchecked behind {plural(len(set(names)), 'delegate')}."
            yield _finding(HIGH, "zones_share_delegate", text, names)
        if names := [
            name
            for zone in audit.zones
            if zone.name == zones.NO_ZONE
            for name in (*zone.devices, *zone.floating, *zone.networks)
        ]:
            yield _finding(NOTE, "unzoned", f"In no zone: {plant.counted(names, 'host')}.", names)
    enough = max(audit.machines / 2, _WIDE_REACH)
    if names := graph.wide(enough):
        text = f"Hopping onward leads to half the plant or more from {plant.counted(names, 'device')}."
        yield _finding(MEDIUM, "wide_reach", text, names)
    if audit.controller:
        text = "The controller holds every key, so its compromise reaches every device."
        yield _finding(NOTE, "controller", text, [audit.controller])


def _of_flows(plant: Plant, audit: Audit, verdicts: Verdicts) -> Iterator[Finding]:
    rules = plant.policy.rules
    if lines := [rules[at].line for at in verdicts.found if verdicts.is_unused(at)]:
        yield _finding(MEDIUM, "unused", f"Unused, expired or redundant: {plural(len(lines), 'flow')}.", lines=lines)
    if partly := {one.line for one in audit.unused if not one.whole}:
        yield _finding(NOTE, "partly_used", f"Used only in part: {plural(len(partly), 'flow')}.", lines=partly)
    undecided = [at for at in verdicts.traffic if verdicts.is_unused(at) is None and not rules[at].grant]
    if lines := [rules[at].line for at in undecided if not verdicts.traffic[at].unknown]:
        wait = figures.span(plant.unused_after)
        text = f"Idle, but watched for less than {wait}, which is too short to tell: {plural(len(lines), 'flow')}."
        yield _finding(NOTE, "too_early", text, lines=lines)
    if lines := [rules[at].line for at in undecided if verdicts.traffic[at].unknown]:
        text = f"Not counted, so that their use cannot be known: {plural(len(lines), 'flow')}."
        yield _finding(NOTE, "not_counted", text, lines=lines)
    if not any(one.traffic for one in audit.evidence):
        yield _finding(NOTE, "no_traffic", "With no evidence of traffic, this report cannot tell which flows are used.")
    if lines := [rule.line for rule in rules if not rule.reason]:
        yield _finding(NOTE, "no_reason", f"No reason is given for {plural(len(lines), 'flow')}.", lines=lines)


def _of_warnings(plant: Plant) -> Iterator[Finding]:
    policy, places = plant.policy, Places(plant.policy.file)
    # A warning has its line within its file.
    starts = {places.path(name): places.add(name) for name in policy.places.included}
    starts |= {str(places.of(rule.line)): rule.line for rule in policy.rules if rule.grant}
    lines = [starts.get(one.file, 0) + one.line for one in policy.warnings]
    for one, line in zip(policy.warnings[:_WARNINGS_SHOWN], lines, strict=False):
        yield _finding(NOTE, "policy_warning", f"Warning: {one.message}.", lines=[line])
    if others := lines[_WARNINGS_SHOWN:]:
        text = f"'hopper check' has {plural(len(others), 'further warning')}."
        yield _finding(NOTE, "policy_warning", text, lines=others)
