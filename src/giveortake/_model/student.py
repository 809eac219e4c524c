"""Student-t noise: normal noise whose precision has a gamma weight in each row.

Each row's weight is integrated out by Gauss–Laguerre quadrature about its likeliest value. For an
ordinary value about a known mean, that is exact.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._model.likelihood import GAUSSIAN, LEAST_NARROWING, Latent, Likelihood, Score, Sites
from giveortake._targets.observed import Observed, Truncated
from giveortake.distributions import Normal, StudentT

TAILS = (4.0, 8.0, 30.0)
"""The degrees of freedom that robust noise may have. Below 4 its variance runs away, and at 30
it is all but normal, yet still lets go of a wild row."""

# Each step gives back a factor of about 5 in weight to a row that only its cavity made look wild.
_WEIGHT_STEPS = 3
# So many give the log chance of a half-line to 0.02.
_NODES = 5
# A robust fit starts from a target that is cut off this many times its middle 80% away.
_START_REACH = 2.0
# With 4 degrees of freedom, one reading in 160 lies so many scales out.
_OUTLYING = 5.3


@record("student likelihood")
@dataclass(frozen=True)
class Student(Likelihood):
    """`noise` is the square of its scale."""

    tail: float = TAILS[0]

    def start(self, observed: Observed, noise: Array) -> Sites:
        """A value far beyond most others is suspect."""
        distances = np.abs(observed.value - np.median(observed.value))
        usual = np.quantile(distances, 0.8) or distances.max() or 1.0
        return Sites(observed.value, noise * (1 + (distances / (2 * usual)) ** 4))

    def sites(self, observed: Observed, cavity: Latent, noise: Array) -> Sites:
        _, shares, noises, given = self._mixture(observed, cavity, noise)
        totals = noises + cavity.variance
        slope = np.sum(shares * given.mean / np.sqrt(totals), axis=0)
        curvature = np.sum(
            shares * np.maximum(1 - given.variance, LEAST_NARROWING) / totals, axis=0
        )
        own = 1 / np.sum(shares / noises, axis=0)
        # The weights average 1, but Fisher's information is less by this much.
        variances = np.maximum(1 / curvature - cavity.variance, own) + own * 2 / (self.tail + 1)
        return Sites(cavity.mean + slope * (variances + cavity.variance), variances)

    def score(self, observed: Observed, cavity: Latent, noise: Array) -> Score:
        log_likelihood, shares, noises, given = self._mixture(observed, cavity, noise)
        own = noises / (noises + cavity.variance)
        by_noise = np.sum(shares * own * given.by_log_std, axis=0) / 2
        return Score(
            log_likelihood, by_noise, np.sum(shares * own**2 * (1 - given.variance), 0) / 2
        )

    def predictive(
        self, latent: Latent, noise: Array | float, df: Array | float
    ) -> Normal | StudentT:
        # Satterthwaite: only the noise's share of the variance has the heavy tail.
        heavy = self.tail * (1 + latent.variance / noise) ** 2
        return GAUSSIAN.predictive(latent, noise, np.minimum(df, heavy))

    def _mixture(
        self, observed: Observed, cavity: Latent, noise: Array
    ) -> tuple[Array, Array, Array, Truncated]:
        """Each row's log likelihood and, along a first axis of nodes: their posterior shares,
        their noise, and what the observation says under each."""
        nodes, log_factors = _nodes(
            self.tail, 1 if observed.exact and not np.any(cavity.variance) else _NODES
        )
        weights = nodes * self._likeliest(observed, cavity, noise)
        noises = noise / weights
        given = observed.given_normal(cavity.mean, np.sqrt(noises + cavity.variance))
        logs = given.log_likelihood + log_factors + self.tail / 2 * (np.log(weights) - weights)
        top = logs.max(0)
        shares = np.exp(logs - top)
        total = shares.sum(0)
        return top + np.log(total), shares / total, noises, given

    def _likeliest(self, observed: Observed, cavity: Latent, noise: Array) -> Array:
        """Each row's weight, from below, so that a row which can be read as wild is."""
        miss = np.clip(cavity.mean, observed.low, observed.high) - cavity.mean
        weights = (self.tail + 1) / (self.tail + miss * miss / noise)
        for _ in range(_WEIGHT_STEPS if np.any(cavity.variance) else 0):
            slope = GAUSSIAN.score(observed, cavity, noise / weights).by_noise
            weights = (self.tail + 1) / (self.tail + (1 + 2 * slope) / weights)
        return weights


@cache
def _nodes(tail: float, count: int) -> tuple[Array, Array]:
    """Multiples of the likeliest weight, and the log of each one's factor on the integrand."""
    shape, half = (tail + 1) / 2, tail / 2
    nodes, factors = special.roots_genlaguerre(count, shape - 1)
    logs = (
        np.log(factors)
        + nodes
        - shape * np.log(nodes)
        + half * np.log(half)
        - special.gammaln(half)
    )
    return nodes[:, None] / shape, logs[:, None]


def tamed(y: Array) -> Array:
    """With wild values drawn in, to start from."""
    low, high = np.quantile(y, [0.1, 0.9], method="nearest")
    reach = _START_REACH * (high - low) or np.inf
    return np.clip(y, low - reach, high + reach)


def outlying(observed: Observed, latent: Latent, noise: Array) -> Array:
    """Which rows the heavy tail has had to explain."""
    std = np.sqrt(noise + latent.variance)
    return np.abs(observed.given_normal(latent.mean, std).mean) > _OUTLYING
