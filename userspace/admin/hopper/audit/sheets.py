"""The report's tables as CSV that a spreadsheet shows and does not run."""

import csv
import io
import re
from typing import BinaryIO

from hopper.audit import tables
from hopper.audit.model import Audit
from hopper.audit.text import visible

# Where the list separator is a semicolon, Excel starts a cell after each one. It also takes the full-width signs.
_FORMULA = re.compile('(^|;)(?=[\\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])')
# Excel's cells hold 32,767 UTF-16 units, and it spills the rest into a row of their own.
_LONGEST_CELL = 16_000


def write(audit: Audit, table: str, file: BinaryIO) -> None:
    # Without the byte-order mark, Excel reads the file in the system's code page.
    text = io.TextIOWrapper(file, "utf-8-sig", newline="")
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow(tables.columns(table))
    writer.writerows(map(_cell, row.values()) for row in tables.rows(audit, table))
    text.detach()


def _cell(value: object) -> str:
    if value is None or isinstance(value, bool):
        return {None: "", True: "yes", False: "no"}[value]
    text = visible(", ".join(map(str, value)) if isinstance(value, list) else str(value))
    text = _FORMULA.sub(r"\1'", text)
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]} ... (cut short; --json has all)"
