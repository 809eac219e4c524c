"""Families that take the time for an input like any other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from giveortake._families.family import BaseLearner, Family, Task

# Where time matters more than this, they sit out unless the series model forecasts badly: worse
# than this share of the error that the mean would have.
_TIMELY, _BADLY = 0.3, 0.7
_LEAST_ROWS = 150


@dataclass(frozen=True)
class Timeless:
    """It competes only where the series model, which comes first, leaves it a chance."""

    family: Family
    has_inputs: bool
    """Without any, it can add only a shape of the noise or of a season, which takes many rows."""

    @property
    def name(self) -> str:
        return self.family.name

    def suits(self, task: Task, rivals: Sequence[BaseLearner]) -> bool:
        if (
            rivals
            and not self.has_inputs
            and rivals[0].timeliness is not None
            and len(task.data.y) < _LEAST_ROWS
        ):
            return False
        if rivals and (rivals[0].timeliness or 0.0) > _TIMELY and not _is_beaten(task, rivals[0]):
            return False
        return self.family.suits(task, rivals)

    def fit(self, task: Task) -> BaseLearner:
        return self.family.fit(task)


def _is_beaten(task: Task, series: BaseLearner) -> bool:
    values = task.observed.value
    errors = np.abs(series.dist.mean() - values[series.rows]).mean()
    return bool(errors > _BADLY * np.abs(values[series.rows] - values.mean()).mean())
