"""A diverse batch of rows, each chosen as if those before it had been measured.

A measurement shrinks the ignorance of the rows that share its error, whatever its outcome. So a
batch is a pivoted Cholesky factorisation, of which only the picked columns are ever formed.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from giveortake._core.types import Array
from giveortake._data.columns import Column, NumberColumn
from giveortake._data.sampling import even_sample
from giveortake._inspect.goals import Goal
from giveortake._inspect.ranges import weakest_dilution
from giveortake._predictor.predictor import Predictor
from giveortake.distributions._mixture import as_mixture

# What a row loses for each std of its ignorance that earlier picks will remove.
_OVERLAP = 1.0
# Rows are twins if no input differs by this share of its range.
_TWINS = 0.05
# A large batch may lie closer, so that along one input it need not cover more than this share.
_BATCH_WIDTH = 0.3
# Ignorance that the model calls a row's own is still shared within about this share of each range.
_REACH = 0.2
# So many rows stand for all candidates in judging how much a pick teaches.
_WITNESSES = 256
# No measurement counts as more exact than this share of its variance, which keeps pivots positive.
_LEAST_NOISE = 1e-6


def moments(predictor: Predictor, cells: Array) -> tuple[Array, Array, Array]:
    """The latent mean, and the stds of ignorance and of noise. They are finite from any model."""
    latent = as_mixture(predictor.latent(cells))  # type: ignore[arg-type]
    return latent.mean(), latent.epistemic_std(), latent.aleatoric_std()


@dataclass(frozen=True)
class Layout:
    """Where rows lie, with each input's range as the unit. Two labels are one apart."""

    places: Array
    graded: Array

    @classmethod
    def of(cls, columns: list[Column], cells: Array) -> Layout:
        varying = [
            (column, values)
            for column, values in zip(columns, cells.T, strict=True)
            if not column.ignored and len(np.unique(values)) > 1
        ]
        places = np.array([_places(*pair) for pair in varying]).reshape(-1, len(cells))
        return cls(places, np.array([column.continuous for column, _ in varying], dtype=bool))

    def apart(self, rows: Array) -> tuple[Array, Array]:
        """From every row to each of these: the mean squared difference, and the largest one."""
        squares, largest = np.zeros((2, self.places.shape[1], len(rows)))
        for places, graded in zip(self.places, self.graded, strict=True):
            difference = np.abs(places[:, None] - places[rows])
            if not graded:
                difference = np.sign(difference)
            squares += difference**2
            np.maximum(largest, difference, out=largest)
        return squares / max(len(self.places), 1), largest


@dataclass(frozen=True)
class Ignorance:
    """The covariance of the model's errors at some rows."""

    dense: Array
    grouped: list[tuple[Array, Array]]
    rest: Array
    """The std that those loadings leave over."""
    layout: Layout

    @classmethod
    def of(cls, predictor: Predictor, cells: Array, std: Array) -> Ignorance:
        dense, grouped = predictor.shared(cells)
        # A row without a key shares that part with no group.
        keyed = [(keys, own * ~np.isnan(keys)[:, None]) for keys, own in grouped]
        loaded = np.vecdot(dense, dense) + sum(np.vecdot(own, own) for _, own in keyed)
        shrink = np.divide(std, np.sqrt(loaded), out=np.ones(len(std)), where=loaded > std**2)
        return cls(
            dense * shrink[:, None],
            [(keys, own * shrink[:, None]) for keys, own in keyed],
            np.sqrt(np.maximum(std**2 - loaded, 0)),
            Layout.of(predictor.encoding.columns, cells),
        )

    def covariance(self, rows: Array) -> Array:
        """Of every row with each of these."""
        nearness = np.exp(-self.layout.apart(rows)[0] / (2 * _REACH**2))
        total = self.dense @ self.dense[rows].T + np.outer(self.rest, self.rest[rows]) * nearness
        for keys, own in self.grouped:
            total += (keys[:, None] == keys[rows]) * (own @ own[rows].T)
        return total


def choose(
    predictor: Predictor, cells: Array, n: int, goal: Goal, stale: Array, typical: Array
) -> Array:
    """The indices of `n` rows, best first.

    `stale` rows are taken only when no others are left. `typical` lists the rows that are a fair
    sample of all candidates, about which the goal "learn" wants to know.
    """
    mean, std, noise_std = moments(predictor, cells)
    if goal.learns and not std.any():
        raise ValueError(
            "The goal 'learn' needs a model that knows its own ignorance, and this one has none. "
            "Fit the default model, or a linear one with its whole posterior."
        )
    ignorance = Ignorance.of(predictor, cells, std)
    noise = np.maximum(noise_std**2, np.maximum(_LEAST_NOISE * std**2, np.finfo(float).tiny))
    promise = goal.promise(mean, std)
    witnesses = typical[even_sample(len(typical), _WITNESSES if goal.learns else 0)]
    taught = ignorance.covariance(witnesses)
    variance = std**2
    factors = np.empty((n, len(cells)))
    nearest = np.full(len(cells), np.inf)
    free = np.ones(len(cells), dtype=bool)
    picks = np.empty(n, dtype=np.intp)
    for turn in range(n):
        if goal.learns:
            merit = np.vecdot(taught, taught) / (variance + noise)
        else:
            merit = promise - _OVERLAP * (std - np.sqrt(variance))
        allowed = _allowed(free, stale, nearest, min(_TWINS, _BATCH_WIDTH / n))
        pick = picks[turn] = allowed[np.argmax(merit[allowed])]
        row = picks[turn : turn + 1]
        column = ignorance.covariance(row)[:, 0] - factors[:turn, pick] @ factors[:turn]
        factor = factors[turn] = column / np.sqrt(variance[pick] + noise[pick])
        variance = np.maximum(variance - factor**2, 0)
        taught -= np.outer(factor, factor[witnesses])
        nearest = np.minimum(nearest, ignorance.layout.apart(row)[1][:, 0])
        free[pick] = False
    return picks


def _allowed(free: Array, stale: Array, nearest: Array, radius: float) -> Array:
    """The rows that are new and no twin of a pick, or else those that come closest to that."""
    if np.any(free & ~stale):
        free = free & ~stale
    farthest = nearest[free].max()
    return np.flatnonzero(free & (nearest >= (radius if farthest >= radius else farthest / 2)))


def _places(column: Column, values: Array) -> Array:
    """A dilution series goes by its logarithm. A gap lies a whole range below every value."""
    if isinstance(column, NumberColumn) and column.continuous:
        ends = np.array([column.low, column.high])
        if (weakest := weakest_dilution(column, *ends)) is not None:
            values, ends = np.arcsinh(values / weakest), np.arcsinh(ends / weakest)
        span = np.nanmax(values) - np.nanmin(values)
        if column.high > column.low:
            span = min(span, np.ptp(ends))
        values = (values - np.nanmin(values)) / (span or 1.0)
    return np.where(np.isnan(values), np.nanmin(values) - 1, values)
