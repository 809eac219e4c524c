"""Which member sees which rows, and in what order."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from giveortake._core.messages import progress
from giveortake._core.types import Array

# A member holds out one fold, or as many as make up this share of the rows.
_HELD_SHARE = 0.13
# Each held-out row is hidden from two members, so that an ensemble can be judged on it and not
# just one network.
_JUDGES = 2
# Rows in one scratch file: at 100 features, 80 MB.
_FILE_ROWS = 200_000
# Steps whose rows are drawn at once. Fewer would spend their time in Python.
_BLOCK_STEPS = 100


def hold_out(folds: Array, n_members: int, shared: bool) -> Array:
    """A mask of shape (members, rows): the folds that each member holds out.

    With `shared`, every member holds out every fold.
    """
    present = np.unique(folds[folds >= 0])
    if not len(present) or np.all(folds == present[0]):
        raise ValueError(f"A network needs rows to hold out (n_samples = {len(folds)}).")
    if shared:
        return np.tile(folds >= 0, (n_members, 1))
    n_teams = max(n_members // _JUDGES, 1)
    affordable = int(_HELD_SHARE * len(present) / np.mean(folds >= 0))
    each = max(min(affordable, len(present) // n_teams), 1)
    teams = np.arange(n_members) % n_teams
    own = (teams[:, None] + n_teams * np.arange(each)) % len(present)
    return np.array([np.isin(folds, present[places]) for places in own])


def _draw(rows: Array, weights: Array, size: int, rng: np.random.Generator) -> Array:
    """Shuffled passes over the rows, each row as often as its weight says."""
    if np.ptp(weights[rows]) > 0:
        edges = np.cumsum(weights[rows]) / weights[rows].sum()
        marks = (np.arange(size) + rng.random()) / size
        return rng.permutation(rows[np.minimum(np.searchsorted(edges, marks), len(rows) - 1)])
    passes = np.tile(rows, (-(-size // len(rows)), 1))
    return rng.permuted(passes, axis=1).ravel()[:size]


def from_memory(
    table: Array, held: Array, batch_size: int, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """Endless blocks: a table whose last column is the weight, and its rows to train on, of
    shape (steps, members, batch)."""
    steps = max(len(table) // batch_size, _BLOCK_STEPS)
    while True:
        yield (
            table,
            _orders(table, [np.flatnonzero(~mask) for mask in held], steps, batch_size, rng),
        )


def _orders(
    table: Array, allowed: list[Array], steps: int, batch_size: int, rng: np.random.Generator
) -> Array:
    orders = [_draw(rows, table[:, -1].astype(float), steps * batch_size, rng) for rows in allowed]
    return np.stack([order.reshape(steps, batch_size) for order in orders], axis=1)


@contextmanager
def from_disk(
    tables: Iterable[Array], n_rows: int, n_members: int, batch_size: int, rng: np.random.Generator
) -> Iterator[Iterator[tuple[Array, Array]]]:
    """Like `from_memory`, for more rows than fit. Each row is dealt to a random scratch file, so
    that every file is a fair sample however the input was sorted."""
    with tempfile.TemporaryDirectory(prefix="giveortake-") as folder:
        files = [Path(folder, str(index)) for index in range(-(-n_rows // _FILE_ROWS))]
        dealt = 0
        for table in tables:
            progress("Shuffling the rows", (dealt := dealt + len(table)) / n_rows)
            width, choice = table.shape[1], rng.integers(len(files), size=len(table))
            for index, path in enumerate(files):
                try:
                    with path.open("ab") as file:
                        file.write(table[choice == index].tobytes())
                except OSError as error:
                    raise OSError(error.errno, error.strerror, str(path)) from None

        def blocks() -> Iterator[tuple[Array, Array]]:
            while True:
                for index in rng.permutation(len(files)):
                    table = np.fromfile(files[index], np.float32).reshape(-1, width)
                    allowed, steps = [np.arange(len(table))] * n_members, len(table) // batch_size
                    yield table, _orders(table, allowed, max(steps, 1), batch_size, rng)

        yield blocks()
