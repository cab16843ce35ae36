"""check, schema, apply, confirm and undo."""

import json
from dataclasses import asdict
from hashlib import sha256

from hopper.cli.commands import Result, summary
from hopper.cli.commands.delivery import delivery
from hopper.domain import Domain, changes, describe, encryption, relays, unchecked
from hopper.domain.encryption import Readiness
from hopper.domain.strength import Strength
from hopper.operations.policy import apply_policy, check_policy, confirm_trial, undo_trial
from hopper.policy import Policy, channels
from hopper.policy.schema import policy_schema
from hopper.state import State
from hopper.state.history import Serial
from hopper.util import prose, times
from hopper.util.clock import BEHIND_SECONDS


def check(file: str) -> Result:
    policy, plan, gaps = check_policy(file)
    networks = sum(host.is_network for host in policy.hosts.values())
    counts = {
        "hosts": len(policy.hosts) - networks,
        "networks": networks,
        "forwarders": len(policy.forwarders),
        "rules": len(policy.rules),
        "flows": sum(map(channels.count, policy.grants.values())),
        "tests": policy.tests_passed,
    }
    said = {key: prose.plural(count, key.removesuffix("s")) for key, count in counts.items()}
    encrypted = sum(map(channels.count, policy.encrypted.values()))
    ends = said["hosts"] + f", {said['networks']}" * bool(networks)
    lines = [
        f"Domain {policy.domain} is valid: {ends}, {said['forwarders']}, "
        f"{said['rules']} making {said['flows']}, {said['tests']} passed.",
        f"Crypto: {changes.describe_crypto(policy.settings.parameters)}.",
        *[f"To be encrypted: {encrypted:,} of the {said['flows']}."] * bool(encrypted),
        *encryption.describe(gaps),
        *describe.strength(plan),
    ]
    digest, included = sha256(policy.source).hexdigest(), policy.places.included
    if included:
        lines.insert(1, f"It includes {prose.names(included)}. With those, its SHA-256 is {digest}.")
    cells, untagged = sorted(unchecked.cells_of(policy)), unchecked.flows_of_policy(policy, policy.grants)
    unmanaged = sorted(name for name, host in policy.hosts.items() if host.unmanaged)
    for part in (list(unchecked.describe_unmanaged(unmanaged, untagged)), list(unchecked.describe_cells(cells))):
        lines += ["", *part] if part else []
    data = {"domain": policy.domain, **counts, **asdict(policy.settings.parameters), "strength": asdict(plan)}
    data |= {"encrypted": encrypted, "unencrypted": [gap.as_json() for gap in gaps]}
    data |= {"unmanaged": unmanaged, "unauthenticated": [one.as_json() for one in untagged]}
    data |= {"sha256": digest, "included": included}
    data["unchecked"] = [_cell_as_json(cell) for cell in cells if cell.unchecked]
    return Result(lines, data, _warnings(policy, plan))


def _cell_as_json(cell: unchecked.Cell) -> dict[str, object]:
    devices = sorted({name for names in cell.unchecked for name in names} - {cell.delegate})
    same_port = list(map(sorted, cell.same_port))
    return {"delegate": cell.delegate, "devices": devices, "isolate": cell.isolates, "same_port": same_port}


def schema() -> Result:
    return Result([json.dumps(policy_schema(), indent=2)])


def apply(
    file: str,
    state: State,
    dry_run: bool,
    confirm_within: float | None,
    at_once: bool,
    ignore_room: list[str] | None,
    if_serial: tuple[int, int | None] | None,
    wait: float | None,
) -> Result:
    since = Serial(*if_serial) if if_serial else None
    done = apply_policy(file, state, dry_run, confirm_within, at_once, ignore_room or (), since)
    old, new, found, plan, reasons = done.old, done.new, done.changes, done.strength, done.rekey_started
    changed = old is None or new.serial != old.serial
    result = Result([], warnings=_warnings(done.policy, plan))
    if done.controller_moved:
        result.warnings.append(
            "warning: the nodes cannot follow the controller to another address; run 'hopper enrol --all --again'"
        )
    if done.skipping:
        result.warnings.append(
            f"warning: this skips a stage for {prose.names(done.skipping)}, so packets are lost until every node has "
            "its bundle; go one stage at a time to lose none"
        )
    if done.unvouched:
        result.warnings.append(
            "warning: this policy needs release 0.2.0, and these nodes or their spares have never reported theirs: "
            f"{prose.names(done.unvouched)}"
        )
    if old and (behind := old.judged_at - new.judged_at) > BEHIND_SECONDS:
        result.warnings.append(
            f"warning: the clock is {times.describe_duration(behind)} behind the state, so flows that had expired may "
            "be back; if it is wrong, set it and apply again"
        )
    if done.old:
        result.warnings += [f"warning: {text}" for text in relays.cautions(done.old, done.new)]
    result.warnings += [f"warning: a rekey may cut a node off: {one}" for one in done.overflows]
    if changed:
        verb = ("Would update" if old else "Would create") if dry_run else ("Updated" if old else "Created")
        result.lines += [f"{verb} domain {new.name}, serial {new.serial}:", *describe.changes(found), ""]
        result.lines += [*describe.strength(plan), ""] if old is None or (new.step and not old.step) else []
        result.lines += _after_apply(old, new, reasons, dry_run)
    else:
        result.lines += [f"Domain {new.name} is unchanged, at serial {new.serial}.", *describe.rekey_status(new)]
        if old and old.policy_digest != new.policy_digest:
            stored = "would be stored" if dry_run else f"is stored, as serial {done.serial}"
            result.lines.insert(1, f"The policy's new text {stored}. It changes nothing for the nodes.")
    result.lines += [f"It keeps {describe.grant(one)}" for one in new.timed]
    gaps = Readiness.of_domain(new).gaps(new.encrypted)
    result.lines += [*describe.stage_status(new), *encryption.describe(gaps)]
    untagged = unchecked.flows_of_domain(new)
    result.lines += unchecked.describe_unmanaged(describe.unmanaged_hosts(new), untagged)
    result.data = {
        **summary(new),
        "dry_run": dry_run,
        "changed": changed,
        "if_serial": None if dry_run else str(done.serial),
        "changes": [change._asdict() for change in found],
        "rekey_started": reasons,
        "strength": asdict(plan),
        "unencrypted": [gap.as_json() for gap in gaps],
        "unauthenticated": [one.as_json() for one in untagged],
    }
    return result if dry_run or old is None else delivery(result, state, new, wait)


def _after_apply(old: Domain | None, domain: Domain, reasons: list[str], dry_run: bool) -> list[str]:
    if dry_run:
        action = "start" if reasons else "queue"
        reasons = reasons or domain.rekey_reasons()
        return [f"This would {action} a rekey: {', '.join(reasons)}."] * bool(reasons) + ["Nothing was written."]
    lines = [f"This starts a rekey: {', '.join(reasons)}."] if reasons else []
    lines += describe.rekey_status(domain)
    if not domain.settings.controller:
        return lines or ["Write each node's bundle with 'hopper bundle', and load it there with 'hopperctl load'."]
    if not old or not old.settings.controller:
        return [*lines, "Start 'hopper controller', and give each node the file that 'hopper enrol' writes for it."]
    if newcomers := domain.nodes.keys() - old.nodes.keys():
        lines.append(f"Run 'hopper enrol' for {prose.names(newcomers)}.")
    return lines


def confirm(state: State, wait: float | None) -> Result:
    new = confirm_trial(state)
    lines = [f"Confirmed, at serial {new.serial}.", *describe.rekey_status(new)]
    return delivery(Result(lines, summary(new)), state, new, wait)


def undo(state: State, wait: float | None) -> Result:
    new, found = undo_trial(state)
    lines = [
        f"Back to the earlier policy, at serial {new.serial}:",
        *describe.changes(found),
        *describe.rekey_status(new),
    ]
    data = {**summary(new), "changes": [change._asdict() for change in found]}
    return delivery(Result(lines, data), state, new, wait)


def _warnings(policy: Policy, plan: Strength) -> list[str]:
    notes = policy.warnings + [policy.note(policy.plan_line, f"weak key plan: {text}") for text in plan.warnings]
    return [f"{note.place}: warning: {note.message}" for note in notes]
