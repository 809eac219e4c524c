"""How a row's features give its time and its series."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array


@record("series.timeline")
@dataclass(frozen=True)
class Timeline:
    clock: Array
    """The features that give the time: usually one, and none if the time is not an input."""
    weights: Array
    offset: float
    dated: bool
    """Whether times are days, as opposed to plain numbers."""
    names: list[Array]
    """For each column that names the series: its code feature, or else its flags."""

    def times(self, features: Array) -> Array:
        return self.offset + (features[:, self.clock] * self.weights).sum(1)

    def labels(self, features: Array) -> Array:
        """A number for each row that is equal within a series, and NaN where it has no name."""
        if not self.names:
            return np.zeros(len(features))
        return reduce(_paired, (codes(features[:, columns]) for columns in self.names))


def codes(features: Array) -> Array:
    """From one code feature, or from flags. An unseen level's flags are all below 1."""
    if features.shape[1] == 1:
        return features[:, 0]
    return np.where(features.max(1) == 1, features.argmax(1), -1.0)


def _paired(first: Array, second: Array) -> Array:
    """One number for each pair of codes: Cantor's pairing, and negative if either is unseen."""
    total = np.abs(first) + np.abs(second)
    paired = total * (total + 1) / 2 + np.abs(second)
    return np.where((first < 0) | (second < 0), -paired, paired)
