"""A fitted model with random effects."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._families.family import Shared
from giveortake._families.linear.design import Design
from giveortake._families.linear.passes import blocks_of
from giveortake._families.mixed.groups import Grouping, locate
from giveortake._posterior.posterior import Posterior
from giveortake.distributions import Normal, StudentT
from giveortake.distributions._simple import from_parts


@record("random effects")
@dataclass(frozen=True)
class Effects:
    """The effects of one grouping, on its standardised columns and in the units of y."""

    grouping: Grouping
    chained: bool
    """Whether each group has draws of its own, which come first among its loadings."""
    mean: Array
    """Shape (groups, width)."""
    loadings: Array
    """Shape (groups, width, draws). All effects end on the same draws, as the fixed ones do."""
    spread: Array
    """A new group's effects have the covariance `spread @ spread.T`."""
    blur: Array
    """The covariance with which an average group's own rows measure its effects."""
    df: float
    """The degrees of freedom of the spread."""
    passed_on: Array
    """The part of the fixed weights' covariance that is as uncertain as the spread."""


class Moments(NamedTuple):
    mean: Array
    ignorance: Array
    doubt: Array
    """The sum, over the parts of the ignorance, of each one's square over its df."""


@record("mixed model")
@dataclass(frozen=True)
class MixedModel:
    design: Design
    posterior: Posterior
    """Of the fixed effects, with the noise and its degrees of freedom."""
    effects: list[Effects]
    tail: float = np.inf
    """The degrees of freedom of Student-t noise."""

    def predict(self, features: Array) -> Normal | StudentT:
        return self.dist(self.moments(features), self.posterior.noise_variance)

    def dist(self, moments: Moments, noise: Array | float) -> Normal | StudentT:
        """A Student-t whose degrees of freedom are Satterthwaite's."""
        doubt = moments.doubt + noise**2 / min(self.posterior.df, self.tail)
        df = (noise + moments.ignorance) ** 2 / doubt
        return from_parts(df, moments.mean, noise, moments.ignorance)

    def moments(self, features: Array) -> Moments:
        blocks = [self._moments(features[rows]) for rows in blocks_of(len(features), self._draws)]
        return Moments(*map(np.concatenate, zip(*blocks, strict=True)))

    def shared(self, features: Array) -> Shared:
        places = self.places(features)
        _, along, fresh = self._errors(features, places)
        grouped = []
        for effects, place, own in zip(self.effects, places, fresh, strict=True):
            if effects.chained:
                first, along = np.split(along, [effects.grouping.width], axis=1)
                own = own + first
            grouped.append((np.where(place < 0, effects.grouping.stranger(features), place), own))
        return Shared(along, tuple(grouped))

    def places(self, features: Array) -> list[Array]:
        """Each row's group in each grouping, or −1 for a new one."""
        return locate([effects.grouping for effects in self.effects], features)

    @property
    def outermost(self) -> str:
        """The grouping whose groups are held out whole."""
        return [effects.grouping.name for effects in self.effects if effects.chained][-1]

    @property
    def _draws(self) -> int:
        return self.effects[0].loadings.shape[2]

    def _moments(self, features: Array) -> Moments:
        mean, along, fresh = self._errors(features, self.places(features))
        ignorance = np.einsum("nk,nk->n", along, along)
        doubt = ignorance**2 / min(effects.df for effects in self.effects)
        for effects, own in zip(self.effects, fresh, strict=True):
            variance = np.einsum("nk,nk->n", own, own)
            ignorance += variance
            doubt += variance**2 / effects.df
        return Moments(mean, ignorance, doubt)

    def _errors(self, features: Array, places: list[Array]) -> tuple[Array, Array, list[Array]]:
        """The mean, the loadings of what training saw, and those of each grouping's new groups."""
        matrix = self.design.matrix(features)
        mean, fixed = self.posterior.location(matrix), self.posterior.loadings(matrix)
        along = np.zeros((len(features), self._draws))
        along[:, self._draws - fixed.shape[1] :] = fixed
        fresh = []
        for effects, place in zip(self.effects, places, strict=True):
            columns = effects.grouping.columns(features)
            known = np.where(place[:, None] >= 0, columns, 0.0)
            mean += np.einsum("nq,nq->n", known, effects.mean[place])
            loadings = np.einsum("nq,nqk->nk", known, effects.loadings[place])
            along[:, self._draws - loadings.shape[1] :] += loadings
            fresh.append((columns - known) @ effects.spread)
        return mean, along, fresh
