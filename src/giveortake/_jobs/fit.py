"""Fitting a model to a table file of any size."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from sklearn.utils.validation import has_fit_parameter

from giveortake._core.messages import find_column, log
from giveortake._core.types import Array, FilePath
from giveortake._data.partitions import Partitions
from giveortake._data.rows import Rows, Stream
from giveortake._data.sampling import even_sample
from giveortake._data.training import MEMORY_ROWS
from giveortake._estimators.base import Regressor, predictor_of
from giveortake._jobs.evaluate import write_report
from giveortake._jobs.tables import check_outputs, labelled, open_table, windows
from giveortake._tables.options import as_list
from giveortake._tables.source import Chunk, TableSource, concatenate, naming

_MEMORY_CELLS = 20_000_000


@dataclass(frozen=True)
class Roles:
    """What each column is for. `extras` maps an argument of `fit` to its column."""

    target: str
    features: list[str]
    extras: dict[str, str]

    def read(self, chunk: Chunk) -> tuple[pl.DataFrame, Array]:
        frame, positions = labelled(chunk, [*self.features, *self.extras.values()], self.target)
        for argument, name in self.extras.items():
            bad = frame[name].is_null() & (argument != "y_std")
            if argument != "groups":
                values = frame[name].cast(pl.Float64)
                bad |= (values <= 0 if argument == "y_std" else values < 0).fill_null(False)
            if bad.any():
                at = bad.arg_true()[0]
                raise ValueError(
                    f"{chunk.file}: Row {chunk.rows[positions[at] - chunk.start]}, column "
                    f"{name!r}: {frame[name][at] or 'zero or a gap'} cannot serve as {argument}."
                )
        return frame, positions

    def inputs(self, frame: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame([frame[name] for name in self.features])

    def rows(self, chunk: Chunk) -> Rows:
        frame, positions = self.read(chunk)
        weights = frame[self.extras["sample_weight"]] if self.extras else None
        with naming(chunk.file):
            return Rows.of(self.inputs(frame), frame[self.target], weights, positions, min_rows=0)


def fit_table(
    model: Any,
    table: Any,
    target: str,
    *,
    features: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    weight: str | None = None,
    y_std: str | None = None,
    groups: str | None = None,
    output: FilePath | None = None,
    report: FilePath | None = None,
    by: str | None = None,
    client: Any = None,
) -> Any:
    """Fit `model` to a table file, folder or glob, in bounded memory, and return it.

    Rows without a target are skipped and counted. The model remembers the target's name as
    `target_name_` and how many rows it got as `n_rows_`.

    Parameters
    ----------
    model : giveortake estimator
    table : path or the result of `scan_table`
    target : str
    features, ignore : list of str, optional
        The only columns to learn from, and columns to leave out.
    weight, y_std, groups : str, optional
        Columns to pass to `fit` and not to learn from. The times for `cv="time"` stay an input.
    output : path, optional
        Where to save the model.
    report : path, optional
        Where to write the HTML report on the held-out rows, with coverage `by` a column.
    client : dask.distributed.Client, optional
        The cluster that reads and summarises the chunks.
    """
    source = open_table(table)
    check_outputs([output, report], source.files)
    given = {"sample_weight": weight, "y_std": y_std, "groups": groups}
    with naming(source.label):
        roles = _roles(model, source, target, features, ignore, given)
        by = by and find_column(by, source.columns)
    streams = isinstance(model, Regressor) and set(roles.extras) <= {"sample_weight"}
    streams = streams and getattr(model, "criterion", "evidence") == "evidence"
    streams = streams and (hasattr(model, "criterion") or getattr(model, "cv", None) is None)
    most = min(MEMORY_ROWS, _MEMORY_CELLS // len(roles.features))
    frame, positions, n_read, whole = _load(source, roles, most if streams or groups else None)
    source.announce()
    _warn_of_leaks(frame, roles)
    if streams and not (whole and client is None):
        del frame
        data = _stream(source, roles, client)
        model.fit(data, None)
        n_read, n_rows = source.n_rows, predictor_of(model).encoding.n_rows
    else:
        n_rows = len(frame)
        if not whole:
            frame, positions, n_rows = _sample(source, roles, most)
            n_read = source.n_rows
        if not n_rows:
            raise ValueError(f"{source.label}: No row has a value in the target {roles.target!r}.")
        arguments = {argument: frame[name] for argument, name in roles.extras.items()}
        model.fit(roles.inputs(frame), frame[roles.target], **arguments)
        if (held := getattr(model, "held_out_", None)) is not None:
            model.held_out_ = held._replace(rows=positions[held.rows])
    if n_read > n_rows:
        log.warning("Skipped %s row(s) without a target.", f"{n_read - n_rows:,}")
    model.target_name_, model.n_rows_ = roles.target, n_rows
    if output is not None:
        model.save(output)
    if report is not None:
        write_report(model, source, roles.target, report, by, "held out")
    return model


def _roles(
    model: Any,
    source: TableSource,
    target: str,
    features: Sequence[str] | None,
    ignore: Sequence[str],
    given: dict[str, str | None],
) -> Roles:
    def find(names: str | Sequence[str] | None) -> list[str]:
        return [find_column(name, source.columns) for name in as_list(names)]

    extras = {argument: find(name)[0] for argument, name in given.items() if name is not None}
    for argument in extras:
        if not has_fit_parameter(model, argument):
            raise ValueError(f"{type(model).__name__} takes no {argument}.")
    (target,), timed = find(target), getattr(model, "cv", None) == "time"
    if target in [*find(features), *extras.values()]:
        raise ValueError(f"The target {target!r} cannot be an input too.")
    others = [name for argument, name in extras.items() if not (timed and argument == "groups")]
    left_out = {target, *find(ignore), *([] if features else others)}
    chosen = [
        name for name in dict.fromkeys(find(features) or source.columns) if name not in left_out
    ]
    if not chosen:
        raise ValueError("No column is left to learn from.")
    numbers = [target, *(name for argument, name in extras.items() if argument != "groups")]
    source.expect(dict.fromkeys(numbers, "number"))
    return Roles(target, chosen, extras)


def _load(
    source: TableSource, roles: Roles, most: int | None
) -> tuple[pl.DataFrame, Array, int, bool]:
    """The rows with a target, their positions, how many were read, and whether that was all."""
    parts, n_read, whole = [], 0, True
    with closing(source.chunks("Reading")) as chunks:
        for chunk in chunks:
            parts.append(roles.read(chunk))
            n_read += len(chunk.rows)
            if most is not None and sum(len(frame) for frame, _ in parts) > most:
                whole = False
                break
    frames, positions = zip(*parts, strict=True)
    return concatenate(list(frames)), np.concatenate(positions), n_read, whole


def _sample(source: TableSource, roles: Roles, size: int) -> tuple[pl.DataFrame, Array, int]:
    """An even sample of the rows with a target, their positions, and how many there are in all."""
    frames: list[pl.DataFrame] = []
    positions, n_rows = np.arange(0), 0
    for frame, more in map(roles.read, source.chunks("Sampling")):
        positions, n_rows = np.append(positions, more), n_rows + len(more)
        kept = even_sample(positions, size)
        frames, positions = [concatenate([*frames, frame])[kept]], positions[kept]
    log.warning("Holding out groups or times needs rows in memory: using a sample of %d.", size)
    return frames[0], positions, n_rows


def _stream(source: TableSource, roles: Roles, client: Any) -> Stream:
    if client is None:
        return Stream(lambda: map(roles.rows, source.chunks("Reading")))
    from dask import delayed

    def batches() -> Iterator[list[Any]]:
        read = delayed(roles.rows, traverse=False)
        for window in windows(source, "Reading", client):
            yield [read(delayed(chunk, traverse=False)) for chunk in window]

    return Partitions.of(batches, client)


def _warn_of_leaks(frame: pl.DataFrame, roles: Roles) -> None:
    """A column that all but equals the target is usually a copy of it, absent in real use."""
    frame = frame[:50_000]
    y = frame[roles.target].cast(pl.Float64).to_numpy()
    for name in (name for name in roles.features if frame[name].dtype.is_numeric()):
        x = frame[name].cast(pl.Float64).to_numpy()
        x, both = x[np.isfinite(x)], y[np.isfinite(x)]
        if len(x) < 5 or not (x.std() and both.std()):
            continue
        rescaled = len(roles.features) > 1 and abs(np.corrcoef(x, both)[0, 1]) > 0.9999
        if rescaled or np.quantile(np.abs(x - both), 0.9) < 0.05 * both.std():
            warnings.warn(
                f"Column {name!r} all but equals the target {roles.target!r}. If it will not be "
                "known when you predict, leave it out with --ignore.",
                stacklevel=3,
            )
