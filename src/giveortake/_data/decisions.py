"""What to do with each column, given its statistics.

Each decision is stored in the column, so these rules may change without moving a saved model.
"""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from giveortake._data.columns import Column, Cycle, NumberColumn, TextColumn

TYPICAL_LEVELS = (np.arange(8) + 0.5) / 8
"""The quantiles of a column that are tried in place of a value that the model cannot read."""
DISTINCT_SHARE = 0.9
"""With more levels than this for each row, a level will hardly come again."""
IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|index|idx|row|rowid|key)$|^unnamed: 0$|^$)|[a-z]I[dD]$"
)
# A price index or a musical key is a measure, unless it counts the rows.
_MEASURE_NAME = re.compile(r"(?i)(?<!row)[\W_](index|idx|row|key)$")

# Beyond two dozen, flags are mostly zeros that blur distances and slow the networks.
_MANY_LEVELS = 24
# Of many levels, one keeps its flag from this share of the rows: at most 50 do.
_FREQUENT_SHARE = 0.02
# Fewer rows are better served by their mean target: flags for makes with two cars cost 29% in CRPS.
_FREQUENT_ROWS = 40
# As if levels differed by about 0.45 of the noise: 1 / √5.
_PRIOR_ROWS = 5.0
# A small identifier keeps unused flags, as more rows may show that its levels do recur.
_DORMANT_LEVELS = 200
# Held out, the only row of its level is a row of a new level. So many show how those behave.
_ENOUGH_SINGLES = 30


def decide(column: Column, n_rows: int) -> Column:
    if isinstance(column, TextColumn):
        return _decide_text(column)
    identifier = column.identifier
    if identifier and _MEASURE_NAME.search(column.name):
        identifier = column.low in (0, 1) and column.high - column.low + 1 == n_rows
    cycles = _cycles(column) if column.kind == "date" else []
    return replace(column, ignored=identifier or not column.count, cycles=cycles)


def _cycles(column: NumberColumn) -> list[Cycle]:
    """A cycle is used once the dates repeat it, and lie close enough to show it."""
    days = column.high - column.low
    dense = column.count > max(days / 4, 50)
    return [
        Cycle("year", 365.2425, days > 540),
        Cycle("week", 7.0, days > 21 and dense),
        Cycle("day", 1.0, days > 2 and column.hourly),
    ]


def _decide_text(column: TextColumn) -> TextColumn:
    counts, n_levels = column.counts, len(column.levels)
    labelled = counts[:-1] if column.levels[-1:] == [None] else counts
    distinct = len(labelled) > max(2, DISTINCT_SHARE * float(labelled.sum()))
    ignored = not n_levels or (distinct and not (column.grouping or column.wanted))
    summarised = column.compact and n_levels > _MANY_LEVELS and not ignored
    if summarised:
        flagged = np.flatnonzero(counts >= max(_FREQUENT_SHARE * counts.sum(), _FREQUENT_ROWS))
    elif (ignored and n_levels > _DORMANT_LEVELS) or (column.grouping and not column.compact):
        flagged = np.arange(0)
    else:
        flagged = np.arange(n_levels)
    typical = np.searchsorted(counts.cumsum(), TYPICAL_LEVELS * counts.sum())
    return replace(
        column,
        ignored=ignored,
        summarised=summarised,
        prior_rows=_PRIOR_ROWS,
        flagged=flagged,
        flags_alone=True,
        reference=int(np.argmax(counts)) if n_levels and not summarised else -1,
        coded=summarised or column.grouping,
        stand_ins=typical.astype(float).tolist(),
        open_ended=summarised and int(np.sum(counts <= 1)) >= _ENOUGH_SINGLES,
    )
