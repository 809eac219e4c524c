"""Curves from table files: one for each compound or run, and the page that shows them."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl
from sklearn.base import clone

from giveortake._core import limits
from giveortake._core.atomic import atomic_write
from giveortake._core.messages import find_column, log, progress
from giveortake._core.types import FilePath
from giveortake._estimators.curve import CurveRegressor, CurveWarning, result_of, unannounced
from giveortake._jobs.roles import Roles
from giveortake._jobs.tables import FLAGS, Outcome, check_outputs, open_table
from giveortake._report.curve_words import effective_doses
from giveortake._report.notes import check_page_name
from giveortake._tables.options import as_list
from giveortake._tables.source import TableSource, concatenate, naming
from giveortake.distributions._base import check_coverage

if TYPE_CHECKING:
    from giveortake._report.curve import Sheet

# Each takes a picture of its own, and a browser has to hold them all.
_MOST_REPORTED = 400


class Curves(NamedTuple):
    """What `fit_curves` returns."""

    table: pl.DataFrame
    models: dict[str | None, CurveRegressor]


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
    event: str | None = None,
    groups: str | None = None,
    coverage: float = 0.95,
    alpha: float | None = None,
    ec: Sequence[float] = (),
    report: FilePath | None = None,
) -> Curves:
    """Fit a copy of `model` for each value of a column, such as a compound or a run.

    Parameters
    ----------
    model : CurveRegressor
    table : path or the result of `scan_table`
    target, by : str
    features, ignore, weight, y_std, censored, event, groups
        As for `fit_table`.
    coverage : float, default 0.95
        Of the parameters' intervals.
    alpha : float, optional
        Add each curve's `detection_limits` at this level, as decision_limit and so on.
    ec : list of float, optional
        Add the effective dose for each of these percentages, as EC90 and so on.
    report : path, optional
        Where to write a page with a sheet for each curve.

    Returns
    -------
    named tuple (table, models)
        `table` has a row for each value of `by`, in the order in which they first appear: rows,
        curve, each parameter with its _std, _lower and _upper, noise, noise_std and note. The note
        holds a curve's doubts, or why it could not be fitted; that never stops the others.
        `models` has the fitted estimators, by value as text.

    Examples
    --------
    >>> import giveortake as gt, pathlib, tempfile
    >>> rows = {"run": list("aaabbb"), "x": [1, 2, 3] * 2, "y": [2.01, 4, 6, 3, 6.01, 9]}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     gt.write_table(pl.DataFrame(rows), path := pathlib.Path(folder, "runs.csv"))
    ...     fits = gt.fit_curves(gt.CurveRegressor("line"), path, "y", by="run")
    >>> fits.table["slope"].round(1).to_list()
    [2.0, 3.0]
    """
    check_coverage(coverage)
    if not isinstance(model, CurveRegressor):
        raise ValueError(f"fit_curves takes a CurveRegressor, not {type(model).__name__}.")
    source = open_table(table)
    check_outputs([report], source.files)
    check_page_name(report)
    outcome = Outcome.find(source, target, censored, event)
    given = {"sample_weight": weight, "y_std": y_std, "groups": groups}
    with naming(source.label):
        by = find_column(by, source.columns)
        roles = Roles.of(model, source, outcome, features, [*as_list(ignore), by], given)
        if by in [*outcome.columns, *roles.extras.values()]:
            raise ValueError(f"The column {by!r} cannot both split the rows and be fitted.")
    parts = _parts(source, roles, by)
    if report is not None:
        limits.check_limit("curves for one report", len(parts), _MOST_REPORTED)
    lines, models = [], {}
    for done, (key, rows) in enumerate(parts.items()):
        progress(f"Fitting curve {done + 1} of {len(parts)}", done / len(parts))
        try:
            fitted = _fitted(model, roles, rows, source)
            lines.append(_line(fitted, coverage, alpha, ec))
        except ValueError as error:
            lines.append({"rows": len(rows), "note": str(error)})
        else:
            models[key] = fitted
    if not models:
        raise ValueError(lines[0]["note"])
    if (
        model.noise == "auto"
        and y_std is None
        and {own.likelihood_ for own in models.values()} == {"normal"}
    ):
        n_growing = sum(fitted.noise_ == "proportional" for fitted in models.values())
        log.info(
            "The noise grows with the signal in %d of %d curves. Override that with --noise.",
            n_growing,
            len(models),
        )
    if n_noted := sum(line["note"] is not None for line in lines):
        warnings.warn(f"{n_noted} of {len(lines)} curves have a note.", CurveWarning, stacklevel=2)
    parameters = _tabled(pl.Series(by, list(parts), pl.String), lines)
    if report is not None:
        sheets = [
            curve_sheet(fitted, parts[key], source, outcome.target, f"{by} {key}")
            for key, fitted in models.items()
        ]
        with atomic_write(report) as file:
            file.write(curve_page(sheets, source, alpha, ec, parameters))
    return Curves(parameters, models)


def curve_sheet(
    model: CurveRegressor, rows: pl.DataFrame, source: TableSource, target: str, title: str = ""
) -> Sheet:
    """From rows that an `Outcome` has read."""
    from giveortake._report.curve import Sheet

    y, flags = rows[target].cast(pl.Float64).to_numpy(), rows[FLAGS].to_numpy()
    X = pl.DataFrame([column for column in rows if column.name not in (target, FLAGS)])
    return Sheet(model, X, y, target, flags, title, source.units)


def curve_page(
    sheets: Sequence[Sheet],
    source: TableSource,
    alpha: float | None,
    ec: Sequence[float] = (),
    overview: pl.DataFrame | None = None,
) -> bytes:
    from giveortake._report.curve import render_curves

    footer = source.description
    return render_curves(sheets, alpha=alpha, ec=ec, footer=footer, overview=overview)


def _parts(source: TableSource, roles: Roles, by: str) -> dict[str | None, pl.DataFrame]:
    """The rows that have a target, for each label, in the order in which labels first appear."""
    source.expect({by: "text"})
    with_labels = replace(roles, features=[*roles.features, by])
    with naming(source.label):
        frame = concatenate([with_labels.read(chunk)[0] for chunk in source.chunks("Reading")])
    source.announce()
    if not len(frame):
        raise ValueError(f"{source.label}: No row has a value in the target {roles.target!r}.")
    if source.n_rows > len(frame):
        log.warning("Skipped %s row(s) without a target.", f"{source.n_rows - len(frame):,}")
    labels = pl.DataFrame([frame[by].alias("label").cast(pl.String)]).with_row_index()
    places = labels.group_by("label", maintain_order=True).agg("index")
    return {label: frame[rows] for label, rows in places.rows()}


def _fitted(
    model: CurveRegressor, roles: Roles, rows: pl.DataFrame, source: TableSource
) -> CurveRegressor:
    with unannounced():  # the doubts and the form of the noise go into the table
        fitted = clone(model).fit(roles.table(rows), rows[roles.target], **roles.arguments(rows))
    fitted.n_rows_ = len(rows)
    source.leave_with(fitted)
    roles.outcome.leave_with(fitted)
    return fitted


def _line(
    model: CurveRegressor, coverage: float, alpha: float | None, ec: Sequence[float]
) -> dict[str, Any]:
    result = result_of(model)
    line: dict[str, Any] = {"rows": model.n_rows_, "curve": result.first.name}
    values, errors = result.values, result.errors
    for name, (lower, upper) in result.intervals(coverage).items():
        # A parameter may be called as one of the table's own columns is.
        label = f"{name} (parameter)" if name in ("rows", "curve", "noise", "note") else name
        line[label], line[f"{label}_std"] = values[name], errors[name]
        line[f"{label}_lower"], line[f"{label}_upper"] = lower, upper
    for name, *figures in effective_doses(model, ec, coverage).rows():
        line |= dict(
            zip([name, f"{name}_std", f"{name}_lower", f"{name}_upper"], figures, strict=True)
        )
    if alpha is not None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "No amount among")  # the infinite limit says so
            line |= {f"{name}_limit": at for name, at in model.detection_limits(alpha).items()}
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
