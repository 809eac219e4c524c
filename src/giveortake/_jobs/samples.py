"""An even sample of a table file of any size, as a model's cells, in bounded memory."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from giveortake._core.messages import find_column, fold, log, quoted
from giveortake._core.types import Array
from giveortake._data.sampling import even_sample
from giveortake._estimators.several import targets_of
from giveortake._jobs.tables import FLAGS, Outcome, map_chunks, model_inputs
from giveortake._tables.source import Chunk, TableSource, concatenate

Read = Callable[[Chunk], tuple[pl.DataFrame, Array]]
"""From a chunk to some of its rows, and their positions in the whole table."""


class TableSample(NamedTuple):
    frame: pl.DataFrame
    positions: Array
    n_rows: int
    """How many rows it was drawn from."""
    y_sum: float = 0.0


def is_table(X: Any) -> bool:
    return isinstance(X, str | os.PathLike | TableSource)


def model_for(model: Any, target: str | None) -> Any:
    """Of a model of several targets, the one that is named."""
    if not (targets := targets_of(model)):
        return model
    if target is None:
        raise ValueError(f"The model has the targets {quoted(targets)}. Choose one with --target.")
    return targets[find_column(target, list(targets))]


def model_of(model: Any, target: str | None) -> Any:
    """As `model_for`, where `target` can mean nothing but what the model predicts."""
    own = model_for(model, target)
    if target is not None and fold(target) != fold(getattr(own, "target_name_", target)):
        raise ValueError(f"The model predicts {own.target_name_!r}, not {target!r}.")
    return own


def outcome_of(
    model: Any, source: TableSource, target: str | None, censored: str | None
) -> Outcome:
    """By default, the columns that `fit_table` was given."""
    target = target or getattr(model, "target_name_", None)
    if target is None:
        raise ValueError("The model does not know the name of its target. Give --target.")
    if censored is None and getattr(model, "censored_name_", None) in source.columns:
        censored = model.censored_name_
    if censored is None and getattr(model, "event_name_", None) in source.columns:
        return Outcome.find(source, target, event=model.event_name_)
    return Outcome.find(source, target, censored)


def sample_table(
    model: Any, source: TableSource, size: int, client: Any, outcome: Outcome | None = None
) -> TableSample:
    """With an outcome, only rows that have a target."""
    names = model_inputs(model, source)
    sample = sample_rows(source, partial(_read, names, outcome), size, client, outcome)
    source.announce()
    if outcome is not None and not sample.n_rows:
        raise ValueError(f"{source.label}: No row has a value in the target {outcome.target!r}.")
    if skipped := source.n_rows - sample.n_rows:
        log.warning("Skipped %s row(s) without a target.", f"{skipped:,}")
    return sample


def observations(sample: TableSample, outcome: Outcome) -> tuple[Array, Array]:
    """Each row's y, and its flag."""
    return sample.frame[outcome.target].cast(pl.Float64).to_numpy(), sample.frame[FLAGS].to_numpy()


def sample_rows(
    source: TableSource, read: Read, size: int, client: Any = None, outcome: Outcome | None = None
) -> TableSample:
    """Of the rows that `read` gives. With an outcome, their targets are summed too."""
    work = partial(_sample_chunk, read, outcome, size)
    return merged(map_chunks(work, source, "Sampling", client), size)


def thinned(frame: pl.DataFrame, positions: Array, size: int, y_sum: float = 0.0) -> TableSample:
    kept = even_sample(positions, size)
    return TableSample(frame[kept], positions[kept], len(positions), y_sum)


def merged(parts: Iterable[TableSample], size: int) -> TableSample:
    parts = iter(parts)
    whole = next(parts)
    for part in parts:
        frame, positions = (
            concatenate([whole.frame, part.frame]),
            np.append(whole.positions, part.positions),
        )
        both = thinned(frame, positions, size, whole.y_sum + part.y_sum)
        whole = both._replace(n_rows=whole.n_rows + part.n_rows)
    return whole


def _read(names: list[str], outcome: Outcome | None, chunk: Chunk) -> tuple[pl.DataFrame, Array]:
    if outcome is not None:
        return outcome.read(chunk, names)
    frame = chunk.read(names)
    return frame, chunk.start + np.arange(len(frame))


def _sample_chunk(read: Read, outcome: Outcome | None, size: int, chunk: Chunk) -> TableSample:
    frame, positions = read(chunk)
    y_sum = 0.0 if outcome is None else frame[outcome.target].cast(pl.Float64).to_numpy().sum()
    return thinned(frame, positions, size, float(y_sum))
