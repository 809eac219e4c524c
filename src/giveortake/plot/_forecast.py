"""The plot of a series in time, with what was forecast for it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from giveortake._core.types import Array
from giveortake._data.columns import NumberColumn, TextColumn
from giveortake._data.encoding import Encoding
from giveortake._estimators.backtest import by_step
from giveortake._estimators.frontier import Frontier
from giveortake._predictor.predictor import Predictor
from giveortake.distributions import Distribution
from giveortake.plot._effects import along
from giveortake.plot._style import BLUE, GREY, ORANGE, PALE, axes, input_ticks, legend, shortened

# More of the latest times than this merge into a wash.
_SHOWN_ROWS = 200
# The rows shown are half of the history, so this looks as far ahead as the checks did.
_AHEAD = 0.25
# Of the coverage, for the darker band of the fan: a half, beside 90%.
_INNER = 5 / 9


def clock_of(encoding: Encoding) -> int | None:
    """The position of the one column that gives a forecast its time."""
    clocks = [at for at, column in enumerate(encoding.columns) if column.clock]
    return clocks[0] if len(clocks) == 1 else None


def forecast(
    predictor: Predictor,
    cells: Array,
    y: Array,
    dist: Distribution,
    *,
    coverage: float,
    label: str,
    frontier: Frontier | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The latest rows of the longest series, each beside its forecast in `dist`.

    Where the time is the only input, its fan goes on past the last row.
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
    inputs = [own for own in encoding.columns if own.needed and not own.grouping]
    if frontier is not None and len(inputs) == 1 and times[0] < times[-1] == column.high:
        n_ahead = int(np.ceil(_AHEAD * len(np.unique(times)))) + 1
        own = replace(frontier, cells=cells[rows[-1:]])
        later = predictor.read(own.following(encoding, n_ahead))
        _ahead(ax, along(column, later[:, clock]), predictor.dist(later), coverage)
    input_ticks(ax, column.kind, times)
    return legend(ax)


def backtest(result: pl.DataFrame, *, coverage: float = 0.9, ax: Axes | None = None) -> Axes:
    """The result of `giveortake.backtest` by steps ahead: the mean absolute error beside the naive
    forecast's, and how often the intervals held. They were made to hold `coverage`."""
    steps = by_step(result)
    ax = axes(ax, "steps ahead", "mean absolute error")
    ax.plot(steps["ahead"], steps["mae"], ".-", color=BLUE, label="forecast")
    ax.plot(steps["ahead"], steps["naive_mae"], ".-", color=GREY, label="naive forecast")
    top = ax.get_ylim()[1]
    ax.set(yticks=[tick for tick in ax.get_yticks() if 0 <= tick <= top], ylim=(0, 2.3 * top))
    ax.locator_params("x", integer=True)
    held, label = ax.twinx(), f"{100 * coverage:.4g}% intervals held"
    held.plot(steps["ahead"], steps["coverage"], ".-", color=ORANGE)
    held.axhline(coverage, color=ORANGE, linestyle=":", linewidth=1)
    ax.plot([], [], ".-", color=ORANGE, label=label)
    ticks = [0, 0.5, coverage]
    held.set(ylim=(-1.2, 1.05), yticks=ticks, yticklabels=[f"{100 * tick:.4g}%" for tick in ticks])
    held.tick_params(labelcolor=ORANGE)
    held.spines["top"].set_visible(False)
    return legend(ax)


def _ahead(ax: Axes, places: Any, dist: Distribution, coverage: float) -> None:
    for share, label in ((coverage, "what comes next"), (coverage * _INNER, None)):
        ax.fill_between(places, *dist.interval(share), color=ORANGE, alpha=0.25, lw=0, label=label)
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
