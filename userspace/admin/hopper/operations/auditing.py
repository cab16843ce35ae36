"""Writes the audit report."""

from pathlib import Path
from typing import NamedTuple

from hopper.audit import gather, page, plant, sheets, tables
from hopper.audit.model import Audit
from hopper.policy.files import sources
from hopper.state import State
from hopper.traffic.capture import Capture
from hopper.util.errors import HopperError
from hopper.util.files import make_directory, replacing


class Report(NamedTuple):
    audit: Audit
    files: list[Path]
    warnings: list[str]
    is_in_force: bool


def report(
    file: str | None, captures: list[str], csv: bool, state: State | None, output: Path | None, unused: float | None
) -> Report:
    subject = plant.read(file, state)
    subject.unused_after = unused or subject.unused_after
    targets = _targets(output, csv) if output else {}
    for path in targets:
        _refuse_inputs(path, [one.data for one in sources.unpack(subject.policy.source)], captures)

    opened = [Capture(name, progress=True) for name in captures]
    audit = gather.audit(subject, file, opened, state)
    warnings = [warning for capture in opened for warning in capture.warnings]
    for path, table in targets.items():
        if path != output:
            make_directory(path.parent, "that you can write to")
        # A map of a plant's weak spots is for few eyes.
        with replacing(path) as target:
            if table:
                sheets.write(audit, table, target)
            elif cut := page.write(audit, target):
                shown = f"the page shows only the first {page.MAX_ROWS:,} rows of these tables: {', '.join(cut)}"
                warnings.append(f"warning: {shown}; --csv and --json have all")
    return Report(audit, list(targets), warnings, bool(subject.in_force))


def _targets(output: Path, csv: bool) -> dict[Path, str | None]:
    """Each file, and its table, or None for the page."""
    if output.suffix.lower() == ".csv":
        return {output: "flows"}
    if not csv:
        return {output: None}
    if output.exists() and not output.is_dir():
        raise HopperError(f"{output}: not a directory; with --csv, give -o a directory or a name that ends in .csv")
    return {output / f"{table}.csv": table for table in tables.TABLES}


def _refuse_inputs(path: Path, policy: list[bytes], captures: list[str]) -> None:
    if not path.is_file():
        return
    # By content, because with --state nothing says where the policy's file is.
    is_policy = path.stat().st_size in map(len, policy) and path.read_bytes() in policy
    if is_policy or path.suffix.lower() in (".yaml", ".yml"):
        raise HopperError(f"{path}: the report would replace a policy; give -o another name")
    if any(Path(name).exists() and path.samefile(name) for name in captures):
        raise HopperError(f"{path}: the report would replace its capture; give -o another name")
