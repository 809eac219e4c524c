"""What the families with an exact posterior have in common."""

from __future__ import annotations

import numpy as np

from giveortake._core.messages import log
from giveortake._core.types import Array
from giveortake._data.sampling import even_sample
from giveortake._families.family import Task

DOUBT = 0.25
"""An exact model's spread is right if the model is, so calibration moves it with reluctance."""
# At full effort, the exact models would want this many seconds of a time limit.
_FULL_SECONDS = 40


def effort(task: Task) -> float:
    """How much of their usual size the exact models get. Their time is about its cube."""
    usual = 0.75 if len(task.data.y) <= 3000 else 0.6  # with more rows the networks lead
    affordable = np.cbrt(max(task.seconds_left, 0) / _FULL_SECONDS)
    return float(np.clip(affordable, 0.1, usual if task.final else 0.5))


def fitted_rows(task: Task, name: str, size: int) -> tuple[Array, Array]:
    """At most `size` rows to fit, and the weight that each row of the task then has."""
    data = task.data
    rows = even_sample(len(data.y), size)
    if task.final and len(rows) < data.n_rows:
        log.info("The %s model is fitted to a sample of %s rows.", name, f"{len(rows):,}")
    weights = np.zeros(len(data.y))
    weights[rows] = data.weights[rows]
    return rows, weights
