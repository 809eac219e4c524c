"""Distributions with a location and a scale."""

from __future__ import annotations

import warnings
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from giveortake._core.types import Array
from giveortake.distributions._base import Distribution, parameter, split_spread

LOG_SQRT_2PI = 0.5 * np.log(2 * np.pi)


def expected_distance(mean: Array, std: Array) -> Array:
    """E|X| for a normal X."""
    z = mean / (std * np.sqrt(2))
    return mean * special.erf(z) + std * np.sqrt(2 / np.pi) * np.exp(-z * z)


class _LocationScale(Distribution):
    # The two parts of the squared scale are kept apart, since one can dwarf the other.
    loc: Array
    _noise: Array
    _ignorance: Array

    def _set(self, *values: Array) -> Self:
        self._store(**dict(zip(self._fields, np.broadcast_arrays(*values), strict=True)))
        return self

    @property
    def scale(self) -> Array:
        return np.sqrt(self._noise + self._ignorance)

    def mean(self) -> Array:
        return self.loc.copy()

    def _z(self, y: ArrayLike) -> Array:
        return (np.asarray(y, dtype=float) - self.loc) / self.scale

    def _widened(self, variance: Array) -> Self:
        return self._replaced(_ignorance=self._ignorance + variance)

    def _moved(self, shift: Array, stretch: Array) -> Self:
        noise, ignorance = self._noise * stretch**2, self._ignorance * stretch**2
        return self._replaced(loc=shift + stretch * self.loc, _noise=noise, _ignorance=ignorance)


class Normal(_LocationScale):
    """Normal distributions.

    Parameters
    ----------
    mean, std : array-like of shape (n,)
    epistemic_std : array-like of shape (n,), default 0
        The part of `std` that is ignorance; the rest of the variance is noise.

    Examples
    --------
    >>> dist = Normal([0.0], [5.0], epistemic_std=3.0)
    >>> dist.aleatoric_std()
    array([4.])
    """

    _fields = ("loc", "_noise", "_ignorance")

    def __init__(self, mean: ArrayLike, std: ArrayLike, *, epistemic_std: ArrayLike = 0.0) -> None:
        self._set(parameter("mean", mean), *split_spread("std", std, epistemic_std))

    def logpdf(self, y: ArrayLike) -> Array:
        return -0.5 * self._z(y) ** 2 - np.log(self.scale) - LOG_SQRT_2PI

    def cdf(self, y: ArrayLike) -> Array:
        return special.ndtr(self._z(y))

    def sf(self, y: ArrayLike) -> Array:
        return special.ndtr(-self._z(y))

    def crps(self, y: ArrayLike) -> Array:
        return self.scale * (expected_distance(self._z(y), np.ones(())) - 1 / np.sqrt(np.pi))

    def _quantile(self, q: Array) -> Array:
        return self.loc + self.scale * special.ndtri(q)

    def _variances(self) -> tuple[Array, Array]:
        return self._noise, self._ignorance

    def _draw(self, n: int, rng: np.random.Generator) -> Array:
        return self.loc + self.scale * rng.standard_normal((n, *self.shape))


class StudentT(_LocationScale):
    """Student-t distributions. With `df` of 2 or less the variance is infinite, with a warning.

    Parameters
    ----------
    df, loc, scale : array-like of shape (n,)
    epistemic_scale : array-like of shape (n,), default 0
        The part of `scale` that is ignorance.

    Examples
    --------
    >>> StudentT(4, [0.0], [1.0]).var()
    array([2.])
    """

    _fields = ("loc", "_noise", "_ignorance", "df")
    df: Array

    def __init__(
        self, df: ArrayLike, loc: ArrayLike, scale: ArrayLike, *, epistemic_scale: ArrayLike = 0.0
    ) -> None:
        parts = split_spread("scale", scale, epistemic_scale)
        self._set(parameter("loc", loc), *parts, parameter("df", df, above=0))

    def logpdf(self, y: ArrayLike) -> Array:
        return student_logpdf(self._df(), self._z(y)) - np.log(self.scale)

    def cdf(self, y: ArrayLike) -> Array:
        return special.stdtr(self.df, self._z(y))

    def sf(self, y: ArrayLike) -> Array:
        return special.stdtr(self.df, -self._z(y))

    def crps(self, y: ArrayLike) -> Array:
        # Jordan, Krüger and Lerch's closed form. It needs a mean, so df above 1.
        df, z = np.where(self._df() > 1, self._df(), 2.0), self._z(y)
        density = np.exp(student_logpdf(df, z))
        pair = np.sqrt(df) * np.exp(special.betaln(0.5, df - 0.5) - 2 * special.betaln(0.5, df / 2))
        score = z * (2 * special.stdtr(df, z) - 1) + 2 * (density * (df + z * z) - pair) / (df - 1)
        return np.where(self.df > 1, self.scale * score, np.inf)

    def _df(self) -> Array:
        """The degrees of freedom, as one number when the rows share it: far cheaper."""
        shared = self.df.size and np.all(self.df == self.df.flat[0])
        return np.asarray(self.df.flat[0]) if shared else self.df

    def _quantile(self, q: Array) -> Array:
        tail = np.minimum(q, 1 - q)
        distance = np.where(tail > 0, np.abs(special.stdtrit(self._df(), tail)), np.inf)
        return self.loc + self.scale * np.sign(q - 0.5) * distance

    def _variances(self) -> tuple[Array, Array]:
        finite = self.df > 2
        if not finite.all():
            warnings.warn(
                f"A Student-t with {self.df.min():.3g} degrees of freedom has no finite variance "
                "(in a linear model: too few rows to learn the noise). Its intervals still hold.",
                stacklevel=3,
            )
        factor = self.df / np.where(finite, self.df - 2, 1.0)
        noise, ignorance = (
            np.where(finite | (part == 0), part * factor, np.inf)
            for part in (self._noise, self._ignorance)
        )
        return noise, ignorance

    def _draw(self, n: int, rng: np.random.Generator) -> Array:
        return self.loc + self.scale * rng.standard_t(self.df, (n, *self.shape))


class NormalInverseGamma(StudentT):
    """The predictive of a Normal-Inverse-Gamma over a mean and a variance: a Student-t.

    The split is the textbook one: aleatoric variance β/(α − 1), epistemic β/(ν(α − 1)).

    Parameters
    ----------
    gamma, nu, alpha, beta : array-like of shape (n,)

    Examples
    --------
    >>> NormalInverseGamma([0.0], 2.0, 3.0, 4.0).epistemic_std()
    array([1.])
    """

    def __init__(self, gamma: ArrayLike, nu: ArrayLike, alpha: ArrayLike, beta: ArrayLike) -> None:
        shape = parameter("alpha", alpha, above=0)
        noise = parameter("beta", beta, above=0) / shape
        self._set(parameter("gamma", gamma), noise, noise / parameter("nu", nu, above=0), 2 * shape)

    @property
    def gamma(self) -> Array:
        return self.loc

    @property
    def nu(self) -> Array:
        return self._noise / self._ignorance

    @property
    def alpha(self) -> Array:
        return self.df / 2

    @property
    def beta(self) -> Array:
        return self._noise * self.alpha


def student_logpdf(df: Array | float, z: Array) -> Array:
    # poch gives Γ(a + ½)/Γ(a) without the cancellation of two log-gammas at large df.
    constant = np.log(special.poch(df / 2, 0.5)) - 0.5 * np.log(df * np.pi)
    return constant - (df + 1) / 2 * np.log1p(z * z / df)


def from_parts(
    df: Array | float, loc: Array, noise: Array | float, ignorance: Array
) -> Normal | StudentT:
    """A Student-t, or a normal at infinite `df`, from the two parts of its squared scale."""
    if not np.isfinite(loc + ignorance).all():
        raise ValueError("Some rows lie so far from the training data that the result overflows.")
    parts = loc, np.asarray(noise), ignorance
    if np.isinf(df).all():
        return Normal.__new__(Normal)._set(*parts)
    return StudentT.__new__(StudentT)._set(*parts, np.asarray(df, dtype=float))
