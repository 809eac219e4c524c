"""What a last layer keeps of its rows, beyond their summary: a sample, and where they lie."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.landmarks import Landmarks
from giveortake._data.sampling import even_sample

# Enough to outline the rows, and few enough for a rows × rows decomposition.
_SAMPLE_ROWS = 1000
# A column counts as at least this share as wide as the typical one, so that one which hardly
# varied in the sample cannot put every new row far away.
_LEAST_SPREAD = 0.1


class Seen(NamedTuple):
    """Arrays with a row for each row of a batch."""

    inputs: Array
    features: Array
    outputs: Array
    """Those of the layer."""
    noise: Array
    """The variances that one of our heads predicted; else no columns."""


@record("last layer sample")
@dataclass(frozen=True)
class Sample:
    """The same rows however they were cut into batches."""

    columns: list[Array]
    """Those of `Seen`, in float32."""
    y: Array
    positions: Array
    n_rows: int

    @classmethod
    def of(cls, seen: Seen, y: Array, earlier: Sample | None) -> Sample:
        start = 0 if earlier is None else earlier.n_rows
        n_rows = start + len(y)
        parts = [*(part.astype(np.float32) for part in seen), y, np.arange(start, n_rows)]
        if earlier is not None:
            olds = [*earlier.columns, earlier.y, earlier.positions]
            parts = [np.concatenate(pair) for pair in zip(olds, parts, strict=True)]
        kept = even_sample(parts[-1], _SAMPLE_ROWS)
        *columns, y, positions = (part[kept] for part in parts)
        return cls(columns, y, positions, n_rows)

    @property
    def seen(self) -> Seen:
        return Seen(*(part.astype(float) for part in self.columns))


@record("last layer outline")
@dataclass(frozen=True)
class Outline:
    """Where the rows lie, as inputs or as features."""

    columns: Array
    centre: Array
    scale: Array
    landmarks: Landmarks

    @classmethod
    def of_inputs(cls, inputs: Array) -> Outline:
        """Each input has its own units."""
        columns = np.flatnonzero(np.ptp(inputs, axis=0))
        spread = inputs[:, columns].std(0)
        least = _LEAST_SPREAD * np.median(spread) if len(columns) else 0.0
        return cls._of(inputs, columns, np.maximum(spread, least))

    @classmethod
    def of_features(cls, features: Array) -> Outline:
        """Features share their units, and one that was silent for every row says much."""
        typical = np.sqrt(features.var(0).mean()) or 1.0
        return cls._of(features, np.arange(features.shape[1]), np.array([typical]))

    @classmethod
    def _of(cls, rows: Array, columns: Array, scale: Array) -> Outline:
        centre = rows[:, columns].mean(0)
        scaled = (rows[:, columns] - centre) / scale
        landmarks = Landmarks.fit(scaled, len(columns), np.random.default_rng(0))
        return cls(columns, centre, scale, landmarks)

    def scaled(self, rows: Array) -> Array:
        return (rows[:, self.columns] - self.centre) / self.scale

    def distance(self, rows: Array) -> Array:
        return self.landmarks.distance(self.scaled(rows))
