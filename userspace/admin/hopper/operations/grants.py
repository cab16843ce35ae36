"""Gives a timed grant, or ends one."""

import math
from collections.abc import Collection
from typing import NamedTuple

from hopper.domain import Domain, describe, room
from hopper.operations import fitting
from hopper.policy import PolicyError, TimedGrant, values
from hopper.policy.document import Scalar
from hopper.policy.problems import Problem
from hopper.state import State, Store, grants, journal, updates
from hopper.state.store import readers_of
from hopper.util import times
from hopper.util.clock import BEHIND_SECONDS
from hopper.util.errors import HopperError


class Wish(NamedTuple):
    """The words of the command. `services` may be several, with commas between them."""

    sender: str
    receiver: str
    services: str

    def listed(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (values.fold(one).strip() for one in self.services.split(",")))))

    def means(self, grant: TimedGrant) -> bool:
        return (self.sender, self.receiver, set(self.listed())) == (grant.sender, grant.receiver, set(grant.services))


class Granted(NamedTuple):
    """`nodes` are those whose bundles differ."""

    domain: Domain
    grant: TimedGrant
    replaced: list[TimedGrant]
    nodes: set[str]
    warnings: list[str]


def give(
    state: State, wish: Wish, seconds: float, reason: str, encrypt: bool, unchecked: bool, ignore_room: Collection[str]
) -> Granted:
    """One that has the same words gives way to it, so that a grant can be made longer or shorter."""
    try:
        if not (reason := values.remark(Scalar(0, reason), "--reason")):
            raise HopperError("--reason is empty; say who needs this and why, for the log and the report")
    except Problem as problem:
        raise HopperError(problem.message) from None
    with state.transaction(write=True) as opened:
        outline, now = _ready(opened, state)
        replaced = list(filter(wish.means, outline.timed))
        words = wish.sender, wish.receiver, wish.listed(), reason, journal.user()
        grant = TimedGrant(outline.serial + 1, *words, now, math.ceil(now + seconds), encrypt, unchecked)
        try:
            change = grants.give(opened, outline, grant, replaced)
        except PolicyError as error:
            raise HopperError("\n".join(_as_options(note.message) for note in error.notes)) from None
        warnings = [f"warning: {note.message}" for note in change.warnings]
        warnings += _check(opened, state, change, ignore_room)
        details = [describe.grant(grant), *(f"in place of grant {one.number}" for one in replaced)]
        return Granted(
            opened.save(change.old, change.new, grants.GIVEN, details), grant, replaced, change.nodes, warnings
        )


def end(state: State, which: int | Wish) -> tuple[Domain, list[TimedGrant]]:
    """By its number, or by its words."""
    with state.transaction(write=True) as opened:
        old = opened.bare()
        old.require_caught_up()

        def is_meant(one: TimedGrant) -> bool:
            return one.number == which if isinstance(which, int) else which.means(one)

        if not (meant := list(filter(is_meant, old.timed))):
            if past := list(filter(is_meant, old.ended)):
                raise HopperError(f"grant {past[-1].number} ended at {times.describe_moment(past[-1].expires)}")
            raise HopperError("no such grant is in force; 'hopper grant' with no other words lists them")
        new = grants.end(opened, old, meant, state.now(), is_whole=False)
    return new, new.ended[-len(meant) :]


def _ready(opened: Store, state: State) -> tuple[Domain, float]:
    outline, now = opened.bare(), state.now()
    outline.require_caught_up()
    if (behind := outline.judged_at - now) > BEHIND_SECONDS:
        raise HopperError(
            f"the clock is {times.describe_duration(behind)} behind the state, so a grant would end at the wrong time; "
            "set it, or if it is right, apply the policy again"
        )
    if outline.next_expiry and outline.expiring is None:
        # Release 0.1.0 has saved this state, without the times of its flows.
        updates.expire(opened, opened.require(), now)
        outline = opened.bare()
    return outline, now


def _as_options(message: str) -> str:
    """The loader's advice is for a file."""
    return message.replace("'contents: unchecked'", "--unchecked").replace("'encrypt'", "--encrypt")


def _check(opened: Store, state: State, change: grants.Change, ignore_room: Collection[str]) -> list[str]:
    """Returns warnings."""
    nodes = change.nodes
    readers = readers_of(one for node in sorted(nodes) for one in opened.installations(node))
    old, new = (one.with_same_hosts(readers=readers) for one in (change.old, change.new))
    if new.profiles is not old.profiles:
        fitting.check_abilities("grant", old, new)
    in_bpf = fitting.in_bpf(opened, state) if any(one.abilities.room is None for one in readers) else set()
    # Its end is certain, so the room that this takes until a rekey counts as well.
    overflows = room.passing(new, nodes, in_bpf)
    try:
        fitting.check_room("grant", new, overflows, ignore_room)
    except HopperError as error:
        relief = "\ngrants that have ended take up room too, until 'hopper rekey'" * bool(new.epochs[-1].lapsed)
        raise HopperError(f"{error}{relief}") from None
    warnings = [f"warning: a rekey may cut a node off: {one}" for one in overflows]
    return warnings + ["warning: the policy permits all of this already, and will after the grant"] * (not change.adds)
