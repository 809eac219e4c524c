"""Where each series of a forecaster ends, and which rows come next."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from giveortake._core import limits
from giveortake._core.messages import quoted
from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data import calendars
from giveortake._data.columns import Column, NumberColumn, TextColumn
from giveortake._data.encoding import Encoding
from giveortake._families.series.cells import Cells
from giveortake._families.series.timeline import Timeline
from giveortake._model.basis import check_whole

# In days. Dates so far apart, on one day of the month, go on by the calendar.
_MONTH, _SHORTEST_MONTH = 365.2425 / 12, 27.0
# Times of the week that had no row in so many weeks get none in the future either, as weekends.
_LEAST_WEEKS, _MINUTES = 3, 7 * 24 * 60


@record("frontier")
@dataclass(frozen=True)
class Frontier:
    timeline: Timeline
    cells: Array
    """The last row of each series, in the order of their labels."""
    step: float
    open_at: Array
    """The minutes of the week that have rows, or none if all may."""
    weight: float
    """That of a typical training row."""

    @classmethod
    def of(cls, timeline: Timeline, encoding: Encoding, cells: Array, weights: Array) -> Frontier:
        features = encoding.encode(cells)
        times = calendars.wall(timeline.times(features), timeline.zone)
        series = np.unique(timeline.labels(features), return_inverse=True)[1]
        step, open_at = Cells.of(series, times, weights).step(), np.zeros(0, int)
        if timeline.dated and step < _SHORTEST_MONTH:
            step = max(round(step * 86_400), 1) / 86_400 if step * 86_400 > 0.5 else step
            minutes = np.unique(_minutes(times))
            regular = len(minutes) * _LEAST_WEEKS <= len(np.unique(times))
            if (
                regular
                and 1 / 1440 <= step < 7 / (len(minutes) + 0.5)
                and np.ptp(times) >= 7 * _LEAST_WEEKS
            ):
                open_at = minutes
        return cls(timeline, cells[:0], step, open_at, float(weights.mean())).after(encoding, cells)

    def after(self, encoding: Encoding, cells: Array) -> Frontier:
        cells = np.vstack([self.cells, cells])
        labels, times = self.places(encoding, cells)
        order = np.lexsort((times, labels))
        return replace(self, cells=cells[order[np.append(np.diff(labels[order]) != 0, True)]])

    def places(self, encoding: Encoding, cells: Array) -> tuple[Array, Array]:
        """Each row's series and time."""
        features = encoding.encode(cells)
        return self.timeline.labels(features), self.timeline.times(features)

    def ends(self, encoding: Encoding, labels: Array) -> Array:
        """The last time of each of these series, or −∞."""
        known, times = self.places(encoding, self.cells)
        nearest = np.searchsorted(known, labels).clip(max=len(known) - 1)
        return np.where(known[nearest] == labels, times[nearest], -np.inf)

    def following(self, encoding: Encoding, ahead: int) -> pl.DataFrame:
        """So many rows after the last of each series."""
        check_whole("ahead", ahead, 1)
        limits.check_limit("rows ahead", ahead * len(self.cells), limits.GRID_POINTS)
        needed = {at: own for at, own in enumerate(encoding.columns) if own.needed}
        clocks = [at for at, own in needed.items() if own.clock]
        others = [own.name for at, own in needed.items() if not own.grouping and [at] != clocks]
        if others:
            raise ValueError(
                f"The rows ahead cannot be made up, as the model also needs {quoted(others)}. Give "
                "a table of them."
            )
        cells = self.cells.repeat(ahead, axis=0)
        clock = needed[clocks[0]]
        assert isinstance(clock, NumberColumn)
        cells[:, clocks[0]] = self._later(clock, encoding, np.arange(1, ahead + 1)).ravel()
        return pl.DataFrame([written(own, cells[:, at]) for at, own in needed.items()])

    def _later(self, clock: NumberColumn, encoding: Encoding, counts: Array) -> Array:
        """Shape (series, counts), as cells."""
        line = self.timeline
        # Days and opening hours go by the wall clock, and shorter steps by the time that passes.
        zone = line.zone if self.step >= 1 or len(self.open_at) else ""
        last = calendars.wall(self.places(encoding, self.cells)[1], zone)[:, None]
        times = last + self.step * counts
        if (
            line.dated
            and self.step >= _SHORTEST_MONTH
            and abs(self.step / _MONTH - round(self.step / _MONTH)) < 0.05
        ):
            months = calendars.month_of(last) + round(self.step / _MONTH) * counts
            into = 31 if clock.months < 0 else last - calendars.first_of(calendars.month_of(last))
            times = np.minimum(
                calendars.first_of(months) + into, calendars.first_of(months + 1) - 1 + last % 1
            )
        elif len(self.open_at):
            turns = np.searchsorted(self.open_at, _minutes(last), "right") - 1 + counts
            weeks, turns = np.divmod(turns, len(self.open_at))
            times = last + 7 * weeks + (self.open_at[turns] - _minutes(last)) / 1440
        if line.digits:
            text = calendars.as_datetimes(times.ravel()).dt.strftime("%Y%m%d")
            return text.str.head(line.digits).cast(pl.Float64).to_numpy()
        if clock.kind == "date":
            return calendars.from_wall(times.ravel(), zone)
        return (times - line.offset) / line.weights[0]


def written(column: Column, cells: Array) -> pl.Series:
    """A time, or the label of a series, as a table has it."""
    if isinstance(column, TextColumn):
        return pl.Series(column.name, column.levels, pl.String).gather(cells.astype(int))
    if column.kind == "date":
        dates = calendars.as_datetimes(cells, column.zone).alias(column.name)
        return dates if column.zone or column.hourly else dates.cast(pl.Date)
    whole = np.allclose(cells, np.round(cells), 0, 1e-9)
    return pl.Series(column.name, np.round(cells).astype(np.int64) if whole else cells)


def _minutes(days: Array) -> Array:
    return np.round(days * 1440).astype(np.int64) % _MINUTES
