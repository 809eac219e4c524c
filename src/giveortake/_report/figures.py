"""Tables of estimates and of tests, as the terminal and the report show them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from giveortake._core.messages import number

_LEAST_P = 1e-16


class TextTable(NamedTuple):
    headings: list[str]
    lines: list[list[str]]


def as_text(
    table: pl.DataFrame, coverage: float = 0.95, digits: int = 6, ratio: str = ""
) -> TextTable:
    """A gap is an empty cell. `ratio` heads the column of that name."""
    value, start = partial(number, digits=digits), f"{100 * coverage:.4g}% from"
    forms: dict[str, tuple[str, Callable[[Any], str]]] = {
        "estimate": ("estimate", value),
        "std_error": ("std error", partial(number, digits=4)),
        "lower": (start, value),
        "upper": ("to", value),
        "df": ("df", number),
        "error_df": ("error df", number),
        "f": ("F", partial(number, digits=4)),
        "p_value": ("p", _p_value),
        "ratio": (ratio or "ratio", partial(number, digits=4)),
        "ratio_lower": (start, partial(number, digits=4)),
        "ratio_upper": ("to", partial(number, digits=4)),
    }
    of_noise = "df" if "estimate" in table.columns else "error_df"
    if of_noise in table.columns and table[of_noise].min() == float("inf"):
        table = table.drop(of_noise)
    shown = [forms.get(name, (name, str)) for name in table.columns]
    lines = [
        ["" if cell is None else form(cell) for (_, form), cell in zip(shown, row, strict=True)]
        for row in table.rows()
    ]
    return TextTable([heading for heading, _ in shown], lines)


def _p_value(p: float) -> str:
    return f"<{_LEAST_P:g}" if p < _LEAST_P else f"{p:#.2g}" if p < 0.001 else f"{p:.4f}"
