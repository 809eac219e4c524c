"""Plots of an experiment: the means of a column's levels, and how they differ."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from numpy.typing import ArrayLike

from giveortake._core.types import Array
from giveortake._data.rows import numbers_for
from giveortake._data.table import as_table
from giveortake._estimators.base import means_in, predictor_of
from giveortake._inference.comparisons import Means
from giveortake.plot._style import BLUE, GREY, PALETTE, axes, legend, level_ticks, shortened

# Of the distance between two levels, for all series of one level together.
_WIDTH = 0.7


def means(
    model: Any,
    column: str,
    X: Any = None,
    y: ArrayLike | None = None,
    *,
    by: str | Sequence[str] | None = None,
    coverage: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The mean of each level with its interval, as `model.means` gives it, over the rows of X.

    `by` gives a series for each of its levels. `y` is by default the target's column of X.
    """
    found, target = means_in(model, column, by), getattr(model, "target_name_", "mean")
    n_series, n_levels = found.rows.shape[:2]
    table, gap = found.table(coverage), _WIDTH / n_series
    rate = predictor_of(model).target.rate
    ax = axes(ax, found.column, f"{target} / {rate.name}" if rate and rate.name else target)
    offsets = (np.arange(n_series) - (n_series - 1) / 2) * gap
    colours = [PALETTE[at % len(PALETTE)] for at in range(n_series)]
    if X is not None:
        cells = predictor_of(model).read(X)
        series, levels = np.divmod(found.places(cells), n_levels)
        values, known = _outcomes(X, y, target, len(cells)), series >= 0
        if (sizes := predictor_of(model).target.sizes(cells)) is not None:
            values = values / np.where(sizes > 0, sizes, np.nan)
        scatter = np.random.default_rng(0).uniform(-1, 1, len(cells)) * min(gap / 4, 0.1)
        places = levels + offsets[series] + scatter
        shades = np.array(colours if n_series > 1 else [GREY])[series[known]]
        ax.scatter(places[known], values[known], 12, shades, alpha=0.35, linewidths=0)
    for at, name in enumerate(found.series):
        own, places = table[at * n_levels : (at + 1) * n_levels], np.arange(n_levels) + offsets[at]
        ends = _within_reach(own["lower"].to_numpy(), own["upper"].to_numpy(), table["estimate"])
        ax.vlines(places, *ends, color=colours[at], linewidth=2)
        label = f" {shortened(name, 16)}"  # one that starts with _ would be left out
        label = label if name else f"mean, with its {100 * coverage:.4g}% interval"
        ax.plot(places, own["estimate"].to_numpy(), "o", color=colours[at], label=label)
    level_ticks(ax, found.levels)
    return legend(ax, ", ".join(found.by))


def comparisons(
    model: Any,
    column: str | None = None,
    reference: Any = None,
    *,
    of: str | None = None,
    by: str | Sequence[str] | None = None,
    coverage: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """A forest plot of `model.compare`. An interval that misses the line is a clear difference."""
    found = means_in(model, column, by, of)
    return forest(found, found.compared(reference, coverage), coverage, ax)


def forest(found: Means, table: pl.DataFrame, coverage: float, ax: Axes | None = None) -> Axes:
    kind, sign = ("ratio", "/") if found.ratios else ("difference", "−")
    ax = axes(ax, f"{kind}, with {100 * coverage:.4g}% intervals", "")
    scale = np.log if found.ratios else np.positive
    with np.errstate(divide="ignore"):
        figures = [scale(table[name].to_numpy()) for name in ("lower", "upper", "estimate")]
    ends = _within_reach(figures[0], figures[1], np.append(figures[2], 0.0))
    places = -np.arange(len(table))
    ax.axvline(float(found.ratios), color=GREY, linewidth=1)
    ax.hlines(places, *(np.exp(ends) if found.ratios else ends), color=BLUE)
    ax.plot(table["estimate"].to_numpy(), places, "o", color=BLUE, markersize=4)
    names = [
        f"{shortened(level, 14)} {sign} {shortened(other, 14)}"
        + "".join(f", {shortened(own, 12)}" for own in within)
        for level, other, *within in table[:, : 2 + len(found.by)].rows()
    ]
    ax.set_yticks(places, names, parse_math=False, usetex=False)
    ax.set_ylim(0.5 - len(table), 0.5)
    if found.ratios:
        _ratio_ticks(ax)
    else:
        ax.locator_params("x", nbins=5)
    return ax


def _ratio_ticks(ax: Axes) -> None:
    ax.set_xscale("log")
    decades = np.ptp(np.log10(ax.get_xlim()))
    steps = (1,) if decades > 2.5 else (1, 2, 5) if decades > 0.8 else (1, 1.5, 2, 3, 5, 7)
    ax.xaxis.set_major_locator(LogLocator(subs=steps, numticks=8))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())


def _within_reach(lower: Array, upper: Array, others: ArrayLike) -> Array:
    """An open end runs well past everything else."""
    every = np.concatenate([lower, upper, np.asarray(others, float)])
    finite = np.append(every[np.isfinite(every)], [] if np.isfinite(every).any() else [0.0])
    margin = np.ptp(finite) / 4 or 1.0
    return np.clip([lower, upper], finite.min() - margin, finite.max() + margin)


def _outcomes(X: Any, y: ArrayLike | None, target: str, n_rows: int) -> Array:
    if y is None:
        table = as_table(X)
        if target not in table.names:
            raise ValueError(f"X has no column {target!r}, so give the outcomes as y.")
        y = table.series(table.names.index(target))
    return numbers_for("y", y, n_rows, allow_gaps=True)
