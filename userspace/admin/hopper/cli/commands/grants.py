"""grant."""

from dataclasses import asdict
from typing import Any

from hopper.cli.commands import Result, summary
from hopper.cli.commands.delivery import delivery
from hopper.domain import describe, encryption
from hopper.domain.encryption import Readiness
from hopper.operations import grants
from hopper.operations.grants import Wish
from hopper.policy import TimedGrant
from hopper.state import State
from hopper.util import prose, times
from hopper.util.errors import HopperError

_BY_HAND = "With no controller, write the bundles of {} with 'hopper bundle', and load them with 'hopperctl load'."


def grant(
    sender: str | None,
    receiver: str | None,
    service: str | None,
    seconds: float | None,
    reason: str | None,
    end: bool,
    encrypt: bool,
    unchecked: bool,
    ignore_room: list[str] | None,
    state: State,
    wait: float | None,
) -> Result:
    wish = Wish(sender, receiver, service) if sender and receiver and service else None
    gives = seconds is not None or reason is not None or encrypt or unchecked
    if end and not gives and wish:
        return _end(state, wish, wait)
    if end and not gives and sender and sender.isascii() and sender.isdecimal() and receiver is None:
        return _end(state, int(sender), wait)
    if end:
        raise HopperError("give --end a grant's number, or its FROM TO SERVICE, and no other option of a grant")
    if sender is None and not gives:
        domain = state.outline()
        lines = ["No grant is in force."] * (not domain.timed) + list(describe.grants(domain, state.now()))
        return Result(lines, {**summary(domain), "grants": as_json(domain.timed), "ended": as_json(domain.ended)})
    if not wish or seconds is None or reason is None:
        raise HopperError("write it like: hopper grant FROM TO SERVICE --for 2h --reason 'who needs it, and why'")

    new, given, replaced, nodes, warnings = grants.give(
        state, wish, seconds, reason, encrypt, unchecked, ignore_room or ()
    )
    lines = [f"Grant {given.number}: {given}, until {times.describe_moment(given.expires)}."]
    lines += [f"It takes the place of grant {one.number}." for one in replaced]
    lines.append(f"To end it earlier: hopper grant --end {given.number}")
    lines += encryption.describe(Readiness.of_domain(new).gaps(new.encrypted)) if encrypt else []
    lines += [] if new.settings.controller else [_BY_HAND.format(prose.names(nodes))]
    data = {**summary(new), "grant": as_json([given])[0], "replaced": [one.number for one in replaced]}
    return delivery(Result(lines, data, warnings), state, new, wait)


def _end(state: State, which: int | Wish, wait: float | None) -> Result:
    new, ended = grants.end(state, which)
    lines = [f"Ended grant {one.number}, at serial {new.serial}: {one}." for one in ended]
    lines += describe.lapse_status(new)
    lines += [] if new.settings.controller else [_BY_HAND.format("both ends")]
    return delivery(Result(lines, {**summary(new), "ended": as_json(ended)}), state, new, wait)


def as_json(listed: list[TimedGrant]) -> list[dict[str, Any]]:
    names = {"sender": "from", "receiver": "to"}
    return [{names.get(key, key): value for key, value in asdict(one).items()} for one in listed]
