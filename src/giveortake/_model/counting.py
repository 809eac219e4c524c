"""The likelihood of a count: Poisson's or the binomial, with any excess of scatter."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._model.likelihood import Latent, Predictive, Score
from giveortake._model.quadrature import Integrated, student_excess
from giveortake._targets.observed import Counted, Observed
from giveortake.distributions._count_laws import EVENTS, SUCCESSES
from giveortake.distributions._simple import from_parts

# The mode is taken as the rate's mean up to this variance: that of 4 events. Ignorance beyond it is
# more often that of a far row, and is normal. In between, a 90% interval holds at least 0.89.
_ABOUT_MODE = 0.25
# Of Fisher's information. A beta-binomial's log likelihood can be convex in places.
_LEAST_CURVATURE = 0.05


@record("count likelihood")
@dataclass(frozen=True)
class Counting(Integrated):
    """Given observations, `noise` includes what counting alone leaves unknown, so that it is of the
    size of a site's variance. The rest, and all of a prediction's, is the latent value's own."""

    trials: bool

    def log_likelihood(self, observed: Observed, latent: Array, noise: Array) -> Array:
        counted = _counted(observed)
        return counted.log_likelihood(latent, np.maximum(noise - counted.variance, 0.0))

    def slopes(self, observed: Observed, latent: Array, noise: Array) -> tuple[Array, Array]:
        """With Fisher's information for the curvature, wherever that is the classical choice."""
        counted = _counted(observed)
        errors, plain, inflation = _moments(counted, latent, noise)
        slope, curvature = errors / inflation, plain / inflation
        if len(odd := np.flatnonzero((counted.sides != 0) | (self.trials & (inflation > 1)))):
            slope[odd], curvature[odd] = super().slopes(observed.take(odd), latent[odd], noise[odd])
        return slope, curvature

    def score(self, observed: Observed, cavity: Latent, noise: Array) -> Score:
        if not _counted(observed).rate.of_mean:
            return super().score(observed, cavity, noise)
        total = noise + cavity.variance
        found = super().score(observed, Latent(cavity.mean, 0 * total), total)
        share = noise / total
        return Score(found.log_likelihood, found.by_noise * share, found.information * share**2)

    def least_precision(self, observed: Observed, latent: Array, noise: Array) -> Array:
        counted = _counted(observed)
        _, plain, inflation = _moments(counted, latent, noise)
        fisher = _LEAST_CURVATURE * plain / inflation * (counted.sides == 0)
        return np.maximum(fisher, super().least_precision(observed, latent, noise))

    def information(self, observed: Observed, cavity: Latent, noise: Array) -> Array:
        """That of a normal with the same variance."""
        counted = _counted(observed)
        _, plain, inflation = _moments(counted, cavity.mean, noise)
        more = _moments(counted, cavity.mean, 1.001 * noise)[2] - inflation
        return (more / 0.001 / (inflation + plain * cavity.variance)) ** 2 / 2

    def predictive(self, latent: Latent, noise: Array | float, df: Array | float) -> Predictive:
        more = student_excess(df) * (noise + latent.variance)
        return from_parts(np.inf, latent.mean, noise, latent.variance + more)

    def centred(self, latent: Latent) -> Latent:
        """So that the expected count is the classical fitted one, as under a gamma posterior."""
        bend = (SUCCESSES if self.trials else EVENTS).bend(latent.mean)
        shift = bend * np.minimum(latent.variance, _ABOUT_MODE) / 2
        return Latent(latent.mean - shift, latent.variance)

    def as_normal(self, noise: Array) -> tuple[Array, Array]:
        return 0 * noise, 0 * noise


def _counted(observed: Observed) -> Counted:
    assert observed.counted is not None
    return observed.counted


def _moments(counted: Counted, latent: Array, noise: Array) -> tuple[Array, Array, Array]:
    """Each count less its mean; the plain law's variance; and the whole variance over that."""
    rate, sizes, latent = counted.rate, counted.sizes, latent + counted.offsets
    excess = rate.excess(np.maximum(noise - counted.variance, 0.0), latent, sizes)
    errors = counted.counts - sizes * rate.law.rate(latent)
    return errors, sizes * rate.law.slope(latent), rate.law.inflation(sizes, latent, excess)
