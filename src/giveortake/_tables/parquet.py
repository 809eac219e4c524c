"""Parquet files, and the types in them that are not plain numbers, dates or text."""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from giveortake._core import limits

_COUNTER = re.compile(r"__index_level_\d+__|__null_dask_index__")
_ODD_ZONE = re.compile(rb"[+\-]\d\d:(?!00)\d\d\0")
_ANY_ZONE = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"
_MONTHS = "JANFEBMARAPRMAYJUNJULAUGSEPOCTNOVDEC"
_WEEKDAYS = "SUNMONTUEWEDTHUFRISAT"
_TICKS = {"D": "D", "h": "h", "H": "h", "min": "m", "T": "m", "s": "s", "S": "s", "ms": "ms"}


class ParquetFile:
    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:  # a path would be taken as a pattern
            metadata = pl.read_parquet_metadata(file)
        arrow_schema = base64.b64decode(metadata.get("ARROW:schema", ""))
        self._has_odd_zone = bool(_ODD_ZONE.search(arrow_schema))
        self.index = _index_columns(metadata.get("pandas", "{}"))
        """The columns that pandas or Dask stored as the frame's index."""
        with self._zones_allowed():
            self._frame = pl.scan_parquet(path.resolve(), glob=False)
            self.schema = self._frame.collect_schema()
        limits.check_limit("columns", len(self.schema), limits.COLUMNS)

    def chunks(self, n_cells: int) -> Iterator[tuple[pl.DataFrame | pl.LazyFrame, range]]:
        with self._zones_allowed():
            n_rows = self._frame.select(pl.len()).collect().item()
        size = n_cells // max(len(self.schema), 16)
        for at in range(0, max(n_rows, 1), size):
            yield self._slice(at, size), range(at + 1, min(at + size, n_rows) + 1)

    def _slice(self, at: int, size: int) -> pl.DataFrame | pl.LazyFrame:
        cells = self._frame.slice(at, size)
        if not self._has_odd_zone:
            return cells
        with self._zones_allowed():
            zoned = pl.selectors.datetime(time_zone="*")
            return cells.with_columns(zoned.dt.convert_time_zone("UTC")).collect()

    @contextmanager
    def _zones_allowed(self) -> Iterator[None]:
        """polars panics at a zone such as +05:30, unless the environment tells it not to."""
        if not self._has_odd_zone or _ANY_ZONE in os.environ:
            yield
            return
        os.environ[_ANY_ZONE] = "1"
        try:
            yield
        finally:
            os.environ.pop(_ANY_ZONE, None)


def is_counter(name: str) -> bool:
    """Whether this is what an index without a name is stored as."""
    return bool(_COUNTER.fullmatch(name))


def _index_columns(description: str) -> list[str]:
    try:
        stored = json.loads(description)["index_columns"]
        return [name for name in stored if isinstance(name, str)]  # a range is only described
    except (ValueError, KeyError, TypeError):
        return []


def plain(column: pl.Series) -> pl.Series:
    """Bytes and intervals as text, periods as their first day, and other extensions as stored."""
    dtype: Any = column.dtype
    if hasattr(dtype, "ext_name"):
        column = column.ext.storage()
        if dtype.ext_name() == "pandas.period":
            return _period_starts(column, json.loads(dtype.ext_metadata())["freq"])
        if dtype.ext_name() == "pandas.interval":
            spans = [cell and f"{cell['left']} to {cell['right']}" for cell in column]
            return pl.Series(column.name, spans, pl.String)
    if column.dtype == pl.Binary:
        return pl.Series(column.name, [_decoded(cell) for cell in column], pl.String)
    return column


def _decoded(cell: bytes | None) -> str | None:
    """Old writers store text as bytes. Anything else, such as a UUID, is given in hexadecimal."""
    if cell is None:
        return None
    text = cell.decode(errors="replace")
    return text if text.isprintable() and "\ufffd" not in text else cell.hex()


def _period_starts(ordinals: pl.Series, frequency: str) -> pl.Series:
    """pandas counts periods from 1970, and names years and weeks by where they end."""
    unit, _, end = frequency.lstrip("0123456789").partition("-")
    counts = ordinals.fill_null(0).to_numpy()
    if unit in ("M", "Q", "Y", "A"):
        months = {"M": 1, "Q": 3}.get(unit, 12) * counts + _MONTHS.index(end or "DEC") // 3 - 11
        starts = months.astype("datetime64[M]")
    elif unit == "W":
        starts = (7 * counts - 10 + _WEEKDAYS.index(end or "SUN") // 3).astype("datetime64[D]")
    elif unit in _TICKS:
        starts = counts.astype(f"datetime64[{_TICKS[unit]}]")
    else:
        return ordinals
    starts = np.where(ordinals.is_null(), np.datetime64("NaT", "us"), starts.astype("M8[us]"))
    return pl.Series(ordinals.name, starts)
