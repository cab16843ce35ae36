"""status and log."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hopper.cli.commands import Result, grants, knocks, summary
from hopper.cli.commands.delivery import NOTHING_TO_AWAIT
from hopper.domain import Domain, describe, encryption, unchecked
from hopper.domain.staging import Staging
from hopper.operations.status import observe
from hopper.policy.stages import NAMES
from hopper.protocol import address_text
from hopper.state import State, journal, recovery
from hopper.state.reports import Sighting
from hopper.state.survey import CURRENT, SILENT, UNHEARD, Row
from hopper.util import prose, times

_SIGHTINGS_SHOWN = 10
_MANY_ROWS, _ROWS_SHOWN = 20_000, 1000
# For each list of what is no node: the field that has its name, and what people call them.
_KINDS = {
    "devices": ("device", "devices"),
    "networks": ("network", "networks"),
    "floating": ("host", "floating addresses"),
    "unmanaged": ("host", "unmanaged hosts"),
}


def status(state: State, wait: float | None, as_json: bool) -> Result:
    domain, rows, late, gaps, running, heard = observe(state, wait)
    exposed = sorted({row.node for row in rows if row.open})
    served, untagged = _served(domain, exposed), unchecked.flows_of_domain(domain)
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
    lines += unchecked.describe_unmanaged(describe.unmanaged_hosts(domain), untagged)
    lines += describe.grants(domain, heard.clock.believed.now() if heard.clock else time.time())
    if late:
        lines.append(f"The next stage waits until these are enrolled and current: {prose.names(late)}.")
    lines.append("")
    if domain.next_expiry:
        lines.insert(2, f"The next flow expires at {times.describe_moment(domain.next_expiry)}.")
    header = "node", "state", "stage", "serial", "epoch", "release", "last contact", "drops", "would drop"
    lines += () if as_json else _table(header, rows)
    for kind, (key, title) in _KINDS.items():
        if revoked := [one[key] for one in served[kind] if one["revoked"]]:
            lines.append(f"Revoked {title}: {prose.names(revoked)}")
    barred = [{"address": address_text(address), "host": host} for address, host in sorted(domain.barred.items())]
    if barred and served["networks"]:
        addresses = [f"{one['address']} ({one['host']})" for one in barred]
        lines.append(f"Kept out of every network, since their hosts were revoked: {prose.names(addresses)}")
    lines += [f"{row.name}: {row.problem}" for row in rows if row.problem]
    if heard.dropped:
        lines.append(f"The controller itself has dropped: {_counts(heard.dropped)}")
    knocking = knocks.recent(heard.knocks)
    lines += knocks.describe(domain, knocking)
    lines += _sightings("Alarms", alarms) + _sightings("Other drops, by flow", drops)
    data = {
        **summary(domain),
        "controller": {"running": running, "dropped": heard.dropped},
        "waiting_for": recovery.obstacles(domain),
        "stages": {"moving": domain.rollout.moving, "waiting_for": late},
        "unencrypted": [gap.as_json() for gap in gaps],
        "upgrade": sorted({one.node for one in domain.unable}),
        "open": exposed,
        **served,
        "unauthenticated": [one.as_json() for one in untagged],
        "barred": barred,
        "grants": grants.as_json(domain.timed),
        "greeters": domain.settings.joining.greeters if domain.settings.joining else {},
        "knocking": list(map(asdict, knocking)),
        "nodes": list(map(vars, rows)),
        "alarms": [one.as_json() for one in alarms],
        "drops": [one.as_json() for one in drops],
    }
    warnings = [NOTHING_TO_AWAIT] if wait and not domain.settings.controller else []
    missed = {row.name for row in rows if row.state == SILENT or (row.state == UNHEARD and not row.spare)}
    if wait and domain.settings.controller and missed:
        warnings.append(f"warning: not reached: {prose.names(missed)}")
    return Result(lines, data, warnings, is_large=len(rows) > _MANY_ROWS)


def _served(domain: Domain, exposed: list[str]) -> dict[str, list[dict[str, Any]]]:
    staging, found = Staging(domain), {kind: list[dict[str, Any]]() for kind in _KINDS}
    for name in sorted(name for name in domain.profiles if name not in domain.nodes):
        one, revoked = domain.profiles[name], name in domain.revoked_nodes
        addresses = list(map(address_text, domain.networks.all_spelled(domain.addresses[name])))
        is_open = any(node in exposed for node in one.via)
        entry = {"via": one.via, "stage": NAMES[staging.level(name)], "revoked": revoked, "open": is_open}
        if one.unmanaged:
            found["unmanaged"].append({"host": name, "addresses": addresses, "revoked": revoked})
        elif one.shared_by:
            halves = {"shared_by": one.shared_by, "holders": domain.holders(name)}
            found["floating"].append({"host": name, "addresses": addresses, **halves, **entry})
        elif one.prefixes:
            found["networks"].append({"network": name, "prefixes": addresses, **entry})
        else:
            found["devices"].append({"device": name, **entry})
    return found


def _ago(moment: float | None) -> str:
    return "-" if moment is None else f"{times.describe_duration(max(time.time() - moment, 0))} ago"


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{reason} {count:,}" for reason, count in counts.items()) or "-"


def _table(header: Sequence[str], rows: list[Row]) -> list[str]:
    """Nobody reads thousands of rows, so those that call for attention come first."""
    if len(rows) <= _MANY_ROWS:
        return list(prose.table(header, list(map(_cells, rows))))
    rows = sorted(rows, key=lambda row: (not (row.open or row.bypassed), row.state == CURRENT, not row.dropped))
    rest = _counts(Counter(row.state for row in rows[_ROWS_SHOWN:]))
    more = f"and {len(rows) - _ROWS_SHOWN:,} more ({rest}); --json lists them all"
    return [*prose.table(header, list(map(_cells, rows[:_ROWS_SHOWN]))), more]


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


def log(state: State, output: Path | None) -> Result:
    if output:
        return Result([f"Wrote {output}: {prose.plural(state.copy_log(output), 'change')}."])
    entries, lines = state.log(), []
    for entry in entries:
        lines.append(f"{entry['time']}  serial {entry['serial']}  {journal.author(entry)}: {entry['action']}")
        lines += [f"    {detail}" for detail in entry["details"]]
    return Result(lines, {"entries": entries})
