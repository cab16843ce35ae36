"""report."""

from collections import Counter
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from hopper.audit import gather, page, plant, sheets
from hopper.audit.model import SEVERITIES, Audit
from hopper.cli.commands import Result
from hopper.traffic.capture import Capture
from hopper.util.errors import HopperError
from hopper.util.files import write_secret
from hopper.util.prose import plural


def report(
    file: str | None, captures: list[str], csv: bool, state: Path | None, output: Path | None, as_json: bool
) -> Result:
    subject = plant.read(file, state)
    if not output and (csv or not as_json):
        output = Path("report" if csv else "report.html")
    targets = _targets(output, csv) if output else {}
    for path in targets:
        _refuse_inputs(path, subject.policy.source, captures)

    opened = [Capture(name, progress=True) for name in captures]
    audit = gather.audit(subject, file, opened)
    for path, table in targets.items():
        if path != output:
            _make_directory(path.parent)
        # A map of a plant's weak spots is for few eyes.
        write_secret(path, sheets.render(audit, table) if table else page.render(audit))

    warnings = [warning for capture in opened for warning in capture.warnings]
    warnings += [f"warning: {one.file}: {one.text}" for one in audit.evidence if one.file and not one.traffic]
    if subject.domain and not subject.in_force:
        warnings.append(f"warning: {file} is not the policy in force; leave it out to report on that one")
    counts = Counter(one.severity for one in audit.findings)
    found = ", ".join(f"{counts[severity]} {severity}" for severity in SEVERITIES if counts[severity]) or "none"
    sizes = f"{plural(len(audit.devices), 'device')}, {plural(len(audit.flows), 'flow')}"
    data = _data(audit) | {"files": list(map(str, targets))}
    return Result([f"Wrote {output}: {sizes}. Findings: {found}."], data, warnings)


def _targets(output: Path, csv: bool) -> dict[Path, str | None]:
    """Each file, and its table, or None for the page."""
    if output.suffix.lower() == ".csv":
        return {output: "flows"}
    if not csv:
        return {output: None}
    if output.exists() and not output.is_dir():
        raise HopperError(f"{output}: not a directory; with --csv, give -o a directory or a name that ends in .csv")
    return {output / f"{table}.csv": table for table in sheets.TABLES}


def _refuse_inputs(path: Path, policy: bytes, captures: list[str]) -> None:
    if not path.is_file():
        return
    # By content, because with --state nothing says where the policy's file is.
    if path.suffix.lower() in (".yaml", ".yml") or (path.stat().st_size == len(policy) and path.read_bytes() == policy):
        raise HopperError(f"{path}: the report would replace a policy; give -o another name")
    if any(Path(name).exists() and path.samefile(name) for name in captures):
        raise HopperError(f"{path}: the report would replace its capture; give -o another name")


def _make_directory(path: Path) -> None:
    try:
        path.mkdir(0o700, exist_ok=True)
    except OSError as error:
        raise HopperError(f"{path}: {error.strerror}; give -o a directory that you can write to") from None


def _data(audit: Audit) -> dict[str, Any]:
    """`asdict` would copy every name in every list."""
    data = {field.name: getattr(audit, field.name) for field in fields(audit)} | {"strength": asdict(audit.strength)}
    for table, kind in sheets.TABLES.items():
        columns = [field.name for field in fields(kind)]
        data[table] = [{column: getattr(row, column) for column in columns} for row in data[table]]
    return data
