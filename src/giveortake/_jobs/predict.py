"""Adding predictions to a table file of any size."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from giveortake._core.messages import find_column, fold, log, quoted
from giveortake._core.types import Array, FilePath
from giveortake._estimators.base import Regressor, predictor_of
from giveortake._jobs.tables import check_outputs, map_chunks, model_inputs, open_table
from giveortake._predictor.predictor import Predictor
from giveortake._tables.source import Chunk, naming
from giveortake._tables.write import table_form, write_table
from giveortake.distributions._base import check_coverage

_ADDED = ("prediction", "lower", "upper", "std", "aleatoric_std", "epistemic_std", "extrapolating")


def predict_table(
    model: Any, table: Any, output: FilePath = "-", *, coverage: float = 0.9, client: Any = None
) -> None:
    """Write every row and column of a table, in order, with the model's predictions added.

    The added columns are prediction, lower, upper, std, aleatoric_std, epistemic_std and
    extrapolating; a conformal model gives the first three. If the table has one of these names
    already, its column stays, and the added ones get the prefix "gt_".

    Parameters
    ----------
    model : fitted giveortake estimator
    table : path or the result of `scan_table`
    output : path, default "-"
        As for `write_table`.
    coverage : float, default 0.9
    client : dask.distributed.Client, optional
        The cluster that predicts the chunks.
    """
    check_coverage(coverage)
    groups = getattr(model, "groups_name_", None)
    if getattr(model, "_grouped", False) and groups is None:
        raise ValueError(
            "This conformal model holds by group, but its groups had no name to look for. Fit it "
            "with a named column as groups, or call predict_interval(X, groups=…) in Python."
        )
    source = open_table(table)
    check_outputs([output], source.files)
    typed = output != "-" and table_form(output) in (".parquet", ".xlsx")
    names, prefix, taken = model_inputs(model, source), "", set(map(fold, source.columns))
    if groups is not None:
        with naming(source.label):
            groups = find_column(groups, source.columns)
    while taken & {prefix + name for name in _ADDED}:
        prefix += "gt_"
    if prefix:
        clashes = quoted(sorted(taken & set(_ADDED)))
        log.warning(
            "The table has %s already, so the added columns start with %r.", clashes, prefix
        )
    plain: set[str] = set()
    if typed and source.has_text:
        plain = set.intersection(*map(_plain_numbers, source.chunks("Reading")))
    work = partial(_predicted, model, names, groups, coverage, prefix, plain)
    counts = np.zeros(2, int)

    def frames() -> Iterator[pl.DataFrame]:
        for frame in map_chunks(work, source, "Predicting", client):
            counts[0] += len(frame)
            if isinstance(model, Regressor):
                counts[1] += frame[prefix + "extrapolating"].sum()
            yield frame

    write_table(frames(), output)
    source.announce()
    if counts[1]:
        log.info("%d of %d rows lie outside what the model was trained on.", *counts[::-1])


def _predicted(
    model: Any,
    names: list[str],
    groups: str | None,
    coverage: float,
    prefix: str,
    plain: set[str],
    chunk: Chunk,
) -> pl.DataFrame:
    chunk = chunk.loaded()
    X = chunk.read(names)
    with naming(chunk.file):
        if isinstance(model, Regressor):
            predictor = predictor_of(model)
            columns: list[Array] = list(predictor.gather(X, partial(_block, predictor, coverage)).T)
            columns[-1] = columns[-1].astype(bool)
        else:
            labels = None if groups is None else chunk.read([groups])[groups]
            columns = [model.predict(X), *model.predict_interval(X, coverage, labels).T]
    added = [
        pl.Series(prefix + name, values) for name, values in zip(_ADDED, columns, strict=False)
    ]
    kept = [
        c.cast(pl.Float64, strict=False) if c.name in plain and c.dtype == pl.String else c
        for c in chunk.raw()
    ]
    return pl.DataFrame(kept + added)


def _block(predictor: Predictor, coverage: float, cells: Array) -> Array:
    figures = predictor.dist(cells)._figures(coverage).values()
    return np.column_stack([*figures, predictor.is_extrapolating(cells)])


def _plain_numbers(chunk: Chunk) -> set[str]:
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
