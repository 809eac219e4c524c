"""The design matrix of a linear model: a basis of the numbers, then the flags as they are."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone

from giveortake._core import limits
from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.columns import Feature, NumberColumn
from giveortake._data.encoding import Encoding
from giveortake._model.basis import (
    Polynomial,
    Spline,
    expand,
    shift_matrix,
    spline_columns,
    term_name,
)
from giveortake._model.formula_basis import FormulaBasis


@record("design")
@dataclass(frozen=True)
class Design:
    basis: Any
    """A Polynomial, a fitted transformer, or a formula's, which takes every feature."""
    centre: Array
    """Taken off the numbers first. Powers of a centred input keep far more digits."""
    width: int
    """How many columns the basis gives."""

    @classmethod
    def fit(
        cls, basis: Any, means: Array, sample: Callable[[], tuple[Array, Array]], centred: bool
    ) -> Design:
        """`means` are those of the numbers; `sample()` gives features and y, if a basis asks."""
        origin = np.zeros(len(means))
        if basis is None or (not len(means) and not isinstance(basis, Polynomial)):
            basis = Polynomial(1)
        if isinstance(basis, Polynomial):
            width = basis._width(len(means))
            centre = means if centred and basis.degree > 1 else origin
            return cls(Polynomial(basis.degree, basis.interactions), centre, width)
        if not hasattr(basis, "transform"):
            raise ValueError(f"basis must be a Polynomial, a Spline or a transformer: {basis!r}.")
        features, y = sample()
        basis = clone(basis).fit(features[:, : len(means)].copy(), y)
        width = basis.transform(features[:1, : len(means)].copy()).shape[1]
        limits.check_limit("basis columns", width, limits.BASIS_COLUMNS)
        return cls(basis, origin, width)

    @classmethod
    def of_formula(cls, basis: FormulaBasis, encoding: Encoding) -> Design:
        return cls(basis, np.zeros(len(encoding.features)), len(basis.columns))

    @property
    def formula(self) -> FormulaBasis | None:
        return self.basis if isinstance(self.basis, FormulaBasis) else None

    @cached_property
    def terms(self) -> list[tuple[int, ...]] | None:
        return self.basis._terms(len(self.centre)) if isinstance(self.basis, Polynomial) else None

    def matrix(self, features: Array) -> Array:
        if self.formula is not None:
            return self.formula.transform(features)
        numbers, flags = features[:, : len(self.centre)], features[:, len(self.centre) :]
        if self.terms is not None:
            expanded = expand(numbers - self.centre if self.centre.any() else numbers, self.terms)
        elif type(self.basis) is Spline:
            expanded = spline_columns(self.basis, numbers)
        elif len(features):
            expanded = self.basis.transform(numbers.copy())
            expanded = np.asarray(expanded.toarray() if sparse.issparse(expanded) else expanded)
        else:
            expanded = np.empty((0, self.width))
        return np.hstack([expanded, flags]) if flags.shape[1] else expanded

    def columns(self, features: list[Feature]) -> list[Feature]:
        """What each column of the matrix is."""
        if self.formula is not None:
            return self.formula.columns
        numbers, flags = features[: len(self.centre)], features[len(self.centre) :]
        names = [feature.name for feature in numbers]
        if self.terms is not None:
            expanded = [
                Feature(term_name(term, names), "", all(numbers[j].used for j in term))
                for term in self.terms
            ]
            return expanded + [f._replace(used=f.used and self.basis.degree > 0) for f in flags]
        try:
            labels = list(self.basis.get_feature_names_out(names))
        except AttributeError:
            labels = [f"basis {index}" for index in range(self.width)]
        return [Feature(str(label), "") for label in labels] + flags

    def departures(self, features: Array) -> Array:
        """How far each row lies along each direction that a formula's rows leave open."""
        if self.formula is None:
            return np.zeros((len(features), 0))
        return self.formula.departures(features)

    def open_loadings(self, features: Array) -> Array:
        """The error that comes of those, as weights of independent standard draws."""
        return self.departures(features) * (self.formula.reach if self.formula else 0.0)

    def owners(self, features: list[Feature]) -> dict[str, Array]:
        """The columns of each term of a formula, or else those in which each input has a part."""
        if self.formula is not None:
            return {term: self.formula.columns_of(term) for term in self.formula.terms}
        names = [feature.column for feature in features[: len(self.centre)]]
        if self.terms is not None:
            inputs = [[names[at] for at in set(term)] for term in self.terms]
        elif type(self.basis) is Spline:
            inputs = [[name] for name in names for _ in range(self.width // len(names))]
        else:
            inputs = [[" and ".join(names)]] * self.width
        inputs += [[feature.column] for feature in features[len(names) :]]
        found: dict[str, list[int]] = {}
        for at, own in enumerate(inputs):
            for name in own:
                found.setdefault(name, []).append(at)
        return {name: np.array(columns) for name, columns in found.items()}

    def shift(self, centre: Array, n_columns: int) -> Array:
        """T with [1, the matrix about another centre] = [1, this matrix] @ T."""
        matrix = np.eye(n_columns + 1)
        if self.terms is not None:
            matrix[: self.width + 1, : self.width + 1] = shift_matrix(
                self.terms, self.centre - centre
            )
        return matrix

    @property
    def straight(self) -> bool:
        """Whether the columns are the features themselves."""
        return isinstance(self.basis, Polynomial) and self.basis.degree == 1

    @property
    def separable(self) -> bool:
        """Whether each column is a power of one input."""
        return self.terms is not None and all(len(set(term)) == 1 for term in self.terms)


def used_columns(columns: list[Feature], intercept: str) -> Array:
    return np.array([f.used and (intercept == "none" or not f.reference) for f in columns], bool)


def translation(old: Design, before: Encoding, new: Design, after: Encoding) -> Array:
    """T with (new design) = [1, old design] @ T on the rows that `before` describes.

    Further rows can bring new levels and first gaps, and they move the means that polynomials
    are centred on and that gaps are filled with.
    """
    old_columns, new_columns = old.columns(before.features), new.columns(after.features)
    old_place = {column[:2]: index + 1 for index, column in enumerate(old_columns)}
    shifted = old.shift(new.centre, len(old_columns))
    matrix = np.zeros((len(old_columns) + 1, len(new_columns)))
    matrix[:, : new.width] = shifted[:, 1 : new.width + 1]
    for index, column in enumerate(new_columns[new.width :], new.width):
        if column[:2] in old_place:
            matrix[old_place[column[:2]], index] = 1.0
    new_place = {column[:2]: index for index, column in enumerate(new_columns)}
    numbers = [column.name for column in after.numbers]
    for was, now in zip(before.columns, after.columns, strict=True):
        if not (isinstance(was, NumberColumn) and isinstance(now, NumberColumn) and was.gaps):
            continue
        flag = old_place[was.name, " is missing"]
        fills = np.array([was.mean, now.mean])
        if not now.continuous:
            matrix[flag, new_place[now.name, ""]] += fills[1] - fills[0]
        for index, term in enumerate(new.terms or ()):
            if numbers[term[0]] == now.name:
                matrix[flag, index] += np.diff((fills - new.centre[term[0]]) ** len(term))[0]
    return matrix
