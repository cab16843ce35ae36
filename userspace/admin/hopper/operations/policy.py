"""Checks a policy, applies it, and confirms or undoes a trial."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from hopper.domain import Domain, Trial, abilities, changes, room, strength, transitions
from hopper.domain.changes import Change
from hopper.domain.encryption import Gap, Readiness
from hopper.domain.room import Overflow
from hopper.domain.strength import Strength
from hopper.policy import Policy, load, stages
from hopper.policy.stages import Rollout
from hopper.state import State, Store, recovery, updates
from hopper.util.clock import BEHIND_SECONDS, Reading
from hopper.util.errors import HopperError

_OVERFLOWS_SHOWN = 20


class Applied(NamedTuple):
    """`rekey_started` has the reasons. `skipping` nodes jump over a stage; `unvouched` ones may be too old.

    `overflows` are what does not fit, and was no reason to refuse the policy.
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
) -> Applied:
    now = state.now()
    policy, unvouched = load(file, now), set[str]()
    if (dry_run or confirm_within) and not state.exists():
        _trial_of(None, confirm_within, now)
        old, new = None, transitions.create(policy)
        overflows = _check_room(old, new, (), ignore_room)
        found = changes.between(old, new)
    else:
        with state.transaction(write=not dry_run, create=True) as opened:
            old = opened.load()
            trial = _trial_of(old, confirm_within, now)
            rollout = Rollout(policy.levels, policy.levels) if at_once else None
            new = transitions.update(old, policy, trial, rollout) if old else transitions.create(policy)
            new = replace(new, judged_at=now)
            overflows = _check_room(old, new, _in_bpf(opened, state) if old else (), ignore_room)
            if old:
                updates.check_partners(opened, new)
                _check_abilities(old, new)
                unvouched = _unvouched(opened, old, new)
            if new.trial and (not new.settings.controller or _controller_moved(old, new)):
                raise HopperError("moving or removing the controller cannot be tried out; leave out --confirm-within")
            if new.recovery and not recovery.obstacles(new):
                new = recovery.finish(new)
            if dry_run or (old and new == old and old.judged_at <= now + BEHIND_SECONDS):
                found = changes.between(old, new)
            else:
                new, found = updates.put_in_force(opened, old, new, "apply on trial" if new.trial else "apply", policy)

    started = old is not None and new.step is not None and old.step is None
    reasons = replace(new, epochs=new.epochs[:1]).rekey_reasons() if started else []
    # A dry run's draw is thrown away, so its strength would say nothing about the plan to come.
    plan = _policy_strength(policy) if dry_run and (old is None or started) else strength.of_epoch(new.epochs[-1])
    moved, skipping = _controller_moved(old, new), _skipping(old, new)
    return Applied(policy, old, new, found, plan, reasons, moved, skipping, unvouched, overflows)


def confirm_trial(state: State) -> Domain:
    with state.transaction(write=True) as opened:
        old = opened.require()
        if not old.trial:
            raise HopperError("no policy is on trial; if its time ran out, 'hopper log' shows when it was undone")
        return updates.put_in_force(opened, old, transitions.confirm(old), "confirm")[0]


def undo_trial(state: State) -> tuple[Domain, list[Change]]:
    with state.transaction(write=True) as opened:
        return updates.undo(opened, opened.require(), "undo", now=state.now())


def _trial_of(old: Domain | None, seconds: float | None, now: float) -> Trial | None:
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
    trial = old.trial or Trial(0, old.policy_digest, old.rollout, old.meaning)
    return replace(trial, deadline=now + seconds, began=Reading.take(), seconds=seconds)


def _check_room(old: Domain | None, new: Domain, in_bpf: Collection[str], ignored: Collection[str]) -> list[Overflow]:
    """Refuses what would cut a node off at the next rekey. Returns what only calls for a warning."""
    for node in ignored:
        new.require_node(node)
    worse, others = room.judge(old, new, in_bpf)
    # The policy that a restored state waits for has been in force.
    refused = [] if new.recovery and recovery.has_policy(new) else [one for one in worse if one.node not in ignored]
    if refused:
        lines = [f"this policy does not fit: {one}" for one in refused[:_OVERFLOWS_SHOWN]]
        lines += [f"and {len(refused) - len(lines):,} more"] * (len(refused) > len(lines))
        raise HopperError(
            "\n".join([*lines, f"if a node has more room than this, add --ignore-room {refused[0].node}"])
        )
    return worse + others


def _in_bpf(opened: Store, state: State) -> set[str]:
    """Release 0.1.0 reports no room, but does say that it works in BPF."""
    heard = state.reports().heard
    return {one.node for one in opened.installations() if one.identifier in heard and heard[one.identifier].bpf}


def _check_abilities(old: Domain, new: Domain) -> None:
    """Refuses to ask more of an enrolled node than it can read. What it lacked already must not block other changes."""
    # A backup knows of no upgrade since, and the policy that a restored state waits for has been in force.
    if new.recovery and recovery.has_policy(new):
        return
    added = {one: lacks for one, lacks in new.unable.items() if not set(lacks) <= set(old.unable.get(one, ()))}
    if added:
        raise HopperError(f"this policy is too new for some nodes: {abilities.describe(added)}")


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
