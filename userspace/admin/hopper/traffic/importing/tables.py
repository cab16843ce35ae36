"""Reads CSV and xlsx files as rows of text."""

import csv
import datetime
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from hopper.util.errors import HopperError, suggest

MAX_UNPACKED = 64 << 20
MAX_CELLS = 2_000_000
MAX_ROWS = 200_000

_INVISIBLE = re.compile("[\xad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_MERGED = re.compile(rb"mergeCell\s+ref=.([A-Z]{1,3}[0-9]{1,7}:[A-Z]{1,3}[0-9]{1,7})")
_STRING = re.compile(rb"<(?:\w+:)?si[\s/>]")
_STRIKE = re.compile(rb"<(?:\w+:)?strike\b(?!\s+val=.(?:0|false))")


class _PartlyStruck(str):
    __slots__ = ()


@dataclass
class Table:
    """`rows` are by their number, without the empty ones. `struck` has the row and column of struck-out cells."""

    place: str
    rows: dict[int, list[str]] = field(default_factory=dict)
    struck: set[tuple[int, int]] = field(default_factory=set)
    hidden: bool = False

    def at(self, row: int) -> str:
        return f"{self.place}:{row}"


def _clean(text: str) -> str:
    if not text.isascii():
        text = _INVISIBLE.sub("", unicodedata.normalize("NFC", text)).translate(_FULL_WIDTH)
    return "\n".join(filter(None, (" ".join(line.split()) for line in text.splitlines())))


def from_csv(file: str, text: str, is_understood: Callable[[Table], object]) -> Table:
    """With the separator under which it is understood. Title rows and lists in cells mislead `csv.Sniffer`."""
    tables, problem = [], None
    for separator in sorted(",;\t|", key=lambda one: -text[:100_000].count(one)):
        table = Table(file)
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
        try:
            # As a spreadsheet counts them, where a cell may hold several lines.
            for number, row in enumerate(reader, 1):
                if any(cells := [_clean(cell) for cell in row]):
                    table.rows[number] = cells
                if len(table.rows) > MAX_ROWS:
                    raise HopperError(f"{file}: more than {MAX_ROWS:,} rows; split it")
        except csv.Error as error:
            problem = problem or HopperError(f"{file}:{reader.line_num}: {error}; check the quotes, or save it as xlsx")
            continue
        if is_understood(table):
            _refuse_open_quote(table, text, separator)
            return table
        tables.append(table)
    if problem:
        raise problem
    return tables[0]


def _refuse_open_quote(table: Table, text: str, separator: str) -> None:
    """It takes the rows that follow into its cell."""
    for number, row in table.rows.items():
        if any(line.count(separator) > 1 for cell in row for line in cell.split("\n")[1:]):
            try:
                list(csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True))
            except csv.Error:
                raise HopperError(f"{table.at(number)}: a quote is not closed; close it, or take it out") from None
            return


def from_xlsx(file: str, data: bytes, only: str | None) -> list[Table]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive, warnings.catch_warnings(action="ignore"):
            # zipfile yields no more than the size that a member declares.
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:
                raise HopperError(f"{file}: unpacks to more than {MAX_UNPACKED >> 20} MiB; save the matrix by itself")
            return list(_sheets(file, data, archive, only))
    except HopperError:
        raise
    except Exception as error:  # openpyxl raises whatever its parsers meet
        raise HopperError(f"{file}: cannot be read as a workbook ({error}); save it as xlsx or CSV") from None


def _sheets(file: str, data: bytes, archive: zipfile.ZipFile, only: str | None) -> Iterator[Table]:
    from openpyxl.reader.excel import ExcelReader
    from openpyxl.utils import range_boundaries

    # Read in full, a workbook gets an object for every cell of a merged range, however large.
    reader = ExcelReader(io.BytesIO(data), read_only=True, data_only=True)
    reader.read()
    sheets: list[Any] = reader.wb.worksheets
    parts = {sheet.name: part.target for sheet, part in reader.parser.find_sheets()}
    titles, room = [sheet.title for sheet in sheets], MAX_CELLS
    if only and not (sheets := [sheet for sheet in sheets if sheet.title.casefold() == only.casefold()]):
        raise HopperError(f"{file}: no sheet {only!r}; {suggest(only, titles)}")
    too_large = HopperError(f"{file}: more than {MAX_CELLS:,} cells; save the matrix by itself, or give --sheet")
    _mark_struck(reader.shared_strings, archive)
    for sheet in sheets:
        table = Table(f"{file}[{sheet.title}]", hidden=sheet.sheet_state != "visible" and not only)
        sheet.reset_dimensions()
        for number, row in enumerate(sheet.iter_rows(), 1):
            if (room := room - max(len(row), 1)) < 0:
                raise too_large
            if any(cells := [_cell_text(cell.value) for cell in row]):
                table.rows[number] = cells
                table.struck |= {(number, at) for at, cell in enumerate(row) if cells[at] and _is_struck(cell)}
        for merged in _MERGED.findall(archive.read(parts[sheet.title])):
            left, top, right, bottom = (bound or 1 for bound in range_boundaries(merged.decode()))
            if not (value := "".join(table.rows.get(top, [])[left - 1 : left])):
                continue
            if (room := room - right * abs(bottom - top + 1)) < 0:
                raise too_large
            for number in filter(table.rows.__contains__, range(top, bottom + 1)):
                cells = table.rows[number]
                cells += [""] * (right - len(cells))
                cells[left - 1 : right] = [value] * (right - left + 1)
                table.struck |= {(number, left - 1)} if (top, left - 1) in table.struck else set()
        yield table


def _mark_struck(strings: list[str], archive: zipfile.ZipFile) -> None:
    """openpyxl drops the formats within a text, and with them that one port of several is struck out."""
    for name in archive.namelist():
        if name.lower().endswith("/sharedstrings.xml"):
            for at, entry in enumerate(_STRING.split(archive.read(name))[1 : len(strings) + 1]):
                if _STRIKE.search(entry):
                    strings[at] = _PartlyStruck(strings[at])


def _is_struck(cell: Any) -> bool:
    return cell.font.strike or isinstance(cell.value, _PartlyStruck)


def _cell_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    return "" if value is None else _clean(str(value))
