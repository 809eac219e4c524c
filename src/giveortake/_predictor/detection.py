"""The least amounts that a calibration can tell from a blank, and can measure.

The definitions are those of ISO 11843-2 and DIN 32645, read off the prediction band. For a line
with constant noise they give the standards' closed forms.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from giveortake._core.types import Array
from giveortake._predictor.band import Band, Spread, find_roots

# DIN 32645's k = 3: at the quantification limit the interval is a third of the amount each way.
_RELATIVE_ERROR = 1 / 3


class Limits(NamedTuple):
    """Amounts, one for each row of cells. Infinity where no amount among the standards will do."""

    decision: Array
    """A blank gives a result above it with chance α."""
    detection: Array
    """An amount at it gives a result below the decision limit with chance β."""
    quantification: Array
    critical: Array
    """The reading at the decision limit."""
    direction: Array
    """+1 where the signal rises with the amount, and −1 where it falls."""


def find_limits(band: Band, cells: Array, replicates: Array, alpha: float, beta: float) -> Limits:
    """NaN for a row whose model has no answer at zero."""
    levels = np.array([[alpha], [1 - alpha], [beta], [1 - beta], [alpha / 2], [1 - alpha / 2]])
    grid = band.grid[(band.grid >= 0) & (band.grid <= band.column.high)]
    along = band.along(grid, cells, levels)
    # The way in which the signal first goes far from the blank's: a peak comes back later.
    change = along.mean - along.mean[:, :1]
    first_far = (np.abs(change) >= np.abs(change).max(1, keepdims=True) / 2).argmax(1)
    direction = np.sign(change[np.arange(len(cells)), first_far])
    blank = Spread(*(part[..., 0] for part in along))
    lower, upper = blank.edges(replicates)[:2]
    critical = np.where(direction > 0, upper, lower)

    def decided(spread: Spread, x: Array, rows: Array) -> Array:
        return direction[rows] * (spread.mean - critical[rows])

    def detected(spread: Spread, x: Array, rows: Array) -> Array:
        """A result is compared with the fitted blank, so the ignorance there is what counts."""
        towards_blank = np.where(direction[rows] > 0, spread.quantiles[2], spread.quantiles[3])
        share = spread.share(replicates[rows], blank.ignorance[rows])
        return decided(spread, x, rows) - share * np.abs(towards_blank - spread.mean)

    def quantified(spread: Spread, x: Array, rows: Array) -> Array:
        """The slope is taken over the interval itself, which also serves a model made of steps."""
        x, wide = np.broadcast_arrays(x, rows)
        below, above = (
            band.at(x.ravel() * (1 + side * _RELATIVE_ERROR), cells[wide.ravel()], levels[:0]).mean
            for side in (-1, 1)
        )
        lower, upper = spread.edges(replicates[rows])[4:]
        return direction[rows] * (above - below).reshape(x.shape) - (upper - lower)

    def least(margin: Callable[[Spread, Array, Array], Array]) -> Array:
        """The first amount at which a margin turns positive."""
        rows = np.arange(len(cells))
        margins = margin(along, grid, rows[:, None])
        after = np.maximum((margins > 0).argmax(1), 1)
        roots = find_roots(
            lambda x, some: margin(band.at(x, cells[some], levels), x, some),
            (grid[after - 1], grid[after]),
            (margins[rows, after - 1], margins[rows, after]),
        )
        roots = np.where((margins > 0).any(1), roots, np.inf)
        return np.where(np.isnan(critical), np.nan, roots)

    detection = least(detected)
    quantification = np.maximum(least(quantified), detection)
    return Limits(least(decided), detection, quantification, critical, direction)
