"""Wild rows that only a fitted curve shows, and a straight line does not."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from giveortake._blending.contest import Contest
from giveortake._blending.families import SCOUTS
from giveortake._blending.outliers import find_outliers
from giveortake._blending.result import Result
from giveortake._core.types import Array
from giveortake._families.family import Task

# Among fewer rows, one wild row bends the fit enough to hide behind its neighbours' errors.
_FEW_ROWS = 500
# The worst error of 500 normal ones is about five times their median.
_SUSPICIOUS = 7.0


def find_slips(task: Task, result: Result) -> Array:
    """The rows of the task whose held-out errors are wild."""
    data, dist = task.data, result.held_out.dist
    order = np.argsort(data.positions, stable=True)
    rows = order[np.searchsorted(data.positions[order], result.held_out.rows)]
    errors = task.observed.value[rows] - task.target.latent(dist.median())
    errors[task.observed.open[rows] | ~np.isfinite(errors)] = 0.0
    wild = find_outliers(data, rows, errors * _trust(dist.aleatoric_std(), dist.std()))
    worst = np.argmax(np.abs(errors))
    suspicious = abs(errors[worst]) > _SUSPICIOUS * np.median(np.abs(errors))
    if len(wild) or not suspicious or not 20 <= len(data.y) <= _FEW_ROWS:
        return wild
    return _judged_without(task, rows[worst])


def _judged_without(task: Task, suspect: int) -> Array:
    """The wild rows, by the errors of the best scout that never saw the suspect."""
    others = np.delete(np.arange(len(task.data.y)), suspect)
    contest = Contest.run(replace(task.take(others), final=False), SCOUTS)
    rows = np.append(others[contest.rows], suspect)
    candidates = []
    for entry in contest.entries.values():
        own = entry.model.predict(task.data.features[[suspect]])
        means = np.append(entry.dist.mean(), own.mean())
        noise = np.append(entry.dist.aleatoric_std(), own.aleatoric_std())
        trust = _trust(noise, np.append(entry.dist.std(), own.std()))
        errors = np.where(task.observed.open[rows], 0.0, task.observed.value[rows] - means)
        candidates.append((np.mean(np.abs(errors)), errors * trust))
    return find_outliers(task.data, rows, min(candidates, key=lambda pair: pair[0])[1])


def _trust(noise: Array, total: Array) -> Array:
    """Where a model knows that it does not know, a large error is no surprise."""
    return noise / np.maximum(total, 1e-300)
