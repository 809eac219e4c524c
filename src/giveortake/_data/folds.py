"""Which rows are held out from which. No other module deals rows into folds."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from giveortake._core.types import Array, Splits
from giveortake._data.cells import Labels, read_column
from giveortake._data.rows import HELD_OUT_ROWS, Data, in_memory

FOLDS = 8
"""A model that holds one of them out still learns from seven eighths of the rows."""


def make_rng(random_state: Any) -> np.random.Generator:
    """A generator from any kind of seed. None leaves NumPy's global state alone."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    return np.random.default_rng(random_state)


def row_groups(data: Data, groups: Any) -> Array | None:
    """The group or time of each row of weight above zero: a number, or a label's rank."""
    if groups is None:
        return None
    rows = in_memory(data)
    if len(groups) != rows.n_given:
        raise ValueError(f"X has {rows.n_given} rows, but groups has {len(groups)}.")
    found = read_column(groups)[1]
    values = np.where(found.codes, found.codes, np.nan) if isinstance(found, Labels) else found
    if np.any(missing := np.isnan(values)):
        raise ValueError(f"The group or time is missing at row {np.argmax(missing)}.")
    return values[rows.positions]


def ranks(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1]


def deal(clusters: Array, n_folds: int, rng: np.random.Generator) -> Array:
    """Each row's fold. The clusters are shuffled, and then dealt out in turn."""
    codes = ranks(clusters)
    return rng.permutation(codes.max() + 1)[codes] % n_folds


def thin_folds(folds: Array, clusters: Array, rng: np.random.Generator) -> Array:
    """The folds, with −1 for the clusters that judging does not need, and that always train."""
    if len(folds) <= HELD_OUT_ROWS:
        return folds
    codes = ranks(clusters)
    n_clusters = codes.max() + 1
    needed = max(round(n_clusters * HELD_OUT_ROWS / len(folds)), 25 * FOLDS)
    return np.where(rng.permutation(n_clusters)[codes] < needed, folds, -1)


def as_splits(folds: Array) -> Splits:
    return [
        (np.flatnonzero(folds != fold), np.flatnonzero(folds == fold))
        for fold in np.unique(folds[folds >= 0])
    ]


def random_splits(clusters: Array, n_folds: int, rng: np.random.Generator) -> Splits:
    return as_splits(deal(clusters, n_folds, rng))


def forward_splits(times: Array, n_splits: int = 4) -> Splits:
    """The later half of the rows in blocks, each predicted from all earlier times."""
    levels = 0.5 + np.arange(n_splits) / (2 * n_splits)
    starts = np.unique(np.quantile(times, levels, method="higher"))
    ends = np.append(starts[1:], np.inf)
    return [
        (np.flatnonzero(times < start), np.flatnonzero((start <= times) & (times < end)))
        for start, end in zip(starts, ends, strict=True)
    ]


def given_splits(
    cv: Any, clusters: Array, positions: Array, n_given: int, groups: Array | None, seed: Any
) -> Splits:
    """The splits that `cv` asks for, among the rows that had these `positions` in the call to fit.

    `groups` holds their groups or, for cv="time", their times.
    """
    if isinstance(cv, str) and cv == "time":
        splits = forward_splits(positions if groups is None else groups)
    elif isinstance(cv, Integral) and int(cv) >= 2:
        splits = random_splits(clusters if groups is None else groups, int(cv), make_rng(seed))
    elif isinstance(cv, str | Integral):
        raise ValueError(f"cv must be 2 or more, 'time', or a splitter; got {cv!r}.")
    else:
        splits = _from_splitter(cv, positions, n_given, groups)
        if groups is None:
            splits = [(_without_twins(train, test, clusters), test) for train, test in splits]
    kept = [(train, test) for train, test in splits if len(train) > 1 and len(test)]
    if not kept:
        raise ValueError(
            f"Too few rows, groups or times to hold any out (n_samples = {len(positions)})."
        )
    return kept


def _from_splitter(cv: Any, positions: Array, n_given: int, groups: Array | None) -> Splits:
    """A splitter counts all the rows that were given, also those that have since been dropped."""
    place = np.full(n_given, -1)
    place[positions] = np.arange(len(positions))
    codes = None if groups is None else ranks(groups)[place]
    splits = check_cv(cv).split(np.empty((n_given, 1)), groups=codes)
    placed = [(place[train], place[test]) for train, test in splits]
    return [(train[train >= 0], test[test >= 0]) for train, test in placed]


def _without_twins(train: Array, test: Array, clusters: Array) -> Array:
    """Unless most rows would go: a splitter that tests every setting at once means to."""
    kept = train[~np.isin(clusters[train], clusters[test])]
    return kept if 2 * len(kept) >= len(train) else train
