"""The report's tables as CSV that a spreadsheet shows and does not run."""

import csv
import io
import re
from dataclasses import fields

from hopper.audit import model
from hopper.audit.text import visible

TABLES = {
    "findings": model.Finding,
    "zones": model.Zone,
    "conduits": model.Conduit,
    "devices": model.Device,
    "networks": model.Network,
    "flows": model.Flow,
    "reach": model.Reach,
    "classes": model.ClassReach,
    "evidence": model.Evidence,
    "unused": model.Unused,
    "exceptions": model.Loosening,
}

# Where the list separator is a semicolon, Excel starts a cell after each one. It also takes the full-width signs.
_FORMULA = re.compile('(^|;)(?=[\\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])')
# Excel's cells hold 32,767 UTF-16 units, and it spills the rest into a row of their own.
_LONGEST_CELL = 16_000


def render(audit: model.Audit, table: str) -> bytes:
    columns = [field.name for field in fields(TABLES[table])]
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow(columns)
    writer.writerows([_cell(getattr(row, column)) for column in columns] for row in getattr(audit, table))
    # Without the byte-order mark, Excel reads the file in the system's code page.
    return text.getvalue().encode("utf-8-sig")


def _cell(value: object) -> str:
    if value is None or isinstance(value, bool):
        return {None: "", True: "yes", False: "no"}[value]
    text = visible(", ".join(map(str, value)) if isinstance(value, list) else str(value))
    text = _FORMULA.sub(r"\1'", text)
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]} ... (cut short; --json has all)"
