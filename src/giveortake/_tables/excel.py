"""The rows of a worksheet, as text that loses nothing."""

from __future__ import annotations

import datetime as dt
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum
from xlsxwriter.utility import xl_cell_to_rowcol

from giveortake._core import limits
from giveortake._core.messages import fold, quoted
from giveortake._tables.delimited import Row


def sheet_rows(path: Path, sheet: str | int | None, notes: list[str]) -> Iterator[Row]:
    if zipfile.is_zipfile(path):
        _check_size(path)
    with path.open("rb") as file:  # given a path, the reader would trust the name's ending
        book = CalamineWorkbook.from_filelike(file)
    chosen, count = _choose(book, sheet), len(book.sheet_names)
    notes.append(f"sheet {chosen.name!r}" + f" of {count}" * (count > 1))
    grid = chosen.to_python(skip_empty_area=False)
    if _fill_merged(grid, chosen.merged_cell_ranges or []):
        notes.append("merged cells filled")
    for number, cells in enumerate(grid, 1):
        yield number, list(map(_text, cells))


def _text(cell: Any) -> str:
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


def _check_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        size = sum(entry.file_size for entry in archive.infolist())
        limits.check_limit("unpacked bytes", size, limits.UNPACKED_BYTES, "Save it as CSV.")
        for name in archive.namelist():
            with archive.open(name) as part:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]+\d+)"', part.read(4096))
            if corner:  # one stray cell far away makes the reader allocate the whole rectangle
                row, column = xl_cell_to_rowcol(corner[1].decode())
                limits.check_limit("cells in a sheet", (row + 1) * (column + 1), limits.SHEET_CELLS)


def _choose(book: CalamineWorkbook, sheet: str | int | None) -> CalamineSheet:
    """The sheet that was asked for, or else the first that holds a table."""
    names = book.sheet_names
    if sheet is None:
        sheets = (
            book.get_sheet_by_name(about.name)
            for about in book.sheets_metadata
            if (about.typ, about.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        )
        return next((s for s in sheets if s.width > 1 < s.height), None) or _choose(book, 1)
    for name in names:
        if fold(name) == fold(str(sheet)):
            return book.get_sheet_by_name(name)
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(names):
        return book.get_sheet_by_index(int(sheet) - 1)
    raise ValueError(f"There is no sheet {sheet!r}. The sheets are {quoted(names)}.")
