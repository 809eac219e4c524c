"""Numbers for the trees to learn from, where observations are intervals or have wild values."""

from __future__ import annotations

import numpy as np
from scipy import special

from giveortake._core.types import Array
from giveortake._families.trees.growing import snapped
from giveortake._targets.observed import Observed

# A cell's value is drawn from this middle part of it, so that smoothing spills little out.
_CELL_CORE = 0.4
# Keeps a normal that explains every row from turning the truncated moments into 0/0.
_LEAST_STD = 1e-3
# Up to this share of the rows at each end can be wild without bending the trend.
_WILD = 0.01
# A value this many times as far out as the third farthest is taken for an outlier. A real tail,
# even one as heavy as a Pareto's of index 1.5, holds such a value in one sample of 16.
_ISOLATED = 10.0


def centre_and_scale(values: Array) -> tuple[float, float]:
    """The median, and a spread that wild values do not move."""
    centre = float(np.median(values))
    scale = float(np.mean(np.abs(tamed(values) - centre)))
    return centre, scale or float(np.abs(values - centre).max())


def tamed(values: Array) -> Array:
    """With no value further outside the bulk than the bulk is wide."""
    low = np.quantile(values, _WILD, method="higher")
    high = np.quantile(values, 1 - _WILD, method="lower")
    if low == high:
        return values
    return np.clip(values, low - (high - low), high + (high - low))


def without_outliers(values: Array) -> Array:
    """With one or two isolated rows drawn in. The values are centred, and keep a heavy tail."""
    distances = np.sort(np.abs(snapped(values)))
    if len(distances) <= 3:
        return values
    farthest = _ISOLATED * distances[-3] or np.inf
    return np.clip(values, -farthest, farthest)


def expected(observed: Observed, weights: Array, mean: Array, std: float) -> tuple[Array, float]:
    """One step of EM for normal noise about `mean`: each half-line's mean, and a better std."""
    within = observed.given_normal(mean, std)
    values = tamed(np.where(observed.open, mean + std * within.mean, observed.value))
    squares = (values - mean) ** 2 + np.where(observed.open, std**2 * within.variance, 0.0)
    return values, max(float(np.sqrt(np.average(squares, weights=weights))), _LEAST_STD)


def drawn(observed: Observed, mean: Array, std: float, rng: np.random.Generator) -> Array:
    """A value inside each interval: past a limit from the normal's tail, in a cell evenly."""
    if observed.exact:
        return observed.value
    value, low, high, _ = observed
    chance = 1 - rng.random(len(value))
    below, above = np.isinf(low), np.isinf(high)
    low, high = np.where(below, value, low), np.where(above, value, high)
    in_cell = (low + high) / 2 + _CELL_CORE * (chance - 0.5) * (high - low)
    # The tail above a limit is the mirror image of one below it.
    side = np.where(above, -1.0, 1.0)
    limit = side * (np.where(above, low, high) - mean) / std
    past = special.ndtri_exp(special.log_ndtr(limit) + np.log(chance))
    return np.where(below | above, mean + side * std * np.minimum(past, limit), in_cell)
