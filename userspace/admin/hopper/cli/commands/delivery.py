"""What becomes of a command's change once it is saved, and `--wait`."""

from hopper.cli.commands import Result, summary
from hopper.domain import Domain, describe
from hopper.operations.delivery import await_change
from hopper.state import State, recovery
from hopper.util import prose, times

NOTHING_TO_AWAIT = "warning: the policy has no controller, so there is nothing to wait for"


def describe_awaited(awaited: dict[str, float]) -> list[str]:
    if not awaited:
        return []
    return [
        f"The old control keys stay in force until these have woken: {prose.names(sorted(awaited))}. "
        f"One that is not heard by {times.describe_moment(max(awaited.values()))} must be enrolled again."
    ]


def delivery(result: Result, state: State, domain: Domain, wait: float | None) -> Result:
    """Adds to a command's result what becomes of its change."""
    if not domain.settings.controller:
        if wait:
            result.warnings.append(NOTHING_TO_AWAIT)
    elif wait:
        domain, missed, asleep, awaited = await_change(state, domain, wait)
        result.lines.append(f"The nodes have serial {domain.serial}: {describe.epochs(domain)}.")
        result.lines += [f"Asleep, and so on earlier keys until they sync: {prose.names(asleep)}."] * bool(asleep)
        result.lines += describe_awaited(awaited)
        result.warnings += [f"warning: not reached: {prose.names(missed)}"] * bool(missed)
        result.data |= summary(domain)
    elif domain.recovery:
        result.lines += [f"Restored, and waiting for {obstacle}." for obstacle in recovery.obstacles(domain)]
    elif state.has_leader():
        result.lines.append("The controller takes it from here; 'hopper status' shows how far it has come.")
    else:
        result.warnings.append("warning: the controller is not running, so no node hears of this until it is")
    return result
