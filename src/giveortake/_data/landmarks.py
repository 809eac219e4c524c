"""The part of a network's ignorance that knows how far a row is from the training data.

Members and last layers can agree by accident in a gap or far away. A distance cannot: it is zero
among the training rows, and grows without bound away from them.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array

# Every prediction meets every point. More would hardly shrink the radius, in several dimensions.
_LANDMARKS = 256
# Enough rows to place the radius, which is a 99% quantile.
_SAMPLE_ROWS, _RADIUS_LEVEL = 3000, 0.99
# Squared distances are compared to this many decimals, so that rounding does not settle ties.
_DECIMALS = 9


@record("landmarks")
@dataclass(frozen=True)
class Landmarks:
    points: Array
    radius: float
    """Nearly every fresh row from the same source lies this near to some point."""
    reach: float
    """The unit of distance."""

    @classmethod
    def fit(cls, inputs: Array, n_graded: int, rng: np.random.Generator) -> Landmarks:
        """For standardised inputs. Each next point is the row farthest from those before, so that
        they cover the data."""
        largest = np.finfo(np.float16).max
        sample = inputs[rng.permutation(len(inputs))[:_SAMPLE_ROWS]]
        stored = np.clip(sample, -largest, largest).astype(np.float16)
        rows = stored.astype(float)
        norms = np.einsum("ij,ij->i", rows, rows)
        nearest = np.full(len(rows), np.inf)
        lonely = np.zeros(len(rows))  # a point is its own nearest, so its neighbour counts instead
        chosen = [0]
        while True:
            last = chosen[-1]
            squares = np.maximum(norms + norms[last] - 2 * (rows @ rows[last]), 0)
            lonely[last] = np.partition(squares, 1)[1] if len(rows) > 1 else 0.0
            nearest = np.minimum(nearest, squares)
            if len(chosen) == _LANDMARKS or nearest.max() < 10.0**-_DECIMALS:
                break
            chosen.append(int(np.argmax(nearest.round(_DECIMALS))))
        radius = np.sqrt(np.quantile(np.maximum(nearest, lonely), _RADIUS_LEVEL))
        rounding = np.sqrt(((sample - rows)[chosen] ** 2).sum(1).max())
        # Half of a typical row's distance from the centre.
        reach = 0.5 * np.sqrt(max(n_graded, 1))
        return cls(stored[chosen], float(radius + rounding), reach)

    def distance(self, inputs: Array) -> Array:
        """How far each row lies beyond the radius, in reaches."""
        squares = self._weights @ np.vstack([inputs.T, np.ones(len(inputs))])
        nearest = np.sqrt(np.maximum(squares.min(0) + np.einsum("ij,ij->i", inputs, inputs), 0))
        return np.maximum(nearest - self.radius, 0) / self.reach

    def variance(self, inputs: Array) -> Array:
        """In units of the target's variance. It grows ever more slowly."""
        return np.log1p(self.distance(inputs) ** 2)

    @cached_property
    def _weights(self) -> Array:
        """From [row, 1] to its squared distance from each point, less its own squared length."""
        points = self.points.astype(float)
        return np.column_stack([-2 * points, np.einsum("ij,ij->i", points, points)])
