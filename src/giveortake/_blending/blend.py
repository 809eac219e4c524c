"""How the distributions of several models become one."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake.distributions import Mixture
from giveortake.distributions._mixture import light_tailed, mixture

# In a model's own standard deviations. Far from the data one model can run wild, and must not
# drag the others along.
_FARTHEST_PULL = 2.0


class Pool(NamedTuple):
    """The components of every model side by side, and each model's own moments."""

    weights: Array
    means: Array
    noise: Array
    ignorance: Array
    """These four have shape (rows, components)."""
    members: Array
    owners: Array
    """Each component's member, and its model."""
    model_means: Array
    model_variances: Array
    """Of shape (models, rows), and (2, models, rows) for noise and ignorance."""
    model_stds: Array

    @classmethod
    def of(cls, parts: list[Mixture], room: float) -> Pool:
        """With one more component, and a model of its own, for the tail."""
        parts, n_rows = [light_tailed(part, room) for part in parts], len(parts[0])
        ones, zeros = np.ones((n_rows, 1)), np.zeros((n_rows, 1))
        offsets = np.cumsum([0] + [part.members.max() + 1 for part in parts])
        members = [part.members + offset for part, offset in zip(parts, offsets, strict=False)]
        variances = np.stack([np.array(part._variances()) for part in parts], axis=1)
        return cls(
            weights=np.hstack([*(part.weights for part in parts), ones]),
            means=np.hstack([*(part.means for part in parts), zeros]),
            noise=np.hstack([*(part._noise for part in parts), zeros]),
            ignorance=np.hstack([*(part._ignorance for part in parts), zeros]),
            members=np.concatenate([*members, offsets[-1:]]),
            owners=np.repeat(np.arange(len(parts) + 1), [*map(len, members), 1]),
            model_means=np.array([part.mean() for part in parts]),
            model_variances=variances,
            model_stds=np.sqrt(variances.sum(0)),
        )


class Moves(NamedTuple):
    """All that a blend does to a pool. The tail counts as the last model."""

    shares: Array
    stretches: Array
    """Factors on each model's weights, and on its variances."""
    shifts: Array
    """Shape (models, rows)."""
    tail_variances: Array
    """Shape (2, rows): noise and ignorance."""

    def components(self, pool: Pool) -> tuple[Array, Array, Array, Array]:
        """Weights, means, noise and ignorance."""
        stretches = self.stretches[pool.owners]
        noise, ignorance = pool.noise * stretches, pool.ignorance * stretches
        noise[:, -1], ignorance[:, -1] = self.tail_variances
        means = pool.means + self.shifts.T[:, pool.owners]
        return pool.weights * self.shares[pool.owners], means, noise, ignorance


@record("blend")
@dataclass(frozen=True)
class Blend:
    shares: Array
    scales: Array
    """For each model, a factor on its spread."""
    pull: float
    """How far each model moves towards the common mean. A plain pool is too flat on top."""
    tail_share: float
    tail_scale: float
    """One more component, at the common mean and this much wider, gives the tails their weight."""
    tail_room: float
    """The most variance that the tail may add."""
    component_room: float = np.inf
    """The most by which any component's variance may exceed that of its whole model."""

    def moves(self, pool: Pool) -> Moves:
        centre = self.shares @ pool.model_means
        reach = _FARTHEST_PULL * self.scales[:, None] * pool.model_stds
        shifts = np.clip(self.pull * (centre - pool.model_means), -reach, reach)
        typical = (self.shares * self.scales**2) @ pool.model_variances
        widening: Any = self.tail_scale**2
        if np.isfinite(self.tail_room):
            widening = np.minimum(widening, 1 + self.tail_room / typical.sum(0))
        return Moves(
            shares=np.append(self.shares * (1 - self.tail_share), self.tail_share),
            stretches=np.append(self.scales**2, 1.0),
            shifts=np.vstack([shifts, centre]),
            tail_variances=typical * widening,
        )

    def apply(self, parts: list[Mixture]) -> Mixture:
        pool = Pool.of(parts, self.component_room)
        return mixture(*self.moves(pool).components(pool), pool.members)

    def stretched(self, factors: Any) -> Blend:
        return replace(self, scales=self.scales * factors)

    def only(self, models: Array) -> Blend:
        shares = self.shares[models]
        return replace(self, shares=shares / shares.sum(), scales=self.scales[models])
