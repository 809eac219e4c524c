"""A mixture of distributions of any kind."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from giveortake._core.threads import row_blocks
from giveortake._core.types import Array
from giveortake.distributions._base import SCORES, Distribution

_HALVINGS = 60
_BLOCK_ROWS = 256


class Ensemble(Distribution):
    """Several models' distributions for the same rows, each with its share."""

    members: tuple[Distribution, ...]
    weights: Array

    def __init__(self, members: Sequence[Distribution], weights: Array) -> None:
        self._store(members=tuple(members), weights=weights)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.members[0].shape

    def mean(self) -> Array:
        return self._average(lambda own: own.mean())

    def pmf(self, value: ArrayLike) -> Array:
        return self._average(lambda own: own.pmf(value))

    def logpdf(self, y: ArrayLike) -> Array:
        """Where one member gives a value a chance, the others' densities count for nothing."""
        has_mass = self.pmf(y) > 0
        each = [np.where(has_mass & (m.pmf(y) == 0), -np.inf, m.logpdf(y)) for m in self.members]
        return special.logsumexp(np.stack(each, -1), axis=-1, b=self.weights)

    def cdf(self, y: ArrayLike) -> Array:
        return np.minimum(self._average(lambda own: own.cdf(y)), 1)

    def sf(self, y: ArrayLike) -> Array:
        return np.minimum(self._average(lambda own: own.sf(y)), 1)

    def crps(self, y: ArrayLike) -> Array:
        """The members' mean score, less the integral of the variance of their `cdf`."""
        rows = self._flattened()
        gains = [rows[some]._disagreement() for some in row_blocks(len(rows), _BLOCK_ROWS)]
        return self._average(lambda own: own.crps(y)) - np.concatenate(gains).reshape(self.shape)

    def _disagreement(self) -> Array:
        levels = special.ndtr(SCORES[::2, None])
        values = np.sort(np.concatenate([own._quantile(levels) for own in self.members]), axis=0)
        each = np.array([own.cdf((values[1:] + values[:-1]) / 2) for own in self.members])
        variance = np.tensordot(self.weights, (each - np.tensordot(self.weights, each, 1)) ** 2, 1)
        return (variance * np.diff(values, axis=0)).sum(0)

    def _quantile(self, q: Array) -> Array:
        """By bisection between the members' own."""
        each = np.array([own._quantile(q) for own in self.members])
        first, last = each.min(0), each.max(0)
        is_inner = np.broadcast_to((q > 0) & (q < 1), first.shape)
        low, high = np.where(is_inner, first, 0.0), np.where(is_inner, last, 0.0)
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            is_past = self.cdf(middle) >= q
            low, high = np.where(is_past, low, middle), np.where(is_past, middle, high)
        found = high
        for own in self.members:  # a jump of its cdf is at a value with a chance of its own
            before, after = own.cdf(low), own.cdf(high)
            value = own._quantile((before + after) / 2)
            found = np.where((after > before) & (own.pmf(value) > 0), value, found)
        return np.select([is_inner & (self.cdf(first) < q), q < 1], [found, first], last)

    def _variances(self) -> tuple[Array, Array]:
        mean = self.mean()
        noise, ignorance = self._average(lambda own: np.array(own._variances()))
        return noise, ignorance + self._average(lambda own: (own.mean() - mean) ** 2)

    def _draw(self, n: int, rng: np.random.Generator) -> Array:
        chosen = rng.choice(len(self.members), (n, *self.shape), p=self.weights)
        return sum(
            np.where(chosen == at, m._draw(n, rng), 0.0) for at, m in enumerate(self.members)
        )  # type: ignore[return-value]

    def _widened(self, variance: Array) -> Self:
        return self._changed(lambda own: own._widened(variance))

    def _flattened(self) -> Self:
        return self._changed(lambda own: own._flattened())

    def __getitem__(self, rows: Any) -> Self:
        return self._changed(lambda own: own[rows])

    def _changed(self, change: Callable[[Distribution], Distribution]) -> Self:
        return self._replaced(members=tuple(map(change, self.members)))

    def _average(self, figure: Callable[[Distribution], Array]) -> Array:
        return np.tensordot(self.weights, np.array(list(map(figure, self.members))), 1)
