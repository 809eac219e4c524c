"""The next experiments as a table: picked from a file of any size, from a frame, or made up."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from giveortake._core.messages import log
from giveortake._core.types import Array, FilePath
from giveortake._data.lazy import is_dask
from giveortake._data.table import as_table
from giveortake._inspect.candidates import as_frame, search
from giveortake._inspect.goals import is_number
from giveortake._inspect.ranges import Range, read_ranges
from giveortake._inspect.suggest import Pool, Request
from giveortake._jobs.predict import plain_numbers
from giveortake._jobs.tables import beside, check_outputs, map_chunks, model_inputs, open_table
from giveortake._tables.chunk import Chunk, naming
from giveortake._tables.source import TableSource
from giveortake._tables.write import table_form, write_table
from giveortake.distributions._base import check_coverage


class _Shortlist(NamedTuple):
    """The candidates of some rows that are worth keeping, and how many there were."""

    pool: Pool
    rows: pl.DataFrame
    n_outside: int
    n_candidates: int
    n_stale: int


def suggest_table(
    model: Any,
    table: Any = None,
    output: FilePath | None = None,
    *,
    n: int = 1,
    goal: str | float = "max",
    ranges: Mapping[str, Any] | None = None,
    best: float | None = None,
    repeats: bool = False,
    coverage: float = 0.9,
    client: Any = None,
) -> pl.DataFrame:
    """The rows to measure next, best first, each with its prediction and its chance.

    The added columns are prediction, lower, upper, epistemic_std, chance and extrapolating. The
    chance is that one measurement beats the best so far; the goal "learn" has none. If the table
    has one of these names already, the added ones get the prefix "gt_".

    Parameters
    ----------
    model : fitted giveortake estimator
    table : path, the result of `scan_table`, or rows in memory, optional
        The candidates. Without it they are round values within the ranges seen in training.
    output : path, optional
        Also write the result, as `write_table` does.
    n, goal, repeats
        As for `suggest`.
    ranges : dict, optional
        For some columns: `(low, high)` with None for an open end, `(low, high, step)`, a list of
        values, or one value. Rows of a table that lie outside are no candidates.
    best : float, optional
        The target to beat. By default, the best in training.
    coverage : float, default 0.9
    client : dask.distributed.Client, optional
        The cluster that reads a file's chunks.

    Examples
    --------
    >>> from giveortake import KernelRegressor
    >>> model = KernelRegressor().fit({"heat": [20, 30, 40, 60, 70, 80]}, [1, 6, 9, 9, 6, 1])
    >>> suggest_table(model, ranges={"heat": (20, 80, 5)})["heat"].to_list()
    [50]
    """
    check_coverage(coverage)
    request = Request.of(model, n, goal, repeats)
    allowed = read_ranges(ranges, request.predictor)
    if best is not None and (request.goal.learns or not is_number(best)):
        raise ValueError(f"best must be a number, and the goal not 'learn'; got {best!r}.")
    source = open_table(table) if _is_file(table) else None
    if client is not None and source is None:
        raise ValueError("A cluster (client, --scheduler, --workers) needs a file of candidates.")
    check_outputs([output], source.files if source else [])
    typed = output is None or (output != "-" and table_form(output) in (".parquet", ".xlsx"))
    if table is None:
        cells = search(request, allowed).cells
        rows = as_frame(request.predictor, cells)
    elif source is None:
        cells, rows = _picked(request, [_in_memory(request, allowed, table)])
    else:
        work = partial(_in_chunk, request, allowed, model_inputs(model, source))
        cells, rows = _picked(request, map_chunks(work, source, "Weighing", client))
        source.announce()
        if typed and source.has_text:
            plain = set.intersection(*map(plain_numbers, source.chunks("Reading")))
            rows = pl.DataFrame([_as_number(c) if c.name in plain else c for c in rows])
    result = beside(rows, _figures(request, cells, best, coverage))
    if output is not None:
        write_table(result, output)
    return result


def _is_file(table: Any) -> bool:
    paths = table if isinstance(table, list | tuple) and table else [table]
    return all(isinstance(path, str | os.PathLike | TableSource) for path in paths)


def _in_memory(request: Request, ranges: dict[int, Range], table: Any) -> _Shortlist:
    read = as_table(table.compute() if is_dask(table) else table, min_rows=0, infer=False)
    rows = table
    if not isinstance(table, pl.DataFrame):
        rows = read.frame()
    return _shortlist(request, ranges, request.predictor.read(read), rows, 0)


def _in_chunk(
    request: Request, ranges: dict[int, Range], names: list[str], chunk: Chunk
) -> _Shortlist:
    chunk = chunk.loaded()
    X = chunk.read(names)
    with naming(chunk.file):
        return _shortlist(request, ranges, request.predictor.read(X), chunk.raw(), chunk.start)


def _shortlist(
    request: Request, ranges: dict[int, Range], cells: Array, rows: pl.DataFrame, start: int
) -> _Shortlist:
    within = np.ones(len(cells), dtype=bool)
    for index, allowed in ranges.items():
        within &= allowed.holds(cells[:, index])
    pool = request.assess(cells[within], start + np.flatnonzero(within))
    short = pool.take(request.shortlist(pool))
    counts = int((~within).sum()), int(within.sum()), int(pool.stale.sum())
    return _Shortlist(short, rows[short.positions - start], *counts)


def _picked(request: Request, parts: Iterable[_Shortlist]) -> tuple[Array, pl.DataFrame]:
    """The cells and the rows of the picks."""

    def merged(first: _Shortlist, second: _Shortlist) -> _Shortlist:
        pool = first.pool.joined(second.pool)
        rows = pl.concat([first.rows, second.rows], how="vertical_relaxed")
        kept = request.shortlist(pool)
        return _Shortlist(pool.take(kept), rows[kept], *np.add(first[2:], second[2:]).tolist())

    whole = None
    for part in parts:
        whole = part if whole is None else merged(whole, part)
    if whole is None:
        raise ValueError("The table of candidates has no rows.")
    if whole.n_outside:
        log.info("%s row(s) lie outside the ranges, and are no candidates.", f"{whole.n_outside:,}")
    request.announce(whole.n_candidates, whole.n_stale)
    picks = request.pick(whole.pool)
    return picks.cells, whole.rows[np.searchsorted(whole.pool.positions, picks.positions)]


def _figures(
    request: Request, cells: Array, best: float | None, coverage: float
) -> list[pl.Series]:
    predictor, goal = request.predictor, request.goal
    dist = predictor.dist(cells)
    frame = dist.to_frame(coverage)
    figures = [frame[name] for name in ("prediction", "lower", "upper", "epistemic_std")]
    if best is None:
        best = goal.best_so_far(predictor)
    if best is not None:
        log.info("The chance is that of beating %g, the best so far. --best changes that.", best)
        figures.append(pl.Series("chance", goal.chance(dist, best)))
    elif not goal.learns:
        log.warning(
            "The model does not hold the best target so far, so there is no chance of beating it "
            "to give. State it with --best (best=)."
        )
        figures.append(pl.Series("chance", [None] * len(cells), pl.Float64))
    return [*figures, pl.Series("extrapolating", predictor.is_extrapolating(cells))]


def _as_number(column: pl.Series) -> pl.Series:
    return column.cast(pl.Float64, strict=False) if column.dtype == pl.String else column
