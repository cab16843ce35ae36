"""check, schema, apply, confirm and undo."""

import json
from dataclasses import asdict, replace
from pathlib import Path

from hopper.cli.commands import Result, summary
from hopper.cli.commands.delivery import delivery
from hopper.domain import changes, describe, encryption, strength, transitions
from hopper.domain.encryption import Readiness
from hopper.domain.model import Domain
from hopper.domain.strength import Strength
from hopper.policy import Note, Policy, channels, load, stages
from hopper.policy.delegates import cells
from hopper.policy.schema import policy_schema
from hopper.policy.stages import Rollout
from hopper.state import recovery, store, updates
from hopper.util import prose
from hopper.util.errors import HopperError


def check(file: str) -> Result:
    policy = load(file)
    plan = _policy_strength(policy)
    counts = {
        "hosts": len(policy.hosts),
        "forwarders": len(policy.forwarders),
        "rules": len(policy.rules),
        "flows": sum(map(channels.count, policy.grants.values())),
        "tests": policy.tests_passed,
    }
    said = {key: prose.plural(count, key.removesuffix("s")) for key, count in counts.items()}
    encrypted = sum(map(channels.count, policy.encrypted.values()))
    gaps = Readiness.of_policy(policy).gaps(policy.encrypted)
    lines = [
        f"Domain {policy.domain} is valid: {said['hosts']}, {said['forwarders']}, "
        f"{said['rules']} making {said['flows']}, {said['tests']} passed.",
        f"Crypto: {changes.describe_crypto(policy.settings.parameters)}.",
        *[f"To be encrypted: {encrypted:,} of the {said['flows']}."] * bool(encrypted),
        *encryption.describe(gaps),
        *describe.strength(plan),
    ]
    unchecked = {
        name: sorted(one.name for one in devices) for name, devices in sorted(cells(policy.hosts.values()).items())
    }
    if unchecked:
        lines += ["", "Behind a delegate, devices reach each other and the delegate unchecked:"]
        lines += [f"  {name}: {prose.names(devices, 200)}" for name, devices in unchecked.items()]
    data = {"domain": policy.domain, **counts, **asdict(policy.settings.parameters), "strength": asdict(plan)}
    data |= {"encrypted": encrypted, "unencrypted": [gap.as_json() for gap in gaps]}
    data["unchecked"] = [{"delegate": name, "devices": devices} for name, devices in unchecked.items()]
    return Result(lines, data, _warnings(policy, plan))


def schema() -> Result:
    return Result([json.dumps(policy_schema(), indent=2)])


def apply(
    file: str, state: Path, dry_run: bool, confirm_within: float | None, at_once: bool, wait: float | None
) -> Result:
    policy, unvouched = load(file), set[str]()
    if (dry_run or confirm_within) and not store.exists(state):
        updates.trial_of(None, confirm_within)
        old, new = None, transitions.create(policy)
        found = changes.between(old, new)
    else:
        with store.transaction(state, write=not dry_run, create=True) as opened:
            old = opened.load()
            trial = updates.trial_of(old, confirm_within)
            rollout = Rollout(policy.levels, policy.levels) if at_once else None
            new = transitions.update(old, policy, trial, rollout) if old else transitions.create(policy)
            if old:
                updates.check_partners(opened, new)
                updates.check_abilities(old, new)
                unvouched = updates.unvouched(opened, old, new)
            if new.trial and (not new.settings.controller or _controller_moved(old, new)):
                raise HopperError("moving or removing the controller cannot be tried out; leave out --confirm-within")
            if new.recovery and not recovery.obstacles(new):
                new = recovery.finish(new)
            if dry_run or new == old:
                found = changes.between(old, new)
            else:
                new, found = updates.put_in_force(opened, old, new, "apply on trial" if new.trial else "apply", policy)

    changed = old is None or new.serial != old.serial
    started = old is not None and new.step is not None and old.step is None
    reasons = replace(new, epochs=new.epochs[:1]).rekey_reasons() if started else []
    # A dry run's draw is thrown away, so its strength would say nothing about the plan to come.
    plan = _policy_strength(policy) if dry_run and (old is None or started) else strength.of_epoch(new.epochs[-1])
    result = Result([], warnings=_warnings(policy, plan) + _controller_moved(old, new) + _stages_skipped(old, new))
    if unvouched:
        result.warnings.append(
            "warning: this policy needs release 0.2.0, and these nodes or their spares have never reported theirs: "
            f"{prose.names(unvouched)}"
        )
    if changed:
        verb = ("Would update" if old else "Would create") if dry_run else ("Updated" if old else "Created")
        result.lines += [f"{verb} domain {new.name}, serial {new.serial}:", *describe.changes(found), ""]
        result.lines += [*describe.strength(plan), ""] if old is None or started else []
        result.lines += _after_apply(old, new, reasons, dry_run)
    else:
        result.lines += [f"Domain {new.name} is unchanged, at serial {new.serial}.", *describe.rekey_status(new)]
    gaps = Readiness.of_domain(new).gaps(new.encrypted)
    result.lines += [*describe.stage_status(new), *encryption.describe(gaps)]
    result.data = {
        **summary(new),
        "dry_run": dry_run,
        "changed": changed,
        "changes": [change._asdict() for change in found],
        "rekey_started": reasons,
        "strength": asdict(plan),
        "unencrypted": [gap.as_json() for gap in gaps],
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


def _controller_moved(old: Domain | None, new: Domain) -> list[str]:
    before, after = old.settings.controller if old else None, new.settings.controller
    if before and after and (before.port != after.port or not set(before.addresses) <= set(after.addresses)):
        return ["warning: the nodes cannot follow the controller to another address; run 'hopper enrol --all --again'"]
    return []


def _stages_skipped(old: Domain | None, new: Domain) -> list[str]:
    if not old:
        return []
    hosts, forwarders = old.addresses.keys() & new.addresses.keys(), old.forwarders.keys() & new.forwarders.keys()
    if not (names := stages.jumps(old.rollout.at, new.rollout.at, hosts, forwarders)):
        return []
    return [
        f"warning: this skips a stage for {prose.names(names)}, so packets are lost until every node has its bundle; "
        "go one stage at a time to lose none"
    ]


def confirm(state: Path, wait: float | None) -> Result:
    with store.transaction(state, write=True) as opened:
        old = opened.require()
        if not old.trial:
            raise HopperError("no policy is on trial; if its time ran out, 'hopper log' shows when it was undone")
        new, _ = updates.put_in_force(opened, old, transitions.confirm(old), "confirm")
    lines = [f"Confirmed, at serial {new.serial}.", *describe.rekey_status(new)]
    return delivery(Result(lines, summary(new)), state, new, wait)


def undo(state: Path, wait: float | None) -> Result:
    with store.transaction(state, write=True) as opened:
        new, found = updates.undo(opened, opened.require(), "undo")
    lines = [
        f"Back to the earlier policy, at serial {new.serial}:",
        *describe.changes(found),
        *describe.rekey_status(new),
    ]
    data = {**summary(new), "changes": [change._asdict() for change in found]}
    return delivery(Result(lines, data), state, new, wait)


def _policy_strength(policy: Policy) -> Strength:
    settings = policy.settings
    return strength.of_policy(settings.parameters, settings.distribution, set(policy.forwarders.values()))


def _warnings(policy: Policy, plan: Strength) -> list[str]:
    notes = policy.warnings + [Note(policy.file, policy.plan_line, f"weak key plan: {text}") for text in plan.warnings]
    return [f"{note.file}:{note.line}: warning: {note.message}" for note in notes]
