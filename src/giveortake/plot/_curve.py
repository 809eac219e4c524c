"""Plots of a fitted curve of known form."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from giveortake._core.types import Array
from giveortake._data.rows import censoring_for, numbers_for
from giveortake._estimators.base import predictor_of
from giveortake._estimators.curve import CurveRegressor, curves_of, result_of
from giveortake._predictor.intervals import of_mean
from giveortake.plot._style import BLUE, GREY, ORANGE, PALE, PALETTE, axes, legend, shortened

# Inputs are a dilution series if they span this factor, and half lie in this share of the range.
_DILUTED, _CROWDED = 30.0, 0.2
# A blank is drawn this factor below the weakest standard, since a log axis has no zero.
_BLANK_GAP = 4.0
_MARKS = {0: ("o", None), -1: ("v", "below the limit"), 1: ("^", "above the limit")}


class _Axis(NamedTuple):
    """Where the rows go along the bottom of a plot."""

    label: str
    places: Array
    logarithmic: bool
    blank: float | None = None
    """The place of zero on a log axis."""
    column: int | None = None
    """The input, unless the places are fitted values."""


class _Style(NamedTuple):
    colour: str | None = None
    """Of one curve among several, which gets only its own band; and then its name."""
    label: str | None = None


def curve(
    model: Any,
    X: Any,
    y: ArrayLike,
    *,
    censored: ArrayLike | None = None,
    coverage: float = 0.9,
    labels: tuple[str, str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The rows, and a `CurveRegressor`'s curve with its two bands, as in `effect`.

    A dilution series gets a log axis, with its blanks at the left. Levels and subjects each get a
    curve, and counts are shown as rates. A curve of several inputs that vary within those is drawn
    against its own fitted value. `labels` name the two axes.
    """
    cells, values, flags = _rows(model, X, y, censored)
    groups, axis = groups_in(model, cells), _axis(model, cells, labels)
    rate, label = predictor_of(model).target.rate, getattr(model, "target_name_", "y")
    label = labels[1] if labels else label
    ax = axes(ax, axis.label, f"{label} / {rate.name}" if rate and rate.name else label)
    if rate and rate.name:
        values, cells = values / cells[:, rate.column], cells.copy()
        cells[:, rate.column] = 1.0
    if axis.column is None:
        order, groups = np.argsort(axis.places), {"": np.arange(len(cells))}
        _bands(ax, model, cells[order], axis.places[order], coverage, _Style())
    for turn, (name, rows) in enumerate(groups.items()):
        colour = None if len(groups) == 1 else PALETTE[turn % len(PALETTE)]
        style = _Style(colour, f" {shortened(name, 16)}" if len(groups) <= len(PALETTE) else None)
        if axis.column is not None:
            _along(ax, model, cells[rows], axis, coverage, style)
        _points(ax, axis._replace(places=axis.places[rows]), values[rows], flags[rows], colour)
    _ticks(ax, axis)
    if axis.logarithmic and model.noise_ == "proportional" and values.min() > 0:
        low = predictor_of(model).dist(cells).interval(coverage)[0].min()
        if low > 0 and values.max() > _DILUTED * values.min():
            ax.set_yscale("log")
            ax.yaxis.set_major_formatter("{x:g}")
    return legend(ax) if len(groups) <= len(PALETTE) else ax


def groups_in(model: CurveRegressor, cells: Array) -> dict[str, Array]:
    """The rows of each level or subject that these cells have, by its name."""
    encoding = predictor_of(model).encoding
    places = [encoding.names.index(own.name) for own in encoding.groupings]
    codes = np.where(cells[:, places] >= 0, cells[:, places], -1).astype(int)
    distinct, which = np.unique(codes, axis=0, return_inverse=True)
    names = [
        ", ".join(
            str(own.levels[at]) if at >= 0 else f"a new {own.name}"
            for own, at in zip(encoding.groupings, row, strict=True)
        )
        for row in distinct
    ]
    return {name: np.flatnonzero(which.ravel() == at) for at, name in enumerate(names)}


def residuals(
    model: Any,
    X: Any,
    y: ArrayLike,
    *,
    censored: ArrayLike | None = None,
    labels: tuple[str, str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each row's distance from a `CurveRegressor`'s curve, in standard deviations of the noise."""
    cells, values, flags = _rows(model, X, y, censored)
    axis = _axis(model, cells, labels)
    ax = axes(ax, axis.label, "residual / noise")
    ax.axhspan(-2, 2, color=PALE, alpha=0.6, lw=0)
    ax.axhline(0, color=BLUE, lw=1)
    if (predictor := predictor_of(model)).target.ratios:
        dist = predictor.dist(cells)
        fitted, noise = dist.mean(), dist.aleatoric_std()
    else:
        fitted = _fitted(model, cells)
        noise = np.sqrt(curves_of(model).typical[0].noise.variance(fitted))
    _points(ax, axis, (values - fitted) / noise, flags)
    _ticks(ax, axis)
    return ax


def _rows(model: Any, X: Any, y: ArrayLike, censored: Any) -> tuple[Array, Array, Array]:
    if not isinstance(model, CurveRegressor):
        raise ValueError(f"This plots a CurveRegressor. Use plot.fit for a {type(model).__name__}.")
    cells = predictor_of(model).read(X)
    values = numbers_for("y", y, len(cells), allow_gaps=True)
    flags = censoring_for(censored, len(cells))
    flags = np.zeros(len(cells), np.int8) if flags is None else flags
    predictor = predictor_of(model)
    needed = [not column.optional for column in predictor.encoding.columns]
    complete = ~np.isnan(cells[:, needed].sum(1) + values)
    if (sizes := predictor.target.sizes(cells)) is not None:
        complete &= sizes > 0
    return cells[complete], values[complete], flags[complete]


def _fitted(model: CurveRegressor, cells: Array) -> Array:
    predictor = predictor_of(model)
    if predictor.correction is not None or predictor.target.ratios:
        return predictor.dist(cells).mean()
    return curves_of(model).fitted(predictor.encoding.encode(cells))


def _axis(model: CurveRegressor, cells: Array, labels: tuple[str, str] | None) -> _Axis:
    """The one input that varies within the groups, if there is just one."""
    names, groups = predictor_of(model).encoding.names, groups_in(model, cells).values()
    inputs = list(map(names.index, result_of(model).first.inputs.values()))
    varying = [at for at in inputs if any(np.ptp(cells[rows, at]) for rows in groups)] or inputs[:1]
    if len(varying) > 1:
        return _Axis("fitted value", _fitted(model, cells), False)
    column = varying[0]
    label, x = labels[0] if labels and column == inputs[0] else names[column], cells[:, column]
    doses = np.unique(x[x > 0])
    if x.min() < 0 or len(doses) < 3 or "time" in label.lower():
        return _Axis(label, x, False, None, column)
    if doses[-1] < _DILUTED * doses[0] or np.median(doses) > _CROWDED * doses[-1]:
        return _Axis(label, x, False, None, column)
    blank = doses[0] / _BLANK_GAP
    return _Axis(label, np.where(x > 0, x, blank), True, None if x.all() else blank, column)


def _along(ax: Axes, model: Any, cells: Array, axis: _Axis, coverage: float, style: _Style) -> None:
    """The curve of these rows, which differ only in the axis's input."""

    def varied(x: Array) -> Array:
        rows = np.tile(cells[0], (len(x), 1))
        rows[:, axis.column] = x
        return rows

    x = cells[:, axis.column]
    if len(among := x[x > 0] if axis.logarithmic else x):
        steps = (np.geomspace if axis.logarithmic else np.linspace)(among.min(), among.max(), 200)
        _bands(ax, model, varied(steps), steps, coverage, style)
    if axis.blank is not None and not x.all():
        steps = axis.blank * np.array([0.75, 1.33])
        _bands(ax, model, varied(np.zeros(2)), steps, coverage, style, named=False)


def _bands(
    ax: Axes,
    model: Any,
    cells: Array,
    places: Array,
    coverage: float,
    style: _Style,
    named: bool = True,
) -> None:
    predictor, levels = predictor_of(model), np.array([[1 - coverage], [1 + coverage]]) / 2
    lines = curves_of(model).line if predictor.correction is None else None
    mean, inner = _fitted(model, cells), of_mean(predictor, lines, cells, levels).quantiles
    if style.colour is not None:
        if style.label is not None:
            ax.fill_between(places, *inner, color=style.colour, alpha=0.2, lw=0)
        ax.plot(places, mean, color=style.colour, lw=1.3, label=style.label if named else None)
        return
    names = (f"{100 * coverage:.4g}% of readings", "the curve itself") if named else (None, None)
    if not (
        predictor.target.rate and predictor.target.rate.name
    ):  # a rate's noise goes by its size
        bounds = predictor.dist(cells).interval(coverage)
        ax.fill_between(places, *bounds, color=PALE, lw=0, label=names[0])
    ax.fill_between(places, *inner, color=ORANGE, alpha=0.45, lw=0, label=names[1])
    ax.plot(places, mean, color=BLUE, lw=1.3)


def _points(ax: Axes, axis: _Axis, heights: Array, flags: Array, colour: str | None = None) -> None:
    size = 4.5 if len(heights) < 200 else 2
    for flag, (marker, name) in _MARKS.items():
        if (chosen := flags == flag).any():
            face = "none" if flag else colour or GREY
            style: dict[str, Any] = {"color": colour or GREY, "mfc": face, "ms": size, "alpha": 0.8}
            label = None if colour else name
            ax.plot(axis.places[chosen], heights[chosen], marker, label=label, **style)


def _ticks(ax: Axes, axis: _Axis) -> None:
    if not axis.logarithmic:
        return
    ax.set_xscale("log")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(ticker.NullFormatter())
    if axis.blank is not None:
        start, end = axis.blank * _BLANK_GAP / 1.5, ax.get_xlim()[1]
        major = [float(tick) for tick in ax.get_xticks() if start <= tick <= end]
        minor = [float(tick) for tick in ax.get_xticks(minor=True) if start <= tick <= end]
        ax.set_xticks([axis.blank, *major], ["0", *(f"{tick:g}" for tick in major)])
        ax.set_xticks(minor, minor=True)
