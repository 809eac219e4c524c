"""The steps between y and the latent value. A new kind of target is one more of them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._targets.observed import Observed
from giveortake.distributions import Distribution, Limited, LogTransformed, Mixture, Normal
from giveortake.distributions._values import Values

# In steps, or in the bound's own size: what a file's decimals or a change of units may be off by.
_SLACK = 1e-6


class Link(Protocol):
    def inward(self, observed: Observed) -> Observed:
        """What observations say of the value one link nearer to the models."""

    def outward(self, dist: Distribution) -> Distribution:
        """The distribution one link nearer to y."""

    def impossible(self, y: Array) -> Array:
        """Which values contradict it."""

    def rule(self) -> str:
        """What it asks of a value, to follow "must be"."""


@record("step")
@dataclass(frozen=True)
class Step:
    """y is the latent value, rounded to a multiple of `size`."""

    size: float
    coarse: bool = True
    """False where cells are so narrow that their density serves as well, and far quicker."""

    def inward(self, observed: Observed) -> Observed:
        if not self.coarse:
            return observed
        half = self.size / 2
        if observed.exact:
            return Observed(observed.value, observed.low - half, observed.high + half)
        # A limit rules itself out: a count below 2 is at most 1, and so is one below 1.2.
        sides = np.isinf(observed.high).astype(int) - np.isinf(observed.low)
        nearest = Values(-np.inf, np.inf, self.size).past(observed.value, sides)
        low = np.where(sides < 0, -np.inf, nearest - half)
        high = np.where(sides > 0, np.inf, nearest + half)
        return Observed(nearest - sides * half, low, high)

    def outward(self, dist: Distribution) -> Distribution:
        return Limited(dist, step=self.size)

    def impossible(self, y: Array) -> Array:
        steps = y / self.size
        return np.abs(steps - np.round(steps)) > _SLACK

    def rule(self) -> str:
        return "a whole number" if self.size == 1 else f"a multiple of {self.size:g}"


@record("bounds")
@dataclass(frozen=True)
class Bounds:
    """y is the latent value, clipped. An open side is infinite."""

    low: float
    high: float

    def inward(self, observed: Observed) -> Observed:
        # A truth that is only known to lie above the lower bound is not on it.
        on_low = (observed.value <= self.low) & np.isfinite(observed.high)
        on_high = (observed.value >= self.high) & np.isfinite(observed.low)
        if not (on_low.any() or on_high.any()):
            return observed
        low = np.where(on_low, -np.inf, observed.low)
        return Observed(observed.value, low, np.where(on_high, np.inf, observed.high))

    def outward(self, dist: Distribution) -> Distribution:
        if isinstance(dist, LogTransformed) and self.low <= -dist.shift and np.isinf(self.high):
            return dist  # the logarithm keeps it within bounds already
        return Limited(dist, bounds=self.pair)

    def impossible(self, y: Array) -> Array:
        return (y < self.low - _SLACK * abs(self.low)) | (y > self.high + _SLACK * abs(self.high))

    def rule(self) -> str:
        if np.isinf(self.low):
            return f"at most {self.high:g}"
        if np.isinf(self.high):
            return f"at least {self.low:g}"
        return f"between {self.low:g} and {self.high:g}"

    @property
    def pair(self) -> tuple[float | None, float | None]:
        """As users write it, with None for an open side."""
        return (
            self.low if np.isfinite(self.low) else None,
            self.high if np.isfinite(self.high) else None,
        )


@record("log")
@dataclass(frozen=True)
class Log:
    """The latent value is ln(y + shift)."""

    shift: float

    def inward(self, observed: Observed) -> Observed:
        with np.errstate(divide="ignore"):
            return observed.mapped(lambda y: np.log(np.maximum(y + self.shift, 0.0)))

    def outward(self, dist: Distribution) -> Distribution:
        assert isinstance(dist, Normal | Mixture)
        return LogTransformed(dist, self.shift)

    def impossible(self, y: Array) -> Array:
        return y + self.shift <= 0

    def rule(self) -> str:
        return f"above {0 - self.shift:g}, for its logarithm"
