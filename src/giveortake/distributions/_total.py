"""The distribution of a sum that has no closed form."""

from __future__ import annotations

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from giveortake._core.types import Array
from giveortake.distributions._base import Distribution
from giveortake.distributions._mixture import Mixture, mixture

# Draws are cut into slices at these normal scores, so that the tails get fine ones.
_CUT_SCORES = np.linspace(-3.0, 3.0, 41)
# A slice is about even, and a normal that is this much wider joins its neighbours smoothly.
_OVERLAP = 2.0


class Total(Distribution):
    """Sums of many rows: the mean and the variances are computed, and the shape is from draws."""

    _fields = ("_mean", "_noise", "_ignorance", "_form", "_low", "_high")
    _mean: Array
    _noise: Array
    _ignorance: Array
    _form: Distribution
    _low: Array
    _high: Array
    """The least and the greatest possible sum. What smoothing spills past them lies on them."""

    def __init__(
        self, mean: Array, noise: Array, ignorance: Array, form: Distribution, ends: Array
    ) -> None:
        low, high = ends
        self._store(_mean=mean, _noise=noise, _ignorance=ignorance, _form=form)
        self._store(_low=low, _high=high)

    def mean(self) -> Array:
        return self._mean.copy()

    def logpdf(self, y: ArrayLike) -> Array:
        return self._form.logpdf(y)

    def pmf(self, value: ArrayLike) -> Array:
        form, value = self._form, np.asarray(value, dtype=float)
        mass = np.where(value == self._low, form.cdf(value), form.pmf(value))
        mass = np.where(value == self._high, mass + form.sf(value), mass)
        return np.where((value < self._low) | (value > self._high), 0.0, mass)

    def cdf(self, y: ArrayLike) -> Array:
        y = np.asarray(y, dtype=float)
        return np.select([y >= self._high, y < self._low], [1.0, 0.0], self._form.cdf(y))

    def sf(self, y: ArrayLike) -> Array:
        y = np.asarray(y, dtype=float)
        return np.select([y >= self._high, y < self._low], [0.0, 1.0], self._form.sf(y))

    def crps(self, y: ArrayLike) -> Array:
        return self._form.crps(y)

    def _quantile(self, q: Array) -> Array:
        return np.clip(self._form._quantile(q), self._low, self._high)

    def _variances(self) -> tuple[Array, Array]:
        return self._noise, self._ignorance

    def _draw(self, n: int, rng: np.random.Generator) -> Array:
        return np.clip(self._form._draw(n, rng), self._low, self._high)

    def _widened(self, variance: Array) -> Self:
        form = self._form._widened(variance)
        return self._replaced(_ignorance=self._ignorance + variance, _form=form)


def smoothed(draws: Array, floors: Array) -> Mixture:
    """A mixture that follows each row of `draws`, of shape (rows, some thousands).

    Draws on a row's floor are moved just below it, where clipping makes a point mass of them.
    """
    draws, n_draws = np.sort(draws, axis=1), draws.shape[1]
    starts = np.append(0, np.round(special.ndtr(_CUT_SCORES) * n_draws)).astype(int)
    counts = np.diff(starts, append=n_draws)
    means = np.add.reduceat(draws, starts, axis=1) / counts
    squares = np.add.reduceat((draws - np.repeat(means, counts, axis=1)) ** 2, starts, axis=1)
    least = np.maximum(1e-9 * np.abs(draws).max(1, keepdims=True), 1e-150)
    stds = np.maximum(_OVERLAP * np.sqrt(squares / counts), least)
    means = np.where(means <= floors[:, None], means - 10 * least, means)
    return mixture(counts / n_draws, means, stds**2, np.zeros(()), np.zeros(len(counts), int))
