"""The values that a target can take: those between two bounds, perhaps only on a grid."""

from __future__ import annotations

from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache

import numpy as np

from giveortake._core.types import Array

# A step such as 1/3 has more decimals than this, and no short form to round to.
_MOST_DECIMALS = 12
# A value is on the grid within this many steps, or within the error of storing it as float32,
_SLACK, _FLOAT32_ERROR = 1e-6, 1.2e-7
# but never further off than this many steps.
_MOST_SLACK = 0.01


@dataclass(frozen=True)
class Values:
    """An open side is infinite, and no step is 0. With a step, both bounds lie on the grid."""

    low: float
    high: float
    step: float

    @classmethod
    @lru_cache(maxsize=64)
    def of(cls, low: float, high: float, step: float) -> Values:
        """With the bounds moved inwards to the grid."""
        if not low < high:
            raise ValueError(f"bounds must be (low, high) with low below high; got {low}, {high}.")
        grid = cls(-np.inf, np.inf, step)
        least, most = float(grid.ceil(np.asarray(low))), float(grid.floor(np.asarray(high)))
        if least > most:
            raise ValueError(f"No multiple of the step {step:g} lies within {low:g} and {high:g}.")
        return cls(least, most, step)

    @property
    def limited(self) -> bool:
        return bool(self.step or np.isfinite(self.low) or np.isfinite(self.high))

    def holds(self, y: Array) -> Array:
        """Which values are possible."""
        below = self.floor(y)
        return (below == self.ceil(y)) & (self.low <= below) & (below <= self.high)

    def nearest(self, y: Array) -> Array:
        """The possible value that is closest to each y."""
        if self.step:
            y = self._at(np.ceil(self._position(y) - 0.5))
        return np.clip(y, self.low, self.high)

    def floor(self, y: Array) -> Array:
        """Down to the grid, whatever the bounds."""
        return self._at(np.floor(self._position(y) + self._slack(y))) if self.step else y

    def ceil(self, y: Array) -> Array:
        """Up to the grid, whatever the bounds."""
        return self._at(np.ceil(self._position(y) - self._slack(y))) if self.step else y

    def cleaned(self, y: Array) -> Array:
        """With values that miss the grid only by floating-point error put on it."""
        below = self.floor(y)
        return np.where(below == self.ceil(y), below, y)

    def past(self, y: Array, sides: Array) -> Array:
        """The nearest possible value below y where the side is −1, and above it where it is +1.
        Where it is 0, y is only `cleaned`."""
        if self.step:
            below, above = self.ceil(y) - self.step, self.floor(y) + self.step
        else:
            below, above = np.nextafter(y, -np.inf), np.nextafter(y, np.inf)
        beyond = np.clip(np.where(sides < 0, below, above), self.low, self.high)
        return self.cleaned(np.where(sides == 0, y, beyond))

    def has_mass(self, y: Array) -> Array:
        """Which values have a chance of their own, rather than a density or nothing."""
        if not self.step:
            return np.isfinite(y) & ((y == self.low) | (y == self.high))
        return np.isfinite(y) & self.holds(y)

    def edge_above(self, y: Array) -> Array:
        """The latent value up to which the outcome is at or below y."""
        y = self.floor(y)
        return np.where(y < self.low, -np.inf, np.where(y >= self.high, np.inf, y + self.step / 2))

    def edge_below(self, y: Array) -> Array:
        """The latent value from which the outcome is at or above y."""
        y = self.ceil(y)
        return np.where(y <= self.low, -np.inf, np.where(y > self.high, np.inf, y - self.step / 2))

    def _position(self, y: Array) -> Array:
        return y / self.step

    def _slack(self, y: Array) -> Array:
        return np.minimum(_SLACK + _FLOAT32_ERROR * np.abs(y) / self.step, _MOST_SLACK)

    def _at(self, position: Array) -> Array:
        value = position * self.step
        decimals = _decimals(self.step)
        if 0 < decimals <= _MOST_DECIMALS:
            with np.errstate(over="ignore"):
                value = np.round(value, decimals)
        # Adding zero turns −0.0 into 0.0.
        return value + 0.0


ANY_VALUE = Values(-np.inf, np.inf, 0.0)


@lru_cache(maxsize=64)
def _decimals(number: float) -> int:
    return -int(Decimal(repr(number)).normalize().as_tuple().exponent)
