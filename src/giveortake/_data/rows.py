"""Training data: rows in memory, or a stream of such parts."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sklearn.utils import column_or_1d

from giveortake._core.messages import RowError, log
from giveortake._core.types import Array
from giveortake._data.cells import Labels, read_column, unmasked
from giveortake._data.encoding import Encoding
from giveortake._data.notices import announce
from giveortake._data.sampling import scatter
from giveortake._data.table import Table, as_table
from giveortake.distributions import Distribution

Result = TypeVar("Result")
HELD_OUT_ROWS = 5_000
"""So many rows fix a 90% interval's coverage to within a point."""

_NO_ROWS = "There is nothing to fit: no row has a target and a weight above zero."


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
    censored: Array
    """−1 where the truth is below y, 0 where it is y, and +1 above."""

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
    censored: Array | None = None

    @classmethod
    def of(
        cls,
        X: Any,
        y: Any,
        weights: Any = None,
        positions: Array | None = None,
        min_rows: int = 1,
        censored: Any = None,
    ) -> Rows:
        table = as_table(X, min_rows)
        y = numbers_for("y", y, table.n_rows)
        positions = np.arange(len(y)) if positions is None else positions
        censored = censoring_for(censored, len(y))
        if weights is None:
            return cls(table, y, None, positions, len(y), censored)
        weights = numbers_for("sample_weight", weights, len(y))
        if np.any(weights < 0):
            raise ValueError(f"sample_weight is negative at row {np.argmax(weights < 0)}.")
        rows = cls(table, y, weights, positions, len(y), censored)
        return rows if weights.all() else rows.take(np.flatnonzero(weights))

    def take(self, rows: Array) -> Rows:
        weights = None if self.weights is None else self.weights[rows]
        censored = None if self.censored is None else self.censored[rows]
        positions = self.positions[rows]
        return Rows(self.table[rows], self.y[rows], weights, positions, self.n_given, censored)

    def reduce(self, function: Callable[[Rows], Result], merge: Callable[..., Result]) -> Result:
        return merge_all([function(self)] if len(self.y) else [], merge)

    def map(self, function: Callable[[Rows], Rows]) -> Rows:
        return function(self)

    def sample(self, encoding: Encoding, share: float = 1.0) -> Sample:
        """About `share` of the rows: the same ones however the data is cut into parts."""
        return self.pick(encoding.read(self.table), np.flatnonzero(scatter(self.positions) < share))

    def pick(self, read: Table, rows: Array) -> Sample:
        weights = np.ones(len(rows)) if self.weights is None else self.weights[rows]
        censored = np.zeros(len(rows), np.int8) if self.censored is None else self.censored[rows]
        return Sample(read.block(rows), self.y[rows], weights, self.positions[rows], censored)


class KnownErrors(NamedTuple):
    """The variances that the user gives for y, by the rows' positions."""

    positions: Array
    variances: Array

    @classmethod
    def of(cls, y_std: Any, data: Data, logged: bool = False) -> KnownErrors | None:
        """With `logged`, those of the logarithm of y, to first order."""
        if y_std is None:
            return None
        if not isinstance(data, Rows):
            raise ValueError("y_std needs the rows in memory, as the scatter is learnt from them.")
        errors = numbers_for("y_std", y_std, data.n_given, allow_gaps=True)
        if len(errors) > len(data.y):
            errors = errors[data.positions]
        blank = np.isnan(errors)
        if np.any(errors <= 0):
            row = int(data.positions[errors <= 0][0])
            raise RowError("y_std must be above 0, but is not at row {row}.", row)
        if blank.all():
            raise ValueError("y_std is blank in every row.")
        typical = np.median(errors[~blank])
        if blank.any():
            log.warning(
                "%d blank errors of y take the typical known one, %.3g.", blank.sum(), typical
            )
        errors = np.where(blank, typical, errors)
        return cls(data.positions, (errors / np.maximum(data.y, 1e-300) if logged else errors) ** 2)

    def at(self, positions: Array) -> Array:
        return self.variances[np.searchsorted(self.positions, positions)]


@dataclass(frozen=True)
class Stream:
    """Rows that are read part by part, as often as they are needed."""

    parts: Callable[[], Iterable[Rows]]

    def __iter__(self) -> Iterator[Rows]:
        return (part for part in self.parts() if len(part.y))

    def reduce(self, function: Callable[[Rows], Result], merge: Callable[..., Result]) -> Result:
        return merge_all(map(function, self), merge)

    def map(self, function: Callable[[Rows], Rows]) -> Stream:
        return Stream(lambda: map(function, self))


Data = Rows | Stream


def first_part(data: Data) -> Rows:
    first = data if isinstance(data, Rows) else next(iter(data), None)
    if first is None or not len(first.y):
        raise ValueError(_NO_ROWS)
    return first


def fit_encoding(data: Data, compact: bool, groupings: Collection[str] = ()) -> Encoding:
    encoding = data.reduce(
        lambda rows: Encoding.fit(rows.table, rows.y, rows.weights, compact, groupings),
        Encoding.merged,
    )
    announce(encoding)
    return encoding


def draw_sample(data: Data, encoding: Encoding, share: float) -> Sample:
    return data.reduce(lambda rows: rows.sample(encoding, share), Sample.joined)


def without(data: Data, positions: Array) -> Data:
    """The data less the rows at these positions."""

    def rest(rows: Rows) -> Rows:
        return rows.take(np.flatnonzero(~np.isin(rows.positions, positions)))

    return data.map(rest)


def in_memory(data: Data) -> Rows:
    if not isinstance(data, Rows):
        raise ValueError("Groups and cross-validation need the rows in memory.")
    return data


def numbers_for(name: str, values: Any, n_rows: int, allow_gaps: bool = False) -> Array:
    """One finite number for each row."""
    if values is None:
        raise ValueError(f"This estimator requires {name} to be passed, but the target y is None.")
    values = unmasked(values)
    if values.ndim == 0 and name != "y":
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


def censoring_for(censored: Any, n_rows: int) -> Array | None:
    """Checked flags, or None if no row is censored."""
    if censored is None:
        return None
    if unmasked(censored).dtype.kind == "b" and np.any(censored):
        raise ValueError(
            "censored holds true and false, which do not say on which side the truth lies. "
            "Give -1 for below y, 0 for exactly y, and 1 for above."
        )
    flags = numbers_for("censored", censored, n_rows)
    if np.any(bad := ~np.isin(flags, (-1, 0, 1))):
        row = np.argmax(bad)
        raise ValueError(f"censored must be -1, 0 or 1, but is {flags[row]:g} at row {row}.")
    return flags.astype(np.int8) if flags.any() else None


def merge_all(results: Iterable[Result], merge: Callable[..., Result]) -> Result:
    results = iter(results)
    for first in results:
        return functools.reduce(merge, results, first)
    raise ValueError(_NO_ROWS)
