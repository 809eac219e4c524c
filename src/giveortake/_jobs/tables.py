"""What the jobs share: opening a table for a model, and working through its chunks."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl

from giveortake._core.messages import RowError, find_column, fold, log, quoted
from giveortake._core.types import Array, FilePath
from giveortake._data.columns import TextColumn
from giveortake._data.encoding import Encoding
from giveortake._estimators.base import predictor_of
from giveortake._estimators.conformal.regressor import ConformalRegressor
from giveortake._estimators.several import targets_of
from giveortake._estimators.wrappers import ours
from giveortake._tables.source import Chunk, TableSource, naming, scan_table

Result = TypeVar("Result")

FLAGS = "\0censored"
"""The added column of −1, 0 and +1. No file's column has such a name."""
_NO_MODELS = {".csv", ".tsv", ".xlsx", ".parquet", ".html"}
_SIDES = (
    dict.fromkeys(["-1", "<", "<=", "≤", "left", "below", "nd"], -1.0)
    | dict.fromkeys(["0", "", "=", "no", "none", "false"], 0.0)
    | dict.fromkeys(["1", "+1", ">", ">=", "≥", "right", "above"], 1.0)
)
_EVENTS = dict.fromkeys(
    ["1", "true", "yes", "event", "failed", "failure", "dead", "died"], 0.0
) | dict.fromkeys(
    ["0", "false", "no", "censored", "running", "suspended", "alive", "survived"], 1.0
)


def open_table(table: Any) -> TableSource:
    return table if isinstance(table, TableSource) else scan_table(table)


def check_outputs(outputs: Iterable[FilePath | None], inputs: Iterable[FilePath]) -> None:
    """Refuse, before any work, an output that would replace an input or cannot be written."""
    taken = [Path(path) for path in inputs]
    for output in (Path(path) for path in outputs if path is not None and path != "-"):
        for other in taken:
            both = output.exists() and other.exists()
            if os.path.samefile(output, other) if both else output.resolve() == other.resolve():
                raise ValueError(f"Writing {output} would overwrite {other}. Choose another name.")
        if output.is_dir() or not output.resolve().parent.is_dir():
            cause = "it is a folder" if output.is_dir() else "its folder does not exist"
            raise ValueError(f"Cannot write {output}: {cause}.")
        taken.append(output)


def check_model_name(path: FilePath | None) -> None:
    """Refuse a name that promises a table or a page, and may be that of an earlier one."""
    if path is not None and (str(path) == "-" or Path(path).suffix.lower() in _NO_MODELS):
        raise ValueError(
            f"The output here is the model, so name it such as model.gt, not {path}. "
            "predict writes a table, and --report a page."
        )


def encoding_of(model: Any) -> Encoding:
    inner = ours(model.estimators_[0] if isinstance(model, ConformalRegressor) else model)[0]
    return predictor_of(inner or model).encoding


def model_inputs(model: Any, source: TableSource) -> list[str]:
    """The table's columns that the model reads. They will be read as they were at fit."""
    if targets := targets_of(model):
        each = [model_inputs(own, source) for own in targets.values()]
        return list(dict.fromkeys(name for names in each for name in names))
    encoding = encoding_of(model)
    if not encoding.named:
        raise ValueError("The model was fitted without column names, so it cannot read a table.")
    given = set(map(fold, source.columns))
    needed = [column for column in encoding.columns if column.needed]
    for column in encoding.columns:
        if column.optional and fold(column.name) not in given:
            taken = "as a new one's" if column.grouping else "to come soon after the last"
            log.info("There is no column %r, so each row is taken %s.", column.name, taken)
            needed = [other for other in needed if other is not column]
    with naming(source.label):
        kinds = {find_column(column.name, source.columns): column.stored_as for column in needed}
    levels = [list(filter(None, c.levels)) for c in needed if isinstance(c, TextColumn)]
    source.expect(kinds, keep_case=any(len(set(map(fold, some))) < len(some) for some in levels))
    source.expect_as_fitted(model)
    return list(kinds) or [source.any_column()]


@dataclass(frozen=True)
class Outcome:
    """The target's column, and the column if any that says which of its cells are only limits."""

    target: str
    censored: str | None
    of_events: bool = False
    """Whether that column is 1 for a failure, and 0 where the unit outlived its time."""

    def leave_with(self, model: Any) -> None:
        """So that later files are read the same way."""
        if self.censored:
            setattr(model, "event_name_" if self.of_events else "censored_name_", self.censored)

    @classmethod
    def find(
        cls, source: TableSource, target: str, censored: str | None = None, event: str | None = None
    ) -> Outcome:
        if censored and event:
            raise ValueError("--censored and --event say the same thing. Give one of them.")
        censored = censored or event
        with naming(source.label):
            target = find_column(target, source.columns)
            censored = censored and find_column(censored, source.columns)
        source.expect({target: "censored"})
        if censored:
            source.expect({censored: "text"})
        return cls(target, censored, bool(event))

    @property
    def columns(self) -> list[str]:
        return [self.target, self.censored] if self.censored else [self.target]

    def read(self, chunk: Chunk, names: list[str]) -> tuple[pl.DataFrame, Array]:
        """The rows of a chunk that have a target, with the column FLAGS, and their positions in
        the whole table."""
        target = self.target
        frame = chunk.read(list(dict.fromkeys([*names, *self.columns])))
        if not (frame[target].dtype.is_numeric() or frame[target].dtype in (pl.Boolean, pl.Null)):
            raise ValueError(f"{chunk.file}: The target {target!r} must hold numbers.")
        y = frame[target].cast(pl.Float64).to_numpy()
        if np.isinf(y).any():
            row = chunk.rows[int(np.argmax(np.isinf(y)))]
            raise ValueError(f"{chunk.file}: Row {row}, column {target!r}: the target is infinite.")
        flags = chunk.censoring(target)
        if self.censored:
            flags = _with_flags(flags, frame[self.censored], chunk, self.of_events, ~np.isnan(y))
        frame, kept = frame.hstack([pl.Series(FLAGS, flags)]), ~np.isnan(y)
        return frame if kept.all() else frame.filter(kept), chunk.start + np.flatnonzero(kept)


def _with_flags(
    in_cells: Array, column: pl.Series, chunk: Chunk, of_events: bool, used: Array
) -> Array:
    words = column.cast(pl.String).str.strip_chars().str.to_lowercase().fill_null("")
    words = words.str.replace(r"[.,]0+$", "")
    known = _EVENTS if of_events else _SIDES
    flags = words.replace_strict(known, default=np.nan, return_dtype=pl.Float64).to_numpy()
    flags = np.where(used | (words != "").to_numpy(), flags, 0.0)
    contradicts = flags * in_cells < 0
    if np.any(bad := np.isnan(flags) | contradicts):
        at = int(np.argmax(bad))
        problem = "contradicts the target's cell" if contradicts[at] else "names no side"
        advice = "< or -1 where the truth is below the target, > or 1 where it is above, and else 0"
        if of_events:
            advice = "1 for a failure, and 0 where the unit outlived its time"
        raise ValueError(
            f"{chunk.file}: Row {chunk.rows[at]}, column {column.name!r}: {column[at]!r} "
            f"{problem}. Write {advice}."
        )
    return np.where(flags != 0, flags, in_cells).astype(np.int8)


@contextmanager
def naming_rows_of(chunk: Chunk) -> Iterator[None]:
    """Let an error about one of its rows give that row's number in the file."""
    with naming(chunk.file):
        try:
            yield
        except RowError as error:
            raise RowError(error.template, chunk.rows[int(error.row)]) from None


def row_labels(source: TableSource, positions: Array) -> list[str]:
    """Rows of the whole table, in order, by the numbers that they have in their files."""
    labels: list[str] = []
    if len(positions):
        with closing(source.chunks("Reading")) as chunks:
            for chunk in chunks:
                own = positions[positions >= chunk.start] - chunk.start
                labels += [row_label(source, chunk, at) for at in own[own < len(chunk.rows)]]
                if len(labels) == len(positions):
                    break
    return labels


def row_label(source: TableSource, chunk: Chunk, at: int) -> str:
    return f"{chunk.file}: {chunk.rows[at]}" if len(source.files) > 1 else str(chunk.rows[at])


def windows(source: TableSource, stage: str, client: Any) -> Iterator[list[Chunk]]:
    """Enough chunks at a time to keep a cluster busy, and few enough to bound the memory here."""
    chunks, size = source.chunks(stage), max(2 * sum(client.nthreads().values()), 4)
    while window := list(islice(chunks, size)):
        yield window


def map_chunks(
    function: Callable[[Chunk], Result], source: TableSource, stage: str, client: Any
) -> Iterator[Result]:
    """In order, here or on a Dask cluster. The first chunk is always done here, since it settles
    how the others are read."""
    if client is None:
        yield from map(function, source.chunks(stage))
        return
    from dask import delayed

    shared = delayed(function, traverse=False)
    for window in windows(source, stage, client):
        if window[0].start == 0:
            yield function(window.pop(0))
        tasks = [shared(delayed(chunk, traverse=False)) for chunk in window]
        yield from client.compute(tasks, sync=True)


def beside(rows: pl.DataFrame, added: Sequence[pl.Series]) -> pl.DataFrame:
    prefix = free_prefix(rows.columns, [column.name for column in added])
    return pl.DataFrame([*rows, *(column.alias(prefix + column.name) for column in added)])


def free_prefix(columns: Sequence[str], added: Sequence[str]) -> str:
    """Added columns get the prefix "gt_" if the table has one of their names already."""
    prefix, taken = "", set(map(fold, columns))
    while taken & {fold(prefix + name) for name in added}:
        prefix += "gt_"
    if prefix:
        clashes = quoted(sorted(taken & set(map(fold, added))))
        log.warning(
            "The table has %s already, so the added columns start with %r.", clashes, prefix
        )
    return prefix


@contextmanager
def naming_rows(source: TableSource, positions: Array | None = None) -> Iterator[None]:
    """Let an error about a row give its number in the file."""
    try:
        yield
    except RowError as error:
        position = int(error.row) if positions is None else positions[int(error.row)]
        raise RowError(error.template, row_labels(source, np.array([position]))[0]) from None
