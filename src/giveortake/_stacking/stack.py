"""A weighted and calibrated pool of models."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, special

from giveortake._core.threads import on_one_core
from giveortake._core.types import Array
from giveortake._stacking.target import Target
from giveortake.distributions import Distribution, Mixture
from giveortake.distributions._base import concatenate
from giveortake.distributions._mixture import as_mixture, pool

_LEAST_SHARE = 0.02


@dataclass(frozen=True)
class Blend:
    """For each model, its share of the pool and a factor on its spread."""

    shares: Array
    scales: Array

    def apply(self, parts: list[Mixture]) -> Mixture:
        scaled = [
            part._replaced(_noise=part._noise * scale**2, _ignorance=part._ignorance * scale**2)
            for part, scale in zip(parts, self.scales, strict=True)
        ]
        return pool(scaled, list(self.shares))

    def only(self, kept: Array) -> Blend:
        return Blend(self.shares[kept] / self.shares[kept].sum(), self.scales[kept])


@dataclass(frozen=True)
class Stack:
    models: list[Any]
    blend: Blend
    target: Target

    def predict(self, features: Array) -> Distribution:
        parts = [as_mixture(model.predict(features)) for model in self.models]
        return self.target.finish(self.blend.apply(parts))


@dataclass(frozen=True)
class Trial:
    """Each model's predictions of rows that it had not seen, on the latent scale."""

    parts: list[Mixture]
    trust: Array
    """For each model, the prior std of the log of the factor on its spread."""
    latent: Array
    weights: Array
    target: Target

    def take(self, rows: Array) -> Trial:
        parts = [part[rows] for part in self.parts]
        return Trial(parts, self.trust, self.latent[rows], self.weights[rows], self.target)

    def blend(self) -> Blend:
        """The blend of best log score. Shares too small to matter become zero."""
        found = on_one_core(self._optimise)
        shares = np.where(found.shares < _LEAST_SHARE, 0.0, found.shares)
        return Blend(shares / shares.sum(), found.scales)

    def cross_fitted(self, folds: list[tuple[Array, Array]]) -> Distribution:
        """Each row under a blend that was chosen without it, in the order of the rows."""
        even = Blend(np.full(len(self.parts), 1 / len(self.parts)), np.ones(len(self.parts)))
        pieces = [
            (self.take(train).blend() if len(train) else even).apply(self.take(test).parts)
            for train, test in folds
        ]
        order = np.argsort(np.concatenate([test for _, test in folds]))
        return self.target.finish(concatenate(pieces)[order])

    def _optimise(self) -> Blend:
        k, pooled = len(self.parts), pool(self.parts, [1.0] * len(self.parts))
        owner = np.repeat(np.arange(k), [part.means.shape[1] for part in self.parts])
        belongs, weights = np.eye(k)[owner], self.weights / self.weights.mean()
        unit = self.target.scale**2
        squares = (self.latent[:, None] - pooled.means) ** 2 / unit
        variances = (pooled._noise + pooled._ignorance) / unit
        floors = self.target.least_latent_std(pooled.means) ** 2 / unit
        # A wide background keeps one wild row from setting the spread of all.
        typical = (pooled.weights * (variances + floors)).sum(1) / k
        errors = (pooled.weights * squares).sum(1) / k
        background = 1e-4 / np.sqrt(typical) / (1 + errors / typical)

        def objective(point: Array) -> tuple[float, Array]:
            shares, logs = special.softmax(point[:k]), point[k:]
            free = variances * np.exp(2 * logs)[owner]
            variance = np.maximum(free, floors)
            z = np.minimum(squares / variance, 1000.0)
            terms = pooled.weights * shares[owner] * np.exp(-z / 2) / np.sqrt(variance)
            total = terms.sum(1) + background
            terms *= (weights / total)[:, None]
            credit = terms.sum(0) @ belongs + 0.5  # half a row each keeps few rows from deciding
            stretch = (terms * (z - 1) * (free > floors)).sum(0) @ belongs
            value = -weights @ np.log(total) - 0.5 * np.log(shares).sum()
            value += np.sum((logs / self.trust) ** 2) / 2
            gradient = [shares * credit.sum() - credit, logs / self.trust**2 - stretch]
            return value / len(total), np.concatenate(gradient) / len(total)

        point = optimize.minimize(
            objective,
            np.zeros(2 * k),
            jac=True,
            method="L-BFGS-B",
            bounds=[(-12, 12)] * k + [(-4, 4)] * k,
            options={"gtol": 1e-7, "ftol": 1e-13},
        ).x
        return Blend(special.softmax(point[:k]), np.exp(point[k:]))
