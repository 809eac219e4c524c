"""The series model as one of the default model's families."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from giveortake._core.messages import progress
from giveortake._core.threads import on_one_core
from giveortake._core.types import Array
from giveortake._families.family import Entry, Task
from giveortake._families.series.fitting import fit_series
from giveortake._families.series.model import SeriesModel
from giveortake._families.series.timeline import Timeline

DOUBT = 0.1
"""Its spread rests on every training row, and the held-out ones on only a few origins."""
_LEAST_TIMES = 4
# The filter carries every input along. A wider table is left to the other families.
_MOST_FEATURES = 400
_SHARE_OF_TIME = 0.25


@dataclass(frozen=True)
class Series:
    """It holds no fold out, so it competes only on splits, and in one contest."""

    timeline: Timeline
    fitted: dict[int, SeriesModel] = field(default_factory=dict)
    """By their number of rows: a contest asks twice for the model up to each origin."""
    name = "series"

    def suits(self, task: Task, rivals: Sequence[Entry]) -> bool:
        times = task.data.times
        if times is None or len(np.unique(times)) < _LEAST_TIMES:
            return False
        return np.count_nonzero(self.inputs(task)) <= _MOST_FEATURES

    def fit(self, task: Task) -> Entry:
        n_rows = len(task.data.y)
        if n_rows not in self.fitted:
            self.fitted[n_rows] = self._model(task)
        model = self.fitted[n_rows]
        return Entry(model, np.arange(0), model.predict(task.data.features[:0]), DOUBT)

    def _model(self, task: Task) -> SeriesModel:
        progress("Fitting trend and seasons")
        data, deadline = task.data, task.within(_SHARE_OF_TIME).deadline
        assert data.times is not None
        rows = data.features, self.inputs(task), data.times, task.observed.value, data.weights
        return on_one_core(lambda: fit_series(self.timeline, *rows, task.rng, deadline=deadline))

    def inputs(self, task: Task) -> Array:
        """The features to learn from that tell neither the time nor the series."""
        taken = [*self.timeline.clock, *self.timeline.names]
        used = task.data.used.copy()
        for places in task.encoding.places:
            if np.isin(places, taken).any():
                used[places] = False
        return used
