"""The features that the flexible models train on: in memory, or a sample with the rest on call."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from giveortake._core.messages import log
from giveortake._core.threads import row_blocks
from giveortake._core.types import Array, Splits
from giveortake._data.copies import find_copies
from giveortake._data.encoding import Encoding
from giveortake._data.folds import random_splits
from giveortake._data.rows import Data, Rows, Sample, scatter

MEMORY_ROWS = 200_000
_SAMPLE_ROWS = 50_000
_BLOCK_ROWS = 50_000


@dataclass(frozen=True)
class TrainingSet:
    features: Array
    y: Array
    weights: Array
    positions: Array
    groups: Array
    """Rows of one group are held out together."""
    used: Array
    """Which features to learn from."""
    n_rows: int
    """How many rows there are, with the others."""
    others: Callable[[], Iterator[Sample]]
    """The rows that are not in memory, in blocks whose cells are features."""
    y_low: float
    """The least target of all rows."""

    def take(self, rows: Array) -> TrainingSet:
        """Some of the rows in memory, and no others."""
        names = ("features", "y", "weights", "positions", "groups")
        parts = {name: getattr(self, name)[rows] for name in names}
        return replace(self, **parts, n_rows=len(rows), others=lambda: iter(()))


def training_set(
    data: Data,
    encoding: Encoding,
    rng: np.random.Generator,
    groups: Array | None = None,
    splits: Splits | None = None,
) -> TrainingSet:
    """With `groups` or `splits`, which refer to the rows, all rows stay in memory."""
    whole = encoding.n_rows <= MEMORY_ROWS or groups is not None or splits is not None
    share = 1.0 if whole else _SAMPLE_ROWS / encoding.n_rows
    sample, y_low = data.reduce(
        lambda rows: (rows.sample(encoding, share), rows.y.min()),
        lambda a, b: (a[0].joined(b[0]), min(a[1], b[1])),
    )

    def encode(rows: Sample, units: Array, last: Splits) -> Array:
        folds = random_splits(units, 10, rng) + last
        return encoding.encode_training(rows.cells, rows.y, rows.weights, folds)

    def others() -> Iterator[Sample]:
        for part in () if whole else [data] if isinstance(data, Rows) else data:
            table = encoding.read(part.table)
            for block in row_blocks(len(part.y), _BLOCK_ROWS):
                rows = block.start + np.flatnonzero(scatter(part.positions[block]) >= share)
                if len(rows):
                    more = part.pick(table, rows)
                    yield more._replace(cells=encode(more, rows, []))

    copies = find_copies(sample, encoding) if whole and groups is None and splits is None else None
    if groups is None:
        groups = np.arange(len(sample.y)) if copies is None else copies
    rows = TrainingSet(
        encode(sample, groups, splits or []),
        sample.y,
        sample.weights,
        sample.positions,
        groups,
        encoding.used,
        encoding.n_rows,
        others,
        y_low,
    )
    return rows if copies is None else _without_copies(rows)


def _without_copies(rows: TrainingSet) -> TrainingSet:
    """One row for each group, with the weight of all its copies."""
    weights = np.bincount(rows.groups, rows.weights)
    first = np.unique(rows.groups, return_index=True)[1]
    if np.median(weights) > 1:
        weights = weights / weights.mean()
        log.info(
            "Most rows count more than once, with the very same target. The error bars rest on "
            "the %s distinct rows.",
            f"{len(first):,}",
        )
    return replace(rows.take(first), weights=weights)
