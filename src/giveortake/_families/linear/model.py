"""A fitted linear model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from giveortake._core.records import Fields, record
from giveortake._core.types import Array
from giveortake._families.family import Model, Shared
from giveortake._families.mixed.model import Fixed, MixedModel
from giveortake._inference.leave_out import noise_without, without_cluster
from giveortake._inference.posterior import Posterior
from giveortake._model.design import Design
from giveortake._model.likelihood import GAUSSIAN, Latent, Likelihood, Predictive
from giveortake._model.student import Student


def _with_likelihood(fields: Fields) -> Fields:
    tail = fields.pop("tail", np.inf)
    return fields | {"likelihood": Student(tail) if np.isfinite(tail) else GAUSSIAN}


@record("linear model", _with_likelihood)
@dataclass(frozen=True)
class LinearModel:
    design: Design
    posterior: Posterior
    plug_in: bool = False
    """Predict from the MAP weights alone."""
    likelihood: Likelihood = GAUSSIAN

    @property
    def df(self) -> float:
        return self.posterior.df

    def predict(self, features: Array) -> Predictive:
        if self.plug_in:
            mean = self.posterior.location(self.design.matrix(features))
            return self.dist(Latent.exactly(mean), self.posterior.noise_variance, self.df)
        mean, loadings, noise, unshared = self.fixed(features)
        ignorance = np.einsum("nk,nk->n", loadings, loadings) + unshared
        return self.dist(Latent(mean, ignorance), noise, self.df)

    def dist(self, latent: Latent, noise: Array | float, df: Array | float) -> Predictive:
        if self.plug_in:
            latent, df = Latent.exactly(latent.mean), np.inf
        return self.likelihood.predictive(self.likelihood.centred(latent), noise, df)

    def fixed(self, features: Array) -> Fixed:
        matrix, posterior = self.design.matrix(features), self.posterior
        unshared = np.sum(self.design.open_loadings(features) ** 2, axis=1)
        mean, loadings = posterior.location(matrix), posterior.loadings(matrix)
        return Fixed(mean, loadings, posterior.noise_variance, unshared)

    def rows(self, features: Array) -> Array:
        """What each row's mean takes of the posterior's weights."""
        centred = self.design.matrix(features) - self.posterior.offset
        return np.column_stack([np.ones(len(centred)), centred])

    def shared(self, features: Array) -> Shared:
        if self.plug_in:
            return Shared(np.empty((len(features), 0)))
        loadings = self.posterior.loadings(self.design.matrix(features))
        return Shared(np.hstack([loadings, self.design.open_loadings(features)]))

    def leave_out(
        self, features: Array, y: Array, weights: Array, clusters: Array | None = None
    ) -> Predictive:
        """Each training row as all other rows predict it, or those of the other `clusters`. They
        must be ordinary values with equal noise."""
        mean, loadings, noise, _ = self.fixed(features)
        precisions = weights / noise
        clusters = np.arange(len(y)) if clusters is None else clusters
        left = without_cluster(mean, loadings, y, precisions, clusters)
        misfit = np.bincount(clusters, precisions * (y - mean) * (y - left.mean))[clusters]
        counts = np.bincount(clusters, weights)[clusters]
        factor, df = noise_without(misfit, self.df, counts)
        return self.dist(Latent(left.mean, left.variance * factor), noise * factor, df)


def linear_part(model: Model) -> LinearModel:
    part = model.part if isinstance(model, MixedModel) else model
    assert isinstance(part, LinearModel)
    return part


def with_posterior(model: LinearModel | MixedModel, **changes: Any) -> LinearModel | MixedModel:
    part = linear_part(model)
    part = replace(part, posterior=replace(part.posterior, **changes))
    return replace(model, part=part) if isinstance(model, MixedModel) else part
