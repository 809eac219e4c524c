"""The statistics of each input column. Those of two chunks merge into those of both."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from giveortake._core import limits
from giveortake._core.messages import fold
from giveortake._core.threads import map_rows
from giveortake._core.types import Array
from giveortake._data import calendars
from giveortake._data.cells import Labels, as_labels
from giveortake._data.columns import Column, NumberColumn, TextColumn, WordsColumn
from giveortake._data.decisions import DISTINCT_SHARE, IDENTIFIER_NAME, TYPICAL_LEVELS
from giveortake._data.table import Table

# Blocks of a megabyte stay in the cache between the passes over them.
_BLOCK_VALUES = 2**17
# Enough rows to place eight typical values.
_TYPICAL_ROWS = 1000


def survey(
    table: Table, y: Array, weights: Array | None, compact: bool, groupings: Collection[str]
) -> list[Column]:
    """A column that names subjects is text, whatever it holds."""
    numeric = [
        index
        for index, (name, kind) in enumerate(zip(table.names, table.kinds, strict=True))
        if kind not in ("text", "words") and name not in groupings
    ]
    columns = _number_columns(table, numeric, weights)
    for name, kind, days in zip(table.names, table.kinds, table.columns, strict=True):
        if isinstance(dated := columns.get(name), NumberColumn) and kind == "date":
            columns[name] = _with_calendar(dated, days, table.zones.get(name, ""), y)
    counts = np.broadcast_to(1.0, len(y)) if weights is None else weights
    for name, kind, data in zip(table.names, table.kinds, table.columns, strict=True):
        if kind == "words":
            columns[name] = WordsColumn(name, kind, float(counts.sum()), 0.0, 0.0, 0.0, 0.0, [0.0])
        elif name not in columns:
            column = _text_column(name, as_labels(kind, data), y, counts, compact)
            chosen = replace(column, grouping=name in groupings, wanted=name in table.wanted)
            columns[name] = _tidy(chosen)
    return [columns[name] for name in table.names]


def merge_columns(first: Column, second: Column) -> Column:
    if isinstance(first, TextColumn) and isinstance(second, TextColumn):
        return _merge_text(first, second.levels, second.counts, second.target_sums)
    if isinstance(first, NumberColumn) and isinstance(second, NumberColumn):
        if (first.kind == "date") == (second.kind == "date") or not first.count * second.count:
            return _merge_numbers(first, second)
    else:
        text, gaps = (first, second) if isinstance(first, TextColumn) else (second, first)
        assert isinstance(text, TextColumn) and isinstance(gaps, NumberColumn)
        if not gaps.count:  # a chunk with nothing but gaps has no kind of its own
            count = np.array([gaps.gaps])
            level = text.target_sums.sum() / max(text.counts.sum(), 1)
            return _merge_text(text, [None], count, count * level)
    raise ValueError(
        f"Column {first.name!r} is of kind {first.kind} in some rows and {second.kind} in others."
    )


def infinite(name: str) -> ValueError:
    return ValueError(f"Column {name!r} holds an infinite value. Make it a number or a gap.")


def _merge_numbers(first: NumberColumn, second: NumberColumn) -> NumberColumn:
    gaps = first.gaps + second.gaps
    if not (first.count and second.count):
        return replace(first if first.count else second, gaps=gaps)
    count, ends = first.count + second.count, {first.low, first.high, second.low, second.high}
    return replace(
        first if first.count >= second.count else second,
        count=count,
        gaps=gaps,
        mean=first.mean + (second.mean - first.mean) * second.count / count,
        low=min(first.low, second.low),
        high=max(first.high, second.high),
        identifier=first.identifier and second.identifier,
        hourly=first.hourly or second.hourly,
        months=_shared_months(first, second),
        month_days=first.month_days,
        zone=first.zone,
        two_valued=first.two_valued and second.two_valued and len(ends) <= 2,
    )


def _shared_months(first: NumberColumn, second: NumberColumn) -> int:
    if first.months * second.months <= 0:
        return 0
    between = calendars.months_apart(calendars.wall(np.array([first.low, second.low]), first.zone))
    return int(np.sign(first.months) * np.gcd.reduce([first.months, second.months, between]))


def _text_column(name: str, labels: Labels, y: Array, weights: Array, compact: bool) -> TextColumn:
    counts = np.bincount(labels.codes, weights, len(labels.levels))
    sums = np.bincount(labels.codes, weights * y, len(labels.levels))
    return TextColumn(name, labels.levels, counts, sums, compact)


def _merge_text(
    column: TextColumn, levels: list[str | None], counts: Array, sums: Array
) -> TextColumn:
    joined = replace(
        column,
        levels=column.levels + levels,
        counts=np.append(column.counts, counts),
        target_sums=np.append(column.target_sums, sums),
    )
    return _tidy(joined)


def _tidy(column: TextColumn) -> TextColumn:
    """Each level that occurs, once, in an order that does not depend on letter case."""
    occurring = np.flatnonzero(column.counts)
    found = [column.levels[index] for index in occurring.tolist()]
    distinct = set(found)
    if not column.grouping:
        if len(distinct) > max(limits.LEVELS, DISTINCT_SHARE * column.counts.sum()):
            # An identifier: its levels are not worth their memory.
            return replace(column, levels=[], counts=np.zeros(0), target_sums=np.zeros(0))
        advice = "Leave the column out."
        limits.check_limit(f"levels in {column.name!r}", len(distinct), limits.LEVELS, advice)
    levels = sorted(distinct, key=lambda level: (level is None, fold(level or ""), level))
    place = {level: index for index, level in enumerate(levels)}
    codes = np.array([place[level] for level in found], dtype=np.intp)
    counts = np.bincount(codes, column.counts[occurring], len(levels))
    sums = np.bincount(codes, column.target_sums[occurring], len(levels))
    return replace(column, levels=levels, counts=counts, target_sums=sums)


def _number_columns(table: Table, which: list[int], weights: Array | None) -> dict[str, Column]:
    """The statistics of these columns, in one pass over blocks of rows."""

    def scan(rows: slice) -> Array:
        block = table.block(rows, which)
        w = np.ones(len(block)) if weights is None else weights[rows]
        low, high = block.min(0), block.max(0)
        gaps = np.zeros(len(which))
        if np.isnan(low).any():
            missing = np.isnan(block)
            low, high = np.fmin.reduce(block), np.fmax.reduce(block)
            gaps = w @ missing
            block = np.where(missing, 0.0, block)
        with np.errstate(invalid="ignore"):
            return np.array([low, high, np.dot(w, block), gaps, w.sum() - gaps])

    scans = np.array(map_rows(scan, table.n_rows, _BLOCK_VALUES // max(len(which), 32)))
    lows, highs = np.fmin.reduce(scans[:, 0]), np.fmax.reduce(scans[:, 1])
    if np.any(endless := np.isinf(lows) | np.isinf(highs)):
        raise infinite(table.names[which[np.argmax(endless)]])
    totals = scans[:, 2:].sum(0).T.tolist()
    sample = table.block(slice(None, None, table.n_rows // _TYPICAL_ROWS + 1), which)
    columns: dict[str, Column] = {}
    for j, low, high, (total, gaps, count), values in zip(
        which, lows.tolist(), highs.tolist(), totals, np.sort(sample, axis=0).T, strict=True
    ):
        if np.isnan(low):
            low = high = count = 0.0
        mean = min(max(total / count, low), high) if count else 0.0
        seen = np.count_nonzero(values == values)
        typical = (
            values[(TYPICAL_LEVELS * seen).astype(int)]
            if seen
            else np.full(len(TYPICAL_LEVELS), mean)
        )
        name = table.names[j]
        column = NumberColumn(name, table.kinds[j], count, gaps, mean, low, high, typical.tolist())
        columns[name] = _with_details(column, table.columns[j], name in table.wanted)
    return columns


def _with_details(column: NumberColumn, values: Array, wanted: bool) -> NumberColumn:
    """Add what only the whole column shows, and only some columns need."""
    if set(column.stand_ins) <= {column.low, column.high}:
        between = (values > column.low) & (values < column.high)
        column = replace(column, two_valued=not between.any())
    if column.kind == "number" and not wanted and IDENTIFIER_NAME.search(column.name):
        distinct = np.all(values % 1 == 0) and len(np.unique(values)) == len(values)
        return replace(column, identifier=bool(distinct))
    return column


def _with_calendar(column: NumberColumn, days: Array, zone: str, y: Array) -> NumberColumn:
    local = calendars.wall(days, zone)
    return replace(
        column,
        zone=zone,
        hourly=bool(np.any(np.abs(local - np.round(local)) > 1e-9)),
        months=calendars.months_apart(local),
        month_days=calendars.standing_out(local, y),
    )
