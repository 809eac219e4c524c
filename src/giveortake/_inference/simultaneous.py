"""Intervals that hold all together, and p-values to match: by the largest of several Student-t's.

Dunnett's and Tukey's tests are special cases. A multivariate t is a direction times a length. The
directions are sampled evenly, and the length is integrated exactly.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from giveortake._core.types import Array

# Against Tukey's tables, for 3 to 100 levels, a critical value is then off by under 0.3%.
_DIRECTIONS, _BINS = 2**14, 400
_BLOCK_VALUES = 2**21
# Each leaves under a tenth of the error before it.
_ROUNDS = 5


@dataclass(frozen=True)
class Largest:
    """Histograms, over the directions, of how far a direction lies along a quantity."""

    rank: int
    of_largest: Array
    of_each: Array

    @classmethod
    def of(cls, loadings: Array) -> Largest:
        """`loadings` has a row for each quantity, and few columns."""
        from scipy.stats import qmc

        rank = loadings.shape[1]
        units = loadings / np.linalg.norm(loadings, axis=1, keepdims=True)
        directions = special.ndtri(qmc.Sobol(rank, seed=0).random(_DIRECTIONS) + 2.0**-32)
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        of_largest, of_each = np.zeros((2, _BINS))
        for some in np.array_split(directions, 1 + _DIRECTIONS * len(units) // _BLOCK_VALUES):
            bins = np.minimum((np.abs(some @ units.T) * _BINS).astype(np.intp), _BINS - 1)
            of_largest += np.bincount(bins.max(1), minlength=_BINS)
            of_each += np.bincount(bins.ravel(), minlength=_BINS) / len(units)
        return cls(rank, of_largest, of_each)

    def p_values(self, scores: Array, df: Array) -> Array:
        """The chance that any quantity lies so many standard errors from its truth."""
        return np.minimum(2 * special.stdtr(df, -scores) * self._as_many_as(scores, df), 1.0)

    def critical(self, coverage: float, df: Array) -> Array:
        """In standard errors."""
        distinct, which = np.unique(df.astype(np.float32), return_inverse=True)
        distinct, n_tests = distinct.astype(float), np.ones(len(distinct))
        for _ in range(_ROUNDS):
            scores = -special.stdtrit(distinct, (1 - coverage) / 2 / n_tests)
            n_tests = self._as_many_as(scores, distinct)
        return -special.stdtrit(df, (1 - coverage) / 2 / n_tests[which])

    def _as_many_as(self, scores: Array, df: Array) -> Array:
        """How many times likelier any is to pass a score than one is. The luck of the directions
        cancels in this ratio, so that it also serves far out in the tail."""
        used = np.flatnonzero(self.of_each)
        squares = (scores[:, None] * _BINS / (used + 0.5)) ** 2
        beyond = special.fdtrc(self.rank, np.minimum(df, 1e7)[:, None], squares / self.rank)
        beyond[:, -1] += 1e-290  # where all underflow, the last bin stands for them
        return np.maximum(beyond @ self.of_largest[used] / (beyond @ self.of_each[used]), 1.0)
