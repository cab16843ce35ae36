"""The summary: what an auditor should look at first."""

from collections.abc import Iterable, Iterator

from hopper.audit import loosenings, zones
from hopper.audit.model import HIGH, MEDIUM, NOTE, SEVERITIES, Audit, Finding
from hopper.audit.plant import Plant
from hopper.audit.reach import ROOT_KEYS
from hopper.state.survey import SILENT, UNENROLLED, UNHEARD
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


def find(plant: Plant, audit: Audit) -> list[Finding]:
    found = [*_of_state(plant), *_of_exceptions(plant, audit), *_of_zones(plant, audit), *_of_flows(audit)]
    found += [_finding(MEDIUM, "key_plan", f"Weak key plan: {text}.") for text in audit.strength.warnings]
    warnings, others = plant.policy.warnings[:_WARNINGS_SHOWN], plant.policy.warnings[_WARNINGS_SHOWN:]
    found += [_finding(NOTE, "policy_warning", f"Warning: {one.message}.", lines=[one.line]) for one in warnings]
    if others:
        text = f"'hopper check' has {plural(len(others), 'further warning')}."
        found.append(_finding(NOTE, "policy_warning", text, lines=(one.line for one in others)))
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
        text = f"The controller lists {plural(len(plant.alarms), 'alarm')}; see 'hopper status'."
        yield _finding(MEDIUM, "alarms", text, (one.node for one in plant.alarms))
    if domain.step or domain.rekey_reasons():
        yield _finding(MEDIUM, "rekey", "A rekey is not through. Until it is, keys that were withdrawn pass routers.")
    if domain.trial:
        yield _finding(NOTE, "trial", "The policy in force is on trial, and is undone unless it is confirmed.")
    absent = (SILENT, UNHEARD, UNENROLLED) if domain.settings.controller else ()
    if names := [node for node, rows in plant.rows.items() if all(row.state in absent for row in rows)]:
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


def _of_zones(plant: Plant, audit: Audit) -> Iterator[Finding]:
    if audit.zoned_by != zones.ZONE:
        yield _finding(MEDIUM, "no_zones", "The policy has no zones. Give each host a 'zone'.")
    else:
        if names := [name for one in audit.conduits for name in one.shared_delegates]:
            text = f"Zones meet unchecked behind {plural(len(set(names)), 'delegate')}."
            yield _finding(HIGH, "zones_share_delegate", text, names)
        if names := [
            row.name for table in (audit.devices, audit.networks) for row in table if row.zone == zones.NO_ZONE
        ]:
            yield _finding(NOTE, "unzoned", f"In no zone: {plant.counted(names, 'host')}.", names)
    enough = max(audit.machines / 2, _WIDE_REACH)
    if names := [one.name for one in audit.reach if one.onward >= enough and ROOT_KEYS not in one.through]:
        text = f"Hopping onward leads to half the plant or more from {plant.counted(names, 'device')}."
        yield _finding(MEDIUM, "wide_reach", text, names)
    if audit.controller:
        text = "The controller holds every key, so its compromise reaches every device."
        yield _finding(NOTE, "controller", text, [audit.controller])


def _of_flows(audit: Audit) -> Iterator[Finding]:
    if lines := [flow.line for flow in audit.flows if flow.unused]:
        yield _finding(MEDIUM, "unused", f"Unused, expired or redundant: {plural(len(lines), 'flow')}.", lines=lines)
    if partly := {one.line for one in audit.unused if not one.whole}:
        yield _finding(NOTE, "partly_used", f"Used only in part: {plural(len(partly), 'flow')}.", lines=partly)
    if not any(one.traffic for one in audit.evidence):
        yield _finding(NOTE, "no_traffic", "With no evidence of traffic, this report cannot tell which flows are used.")
    if lines := [flow.line for flow in audit.flows if not flow.reason]:
        yield _finding(NOTE, "no_reason", f"No reason is given for {plural(len(lines), 'flow')}.", lines=lines)
