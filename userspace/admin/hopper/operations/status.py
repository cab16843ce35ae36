"""Finds how far the nodes have come, and waits for them."""

import time
from contextlib import closing
from typing import NamedTuple

from hopper.domain import Domain, abilities
from hopper.domain.encryption import Gap, Readiness
from hopper.domain.staging import awaited
from hopper.state import State
from hopper.state.reports import Reports
from hopper.state.survey import CURRENT, SILENT, Row, survey
from hopper.util import times
from hopper.util.errors import HopperError

_POLL_SECONDS = 0.05


class Status(NamedTuple):
    """`late` are the nodes that the next stage waits for."""

    domain: Domain
    rows: list[Row]
    late: list[str]
    gaps: list[Gap]
    has_leader: bool
    reports: Reports


def observe(state: State, wait: float | None) -> Status:
    if wait and state.outline().settings.controller:
        await_nodes(state, wait)
    with state.transaction() as opened:
        domain = opened.outline()
        # Whom the stages wait for depends on the flows, and so does what is not encrypted yet.
        may_have_gaps = domain.settings.parameters.sealed and not Readiness.of_domain(domain).complete
        domain = opened.require() if domain.rollout.moving or may_have_gaps else domain
        rows = survey(opened, domain, reports := state.reports())
    late = sorted(awaited(domain) - {row.node for row in rows if row.state == CURRENT and not row.spare})
    return Status(domain, rows, late, Readiness.of_domain(domain).gaps(domain.encrypted), state.has_leader(), reports)


def silent_nodes(state: State, domain: Domain) -> set[str]:
    with state.transaction() as opened:
        return {row.name for row in survey(opened, domain, state.reports()) if row.state == SILENT}


def await_nodes(state: State, seconds: float) -> Domain:
    """Until a state with no rekey or change of stage under way has reached every node that the controller waits for."""
    deadline, version, settled = time.monotonic() + seconds, None, None
    with closing(state.connect()) as opened:
        while time.monotonic() < deadline:
            if opened.version() != version:
                with opened.transaction():
                    version, domain = opened.version(), opened.outline()
                    # An outline shows no revoked flows, but those start a rekey at once.
                    busy = domain.recovery or domain.rollout.moving
                    settled = domain if (domain.settled or domain.trial) and not busy else None
            if settled and state.reports(nodes=False).reached >= settled.serial:
                return settled
            time.sleep(_POLL_SECONDS)
        with opened.transaction():
            held = opened.outline().holding_up
    cause = f"the change of suite is held up: {abilities.describe(held)}" if held else "see 'hopper status'"
    cause = cause if state.has_leader() else "the controller is not running"
    raise HopperError(
        f"the state is saved, but has not reached the nodes in {times.describe_duration(seconds)}; {cause}"
    )
