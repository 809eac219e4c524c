"""The rows that the trees learn from, in standard units, and which member sees which."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.folds import FOLDS
from giveortake._targets.observed import Observed

MEMBERS = FOLDS
"""Tree t belongs to member t modulo this. Each member is fitted without two of the folds."""
# Fold k is left out by member k and by the member this far on. It is odd, so that no two members
# leave out the same pair, and over 1, so that with only two folds no member leaves out both.
_PARTNER = 3
# A value is ordinary up to this share of the bulk's width beyond the bulk, which lacks the first
# share at each end. Cut at the bulk, the line misses the largest of a label's levels by half.
_EXTREME, _REACH = 0.002, 0.25
# Standard units are cut off here, well inside single precision.
_FARTHEST = 1e30


def judges(folds: Array) -> Array:
    """Shape (rows, 2): the members that never see each row."""
    return np.column_stack([folds, (folds + _PARTNER) % MEMBERS])


@record("tree inputs")
@dataclass(frozen=True)
class Inputs:
    """From features to what the trees read: those that vary, centred and scaled."""

    columns: Array
    centres: Array
    scales: Array
    lows: Array
    highs: Array
    """The range of ordinary values, in standard units."""

    def __post_init__(self) -> None:
        parts = np.array([self.centres, self.scales, self.lows, self.highs])
        if parts.shape != (4, len(self.columns)) or not np.isfinite(parts).all():
            raise ValueError("The scales of a forest's inputs do not match its columns.")

    @classmethod
    def fit(cls, features: Array, weights: Array, columns: Array) -> Inputs:
        values = features[:, columns]
        lows, highs = np.quantile(values, [_EXTREME, 1 - _EXTREME], axis=0)
        reach = np.where(lows < highs, _REACH * (highs - lows), np.inf)
        lows, highs = (
            np.maximum(values.min(0), lows - reach),
            np.minimum(values.max(0), highs + reach),
        )
        spans = np.where(highs > lows, highs - lows, 1.0)
        shares = (np.clip(values, lows, highs) - lows) / spans
        means = np.average(shares, axis=0, weights=weights)
        stds = np.sqrt(np.average((shares - means) ** 2, axis=0, weights=weights))
        centres = lows + spans * means
        scales = spans * np.where(stds > 0, stds, 1.0)
        return cls(columns, centres, scales, (lows - centres) / scales, (highs - centres) / scales)

    def read(self, features: Array) -> Array:
        standard = (features.take(self.columns, axis=1) - self.centres) / self.scales
        return standard.clip(-_FARTHEST, _FARTHEST).astype(np.float32, order="C")

    def ordinary(self, inputs: Array) -> Array:
        """With each value moved into its column's ordinary range."""
        return np.minimum(np.maximum(inputs, self.lows), self.highs)


@dataclass(frozen=True)
class Sample:
    inputs: Array
    observed: Observed
    weights: Array
    folds: Array
    """Every row has one, since residuals must come from members that never saw the row."""

    @cached_property
    def judges(self) -> Array:
        return judges(self.folds)

    @cached_property
    def member_weights(self) -> Array:
        """Shape (members, rows)."""
        unseen = (self.judges == np.arange(MEMBERS)[:, None, None]).any(2)
        return np.where(unseen, 0.0, self.weights)

    def take(self, rows: Array) -> Sample:
        weights = self.weights[rows]
        observed, folds = self.observed.take(rows), self.folds[rows]
        return Sample(self.inputs[rows], observed, weights / weights.mean(), folds)

    def held_out(self, by_member: Array) -> Array:
        """From shape (rows, members), each row's two values that were made without it."""
        return np.take_along_axis(by_member, self.judges, axis=1)

    def mean(self, values: Array) -> float:
        return float(self.weights @ values / self.weights.sum())
