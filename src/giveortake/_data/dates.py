"""All that recognises a date: as people type it, as a frame keeps it in text, or as a number."""

from __future__ import annotations

import datetime as dt
import re

import numpy as np
import polars as pl

from giveortake._core.messages import log
from giveortake._core.types import Array

DAY_SECONDS = 86_400
ORDERS = {"dmy": "day", "mdy": "month", "ymd": "year"}
"""With what each puts first."""
# Steps are even if none is more than so many usual ones, as over a long weekend.
_EVEN_LEAP, _LEAST_STEPS = 4, 4
# Text that can only be a date, in one reading: ISO dates, quarters, and 2021M03 or 2020-W01.
_PLAIN_DATE = (
    r"^(\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?|\d{4}([- ]?Q[1-4]|M\d\d|-?W\d\d)|Q[1-4][- /]\d{4})$"
)
# How pandas writes a period of a year, a month or a week.
_PERIOD = r"^(\d{4})(-\d\d)?$|^(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$"
_WEEK = re.compile(r"(\d{4})-?W(\d\d)(?:-?([1-7]))?", re.IGNORECASE | re.ASCII)
_SHORT_YEAR = (
    r"^\d\d?[-/. ]*(?:\d\d?|[A-Za-z]+)[-/., ]*?[-/., ]\d\d(?:[ T,]+\d\d?:.*)?$|^[A-Za-z]{3}-\d\d$"
)
# Years of two digits end before this one, unless a column runs through it.
_LAST_SHORT_YEAR = 2049
_NUMPY_DATE = re.compile(r"[1-9]\d{3}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d)?)?", re.ASCII)
# Text is a column of dates if this share of it is written as dates: the rest are mistakes.
_DATE_SHARE = 0.9
# So many cells are looked at one by one before polars has set out.
_FEW_CELLS = 64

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


def first_short_year(text: pl.Series, dates: pl.Series) -> int | None:
    """The start of the hundred years in which those of two digits lie closest together."""
    years = np.unique(dates.filter(text.str.contains(_SHORT_YEAR)).drop_nulls().dt.year() % 100)
    if not len(years):
        return None
    gaps = np.diff(years, append=years[0] + 100)
    last = _LAST_SHORT_YEAR - (_LAST_SHORT_YEAR - int(years[np.argmax(gaps)])) % 100
    return last - 99 + int(gaps.max()) // 2


def from_year(text: pl.Series, dates: pl.Series, first: int) -> pl.Series:
    """With years of two digits in the hundred from `first`."""
    years = dates.dt.year()
    moves = (first + (years - first) % 100 - years) * text.str.contains(_SHORT_YEAR).cast(pl.Int32)
    return dates.dt.offset_by(moves.cast(pl.String) + "y")


def periods_as_dates(text: pl.Series) -> pl.Series:
    """With the first day in place of each of pandas' periods."""
    starts = text.str.replace(_PERIOD, "$1$2$3")
    return starts.str.replace(r"^(\d{4})$", "$1-01").str.replace(r"^(\d{4}-\d\d)$", "$1-01")


def possible_orders(text: pl.Series) -> dict[str, list[dt.datetime]]:
    """The orders of day, month and year that a whole column leaves open, each with its reading.

    None is given where the order makes no difference.
    """
    text = text.alias("")
    spellings = text.filter(text.str.contains(r"^\d\d?[-/.]\d")).unique(maintain_order=True)
    readings = {order: [d for s in spellings if (d := _read(s, order))] for order in ORDERS}
    most = max(map(len, readings.values()))
    left = {order: dates for order, dates in readings.items() if len(dates) == most}
    if not most:
        return {}
    # The year comes last by custom, unless having it first puts the dates far closer together.
    spans = {order: max(dates) - min(dates) for order, dates in left.items()}
    if any(2 * spans.get("ymd", span) >= span for order, span in spans.items() if order != "ymd"):
        left.pop("ymd", None)
    if left.keys() == {"dmy", "mdy"} and left["dmy"] == left["mdy"]:
        return {}
    if "dmy" in left and ("." in spellings[0][:3] or left["dmy"] == left.get("mdy")):
        left.pop("mdy", None)  # dates with dots put the day first wherever they are used
    leaps = {order: _largest_leap(dates) for order, dates in left.items()}
    best, *others = sorted(left, key=leaps.__getitem__)
    if leaps[best] <= _EVEN_LEAP and all(leaps[order] > 3 * leaps[best] + 1 for order in others):
        return {best: left[best]}
    return left


def _largest_leap(dates: list[dt.datetime]) -> float:
    """The largest step over the usual one. Steps of months must keep to one day of the month."""
    steps = np.diff(np.unique(np.array(dates, "datetime64[s]"))).astype(float) / DAY_SECONDS
    if len(steps) < _LEAST_STEPS or (np.median(steps) > 27 and len({d.day for d in dates}) > 1):
        return np.inf
    return float(steps.max() / np.median(steps))


def plain_days(text: pl.Series, name: str) -> Array:
    """Dates that were left as text, as a frame read from CSV has them. Others become gaps."""
    shaped = text.zip_with(text.str.contains(_PLAIN_DATE).fill_null(False), text.clear(len(text)))
    dates = to_dates(shaped, None)
    lost = (dates.is_null() & text.is_not_null()).arg_true()
    if len(lost):
        log.warning(
            "Column %r has %d cell(s) that are no date, such as %r. They count as gaps.",
            name,
            len(lost),
            text[lost[0]],
        )
    return as_days(dates)


def few_days(levels: list[str | None]) -> Array | None:
    """The days of a few sound ISO dates, without polars' millisecond of setting out."""
    spellings = [level for level in levels if level is not None]
    if len(spellings) > _FEW_CELLS or not all(map(_NUMPY_DATE.fullmatch, spellings)):
        return None
    try:
        moments = np.array(levels, "datetime64[us]")
    except ValueError:  # such as 30 February, which `plain_days` will name
        return None
    days = moments.astype(np.int64) / (DAY_SECONDS * 1e6)
    return np.where(np.isnat(moments), np.nan, days)


def as_days(dates: pl.Series) -> Array:
    return dates.dt.epoch("us").to_numpy() / (DAY_SECONDS * 1e6)


def mostly_dates(text: pl.Series) -> bool:
    present = text.drop_nulls()
    if not present.head(_FEW_CELLS).str.contains(_PLAIN_DATE).any():
        return False
    return present.str.contains(_PLAIN_DATE).sum() >= _DATE_SHARE * len(present)


def is_plain(text: pl.Series) -> pl.Series:
    """Which cells can only be a date, in one reading."""
    return text.str.contains(_PLAIN_DATE)


def date_digits(numbers: Array) -> int:
    """6 or 8 if these are dates in so many digits, and 0 if they may be a plain count."""
    if np.any(numbers % 1):
        return 0
    for digits in (6, 8):
        years, months, days = _parts(numbers, digits)
        valid = (years >= 1600) & (years < 2200) & (months >= 1) & (months <= 12)
        valid &= (days >= 1) & (days <= 31)
        # Only the leap into a new year or month tells the two apart.
        if valid.all() and np.ptp(numbers // 100) > 0:
            return digits
    return 0


def days_of(numbers: Array, digits: int) -> Array:
    """Since 1970, as the cells of a date are."""
    years, months, days = _parts(numbers, digits)
    since = np.nan_to_num(12 * (years - 1970) + months - 1).clip(-1e6, 1e6).astype(int)
    return since.astype("datetime64[M]").astype("datetime64[D]").astype(int) + days - 1


def _parts(numbers: Array, digits: int) -> tuple[Array, Array, Array]:
    dates = numbers if digits == 8 else 100 * numbers + 1
    return dates // 10_000, dates // 100 % 100, dates % 100


def _read(text: str, order: str | None) -> dt.datetime | None:
    try:
        if re.match(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d[^apAP]*)?$", text):
            moment = dt.datetime.fromisoformat(text)
            return moment.astimezone(dt.UTC).replace(tzinfo=None) if moment.tzinfo else moment
        if week := _WEEK.fullmatch(text):
            return dt.datetime.fromisocalendar(int(week[1]), int(week[2]), int(week[3] or 1))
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
        if order == "ymd" and text[0].isdigit() and "day" in parts and len(parts["year"]) == 2:
            parts["year"], parts["day"] = parts["day"], parts["year"]
            if len(parts["year"]) < 2:
                return None
        elif order == "ymd" and "first" in parts:
            return None
        if "quarter" in parts:
            parts["month"] = str(3 * int(parts["quarter"]) - 2)
        year = int(parts["year"])
        year += 0 if len(parts["year"]) == 4 else 2000 if year < 69 else 1900  # as POSIX does
        month = _MONTHS.get(parts["month"].lower()) or int(parts["month"])
        return dt.datetime(year, month, int(parts.get("day", 1))) + time
    except (ValueError, OverflowError):
        return None
