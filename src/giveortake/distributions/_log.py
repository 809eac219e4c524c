"""Distributions of a value whose logarithm is modelled."""

from __future__ import annotations

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from giveortake._core.types import Array
from giveortake.distributions._base import Distribution, parameter
from giveortake.distributions._mixture import Mixture, as_mixture, mixture
from giveortake.distributions._simple import Normal

LOG_ROOM = 0.5
"""After exp, the mean and the variance belong to the widest component, however light, and no
held-out row can judge so far out. So its variance may exceed the whole row's only by this much.
Without that, half of the fits to a log-normal of σ = 2 had a std 1,000 times too large."""
# A log-normal's noise is cut into slices at these scores, each with this share of its variance.
# That is narrow enough for a slice to be about normal, and wide enough to leave no dips between.
_SLICES, _SLICE_SHARE = np.linspace(-3, 3, 9), 0.16


class LogTransformed(Distribution):
    """The distribution of y, where ln(y + shift) follows `base`.

    Parameters
    ----------
    base : Normal or Mixture
        A Student-t is refused, since its exponential has no mean.
    shift : float, default 0

    Examples
    --------
    >>> dist = LogTransformed(Normal([0.0], [1.0]))
    >>> dist.median(), dist.mean().round(3)
    (array([1.]), array([1.649]))
    """

    _fields = ("base",)
    base: Mixture
    shift: float

    def __init__(self, base: Normal | Mixture, shift: float = 0.0) -> None:
        if not isinstance(base, Normal | Mixture):
            raise TypeError(
                f"base must be a Normal or a Mixture, whose exp has a mean; got {base!r}."
            )
        self._store(base=as_mixture(base), shift=float(parameter("shift", shift)))

    def mean(self) -> Array:
        return (self.base.weights * self._component_means()).sum(-1) - self.shift

    def logpdf(self, y: ArrayLike) -> Array:
        log_y = self._log(y)
        return self.base.logpdf(log_y) - np.where(np.isinf(log_y), 0.0, log_y)

    def cdf(self, y: ArrayLike) -> Array:
        return self.base.cdf(self._log(y))

    def sf(self, y: ArrayLike) -> Array:
        return self.base.sf(self._log(y))

    def crps(self, y: ArrayLike) -> Array:
        def apart(m1: Array, v1: Array, m2: Array | float, v2: Array | float) -> Array:
            """E|X₁ − X₂| for two log-normals."""
            spread = np.sqrt(2 * (v1 + v2))
            first = np.exp(m1 + v1 / 2) * special.erf((m1 - m2 + v1) / spread)
            return first + np.exp(m2 + v2 / 2) * special.erf((m2 - m1 + v2) / spread)

        def to_target(w: Array, m: Array, s: Array, log_y: Array) -> Array:
            return (w * apart(m, s * s, log_y[:, None], 0.0)).sum(1)

        below_support = np.maximum(-self.shift - np.asarray(y, dtype=float), 0.0)
        distance = self.base._by_block(to_target, self._log(y)) + below_support
        return distance - 0.5 * self.base._over_pairs(apart)

    def _quantile(self, q: Array) -> Array:
        return np.exp(self.base._quantile(q)) - self.shift

    def _variances(self) -> tuple[Array, Array]:
        means = self._component_means()
        return self.base._split(means, *self._component_variances(means))

    def _draw(self, n: int, rng: np.random.Generator) -> Array:
        return np.exp(self.base._draw(n, rng)) - self.shift

    def _widened(self, variance: Array) -> Self:
        relative = variance / (self.mean() + self.shift) ** 2
        return self._replaced(base=self.base._widened(np.log1p(relative)))

    def _as_normals(self) -> Mixture:
        """A mixture of normals with nearly the same skew, mean and variances."""
        base, shares = self.base, special.softmax(-(_SLICES**2) / 2)
        offsets = _SLICES * np.sqrt((1 - _SLICE_SHARE) / (shares @ _SLICES**2))
        weights, means, noise, ignorance = (
            getattr(base, name).repeat(len(_SLICES), axis=-1) for name in base._fields
        )
        weights = weights * np.tile(shares, len(base.members))
        means = means + np.sqrt(noise) * np.tile(offsets, len(base.members))
        members = base.members.repeat(len(_SLICES))
        sliced = LogTransformed(mixture(weights, means, _SLICE_SHARE * noise, ignorance, members))
        values = sliced._component_means()
        return mixture(weights, values - self.shift, *sliced._component_variances(values), members)

    def _component_means(self) -> Array:
        return np.exp(self.base.means + (self.base._noise + self.base._ignorance) / 2)

    def _component_variances(self, means: Array) -> tuple[Array, Array]:
        noise = means**2 * np.exp(self.base._ignorance) * np.expm1(self.base._noise)
        return noise, means**2 * np.expm1(self.base._ignorance)

    def _log(self, y: ArrayLike) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(np.asarray(y, dtype=float) + self.shift, 0.0))
