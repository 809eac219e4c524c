"""What the training inputs were like, in a few kilobytes: for explanations and for drift.

A few typical rows stand for all. Each of their columns holds the means of equal slices of that
column's sorted values, so they are also its quantiles. The values are paired up as in real rows.
A table with no more rows than that is its own summary.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.columns import TextColumn
from giveortake._data.dependence import Dependence
from giveortake._data.encoding import Encoding
from giveortake._data.rows import Sample
from giveortake._data.sampling import even_sample

FEWEST_TYPICAL, MOST_TYPICAL = 64, 256
"""64 rows place every quantile to within 1/128. With 256, Shapley values are within about 3% of
those against all rows. An explanation costs time in proportion to the cells."""
_TYPICAL_CELLS = 1536
# So many rows place a quantile about as well as the slices do.
_SAMPLE_ROWS = 4096
# A wide table gives fewer rows, down to these, so that sorting them stays a small part of a fit.
_SAMPLE_CELLS, _LEAST_SAMPLE_ROWS = 1_000_000, 512
# The real rows from which the pairing is chosen. The cost goes with their square.
_CANDIDATES = 512
# No choice of so few rows matches the relations of more columns than this.
_MOST_HERDED = 64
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
    dependence: Dependence | None = None

    @classmethod
    def fit(cls, sample: Sample, encoding: Encoding) -> Profile:
        width = max(len(encoding.columns), 1)
        size = np.clip(_SAMPLE_CELLS // width, _LEAST_SAMPLE_ROWS, _SAMPLE_ROWS)
        kept = even_sample(len(sample.y), int(size))
        weights = sample.weights[kept]
        n_rows = round(weights.sum() ** 2 / (weights**2).sum())
        in_order = sample.cells[kept[np.argsort(sample.positions[kept])]]
        dependence = Dependence.of(in_order, max(encoding.n_rows, len(kept)), subjects_in(encoding))
        sample = sample.take(kept[_by_weight(weights)])
        n_typical = np.clip(_TYPICAL_CELLS // width, FEWEST_TYPICAL, MOST_TYPICAL)
        rows = typical_rows(sample.cells, encoding, int(n_typical))
        centre = np.nan_to_num(np.sort(rows, axis=0)[len(rows) // 4])
        offsets = rows - centre
        if np.fmax.reduce(np.abs(offsets), axis=None, initial=0) < np.finfo(np.float32).max:
            single = offsets.astype(np.float32)
            offsets = single if np.allclose(single, offsets, 1e-6, 0, equal_nan=True) else offsets
        related = _related(rows, sample, encoding, n_rows // _ROWS_PER_RELATED)
        scores = _scores(sample.cells, centre + offsets, related)
        means = scores.mean(0)
        covariance = (scores - means).T @ (scores - means) / len(scores)
        return cls(
            centre, offsets, n_rows, related, means, covariance.astype(np.float32), dependence
        )

    @classmethod
    def of_stand_ins(cls, encoding: Encoding) -> Profile:
        """For a model without one: each column's few saved quantiles, paired at random."""
        rng = np.random.default_rng(0)
        columns = []
        for column in encoding.columns:
            values = np.resize(column.typical(), FEWEST_TYPICAL).astype(float)
            if not isinstance(column, TextColumn) and column.gaps:
                gaps = round(FEWEST_TYPICAL * column.gaps / (column.gaps + column.count))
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


def subjects_in(encoding: Encoding) -> list[int]:
    return [at for at, column in enumerate(encoding.columns) if column.grouping and not column.role]


def typical_rows(cells: Array, encoding: Encoding, size: int) -> Array:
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
    if len(ordered) > _MOST_HERDED:
        chosen = ordered[:, even_sample(len(cells), size)]
    else:
        candidates = ordered[:, even_sample(len(cells), _CANDIDATES)]
        chosen = candidates[:, _herded(candidates, size)]
    ordered.sort()
    averaged = np.array([column.kind in ("number", "boolean") for column in encoding.columns])
    lengths = np.count_nonzero(~np.isnan(ordered), axis=1)
    slices = np.full((len(ordered), size), np.nan)
    for length in np.unique(lengths):  # gaps come last, and take their share of the slices
        alike, count = lengths == length, round(size * length / len(cells))
        if count:
            slices[alike, :count] = _slices(ordered[alike, :length], count, averaged[alike])
    rows = np.empty(slices.shape)
    np.put_along_axis(rows, np.argsort(chosen, axis=1, stable=True), slices, 1)
    for index, order in orders.items():
        seen = rows[index] >= 0
        rows[index, seen] = order[rows[index, seen].astype(int)]
    return rows.T


def _by_weight(weights: Array) -> Array:
    """As many rows again, each about as often as its weight asks."""
    ends = np.cumsum(weights)
    return np.searchsorted(ends, (np.arange(len(ends)) + 0.5) / len(ends) * ends[-1])


def _slices(values: Array, count: int, averaged: Array) -> Array:
    """For each line of sorted values, the means of `count` equal slices, or else their middles."""
    length = values.shape[1]
    edges = np.arange(count + 1) * (length / count)
    before = np.minimum(edges.astype(int), length - 1)
    centre = values[:, [length // 2]]
    centred = values - centre
    sums = centred.cumsum(1)[:, before] + (edges - before - 1) * centred[:, before]
    first = values[:, before[:-1]]
    last = values[:, np.minimum(np.ceil(edges[1:]).astype(int), length) - 1]
    means = np.clip(centre + np.diff(sums) / edges[1], first, last)
    middles = values[:, ((edges[:-1] + edges[1:]) / 2).astype(int)]
    return np.where(averaged[:, None], means, middles)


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
    present = np.count_nonzero(~np.isnan(rows), axis=0)
    medians = np.sort(rows, axis=0)[np.maximum(present - 1, 0) // 2, np.arange(rows.shape[1])]
    varied = np.count_nonzero(rows == medians, axis=0) <= _LARGEST_TIE * present
    scored = [
        not (column.ignored or column.grouping or len(getattr(column, "levels", ())) > _MOST_LEVELS)
        for column in encoding.columns
    ]
    related = np.flatnonzero(varied & np.array(scored, bool) & (present >= len(rows) / 2))
    most = min(most, _MOST_RELATED)
    if min(len(related), most) < 2:
        return np.arange(0)
    if len(related) > most:
        some = even_sample(len(sample.y), _CANDIDATES)
        above = sample.cells[some] > medians
        ranks = np.argsort(np.argsort(sample.y[some]))
        strength = np.abs((ranks - ranks.mean()) @ above)[related]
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
