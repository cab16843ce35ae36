"""bundle, keys and rekey."""

from dataclasses import asdict
from pathlib import Path

from hopper.bundle import encode
from hopper.cli.commands import Result, summary
from hopper.cli.commands.delivery import delivery
from hopper.domain import changes, describe, strength, transitions
from hopper.domain.issuer import Issuer
from hopper.domain.model import LEARN, RETIRE
from hopper.state import store
from hopper.util import files
from hopper.util.errors import HopperError


def bundle(node: str, state: Path, output: Path) -> Result:
    with store.transaction(state) as opened:
        domain = opened.require(node)
    domain.require_issuable(node)
    files.write_secret(output, encode(Issuer(domain).bundle(node)))
    epochs = " and ".join(str(epoch.number) for epoch in domain.epochs)
    result = Result([f"Wrote {output}: node {node}, serial {domain.serial}, epoch{'s' * bool(domain.step)} {epochs}."])
    if domain.settings.controller:
        result.warnings.append("warning: a bundle lasts only until the next rekey; 'hopper enrol' makes a node follow")
    return result


def rekey(state: Path, control: bool, step: bool, wait: float | None) -> Result:
    with store.transaction(state, write=True) as opened:
        old = opened.require()
        old.require_caught_up()
        if control:
            old.require_controller()
        has_next_step = old.step or old.rekey_is_due or old.control.due or old.control.rotating
        if (step or not old.settings.controller) and has_next_step and not control:
            if old.trial:
                raise HopperError("a policy is on trial, and rekeys wait; run 'hopper confirm' or 'hopper undo' first")
            new, steps = transitions.advance(old)
        else:
            new = transitions.request_rekey(old, "it was asked for", control)
            steps = [LEARN] * (new.step != old.step)
        opened.save(old, new, f"rekey: {' and '.join(steps) or 'queued'}", [describe.epochs(new)])
    result = Result([], {**summary(new), "steps": steps})
    if LEARN in steps:
        plan = strength.of_epoch(new.epochs[-1])
        result.lines += [*describe.strength(plan), ""]
        result.warnings += [f"warning: {message}" for message in plan.warnings]
    if RETIRE in steps:
        result.lines.append(f"Rekey step 3 of 3, retire: the keys of epoch {old.epochs[0].number} are wiped.")
        result.lines.append(
            "The queued rekey begins in the same round."
            if LEARN in steps
            else f"Load a bundle of serial {new.serial} on every node to finish."
        )
    if control:
        result.lines.append("The control keys change too. Nodes that miss this, and spares, must be issued again.")
    result.lines += describe.rekey_status(new)
    return delivery(result, state, new, wait)


def keys(state: Path, reveal: bool) -> Result:
    with store.transaction(state) as opened:
        domain = opened.require()
    result = Result([f"Domain {domain.name}, serial {domain.serial}.", *describe.rekey_status(domain)], summary(domain))
    result.data["epochs"] = []
    for epoch in domain.epochs:
        plan, send = strength.of_epoch(epoch), epoch.number == domain.sending
        entry = {"epoch": epoch.number, **asdict(epoch.parameters), "send": send, "strength": asdict(plan)}
        use = "sending" if send else "accepted"
        result.lines += ["", f"Epoch {epoch.number} ({use}): {changes.describe_crypto(epoch.parameters)}."]
        result.lines += describe.strength(plan)
        result.warnings += [f"warning: epoch {epoch.number}: {message}" for message in plan.warnings]
        if reveal:
            held = {
                name: epoch.plan[epoch.members[name]] for name in sorted(domain.forwarders) if name in epoch.members
            }
            entry |= {"root_keys": [key.hex() for key in epoch.root_keys], "forwarders": held}
            result.lines += ["", *(f"  root key {index}: {key.hex()}" for index, key in enumerate(epoch.root_keys))]
            result.lines += [f"  {name} holds keys {', '.join(map(str, indices))}" for name, indices in held.items()]
        result.data["epochs"].append(entry)
    return result
