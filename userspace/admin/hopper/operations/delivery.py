"""Waits for one change to reach the nodes, and fails if it has not."""

from typing import NamedTuple

from hopper.domain import Domain
from hopper.operations.status import await_nodes
from hopper.state import State, recovery
from hopper.state.survey import ASLEEP, CURRENT, SILENT, UPDATING, awaited_sleepers, survey
from hopper.util import prose
from hopper.util.errors import HopperError

_SAVED = "the state is saved, but"


class Delivered(NamedTuple):
    """The domain that the nodes have, but for the `silent` and those `asleep`. The control keys wait for `awaited`."""

    domain: Domain
    silent: set[str]
    asleep: set[str]
    awaited: dict[str, float]


def await_change(state: State, changed: Domain, seconds: float) -> Delivered:
    # Word of what happened may yet come from the nodes. All else is the operator's to bring.
    if changed.recovery and changed.recovery.informed and (waits := recovery.obstacles(changed)):
        raise HopperError(f"{_SAVED} it was restored, and issues nothing while it waits for {waits[0]}")
    try:
        domain = await_nodes(state, seconds)
    except HopperError as error:
        waits = recovery.obstacles(state.outline())
        raise HopperError(
            "\n".join([str(error), *(f"it was restored, and waits for {one}" for one in waits)])
        ) from None
    if changed.trial and domain.policy_digest == changed.trial.previous != changed.policy_digest:
        raise HopperError("the trial was undone before the policy had reached the nodes; see 'hopper log'")
    with state.transaction() as opened:
        rows = survey(opened, domain, heard := state.reports())
    silent = {row.name for row in rows if row.state == SILENT}
    if silent and not any(row.state in (CURRENT, UPDATING) for row in rows):
        raise HopperError(f"{_SAVED} no node has answered: {prose.names(silent)}; see 'hopper status'")
    asleep = {row.name for row in rows if row.state == ASLEEP and row.serial != domain.serial}
    return Delivered(domain, silent, asleep, awaited_sleepers(domain, heard))
