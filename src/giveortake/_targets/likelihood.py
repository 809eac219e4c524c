"""The likelihood of observations under normal components, with its derivatives."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import special

from giveortake._core.types import Array
from giveortake._targets.observed import Observed

# In standard deviations. Beyond, exp only slows down on its way to zero.
_FARTHEST = 30.0
_PEAK = 1 / np.sqrt(2 * np.pi)


class Terms(NamedTuple):
    """Arrays of shape (rows, components)."""

    value: Array
    by_mean: Array
    by_log_std: Array


def likelihood(observed: Observed, means: Array, stds: Array) -> Terms:
    """Each row's density under each of its components, or the chance of its interval."""
    if observed.counted is not None:
        found = observed.given_components(means, stds)
        chance = np.exp(found.log_likelihood)
        return Terms(chance, chance * found.mean / stds, chance * found.by_log_std)
    wide = observed.low < observed.high
    if not wide.any():
        return _density(observed.value, means, stds)
    if wide.all():
        return _chance(observed, means, stds)
    terms = np.empty((3, *means.shape))
    terms[:, wide] = _chance(observed.take(wide), means[wide], stds[wide])
    terms[:, ~wide] = _density(observed.value[~wide], means[~wide], stds[~wide])
    return Terms(*terms)


def rank(value: Array, means: Array, stds: Array) -> Terms:
    """The chance of a latent value below each row's."""
    z, height = _height(value, means, stds)
    return Terms(special.ndtr(z), -height / stds, -height * z)


def _height(value: Array, means: Array, stds: Array) -> tuple[Array, Array]:
    z = np.clip((value[:, None] - means) / stds, -_FARTHEST, _FARTHEST)
    return z, _PEAK * np.exp(-0.5 * z * z)


def _density(value: Array, means: Array, stds: Array) -> Terms:
    z, height = _height(value, means, stds)
    density = height / stds
    return Terms(density, density * z / stds, density * (z * z - 1))


def _chance(observed: Observed, means: Array, stds: Array) -> Terms:
    low, at_low = _height(observed.low, means, stds)
    high, at_high = _height(observed.high, means, stds)
    side = np.where(low + high > 0, -1.0, 1.0)  # the nearer tail keeps its digits
    chance = side * (special.ndtr(side * high) - special.ndtr(side * low))
    return Terms(chance, (at_low - at_high) / stds, low * at_low - high * at_high)
