"""Which columns of a table give the time, and which name the series."""

from __future__ import annotations

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from giveortake._core.types import Array
from giveortake._data.folds import ranks

# A column that rises with the time is a clock if it has this many values, or as many as the time.
_LEAST_TICKS = 8
# Columns such as a year and a month give the time if they do so to within this share of a step.
_CLOCK_ERROR = 0.1
_MOST_CLOCK_COLUMNS = 50
_LEAST_LENGTH = 4
"""Of the median series, in times."""
_MOST_CANDIDATES, _MOST_NAMES = 8, 3
# In a table of series, nearly every row is alone at its time in its series, and a series has a
# row at most of the times that it spans. Labels drawn at random cannot do both.
_ALONE, _FILLED = 0.95, 0.5
# A label with more of the rows than this marks the ordinary case, such as a working day.
_COMMONEST = 2 / 3
# Labels follow a calendar if the next one is the usual successor this often.
_IN_TURN = 0.9
# Series that share few times must show this much persistence, plus four standard errors.
_PERSISTENCE = 0.05


class Clock(NamedTuple):
    """The time is `offset + cells[:, columns] @ weights`."""

    columns: Array
    weights: Array
    offset: float = 0.0


def find_clock(cells: Array, numeric: Array, dated: Array, times: Array) -> Clock:
    """The column that is the time, or else rises with it, or the columns that add up to it."""
    whole = np.flatnonzero(numeric & np.isfinite(cells).all(0))
    n_times = len(np.unique(times))
    if n_times < 2:
        return Clock(np.arange(0), np.ones(0))
    ticks = {}
    for column in whole:
        values = cells[:, column]
        if np.array_equal(values, times):
            return Clock(np.array([column]), np.ones(1))
        if np.all(np.diff(values[np.lexsort((values, times))]) >= 0):
            ticks[column] = len(np.unique(values))
    rising = [column for column, count in ticks.items() if count >= min(_LEAST_TICKS, n_times)]
    best = max(rising, key=lambda column: (dated[column], ticks[column]), default=None)
    if best is None or not (dated[best] or ticks[best] >= n_times):
        added = _added_up(cells, whole, times)
        if added is not None:
            return added
    if best is None:
        return Clock(np.arange(0), np.ones(0))
    return Clock(np.array([best]), np.ones(1))


def _added_up(cells: Array, columns: Array, times: Array) -> Clock | None:
    gaps = np.diff(np.unique(times))
    if not 0 < len(columns) <= min(_MOST_CLOCK_COLUMNS, len(gaps) / 2):
        return None
    tolerance = _CLOCK_ERROR * np.median(gaps)

    def solved(columns: Array) -> tuple[Clock, Array]:
        means = cells[:, columns].mean(0)
        centred = cells[:, columns] - means
        weights = np.linalg.lstsq(centred, times - times.mean())[0]
        return Clock(columns, weights, float(times.mean() - means @ weights)), centred * weights

    terms = solved(columns)[1]
    clock, terms = solved(columns[terms.std(0) > tolerance])
    return clock if np.abs(times.mean() + terms.sum(1) - times).max() < tolerance else None


def find_names(cells: Array, text: Array, numeric: Array, times: Array, y: Array) -> list[int]:
    """The text columns that together name the series, or none if all rows are one series."""
    moments = ranks(times)
    labels = {int(column): ranks(cells[:, column]) for column in np.flatnonzero(text)}
    labels = {
        column: codes
        for column, codes in labels.items()
        if codes.max() > 0 and _lengths(codes, moments)[0] >= _LEAST_LENGTH
    }
    candidates = list(labels)[:_MOST_CANDIDATES]
    shared_times = moments.max() + 1 < _ALONE * len(y)
    if shared_times:
        for size in range(1, _MOST_NAMES + 1):
            for chosen in combinations(candidates, size):
                if _is_grid([labels[column] for column in chosen], moments):
                    return list(chosen)
    if not candidates:
        return []
    left = _unexplained(cells[:, numeric], y)
    scores = {column: _persistence(labels[column], moments, left) for column in candidates}
    best = max(scores, key=scores.__getitem__)
    return [best] if scores[best] > _PERSISTENCE + 4 / np.sqrt(len(y)) else []


def _lengths(series: Array, moments: Array) -> tuple[float, int, int]:
    """The median number of times in a series, their sum, and the sum of the times spanned."""
    width = moments.max() + 1
    owners, at = np.divmod(np.unique(series * width + moments), width)
    lengths = np.bincount(owners)
    ends = np.cumsum(lengths)
    spanned = at[ends - 1] - at[ends - lengths] + 1
    return float(np.median(lengths)), len(owners), int(spanned.sum())


def _is_grid(columns: list[Array], moments: Array) -> bool:
    sizes = [int(codes.max()) + 1 for codes in columns]
    if np.prod(sizes, dtype=float) * (moments.max() + 1) < _ALONE * len(moments):
        return False
    length, n_cells, spanned = _lengths(ranks(np.ravel_multi_index(columns, sizes)), moments)
    return length >= _LEAST_LENGTH and n_cells >= max(_ALONE * len(moments), _FILLED * spanned)


def _unexplained(numbers: Array, y: Array) -> Array:
    """y without its extremes, less a line in each of the first few numbers."""
    numbers = numbers[:, np.isfinite(numbers).all(0)][:, :_MOST_CLOCK_COLUMNS]
    centred = numbers - numbers.mean(0)
    tame = np.clip(y, *np.quantile(y, [0.01, 0.99]))
    return tame - centred @ np.linalg.lstsq(centred, tame - tame.mean())[0]


def _persistence(series: Array, moments: Array, left: Array) -> float:
    """How much more a row resembles the one before it with its label than any one before it."""
    counts = np.bincount(series)
    # Within one time the rows are often sorted by label, which must not pass for a pattern.
    order = np.lexsort((np.random.default_rng(0).random(len(left)), moments))
    series, moments = series[order], moments[order]
    if counts.max() > _COMMONEST * len(left) or _follows_calendar(series):
        return 0.0
    left = left[order] - (np.bincount(series, left[order]) / counts)[series]
    left = left - ndimage.uniform_filter1d(left, 2 * len(counts) + 1)
    if not left.any():
        return 0.0
    by_series = np.argsort(series, stable=True)
    pairs = (np.diff(series[by_series]) == 0) & (np.diff(moments[by_series]) > 0)
    alike = np.mean((left[by_series][1:] * left[by_series][:-1])[pairs])
    return float(alike - max(np.mean(left[1:] * left[:-1]), 0)) / float(np.mean(left**2))


def _follows_calendar(labels: Array) -> bool:
    """Whether three labels or more take turns, like the names of months or of days."""
    n_labels = labels.max() + 1
    changes = np.flatnonzero(np.diff(labels))
    counts = np.unique(labels[changes] * n_labels + labels[changes + 1], return_counts=True)[1]
    return bool(n_labels > 2 and np.sort(counts)[-n_labels:].sum() > _IN_TURN * len(changes))
