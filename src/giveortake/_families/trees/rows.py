"""From a task to the rows that the trees learn from: all that fit in memory, and a sample."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from giveortake._core.messages import log
from giveortake._core.types import Array
from giveortake._data.sampling import even_sample, scatter
from giveortake._data.training import TrainingSet
from giveortake._families.family import Task
from giveortake._families.trees import latent
from giveortake._families.trees.sample import MEMBERS, Inputs, Sample

# Boosting takes so many cells, which need about 2 GB in all, each row counting as some more.
_MEMORY_CELLS, _CELLS_BESIDE = 250_000_000, 25
# The sample has this many rows, or this many cells, but never fewer rows than the last.
_MOST_ROWS, _MOST_CELLS, _AMPLE_ROWS = 20_000, 4_000_000, 2_000
# What one core fits in a second, with room to spare: of the sample, and cells for boosting.
_ROWS_PER_SECOND, _CELLS_PER_SECOND = 5_000, 150_000


class TreeRows(NamedTuple):
    inputs: Inputs
    every: Sample
    judged: Array
    """The positions of a sample among them, whose held-out scores are kept."""
    centre: float
    scale: float
    """From standard units to latent ones."""

    @classmethod
    def of(cls, task: Task) -> TreeRows:
        data, target, columns = task.data, task.target, varying(task.data)
        folds = data.all_folds
        most = min(_MOST_ROWS, _MOST_CELLS / len(columns), task.seconds_left * _ROWS_PER_SECOND)
        judged = _some_of_each_fold(folds, int(max(most, _AMPLE_ROWS)), task.rng)
        inputs = Inputs.fit(data.features[judged], data.weights[judged], columns)
        centre, scale = (target.centre, 1.0)
        if not target.rate:
            centre, scale = latent.centre_and_scale(task.observed.value)

        cells = min(_MEMORY_CELLS, task.seconds_left * _CELLS_PER_SECOND)
        share = cells / (len(columns) + _CELLS_BESIDE) / data.n_rows
        kept = np.union1d(judged, even_sample(len(folds), int(max(share * data.n_rows, 1))))
        sizes = np.ones(len(folds)) if task.sizes is None else task.sizes
        own = data.y, data.censored, sizes, data.weights, folds
        parts = [(inputs.read(data.features[kept]), *(part[kept] for part in own))]
        further = (share * data.n_rows - len(folds)) / max(data.n_rows - len(folds), 1)
        for more in data.streamed() if further > 0 else ():
            more = more.take(np.flatnonzero(scatter(more.positions + data.n_rows) < further))
            found = target.sizes_among(more.cells)
            own = (
                more.y,
                more.censored,
                np.ones(len(more.y)) if found is None else found,
                more.weights,
                more.positions % MEMBERS,
            )
            parts.append((inputs.read(more.cells), *own))
        read, y, censored, sizes, weights, folds = map(np.concatenate, zip(*parts, strict=True))
        if task.final and share < 1:
            log.info("The trees are fitted to a sample of %s rows.", f"{len(y):,}")
        observed = (
            target.observe(y, censored, sizes) if len(parts) > 1 else task.observed.take(kept)
        )
        every = Sample(read, observed.standardised(centre, scale), weights / weights.mean(), folds)
        return cls(inputs, every, np.searchsorted(kept, judged), centre, scale)


def varying(data: TrainingSet) -> Array:
    return np.flatnonzero(data.used & (np.ptp(data.features, axis=0) > 0))


def _some_of_each_fold(folds: Array, size: int, rng: np.random.Generator) -> Array:
    if len(folds) <= size:
        return np.arange(len(folds))
    order = rng.random(len(folds))
    order[np.unique(folds, return_index=True)[1]] = -1
    return np.sort(np.argsort(order)[:size])
