"""The rows of a worksheet, as text that loses nothing."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

import fastexcel
import polars as pl
from xlsxwriter.utility import xl_cell_to_rowcol

from giveortake._core import limits
from giveortake._core.messages import fold, quoted
from giveortake._files.delimited import Row


def sheet_rows(path: Path, sheet: str | int | None, notes: list[str]) -> Iterator[Row]:
    if zipfile.is_zipfile(path):
        _check_size(path)
    book = fastexcel.read_excel(path.read_bytes())
    name = _choose(book, sheet)
    notes.append(f"sheet {name!r}" + f" of {len(book.sheet_names)}" * (len(book.sheet_names) > 1))
    text, numbers = (
        book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype).to_polars()
        for dtype in ("string", "float")
    )
    columns = []
    for shown, exact in zip(text, numbers, strict=True):
        # fastexcel rounds a number to nine decimals when it makes text of it.
        rounded = (shown.cast(pl.Float64, strict=False) != exact).fill_null(False)
        shown = shown.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1")
        columns.append(exact.cast(pl.String).zip_with(rounded, shown).fill_null(""))
    for number, cells in enumerate(zip(*columns, strict=True), 1):
        yield number, list(cells)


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


def _choose(book: fastexcel.ExcelReader, sheet: str | int | None) -> str:
    """The sheet that was asked for, or else the first that holds a table."""
    names = book.sheet_names
    if sheet is None:
        sheets = (book.load_sheet(name, header_row=None) for name in names if len(names) > 1)
        tables = (s.name for s in sheets if s.width > 1 < s.height and s.visible == "visible")
        return next(tables, names[0])
    for name in names:
        if fold(name) == fold(str(sheet)):
            return name
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(names):
        return names[int(sheet) - 1]
    raise ValueError(f"There is no sheet {sheet!r}. The sheets are {quoted(names)}.")
