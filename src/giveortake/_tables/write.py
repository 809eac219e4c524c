"""Writing tables: atomically, and so that text stays text in a spreadsheet."""

from __future__ import annotations

import datetime as dt
import gzip
import io
import math
import sys
import tempfile
from collections.abc import Iterable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError, FileSizeError

from giveortake._core.atomic import atomic_write
from giveortake._core.messages import log
from giveortake._core.types import FilePath
from giveortake._data.table import to_polars
from giveortake._tables.excel import FIRST_MONTH, IN_SECONDS
from giveortake._tables.numbers import is_number
from giveortake._tables.parquet import plain

_EXCEL_ROWS = 1_048_576
_EXCEL_COLUMNS = 16_384
_EXCEL_CHARACTERS = 32_767
_EXCEL_DIGITS = 15
_CLOCKS = {dt.time: "hh:mm:ss", dt.timedelta: "[h]:mm:ss"}


def write_table(table: Any, path: FilePath) -> None:
    """Write a frame, or an iterable of polars frames, in the form that the suffix names.

    The forms are .csv and .tsv (either also with .gz), .parquet and .xlsx; "-" is CSV on
    standard output. An earlier file stays whole unless the new one is complete. In CSV, text
    that a spreadsheet would run as a formula gets an apostrophe in front.
    """
    if nw.dependencies.is_pandas_dataframe(table):
        table = [pl.DataFrame([_from_pandas(column) for _, column in table.items()])]
    elif isinstance(table, pl.LazyFrame):
        table = [table.collect()]
    elif nw.dependencies.is_into_dataframe(table):
        table = [to_polars(table)]
    if path == "-":
        _write_standard_output(_text_blocks(table, ","))
        return
    form = table_form(path)
    separator = "\t" if form == ".tsv" else ","
    with atomic_write(path) as file:
        if form == ".parquet":
            _write_parquet(table, file, Path(path).resolve().parent)
        elif form == ".xlsx":
            _write_excel(table, file)
        elif Path(path).suffix.lower() == ".gz":
            with gzip.GzipFile("", "wb", 6, file) as packed:
                packed.writelines(map(str.encode, _text_blocks(table, separator)))
        else:
            file.writelines(map(str.encode, _text_blocks(table, separator)))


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


def _from_pandas(column: Any) -> pl.Series:
    """polars' own conversion needs pyarrow for all but NumPy's types."""
    name = str(column.name)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return pl.Series(name, column.to_numpy(), nan_to_null=True)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "mM":
        ticks = column.to_numpy()
        return pl.Series(
            name, ticks.astype(np.promote_types(ticks.dtype, f"{ticks.dtype.kind}8[ms]"))
        )
    cells = [
        None if gap else cell for cell, gap in zip(column.tolist(), column.isna(), strict=True)
    ]
    series = pl.Series(name, cells, strict=False)
    if series.dtype == pl.Object or series.null_count() > column.isna().sum():
        return pl.Series(name, [cell if cell is None else str(cell) for cell in cells], pl.String)
    is_categorical = column.dtype == "category" and series.dtype == pl.String
    return series.cast(pl.Categorical) if is_categorical else series


def _write_standard_output(blocks: Iterable[str]) -> None:
    """As UTF-8 bytes, whatever the locale; as text where there are none, as in a notebook."""
    sys.stdout.flush()
    for block in blocks:
        if hasattr(sys.stdout, "buffer"):
            sys.stdout.buffer.write(block.encode())
        else:
            sys.stdout.write(block)
    sys.stdout.flush()


def _text_blocks(frames: Iterable[pl.DataFrame], separator: str) -> Iterator[str]:
    for index, frame in enumerate(frames):
        names = _defused(pl.Series(frame.columns, dtype=pl.String))
        columns = []
        for stored, name in zip(frame, names, strict=True):
            column = plain(stored.alias(""))
            if column.dtype.is_nested() or column.dtype == pl.Duration:
                column = pl.Series([v if v is None else str(v) for v in column.to_list()])
            if column.dtype in (pl.String, pl.Categorical, pl.Enum):
                column = _defused(column.cast(pl.String)).replace("", None)
            columns.append(column.alias(name))
        yield pl.DataFrame(columns).write_csv(separator=separator, include_header=index == 0)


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
            _write_sheet(frames, book)
    except FileCreateError as error:
        raise error.args[0] from None  # the OSError that it wraps
    except FileSizeError:
        raise ValueError("The sheet is too large for a workbook. Write CSV or Parquet.") from None
    file.write(buffer.getbuffer())


def _write_sheet(frames: Iterable[pl.DataFrame], book: Any) -> None:
    sheet = book.add_worksheet()
    sheet.freeze_panes(1, 0)
    formats = {kind: book.add_format({"num_format": code}) for kind, code in _CLOCKS.items()}
    row = 0
    for frame in frames:
        rows = pl.DataFrame([plain(c.alias("")).alias(c.name) for c in frame]).rows()
        if row == 0:
            rows.insert(0, tuple(frame.columns))
            _describe_times(frame, book)
        if row + len(rows) > _EXCEL_ROWS or frame.width > _EXCEL_COLUMNS:
            raise ValueError(
                "An Excel sheet holds 1,048,576 rows and 16,384 columns. Write CSV or Parquet."
            )
        sheet.set_column(0, frame.width - 1, 18)
        for cells in rows:
            for column, cell in enumerate(cells):
                if _fits_excel(cell):
                    sheet.write(row, column, cell, formats.get(type(cell)))
                elif len(text := str(cell)) > _EXCEL_CHARACTERS:
                    raise ValueError(
                        f"Row {row + 1} has a text too long for Excel. Write CSV or Parquet."
                    )
                elif text:
                    sheet.write_string(row, column, text)  # `write` would run "{=…}" as a formula
            row += 1


def _describe_times(frame: pl.DataFrame, book: Any) -> None:
    if pl.Duration in frame.dtypes:
        book.set_custom_property(IN_SECONDS, True)
    for name, dtype in frame.schema.items():
        if zone := getattr(dtype, "time_zone", None):
            log.warning("Excel has no time zones, so %r shows the wall clock of %s.", name, zone)


def _fits_excel(cell: Any) -> bool:
    """Whether a sheet's own types hold a value with nothing lost. Any other is written as text."""
    if isinstance(cell, int):
        return abs(cell) < 10**_EXCEL_DIGITS
    if isinstance(cell, Decimal):
        return cell.is_finite() and Decimal(f"{cell:.{_EXCEL_DIGITS}g}") == cell
    if isinstance(cell, float):
        return math.isfinite(cell)
    if isinstance(cell, dt.date):
        return (cell.year, cell.month) >= FIRST_MONTH
    if isinstance(cell, dt.timedelta):
        return cell >= dt.timedelta()
    return cell is None or isinstance(cell, dt.time)
