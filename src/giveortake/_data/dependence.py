"""How far rows repeat each other, which is how few independent rows they are worth.

Rows depend on each other in two ways: neighbours in the table (slowly moving inputs, or subjects
listed one after another), and the rows of one subject. Both are measured on ranks, for each column.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from giveortake._core.records import record
from giveortake._core.types import Array

# Dependence counts once it is beyond chance at this level.
_CHANCE = 1e-3
# A column of fewer values than this is a choice among treatments, and names no subjects.
_LEAST_SUBJECTS = 8
# Values repeat for another cause than rounding if their usual gap is so many of the smallest.
_SPARSE = 4
_MOST_LABELS = 3


@record("dependence of rows")
@dataclass(frozen=True)
class Dependence:
    """Each array has an entry for each column."""

    span: Array
    """The integrated autocorrelation time, in rows of the whole table; 1 where there is none."""
    label: Array
    """The column that names its subjects."""
    correlation: Array
    """The intraclass correlation within those."""
    size: Array
    """The rows of a typical row's subject."""

    @classmethod
    def of(cls, cells: Array, n_rows: int, groupings: list[int]) -> Dependence | None:
        """Of an even sample, in order, of `n_rows` rows. None if they are independent."""
        if len(cells) < 2 * _LEAST_SUBJECTS or not cells.size:
            return None
        ranks, stride = _ranks(cells), n_rows / len(cells)
        span = np.where(is_serial(cells), stride * _autocorrelation_time(ranks), 1.0)
        label, correlation, size = np.zeros(len(span), int), np.zeros(len(span)), np.ones(len(span))
        repeating = [at for at, values in enumerate(cells.T) if _tells_subjects(values)]
        for at in groupings or repeating[:_MOST_LABELS]:
            own, own_size = _intraclass(ranks, cells[:, at]), _subject_size(cells[:, at], stride)
            larger = own * own_size > correlation * size
            label[larger], correlation[larger], size[larger] = at, own[larger], own_size
        return cls(span, label, correlation, size) if correlation.any() or span.max() > 1 else None

    def design_effects(self, cells: Array, n_rows: int) -> tuple[Array, Array]:
        """How many rows are worth one independent row: in training, and among these new ones.

        Only training rows size the dependence. In new rows, a move itself would look like it.
        """
        is_shown = is_serial(cells) if len(cells) >= 2 * _LEAST_SUBJECTS else True
        span = np.where(is_shown, self.span, 1.0)
        sizes = {at: _subject_size(cells[:, at], n_rows / len(cells)) for at in set(self.label)}
        size = np.array([sizes[at] for at in self.label])
        size = np.where(np.isnan(size), self.size, size)
        before, now = (1 + (own - 1) * self.correlation for own in (self.size, size))
        return np.maximum(before, span), np.maximum(now, span)


def is_serial(cells: Array) -> Array:
    """Whether neighbours are alike in each column, and not only as the table was sorted."""
    ranks = _ranks(cells)
    steps = np.diff(ranks, axis=0)
    n_runs = 1 + np.count_nonzero(steps, axis=0)
    is_monotone = (steps >= 0).all(0) | (steps <= 0).all(0)
    keys = [ranks[:, is_monotone], np.ones((len(ranks), 1))]
    for at in np.flatnonzero(n_runs < _LEAST_SUBJECTS):
        if len(levels := np.unique(ranks[:, at])) == n_runs[at]:
            keys.append(ranks[:, [at]] == levels)
    design = np.hstack(keys)
    left = ranks - design @ np.linalg.lstsq(design, ranks)[0]
    first = (left[1:] * left[:-1]).sum(0) / np.maximum((left**2).sum(0), 1e-6 * len(ranks))
    return first * np.sqrt(len(ranks)) > -special.ndtri(_CHANCE)


def _ranks(cells: Array) -> Array:
    """Centred, and between −½ and ½. Gaps come last."""
    ranks = stats.rankdata(np.nan_to_num(cells, nan=np.inf), axis=0) / len(cells)
    return ranks - ranks.mean(0)


def _autocorrelation_time(ranks: Array) -> Array:
    """From the sum of autocorrelations up to the first that is negative."""
    n_rows = len(ranks)
    power = np.abs(np.fft.rfft(ranks, 2 * n_rows, axis=0)) ** 2
    covariances = np.fft.irfft(power, axis=0)[:n_rows]
    correlations = covariances / np.maximum(covariances[0], np.finfo(float).tiny)
    time = 2 * (correlations * np.cumprod(correlations > 0, axis=0)).sum(0) - 1
    # Taking out the mean shortens a time that is not small beside the table.
    time /= np.maximum(1 - 4 * time / n_rows, 1 / n_rows)
    # Near a random walk only the first lag shows it: with its bias, and two standard errors.
    first = correlations[1] + 4 / n_rows + 2 * np.sqrt((1 - correlations[1] ** 2) / n_rows)
    return np.clip(np.maximum(time, (1 + first) / np.maximum(1 - first, 1 / n_rows)), 1, n_rows)


def _tells_subjects(values: Array) -> bool:
    """Whether a fine measure has few values that each repeat, as a subject's mass does."""
    found, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(found) < _LEAST_SUBJECTS or np.median(counts) < 2:
        return False
    return bool(np.median(np.diff(found)) > _SPARSE * np.diff(found).min())


def _subject_size(labels: Array, stride: float) -> float:
    """In the whole table, of which these are a sample. NaN where no row names a subject."""
    counts = np.unique(labels[~np.isnan(labels)], return_counts=True)[1]
    return float(1 + stride * (counts @ (counts - 1)) / counts.sum()) if len(counts) else np.nan


def _intraclass(ranks: Array, labels: Array) -> Array:
    """By the analysis of variance, and 0 where chance would give as much."""
    _, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    n_rows, n_subjects = len(codes), len(counts)
    if not 1 < n_subjects < n_rows:
        return np.zeros(ranks.shape[1])
    sums = np.zeros((n_subjects, ranks.shape[1]))
    np.add.at(sums, codes, ranks)
    between = (sums**2 / counts[:, None]).sum(0)
    within = np.maximum((ranks**2).sum(0) - between, 1e-12) / (n_rows - n_subjects)
    ratio = between / (n_subjects - 1) / within
    size = (n_rows - counts @ counts / n_rows) / (n_subjects - 1)
    is_shown = special.fdtrc(n_subjects - 1, n_rows - n_subjects, ratio) < _CHANCE
    return np.where(is_shown, (ratio - 1) / (ratio - 1 + size), 0.0)
