"""Numbers that carry their unit in the cell: 35.7 kg, 12%, $5 and 0:10:00."""

from __future__ import annotations

import polars as pl

CLOCKS = {
    "h:mm:ss": r"^(?<sign>-)?(?:(?<d>\d+) days?,? )?(?<h>\d+):(?<m>[0-5]\d):"
    r"(?<s>[0-5]\d(?:[.,]\d+)?)",
    "m:ss.s": r"^(?<sign>-)?(?<m>\d+):(?<s>[0-5]\d[.,]\d+)",
    "h:mm": r"^(?<sign>-)?(?<h>\d+):(?<m>[0-5]\d)",
}
_HALF_DAY = r"(?:\s?(?<half>[AaPp])\.?[Mm]\.?)?$"
_SECONDS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}

_CURRENCY = r"[A-Z]{0,2}\$|[€£¥₹₩₽]|USD|EUR|GBP|CHF|JPY|kr\.?"
_NUMBER = r"[+\-−]?(?:\d[\d.,'’ \u00a0\u202f]*)?[.,]?\d(?:[eE][+\-]?\d+)?"
_UNIT = r"[%‰$€£¥₹₩₽℃℉]|[\p{L}°][\p{L}°²³/·]{0,11}(?:\^?-?[123])?"
_WITH_UNIT = (
    rf"^(?<sign>[+\-−])?(?<before>{_CURRENCY})?\s*(?<number>{_NUMBER})\s*(?<after>{_UNIT})?$"
)

DRESSED = (
    r"^[<>≤≥~(']?\s*[$€£¥]?\s*[+\-]?[\d.,]*\d\s*"
    r"([%$€£)\-*']|[\p{L}°µ][\p{L}/°²³]{0,7}|(±|\+/?-)\s*[\d.,]*\d%?)?$"
)
"""A number with any unit, bound, currency, error, apostrophe or accountant's sign."""


def name_of(unit: str) -> str:
    return "s" if unit in CLOCKS else unit


def split(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each cell's number, still as text, and its unit. Both are null for any other cell."""
    parts = text.str.extract_groups(_WITH_UNIT).struct.unnest()
    units = parts["before"].fill_null("") + parts["after"].fill_null("")
    return parts["sign"].fill_null("") + parts["number"], units.replace("", None)


def commonest(text: pl.Series) -> str | None:
    """The unit that the most cells have."""
    units = split(text)[1].drop_nulls()
    return units.mode().sort()[0] if len(units) else None


def without_unit(text: pl.Series, unit: str) -> pl.Series:
    """The numbers of the cells that have this unit, and null for others. Zero needs no unit."""
    numbers, units = split(text)
    is_zero = units.is_null() & numbers.str.contains(r"^[0.,]+$")
    return numbers.set(~((units == unit) | is_zero).fill_null(False), None)


def are_labels(text: pl.Series) -> bool:
    """Whether cells are like 2A or 4th, or are dilutions like 1:20."""
    return bool(text.str.contains(r"^(\d+([A-Z]|th)|1:[1-9]\d*)$").all())


def clock_form(text: pl.Series) -> str | None:
    """The key of `CLOCKS` that most cells have."""
    for form, pattern in CLOCKS.items():
        if 2 * text.str.contains(pattern + _HALF_DAY).sum() > text.count():
            return form
    return None


def to_seconds(text: pl.Series, form: str) -> pl.Series:
    """Elapsed times or times of day, with null for each cell that has another form."""
    parts = text.str.extract_groups(CLOCKS[form] + _HALF_DAY).struct.unnest()
    seconds = parts["m"].cast(pl.Float64) * 0
    for name in (name for name in _SECONDS if name in parts.columns):
        count = parts[name].str.replace(",", ".").cast(pl.Float64).fill_null(0)
        seconds += count * _SECONDS[name]
    half = parts["half"].str.to_lowercase().replace_strict({"a": 0.0, "p": 43_200.0}, default=None)
    seconds = (seconds % 43_200 + half).fill_null(seconds)
    return (-seconds).zip_with(parts["sign"].is_not_null(), seconds)
