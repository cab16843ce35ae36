"""report."""

from collections import Counter
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from hopper.audit import sheets
from hopper.audit.model import SEVERITIES, Audit
from hopper.cli.commands import Result
from hopper.operations import auditing
from hopper.state import State
from hopper.util.prose import plural


def report(
    file: str | None, captures: list[str], csv: bool, state: State | None, output: Path | None, as_json: bool
) -> Result:
    if not output and (csv or not as_json):
        output = Path("report" if csv else "report.html")
    audit, written, warnings, is_in_force = auditing.report(file, captures, csv, state, output)
    warnings += [f"warning: {one.file}: {one.text}" for one in audit.evidence if one.file and not one.traffic]
    if state and not is_in_force:
        warnings.append(f"warning: {file} is not the policy in force; leave it out to report on that one")
    counts = Counter(one.severity for one in audit.findings)
    found = ", ".join(f"{counts[severity]} {severity}" for severity in SEVERITIES if counts[severity]) or "none"
    networks = f"{plural(len(audit.networks), 'network')}, " * bool(audit.networks)
    sizes = f"{plural(audit.machines, 'device')}, {networks}{plural(len(audit.flows), 'flow')}"
    data = _data(audit) | {"files": list(map(str, written))}
    return Result([f"Wrote {output}: {sizes}. Findings: {found}."], data, warnings)


def _data(audit: Audit) -> dict[str, Any]:
    """`asdict` would copy every name in every list."""
    data = {field.name: getattr(audit, field.name) for field in fields(audit)} | {"strength": asdict(audit.strength)}
    for table, kind in sheets.TABLES.items():
        columns = [field.name for field in fields(kind)]
        data[table] = [{column: getattr(row, column) for column in columns} for row in data[table]]
    return data
