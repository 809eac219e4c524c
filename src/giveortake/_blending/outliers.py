"""Telling a slip of the hand from a heavy tail.

A heavy tail thins out by degrees. A slip stands beyond a gap that the tail of the other rows,
however heavy, would hardly leave, and nothing explains it: no twin, no season and no input.
"""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from giveortake._blending.families import PILOTS
from giveortake._blending.result import Result
from giveortake._blending.validation import CrossValidation
from giveortake._core.types import Array
from giveortake._data.sampling import even_sample
from giveortake._data.training import TrainingSet
from giveortake._families.family import Task
from giveortake._inference.loop import Fit, State, iterate
from giveortake._model.noise import ScaledNoise
from giveortake._model.observations import Observations
from giveortake._model.specification import Prior, Specification
from giveortake._model.student import Student
from giveortake._model.terms import Axes
from giveortake._targets.observed import Observed

# More wild values than this are a trait of the data. One value, such as −999, may recur.
_MOST_VALUES, _MOST_SHARE = 5, 0.1
# The tail is judged by the next tenth of the rows, within these counts.
_TAIL_ROWS = (8, 50)
# A real tail loses its last row in about one table of fifty, at most.
_CHANCE = 0.02
# Nearer than this, to the next row or in robust standard deviations, a row does little harm.
_LEAST_GAP, _LEAST_DISTANCE = 2.0, 8.0
# A neighbour that errs the same way by this share of a row's error bears the row out.
_ECHO = 0.25
# Two errors that differ by less than this share are twins.
_TWIN = 0.25
# What programs and people write for a gap: nines, −1, the ends of 16 bits, and huge fill values.
_GAP_CODE = re.compile(r"-?(99+(\.9+|\.25)?|[\d.]+e\+([2-9]\d|\d{3}))|-1|-32768|32767|65535")
# The factors of a slipped decimal point, and how many rows show what the value should have been.
_DECIMAL_SHIFTS, _NEIGHBOURS = 10.0 ** np.array([-3, -2, -1, 1, 2, 3]), 8
# The pilot fit is a straight line on at most so many features and rows: it takes milliseconds.
_PILOT_FEATURES, _PILOT_ROWS, _PILOT_SWEEPS, _PILOT_SETTLED = 100, 2000, 8, 0.1
# In variances of y: a prior that only tells collinear inputs apart.
_PILOT_PRIOR = 1e3
_MAD_TO_STD = 1.4826
# Among fewer rows, one wild row bends the fit enough to hide behind its neighbours' errors.
_FEW_ROWS = 500
# The worst error of 500 normal ones is about five times their median.
_SUSPICIOUS = 7.0


def screen(data: TrainingSet) -> Array:
    """The rows that are wild beside a robust straight line."""
    if len(data.y) <= 2 * _TAIL_ROWS[0]:
        return np.arange(0)
    return find_outliers(data, np.arange(len(data.y)), _pilot_errors(data))


def find_outliers(data: TrainingSet, rows: Array, errors: Array) -> Array:
    """Those of `rows` whose errors are wild."""
    y = data.y[rows]
    values, counts = np.unique(y, return_counts=True)
    # A limit says little of its error, and beside a pile of zeros every claim would look wild.
    judged = data.censored[rows] == 0
    if counts.max() > len(y) / 2:
        judged &= y != values[counts.argmax()]
    order = np.flatnonzero(judged)[np.argsort(-np.abs(errors[judged]), stable=True)]
    suspects = order[: _count_beyond_gap(np.abs(errors[order]), y[order])]
    if not len(suspects):
        return suspects
    inputs = _standardised(data.features[rows][:, data.used])
    wild = [row for row in suspects if not _is_explained(row, suspects, inputs, errors, y)]
    return np.sort(rows[wild])


def _count_beyond_gap(sizes: Array, y: Array) -> int:
    """How many of the sizes, which fall, lie beyond the last gap that is too wide for chance.

    In a power-law tail the gaps between the logs of the sizes, each times its rank, are
    independent and exponential with one mean (Rényi), whatever the power.
    """
    n_tail = int(np.clip(len(sizes) // 10, *_TAIL_ROWS))
    most = min(max(int(_MOST_SHARE * len(sizes)), 1), len(sizes) - 2 * n_tail)
    if most < 1 or not sizes[0]:
        return 0
    sizes = np.maximum(sizes, 1e-9 * sizes[0])
    gaps = -np.diff(np.log(sizes[: most + n_tail + 1]))
    far = sizes[:most] > _LEAST_DISTANCE * _MAD_TO_STD * np.median(sizes)
    for count in np.flatnonzero(far & (gaps[:most] > np.log(_LEAST_GAP)))[::-1] + 1:
        n_values = len(np.unique(y[:count]))
        if n_values > _MOST_VALUES:
            continue
        others = gaps[count : count + n_tail] @ np.arange(1, n_tail + 1)
        chance = (1 + gaps[count - 1] / max(others, 1e-9)) ** -n_tail
        if chance < _CHANCE / n_values:
            return int(count)
    return 0


def _is_explained(row: int, suspects: Array, inputs: Array, errors: Array, y: Array) -> bool:
    """The more a value looks like a slip, the more it takes to explain it."""
    others = np.flatnonzero(y != y[row])
    apart = np.abs(inputs[others] - inputs[row])
    if _is_borne_out(apart, errors[others] / errors[row]):
        return True
    if _GAP_CODE.fullmatch(f"{y[row]:.15g}"):
        return False
    if np.count_nonzero(y[suspects] == y[row]) > 1:
        return True
    nearest = others[np.argsort((apart**2).sum(1), stable=True)]
    if _has_moved_point(y[row], y[nearest[~np.isin(nearest, suspects)][:_NEIGHBOURS]]):
        return _count_twins(row, errors, y) > 1
    is_set_apart = np.any(apart.min(0) > np.ptp(inputs[others], axis=0))
    return bool(is_set_apart or _count_twins(row, errors, y))


def _is_borne_out(apart: Array, likeness: Array) -> bool:
    """Whether a row's two nearest err likewise: in all inputs, as the flanks of a peak do, or in
    one, as its season does. `likeness` is each other row's error over its own."""
    if not apart.shape[1]:
        return False
    distances = np.column_stack([apart, (apart**2).sum(1)]).round(9)
    near = distances <= np.partition(distances, 1, axis=0)[1]
    return bool(np.any(2 * near[likeness > _ECHO].sum(0) >= near.sum(0)))


def _has_moved_point(value: float, neighbours: Array) -> bool:
    """Whether the value would be like its neighbours', with its decimal point moved."""
    margin = np.ptp(neighbours) / 2
    low, high = neighbours.min() - margin, neighbours.max() + margin
    moved = value * _DECIMAL_SHIFTS
    # Around zero, any value could be moved to fit.
    return bool(low * high > 0 and np.any((low <= moved) & (moved <= high)))


def _count_twins(row: int, errors: Array, y: Array) -> int:
    """How many other rows are wild in the same way: by their error, or by their value alone."""
    departures = y - np.median(y)
    stands_out = abs(departures[row]) > _LEAST_DISTANCE * _MAD_TO_STD * np.median(abs(departures))
    twins = np.abs(errors - errors[row]) < _TWIN * abs(errors[row])
    twins |= stands_out & (np.abs(y - y[row]) < _TWIN * abs(departures[row]))
    return int(twins.sum()) - 1


def _standardised(features: Array) -> Array:
    spread = features.std(0)
    varies = spread > 1e-12 * np.abs(features).max(0)
    return (features - features.mean(0))[:, varies] / spread[varies]


def _pilot_errors(data: TrainingSet) -> Array:
    """Errors of a line with Student-t noise, shrunk where the inputs are unusual."""
    y = data.y - np.median(data.y)
    inputs = _standardised(data.features[:, data.used])
    room = min(_PILOT_FEATURES, len(y) // 4)
    if inputs.shape[1] > room:
        ranks = np.argsort(np.argsort(y, stable=True)) - (len(y) - 1) / 2
        inputs = inputs[:, np.argsort(-np.abs(ranks @ inputs).round(6), stable=True)[:room]]
    width, some = inputs.shape[1], even_sample(len(y), _PILOT_ROWS)
    typical = (_MAD_TO_STD * np.median(np.abs(y)) or np.abs(y).max() or 1.0) ** 2
    prior = Prior(np.append(0.0, np.ones(width)), _PILOT_PRIOR * typical)
    line = Axes(np.asarray, np.zeros(width), np.eye(width + 1), 0.0, prior)
    model = Specification([line], ScaledNoise(typical, least=1e-12 * typical), Student())
    rows = Observations(inputs[some], Observed.of(y[some]), np.ones(len(some)))
    first = Fit.of(model, rows, State.first(model, rows, np.full(len(some), typical)))
    fit = iterate(first, _PILOT_SETTLED, _PILOT_SWEEPS)[0]
    fitted = fit.solution.marginal(model.columns(inputs))
    errors, leverage = y - fitted.mean, fitted.variance / fit.sites.variances.min()
    errors = np.where(np.abs(errors) > 1e-6 * np.median(np.abs(y)), errors, 0.0)
    return errors / (1 + leverage)


def outliers_of_blend(task: Task, result: Result) -> Array:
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
    """The wild rows, by the errors of the best pilot fit that never saw the suspect."""
    others = np.delete(np.arange(len(task.data.y)), suspect)
    validation = CrossValidation.run(replace(task.take(others), final=False), PILOTS)
    rows = np.append(others[validation.rows], suspect)
    candidates = []
    for learner in validation.learners.values():
        own = learner.model.predict(task.data.features[[suspect]])
        means = np.append(learner.dist.mean(), own.mean())
        noise = np.append(learner.dist.aleatoric_std(), own.aleatoric_std())
        trust = _trust(noise, np.append(learner.dist.std(), own.std()))
        errors = np.where(task.observed.open[rows], 0.0, task.observed.value[rows] - means)
        candidates.append((np.mean(np.abs(errors)), errors * trust))
    return find_outliers(task.data, rows, min(candidates, key=lambda pair: pair[0])[1])


def _trust(noise: Array, total: Array) -> Array:
    """Where a model knows that it does not know, a large error is no surprise."""
    return noise / np.maximum(total, 1e-300)
