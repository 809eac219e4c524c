"""Candidates made up from the ranges and levels of training, for a user who has no list."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from giveortake._core.messages import log, quoted
from giveortake._core.types import Array
from giveortake._data.calendars import as_datetimes
from giveortake._data.columns import Column, TextColumn
from giveortake._data.dates import DAY_SECONDS
from giveortake._inspect.ranges import Range, is_whole, rounded, settings
from giveortake._inspect.suggest import Pool, Request
from giveortake._predictor.predictor import Predictor

# Up to so many combinations are all tried. Of more, so many are drawn at first...
_DRAWS = 8000
# ...and then, a few times over, so many variations of the picks, which a draw leaves rough.
_VARIATIONS = 2000
_ROUNDS = 4
# Optima often lie on an edge, which even draws seldom reach: this share of cells is put at each.
_EDGE_SHARE = 0.1
# A variation moves an input by about this share of its range.
_NUDGE = 0.2
# Enough to place a mixture's shift far within one step of any part.
_BISECTIONS = 30


@dataclass(frozen=True)
class Space:
    """Every combination of some settings of each column, in which a mixture keeps its total."""

    settings: list[Array]
    parts: list[int]
    total: float

    @classmethod
    def of(cls, predictor: Predictor, ranges: dict[int, Range]) -> Space:
        columns, measured = predictor.encoding.columns, predictor.measured
        values = [settings(predictor, index, ranges.get(index)) for index in range(len(columns))]
        shown = [
            f"{column.name} {_described(column, own)}"
            for column, own in zip(columns, values, strict=True)
            if column.needed
        ]
        log.info("Candidates have %s. --range (ranges=) changes that.", "; ".join(shown))
        if measured is None or not len(measured.parts):
            return cls(values, [], 0.0)
        parts, total = measured.parts.tolist(), float(rounded(np.array([measured.total]), 3)[0])
        names = quoted(columns[index].name for index in parts)
        log.info("%s add up to %g, as in training. A table of candidates need not.", names, total)
        # A part whose values were not listed may take up what the others leave over.
        listed = {index for index, allowed in ranges.items() if allowed.listed is not None}
        free = [index for index in parts if index not in listed]
        if free:
            filler = max(free, key=lambda index: np.ptp(values[index]))
            parts = [*(index for index in parts if index != filler), filler]
            low, high = values[filler][[0, -1]]
            step = min(_last_digit(values[index]) for index in [*parts])
            step = max(step, 1.0 if is_whole(predictor, filler) else (high - low) / _DRAWS / 10)
            step = 10.0 ** np.floor(np.log10(step) + 1e-9)
            multiples = np.arange(np.ceil(low / step - 1e-9), np.floor(high / step + 1e-9) + 1)
            values[filler] = np.union1d(values[filler], rounded(multiples * step))
        return cls(values, parts, total)

    @property
    def size(self) -> int:
        return math.prod(len(values) for values in self.settings)

    def every(self) -> Array:
        places = np.arange(self.size)
        cells = np.empty((self.size, len(self.settings)))
        for index, values in enumerate(self.settings):
            places, place = np.divmod(places, len(values))
            cells[:, index] = values[place]
        return cells[self._adds_up(cells)]

    def at(self, shares: Array) -> Array:
        """The candidates that lie these shares of the way along each column's settings."""
        cells = np.empty(shares.shape)
        for index, values in enumerate(self.settings):
            places = np.clip(shares[:, index] * len(values), 0, len(values) - 1)
            cells[:, index] = values[places.astype(int)]
        if self.parts:
            cells[:, self.parts] = self._mixed(cells[:, self.parts])
        return cells[self._adds_up(cells)]

    def shares(self, cells: Array) -> Array:
        pairs = zip(self.settings, cells.T, strict=True)
        return np.column_stack([(np.searchsorted(own, at) + 0.5) / len(own) for own, at in pairs])

    def _mixed(self, amounts: Array) -> Array:
        """All parts moved by one share of their ranges until they make the total, then rounded."""
        values = [self.settings[index] for index in self.parts]
        low, high = np.array([own[[0, -1]] for own in values]).T
        shift = np.zeros((len(amounts), 1))
        for halving in range(_BISECTIONS):
            moved = np.clip(amounts + shift * (high - low), low, high)
            shift += np.sign(self.total - moved.sum(1, keepdims=True)) / 2 ** (halving + 1)
        for index, own in enumerate(values[:-1]):
            moved[:, index] = _nearest(own, moved[:, index])
        moved[:, -1] = _nearest(values[-1], self.total - moved[:, :-1].sum(1))
        return moved

    def _adds_up(self, cells: Array) -> Array:
        return np.isclose(cells[:, self.parts].sum(1), self.total, rtol=1e-9, atol=0)


def search(request: Request, ranges: dict[int, Range]) -> Pool:
    """The picks among made-up candidates. One model and one request always give the same."""
    space = Space.of(request.predictor, ranges)
    rng = np.random.default_rng(0)
    small = space.size <= _DRAWS
    shares = rng.random((_DRAWS, len(space.settings)))
    graded = np.array([column.continuous for column in request.predictor.encoding.columns])
    shares[:, graded] = (shares[:, graded] - _EDGE_SHARE) / (1 - 2 * _EDGE_SHARE)
    cells = space.every() if small else space.at(shares)
    if not len(cells):
        raise ValueError(f"Within these ranges the parts cannot add up to {space.total:g}.")
    pool = _distinct(request.assess(cells, np.arange(len(cells))))
    request.announce(len(pool.cells), int(pool.stale.sum()))
    picks = request.pick(pool)
    # Variations would crowd the sample by which learning is judged.
    for _ in range(0 if small or request.goal.learns else _ROUNDS):
        shares = space.shares(picks.cells)[np.arange(_VARIATIONS) % request.n]
        cells = space.at(_varied(shares, graded, rng))
        more = request.assess(cells, pool.positions.max() + 1 + np.arange(len(cells)))
        pool = _distinct(pool.joined(more))
        picks = request.pick(pool)
    return picks


def as_frame(predictor: Predictor, cells: Array) -> pl.DataFrame:
    """Cells as a person would write them, in the columns that the model reads."""
    columns = predictor.encoding.columns
    return pl.DataFrame(
        [
            _series(column, values, is_whole(predictor, index))
            for index, (column, values) in enumerate(zip(columns, cells.T, strict=True))
            if column.needed and not np.isnan(values).all()
        ]
    )


def _series(column: Column, values: Array, whole: bool) -> pl.Series:
    written: Array = values
    if isinstance(column, TextColumn):
        return pl.Series(column.name, [column.levels[int(at)] for at in values], pl.String)
    if column.kind == "boolean":
        written = values.astype(bool)
    elif column.kind == "date" and (column.zone or np.any(values % 1)):
        return as_datetimes(np.round(values * DAY_SECONDS) / DAY_SECONDS, column.zone).alias(
            column.name
        )
    elif column.kind == "date":
        written = values.astype("datetime64[D]")
    elif whole and not np.any(values % 1) and np.abs(values).max() < 2**53:
        written = values.astype(np.int64)
    return pl.Series(column.name, written)


def _described(column: Column, values: Array) -> str:
    if np.isnan(values).all():
        return "new"
    shown = _series(column, values, whole=False).to_list()
    if not column.continuous:
        return f"of {quoted(shown)}"
    ends = [f"{end:.12g}" if column.kind == "number" else end for end in (shown[0], shown[-1])]
    return f"at {ends[0]}" if len(values) == 1 else f"from {ends[0]} to {ends[1]}"


def _varied(shares: Array, graded: Array, rng: np.random.Generator) -> Array:
    """About two inputs of each row changed, or a third of many: nudged, or given another level."""
    changed = rng.random(shares.shape) < max(2 / len(graded), rng.random() / 3)
    sizes = _NUDGE * rng.exponential(size=(len(shares), 1))
    nudged = shares + sizes * rng.normal(size=shares.shape)
    return np.where(changed, np.where(graded, nudged, rng.random(shares.shape)), shares)


def _distinct(pool: Pool) -> Pool:
    first = np.unique(np.nan_to_num(pool.cells), axis=0, return_index=True)[1]
    return pool.take(np.sort(first))


def _nearest(values: Array, wanted: Array) -> Array:
    return values[np.searchsorted((values[1:] + values[:-1]) / 2, wanted)]


def _last_digit(values: Array) -> float:
    """The place of the last decimal that any of these values has: 0.01 for 1.25."""
    decimals = [np.format_float_positional(value).partition(".")[2] for value in values]
    return 10.0 ** -max(map(len, decimals))
