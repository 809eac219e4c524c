"""The part of a network's ignorance that knows how far a row is from the training data.

Members and last layers can agree by accident in a gap or far away. This term cannot: it is zero
among the training rows, and grows without bound, though ever more slowly, away from them.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array

_LANDMARKS = 512
_SAMPLE_ROWS = 4000


@record("landmarks")
@dataclass(frozen=True)
class Landmarks:
    points: Array
    radius: float
    """Nearly every fresh row from the same source lies this near to some point."""
    reach: float

    @classmethod
    def fit(cls, inputs: Array, n_graded: int, rng: np.random.Generator) -> Landmarks:
        """Each next point is the row farthest from those before, so that they cover the data."""
        rows = inputs[rng.permutation(len(inputs))[:_SAMPLE_ROWS]]
        norms = np.einsum("ij,ij->i", rows, rows)
        nearest, lonely, chosen = np.full(len(rows), np.inf), np.zeros(len(rows)), [0]
        while True:
            squares = np.maximum(norms + norms[chosen[-1]] - 2 * (rows @ rows[chosen[-1]]), 0)
            lonely[chosen[-1]] = np.partition(squares, 1)[1]
            nearest = np.minimum(nearest, squares)
            if len(chosen) == _LANDMARKS or nearest.max() < 1e-9:
                break
            chosen.append(int(np.argmax(nearest.round(9))))
        radius = np.sqrt(np.quantile(np.maximum(nearest, lonely), 0.99))
        return cls(rows[chosen], float(radius), 0.5 * np.sqrt(max(n_graded, 1)))

    def variance(self, inputs: Array) -> Array:
        """In units of the target's variance."""
        squares = inputs @ (-2 * self.points.T) + np.einsum("ij,ij->i", self.points, self.points)
        nearest = np.sqrt(np.maximum(squares.min(1) + np.einsum("ij,ij->i", inputs, inputs), 0))
        return np.log1p((np.maximum(nearest - self.radius, 0) / self.reach) ** 2)
