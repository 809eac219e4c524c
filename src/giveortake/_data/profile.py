"""What the training inputs were like, in a few kilobytes: for explanations and for drift.

A few typical rows stand for all. Each of their columns holds the means of equal slices of that
column's sorted values, so they are also its quantiles. The values are paired up as in real rows.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.columns import Column, TextColumn
from giveortake._data.encoding import Encoding
from giveortake._data.rows import Sample
from giveortake._data.sampling import even_sample

TYPICAL_ROWS = 64
"""They place every quantile to within 1/128, and explanations cost time in proportion."""
# So many rows place a quantile about as well as the slices do.
_SAMPLE_ROWS = 4096
# The real rows from which the pairing is chosen. The cost goes with their square.
_CANDIDATES = 512
# Relations are kept for so many columns, those most related to the target: 4 kilobytes.
_MOST_RELATED = 32
_ROWS_PER_RELATED = 10
# A column that is nearly always one value gives correlations too noisy to compare.
_LARGEST_TIE = 0.9
# Levels are scored in their own order, which shows a relation only where they are few.
_MOST_LEVELS = 6


@record("profile")
@dataclass(frozen=True)
class Profile:
    centre: Array
    offsets: Array
    """The typical rows less `centre`, which then keep their digits in single precision."""
    n_rows: int
    """How many rows it was made from."""
    related: Array
    """The columns whose relations are known."""
    means: Array
    covariance: Array
    """Of those columns' `scores`."""

    @classmethod
    def fit(cls, sample: Sample, encoding: Encoding) -> Profile:
        sample = sample.take(even_sample(len(sample.y), _SAMPLE_ROWS))
        n_rows = round(sample.weights.sum() ** 2 / (sample.weights**2).sum())
        sample = sample.take(_by_weight(sample.weights))
        rows = typical_rows(sample.cells, encoding)
        centre = np.nan_to_num(np.sort(rows, axis=0)[len(rows) // 4])
        offsets = rows - centre
        if np.fmax.reduce(np.abs(offsets), axis=None, initial=0) < np.finfo(np.float32).max:
            single = offsets.astype(np.float32)
            offsets = single if np.allclose(single, offsets, 1e-6, 0, equal_nan=True) else offsets
        related = _related(rows, sample, encoding, n_rows // _ROWS_PER_RELATED)
        scores = _scores(sample.cells, centre + offsets, related)
        means = scores.mean(0)
        covariance = (scores - means).T @ (scores - means) / len(scores)
        return cls(centre, offsets, n_rows, related, means, covariance.astype(np.float32))

    @classmethod
    def of_stand_ins(cls, encoding: Encoding) -> Profile:
        """For a model without one: each column's few saved quantiles, paired at random."""
        rng = np.random.default_rng(0)
        columns = []
        for column in encoding.columns:
            values = np.resize(column.typical(), TYPICAL_ROWS).astype(float)
            if not isinstance(column, TextColumn) and column.gaps:
                gaps = round(TYPICAL_ROWS * column.gaps / (column.gaps + column.count))
                values[:gaps] = np.nan
            columns.append(rng.permutation(values))
        rows, nothing = np.column_stack(columns), np.zeros(0)
        centre = np.zeros(rows.shape[1])
        return cls(centre, rows, encoding.n_rows, np.arange(0), nothing, np.zeros((0, 0)))

    @cached_property
    def rows(self) -> Array:
        return self.centre + self.offsets

    def as_sample(self, n_rows: int, size: int) -> Sample:
        """Stand-ins, without targets, for an even sample of the `n_rows` training rows."""
        positions = even_sample(n_rows, size)
        cells = self.rows[np.arange(len(positions)) % len(self.rows)]
        ones = np.ones(len(positions))
        return Sample(cells, ones * np.nan, ones, positions, np.zeros(len(ones), np.int8))

    def scores(self, cells: Array) -> Array:
        """The related columns as normal scores of their places among the training values."""
        return _scores(cells, self.rows, self.related)


def typical_rows(cells: Array, encoding: Encoding, size: int = TYPICAL_ROWS) -> Array:
    """At most `size` rows with the marginals of these, and nearly their relations."""
    if len(cells) <= size:
        return cells
    ordered = np.array(cells.T)
    orders = {
        index: np.argsort(column.effects(np.arange(len(column.levels), dtype=float)), stable=True)
        for index, column in enumerate(encoding.columns)
        if isinstance(column, TextColumn) and column.levels
    }
    # Levels are sliced in the order of their mean target, which is how they matter.
    for index, order in orders.items():
        seen = ordered[index] >= 0
        ordered[index, seen] = np.argsort(order)[ordered[index, seen].astype(int)]
    candidates = ordered[:, even_sample(len(cells), _CANDIDATES)]
    chosen = candidates[:, _herded(candidates, size)]
    ordered.sort()
    rows = np.empty((len(ordered), size))
    for index, column in enumerate(encoding.columns):
        rows[index, np.argsort(chosen[index], stable=True)] = _slices(ordered[index], size, column)
    for index, order in orders.items():
        seen = rows[index] >= 0
        rows[index, seen] = order[rows[index, seen].astype(int)]
    return rows.T


def _by_weight(weights: Array) -> Array:
    """As many rows again, each about as often as its weight asks."""
    ends = np.cumsum(weights)
    return np.searchsorted(ends, (np.arange(len(ends)) + 0.5) / len(ends) * ends[-1])


def _slices(ordered: Array, size: int, column: Column) -> Array:
    """A value for each of `size` equal slices of sorted cells, the gaps last."""
    values = ordered[: np.searchsorted(ordered, np.nan)]
    count = round(size * len(values) / len(ordered))
    result = np.full(size, np.nan)
    if not count:
        return result
    edges = np.arange(count + 1) * (len(values) / count)
    result[:count] = values[((edges[:-1] + edges[1:]) / 2).astype(int)]
    if column.kind in ("number", "boolean"):
        middle = values[len(values) // 2]
        sums = np.interp(
            edges, np.arange(len(values) + 1), np.cumsum(np.append(0, values - middle))
        )
        first = values[edges[:-1].astype(int)]
        last = values[np.minimum(np.ceil(edges[1:]).astype(int), len(values)) - 1]
        result[:count] = np.clip(middle + np.diff(sums) / edges[1], first, last)
    return result


def _herded(columns: Array, size: int) -> Array:
    """Rows picked one by one to match the others' moments up to the third (kernel herding)."""
    n_rows = columns.shape[1]
    order = np.argsort(columns, axis=1, stable=True)
    ordered = np.nan_to_num(np.take_along_axis(columns, order, 1), nan=np.inf)
    ranks = np.empty(columns.shape, np.float32)
    for rank, places, values in zip(ranks, order, ordered, strict=True):
        rank[places] = values.searchsorted(values) + values.searchsorted(values, "right") - n_rows
    ranks *= np.sqrt(3 / len(columns), dtype=np.float32) / n_rows
    products = ranks.T @ ranks + 1
    kernel = products * products * products
    wanted = kernel.mean(1)
    cost = np.diagonal(kernel) / 2 - wanted
    picks = np.empty(size, int)
    for step in range(size):
        picks[step] = pick = cost.argmin()
        cost += kernel[pick] - wanted
        cost[pick] = np.inf
    return picks


def _related(rows: Array, sample: Sample, encoding: Encoding, most: int) -> Array:
    varied = []
    for index, column in enumerate(encoding.columns):
        values = rows[~np.isnan(rows[:, index]), index]
        if column.ignored or column.grouping or len(values) < len(rows) / 2:
            continue
        counts = np.unique(values, return_counts=True)[1]
        if isinstance(column, TextColumn) and len(column.levels) > _MOST_LEVELS:
            continue
        if counts.max() <= _LARGEST_TIE * len(values):
            varied.append(index)
    most = min(most, _MOST_RELATED)
    if min(len(varied), most) < 2:
        return np.arange(0)
    related = np.array(varied)
    if len(related) > most:
        some = sample.take(even_sample(len(sample.y), _CANDIDATES))
        scores = _scores(some.cells, rows, related)
        strength = np.abs(np.argsort(np.argsort(some.y)) @ (scores - scores.mean(0)))
        related = np.sort(related[np.argsort(-strength, stable=True)[:most]])
    return related


def _scores(cells: Array, rows: Array, columns: Array) -> Array:
    """A gap scores zero."""
    scores = np.zeros((len(columns), len(cells)))
    for score, index in zip(scores, columns, strict=True):
        values, counts = np.unique(rows[~np.isnan(rows[:, index]), index], return_counts=True)
        levels = special.ndtri((counts.cumsum() - counts / 2) / counts.sum())
        score[:] = np.nan_to_num(np.interp(cells[:, index], values, levels), copy=False)
    return scores.T
