"""Quantities whose errors are jointly Student-t: their intervals, and tests of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from giveortake._core.types import Array
from giveortake._inference.posterior import Posterior, Recession, degrees_of_freedom

# Of the largest singular value. A smaller one is rounding, and tests nothing.
_ROUNDING = 1e-12


class Test(NamedTuple):
    """Wald's, as an F."""

    df: float
    error_df: float
    f: float
    p_value: float


@dataclass(frozen=True)
class Estimates:
    mean: Array
    root: Array
    """Of their scale matrix, with a row for each."""
    df: Array
    """Of each by itself."""
    slopes: Array | None = None
    """As `Posterior` has them."""
    recession: Recession | None = None

    @classmethod
    def of(cls, posterior: Posterior, turn: Callable[[Array], Array] = np.asarray) -> Estimates:
        """Of the weights, or of what a linear map makes of each column of such."""
        both = turn(np.column_stack([posterior.mean, posterior.whole_root()]))
        mean, root, recession = both[:, 0].copy(), both[:, 1:], posterior.recession
        recession = recession and replace(recession, directions=turn(recession.directions))
        if posterior.classical:
            return cls(
                mean, root / posterior.classical, np.full(len(mean), np.inf), None, recession
            )
        if posterior.slopes is None:
            return cls(mean, root, np.full(len(mean), posterior.df), None, recession)
        slopes = np.array([turn(turn(own).T) for own in posterior.slopes])
        return cls(
            mean, root, degrees_of_freedom(np.eye(len(mean)), root, slopes), slopes, recession
        )

    @property
    def errors(self) -> Array:
        return np.linalg.norm(self.root, axis=1)

    @property
    def scores(self) -> Array:
        """How many standard errors each lies from zero."""
        return np.abs(self.mean) / np.maximum(self.errors, 1e-300)

    @property
    def p_values(self) -> Array:
        return 2 * special.stdtr(self.df, -self.scores)

    @cached_property
    def open_sides(self) -> Array:
        """Of shape (2, quantities): where the rows set no lower limit, and no upper one."""
        if self.recession is None:
            return np.zeros((2, len(self.mean)), bool)
        return self.recession.sides(self.errors)

    @property
    def endless(self) -> Array:
        return np.logical_or(*self.open_sides)

    @property
    def stated_errors(self) -> Array:
        return np.where(self.endless, np.inf, self.errors)

    def interval(self, coverage: float) -> Array:
        return self.within(special.stdtrit(self.df, (1 + coverage) / 2))

    def within(self, scores: Array) -> Array:
        """The lower and the upper ends, so many standard errors away."""
        return self.mean + [[-1], [1]] * np.where(self.open_sides, np.inf, scores * self.errors)

    def take(self, which: Array) -> Estimates:
        slopes = None if self.slopes is None else self.slopes[:, which[:, None], which]
        recession = self.recession and replace(
            self.recession, directions=self.recession.directions[which]
        )
        return Estimates(self.mean[which], self.root[which], self.df[which], slopes, recession)

    def combined(self, contrasts: Array) -> Estimates:
        """Each row of `contrasts` times these."""
        if self.slopes is None:
            df = np.where(contrasts != 0, self.df, self.df.max()).min(1)
        else:
            df = degrees_of_freedom(contrasts, self.root, self.slopes)
        recession = self.recession and self.recession.of(contrasts)
        return Estimates(contrasts @ self.mean, contrasts @ self.root, df, None, recession)

    def test(self, tested: Array, absent: Array, df: float | None = None) -> Test:
        """Whether those at the positions `tested` are all zero, in a model without the `absent`
        ones. A prior leaves them only `df` degrees of freedom."""
        contrasts = np.zeros((len(tested), len(self.mean)))
        contrasts[np.arange(len(tested)), tested] = 1.0
        sizes = self.errors
        if len(absent):
            others = self.root[absent] / sizes[absent, None]
            explained = np.linalg.lstsq(others.T, self.root[tested].T)[0].T
            contrasts[:, absent] = -explained / sizes[absent]
        contrasts /= sizes[tested, None]
        directions, values, _ = np.linalg.svd(contrasts @ self.root, full_matrices=False)
        apart = self.combined(directions[:, values > _ROUNDING * values[0]].T @ contrasts)
        df, error_df = df or float(len(apart.mean)), _joint_df(apart.df)
        f = float(apart.scores @ apart.scores / df)
        if np.isinf(error_df):
            return Test(df, error_df, f, float(special.chdtrc(df, f * df)))
        return Test(df, error_df, f, float(special.fdtrc(df, error_df, f)))


def _joint_df(each: Array) -> float:
    """Fai and Cornelius': the F has the mean that these independent squared t's have."""
    if each.min() == each.max() or each.min() <= 2:
        return float(each.min())
    return float(2 + 1 / np.mean(1 / (each - 2)))
