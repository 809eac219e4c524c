"""A fitted model with random effects, beside any kind of fixed part."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.passes import blocks_of
from giveortake._families.family import Shared
from giveortake._inference.posterior import Effects, finite_variance, with_effects
from giveortake._model.groups import Members, members_of
from giveortake._model.likelihood import Latent, Likelihood, Predictive
from giveortake.distributions import Distribution


class Fixed(NamedTuple):
    """The fixed part at some rows."""

    mean: Array
    loadings: Array
    """On the last of the effects' draws."""
    noise: Array | float
    unshared: Array | float = 0.0
    """Ignorance beside the loadings."""


class FixedPart(Protocol):
    @property
    def df(self) -> float:
        """Of the noise."""

    @property
    def likelihood(self) -> Likelihood: ...

    def fixed(self, features: Array) -> Fixed: ...


class Line(NamedTuple):
    """The latent mean at some rows, and the noise about it. Both variances are squared scales."""

    mean: Array
    variance: Array
    df: Array
    noise: Array
    noise_df: Array
    bent: Distribution | None = None
    """That of the mean, where it is no Student-t."""


class Moments(NamedTuple):
    mean: Array
    noise: Array
    ignorance: Array
    denominator: Array
    """Satterthwaite's: the sum, over the parts of the ignorance, of each square over its df."""


@record("model with effects")
@dataclass(frozen=True)
class MixedModel:
    part: FixedPart
    effects: list[Effects]

    @property
    def likelihood(self) -> Likelihood:
        return self.part.likelihood

    def predict(self, features: Array) -> Predictive:
        return self.dist(self.moments(features))

    def dist(self, moments: Moments) -> Predictive:
        """A Student-t whose degrees of freedom are Satterthwaite's."""
        mean, noise, ignorance, denominator = moments
        likelihood, total = self.likelihood, noise + ignorance
        denominator = denominator + noise**2 / min(self.part.df, likelihood.tail)
        df, factor = finite_variance(total**2 / denominator)
        return likelihood.predictive(Latent(mean, ignorance + (factor - 1) * total), noise, df)

    def left_out(self, latent: Latent, noise: Array) -> Predictive:
        """Of training rows, from what the other rows say of their latent values."""
        denominator = latent.variance**2 / self.least_df
        return self.dist(Moments(latent.mean, noise, latent.variance, denominator))

    def moments(self, features: Array) -> Moments:
        blocks = blocks_of(len(features), self.effects[0].loadings.shape[2])
        each = [self._moments(features[rows]) for rows in blocks]
        return Moments(*map(np.concatenate, zip(*each, strict=True)))

    def shared(self, features: Array) -> Shared:
        fixed = self.part.fixed(features)
        return shared_with(fixed.loadings, self.effects, self.members(features), features)

    def members(self, features: Array) -> list[Members]:
        return members_of([effects.grouping for effects in self.effects], features)

    @property
    def outermost(self) -> str:
        """The grouping whose groups are held out whole."""
        return [effects.grouping.name for effects in self.effects if effects.chained][-1]

    @property
    def least_df(self) -> float:
        return min(effects.df for effects in self.effects)

    def _moments(self, features: Array) -> Moments:
        mean, loadings, noise, unshared = self.part.fixed(features)
        mean, along, fresh = with_effects(mean, loadings, self.effects, self.members(features))
        ignorance = np.einsum("nk,nk->n", along, along) + unshared
        denominator = ignorance**2 / self.least_df
        for effects, own in zip(self.effects, fresh, strict=True):
            variance = np.einsum("nk,nk->n", own, own)
            ignorance += variance
            denominator += variance**2 / effects.df
        return Moments(mean, np.broadcast_to(noise, mean.shape), ignorance, denominator)


def shared_with(
    loadings: Array, effects: list[Effects], members: list[Members], features: Array
) -> Shared:
    """From the loadings of the dense terms."""
    _, along, fresh = with_effects(np.zeros(len(loadings)), loadings, effects, members)
    grouped = []
    for each, (place, _), own in zip(effects, members, fresh, strict=True):
        if each.chained:
            first, along = np.split(along, [each.grouping.width], axis=1)
            own = own + first
        grouped.append((np.where(place < 0, each.grouping.stranger(features), place), own))
    return Shared(along, tuple(grouped))


def line_of(model: FixedPart | MixedModel, features: Array, df: Array | None = None) -> Line:
    """A row without a label stands for all groups, whose spread is then noise. `df` is that of the
    mean of such rows, if it is known."""
    part = model.part if isinstance(model, MixedModel) else model
    mean, loadings, noise, unshared = part.fixed(features)
    shift, noise = part.likelihood.as_normal(np.broadcast_to(noise, mean.shape))
    mean, noise_df = mean + shift, np.full(len(mean), part.df)
    if not isinstance(model, MixedModel):
        return Line(mean, np.vecdot(loadings, loadings) + unshared, noise_df, noise, noise_df)
    members = model.members(features)
    mean, along, fresh = with_effects(mean, loadings, model.effects, members)
    variance, denominator = np.vecdot(along, along) + unshared, noise**2 / noise_df
    labelled = np.zeros(len(mean), bool)
    for effects, (places, columns), own in zip(model.effects, members, fresh, strict=True):
        absent = effects.grouping.absent(features) & (places < 0)
        spread, blur = np.vecdot(own, own), np.vecdot(columns @ effects.blur, columns)
        variance, noise = variance + spread * ~absent, noise + spread * absent
        denominator += absent * (spread + blur) ** 2 / effects.df
        labelled |= ~absent
    df = np.where(labelled, model.least_df, model.least_df if df is None else df)
    return Line(
        mean, variance, df, noise, np.maximum(noise**2 / (denominator + 1e-300), model.least_df)
    )
