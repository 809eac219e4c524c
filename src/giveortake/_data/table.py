"""One form for every input: columns of floats or of labels."""

from __future__ import annotations

import datetime as dt
import numbers
from collections import Counter
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl
from sklearn.utils import check_array

from giveortake._core import limits
from giveortake._core.messages import quoted
from giveortake._core.types import Array

DAY_SECONDS = 86_400


@dataclass(frozen=True)
class Labels:
    """A text column: `levels[codes[i]]` is row i, and the level None is a gap."""

    codes: Array
    levels: list[str | None]

    @classmethod
    def of(cls, text: pl.Series) -> Labels:
        codes = text.rank("dense").fill_null(0).to_numpy().astype(np.intp)
        return cls(codes, [None, *text.drop_nulls().unique().sort()])

    def __getitem__(self, rows: slice | Array) -> Labels:
        return Labels(self.codes[rows], self.levels)

    def series(self) -> pl.Series:
        return pl.Series(self.levels, dtype=pl.String).gather(self.codes)


@dataclass(frozen=True)
class Table:
    """Columns of kind "number", "boolean", "date" (days since 1970), "text" or "empty"."""

    names: list[str]
    kinds: list[str]
    columns: list[Any]
    n_rows: int
    named: bool
    matrix: Array | None = None
    """The same columns as one array, where the input was one: blocks of it need no copy."""

    def __getitem__(self, rows: slice | Array) -> Table:
        if self.matrix is not None:
            return _from_matrix(self.matrix[rows])
        n_rows = len(range(self.n_rows)[rows]) if isinstance(rows, slice) else len(rows)
        return replace(self, columns=[column[rows] for column in self.columns], n_rows=n_rows)

    def series(self, index: int) -> pl.Series:
        name, kind, data = self.names[index], self.kinds[index], self.columns[index]
        if kind == "date":
            data = (data * DAY_SECONDS * 1e3).round().astype("datetime64[ms]")
        series = data.series().alias(name) if kind == "text" else pl.Series(name, data)
        return series.fill_nan(None).cast(pl.Boolean) if kind == "boolean" else series

    def block(self, rows: slice | Array, which: list[int] | None = None) -> Array:
        """Some rows of some columns that are not text, as floats."""
        if self.matrix is not None and (which is None or len(which) == len(self.names)):
            return self.matrix[rows].astype(float, copy=False)
        chosen = self.columns if which is None else [self.columns[j] for j in which]
        if not chosen:
            return np.empty((self[rows].n_rows, 0))
        return np.array([column[rows] for column in chosen], dtype=float).T


def as_table(X: Any, min_rows: int = 1) -> Table:
    if isinstance(X, Table):
        return X
    if nw.dependencies.is_pandas_like_dataframe(X):
        names = list(X.columns)
        table = _from_columns(names, [X.iloc[:, j] for j in range(len(names))], len(X))
    elif nw.dependencies.is_into_dataframe(X):
        frame = nw.from_native(X, eager_only=True).to_polars()
        table = _from_columns(frame.columns, frame.get_columns(), len(frame))
    else:
        if isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "US":
            X = np.array(X, dtype=object)
        elif np.ma.isMaskedArray(X):
            X = np.ma.filled(X.astype(float), np.nan)
        X = check_array(X, dtype=None, ensure_all_finite=False, ensure_min_samples=min_rows)
        if X.dtype.kind in "fiub":
            table = _from_matrix(X)
        else:
            table = _from_columns(list(range(X.shape[1])), list(X.T), len(X))
    if table.n_rows < min_rows or not table.names:
        raise ValueError(f"X has {table.n_rows} rows and {len(table.names)} columns.")
    return table


def read_column(values: Any) -> tuple[str, Array | Labels]:
    """The kind and the content of one column."""
    series = as_series(values)
    dtype = series.dtype
    if dtype == pl.String and (dates := _iso_dates(series)) is not None:
        series, dtype = dates, dates.dtype
    if dtype.is_float():
        series = series.fill_nan(None) if series.is_nan().all() else series
    if series.null_count() == len(series):
        return "empty", np.full(len(series), np.nan)
    if dtype in (pl.Date, pl.Datetime):
        return "date", series.dt.epoch("us").to_numpy() / (DAY_SECONDS * 1e6)
    if dtype in (pl.Duration, pl.Time):
        return "number", series.cast(pl.Duration("us")).dt.total_microseconds().to_numpy() / 1e6
    if dtype.is_numeric() or dtype == pl.Boolean:
        return "number" if dtype.is_numeric() else "boolean", series.cast(pl.Float64).to_numpy()
    if dtype.is_nested():
        raise ValueError(f"Column {series.name!r} holds {dtype}; a cell must hold one value.")
    return "text", Labels.of(series.cast(pl.String))


def as_labels(kind: str, data: Array | Labels) -> Labels:
    """A column of any kind as categories."""
    if isinstance(data, Labels):
        return data
    found, codes = np.unique(data, return_inverse=True)
    words = {0.0: "false", 1.0: "true"} if kind == "boolean" else {}
    return Labels(codes, [words.get(value) or _number_label(value) for value in found.tolist()])


def _number_label(value: float) -> str | None:
    """A number used as a category, spelt so that 3 and 3.0 are one level."""
    return None if value != value else str(int(value) if value % 1 == 0 else value)


def _from_matrix(matrix: Array) -> Table:
    n_rows, width = matrix.shape
    limits.check_limit("columns", width, limits.COLUMNS)
    names = [f"x{j}" for j in range(width)]
    return Table(names, ["number"] * width, list(matrix.T), n_rows, False, matrix)


def _from_columns(labels: list[Any], columns: list[Any], n_rows: int) -> Table:
    limits.check_limit("columns", len(labels), limits.COLUMNS)
    named = any(isinstance(label, str) for label in labels)
    names = [str(label) if named else f"x{j}" for j, label in enumerate(labels)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"More than one column is named {quoted(repeated)}.")
    read = [read_column(column) for column in columns]
    return Table(names, [kind for kind, _ in read], [data for _, data in read], n_rows, named)


def _iso_dates(text: pl.Series) -> pl.Series | None:
    """Dates that were left as text, as a frame read from CSV has them."""
    present = text.drop_nulls()
    pattern = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?$"
    if len(present) and present.head(1).str.contains(pattern).all():
        try:
            return text.str.to_datetime()
        except pl.exceptions.PolarsError:
            return None
    return None


def as_series(values: Any) -> pl.Series:
    if isinstance(values, pl.Series) and values.dtype != pl.Object:
        return values
    categorical = str(getattr(values, "dtype", "")) == "category"
    if nw.dependencies.is_pandas_like_series(values) and not isinstance(values.dtype, np.dtype):
        values = values.astype(object).where(values.notna(), None)
    array = np.asarray(values)
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    if array.dtype.kind in "fiub" and not categorical:
        return pl.Series(array if array.dtype.kind == "b" else array.astype(float, copy=False))
    if array.dtype.kind in "mM":
        return pl.Series(array.astype(f"{array.dtype.kind}8[us]"))
    if array.dtype.kind in "US":
        text = pl.Series(array.astype(str))
        as_numbers = text.cast(pl.Float64, strict=False)
        return text if as_numbers.has_nulls() else as_numbers
    return _from_objects([None if _is_gap(cell) else cell for cell in array.tolist()], categorical)


def _is_gap(cell: Any) -> bool:
    same = cell == cell  # false for NaN and NaT, while pandas' NA answers with NA
    return not (isinstance(same, bool | np.bool_) and same)


def _from_objects(cells: list[Any], categorical: bool) -> pl.Series:
    types = set(map(type, cells)) - {type(None)}

    def only(kind: Any) -> bool:
        return not categorical and all(issubclass(found, kind) for found in types)

    if only(bool | np.bool_):
        return pl.Series([None if cell is None else bool(cell) for cell in cells], dtype=pl.Boolean)
    if only(numbers.Real | Decimal):
        return pl.Series(np.array(cells, dtype=float))
    if only(dt.date | dt.time | dt.timedelta):
        return pl.Series(cells, strict=False)
    if types != {str}:
        cells = [
            _number_label(cell) if isinstance(cell, float) else cell if cell is None else str(cell)
            for cell in cells
        ]
    return pl.Series(cells, dtype=pl.String)
