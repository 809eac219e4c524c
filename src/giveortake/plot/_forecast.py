"""The plot of a series in time, with what was forecast for it."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from giveortake._core.types import Array
from giveortake._data.columns import NumberColumn, TextColumn
from giveortake._data.encoding import Encoding
from giveortake._predictor.predictor import Predictor
from giveortake.distributions import Distribution
from giveortake.plot._effects import along
from giveortake.plot._style import BLUE, GREY, ORANGE, PALE, axes, input_ticks, legend, shortened

# More of the latest times than this merge into a wash.
_SHOWN_ROWS = 200
# The rows shown are half of the history, so this looks as far ahead as the checks did.
_AHEAD = 0.25


def clock_of(encoding: Encoding) -> int | None:
    """The position of the one column that gives a forecast its time."""
    clocks = [at for at, column in enumerate(encoding.columns) if getattr(column, "clock", False)]
    return clocks[0] if len(clocks) == 1 else None


def forecast(
    predictor: Predictor,
    cells: Array,
    y: Array,
    dist: Distribution,
    *,
    coverage: float,
    label: str,
    ax: Axes | None = None,
) -> Axes:
    """The latest rows of the longest series, each beside its forecast in `dist`.

    Where dates are the only input, the forecast goes on past the last row.
    """
    encoding = predictor.encoding
    clock = clock_of(encoding)
    assert clock is not None
    column = encoding.columns[clock]
    assert isinstance(column, NumberColumn)
    rows, name = _longest_series(encoding, cells)
    rows = rows[np.argsort(cells[rows, clock], stable=True)][-_SHOWN_ROWS:]
    times = cells[rows, clock]
    places = along(column, times)
    lower, upper = dist[rows].interval(coverage)
    ax = axes(ax, column.name, f"{label}, {name}" if name else label)
    ax.fill_between(places, lower, upper, color=PALE, lw=0, label=f"{100 * coverage:.4g}% interval")
    ax.plot(places, dist[rows].mean(), color=BLUE, lw=1.2, label="forecast")
    ax.plot(places, y[rows], ".", color=GREY, markersize=5, label="observed")
    inputs = [own for own in encoding.columns if not (own.ignored or own.grouping)]
    if len(inputs) == 1 and column.kind == "date" and times[0] < times[-1] == column.high:
        spacing = np.median(np.diff(np.unique(times)))
        n_ahead = int(np.ceil(_AHEAD * len(np.unique(times)))) + 1
        later = np.tile(cells[rows[-1]], (n_ahead, 1))
        later[:, clock] += spacing * np.arange(1, n_ahead + 1)
        _ahead(ax, along(column, later[:, clock]), predictor.dist(later), coverage)
    input_ticks(ax, column.kind, times)
    return legend(ax)


def _ahead(ax: Axes, places: Any, dist: Distribution, coverage: float) -> None:
    lower, upper = dist.interval(coverage)
    ax.fill_between(places, lower, upper, color=ORANGE, alpha=0.3, lw=0, label="what comes next")
    ax.plot(places, dist.mean(), color=ORANGE, lw=1.2)


def _longest_series(encoding: Encoding, cells: Array) -> tuple[Array, str]:
    """Its rows, and its name if the table has several."""
    rows, labels = np.arange(len(cells)), []
    for at, column in enumerate(encoding.columns):
        if isinstance(column, TextColumn) and column.grouping:
            codes = np.nan_to_num(cells[rows, at], nan=-1)
            found, counts = np.unique(codes, return_counts=True)
            code = int(found[np.argmax(counts)])
            rows = rows[codes == code]
            labels.append("(new)" if code < 0 else column.levels[code] or "(missing)")
    return rows, shortened(" ".join(labels))
