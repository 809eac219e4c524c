"""Where the training rows lie, so that a new combination of ordinary values can be told.

Distances are taken after whitening: a step across a tight relation between columns is a long one.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.encoding import Encoding
from giveortake._data.sampling import even_sample
from giveortake._data.scaler import Scaler
from giveortake._data.training import clusters_of

# Enough rows to place the 99% quantile of a distance, in a few milliseconds.
_SAMPLE_ROWS = 1200
_POINTS = 160
_FOLDS = 4
# Relations between more columns than this cannot be learnt from so few rows.
_MOST_COLUMNS = 200
_LEAST_ROWS = 20
# No relation counts as tighter than this, in standard deviations: cells are rounded.
_THINNEST = 0.01
# The radius lies this far past the 99% quantile, which few rows place poorly.
_MARGIN = 1.1
# Variance is added only from this many radii, which an ordinary row hardly ever reaches.
_WIDENED_FROM = 1.5


@record("support")
@dataclass(frozen=True)
class Support:
    columns: Array
    """Which cells count: the numbers that take more than two values. A spread that followed an
    ordered column would break its order."""
    low: Array
    high: Array
    fill: Array
    scaler: Scaler
    whitening: Array
    points: Array
    radius: float
    """Nearly every fresh row from the same source lies this near to some point."""
    variance: float
    """Of the latent value: how little is known far away. Zero for a model that knows itself."""

    @classmethod
    def fit(cls, cells: Array, encoding: Encoding, variance: float = 0.0) -> Support | None:
        """None where there are no two numbers to combine, or too few rows to say."""
        if not 2 <= len(encoding.numbers) <= _MOST_COLUMNS or len(cells) < _LEAST_ROWS:
            return None
        cells = cells[even_sample(len(cells), _SAMPLE_ROWS)]
        cells = cells[np.unique(clusters_of(cells, encoding), return_index=True)[1]]
        numbers = [
            (index, column)
            for index, column in enumerate(encoding.columns)
            if column.continuous
            and not (column.ignored or column.direction)
            and _is_graded(cells[:, index])
        ]
        if len(numbers) < 2 or len(cells) < max(_LEAST_ROWS, 3 * len(numbers)):
            return None
        columns = np.array([index for index, _ in numbers])
        low, high, fill = (
            np.array([getattr(column, name) for _, column in numbers])
            for name in ("low", "high", "mean")
        )
        values = np.where(np.isnan(cells[:, columns]), fill, cells[:, columns])
        scaler = Scaler.fit(values, np.ones(len(values)), np.ones(len(columns), bool))
        scaled = scaler.transform(values)
        folds = np.arange(len(scaled)) % _FOLDS
        held_out = [
            _nearest(scaled[folds == fold], *_frame(scaled[folds != fold]))
            for fold in range(_FOLDS)
        ]
        radius = _MARGIN * float(np.quantile(np.concatenate(held_out), 0.99, method="higher"))
        return cls(columns, low, high, fill, scaler, *_frame(scaled), max(radius, 0.1), variance)

    def distance(self, cells: Array) -> Array:
        """In radii. A value out of range counts as at its end: the models know of ranges."""
        values = cells[:, self.columns]
        values = np.clip(np.where(np.isnan(values), self.fill, values), self.low, self.high)
        scaled = self.scaler.transform(values)
        return _nearest(scaled, self.whitening, self._points) / self.radius

    def ignorance(self, cells: Array) -> Array:
        """Latent variance that grows, ever more slowly, with the distance."""
        beyond = np.maximum(self.distance(cells) / _WIDENED_FROM - 1, 0)
        return self.variance * np.log1p(beyond**2)

    @cached_property
    def _points(self) -> Array:
        return self.points.astype(float)


def _is_graded(values: Array) -> bool:
    return len(np.unique(values[~np.isnan(values)])) > 2


def _frame(scaled: Array) -> tuple[Array, Array]:
    """A whitening of these rows, and a sample of them whitened."""
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(scaled.T)))
    whitening = axes / np.sqrt(np.maximum(variances, _THINNEST**2))
    points = scaled[even_sample(len(scaled), _POINTS)] @ whitening
    return whitening, points.astype(np.float32)


def _nearest(scaled: Array, whitening: Array, points: Array) -> Array:
    rows = scaled @ whitening
    points = points.astype(float, copy=False)
    squares = rows @ (-2 * points.T)
    squares += np.einsum("ij,ij->i", points, points)
    return np.sqrt(np.maximum(squares.min(1) + np.einsum("ij,ij->i", rows, rows), 0))
