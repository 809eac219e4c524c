"""The Gaussian process as one of the default model's families."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from giveortake._core.messages import progress
from giveortake._core.threads import on_one_core
from giveortake._families.exact.entry import effort, enter
from giveortake._families.family import Entry, Task
from giveortake._families.kernel.process import Process

_MOST_ROWS = 10_000
# Inducing points that explain less of the noise's variance than this move no score.
_SLACK = 0.02
_TRIALS, _QUICK_TRIALS, _GLANCE_TRIALS = 20, 10, 5
# In log score, for each row.
_LEAST_GAIN = 1e-3


@dataclass(frozen=True)
class GaussianProcess:
    glancing: bool = False
    """Whether a rough fit will do, in a tenth of the time."""

    name = "kernel"

    def suits(self, task: Task, rivals: Sequence[Entry]) -> bool:
        return True

    def fit(self, task: Task) -> Entry:
        progress("Fitting the Gaussian process")
        size = effort(task)
        n_trials = _TRIALS if task.final else _QUICK_TRIALS
        process = Process(size, n_trials, _LEAST_GAIN, _SLACK, task.within(0.15).deadline)
        learn = replace(process, n_trials=_GLANCE_TRIALS).glance if self.glancing else process
        return on_one_core(lambda: enter(task, self.name, int(_MOST_ROWS * size), learn))
