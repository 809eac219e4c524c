"""What boosting descends: minus the log likelihood of each row's latent value."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import optimize

from giveortake._core.types import Array
from giveortake._data.sampling import even_sample
from giveortake._families.trees import latent
from giveortake._model.counting import Counting
from giveortake._model.likelihood import Latent
from giveortake._targets.observed import Observed

# So many rows fix the excess of counts as well as boosting needs it.
_EXCESS_ROWS = 3000
_LOG_EXCESS = (-9.0, 5.0)
# In standard deviations, how far a half-line may pull: its normal tail is only assumed.
_FARTHEST_PULL = 5.0


@dataclass(frozen=True)
class Objective:
    observed: Observed
    weights: Array
    variance: float = 1.0
    """Of the latent values about their scores. For counts, that is their excess."""

    @classmethod
    def of(cls, observed: Observed, weights: Array) -> Objective:
        """With no wild value."""
        if observed.counted is None:
            observed = observed._replace(value=latent.tamed(observed.value))
        return cls(observed, weights / weights.mean())

    def take(self, rows: Array) -> Objective:
        return replace(self, observed=self.observed.take(rows), weights=self.weights[rows])

    def slopes(self, scores: Array, variance: float) -> tuple[Array, Array]:
        """The gradient and the curvature. A value's are those of least squares, and a half-line
        takes its mean for a value, as in EM."""
        if counted := self.observed.counted:
            mode, noise = Latent(scores, 0 * scores), variance + counted.variance
            values, variances = Counting(counted.rate.trials).sites(self.observed, mode, noise)
            curvature = self.weights / variances
            return curvature * (scores - values), curvature
        errors = scores - self.observed.value
        if len(rows := self._open):
            within = self.observed.take(rows).given_normal(scores[rows], np.sqrt(variance))
            errors[rows] = -np.sqrt(variance) * within.mean.clip(-_FARTHEST_PULL, _FARTHEST_PULL)
        return errors * self.weights, self.weights

    def adapted(self, scores: Array) -> Objective:
        """With a variance that suits these held-out scores."""
        if self.observed.counted is None:
            std = latent.expected(self.observed, self.weights, scores, np.sqrt(self.variance))[1]
            return replace(self, variance=std**2)
        rows = even_sample(len(scores), _EXCESS_ROWS)
        some = self.take(rows)

        def loss(log_excess: float) -> float:
            return replace(some, variance=np.exp(log_excess)).loss(scores[rows])

        found = optimize.minimize_scalar(loss, bounds=_LOG_EXCESS, options={"xatol": 0.05})
        return replace(self, variance=float(np.exp(found.x)))

    def loss(self, scores: Array) -> float:
        """For each row, up to a constant."""
        if counted := self.observed.counted:
            logs = counted.log_likelihood(scores, np.array(self.variance))
        else:
            logs = (
                -((scores - self.observed.value) ** 2 / self.variance + np.log(self.variance)) / 2
            )
            rows = self._open
            within = self.observed.take(rows).given_normal(scores[rows], np.sqrt(self.variance))
            logs[rows] = np.maximum(within.log_likelihood, -(_FARTHEST_PULL**2))
        return -float(np.average(logs, weights=self.weights))

    @cached_property
    def _open(self) -> Array:
        return np.flatnonzero(self.observed.open)
