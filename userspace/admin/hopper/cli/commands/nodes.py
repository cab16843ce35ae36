"""enrol, spare, revoke and replace."""

from dataclasses import asdict
from pathlib import Path

from hopper.cli.commands import Result, summary
from hopper.cli.commands.delivery import delivery
from hopper.domain import Domain, describe, exposure
from hopper.operations.nodes import enrol_nodes, issue_spare, replace_node, revoke_node
from hopper.state import State
from hopper.util.prose import names

_ADVICE = "On the node, run 'hopperctl enrol FILE' and start hopperd. Then delete every copy of the file."
_UNDONE = "warning: the policy that was on trial is undone; apply it again"
_MACHINE_REPLACED = "The machine that was {node} is out, at serial {serial}."
_NEW_KEYS = "{node} gets new keys, at serial {serial}, and its flows may stop until the rekey has switched."
_REPLACED = {
    exposure.NETWORK: f"{_NEW_KEYS} That shuts out no machine in the network.",
    exposure.FLOATING: f"{_NEW_KEYS} To shut out a machine that shares it, replace that one.",
    exposure.UNMANAGED: "{node} is admitted, at serial {serial}. It has no keys, so this shuts out no machine.",
}


def enrol(nodes: list[str], state: State, output: Path | None, everyone: bool, again: bool) -> Result:
    domain, written, superseded = enrol_nodes(nodes, state, output, everyone, again)
    warnings = [f"warning: the earlier enrolment of {node} no longer works" for node in superseded]
    lines = [f"Wrote {path} for {node}." for node, path in written.items()]
    data = {**summary(domain), "files": {node: str(path) for node, path in written.items()}}
    return Result(
        [*lines, _ADVICE]
        if lines
        else [
            "Every node has an enrolment already, or joins by itself."
            if domain.settings.joining
            else "Every node has an enrolment already."
        ],
        data,
        warnings,
    )


def spare(node: str, state: State, output: Path | None) -> Result:
    domain, path = issue_spare(node, state, output)
    result = Result([f"Wrote {path}, a spare for {node}.", _ADVICE], {**summary(domain), "files": {node: str(path)}})
    result.lines.append("It works with no controller until the next rekey, and with one until the control keys change.")
    if not domain.settled:
        result.warnings.append("warning: a rekey is under way, so this spare will soon need the controller")
    return result


def _shut_out(domain: Domain, node: str, marks: list[bytes]) -> list[str]:
    identity = domain.settings.identity_of(node)
    if identity and identity.subject and not marks:
        cause = f"No certificate is known to have joined as {node}, so any for its subject could once it is replaced"
        return [f"{cause}. If the old machine has one, name a key under 'joining', or add the maker's 'crl'."]
    return [f"The key whose fingerprint starts with {mark.hex()} can never join again." for mark in marks]


def revoke(node: str, state: State, dry_run: bool, wait: float | None) -> Result:
    domain, found, undid_trial, stranded, _, shut_keys = revoke_node(node, state, dry_run)
    if not found:
        result = Result([f"{node} is revoked already."], summary(domain))
        return delivery(result, state, domain, wait) if wait and not dry_run else result
    data = {**summary(domain), "node": node, "dry_run": dry_run, **asdict(found), "stranded": stranded}
    result = Result([*exposure.describe(node, found)], data, [_UNDONE] * undid_trial)
    if stranded:
        result.lines.append(f"  from the controller, unless they are heard from during the rekey: {names(stranded)}")
    if not (found.peers or found.root_keys or found.behind or stranded):
        result.lines.append("  nobody")
    result.lines += exposure.limits(node, found)
    if dry_run:
        return Result([*result.lines, "Nothing was written."], result.data)
    result.lines += [f"Revoked {node}, at serial {domain.serial}.", *_shut_out(domain, node, shut_keys)]
    result.lines += describe.rekey_status(domain)
    if domain.settings.controller and found.kind == exposure.NODE:
        result.lines.append("The control keys change too. Issue spares again, and take a new backup.")
    return delivery(result, state, domain, wait)


def replace(node: str, state: State, output: Path | None, wait: float | None) -> Result:
    domain, found, undid_trial, _, written, shut_keys = replace_node(node, state, output)
    lines = [_REPLACED.get(exposure.kind_of(domain, node), _MACHINE_REPLACED).format(node=node, serial=domain.serial)]
    if found and found.partners:
        shared = "addresses" if found.floating else "devices"
        lines.append(f"For the {shared} that {names(found.partners)} also serves, only the rekey shuts it out.")
    if written:
        lines += [f"Wrote {written[node]} for the new one.", _ADVICE]
    lines += _shut_out(domain, node, shut_keys) if found else []
    lines += describe.rekey_status(domain)
    settings, control = domain.settings, domain.control
    if settings.controller and settings.links_of(node) and (control.rotating or control.due):
        lines.append("It ends a link, so the control keys change too. Issue spares again.")
    data = {**summary(domain), "files": {name: str(path) for name, path in written.items()}}
    return delivery(Result(lines, data, [_UNDONE] * undid_trial), state, domain, wait)
