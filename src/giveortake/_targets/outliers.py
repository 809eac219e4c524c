"""Telling a slip of the hand from a heavy tail.

A heavy tail thins out by degrees. A slip stands beyond a gap that the tail of the other rows,
however heavy, would hardly leave, and nothing explains it: no twin, no season and no input.
"""

from __future__ import annotations

import re

import numpy as np

from giveortake._core.types import Array
from giveortake._data.sampling import even_sample
from giveortake._data.training import TrainingSet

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
_GAP_CODE = re.compile(r"-?(99+(\.9+)?|[\d.]+e\+([2-9]\d|\d{3}))|-1|-32768|32767|65535")
# The pilot fit is a straight line on at most so many features and rows: it takes milliseconds.
_PILOT_FEATURES, _PILOT_ROWS, _PILOT_ROUNDS = 100, 2000, 4
_MAD_TO_STD = 1.4826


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
    wild = [
        row
        for row in suspects
        if _is_gap_code(y[row])
        or not (_has_twin(row, suspects, errors, y) or _inputs_explain(row, inputs, errors))
    ]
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


def _is_gap_code(value: float) -> bool:
    return bool(_GAP_CODE.fullmatch(f"{value:.15g}"))


def _has_twin(row: int, suspects: Array, errors: Array, y: Array) -> bool:
    """Whether another row is wild in the same way: by its error, or by its value alone."""
    departures = y - np.median(y)
    stands_out = abs(departures[row]) > _LEAST_DISTANCE * _MAD_TO_STD * np.median(abs(departures))
    twins = np.abs(errors - errors[row]) < _TWIN * abs(errors[row])
    twins |= stands_out & (np.abs(y - y[row]) < _TWIN * abs(departures[row]))
    twins[suspects] |= y[suspects] == y[row]
    return bool(twins.sum() > 1)


def _inputs_explain(row: int, inputs: Array, errors: Array) -> bool:
    """Whether an input sets the row apart from all others, or its neighbours err likewise."""
    likeness, others = np.delete(errors / errors[row], row), np.delete(inputs, row, axis=0)
    if not inputs.shape[1]:
        return False
    apart = np.abs(others - inputs[row])
    if np.any(apart.min(0) > np.ptp(others, axis=0)):
        return True
    # Its two nearest rows in all inputs are the flanks of a peak; in one input, its season.
    distances = np.column_stack([apart, (apart**2).sum(1)]).round(9)
    near = distances <= np.partition(distances, 1, axis=0)[1]
    return bool(np.any(2 * near[likeness > _ECHO].sum(0) >= near.sum(0)))


def _standardised(features: Array) -> Array:
    spread = features.std(0)
    varies = spread > 1e-12 * np.abs(features).max(0)
    return (features - features.mean(0))[:, varies] / spread[varies]


def _pilot_errors(data: TrainingSet) -> Array:
    """Errors of a ridge regression with Cauchy weights, shrunk where the inputs are unusual."""
    y = data.y - np.median(data.y)
    inputs = _standardised(data.features[:, data.used])
    room = min(_PILOT_FEATURES, len(y) // 4)
    if inputs.shape[1] > room:
        ranks = np.argsort(np.argsort(y, stable=True)) - (len(y) - 1) / 2
        inputs = inputs[:, np.argsort(-np.abs(ranks @ inputs).round(6), stable=True)[:room]]
    design = np.column_stack([np.ones(len(y)), inputs])
    some = even_sample(len(y), _PILOT_ROWS)
    errors, ridge = y, 1e-3 * np.eye(design.shape[1])
    for _ in range(_PILOT_ROUNDS):
        scale = 3 * _MAD_TO_STD * np.median(np.abs(errors[some])) or np.abs(y).max() or 1.0
        weighted = design[some].T / (1 + (errors[some] / scale) ** 2)
        inverse = np.linalg.inv(weighted @ design[some] + ridge)
        errors = y - design @ (inverse @ (weighted @ y[some]))
    leverage = np.einsum("ij,ij->i", design @ inverse, design)
    errors = np.where(np.abs(errors) > 1e-6 * np.median(np.abs(y)), errors, 0.0)
    return errors / (1 + leverage)
