"""Which member sees which rows, and in what order."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from giveortake._core.messages import progress
from giveortake._core.types import Array

_HELD_ROWS = 1500
_FILE_ROWS = 200_000


def hold_out(groups: Array, n_members: int, rng: np.random.Generator, shared: bool) -> Array:
    """A mask of shape (members, rows): the fold that each member holds out.

    Each held-out row is hidden from two members, so that an ensemble can be judged on it and
    not just one network. With `shared`, it is hidden from all.
    """
    codes = np.unique(groups, return_inverse=True)[1]
    n_groups = codes.max() + 1
    if n_groups < 2:
        raise ValueError(f"A network needs rows to hold out (n_samples = {len(groups)}).")
    pairs = 1 if shared else max(n_members // 2, 1)
    share = min(1 / 8, _HELD_ROWS * (3 if shared else 1) / len(groups)) * pairs
    chosen = rng.permutation(n_groups)[: max(round(n_groups * share), 1)]
    mask = np.zeros((n_members, n_groups), dtype=bool)
    if pairs == 1 and (shared or n_members < 3):
        mask[:, chosen] = True
    else:
        rounds = np.tile(np.arange(n_members), (len(chosen) // pairs + 1, 1))
        hidden = rng.permuted(rounds, axis=1)[:, : 2 * pairs].reshape(-1, 2)
        mask[hidden[: len(chosen)].T, chosen] = True
    return mask[:, codes]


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
    steps = max(len(table) // batch_size, 100)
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
