"""The posterior of the weights when each row has a precision of its own.

A design's first column is ones, with a flat prior. Every other weight has the prior variance
`amplitude`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from giveortake._core.types import Array

# What rounding leaves of a row's own precision, where the fit follows the row exactly.
_LEAST_KEPT = 1e-12


class Sums(NamedTuple):
    """All that the posterior needs of some rows. Those of two sets of rows add up."""

    gram: Array
    cross: Array
    constant: float
    """The log likelihood of weights that are all zero."""

    @classmethod
    def of(cls, design: Array, y: Array, precisions: Array) -> Sums:
        scaled = design * np.sqrt(precisions)[:, None]
        volume = np.log(precisions[precisions > 0] / (2 * np.pi)).sum()
        return cls(scaled.T @ scaled, (precisions * y) @ design, (volume - precisions @ y**2) / 2)

    def plus(self, other: Sums) -> Sums:
        gram, cross = self.gram + other.gram, self.cross + other.cross
        return Sums(gram, cross, self.constant + other.constant)


@dataclass(frozen=True)
class Weights:
    mean: Array
    factor: Array
    root: Array
    """Upper triangles: the precision is `factor.T @ factor` and the covariance `root @ root.T`.
    Their leading blocks are those of a model with only the leading columns."""
    amplitude: float
    log_evidence: float

    @classmethod
    def solve(cls, sums: Sums, amplitude: float) -> Weights:
        width = len(sums.cross)
        ridge = np.append(0.0, np.full(width - 1, 1 / amplitude))
        factor, failed = lapack.dpotrf((sums.gram + np.diag(ridge)).T, overwrite_a=True)
        if failed:  # the prior was lost in the rounding of the sums
            return cls.solve(sums, amplitude / 10)
        root = lapack.dtrtri(factor)[0]
        along = sums.cross @ root
        volume = np.log(factor.diagonal()).sum() + (width - 1) * np.log(amplitude) / 2
        evidence = sums.constant + along @ along / 2 - volume + np.log(2 * np.pi) / 2
        return cls(root @ along, factor, root, amplitude, float(evidence))

    def loadings(self, design: Array) -> Array:
        """Each row's error of the curve, as weights of independent standard draws."""
        return blas.dtrmm(1.0, self.root, design.T, trans_a=True).T

    @property
    def determined(self) -> float:
        """How many of the weights the rows determine, rather than the prior."""
        variances = np.einsum("ij,ij->i", self.root, self.root)[1:]
        return max(float(np.sum(1 - variances / self.amplitude)), 0.0)


class Curve(NamedTuple):
    """The mean and the variance of the curve at some rows."""

    mean: Array
    variance: Array


def without_row(fitted: Array, loadings: Array, y: Array, precisions: Array) -> Curve:
    """The curve at each row, had the fit not seen that row."""
    variance = np.einsum("ij,ij->i", loadings, loadings)
    kept = np.maximum(1 - precisions * variance, _LEAST_KEPT)
    return Curve(fitted - (y - fitted) * (1 - kept) / kept, variance / kept)


def without_unit(
    fitted: Array, loadings: Array, y: Array, precisions: Array, units: Array
) -> Curve:
    """The curve at each row, had the fit seen no row of its unit."""
    mean, variance = without_row(fitted, loadings, y, precisions)
    order = np.argsort(units, stable=True)
    sizes = np.bincount(units)[units[order]]
    for size in np.unique(sizes[sizes > 1]):
        rows = order[sizes == size].reshape(-1, size)
        along = loadings[rows]
        if size < loadings.shape[1]:  # a unit's rows span no more directions than this
            along = np.asarray(np.linalg.qr(along.mT, mode="r")).mT
        weighted = along * precisions[rows, None]
        kept = (1 + _LEAST_KEPT) * np.eye(along.shape[2]) - weighted.mT @ along
        reach = np.linalg.solve(kept, along.mT).mT
        pull = np.einsum("urk,ur->uk", weighted, (y - fitted)[rows])
        mean[rows] = fitted[rows] - np.einsum("urk,uk->ur", reach, pull)
        variance[rows] = np.abs(np.einsum("urk,urk->ur", reach, along))
    return Curve(mean, variance)
