"""What the networks read of the features: scaled values, and the levels of many-level text."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.columns import TextColumn
from giveortake._data.scaler import Scaler
from giveortake._families.family import Task

# In standard deviations. No input passes this, so a wild cell cannot drive a network wild.
_CLIP = 5.0
# Rarer levels share one place in the embedding, which then also serves new labels.
_LEAST_LEVEL_ROWS = 3
# Every place costs time at every step, and room in the file.
_MOST_LEVELS = 2000
# A column is embedded if a typical row's level has this many rows. Fewer fix no curve of its own.
_LEAST_TYPICAL_ROWS = 5
# If this share of the rows have a place, the others are too few to teach the use of a level's mean.
_NEARLY_ALL = 0.9


class Batch(NamedTuple):
    values: Array
    """Shape (rows, inputs)."""
    levels: Array
    """Shape (rows, embedded columns): places in the embedding."""

    def take(self, rows: Array | slice) -> Batch:
        return Batch(self.values[rows], self.levels[rows])

    def padded(self, multiple: int) -> Batch:
        """With its last row repeated up to a multiple of so many rows."""
        n_rows = len(self.values)
        if n_rows % multiple == 0:
            return self
        return self.take(np.minimum(np.arange(n_rows + -n_rows % multiple), n_rows - 1))


@record("network inputs")
@dataclass(frozen=True)
class Inputs:
    scaler: Scaler
    coded: list[int] = field(default_factory=list)
    """The code features of the embedded columns."""
    places: list[Array] = field(default_factory=list)
    """For each, every level's place in the embedding. The last is that of all other labels."""
    means: list[int] = field(default_factory=list)
    """For each, the feature that holds the level's mean target. It is hidden for a level with a
    place of its own: together, the two would give away the targets of that row's fold."""

    @classmethod
    def fit(cls, task: Task) -> Inputs:
        data, encoding = task.data, task.encoding
        used, coded, places, means = data.used.copy(), [], [], []
        n_places = 0
        for column, own in zip(encoding.columns, encoding.places, strict=True):
            if not (isinstance(column, TextColumn) and column.summarised and used[own[0]]):
                continue
            code = encoding.code_of(column.name)
            counts = np.bincount(data.features[:, code].astype(int), minlength=len(column.levels))
            if counts @ counts / counts.sum() < _LEAST_TYPICAL_ROWS:
                continue
            kept = np.argsort(-counts, stable=True)[:_MOST_LEVELS]
            kept = kept[counts[kept] >= _LEAST_LEVEL_ROWS]
            place = np.full(len(counts) + 1, n_places, np.int32)
            place[kept] += 1 + np.arange(len(kept))
            n_places += 1 + len(kept)
            coded.append(code)
            places.append(place)
            means.append(int(own[0]))
            used[own[0]] = counts[kept].sum() < _NEARLY_ALL * counts.sum()
        return cls(Scaler.fit(data.features, data.weights, used), coded, places, means)

    @property
    def width(self) -> int:
        """With nothing to learn from, a network gets one input that is always zero."""
        return max(len(self.scaler.columns), 1)

    @property
    def n_places(self) -> int:
        return int(self.places[-1].max()) + 1

    def read(self, features: Array, scaled: Array | None = None) -> Batch:
        """`scaled` spares a caller who has it a second `scaler.transform`."""
        if scaled is None:
            scaled = self.scaler.transform(features)
        values = np.zeros((len(scaled), 1))
        if scaled.shape[1]:
            # A cell so large that its square overflows ends at the clip all the same.
            scaled = np.clip(scaled, -1e100, 1e100)
            values = scaled / np.sqrt(1 + (scaled / _CLIP) ** 2)
        levels = np.empty((len(features), len(self.coded)), dtype=np.intp)
        for index, (code, places) in enumerate(zip(self.coded, self.places, strict=True)):
            codes = features[:, code]
            levels[:, index] = places[np.where(codes >= 0, codes, -1).astype(np.intp)]
            for mean in np.flatnonzero(self.scaler.columns == self.means[index]):
                values[levels[:, index] != places[-1], mean] = 0
        return Batch(values, levels)
