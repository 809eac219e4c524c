"""The fitted trees: a row's distribution is that of its neighbours, moved along the trend."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from giveortake._core.records import record
from giveortake._core.threads import map_rows
from giveortake._core.types import Array
from giveortake._families.family import Shared
from giveortake._families.trees.forest import Forest
from giveortake._families.trees.neighbours import QUANTILES, judging, with_trend
from giveortake._families.trees.sample import MEMBERS, Inputs
from giveortake._families.trees.smoothing import Components, smooth
from giveortake._families.trees.trend import Trend
from giveortake.distributions import Mixture
from giveortake.distributions._mixture import mixture

# Their gathered quantiles then fit in the cache.
_BLOCK_ROWS = 512


class _Forecast(NamedTuple):
    """In standard units."""

    components: Components
    departures: Array
    """Shape (rows, members): how far each member's mean is from the average."""
    beyond: Array
    """Shape (rows, 1): the signed std of what is added outside the range of the inputs."""


@record("trees")
@dataclass(frozen=True)
class TreeModel:
    inputs: Inputs
    trend: Trend
    forest: Forest
    """It splits on the inputs and on the trend."""
    quantiles: Array
    """Shape (leaves, count): of the values in each leaf, less `carry` times their trend."""
    carry: float
    squeeze: float
    """The factor on the values' distances from their mean."""
    error: float
    """The std of held-out values about the trend."""
    centre: float
    scale: float
    """From standard units to latent ones."""

    def __post_init__(self) -> None:
        n_columns, released = len(self.inputs.columns), self.trend.forest
        sound = (
            self.trend.slopes.shape == (n_columns, MEMBERS)
            and (
                released is None
                or (released.n_columns, released.n_trees % MEMBERS) == (n_columns, 0)
            )
            and (self.forest.n_columns, self.forest.n_trees % MEMBERS) == (n_columns + 1, 0)
            and self.quantiles.shape == (self.forest.n_leaves, QUANTILES)
            and np.isfinite(self.quantiles).all()
        )
        if not sound:
            raise ValueError("The parts of a tree model do not match.")

    def predict(self, features: Array) -> Mixture:
        return self._mixture(_by_block(lambda rows: self._forecast(features[rows]), len(features)))

    def shared(self, features: Array) -> Shared:
        """Each member's departure from the rest, scaled so that they add up to the ignorance."""
        forecast = _by_block(lambda rows: self._forecast(features[rows]), len(features))
        ignorance = np.vecdot(forecast.components.weights, forecast.components.ignorance)
        sizes = np.maximum((forecast.departures**2).sum(1), np.finfo(float).tiny)
        loadings = forecast.departures * np.sqrt(ignorance / sizes)[:, None]
        return Shared(self.scale * np.hstack([loadings, forecast.beyond]))

    def held_out(self, features: Array, judges: Array, quantiles: Array) -> Mixture:
        """Each row by two members alone, with more `quantiles` a leaf to make up for the rest."""

        def forecast(rows: slice) -> _Forecast:
            return self._forecast(features[rows], judges[rows], quantiles)

        return self._mixture(_by_block(forecast, len(features)))

    @cached_property
    def _table(self) -> Array:
        """Half precision is slow to work in."""
        return self.quantiles.astype(np.float32)

    def _forecast(
        self, features: Array, judges: Array | None = None, quantiles: Array | None = None
    ) -> _Forecast:
        inputs = self.inputs.read(features)
        ordinary = self.inputs.ordinary(inputs)
        trends = self.trend.by_member(inputs, ordinary)
        if judges is not None:
            trends = np.take_along_axis(trends, judges, axis=1)
        n_rows, n_members = trends.shape
        trend = trends.sum(1) / n_members
        leaves = self.forest.leaves(with_trend(inputs, trend))
        if judges is not None:
            leaves = judging(leaves, judges)
        table = self._table if quantiles is None else quantiles
        rounds, count = self.forest.n_trees // MEMBERS, table.shape[1]
        by_tree = table.take(leaves, axis=0).reshape(n_rows, rounds, n_members, count)

        means = self.carry * trends + np.einsum("rtmq->rm", by_tree) / (rounds * count)
        departures = means - means.sum(1, keepdims=True) / n_members
        ignorance = (departures * departures).sum(1) / (n_members - 1)
        atoms = by_tree.reshape(n_rows, rounds * n_members * count)
        components = smooth(atoms, self.squeeze, ignorance, self.error)
        components = components._replace(means=components.means + self.carry * trend[:, None])
        # Trees cannot continue a trend, so what the line would have added is not known.
        beyond = np.arcsinh((inputs - ordinary) @ self.trend.slopes.sum(1) / MEMBERS)
        return _Forecast(components, departures, beyond[:, None])

    def _mixture(self, forecast: _Forecast) -> Mixture:
        weights, means, noise, ignorance = forecast.components
        return mixture(
            weights,
            self.centre + self.scale * means,
            self.scale**2 * noise,
            self.scale**2 * (ignorance + forecast.beyond**2),
            np.zeros(weights.shape[1], dtype=int),
        )


def _by_block(forecast: Callable[[slice], _Forecast], n_rows: int) -> _Forecast:
    if n_rows <= _BLOCK_ROWS:  # starting threads would cost more than a few rows do
        return forecast(slice(None))
    components, departures, beyond = zip(*map_rows(forecast, n_rows, _BLOCK_ROWS), strict=True)
    joined = Components(*map(np.concatenate, zip(*components, strict=True)))
    return _Forecast(joined, np.concatenate(departures), np.concatenate(beyond))
