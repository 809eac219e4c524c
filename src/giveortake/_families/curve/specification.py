"""From what the user asked for to curves: which names are inputs, and which are parameters."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from giveortake._core.messages import fold, quoted
from giveortake._core.types import Array
from giveortake._data.table import Table
from giveortake._families.curve.named import NAMED, Named, built_in_name
from giveortake._model.curve import Curve
from giveortake._model.expression import parse

_NUMERIC = ("number", "boolean", "date")


@dataclass(frozen=True)
class CurveForm:
    name: str
    """The built-in name, or the formula."""
    named: Named | None
    inputs: dict[str, str]
    """The column for each name in the formula."""
    parameters: tuple[str, ...]
    """Free and fixed."""

    @classmethod
    def of(cls, curve: Any, table: Table) -> CurveForm:
        if not isinstance(curve, str):
            raise ValueError(
                f"curve must be a built-in name, a formula as text, or a list; got {curve!r}."
            )
        if name := built_in_name(curve):
            named = NAMED[name]
            doses = [own for own in table.names if named.per_dose and fold(own) == "dose"]
            others = table.only([at for at, own in enumerate(table.names) if own not in doses])
            inputs = {"x": _only_input(others, name)} | dict(zip(["dose"], doses, strict=False))
            return cls(name, named, inputs, named.parameters)
        if not any(sign in curve for sign in "+*/^("):
            raise ValueError(
                f"There is no curve {curve!r}. Give a formula, or one of {quoted(NAMED, 20)}."
            )
        names = parse(curve).names
        inputs = _formula_inputs(curve, names, table)
        return cls(curve, None, inputs, tuple(name for name in names if name not in inputs))

    def in_natural_units(
        self, curve: Curve, point: Array, errors: Array
    ) -> tuple[dict[str, float], dict[str, float]]:
        """Each parameter's value and standard error, from those of its coordinate."""
        natural = curve.natural(point)
        errors = errors * np.where(curve.positive, natural, 1.0)
        values = dict(zip(curve.parameters, natural.tolist(), strict=True)) | curve.fixed
        stds = dict(zip(curve.parameters, errors.tolist(), strict=True))
        names = self.parameters
        return {name: values[name] for name in names}, {name: stds.get(name, 0.0) for name in names}

    def is_upright(self, curve: Curve, point: Array) -> bool:
        """Whether the plateaus are in the order of their names."""
        values = dict(zip(curve.parameters, point, strict=True)) | curve.fixed
        levels = [values[name] for name in self.named.plateaus] if self.named else []
        return levels == sorted(levels)

    def curves(self, options: Options, also_positive: Collection[str] = ()) -> list[Curve]:
        """One for each mirror image."""
        fixed = {name: options.fixed[name] for name in self.parameters if name in options.fixed}
        free = tuple(name for name in self.parameters if name not in fixed)
        if not free:
            raise ValueError(f"The curve {self.name!r} has no parameter left to fit.")
        positive = [*(self.named.positive if self.named else ()), *also_positive]
        ends = [options.limits.get(name, (-math.inf, math.inf)) for name in free]
        for name in positive:
            given = (options.start.get(name, 1), fixed.get(name, 1))
            if min(*given, options.limits.get(name, (0, 1))[1]) <= 0:
                raise ValueError(f"{name} must be above 0 in the curve {self.name!r}.")
        ends = [
            (_logarithm(low), _logarithm(high)) if name in positive else (low, high)
            for name, (low, high) in zip(free, ends, strict=True)
        ]
        low, high = np.array(ends).T
        flags = np.array([name in positive for name in free])
        least = self.named.least_input if self.named else -math.inf
        factor = "dose * " if self.named and "dose" in self.inputs else ""
        return [
            Curve(factor + text, tuple(self.inputs), free, fixed, flags, low, high, least)
            for text in (self.named.formulas if self.named else (self.name,))
        ]


class Options(NamedTuple):
    """What the user said of single parameters, by the names that the curves use."""

    start: dict[str, float]
    fixed: dict[str, float]
    limits: dict[str, tuple[float, float]]

    @classmethod
    def of(cls, start: Any, fixed: Any, limits: Any, curves: Sequence[CurveForm]) -> Options:
        names = list(dict.fromkeys(name for curve in curves for name in curve.parameters))
        options = cls(
            {key: _number("start", key, value) for key, value in entries("start", start, names)},
            {key: _number("fixed", key, value) for key, value in entries("fixed", fixed, names)},
            {key: _limits(key, pair) for key, pair in entries("limits", limits, names)},
        )
        for name in options.fixed:
            if name in options.start or name in options.limits:
                raise ValueError(f"{name} is fixed, so it can have neither a start nor limits.")
        for name, value in options.start.items():
            low, high = options.limits.get(name, (value, value))
            if not low <= value <= high:
                raise ValueError(f"The start of {name}, {value:g}, lies outside its limits.")
        return options


def _only_input(table: Table, curve: str) -> str:
    """The one column of numbers that varies or, without numbers, of dates."""
    kind = "number" if "number" in table.kinds else "date"
    columns = zip(table.names, table.kinds, table.columns, strict=True)
    found = {name: values for name, own, values in columns if own == kind}
    numbers = list(found)
    if len(numbers) > 1:
        numbers = [name for name in numbers if _varies(found[name])] or numbers
    if not numbers:
        raise ValueError(
            f"The curve {curve!r} needs a column of numbers among {quoted(table.names)}."
        )
    if len(numbers) > 1:
        raise ValueError(
            f"The curve {curve!r} takes one input, but {quoted(numbers)} all hold numbers. Pass "
            "only that column (on the command line, --features COLUMN)."
        )
    return numbers[0]


def _varies(values: Array) -> bool:
    return bool(np.fmin.reduce(values) < np.fmax.reduce(values))


def _formula_inputs(text: str, names: list[str], table: Table) -> dict[str, str]:
    columns = dict(zip(table.names, table.names, strict=True))
    counted_from_one = [f"x{at + 1}" for at in range(len(columns))]
    if not table.named and "x0" not in names and counted_from_one[-1] in names:
        columns = dict(zip(counted_from_one, table.names, strict=True))
    inputs = {name: columns[name] for name in names if name in columns}
    if not inputs:
        loose = {fold(name): column for name, column in columns.items()}
        inputs = {name: loose[fold(name)] for name in names if fold(name) in loose}
    if not inputs and "x" in names:
        inputs = {"x": _only_input(table, text)}
    if not inputs:
        raise ValueError(
            f"No name in the formula {text!r} is a column. The columns are {quoted(table.names)}; "
            "a single one may be called x."
        )
    for column in inputs.values():
        if (kind := table.kinds[table.names.index(column)]) not in _NUMERIC:
            raise ValueError(
                f"The formula uses the column {column!r}, which is {kind}, not numbers."
            )
    return inputs


def entries(option: str, given: Any, names: list[str]) -> list[tuple[str, Any]]:
    if given is None:
        return []
    if not isinstance(given, Mapping):
        raise ValueError(f"{option} must be a dict with keys among {quoted(names)}; got {given!r}.")
    entries = []
    for key, value in given.items():
        matches = [key] if key in names else [n for n in names if fold(n) == fold(str(key))]
        if len(matches) != 1:
            raise ValueError(f"{option} names {key!r}, but the parameters are {quoted(names, 20)}.")
        entries.append((matches[0], value))
    return entries


def _number(option: str, name: str, value: Any) -> float:
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise ValueError(f"{option} needs a finite number for {name}; got {value!r}.")
    return float(value)


def _limits(name: str, pair: Any) -> tuple[float, float]:
    try:
        low, high = pair
        low = -math.inf if low is None else float(low)
        high = math.inf if high is None else float(high)
    except (TypeError, ValueError):
        raise ValueError(
            f"limits needs a pair such as (0, None) for {name}; got {pair!r}."
        ) from None
    if not low < high:
        raise ValueError(f"The lower limit of {name} must be below its upper one; got {pair!r}.")
    return low, high


def _logarithm(limit: float) -> float:
    return math.log(limit) if limit > 0 else -math.inf
