"""What each subcommand does. A command returns its result; the command line prints it as text or as JSON."""

import unicodedata
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from hopper import changes, channels, export, report, store, strength
from hopper.bundle import encode
from hopper.domain import LEARN, RETIRE, Domain, Epoch, advance, create, update
from hopper.errors import HopperError
from hopper.policy import Note, Policy, load
from hopper.strength import Strength


@dataclass
class Result:
    lines: list[str]
    data: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def check(policy_path: str) -> Result:
    policy = load(policy_path)
    plan = _policy_strength(policy)
    counts = {
        "hosts": len(policy.hosts),
        "forwarders": len(policy.forwarders),
        "rules": len(policy.rules),
        "flows": sum(map(channels.count, policy.grants.values())),
        "tests": policy.tests_passed,
    }
    said = {key: report.plural(count, key.removesuffix("s")) for key, count in counts.items()}
    lines = [
        f"Domain {policy.domain} is valid: {said['hosts']}, {said['forwarders']}, "
        f"{said['rules']} making {said['flows']}, {said['tests']} passed.",
        f"Crypto: {changes.describe_crypto(policy.settings.parameters)}.",
        *report.strength(plan),
    ]
    data = {"domain": policy.domain, **counts, **asdict(policy.settings.parameters), "strength": asdict(plan)}
    return Result(lines, data, _warnings(policy, plan))


def apply(policy_path: str, directory: Path, dry_run: bool) -> Result:
    policy = load(policy_path)
    old, reasons = None, list[str]()
    if dry_run and not store.exists(directory):
        new = create(policy)
    else:
        with store.transaction(directory, write=not dry_run, create=True) as state:
            old = state.load()
            new, reasons = update(old, policy) if old else (create(policy), [])
            if not dry_run and new is not old:
                state.save(old, new)

    # A dry run's draw is thrown away, so its strength would say nothing about the plan to come.
    undrawn = dry_run and (old is None or bool(reasons))
    plan = _policy_strength(policy) if undrawn else _epoch_strength(new.epochs[-1])
    found = changes.between(old, new)
    if new is old:
        lines = [f"Domain {new.name} is unchanged, at serial {new.serial}.", *report.rekey_status(new)]
    else:
        verb = ("Would update" if old else "Would create") if dry_run else ("Updated" if old else "Created")
        lines = [f"{verb} domain {new.name}, serial {new.serial}:", *report.changes(found), ""]
        if old is None or reasons:
            lines += [*report.strength(plan), ""]
        lines += _after_apply(new, reasons, dry_run)
    data = {
        **_summary(new),
        "dry_run": dry_run,
        "changed": new is not old,
        "changes": [change._asdict() for change in found],
        "rekey_started": reasons,
        "strength": asdict(plan),
    }
    return Result(lines, data, _warnings(policy, plan))


def _after_apply(domain: Domain, reasons: list[str], dry_run: bool) -> list[str]:
    if dry_run:
        action = "start" if reasons else "queue"
        reasons = reasons or domain.rekey_reasons()
        return [f"This would {action} a rekey: {', '.join(reasons)}."] * bool(reasons) + ["Nothing was written."]
    lines = [f"This starts a rekey: {', '.join(reasons)}."] if reasons else []
    lines += report.rekey_status(domain)
    return lines or ["Write each node's bundle with 'hopper bundle', and load it there with 'hopperctl load'."]


def bundle(node: str, directory: Path, output: Path) -> Result:
    # An ASCII locale hands over a UTF-8 argument as escaped bytes.
    node = unicodedata.normalize("NFC", node.encode(errors="surrogateescape").decode(errors="replace"))
    with store.transaction(directory) as state:
        domain = state.require(node)
    if output.name.startswith(store.FILE_NAME) and output.parent.resolve() == directory.resolve():
        raise HopperError(f"{output}: this name belongs to the domain's state; give -o another")
    export.write_secret(output, encode(export.bundle_for(domain, node)))
    epochs = " and ".join(str(epoch.number) for epoch in domain.epochs)
    return Result([f"Wrote {output}: node {node}, serial {domain.serial}, epoch{'s' * bool(domain.step)} {epochs}."])


def rekey(directory: Path) -> Result:
    with store.transaction(directory, write=True) as state:
        old = state.require()
        new, steps = advance(old)
        state.save(old, new)
    result = Result([], {**_summary(new), "steps": steps})
    if LEARN in steps:
        plan = _epoch_strength(new.epochs[-1])
        result.lines += [*report.strength(plan), ""]
        result.warnings += [f"warning: {message}" for message in plan.warnings]
    if RETIRE in steps:
        result.lines.append(f"Rekey step 3 of 3, retire: the keys of epoch {old.epochs[0].number} are wiped.")
        result.lines.append(
            "The queued rekey begins in the same round."
            if LEARN in steps
            else f"Load a bundle of serial {new.serial} on every node to finish."
        )
    result.lines += report.rekey_status(new)
    return result


def keys(directory: Path, reveal: bool) -> Result:
    with store.transaction(directory) as state:
        domain = state.require()
    result = Result([f"Domain {domain.name}, serial {domain.serial}.", *report.rekey_status(domain)], _summary(domain))
    result.data["epochs"] = []
    for epoch in domain.epochs:
        plan, send = _epoch_strength(epoch), epoch.number == domain.sending
        entry = {"epoch": epoch.number, **asdict(epoch.parameters), "send": send, "strength": asdict(plan)}
        use = "sending" if send else "accepted"
        result.lines += ["", f"Epoch {epoch.number} ({use}): {changes.describe_crypto(epoch.parameters)}."]
        result.lines += report.strength(plan)
        result.warnings += [f"warning: epoch {epoch.number}: {message}" for message in plan.warnings]
        if reveal:
            held = {name: epoch.plan[epoch.members[name]] for name in sorted(domain.forwarders)}
            entry |= {"root_keys": [key.hex() for key in epoch.root_keys], "forwarders": held}
            result.lines += ["", *(f"  root key {index}: {key.hex()}" for index, key in enumerate(epoch.root_keys))]
            result.lines += [f"  {name} holds keys {', '.join(map(str, indices))}" for name, indices in held.items()]
        result.data["epochs"].append(entry)
    return result


def _summary(domain: Domain) -> dict[str, Any]:
    rekey_state = {"step": domain.step, "queued": bool(domain.rekey_reasons())}
    return {"domain": domain.name, "serial": domain.serial, "rekey": rekey_state}


def _policy_strength(policy: Policy) -> Strength:
    settings = policy.settings
    return strength.of_policy(settings.parameters, settings.distribution, set(policy.forwarders.values()))


def _epoch_strength(epoch: Epoch) -> Strength:
    return strength.of_plan(epoch.parameters, epoch.distribution, epoch.plan)


def _warnings(policy: Policy, plan: Strength) -> list[str]:
    notes = policy.warnings + [Note(policy.file, policy.plan_line, f"weak key plan: {text}") for text in plan.warnings]
    return [f"{note.file}:{note.line}: warning: {note.message}" for note in notes]
