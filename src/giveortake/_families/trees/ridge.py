"""A ridge regression for each member, with the penalty that predicts held-out rows best."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from sklearn.utils.extmath import randomized_svd

from giveortake._core.threads import map_parallel
from giveortake._core.types import Array
from giveortake._families.trees.sample import Sample

# Wider tables are cut to this many principal components: the cost is its square, times the rows.
_WIDEST = 200
# Times the weight of the rows, for inputs of variance 1: from least squares to all but a constant.
_PENALTIES = np.logspace(-6, 2, 17)


@dataclass(frozen=True)
class _Member:
    """One member's weighted design, centred and turned so that its columns are orthogonal."""

    shares: Array
    centres: Array
    axes: Array
    variances: Array

    @classmethod
    def of(cls, design: Array, weights: Array) -> _Member:
        shares = weights / weights.sum()
        centres = shares @ design
        seen = np.flatnonzero(shares)
        scaled = (design[seen] - centres) * np.sqrt(shares[seen, None])
        variances, axes = np.linalg.eigh(scaled.T @ scaled)
        return cls(shares, centres, axes, np.maximum(variances, 0.0))

    def solve(self, design: Array, values: Array) -> tuple[Array, Array]:
        """Slopes, of shape (columns, penalties), and an intercept for each penalty."""
        mean = self.shares @ values
        along = (self.shares * (values - mean)) @ design @ self.axes
        slopes = self.axes @ (along[:, None] / (self.variances[:, None] + _PENALTIES))
        return slopes, mean - self.centres @ slopes


class Ridges:
    """Decomposed once, and then cheap to fit to any values."""

    def __init__(self, ordinary: Array, sample: Sample) -> None:
        self._sample = sample
        self._components = None
        self._design = ordinary
        if ordinary.shape[1] > _WIDEST:
            size = min(_WIDEST, len(ordinary))
            self._components = randomized_svd(ordinary, size, n_iter=1, random_state=0)[2].T
            self._design = ordinary @ self._components
        self._members = map_parallel(
            lambda weights: _Member.of(self._design, weights), list(sample.member_weights)
        )

    def fit(self, values: Array) -> tuple[Array, Array]:
        """Slopes, of shape (columns, members), and an intercept for each member."""
        solutions = [member.solve(self._design, values) for member in self._members]
        held_out = np.zeros((len(values), len(_PENALTIES)))
        for member, (slopes, intercepts) in zip(self._members, solutions, strict=True):
            unseen = member.shares == 0
            held_out[unseen] += (self._design[unseen] @ slopes + intercepts) / 2
        best = np.argmin(self._sample.weights @ (held_out - values[:, None]) ** 2)
        slopes = np.column_stack([slopes[:, best] for slopes, _ in solutions])
        if self._components is not None:
            slopes = self._components @ slopes
        return slopes, np.array([intercepts[best] for _, intercepts in solutions])
