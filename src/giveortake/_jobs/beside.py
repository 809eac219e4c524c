"""Putting results beside the rows of the user's own table."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from giveortake._core.messages import fold, log, quoted


def beside(rows: pl.DataFrame, added: Sequence[pl.Series]) -> pl.DataFrame:
    """The added columns get the prefix "gt_" if the rows have one of their names already."""
    names = {column.name for column in added}
    prefix, taken = "", set(map(fold, rows.columns))
    while taken & {prefix + name for name in names}:
        prefix += "gt_"
    if prefix:
        clashes = quoted(sorted(taken & names))
        log.warning(
            "The table has %s already, so the added columns start with %r.", clashes, prefix
        )
    return pl.DataFrame([*rows, *(column.alias(prefix + column.name) for column in added)])
