"""bundle, keys and rekey."""

from dataclasses import asdict
from pathlib import Path

from hopper.cli.commands import Result, summary
from hopper.cli.commands.delivery import delivery
from hopper.domain import LEARN, RETIRE, changes, describe, joiners, strength
from hopper.operations.keys import start_or_step_rekey, write_bundle
from hopper.state import State


def bundle(node: str, state: State, output: Path) -> Result:
    domain = write_bundle(node, state, output)
    if node in domain.settings.relays:
        advice = "On the relay, run 'hopperctl load FILE' and start hopperd. Then delete every copy of the file."
        return Result([f"Wrote {output}: relay {node}, which needs no other through rekeys and new links.", advice])
    epochs = " and ".join(str(epoch.number) for epoch in domain.epochs)
    result = Result([f"Wrote {output}: node {node}, serial {domain.serial}, epoch{'s' * bool(domain.step)} {epochs}."])
    if domain.settings.controller:
        result.warnings.append("warning: a bundle lasts only until the next rekey; 'hopper enrol' makes a node follow")
    return result


def rekey(state: State, control: bool, step: bool, wait: float | None) -> Result:
    old, new, steps = start_or_step_rekey(state, control, step)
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


def keys(state: State, reveal: bool) -> Result:
    domain = state.read()
    result = Result([f"Domain {domain.name}, serial {domain.serial}.", *describe.rekey_status(domain)], summary(domain))
    if domain.settings.controller:
        result.data["controller_key"] = joiners.public_key(domain).hex()
        result.lines.append(f"The controller's public key, for joining: {result.data['controller_key']}")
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
