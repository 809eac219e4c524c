"""Between a distribution's values and normal scores: the two directions of a Gaussian copula."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.interpolate import CubicSpline

from giveortake._core.types import Array
from giveortake.distributions._base import Distribution
from giveortake.distributions._limited import Limited
from giveortake.distributions._log import LogTransformed
from giveortake.distributions._mixture import Mixture
from giveortake.distributions._simple import Normal, StudentT

# A table of quantiles spans these scores. The 3 draws in 1,000 beyond are solved one by one.
_REACH = 3.0
_FIRST_CELLS = 24
# A spline cuts each cell into so many, within which a straight line will do.
_CUTS = 4
# A cell is trusted if a spline through only every other knot errs by less than this chance
# nearby. The spline through all of them errs by about a tenth as much.
_COARSE_ERROR = 2e-3
# Past this score a level is 1 in floating point.
_FURTHEST = 8.0


class Core(NamedTuple):
    """A distribution without its logarithm, bounds and steps."""

    dist: Normal | StudentT | Mixture
    finish: Callable[[Array], Array]
    """From its values to those of the whole. It never falls."""

    @classmethod
    def of(cls, dist: Distribution) -> Core:
        if isinstance(dist, Limited):
            inner, nearest = cls.of(dist.unlimited), dist._values.nearest
            return cls(inner.dist, lambda values: nearest(inner.finish(values)))
        if isinstance(dist, LogTransformed):
            shift = dist.shift
            return cls(dist.base, lambda values: np.exp(values) - shift)
        assert isinstance(dist, Normal | StudentT | Mixture)
        return cls(dist, lambda values: values)


def squared_scales(dist: Normal | StudentT | Mixture) -> tuple[Array, Array]:
    """Noise and ignorance as variances or, for a Student-t, as squared scales, which are finite."""
    return (dist._noise, dist._ignorance) if isinstance(dist, StudentT) else dist._variances()


def at_scores(dist: Normal | Mixture, scores: Array) -> Array:
    """Each row's quantiles at the levels Φ(scores). Both have shape (rows, draws)."""
    if isinstance(dist, Normal):
        return dist.loc[:, None] + dist.scale[:, None] * scores
    if dist.means.shape[1] == 1:
        return dist.means + dist.stds * scores
    return _mixture_at(dist, scores, _FIRST_CELLS)


def normal_scores(dist: Distribution, y: Array, sides: Array) -> tuple[Array, Array]:
    """The expected score of each outcome, and the variance that a tie or a limit leaves in it."""
    from_above = dist.sf(y)
    upper = from_above < 0.5
    high = np.where(upper, -special.ndtri(from_above), special.ndtri(dist.cdf(y)))
    low = np.where(
        upper,
        -special.ndtri(np.minimum(from_above + dist.pmf(y), 1)),
        special.ndtri(np.maximum(dist.cdf(y) - dist.pmf(y), 0)),
    )
    low = np.clip(np.where(sides < 0, -np.inf, low), -_FURTHEST, _FURTHEST)
    high = np.clip(np.where(sides > 0, np.inf, high), -_FURTHEST, _FURTHEST)
    mass = special.ndtr(high) - special.ndtr(low)
    wide = mass > 1e-6
    mass = np.where(wide, mass, 1.0) * np.sqrt(2 * np.pi)
    at_low, at_high = np.exp(-(low**2) / 2), np.exp(-(high**2) / 2)
    mean = np.where(wide, (at_low - at_high) / mass, (low + high) / 2)
    variance = 1 + (low * at_low - high * at_high) / mass - mean**2
    return mean, np.where(wide, np.maximum(variance, 0), 0.0)


def _mixture_at(dist: Mixture, scores: Array, n_cells: int) -> Array:
    """From a table of each row's quantiles, where that is both cheaper and smooth."""
    n_rows, n_draws = scores.shape
    if n_draws <= n_cells:
        return dist._quantile(_levels(scores.T)).T
    starts, slopes = _table(dist, n_cells)
    width = starts.shape[1]
    places = scores * (n_cells * _CUTS / (2 * _REACH))
    places += width / 2
    np.clip(places, 0, width - 1, out=places)
    cells = places.astype(np.intp)
    places -= cells
    cells += width * np.arange(n_rows)[:, None]
    places *= slopes.take(cells)
    values = np.add(places, starts.take(cells), out=places)
    missed = np.isnan(values)
    again = np.flatnonzero(np.count_nonzero(missed, axis=1) > 2 * n_cells + n_draws / 100)
    if len(again):
        values[again] = _mixture_at(dist[again], scores[again], 3 * n_cells)
        missed[again] = False
    rows, draws = np.divmod(np.flatnonzero(missed), n_draws)
    if len(rows):
        values[rows, draws] = dist[rows]._quantile(_levels(scores[rows, draws]))
    return values


def _table(dist: Mixture, n_cells: int) -> tuple[Array, Array]:
    """Each fine cell's first value and rise, with NaN in those not to be trusted."""
    knots, to_fine, to_errors = _splines(n_cells)
    exact = dist._quantile(special.ndtr(knots)[:, None]).T
    middle = exact[:, [n_cells // 2]]
    fine = (exact - middle) @ to_fine
    rises = np.diff(fine, axis=1)
    pairs = rises.reshape(len(dist), n_cells // 2, 2 * _CUTS)
    chance = np.diff(special.ndtr(knots[::2])) / (2 * _CUTS)
    trusted = np.abs((exact - middle) @ to_errors) * chance < _COARSE_ERROR * pairs.min(2)
    pairs[~trusted] = np.nan
    beyond = ((0, 0), (1, 1))
    return np.pad(fine[:, :-1] + middle, beyond), np.pad(rises, beyond, constant_values=np.nan)


@cache
def _splines(n_cells: int) -> tuple[Array, Array, Array]:
    """The knots, and the matrices that take values there to fine values and to coarse errors."""
    knots, each = np.linspace(-_REACH, _REACH, n_cells + 1), np.eye(n_cells + 1)
    fine = CubicSpline(knots, each)(np.linspace(-_REACH, _REACH, n_cells * _CUTS + 1))
    errors = CubicSpline(knots[::2], each[::2])(knots[1::2]) - each[1::2]
    return knots, fine.T.copy(), errors.T.copy()


def _levels(scores: Array) -> Array:
    return special.ndtr(np.clip(scores, -_FURTHEST, _FURTHEST))
