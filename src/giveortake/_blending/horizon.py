"""The default model's way from a task to a blend, where later rows follow from earlier ones."""

from __future__ import annotations

from giveortake._blending.default import fit_blend
from giveortake._blending.result import Result
from giveortake._core.types import Splits
from giveortake._families.family import Task


def fit_forecast(task: Task, splits: Splits) -> Result:
    return fit_blend(task, splits)
