"""Plots of predictions against what happened."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy import stats

from giveortake._metrics import observed
from giveortake.distributions import Distribution
from giveortake.plot._style import BLUE, GREY, ORANGE, PALE, axes, legend


def predicted(
    dist: Distribution, y: ArrayLike, *, coverage: float = 0.9, ax: Axes | None = None
) -> Axes:
    """Predicted against observed, with intervals, for at most 300 evenly chosen rows."""
    y = observed(dist, y)
    rows = np.argsort(y)[np.linspace(0, len(y) - 1, min(len(y), 300)).astype(int)]
    dist, y = dist[rows], y[rows]
    lower, upper = dist.interval(coverage)
    held, ax = (lower <= y) & (y <= upper), axes(ax, "observed", "predicted")
    for some, colour, label in ((held, BLUE, "interval held"), (~held, ORANGE, "missed")):
        ax.vlines(y[some], lower[some], upper[some], color=colour, alpha=0.3, linewidth=1)
        ax.plot(y[some], dist.mean()[some], ".", color=colour, markersize=4, label=label)
    ax.plot(y[[0, -1]], y[[0, -1]], color=GREY, linewidth=1)
    return legend(ax)


def calibration(dist: Distribution, y: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """How often central intervals held against how often they promised to."""
    needed, levels = np.abs(2 * dist.cdf(observed(dist, y)) - 1), np.linspace(0, 1, 51)
    ax = axes(ax, "promised coverage", "observed coverage")
    low, high = np.array(stats.binom.interval(0.95, needed.size, levels)) / needed.size
    ax.fill_between(levels, low, high, color=PALE, label="range of chance")
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=1)
    ax.plot(levels, [np.mean(needed <= level) for level in levels], color=BLUE, label="model")
    return legend(ax)


def pit(dist: Distribution, y: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """A histogram of where each outcome fell in its distribution. Calibrated means level."""
    ranks = dist.cdf(observed(dist, y)).ravel()
    bins = int(np.clip(len(ranks) // 20, 5, 20))
    ax = axes(ax, "quantile at which the outcome fell (PIT)", "rows")
    ax.axhspan(
        *stats.binom.interval(0.95, len(ranks), 1 / bins), color=PALE, label="range of chance"
    )
    ax.hist(ranks, bins, range=(0, 1), color=BLUE, alpha=0.75, rwidth=0.9)
    ax.margins(y=0.18)
    return legend(ax)


def errors(dist: Distribution, y: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """The size of the errors against the uncertainty that was claimed for them."""
    error, claimed = np.abs(observed(dist, y) - dist.mean()), dist.std()
    order = np.argsort(claimed)[: np.isfinite(claimed).sum()]
    ax = axes(ax, "claimed standard deviation", "size of the error")
    some = order[:: len(order) // 1000 + 1]
    ax.plot(claimed[some], error[some], ".", color=BLUE, alpha=0.25, markersize=4)
    if len(order):
        groups = np.array_split(order, int(np.clip(len(order) // 25, 1, 10)))
        x, z = ([np.sqrt(np.mean(v[rows] ** 2)) for rows in groups] for v in (claimed, error))
        ax.plot(x, z, "o-", color=ORANGE, markersize=4, label="root mean square")
    ends = claimed[order[[0, -1]]] if len(order) else np.empty(0)
    ax.plot(ends, ends, color=GREY, linewidth=1, label="as claimed")
    return legend(ax)
