"""Bases: ways to expand number columns into the columns of a linear model."""

from __future__ import annotations

import math
from functools import cache
from itertools import combinations_with_replacement
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import interpolate, special
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted, validate_data

from giveortake._core import limits
from giveortake._core.records import record
from giveortake._core.types import Array


def check_whole(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}.")


def _check_width(width: int) -> None:
    limits.check_limit("basis columns", width, limits.BASIS_COLUMNS, "Choose a smaller basis.")


@record("polynomial")
class Polynomial(TransformerMixin, BaseEstimator):
    """Powers of each input, without a constant column. Columns run by power, then by input.

    Parameters
    ----------
    degree : int
        The highest power. At 0 a model keeps only its intercept.
    interactions : bool, default False
        Also products of different inputs, up to that total degree.

    Examples
    --------
    >>> Polynomial(2).fit_transform([[2.0, 3.0]])
    array([[2., 3., 4., 9.]])
    """

    def __init__(self, degree: int = 2, interactions: bool = False) -> None:
        self.degree = degree
        self.interactions = interactions

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Note the number of inputs."""
        self._width(validate_data(self, X).shape[1])
        return self

    def transform(self, X: ArrayLike) -> Array:
        """The basis columns, of shape (n, columns)."""
        check_is_fitted(self)
        values = validate_data(self, X, reset=False, dtype=float)
        return np.array(expand(values, self._terms(values.shape[1])))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Names such as "x", "x^2" and "x × z"."""
        check_is_fitted(self)
        names = list(_check_feature_names_in(self, input_features))
        return np.array([term_name(term, names) for term in self._terms(len(names))], dtype=object)

    def _width(self, n_inputs: int) -> int:
        check_whole("degree", self.degree, 0)
        _check_width(width := self.degree * n_inputs)
        if self.interactions:
            _check_width(width := math.comb(n_inputs + self.degree, n_inputs) - 1)
        return width

    def _terms(self, n_inputs: int) -> list[tuple[int, ...]]:
        """For each column, the inputs that are multiplied."""
        powers, inputs = range(1, self.degree + 1) if self._width(n_inputs) else (), range(n_inputs)
        if self.interactions:
            return [term for p in powers for term in combinations_with_replacement(inputs, p)]
        return [(j,) * power for power in powers for j in inputs]


def expand(numbers: Array, terms: list[tuple[int, ...]]) -> Array:
    if len(terms) == numbers.shape[1]:
        return numbers
    result = np.empty((len(numbers), len(terms)), order="F")
    place = {term: index for index, term in enumerate(terms)}
    with np.errstate(over="ignore"):
        for index, term in enumerate(terms):
            lower = result[:, place[term[:-1]]] if len(term) > 1 else 1.0
            np.multiply(lower, numbers[:, term[-1]], out=result[:, index])
    return result


def shift_matrix(terms: list[tuple[int, ...]], shift: Array) -> Array:
    """T with [1, terms of (x + shift)] = [1, terms of x] @ T: the binomial theorem."""
    if not shift.any():
        return np.eye(len(terms) + 1)
    exponents = np.array([np.bincount(term, minlength=len(shift)) for term in [(), *terms]], int)
    matrix = np.ones((len(exponents),) * 2)
    for powers, step in zip(exponents.T, shift, strict=True):
        lower, upper = np.ogrid[: powers.max() + 1, : powers.max() + 1]
        factors = np.round(special.comb(upper, lower)) * step ** np.maximum(upper - lower, 0)
        matrix *= factors[np.ix_(powers, powers)]
    return matrix


def term_name(term: tuple[int, ...], names: list[str]) -> str:
    powers = {names[j]: term.count(j) for j in term}
    return " × ".join(name + f"^{power}" * (power > 1) for name, power in powers.items())


@record("spline")
class Spline(TransformerMixin, BaseEstimator):
    """B-splines of each input, with evenly spaced knots, straight beyond the data.

    Parameters
    ----------
    n_knots : int, default 8
    degree : int, default 3

    Examples
    --------
    >>> Spline(n_knots=4).fit_transform([[0.0], [1.0], [2.0]]).shape
    (3, 5)
    """

    def __init__(self, n_knots: int = 8, degree: int = 3) -> None:
        self.n_knots = n_knots
        self.degree = degree

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Place the knots over the range of each input."""
        values = validate_data(self, X, dtype=float)
        check_whole("n_knots", self.n_knots, 2)
        check_whole("degree", self.degree, 1)
        span = np.ptp(values, axis=0)
        self.low_, self.span_ = values.min(0), np.where(span > 0, span, np.abs(values[0]) + 1)
        _check_width((self.n_knots + self.degree - 2) * len(self.low_))
        return self

    def transform(self, X: ArrayLike) -> Array:
        """The basis columns, of shape (n, columns), input by input."""
        check_is_fitted(self)
        return spline_columns(self, validate_data(self, X, reset=False, dtype=float))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Names such as "x_sp_0"."""
        check_is_fitted(self)
        names = _check_feature_names_in(self, input_features)
        indices = range(self.n_knots + self.degree - 2)
        return np.array([f"{name}_sp_{index}" for name in names for index in indices], dtype=object)


def spline_columns(spline: Spline, numbers: Array) -> Array:
    """A fitted spline's columns, of floats that need no checking."""
    splines = _unit_splines(spline.n_knots, spline.degree)
    places = ((numbers - spline.low_) / spline.span_).ravel()
    inside = np.clip(places, 0, 1)
    columns = splines(inside)
    beyond = np.flatnonzero(places != inside)
    if len(beyond):
        columns[beyond] += (places - inside)[beyond, None] * splines(inside[beyond], nu=1)
    return columns.reshape(len(numbers), numbers.shape[1] * columns.shape[1])


@cache
def _unit_splines(n_knots: int, degree: int) -> interpolate.BSpline:
    """Those from 0 to 1, less the last: with a constant column it would be redundant."""
    knots = np.arange(-degree, n_knots + degree) / (n_knots - 1)
    return interpolate.BSpline(knots, np.eye(n_knots + degree - 1)[:, :-1], degree)
