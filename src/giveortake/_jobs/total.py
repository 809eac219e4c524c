"""Totals over a table file of any size."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from giveortake._core.messages import find_column
from giveortake._core.types import FilePath
from giveortake._estimators.base import predictors_of
from giveortake._estimators.several import targets_of
from giveortake._jobs.samples import is_table
from giveortake._jobs.tables import beside, check_outputs, map_chunks, model_inputs, open_table
from giveortake._predictor.predictor import Predictor
from giveortake._predictor.sums import Sums
from giveortake._predictor.totals import sums_in_memory, sums_of, total
from giveortake._tables.options import as_list
from giveortake._tables.source import Chunk, naming
from giveortake._tables.write import write_table
from giveortake.distributions._base import check_coverage
from giveortake.distributions._by_target import ByTarget


def total_table(
    model: Any,
    table: Any,
    output: FilePath | None = None,
    *,
    by: str | Sequence[str] | None = None,
    weight: str | None = None,
    mean: bool = False,
    coverage: float = 0.9,
    client: Any = None,
) -> pl.DataFrame:
    """`predict_total` with its labels; of a table file, folder or glob, in bounded memory.

    Parameters
    ----------
    model : fitted giveortake estimator with `predict_dist`
    table : path, the result of `scan_table`, or rows as for `predict`
    output : path, optional
        As for `write_table`.
    by : str or list of str, optional
        The columns whose values, or combinations, get a line each.
    weight : str, optional
        A column of factors on the rows' outcomes.
    mean : bool, default False
        Divide each total by the sum of its weights.
    coverage : float, default 0.9
    client : dask.distributed.Client, optional
        The cluster that sums the chunks.

    Returns
    -------
    polars.DataFrame
        Any `by` columns, "rows", and the columns of `to_frame`.
    """
    check_coverage(coverage)
    predictors, by = predictors_of(model), list(dict.fromkeys(as_list(by or None)))
    if is_table(table):
        sums = _sums_of_table(model, table, output, by, weight, client)
    elif client is not None:
        raise ValueError("client reads files, so it does not go with rows in memory.")
    else:
        check_outputs([output], [])
        sums = sums_of(predictors, table, weight, by or None)
    totals = [total(*pair, mean) for pair in zip(predictors, sums, strict=True)]
    targets = targets_of(model)
    dist = ByTarget(dict(zip(targets, totals, strict=True))) if targets else totals[0]
    frame = dist.to_frame(coverage)
    frame.insert_column(0, pl.Series("rows", sums[0].figures.rows.astype(int)))
    if by:
        frame = beside(sums[0].labels.struct.unnest(), frame.get_columns())
    if output is not None:
        write_table(frame, output)
    return frame


def _sums_of_table(
    model: Any, table: Any, output: FilePath | None, by: list[str], weight: str | None, client: Any
) -> list[Sums]:
    predictors, source = predictors_of(model), open_table(table)
    check_outputs([output], source.files)
    names = model_inputs(model, source)
    with naming(source.label):
        by = [find_column(name, source.columns) for name in by]
        weight = weight and find_column(weight, source.columns)
    if weight and weight not in names:
        source.expect({weight: "number"})
    work = partial(_sums, predictors, names, by, weight)
    stacks: list[list[Sums]] = [[] for _ in predictors]
    for parts in map_chunks(work, source, "Adding up", client):
        for stack, part in zip(stacks, parts, strict=False):  # an empty chunk has none
            part.push(stack)
    source.announce()
    with naming(source.label):
        return [Sums.reduced(stack) for stack in stacks]


def _sums(
    predictors: list[Predictor], names: list[str], by: list[str], weight: str | None, chunk: Chunk
) -> list[Sums]:
    frame = chunk.read(list(dict.fromkeys([*names, *by, *filter(None, [weight])])))
    with naming(chunk.file):
        if weight and frame[weight].dtype.is_numeric():
            unusable = ~np.isfinite(frame[weight].cast(pl.Float64).to_numpy())
            if unusable.any():
                row = chunk.rows[int(np.argmax(unusable))]
                raise ValueError(f"Row {row}, column {weight!r}: the weight is no number.")
        return sums_in_memory(predictors, frame, frame[weight] if weight else None, by or None)
