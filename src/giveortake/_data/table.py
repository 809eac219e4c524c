"""One form for every input: columns of floats or of labels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl
from scipy import sparse
from sklearn.utils import check_array

from giveortake._core import limits
from giveortake._core.messages import find_column, quoted
from giveortake._core.types import Array
from giveortake._data.calendars import as_datetimes, zone_of
from giveortake._data.cells import Labels, read_column, unmasked


@dataclass(frozen=True)
class Table:
    """Columns of kind "number", "boolean", "date" (days since 1970), "text", "words" or "empty"."""

    names: list[str]
    kinds: list[str]
    columns: list[Any]
    n_rows: int
    named: bool
    matrix: Array | None = None
    """The same columns as one array, where the input was one: blocks of it need no copy."""
    labels: list[str] | None = None
    """A frame's column labels where they are not names, such as integers or tuples."""
    wanted: frozenset[str] = frozenset()
    """Columns that the user asked for, and that are therefore never taken for identifiers."""
    zones: Mapping[str, str] = field(default_factory=dict)
    """Of the columns of dates that have one."""

    def __getitem__(self, rows: slice | Array) -> Table:
        if self.matrix is not None:
            matrix = self.matrix[rows]
            return replace(self, columns=list(matrix.T), n_rows=len(matrix), matrix=matrix)
        n_rows = len(range(self.n_rows)[rows]) if isinstance(rows, slice) else len(rows)
        return replace(self, columns=[column[rows] for column in self.columns], n_rows=n_rows)

    def series(self, index: int) -> pl.Series:
        name, kind, data = self.names[index], self.kinds[index], self.columns[index]
        if kind == "date":
            return as_datetimes(data, self.zones.get(name)).alias(name)
        series = data.series().alias(name) if isinstance(data, Labels) else pl.Series(name, data)
        return series.fill_nan(None).cast(pl.Boolean) if kind == "boolean" else series

    def frame(self) -> pl.DataFrame:
        return pl.DataFrame([self.series(at) for at in range(len(self.names))])

    def block(self, rows: slice | Array, which: list[int] | None = None) -> Array:
        """Some rows of some columns that are not text, as floats."""
        if self.matrix is not None and (which is None or len(which) == len(self.names)):
            return self.matrix[rows].astype(float, copy=False)
        chosen = self.columns if which is None else [self.columns[j] for j in which]
        if not chosen:
            return np.empty((self[rows].n_rows, 0))
        return np.array([column[rows] for column in chosen], dtype=float).T

    def only(self, columns: list[int]) -> Table:
        names, kinds, data = (
            [part[at] for at in columns] for part in (self.names, self.kinds, self.columns)
        )
        return replace(self, names=names, kinds=kinds, columns=data, matrix=None)

    def with_column(self, name: str, kind: str, data: Array | Labels, zone: str = "") -> Table:
        return replace(
            self,
            names=[*self.names, name],
            kinds=[*self.kinds, kind],
            columns=[*self.columns, data],
            zones={**self.zones, name: zone},
            matrix=None,
        )


def as_table(X: Any, min_rows: int = 1, infer: bool = True) -> Table:
    """From an array, a frame, a dict of columns, one row as a dict, or a list of such rows.

    Unless `infer`, text stays text, for a fitted encoding to read.
    """
    if isinstance(X, Table):
        return X
    if nw.dependencies.is_pandas_like_dataframe(X):
        table = _from_columns(list(X.columns), [column for _, column in X.items()], len(X), infer)
    elif isinstance(X, Mapping) and not sparse.issparse(X):
        table = _from_mapping(X, infer)
    elif isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
        names = dict.fromkeys(name for row in X for name in row)
        table = _from_mapping({name: [row.get(name) for row in X] for name in names}, infer)
    elif isinstance(X, pl.DataFrame | pl.LazyFrame):
        X = X.collect() if isinstance(X, pl.LazyFrame) else X
        table = _from_columns(X.columns, X.get_columns(), len(X), infer)
    elif not isinstance(X, np.ndarray) and nw.dependencies.is_into_dataframe(X):
        return as_table(to_polars(X), min_rows, infer)
    else:
        table = _from_array(X, min_rows, infer)
    if table.n_rows < min_rows or not table.names:
        raise ValueError(f"X has {table.n_rows} rows and {len(table.names)} columns.")
    return table


def to_polars(X: Any) -> pl.DataFrame:
    """polars knows no zone such as +05:30, so a named one with that offset stands in."""
    frame = nw.from_native(X, eager_only=True)
    for name, dtype in frame.schema.items():
        if str(getattr(dtype, "time_zone", "")).startswith(("+", "-")):
            zone = zone_of(frame[name].drop_nulls().head(1).to_list()) or "UTC"
            frame = frame.with_columns(frame[name].dt.convert_time_zone(zone))
    return frame.to_polars()


def column_of(X: Any, name: str) -> Any:
    """The column of that name. A frame gives its own, so that labels keep their type and digits."""
    if isinstance(X, pl.DataFrame):
        return X.get_column(find_column(name, X.columns))
    if nw.dependencies.is_pandas_like_dataframe(X) and list(X.columns).count(name) == 1:
        return X[name]
    table = as_table(X, infer=False)
    return table.series(table.names.index(find_column(name, table.names)))


def _from_array(X: Any, min_rows: int, infer: bool) -> Table:
    if sparse.issparse(X):
        raise TypeError(
            "X is a sparse matrix, and dense data is required: give X.toarray(). For texts, give "
            "the column itself, as AutoRegressor reads its words."
        )
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "US":
        X = np.array(X, dtype=object)
    elif np.ma.isMaskedArray(X):
        X = unmasked(X)
    plain = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind == "f"
    if not plain:  # checking takes longer than predicting a row
        X = check_array(X, dtype=None, ensure_all_finite=False, ensure_min_samples=min_rows)
    n_rows, width = X.shape
    if X.dtype.kind not in "fiub":
        return replace(_from_columns(list(range(width)), list(X.T), n_rows, infer), labels=None)
    limits.check_limit("columns", width, limits.COLUMNS)
    return Table(_positions(width), ["number"] * width, list(X.T), n_rows, False, X)


def _from_mapping(X: Mapping[Any, Any], infer: bool) -> Table:
    """A single value stands for every row."""
    lengths = {name: len(values) for name, values in X.items() if _is_column(values)}
    n_rows = max(lengths.values(), default=1)
    for name, length in lengths.items():
        if length != n_rows:
            raise ValueError(f"Column {name!r} has {length} values, and another has {n_rows}.")
    columns = [values if name in lengths else [values] * n_rows for name, values in X.items()]
    arrays = [np.fromiter(c, object) if isinstance(c, list | tuple) else c for c in columns]
    return _from_columns(list(X), arrays, n_rows, infer)


def _is_column(values: Any) -> bool:
    sized = hasattr(values, "__len__") and getattr(values, "ndim", 1) > 0
    return sized and not isinstance(values, str | bytes)


def _from_columns(labels: list[Any], columns: list[Any], n_rows: int, infer: bool) -> Table:
    limits.check_limit("columns", len(labels), limits.COLUMNS)
    named = any(isinstance(label, str) for label in labels)
    spelt = [str(label) for label in labels]
    unique = len(set(spelt)) == len(spelt)
    if named and not unique:
        repeated = [name for name, count in Counter(spelt).items() if count > 1]
        raise ValueError(f"More than one column is named {quoted(repeated)}.")
    read = [read_column(column, infer) for column in columns]
    kinds, data = [kind for kind, _ in read], [content for _, content in read]
    names = spelt if named else _positions(len(labels))
    each = zip(names, kinds, columns, strict=True)
    zones = {name: zone_of(column) for name, kind, column in each if kind == "date"}
    labelled = spelt if unique and not named else None
    return Table(names, kinds, data, n_rows, named, labels=labelled, zones=zones)


def _positions(width: int) -> list[str]:
    return [f"x{j}" for j in range(width)]
