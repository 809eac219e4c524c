"""Plots of a model along one input."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from giveortake._core.messages import find_column
from giveortake._core.types import Array
from giveortake._core.wrappers import unwrapped
from giveortake._data.calendars import wall
from giveortake._data.columns import Column, TextColumn, as_cells
from giveortake._data.dates import DAY_SECONDS
from giveortake._estimators.wrappers import predictor_on
from giveortake._predictor.predictor import Predictor
from giveortake.plot._style import (
    BLUE,
    GREY,
    ORANGE,
    PALE,
    axes,
    input_ticks,
    legend,
    level_ticks,
)

_LEVELS = 10
# At eight typical values each, they fill one block of predictions.
_COLUMNS_AT_ONCE = 128


def fit(
    model: Any,
    X: Any,
    y: ArrayLike | None = None,
    column: str | int | None = None,
    *,
    coverage: float = 0.9,
    span: tuple[float, float] | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The rows and the fitted curve with its two bands, as in `effect`.

    `column` is by default the input that moves the prediction most.
    """
    column = next(iter(ranked_inputs(model, X)), 0) if column is None else column
    ax = effect(model, X, column, coverage=coverage, span=span, label=label, ax=ax)
    if y is not None:
        predictor = predictor_on(model, X)
        index = _index(predictor, column)
        own, values = predictor.encoding.columns[index], predictor.read(X)[:, index]
        if isinstance(own, TextColumn):
            places = {level: place for place, level in enumerate(_steps(own))}
            values = np.array([places.get(value, np.nan) for value in values]) + 0.2
        heights, sizes = np.ravel(y), predictor.target.sizes(predictor.read(X))
        if sizes is not None:  # each count is scaled to the size that the curve is drawn for
            usual = predictor.target.sizes(_typical_row(predictor, X).reshape(1, -1))
            heights = heights * usual / np.where(sizes > 0, sizes, np.nan)
        ax.plot(along(own, values), heights, ".", color=GREY, alpha=0.6, markersize=4)
    return ax


def effect(
    model: Any,
    X: Any,
    column: str | int,
    *,
    coverage: float = 0.9,
    span: tuple[float, float] | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The prediction as one input varies over `span` and the others stay as in a typical row of X.

    The pale band is the interval that holds `coverage`. The orange one is the same shrunk to its
    epistemic part: where the curve itself may lie. `label` names the target.
    """
    predictor = predictor_on(model, X)
    index = _index(predictor, column)
    own = predictor.encoding.columns[index]
    steps = _steps(own, span)
    dist = predictor.dist(_varied(_typical_row(predictor, X), index, steps))
    mean, bounds = dist.mean(), np.array(dist.interval(coverage))
    with np.errstate(invalid="ignore"):
        inner = mean + (bounds - mean) * dist.epistemic_std() / dist.std()
    axis = f"what {own.name} says, in standard deviations" if own.kind == "words" else own.name
    ax = axes(ax, axis, label or getattr(unwrapped(model)[0], "target_name_", "prediction"))
    bands = [(bounds, PALE, f"{100 * coverage:.4g}% interval")]
    if dist.epistemic_std().any():
        bands.append((inner, ORANGE, "model's ignorance"))
    if own.continuous or own.kind == "words":
        for ends, colour, name in bands:
            alpha = 1.0 if colour == PALE else 0.45
            ax.fill_between(along(own, steps), *ends, color=colour, alpha=alpha, lw=0, label=name)
        ax.plot(along(own, steps), mean, color=BLUE)
        input_ticks(ax, own.kind, own.typical())
        return legend(ax)
    places = np.arange(len(steps))
    for ends, colour, name in bands:
        ax.vlines(places, *ends, color=colour, linewidth=9, label=name)
    ax.plot(places, mean, "o", color=BLUE)
    levels = own.levels if isinstance(own, TextColumn) else ["false", "true"]
    level_ticks(ax, [levels[int(step)] or "(missing)" for step in steps])
    ax.margins(y=0.3)
    return legend(ax)


def ranked_inputs(model: Any, X: Any) -> list[str]:
    """The inputs that vary, those that move a typical row's prediction most first."""
    predictor = predictor_on(model, X)
    row = _typical_row(predictor, X)
    sizes: dict[str, float] = {}
    columns = enumerate(predictor.encoding.columns)
    varied = [(index, own) for index, own in columns if not own.ignored and np.ptp(_steps(own))]
    for start in range(0, len(varied), _COLUMNS_AT_ONCE):
        some = varied[start : start + _COLUMNS_AT_ONCE]
        copies = [_varied(row, index, own.typical()) for index, own in some]
        means = predictor.dist(np.vstack(copies)).mean()
        parts = np.split(means, np.cumsum([len(rows) for rows in copies])[:-1])
        sizes |= {own.name: part.std() for (_, own), part in zip(some, parts, strict=True)}
    return sorted(sizes, key=lambda name: -sizes[name])


def _index(predictor: Predictor, column: str | int) -> int:
    names = predictor.encoding.names
    return names.index(find_column(column, names)) if isinstance(column, str) else column


def _typical_row(predictor: Predictor, X: Any) -> Array:
    """The real row nearest to the middle of X. Medians of each column may describe no row."""
    cells = predictor.read(X)
    cells = cells[:: len(cells) // 5000 + 1]
    features = predictor.encoding.encode(cells)[:, predictor.encoding.used]
    distances = np.abs(features - np.median(features, axis=0)) / (features.std(0) + 1e-300)
    row = cells[np.argmin(distances.sum(1))].copy()
    if any(column.clock for column in predictor.encoding.columns):
        return row  # the spread between series would drown every effect
    for column in predictor.encoding.groupings:  # of no subject in particular
        row[predictor.encoding.names.index(column.name)] = np.nan
    return row


def _varied(row: Array, index: int, values: Array) -> Array:
    cells = np.tile(row, (len(values), 1))
    cells[:, index] = values
    return cells


def _steps(column: Column, span: tuple[float, float] | None = None) -> Array:
    if isinstance(column, TextColumn):
        return np.sort(np.argsort(-column.counts, stable=True)[:_LEVELS]).astype(float)
    if column.kind == "words":
        low, high = span or along(column, np.array([column.low, column.high]))
        return as_cells(np.linspace(low, high, 200), np.zeros(1))
    if column.continuous:
        return np.linspace(*(span or (column.low, column.high)), 200)
    return np.array([0.0, 1.0])


def along(column: Column, values: Array) -> Array:
    """A column's cells as an axis takes them."""
    if column.kind == "words":
        return column.encode(values)[:, 0]
    if isinstance(column, TextColumn) or column.kind != "date":
        return values
    return np.round(wall(values, column.zone) * DAY_SECONDS).astype("datetime64[s]")
