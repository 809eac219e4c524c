"""How the errors of several targets move together: the correlation of a Gaussian copula."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, special
from scipy.stats import qmc

from giveortake._core.threads import row_blocks
from giveortake._core.types import Array
from giveortake._data.rows import HeldOut
from giveortake._metrics import outcomes, pit_range

# Scores are cut here, so that one wild row cannot decide a correlation.
_FURTHEST = 3.5
# An exact outcome is taken as a range of scores this wide, which is a density in all but name.
_LEAST_WIDTH = 1e-4
# So many points stand for the range of scores that a tied or censored outcome covers.
_NODES = 12
_STRONGEST = 0.9999
# So many even points fix a joint chance to about 0.002.
_CHANCE_POINTS, _CHANCE_ROWS = 4096, 256


class Scores(NamedTuple):
    """The normal scores of held-out outcomes. A tied or censored outcome covers a range."""

    rows: Array
    low: Array
    high: Array
    nodes: Array
    """Equally likely scores within each range, of shape (rows, 1 or more)."""

    @classmethod
    def of(cls, held: HeldOut, sides: Array | None) -> Scores:
        """Standardised, since a bias or a wrong spread says nothing of the correlation."""
        low, high = pit_range(held.dist, *outcomes(held.dist, held.y, sides))
        n_nodes = _NODES if np.any(high > low) else 1
        levels = low[:, None] + (high - low)[:, None] * (np.arange(n_nodes) + 0.5) / n_nodes
        nodes = np.clip(special.ndtri(levels), -_FURTHEST, _FURTHEST)
        low = np.minimum(special.ndtri(low), nodes[:, 0] - _LEAST_WIDTH)
        high = np.maximum(special.ndtri(high), nodes[:, -1] + _LEAST_WIDTH)
        centre, spread = nodes.mean(), max(nodes.std(), _LEAST_WIDTH)
        return cls(held.rows, *((part - centre) / spread for part in (low, high, nodes)))


def correlate(first: Scores, second: Scores) -> tuple[float, int]:
    """The most probable correlation, and the number of rows behind it.

    The prior is proportional to 1 − ρ², which shrinks the estimate from few rows towards 0.
    """
    if first.nodes.shape[1] > second.nodes.shape[1]:
        first, second = second, first
    common, mine, theirs = np.intersect1d(first.rows, second.rows, return_indices=True)
    given, low, high = first.nodes[mine], second.low[theirs, None], second.high[theirs, None]

    def loss(rho: float) -> float:
        rest = np.sqrt(1 - rho**2)
        start, end = (low - rho * given) / rest, (high - rho * given) / rest
        side = np.where(start > 0, -1.0, 1.0)  # chances are accurate in the lower tail
        chances = np.abs(special.ndtr(side * end) - special.ndtr(side * start)).mean(1)
        return -np.log(np.maximum(chances, 1e-300)).sum() - np.log1p(-(rho**2))

    if not len(common) or not (np.ptp(given) and np.ptp(second.nodes[theirs])):
        return 0.0, len(common)
    found = optimize.minimize_scalar(loss, bounds=(-_STRONGEST, _STRONGEST), method="bounded")
    return float(found.x), len(common)


def root_of(correlation: Array) -> Array:
    """R with unit rows and R Rᵀ near `correlation`. Pairs measured on different rows may
    contradict each other, and are then drawn together."""
    values, vectors = np.linalg.eigh(correlation)
    root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
    return root / np.linalg.norm(root, axis=1, keepdims=True)


def chance_of_all(levels: Sequence[tuple[Array, Array]], correlation: Array) -> Array:
    """For each row, the chance that every target's quantile level lies between its two ends."""
    even = qmc.Sobol(len(levels), seed=0).random(_CHANCE_POINTS)
    points = special.ndtr(root_of(correlation) @ special.ndtri(even).T)
    chances = np.empty(len(levels[0][0]))
    for rows in row_blocks(len(chances), _CHANCE_ROWS):
        inside = [
            (low[rows, None] < own) & (own <= high[rows, None])
            for (low, high), own in zip(levels, points, strict=True)
        ]
        chances[rows] = np.logical_and.reduce(inside).mean(1)
    each = np.array([high - low for low, high in levels])
    return np.clip(chances, 1 - (1 - each).sum(0), each.min(0))
