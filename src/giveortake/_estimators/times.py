"""From the `groups` of a fit with cv="time" to the columns that give the time and the series."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from giveortake._core.messages import find_column, log, quoted
from giveortake._core.types import Array
from giveortake._data.calendars import zone_of
from giveortake._data.cells import read_column
from giveortake._data.columns import NumberColumn
from giveortake._data.dates import date_digits, days_of
from giveortake._data.encoding import Encoding
from giveortake._data.folds import row_groups
from giveortake._data.notices import announce
from giveortake._data.rows import Data, Rows, in_memory
from giveortake._data.training import TrainingSet
from giveortake._estimators.tasks import group_values
from giveortake._families.series.cells import Cells
from giveortake._families.series.layout import Clock, find_clock, find_names
from giveortake._families.series.timeline import Timeline


class Timed(NamedTuple):
    rows: Rows
    encoding: Encoding
    times: Array
    timeline: Timeline


def read_times(data: Data, groups: Any, revise: Callable[[Encoding], Encoding]) -> Timed:
    """`groups` holds the times, or names their column, or lists it before those of the series.
    `revise` has the last word on the encoding."""
    rows = in_memory(data)
    groups, names = _time_and_series(rows, groups)
    groups = group_values(rows, groups)
    times = row_groups(rows, groups)
    if times is None:
        times = rows.positions.astype(float)
    encoding, cells = _surveyed(rows, names or [])
    kinds = np.array([column.kind for column in encoding.columns])
    clock = find_clock(cells, np.isin(kinds, ("number", "date")), kinds == "date", times)
    if len(clock.columns):
        found = clock.offset + (cells[:, clock.columns] * clock.weights).sum(1)
        if not np.array_equal(found, times):
            log.info(
                "The time is read from %s, in step with %s. --time names another column.",
                quoted([encoding.names[column] for column in clock.columns]),
                "the order of the rows" if groups is None else "groups",
            )
        times = found
    if names is None:
        names = _found_names(encoding, cells, times, rows.y)
    widened = None if len(clock.columns) else _with_time_column(rows, groups)
    if widened is not None:
        rows, clock = widened, Clock(np.array([len(kinds)]), np.ones(1))
    elif not len(clock.columns):
        log.info(
            "No input gives the time, so new rows are taken to come soon after the last one, and "
            "no season is continued. Add a column of dates or numbers, and name it with --time."
        )
    if names or widened is not None:
        encoding = Encoding.fit(rows.table, rows.y, rows.weights, True, names)
    columns = list(encoding.columns)
    for index in clock.columns:
        column = columns[index]
        assert isinstance(column, NumberColumn)
        if column.ignored or widened is not None:
            column = replace(column, ignored=False, optional=True, cycles=[], month_days=[])
        columns[index] = replace(column, clock=True, blank_is_next=True)
    encoding = revise(replace(encoding, columns=columns))
    announce(encoding)
    timeline = _timeline(encoding, clock, names, groups)
    if len(clock.columns) and not timeline.dated and (digits := date_digits(times)):
        log.info("Times such as %d are read as dates, year first.", times[-1])
        times, timeline = days_of(times, digits), replace(timeline, dated=True, digits=digits)
    return Timed(rows, encoding, times, timeline)


def _time_and_series(rows: Rows, groups: Any) -> tuple[Any, list[str] | None]:
    """The times or the name of their column, and the columns of the series if they are named."""
    listed = isinstance(groups, list | tuple) and 0 < len(groups) != rows.n_given
    if not (listed and all(isinstance(name, str) for name in groups)):
        return groups, None
    if groups[0] not in rows.table.names and len(groups) > len(rows.table.names):
        return groups, None  # times as text, in the wrong number
    time, *names = (find_column(name, rows.table.names) for name in groups)
    return time, [name for name in dict.fromkeys(names) if name != time]


def _surveyed(rows: Rows, names: list[str]) -> tuple[Encoding, Array]:
    encoding = Encoding.fit(rows.table, rows.y, rows.weights, True, names)
    return encoding, encoding.read(rows.table).block(slice(None))


def _found_names(encoding: Encoding, cells: Array, times: Array, y: Array) -> list[str]:
    read = np.array([not column.ignored for column in encoding.columns])
    text = np.array([column.kind == "text" for column in encoding.columns])
    found = find_names(cells, read & text, read & ~text, times, y)
    names = [encoding.names[column] for column in found]
    if names:
        log.info(
            "The rows are %s series, named by %s. --group names another column.",
            f"{len(np.unique(cells[:, found], axis=0)):,}",
            quoted(names),
        )
    return names


def _with_time_column(rows: Rows, groups: Any) -> Rows | None:
    """The rows with `groups` as one more column, if it has a name by which new rows can give it."""
    name = getattr(groups, "name", None)
    if not (rows.table.named and isinstance(name, str) and name) or name in rows.table.names:
        return None
    kind, values = read_column(groups)
    if kind not in ("number", "date"):
        return None
    log.info(
        "Give new rows their time in a column %r, as the held-out rows had it. Without that they "
        "are taken to come soon after the last row.",
        name,
    )
    return replace(
        rows,
        table=rows.table.with_column(
            name, kind, values[rows.positions], zone_of(groups) if kind == "date" else ""
        ),
    )


def _timeline(encoding: Encoding, clock: Clock, names: list[str], groups: Any) -> Timeline:
    columns = [encoding.columns[index] for index in clock.columns]
    places = [encoding.places[index] for index in clock.columns]
    pairs = zip(columns, places, strict=True)
    flags = [int(place[-1]) for column, place in pairs if isinstance(column, NumberColumn)]
    by_date = len(columns) == 1 and columns[0].kind == "date" and clock.weights[0] == 1
    # A sum of columns is in the units of `groups`, as is a time that is no input.
    as_given = not by_date and (len(columns) != 1 or clock.weights[0] != 1)
    dated = by_date or (as_given and groups is not None and read_column(groups)[0] == "date")
    return Timeline(
        clock=np.array([place[0] for place in places], dtype=int),
        weights=clock.weights,
        offset=clock.offset,
        dated=bool(dated),
        names=[encoding.code_of(name) for name in names],
        absent=flags[0] if flags else None,
        zone=getattr(columns[0], "zone", None) or "" if by_date else "",
    )


def among_last(rows: TrainingSet, timeline: Timeline, count: int) -> Array:
    """Whether each row is at one of the last times of its series."""
    assert rows.times is not None
    series = np.unique(timeline.labels(rows.features), return_inverse=True)[1]
    cells = Cells.of(series, rows.times, rows.weights)
    return (cells.edges[1:][cells.series] - np.arange(len(cells)) <= count)[cells.of_row]
