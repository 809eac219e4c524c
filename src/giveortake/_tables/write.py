"""Writing tables: atomically, and so that text stays text in a spreadsheet."""

from __future__ import annotations

import gzip
import io
import math
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import narwhals as nw
import polars as pl
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from giveortake._core.atomic import atomic_write
from giveortake._core.types import FilePath
from giveortake._tables.numbers import is_number

_EXCEL_ROWS, _EXCEL_CHARACTERS = 1_048_576, 32_767


def write_table(table: Any, path: FilePath) -> None:
    """Write a frame, or an iterable of polars frames, in the form that the suffix names.

    The forms are .csv and .tsv (either also with .gz), .parquet and .xlsx; "-" is CSV on
    standard output. An earlier file stays whole unless the new one is complete. In CSV, text
    that a spreadsheet would run as a formula gets an apostrophe in front.
    """
    if nw.dependencies.is_into_dataframe(table):
        table = [nw.from_native(table, eager_only=True).to_polars()]
    if path == "-":
        _write_text(table, sys.stdout.buffer, ",")
        return
    form = table_form(path)
    with atomic_write(path) as file:
        if form == ".parquet":
            _write_parquet(table, file, Path(path).resolve().parent)
        elif form == ".xlsx":
            _write_excel(table, file)
        elif Path(path).suffix.lower() == ".gz":
            with gzip.GzipFile("", "wb", 6, file) as packed:
                _write_text(table, packed, "\t" if form == ".tsv" else ",")
        else:
            _write_text(table, file, "\t" if form == ".tsv" else ",")


def table_form(path: FilePath) -> str:
    name = Path(path).name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix in (".csv", ".tsv", ".txt", "") or name.endswith((".parquet", ".xlsx")):
        return suffix
    raise ValueError(f"Cannot write {path}: name it .csv, .tsv, .csv.gz, .parquet or .xlsx.")


def _defused(text: pl.Series) -> pl.Series:
    risky = text.str.contains(r"^\s*[=+\-@].|^[\t\r]")
    if not risky.any():
        return text
    return ("'" + text).zip_with(risky & ~is_number(text.str.strip_chars()), text)


def _write_text(frames: Iterable[pl.DataFrame], file: Any, separator: str) -> None:
    for index, frame in enumerate(frames):
        names = _defused(pl.Series(frame.columns, dtype=pl.String))
        columns = []
        for column, name in zip(frame, names, strict=True):
            if column.dtype.is_nested() or column.dtype in (pl.Duration, pl.Binary):
                column = pl.Series([v if v is None else str(v) for v in column.to_list()])
            if column.dtype in (pl.String, pl.Categorical, pl.Enum):
                column = _defused(column.cast(pl.String)).replace("", None)
            columns.append(column.alias(name))
        text = pl.DataFrame(columns).write_csv(separator=separator, include_header=index == 0)
        file.write(text.encode())
    file.flush()


def _write_parquet(frames: Iterable[pl.DataFrame], file: Any, folder: Path) -> None:
    """polars cannot append to a Parquet file, so chunks wait on disk and are joined at the end."""
    with tempfile.TemporaryDirectory(prefix=".giveortake-", dir=folder) as scratch:
        parts: list[Path] = []
        for frame in frames:
            parts.append(Path(scratch, f"{len(parts)}.arrow"))
            with parts[-1].open("wb") as part:
                frame.write_ipc(buffer := io.BytesIO(), compression="lz4")
                part.write(buffer.getbuffer())
        try:
            scans = [pl.scan_ipc(part, glob=False) for part in parts]
            pl.concat(scans, how="vertical_relaxed", parallel=False).sink_parquet(file)
        except pl.exceptions.PolarsError as error:
            raise OSError(None, str(error)) from error


def _write_excel(frames: Iterable[pl.DataFrame], file: Any) -> None:
    options = {
        "constant_memory": True,
        "strings_to_formulas": False,
        "strings_to_urls": False,
        "remove_timezone": True,
        "default_date_format": "yyyy-mm-dd hh:mm:ss",
    }
    try:
        with (
            tempfile.TemporaryDirectory() as scratch,
            xlsxwriter.Workbook(buffer := io.BytesIO(), options | {"tmpdir": scratch}) as book,
        ):
            _write_sheet(frames, book.add_worksheet())
    except FileCreateError as error:
        raise error.args[0] from None  # the OSError that it wraps
    file.write(buffer.getbuffer())


def _write_sheet(frames: Iterable[pl.DataFrame], sheet: Any) -> None:
    sheet.freeze_panes(1, 0)
    row = 0
    for frame in frames:
        if row + len(frame) + (row == 0) > _EXCEL_ROWS:
            raise ValueError("An Excel sheet holds 1,048,576 rows. Write CSV or Parquet.")
        sheet.set_column(0, frame.width - 1, 18)
        for cells in [frame.columns] * (row == 0) + frame.rows():
            for column, cell in enumerate(cells):
                _write_cell(sheet, row, column, cell)
            row += 1


def _write_cell(sheet: Any, row: int, column: int, cell: Any) -> None:
    too_long = isinstance(cell, int) and abs(cell) >= 10**15  # Excel keeps 15 digits
    not_finite = isinstance(cell, float) and not math.isfinite(cell)
    if not (too_long or not_finite or isinstance(cell, str | bytes | list | dict)):
        sheet.write(row, column, cell)
    elif len(text := str(cell)) > _EXCEL_CHARACTERS:
        raise ValueError(f"Row {row + 1} has a text too long for Excel. Write CSV or Parquet.")
    elif text:
        sheet.write_string(row, column, text)  # `write` would run "{=…}" as an array formula
