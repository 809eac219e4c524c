"""Any family on the logarithm of a task's latent value, for rows that cannot tell the scales apart.

Its predictions come back on the task's own scale, so one blend weighs the two readings.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._families.family import BaseLearner, Family, Model, Shared, Task
from giveortake._targets.target import Target
from giveortake.distributions import LogTransformed, Mixture, Normal, StudentT
from giveortake.distributions._log import LOG_ROOM
from giveortake.distributions._mixture import as_mixture, light_tailed


@dataclass(frozen=True)
class OnLogScale:
    family: Family

    @property
    def name(self) -> str:
        return f"{self.family.name}, log scale"

    def suits(self, task: Task, rivals: Sequence[BaseLearner]) -> bool:
        return task.rival_scale is not None and self.family.suits(task, rivals)

    def fit(self, task: Task) -> BaseLearner:
        assert task.rival_scale is not None
        logged = task.through(task.rival_scale)
        learner = self.family.fit(logged)
        model = Exponentiated(
            learner.model, replace(logged.target, links=[task.rival_scale], least_std=0.0)
        )
        return learner._replace(model=model, dist=model.as_normals(learner.dist))


@record("exponentiated")
@dataclass(frozen=True)
class Exponentiated:
    model: Model
    target: Target
    """Its only link is the logarithm."""

    def predict(self, features: Array) -> Mixture:
        return self.as_normals(self.model.predict(features))

    def shared(self, features: Array) -> Shared:
        """To first order: the slope of exp is its value."""
        dist = self._finished(self.model.predict(features))
        return self.model.shared(features).times((dist.mean() + dist.shift)[:, None])

    def as_normals(self, latent: Normal | StudentT | Mixture) -> Mixture:
        return self._finished(latent)._as_normals()

    def _finished(self, latent: Normal | StudentT | Mixture) -> LogTransformed:
        dist = self.target.finish(light_tailed(as_mixture(latent), LOG_ROOM))
        assert isinstance(dist, LogTransformed)
        return dist
