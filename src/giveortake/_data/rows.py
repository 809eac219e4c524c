"""Training data: rows in memory, or a stream of such parts."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sklearn.utils import column_or_1d

from giveortake._core.types import Array
from giveortake._data.encoding import Encoding
from giveortake._data.table import Labels, Table, as_table, read_column
from giveortake.distributions import Distribution

Result = TypeVar("Result")
HELD_OUT_ROWS = 5_000


class HeldOut(NamedTuple):
    """Training rows, each predicted by a model that had not seen it."""

    rows: Array
    """Positions among the rows given to `fit`."""
    y: Array
    dist: Distribution


class Sample(NamedTuple):
    """Rows whose cells an encoding has read."""

    cells: Array
    y: Array
    weights: Array
    positions: Array

    def joined(self, other: Sample) -> Sample:
        return Sample(*map(np.concatenate, zip(self, other, strict=True)))

    def take(self, rows: Array | slice) -> Sample:
        return Sample(*(part[rows] for part in self))


@dataclass(frozen=True)
class Rows:
    """Checked rows. Those of weight zero are gone, and `positions` says which are left."""

    table: Table
    y: Array
    weights: Array | None
    positions: Array
    n_given: int

    @classmethod
    def of(
        cls, X: Any, y: Any, weights: Any = None, positions: Array | None = None, min_rows: int = 1
    ) -> Rows:
        table = as_table(X, min_rows)
        y = numbers_for("y", y, table.n_rows)
        positions = np.arange(len(y)) if positions is None else positions
        if weights is None:
            return cls(table, y, None, positions, len(y))
        weights = numbers_for("sample_weight", weights, len(y))
        if np.any(weights < 0):
            raise ValueError(f"sample_weight is negative at row {np.argmax(weights < 0)}.")
        if weights.all():
            return cls(table, y, weights, positions, len(y))
        kept = np.flatnonzero(weights)
        return cls(table[kept], y[kept], weights[kept], positions[kept], len(y))

    def reduce(self, function: Callable[[Rows], Result], merge: Callable[..., Result]) -> Result:
        return merge_all([function(self)] if len(self.y) else [], merge)

    def sample(self, encoding: Encoding, share: float = 1.0) -> Sample:
        """About `share` of the rows: the same ones however the data is cut into parts."""
        return self.pick(encoding.read(self.table), np.flatnonzero(scatter(self.positions) < share))

    def pick(self, read: Table, rows: Array) -> Sample:
        weights = np.ones(len(rows)) if self.weights is None else self.weights[rows]
        return Sample(read.block(rows), self.y[rows], weights, self.positions[rows])


@dataclass(frozen=True)
class Stream:
    """Rows that are read part by part, as often as they are needed."""

    parts: Callable[[], Iterable[Rows]]

    def __iter__(self) -> Iterator[Rows]:
        return (part for part in self.parts() if len(part.y))

    def reduce(self, function: Callable[[Rows], Result], merge: Callable[..., Result]) -> Result:
        return merge_all(map(function, self), merge)


Data = Rows | Stream


def fit_encoding(data: Data, compact: bool) -> Encoding:
    encoding = data.reduce(
        lambda rows: Encoding.fit(rows.table, rows.y, rows.weights, compact), Encoding.merged
    )
    encoding.announce()
    return encoding


def draw_sample(data: Data, encoding: Encoding, share: float) -> Sample:
    return data.reduce(lambda rows: rows.sample(encoding, share), Sample.joined)


def scatter(positions: Array) -> Array:
    """A fixed number in [0, 1) for each row position, spread evenly and without a short period."""
    return positions * 0.6180339887498949 % 1


def numbers_for(name: str, values: Any, n_rows: int, allow_gaps: bool = False) -> Array:
    """One finite number for each row."""
    if values is None:
        raise ValueError(f"This estimator requires {name} to be passed, but the target y is None.")
    if np.ndim(values := np.asarray(values)) == 0 and name != "y":
        values = np.full(n_rows, values)
    if values.ndim != 1:
        values = column_or_1d(values, warn=name == "y")
    if len(values) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but {name} has {len(values)}.")
    kind, data = read_column(values)
    if isinstance(data, Labels) or kind == "date":
        raise ValueError(f"{name} must hold numbers, but it is of kind {kind}.")
    bad = np.isinf(data) if allow_gaps else ~np.isfinite(data)
    if bad.any():
        raise ValueError(f"{name} is missing (NaN) or infinite at row {np.argmax(bad)}.")
    return data


def merge_all(results: Iterable[Result], merge: Callable[..., Result]) -> Result:
    results = iter(results)
    for first in results:
        return functools.reduce(merge, results, first)
    raise ValueError("There is nothing to fit: no row has a target and a weight above zero.")
