"""The settings that the data make likely."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, special

from giveortake._core.types import Array
from giveortake._families.series.panel import Panel
from giveortake._families.series.parts import NOISE, PRIOR_STD, SHOCK

# The evidence is that of a sample of cells, in stretches that are taken as independent.
_ONE_STRETCH = 420
_STRETCH = 240
_SAMPLED_CELLS = 1440
_MOST_STRETCHES = 48
# A long series is sampled in runs, so that a stretch sees both neighbours and the whole span.
_RUN = 16
_FURTHEST = 6.0
"""How many prior stds a setting may lie from the usual one."""
_ITERATIONS = 60
_NUDGE = 1e-3
_DRAWS_PER_SETTING = 4
# Beforehand: that a series wanders, that it keeps to a line and seasons, and that it stands still.
_CHANCES = (0.7, 0.1, 0.2)
_NEGLIGIBLE = 1e-4
JITTER = 1e-11
"""The share of the largest variance that is added to each, so that exact data can be factored."""


class Coefficients(NamedTuple):
    """The posterior of the common coefficients."""

    mean: Array
    covariance: Array
    cost: float
    """Minus twice the log evidence, but for the log determinant of the rows' own covariance."""

    @classmethod
    def of(cls, gram: Array, prior: Array) -> Coefficients:
        """From the Gram matrix of whitened columns and values, and the prior's variances."""
        stds = np.sqrt(prior)
        precision = gram[:-1, :-1] * np.outer(stds, stds)
        precision += np.diag(1 + JITTER * np.diag(precision))
        root = linalg.cholesky(precision, lower=True, check_finite=False)
        half = linalg.solve_triangular(root, np.diag(stds), lower=True, check_finite=False)
        explained = half @ gram[:-1, -1]
        cost = gram[-1, -1] - explained @ explained + 2 * np.log(np.diag(root)).sum()
        return cls(half.T @ explained, half.T @ half, float(cost))


def factor(covariance: Array) -> Array:
    """The lower Cholesky factor, from the lower triangle, which is overwritten."""
    diagonal = np.einsum("ii->i", covariance)
    diagonal += JITTER * diagonal.max()
    return linalg.cholesky(covariance, lower=True, check_finite=False)


class _Stretch(NamedTuple):
    kernels: Array
    """The covariance of its cells under each part that has one."""
    table: Array
    cells: Array


@dataclass(frozen=True)
class Evidence:
    """A point is a setting's distance from the usual one, in prior stds of its logarithms."""

    panel: Panel
    stretches: list[_Stretch]
    moving: Array
    """The parts that have a kernel: all but the priors of common coefficients."""

    @classmethod
    def of(cls, panel: Panel, rng: np.random.Generator) -> Evidence:
        parts = panel.parts
        moving = np.flatnonzero(~parts.pooled.any(1))
        processes = [parts.process(alone) for alone in np.eye(len(parts.usual))[moving]]
        stretches = []
        for cells in _sampled(panel, rng):
            at = panel.moments.take(cells)
            kernels = np.array([process.between(at, at) for process in processes])
            kernels[NOISE] = np.diag(1 / panel.cells.weights[cells])
            kernels[SHOCK] = np.eye(len(cells))
            stretches.append(_Stretch(kernels, panel.table[cells], cells))
        return cls(panel, stretches, moving)

    @property
    def n_cells(self) -> int:
        return sum(len(stretch.table) for stretch in self.stretches)

    def setting(self, point: Array) -> Array:
        return self.panel.parts.usual * np.exp(PRIOR_STD * point)

    def cost(self, point: Array) -> float:
        """Minus the log of the evidence times the prior, but for a constant."""
        return self._solve(point)[0]

    def cost_of_values(self, point: Array, slopes: Array) -> float:
        """The same for each cell, in the units of y, which lets two scales of y be compared.

        `slopes` is the derivative of each cell's value by its y.
        """
        cells = np.concatenate([stretch.cells for stretch in self.stretches])
        jumps = self.panel.jumps[self.panel.cells.series]
        return float(self.cost(point) + np.log(jumps / slopes)[cells].sum()) / len(cells)

    def cost_and_slope(self, point: Array) -> tuple[float, Array]:
        setting, panel = self.setting(point), self.panel
        cost, common, roots = self._solve(point)
        residual = np.append(-common.mean, 1.0)
        second_moment = np.outer(residual, residual)
        second_moment[:-1, :-1] += common.covariance
        slope = np.zeros(len(point))
        for stretch, root in zip(self.stretches, roots, strict=True):
            lower = linalg.lapack.dpotri(root, lower=True)[0]
            inverse = lower + np.tril(lower, -1).T
            solved = inverse @ stretch.table
            by_covariance = inverse - solved @ second_moment @ solved.T
            slope[self.moving] += np.tensordot(stretch.kernels, by_covariance, 2)
        squares = np.vdot(second_moment, panel.scatter) / setting[NOISE]
        slope[NOISE] += (panel.cells.repeats - squares) / setting[NOISE]
        prior = panel.parts.prior(setting)
        slope += panel.parts.pooled @ ((1 - np.diag(second_moment)[:-1] / prior) / prior)
        return cost, PRIOR_STD * setting * slope / 2 + point

    def _solve(self, point: Array) -> tuple[float, Coefficients, list[Array]]:
        setting, panel = self.setting(point), self.panel
        gram = panel.scatter / setting[NOISE]
        log_determinant = panel.cells.repeats * np.log(setting[NOISE])
        roots = []
        for stretch in self.stretches:
            root = factor(np.tensordot(setting[self.moving], stretch.kernels, 1))
            white = linalg.solve_triangular(root, stretch.table, lower=True, check_finite=False)
            gram = gram + white.T @ white
            log_determinant += 2 * np.log(np.diag(root)).sum()
            roots.append(root)
        common = Coefficients.of(gram, panel.parts.prior(setting))
        return float(common.cost + log_determinant + point @ point) / 2, common, roots

    def best(self, deadline: float = np.inf, start: Array | None = None) -> Array:
        """A `start` of another size, from rows that had other parts, is passed over."""
        size = len(self.panel.parts.usual)
        start = start if start is not None and len(start) == size else np.zeros(size)
        return self._maximised(start, np.ones(size, dtype=bool), deadline)

    def posterior(self, best: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Points and their shares, with two for what no log-normal prior allows: that nothing
        wanders, and that time does not matter at all."""
        parts = self.panel.parts
        modes, costs = [best], [self.cost(best)]
        for absent in (parts.wandering, parts.timely):
            modes.append(self._maximised(np.where(absent, -_FURTHEST, modes[-1]), ~absent))
            costs.append(self.cost(modes[-1]) - absent.sum() * _FURTHEST**2 / 2)
        chances = special.softmax(np.log(_CHANCES) - np.array(costs))
        points, shares = self._around(best, count, rng)
        points, shares = (
            np.vstack([points, *modes[1:]]),
            np.append(shares * chances[0], chances[1:]),
        )
        kept = shares > _NEGLIGIBLE
        return points[kept], shares[kept] / shares[kept].sum()

    def _maximised(self, start: Array, free: Array, deadline: float = np.inf) -> Array:
        def watch(_: Array) -> None:
            if time.perf_counter() > deadline:
                raise StopIteration

        return optimize.minimize(
            self.cost_and_slope,
            start,
            jac=True,
            bounds=optimize.Bounds(
                np.where(free, -_FURTHEST, start), np.where(free, _FURTHEST, start)
            ),
            callback=watch,
            options={"maxiter": _ITERATIONS, "maxcor": 30, "gtol": 0.1, "ftol": 1e-5},
        ).x

    def _around(self, best: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Up to `count` points from the posterior, and their shares.

        They are drawn from the normal that fits at the mode, and resampled by how it errs.
        """
        size = len(best)
        slope = self.cost_and_slope(best)[1]
        nudged = [self.cost_and_slope(point)[1] for point in best + _NUDGE * np.eye(size)]
        curvature = (np.array(nudged) - slope) / _NUDGE
        precisions, axes = np.linalg.eigh((curvature + curvature.T) / 2)
        normals = rng.standard_normal((count * _DRAWS_PER_SETTING // 2, size))
        normals = np.vstack([normals, -normals])
        points = best + normals / np.sqrt(np.maximum(precisions, 1.0)) @ axes.T
        costs = np.array([self.cost(point) for point in points])
        weights = special.softmax((normals**2).sum(1) / 2 - costs)
        # Capped as in truncated importance sampling, so that no one draw decides.
        weights = np.minimum(weights, 1 / np.sqrt(len(weights)))
        picks = np.searchsorted(weights.cumsum() / weights.sum(), (np.arange(count) + 0.5) / count)
        picked, times = np.unique(picks, return_counts=True)
        return points[picked], times / count


def _sampled(panel: Panel, rng: np.random.Generator) -> list[Array]:
    """The cells of each stretch."""
    slices = panel.cells.slices
    if len(slices) == 1 and len(panel.cells) <= _ONE_STRETCH:
        return [np.arange(len(panel.cells))]
    each = max(_SAMPLED_CELLS // len(slices), _STRETCH)
    stretches: list[Array] = []
    for index in rng.permutation(len(slices)):
        cells = np.arange(slices[index].start, slices[index].stop)
        runs = np.arange(len(cells))[::-1] // _RUN
        kept = np.unique(np.linspace(0, runs[0], each // _RUN).round())
        cells, runs = cells[np.isin(runs, kept)], runs[np.isin(runs, kept)]
        hands = -(-len(cells) // _STRETCH)
        dealt = np.searchsorted(kept, runs) % hands
        stretches += [cells[dealt == hand] for hand in range(hands)]
        if len(stretches) >= _MOST_STRETCHES or sum(map(len, stretches)) >= _SAMPLED_CELLS:
            break
    return stretches
