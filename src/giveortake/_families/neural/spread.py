"""What the held-out rows say of the networks' spread."""

from __future__ import annotations

import numpy as np
from scipy import optimize

from giveortake._core.types import Array
from giveortake._families.neural.model import Ensemble
from giveortake._targets.likelihood import likelihood
from giveortake._targets.observed import Observed
from giveortake.distributions import Mixture
from giveortake.distributions._base import concatenate

# Each row is given this much chance for each standard deviation, whatever its value, so that one
# wild row does not set the spread of all.
_WILD_CHANCE = 1e-4
# The stretch is sought within a factor of e³ = 20, and to 0.5%.
_LOG_REACH, _LOG_TOLERANCE = 3.0, 0.005
# In log target standard deviations: from float32's rounding to far beyond any sensible noise.
_LOG_NOISE_RANGE = (-12.0, 3.0)


def constant_noise(observed: Observed, means: Array, weights: Array, scale: float) -> float:
    """The variance of highest likelihood, for means of shape (members, rows)."""
    if observed.exact:
        return float(np.average(((observed.value - means) ** 2).mean(0), weights=weights))

    def loss(log_std: float) -> float:
        inside = observed.given_normal(means, scale * np.exp(log_std))
        return float(-inside.log_likelihood.sum(0) @ weights)

    return float((scale * np.exp(optimize.minimize_scalar(loss, bounds=_LOG_NOISE_RANGE).x)) ** 2)


def stretch_to_all_members(
    model: Ensemble, outputs: Array, observed: Observed, weights: Array
) -> float:
    """The factor from the right spread for a few members, whose outputs are given, to that for all.

    The log of the right stretch is close to linear in 1/members, so one member and a few point
    to it.
    """
    n_few, n_all = len(outputs), model.network.n_members
    if not 1 < n_few < n_all:
        return 1.0
    few = _stretch(model.dist(outputs), observed, weights)
    singles = concatenate([model.dist(own[None]) for own in outputs])
    again = np.tile(np.arange(len(weights)), n_few)
    one = _stretch(singles, observed.take(again), weights[again])
    return float((few / one) ** ((1 / n_few - 1 / n_all) / (1 - 1 / n_few)))


def _stretch(dist: Mixture, observed: Observed, weights: Array) -> float:
    """The factor on the spread that gives the best log score."""
    centre, stds = dist.mean()[:, None], dist.stds
    apart = dist.means - centre
    widths = np.minimum((observed.high - observed.low) / dist.std(), 1.0)
    floor = _WILD_CHANCE * np.where(widths > 0, widths, 1 / dist.std())

    def loss(log_stretch: float) -> float:
        stretch = np.exp(log_stretch)
        chances = likelihood(observed, centre + stretch * apart, stretch * stds).value
        return float(-weights @ np.log((dist.weights * chances).sum(1) + floor))

    bounds = -_LOG_REACH, _LOG_REACH
    found = optimize.minimize_scalar(loss, bounds=bounds, options={"xatol": _LOG_TOLERANCE})
    return float(np.exp(found.x))
