"""Distributions of a value whose bounds were inferred, and may not hold beyond the rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake.distributions._base import Distribution
from giveortake.distributions._limited import Limited

# Keeps the odds of a certainty finite.
_TINY = 1e-12
# With this, a bound gives way only as the plain reading comes to expect a row beyond it.
_LEAST_TESTED = 0.1
# From these odds, the other reading is too rare to reach a 99.9% interval.
_SURE_ODDS = 2000.0
DECIDING = 0.05
"""With this chance beyond a bound, so is the end of a 90% interval."""


@record("bound evidence")
@dataclass(frozen=True)
class BoundEvidence:
    """What the training rows say of one bound."""

    chance: float = 1.0
    """That the bound is real."""
    tested: float = 1.0
    """Without it, no training row was likelier than this to lie beyond it."""

    @property
    def odds(self) -> float:
        return self.chance / (1 - self.chance) if self.chance < 1 else np.inf

    def after(self, passing: Array) -> BoundEvidence:
        """Given rows that all kept the bound, and that without it had these chances of passing it.

        Where E rows are expected to pass, none does with a chance of about exp(−E).
        """
        log_odds = np.log(self.odds) + passing.sum()
        if log_odds >= np.log(_SURE_ODDS):
            return BoundEvidence()
        return BoundEvidence(
            float(special.expit(log_odds)), float(passing.max(initial=_LEAST_TESTED))
        )

    def failure(self, passing: Array) -> Array:
        """The chance that the bound fails, for rows that have these chances of passing it.

        It holds up to twice the odds that rows have tested, as new rows among them can reach
        that. From four times those odds, only its chance counts.
        """
        odds = (passing + _TINY) / (1 - passing + _TINY)
        pressure = odds * (1 - self.tested + _TINY) / (self.tested + _TINY)
        return (1 - self.chance) * np.clip(pressure / 2 - 1, 0, 1)


class Doubted(Limited):
    """Each row is a mixture of two readings: with the bounds, and without the doubtful ones."""

    _evidence: tuple[BoundEvidence, BoundEvidence]

    def __init__(self, dist: Limited, evidence: tuple[BoundEvidence, BoundEvidence]) -> None:
        self._store(unlimited=dist.unlimited, _values=dist._values, _evidence=evidence)

    def mean(self) -> Array:
        return self._mixed(self._bounded().mean(), lambda free: free.mean())

    def pmf(self, value: ArrayLike) -> Array:
        return self._mixed(self._bounded().pmf(value), lambda free: free.pmf(value))

    def cdf(self, y: ArrayLike) -> Array:
        return self._mixed(self._bounded().cdf(y), lambda free: free.cdf(y))

    def sf(self, y: ArrayLike) -> Array:
        return self._mixed(self._bounded().sf(y), lambda free: free.sf(y))

    def logpdf(self, y: ArrayLike) -> Array:
        y, failure = np.asarray(y, dtype=float), self._failure()
        bounded = self._bounded().logpdf(y)
        if not failure.any():
            return bounded
        beyond = (y < self._values.low) | (y > self._values.high)
        # A density counts for nothing beside a chance.
        outweighed = (self._values.step == 0) & self._values.has_mass(y)
        outweighed &= ~self._free()._values.has_mass(y)
        with np.errstate(divide="ignore"):
            holds = np.where(beyond, -np.inf, np.log1p(-failure) + bounded)
            fails = np.where(outweighed, -np.inf, np.log(failure) + self._free().logpdf(y))
        return np.where(failure > 0, np.logaddexp(holds, fails), bounded)

    def _censored_crps(self, y: ArrayLike, sides: ArrayLike) -> Array:
        """The readings' scores, less the variance of the choice times ∫ (F − G)² between them.

        They differ only beyond the bounds, so that integral is what the free one's score adds at
        any outcome within them.
        """
        failure, bounded, free = self._failure(), self._bounded(), self._free()
        score = bounded._censored_crps(y, sides)
        if not failure.any():
            return score
        within = np.clip(np.nan_to_num(y), self._values.low, self._values.high)
        apart = free._censored_crps(within, sides) - bounded._censored_crps(within, sides)
        mixed = (1 - failure) * score + failure * free._censored_crps(y, sides)
        return mixed - failure * (1 - failure) * apart

    def _quantile(self, q: Array) -> Array:
        failure, within = self._failure(), self._bounded()._quantile(q)
        if not failure.any():
            return within
        doubtful = [evidence.chance < 1 for evidence in self._evidence]
        below, above = (failure * p * own for p, own in zip(self._passing, doubtful, strict=True))
        divisor = np.where(failure > 0, failure, 1.0)
        levels = np.where(q < below, q / divisor, 1 - (1 - q) / divisor)
        beyond = self._free()._quantile(np.clip(levels, 0, 1))
        return np.where((q < below) | (1 - q < above), beyond, within)

    def _draw(self, n: int, rng: np.random.Generator) -> Array:
        values = self._free()._draw(n, rng)
        return self._held(values, rng.random(values.shape))

    def _variances(self) -> tuple[Array, Array]:
        """Not knowing which reading is right is ignorance."""
        failure, bounded, free = self._failure(), self._bounded(), self._free()
        if not failure.any():
            return bounded._variances()
        parts = np.array(bounded._variances()), np.array(free._variances())
        noise, ignorance = (1 - failure) * parts[0] + failure * parts[1]
        return noise, ignorance + failure * (1 - failure) * (bounded.mean() - free.mean()) ** 2

    def _held(self, values: Array, uniforms: Array) -> Array:
        """Draws of the free reading, within the bounds wherever their uniform says these hold."""
        return np.where(uniforms < self._failure(), values, self._values.nearest(values))

    @cached_property
    def _passing(self) -> Array:
        return passing_chances(self)

    def _replaced(self, **values: object) -> Self:
        other = super()._replaced(**values)
        vars(other).pop("_passing", None)
        return other

    def _failure(self) -> Array:
        """Each row's chance of the free reading."""
        pairs = zip(self._evidence, self._passing, strict=True)
        return np.maximum(*(evidence.failure(passing) for evidence, passing in pairs))

    def _bounded(self) -> Limited:
        return Limited(self.unlimited, self.bounds, self.step)

    def _free(self) -> Limited:
        pairs = zip(self.bounds, self._evidence, strict=True)
        low, high = (end if evidence.chance == 1 else None for end, evidence in pairs)
        return Limited(self.unlimited, (low, high), self.step)

    def _mixed(self, bounded: Array, figure: Callable[[Limited], Array]) -> Array:
        failure = self._failure()
        if not failure.any():
            return bounded
        return (1 - failure) * bounded + failure * figure(self._free())


def passing_chances(dist: Limited) -> Array:
    """Each row's chance of a value below and above the bounds, had there been none: (2, rows)."""
    values, base = dist._values, dist.unlimited
    ends = (base.cdf, values.low - values.step / 2), (base.sf, values.high + values.step / 2)
    return np.array([tail(end) if np.isfinite(end) else np.zeros(base.shape) for tail, end in ends])


def overshoots(dist: Distribution) -> Array:
    """How far the doubt of its bounds moves each row's mean."""
    if not isinstance(dist, Doubted) or not dist._failure().any():
        return np.zeros(dist.shape)
    return dist.mean() - dist._bounded().mean()


def count_undecided(dist: Distribution) -> int:
    """How many rows' answers hang on whether an inferred bound is real."""
    if not isinstance(dist, Doubted):
        return 0
    return int(np.count_nonzero(dist._failure() * dist._passing.max(0) > DECIDING))
