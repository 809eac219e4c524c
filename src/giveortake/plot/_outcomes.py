"""Counts and lifetimes, beside what a model expects of them."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from giveortake._core.messages import find_column
from giveortake._core.types import Array
from giveortake._data.cells import as_labels
from giveortake._data.rows import censoring_for, numbers_for
from giveortake._data.sampling import even_sample
from giveortake._data.table import as_table
from giveortake._estimators.base import predictor_of
from giveortake._metrics import outcomes
from giveortake.distributions import Distribution
from giveortake.plot._style import BLUE, PALE, PALETTE, axes, legend, shortened

_MOST_BARS = 16
# So many rows give a mean curve as well as all would.
_AVERAGED_ROWS = 500


def counts(
    dist: Distribution, y: ArrayLike, *, censored: ArrayLike | None = None, ax: Axes | None = None
) -> Axes:
    """How many rows have each count, and how many should. Large counts are grouped.

    A censored row counts for each value by that value's chance, given its side of the limit.
    """
    values, sides = map(np.ravel, outcomes(dist, y, censored))
    dist, top = dist._flattened(), max(values.max(), 1.0)
    ends = (
        np.arange(top + 1)
        if top < _MOST_BARS
        else np.unique(np.geomspace(1, top + 1, _MOST_BARS).round()) - 1
    )
    below = dist.cdf(ends[:, None])
    low = np.where(sides < 0, 0.0, dist.cdf(values - 1))
    high = np.where(sides > 0, 1.0, dist.cdf(values))
    given = np.clip((below - low) / np.maximum(high - low, 1e-300), 0, 1)
    seen = np.where(sides == 0, values <= ends[:, None], given).sum(1)
    observed, expected = (
        np.diff(own, prepend=0, append=len(values)) for own in (seen, below.sum(1))
    )
    starts = np.append(0, ends + 1)
    names = [
        f"{a:.0f}" if a == b else f"{a:.0f}–{b:.0f}" for a, b in zip(starts, ends, strict=False)
    ]
    ax = axes(ax, "count", "rows")
    places = np.arange(len(observed))
    ax.bar(places, observed, color=PALE, label="observed")
    ax.plot(places, expected, "o-", color=BLUE, ms=4, lw=1, label="expected")
    ax.set_xticks(
        places, [*names, "more"], rotation=90 if top >= _MOST_BARS else 0, fontsize="small"
    )
    return legend(ax)


def survival(
    model: Any,
    X: Any,
    y: ArrayLike,
    *,
    censored: ArrayLike | None = None,
    by: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The share of these rows that the model expects to outlive each time, over Kaplan and Meier's
    steps. `by` gives a curve for each value of a column of X."""
    predictor = predictor_of(model)
    cells = predictor.read(X)
    times, flags = numbers_for("y", y, len(cells)), censoring_for(censored, len(cells))
    flags = np.zeros(len(cells)) if flags is None else flags
    if np.any(flags < 0):
        raise ValueError("Kaplan and Meier's steps take no time that is only known to be shorter.")
    codes, names = np.zeros(len(cells), int), [""]
    if by is not None:
        table = as_table(X, infer=False)
        at = table.names.index(by := find_column(by, table.names))
        labels = as_labels(table.kinds[at], table.columns[at])
        codes, names = labels.codes, [f" {shortened(str(own), 16)}" for own in labels.levels]
    ax = axes(ax, getattr(model, "target_name_", "time"), "share that outlives it")
    grid = np.linspace(0, 1.05 * times.max(), 150)
    for turn, code in enumerate(np.unique(codes)):
        rows, colour = np.flatnonzero(codes == code), PALETTE[turn % len(PALETTE)]
        steps = _kaplan_meier(times[rows], flags[rows] == 0)
        ax.step(
            *steps,
            where="post",
            color=colour,
            lw=1,
            alpha=0.6,
            label=None if by else "Kaplan–Meier",
        )
        dist = predictor.dist(cells[rows[even_sample(len(rows), _AVERAGED_ROWS)]])
        ax.plot(
            grid, dist.sf(grid[:, None]).mean(1), color=colour, label=names[code] or "the model"
        )
    ax.set_ylim(-0.02, 1.02)
    return legend(ax, by or "")


def _kaplan_meier(times: Array, failed: Array) -> tuple[Array, Array]:
    distinct, which = np.unique(times, return_inverse=True)
    at_risk = np.bincount(which)[::-1].cumsum()[::-1]
    return np.append(0, distinct), np.append(
        1, np.cumprod(1 - np.bincount(which, failed) / at_risk)
    )
