"""Time zones and months. A date's cell counts days in UTC, and people live by the wall clock."""

from __future__ import annotations

import datetime as dt
import re
import zoneinfo
from functools import cache
from typing import Any

import numpy as np
import polars as pl
from scipy import ndimage

from giveortake._core.types import Array
from giveortake._data.dates import DAY_SECONDS, as_days, to_dates
from giveortake._data.sampling import even_sample

OFFSET = r"(:\d\d(?:\.\d+)?) ?(?:Z|[+-]\d\d(?::?\d\d)?)$"
"""The end of a time that is written with its offset from UTC, after a group for its last digits."""
LAST_DAY = -1
# So many times show the offsets of a column, and about when they change.
_PROBES = 200
# Where several zones have had the same offsets, one of these is the likeliest.
_POPULOUS = (
    "Europe/London",
    "Europe/Berlin",
    "Europe/Athens",
    "America/New_York",
    "America/Chicago",
    "America/Denver",
    "America/Los_Angeles",
    "Australia/Sydney",
    "Asia/Kolkata",
)
# A day of the month stands out from so many standard errors, and so many times. No day counts for
# more than the last. Among 32 candidates, chance then finds one in under 1 table of 500.
_STANDS_OUT, _LEAST_TIMES, _FARTHEST = 4.5, 3, 4.0
_MOST_MONTH_DAYS, _LEAST_DAYS, _WINDOW = 6, 80, 9


def zone_of(values: Any) -> str:
    """The zone of a column of dates, or "" if it has none. Offsets give a zone that has them."""
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, pl.Datetime | pl.Date):
        return getattr(dtype, "time_zone", None) or ""
    if isinstance(dtype, np.dtype) and dtype.kind == "M":
        return ""
    cells = np.asarray(values, object)
    present = [
        cell
        for cell in cells[even_sample(len(cells), _PROBES)]
        if isinstance(cell, str | dt.datetime)
    ]
    named = str(getattr(present[0], "tzinfo", "")) if present else ""
    if named in _zones():
        return named
    text = pl.Series([str(cell) for cell in present], dtype=pl.String)
    text = text.filter(text.str.contains(OFFSET))
    moments = as_days(to_dates(text, None))
    offsets = as_days(to_dates(text.str.replace(OFFSET, "$1"), None)) - moments
    known = np.isfinite(offsets)
    return _zone_with(moments[known], np.round(offsets[known] * DAY_SECONDS)) if known.any() else ""


def has_offset(text: str | None) -> bool:
    return bool(text and re.search(OFFSET, text))


def as_datetimes(days: Array, zone: str | None = None) -> pl.Series:
    """To the millisecond. NaN is a gap."""
    ticks = pl.Series(np.round(np.asarray(days, float) * DAY_SECONDS * 1e3), nan_to_null=True)
    moments = ticks.cast(pl.Int64).cast(pl.Datetime("ms"))
    return moments.dt.replace_time_zone("UTC").dt.convert_time_zone(zone) if zone else moments


def wall(days: Array, zone: str | None) -> Array:
    """What a clock in the zone shows, in days."""
    if not zone or zone == "UTC":
        return days
    hours = np.floor(np.clip(days, -1e6, 1e6) * 96 + 1e-6) / 96  # offsets change on quarter hours
    return (
        days
        + np.round((as_days(as_datetimes(hours, zone).dt.replace_time_zone(None)) - hours) * 1440)
        / 1440
    )


def from_wall(days: Array, zone: str | None) -> Array:
    """An hour that comes twice is the first. One that is skipped is read by the earlier offset."""
    before, after = (days - (wall(days + side, zone) - days - side) for side in (-1, 1))
    fits_before, fits_after = (np.abs(wall(own, zone) - days) < 1e-6 for own in (before, after))
    return np.where(fits_after & ~fits_before, after, before)


def month_of(days: Array) -> Array:
    """Counted from January 1970. A gap is in that month."""
    return (
        np.floor(np.nan_to_num(days) + 1e-7)
        .astype("datetime64[D]")
        .astype("datetime64[M]")
        .astype(int)
    )


def first_of(months: Array) -> Array:
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(float)


def is_month_day(days: Array, which: list[int]) -> Array:
    """Shape (rows, which): whether each is that day of its month, or the last."""
    months, whole = month_of(days), np.floor(days + 1e-7)[:, None]
    first, last = first_of(months)[:, None], first_of(months + 1)[:, None] - 1
    return whole == np.where(np.equal(which, LAST_DAY), last, first + which - 1)


def months_apart(days: Array) -> int:
    """If all dates are the first of a month, 12 or its largest factor that divides their gaps. The
    same, but negative, if all are the last. Or else 0."""
    days = np.unique(days[~np.isnan(days)])
    for sign, starts in ((1, days), (-1, days + 1)):
        months = month_of(starts)
        if len(days) and np.allclose(starts, first_of(months), 0, 1e-7):
            return sign * int(np.gcd.reduce(np.append(np.diff(months), 12)))
    return 0


def in_period(days: Array, months: int, example: float) -> Array:
    """The date that stands for each one's month, quarter or year, as `example` does for its own."""
    size, at_end = abs(months), months < 0
    phase = month_of(np.array(example + at_end))
    starts = phase + (month_of(days) - phase) // size * size
    return np.where(np.isnan(days), np.nan, first_of(starts + size * at_end) - at_end)


def standing_out(days: Array, y: Array) -> list[int]:
    """The days of the month that depart from the days around, beyond what their weekdays do."""
    known = ~np.isnan(days)
    dates, codes = np.unique(np.floor(days[known] + 1e-7), return_inverse=True)
    if len(dates) < max(_LEAST_DAYS, np.ptp(dates) / 2 if len(dates) else 0):
        return []
    left, weekdays = np.bincount(codes, y[known]) / np.bincount(codes), dates % 7
    for _ in range(2):
        departures = left - ndimage.median_filter(left, _WINDOW, mode="mirror")
        for weekday in np.unique(weekdays):
            left[weekdays == weekday] -= np.median(departures[weekdays == weekday])
    # The median is some rows' own value, so the spread is taken from the larger departures.
    spread = max(np.quantile(np.abs(departures), 0.8) / 1.28, 1e-9 * np.ptp(y), 1e-300)
    scores = np.clip(departures / spread, -_FARTHEST, _FARTHEST)
    candidates = [LAST_DAY, *range(1, 32)]
    found: list[int] = []
    marks = is_month_day(dates, candidates)
    while len(found) < _MOST_MONTH_DAYS:
        counts = marks.sum(0)
        sizes = np.abs(scores @ marks) / np.sqrt(np.maximum(counts, 1)) * (counts >= _LEAST_TIMES)
        if sizes[best := int(np.argmax(sizes))] < _STANDS_OUT * max(
            scores[~marks[:, best]].std(), 1
        ):
            break
        found.append(candidates[best])
        scores = np.where(marks[:, best], 0.0, scores)
    return sorted(found)


@cache
def _zones() -> frozenset[str]:
    return frozenset(zoneinfo.available_timezones() - {"localtime", "Factory"})


def _zone_with(days: Array, offsets: Array) -> str:
    """UTC, if no zone has had these offsets, in seconds, at these times."""
    if not np.ptp(offsets) and not offsets[0] % 3600 and -12 <= offsets[0] / 3600 <= 14:
        return f"Etc/GMT{-offsets[0] / 3600:+.0f}" if offsets[0] else "UTC"
    moments = as_datetimes(days, "UTC").to_list()
    for name in [*_POPULOUS, *sorted(_zones())]:
        own = (
            moment.astimezone(zoneinfo.ZoneInfo(name)).utcoffset().total_seconds()
            for moment in moments
        )
        if all(map(float.__eq__, own, offsets.tolist())):
            return name
    return "UTC"
