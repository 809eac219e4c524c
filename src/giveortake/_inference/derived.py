"""Any function of the terms, with an interval that is lopsided or open where it should be.

The interval is the function's range over all terms that lie within t standard errors of their
estimate, in the metric of their errors. That is the profile likelihood's interval. For a sum it
is the usual one, and for a ratio Fieller's.
"""

from __future__ import annotations

import difflib
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import special

from giveortake._core.messages import fold, number, quoted
from giveortake._core.types import Array
from giveortake._inference.estimates import Estimates
from giveortake._model.expression import Expression, parse
from giveortake.distributions._base import check_coverage

# For each operation, the argument that has a pole or the edge of its domain: at 0, or −1 for log1p.
_EDGES = {"/": 1, "^": 0, "pow": 0, "log": 0, "log2": 0, "log10": 0, "sqrt": 0, "log1p": 0}
_AREA = r"\b(?i:auc)\s*\([^()]*\)"
_STARTS, _MOST_STEPS = 512, 60
# In radii: the lengths that each step tries, and that of a difference.
_LENGTHS, _STEP = np.geomspace(1e-6, 100, 25), 1e-6
# In standard errors: two distances at which a function that has a limit is near it.
_FAR = np.array([[1e6], [1e12]])


@dataclass(frozen=True)
class Parameters:
    """What an expression can name."""

    names: list[str]
    take: Callable[[Array], Estimates]
    """Those at some positions."""
    bent: Callable[[int, Array], Array] | None = None
    """From a position and signed scores to that parameter's values, unless they lie on a line."""
    fixed: dict[str, float] = field(default_factory=dict)
    quantity: Callable[[str], Quantity | None] = lambda _: None
    """What a name that is no term stands for, if anything."""

    @cached_property
    def estimates(self) -> Estimates:
        return self.take(np.arange(len(self.names)))


class Quantity(NamedTuple):
    """A function of some terms, which it gets in this order."""

    terms: list[str]
    function: Callable[..., Array]


class Derived(NamedTuple):
    estimate: float
    std_error: float
    """By the delta method."""
    lower: float
    upper: float


def derive(parameters: Parameters, texts: list[str], coverage: float) -> pl.DataFrame:
    check_coverage(coverage)
    lines = [(text, *_Function.of(text, parameters).derived(coverage)) for text in texts]
    schema = {"expression": pl.String} | dict.fromkeys(Derived._fields, pl.Float64)
    return pl.DataFrame(lines, schema, orient="row")


@dataclass(frozen=True)
class _Function:
    """Of independent standard errors: a *point* has one coordinate for each parameter named."""

    text: str
    expression: Expression
    parameters: Parameters
    quantities: dict[str, Quantity]
    """For each name in the expression."""
    positions: dict[str, int]
    """Of the terms that those need, and that are not fixed."""

    @classmethod
    def of(cls, text: str, parameters: Parameters) -> _Function:
        if not isinstance(text, str):
            raise ValueError(f"An expression is text, such as 'log(2) / rate'; got {text!r}.")
        names = [*parameters.names, *parameters.fixed]
        expression = parse(_with_backticks(text, names))
        quantities = {
            own: (own not in names and parameters.quantity(own))
            or Quantity([_find_term(own, names)], np.asarray)
            for own in expression.names
        }
        needed = [term for own in quantities.values() for term in own.terms]
        positions = {term: names.index(term) for term in needed if term not in parameters.fixed}
        if not positions:
            raise ValueError(f"{text!r} names none of the terms {quoted(parameters.names, 20)}.")
        return cls(text, expression, parameters, quantities, positions)

    def _results(self, columns: Iterable[Array], held: dict[int, float] | None = None) -> list[Any]:
        """Of every step, from values of each term."""
        terms = dict(zip(self.positions, columns, strict=True)) | self.parameters.fixed
        with np.errstate(all="ignore"):
            values = {
                name: own.function(*(np.asarray(terms[term]) for term in own.terms))
                for name, own in self.quantities.items()
            }
        return self.expression.results(values, held or {})

    def derived(self, coverage: float) -> Derived:
        origin = np.zeros((1, len(self.positions)))
        estimate = float(self.values(origin)[0])
        if not np.isfinite(estimate):
            raise ValueError(f"{self.text!r} is undefined at the terms' estimates.")
        contrast = self._gradient()
        linear = self._named.combined(contrast[None])
        df = linear.df[0] if linear.errors[0] else self._named.df.min()
        radius = float(special.stdtrit(df, (1 + coverage) / 2))
        points = _ball(len(self.positions)) * radius
        found = [self.values(_extremes(self.values, points, radius))]
        for edge, at in self._edges.items():
            of_edge = partial(self.values, step=edge)
            ends = _extremes(of_edge, points, radius)
            if len(past := ends[(of_edge(ends) - at) * (of_edge(origin) - at) <= 0]):
                found += [
                    self.values(past, held={edge: own}) for own in ([at] if at else [0.0, -0.0])
                ]
        every = np.concatenate([[estimate], *found])
        lower, upper = float(np.nanmin(every)), float(np.nanmax(every))
        if len(found) > 1 and np.isinf([lower, upper]).all():
            self._warn_of_pole(points, radius, estimate)
        if not linear.open_sides.any():
            return Derived(estimate, float(linear.errors[0]), lower, upper)
        every = np.array([lower, upper, *self._limits(linear)])
        return Derived(estimate, np.inf, float(np.nanmin(every)), float(np.nanmax(every)))

    def _limits(self, linear: Estimates) -> Iterator[float]:
        """What it tends to, where the terms can move without end."""
        named, recession = self._named, self._named.recession
        assert recession is not None and linear.recession is not None
        for sign in np.array([-1, 1])[linear.open_sides[:, 0]]:
            move = recession.directions @ recession.step(sign * linear.recession.directions[0])
            move /= np.abs(move / named.errors).max()
            move[np.abs(move) < 1e-6 * named.errors] = 0.0
            near, far = self._results((named.mean + _FAR * move).T)[-1]
            yield far if np.isclose(near, far, 1e-3, 1e-3 * linear.errors[0]) else sign * np.inf

    def values(self, points: Array, step: int = -1, held: dict[int, float] | None = None) -> Array:
        scores = points @ self._correlation_root
        columns = list((self._named.mean + self._named.errors * scores).T)
        if self.parameters.bent is not None:
            columns = list(map(self.parameters.bent, self.positions.values(), scores.T))
        return np.broadcast_to(self._results(columns, held)[step], len(points))

    @cached_property
    def _named(self) -> Estimates:
        return self.parameters.take(np.array(list(self.positions.values())))

    @cached_property
    def _correlation_root(self) -> Array:
        with np.errstate(invalid="ignore"):
            units = self._named.root / self._named.errors[:, None]
        units = np.nan_to_num(units)
        correlation = units @ units.T
        np.fill_diagonal(correlation, 1.0)
        values, vectors = np.linalg.eigh(correlation)
        return (vectors * np.sqrt(np.maximum(values, 0.0))) @ vectors.T

    @property
    def _edges(self) -> dict[int, float]:
        steps = [own for own in self.expression.steps if own.operation in _EDGES]
        return {
            own.arguments[_EDGES[own.operation]]: -1.0 * (own.operation == "log1p") for own in steps
        }

    def _gradient(self) -> Array:
        """By each named parameter."""
        named, size = self._named, len(self.positions)
        steps = _STEP * np.minimum(named.errors, np.where(named.mean, np.abs(named.mean), np.inf))
        steps = np.maximum(steps, 1e-8 * np.abs(named.mean)) + 1e-300
        moved = named.mean + np.vstack([np.diag(steps), -np.diag(steps)])
        results = self._results(moved.T)[-1]
        return np.nan_to_num((results[:size] - results[size:]) / (2 * steps))

    def _warn_of_pole(self, points: Array, radius: float, estimate: float) -> None:
        origin = np.zeros((1, points.shape[1]))

        def on_branch(some: Array) -> Array:
            signs = [self.values(some, at) * self.values(origin, at) for at in self._edges]
            return np.where(np.all(np.array(signs) >= 0, axis=0), self.values(some), np.nan)

        low, high = on_branch(_extremes(on_branch, points, radius))
        side, end = ("above", low) if estimate - low < high - estimate else ("below", high)
        known = abs(end - estimate) < 1e-2 * (high - low)
        more = f" If the divisor's sign is known, it lies {side} {number(end, 4)}." if known else ""
        warnings.warn(
            f"{self.text!r} divides by what may be zero, so its interval is open.{more}",
            stacklevel=6,
        )


def _ball(size: int) -> Array:
    """Points of the unit ball, half of them on its surface, and its centre first."""
    rng = np.random.default_rng(0)
    points = rng.standard_normal((_STARTS, size))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    points[::2] *= np.linspace(0, 1, _STARTS // 2)[:, None]
    return points


def _extremes(function: Callable[[Array], Array], points: Array, radius: float) -> Array:
    """Where within the radius it is least and greatest: from the best point, along its slope."""
    found, moves = [], _STEP * radius * np.eye(points.shape[1])
    for sign in (-1, 1):
        tried, best, height = points, points[0], -np.inf
        for _ in range(_MOST_STEPS):
            heights = np.fmax(sign * function(tried), -np.inf)
            if not heights.max() > height:
                break
            best, height = tried[heights.argmax()], heights.max()
            with np.errstate(all="ignore"):
                slope = sign * (function(best + moves) - function(best - moves))
                tried = best + radius * _LENGTHS[:, None] * slope / np.linalg.norm(slope)
                tried /= np.maximum(np.linalg.norm(tried, axis=1, keepdims=True) / radius, 1.0)
        found.append(best)
    return np.array(found)


def _with_backticks(text: str, names: list[str]) -> str:
    """A term's name counts as it is printed, such as `I(x^2)` or `dose[high]`, spaces aside."""
    odd = sorted((name for name in names if not name.isidentifier()), key=len, reverse=True)
    spellings = {
        "".join(spelling.split()): name
        for name in odd
        for spelling in (name, re.sub(r" = (.*)", r"[\1]", name))
        if "".join(spelling.split()) in "".join(text.split())
    }
    patterns = (
        r"\s*".join(map(re.escape, own)) for own in sorted(spellings, key=len, reverse=True)
    )
    found = re.compile("|".join([*(rf"(?<![\w.]){own}(?![\w.])" for own in patterns), "`[^`]*`"]))

    def quote(match: re.Match[str]) -> str:
        name = spellings.get("".join(match[0].split()))
        return match[0] if name is None else f"`{name.replace('`', '')}`"

    text = found.sub(quote, text)
    # What is left with square brackets names no term, but may name a quantity.
    return re.sub(
        rf"`[^`]*`|{_AREA}(\[[^\]]*\])?|[\w.]+\[[^\]]*\]",
        lambda own: f"`{own[0].strip('`')}`",
        text,
    )


def _find_term(given: str, names: list[str]) -> str:
    found = [name for name in names if name.replace("`", "") == given]
    found = found or [name for name in names if fold(name) == fold(given)]
    if len(found) == 1:
        return found[0]
    close = found or difflib.get_close_matches(given, names, n=1)
    hint = f"Did you mean {close[0]!r}? " if close else ""
    raise ValueError(f"There is no term {given!r}. {hint}The terms are {quoted(names, 20)}.")
