"""Plots of predictions against what happened."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy import stats

from giveortake._core.types import Array
from giveortake._metrics import certain_miss, outcomes, pit_range, share_below
from giveortake.distributions import Distribution, Limited
from giveortake.plot._style import BLUE, GREY, ORANGE, PALE, axes, legend

# More intervals than this merge into a wash.
_SHOWN_ROWS = 300
# Rows with one outcome fan out over this share of a step, or they would hide one another.
_FAN = 0.5


def predicted(
    dist: Distribution,
    y: ArrayLike,
    *,
    coverage: float = 0.9,
    censored: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Predicted against observed, with intervals, for at most 300 evenly chosen rows.

    A censored row is an arrowhead at its limit, and is missed if its interval rules the truth out.
    """
    y, sides = map(np.ravel, outcomes(dist, y, censored))
    dist = dist._flattened()
    rows = np.argsort(y)[np.linspace(0, len(y) - 1, min(len(y), _SHOWN_ROWS)).astype(int)]
    dist, y, sides = dist[rows], y[rows], sides[rows]
    lower, upper = dist.interval(coverage)
    mean = dist.mean()
    held = certain_miss(y, sides, np.clip(y, lower, upper)) == 0
    across = y
    if isinstance(dist, Limited) and dist.step:
        across = y + _FAN * dist.step * _fanned(y, mean)
    ax = axes(ax, "observed", "predicted")
    for some, colour, label in ((held, BLUE, "interval held"), (~held, ORANGE, "missed")):
        ax.vlines(across[some], lower[some], upper[some], color=colour, alpha=0.3, linewidth=1)
        exact = some & (sides == 0)
        ax.plot(across[exact], mean[exact], ".", color=colour, markersize=4, label=label)
        for side, marker in ((-1, "<"), (1, ">")):
            beyond = some & (sides == side)
            if beyond.any():
                ax.plot(across[beyond], mean[beyond], marker, color=colour, markersize=3)
    if sides.any():
        ax.plot([], [], "<" if sides.min() < 0 else ">", color=GREY, markersize=3, label="censored")
    ax.plot(y[[0, -1]], y[[0, -1]], color=GREY, linewidth=1)
    return legend(ax)


def calibration(
    dist: Distribution, y: ArrayLike, *, censored: ArrayLike | None = None, ax: Axes | None = None
) -> Axes:
    """How often central intervals held against how often they promised to.

    A tied or censored outcome counts in part, by the share of its quantiles that lies inside.
    """
    ranks = pit_range(dist, *outcomes(dist, y, censored))
    levels, n_rows = np.linspace(0, 1, 51), ranks[0].size
    held = _below(ranks, (1 + levels) / 2) - _below(ranks, (1 - levels) / 2)
    ax = axes(ax, "promised coverage", "observed coverage")
    low, high = np.array(stats.binom.interval(0.95, n_rows, levels)) / n_rows
    ax.fill_between(levels, low, high, color=PALE, label="range of chance")
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=1)
    ax.plot(levels, held / n_rows, color=BLUE, label="model")
    return legend(ax)


def pit(
    dist: Distribution, y: ArrayLike, *, censored: ArrayLike | None = None, ax: Axes | None = None
) -> Axes:
    """A histogram of where each outcome fell in its distribution. Calibrated means level.

    A tied or censored outcome is spread evenly over the quantiles that it covers.
    """
    ranks = pit_range(dist, *outcomes(dist, y, censored))
    n_rows = ranks[0].size
    bins = int(np.clip(n_rows // 20, 5, 20))
    edges = np.linspace(0, 1, bins + 1)
    ax = axes(ax, "quantile at which the outcome fell (PIT)", "rows")
    ax.axhspan(*stats.binom.interval(0.95, n_rows, 1 / bins), color=PALE, label="range of chance")
    counts = np.diff(_below(ranks, edges))
    ax.hist(edges[:-1], edges.tolist(), weights=counts, color=BLUE, alpha=0.75, rwidth=0.9)
    return legend(ax)


def errors(
    dist: Distribution, y: ArrayLike, *, censored: ArrayLike | None = None, ax: Axes | None = None
) -> Axes:
    """The size of the errors against the uncertainty that was claimed for them.

    For a censored row it shows the least that the error can be.
    """
    y, sides = outcomes(dist, y, censored)
    error, claimed = np.abs(certain_miss(y, sides, dist.mean())), dist.std()
    order = np.argsort(claimed)[: np.isfinite(claimed).sum()]
    label = "least size of the error" if sides.any() else "size of the error"
    ax = axes(ax, "claimed standard deviation", label)
    some = order[:: len(order) // 1000 + 1]
    ax.plot(claimed[some], error[some], ".", color=BLUE, alpha=0.25, markersize=4)
    if len(order):
        groups = np.array_split(order, int(np.clip(len(order) // 25, 1, 10)))
        x, z = ([np.sqrt(np.mean(v[rows] ** 2)) for rows in groups] for v in (claimed, error))
        ax.plot(x, z, "o-", color=ORANGE, markersize=4, label="root mean square")
    ends = claimed[order[[0, -1]]] if len(order) else np.empty(0)
    ax.plot(ends, ends, color=GREY, linewidth=1, label="as claimed")
    return legend(ax)


def _below(ranks: tuple[Array, Array], levels: Array) -> Array:
    """How many outcomes fell below each quantile level. None falls below level 0."""
    return np.array([share_below(*ranks, level).sum() if level else 0.0 for level in levels])


def _fanned(y: Array, mean: Array) -> Array:
    """From −½ to ½ among the rows of each outcome, in the order of their predictions."""
    offsets = np.zeros(len(y))
    for value in np.unique(y):
        rows = np.flatnonzero(y == value)
        offsets[rows[np.argsort(mean[rows])]] = (np.arange(len(rows)) + 0.5) / len(rows) - 0.5
    return offsets
