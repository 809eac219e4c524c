"""How a row's features give its time and its series."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.columns import NO_CODE
from giveortake._data.dates import days_of


@record("series.timeline")
@dataclass(frozen=True)
class Timeline:
    clock: Array
    """The features that give the time: usually one, and none if the time is not an input."""
    weights: Array
    offset: float
    dated: bool
    """Whether times are days, as opposed to plain numbers."""
    names: list[int]
    """The code features of the columns that name the series."""
    absent: int | None = None
    """The flag of rows that came without their time, where they may."""
    digits: int = 0
    """6 or 8 where the clock is a date typed as a number, such as 202403 or 20240331."""
    zone: str = ""

    def times(self, features: Array) -> Array:
        """NaN where a row does not say when it is."""
        if not len(self.clock):
            return np.full(len(features), np.nan)
        times = self.offset + (features[:, self.clock] * self.weights).sum(1)
        if self.digits:
            times = days_of(times, self.digits)
        if self.absent is not None:
            times[features[:, self.absent] > 0] = np.nan
        return times

    def labels(self, features: Array) -> Array:
        """Equal within a series; negative for an unseen one, and NaN where it has no name."""
        if not self.names:
            return np.zeros(len(features))
        codes = features[:, self.names].T
        return reduce(_paired, np.where(codes == NO_CODE, np.nan, codes))


def _paired(first: Array, second: Array) -> Array:
    """One number for each pair of codes: Cantor's pairing, and negative if either is unseen."""
    total = np.abs(first) + np.abs(second)
    paired = total * (total + 1) / 2 + np.abs(second)
    return np.where((first < 0) | (second < 0), -paired, paired)
