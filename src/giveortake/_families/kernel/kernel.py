"""The covariance function, and the search for its settings by evidence."""

from __future__ import annotations

import time
from dataclasses import dataclass

import numpy as np
from scipy import optimize
from scipy.linalg import lapack

from giveortake._core.records import record
from giveortake._core.threads import row_blocks
from giveortake._core.types import Array
from giveortake._data.scaler import moments, snapped

_START_ROWS = 250
_SCALE_SPREAD = 1.0
"""The prior std of the log length scales about their mean."""


@record("kernel")
@dataclass(frozen=True)
class Kernel:
    """Matérn 5/2 with a length scale for each input, plus a share of the same at shorter range,
    which lets near copies of a row inform it without roughening the whole fit."""

    rates: Array
    """√5 over each length scale."""
    fine_rate: float
    fine_share: float

    def __call__(self, a: Array, b: Array) -> Array:
        result = np.empty((len(a), len(b)))
        a, b = a * self.rates, b * self.rates
        for rows in row_blocks(len(a), max(2**15 // len(b), 8)):
            distance = distances(a[rows], b)
            result[rows] = _matern(distance)[0]
            if self.fine_share:
                result[rows] += self.fine_share * _matern(distance * self.fine_rate)[0]
        return result

    def grain(self, points: Array) -> float:
        """The fine share that a point's nearest neighbour typically leaves unexplained."""
        z = points * self.rates
        nearest = np.sort(distances(z[:200], z), axis=1)[:, min(1, len(z) - 1)]
        return self.fine_share * float(1 - np.median(_matern(nearest * self.fine_rate)[0]) ** 2)


def distances(a: Array, b: Array) -> Array:
    squares = a @ (-2 * b.T)
    squares += np.einsum("ij,ij->i", a, a)[:, None]
    squares += np.einsum("ij,ij->i", b, b)
    return np.sqrt(np.abs(squares, out=squares), out=squares)


def _matern(r: Array) -> tuple[Array, Array]:
    """k(r), and −3 k′(r)/r."""
    r = np.minimum(r, 100.0)  # further out, exp slows down on its way to zero
    decay = np.exp(-r)
    slope = (1 + r) * decay
    r *= r
    r *= decay
    r *= 1 / 3
    r += slope
    return r, slope


@dataclass(frozen=True)
class Sites:
    """The distinct inputs, each with its rows' count, mean target and scatter about that mean."""

    inputs: Array
    y: Array
    counts: Array
    scatter: Array

    @classmethod
    def of(cls, inputs: Array, y: Array, weights: Array) -> Sites:
        """In a fixed shuffled order, so that the first few are a fair sample."""
        mean, std = moments(y, weights)
        y = snapped((y - mean) / (std or 1.0))
        distinct, site = np.unique(snapped(inputs), axis=0, return_inverse=True)
        counts = np.bincount(site := site.ravel(), weights)
        means = np.bincount(site, weights * y) / counts
        scatter = np.bincount(site, weights * (y - means[site]) ** 2)
        if scatter.sum() < 1e-20 and len(y) == len(distinct):  # weights are no fresh measurements
            counts = np.ones_like(counts)
        order = np.random.default_rng(0).permutation(len(distinct))
        return cls(distinct[order], means[order], counts[order], scatter[order])

    def first(self, size: int) -> Sites:
        return Sites(self.inputs[:size], self.y[:size], self.counts[:size], self.scatter[:size])


def learn_kernel(versions: list[Sites], deadline: float = np.inf) -> tuple[int, Kernel]:
    """Maximise the evidence: on a few sites to get near and to choose among versions of the
    inputs, then on all sites of the chosen one. Returns that version's index too."""
    width = versions[0].inputs.shape[1]
    if not width or not versions[0].y.any():
        return 0, Kernel(np.ones(width), 1.0, 0.0)
    # The logs of: each rate, the noise over the amplitude, the fine rate, the fine share.
    point = np.log([*[1 / np.sqrt(width)] * width, 0.05, 10.0, 0.01])
    bounds = np.log([*[(1e-4, 300.0)] * width, (1e-9, 1e3), (3.0, 300.0), (1e-12, 3.0)])

    def stop_if_late(_: Array) -> None:
        if time.perf_counter() > deadline:
            raise StopIteration

    def descend(sites: Sites, point: Array) -> optimize.OptimizeResult:
        return optimize.minimize(
            _objective,
            point,
            args=(sites,),
            jac=True,
            method="L-BFGS-B",
            bounds=bounds,
            callback=stop_if_late,
            options={"maxfun": 60, "ftol": 1e-5, "gtol": 2e-4, "maxcor": 30},
        )

    size = len(versions[0].y)
    first = _START_ROWS if size > 1.5 * _START_ROWS else size
    trials = [descend(sites.first(first), point) for sites in versions]
    chosen = int(np.argmin([trial.fun for trial in trials]))
    point = trials[chosen].x
    if first < size:
        point[-1] = max(point[-1], point[-3] - 1)  # more sites may show detail that these hid
        point = descend(versions[chosen], point).x
    noise, rate, share = np.exp(point[-3:])
    return chosen, Kernel(np.exp(point[:-3]), rate, share if share > noise / 20 else 0.0)


def _objective(point: Array, sites: Sites) -> tuple[float, Array]:
    """Minus the log of evidence times prior, per site, and its gradient.

    The amplitude is at its best value throughout. Only the lower triangle is computed.
    """
    z, (noise, rate, share) = sites.inputs * np.exp(point[:-3]), np.exp(point[-3:])
    size, count, scatter = len(z), max(sites.counts.sum(), len(z)), sites.scatter.sum()
    covariance, kept = np.zeros((size, size)), []
    for rows in row_blocks(size, 48):
        distance = distances(z[rows], z[: rows.stop])
        (smooth, slope), (fine, fine_slope) = _matern(distance), _matern(distance * rate)
        covariance[rows, : rows.stop] = smooth + share * fine
        fine_slope *= share * rate**2
        kept.append((rows, slope + fine_slope, fine, fine_slope * distance**2))
    covariance.flat[:: size + 1] = 1 + share + noise / sites.counts + 1e-11
    factor, failed = lapack.dpotrf(covariance.T, overwrite_a=True, clean=False)
    if failed:
        return 1e6, np.zeros(len(point))
    solved = lapack.dpotrs(factor, sites.y)[0]
    misfit = sites.y @ solved + scatter / noise + 1e-300
    repeats = count - size
    value = np.log(factor.diagonal()).sum() + (count * np.log(misfit) + repeats * np.log(noise)) / 2
    inverse = lapack.dpotri(factor, overwrite_c=True)[0].T
    solved *= np.sqrt(count / misfit)

    gradient, diagonal = np.zeros(len(point)), inverse.diagonal() - solved**2
    for rows, slope, fine, fine_change in kept:
        weight = inverse[rows, : rows.stop] - np.outer(solved[rows], solved[: rows.stop])
        weight[:, rows] *= np.tri(len(weight), k=-1)
        gradient[-2] -= np.vdot(weight, fine_change) / 3
        gradient[-1] += share * np.vdot(weight, fine)
        weight *= slope
        here, there = z[rows], z[: rows.stop]
        squares = weight.sum(1) @ here**2 + weight.sum(0) @ there**2
        gradient[:-3] -= (squares - 2 * np.einsum("ij,ij->j", here, weight @ there)) / 3
    gradient[-3] = noise * (diagonal @ (1 / sites.counts)) + repeats
    gradient[-3] = (gradient[-3] - count * scatter / (noise * misfit)) / 2
    gradient[-1] += share * diagonal.sum() / 2

    # The prior ties the length scales together, and calls variation noise unless shown otherwise.
    spread = (point[:-3] - point[:-3].mean()) / _SCALE_SPREAD
    value += spread @ spread / 2 + np.log1p(share / noise)
    gradient[:-3] += spread / _SCALE_SPREAD
    gradient[[-3, -1]] += np.array([-1, 1]) * share / (share + noise)
    return value / size, gradient / size
