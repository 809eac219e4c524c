"""Adding to a file of readings the input behind each."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from giveortake._core import limits
from giveortake._core.messages import find_column, fold, log
from giveortake._core.types import Array, FilePath
from giveortake._data.columns import TextColumn
from giveortake._estimators.base import predictor_of
from giveortake._jobs.plates import (
    combined,
    design_columns,
    disagree,
    first_rows,
    folds_of,
    misses_of,
    noise_shares,
    noted,
    one_for_each,
    sample_column,
)
from giveortake._jobs.predict import plain_numbers
from giveortake._jobs.samples import model_for
from giveortake._jobs.tables import beside, check_outputs, naming_rows, open_table
from giveortake._model.variables import ordered_levels
from giveortake._predictor.intervals import Interval
from giveortake._predictor.readings import needed_inputs, unknown_input
from giveortake._tables.options import as_list
from giveortake._tables.source import TableSource, concatenate, naming
from giveortake._tables.write import table_form, write_table


class _Plate(NamedTuple):
    """What the options say of the readings' layout."""

    sample: str | None
    dilution: str | None
    ignore: list[str]
    replicates: int
    per_sample: bool


def invert_table(
    model: Any,
    table: Any = None,
    output: FilePath | None = None,
    *,
    value: float | None = None,
    target: str | None = None,
    sample: str | None = "auto",
    dilution: str | None = None,
    per_sample: bool = False,
    ignore: Sequence[str] = (),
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
        the result of their mean. "auto" takes a column called sample, name or id. Rows that differ
        in another column, such as the hour, are no replicates, unless it is a well or a counter.
    dilution : str, optional
        The column of each reading's fold of dilution. Results are then of the undiluted sample,
        from all its dilutions that lie on the curve, by their precision. The added columns
        this_dilution and dilutions give a row's own result, and how many were combined.
    per_sample : bool, default False
        Give one row for each sample, with the columns that name it.
    ignore : list of str, optional
        Columns in which replicates may differ.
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
        asked = {
            "sample": sample not in ("auto", None),
            "dilution": dilution,
            "per-sample": per_sample,
            "ignore": ignore,
        }
        for flag in filter(asked.get, asked):
            raise ValueError(f"--{flag} does not go with --value, which is the same for every row.")
        solved, kept, X = _settings(model, source, unknown, typed, of == "mean")
        values = np.full(max(len(kept), 1), value)
        found = invert(values, replicates=replicates, X=X, unknown=solved)
    elif source is None:
        raise ValueError("Give a table of readings, or one as --value.")
    else:
        sample = None if sample == "auto" and of == "mean" else sample
        if dilution is not None and (of, side) != ("outcome", "both"):
            raise ValueError(
                "--dilution weighs readings by their intervals, so it takes no --of or --side."
            )
        plate = _Plate(sample, dilution, as_list(ignore), replicates, per_sample)
        kept, found = _readings(model, invert, source, target, plate, unknown, coverage, typed)
    if n_noted := found["note"].count():
        log.info("%d of %d results have a note.", n_noted, len(found))
    result = beside(kept, found.get_columns())
    if output is not None:
        write_table([result], output)
    return result


def _settings(
    model: Any, source: TableSource | None, unknown: str | None, typed: bool, of_mean: bool
) -> tuple[str, pl.DataFrame, pl.DataFrame | None]:
    """The input to solve for, the rows to show, and their other inputs."""
    encoding = predictor_of(model).encoding
    solved = encoding.names[unknown_input(encoding, unknown, source.columns if source else [])]
    if source is not None:
        with naming(source.label):
            others = _other_inputs(model, source, solved, of_mean)
        kept, frame, _ = _read(source, others or [source.any_column()], typed)
        source.announce()
        return solved, kept, frame if others else None
    levels = {}
    for column in encoding.columns:
        if column.name != solved and column.name in needed_inputs(encoding, of_mean):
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
    plate: _Plate,
    unknown: str | None,
    coverage: float,
    typed: bool,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The table, and the result for each of its rows."""
    encoding = predictor_of(model).encoding
    with naming(source.label):
        target = _reading_column(model, source, target)
        solved = encoding.names[unknown_input(encoding, unknown, source.columns)]
        others = _other_inputs(model, source, solved)
        folds = [find_column(name, source.columns) for name in as_list(plate.dilution)]
        sample = sample_column(source, plate.sample, [target, *others, *folds])
        ignored = [find_column(name, source.columns) for name in plate.ignore]
    if plate.per_sample and not sample:
        raise ValueError("--per-sample needs the column that names the samples. Give --sample.")
    source.expect({target: "censored"} | ({sample: "text"} if sample else {}))
    names = [target, *others, *folds, *as_list(sample)]
    kept, frame, flags = _read(source, names, typed)
    source.announce()
    y = frame[target].cast(pl.Float64).to_numpy()
    X = pl.DataFrame([frame[name] for name in others]) if others else None
    naming_columns = []
    if sample:
        spare = [name for name in kept.columns if name not in (*names, *ignored)]
        design = design_columns(kept.with_columns(frame[sample]), sample, spare)
        naming_columns = [frame[name] for name in (sample, *others)] + [
            kept[name] for name in design
        ]
    samples = first_rows(naming_columns, len(y))
    with naming_rows(source):
        factors = folds_of(frame[folds[0]], ~np.isnan(y)) if folds else np.ones(len(y))

    unstated = np.isnan(factors) & ~np.isnan(y)
    y, factors = np.where(unstated, np.nan, y), np.nan_to_num(factors, nan=1.0)
    measured = ~np.isnan(y) & (flags == 0)
    named = first_rows([pl.Series(samples), pl.Series(factors)], len(y))
    sets = first_rows([pl.Series(np.where(measured, named, np.nan), nan_to_null=True)], len(y))
    counts = np.bincount(sets)[sets]
    means, n_readings = np.bincount(sets, y)[sets] / counts, counts * plate.replicates
    with naming(source.label):
        found = invert(means, replicates=n_readings, X=X, unknown=solved, censored=flags)
    own = found["estimate"].alias(solved)
    found = found.with_columns(pl.col("estimate", "lower", "upper") * pl.Series(factors))
    if unstated.any():
        log.warning("%d reading(s) have no dilution, and are left out.", unstated.sum())
        found = found.with_columns(found["note"].set(pl.Series(unstated), "no dilution is given"))
    if not sample:
        return kept, found
    noise, shares = noise_shares(model, X, own, n_readings)
    if folds:

        def misses(amounts: Array) -> Array:
            diluted = pl.Series(solved, amounts / factors)
            return misses_of(model, X, diluted, np.where(measured, means, np.nan))

        found = combined(found, sets, samples, shares, misses, coverage)
    squares = np.bincount(sets, (y - means) ** 2)[sets] * plate.replicates
    partly_limited = measured & np.isin(named, named[flags != 0])
    found = noted(found, disagree(noise, squares, counts), "the replicates disagree")
    found = noted(found, partly_limited, "a replicate that is only a limit was left out")
    found = found.insert_column(0, pl.Series("replicates", n_readings))
    if not plate.per_sample:
        return kept, found
    first = np.unique(samples)
    return pl.DataFrame([kept[own.name][first] for own in naming_columns]), one_for_each(
        found, samples
    )


def _reading_column(model: Any, source: TableSource, target: str | None) -> str:
    target = target or getattr(model, "target_name_", None)
    if target is None and len(source.columns) > 1:
        raise ValueError("The model does not know the name of its target. Give --target.")
    try:
        return find_column(target or source.columns[0], source.columns)
    except ValueError as error:
        raise ValueError(f"{error} Name the column of readings with --target.") from None


def _other_inputs(model: Any, source: TableSource, solved: str, of_mean: bool = False) -> list[str]:
    """The table's columns for the inputs that are known. They will be read as they were at fit."""
    encoding = predictor_of(model).encoding
    needed, present = needed_inputs(encoding, of_mean), set(map(fold, source.columns))
    kinds = {}
    for column in encoding.columns:
        optional = (column.grouping or column.role) and fold(column.name) in present
        if column.name != solved and (column.name in needed or optional):
            kinds[find_column(column.name, source.columns)] = column.stored_as
    source.expect(kinds)
    source.expect_as_fitted(model)
    return list(kinds)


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
            plain &= plain_numbers(chunk)
        size += int(stored[-1].estimated_size())
        limits.check_limit("unpacked bytes", size, limits.UNPACKED_BYTES, "Split the table.")
    kept = [c.cast(pl.Float64, strict=False) if c.name in plain else c for c in concatenate(stored)]
    return pl.DataFrame(kept), concatenate(frames), np.concatenate(flags)
