"""A formula's variables, as they were settled at fit: each turns features into a few columns."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import interpolate

from giveortake._core.messages import fold, quoted
from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.columns import TextColumn
from giveortake._data.encoding import Encoding
from giveortake._data.rows import Sample
from giveortake._model.expression import parse
from giveortake._model.formula import Variable


@record("factor")
@dataclass(frozen=True)
class Factor:
    label: str
    levels: list[str]
    places: Array
    """Of each level's flag among the features. The reference comes first."""
    named: bool = False
    """Whether the formula chose that reference."""

    @property
    def reads(self) -> Array:
        return self.places

    def columns(self, features: Array) -> Array:
        return features[:, self.places]

    @property
    def names(self) -> list[str]:
        return [f"{self.label}[{level}]" for level in self.levels]


@record("powers")
@dataclass(frozen=True)
class Powers:
    centre: float
    scale: float
    weights: Array
    """Shape (degree + 1, degree): each column, as weights of the standardised value's powers."""

    @classmethod
    def orthogonal(cls, x: Array, weights: Array, degree: int) -> Powers:
        """Of unit length over the rows, as R has them."""
        centre, scale = float(np.average(x, weights=weights)), float(np.ptp(x))
        powers = np.vander((x - centre) / scale, degree + 1, increasing=True)
        triangle = np.asarray(np.linalg.qr(powers * np.sqrt(weights)[:, None], "r"))
        return cls(centre, scale, (np.linalg.inv(triangle) * np.sign(triangle.diagonal()))[:, 1:])

    def __call__(self, x: Array) -> Array:
        z = (x - self.centre) / self.scale
        return np.vander(z, len(self.weights), increasing=True) @ self.weights

    @property
    def suffixes(self) -> list[str]:
        degree = self.weights.shape[1]
        return [f"[{power + 1}]" for power in range(degree)] if degree > 1 else [""]


@record("smooth")
@dataclass(frozen=True)
class Smooth:
    """A natural cubic spline: the value itself, and then bends. Independent, equal priors on their
    weights make a penalty on the integral of the squared second derivative."""

    knots: Array
    heights: Array
    """Shape (knots, knots − 2): each bend at the knots."""

    @classmethod
    def fit(cls, x: Array, weights: Array, n_knots: int) -> Smooth:
        values = np.unique(x)
        knots = np.quantile(values, np.linspace(0, 1, min(n_knots, len(values))))
        unit = cls(knots, np.eye(len(knots)))
        # The second derivative is straight between knots, and zero at both ends.
        gaps, second = np.diff(knots), unit._spline(knots[1:-1], 2)
        overlaps = np.diag((gaps[:-1] + gaps[1:]) / 3) + np.diag(gaps[1:-1] / 3, 1)
        bends = np.linalg.pinv(np.linalg.cholesky((overlaps + overlaps.T) / 2).T @ second)
        # No bend holds any of a straight line, and together they have a variance of one.
        roots = np.sqrt(weights / weights.sum())[:, None]
        at_rows = unit._spline(x) * roots
        line = np.column_stack([np.ones(len(knots)), (knots - knots[0]) / np.ptp(knots)])
        bends -= line @ np.linalg.lstsq(at_rows @ line, at_rows @ bends)[0]
        return cls(knots, bends / np.linalg.norm(at_rows @ bends))

    def __call__(self, x: Array) -> Array:
        inside = np.clip(x, self.knots[0], self.knots[-1])
        bends = self._spline(inside) + (x - inside)[:, None] * self._spline(inside, 1)
        return np.column_stack([x, bends])

    @property
    def suffixes(self) -> list[str]:
        return ["[slope]", *(f"[{bend + 1}]" for bend in range(self.heights.shape[1]))]

    @cached_property
    def _spline(self) -> interpolate.CubicSpline:
        return interpolate.CubicSpline(self.knots, self.heights, bc_type="natural")


@record("quantity")
@dataclass(frozen=True)
class Quantity:
    label: str
    expression: str
    sources: dict[str, tuple[Array, Array]]
    """For each name in it, some features and their weights. A number that is a factor too is the
    sum of its flags, each times its level."""
    expansion: Powers | Smooth | None = None

    @property
    def reads(self) -> Array:
        """The positions of its features."""
        return np.concatenate([at for at, _ in self.sources.values()])

    def values(self, features: Array) -> Array:
        """NaN or infinite where it is undefined."""
        # On a single column, `@` takes several times as long as `dot`.
        inputs = {
            name: features[:, at].dot(weights) for name, (at, weights) in self.sources.items()
        }
        return parse(self.expression).results(inputs)[-1]

    def columns(self, features: Array) -> Array:
        values = self.values(features)
        if not np.isfinite(values).all():
            row = features[np.argmin(np.isfinite(values))]
            where = ", ".join(f"{row[at] @ weights:g}" for at, weights in self.sources.values())
            raise ValueError(f"{self.label} is undefined at an input of {where}.")
        return values[:, None] if self.expansion is None else self.expansion(values)

    @property
    def names(self) -> list[str]:
        suffixes = [""] if self.expansion is None else self.expansion.suffixes
        return [self.label + suffix for suffix in suffixes]


def settled(variable: Variable, encoding: Encoding) -> Factor | Quantity:
    """As far as the columns settle it. `expanded` does the rest."""
    indices = {name: encoding.names.index(column) for name, column in variable.columns}
    if variable.form in ("column", "factor"):
        column, places = encoding.columns[indices["x"]], encoding.places[indices["x"]]
        is_text = isinstance(column, TextColumn) and column.stored_as == "text"
        if isinstance(column, TextColumn) and (is_text or variable.form == "factor"):
            order, labels = ordered_levels(column), list(map(str, column.levels))
            if variable.reference is not None:
                first = find_level(variable.reference, labels, column.name)
                order = [first, *(at for at in order if at != first)]
            levels = [labels[at] for at in order]
            return Factor(column.name, levels, places[order], variable.reference is not None)
    sources = {}
    for name, index in indices.items():
        column, places = encoding.columns[index], encoding.places[index]
        if not isinstance(column, TextColumn):
            sources[name] = places[:1], np.ones(1)
        elif column.stored_as == "number":
            sources[name] = places[: len(column.levels)], np.array(column.levels, float)
        else:
            raise ValueError(f"{variable.label} needs numbers, but {column.name!r} is text.")
    return Quantity(variable.label, variable.expression, sources)


def expanded(quantity: Quantity, variable: Variable, rows: Sample) -> Quantity:
    """With the polynomials or the knots that suit these rows, whose cells are features."""
    x, weights, size = quantity.values(rows.cells), rows.weights, variable.size
    needed = 3 if variable.form == "smooth" else size + 1
    if (n_values := len(np.unique(x))) < needed:
        raise ValueError(
            f"{variable.label} needs {needed} different values or more, but has {n_values}."
        )
    if variable.form == "smooth":
        return replace(quantity, expansion=Smooth.fit(x, weights, size))
    if variable.form == "raw":
        return replace(quantity, expansion=Powers(0.0, 1.0, np.eye(size + 1)[:, 1:]))
    powers = Powers.orthogonal(x, weights, size)
    if variable.form == "scale":
        powers = replace(powers, weights=powers.weights * np.sqrt(max(weights.sum() - 1, 1)))
    return replace(quantity, expansion=powers)


def ordered_levels(column: TextColumn) -> list[int]:
    """Positions among its levels: numbers by size, also inside words, and a gap last."""

    def natural(at: int) -> tuple:
        level = column.levels[at]
        if (value := _as_number(level)) is not None:
            return 0, value
        parts = re.split(r"([0-9]+(?:\.[0-9]+)?)", fold(level or ""))
        words = [float(part) if index % 2 else part for index, part in enumerate(parts)]
        return 1 + (level is None), words

    return sorted(range(len(column.levels)), key=natural)


def find_level(given: object, levels: list[str], column: str) -> int:
    """The position of the level that is meant, whatever its letter case or its spelling as a
    number."""
    text, value = str(given), _as_number(given)
    found = [at for at, level in enumerate(levels) if level == text]
    found = found or [at for at, level in enumerate(levels) if fold(level) == fold(text)]
    if value is not None:
        found = found or [at for at, level in enumerate(levels) if _as_number(level) == value]
    if len(found) != 1:
        raise ValueError(f"{column!r} has no level {text!r}. Its levels are {quoted(levels, 20)}.")
    return found[0]


def _as_number(level: object) -> float | None:
    try:
        value = float(str(level))
    except ValueError:
        return None
    return value if np.isfinite(value) else None
