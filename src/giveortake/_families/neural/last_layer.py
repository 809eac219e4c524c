"""Each member's Bayesian last layer, kept as a few more outputs of its network.

The exact posterior of a linear model on the hidden features says how far the curve could be off.
Draws of that error are linear in the features too, so they cost no more than the head does.
"""

from __future__ import annotations

import numpy as np

from giveortake._core.types import Array
from giveortake._inference.posterior import Posterior, solve
from giveortake._inference.spectrum import decompose
from giveortake._inference.summary import summarise

# Draws over all the members. Together they give the last layers' std to within about 6%.
_DRAWS = 120
# A feature that varies by less is float32's rounding error.
_LEAST_SPREAD = 1e-6


def error_draws(
    features: Array,
    y: Array,
    weights: Array,
    precisions: Array,
    n_members: int,
    rng: np.random.Generator,
) -> Array:
    """Weights of [features, 1], whose outputs' squares add up to the variance of the curve."""
    summary = summarise(features.__getitem__, y, weights, precisions)
    varying = np.ptp(features, axis=0) > _LEAST_SPREAD
    found = as_outputs(solve(decompose(summary, used=varying), noise_precision=1.0))
    width = features.shape[1] + 1
    whole = np.zeros((width, width))
    whole[: len(found)] = found
    n_draws = min(-(-_DRAWS // n_members), width)
    # Orthogonal draws vary less than independent ones, and a full set is exact.
    directions = np.linalg.qr(rng.standard_normal((width, n_draws)))[0]
    return np.sqrt(width / n_draws) * directions.T @ whole


def as_outputs(posterior: Posterior) -> Array:
    """Weights of [features, 1] that give the posterior's loadings."""
    slopes = posterior.root[1:]
    return np.vstack([slopes, posterior.root[0] - posterior.offset @ slopes]).T
