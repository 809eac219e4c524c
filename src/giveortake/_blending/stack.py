"""A weighted and calibrated pool of models."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from giveortake._core.types import Array
from giveortake._targets.target import Target
from giveortake.distributions import Distribution, Mixture
from giveortake.distributions._mixture import as_mixture, mixture, pool

_LOG_TAIL_ROOM = 0.75


@dataclass(frozen=True)
class Blend:
    """How the models' distributions become one."""

    shares: Array
    scales: Array
    """For each model, a factor on its spread."""
    pull: float
    """How far each model moves towards the common mean. A plain pool is too flat on top."""
    tail_share: float
    tail_scale: float
    """One more component, at the common mean and this much wider, gives the tails their weight."""
    logged: bool

    def apply(self, parts: list[Mixture]) -> Mixture:
        means = np.array([part.mean() for part in parts])
        variances = np.array([part._variances() for part in parts]).T * self.scales**2
        centre, reach = self.shares @ means, 2 * np.sqrt(variances.sum(1)).T
        # Far from the data one model can run wild, and must not drag the others along.
        shifts = np.clip(self.pull * (centre - means), -reach, reach)
        moved = [
            part._replaced(
                means=part.means + shift[:, None],
                _noise=part._noise * scale**2,
                _ignorance=part._ignorance * scale**2,
            )
            for part, shift, scale in zip(parts, shifts, self.scales, strict=True)
        ]
        typical, factor = variances @ self.shares, np.full(len(centre), self.tail_scale**2)
        if self.logged:  # after exp, a much wider tail would own the mean and the variance
            factor = np.minimum(factor, 1 + _LOG_TAIL_ROOM / typical.sum(1))
        noise, ignorance = (typical * factor[:, None]).T[..., None]
        tail = mixture(np.ones(1), centre[:, None], noise, ignorance, np.zeros(1, int))
        return pool([*moved, tail], [*self.shares * (1 - self.tail_share), self.tail_share])

    def stretched(self, factors: Any) -> Blend:
        return replace(self, scales=self.scales * factors)


@dataclass(frozen=True)
class Stack:
    models: list[Any]
    blend: Blend
    target: Target

    @classmethod
    def of(cls, models: list[Any], blend: Blend, target: Target) -> Stack:
        """Without the models that have no share."""
        kept = np.flatnonzero(blend.shares)
        blend = replace(blend, shares=blend.shares[kept], scales=blend.scales[kept])
        return cls([models[index] for index in kept], blend, target)

    def predict(self, features: Array) -> Distribution:
        parts = [as_mixture(model.predict(features)) for model in self.models]
        return self.target.finish(self.blend.apply(parts))
