"""A model's prediction band along one input, while the others are held."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from giveortake._core.types import Array
from giveortake._data.columns import NumberColumn
from giveortake.distributions import Distribution, Limited, StudentT
from giveortake.distributions._mixture import as_mixture

# Points among the standards, evenly and again by the logarithm, and points to each side of them.
_INSIDE, _OUTSIDE = 65, 28
# In spans of the standards. An interval that reaches further is reported as open.
_FURTHEST = 1e3
# A dilution series that starts at zero is searched down to this share of its top.
_FAINTEST = 1e-9
_ROOT_STEPS = 60
_ROOT_TOLERANCE = 1e-8
_BLOCK_ROWS = 8192


class Spread(NamedTuple):
    """Of single readings."""

    mean: Array
    quantiles: Array
    noise: Array
    ignorance: Array

    def share(self, replicates: Array | float, ignorance: Array | None = None) -> Array:
        """How wide the band of a mean of replicates is, against that of one reading."""
        ignorance = self.ignorance if ignorance is None else ignorance
        return np.sqrt((self.noise / replicates + ignorance) / (self.noise + self.ignorance))

    def edges(self, replicates: Array | float) -> Array:
        """The quantiles for a mean of replicates, which share the model's ignorance."""
        return self.mean + self.share(replicates) * (self.quantiles - self.mean)


@dataclass(frozen=True)
class Band:
    spread: Callable[[Array, Array], Spread]
    """From cells and quantile levels: of a reading, or of the mean."""
    index: int
    column: NumberColumn
    """The input that varies, and its position among the cells."""
    defined: Callable[[Array], Array] | None = None
    """Which rows of cells the model has an answer for, if not all."""
    least: float = -np.inf
    """No smaller input is looked at."""

    @cached_property
    def grid(self) -> Array:
        """Values of the input that are close enough for the band to be simple between them."""
        low, high = self.column.low, self.column.high
        beyond = (high - low) * np.geomspace(1 / _INSIDE, _FURTHEST, _OUTSIDE)
        parts = [np.linspace(low, high, _INSIDE), low - beyond, high + beyond]
        if low >= 0:
            parts += [np.zeros(1), np.geomspace(low or high * _FAINTEST, high, _INSIDE)]
            parts.append((low or high * _FAINTEST) * np.geomspace(1e-4, 0.8, _OUTSIDE // 2))
        grid = np.unique(np.concatenate(parts))
        return grid[grid >= self.least]

    @property
    def has_blank(self) -> bool:
        """Whether the standards come near enough to zero for that to mean "none of it"."""
        return 0 <= self.column.low <= self.column.high / 2

    def at(self, x: Array, cells: Array, levels: Array) -> Spread:
        """One x for each row of cells. `levels` has shape (k, 1) or (k, rows).

        Everything is NaN where the model has no answer.
        """
        cells = cells.copy()
        cells[:, self.index] = x
        levels = np.broadcast_to(levels, (len(levels), len(x)))
        figures = np.full((3 + len(levels), len(x)), np.nan)
        known = np.isfinite(x)
        if self.defined is not None:
            known[known] = self.defined(cells[known])
        rows = np.flatnonzero(known)
        for start in range(0, len(rows), _BLOCK_ROWS):
            block = rows[start : start + _BLOCK_ROWS]
            mean, quantiles, noise, ignorance = self.spread(cells[block], levels[:, block])
            figures[:3, block], figures[3:, block] = (mean, noise, ignorance), quantiles
        return Spread(figures[0], figures[3:], figures[1], figures[2])

    def along(self, x: Array, cells: Array, levels: Array) -> Spread:
        """Every x for every row of cells: figures of shape (rows, len(x))."""
        cells = cells.copy()
        cells[:, self.index] = 0.0
        _, first, which = np.unique(
            np.nan_to_num(cells, nan=-np.inf), axis=0, return_index=True, return_inverse=True
        )
        flat = self.at(np.tile(x, len(first)), cells[first].repeat(len(x), 0), levels)
        shaped = (part.reshape(*part.shape[:-1], len(first), len(x)) for part in flat)
        return Spread(*(part[..., which.ravel(), :] for part in shaped))


def of_readings(dist_at: Callable[[Array], Distribution], cells: Array, levels: Array) -> Spread:
    dist = dist_at(cells)
    parts = as_finite(dist)
    return Spread(
        dist.mean(), dist.ppf(levels), parts.aleatoric_std() ** 2, parts.epistemic_std() ** 2
    )


def as_finite(dist: Distribution) -> Distribution:
    """With few standards a Student-t has no variance, but its two parts still have a ratio."""
    inner = dist.unlimited if isinstance(dist, Limited) else dist
    return as_mixture(inner) if isinstance(inner, StudentT) else dist


def find_roots(
    miss: Callable[[Array, Array], Array], ends: tuple[Array, Array], misses: tuple[Array, Array]
) -> Array:
    """Where `miss(x, rows)` is zero between ends at which its signs differ: the Illinois method."""
    (old, new), (old_miss, new_miss) = ends, misses
    roots = np.where(np.abs(old_miss) < np.abs(new_miss), old, new)
    enough = _ROOT_TOLERANCE * np.abs(new_miss - old_miss)
    narrow = _ROOT_TOLERANCE * np.abs(new - old)
    going = np.sign(old_miss) * np.sign(new_miss) < 0
    rows = np.arange(len(roots))
    for _ in range(_ROOT_STEPS):
        rows, old, new, old_miss, new_miss = (
            part[going] for part in (rows, old, new, old_miss, new_miss)
        )
        if not len(rows):
            break
        x = roots[rows] = new + (old - new) * (new_miss / (new_miss - old_miss))
        found = miss(x, rows)
        crossed = np.sign(found) != np.sign(new_miss)
        old, old_miss = np.where(crossed, new, old), np.where(crossed, new_miss, old_miss / 2)
        new, new_miss = x, found
        going = (np.abs(found) > enough[rows]) & (np.abs(new - old) > narrow[rows])
    return roots
