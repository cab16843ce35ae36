"""Writes the audit report."""

from pathlib import Path
from typing import NamedTuple

from hopper.audit import gather, page, plant, sheets
from hopper.audit.model import Audit
from hopper.state import State
from hopper.traffic.capture import Capture
from hopper.util.errors import HopperError
from hopper.util.files import make_directory, write_secret


class Report(NamedTuple):
    audit: Audit
    files: list[Path]
    warnings: list[str]
    is_in_force: bool


def report(file: str | None, captures: list[str], csv: bool, state: State | None, output: Path | None) -> Report:
    subject = plant.read(file, state)
    targets = _targets(output, csv) if output else {}
    for path in targets:
        _refuse_inputs(path, subject.policy.source, captures)

    opened = [Capture(name, progress=True) for name in captures]
    audit = gather.audit(subject, file, opened)
    for path, table in targets.items():
        if path != output:
            make_directory(path.parent, "that you can write to")
        # A map of a plant's weak spots is for few eyes.
        write_secret(path, sheets.render(audit, table) if table else page.render(audit))
    warnings = [warning for capture in opened for warning in capture.warnings]
    return Report(audit, list(targets), warnings, bool(subject.in_force))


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
