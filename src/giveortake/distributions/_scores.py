"""From normal scores to a distribution's values: the way out of a Gaussian copula."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from giveortake._core.threads import row_blocks
from giveortake._core.types import Array
from giveortake.distributions._base import Distribution
from giveortake.distributions._counts import Counts
from giveortake.distributions._doubted import Doubted
from giveortake.distributions._limited import Limited
from giveortake.distributions._log import LogTransformed
from giveortake.distributions._mixture import Mixture
from giveortake.distributions._simple import Normal, StudentT

# Up to so many draws a row are solved for one by one. More are read from a table of quantiles.
_FEW_DRAWS = 16
# The table spans these scores. The 1 draw in 1,000 beyond them is solved for.
_REACH = 3.3
# For 1,000 draws: the table's cells, and the points at which each round takes the cdf. Both grow
# as the root of the draws, so that the table's error stays far below what the draws could show.
_CELLS, _POINTS, _USUAL_DRAWS, _MOST_GROWTH = 320, 32, 1000, 16
# In stds from the mean. By Cantelli's inequality they bracket the table of any distribution.
_FIRST_POINTS = np.sinh(np.linspace(-5.4, 5.4, 28))
# A row is done when its points are nowhere further apart than those of one round.
_MOST_ROUNDS = 7
# Φ(z) is (1 + tanh(az + bz³ + cz⁵)) / 2 to within 3e-5, at a tenth of the cost.
_TANH_TERMS, _TANH_REACH = (0.797507884, 0.037005646, -0.000351517), 6.0
_CACHED_VALUES = 2**16
# Past this score a level is 1 in floating point.
_FURTHEST = 8.0


class Core(NamedTuple):
    """A distribution without its logarithm, bounds and steps."""

    dist: Normal | StudentT | Mixture
    finish: Callable[[Array], Array]
    """From its values to those of the whole. It never falls."""

    @classmethod
    def of(cls, dist: Distribution) -> Core:
        if isinstance(dist, Doubted):  # whether its bounds hold is drawn apart
            return cls.of(dist._free())
        if isinstance(dist, Counts):  # its rate is the core, and counting is drawn apart
            return cls(dist._rates(), lambda values: values)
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
    if scores.shape[1] <= _FEW_DRAWS:
        return dist._quantile(_levels(scores.T)).T
    return _looked_up(dist, scores)


def _looked_up(dist: Mixture, scores: Array) -> Array:
    n_rows, n_draws = scores.shape
    growth = np.clip(np.sqrt(n_draws / _USUAL_DRAWS), 1, _MOST_GROWTH)
    n_cells = int(_CELLS * growth)
    table = _table(dist, np.linspace(-_REACH, _REACH, n_cells + 1), int(_POINTS * growth))
    rises = np.diff(table, axis=1, append=0.0)
    places = np.clip(scores, -_REACH, _REACH * (1 - 1e-9))
    beyond = np.flatnonzero(places != scores)
    places *= n_cells / (2 * _REACH)
    places += (n_cells / 2 + (n_cells + 1) * np.arange(n_rows))[:, None]
    cells = places.astype(np.intp)
    places -= cells
    places *= rises.take(cells)
    values = np.add(places, table.take(cells), out=places)
    if len(beyond):
        rows, draws = np.divmod(beyond, n_draws)
        values[rows, draws] = dist[rows]._quantile(_levels(scores[rows, draws]))
    return values


def _table(dist: Mixture, goals: Array, n_points: int) -> Array:
    """Each row's quantiles at the scores `goals`, by interpolation in its cdf. Each round adds
    points where the last put evenly spaced scores, which closes in on any narrow component."""
    centre = dist.mean()[:, None]
    apart, stds = dist.means - centre, dist.stds
    unit = np.sqrt((dist.weights * (apart**2 + stds**2)).sum(1, keepdims=True))
    parts = np.array([dist.weights, apart / unit, unit / stds], dtype=np.float32)
    table, rows = np.empty((len(dist), len(goals))), np.arange(len(dist))
    points = np.tile(_FIRST_POINTS, (len(dist), 1))
    scores = np.sort(_scores_at(points, parts))
    step = 2 * _REACH / n_points
    for turn in range(_MOST_ROUNDS):
        offset = (0.5 + 0.618 * turn) % 1
        more = _interpolated(step * (np.arange(-1, n_points + 1) + offset) - _REACH, scores, points)
        points = np.sort(np.hstack([points, more]))
        scores = np.sort(np.hstack([scores, _scores_at(more, parts[:, rows])]))
        done = np.diff(np.clip(scores, -_REACH, _REACH)).max(1) < step
        done |= turn == _MOST_ROUNDS - 1
        if done.any():
            table[rows[done]] = _interpolated(goals, scores[done], points[done])
        if done.all():
            break
        rows, points, scores = rows[~done], points[~done], scores[~done]
    return centre + unit * table


def _scores_at(points: Array, parts: Array) -> Array:
    """`parts` holds the weights, the means and one over the stds, each of shape (rows, k)."""
    first, second, third = _TANH_TERMS
    signed = np.empty(points.shape)
    for rows in row_blocks(
        len(points), max(_CACHED_VALUES // points.shape[1] // parts.shape[2], 1)
    ):
        weights, means, sharpness = parts[:, rows]
        z = points[rows, None].astype(np.float32) - means[..., None]
        z *= sharpness[..., None]
        np.clip(z, -_TANH_REACH, _TANH_REACH, out=z)
        squares = z * z
        factors = third * squares
        factors += second
        factors *= squares
        factors += first
        z *= factors
        signed[rows] = (weights[:, None] @ np.tanh(z, out=z))[:, 0]
    return special.ndtri(np.clip((1 + signed) / 2, 1e-6, 1 - 1e-6))


def _interpolated(goals: Array, scores: Array, points: Array) -> Array:
    """`np.interp` for each row: the rows are laid end to end."""
    starts = 2 * _FURTHEST * np.arange(len(scores))[:, None]
    return np.interp(goals + starts, (scores + starts).ravel(), points.ravel())


def _levels(scores: Array) -> Array:
    return special.ndtr(np.clip(scores, -_FURTHEST, _FURTHEST))
