"""One column of a user's data, in any container, as floats or as labels."""

from __future__ import annotations

import datetime as dt
import numbers
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from giveortake._core.types import Array
from giveortake._data.dates import as_days, mostly_dates, plain_days

# Up to this many cells, Python labels a column before polars has set out.
_FEW_CELLS = 64


@dataclass(frozen=True)
class Labels:
    """A text column: `levels[codes[i]]` is row i, and the level None is a gap."""

    codes: Array
    levels: list[str | None]

    @classmethod
    def of(cls, text: pl.Series | list[str | None]) -> Labels:
        """The gap is level 0, and the others are sorted."""
        if len(text) <= _FEW_CELLS:
            cells = text if isinstance(text, list) else text.to_list()
            levels = [None, *sorted({cell for cell in cells if cell is not None})]
            return cls(np.array([levels.index(cell) for cell in cells], np.intp), levels)
        text = pl.Series(text, dtype=pl.String)
        found = text.drop_nulls().unique().sort()
        codes = text.cast(pl.Enum(found)).to_physical().cast(pl.Int64).fill_null(-1) + 1
        return cls(codes.to_numpy().astype(np.intp), [None, *found])

    def __getitem__(self, rows: slice | Array) -> Labels:
        return Labels(self.codes[rows], self.levels)

    def series(self) -> pl.Series:
        return pl.Series(self.levels, dtype=pl.String).gather(self.codes)


def read_column(values: Any, infer: bool = True) -> tuple[str, Array | Labels]:
    """The kind and the content of one column.

    Unless `infer`, text stays text whatever it looks like: a fitted column knows how to read it.
    """
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and not np.ma.isMaskedArray(values):
        array = values.to_numpy() if hasattr(values, "to_numpy") else np.asarray(values)
        if dtype.kind in "fiu":
            floats = array.astype(float, copy=False)
            return "empty" if _all_gaps(floats) else "number", floats
        if not infer and 0 < len(array) <= _FEW_CELLS and all(type(c) is str for c in array):
            return "text", Labels.of(array.tolist())
    if infer and str(dtype).startswith("period"):
        return read_column(
            values.dt.to_timestamp() if hasattr(values, "dt") else values.to_timestamp()
        )
    series = as_series(values, infer).alias("")  # polars would take a name like ^a$ for a pattern
    if series.dtype.is_float():
        return read_column(series.to_numpy())
    if series.null_count() == len(series):
        return "empty", np.full(len(series), np.nan)
    if series.dtype in (pl.Date, pl.Datetime):
        return "date", as_days(series)
    if series.dtype in (pl.Duration, pl.Time):
        return "number", series.cast(pl.Duration("us")).dt.total_microseconds().to_numpy() / 1e6
    if series.dtype == pl.Boolean:
        return "boolean", series.cast(pl.Float64).to_numpy()
    if series.dtype.is_numeric():
        return "number", series.cast(pl.Float64).to_numpy()
    if series.dtype.is_nested():
        name = getattr(values, "name", "")
        raise ValueError(f"Column {name!r} holds {series.dtype}; a cell must hold one value.")
    if infer and series.dtype == pl.String and mostly_dates(series):
        return "date", plain_days(series, str(getattr(values, "name", "")))
    return "text", Labels.of(series.cast(pl.String))


def as_labels(kind: str, data: Array | Labels) -> Labels:
    """A column of any kind as categories."""
    if isinstance(data, Labels):
        return data
    found, codes = np.unique(data, return_inverse=True)
    words = {0.0: "false", 1.0: "true"} if kind == "boolean" else {}
    return Labels(codes, [words.get(value) or _number_label(value) for value in found.tolist()])


def as_series(values: Any, infer: bool = True) -> pl.Series:
    if isinstance(values, pl.Series) and values.dtype != pl.Object:
        return values
    categorical = str(getattr(values, "dtype", "")) == "category"
    if nw.dependencies.is_pandas_like_series(values) and not isinstance(values.dtype, np.dtype):
        values = values.astype(object).where(values.notna(), None)
    array = unmasked(values)
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    if array.dtype.kind in "fiub" and not categorical:
        return pl.Series(array if array.dtype.kind == "b" else array.astype(float, copy=False))
    if array.dtype.kind in "mM":
        return pl.Series(array.astype(f"{array.dtype.kind}8[us]"))
    if array.dtype.kind in "US":
        text = pl.Series(array.astype(str))
        as_numbers = text.cast(pl.Float64, strict=False)
        return as_numbers if infer and not as_numbers.has_nulls() else text
    cells = array.tolist()
    if set(map(type, cells)) != {str}:
        cells = [None if _is_gap(cell) else cell for cell in cells]
    return _from_objects(cells, categorical)


def unmasked(values: Any) -> Array:
    """An array in which each masked cell is a gap."""
    if not np.ma.is_masked(values) or not np.ma.isMaskedArray(values):
        return np.asarray(values)
    if values.dtype.kind in "fiub":
        return np.ma.filled(values.astype(float), np.nan)
    return np.where(values.mask, np.array(None), values.data.astype(object))


def _all_gaps(floats: Array) -> bool:
    return not len(floats) or bool(floats[0] != floats[0] and np.isnan(floats).all())


def _number_label(value: float) -> str | None:
    """A number used as a category, spelt so that 3 and 3.0 are one level."""
    return None if value != value else str(int(value) if value % 1 == 0 else value)


def _is_gap(cell: Any) -> bool:
    same = cell == cell  # false for NaN and NaT, while pandas' NA answers with NA
    return not (isinstance(same, bool | np.bool_) and same)


def _from_objects(cells: list[Any], categorical: bool) -> pl.Series:
    types = set(map(type, cells)) - {type(None)}

    def only(kind: Any) -> bool:
        return not categorical and all(issubclass(found, kind) for found in types)

    if only(bool | np.bool_):
        return pl.Series([None if cell is None else bool(cell) for cell in cells], dtype=pl.Boolean)
    if types == {np.timedelta64}:  # which counts as a whole number
        return pl.Series(np.array(cells, "timedelta64[us]"))
    if only(numbers.Real | Decimal):
        return pl.Series(np.array(cells, dtype=float))
    if only(dt.date | dt.time | dt.timedelta):
        return pl.Series(cells, strict=False)
    if types != {str}:
        cells = [_label(cell) for cell in cells]
    return pl.Series(cells, dtype=pl.String)


def _label(cell: Any) -> str | None:
    if isinstance(cell, float):
        return _number_label(cell)
    return None if cell is None else str(cell)
