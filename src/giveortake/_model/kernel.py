"""The covariance function, and the columns that stand for it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from giveortake._core.records import Fields, record
from giveortake._core.threads import row_blocks
from giveortake._core.types import Array
from giveortake._data.scaler import Scaler

# So many values at a time stay in the cache through the dozen passes over them.
_BLOCK_VALUES = 2**15
# Further out the kernel is below rounding error, and its products slow down on their way to zero.
_FARTHEST = {np.dtype(np.float32): 22.0, np.dtype(np.float64): 100.0}
# Added to squared distances in single precision, where it changes no value of the kernel. It hides
# the rounding error of a distance of zero, which would vary with the rows beside it.
_JITTER = 1e-8
_FEW_POINTS = 200
# Points that are explained no closer than this leave the errors of single precision unamplified.
_SINGLE_FROM = 1e-4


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
        return self.towards(a, far_side(b * self.rates), np.float64)

    def towards(self, inputs: Array, points: Array, dtype: Any) -> Array:
        """Between inputs and the `far_side` of some points, worked out to the digits of `dtype`."""
        near = near_side(inputs * self.rates, dtype)
        result = np.empty((len(inputs), points.shape[1]))
        for rows in row_blocks(len(inputs), max(_BLOCK_VALUES // points.shape[1], 8)):
            distance = distances(near[rows], points, dtype)
            values = matern(distance)
            if self.fine_share:
                distance *= float(self.fine_rate)
                fine = matern(distance)
                fine *= float(self.fine_share)
                values += fine
            result[rows] = values
        return result

    def grain(self, points: Array) -> float:
        """The prior variance that these points cannot tell from noise: the fine share that a
        nearest neighbour typically leaves or, among many inputs, all that is white."""
        z = points * self.rates
        apart = distances(near_side(z[:_FEW_POINTS], np.float64), far_side(z), np.float64)
        nearest = np.sort(apart, axis=1)[:, min(1, len(z) - 1)]
        fine = self.fine_share * float(1 - np.median(matern(nearest * self.fine_rate)) ** 2)
        if not 1 < len(points) <= _FEW_POINTS:
            return fine
        return max(fine, float(np.linalg.eigvalsh(self(points, points))[0]))


def near_side(z: Array, dtype: Any) -> Array:
    """Rows whose products with a `far_side` are squared distances."""
    squares = np.einsum("ij,ij->i", z, z)
    if dtype is np.float32:
        squares += _JITTER
    return np.column_stack([z, squares, np.ones(len(z))])


def far_side(z: Array) -> Array:
    return np.vstack([-2 * z.T, np.ones(len(z)), np.einsum("ij,ij->i", z, z)])


def distances(near: Array, far: Array, dtype: Any) -> Array:
    squares = near @ far
    with np.errstate(over="ignore"):
        squares = squares.astype(dtype, copy=False)
    return np.sqrt(np.abs(squares, out=squares), out=squares)


def matern(r: Array) -> Array:
    """(1 + r + r²/3)·exp(−r). It cuts `r` short, in place."""
    np.minimum(r, _FARTHEST[r.dtype], out=r)
    decay = np.negative(r)
    np.exp(decay, out=decay)
    values = r * (1 / 3)
    values += 1
    values *= r
    values += 1
    values *= decay
    return values


def matern_and_slope(r: Array) -> tuple[Array, Array]:
    """k(r), and −3 k′(r)/r."""
    r = np.minimum(r, _FARTHEST[r.dtype])
    decay = np.exp(-r)
    slope = (1 + r) * decay
    r *= r
    r *= decay
    r *= 1 / 3
    r += slope
    return r, slope


def _without_copies(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if name != "copies"}


@record("kernel basis", _without_copies)
@dataclass(frozen=True)
class KernelBasis:
    """Columns whose inner products give the kernel, as far as the inducing points span it."""

    scaler: Scaler
    kernel: Kernel
    points: Array
    whitening: Array
    single: bool = False
    """Whether single precision is enough for the kernel's values."""

    @classmethod
    def fit(
        cls, scaler: Scaler, kernel: Kernel, inputs: Array, size: int, tolerance: float
    ) -> KernelBasis:
        """On at most `size` of these inputs, and no more once each is explained to `tolerance`."""
        # Pivoting takes next the point that those before it explain least, and drops near copies.
        candidates = inputs[: 2 * size].astype(np.float32)
        single = tolerance > _SINGLE_FROM
        dtype = np.float32 if single else np.float64
        covariance = kernel.towards(candidates, far_side(candidates * kernel.rates), dtype)
        np.fill_diagonal(covariance, 1 + kernel.fine_share)
        factorise = lapack.spstrf if single else lapack.dpstrf
        factor, order, rank, _ = factorise(covariance.T, tol=tolerance, overwrite_a=True)
        size = min(size, rank)
        whitening = np.triu(lapack.dtrtri(factor[:size, :size])[0])
        return cls(scaler, kernel, candidates[order[:size] - 1], whitening, single)

    @cached_property
    def _far_side(self) -> Array:
        return far_side(self.points * self.kernel.rates)

    def raw(self, inputs: Array) -> Array:
        dtype = np.float32 if self.single else np.float64
        return self.kernel.towards(inputs, self._far_side, dtype)

    def prior(self, raw: Array) -> float:
        return 1 + self.kernel.fine_share

    def gaps(self, raw: Array) -> Array:
        """The share of each row's prior variance that its nearest point leaves."""
        return 1 - (raw.max(1) / self.prior(raw)) ** 2

    def rounded(self) -> list[KernelBasis]:
        """The same in fewer digits, boldest first."""
        short = replace(self, whitening=self.whitening.astype(np.float32))
        return [replace(short, single=True), short]
