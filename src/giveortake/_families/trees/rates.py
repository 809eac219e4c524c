"""The trees of a count: boosted on its own likelihood."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._families.family import BaseLearner, Shared, Task
from giveortake._families.trees.rows import TreeRows
from giveortake._families.trees.sample import Inputs, judges
from giveortake._families.trees.trend import Trend, TrendFit
from giveortake.distributions import Mixture
from giveortake.distributions._mixture import mixture

# The excess is that of held-out rows already, but is one number for all.
_PRIOR_STD = 0.5


@record("rate trees")
@dataclass(frozen=True)
class RateTrees:
    inputs: Inputs
    trend: Trend
    centre: float
    variance: float
    """Of held-out rates about the trees: noise and ignorance together."""

    def predict(self, features: Array) -> Mixture:
        scores = self.by_member(features)
        return self.about(scores.mean(1), scores.var(1, ddof=1))

    def shared(self, features: Array) -> Shared:
        scores = self.by_member(features)
        return Shared((scores - scores.mean(1, keepdims=True)) / np.sqrt(scores.shape[1] - 1))

    def by_member(self, features: Array) -> Array:
        inputs = self.inputs.read(features)
        return self.trend.by_member(inputs, self.inputs.ordinary(inputs))

    def about(self, scores: Array, ignorance: Array) -> Mixture:
        noise = np.maximum(self.variance - ignorance, self.variance / 2)[:, None]
        means = self.centre + scores[:, None]
        return mixture(np.ones(means.shape), means, noise, ignorance[:, None], np.zeros(1, int))


def rate_learner(task: Task, rows: TreeRows, fitted: TrendFit) -> BaseLearner:
    model, held = RateTrees(rows.inputs, fitted.trend, rows.centre, fitted.std**2), task.data.held
    scores = model.by_member(task.data.features[held])
    held_out = np.take_along_axis(scores, judges(task.data.all_folds[held]), axis=1).mean(1)
    return BaseLearner(model, held, model.about(held_out, scores.var(1, ddof=1)), _PRIOR_STD)
