"""The rows of a worksheet, as text that loses nothing."""

from __future__ import annotations

import datetime as dt
import posixpath
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum
from xlsxwriter.utility import xl_cell_to_rowcol

from giveortake._core import limits
from giveortake._core.messages import fold, quoted
from giveortake._tables.options import ReadOptions
from giveortake._tables.shape import Row

_GROUPED = re.compile(r"[+\-]?\d{1,3}\.\d{3}")
_CELL = rb'<(?:\w+:)?c (?=[^>]*?\br="([A-Z]+\d+)")[^>]*?'
_ERROR_CELL = re.compile(_CELL + rb'\bt="e"')
_FILLED_CELL = re.compile(_CELL + rb"(?<!/)>\s*<(?:\w+:)?(?:v|is|f)\b")


def sheet_rows(path: Path, options: ReadOptions, notes: list[str]) -> Iterator[Row]:
    parts = _sheet_parts(path)
    with path.open("rb") as file:  # given a path, the reader would trust the name's ending
        book = CalamineWorkbook.from_filelike(file)
    sheet, errors = _choose(book, options.sheet, path, parts)
    count = len(book.sheet_names)
    notes.append(f"sheet {sheet.name!r}" + (f" of {count}" if count > 1 else ""))
    if errors:
        notes.append(f"{len(errors):,} error cell(s) as missing, the first at {errors[0]}")
    grid = sheet.to_python(skip_empty_area=False)
    if options.fill and _fill_merged(grid, sheet.merged_cell_ranges or []):
        notes.append("merged cells filled")
    if any(dt.timedelta in map(type, cells) for cells in grid):
        notes.append("duration cells as days")
    for number, cells in enumerate(grid, 1):
        yield number, list(map(_text, cells))


def _text(cell: Any) -> str:
    """A sheet's own numbers come as Python spells them. Text never does, where a decimal comma
    would give it another value: a typed 1.234 gets a space after it."""
    if isinstance(cell, str):
        return cell + " " if _GROUPED.fullmatch(cell) else cell
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, dt.timedelta):
        cell = cell / dt.timedelta(days=1)  # the number that the sheet holds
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
) -> tuple[CalamineSheet, list[str]]:
    """The sheet that was asked for, or else the first that holds a table; and its error cells."""

    def load(name: str) -> tuple[CalamineSheet, list[str]]:
        errors = _inspect(path, parts[name]) if name in parts else []
        return book.get_sheet_by_name(name), errors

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


def _inspect(path: Path, part: str) -> list[str]:
    """Refuse a sheet that is too large, and find its error cells, which the reader makes blank."""
    with zipfile.ZipFile(path) as archive:
        xml = archive.read(part)
    declared = re.search(rb'dimension ref="\w+:([A-Z]+\d+)"', xml[:4096])
    if declared and _area([declared[1]]) > limits.SHEET_CELLS:
        # One value far away makes the reader allocate the whole rectangle. A format does not.
        area = _area(_FILLED_CELL.findall(xml))
        limits.check_limit("cells in a sheet", area, limits.SHEET_CELLS)
    return [cell.decode() for cell in _ERROR_CELL.findall(xml)] if b't="e"' in xml else []


def _area(cells: list[bytes]) -> int:
    """The size of the rectangle from A1 that holds some cells."""
    places = [xl_cell_to_rowcol(cell.decode()) for cell in cells] or [(0, 0)]
    return (max(row for row, _ in places) + 1) * (max(column for _, column in places) + 1)
