"""One decomposition of a summary, from which every pair of precisions is priced.

With ratio λ = prior_precision / noise_precision, the posterior along the i-th singular vector
has mean sᵢuᵢ/(sᵢ² + λ) and variance 1/(noise_precision · (sᵢ² + λ)).
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import optimize

from giveortake._core.types import Array
from giveortake._inference.summary import Summary

EPSILON = float(np.finfo(float).eps)
# A smaller share of the largest eigenvalue of cross-products is rounding error.
_ROUNDING = 1e-12


class NotEnoughRows(ValueError):
    """The rows do not determine the model that was asked for."""


class Precisions(NamedTuple):
    """Settled values, each an array over the points of a grid."""

    ratio: Array
    noise_variance: Array
    df: Array
    """Degrees of freedom of the noise estimate; infinite where the noise was given."""


@dataclass(frozen=True)
class Spectrum:
    offset: Array
    """The design is [1, Φ − offset]."""
    axes: Array
    """Shape (1 + columns, k): the singular vectors, as weights of that design."""
    values: Array
    """The k singular values; exactly zero where the rows say nothing."""
    projections: Array
    """y along each singular vector."""
    leftover: float
    """The sum of squares that no weights can explain."""
    level: float
    level_variance: float
    """A free intercept's mean, and its variance over the noise's; else both zero."""
    count: float
    """Rows, less one for a free intercept."""
    constant: float
    """The part of the log evidence that no precision changes."""
    least_variance: float
    """The rounding error of y, below which no noise is claimed."""
    reach: Array
    """Each weight's prior std at a precision of one; zero for those that the axes leave out."""

    def misfit(self, ratio: Array) -> Array:
        """The squared residuals plus the prior's penalty."""
        misfit = self.leftover + ratio * (self.gains(ratio) @ self.projections**2)
        return np.maximum(misfit, self.least_variance * max(self.count, 1))

    def gains(self, ratio: Array) -> Array:
        """Posterior variances along the axes, over the noise variance."""
        return 1 / (self.values**2 + ratio[..., None])

    def directions(self) -> Array:
        """The axes as orthonormal vectors, with each weight measured by its reach."""
        return self.axes / np.where(self.reach > 0, self.reach, 1.0)[:, None]

    def shrinkage(self, ratio: Array) -> Array:
        return self.values**2 * self.gains(ratio)

    def coordinates(self, ratio: Array) -> Array:
        """Posterior means along the axes."""
        return self.values * self.projections * self.gains(ratio)

    def for_target(self, design: Array, y: Array, weights: Array) -> Spectrum:
        """The same columns with another y, and a free intercept. It squares their condition."""
        level = weights @ y / weights.sum()
        pulls = weights * (y - level)
        projections = pulls @ design @ self.axes[1:] / self.values
        leftover = max(pulls @ (y - level) - projections @ projections, 0.0)
        return replace(self, level=level, projections=projections, leftover=leftover)

    def log_evidence(self, ratio: Array, noise_variance: Array) -> Array:
        with np.errstate(divide="ignore"):  # the flat prior has no evidence
            volume = np.log1p(self.values**2 / ratio[..., None]).sum(-1)
        fit = self.count * np.log(2 * np.pi * noise_variance) + self.misfit(ratio) / noise_variance
        return self.constant - 0.5 * (volume + fit)

    def settle(self, prior_precision: Array, noise_precision: Array) -> Precisions:
        """Fill in each NaN with the value of highest evidence."""
        ratio = np.where(prior_precision == 0, 0.0, prior_precision / noise_precision)
        for at in np.flatnonzero(np.isnan(ratio)):
            ratio[at] = self._best_ratio(prior_precision[at], noise_precision[at])
        variance, df = 1 / noise_precision, np.full(len(ratio), np.inf)
        if (learnt := np.isnan(noise_precision)).any():
            variance[learnt], df[learnt] = self._noise(ratio[learnt], prior_precision[learnt])
        return Precisions(ratio, variance, df)

    def _noise(self, ratio: Array, prior_precision: Array) -> tuple[Array, Array]:
        spare = self.count - self.shrinkage(ratio).sum(-1)
        flat = ratio == 0
        spare[flat] = self.count - len(self.values)
        if self.count <= 0 or np.any(spare[flat] <= 0):
            rows = self.count + (self.level_variance > 0)
            raise NotEnoughRows(
                f"Too few rows to learn the noise (n_samples = {rows:g}). Give more rows, "
                "noise_precision or y_std. Weights count as rows, so they should not sum to 1."
            )
        variance = self.misfit(ratio) / np.where(flat, spare, self.count)
        given = prior_precision > 0
        variance[given] = ratio[given] / prior_precision[given]
        # The fit uses up degrees of freedom, as in least squares. With no rows to spare, noise
        # and prior share one scale, which all the rows inform.
        df = np.maximum(spare, min(self.count, 3)) if self.has_spare_rows() else self.count
        return variance, np.where(flat, spare, df)

    def has_spare_rows(self) -> bool:
        return bool(np.count_nonzero(self.values) < self.count)

    def _best_ratio(self, prior_precision: float, noise_precision: float) -> float:
        squares = self.values[self.values > 0] ** 2
        if not np.isnan(prior_precision):
            total = self.leftover + self.projections @ self.projections + self.least_variance
            low, high = prior_precision * np.array([self.least_variance, 10 * total])
        elif len(squares):
            # Unbounded, a weak signal drives the prior to a spike and every error bar to zero,
            # and a wide design drives the noise to zero.
            high = squares.max()
            low = high * EPSILON**2 if self.has_spare_rows() else squares.min() / 100
        else:
            return 1.0

        def variance(ratio: Array) -> Array:
            if not np.isnan(prior_precision):
                return ratio / prior_precision
            if not np.isnan(noise_precision):
                return np.asarray(1 / noise_precision)
            return self.misfit(ratio) / max(self.count, EPSILON)

        def slope(log_ratio: float) -> float:
            """Twice the derivative of the log evidence."""
            ratio = np.exp(np.asarray(log_ratio))
            used, penalty = (
                self.shrinkage(ratio).sum(),
                ratio * (self.coordinates(ratio) ** 2).sum(),
            )
            if np.isnan(prior_precision):
                return used - penalty / variance(ratio)
            return used - self.count + (self.misfit(ratio) - penalty) / variance(ratio)

        grid = np.linspace(np.log(low), np.log(high), 160)
        best = int(np.argmax(self.log_evidence(np.exp(grid), variance(np.exp(grid)))))
        left, right = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
        if slope(left) > 0 > slope(right):
            return float(np.exp(optimize.brentq(slope, left, right, xtol=1e-13)))
        return float(np.exp(grid[best]))


def decompose_roughly(design: Array, y: Array, weights: Array) -> Spectrum:
    """With a free intercept, from cross-products: half the digits, in a fraction of the time.
    Only the directions that the rows span have an axis."""
    mass = weights.sum()
    offset, seen = weights @ design / mass, np.flatnonzero(weights)
    columns = (design[seen] - offset) * np.sqrt(weights[seen, None])
    wide = columns.shape[1] > len(columns)
    squares, vectors = np.linalg.eigh(columns @ columns.T if wide else columns.T @ columns)
    kept = np.flatnonzero(squares > _ROUNDING * squares.max(initial=0.0))[::-1]
    values, vectors = np.sqrt(squares[kept]), vectors[:, kept]
    axes = np.vstack([np.zeros(len(kept)), columns.T @ vectors / values if wide else vectors])
    reach = np.append(0.0, np.ones(len(offset)))
    count = max(mass - 1, 1.0)
    bare = Spectrum(offset, axes, values, values, 0.0, 0.0, 1 / mass, count, 0.0, 1e-30, reach)
    return bare.for_target(design, y, weights)


def decompose(
    summary: Summary,
    intercept: str = "free",
    standardize: bool = False,
    used: Array | None = None,
    stretch: Array | None = None,
) -> Spectrum:
    """Decompose the columns. Given `used`, the others and any constant ones get weight zero.

    `stretch` widens each weight's prior by a factor. With it, there are no more axes than rows.
    """
    width, free = len(summary.mean) - 1, intercept == "free"
    centred = free or (intercept == "shrunk" and standardize)
    offset = summary.mean[:-1] if centred else np.zeros(width)
    matrix = np.zeros((len(summary.factor) + (not free), width + 2))  # for 1, Φ − offset and y
    matrix[: len(summary.factor), 1:] = summary.factor
    if not free:
        matrix[-1, 0], matrix[-1, 1:] = 1.0, summary.mean
        matrix[-1, 1:-1] -= offset
        matrix[-1] *= math.sqrt(summary.mass)
    spread = np.sqrt(np.einsum("ij,ij->j", matrix, matrix) / summary.mass)
    if not np.isfinite(spread).all():
        raise ValueError("The values overflow. Rescale the inputs or lower the degree.")
    wanted = np.full(width + 1, intercept == "shrunk")
    wanted[1:] = True if used is None else used & (spread[1:-1] > 4 * EPSILON * np.abs(offset))
    (kept,) = wanted.nonzero()
    scale = spread[kept] if standardize else np.ones(len(kept))
    reach = np.zeros(width + 1)
    reach[kept] = 1 / scale if stretch is None else stretch[kept] / scale

    y = matrix[:, -1]
    complete = stretch is None and len(kept) > len(matrix)
    left, singular, right = np.linalg.svd(matrix[:, kept] * reach[kept], complete)
    # Standardised columns carry the rounding error of their distance from zero.
    rounding = np.max(np.abs(np.append(0.0, offset))[kept] / scale, initial=0) if standardize else 0
    floor = singular.max(initial=0) * EPSILON * ((16 + rounding) if standardize else 1)
    rank = np.count_nonzero(singular > floor * math.sqrt(len(kept)))
    values, projections = np.zeros((2, len(right)))
    values[:rank], projections[:rank] = singular[:rank], y @ left[:, :rank]
    residual = y - left[:, :rank] @ projections[:rank]
    axes = np.zeros((width + 1, len(right)))
    axes[kept] = right.T * reach[kept, None]
    size = max(abs(summary.mean[-1]), spread[-1]) or 1.0
    return Spectrum(
        offset=offset,
        axes=axes,
        values=values,
        projections=projections,
        leftover=residual @ residual,
        level=summary.mean[-1] * free,
        level_variance=free / summary.mass,
        count=summary.count - free,
        constant=0.5 * (summary.log_precisions - free * math.log(summary.mass)),
        least_variance=(EPSILON * size) ** 2 * summary.mass / summary.count,
        reach=reach,
    )
