"""The columns of a table together: matched by name and laid out as one matrix."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from giveortake._core import limits
from giveortake._core.messages import find_column, quoted
from giveortake._core.records import record
from giveortake._core.types import Array, Splits
from giveortake._data.columns import CODE, Column, Feature, NumberColumn, TextColumn
from giveortake._data.decisions import decide
from giveortake._data.survey import infinite, merge_columns, survey
from giveortake._data.table import Table


@record("encoding")
@dataclass(frozen=True)
class Encoding:
    """All that was decided about the columns at fit. Predicting replays it and infers nothing.

    Features run: every number and date in input order, then all the others.
    """

    columns: list[Column]
    named: bool
    n_rows: int
    y_mean: float
    labels: list[str] | None = None
    """The column labels of a frame that had no names."""
    y_range: tuple[float, float] | None = None
    """The least and the greatest target. Files of release 1 lack it."""

    @classmethod
    def fit(
        cls,
        table: Table,
        y: Array,
        weights: Array | None,
        compact: bool,
        groupings: Collection[str] = (),
    ) -> Encoding:
        found = survey(table, y, weights, compact, groupings)
        columns = [decide(column, len(y)) for column in found]
        y_range = float(y.min()), float(y.max())
        return cls(columns, table.named, len(y), float(y.mean()), table.labels, y_range)

    def merged(self, other: Encoding) -> Encoding:
        n_rows = self.n_rows + other.n_rows
        y_mean = self.y_mean + (other.y_mean - self.y_mean) * other.n_rows / n_rows
        pairs = zip(self.columns, other.columns, strict=True)
        columns = [decide(merge_columns(*pair), n_rows) for pair in pairs]
        ends = self.y_range and other.y_range and self.y_range + other.y_range
        y_range = ends and (min(ends), max(ends))
        return replace(self, columns=columns, n_rows=n_rows, y_mean=y_mean, y_range=y_range)

    def has_seen(self, n_rows: float, y_mean: float) -> bool:
        """Whether rows have the number and the mean target of those that it was fitted to."""
        return n_rows == self.n_rows and bool(np.isclose(y_mean, self.y_mean, rtol=1e-11, atol=0))

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def features(self) -> list[Feature]:
        return self._layout[0]

    @property
    def places(self) -> list[Array]:
        """For each column, the positions of its features."""
        return self._layout[1]

    @property
    def used(self) -> Array:
        return np.array([feature.used for feature in self.features], dtype=bool)

    @cached_property
    def directions(self) -> Array:
        """For each feature, 1 or −1 if the target may only rise or only fall with it."""
        found = np.zeros(len(self.features), int)
        for column, places in zip(self.columns, self.places, strict=True):
            found[places[:1]] = column.direction
        return found

    @cached_property
    def ordered(self) -> list[int]:
        """The columns that have a direction."""
        return [at for at, column in enumerate(self.columns) if column.direction]

    @cached_property
    def numbers(self) -> list[NumberColumn]:
        """The columns behind the leading features: those that a basis expands."""
        return [c for c in self.columns if isinstance(c, NumberColumn) and c.continuous]

    @property
    def groupings(self) -> list[TextColumn]:
        return [c for c in self.columns if isinstance(c, TextColumn) and c.grouping]

    def code_of(self, name: str) -> int:
        """The position of the feature that holds a coded column's level."""
        return self.features.index(Feature(name, CODE, used=False))

    def align(self, table: Table, owner: str) -> Table:
        """The table's columns in the order of fit. One that was left out may be absent, and so
        may one that names subjects."""
        if self.named and table.named:
            found = [self._find(column, table.names) for column in self.columns]
        else:
            found = self._find_unnamed(table, owner)
        pairs = zip(self.names, found, strict=True) if table.zones else ()
        zones = {name: table.zones.get(table.names[at], "") for name, at in pairs if at is not None}
        if found == list(range(len(table.names))):
            return replace(table, names=self.names, zones=zones)
        gaps = np.full(table.n_rows, np.nan)
        kinds = ["empty" if at is None else table.kinds[at] for at in found]
        data = [gaps if at is None else table.columns[at] for at in found]
        return Table(self.names, kinds, data, table.n_rows, True, zones=zones)

    def read(self, table: Table) -> Table:
        """An aligned table with one float for each cell: a value, or a level's position."""
        if table.matrix is not None and all(c.kind in ("number", "boolean") for c in self.columns):
            return table
        data, zones = [], {}
        for column, name, kind, values in zip(
            self.columns, table.names, table.kinds, table.columns, strict=True
        ):
            if not column.needed and kind != column.kind:
                data.append(np.full(table.n_rows, np.nan))
            elif isinstance(column, NumberColumn) and column.kind == "date":
                data.append(column.values(kind, values, table.zones.get(name, "")))
                zones[name] = column.zone or ""
            else:
                data.append(column.values(kind, values))
        return replace(table, columns=data, matrix=None, zones=zones)

    def encode(self, cells: Array) -> Array:
        """The features of a block of a table that has been `read`."""
        plain, places = self._plain
        if len(plain) == len(self.features) == len(self.columns) and np.isfinite(cells.sum()):
            return cells
        if np.isinf(cells).any():
            raise infinite(self.columns[np.argmax(np.isinf(cells).any(0))].name)
        matrix = np.empty((len(cells), len(self.features)), order="F")
        values = cells[:, plain]
        matrix[:, places] = np.where(np.isnan(values), self._plain_means, values)
        for index in self._others:
            matrix[:, self.places[index]] = self.columns[index].encode(cells[:, index])
        return matrix

    def encode_training(self, cells: Array, y: Array, weights: Array, splits: Splits) -> Array:
        """Like `encode`, but no held-out row's feature is made from its own target."""
        matrix = self.encode(cells)
        for column, place, values in zip(self.columns, self.places, cells.T, strict=True):
            if isinstance(column, TextColumn) and column.summarised:
                for train, test in splits:
                    hidden = np.ones(len(y), dtype=bool)
                    hidden[train] = False
                    seen = column.without(values[hidden], y[hidden], weights[hidden])
                    rows = test[~np.isin(values[test], column.flagged)]
                    matrix[rows, place[0]] = seen.effects(values[rows])
        return matrix

    def is_extrapolating(self, cells: Array) -> Array:
        """Whether a row has a cell that, by itself, is unlike any in training."""
        result = np.zeros(len(cells), dtype=bool)
        for column, values in zip(self.columns, cells.T, strict=True):
            if not column.ignored:
                result |= column.unknown(values) | column.outside(values)
        return result

    def alternatives(self, cells: Array) -> Iterator[tuple[Array, Array, Array]]:
        """For each column with cells that training never saw: which rows have them, how far, and
        copies of those rows with typical values there instead, stand-in by stand-in."""
        doubtful = np.isnan(cells) | ((cells < 0) & (self._kinds == "text"))
        for index in np.flatnonzero(doubtful.any(0) | (self._kinds == "words")):
            column = self.columns[index]
            rows = np.flatnonzero(doubt := column.unseen_variance(cells[:, index]))
            if len(rows) and not (column.ignored or column.open_ended):
                typical = column.typical()
                copies = np.tile(cells[rows], (len(typical), 1))
                copies[:, index] = np.repeat(typical, len(rows))
                yield rows, doubt[rows], copies

    def _find(self, column: Column, names: list[str]) -> int | None:
        try:
            return names.index(find_column(column.name, names))
        except ValueError as error:
            if column.optional or not column.needed:
                return None
            raise ValueError(f"The model needs a column that is missing. {error}") from None

    def _find_unnamed(self, table: Table, owner: str) -> list[int | None]:
        """By label where two frames share theirs, and else by position."""
        if self.labels and table.labels:
            if set(self.labels) <= set(table.labels):
                return [table.labels.index(label) for label in self.labels]
            if not (_are_positions(self.labels) or _are_positions(table.labels)):
                missing = [label for label in self.labels if label not in table.labels]
                raise ValueError(f"The model needs the columns labelled {quoted(missing)}.")
        width = len(table.names)
        if width == len(self.columns):
            return list(range(width))
        if width == sum(not column.optional for column in self.columns):
            positions = iter(range(width))
            return [None if column.optional else next(positions) for column in self.columns]
        raise ValueError(
            f"X has {width} features, but {owner} is expecting {len(self.columns)} features "
            "as input."
        )

    @cached_property
    def _layout(self) -> tuple[list[Feature], list[Array]]:
        own = [column.features() for column in self.columns]
        flat = [feature for features in own for feature in features]
        limits.check_limit("features", len(flat), limits.BASIS_COLUMNS, "Leave some columns out.")
        continuous = {column.name for column in self.columns if column.continuous}
        later = [bool(f.suffix) or f.column not in continuous for f in flat]
        order = np.argsort(later, stable=True)
        ends = np.cumsum([len(features) for features in own])
        return [flat[index] for index in order], np.split(np.argsort(order), ends)[:-1]

    @cached_property
    def _plain(self) -> tuple[Array, Array]:
        """The columns whose one feature is their value, and where those features are."""
        plain = [
            index
            for index, column in enumerate(self.columns)
            if column.continuous and len(self.places[index]) == 1
        ]
        return np.array(plain, int), np.array([self.places[index][0] for index in plain], int)

    @cached_property
    def _plain_means(self) -> Array:
        means = [getattr(column, "mean", np.nan) for column in self.columns]
        return np.array(means)[self._plain[0]]

    @cached_property
    def _others(self) -> list[int]:
        return np.setdiff1d(np.arange(len(self.columns)), self._plain[0]).tolist()

    @cached_property
    def _kinds(self) -> Array:
        return np.array([column.kind for column in self.columns], str)


def _are_positions(labels: list[str]) -> bool:
    return labels == [str(position) for position in range(len(labels))]
