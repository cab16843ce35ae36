"""status and log, and waiting for the controller."""

import time
from contextlib import closing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from hopper import journal, recovery, report, rollout, store, times
from hopper.commands import Result, summary
from hopper.control import status as board
from hopper.control.fleet import REPORT_SECONDS
from hopper.control.status import Heard, Sighting
from hopper.domain import Domain
from hopper.errors import HopperError
from hopper.protocol import DROPS
from hopper.stages import NAMES
from hopper.store import Installation, Store

CURRENT, UPDATING, SILENT, UNHEARD, UNENROLLED, REVOKED = STATES = (
    *("current", "updating", "silent", "never heard", "not enrolled", "revoked"),
)
_SIGHTINGS_SHOWN = 10
_POLL_SECONDS = 0.05


@dataclass
class Row:
    """An installation, or a node that has none."""

    node: str
    state: str
    installation: int | None = None
    spare: bool = False
    serial: int | None = None
    epochs: list[int] = field(default_factory=list)
    sending: int | None = None
    control_epochs: list[int] = field(default_factory=list)
    trial: bool = False
    last_contact: float | None = None
    passed: int = 0
    dropped: dict[str, int] = field(default_factory=dict)
    problem: str = ""
    stage: str | None = None
    transit_stage: str | None = None
    bypassed: bool = False
    bpf: bool = False
    would_drop: dict[str, int] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.node} (spare {self.installation})" if self.spare else self.node


def survey(opened: Store, domain: Domain) -> list[Row]:
    heard = board.read(opened.directory).heard
    rows = [_row(domain, one, heard.get(one.identifier, Heard())) for one in opened.installations()]
    for node in domain.nodes.keys() - {row.node for row in rows if not row.spare}:
        rows.append(Row(node, REVOKED if node in domain.revoked_nodes else UNENROLLED))
    staging = rollout.Staging(domain)
    for row in rows:
        if row.node in domain.nodes and row.state != REVOKED:
            row.stage = staging.stage(row.node)
            row.transit_stage = staging.transit_stage(row.node) if row.node in domain.forwarders else None
    return sorted(rows, key=lambda row: (row.node, row.spare, row.installation or 0))


def _row(domain: Domain, one: Installation, heard: Heard) -> Row:
    if heard.last_contact is None:
        return Row(one.node, UNHEARD, one.number, one.spare, problem=heard.problem)
    live = domain.serial, [epoch.number for epoch in domain.epochs], domain.sending
    reachable = any(epoch.number in heard.control_epochs for epoch in domain.control.epochs) or domain.recovery
    state = CURRENT if (heard.serial, heard.epochs, heard.sending) == live else UPDATING
    return Row(
        one.node,
        SILENT if heard.excused or time.time() - heard.last_contact > 3 * REPORT_SECONDS else state,
        *(one.number, one.spare, heard.serial, heard.epochs, heard.sending, heard.control_epochs, heard.trial),
        last_contact=heard.last_contact,
        passed=heard.counters.get("passed", 0),
        dropped={reason: count for reason, count in heard.counters.items() if reason in DROPS},
        would_drop={reason: count for reason, count in heard.would_drop.items() if reason in DROPS},
        bypassed=heard.bypassed,
        bpf=heard.bpf,
        problem=heard.problem if reachable else "it has missed the control keys; run 'hopper enrol --again' for it",
    )


def status(state: Path, wait: float | None) -> Result:
    if wait:
        _wait(state, wait)
    with store.transaction(state) as opened:
        domain = opened.require("")
        # Whom the stages wait for depends on the flows.
        domain = opened.require() if domain.rollout.moving else domain
        rows = survey(opened, domain)
    awaited = sorted(rollout.awaited(domain) - {row.node for row in rows if row.state == CURRENT and not row.spare})
    devices = _devices(domain)
    running, heard = board.is_running(state), board.read(state, nodes=False)
    sightings = sorted(heard.sightings, key=lambda one: -one.last)
    alarms, drops = ([one for one in sightings if one.alarm == alarm] for alarm in (True, False))
    controller = "running" if running else "not running" if domain.settings.controller else "not in the policy"
    lines = [
        f"Domain {domain.name}, serial {domain.serial}: {report.epochs(domain)}.",
        f"The controller is {controller}.",
    ]
    lines += [f"Restored, and waiting for {obstacle}." for obstacle in recovery.obstacles(domain)]
    lines += [*report.rekey_status(domain), *report.stage_status(domain)]
    if awaited:
        lines.append(f"The next stage waits until these are enrolled and current: {report.names(awaited)}.")
    lines.append("")
    if domain.next_expiry:
        lines.insert(2, f"The next flow expires at {times.describe_moment(domain.next_expiry)}.")
    header = "node", "state", "stage", "serial", "epoch", "last contact", "drops", "would drop"
    lines += report.table(header, list(map(_cells, rows)))
    if revoked := [one["device"] for one in devices if one["revoked"]]:
        lines.append(f"Revoked devices: {report.names(revoked)}")
    lines += [f"{row.name}: {row.problem}" for row in rows if row.problem]
    if heard.dropped:
        lines.append(f"The controller itself has dropped: {_counts(heard.dropped)}")
    lines += _sightings("Alarms", alarms) + _sightings("Other drops, by flow", drops)
    data = {
        **summary(domain),
        "controller": {"running": running, "dropped": heard.dropped},
        "waiting_for": recovery.obstacles(domain),
        "stages": {"moving": domain.rollout.moving, "waiting_for": awaited},
        "devices": devices,
        "nodes": list(map(asdict, rows)),
        "alarms": [one.as_json() for one in alarms],
        "drops": [one.as_json() for one in drops],
    }
    return Result(lines, data)


def _devices(domain: Domain) -> list[dict[str, Any]]:
    staging = rollout.Staging(domain)
    return [
        {"device": name, "via": one.via, "stage": NAMES[staging.level(name)], "revoked": name in domain.revoked_nodes}
        for name, one in sorted(domain.profiles.items())
        if one.via
    ]


def _ago(moment: float | None) -> str:
    return "-" if moment is None else f"{times.describe_duration(max(time.time() - moment, 0))} ago"


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{reason} {count:,}" for reason, count in counts.items()) or "-"


def _cells(row: Row) -> list[str]:
    epochs = " ".join(f"{at}" if at == row.sending else f"({at})" for at in row.epochs) or "-"
    serial = f"{row.serial or '-'}{' on trial' * row.trial}"
    transit = f", forwards at {row.transit_stage}" if row.transit_stage not in (None, row.stage) else ""
    stage = f"{row.stage or '-'}{transit}{' (BPF)' * row.bpf}{', BYPASSED' * row.bypassed}"
    return [
        row.name,
        row.state,
        stage,
        serial,
        epochs,
        _ago(row.last_contact),
        _counts(row.dropped),
        _counts(row.would_drop),
    ]


def _sightings(title: str, found: list[Sighting]) -> list[str]:
    rows = [
        [
            _ago(one.last),
            f"{one.node} {one.interface}",
            one.reason + " (let through)" * one.let_through,
            f"{one.packets:,}" if one.packets else "-",
            one.flow,
        ]
        for one in found[:_SIGHTINGS_SHOWN]
    ]
    more = [f"and {len(found) - len(rows)} more; --json lists them all"] * (len(found) > len(rows))
    return ["", f"{title}:", *report.table(("last", "place", "reason", "packets", "flow"), rows), *more] if rows else []


def log(state: Path) -> Result:
    with store.transaction(state):
        entries = [
            {key: value for key, value in entry.items() if key != "note"}
            for entry in journal.read(state / journal.FILE_NAME)
        ]
    lines = []
    for entry in entries:
        lines.append(f"{entry['time']}  serial {entry['serial']}  {entry['user']}: {entry['action']}")
        lines += [f"    {detail}" for detail in entry["details"]]
    return Result(lines, {"entries": entries})


def delivery(result: Result, state: Path, domain: Domain, wait: float | None) -> Result:
    """Adds to a command's result what becomes of its change."""
    if not domain.settings.controller:
        if wait:
            result.warnings.append("warning: the policy has no controller, so there is nothing to wait for")
    elif domain.recovery:
        result.lines += [f"Restored, and waiting for {obstacle}." for obstacle in recovery.obstacles(domain)]
    elif wait:
        domain = _wait(state, wait)
        with store.transaction(state) as opened:
            missed = {row.name for row in survey(opened, domain) if row.state == SILENT}
        result.lines.append(f"The nodes have serial {domain.serial}: {report.epochs(domain)}.")
        result.warnings += [f"warning: not reached: {report.names(missed)}"] * bool(missed)
        result.data |= summary(domain)
    elif board.is_running(state):
        result.lines.append("The controller takes it from here; 'hopper status' shows how far it has come.")
    else:
        result.warnings.append("warning: the controller is not running, so no node hears of this until it is")
    return result


def _wait(state: Path, seconds: float) -> Domain:
    """Until a state with no rekey or change of stage under way has reached every node that the controller waits for."""
    deadline, version, settled = time.monotonic() + seconds, None, None
    with closing(store.connect(state)) as opened:
        while time.monotonic() < deadline:
            if opened.version() != version:
                with opened.transaction():
                    version, domain = opened.version(), opened.require("")
                    # Loaded for no node, the domain shows no revoked flows; but those start a rekey at once.
                    busy = domain.recovery or domain.rollout.moving
                    settled = domain if (domain.settled or domain.trial) and not busy else None
            if settled and board.read(state, nodes=False).reached >= settled.serial:
                return settled
            time.sleep(_POLL_SECONDS)
    cause = "see 'hopper status'" if board.is_running(state) else "the controller is not running"
    raise HopperError(
        f"the state is saved, but has not reached the nodes in {times.describe_duration(seconds)}; {cause}"
    )
