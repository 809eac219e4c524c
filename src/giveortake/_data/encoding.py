"""The columns of a table together: matched by name and laid out as one matrix."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from giveortake._core import limits
from giveortake._core.messages import find_column, log
from giveortake._core.threads import map_rows
from giveortake._core.types import Array, Splits
from giveortake._data.columns import (
    STAND_INS,
    Column,
    Feature,
    NumberColumn,
    TextColumn,
    merge_columns,
)
from giveortake._data.table import Table

_BLOCK_VALUES = 2**17


@dataclass(frozen=True)
class Encoding:
    """Features run: every number and date in input order, then every flag."""

    columns: list[Column]
    named: bool
    n_rows: int
    y_mean: float

    @classmethod
    def fit(cls, table: Table, y: Array, weights: Array | None, compact: bool) -> Encoding:
        numbers = _number_columns(table, weights)
        counts = np.broadcast_to(1.0, len(y)) if weights is None else weights
        columns = [
            numbers.get(name) or TextColumn.of(name, data, y, counts, compact)
            for name, data in zip(table.names, table.columns, strict=True)
        ]
        return cls(columns, table.named, len(y), float(y.mean()))

    def merged(self, other: Encoding) -> Encoding:
        pairs = zip(self.columns, other.columns, strict=True)
        n_rows = self.n_rows + other.n_rows
        y_mean = self.y_mean + (other.y_mean - self.y_mean) * other.n_rows / n_rows
        return Encoding([merge_columns(*pair) for pair in pairs], self.named, n_rows, y_mean)

    def has_seen(self, n_rows: float, y_mean: float) -> bool:
        """Whether rows are, by their number and their mean target, those that it was fitted to."""
        return n_rows == self.n_rows and bool(np.isclose(y_mean, self.y_mean, rtol=1e-11, atol=0))

    def announce(self) -> None:
        """Say which columns are left out, and which text looks like misread numbers."""
        for column in self.columns:
            if column.ignored:
                log.info("Column %r is %s.", column.name, column.describe())
            if isinstance(column, TextColumn) and len(column.levels) > 10:
                levels = [level or "" for level in column.levels[:1000]]
                decimals = [
                    "." in v and v.lstrip("-").replace(".", "", 1).isdigit() for v in levels
                ]
                if np.mean(decimals) > 0.5:
                    log.warning("Column %r is text, though it looks like numbers.", column.name)

    @cached_property
    def _layout(self) -> tuple[list[Feature], list[Array]]:
        """All features, and the positions of each column's among them."""
        own = [column.features() for column in self.columns]
        flat = [feature for features in own for feature in features]
        limits.check_limit("features", len(flat), limits.BASIS_COLUMNS, "Leave some columns out.")
        continuous = {column.name for column in self.columns if column.continuous}
        order = np.argsort(
            [bool(f.suffix) or f.column not in continuous for f in flat], stable=True
        )
        places = np.split(np.argsort(order), np.cumsum([len(features) for features in own])[:-1])
        return [flat[index] for index in order], places

    @property
    def features(self) -> list[Feature]:
        return self._layout[0]

    @property
    def used(self) -> Array:
        return np.array([feature.used for feature in self.features], dtype=bool)

    @cached_property
    def numbers(self) -> list[NumberColumn]:
        """The columns behind the leading features: those that a basis expands."""
        return [c for c in self.columns if isinstance(c, NumberColumn) and c.continuous]

    def align(self, table: Table, owner: str) -> Table:
        """The table's columns in the order of fit. Those that were left out may be absent."""
        names = [column.name for column in self.columns]
        if not (self.named and table.named):
            if len(table.names) != len(names):
                raise ValueError(
                    f"X has {len(table.names)} features, but {owner} is expecting "
                    f"{len(names)} features as input."
                )
            return replace(table, names=names)
        kinds, data = [], []
        for column in self.columns:
            try:
                index = table.names.index(find_column(column.name, table.names))
            except ValueError as error:
                if not column.ignored:
                    raise ValueError(f"The model needs a column that is missing. {error}") from None
                kinds.append("empty")
                data.append(np.full(table.n_rows, np.nan))
            else:
                kinds.append(table.kinds[index])
                data.append(table.columns[index])
        return Table(names, kinds, data, table.n_rows, True)

    def read(self, table: Table) -> Table:
        """An aligned table with one float for each cell: a value, or a level's position."""
        if table.matrix is not None and all(c.kind in ("number", "boolean") for c in self.columns):
            return table
        data = [
            np.full(table.n_rows, np.nan)
            if column.ignored and kind != column.kind
            else column.values(kind, values)
            for column, kind, values in zip(self.columns, table.kinds, table.columns, strict=True)
        ]
        return replace(table, columns=data, matrix=None)

    def encode(self, cells: Array) -> Array:
        """The features of a block of a table that has been `read`."""
        features, places = self._layout
        if len(features) == len(self.columns) == len(self.numbers) and np.isfinite(cells.sum()):
            return cells
        if np.isinf(cells).any():
            raise _infinite(self.columns[np.argmax(np.isinf(cells).any(0))].name)
        matrix = np.empty((len(cells), len(features)), order="F")
        for column, place, values in zip(self.columns, places, cells.T, strict=True):
            matrix[:, place] = column.encode(values)
        return matrix

    def encode_training(self, cells: Array, y: Array, weights: Array, splits: Splits) -> Array:
        """Like `encode`, but no held-out row's feature is made from its own target."""
        matrix = self.encode(cells)
        for column, place, values in zip(self.columns, self._layout[1], cells.T, strict=True):
            if isinstance(column, TextColumn) and column.summarised:
                for train, test in splits:
                    hidden = np.ones(len(y), dtype=bool)
                    hidden[train] = False
                    seen = column.without(values[hidden], y[hidden], weights[hidden])
                    matrix[test, place[0]] = seen.effects(values[test])
        return matrix

    def is_extrapolating(self, cells: Array) -> Array:
        result = np.zeros(len(cells), dtype=bool)
        for column, values in zip(self.columns, cells.T, strict=True):
            if not column.ignored:
                result |= column.unknown(values) | column.outside(values)
        return result

    def alternatives(self, cells: Array) -> Iterator[tuple[Array, Array]]:
        """For each column with cells that training never saw: which rows have them, and copies
        of those rows with typical values there instead, stand-in by stand-in."""
        for index in np.flatnonzero(np.isnan(cells).any(0)):
            column = self.columns[index]
            rows = np.flatnonzero(column.unknown(cells[:, index]))
            if len(rows) and not column.ignored:
                copies = np.tile(cells[rows], (len(STAND_INS), 1))
                copies[:, index] = np.repeat(column.typical(), len(rows))
                yield rows, copies


def _infinite(name: str) -> ValueError:
    return ValueError(f"Column {name!r} holds an infinite value. Make it a number or a gap.")


def _number_columns(table: Table, weights: Array | None) -> dict[str, Column]:
    """The statistics of every column that is not text, in one pass over blocks of rows."""
    which = [j for j, kind in enumerate(table.kinds) if kind != "text"]

    def scan(rows: slice) -> Array:
        block = table.block(rows, which)
        w = np.ones(len(block)) if weights is None else weights[rows]
        low, high = block.min(0), block.max(0)
        gaps = np.zeros(len(which))
        if np.isnan(low).any():
            missing = np.isnan(block)
            low, high, gaps = np.fmin.reduce(block), np.fmax.reduce(block), w @ missing
            block = np.where(missing, 0.0, block)
        with np.errstate(invalid="ignore"):
            return np.array([low, high, np.dot(w, block), gaps, w.sum() - gaps])

    scans = np.array(map_rows(scan, table.n_rows, _BLOCK_VALUES // max(len(which), 32)))
    lows, highs = np.fmin.reduce(scans[:, 0]), np.fmax.reduce(scans[:, 1])
    if np.any(infinite := np.isinf(lows) | np.isinf(highs)):
        raise _infinite(table.names[which[np.argmax(infinite)]])
    sample = np.sort(table.block(slice(None, None, table.n_rows // 1000 + 1), which), axis=0)
    columns: dict[str, Column] = {}
    for j, low, high, (total, gaps, count), values in zip(
        which, lows.tolist(), highs.tolist(), scans[:, 2:].sum(0).T.tolist(), sample.T, strict=True
    ):
        if np.isnan(low):
            low, high, count = 0.0, 0.0, 0.0
        mean = min(max(total / count, low), high) if count else 0.0
        seen = np.count_nonzero(values == values)
        typical = values[(STAND_INS * seen).astype(int)].tolist() if seen else [mean] * 8
        name, kind = table.names[j], table.kinds[j]
        column = NumberColumn(name, kind, count, gaps, mean, low, high, typical)
        columns[name] = column.with_details(table.columns[j])
    return columns
