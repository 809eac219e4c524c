"""How families that were made for values learn the rate of a count."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._families.family import BaseLearner, Change, Family, Model, Shared, Task
from giveortake.distributions import Distribution, Mixture
from giveortake.distributions._mixture import mixture

# Of the noise of rough rates. Counting may explain all of it, and the blend needs some to stretch.
_LEAST_LEFT = 0.1


@record("one normal")
@dataclass(frozen=True)
class OneNormal:
    """A model's predictions by their moments: a count's law is dear for each component."""

    model: Model
    shift: float = 0.0
    noise_share: float = 1.0

    def predict(self, features: Array) -> Mixture:
        return self.of(self.model.predict(features))

    def shared(self, features: Array) -> Shared:
        return self.model.shared(features)

    def mapped(self, change: Change, features: Array) -> Model:
        return replace(self, model=change(self.model, 0.0))

    def of(self, dist: Distribution) -> Mixture:
        noise, ignorance = dist._variances()
        parts = (
            own[:, None] for own in (dist.mean() + self.shift, noise * self.noise_share, ignorance)
        )
        means, noise, ignorance = parts
        return mixture(np.ones(means.shape), means, noise, ignorance, np.zeros(1, int))


@dataclass(frozen=True)
class OnRoughRates:
    """A family that takes what each count says of its rate as an ordinary value. Its level is then
    set by the counts, and its noise loses what counting explains."""

    family: Family

    @property
    def name(self) -> str:
        return self.family.name

    def suits(self, task: Task, rivals: Sequence[BaseLearner]) -> bool:
        return self.family.suits(task.of_values(task.observed.value), rivals)

    def fit(self, task: Task) -> BaseLearner:
        learner, counted = (
            self.family.fit(task.of_values(task.observed.value)),
            task.observed.counted,
        )
        assert counted is not None
        fitted, weights, law = (
            learner.model.predict(task.data.features),
            task.data.weights,
            counted.rate.law,
        )
        expected, size = counted.sizes * law.rate(fitted.mean()), weights @ counted.sizes
        seen, told = (law.rough(weights @ own, size)[0] for own in (counted.counts, expected))
        counting = np.mean(law.rough(expected, counted.sizes)[1] / fitted.var())
        model = OneNormal(learner.model, float(seen - told), float(max(1 - counting, _LEAST_LEFT)))
        return learner._replace(model=model, dist=model.of(learner.dist))
