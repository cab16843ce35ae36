"""enrol, spare, revoke and replace."""

from dataclasses import asdict
from pathlib import Path

from hopper.cli.commands import Result, summary
from hopper.cli.commands.delivery import delivery
from hopper.domain import describe, exposure, note, transitions
from hopper.domain.issuer import Issuer
from hopper.domain.model import Domain
from hopper.state import store, updates
from hopper.state.store import Store
from hopper.state.survey import CURRENT, UPDATING, survey
from hopper.util import files, prose
from hopper.util.errors import HopperError

_ADVICE = "On the node, run 'hopperctl enrol FILE' and start hopperd. Then delete every copy of the file."


def enrol(nodes: list[str], state: Path, output: Path | None, everyone: bool, again: bool) -> Result:
    if everyone == bool(nodes):
        raise HopperError("name the nodes to enrol, or give --all")
    warnings = []
    # The files are written before the commit: one that was not saved is useless, but no node is left without its own.
    with store.transaction(state, write=True) as opened:
        old = domain = opened.require(nodes[0] if len(nodes) == 1 else None)
        domain.require_controller()
        domain.require_caught_up()
        regular = {one.node: one for one in opened.installations() if not one.spare}
        if everyone:
            nodes = [
                node for node in domain.nodes if node not in domain.revoked_nodes and (again or node not in regular)
            ]
        nodes = list(dict.fromkeys(nodes))
        for node in nodes:
            domain.require_issuable(node)
            if node in regular and regular[node].generation and not again:
                raise HopperError(
                    f"{node!r} is enrolled; add --again if that machine has lost its state or its contact, "
                    "or use 'hopper replace' for another machine"
                )
            if node in regular:
                domain = updates.supersede(opened, domain, node)
                warnings.append(f"warning: the earlier enrolment of {node} no longer works")
        written, issuer = _places(nodes, output, ".enrolment", several=everyone or len(nodes) > 1), Issuer(domain)
        details = [_issue(opened, issuer, node, path) for node, path in written.items()]
        if nodes:
            opened.save(old, domain, "enrol", details)
    lines = [f"Wrote {path} for {node}." for node, path in written.items()]
    data = {**summary(domain), "files": {node: str(path) for node, path in written.items()}}
    return Result([*lines, _ADVICE] if lines else ["Every node has an enrolment already."], data, warnings)


def spare(node: str, state: Path, output: Path | None) -> Result:
    with store.transaction(state, write=True) as opened:
        domain = opened.require(node)
        domain.require_controller()
        domain.require_issuable(node)
        if domain.trial:
            raise HopperError("a policy is on trial, and a spare would keep it; run 'hopper confirm' or 'hopper undo'")
        path = _places([node], output, ".spare")[node]
        opened.save(domain, domain, "spare", [_issue(opened, Issuer(domain), node, path, spare=True)])
    result = Result([f"Wrote {path}, a spare for {node}.", _ADVICE], {**summary(domain), "files": {node: str(path)}})
    result.lines.append("It works with no controller until the next rekey, and with one until the control keys change.")
    if not domain.settled:
        result.warnings.append("warning: a rekey is under way, so this spare will soon need the controller")
    return result


def revoke(node: str, state: Path, dry_run: bool, wait: float | None) -> Result:
    with store.transaction(state, write=not dry_run) as opened:
        domain = opened.require()
        domain.require_node(node)
        if node in domain.revoked_nodes:
            return Result([f"{node} is revoked already."], summary(domain))
        if domain.settings.controller and domain.settings.controller.host == node:
            raise HopperError(f"{node!r} runs the controller and so has known every key; create a new domain instead")
        domain.require_caught_up()
        found = exposure.of(domain, node)
        others = [row for row in survey(opened, domain) if row.node != node and row.installation]
        stranded = sorted({row.name for row in others if row.state not in (CURRENT, UPDATING)})
        result = Result([*exposure.describe(node, found)])
        # A device never knew the control keys, so they stay and nobody can miss them.
        stranded = [] if found.via else stranded
        if stranded:
            result.lines.append(
                f"  from the controller, unless they are heard from during the rekey: {prose.names(stranded)}"
            )
        if not (found.peers or found.root_keys or found.behind or stranded):
            result.lines.append("  nobody")
        if not dry_run:
            domain = _distrust(opened, domain, node, note.REVOKED, result)
    result.data = {**summary(domain), "node": node, "dry_run": dry_run, **asdict(found), "stranded": stranded}
    if dry_run:
        return Result([*result.lines, "Nothing was written."], result.data)
    result.lines += [f"Revoked {node}, at serial {domain.serial}.", *describe.rekey_status(domain)]
    if domain.settings.controller and not found.via:
        result.lines.append("The control keys change too. Issue spares again, and take a new backup.")
    return delivery(result, state, domain, wait)


def replace(node: str, state: Path, output: Path | None, wait: float | None) -> Result:
    result, written = Result([]), {}
    with store.transaction(state, write=True) as opened:
        domain = opened.require()
        domain.require_node(node)
        domain.require_caught_up()
        if output and (via := domain.profiles[node].via):
            raise HopperError(f"{node!r} is behind {via[0]!r} and has no enrolment; leave out -o")
        partners = exposure.of(domain, node).partners if node not in domain.revoked_nodes else []
        domain = _distrust(opened, domain, node, note.REPLACED, result)
        result.lines.append(f"The machine that was {node} is out, at serial {domain.serial}.")
        if partners:
            result.lines.append(
                f"For the devices that {prose.names(partners)} also serves, only the rekey shuts it out."
            )
        if domain.settings.controller and node in domain.nodes:
            written = _places([node], output, ".enrolment")
            opened.save(domain, domain, "enrol", [_issue(opened, Issuer(domain), node, written[node])])
            result.lines += [f"Wrote {written[node]} for the new one.", _ADVICE]
        elif output:
            raise HopperError("with no controller there is no enrolment; leave out -o, and then run 'hopper bundle'")
    result.lines += describe.rekey_status(domain)
    if (
        domain.settings.controller
        and domain.settings.links_of(node)
        and (domain.control.rotating or domain.control.due)
    ):
        result.lines.append("It ends a link, so the control keys change too. Issue spares again.")
    result.data = {**summary(domain), "files": {name: str(path) for name, path in written.items()}}
    return delivery(result, state, domain, wait)


def _distrust(opened: Store, old: Domain, node: str, kind: int, result: Result) -> Domain:
    if old.trial:
        # Otherwise nodes that undo the trial by themselves would trust the node again.
        old, _ = updates.undo(opened, old, "undo before a revocation")
        result.warnings.append("warning: the policy that was on trial is undone; apply it again")
        if kind != note.REVOKED:
            old.require_node(node)
    revoking = kind == note.REVOKED
    new = transitions.distrust(old, node, f"{node} was {'revoked' if revoking else 'replaced'}", for_good=revoking)
    new = updates.end_installations(opened, new, node, kind)
    opened.save(old, new, "revoke" if revoking else "replace", [node, describe.epochs(new)])
    return new


def _issue(opened: Store, issuer: Issuer, node: str, path: Path, spare: bool = False) -> str:
    contents, number = updates.install(opened, issuer, node, spare)
    files.write_secret(path, contents)
    return f"{node}, installation {number}"


def _places(nodes: list[str], output: Path | None, suffix: str, several: bool = False) -> dict[str, Path]:
    if output and not several and not output.is_dir():
        return {nodes[0]: output}
    folder = output or Path()
    try:
        folder.mkdir(0o700, exist_ok=True)
    except OSError as error:
        raise HopperError(f"{folder}: {error.strerror}; give -o a directory for the files") from None
    return {node: folder / (node.replace("%", "%25").replace("/", "%2F") + suffix) for node in nodes}
