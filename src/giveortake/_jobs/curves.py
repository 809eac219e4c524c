"""Curves from table files: one for each compound or run, and the page that shows them."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import polars as pl
from sklearn.base import clone

from giveortake._core import limits
from giveortake._core.messages import find_column, log, progress
from giveortake._core.types import Array, FilePath
from giveortake._data.sampling import even_sample
from giveortake._estimators.curve import CurveRegressor, Doubt, result_of
from giveortake._jobs.tables import check_outputs, labelled, model_inputs, open_table
from giveortake._report.findings import REPORT_ROWS
from giveortake._tables.options import as_list
from giveortake._tables.source import TableSource, concatenate, naming
from giveortake.distributions._base import check_coverage

# Each takes a picture of its own, and a browser has to hold them all.
_MOST_REPORTED = 400


class Curves(NamedTuple):
    """What `fit_curves` returns."""

    table: pl.DataFrame
    models: dict[Any, CurveRegressor]


def fit_curves(
    model: CurveRegressor,
    table: Any,
    target: str,
    by: str,
    *,
    features: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    weight: str | None = None,
    y_std: str | None = None,
    censored: str | None = None,
    coverage: float = 0.95,
    alpha: float | None = None,
    report: FilePath | None = None,
) -> Curves:
    """Fit a copy of `model` for each value of a column, such as a compound or a run.

    Parameters
    ----------
    model : CurveRegressor
    table : path, the result of `scan_table`, or a frame
    target, by : str
    features, ignore, weight, y_std, censored
        As for `fit_table`.
    coverage : float, default 0.95
        Of the parameters' intervals.
    alpha : float, optional
        Add each curve's `detection_limits` at this level, as decision_limit and so on.
    report : path, optional
        Where to write a page with a sheet for each curve.

    Returns
    -------
    named tuple (table, models)
        `table` has a row for each value of `by`, in the order in which they first appear: rows,
        curve, each parameter with its _std, _lower and _upper, noise, noise_std and note. The note
        holds a curve's doubts, or why it could not be fitted; that never stops the others.
        `models` has the fitted estimators, by value.

    Examples
    --------
    >>> import giveortake as gt
    >>> rows = {"run": list("aaabbb"), "x": [1, 2, 3] * 2, "y": [2.01, 4, 5.99, 3, 6.01, 9]}
    >>> fits = gt.fit_curves(gt.CurveRegressor("line"), pl.DataFrame(rows), "y", by="run")
    >>> fits.table["slope"].round(1).to_list()
    [2.0, 3.0]
    """
    check_coverage(coverage)
    if not isinstance(model, CurveRegressor):
        raise ValueError(f"fit_curves takes a CurveRegressor, not a {type(model).__name__}.")
    in_memory = hasattr(table, "columns") and not isinstance(table, TableSource)
    source = None if in_memory else open_table(table)
    columns = [str(name) for name in table.columns] if source is None else source.columns
    check_outputs([report], [] if source is None else source.files)
    target, by = find_column(target, columns), find_column(by, columns)
    given = {"sample_weight": weight, "y_std": y_std, "censored": censored}
    extras = {key: find_column(name, columns) for key, name in given.items() if name is not None}
    inputs = _inputs(source, columns, features, ignore, [target, by, *extras.values()])
    names = [by, *inputs, *extras.values()]
    if source is None:
        frame = nw.from_native(table, eager_only=True).select(*names, target).to_polars()
        frame = frame.filter(frame[target].cast(pl.Float64).fill_nan(None).is_not_null())
        flags, n_read = np.zeros(len(frame), np.int8), len(table)
    else:
        source.expect(dict.fromkeys(extras.values(), "number"))
        frame, flags = _read(source, names, target)
        n_read = source.n_rows
        source.announce()
    if n_read > len(frame):
        log.warning("Skipped %s row(s) without a target.", f"{n_read - len(frame):,}")
    if "censored" in extras:
        marked = frame[extras.pop("censored")].fill_null(0).to_numpy()
        flags = np.where(flags != 0, flags, marked)

    groups = frame.select(key=frame[by]).with_row_index().group_by("key", maintain_order=True).all()
    if report is not None:
        limits.check_limit("curves for one report", len(groups), _MOST_REPORTED)
    lines, models, shown = [], {}, []
    for done, (key, positions) in enumerate(groups.rows()):
        progress(f"Fitting curve {done + 1} of {len(groups)}", done / len(groups))
        rows, own_flags = frame[positions], flags[positions]
        arguments = {argument: rows[name] for argument, name in extras.items()}
        X = pl.DataFrame([rows[name] for name in inputs])
        try:
            models[key] = _fitted(model, X, rows[target], own_flags, arguments)
        except ValueError as error:
            lines.append({"rows": len(rows), "note": str(error)})
        else:
            lines.append(_line(models[key], coverage, alpha))
            shown.append(
                (models[key], X, rows[target].to_numpy(), target, own_flags, f"{by} {key}")
            )
    if not models:
        raise ValueError(lines[0]["note"] if lines else f"No row has a value in {target!r}.")
    if n_noted := sum(line["note"] is not None for line in lines):
        warnings.warn(f"{n_noted} of {len(lines)} curves have a note. Read it.", stacklevel=2)
    if report is not None:
        _write_sheets(shown, source, report, alpha or 0.05)
    return Curves(_tabled(groups["key"].alias(by), lines), models)


def write_curve_report(
    model: CurveRegressor, source: TableSource, target: str, path: FilePath, alpha: float = 0.05
) -> None:
    """The page on a curve and the table that it was fitted to."""
    frame, flags = _read(source, model_inputs(model, source), target, REPORT_ROWS)
    y = frame[target].cast(pl.Float64).to_numpy()
    _write_sheets([(model, frame, y, target, flags, "")], source, path, alpha)


def _write_sheets(
    shown: list[Any], source: TableSource | None, path: FilePath, alpha: float = 0.05
) -> None:
    from giveortake._report.curve import Sheet, write_curve_page

    units, reading = ({}, "") if source is None else (source.units, source.description)
    sheets = [replace(Sheet(*rows), units=units) for rows in shown]
    write_curve_page(sheets, path, alpha=alpha, reading=reading)


def _inputs(
    source: TableSource | None,
    columns: list[str],
    features: Sequence[str] | None,
    ignore: Sequence[str],
    taken: list[str],
) -> list[str]:
    chosen = [find_column(name, columns) for name in as_list(features)]
    if len({*taken, *chosen}) < len(taken) + len(set(chosen)):
        raise ValueError("The target, by, and each input and option need columns of their own.")
    left_out = {*taken, *(find_column(name, columns) for name in as_list(ignore))}
    if source is not None and not chosen:
        left_out |= set(source.index_columns)
    if not (inputs := [name for name in dict.fromkeys(chosen or columns) if name not in left_out]):
        raise ValueError("No column is left to learn from.")
    return inputs


def _read(
    source: TableSource, names: list[str], target: str, most: int | None = None
) -> tuple[pl.DataFrame, Array]:
    """The rows with a target, or an even sample of them, and which of them give only a limit."""
    source.expect({target: "censored"})
    frames, flags = [], []
    share = 1.0 if most is None else most / max(source.n_rows, most)
    for chunk in source.chunks("Reading"):
        frame, positions = labelled(chunk, names, target)
        kept = even_sample(len(frame), int(np.ceil(share * len(frame))))
        frames.append(frame[kept])
        flags.append(chunk.censoring(target)[positions - chunk.start][kept])
    with naming(source.label):
        return concatenate(frames), np.concatenate(flags)


def _fitted(
    model: CurveRegressor, X: pl.DataFrame, y: pl.Series, flags: Array, arguments: dict[str, Any]
) -> CurveRegressor:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", Doubt)  # they go into the table
        fitted = clone(model).fit(X, y, censored=flags, **arguments)
    fitted.n_rows_ = len(y)
    return fitted


def _line(model: CurveRegressor, coverage: float, alpha: float | None) -> dict[str, Any]:
    result = result_of(model)
    line: dict[str, Any] = {"rows": model.n_rows_, "curve": result.name}
    for name, (lower, upper) in result.intervals(coverage).items():
        # A parameter may be called as one of the table's own columns is.
        label = f"{name} (parameter)" if name in ("rows", "curve", "noise", "note") else name
        line[label], line[f"{label}_std"] = result.values[name], result.errors[name]
        line[f"{label}_lower"], line[f"{label}_upper"] = lower, upper
    if alpha is not None:
        line |= {f"{name}_limit": limit for name, limit in model.detection_limits(alpha).items()}
    note = " ".join(result.doubts) or None
    return line | {"noise": model.noise_, "noise_std": model.noise_std_, "note": note}


def _tabled(keys: pl.Series, lines: list[dict[str, Any]]) -> pl.DataFrame:
    last = ["noise", "noise_std", "note"]
    names = dict.fromkeys(name for line in lines for name in line if name not in last)
    columns = [pl.Series(name, [line.get(name) for line in lines]) for name in [*names, *last]]
    columns[-1] = columns[-1].cast(pl.String)
    if keys.name in [*names, *last]:
        keys = keys.alias(f"{keys.name} (by)")
    return pl.DataFrame([keys, *columns])
