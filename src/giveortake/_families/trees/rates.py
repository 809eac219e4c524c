"""The trees of a count: boosted on its own likelihood."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.sampling import even_sample
from giveortake._families.family import BaseLearner, Shared, Task
from giveortake._families.trees.boosted import Boosted
from giveortake._families.trees.boosting import Options, boost
from giveortake._families.trees.sample import Inputs
from giveortake._model.likelihood import Latent
from giveortake._targets.observed import Observed
from giveortake.distributions import Mixture
from giveortake.distributions._mixture import mixture

_MEMBERS = 4
# So many rows fix the excess as well as boosting needs it.
_EXCESS_ROWS = 3000
_LOG_EXCESS = (-9.0, 5.0)
# The excess is that of held-out rows already, but is one number for all.
_PRIOR_STD = 0.5


@record("rate trees")
@dataclass(frozen=True)
class RateTrees:
    inputs: Inputs
    trees: Boosted
    centre: float
    variance: float
    """Of held-out rates about the trees: noise and ignorance together."""

    def predict(self, features: Array) -> Mixture:
        scores = self.trees.by_member(self.inputs.read(features))
        return self.about(scores.mean(1), scores.var(1, ddof=1))

    def shared(self, features: Array) -> Shared:
        scores = self.trees.by_member(self.inputs.read(features))
        return Shared((scores - scores.mean(1, keepdims=True)) / np.sqrt(scores.shape[1] - 1))

    def about(self, scores: Array, ignorance: Array) -> Mixture:
        noise = np.maximum(self.variance - ignorance, self.variance / 2)[:, None]
        means = self.centre + scores[:, None]
        return mixture(np.ones(means.shape), means, noise, ignorance[:, None], np.zeros(1, int))


class _Counts:
    def __init__(self, task: Task) -> None:
        self.observed = task.observed.standardised(task.target.centre, 1.0)
        self.likelihood, self.weights = (
            task.likelihood,
            task.data.weights / task.data.weights.mean(),
        )
        self.excess = 0.0
        self.loss(np.zeros(len(self.weights)))

    def slopes(self, rows: Array, scores: Array) -> tuple[Array, Array]:
        observed = self.observed.take(rows)
        assert observed.counted is not None
        mode, noise = Latent(scores, 0 * scores), self.excess + observed.counted.variance
        values, variances = self.likelihood.sites(observed, mode, noise)
        curvature = self.weights[rows] / variances
        return curvature * (scores - values), curvature

    def loss(self, held_out: Array) -> float:
        some = even_sample(len(held_out), _EXCESS_ROWS)
        rows = self.observed.take(some), self.weights[some], held_out[some]
        found = optimize.minimize_scalar(
            _loss, bounds=_LOG_EXCESS, args=rows, options={"xatol": 0.05}
        )
        self.excess = float(np.exp(found.x))
        return _loss(found.x, self.observed, self.weights, held_out)


def _loss(log_excess: float, observed: Observed, weights: Array, scores: Array) -> float:
    assert observed.counted is not None
    logs = observed.counted.log_likelihood(scores, np.exp(log_excess))
    return -float(np.average(logs, weights=weights))


def rate_learner(task: Task, columns: Array, folds: Array) -> BaseLearner:
    data, objective = task.data, _Counts(task)
    inputs = Inputs.fit(data.features, data.weights, columns)
    n_leaves = int(np.clip(np.sqrt(len(data.y)) / 8, 4, 63))
    more = {"max_delta_step": 1.0, "lambda_l2": 5.0, "feature_fraction": 0.8}
    seed, deadline = int(task.rng.integers(2**31)), task.within(0.5).deadline
    options = Options(0.1, n_leaves, 10, seed, deadline, more=more)
    trees, held_out = boost(inputs.read(data.features), folds % _MEMBERS, objective, options)
    objective.loss(held_out)
    model, held = RateTrees(inputs, trees, task.target.centre, objective.excess), data.held
    ignorance = model.predict(data.features[held])._ignorance[:, 0]
    return BaseLearner(model, held, model.about(held_out[held], ignorance), _PRIOR_STD)
