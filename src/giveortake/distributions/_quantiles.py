"""Quantiles of normal mixtures, by Halley's method on the probit of the cdf.

The probit of one normal's cdf is a straight line, and that of a mixture nearly so. Upper
quantiles are found as lower ones of the mirrored mixture, where the cdf is precise. What takes
the time is the normal cdf in bulk, and NumPy's overhead for a row or two, so each has its way.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy import special

from giveortake._core.types import Array

# Up to this many quantiles, Python's own arithmetic beats arrays.
_FEW = 4
# From this many components in all, a polynomial of many cheap passes beats SciPy's cdf.
_MANY = 4096
# The polynomials serve levels down to this, and scores up to `_FURTHEST`. Clipping there keeps
# the arithmetic clear of denormal numbers, which are slow.
_LEAST_LEVEL, _FURTHEST = 1e-9, 10.0
# Φ(−z) exp(z²/2) is smoothest in 1 / (z + _POLE).
_POLE = 4.0
# Relative errors of 6e-5, for a start in float32, and 3e-12.
_ROUGH_DEGREE, _FINE_DEGREE = 5, 13
# A last step may be taken from this miss in the probit. Halley's error is about its cube.
_ROUGH_MISS, _FINE_MISS = 0.06, 2e-4
# Unless the miss is negligible, that step must be this short beside the narrowest component.
_SHORT_STEP, _NEGLIGIBLE_MISS = 5e-3, 1e-7
# Steps from a start are trusted for this long. Later they may be cycling between modes.
_TRUSTED_STEPS = 8
_MOST_STEPS = 200

Chances = Callable[[Array], tuple[Array, Array]]
"""From scores z, which it may clip in place, to Φ(z) and exp(−z²/2)."""


class _Search(NamedTuple):
    """Components of shape (k, n), and the rest of shape (n,)."""

    weights: Array
    means: Array
    sharpness: Array
    """One over each component's std."""
    goal: Array
    low: Array
    high: Array
    x: Array


def quantiles(weights: Array, means: Array, stds: Array, q: Array) -> Array:
    """For components of shape (n, k), and a level for each row."""
    if len(q) <= _FEW:
        rows = zip(weights, means, stds, q.tolist(), strict=True)
        with np.errstate(all="ignore"):
            found = [_single(*row) for row in rows]
        if None not in found:
            return np.array(found)
    sign = np.where(q > 0.5, -1.0, 1.0)
    tail = np.minimum(q, 1 - q)
    goal = special.ndtri(np.where(tail > 0, tail, 0.5))
    # With the rows on the last axis, NumPy's inner loops are long.
    weights, means, stds = weights.T.copy(), means.T.copy(), stds.T.copy()
    means *= sign
    with np.errstate(all="ignore"):
        if weights.size >= _MANY and tail.min() >= _LEAST_LEVEL:
            search = _rough_search(weights, means, stds, goal, tail)
            result = _solve(search, partial(_polynomial_chances, _FINE_DEGREE), rough=False)
        else:
            own = means + stds * goal
            start = _dot(weights, own)
            search = _Search(weights, means, 1 / stds, goal, own.min(0), own.max(0), start)
            result = _solve(search, _exact_chances, rough=False)
    return sign * np.where(tail > 0, result, -np.inf)


def _single(weights: Array, means: Array, stds: Array, q: float) -> float | None:
    """With no bracket: None where that fails."""
    tail = min(q, 1 - q)
    if tail < _LEAST_LEVEL:
        return None
    sign = -1.0 if q > 0.5 else 1.0
    goal = float(special.ndtri(tail))
    sharpness = sign / stds
    heights = weights * sharpness
    bends = heights * sharpness
    mean = float(weights.dot(means))
    x = mean + sign * goal * math.sqrt(weights.dot((means - mean) ** 2 + stds * stds))
    sharpest = math.sqrt(sharpness.dot(sharpness))
    for _ in range(_TRUSTED_STEPS):
        z = (x - means) * sharpness
        bell = np.exp(-0.5 * z * z)
        probit = float(special.ndtri(weights.dot(special.ndtr(z))))
        density = float(heights.dot(bell))
        if not (math.isfinite(probit) and density):
            return None
        newton = (probit - goal) * math.exp(-0.5 * probit**2) / density
        bend = (probit - goal) * probit - newton * float(bends.dot(z * bell)) / density
        x -= newton / min(max(1 - bend / 2, 0.5), 2.0)
        short = abs(newton) * sharpest < _SHORT_STEP
        if abs(probit - goal) < (_FINE_MISS if short else _NEGLIGIBLE_MISS):
            return x
    return None


def _rough_search(weights: Array, means: Array, stds: Array, goal: Array, tail: Array) -> _Search:
    """Solved in float32 on a standard scale, from the normal of the same mean and variance."""
    mean = _dot(weights, means)
    centred = means - mean
    std = np.sqrt(_dot(weights, centred**2) + _dot(weights, stds**2))
    # Cantelli's inequality brackets the quantiles of any distribution.
    low, high = -1 / np.sqrt(tail), np.ones(len(tail))
    sharpness = 1 / stds
    centred /= std
    parts = weights, centred, sharpness * std, goal, low, high, goal
    scaled = _Search(*(part.astype(np.float32) for part in parts))
    found = _solve(scaled, partial(_polynomial_chances, _ROUGH_DEGREE), rough=True)
    low, high, start = mean + std * np.array([low, high, found])
    return _Search(weights, means, sharpness, goal, low, high, start)


def _solve(search: _Search, chances: Chances, *, rough: bool) -> Array:
    """Inside a shrinking bracket. Rows leave as they converge."""
    result, rows = search.x.copy(), np.arange(len(search.x))
    for iteration in range(_TRUSTED_STEPS if rough else _MOST_STEPS):
        miss, step = _halley(search, chances)
        low = np.where(miss < 0, search.x, search.low)
        high = np.where(miss < 0, search.high, search.x)
        x = search.x - step
        trusted = (low <= x) & (x <= high)
        if iteration >= _TRUSTED_STEPS and iteration % 2:
            trusted[:] = False
        x = result[rows] = np.where(trusted, x, (low + high) / 2)
        close = np.abs(miss) < _ROUGH_MISS if rough else _settled(search, miss, step)
        going = ~(trusted & close) & (high - low > 2 * np.spacing(np.abs(x)))
        if not going.any():
            break
        search = search._replace(low=low, high=high, x=x)
        if not going.all():
            kept = np.flatnonzero(going)
            rows, search = rows[kept], _Search(*(part.take(kept, -1) for part in search))
    return result


def _halley(search: _Search, chances: Chances) -> tuple[Array, Array]:
    """The miss in the probit, and the step that is to be taken off x."""
    z = search.x - search.means
    z *= search.sharpness
    below, bell = chances(z)
    probit = special.ndtri(np.minimum(_dot(search.weights, below), 1))
    bell *= search.sharpness
    density = _dot(search.weights, bell)
    bell *= search.sharpness
    bell *= z
    miss = probit - search.goal
    newton = miss * np.exp(-0.5 * probit**2) / density
    bend = miss * probit - newton * _dot(search.weights, bell) / density
    # Far from the root, Halley's correction may at most halve or double Newton's step.
    return miss, newton / np.minimum(np.maximum(1 - bend / 2, 0.5), 2)


def _settled(search: _Search, miss: Array, step: Array) -> Array:
    close = np.abs(miss) < _FINE_MISS
    if not close.any():
        return close
    # The root of the summed squares is quicker to find than the largest, and no smaller.
    sharpest = np.sqrt(_dot(search.sharpness, search.sharpness))
    return close & ((np.abs(step) * sharpest < _SHORT_STEP) | (np.abs(miss) < _NEGLIGIBLE_MISS))


def _dot(first: Array, second: Array) -> Array:
    return np.einsum("kn,kn->n", first, second)


def _exact_chances(z: Array) -> tuple[Array, Array]:
    return special.ndtr(z), np.exp(-0.5 * z * z)


def _polynomial_chances(degree: int, z: Array) -> tuple[Array, Array]:
    """In place wherever it can be, so that the block stays in the cache."""
    np.clip(z, -_FURTHEST, _FURTHEST, out=z)
    t = np.abs(z)
    t += _POLE
    np.divide(1, t, out=t)
    first, *middle, last = _tail_coefficients(degree)
    tail = first * t
    for coefficient in middle:
        tail += coefficient
        tail *= t
    tail += last
    bell = np.multiply(z, z, out=t)
    bell *= -0.5
    np.exp(bell, out=bell)
    tail *= bell
    tail -= z > 0
    return np.abs(tail, out=tail), bell


@cache
def _tail_coefficients(degree: int) -> list[float]:
    """Of Φ(−z) exp(z²/2) as a polynomial in 1 / (z + _POLE), the highest power first."""

    def scaled_tail(t: Array) -> Array:
        return special.erfcx((1 / t - _POLE) / np.sqrt(2)) / 2

    fit = Chebyshev.interpolate(scaled_tail, degree, [1 / (_FURTHEST + _POLE), 1 / _POLE])
    return fit.convert(kind=Polynomial).coef[::-1].tolist()
