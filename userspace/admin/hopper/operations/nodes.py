"""Enrols nodes, issues spares, and takes a machine's keys out of use."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hopper.domain import Domain, describe, exposure, joiners, note, transitions
from hopper.domain.exposure import Exposure
from hopper.domain.issuer import Issuer
from hopper.state import State, Store, updates
from hopper.state.store import UnavailableError
from hopper.state.survey import ASLEEP, CURRENT, UPDATING, survey
from hopper.util import files
from hopper.util.errors import HopperError


class Enrolled(NamedTuple):
    """`superseded` are the nodes whose earlier enrolment has ended."""

    domain: Domain
    files: dict[str, Path]
    superseded: list[str]


class Distrusted(NamedTuple):
    """`known` is None if it was revoked already. `stranded` nodes would miss the new control keys.

    `shut_keys` are the marks of the keys that can no longer join.
    """

    domain: Domain
    known: Exposure | None
    undid_trial: bool
    stranded: list[str]
    files: dict[str, Path]
    shut_keys: list[bytes]


def enrol_nodes(nodes: list[str], state: State, output: Path | None, everyone: bool, again: bool) -> Enrolled:
    if everyone == bool(nodes):
        raise HopperError("name the nodes to enrol, or give --all")
    # The files are written before the commit: one that was not saved is useless, but no node is left without its own.
    with state.transaction(write=True) as opened:
        old = domain = opened.require(nodes[0] if len(nodes) == 1 else None)
        domain.require_controller()
        domain.require_caught_up()
        regular = {one.node: one for one in opened.installations() if not one.spare}
        if everyone:
            by_file = (node for node in domain.nodes if not domain.settings.identity_of(node))
            nodes = [node for node in by_file if node not in domain.revoked_nodes and (again or node not in regular)]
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
        written, issuer = _places(nodes, output, ".enrolment", several=everyone or len(nodes) > 1), Issuer(domain)
        now = state.policy_time(domain)
        details = [_issue(opened, issuer, node, path, now) for node, path in written.items()]
        if nodes:
            opened.save(old, domain, "enrol", details)
    return Enrolled(domain, written, [node for node in nodes if node in regular])


def issue_spare(node: str, state: State, output: Path | None) -> tuple[Domain, Path]:
    with state.transaction(write=True) as opened:
        domain = opened.require(node)
        domain.require_controller()
        domain.require_issuable(node)
        if domain.trial:
            raise HopperError("a policy is on trial, and a spare would keep it; run 'hopper confirm' or 'hopper undo'")
        path = _places([node], output, ".spare")[node]
        opened.save(
            domain, domain, "spare", [_issue(opened, Issuer(domain), node, path, state.policy_time(domain), spare=True)]
        )
    return domain, path


def revoke_node(node: str, state: State, dry_run: bool) -> Distrusted:
    with state.transaction(write=not dry_run) as opened:
        # Receivers wait for this, so only the node's own flows are read. Undoing a trial takes them all.
        old = opened.require(node)
        old = opened.with_flows(old) if old.trial else old
        old.require_node(node)
        if node in old.revoked_nodes:
            return Distrusted(old, None, False, [], {}, [])
        if old.settings.controller and old.settings.controller.host == node:
            raise HopperError(f"{node!r} runs the controller and so has known every key; create a new domain instead")
        old.require_caught_up()
        known = exposure.of(old, node)
        new = old if dry_run else _distrust(opened, old, node, note.REVOKED, state.now())
    # A device never knew the control keys, so they stay and nobody can miss them.
    stranded = _unreached(state, old, node) if node in old.nodes else []
    return Distrusted(new, known, bool(old.trial) and not dry_run, stranded, {}, new.shut_keys[len(old.shut_keys) :])


def _unreached(state: State, domain: Domain, but_for: str) -> list[str]:
    """The revocation is saved by now, and must not be reported as failed."""
    rows = []
    with suppress(UnavailableError), state.transaction() as opened:
        rows = [row for row in survey(opened, domain, state.reports()) if row.node != but_for and row.installation]
    return sorted({row.name for row in rows if row.state not in (CURRENT, UPDATING, ASLEEP)})


def replace_node(node: str, state: State, output: Path | None) -> Distrusted:
    with state.transaction(write=True) as opened:
        old = opened.require()
        old.require_node(node)
        old.require_caught_up()
        if output and not (profile := old.profiles[node]).is_node:
            kind = "unmanaged" if profile.unmanaged else "shared" if profile.shared_by else f"behind {profile.via[0]!r}"
            raise HopperError(f"{node!r} is {kind} and has no enrolment; leave out -o")
        known = exposure.of(old, node) if node not in old.revoked_nodes else None
        new, written = _distrust(opened, old, node, note.REPLACED, state.now()), {}
        if new.settings.controller and node in new.nodes and (output or not new.settings.identity_of(node)):
            written = _places([node], output, ".enrolment")
            opened.save(new, new, "enrol", [_issue(opened, Issuer(new), node, written[node], state.policy_time(new))])
        elif output:
            raise HopperError("with no controller there is no enrolment; leave out -o, and then run 'hopper bundle'")
    return Distrusted(new, known, bool(old.trial), [], written, new.shut_keys[len(old.shut_keys) :])


def _distrust(opened: Store, old: Domain, node: str, kind: int, now: float) -> Domain:
    if old.trial:
        # Otherwise nodes that undo the trial by themselves would trust the node again.
        old, _ = updates.undo(opened, old, "undo before a revocation", now=now)
        if kind != note.REVOKED:
            old.require_node(node)
    revoking = kind == note.REVOKED
    new = transitions.distrust(old, node, f"{node} was {'revoked' if revoking else 'replaced'}", for_good=revoking)
    new = joiners.shut_out(new, node, joiners.keys_to_shut(old, node, revoking))
    new = updates.end_installations(opened, new, node, kind)
    return opened.save(old, new, "revoke" if revoking else "replace", [node, describe.epochs(new)])


def _issue(opened: Store, issuer: Issuer, node: str, path: Path, now: float, spare: bool = False) -> str:
    contents, number = updates.install(opened, issuer, node, now, spare)
    files.write_secret(path, contents)
    return f"{node}, installation {number}"


def _places(nodes: list[str], output: Path | None, suffix: str, several: bool = False) -> dict[str, Path]:
    if output and not several and not output.is_dir():
        return {nodes[0]: output}
    files.make_directory(folder := output or Path(), "for the files")
    return {node: folder / (node.replace("%", "%25").replace("/", "%2F") + suffix) for node in nodes}
