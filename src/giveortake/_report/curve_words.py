"""A fitted curve in sentences, for the page and for the terminal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from giveortake._core.messages import number
from giveortake._estimators.base import predictor_of
from giveortake._estimators.curve import CurveRegressor, result_of
from giveortake._model.expression import renamed


def equation(model: CurveRegressor, target: str) -> str:
    result = result_of(model).first
    rate = predictor_of(model).target.rate
    left = f"{target} / {rate.name}" if rate and rate.name else target
    return f"{left} = {renamed(result.curve.text, result.inputs)}"


def effective_doses(
    model: Any, percentages: Sequence[float], coverage: float = 0.95
) -> pl.DataFrame:
    """As `derive` gives them, for every level."""
    if not percentages:
        return pl.DataFrame()
    if not isinstance(model, CurveRegressor):
        raise ValueError("Effective doses (--ec) need a curve, such as --curve 4pl.")
    for wrong in (own for own in percentages if not 0 < own < 100):
        raise ValueError(f"--ec takes percentages between 0 and 100, such as 10,90; got {wrong:g}.")
    return model.derive([f"EC{own:.10g}" for own in percentages], coverage)


def limit_text(limit: float) -> str:
    return number(limit) if np.isfinite(limit) else "not reached"


class Overview(NamedTuple):
    headings: list[str]
    lines: list[list[str]]
    notes: list[str]


def parameter_lines(table: pl.DataFrame, limits: bool = True) -> Overview:
    """The table of `fit_curves` in short."""
    by = table.columns[0]
    names = [name for name in table.columns[1:] if f"{name}_lower" in table.columns]
    words = [name for name in ("curve", "noise") if table[name].drop_nulls().n_unique() > 1]
    figures = [name for name in table.columns[1:] if limits and name.endswith("_limit")]
    figures.append("noise_std")

    def cell(line: dict[str, Any], name: str) -> str:
        if line[name] is None:
            return ""
        if name in names:
            return f"{number(line[name], 4)} ± {number(line[name + '_std'], 2)}"
        return limit_text(line[name]) if name in figures else str(line[name])

    headings = [by, "rows", *words, *names, *figures]
    lines = [[cell(line, name) for name in headings] for line in table.to_dicts()]
    noted = zip(table[by], table["note"], strict=True)
    return Overview(headings, lines, [f"{by} {key}: {note}" for key, note in noted if note])
