"""The questions that run backwards, from a reading to the input behind it."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from giveortake._core.messages import find_column, fold, quoted
from giveortake._core.types import Array
from giveortake._data.cells import unmasked
from giveortake._data.columns import NumberColumn
from giveortake._data.encoding import Encoding
from giveortake._data.rows import censoring_for, numbers_for
from giveortake._data.table import Table, as_table
from giveortake._predictor.band import Band, of_readings
from giveortake._predictor.detection import find_limits
from giveortake._predictor.intervals import Interval, Lines, of_mean
from giveortake._predictor.inverse import Samples, invert
from giveortake._predictor.predictor import Predictor

_UNLIKE = "the other inputs are unlike the standards"

Domain = Callable[[Array], Array] | None
"""Which rows of cells a model has an answer for, unless it has one for all."""


def inputs_behind(
    predictor: Predictor,
    domain: Domain,
    lines: Lines,
    interval: Interval,
    y: ArrayLike,
    replicates: ArrayLike,
    X: Any,
    unknown: str | int | None,
    censored: ArrayLike | None,
    alpha: float | None,
    extrapolate: bool,
) -> pl.DataFrame:
    """As `Regressor.invert` describes."""
    if alpha is not None:
        _check_risk("alpha", alpha)
    values = np.atleast_1d(unmasked(y))
    values = values[:, 0] if values.shape[1:] == (1,) else values
    values = numbers_for("y", values, len(values), allow_gaps=True)
    band, cells = _band(predictor, domain, X, unknown, interval.of == "mean")
    if interval.of == "mean":
        if np.any(np.not_equal(replicates, 1)):
            raise ValueError("replicates does not go with of='mean', as a mean has no noise.")
        from_zero = interval.side == "lower" and band.column.low >= 0
        spread, least = partial(of_mean, predictor, lines), 0.0 if from_zero else -np.inf
        band, alpha, extrapolate = replace(band, spread=spread, least=least), None, True
    values = values.repeat(len(cells)) if len(values) == 1 else values
    if len(cells) not in (1, len(values)):
        raise ValueError(f"There are {len(values)} readings, but X has {len(cells)} rows.")
    cells = np.broadcast_to(cells, (len(values), cells.shape[1])).copy()
    flags = censoring_for(censored, len(values))
    flags = np.zeros(len(values), np.int8) if flags is None else flags
    samples = Samples(values, _replicates(replicates, len(values)), flags, cells)
    found = invert(band, samples, interval.central, alpha)
    solved = found.trouble == ""
    cells[:, band.index] = np.where(solved, found.estimate, band.column.mean)
    unlike = np.where(solved & predictor.is_extrapolating(cells), _UNLIKE, "")
    notes = zip(found.trouble, found.limit, unlike, strict=True)
    lower, upper = interval.opened(np.array([found.lower, found.upper]))
    estimate = np.where(solved | extrapolate, found.estimate, np.nan)
    figures = {"estimate": estimate, "lower": lower, "upper": upper}
    columns = [pl.Series(name, column, nan_to_null=True) for name, column in figures.items()]
    rows = "fitted rows" if interval.of == "mean" else "standards"
    joined = ["; ".join(filter(None, own)).replace("standards", rows) or None for own in notes]
    return pl.DataFrame([*columns, pl.Series("note", joined, pl.String)])


def limits_of(
    predictor: Predictor,
    domain: Domain,
    alpha: float,
    beta: float | None,
    replicates: int,
    X: Any,
    unknown: str | int | None,
) -> dict[str, float]:
    """As `Regressor.detection_limits` describes."""
    beta = alpha if beta is None else beta
    _check_risk("alpha", alpha)
    _check_risk("beta", beta)
    band, cells = _band(predictor, domain, X, unknown)
    if len(cells) != 1:
        raise ValueError(f"Limits hold for one setting of the other inputs; X has {len(cells)}.")
    name, low = band.column.name, band.column.low
    if low < 0:
        raise ValueError(f"Limits need an amount that starts at 0, but {name!r} goes to {low:g}.")
    found = find_limits(band, cells, _replicates(replicates, 1), alpha, beta)
    if np.isnan(found.critical[0]):
        raise ValueError(f"Limits need the signal of a blank, but it is undefined at {name} = 0.")
    limits = {
        "decision": float(found.decision[0]),
        "detection": float(found.detection[0]),
        "quantification": float(found.quantification[0]),
    }
    if not band.has_blank:
        warnings.warn(
            f"The standards start at {low:g}, far from a blank: the limits are extrapolated.",
            stacklevel=3,
        )
    if missed := [key for key, limit in limits.items() if np.isinf(limit)]:
        warnings.warn(f"No amount among the standards reaches the {missed[0]} limit.", stacklevel=3)
    return limits


def _band(
    predictor: Predictor, domain: Domain, X: Any, unknown: str | int | None, of_mean: bool = False
) -> tuple[Band, Array]:
    """The band along the unknown input, and the cells of the others. A count's size may be left
    out `of_mean`, which is then a chance or a rate."""
    encoding, rate = predictor.encoding, predictor.target.rate
    table = None if X is None else as_table(X, min_rows=0, infer=False)
    if of_mean and rate and rate.name and (table is None or table.named):
        table = table or Table([], [], [], 1, True)
        if fold(rate.name) not in map(fold, table.names):
            table = table.with_column(rate.name, "number", np.ones(table.n_rows))
    index = unknown_input(encoding, unknown, table.names if table and table.named else [])
    column = encoding.columns[index]
    assert isinstance(column, NumberColumn)
    band = Band(partial(of_readings, predictor.dist), index, column, domain)
    if table is not None:
        cells = predictor.read(_completed(table, encoding, index))
        cells = cells.copy()
        cells[:, index] = 0.0
        return band, cells
    if others := [name for name in needed_inputs(encoding) if name != column.name]:
        raise ValueError(
            f"To solve for {column.name!r}, give the other inputs as X: {quoted(others)}."
        )
    return band, np.full((1, len(encoding.columns)), np.nan)


def needed_inputs(encoding: Encoding, of_mean: bool = False) -> list[str]:
    """`of_mean`, a count's size may be left out."""
    return [
        column.name
        for column in encoding.columns
        if (not column.ignored if of_mean else column.needed)
        and not (column.grouping and column.optional)
    ]


def unknown_input(encoding: Encoding, unknown: str | int | None, given: list[str]) -> int:
    """The position of the input to solve for. `given` names the columns that are supplied."""
    names = encoding.names
    usable = [
        column.name
        for column in encoding.numbers
        if column.kind == "number" and not column.ignored and column.low < column.high
    ]
    if not usable:
        raise ValueError(
            "There is nothing to solve for: no input of the model is a varying number."
        )
    if unknown is None:
        supplied = set(map(fold, given))
        absent = usable if len(usable) == 1 else [n for n in usable if fold(n) not in supplied]
        if len(absent) != 1:
            raise ValueError(f"Name the input to solve for as unknown: one of {quoted(usable)}.")
        return names.index(absent[0])
    if isinstance(unknown, str):
        unknown = names.index(find_column(unknown, names))
    if not (0 <= unknown < len(names) and names[unknown] in usable):
        raise ValueError(f"unknown must be an input that is a varying number: {quoted(usable)}.")
    return unknown


def _completed(table: Table, encoding: Encoding, index: int) -> Table:
    """The table with a column for the unknown input, in place of any that it has."""
    name, zeros = encoding.names[index], np.zeros(table.n_rows)
    entries = list(zip(table.names, table.kinds, table.columns, strict=True))
    by_name = table.named and (encoding.named or set(table.names) <= set(encoding.names))
    if by_name:
        entries = [entry for entry in entries if fold(entry[0]) != fold(name)]
    elif len(entries) == len(encoding.columns):
        del entries[index]
    entries.insert(index, (name, "number", zeros))
    if by_name and not encoding.named:
        entries.sort(key=lambda entry: encoding.names.index(entry[0]))
    names, kinds, columns = map(list, zip(*entries, strict=True))
    return Table(names, kinds, columns, table.n_rows, by_name)


def _replicates(given: ArrayLike, n_readings: int) -> Array:
    counts = numbers_for("replicates", given, n_readings)
    if np.any(bad := (counts < 1) | (counts % 1 != 0)):
        raise ValueError(f"replicates must be whole numbers from 1; got {counts[bad][0]:g}.")
    return counts


def _check_risk(name: str, risk: float) -> None:
    if not 0 < risk < 0.5:
        raise ValueError(f"{name} must lie between 0 and 0.5, as 0.05 does; got {risk}.")
