"""An observation is an interval of a latent value, and its likelihood is F(high) − F(low).

A count is the cell around it, a value on a bound is the half-line past it, and a non-detect is
the half-line under its limit. An ordinary value is an interval of no width: it has a density.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import special

from giveortake._core.types import Array
from giveortake.distributions._simple import LOG_SQRT_2PI

if TYPE_CHECKING:
    from giveortake._targets.rate import Rate

# In standard deviations. Narrower, F(high) − F(low) loses digits and the density is as good.
_NARROWEST = 1e-4
# The most that the log density may change across a cell whose chance a series gives to 1e-7.
_NARROW = 0.12
# In standard deviations. It stands in for an open end, and its density underflows to zero.
_OPEN = 1e6
# For differences, in a latent value that is a logarithm.
_STEP = 1e-4


class Counted(NamedTuple):
    """Counts as they are. Each is the truth or, where its side is −1 or +1, the last value on that
    side that the truth may have."""

    rate: Rate
    counts: Array
    sides: Array
    sizes: Array
    offsets: Array
    """What has been taken off each latent value."""

    def picked(self, function: Callable[[Array], Array]) -> Counted:
        return Counted(self.rate, *map(function, self[1:]))

    @property
    def variance(self) -> Array:
        """What counting alone leaves unknown of each latent value, roughly."""
        return self.rate.law.rough(self.counts, self.sizes)[1]

    def log_likelihood(self, latent: Array, noise: Array) -> Array:
        """The last axis is that of the rows."""
        law, latent = self.rate.law, latent + self.offsets
        excess = self.rate.excess(noise, latent, self.sizes)
        found = law.log_pmf(self.counts, self.sizes, latent, excess)
        for side in (-1, 1) if self.sides.any() else ():
            rows = self.sides == side
            at, more = (np.broadcast_to(own, found.shape)[..., rows] for own in (latent, excess))
            tail = law.tail(self.counts[rows] - (side > 0), self.sizes[rows], at, more, side > 0)
            # Where a tail underflows, its first term is nearly all of it.
            found[..., rows] = np.where(tail > 1e-250, np.log(tail + 1e-300), found[..., rows])
        return found


class Observed(NamedTuple):
    """Arrays of one shape. `value` is finite and lies between `low` and `high`."""

    value: Array
    low: Array
    high: Array
    counted: Counted | None = None
    """Where the likelihood is a count's, the interval is only a rough guide."""

    @classmethod
    def of(cls, y: Array, censored: Array | None = None) -> Observed:
        """`censored` is −1 where the truth is below y, 0 where it is y, and +1 above."""
        if censored is None or not censored.any():
            return cls(y, y, y)
        return cls(y, np.where(censored < 0, -np.inf, y), np.where(censored > 0, np.inf, y))

    @property
    def exact(self) -> bool:
        """Whether every observation is an ordinary value."""
        return self.low is self.high or bool(np.array_equal(self.low, self.high))

    @property
    def open(self) -> Array:
        """Which observations are half-lines."""
        return np.isinf(self.low) | np.isinf(self.high)

    def mapped(self, function: Callable[[Array], Array]) -> Observed:
        """The interval, through a function that picks rows or that rises with its argument."""
        value = function(self.value)
        if self.low is self.high:
            return Observed(value, value, value)
        return Observed(value, function(self.low), function(self.high))

    def picked(self, function: Callable[[Array], Array]) -> Observed:
        return self.mapped(function)._replace(
            counted=self.counted and self.counted.picked(function)
        )

    def take(self, rows: Array | slice) -> Observed:
        return self.picked(lambda values: values[rows])

    def standardised(self, centre: Array | float, scale: Array | float) -> Observed:
        """Counts keep their scale, which is 1."""
        moved = self.mapped(lambda values: (values - centre) / scale)
        if self.counted is None:
            return moved
        return moved._replace(counted=self.counted._replace(offsets=self.counted.offsets + centre))

    def given_normal(self, mean: Array, std: Array | float) -> Truncated:
        """What each observation says of a latent value that is normal beforehand."""
        z, low, high, _ = self.mapped(lambda values: (values - mean) / std)
        if self.low is self.high:
            density = -0.5 * z * z - np.log(std) - LOG_SQRT_2PI
            return Truncated(density, z, np.zeros(z.shape))
        width = high - low
        with np.errstate(invalid="ignore", over="ignore"):
            middle = (low + high) / 2
            wide = ~(width * (1 + np.abs(middle)) < _NARROW) & (width > _NARROWEST)
        # Most cells are narrow. To second order in its width, a cell is uniform with a tilt.
        middle, width = np.where(wide, 0.0, middle), np.where(wide, 0.0, width)
        variance = width * width / 12
        chance = np.log(np.where(width > 0, width, 1 / std)) - LOG_SQRT_2PI
        chance += (middle * middle * (variance - 1) - variance) / 2
        found = Truncated(chance, middle * (1 - variance), variance)
        if wide.any():
            for values, inside in zip(found, truncate(low[wide], high[wide]), strict=True):
                values[wide] = inside
        return found

    def given_components(self, means: Array, stds: Array) -> Truncated:
        """The same under each of a row's components, along the last axis. For counts, the moments
        are those that give the derivatives, and all of a component's variance is excess."""
        if self.counted is None:
            return self.mapped(lambda values: values[:, None]).given_normal(means, stds)
        moves = _STEP * np.array([[0, 1, -1, 0, 0], [0, 0, 0, 2, -2]])[..., None, None]
        at, right, left, wider, narrower = self.counted.log_likelihood(
            means.T + moves[0], stds.T**2 * np.exp(moves[1])
        ).mT
        mean, by_log_std = stds * (right - left) / (2 * _STEP), (wider - narrower) / (2 * _STEP)
        return Truncated(at, mean, by_log_std + 1 - mean**2)


class Truncated(NamedTuple):
    """A standard normal that is known to lie in an interval."""

    log_likelihood: Array
    """The log of the interval's chance; for an ordinary value, of its density."""
    mean: Array
    """Also the derivative of the log likelihood by the normal's mean, times its std."""
    variance: Array

    @property
    def by_log_std(self) -> Array:
        """The derivative of the log likelihood by the log of the normal's std."""
        return self.variance + self.mean**2 - 1


def truncate(low: Array, high: Array) -> Truncated:
    """Worked in log space from the nearer tail, so that it stays accurate far out."""
    low, high = np.clip(low, -2 * _OPEN, _OPEN), np.clip(high, -_OPEN, 2 * _OPEN)
    mirrored = low + high > 0
    far, near = np.where(mirrored, -high, low), np.where(mirrored, -low, high)
    log_near = special.log_ndtr(near)
    log_chance = log_near + np.log(-np.expm1(np.minimum(special.log_ndtr(far) - log_near, -1e-300)))
    at_far = np.exp(-0.5 * far * far - LOG_SQRT_2PI - log_chance)
    at_near = np.exp(np.minimum(-0.5 * near * near - LOG_SQRT_2PI - log_chance, 300))
    mean = np.clip(at_far - at_near, far, near)
    variance = 1 + (far - mean) * at_far - (near - mean) * at_near
    return Truncated(log_chance, np.where(mirrored, -mean, mean), np.clip(variance, 0.0, 1.0))
