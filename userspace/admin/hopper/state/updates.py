"""Changes that touch more of the state than the domain itself. Each runs inside a transaction for writing."""

import secrets
import time
from collections import Counter
from dataclasses import replace

from hopper.bundle import Enrolment, encode
from hopper.bundle.enrolment import IDENTIFIER_SIZE, KEY_SIZE
from hopper.domain import Domain, changes, describe, note, transitions
from hopper.domain.issuer import Issuer
from hopper.policy import Policy, parse, timed
from hopper.state import history, indexing
from hopper.state.store import Installation, Store
from hopper.util.errors import HopperError

# Room for the installations that were issued after a backup, whose numbers a restored state may not know.
_NUMBERS_LOST_IN_A_RESTORE = 16
# An installation's number modulo this gives the top bits of its instance.
_INSTANCE_RANGES = 64


def put_in_force(
    state: Store, old: Domain | None, new: Domain, action: str, policy: Policy | None = None
) -> tuple[Domain, list[changes.Change]]:
    """Saves a domain with another policy, and ends the installations of the nodes that have left it for good.

    `policy` is given if its text may be another one, and then has its index.
    """
    found = changes.between(old, new)
    if old and not new.trial:
        for node in sorted({one.node for one in state.installations()} - new.nodes.keys()):
            new = end_installations(state, new, node, note.REMOVED)
    details = [line.strip() for line in describe.changes(found)]
    earlier = history.before_change(state, old) if policy else None
    is_new_text = old and old.policy_digest != new.policy_digest
    state.save(old, new, action, details or ["its text, and nothing for the nodes"] * bool(is_new_text))
    if policy and earlier:
        state.add_policy(policy.source)
        indexing.write(state, new, policy)
        history.record(state, earlier, old, new, policy, action, details)
    return new, found


def stored_policy(state: Store, digest: bytes, now: float, indexed: bool = False) -> Policy:
    return parse(state.policy(digest), history.STORED, now, indexed=indexed)


def policy_in_force(state: Store, domain: Domain, now: float) -> Policy:
    """With a rule for each timed grant that the state has not ended, whatever the time."""
    return timed.added(stored_policy(state, domain.policy_digest, now), domain.timed)[0]


def undo(
    state: Store, old: Domain, action: str, lapsed: bool = False, now: float | None = None
) -> tuple[Domain, list[changes.Change]]:
    """Goes back to the policy from before the trial. Once that has `lapsed`, the nodes are back at its stages."""
    if not old.trial:
        raise HopperError("no policy is on trial; to go back, apply the earlier file")
    now = max(time.time() if now is None else now, old.judged_at)
    policy = stored_policy(state, old.trial.previous, now, indexed=True)
    new = transitions.update(old, policy, None, old.trial.rollout if lapsed else None)
    return put_in_force(state, old, replace(new, judged_at=now), action, policy)


def expire(state: Store, old: Domain, now: float, action: str = "expire") -> Domain:
    """Puts the policy in force as it stands at the time `now`."""
    new = transitions.update(old, stored_policy(state, old.policy_digest, now), old.trial)
    return put_in_force(state, old, replace(new, judged_at=now), action)[0]


def end_installations(state: Store, domain: Domain, node: str, kind: int) -> Domain:
    state.end_installations(node, spares_too=kind >= note.REVOKED)
    return note.with_ending(domain, kind, node)


def install(state: Store, issuer: Issuer, node: str, now: float, spare: bool = False) -> tuple[bytes, int]:
    """Adds an installation. Returns its file, and its number."""
    number = _next_number(state, issuer.domain, node)
    identifier, key = secrets.token_bytes(IDENTIFIER_SIZE), secrets.token_bytes(KEY_SIZE)
    state.add_installation(Installation(identifier, node, number, spare, 0, key))
    contents = encode(issuer.with_expiries(issuer.bundle(node) if spare else issuer.enrolment(node), now))
    return Enrolment(number % 0x10000, identifier, key, contents).encode(), number


def _may_share(domain: Domain, node: str) -> bool:
    """Whether it sends for a device or a floating address, as another node may too."""
    return bool(domain.profiles[node].outside) or node in domain.devices


def _next_number(state: Store, domain: Domain, node: str) -> int:
    first = state.count_installations(node) + 1 + _NUMBERS_LOST_IN_A_RESTORE * domain.restores
    first = max(first, state.highest_installation(node) + 1)
    if not _may_share(domain, node):
        return first
    partners = {other for device in domain.devices.get(node, ()) for other in domain.profiles[device].via}
    delegates = [one for one in state.installations() if one.node in domain.nodes and _may_share(domain, one.node)]
    barred = {one.number % _INSTANCE_RANGES for one in delegates if one.node in partners}
    numbers = [number for number in range(first, first + _INSTANCE_RANGES) if number % _INSTANCE_RANGES not in barred]
    if not numbers:
        raise HopperError(
            f"{node!r} and its partners have {_INSTANCE_RANGES} installations; revoke one to end its spares"
        )
    # Any other delegate may become a partner later.
    used = Counter(one.number % _INSTANCE_RANGES for one in delegates)
    return min(numbers, key=lambda number: used[number % _INSTANCE_RANGES])


def check_partners(state: Store, domain: Domain) -> None:
    """Refuses to give a device or a floating address to two nodes that could send as the same instance."""
    for via in sorted({tuple(profile.via) for profile in domain.profiles.values() if len(profile.via) > 1}):
        users: dict[int, str] = {}
        for one in (one for node in via for one in state.installations(node)):
            if (other := users.setdefault(one.number % _INSTANCE_RANGES, one.node)) != one.node:
                remedy = (
                    f"'hopper revoke {one.node}' and replace it" if one.spare else f"'hopper enrol --again {one.node}'"
                )
                raise HopperError(
                    f"{other!r} and {one.node!r} would share an address, and their installations' numbers are equal "
                    f"modulo {_INSTANCE_RANGES}, so receivers could take one's packets for replays; first run {remedy}"
                )


def supersede(state: Store, domain: Domain, node: str) -> Domain:
    """Ends a node's regular installation. The serial rises so that the nodes' notes tell of it."""
    return replace(end_installations(state, domain, node, note.SUPERSEDED), serial=domain.serial + 1)
