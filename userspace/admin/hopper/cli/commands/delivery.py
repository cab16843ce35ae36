"""What becomes of a command's change once it is saved, and `--wait`."""

import time
from contextlib import closing
from pathlib import Path

from hopper.cli.commands import Result, summary
from hopper.domain import abilities, describe
from hopper.domain.model import Domain
from hopper.state import recovery, reports, store
from hopper.state.survey import SILENT, survey
from hopper.util import prose, times
from hopper.util.errors import HopperError

NOTHING_TO_AWAIT = "warning: the policy has no controller, so there is nothing to wait for"

_POLL_SECONDS = 0.05


def delivery(result: Result, state: Path, domain: Domain, wait: float | None) -> Result:
    """Adds to a command's result what becomes of its change."""
    if not domain.settings.controller:
        if wait:
            result.warnings.append(NOTHING_TO_AWAIT)
    elif domain.recovery:
        result.lines += [f"Restored, and waiting for {obstacle}." for obstacle in recovery.obstacles(domain)]
    elif wait:
        domain = await_nodes(state, wait)
        with store.transaction(state) as opened:
            missed = {row.name for row in survey(opened, domain) if row.state == SILENT}
        result.lines.append(f"The nodes have serial {domain.serial}: {describe.epochs(domain)}.")
        result.warnings += [f"warning: not reached: {prose.names(missed)}"] * bool(missed)
        result.data |= summary(domain)
    elif reports.is_running(state):
        result.lines.append("The controller takes it from here; 'hopper status' shows how far it has come.")
    else:
        result.warnings.append("warning: the controller is not running, so no node hears of this until it is")
    return result


def await_nodes(state: Path, seconds: float) -> Domain:
    """Until a state with no rekey or change of stage under way has reached every node that the controller waits for."""
    deadline, version, settled = time.monotonic() + seconds, None, None
    with closing(store.connect(state)) as opened:
        while time.monotonic() < deadline:
            if opened.version() != version:
                with opened.transaction():
                    version, domain = opened.version(), opened.outline()
                    # An outline shows no revoked flows, but those start a rekey at once.
                    busy = domain.recovery or domain.rollout.moving
                    settled = domain if (domain.settled or domain.trial) and not busy else None
            if settled and reports.read(state, nodes=False).reached >= settled.serial:
                return settled
            time.sleep(_POLL_SECONDS)
        with opened.transaction():
            held = opened.outline().holding_up
    cause = f"the change of suite is held up: {abilities.describe(held)}" if held else "see 'hopper status'"
    cause = cause if reports.is_running(state) else "the controller is not running"
    raise HopperError(
        f"the state is saved, but has not reached the nodes in {times.describe_duration(seconds)}; {cause}"
    )
