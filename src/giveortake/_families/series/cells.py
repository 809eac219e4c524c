"""Rows gathered into cells: one for each time of each series."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from giveortake._core.types import Array

# Times that come in bursts have a tiny median gap. The step is at least this share of the mean.
_LEAST_STEP = 0.05


@dataclass(frozen=True)
class Cells:
    """Sorted by series, and within each by time."""

    series: Array
    """Counted from 0."""
    times: Array
    weights: Array
    of_row: Array
    row_weights: Array

    @classmethod
    def of(cls, series: Array, times: Array, weights: Array) -> Cells:
        order = np.lexsort((times, series))
        new = np.append(True, (np.diff(series[order]) != 0) | (np.diff(times[order]) != 0))
        of_row = np.empty(len(order), dtype=int)
        of_row[order] = np.cumsum(new) - 1
        first = order[new]
        return cls(series[first], times[first], np.bincount(of_row, weights), of_row, weights)

    def __len__(self) -> int:
        return len(self.times)

    @property
    def repeats(self) -> int:
        """How many rows there are beyond the first of each cell."""
        return len(self.of_row) - len(self)

    @cached_property
    def edges(self) -> Array:
        """Where each series starts, and where the last one ends."""
        return np.append(0, np.cumsum(np.bincount(self.series)))

    @property
    def slices(self) -> list[slice]:
        return [slice(*pair) for pair in zip(self.edges[:-1], self.edges[1:], strict=True)]

    @property
    def follows(self) -> Array:
        """For each cell but the first, whether the one before it is of the same series."""
        return np.diff(self.series) == 0

    def means(self, values: Array) -> Array:
        """Each cell's weighted mean of each column."""
        sums = [np.bincount(self.of_row, self.row_weights * column) for column in values.T]
        return np.reshape(sums, (-1, len(self))).T / self.weights[:, None]

    def changes(self, values: Array) -> Array:
        """From each cell to the next of its series."""
        return np.diff(values, axis=0)[self.follows]

    def step(self) -> float:
        """The usual gap between the times of a series."""
        gaps = self.changes(self.times)
        if not len(gaps):
            return 1.0
        usual = max(np.median(gaps), _LEAST_STEP * gaps.mean())
        # Months differ in length, and twelfths of a year are rounded, but they average out.
        return float(gaps.sum() / np.round(gaps / usual).sum())
