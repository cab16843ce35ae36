"""Changes that touch more of the state than the domain itself. Each runs inside a transaction for writing."""

import secrets
import time
from dataclasses import replace

from hopper import changes, note, report, transitions
from hopper.bundle import Enrolment, encode
from hopper.control import kiss
from hopper.domain import Domain, Trial
from hopper.errors import HopperError
from hopper.export import Issuer
from hopper.policy import Policy, parse
from hopper.store import Installation, Store

# Room for the installations that were issued after a backup, whose numbers a restored state may not know.
_NUMBERS_LOST_IN_A_RESTORE = 16


def put_in_force(
    state: Store, old: Domain | None, new: Domain, action: str, policy: Policy | None = None
) -> tuple[Domain, list[changes.Change]]:
    """Saves a domain with another policy, and ends the installations of the nodes that have left it for good."""
    found = changes.between(old, new)
    if old and not new.trial:
        for node in sorted({one.node for one in state.installations()} - new.profiles.keys()):
            new = end_installations(state, new, node, note.REMOVED)
    state.save(old, new, action, [line.strip() for line in report.changes(found)])
    if policy:
        state.add_policy(policy.source)
    return new, found


def trial_of(old: Domain | None, seconds: float | None) -> Trial | None:
    """What `apply` does about confirmation."""
    if old and old.trial and not seconds:
        raise HopperError("a policy is on trial; run 'hopper confirm' or 'hopper undo' first, or add --confirm-within")
    if not seconds:
        return None
    if not old:
        raise HopperError("a first policy has none before it to go back to; leave out --confirm-within")
    old.require_controller()
    old.require_caught_up()
    if not (old.trial or old.settled):
        # Nodes could go back to before a revocation, and its rekey would wait for the trial.
        raise HopperError("a rekey is under way; try the policy out when 'hopper status --wait' has returned")
    return Trial(time.time() + seconds, old.trial.previous if old.trial else old.policy_digest)


def stored_policy(state: Store, digest: bytes, now: float) -> Policy:
    return parse(state.policy(digest), "the stored policy", now)


def undo(state: Store, old: Domain, action: str) -> tuple[Domain, list[changes.Change]]:
    """Goes back to the policy from before the trial."""
    if not old.trial:
        raise HopperError("no policy is on trial; to go back, apply the earlier file")
    return put_in_force(
        state, old, transitions.update(old, stored_policy(state, old.trial.previous, time.time())), action
    )


def expire(state: Store, old: Domain) -> Domain:
    policy = stored_policy(state, old.policy_digest, max(time.time(), old.next_expiry or 0))
    return put_in_force(state, old, transitions.update(old, policy, old.trial), "expire")[0]


def end_installations(state: Store, domain: Domain, node: str, kind: int) -> Domain:
    state.end_installations(node, spares_too=kind >= note.REVOKED)
    return note.with_ending(domain, kind, node)


def install(state: Store, issuer: Issuer, node: str, spare: bool = False) -> tuple[bytes, int]:
    """Adds an installation. Returns its file, and its number."""
    number = state.count_installations(node) + 1 + _NUMBERS_LOST_IN_A_RESTORE * issuer.domain.restores
    identifier, key = secrets.token_bytes(kiss.IDENTIFIER_SIZE), secrets.token_bytes(kiss.KEY_SIZE)
    state.add_installation(Installation(identifier, node, number, spare, 0, key))
    contents = encode(issuer.bundle(node) if spare else issuer.enrolment(node))
    return Enrolment(number % 0x10000, identifier, key, contents).encode(), number


def supersede(state: Store, domain: Domain, node: str) -> Domain:
    """Ends a node's regular installation. The serial rises so that the nodes' notes tell of it."""
    return replace(end_installations(state, domain, node, note.SUPERSEDED), serial=domain.serial + 1)
