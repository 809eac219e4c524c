"""Which rows are held out from which."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from giveortake._core.types import Array, Splits
from giveortake._data.rows import Data, Rows
from giveortake._data.table import Labels, read_column


def make_rng(random_state: Any) -> np.random.Generator:
    """A generator from any kind of seed. None leaves NumPy's global state alone."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    return np.random.default_rng(random_state)


def group_codes(groups: Any, n_rows: int) -> Array:
    """For each row, the rank of its group or its time."""
    if len(groups) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but groups has {len(groups)}.")
    data = read_column(groups)[1]
    missing = data.codes == 0 if isinstance(data, Labels) else np.isnan(data)
    if missing.any():
        raise ValueError(f"The group or time is missing at row {np.argmax(missing)}.")
    return np.unique(data.codes if isinstance(data, Labels) else data, return_inverse=True)[1]


def row_groups(data: Data, groups: Any) -> Array | None:
    """The group of each row of weight above zero."""
    if groups is None:
        return None
    rows = in_memory(data)
    return group_codes(groups, rows.n_given)[rows.positions]


def in_memory(data: Data) -> Rows:
    if not isinstance(data, Rows):
        raise ValueError("Groups and cross-validation need the rows in memory.")
    return data


def random_splits(groups: Array, n_folds: int, rng: np.random.Generator) -> Splits:
    """Shuffled folds that keep each group together."""
    codes = np.unique(groups, return_inverse=True)[1]
    fold = rng.permutation(codes.max() + 1)[codes] % n_folds
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]


def forward_splits(times: Array, n_splits: int = 4) -> Splits:
    """The later half of the rows in blocks, each predicted from all earlier times."""
    starts = np.unique(
        np.quantile(times, np.arange(n_splits) / (2 * n_splits) + 0.5, method="higher")
    )
    ends = np.append(starts[1:], np.inf)
    return [
        (np.flatnonzero(times < start), np.flatnonzero((start <= times) & (times < end)))
        for start, end in zip(starts, ends, strict=True)
    ]


def given_splits(cv: Any, rows: Rows, groups: Any, seed: Any) -> Splits:
    """The splits that `cv` asks for, as positions among the rows of weight above zero."""
    codes = None if groups is None else group_codes(groups, rows.n_given)
    order = np.arange(rows.n_given) if codes is None else codes
    if isinstance(cv, str) and cv == "time":
        splits = forward_splits(order)
    elif isinstance(cv, Integral) and int(cv) >= 2:
        splits = random_splits(order, int(cv), make_rng(seed))
    elif isinstance(cv, str | Integral):
        raise ValueError(f"cv must be 2 or more, 'time', or a splitter; got {cv!r}.")
    else:
        splits = list(check_cv(cv).split(np.empty((rows.n_given, 1)), groups=codes))
    place = np.arange(rows.n_given)
    if len(rows.y) < rows.n_given:
        place[:] = -1
        place[rows.positions] = np.arange(len(rows.y))
    kept = [(a[a >= 0], b[b >= 0]) for a, b in ((place[a], place[b]) for a, b in splits)]
    kept = [(train, test) for train, test in kept if len(train) > 1 and len(test)]
    if not kept:
        raise ValueError(
            f"Too few rows, groups or times to hold any out (n_samples = {len(rows.y)})."
        )
    return kept
