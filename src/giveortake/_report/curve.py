"""The report on a curve of known form: one page, to paste into a notebook."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jinja2
import numpy as np
import polars as pl
from matplotlib.figure import Figure

from giveortake._core.types import Array
from giveortake._data.rows import censoring_for, numbers_for
from giveortake._estimators.base import describe, predictor_of
from giveortake._estimators.curve import CurveRegressor, model_of, result_of
from giveortake._estimators.several import targets_of
from giveortake._families.curve.units import parameter_units
from giveortake._report.curve_words import equation, parameter_lines
from giveortake._report.findings import number, percent
from giveortake._report.pictures import data_url
from giveortake.plot._curve import curve, residuals

# With more settings than this, the rows are measurements along a curve and not standards.
_MOST_STANDARDS = 24
# The usual limit for a standard's recovery in a ligand-binding assay (ICH M10).
_RECOVERY_SLACK = 0.2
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
    return all(description.curve and not description.held_out for description in each)


def sheet_of(model: CurveRegressor, X: Any, y: Any, censored: Any) -> Sheet:
    target = str(getattr(y, "name", None) or getattr(model, "target_name_", "y"))
    n_rows = len(predictor_of(model).read(X))
    values, flags = numbers_for("y", y, n_rows), censoring_for(censored, n_rows)
    return Sheet(model, X, values, target, flags, units=getattr(model, "units_", {}))


def render_curves(
    sheets: Sequence[Sheet],
    coverage: float = 0.9,
    alpha: float = 0.05,
    footer: str = "",
    overview: pl.DataFrame | None = None,
) -> bytes:
    """`overview` is the table of `fit_curves`, which also has the curves that found no fit."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("giveortake._report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"number": number, "percent": percent}
    page = environment.get_template("curve.html").render(
        sections=[_section(sheet, coverage, alpha, footer) for sheet in sheets],
        targets=list(dict.fromkeys(sheet.target for sheet in sheets)),
        overview=None if overview is None else parameter_lines(overview, limits=False),
        alpha=alpha,
        slack=_RECOVERY_SLACK,
        footer=footer,
    )
    return page.encode()


def units_of(sheet: Sheet) -> dict[str, str]:
    """Each parameter's unit. A column without one stands in for it, in square brackets."""
    result = result_of(sheet.model)
    inputs = {name: sheet.unit(column) or f"[{column}]" for name, column in result.inputs.items()}
    found = parameter_units(
        result.curve.text, inputs, sheet.unit(sheet.target) or f"[{sheet.target}]"
    )
    if result.named is not None:
        (x,), y = inputs.values(), sheet.unit(sheet.target) or f"[{sheet.target}]"
        found |= {name: unit.format(x=x, y=y) for name, unit in result.named.units.items()}
    return found


def _section(sheet: Sheet, coverage: float, alpha: float, footer: str) -> dict[str, Any]:
    model, result = sheet.model, result_of(sheet.model)
    columns = predictor_of(model).encoding.names
    units, description = units_of(sheet), describe(model)
    standards = _standards(sheet) if len(columns) == 1 else []
    return {
        "title": sheet.title or sheet.target,
        "target": sheet.target,
        "name": result.named.title if result.named else "formula",
        "equation": equation(model, sheet.target),
        "n_rows": len(sheet.y),
        "doubts": [*result.doubts, *([_RECALIBRATED] if description.recalibration else [])],
        "notes": [text for text in model.notes_ if text not in (*result.doubts, footer)],
        "picture": _picture(sheet, (sheet.label(columns[0]), sheet.label(sheet.target)), coverage),
        "parameters": [
            line
            | {"unit": units.get(line["term"], ""), "fixed": line["term"] in result.curve.fixed}
            for line in model.summary().to_dicts()
        ],
        "noise": description.noise,
        "ranking": model.ranking_.to_dicts(),
        "input": sheet.label(columns[0]),
        "standards": standards,
        "limits": _limits(model, alpha) if standards else {},
    }


def _picture(sheet: Sheet, labels: tuple[str, str], coverage: float) -> str:
    figure = Figure(figsize=(7.6, 4.6), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    rows = sheet.model, sheet.X, sheet.y
    curve(*rows, censored=sheet.censored, coverage=coverage, labels=labels, ax=above)
    residuals(*rows, censored=sheet.censored, labels=labels, ax=below)
    above.set_xlabel("")
    return data_url(figure)


def _standards(sheet: Sheet) -> list[dict[str, Any]]:
    """Each standard, calculated back from the mean of its readings. Empty if the curve turns."""
    predictor = predictor_of(sheet.model)
    x = predictor.read(sheet.X)[:, 0]
    nominal = np.unique(x[~np.isnan(x)])
    if len(nominal) > _MOST_STANDARDS or predictor.encoding.columns[0].kind != "number":
        return []
    steps = np.diff(model_of(sheet.model).fitted(nominal[:, None]))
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
    if not 0 <= column.low <= column.high / 2 or np.isnan(model_of(model).fitted(np.zeros((1, 1)))):
        return {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No amount among the standards")  # the page says so
        return model.detection_limits(alpha)
