"""Dates as people type them."""

from __future__ import annotations

import datetime as dt
import re

import polars as pl

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, 9)
}
_DAY = r"^[1-9][0-9]{3}-[0-9]{2}-[0-9]{2}"
_MINUTE = _DAY + r"[T ](?:[01][0-9]|2[0-3]):[0-5][0-9]"
_SECOND = _MINUTE + r":[0-5][0-9](?:\.[0-9]{1,9})?"
_ISO_FORMS = {
    _DAY + "$": "%Y-%m-%d",
    _SECOND + "$": "%Y-%m-%dT%H:%M:%S%.f",
    _SECOND + r"(?:Z|[+\-][0-9]{2}:?[0-5][0-9])$": "%Y-%m-%dT%H:%M:%S%.f%#z",
    _MINUTE + "$": "%Y-%m-%dT%H:%M",
}
"""What polars reads a column at a time. Other spellings are read one by one."""
_CLOCK = re.compile(r"[ T,]+(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)?$", re.IGNORECASE)
_SHAPES = [
    re.compile(shape, re.IGNORECASE | re.ASCII)
    for shape in (
        r"(?P<year>\d{4})(?P<s>[-/.])(?P<month>\d\d?)(?P=s)(?P<day>\d\d?)",
        r"(?P<year>\d{4})[-M](?P<month>\d\d)",
        r"(?P<year>\d{4})[- ](?P<month>[a-z]{3,})",
        r"(?P<year>\d{4})[- ]?Q(?P<quarter>[1-4])",
        r"Q(?P<quarter>[1-4])[- /](?P<year>\d{4})",
        r"(?P<first>\d\d?)(?P<s>[-/])(?P<second>\d\d?)(?P=s)(?P<year>\d{4}|\d\d)",
        r"(?P<first>\d\d?)(?P<s>\.)(?P<second>\d\d?)\.(?P<year>\d{4})",
        r"(?P<first>\d\d)(?P<s>\.)(?P<second>\d\d)\.(?P<year>\d\d)",
        r"(?P<day>\d\d?)(st|nd|rd|th|\.)?[- /]?(?P<month>[a-z]+)[-., /]*(?P<year>\d{4}|\d\d)",
        r"(?P<month>[a-z]+)[-. ]+(?P<day>\d\d?)(st|nd|rd|th)?[-, ]+(?P<year>\d{4})",
        r"(?P<month>[a-z]+)[- ](?P<year>\d{4})",
        r"(?P<month>[a-z]{3})-(?P<year>\d\d)",  # as Excel writes a month
        r"(?P<month>\d\d?)/(?P<year>(19|20)\d\d)",
    )
]


def to_dates(text: pl.Series, order: str | None) -> pl.Series:
    """Datetimes, with null for each cell that is no date. Without an `order`, day comes first."""
    rest = text.alias("")  # polars would take a name such as ^a$ for a pattern
    dates = pl.Series(dtype=pl.Datetime("us")).clear(len(text))
    for pattern, form in _ISO_FORMS.items():
        matches = rest.str.contains(pattern).fill_null(False)
        if matches.any():
            iso = rest.set(~matches, None).str.replace(" ", "T", literal=True)
            found = iso.str.to_datetime(form, time_unit="us", strict=False, cache=False)
            dates = dates.fill_null(found.dt.replace_time_zone(None))
            rest = rest.set(matches, None)
    if rest.count():
        spellings = rest.drop_nulls().unique()
        found = pl.Series([_read(spelling, order) for spelling in spellings], dtype=dates.dtype)
        dates = dates.fill_null(rest.replace_strict(spellings, found, default=None))
    return dates.alias(text.name)


def order_votes(text: pl.Series) -> tuple[int, int, str | None]:
    """How many spellings need the day first, how many the month, and one that takes either."""
    day_first, month_first, either = 0, 0, None
    text = text.alias("")
    for spelling in text.filter(text.str.contains(r"^\d\d?[-/.]\d")).unique(maintain_order=True):
        day, month = _read(spelling, "dmy"), _read(spelling, "mdy")
        if day and (not month or (day != month and "." in spelling[:3])):
            day_first += 1  # dates with dots put the day first wherever they are used
        elif month and not day:
            month_first += 1
        elif day != month:
            either = either or spelling
    return day_first, month_first, either


def _read(text: str, order: str | None) -> dt.datetime | None:
    try:
        if re.match(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d[^apAP]*)?$", text):
            moment = dt.datetime.fromisoformat(text)
            return moment.astimezone(dt.UTC).replace(tzinfo=None) if moment.tzinfo else moment
        time = dt.timedelta()
        if clock := _CLOCK.search(text):
            text, hour = text[: clock.start()], int(clock[1])
            hour = hour % 12 + 12 * (clock[4].lower() == "pm") if clock[4] else hour
            dt.time(hour, int(clock[2]))
            time = dt.timedelta(hours=hour, minutes=int(clock[2]), seconds=float(clock[3] or 0))
        found = next(filter(None, (shape.fullmatch(text) for shape in _SHAPES)), None)
        if found is None:
            return None
        parts = found.groupdict()
        if "first" in parts:
            pair = parts["first"], parts["second"]
            parts["month"], parts["day"] = pair if order == "mdy" else pair[::-1]
        if "quarter" in parts:
            parts["month"] = str(3 * int(parts["quarter"]) - 2)
        year = int(parts["year"])
        year += 0 if len(parts["year"]) == 4 else 2000 if year < 69 else 1900  # as POSIX does
        month = _MONTHS.get(parts["month"].lower()) or int(parts["month"])
        return dt.datetime(year, month, int(parts.get("day", 1))) + time
    except (ValueError, OverflowError):
        return None
