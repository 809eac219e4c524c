"""The report on a curve of known form: one page, to paste into a notebook."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from giveortake._core.types import Array
from giveortake._data.rows import censoring_for, numbers_for
from giveortake._data.table import as_table
from giveortake._estimators.base import describe, means_in, predictor_of
from giveortake._estimators.curve import CurveRegressor, curves_of, result_of
from giveortake._estimators.several import targets_of
from giveortake._families.curve.units import parameter_units
from giveortake._report.curve_words import effective_doses, equation, parameter_lines
from giveortake._report.figures import TextTable, as_text
from giveortake._report.findings import template
from giveortake._report.pictures import data_url
from giveortake.plot._curve import curve, groups_in, residuals
from giveortake.plot._style import PALETTE, shortened

# With more settings than this, the rows are measurements along a curve and not standards.
_MOST_STANDARDS = 24
# The usual limit for a standard's recovery in a ligand-binding assay (ICH M10).
_RECOVERY_SLACK = 0.2
# The share of the standards that must meet it, for rows to look like a calibration by themselves.
_RECOVERED = 0.75
_STUDY_NAME = re.compile(r"(?i)dose|time|hour|day|drug|inhib|viab|surviv|growth|veloc|\brate\b")
_SIGNAL_NAME = re.compile(
    r"(?i)standard|nominal|calib|absorb|\babs|\bod|optical|density|signal|area|fluor"
)
_ALPHA, _USUAL_EC = 0.05, (10, 50, 90)
# Up to so many curves, each is compared with each, as any may be the reference.
_ALL_PAIRS = 6
_MOST_PANELS, _PANELS_ACROSS = 48, 4
_RECALIBRATED = (
    "The model was recalibrated. The curve, the standards and the limits are corrected; the "
    "parameters and the noise are those of the first fit."
)
_UNIT_IN_NAME = re.compile(r"[(\[]([^()\[\]]+)[)\]]\s*$")


@dataclass(frozen=True)
class Sheet:
    """A fitted curve, and the rows to show with it."""

    model: CurveRegressor
    X: Any
    y: Array
    target: str
    censored: Array | None = None
    title: str = ""
    units: Mapping[str, str] = field(default_factory=dict)

    def unit(self, column: str) -> str:
        """As the file gave it, or as the column's name ends in brackets."""
        found = _UNIT_IN_NAME.search(column)
        return self.units.get(column) or (found[1].strip() if found else "")

    def label(self, column: str) -> str:
        unit = self.units.get(column)
        return f"{column} ({unit})" if unit and not _UNIT_IN_NAME.search(column) else column


def has_sheet(model: Any) -> bool:
    """Whether the sheet of a standard curve says what there is to say of each of its targets."""
    each = map(describe, targets_of(model).values() or [model])
    return all(description.curve for description in each)


def sheet_of(model: CurveRegressor, X: Any, y: Any, censored: Any) -> Sheet:
    target = str(getattr(y, "name", None) or getattr(model, "target_name_", "y"))
    n_rows = len(predictor_of(model).read(X))
    values, flags = numbers_for("y", y, n_rows), censoring_for(censored, n_rows)
    return Sheet(model, X, values, target, flags, units=getattr(model, "units_", {}))


def render_curves(
    sheets: Sequence[Sheet],
    coverage: float = 0.9,
    alpha: float | None = None,
    ec: Sequence[float] = (),
    footer: str = "",
    overview: pl.DataFrame | None = None,
) -> bytes:
    """`overview` is the table of `fit_curves`, which also has the curves that found no fit.

    Detection limits at `alpha` say that the curves are calibrations, and effective doses `ec`
    that they are not. Without either, the rows decide.
    """
    page = template("curve.html").render(
        sections=[_section(sheet, coverage, alpha, ec, footer) for sheet in sheets],
        targets=list(dict.fromkeys(sheet.target for sheet in sheets)),
        overview=None if overview is None else parameter_lines(overview, limits=False),
        alpha=alpha or _ALPHA,
        slack=_RECOVERY_SLACK,
        footer=footer,
    )
    return page.encode()


def units_of(sheet: Sheet) -> dict[str, str]:
    """Each parameter's unit. A column without one stands in for it, in square brackets."""
    result = result_of(sheet.model).first
    inputs = {name: sheet.unit(column) or f"[{column}]" for name, column in result.inputs.items()}
    y = sheet.unit(sheet.target) or f"[{sheet.target}]"
    if (rate := predictor_of(sheet.model).target.rate) and rate.name:
        y = f"[{sheet.target} / {rate.name}]"
    found = parameter_units(result.curve.text, inputs, y)
    if result.named is not None:
        x = inputs["x"]
        found |= {name: unit.format(x=x, y=y) for name, unit in result.named.units.items()}
    return found


def _section(
    sheet: Sheet, coverage: float, alpha: float | None, ec: Sequence[float], footer: str
) -> dict[str, Any]:
    model, whole = sheet.model, result_of(sheet.model)
    predictor, result = predictor_of(model), whole.first
    column, units, description = (
        next(iter(result.inputs.values())),
        units_of(sheet),
        describe(model),
    )
    needed = [own.needed and not own.optional for own in predictor.encoding.columns]
    single = len(predictor.encoding.columns) == 1 and not predictor.target.rate
    standards, notes = _standards(sheet) if single else [], list(model.notes_)
    if standards and alpha is None and (ec or not _is_calibration(column, sheet.target, standards)):
        standards = []
        notes.append("This is taken to be no calibration. --lod adds the standards and the limits.")
    if (
        not (ec or standards)
        and result.named
        and "midpoint" in result.values
        and result.named.effective
    ):
        ec = _USUAL_EC if len(whole.levels) <= _MOST_PANELS else ()
    return {
        "title": sheet.title or sheet.target,
        "target": sheet.target,
        "name": result.named.title if result.named else "formula",
        "equation": equation(model, sheet.target),
        "n_rows": len(sheet.y) - int(np.isnan(predictor.read(sheet.X)[:, needed]).any(1).sum()),
        "doubts": [*whole.doubts, *([_RECALIBRATED] if description.recalibration else [])],
        "notes": [text for text in notes if text not in {*whole.doubts, footer}],
        "picture": _picture(sheet, (sheet.label(column), sheet.label(sheet.target)), coverage),
        "panels": _panels(sheet, (sheet.label(column), sheet.label(sheet.target)), coverage),
        "by_profile": not curves_of(model).random,
        "tables": list(_tables(model, ec)),
        "parameters": [
            line
            | {
                "unit": units.get(line["term"].partition("[")[0], ""),
                "fixed": line["term"] in result.curve.fixed,
            }
            for line in model.summary().to_dicts()
        ],
        "noise": description.noise,
        "ranking": model.ranking_.to_dicts(),
        "input": sheet.label(column),
        "standards": standards,
        "limits": _limits(model, alpha or _ALPHA) if standards else {},
    }


def _tables(model: CurveRegressor, ec: Sequence[float]) -> Iterator[tuple[str, TextTable, str]]:
    """Each with its title and a note."""
    if ec:
        note = "The dose at which the curve has gone that percentage of its way."
        yield "Effective doses", as_text(effective_doses(model, ec), digits=4), note
    whole = result_of(model)
    if "midpoint" in whole.separate and len(whole.levels) <= _MOST_PANELS:
        means = means_in(model, None, None, "midpoint")
        reference = None if len(whole.labels) <= _ALL_PAIRS else whole.labels[0]
        table = as_text(means.compared(reference, 0.95), digits=4)
        yield "The midpoints compared", table, " ".join(means.sentences(reference))


def _picture(sheet: Sheet, labels: tuple[str, str], coverage: float) -> str:
    figure = Figure(figsize=(7.6, 4.6), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    rows = sheet.model, sheet.X, sheet.y
    curve(*rows, censored=sheet.censored, coverage=coverage, labels=labels, ax=above)
    residuals(*rows, censored=sheet.censored, labels=labels, ax=below)
    above.set_xlabel("")
    return data_url(figure)


def _panels(sheet: Sheet, labels: tuple[str, str], coverage: float) -> tuple[str, str] | None:
    """A picture with a panel for each subject, or for each of many levels; and its caption."""
    groups = groups_in(sheet.model, predictor_of(sheet.model).read(sheet.X))
    if len(groups) <= (1 if curves_of(sheet.model).random else len(PALETTE)):
        return None
    shown, table = list(groups.items())[:_MOST_PANELS], as_table(sheet.X, infer=False)
    n_lines = -(-len(shown) // _PANELS_ACROSS)
    figure = Figure(figsize=(7.6, 0.5 + 1.5 * n_lines), layout="constrained")
    panels = figure.subplots(n_lines, _PANELS_ACROSS, sharey=True, squeeze=False).ravel()
    for ax, (name, rows) in zip(panels, shown, strict=False):
        flags = None if sheet.censored is None else sheet.censored[rows]
        curve(
            sheet.model,
            table[rows],
            sheet.y[rows],
            censored=flags,
            coverage=coverage,
            labels=labels,
            ax=ax,
        )
        ax.set(xlabel="", ylabel="")
        ax.legend([], frameon=False)
        ax.set_title(shortened(name), fontsize="small", parse_math=False, usetex=False)
    for ax in panels[len(shown) :]:
        ax.remove()
    names = " and ".join(own.name for own in predictor_of(sheet.model).encoding.groupings)
    some = f", for the first {len(shown)} of {len(groups):,}" if len(shown) < len(groups) else ""
    return data_url(figure), f"The curve of each {names}{some}, with the axes of the first picture."


def _is_calibration(column: str, target: str, standards: list[dict[str, Any]]) -> bool:
    """By the columns' names, or else by whether most standards can be calculated back."""
    if _STUDY_NAME.search(f"{column} {target}"):
        return False
    recoveries = [
        own["recovery"] or 0.0
        for own in standards
        if own["nominal"] > 0 and own["mean"] is not None
    ]
    good = np.abs(np.array(recoveries) - 1) <= _RECOVERY_SLACK
    return bool(_SIGNAL_NAME.search(f"{column} {target}")) or good.sum() >= _RECOVERED * len(good)


def _standards(sheet: Sheet) -> list[dict[str, Any]]:
    """Each standard, calculated back from the mean of its readings. Empty if the curve turns."""
    predictor = predictor_of(sheet.model)
    x = predictor.read(sheet.X)[:, 0]
    nominal = np.unique(x[~np.isnan(x)])
    if len(nominal) > _MOST_STANDARDS or predictor.encoding.columns[0].kind != "number":
        return []
    steps = np.diff(curves_of(sheet.model).fitted(nominal[:, None]))
    if not (np.all(steps >= 0) or np.all(steps <= 0)) or not steps.any():
        return []
    flags = np.zeros(len(x)) if sheet.censored is None else sheet.censored
    readings = [sheet.y[x == value] for value in nominal]
    limited = [bool(flags[x == value].any()) for value in nominal]
    means = np.where(limited, np.nan, [own.mean() for own in readings])
    back = sheet.model.invert(means, alpha=None, extrapolate=True)["estimate"]
    return [
        {
            "nominal": value,
            "n": len(own),
            "mean": None if np.isnan(mean) else mean,
            "cv": own.std(ddof=1) / abs(mean) if len(own) > 1 and abs(mean) > 0 else None,
            "back": found,
            "recovery": found / value if found is not None and value > 0 else None,
        }
        for value, own, mean, found in zip(nominal, readings, means, back, strict=True)
    ]


def _limits(model: CurveRegressor, alpha: float) -> dict[str, float]:
    """Empty where the input is not an amount that comes near zero."""
    column = predictor_of(model).encoding.numbers[0]
    if not 0 <= column.low <= column.high / 2 or np.isnan(
        curves_of(model).fitted(np.zeros((1, 1)))
    ):
        return {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No amount among the standards")  # the page says so
        return model.detection_limits(alpha)
