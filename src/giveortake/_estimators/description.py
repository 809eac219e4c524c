"""What a fitted model says of itself. The report, the commands and notebooks print this, and never
ask what kind of model it is."""

from __future__ import annotations

import html
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import polars as pl

from giveortake._data.encoding import Encoding

_SHOWN_LINES = 30


@dataclass(frozen=True)
class Description:
    headline: str
    """Which model this is, or which won."""
    leaderboard: pl.DataFrame | None = None
    horizons: pl.DataFrame | None = None
    """Of a forecast."""
    terms: Callable[[float], pl.DataFrame] | None = None
    """From a coverage to the table of `summary`, with p_value where that has a meaning."""
    n_coefficients: int = 0
    """How many of its first lines are those of a linear model."""
    tests: Callable[[], pl.DataFrame] | None = None
    """The table of `anova`."""
    factors: tuple[str, ...] = ()
    """The columns that it can `compare`."""
    coding: str = ""
    """A sentence on what a category's coefficients are."""
    ratio: str = ""
    """What the exponential of a coefficient is called, if its table has that."""
    noise: str = ""
    """A sentence to go with the table of terms."""
    curve: bool = False
    """Whether it has a formula, a ranking and a lack of fit."""
    lifetimes: bool = False
    """Whether its target is a time to failure."""
    trained: bool = False
    """Whether it has a history of training."""
    has_columns: bool = True
    """False where its inputs are a network's, such as images."""
    held_out: str = ""
    """What its held-out figures describe, unless that is new rows."""
    remedy: str | None = None
    """What would lessen their ignorance, if more of the same rows would not."""
    hidden: str = ""
    """A sentence on ignorance that it takes for noise."""
    n_left_out: int = 0
    """Rows with a target that it did not learn from."""
    recalibration: str = ""


def as_html(description: Description, target: str, encoding: Encoding, notes: list[str]) -> str:
    sentences = [f"Predicts {target}; fitted to {encoding.n_rows:,} rows.", *notes]
    sentences += filter(None, [description.recalibration])
    parts = [f"<p>{html.escape(sentence)}</p>" for sentence in sentences]
    found = description.terms(0.95) if description.terms else description.leaderboard
    if found is not None:
        parts.append(_table(found.columns, found.rows()))
    if description.tests and len(tests := description.tests()):
        parts.append(_table(tests.columns, tests.rows()))
    columns = [(column.name, column.describe()) for column in encoding.columns]
    parts.append(_table(["column", "in the training rows"], columns))
    return f"<div>{''.join(parts)}</div>"


def _table(headings: list[str], rows: list[Any]) -> str:
    def line(tag: str, cells: Any) -> str:
        texts = (f"{cell:.5g}" if isinstance(cell, float) else str(cell or "") for cell in cells)
        return "<tr>" + "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts) + "</tr>"

    body = "".join(line("td", row) for row in rows[:_SHOWN_LINES])
    more = f"<p>The first {_SHOWN_LINES} of {len(rows):,}.</p>"
    table = f"<table>{line('th', headings)}{body}</table>"
    return table + more if len(rows) > _SHOWN_LINES else table
