"""status and log."""

import time
from dataclasses import asdict
from typing import Any

from hopper.cli.commands import Result, summary
from hopper.cli.commands.delivery import NOTHING_TO_AWAIT
from hopper.domain import Domain, describe, encryption
from hopper.domain.staging import Staging
from hopper.operations.status import observe
from hopper.policy.stages import NAMES
from hopper.state import State, recovery
from hopper.state.reports import Sighting
from hopper.state.survey import SILENT, UNHEARD, Row
from hopper.util import prose, times

_SIGHTINGS_SHOWN = 10


def status(state: State, wait: float | None) -> Result:
    domain, rows, late, gaps, running, heard = observe(state, wait)
    exposed = sorted({row.node for row in rows if row.open})
    devices = _devices(domain, exposed)
    sightings = sorted(heard.sightings, key=lambda one: -one.last)
    alarms, drops = ([one for one in sightings if one.alarm == alarm] for alarm in (True, False))
    controller = "running" if running else "not running" if domain.settings.controller else "not in the policy"
    lines = [
        f"Domain {domain.name}, serial {domain.serial}: {describe.epochs(domain)}.",
        f"The controller is {controller}.",
    ]
    if exposed:
        lines.append(f"OPEN, so that packets get past the checks at any stage: {prose.names(exposed)}.")
    lines += [f"Restored, and waiting for {obstacle}." for obstacle in recovery.obstacles(domain)]
    lines += [*describe.rekey_status(domain), *describe.stage_status(domain), *encryption.describe(gaps)]
    if late:
        lines.append(f"The next stage waits until these are enrolled and current: {prose.names(late)}.")
    lines.append("")
    if domain.next_expiry:
        lines.insert(2, f"The next flow expires at {times.describe_moment(domain.next_expiry)}.")
    header = "node", "state", "stage", "serial", "epoch", "release", "last contact", "drops", "would drop"
    lines += prose.table(header, list(map(_cells, rows)))
    if revoked := [one["device"] for one in devices if one["revoked"]]:
        lines.append(f"Revoked devices: {prose.names(revoked)}")
    lines += [f"{row.name}: {row.problem}" for row in rows if row.problem]
    if heard.dropped:
        lines.append(f"The controller itself has dropped: {_counts(heard.dropped)}")
    lines += _sightings("Alarms", alarms) + _sightings("Other drops, by flow", drops)
    data = {
        **summary(domain),
        "controller": {"running": running, "dropped": heard.dropped},
        "waiting_for": recovery.obstacles(domain),
        "stages": {"moving": domain.rollout.moving, "waiting_for": late},
        "unencrypted": [gap.as_json() for gap in gaps],
        "upgrade": sorted({one.node for one in domain.unable}),
        "open": exposed,
        "devices": devices,
        "nodes": list(map(asdict, rows)),
        "alarms": [one.as_json() for one in alarms],
        "drops": [one.as_json() for one in drops],
    }
    warnings = [NOTHING_TO_AWAIT] if wait and not domain.settings.controller else []
    missed = {row.name for row in rows if row.state == SILENT or (row.state == UNHEARD and not row.spare)}
    if wait and domain.settings.controller and missed:
        warnings.append(f"warning: not reached: {prose.names(missed)}")
    return Result(lines, data, warnings)


def _devices(domain: Domain, exposed: list[str]) -> list[dict[str, Any]]:
    staging = Staging(domain)
    return [
        {"device": name, "via": one.via, "stage": NAMES[staging.level(name)], "revoked": name in domain.revoked_nodes}
        | {"open": any(node in exposed for node in one.via)}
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
    stage = f"{row.stage or '-'}{transit}{' (BPF)' * row.bpf}{', BYPASSED' * row.bypassed}{', OPEN' * row.open}"
    return [
        row.name,
        row.state,
        stage,
        serial,
        epochs,
        row.release or "-",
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
    return ["", f"{title}:", *prose.table(("last", "place", "reason", "packets", "flow"), rows), *more] if rows else []


def log(state: State) -> Result:
    entries, lines = state.log(), []
    for entry in entries:
        lines.append(f"{entry['time']}  serial {entry['serial']}  {entry['user']}: {entry['action']}")
        lines += [f"    {detail}" for detail in entry["details"]]
    return Result(lines, {"entries": entries})
