"""A linear model's mean for each level of a column.

The other factors are averaged with equal weights, and numbers are held at their means. A number
with only two values counts as a factor.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import special

from giveortake._core import limits
from giveortake._core.messages import find_column, quoted
from giveortake._core.types import Array
from giveortake._data.cells import as_labels
from giveortake._data.columns import Column, TextColumn
from giveortake._data.encoding import Encoding
from giveortake._families.linear.model import LinearModel
from giveortake._inference.comparisons import Means
from giveortake._inference.estimates import Estimates
from giveortake._model.formula_basis import FormulaBasis
from giveortake._model.likelihood import Likelihood
from giveortake._model.variables import Factor, ordered_levels
from giveortake._model.weibull import Weibull
from giveortake._targets.target import Target

_GAP = "(missing)"


class Levels(NamedTuple):
    labels: list[str]
    cells: Array
    """The cell of each."""
    named: bool = False
    """Whether the first was named as the reference."""


def factors(model: LinearModel, encoding: Encoding) -> dict[str, Levels]:
    """The columns that have levels to compare."""
    found = {column.name: _levels(column) for column in encoding.columns}
    for variable in model.design.formula.variables if model.design.formula else ():
        if isinstance(variable, Factor):  # its reference comes first
            column = encoding.names.index(variable.label)
            cells = np.searchsorted(encoding.places[column], variable.places)
            found[variable.label] = Levels(variable.levels, cells.astype(float), variable.named)
    return {name: own for name, own in found.items() if len(own.labels) > 1}


def means_of(
    model: LinearModel, encoding: Encoding, target: Target, column: str, by: list[str]
) -> Means:
    known, formula = factors(model, encoding), model.design.formula
    column, *by = names = [_factor(name, known, encoding, formula) for name in (column, *by)]
    if len(set(names)) < len(names):
        raise ValueError(f"Name each column once, as the one to compare or in by: {quoted(names)}.")
    shape = math.prod(len(known[name].labels) for name in by), len(known[column].labels)
    limits.check_limit("means", math.prod(shape), limits.COMPARISONS)
    cells = np.tile([_neutral(own) for own in encoding.columns], (math.prod(shape), 1))
    settings = product(*(known[name].cells for name in (*by, column)))
    cells[:, [encoding.names.index(name) for name in (*by, column)]] = list(settings)
    features, posterior = _balanced(encoding).encode(cells), model.posterior
    departures = model.design.departures(features)
    contrast, in_units = _scale(target, model)
    others = [] if formula is None else _interacting(formula, encoding, names)
    return Means(
        column,
        known[column].labels,
        {name: known[name].labels for name in by},
        Estimates.of(posterior),
        model.rows(features).reshape(*shape, -1),
        departures.reshape(*shape, departures.shape[1]),
        in_units,
        partial(_places, {encoding.names.index(name): known[name].cells for name in (*by, column)}),
        contrast,
        ratios=target.ratios,
        remarks=_remarks(column, others),
        reference=known[column].labels[0] if known[column].named else None,
        partners=tuple(name for name in others if name in known),
    )


def _places(levels: dict[int, Array], cells: Array) -> Array:
    """`levels` has the cells of each column's levels, the slowest column first."""
    places, known = np.zeros(len(cells), int), np.ones(len(cells), bool)
    for column, own in levels.items():
        matches = cells[:, column, None] == own
        places, known = places * len(own) + matches.argmax(1), known & matches.any(1)
    return np.where(known, places, -1)


def _levels(column: Column) -> Levels:
    if isinstance(column, TextColumn):
        order = [] if column.optional or column.ignored else ordered_levels(column)
        return Levels([column.levels[at] or _GAP for at in order], np.array(order, float))
    two = column.kind == "boolean" or (column.two_valued and column.kind == "number")
    values = np.unique([column.low, column.high] if two and not column.ignored else [])
    return Levels(list(map(str, as_labels(column.kind, values).levels)), values)


def _factor(
    name: str, known: dict[str, Levels], encoding: Encoding, formula: FormulaBasis | None
) -> str:
    if not isinstance(name, str):
        raise ValueError(f"A column is given by its name; got {name!r}.")
    name = find_column(name, encoding.names)
    if name in known:
        return name
    column = encoding.columns[encoding.names.index(name)]
    if column.optional:
        raise ValueError(
            f"{name!r} names random groups, which have a spread and no levels to compare. See "
            "random_effects_, or make it a fixed term."
        )
    if column.kind == "number" and not column.ignored and len(set(column.typical())) > 1:
        remedy = f"Write C({name}) in the formula" if formula else "Fit it with --text"
        raise ValueError(f"{name!r} is a number with a slope. {remedy} to compare its values.")
    reason = "It has only one" if isinstance(column, TextColumn) else f"It is {column.describe()}"
    raise ValueError(f"{name!r} has no levels to compare. {reason}.")


def _neutral(column: Column) -> float:
    """A level that training never saw is the average of all."""
    if isinstance(column, TextColumn):
        return np.nan
    return (column.low + column.high) / 2 if len(_levels(column).labels) else column.mean


def _balanced(encoding: Encoding) -> Encoding:
    columns = [
        replace(own, counts=np.ones(len(own.levels))) if isinstance(own, TextColumn) else own
        for own in encoding.columns
    ]
    return replace(encoding, columns=columns)


def ratio_name(target: Target, likelihood: Likelihood) -> str:
    """What the exponential of a difference is called, if anything."""
    if target.rate:
        return "odds ratio" if target.rate.trials else "rate ratio"
    return "time ratio" if isinstance(likelihood, Weibull) else "ratio" * target.logged


def _scale(target: Target, model: LinearModel) -> tuple[str, Callable[[Array], Array]]:
    if name := ratio_name(target, model.likelihood):
        contrast = "ratios of geometric means" if name == "ratio" else f"{name}s"
        return contrast, special.expit if name == "odds ratio" else np.exp
    in_units = partial(target.expected, noise=model.posterior.noise_variance)
    if target.yes_or_no:
        return "differences on the probit scale", in_units
    return "differences before the bounds apply" if target.bounds else "differences", in_units


def _interacting(formula: FormulaBasis, encoding: Encoding, names: list[str]) -> list[str]:
    """The columns, beside these, that the first one's effect depends on."""
    owners = np.array([feature.column for feature in encoding.features], object)
    others: dict[str, None] = {}
    for members in formula.terms.values():
        own = [name for at in members for name in owners[formula.variables[at].reads]]
        others |= dict.fromkeys(name for name in own if names[0] in own and name not in names)
    return list(others)


def _remarks(column: str, others: list[str]) -> list[str]:
    if not others:
        return []
    return [
        f"The model lets the effect of {column!r} depend on {quoted(others)}, so this is its "
        "average: over a factor's levels, and at a number's mean. by= (--by) gives it by level."
    ]
