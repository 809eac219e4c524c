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
from giveortake._estimators.curve import CurveRegressor, model_of
from giveortake.plot._style import BLUE, GREY, ORANGE, PALE, axes, legend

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

    A dilution series gets a log axis, with its blanks at the left. A curve of several inputs is
    drawn against its own fitted value. `labels` name the two axes.
    """
    cells, values, flags = _rows(model, X, y, censored)
    axis = _axis(model, cells, labels)
    ax = axes(ax, axis.label, labels[1] if labels else getattr(model, "target_name_", "y"))
    if cells.shape[1] > 1:
        order = np.argsort(axis.places)
        _bands(ax, model, cells[order], axis.places[order], coverage)
    else:
        among = axis.places[cells[:, 0] > 0] if axis.logarithmic else axis.places
        spacing = np.geomspace if axis.logarithmic else np.linspace
        steps = spacing(among.min(), among.max(), 200)
        _bands(ax, model, steps[:, None], steps, coverage)
        if axis.blank is not None:
            steps = axis.blank * np.array([0.75, 1.33])
            _bands(ax, model, np.zeros((2, 1)), steps, coverage, named=False)
    _points(ax, axis, values, flags)
    if axis.logarithmic and model.noise_ == "proportional" and values.min() > 0:
        low = predictor_of(model).dist(cells).interval(coverage)[0].min()
        if low > 0 and values.max() > _DILUTED * values.min():
            ax.set_yscale("log")
            ax.yaxis.set_major_formatter("{x:g}")
    return legend(ax)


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
    fitted = _fitted(model, cells)
    ax = axes(ax, axis.label, "residual / noise")
    ax.axhspan(-2, 2, color=PALE, alpha=0.6, lw=0)
    ax.axhline(0, color=BLUE, lw=1)
    _points(ax, axis, (values - fitted) / np.sqrt(model_of(model).noise.variance(fitted)), flags)
    return ax


def _rows(model: Any, X: Any, y: ArrayLike, censored: Any) -> tuple[Array, Array, Array]:
    if not isinstance(model, CurveRegressor):
        raise ValueError(f"This plots a CurveRegressor. Use plot.fit for a {type(model).__name__}.")
    cells = predictor_of(model).read(X)
    values = numbers_for("y", y, len(cells), allow_gaps=True)
    flags = censoring_for(censored, len(cells))
    flags = np.zeros(len(cells), np.int8) if flags is None else flags
    complete = ~np.isnan(cells.sum(1) + values)
    return cells[complete], values[complete], flags[complete]


def _fitted(model: CurveRegressor, cells: Array) -> Array:
    if predictor_of(model).correction is not None:
        return predictor_of(model).dist(cells).mean()
    return model_of(model).fitted(predictor_of(model).encoding.encode(cells))


def _axis(model: CurveRegressor, cells: Array, labels: tuple[str, str] | None) -> _Axis:
    if cells.shape[1] > 1:
        return _Axis("fitted value", _fitted(model, cells), False)
    label, x = labels[0] if labels else predictor_of(model).encoding.names[0], cells[:, 0]
    doses = np.unique(x[x > 0])
    if x.min() < 0 or len(doses) < 3:
        return _Axis(label, x, False)
    if doses[-1] < _DILUTED * doses[0] or np.median(doses) > _CROWDED * doses[-1]:
        return _Axis(label, x, False)
    if x.all():
        return _Axis(label, x, True)
    blank = doses[0] / _BLANK_GAP
    return _Axis(label, np.where(x > 0, x, blank), True, blank)


def _bands(
    ax: Axes, model: Any, cells: Array, places: Array, coverage: float, named: bool = True
) -> None:
    dist = predictor_of(model).dist(cells)
    mean, bounds = _fitted(model, cells), np.array(dist.interval(coverage))
    noise = model_of(model).noise.variance(mean)
    ignorance = model_of(model).tangent_variance(predictor_of(model).encoding.encode(cells))
    inner = mean + (bounds - mean) * np.sqrt(ignorance / (noise + ignorance))
    names = (f"{100 * coverage:.4g}% of readings", "the curve itself") if named else (None, None)
    ax.fill_between(places, *bounds, color=PALE, lw=0, label=names[0])
    ax.fill_between(places, *inner, color=ORANGE, alpha=0.45, lw=0, label=names[1])
    ax.plot(places, mean, color=BLUE, lw=1.3)


def _points(ax: Axes, axis: _Axis, heights: Array, flags: Array) -> None:
    size = 4.5 if len(heights) < 200 else 2
    for flag, (marker, name) in _MARKS.items():
        if (chosen := flags == flag).any():
            face = "none" if flag else GREY
            style: dict[str, Any] = {"color": GREY, "mfc": face, "ms": size, "alpha": 0.8}
            ax.plot(axis.places[chosen], heights[chosen], marker, label=name, **style)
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
