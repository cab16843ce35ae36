"""report."""

from collections import Counter
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from hopper.audit import tables
from hopper.audit.model import SEVERITIES, Audit
from hopper.cli.commands import Result
from hopper.operations import auditing
from hopper.state import State
from hopper.util.prose import plural

_NOT_DATA = ("places", "verdicts")


def report(
    file: str | None,
    captures: list[str],
    csv: bool,
    state: State | None,
    output: Path | None,
    as_json: bool,
    unused: float | None = None,
) -> Result:
    if not output and (csv or not as_json):
        output = Path("report" if csv else "report.html")
    audit, written, warnings, is_in_force = auditing.report(file, captures, csv, state, output, unused)
    warnings += [f"warning: {one.file}: {one.text}" for one in audit.evidence if one.file and not one.traffic]
    if state and not is_in_force:
        warnings.append(f"warning: {file} is not the policy in force; leave it out to report on that one")
    counts = Counter(one.severity for one in audit.findings)
    found = ", ".join(f"{counts[severity]} {severity}" for severity in SEVERITIES if counts[severity]) or "none"
    networks = f"{plural(len(audit.networks), 'network')}, " * bool(audit.networks)
    sizes = f"{plural(audit.machines, 'device')}, {networks}{plural(len(audit.flows), 'flow')}"
    data = _data(audit) | {"files": list(map(str, written))} if as_json else {}
    return Result([f"Wrote {output}: {sizes}. Findings: {found}."], data, warnings)


def _data(audit: Audit) -> dict[str, Any]:
    data = {field.name: getattr(audit, field.name) for field in fields(audit) if field.name not in _NOT_DATA}
    data |= {"strength": asdict(audit.strength), "included": list(map(audit.places.path, audit.places.included))}
    return data | {table: list(tables.rows(audit, table)) for table in tables.TABLES}
