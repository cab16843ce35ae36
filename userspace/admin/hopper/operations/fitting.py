"""Refuses a change that a node has no room for, or cannot read."""

from collections.abc import Collection

from hopper.domain import Domain, abilities
from hopper.domain.room import Overflow
from hopper.state import State, Store
from hopper.util.errors import HopperError

_OVERFLOWS_SHOWN = 20


def check_room(what: str, new: Domain, overflows: list[Overflow], ignored: Collection[str]) -> None:
    """`overflows` would cut a node off at the next rekey."""
    for node in ignored:
        new.require_node(node)
    if refused := [one for one in overflows if one.node not in ignored]:
        lines = [f"this {what} does not fit: {one}" for one in refused[:_OVERFLOWS_SHOWN]]
        lines += [f"and {len(refused) - len(lines):,} more"] * (len(refused) > len(lines))
        raise HopperError(
            "\n".join([*lines, f"if a node has more room than this, add --ignore-room {refused[0].node}"])
        )


def in_bpf(opened: Store, state: State) -> set[str]:
    """Release 0.1.0 reports no room, but does say that it works in BPF."""
    heard = state.reports().heard
    return {one.node for one in opened.installations() if one.identifier in heard and heard[one.identifier].bpf}


def check_abilities(what: str, old: Domain, new: Domain) -> None:
    """What a node lacked already must not block other changes."""
    added = {one: lacks for one, lacks in new.unable.items() if not set(lacks) <= set(old.unable.get(one, ()))}
    if added:
        raise HopperError(f"this {what} is too new for some nodes: {abilities.describe(added)}")
