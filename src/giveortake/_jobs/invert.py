"""Adding to a file of readings the input behind each."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import polars as pl
from scipy import special

from giveortake._core import limits
from giveortake._core.messages import find_column, fold, log
from giveortake._core.types import Array, FilePath
from giveortake._data.columns import TextColumn
from giveortake._estimators.base import predictor_of
from giveortake._jobs.predict import _plain_numbers
from giveortake._jobs.samples import model_for
from giveortake._jobs.tables import beside, check_outputs, open_table
from giveortake._model.variables import ordered_levels
from giveortake._predictor.band import as_finite
from giveortake._predictor.intervals import Interval
from giveortake._predictor.readings import needed_inputs, unknown_input
from giveortake._tables.source import TableSource, concatenate, naming
from giveortake._tables.write import table_form, write_table

_SAMPLE_NAME = re.compile(r"(?i)^(sample|specimen|probe|unknown)?[\W_]*(id|name|no|code)?$")
# Replicates disagree if their spread is as unlikely as this, even with the noise taken as so many
# times its estimate, which few standards leave open.
_DISAGREEMENT_CHANCE, _NOISE_ALLOWANCE = 0.001, 1.5


def invert_table(
    model: Any,
    table: Any = None,
    output: FilePath | None = None,
    *,
    value: float | None = None,
    target: str | None = None,
    sample: str | None = "auto",
    unknown: str | None = None,
    coverage: float = 0.9,
    replicates: int = 1,
    alpha: float | None = 0.05,
    extrapolate: bool = False,
    of: str = "outcome",
    side: str = "both",
) -> pl.DataFrame:
    """Every row and column of a table of readings, with the results of `model.invert` added.

    The added columns are estimate, lower, upper and note, after replicates if there are sample
    names. If the table has one of these names already, the added ones get the prefix "gt_".

    Parameters
    ----------
    model : fitted giveortake estimator with `predict_dist`
    table : path or the result of `scan_table`
        It holds the readings, and every input but the unknown one.
    output : path, optional
        Where to write the result too, as for `write_table`.
    value : float, optional
        One reading, or one limit for the mean, in place of a column of them. Without a table, the
        result has a row for each combination of the other inputs' levels.
    target : str, optional
        The column of readings. By default it has the name of the model's target. Of a model
        with several targets, it names one.
    sample : str or None, default "auto"
        Rows with one name in this column, and the same other inputs, are replicates: each gets
        the result of their mean. "auto" takes a column called sample, name or id.
    replicates : int, default 1
        Each row is already the mean of so many readings.
    unknown, coverage, alpha, extrapolate, of, side
        As for `invert`.
    """
    Interval(coverage, of, side=side)
    model = model_for(model, target)
    source = None if table is None else open_table(table)
    check_outputs([output], source.files if source else [])
    typed = output != "-" and (output is None or table_form(output) in (".parquet", ".xlsx"))
    invert = partial(
        model.invert, coverage=coverage, alpha=alpha, extrapolate=extrapolate, of=of, side=side
    )
    if value is not None:
        if sample not in ("auto", None):
            raise ValueError("--sample does not go with --value, which is the same for every row.")
        solved, kept, X = _settings(model, source, unknown, typed)
        values = np.full(max(len(kept), 1), value)
        found = invert(values, replicates=replicates, X=X, unknown=solved)
    elif source is None:
        raise ValueError("Give a table of readings, or one as --value.")
    else:
        sample = None if sample == "auto" and of == "mean" else sample
        kept, found = _readings(model, invert, source, target, sample, unknown, replicates, typed)
    if n_noted := found["note"].count():
        log.info("%d of %d readings have a note.", n_noted, len(found))
    result = beside(kept, found.get_columns())
    if output is not None:
        write_table([result], output)
    return result


def _settings(
    model: Any, source: TableSource | None, unknown: str | None, typed: bool
) -> tuple[str, pl.DataFrame, pl.DataFrame | None]:
    """The input to solve for, the rows to show, and their other inputs."""
    encoding = predictor_of(model).encoding
    solved = encoding.names[unknown_input(encoding, unknown, source.columns if source else [])]
    if source is not None:
        with naming(source.label):
            others = _other_inputs(model, source, solved)
        kept, frame, _ = _read(source, others or [source.any_column()], typed)
        source.announce()
        return solved, kept, frame if others else None
    levels = {}
    for column in encoding.columns:
        if column.name != solved and column.name in needed_inputs(encoding):
            if not isinstance(column, TextColumn):
                raise ValueError(f"To solve for {solved!r}, give a table with {column.name!r}.")
            levels[column.name] = [column.levels[at] for at in ordered_levels(column)]
    n_settings = math.prod(map(len, levels.values()))
    limits.check_limit("combinations of levels", n_settings, limits.COMPARISONS, "Give a table.")
    if not levels:
        return solved, pl.DataFrame(), None
    rows = pl.DataFrame(list(product(*levels.values())), list(levels), orient="row")
    return solved, rows, rows


def _readings(
    model: Any,
    invert: Callable[..., pl.DataFrame],
    source: TableSource,
    target: str | None,
    sample: str | None,
    unknown: str | None,
    replicates: int,
    typed: bool,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The table, and the result for each of its rows."""
    encoding = predictor_of(model).encoding
    with naming(source.label):
        target = _reading_column(model, source, target)
        solved = encoding.names[unknown_input(encoding, unknown, source.columns)]
        others = _other_inputs(model, source, solved)
        sample = _sample_column(source, sample, [target, *others])
    source.expect({target: "censored"} | ({sample: "text"} if sample else {}))
    kept, frame, flags = _read(source, [target, *others, *([sample] if sample else [])], typed)
    source.announce()

    y = frame[target].cast(pl.Float64).to_numpy()
    X = pl.DataFrame([frame[name] for name in others]) if others else None
    measured = ~np.isnan(y) & (flags == 0)
    named = _groups(frame, sample, others)
    groups = np.where(measured, named, len(y) + np.arange(len(y)))
    counts = np.bincount(groups)[groups]
    means = np.bincount(groups, y)[groups] / counts
    with naming(source.label):
        found = invert(means, replicates=counts * replicates, X=X, unknown=solved, censored=flags)
    if sample:
        squares = np.bincount(groups, (y - means) ** 2)[groups] * replicates
        disagree = _disagree(model, X, found["estimate"].alias(solved), squares, counts)
        partly_limited = measured & np.isin(named, named[flags != 0])
        found = _noted(found, disagree, "the replicates disagree")
        found = _noted(found, partly_limited, "a replicate that is only a limit was left out")
        found = found.insert_column(0, pl.Series("replicates", counts * replicates))
    return kept, found


def _reading_column(model: Any, source: TableSource, target: str | None) -> str:
    target = target or getattr(model, "target_name_", None)
    if target is None and len(source.columns) > 1:
        raise ValueError("The model does not know the name of its target. Give --target.")
    try:
        return find_column(target or source.columns[0], source.columns)
    except ValueError as error:
        raise ValueError(f"{error} Name the column of readings with --target.") from None


def _other_inputs(model: Any, source: TableSource, solved: str) -> list[str]:
    """The table's columns for the inputs that are known. They will be read as they were at fit."""
    encoding = predictor_of(model).encoding
    needed, present = needed_inputs(encoding), set(map(fold, source.columns))
    kinds = {}
    for column in encoding.columns:
        optional = column.grouping and fold(column.name) in present
        if column.name != solved and (column.name in needed or optional):
            kinds[find_column(column.name, source.columns)] = column.stored_as
    source.expect(kinds)
    source.expect_units(getattr(model, "units_", {}))
    return list(kinds)


def _sample_column(source: TableSource, sample: str | None, taken: list[str]) -> str | None:
    if sample != "auto":
        name = None if sample is None else find_column(sample, source.columns)
        if name in taken:
            raise ValueError(
                f"The column {name!r} cannot both name samples and be read by the model."
            )
        return name
    names = [n for n in source.columns if n.strip() and _SAMPLE_NAME.match(n) and n not in taken]
    if not names:
        return None
    name = max(names, key=lambda name: "sample" in name.lower())
    log.info("Rows with the same %r are replicates. --sample names another column, or none.", name)
    return name


def _read(
    source: TableSource, names: list[str], typed: bool
) -> tuple[pl.DataFrame, pl.DataFrame, Array]:
    """The table as it is stored, the named columns as values, and the first one's censoring.

    All rows are held in memory, since the replicates of a sample may lie anywhere.
    """
    stored, frames, flags, size = [], [], [], 0
    plain = set(source.columns) if typed and source.has_text else set()
    for chunk in source.chunks("Reading"):
        chunk = chunk.loaded()
        stored.append(pl.DataFrame(chunk.raw()))
        frames.append(chunk.read(names))
        flags.append(chunk.censoring(names[0]))
        if plain:
            plain &= _plain_numbers(chunk)
        size += int(stored[-1].estimated_size())
        limits.check_limit("unpacked bytes", size, limits.UNPACKED_BYTES, "Split the table.")
    kept = [c.cast(pl.Float64, strict=False) if c.name in plain else c for c in concatenate(stored)]
    return pl.DataFrame(kept), concatenate(frames), np.concatenate(flags)


def _groups(frame: pl.DataFrame, sample: str | None, others: list[str]) -> Array:
    """For each row, the first row of its sample. A row without a name stands alone."""
    rows = np.arange(len(frame))
    if sample is None:
        return rows
    keys = [frame[name].alias(f"key {at}") for at, name in enumerate([sample, *others])]
    first = (
        pl.DataFrame(keys).with_row_index().select(pl.col("index").min().over(k.name for k in keys))
    )
    return np.where(frame[sample].is_null(), rows, first.to_series())


def _disagree(
    model: Any, X: pl.DataFrame | None, estimate: pl.Series, squares: Array, counts: Array
) -> Array:
    """Whether the replicates of each row scatter far more than the standards did."""
    judged = estimate.is_not_null().to_numpy() & (counts > 1)
    rows = pl.DataFrame([estimate] if X is None else [estimate, *X]).filter(judged)
    dist = as_finite(model.predict_dist(rows))
    ratio = squares[judged] / (_NOISE_ALLOWANCE * dist.aleatoric_std()) ** 2
    judged[judged] = special.chdtrc(counts[judged] - 1, ratio) < _DISAGREEMENT_CHANCE
    return judged


def _noted(found: pl.DataFrame, rows: Array, text: str) -> pl.DataFrame:
    longer = pl.concat_str("note", pl.lit(text), separator="; ", ignore_nulls=True)
    return found.with_columns(note=pl.when(pl.Series(rows)).then(longer).otherwise("note"))
