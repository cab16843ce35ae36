"""Checks a policy, applies it, and confirms or undoes a trial."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from hopper.domain import Domain, Trial, changes, describe, room, strength, transitions
from hopper.domain.changes import Change
from hopper.domain.encryption import Gap, Readiness
from hopper.domain.room import Overflow
from hopper.domain.strength import Strength
from hopper.operations import fitting
from hopper.operations.history import require_unchanged
from hopper.policy import Policy, load, stages, timed
from hopper.policy.stages import Rollout
from hopper.state import State, Store, grants, history, indexing, recovery, updates
from hopper.state.history import Serial
from hopper.state.store import no_domain
from hopper.state.survey import is_settled
from hopper.util.clock import BEHIND_SECONDS, Reading
from hopper.util.errors import HopperError


class Applied(NamedTuple):
    """`rekey_started` has the reasons. `skipping` nodes jump over a stage; `unvouched` ones may be too old.

    `overflows` are what does not fit, and was no reason to refuse the policy. `serial` is that of its text.
    """

    policy: Policy
    old: Domain | None
    new: Domain
    changes: list[Change]
    strength: Strength
    rekey_started: list[str]
    controller_moved: bool
    skipping: Collection[str]
    unvouched: set[str]
    overflows: list[Overflow]
    serial: Serial


def check_policy(file: str) -> tuple[Policy, Strength, list[Gap]]:
    policy = load(file)
    if any(host.unmanaged for host in policy.hosts.values()):
        # Only a domain knows how many of their flows each node gets.
        transitions.create(policy)
    return policy, _policy_strength(policy), Readiness.of_policy(policy).gaps(policy.encrypted)


def apply_policy(
    file: str,
    state: State,
    dry_run: bool,
    confirm_within: float | None,
    at_once: bool,
    ignore_room: Collection[str] = (),
    if_serial: Serial | None = None,
) -> Applied:
    now = state.now()
    policy, unvouched, serial = load(file, now, indexed=not dry_run), set[str](), Serial(1)
    if if_serial and if_serial.number and not state.exists():
        raise no_domain(state)
    if (dry_run or confirm_within) and not state.exists():
        _trial_of(state, None, confirm_within, now)
        old, new = None, transitions.create(policy)
        overflows = _check_room(old, new, (), ignore_room)
        found = changes.between(old, new)
    else:
        with state.transaction(write=not dry_run, create=True) as opened:
            first = old = opened.load()
            if if_serial:
                require_unchanged(opened, old, if_serial, policy.source)
            old = old and _without_due_grants(opened, old, now, dry_run)
            trial = _trial_of(state, old, confirm_within, now)
            rollout = Rollout(policy.levels, policy.levels) if at_once else None
            new = transitions.update(old, policy, trial, rollout) if old else transitions.create(policy)
            new = replace(new, judged_at=now)
            overflows = _check_room(old, new, fitting.in_bpf(opened, state) if old else (), ignore_room)
            if old:
                updates.check_partners(opened, new)
                _check_grants(old, new, policy)
                if not _is_awaited(new):
                    fitting.check_abilities("policy", old, new)
                unvouched = _unvouched(opened, old, new)
            if new.trial and (not new.settings.controller or _controller_moved(old, new)):
                raise HopperError("moving or removing the controller cannot be tried out; leave out --confirm-within")
            if new.recovery and not recovery.obstacles(new):
                new = recovery.finish(new)
            if dry_run or (old and new == old and old.judged_at <= now + BEHIND_SECONDS):
                found = changes.between(old, new)
            else:
                new, found = updates.put_in_force(opened, old, new, "apply on trial" if new.trial else "apply", policy)
            if not dry_run:
                # Release 0.1.0 may have left this very policy with no index.
                indexing.write(opened, new, policy)
                serial = history.read(opened, new).present(new)
            if first is not old:
                old, found = first, changes.between(first, new)

    started = old is not None and new.step is not None and old.step is None
    reasons = replace(new, epochs=new.epochs[:1]).rekey_reasons() if started else []
    # A dry run's draw is thrown away, so its strength would say nothing about the plan to come.
    plan = _policy_strength(policy) if dry_run and (old is None or started) else strength.of_epoch(new.epochs[-1])
    moved, skipping = _controller_moved(old, new), _skipping(old, new)
    return Applied(policy, old, new, found, plan, reasons, moved, skipping, unvouched, overflows, serial)


def confirm_trial(state: State) -> Domain:
    with state.transaction(write=True) as opened:
        old = opened.require()
        if not old.trial:
            raise HopperError("no policy is on trial; if its time ran out, 'hopper log' shows when it was undone")
        return updates.put_in_force(opened, old, transitions.confirm(old), "confirm")[0]


def undo_trial(state: State) -> tuple[Domain, list[Change]]:
    with state.transaction(write=True) as opened:
        return updates.undo(opened, opened.require(), "undo", now=state.now())


def _trial_of(state: State, old: Domain | None, seconds: float | None, now: float) -> Trial | None:
    """What `apply` does about confirmation."""
    if old and old.trial and not seconds:
        raise HopperError("a policy is on trial; run 'hopper confirm' or 'hopper undo' first, or add --confirm-within")
    if not seconds:
        return None
    if not old:
        raise HopperError("a first policy has none before it to go back to; leave out --confirm-within")
    old.require_controller()
    old.require_caught_up()
    if not (old.trial or is_settled(old, state.reports())):
        # Nodes could go back to before a revocation, and its rekey would wait for the trial.
        raise HopperError("a rekey is under way; try the policy out when 'hopper status --wait' has returned")
    trial = old.trial or Trial(0, old.policy_digest, old.rollout, old.meaning, previous_is_newer=old.policy_is_newer)
    return replace(trial, deadline=now + seconds, began=replace(Reading.take(), wall=now), seconds=seconds)


def _check_room(old: Domain | None, new: Domain, in_bpf: Collection[str], ignored: Collection[str]) -> list[Overflow]:
    """Refuses what would cut a node off at the next rekey. Returns what only calls for a warning."""
    worse, others = room.judge(old, new, in_bpf)
    fitting.check_room("policy", new, [] if _is_awaited(new) else worse, ignored)
    return worse + others


def _is_awaited(new: Domain) -> bool:
    """The policy that a restored state waits for has been in force, and a backup knows of no upgrade since."""
    return bool(new.recovery) and recovery.has_policy(new)


def _check_grants(old: Domain, new: Domain, policy: Policy) -> None:
    """An apply ends no grant unasked."""
    if len(new.timed) == len(old.timed) or _is_awaited(new):
        return
    refused, lines = timed.added(policy, old.timed)[1], []
    for one in (one for one in old.timed if one.number in refused):
        lines += [f"{describe.grant(one)}", *(f"  under this policy: {note.message}" for note in refused[one.number])]
        lines.append(f"  to apply it all the same, first run 'hopper grant --end {one.number}'")
    raise HopperError("\n".join(lines))


def _without_due_grants(opened: Store, old: Domain, now: float, dry_run: bool) -> Domain:
    """A step of its own, so that they start no rekey."""
    if not (due := old.grants_due(now)):
        return old
    return grants.without(opened, old, due, now, is_whole=True)[1] if dry_run else grants.end(opened, old, due, now)


def _unvouched(opened: Store, old: Domain, new: Domain) -> set[str]:
    """The nodes that a change asks for the sealed suite or a new type of record, and whose abilities nobody knows."""
    becomes_sealed = new.settings.parameters.sealed and not old.settings.parameters.sealed
    staying = old.nodes.keys() & new.nodes.keys()
    asked = {node for node in staying if becomes_sealed or new.features(node) - old.features(node)}
    installations = opened.installations() if asked and new.settings.controller else []
    known = {one.node for one in installations if not one.spare}
    known -= {one.node for one in installations if not one.abilities}
    return asked - known - set(new.revoked_nodes)


def _controller_moved(old: Domain | None, new: Domain) -> bool:
    before, after = old.settings.controller if old else None, new.settings.controller
    return bool(before and after and (before.port != after.port or not set(before.addresses) <= set(after.addresses)))


def _skipping(old: Domain | None, new: Domain) -> Collection[str]:
    if not old:
        return ()
    hosts, forwarders = old.addresses.keys() & new.addresses.keys(), old.forwarders.keys() & new.forwarders.keys()
    hosts = {name for name in hosts if not (old.profiles[name].unmanaged or new.profiles[name].unmanaged)}
    return stages.jumps(old.rollout.at, new.rollout.at, hosts, forwarders)


def _policy_strength(policy: Policy) -> Strength:
    settings = policy.settings
    return strength.of_policy(settings.parameters, settings.distribution, set(policy.forwarders.values()))
