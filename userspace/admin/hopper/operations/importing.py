"""Drafts a policy, or additions to one, from flow matrices and MUD files."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from hopper.policy import load
from hopper.policy.problems import quote
from hopper.traffic.drafting.draft import Draft
from hopper.traffic.drafting.networks import Plan
from hopper.traffic.drafting.output import Drafted, Output
from hopper.traffic.importing import access, headers, matrix, tables
from hopper.traffic.importing.access import Access
from hopper.traffic.importing.directory import Directory
from hopper.traffic.importing.matrix import Matrix
from hopper.traffic.importing.mud import Description
from hopper.traffic.importing.references import looks_like_address
from hopper.traffic.importing.tables import Table
from hopper.util.errors import HopperError
from hopper.util.files import read
from hopper.util.text import decode

MAX_FILE_SIZE = 16 << 20

_OLD_OFFICE = b"\xd0\xcf\x11\xe0"


def import_(
    files: list[Path],
    hosts: list[str],
    device: str | None,
    sheet: str | None,
    policy: str | None,
    domain: str | None,
    force: bool,
    output: Path | None,
    gateways: Sequence[str] = (),
) -> Drafted:
    base = load(policy) if policy else None
    result, draft = Output("import", base, domain, output, force, map(str, files)), Draft(base)
    directory = Directory(draft, Plan(draft, gateways))
    if device and looks_like_address(device):
        device = f"device={device}"
    if device and "=" in device:
        device = directory.give("--device", device)
    for host in hosts:
        directory.give("--host", host)

    lists: list[list[Access]] = []
    descriptions = []
    for file in files:
        data, name = read(file, MAX_FILE_SIZE, "file", "save the matrix by itself"), str(file)
        if not data.strip():
            raise HopperError(f"{file}: the file is empty")
        if data.startswith(b"PK\3\4"):
            lists += _matrices(tables.from_xlsx(name, data, sheet), directory, draft)
            continue
        text = decode(data, partial(_warn, draft, name))
        if text is not None and (text.lstrip().startswith("{") or file.suffix.lower() == ".json"):
            descriptions.append((name, Description(name, text)))
        elif text is None or "\0" in text or data.startswith(_OLD_OFFICE):
            raise HopperError(f"{name}: not CSV, xlsx or JSON; save a workbook as xlsx, and without a password")
        else:
            lists += _matrices([tables.from_csv(name, text, matrix.is_understood)], directory, draft)
    directory.meet(one for rules in lists for rule in rules for one in (*rule.senders, *rule.receivers))
    for name, description in descriptions:
        if not directory.knows(described := device or description.model):
            example = quote(f"{described or 'NAME'}=ADDRESS")
            raise HopperError(f"{name}: a MUD file does not say where its device is; give --device {example}")
        lists.append(description.rules(described, draft))
    access.propose(lists, directory, draft)
    if not any(lists) and not draft.left_out:
        draft.ignored.append("the files have no row of traffic under a header")
    return result.deliver(draft)


def _warn(draft: Draft, file: str, line: int, message: str) -> None:
    draft.warnings.append(f"{file}:{line}: warning: {message}")


def _matrices(found: list[Table], directory: Directory, draft: Draft) -> list[list[Access]]:
    lists = []
    for table in found:
        if table.hidden and table.rows:
            draft.leave_out(table.place, "the whole sheet", "it is hidden; give --sheet to read it")
        elif (rules := Matrix(table, directory, draft).read()) is not None:
            lists.append(rules)
        elif table.rows:
            draft.leave_out(table.place, "the whole sheet", _lack(table))
    if not lists:
        raise HopperError("\n".join(f"{table.place}: {_lack(table)}" for table in found) or "the workbook has no sheet")
    return lists


def _lack(table: Table) -> str:
    if header := headers.find(table):
        return f"row {header.row} heads no column of services; call one 'Port', 'Protocol' or 'Service'"
    return (
        f"no header in the first {headers.SEARCHED_ROWS} rows; a list needs columns like 'Source', 'Destination' and "
        "'Port', and a grid 'from \\ to' in its corner"
    )
