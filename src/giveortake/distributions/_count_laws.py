"""The laws of a count, given its latent value: events in an exposure, and successes out of trials.

The *size* is the exposure or the trials, and the *rate* the expected count for a size of 1. The
rate may itself vary from row to row, by the *excess*: that makes Poisson's law the negative
binomial, and the binomial the beta-binomial. Every formula stays accurate as the excess goes to 0.
"""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np
from scipy import special

from giveortake._core.types import Array

# No rate is further from 1, or from a chance of a half, than this in its logarithm.
_FARTHEST = 100.0
# Of Poisson's variance. With less excess than this, the incomplete beta function loses digits.
_LEAST_EXCESS = 1e-7
# From here, three terms of Stirling's series are right to 1e-12.
_STIRLING_FROM = 15.0
# A beta-binomial's tail of up to so many counts is summed. A longer one is integrated.
_MOST_SUMMED = 48
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(9)


class Law(ABC):
    """Arguments broadcast."""

    @abstractmethod
    def rate(self, latent: Array) -> Array: ...

    @abstractmethod
    def latent(self, rate: Array) -> Array: ...

    @abstractmethod
    def slope(self, latent: Array) -> Array:
        """Of the rate by the latent value. It is also the plain law's variance for a size of 1."""

    @abstractmethod
    def bend(self, latent: Array) -> Array:
        """The rate's second derivative over its first."""

    @abstractmethod
    def most(self, size: Array) -> Array:
        """The greatest possible count."""

    @abstractmethod
    def rough(self, count: Array, size: Array) -> tuple[Array, Array]:
        """The latent value that a count suggests by itself, and its variance."""

    @abstractmethod
    def inflation(self, size: Array, latent: Array, excess: Array) -> Array:
        """The variance over the plain law's."""

    @abstractmethod
    def widened(self, latent: Array, excess: Array, variance: Array) -> Array:
        """The excess, once the latent value varies by this much more."""

    @abstractmethod
    def log_pmf(self, count: Array, size: Array, latent: Array, excess: Array) -> Array: ...

    @abstractmethod
    def tail(self, count: Array, size: Array, latent: Array, excess: Array, upper: bool) -> Array:
        """The chance of at most the count or, if `upper`, of more. It is from 0 to below `most`."""

    @abstractmethod
    def draw(
        self, size: Array, latent: Array, excess: Array, rng: np.random.Generator
    ) -> Array: ...

    def variance(self, size: Array, latent: Array, excess: Array) -> Array:
        return size * self.slope(latent) * self.inflation(size, latent, excess)


class Events(Law):
    """The excess is the squared coefficient of variation of a gamma-distributed rate."""

    def rate(self, latent: Array) -> Array:
        return np.exp(np.clip(latent, -_FARTHEST, _FARTHEST))

    def latent(self, rate: Array) -> Array:
        return np.log(rate)

    def slope(self, latent: Array) -> Array:
        return self.rate(latent)

    def bend(self, latent: Array) -> Array:
        return np.ones(np.shape(latent))

    def most(self, size: Array) -> Array:
        return np.where(size > 0, np.inf, 0.0)

    def rough(self, count: Array, size: Array) -> tuple[Array, Array]:
        return np.log((count + 0.5) / size), 1 / (count + 0.5)

    def inflation(self, size: Array, latent: Array, excess: Array) -> Array:
        return 1 + excess * size * self.rate(latent)

    def widened(self, latent: Array, excess: Array, variance: Array) -> Array:
        return excess + (1 + excess) * variance

    def log_pmf(self, count: Array, size: Array, latent: Array, excess: Array) -> Array:
        mean, excess = size * self.rate(latent), np.maximum(excess, 1e-150)
        constant = _log_rising(count, excess) - special.gammaln(count + 1)
        return (
            constant + special.xlogy(count, mean) - (count + 1 / excess) * np.log1p(excess * mean)
        )

    def tail(self, count: Array, size: Array, latent: Array, excess: Array, upper: bool) -> Array:
        mean = size * self.rate(latent)
        odds = np.maximum(excess * mean, _LEAST_EXCESS)
        if upper:
            return special.betainc(count + 1, mean / odds, odds / (1 + odds))
        return special.betainc(mean / odds, count + 1, 1 / (1 + odds))

    def draw(self, size: Array, latent: Array, excess: Array, rng: np.random.Generator) -> Array:
        shape = 1 / np.maximum(excess, 1e-30)
        means = rng.gamma(shape, size * self.rate(latent) / shape)
        largest = 1e18  # NumPy's limit. Beyond it, Poisson's noise is below rounding.
        return np.where(means < largest, rng.poisson(np.minimum(means, largest)), means)


class Successes(Law):
    """The chance follows Beta(p / excess, (1 − p) / excess)."""

    def rate(self, latent: Array) -> Array:
        return special.expit(np.clip(latent, -_FARTHEST, _FARTHEST))

    def latent(self, rate: Array) -> Array:
        return special.logit(rate)

    def slope(self, latent: Array) -> Array:
        return self.rate(latent) * self.rate(-latent)

    def bend(self, latent: Array) -> Array:
        return -np.tanh(latent / 2)

    def most(self, size: Array) -> Array:
        return size

    def rough(self, count: Array, size: Array) -> tuple[Array, Array]:
        hits, misses = count + 0.5, size - count + 0.5
        return np.log(hits / misses), 1 / hits + 1 / misses

    def inflation(self, size: Array, latent: Array, excess: Array) -> Array:
        return (1 + size * excess) / (1 + excess)

    def widened(self, latent: Array, excess: Array, variance: Array) -> Array:
        return excess + (1 + excess) * variance * self.slope(latent)

    def log_pmf(self, count: Array, size: Array, latent: Array, excess: Array) -> Array:
        misses, hit, miss = size - count, self.rate(latent), self.rate(-latent)
        ways = -np.log1p(size) - special.betaln(count + 1, misses + 1)
        plain = ways + count * np.log(hit) + misses * np.log(miss)
        if not np.any(excess):
            return plain + 0.0 * excess
        more = _log_rising(count, excess / hit) + _log_rising(misses, excess / miss)
        return plain + more - _log_rising(size, excess)

    def tail(self, count: Array, size: Array, latent: Array, excess: Array, upper: bool) -> Array:
        count, size, latent, excess = np.broadcast_arrays(count, size, latent, excess)
        if upper:  # more successes are fewer failures
            count, latent = size - count - 1, -latent
        found = np.empty(count.shape)
        short = count < _MOST_SUMMED
        nearly_all = ~short & (size - count <= _MOST_SUMMED)
        long = ~(short | nearly_all)
        found[short] = self._summed(count[short], size[short], latent[short], excess[short])
        rest = (own[nearly_all] for own in (size - count - 1, size, -latent, excess))
        found[nearly_all] = 1 - self._summed(*rest)
        found[long] = self._integrated(count[long], size[long], latent[long], excess[long])
        return np.clip(found, 0.0, 1.0)

    def draw(self, size: Array, latent: Array, excess: Array, rng: np.random.Generator) -> Array:
        return rng.binomial(size.astype(int), rng.beta(*self._shapes(latent, excess))) * 1.0

    def _shapes(self, latent: Array, excess: Array) -> tuple[Array, Array]:
        excess = np.maximum(excess, 1e-12 * self.slope(latent))
        return self.rate(latent) / excess, self.rate(-latent) / excess

    def _summed(self, count: Array, size: Array, latent: Array, excess: Array) -> Array:
        """Each term follows from the one before."""
        hit, miss = self.rate(latent), self.rate(-latent)
        log_term = self.log_pmf(np.zeros(len(count)), size, latent, excess)
        total, going = np.exp(log_term), np.arange(len(count))
        for k in range(int(count.max(initial=0))):
            going = going[count[going] > k]
            left, own = size[going] - k, excess[going]
            odds = (hit[going] + k * own) / (miss[going] + (left - 1) * own)
            log_term[going] += np.log(odds * left / (k + 1))
            total[going] += np.exp(log_term[going])
        return total

    def _integrated(self, count: Array, size: Array, latent: Array, excess: Array) -> Array:
        """At most k succeed if the chance lies below a Beta(k + 1, n − k). The narrower of the two
        is nearly normal in its logit, and is integrated over."""
        a, b = self._shapes(latent, excess)
        c, d = count + 1, size - count
        swap = 1 / a + 1 / b < 1 / c + 1 / d  # the same question, about the failures
        a, b, c, d = (own[:, None] for own in np.where(swap, (d, c, b, a), (a, b, c, d)))
        steps, centre = np.sqrt(1 / c + 1 / d) * _NODES, c / (c + d)
        log_density = c * steps - (c + d) * np.log1p(centre * np.expm1(steps))
        weights = special.softmax(log_density + _NODES**2 / 2 + np.log(_NODE_WEIGHTS), axis=1)
        return np.vecdot(weights, special.betainc(a, b, special.expit(np.log(c / d) + steps)))


EVENTS, SUCCESSES = Events(), Successes()


def _log_rising(count: Array, step: Array) -> Array:
    """The sum of log(1 + j · step) over the j below the count."""
    start = 1 / np.maximum(step, 1e-150)
    large, small = np.maximum(start, _STIRLING_FROM), np.minimum(start, _STIRLING_FROM)
    series = (large + count - 0.5) * np.log1p(count / large) - count
    series += _stirling_error(large + count) - _stirling_error(large)
    if np.all(start >= _STIRLING_FROM):
        return series
    direct = special.gammaln(small + count) - special.gammaln(small) - count * np.log(small)
    return np.where(start >= _STIRLING_FROM, series, direct)


def _stirling_error(x: Array) -> Array:
    square = (1 / x) ** 2
    return (1 / 12 - square * (1 / 360 - square / 1260)) / x
