"""The fitted trees: a row's distribution is that of its neighbours, moved along the trend."""

from __future__ import annotations

from dataclasses import dataclass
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
# Of the held-out error. Leaves that all hold one value do not prove that no other can come.
_LEAST_STD = 0.01
# The members' disagreement is counted as part of the components' variance, up to this share.
_MOST_IGNORANCE = 0.9


class _Forecast(NamedTuple):
    """In standard units."""

    components: Components
    known_share: Array
    """Shape (rows, 1): the share of the components' variance that is ignorance."""
    loadings: Array
    """Shape (rows, members + 1). The last is the ignorance that is added beyond the data."""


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
    error: float
    """The std of held-out values about the trend."""
    centre: float
    scale: float
    """From standard units to latent ones."""

    def __post_init__(self) -> None:
        n_columns, boosted = len(self.inputs.columns), self.trend.forest
        sound = (
            self.trend.slopes.shape == (n_columns, MEMBERS)
            and (
                boosted is None or (boosted.n_columns, boosted.n_trees % MEMBERS) == (n_columns, 0)
            )
            and (self.forest.n_columns, self.forest.n_trees % MEMBERS) == (n_columns + 1, 0)
            and self.quantiles.shape == (self.forest.n_leaves, QUANTILES)
            and np.isfinite(self.quantiles).all()
        )
        if not sound:
            raise ValueError("The parts of a tree model do not match.")

    def predict(self, features: Array) -> Mixture:
        blocks = map_rows(lambda rows: self._forecast(features[rows]), len(features), _BLOCK_ROWS)
        return self._mixture(blocks)

    def shared(self, features: Array) -> Shared:
        """Each member's departure from the rest, scaled so that they add up to the ignorance."""
        blocks = map_rows(lambda rows: self._forecast(features[rows]), len(features), _BLOCK_ROWS)
        return Shared(np.concatenate([block.loadings for block in blocks]) * self.scale)

    def held_out(self, features: Array, judges: Array, quantiles: Array) -> Mixture:
        """Each row by two members alone, with more `quantiles` a leaf to make up for the rest."""

        def forecast(rows: slice) -> _Forecast:
            return self._forecast(features[rows], judges[rows], quantiles)

        return self._mixture(map_rows(forecast, len(features), _BLOCK_ROWS))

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
        table = self.quantiles if quantiles is None else quantiles
        rounds, count = self.forest.n_trees // MEMBERS, table.shape[1]
        atoms = table.take(leaves, axis=0).astype(np.float32)
        atoms = atoms.reshape(n_rows, rounds, n_members, count)
        components = smooth(
            atoms.reshape(n_rows, rounds * n_members * count), _LEAST_STD * self.error, self.error
        )
        components = components._replace(means=components.means + self.carry * trend[:, None])

        means = self.carry * trends + atoms.sum(1).sum(2) / (rounds * count)
        departures = (means - means.sum(1, keepdims=True) / n_members) / np.sqrt(n_members - 1)
        disagreement = (departures * departures).sum(1, keepdims=True)
        room = (components.variances @ components.weights)[:, None]
        share = np.minimum(disagreement / room, _MOST_IGNORANCE)
        departures *= np.sqrt(share * room / np.maximum(disagreement, np.finfo(float).tiny))
        # Trees cannot continue a trend, so what the line would have added is not known.
        beyond = np.arcsinh((inputs - ordinary) @ self.trend.slopes.sum(1) / MEMBERS)
        return _Forecast(components, share, np.concatenate([departures, beyond[:, None]], axis=1))

    def _mixture(self, blocks: list[_Forecast]) -> Mixture:
        weights = blocks[0].components.weights
        means = np.concatenate([block.components.means for block in blocks])
        variances = np.concatenate([block.components.variances for block in blocks])
        share = np.concatenate([block.known_share for block in blocks])
        beyond = np.concatenate([block.loadings[:, -1:] for block in blocks])
        return mixture(
            weights,
            self.centre + self.scale * means,
            self.scale**2 * variances * (1 - share),
            self.scale**2 * (variances * share + beyond * beyond),
            np.zeros(len(weights), dtype=int),
        )
