"""The search for the kernel's settings, by the evidence."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from giveortake._core.threads import row_blocks
from giveortake._core.types import Array
from giveortake._data.scaler import snapped
from giveortake._model.kernel import (
    Kernel,
    distances,
    far_side,
    matern_and_slope,
    near_side,
)

# The prior std of the log length scales about their mean. With fewer points than this for each, so
# many free scales would explain the noise, and they are tied closer.
_SCALE_SPREAD, _POINTS_PER_SCALE = 1.0, 4
# With more noise than this, over the amplitude, single precision gives the evidence to 0.01.
_SINGLE_FROM = 2e-3
# In the log of any setting. Further out, the curvature says little.
_LONGEST_STEP = 2.0
# The fine part starts at this many times the rate of the smooth one.
_FINE_RATE = 10.0
# Added to the curvature. Even the least keeps a setting that hardly matters from running off.
_DAMPINGS = 0.1 * 1.5 ** np.arange(60)
# Past so many settings the whole curvature would cost more than the evidence itself, and a step
# keeps to the directions that so many conjugate gradients would take.
_MOST_SETTINGS, _DIRECTIONS = 128, 24
_BLOCK_ROWS = 96
_BELOW_DIAGONAL = np.tri(_BLOCK_ROWS, k=-1, dtype=np.float32)


class WorkingValues(NamedTuple):
    """Normal observations, one for each row."""

    y: Array
    precisions: Array
    """Relative to a usual row's."""
    scatter: Array
    repeats: Array
    """What else a row says of the noise: a sum of squares, and its degrees of freedom."""


@dataclass(frozen=True)
class Points:
    """The distinct inputs, each with the mean of its rows and their scatter about it.

    The evidence splits in two: only the means judge the curve, and the scatter fixes the noise.
    """

    inputs: Array
    readings: WorkingValues

    @classmethod
    def of(cls, inputs: Array, place: Array, rows: WorkingValues) -> Points:
        """`place` is each row's place among `inputs`."""
        y, weights = snapped(rows.y), np.exp(snapped(np.log(rows.precisions)))
        precisions = np.bincount(place, weights)
        means = np.bincount(place, weights * y) / precisions
        scatter = np.bincount(place, weights * (y - means[place]) ** 2 + rows.scatter)
        repeats = np.bincount(place, 1 + snapped(rows.repeats)) - 1
        scatter = scatter.astype(np.float32).astype(float)  # as `snapped`, but relative
        return cls(snapped(inputs), WorkingValues(means, precisions, scatter, repeats))

    def first(self, size: int) -> Points:
        return Points(self.inputs[:size], WorkingValues(*(part[:size] for part in self.readings)))


class Tuned(NamedTuple):
    point: Array
    """The logs of: each rate, the noise over the amplitude, the fine rate, the fine share."""
    loss: float = np.inf
    amplitude: float = 0.0

    @classmethod
    def guess(cls, width: int) -> Tuned:
        return cls(np.log([*[1 / np.sqrt(max(width, 1))] * width, 0.05, _FINE_RATE, 0.01]))

    @property
    def ratio(self) -> float:
        return float(np.exp(self.point[-3]))

    @property
    def kernel(self) -> Kernel:
        noise, rate, share = np.exp(self.point[-3:]).tolist()
        return Kernel(np.exp(self.point[:-3]), rate, share if share > noise / 20 else 0.0)

    def reopened(self) -> Tuned:
        """With room for detail that fewer points may have hidden."""
        noise, rate, share = self.point[-3:]
        if share < noise - 1:  # so faint a part has drifted to any rate
            rate, share = np.log(_FINE_RATE), noise - 1
        return Tuned(np.append(self.point[:-2], [rate, share]))


class Local(NamedTuple):
    """Minus the log of evidence times prior, about some settings."""

    tuned: Tuned
    gradient: Array
    curvature: Callable[[Array], Array]
    """It multiplies columns by the average of the observed and the expected information."""


def tune(
    points: Points, start: Tuned, n_trials: int, least_gain: float, deadline: float = np.inf
) -> Tuned:
    """The settings of highest evidence, to within about `least_gain` of its log."""
    if not np.any(points.readings.y) and not np.any(points.readings.scatter):
        return Tuned(start.point, 0.0, 0.0)
    width = points.inputs.shape[1]
    low, high = np.log([*[(1e-4, 300.0)] * width, (1e-9, 1e3), (3.0, 300.0), (1e-12, 3.0)]).T
    best, longest = evaluate(np.clip(start.point, low, high), points), _LONGEST_STEP
    for _ in range(n_trials - 1):
        point, gain = _newton_step(best.tuned.point, *best[1:], longest, (low, high))
        if gain < least_gain or time.perf_counter() > deadline:
            break
        trial = evaluate(point, points)
        gained = best.tuned.loss - trial.tuned.loss
        if gained < gain / 4:
            longest = np.abs(point - best.tuned.point).max() / 2
        elif gained > gain / 2:
            longest = min(2 * longest, _LONGEST_STEP)
        if gained > 0:
            best = trial
    return best.tuned


def _newton_step(
    point: Array,
    gradient: Array,
    curvature: Callable[[Array], Array],
    longest: float,
    bounds: tuple[Array, Array],
) -> tuple[Array, float]:
    """The next point, with no setting moved further than `longest`, and the likely gain.

    `curvature` multiplies columns by a matrix that has no negative eigenvalue.
    """
    low, high = bounds
    free = np.where(gradient > 0, point > low, point < high)
    if len(point) <= _MOST_SETTINGS:
        axes = np.eye(len(point))[:, free]
    else:
        axes = _krylov(gradient, curvature, free)
    values, turn = np.linalg.eigh(axes.T @ curvature(axes))
    values, axes = np.maximum(values, 0), axes @ turn
    downhill = -gradient @ axes
    lengths = downhill / (values + _DAMPINGS[:, None])
    steps = lengths @ axes.T
    least = np.argmax(np.abs(steps).max(1) <= longest)
    gain = lengths[least] @ (downhill - values * lengths[least] / 2)
    return np.clip(point + steps[least], low, high), float(gain)


def _krylov(gradient: Array, curvature: Callable[[Array], Array], free: Array) -> Array:
    """Orthonormal columns that span the gradient and its repeated products with the curvature."""
    axes, ahead = np.zeros((len(gradient), 0)), gradient[:, None]
    for _ in range(_DIRECTIONS):
        axes = np.linalg.qr(np.hstack([axes, ahead * free[:, None]]))[0]
        ahead = curvature(axes[:, -1:])
    return axes


class _Block(NamedTuple):
    """Some rows of three matrices, below the diagonal, that give the covariance's derivatives."""

    rows: slice
    by_rate: Array
    """Times −⅓ of an input's squared difference, it is that by the input's log rate."""
    by_fine_rate: Array
    by_share: Array


def evaluate(point: Array, points: Points, exact: bool = False) -> Local:
    """The amplitude is at its best value throughout. Only lower triangles are computed."""
    noise, rate, share = np.exp(point[-3:]).tolist()
    y, precisions = points.readings.y, points.readings.precisions
    scatter, repeats = points.readings.scatter.sum(), points.readings.repeats.sum()
    size, count = len(y), len(y) + repeats
    dtype = np.float64 if exact or noise / precisions.max() < _SINGLE_FROM else np.float32
    z = points.inputs * np.exp(point[:-3])
    covariance, blocks = _covariance(z, rate, share, dtype)
    covariance.flat[:: size + 1] = 1 + share + noise / precisions + 1e-11
    factorise, solve, invert = get_lapack_funcs(("potrf", "potrs", "potri"), (covariance,))
    factor, failed = factorise(covariance.T, overwrite_a=True, clean=False)
    if failed:
        return Local(Tuned(point, np.inf, 1.0), np.zeros(len(point)), np.positive)
    solved = solve(factor, y)[0]
    misfit = y @ solved + scatter / noise + 1e-300
    loss = np.log(factor.diagonal(), dtype=float).sum()
    loss += (count * np.log(misfit) + repeats * np.log(noise)) / 2
    solved *= float(np.sqrt(count / misfit))
    scattered = count * scatter / (noise * misfit)

    z = z.astype(dtype)
    pushes = _pushes(blocks, z, solved)
    pushes[:, -3] = noise / precisions * solved
    pushes[:, -1] += share * solved
    explained = (solved @ pushes).astype(float)
    explained[-3] += scattered
    whitened = get_blas_funcs("trsm", (factor,))(1.0, factor, pushes, trans_a=True).astype(float)

    inverse = invert(factor, overwrite_c=True)[0].T
    traces = _traces(blocks, z, inverse)
    traces[-3] = noise * (inverse.diagonal() @ (1 / precisions)) + repeats
    traces[-1] += share * inverse.trace()
    gradient = (traces - explained) / 2

    prior, prior_gradient, tie = _prior(point, size)
    # The information takes the covariance as linear in each log setting. That overshoots where
    # one rate fades beside the others, and in the fine part's two settings.
    of_rates = tie + np.maximum(gradient[:-3, None], 0)
    of_rest = np.array([[scattered / 2], [2 + 2 * abs(gradient[-2])], [abs(gradient[-1]) / 2]])

    def curvature(columns: Array) -> Array:
        product = whitened.T @ (whitened @ columns)
        product -= np.outer(explained, explained @ columns) / count
        own = np.vstack([_centred(of_rates * _centred(columns[:-3])), of_rest * columns[-3:]])
        return product / 2 + own

    tuned = Tuned(point, float(loss + prior), float(misfit / count))
    return Local(tuned, gradient + prior_gradient, curvature)


def _centred(values: Array) -> Array:
    return values - values.sum(0) / max(len(values), 1)


def _covariance(z: Array, rate: float, share: float, dtype: Any) -> tuple[Array, list[_Block]]:
    near, far = near_side(z, dtype), far_side(z)
    covariance, blocks = np.zeros((len(z), len(z)), dtype), []
    for rows in row_blocks(len(z), _BLOCK_ROWS):
        distance = distances(near[rows], far[:, : rows.stop], dtype)
        smooth, slope = matern_and_slope(distance)
        fine, fine_slope = matern_and_slope(distance * rate)
        fine *= share
        np.add(smooth, fine, out=covariance[rows, : rows.stop])
        fine_slope *= share * rate**2
        slope += fine_slope
        fine_slope *= distance
        fine_slope *= distance
        for matrix in (slope, fine_slope, fine):
            matrix[:, rows] *= _BELOW_DIAGONAL[: len(matrix), : len(matrix)]
        blocks.append(_Block(rows, slope, fine_slope, fine))
    return covariance, blocks


def _pushes(blocks: list[_Block], z: Array, solved: Array) -> Array:
    """Each derivative of the covariance, off its diagonal, times `solved`."""
    width = z.shape[1]
    moments = np.column_stack([z, z**2, np.ones_like(solved)]) * solved[:, None]
    sums, fine = np.zeros_like(moments), np.zeros((3, len(z)), z.dtype)
    for rows, by_rate, by_fine_rate, by_share in blocks:
        for total, matrix, factor in (
            (sums, by_rate, moments),
            (fine[1], by_fine_rate, solved),
            (fine[2], by_share, solved),
        ):
            total[rows] += matrix @ factor[: rows.stop]
            total[: rows.stop] += matrix.T @ factor[rows]
    squares = z**2 * sums[:, -1:] - 2 * z * sums[:, :width] + sums[:, width:-1]
    fine[1] /= -3
    return np.column_stack([squares / -3, fine.T])


def _traces(blocks: list[_Block], z: Array, inverse: Array) -> Array:
    """Of each derivative of the covariance, off its diagonal, times the inverse."""
    traces, touching = np.zeros(z.shape[1] + 3), np.zeros(len(z))
    for rows, by_rate, by_fine_rate, by_share in blocks:
        weight = inverse[rows, : rows.stop].copy()
        traces[-2] -= 2 / 3 * np.vdot(weight, by_fine_rate)
        traces[-1] += 2 * np.vdot(weight, by_share)
        weight *= by_rate
        touching[rows] += weight.sum(1)
        touching[: rows.stop] += weight.sum(0)
        traces[:-3] += 4 / 3 * np.einsum("ij,ij->j", z[rows], weight @ z[: rows.stop])
    traces[:-3] -= 2 / 3 * touching @ z**2
    return traces


def _prior(point: Array, n_points: int) -> tuple[float, Array, float]:
    """Minus the log prior, its gradient, and its curvature by the differences of the rates.

    It ties the length scales together. Where the points are few for so many scales, it also calls
    variation noise unless shown otherwise; elsewhere that would flatten a clear curve.
    """
    rates, (noise, _, share) = point[:-3], np.exp(point[-3:])
    plenty = min(n_points / (_POINTS_PER_SCALE * max(len(rates), 1)), 1.0)
    std = _SCALE_SPREAD * np.sqrt(max(plenty, 0.1))
    spread = _centred(rates) / std
    lacking = np.log((noise + 1) / (noise + plenty**2)) / 2
    loss = spread @ spread / 2 + np.log1p(share / noise) + lacking
    by_share = share / (share + noise)
    by_noise = -by_share + (noise / (noise + 1) - noise / (noise + plenty**2)) / 2
    return loss, np.concatenate([spread / std, [by_noise, 0.0, by_share]]), std**-2
