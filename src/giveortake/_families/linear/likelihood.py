"""How likely each row is, given its mean: as a value or an interval, with normal or heavy noise."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from giveortake._core.types import Array
from giveortake._data.rows import Sample
from giveortake._targets.observed import Observed, truncate
from giveortake._targets.target import Target
from giveortake.distributions._simple import LOG_SQRT_2PI, student_logpdf

TAILS = (4.0, 8.0, 30.0)
"""The degrees of freedom that robust noise may have. Below 4 its variance runs away, and at 30
it is all but normal, yet still lets go of a wild row."""

# In scales. A narrower interval counts as a value, and an end farther off as open.
_NARROWEST, _FARTHEST = 1e-4, 1e5


class KnownErrors(NamedTuple):
    positions: Array
    variances: Array


class Derivatives(NamedTuple):
    """Each row's log likelihood, with its slopes and its curvatures (positive at a peak) in the
    row's mean and in the log of its scale."""

    value: Array
    by_mean: Array
    by_scale: Array
    mean_mean: Array
    mean_scale: Array
    scale_scale: Array


@dataclass(frozen=True)
class Likelihood:
    target: Target
    exact: bool
    """Whether every row is an ordinary value."""
    tail: float = np.inf
    """The degrees of freedom of the noise."""
    errors: KnownErrors | None = None

    @property
    def normal(self) -> bool:
        """Whether each row is a normal draw, seen as it is."""
        return self.exact and not self.robust

    @property
    def robust(self) -> bool:
        return bool(np.isfinite(self.tail))

    def observe(self, rows: Sample) -> Observed:
        return self.target.observe(rows.y, rows.censored)

    def known(self, rows: Sample) -> Array:
        """The part of each row's noise variance that was given."""
        if self.errors is None:
            return np.zeros(len(rows.y))
        return self.errors.variances[np.searchsorted(self.errors.positions, rows.positions)]

    def miss(self, rows: Sample, mean: Array) -> Array:
        """How far each observation certainly lies from its mean."""
        observed = self.observe(rows)
        return np.clip(mean, observed.low, observed.high) - mean

    def weight(self, z: Array) -> Array:
        """By how much a Student-t trusts a row so many scales off, beside a normal."""
        return (self.tail + 1) / (self.tail + z * z) if self.robust else np.ones(len(z))

    def derivatives(self, observed: Observed, mean: Array, scale: Array) -> Derivatives:
        z, low, high = observed.standardised(mean, scale)
        parts = np.array(self._of_values(z))
        parts[0] -= np.log(scale)
        width = high - low
        wide = width > _NARROWEST
        narrow = (width > 0) & ~wide
        parts[0, narrow] += np.log(width[narrow] * scale[narrow])
        if wide.any():
            parts[:, wide] = self._of_intervals(low[wide], high[wide])
        value, by_mean, by_scale, mean_mean, mean_scale, scale_scale = parts
        return Derivatives(
            value, by_mean / scale, by_scale, mean_mean / scale**2, mean_scale / scale, scale_scale
        )

    def _log_density(self, z: Array) -> Array:
        return student_logpdf(self.tail, z) if self.robust else -0.5 * z * z - LOG_SQRT_2PI

    def _of_values(self, z: Array) -> Derivatives:
        weight = self.weight(z)
        pull = weight * z
        bend = weight - 2 * pull**2 / (self.tail + 1)
        both = pull + z * bend
        return Derivatives(self._log_density(z), pull, z * pull - 1, bend, both, z * both)

    def _of_intervals(self, low: Array, high: Array) -> Derivatives:
        log_chance = self._log_chance(low, high)
        ratios = np.zeros((5, len(low)))  # each derivative of the chance, over the chance
        for sign, end in ((1.0, low), (-1.0, high)):
            z = np.clip(end, -_FARTHEST, _FARTHEST)
            height = np.exp(np.minimum(self._log_density(z) - log_chance, np.log(_FARTHEST)))
            pull = self.weight(z) * z
            terms = [np.ones(len(z)), z, pull, z * pull - 1, z * (z * pull - 1)]
            ratios += np.where(np.isfinite(end), sign * height, 0.0) * np.array(terms)
        by_mean, by_scale, mean_mean, mean_scale, scale_scale = ratios
        return Derivatives(
            log_chance,
            by_mean,
            by_scale,
            by_mean**2 - mean_mean,
            by_mean * by_scale - mean_scale,
            by_scale**2 - scale_scale,
        )

    def _log_chance(self, low: Array, high: Array) -> Array:
        if not self.robust:
            return truncate(low, high).log_likelihood
        side = np.where(low > 0, -1.0, 1.0)  # the nearer tail keeps its digits
        ends = special.stdtr(self.tail, side * np.array([low, high]))
        return np.log(np.maximum(side * (ends[1] - ends[0]), 1e-300))
