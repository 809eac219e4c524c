"""The rows of a worksheet, as text that loses nothing."""

from __future__ import annotations

import datetime as dt
import posixpath
import re
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum
from xlsxwriter.utility import xl_cell_to_rowcol

from giveortake._core import limits
from giveortake._core.messages import fold, quoted
from giveortake._tables.numbers import NO_RESULT
from giveortake._tables.options import ReadOptions
from giveortake._tables.shape import HEAD_ROWS, Row

_GROUPED = re.compile(r"[+\-]?\d{1,3}\.\d{3}")
_CELL = rb'<(?:\w+:)?c (?=[^>]*?\br="([A-Z]+\d+)")[^>]*?'
_ERROR_CELL = re.compile(_CELL + rb'\bt="e"')
_FILLED_CELL = re.compile(_CELL + rb"(?<!/)>\s*<(?:\w+:)?(?:v|is|f)\b")
_FORMULA_CELL = re.compile(
    _CELL.replace(b"c (", b'c (?![^>]*\\bt="str")(') + rb"><(?:\w+:)?f\b[^>]*(?:/>|>[^<]*<[^>]*>)"
    rb"(?:<(?:\w+:)?v>([^<]*))?"
)
"""With its stored value. A formula that gives text may give an empty one."""
FIRST_MONTH = (1900, 3)
"""Excel counts days from 1900, and takes that for a leap year."""
IN_SECONDS = "giveortake reads durations in seconds"
"""A property of the workbooks that we write, as their durations come from frames."""


class _Faults(NamedTuple):
    """Cells, by names such as B2."""

    errors: list[str]
    uncomputed: list[str]


def sheet_rows(
    path: Path, options: ReadOptions, notes: list[str], timed: Collection[str] = ()
) -> Iterator[Row]:
    """Durations come in days, but in seconds in the columns that are named in `timed`."""
    parts = _sheet_parts(path)
    with path.open("rb") as file:  # given a path, the reader would trust the name's ending
        book = CalamineWorkbook.from_filelike(file)
    sheet, (errors, uncomputed) = _choose(book, options.sheet, path, parts)
    count = len(book.sheet_names)
    notes.append(f"sheet {sheet.name!r}" + (f" of {count}" if count > 1 else ""))
    if errors:
        notes.append(f"{len(errors):,} error cell(s) as missing, the first at {errors[0]}")
    grid: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    for row, column in map(xl_cell_to_rowcol, uncomputed):
        if row < len(grid) and column < len(grid[row]):
            grid[row][column] = NO_RESULT
    if options.fill and _fill_merged(grid, sheet.merged_cell_ranges or []):
        notes.append("merged cells filled")
    in_days = _in_days(grid, path, timed)
    if in_days:
        notes.append("duration cells as days")
    for number, cells in enumerate(grid, 1):
        for at in in_days:
            if isinstance(cells[at], dt.timedelta):
                cells[at] /= dt.timedelta(days=1)  # the number that the sheet holds
        yield number, list(map(_text, cells))


def _in_days(grid: list[list[Any]], path: Path, timed: Collection[str]) -> list[int]:
    """The columns of durations that nothing says to be in seconds, as a frame's are."""
    found = {
        at
        for row in grid
        if dt.timedelta in map(type, row)
        for at, cell in enumerate(row)
        if isinstance(cell, dt.timedelta)
    }
    if not found or IN_SECONDS.encode() in _part(path, "docProps/custom.xml"):
        return []
    names = set(map(fold, timed))
    return [at for at in found if names.isdisjoint(fold(str(row[at])) for row in grid[:HEAD_ROWS])]


def _text(cell: Any) -> str:
    """A sheet's own numbers come as Python spells them. Text never does, where a decimal comma
    would give it another value: a typed 1.234 gets a space after it."""
    if isinstance(cell, str):
        return cell + " " if _GROUPED.fullmatch(cell) else cell
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, dt.date) and (cell.year, cell.month) < FIRST_MONTH:
        # A time of day past 24 hours, which the sheet counts from its day 0.
        cell = dt.datetime.fromisoformat(str(cell)) - dt.datetime(1899, 12, 31)
    if isinstance(cell, dt.timedelta):
        return "-" * (cell < dt.timedelta()) + str(abs(cell))
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _fill_merged(grid: list[list[Any]], ranges: list[Any]) -> bool:
    """A merged value holds in each of its cells. Words spread only down, and not over numbers:
    titles and headers are merged for looks. Returns whether any cell was filled."""
    filled = False
    for (top, left), (bottom, right) in ranges:
        if top >= len(grid) or left >= len(grid[0]) or (value := grid[top][left]) == "":
            continue
        if isinstance(value, str):
            if any(isinstance(row[left], int | float) for row in grid[bottom + 1 : bottom + 2]):
                continue
            right = left
        for row in grid[top : bottom + 1]:
            row[left : right + 1] = [value] * len(row[left : right + 1])
        filled |= (bottom, right) != (top, left)
    return filled


def _choose(
    book: CalamineWorkbook, wanted: str | int | None, path: Path, parts: dict[str, str]
) -> tuple[CalamineSheet, _Faults]:
    """The sheet that was asked for, or else the first that holds a table."""

    def load(name: str) -> tuple[CalamineSheet, _Faults]:
        faults = _inspect(path, parts[name]) if name in parts else _Faults([], [])
        return book.get_sheet_by_name(name), faults

    names = book.sheet_names
    if wanted is None:
        sheets = (
            load(about.name)
            for about in book.sheets_metadata
            if (about.typ, about.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        )
        tables = (found for found in sheets if min(found[0].width, found[0].height) > 1)
        return next(tables, None) or _choose(book, 1, path, parts)
    for name in names:
        if fold(name) == fold(str(wanted)):
            return load(name)
    if str(wanted).isdecimal() and 1 <= int(wanted) <= len(names):
        return load(names[int(wanted) - 1])
    raise ValueError(f"There is no sheet {wanted!r}. The sheets are {quoted(names)}.")


def _sheet_parts(path: Path) -> dict[str, str]:
    """Where each sheet lies inside an .xlsx file. Other kinds of workbook have no such parts."""
    if not zipfile.is_zipfile(path):
        return {}
    with zipfile.ZipFile(path) as archive:
        size = sum(entry.file_size for entry in archive.infolist())
        limits.check_limit("unpacked bytes", size, limits.UNPACKED_BYTES, "Save it as CSV.")
        stored = set(archive.namelist())
        if not {"xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= stored:
            return {}
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    targets = {link.get("Id"): posixpath.join("/xl", link.get("Target", "")) for link in links}
    return {
        sheet.get("name", ""): targets[link][1:]
        for sheet in sheets
        for key, link in sheet.items()
        if key.endswith("}id") and targets.get(link, "")[1:] in stored
    }


def _part(path: Path, name: str) -> bytes:
    """Empty where the workbook has no such part."""
    if not zipfile.is_zipfile(path):
        return b""
    with zipfile.ZipFile(path) as archive:
        return archive.read(name) if name in archive.namelist() else b""


def _inspect(path: Path, part: str) -> _Faults:
    """Refuse a sheet that is too large, and find the cells that the reader would make blank."""
    xml = _part(path, part)
    declared = re.search(rb'dimension ref="\w+:([A-Z]+\d+)"', xml[:4096])
    if declared and _area([declared[1]]) > limits.SHEET_CELLS:
        # One value far away makes the reader allocate the whole rectangle. A format does not.
        area = _area(_FILLED_CELL.findall(xml))
        limits.check_limit("cells in a sheet", area, limits.SHEET_CELLS)
    errors = _ERROR_CELL.findall(xml) if b't="e"' in xml else []
    formulas = _FORMULA_CELL.findall(xml) if re.search(rb"[<:]f[ >]", xml) else []
    # Some writers store 0 for every formula, and ask for all to be computed on opening.
    is_stale = {value for _, value in formulas} == {b"0"} and (
        b'fullCalcOnLoad="1"' in _part(path, "xl/workbook.xml")
    )
    uncomputed = [cell for cell, value in formulas if is_stale or not value]
    return _Faults(*([cell.decode() for cell in cells] for cells in (errors, uncomputed)))


def _area(cells: list[bytes]) -> int:
    """The size of the rectangle from A1 that holds some cells."""
    places = [xl_cell_to_rowcol(cell.decode()) for cell in cells] or [(0, 0)]
    return (max(row for row, _ in places) + 1) * (max(column for _, column in places) + 1)
