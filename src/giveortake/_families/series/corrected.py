"""The series model, with another family fitted to what it leaves.

Trees cannot continue a trend, and the series model knows only smooth effects of the inputs and
noise of one size. A pool of the two has the faults of both, and their sum has neither.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._families.family import BaseLearner, Change, Family, Model, Shared, Task
from giveortake._families.series.family import Series, left_out
from giveortake._families.series.model import SeriesModel
from giveortake.distributions import Mixture
from giveortake.distributions._mixture import as_mixture

# With fewer rows, the series model's own curves are all that the inputs can show.
_LEAST_ROWS = 100
_LATEST_ROWS = 20_000
# A row that sets more of its own fitted value than this says little about its inputs.
_MOST_LEVERAGE = 0.75


@record("series.corrected")
@dataclass(frozen=True)
class CorrectedModel:
    series: SeriesModel
    correction: Model
    """Its noise stands in for that of the series."""

    def predict(self, features: Array) -> Mixture:
        base = self.series.predict(features)
        left = as_mixture(self.correction.predict(features))
        moved = left._replaced(means=left.means + base.means)
        return moved._widened(base.epistemic_std() ** 2)

    def mapped(self, change: Change, features: Array) -> Model:
        return replace(self, series=cast(SeriesModel, change(self.series, 0.0)))

    def shared(self, features: Array) -> Shared:
        base, left = self.series.shared(features), self.correction.shared(features)
        return Shared(np.hstack([base.dense, left.dense]), base.grouped + left.grouped)


@dataclass(frozen=True)
class Corrected:
    series: Series
    other: Family

    @property
    def name(self) -> str:
        return f"{self.series.name} + {self.other.name}"

    def suits(self, task: Task, rivals: Sequence[BaseLearner]) -> bool:
        if task.final and len(task.data.y) < _LEAST_ROWS:
            return False
        if not self.series.inputs(task).any() or task.observed.open.any():
            return False
        return self.series.suits(task, rivals) and self.other.suits(self._latest(task), rivals)

    def fit(self, task: Task) -> BaseLearner:
        learner = self.series.fit(task)
        assert isinstance(learner.model, SeriesModel)
        latest = self._latest(task)
        data = latest.data
        values = latest.observed.value
        left = values - left_out(learner.model, data.features, values, _MOST_LEVERAGE)[0]
        model = CorrectedModel(learner.model, self.other.fit(latest.of_values(left)).model)
        return learner._replace(model=model, timeliness=None)

    def _latest(self, task: Task) -> Task:
        """Without the time as a feature, though with the seasons of its date."""
        assert task.data.times is not None
        data = task.data.take(np.sort(np.argsort(task.data.times, stable=True)[-_LATEST_ROWS:]))
        used = data.used.copy()
        used[self.series.timeline.clock] = False
        return replace(task, data=replace(data, used=used))
