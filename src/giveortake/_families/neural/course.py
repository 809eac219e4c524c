"""The rows as the training loop takes them: tables of float32, and the order to visit them in."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from giveortake._core.messages import log
from giveortake._core.types import Array
from giveortake._data.sampling import even_sample
from giveortake._data.scaler import snapped
from giveortake._families.family import Task
from giveortake._families.neural import batches
from giveortake._families.neural.inputs import Inputs
from giveortake._families.neural.recipe import Recipe

OUTCOME_COLUMNS = 5
"""A table's columns are the inputs, the levels, and then these: the latent value, how far its
interval reaches below and above, the least std, and the weight. For a count the first three are the
latent value's centre, the count and its size."""
# Rows that judge a member at each check. More would not change when to stop.
_JUDGED_ROWS = 1500


@dataclass(frozen=True)
class Course:
    blocks: Iterator[tuple[Array, Array]]
    held_out: Array
    """Shape (members, rows, columns), padded with rows of weight zero."""
    steps: int
    n_inputs: int
    has_intervals: bool
    has_floor: bool
    trials: bool | None = None
    """Of counts, whether they are successes."""


@contextmanager
def course_for(recipe: Recipe, task: Task, inputs: Inputs, held: Array) -> Iterator[Course]:
    """`held` says which rows each member holds out."""
    data = task.data
    table = _as_table(task, inputs, data.features, data.y, data.censored, data.weights)
    batch_size, steps = recipe.batch_size(data.n_rows), recipe.steps(data.n_rows)
    course = Course(
        blocks=batches.from_memory(table, held, batch_size, task.rng),
        held_out=_held_out(table, held),
        steps=steps,
        n_inputs=inputs.width,
        has_intervals=not task.observed.exact,
        has_floor=task.target.least_std > 0,
        trials=task.target.rate.trials if task.target.rate else None,
    )
    if course.has_intervals:
        recipe.check_takes_intervals()
    if data.n_rows == len(data.y):
        yield course
        return

    wanted = min(data.n_rows, max(steps * batch_size, len(data.y)))
    if wanted < data.n_rows:
        log.info("The networks train on a sample of %s rows.", f"{wanted:,}")
    has_intervals = course.has_intervals

    def others() -> Iterator[Array]:
        nonlocal has_intervals
        for more in data.streamed():
            # The rows in memory may happen to have no interval among them.
            has_intervals = has_intervals or not task.target.observe(more.y, more.censored).exact
            yield _as_table(task, inputs, more.cells, more.y, more.censored, more.weights)

    tables = (
        part[task.rng.random(len(part)) * data.n_rows < wanted]
        for part in chain([table[~held[0]]], others())
    )
    with batches.from_disk(tables, wanted, len(held), batch_size, task.rng) as blocks:
        if has_intervals:
            recipe.check_takes_intervals()
        yield replace(course, blocks=blocks, has_intervals=has_intervals)


def _as_table(
    task: Task, inputs: Inputs, features: Array, y: Array, censored: Array, weights: Array
) -> Array:
    target, batch = task.target, inputs.read(features)
    value, low, high, counted = target.observe(y, censored, target.sizes_among(features))
    seen = [snapped((value - target.centre) / target.scale)]
    seen += [(value - low) / target.scale, (high - value) / target.scale]
    columns = [
        snapped(batch.values),
        batch.levels,
        *([np.full(len(y), target.centre), counted.counts, counted.sizes] if counted else seen),
        snapped(target.least_latent_std(value) / target.scale),
        weights / task.data.weights.mean(),
    ]
    return np.column_stack(columns).astype(np.float32)


def _held_out(table: Array, held: Array) -> Array:
    own = [np.flatnonzero(mask) for mask in held]
    own = [rows[even_sample(len(rows), _JUDGED_ROWS)] for rows in own]
    size = max(map(len, own))
    result = np.stack([table[np.resize(rows, size)] for rows in own])
    for part, rows in zip(result, own, strict=True):
        part[len(rows) :, -1] = 0
    return result
