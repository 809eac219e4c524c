"""The search for the kernel's settings, by the evidence."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.linalg import get_lapack_funcs

from giveortake._core.threads import row_blocks
from giveortake._core.types import Array
from giveortake._data.scaler import snapped
from giveortake._families.kernel.kernel import (
    Kernel,
    distances,
    far_side,
    matern_and_slope,
    near_side,
)

# The prior std of the log length scales about their mean. With fewer sites than this for each, so
# many free scales would explain the noise, and they are tied closer.
_SCALE_SPREAD, _SITES_PER_SCALE = 1.0, 4
# With more noise than this, over the amplitude, single precision gives the evidence to 0.01.
_SINGLE_FROM = 2e-3
# The search ends once this many steps together have gained less than this much log evidence.
_PATIENCE, _LEAST_GAIN = 3, 0.1
_BLOCK_ROWS = 96
_BELOW_DIAGONAL = np.tri(_BLOCK_ROWS, k=-1, dtype=np.float32)


class Readings(NamedTuple):
    """Normal observations, one for each row."""

    y: Array
    precisions: Array
    """Relative to a usual row's."""
    scatter: Array
    repeats: Array
    """What else a row says of the noise: a sum of squares, and its degrees of freedom."""


@dataclass(frozen=True)
class Sites:
    """The distinct inputs, each with the mean of its rows and their scatter about it.

    The evidence splits in two: only the means judge the curve, and the scatter fixes the noise.
    """

    inputs: Array
    readings: Readings

    @classmethod
    def of(cls, inputs: Array, site: Array, rows: Readings) -> Sites:
        """`site` is each row's place among `inputs`."""
        y, weights = snapped(rows.y), np.exp(snapped(np.log(rows.precisions)))
        precisions = np.bincount(site, weights)
        means = np.bincount(site, weights * y) / precisions
        scatter = np.bincount(site, weights * (y - means[site]) ** 2 + rows.scatter)
        repeats = np.bincount(site, 1 + snapped(rows.repeats)) - 1
        scatter = scatter.astype(np.float32).astype(float)  # as `snapped`, but relative
        return cls(snapped(inputs), Readings(means, precisions, scatter, repeats))

    def first(self, size: int) -> Sites:
        return Sites(self.inputs[:size], Readings(*(part[:size] for part in self.readings)))


class Tuned(NamedTuple):
    point: Array
    """The logs of: each rate, the noise over the amplitude, the fine rate, the fine share."""
    loss: float = np.inf
    amplitude: float = 0.0

    @classmethod
    def guess(cls, width: int) -> Tuned:
        return cls(np.log([*[1 / np.sqrt(max(width, 1))] * width, 0.05, 10.0, 0.01]))

    @property
    def ratio(self) -> float:
        return float(np.exp(self.point[-3]))

    @property
    def kernel(self) -> Kernel:
        noise, rate, share = np.exp(self.point[-3:]).tolist()
        return Kernel(np.exp(self.point[:-3]), rate, share if share > noise / 20 else 0.0)

    def reopened(self) -> Tuned:
        """With room for detail that fewer sites may have hidden."""
        return Tuned(np.append(self.point[:-1], max(self.point[-1], self.point[-3] - 1)))


def tune(sites: Sites, start: Tuned, n_trials: int, deadline: float = np.inf) -> Tuned:
    """The settings of highest evidence that about so many trials find."""
    size, width = sites.inputs.shape
    if not np.any(sites.readings.y) and not np.any(sites.readings.scatter):
        return Tuned(start.point, 0.0, 0.0)
    bounds = np.log([*[(1e-4, 300.0)] * width, (1e-9, 1e3), (3.0, 300.0), (1e-12, 3.0)])
    trials: list[Tuned] = []
    steps: list[float] = []

    def objective(point: Array) -> tuple[float, Array]:
        loss, gradient, amplitude = evaluate(point, sites)
        trials.append(Tuned(point.copy(), loss, amplitude))
        return loss / size, gradient / size

    def stop_if_done(_: Array) -> None:
        steps.append(trials[-1].loss)
        stalled = len(steps) > _PATIENCE and steps[-1 - _PATIENCE] - steps[-1] < _LEAST_GAIN
        if stalled or time.perf_counter() > deadline:
            raise StopIteration

    optimize.minimize(
        objective,
        start.point,
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        callback=stop_if_done,
        options={"maxfun": n_trials, "ftol": 1e-6, "gtol": 2e-4, "maxcor": 30, "maxls": 6},
    )
    return min(trials, key=lambda trial: trial.loss)


def evaluate(point: Array, sites: Sites, exact: bool = False) -> tuple[float, Array, float]:
    """Minus the log of evidence times prior, its gradient, and the amplitude.

    The amplitude is at its best value throughout. Only the lower triangle is computed.
    """
    noise, rate, share = np.exp(point[-3:]).tolist()
    y, precisions = sites.readings.y, sites.readings.precisions
    scatter, repeats = sites.readings.scatter.sum(), sites.readings.repeats.sum()
    size, count = len(y), len(y) + repeats
    dtype = np.float64 if exact or noise / precisions.max() < _SINGLE_FROM else np.float32
    z = sites.inputs * np.exp(point[:-3])
    near, far = near_side(z, dtype), far_side(z)
    covariance, kept = np.zeros((size, size), dtype), []
    for rows in row_blocks(size, _BLOCK_ROWS):
        distance = distances(near[rows], far[:, : rows.stop], dtype)
        smooth, slope = matern_and_slope(distance)
        fine, fine_slope = matern_and_slope(distance * rate)
        covariance[rows, : rows.stop] = smooth + share * fine
        fine_slope *= share * rate**2
        slope += fine_slope
        fine_slope *= distance
        fine_slope *= distance
        kept.append((rows, slope, fine, fine_slope))
    covariance.flat[:: size + 1] = 1 + share + noise / precisions + 1e-11
    factorise, solve, invert = get_lapack_funcs(("potrf", "potrs", "potri"), (covariance,))
    factor, failed = factorise(covariance.T, overwrite_a=True, clean=False)
    if failed:
        return 1e6 * size, np.zeros(len(point)), 1.0
    solved = solve(factor, y)[0]
    misfit = y @ solved + scatter / noise + 1e-300
    loss = np.log(factor.diagonal(), dtype=float).sum()
    loss += (count * np.log(misfit) + repeats * np.log(noise)) / 2
    inverse = invert(factor, overwrite_c=True)[0].T
    solved *= float(np.sqrt(count / misfit))

    gradient, diagonal = np.zeros(len(point)), inverse.diagonal() - solved**2
    z, touching = z.astype(dtype), np.zeros(size)
    for rows, slope, fine, fine_change in kept:
        weight = inverse[rows, : rows.stop] - solved[rows, None] * solved[: rows.stop]
        weight[:, rows] *= _BELOW_DIAGONAL[: len(weight), : len(weight)]
        gradient[-2] -= np.vdot(weight, fine_change) / 3
        gradient[-1] += share * np.vdot(weight, fine)
        weight *= slope
        touching[rows] += weight.sum(1)
        touching[: rows.stop] += weight.sum(0)
        gradient[:-3] += 2 / 3 * np.einsum("ij,ij->j", z[rows], weight @ z[: rows.stop])
    gradient[:-3] -= touching @ z**2 / 3
    gradient[-3] = noise * (diagonal @ (1 / precisions)) + repeats
    gradient[-3] = (gradient[-3] - count * scatter / (noise * misfit)) / 2
    gradient[-1] += share * diagonal.sum() / 2

    prior, prior_gradient = _prior(point, size)
    return float(loss + prior), gradient + prior_gradient, float(misfit / count)


def _prior(point: Array, n_sites: int) -> tuple[float, Array]:
    """Minus the log prior, and its gradient.

    It ties the length scales together, and calls variation noise unless shown otherwise.
    """
    rates, (noise, _, share) = point[:-3], np.exp(point[-3:])
    width = max(len(rates), 1)
    std = _SCALE_SPREAD * np.sqrt(np.clip(n_sites / (_SITES_PER_SCALE * width), 0.1, 1.0))
    spread = (rates - rates.sum() / width) / std
    loss = spread @ spread / 2 + np.log1p(share / noise) + np.log1p(1 / noise) / 2
    by_share = share / (share + noise)
    by_noise = -by_share - 0.5 / (1 + noise)
    return loss, np.concatenate([spread / std, [by_noise, 0.0, by_share]])
