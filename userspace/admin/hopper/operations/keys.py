"""Writes a node's bundle, and starts or steps a rekey."""

from pathlib import Path

from hopper.bundle import encode
from hopper.domain import LEARN, Domain, describe, relays, transitions
from hopper.domain.issuer import Issuer
from hopper.state import State, grants
from hopper.state.survey import stranded_by_next_step
from hopper.util import files, prose
from hopper.util.errors import HopperError


def write_bundle(node: str, state: State, output: Path) -> Domain:
    domain = state.read(node)
    if node in domain.settings.relays:
        files.write_secret(output, encode(relays.bundle(domain, node)))
        return domain
    domain.require_issuable(node)
    issuer = Issuer(domain)
    files.write_secret(output, encode(issuer.with_expiries(issuer.bundle(node), state.policy_time(domain))))
    return domain


def start_or_step_rekey(state: State, control: bool, step: bool) -> tuple[Domain, Domain, list[str]]:
    """The domain before and after, and the steps that were taken: none if the rekey is queued."""
    with state.transaction(write=True) as opened:
        old = opened.require()
        old.require_caught_up()
        # With no controller nobody else ends them, and the next epoch would have their keys.
        if not old.settings.controller and (due := old.grants_due(now := state.policy_time(old))):
            old = grants.end(opened, old, due, now)
        if control:
            old.require_controller()
        has_next_step = old.step or old.rekey_is_due or old.control.due or old.control.rotating
        asleep = stranded_by_next_step(opened, old, state.reports()) if step else []
        if asleep and not (control or old.step or old.rekey_is_due):
            raise HopperError(
                f"the next step retires the only control keys that these sleepers have: {prose.names(asleep)}; "
                "wait for them, or add --control and enrol them again"
            )
        if (step or not old.settings.controller) and has_next_step and (asleep or not control):
            if old.trial:
                raise HopperError("a policy is on trial, and rekeys wait; run 'hopper confirm' or 'hopper undo' first")
            new, steps = transitions.advance(old, control_too=control or not asleep)
        else:
            new = transitions.request_rekey(old, "it was asked for", control)
            steps = [LEARN] * (new.step != old.step)
        opened.save(old, new, f"rekey: {' and '.join(steps) or 'queued'}", [describe.epochs(new)])
    return old, new, steps
