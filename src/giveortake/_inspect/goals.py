"""What an experiment is for: how promising a row is, and its chance of beating the best so far."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from giveortake._core.types import Array
from giveortake._predictor.predictor import Predictor
from giveortake._targets.links import Log
from giveortake.distributions import Distribution

OPTIMISM = 1.0
"""In stds of the model's ignorance."""
# A row that is predicted to hit a value misses it by under this many stds, one time in six.
_LUCKY_MISS = 0.2
_SIGNS = {"max": 1, "min": -1, "learn": 0}


@dataclass(frozen=True)
class Goal:
    sign: int
    """+1 to raise the target, −1 to lower it, and 0 to hit `value` or, without one, to learn."""
    value: float | None = None
    latent: float = np.nan
    """The value on the scale that the model works in."""

    @classmethod
    def of(cls, goal: Any, predictor: Predictor) -> Goal:
        if isinstance(goal, str) and goal in _SIGNS:
            return cls(_SIGNS[goal])
        if not is_number(goal):
            raise ValueError(f"goal must be 'max', 'min', 'learn' or a number; got {goal!r}.")
        value, target = float(goal), predictor.target.certain()
        low, high = target.bounds or (None, None)
        logarithm = target.link(Log)
        # The way to a value at or past a bound is the way to that bound.
        if high is not None and value >= high:
            return cls(1)
        if (low is not None and value <= low) or (logarithm and value <= -logarithm.shift):
            return cls(-1)
        return cls(0, value, float(target.latent(np.array([value]))[0]))

    @property
    def learns(self) -> bool:
        return not self.sign and self.value is None

    def promise(self, mean: Array, std: Array) -> Array:
        """How good each row would be with some luck, given its latent mean and its ignorance."""
        if self.learns:
            return std
        if self.sign:
            return self.sign * mean + OPTIMISM * std
        distance = np.abs(mean - self.latent)
        # Ignorance helps a row that is predicted to miss, and harms one that is predicted to hit.
        return -np.hypot(np.maximum(distance - OPTIMISM * std, 0), (distance + std) * _LUCKY_MISS)

    def best_so_far(self, predictor: Predictor) -> float | None:
        """The best target in training, if the model remembers it."""
        ends, measured = predictor.encoding.y_range, predictor.measured
        if ends is None or self.learns:
            return None
        if self.value is None:
            return ends[1] if self.sign > 0 else ends[0]
        if not ends[0] < self.value < ends[1]:
            return float(np.clip(self.value, *ends))
        if measured is None or not len(measured.outcomes):
            return None
        return float(measured.outcomes[np.argmin(np.abs(measured.outcomes - self.value))])

    def chance(self, dist: Distribution, best: float) -> Array:
        """That one measurement is strictly better than `best`: a tie beats nothing."""
        if self.sign > 0:
            return dist.sf(best)
        if self.value is None:
            return np.maximum(dist.cdf(best) - dist.pmf(best), 0)
        miss = abs(best - self.value)
        low, high = self.value - miss, self.value + miss
        return np.maximum(dist.cdf(high) - dist.pmf(high) - dist.cdf(low), 0)


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and np.isfinite(float(value))
