"""The likelihood of a Weibull lifetime, whose logarithm has Gumbel's noise of the minimum."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import optimize, special

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._model.likelihood import Latent, Predictive
from giveortake._model.quadrature import Integrated, student_excess
from giveortake._targets.observed import Observed
from giveortake.distributions._mixture import mixture

# A cumulative hazard beyond exp of this grows only linearly, so that a poor start stays finite.
_FARTHEST = 30.0
# Predictions take Gumbel's noise as normals at these places, each so wide against their spacing.
# Both tails are then right to 0.1% of themselves, out to a chance of 1 in 1,000.
_PLACES, _WIDTH = 2.6 - 2.4 * np.expm1(np.linspace(0.23, 1.95, 16)), 0.75


@record("weibull likelihood")
@dataclass(frozen=True)
class Weibull(Integrated):
    """The latent value is the log of the life that 63% do not reach, and `noise` is one over the
    square of the shape."""

    def log_likelihood(self, observed: Observed, latent: Array, noise: Array) -> Array:
        scale, ordinary = np.sqrt(noise), observed.low == observed.high
        low, high = (observed.low - latent) / scale, (observed.high - latent) / scale
        before = _hazard(low)
        within = np.maximum(_hazard(np.minimum(high, 1e100)) - before, 1e-300)
        chance = np.where(high < -_FARTHEST, high, np.log(-np.expm1(-within)))
        return np.where(ordinary, low - np.log(scale), chance) - before

    def information(self, observed: Observed, cavity: Latent, noise: Array) -> Array:
        """An ordinary row has 1.82 about the log of the scale. One that outlived the test has
        about as much as it had the chance to fail."""
        hazard = _hazard((observed.value - cavity.mean) / np.sqrt(noise))
        share = np.where(observed.open, np.minimum(hazard, 1.0), 1.0)
        return 1.82 / 4 * share * (noise / (noise + cavity.variance)) ** 2

    def predictive(self, latent: Latent, noise: Array | float, df: Array | float) -> Predictive:
        weights, variances = _as_normals()
        more = student_excess(df) * (np.pi**2 / 6 * noise + latent.variance)
        noise = np.broadcast_to(noise, latent.mean.shape)[..., None]
        means, ignorance = latent.mean[..., None] + np.sqrt(noise) * _PLACES, latent.variance + more
        members = np.zeros(len(weights), int)
        return mixture(weights, means, noise * variances, ignorance[..., None], members)

    def as_normal(self, noise: Array) -> tuple[Array, Array]:
        return special.gammaln(1 + np.sqrt(noise)), 0 * noise


def _hazard(z: Array) -> Array:
    return np.exp(np.minimum(z, _FARTHEST)) * (1 + np.maximum(z - _FARTHEST, 0))


@cache
def _as_normals() -> tuple[Array, Array]:
    """Weights and variances, by least squares on both tails' relative errors."""
    stds, z = _WIDTH * -np.gradient(_PLACES), np.linspace(-12, 2.6, 300)
    below = -np.expm1(-np.exp(z))
    scale = np.sqrt(below * (1 - below))
    cdfs = special.ndtr((z[:, None] - _PLACES) / stds)
    weights = optimize.nnls(cdfs / scale[:, None], below / scale)[0]
    return weights / weights.sum(), stds**2
