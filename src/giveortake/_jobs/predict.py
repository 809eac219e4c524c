"""Adding predictions to a table file of any size."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from giveortake._core.messages import find_column, log
from giveortake._core.types import Array, FilePath
from giveortake._estimators.base import Regressor
from giveortake._jobs.answers import FIGURES, Answers
from giveortake._jobs.tables import (
    check_outputs,
    free_prefix,
    map_chunks,
    model_inputs,
    naming_rows_of,
    open_table,
)
from giveortake._predictor.intervals import Interval
from giveortake._tables.source import Chunk, naming
from giveortake._tables.write import table_form, write_table


def predict_table(
    model: Any,
    table: Any,
    output: FilePath = "-",
    *,
    coverage: float = 0.9,
    of: str = "outcome",
    confidence: float | None = None,
    side: str = "both",
    between: Any = None,
    quantiles: Sequence[float] = (),
    explain: bool | str | Sequence[str] = False,
    client: Any = None,
) -> None:
    """Write every row and column of a table, in order, with the model's predictions added.

    The added columns are prediction, lower, upper, std, aleatoric_std, epistemic_std and
    extrapolating; a conformal model gives the first three. If the table has one of these names
    already, its column stays, and the added ones get the prefix "gt_". With several targets,
    each has all the columns, after its name: "cost_prediction".

    Parameters
    ----------
    model : fitted giveortake estimator
    table : path or the result of `scan_table`
    output : path, default "-"
        As for `write_table`.
    coverage, of, confidence, side
        What lower and upper are, as for `predict_interval`.
    between : (low, high), a list of these, or a dict from a target's name to one, optional
        Adds the chance of each range, ends included; None is an open end. Ranges of several
        targets also add "chance_of_all", that all of them are met.
    quantiles : list of float, optional
        Adds a column such as "quantile_0.1" for each level.
    explain : bool, "mean", "std" or a list of the two, default False
        Adds the columns of `explain`: "baseline" and "from_INPUT"; for the std, after "std_".
    client : dask.distributed.Client, optional
        The cluster that predicts the chunks.
    """
    interval = Interval(coverage, of, confidence, side)
    groups = getattr(model, "groups_name_", None)
    if getattr(model, "_grouped", False) and groups is None:
        raise ValueError(
            "This conformal model holds by group, but its groups had no name to look for. Fit it "
            "with a named column as groups, or call predict_interval(X, groups=…) in Python."
        )
    source = open_table(table)
    check_outputs([output], source.files)
    typed = output != "-" and table_form(output) in (".parquet", ".xlsx")
    names = model_inputs(model, source)
    if groups is not None:
        with naming(source.label):
            groups = find_column(groups, source.columns)
    added, columns = _added(model, groups, interval, quantiles, between, explain)
    prefix = free_prefix(source.columns, added)
    plain: set[str] = set()
    if typed and source.has_text:
        plain = set.intersection(*map(plain_numbers, source.chunks("Reading")))
    work = partial(_predicted, columns, names, groups, [prefix + name for name in added], plain)
    counts = np.zeros(2, int)

    def frames() -> Iterator[pl.DataFrame]:
        for frame in map_chunks(work, source, "Predicting", client):
            counts[0] += len(frame)
            flags = [c for c in frame.get_columns()[-len(added) :] if c.dtype == pl.Boolean]
            counts[1] += np.logical_or.reduce([c.to_numpy() for c in flags]).sum()
            yield frame

    write_table(frames(), output)
    source.announce()
    if counts[1] and not source.is_scratch:
        log.info("%d of %d rows lie outside what the model was trained on.", *counts[::-1])


def _added(
    model: Any, groups: str | None, interval: Interval, quantiles: Any, between: Any, explain: Any
) -> tuple[list[str], Callable[[pl.DataFrame], list[Array]]]:
    """The names of the added columns, and what makes them from the inputs and any groups."""
    if isinstance(model, Regressor):
        answers = Answers.of(model, interval, quantiles, between, explain)
        return answers.names, answers.columns
    if (
        np.size(quantiles)
        or between is not None
        or explain
        or interval != Interval(interval.coverage)
    ):
        raise ValueError(
            "between, quantiles, explain, of, confidence and side need a model that predicts "
            "distributions. A conformal model gives only central intervals."
        )

    def intervals(X: pl.DataFrame) -> list[Array]:
        labels = None if groups is None else X[groups]
        return [model.predict(X), *model.predict_interval(X, interval.coverage, labels).T]

    return list(FIGURES[:3]), intervals


def _predicted(
    columns: Callable[[pl.DataFrame], list[Array]],
    names: list[str],
    groups: str | None,
    headings: list[str],
    plain: set[str],
    chunk: Chunk,
) -> pl.DataFrame:
    chunk = chunk.loaded()
    X = chunk.read(names if groups in (None, *names) else [*names, str(groups)])
    with naming_rows_of(chunk):
        added = [pl.Series(*pair) for pair in zip(headings, columns(X), strict=True)]
    kept = [
        c.cast(pl.Float64, strict=False) if c.name in plain and c.dtype == pl.String else c
        for c in chunk.raw()
    ]
    return pl.DataFrame(kept + added)


def plain_numbers(chunk: Chunk) -> set[str]:
    """The columns that a typed file can hold as numbers with nothing lost."""

    def plain(text: pl.Series) -> bool:
        values = text.cast(pl.Float64, strict=False)
        code = text.str.contains(r"^\+|^-?0\d|^-?\d{16,}$|[1-9](\.?\d){18,}[1-9]")
        return bool(((text == "") | (values.is_finite() & ~code).fill_null(False)).all())

    return {
        c.name
        for c in chunk.raw()
        if (plain(c.alias("")) if c.dtype == pl.String else c.dtype.is_numeric())
    }
