"""Finds how far the nodes have come, and waits for them."""

import time
from contextlib import closing
from typing import NamedTuple

from hopper.domain import Domain, abilities
from hopper.domain.encryption import Gap, Readiness
from hopper.domain.staging import awaited
from hopper.state import State, reports
from hopper.state.reports import Reports
from hopper.state.survey import ASLEEP, CURRENT, SILENT, UNHEARD, UPDATING, Row, is_settled, survey
from hopper.util import prose, times
from hopper.util.errors import HopperError

_POLL_SECONDS = 0.05
_SURVEY_SECONDS = 0.25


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
        _await_everyone(state, wait)
    with state.transaction() as opened:
        domain = opened.outline()
        # Whom the stages wait for depends on the flows, and so does what is not encrypted or not tagged.
        may_have_gaps = domain.settings.parameters.sealed and not Readiness.of_domain(domain).complete
        if domain.rollout.moving or may_have_gaps or domain.unmanaged:
            domain = opened.with_flows(
                domain, None if domain.rollout.moving or may_have_gaps else list(domain.unmanaged)
            )
        rows = survey(opened, domain, heard := state.reports())
    for row in rows:
        # The state assumes the oldest release until it hears better, and that is nothing to show.
        if row.state == UNHEARD:
            row.release = row.suites = row.records = None
    ready = (row for row in rows if row.state == CURRENT or (row.state == ASLEEP and row.serial == domain.serial))
    late = sorted(awaited(domain).difference(row.node for row in ready if not row.spare))
    return Status(domain, rows, late, Readiness.of_domain(domain).gaps(domain.encrypted), state.has_leader(), heard)


def _await_everyone(state: State, seconds: float) -> None:
    """Also for the nodes that the controller goes on without because it has never heard them, and for open ones."""
    deadline = time.monotonic() + seconds
    await_nodes(state, seconds)
    while unready := _unready(state):
        if time.monotonic() >= deadline:
            advice = "run 'hopperctl doctor' there" if state.has_leader() else "the controller is not running"
            raise HopperError(f"after {times.describe_duration(seconds)}, {'; '.join(unready)}; {advice}")
        time.sleep(_SURVEY_SECONDS)


def _unready(state: State) -> list[str]:
    with state.transaction() as opened:
        domain = opened.outline()
        rows = [row for row in survey(opened, domain, state.reports()) if row.node in domain.nodes]
    # A spare in use stands for its node. `enrol --all` also serves the controller's host, which needs no hopperd.
    heard = {row.node for row in rows if row.state != UNHEARD} | {domain.require_controller().host}
    found = {
        "never heard": {row.node for row in rows if row.node not in heard and not row.spare},
        "still updating": {row.name for row in rows if row.state == UPDATING},
        "open": {row.name for row in rows if row.open and row.state not in (SILENT, ASLEEP)},
    }
    return [f"{what}: {prose.names(names)}" for what, names in found.items() if names]


def await_nodes(state: State, seconds: float) -> Domain:
    """Until a state with no rekey or change of stage under way has reached every node that the controller waits for."""
    deadline, version = time.monotonic() + seconds, None
    with closing(state.connect()) as opened, closing(state.board()) as board:
        while time.monotonic() < deadline:
            if opened.version() != version:
                with opened.transaction():
                    version, domain = opened.version(), opened.outline()
            # An outline shows no revoked flows, but those start a rekey at once.
            if not (domain.recovery or domain.rollout.moving or (domain.step and not domain.trial)):
                heard = reports.read(board, nodes=False)
                if heard.reached >= domain.serial and (domain.trial or is_settled(domain, heard)):
                    return domain
            time.sleep(_POLL_SECONDS)
        with opened.transaction():
            held = opened.outline().holding_up
    cause = f"the change of suite is held up: {abilities.describe(held)}" if held else "see 'hopper status'"
    cause = cause if state.has_leader() else "the controller is not running"
    raise HopperError(
        f"the state is saved, but has not reached the nodes in {times.describe_duration(seconds)}; {cause}"
    )
