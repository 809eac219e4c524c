"""From cells of text to typed columns. What is decided for a column holds for later chunks."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from giveortake._core.messages import fold
from giveortake._core.types import Array
from giveortake._data import dates
from giveortake._data.calendars import OFFSET, as_datetimes, from_wall, zone_of
from giveortake._tables import censoring, numbers, units
from giveortake._tables.options import ReadOptions
from giveortake._tables.parquet import plain

_TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)
_TRUTH = {"true": True, "false": False, "1": True, "0": False}
_INVISIBLE = " \u200b\u200e\u200f\u202a\u202c\u202d\ufeff"
"""Marks without width, which come along with cells that are pasted from a web page."""
_SERIAL = r"^[345]\d{4}([.,]\d+)?$"
"""How a spreadsheet counts the days from 1982 to 2064."""
_SPELLINGS = 40_000
"""A column with more is one of identifiers, whose spellings are not worth comparing."""
_FEW_LABELS = 12
"""Up to this many values such as 500 mg and 1 g are categories; more are numbers to mend."""
_SAMPLE = 200
"""Cells enough to tell whether a column is worth a slower look."""


@dataclass(frozen=True)
class Cells:
    """One column of a chunk of a file whose `form` is "text", "excel" or "parquet"."""

    name: str
    chunk: pl.DataFrame
    rows: Array | range
    form: str

    @property
    def stored(self) -> pl.Series:
        """Without its name, which polars would take for a pattern if it were like ^a$."""
        return self.chunk[self.name].alias("")

    def place(self, at: int) -> str:
        return f"Row {self.rows[at]}, column {self.name!r}"


@dataclass
class CellReader:
    options: ReadOptions
    notes: list[str]
    kinds: dict[str, str] = field(default_factory=dict)
    """"number", "date", "boolean" or "text", for each column that has shown or been given one.
    "censored" is a number whose cells such as <0.05 are read as their limits."""
    detection_limits: dict[str, float] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    """What every cell of a column carries: a unit, a key of `units.CLOCKS`, or "" for nothing."""
    fitted_units: dict[str, str] = field(default_factory=dict)
    """The units that a model's columns had. Cells may carry none, but not another."""
    substituted: set[str] = field(default_factory=set)
    """The columns in which a value stands in for a cell that gave only a limit."""
    zones: dict[str, str] = field(default_factory=dict)
    """Of each column of dates, or "" for none."""
    orders: dict[str, str] = field(default_factory=dict)
    """Of each column of dates that has shown or been given one."""
    centuries: dict[str, int] = field(default_factory=dict)
    """The first of the hundred years in which a column's years of two digits lie."""
    fitted_centuries: dict[str, int] = field(default_factory=dict)
    fitted_year_first: set[str] = field(default_factory=set)
    """Columns that a model met as 23.06.10, year first. A few new rows could not show that."""
    _marks: dict[str, str] = field(default_factory=dict)
    _spellings: dict[str, dict[str, str]] = field(default_factory=dict)

    def read(self, cells: Cells) -> pl.Series:
        column = plain(cells.stored)
        if column.dtype in _TEXT_TYPES:
            column = self._typed(self._stripped(column), cells)
        elif self.kinds.get(cells.name) == "text":
            column = _as_text(column)
        return column.alias(cells.name)

    def sides(self, cells: Cells) -> Array:
        if cells.stored.dtype not in _TEXT_TYPES:
            return np.zeros(len(cells.rows), np.int8)
        return censoring.sides(self._stripped(cells.stored))

    def _stripped(self, column: pl.Series) -> pl.Series:
        text = column.cast(pl.String).str.strip_chars().str.strip_chars(_INVISIBLE)
        return text.set(text.is_in(["", *self.options.missing]), None)

    def _typed(self, text: pl.Series, cells: Cells) -> pl.Series:
        name = cells.name
        if cells.form == "excel" and len(blank := (text == numbers.NO_RESULT).arg_true()):
            raise ValueError(
                f"{cells.place(blank[0])} is a formula with no stored value. Open the workbook in "
                "a spreadsheet and save it, which computes its formulas."
            )
        if self.kinds.get(name) == "text":
            return self._levels(text, name)
        is_gap = numbers.is_gap(text, self.kinds.get(name) is not None)
        present = text.set(is_gap, None)
        if cells.form == "parquet" and name not in self.kinds:
            return self._stored_text(text, present, cells)
        if not present.count():
            return pl.Series([None] * len(text), dtype=pl.Float64)
        if name not in self.kinds:
            self.kinds[name] = self._kind(present.drop_nulls(), name)
        kind = self.kinds[name]
        if kind == "text":
            return self._levels(text, name)
        if kind == "date":
            values = self._dates(present, name)
        elif kind == "boolean":
            values = present.str.to_lowercase().replace_strict(_TRUTH, default=None)
        else:
            if self.options.starred == "drop" and (starred := numbers.is_starred(present)).any():
                self._note(f"starred values in {name!r} as missing")
                present = present.set(starred, None)
            values = self._numbers(present, cells)
            kind = f"number in {self.units[name]}" if self.units.get(name) else "number"
        if self.kinds[name] == "censored" and not present.str.contains(r"\d").any():
            _check_target(values, present, cells)
        _check(values, present, cells, kind)
        if spelt := sorted(text.filter(is_gap).drop_nulls().unique()):
            for one in spelt:
                self._note(f"{one!r} as missing")
        return values

    def _stored_text(self, text: pl.Series, present: pl.Series, cells: Cells) -> pl.Series:
        """Text in a typed file stays text. Models read ISO dates, so those must be sound."""
        if 2 * dates.is_plain(present).sum() > present.count():
            _check(dates.to_dates(present, None), present, cells, "date")
            return present
        if present.count():
            self.kinds[cells.name] = "text"
        return self._levels(text, cells.name)

    def _kind(self, present: pl.Series, name: str) -> str:
        if numbers.has_leading_zeros(present):
            self._note(f"{name!r} as text, for its leading zeros")
            return "text"
        is_plain = numbers.is_number(numbers.unmarked(present))
        if re.search(r"(?i)\b(date|datum)", name) and present.str.contains(_SERIAL).all():
            self._note(f"{name!r} as numbers, though they may be a sheet's dates (format them so)")
        if 2 * is_plain.sum() >= len(present):
            return "number"
        some = present.gather_every(len(present) // _SAMPLE + 1)
        if any(2 * dates.to_dates(some, order).count() > len(some) for order in dates.ORDERS):
            self._note(f"{name!r} as dates")
            if re.fullmatch(r"[A-Za-z]{3}-\d\d", some[0]):
                self._note(f"{some[0]!r} as a month and a year")
            return "date"
        is_many = present.n_unique() > _FEW_LABELS
        if units.are_labels(present) and not is_many:
            return "text"
        is_limit = censoring.is_bound(present) | censoring.is_non_detect(present)
        measured = present.filter(~is_limit)
        if units.clock_form(measured):
            return "number"
        unit = units.commonest(measured.head(_SAMPLE))
        if unit and not units.without_unit(measured, unit).has_nulls():
            return "number"
        is_dressed = is_plain | is_limit | present.str.contains(units.DRESSED)
        is_unique = present.n_unique() == len(present) and present.str.contains(r"\d\.\d").any()
        if (is_plain.any() or is_many or is_unique) and is_dressed.sum() > 0.8 * len(present):
            return "number"
        return "boolean" if present.str.to_lowercase().is_in(["true", "false"]).all() else "text"

    def _numbers(self, present: pl.Series, cells: Cells) -> pl.Series:
        name = cells.name
        if present.cast(pl.Float64, strict=False).count() == present.count():
            return self._measured(present, cells)
        present = self._unmarked(numbers.narrowed(present), cells)
        side = censoring.sides(present)
        values = self._measured(censoring.bare(present), cells)
        if len(unlimited := censoring.is_non_detect(present).arg_true()):
            if name not in self.detection_limits:
                raise ValueError(
                    f"{cells.place(unlimited[0])}: {present[unlimited[0]]!r} is a non-detect "
                    f'with no limit. Give --detection-limit "{name}=NUMBER".'
                )
            values = values.scatter(unlimited, self.detection_limits[name])
        if self.kinds[name] == "censored" or not side.any():
            return values
        self.substituted.add(name)
        if (side < 0).any():
            self._note(f"non-detects in {name!r} as half their limit")
        if (side > 0).any():
            self._note(f"cells above a limit in {name!r} as that limit")
        return censoring.substitutes(values, side)

    def _unmarked(self, present: pl.Series, cells: Cells) -> pl.Series:
        """Without the marks of footnotes. A star may also mean that a value must not be used."""
        if len(starred := numbers.is_starred(present).arg_true()) and not self.options.starred:
            raise ValueError(
                f"{cells.place(starred[0])}: the star of {present[starred[0]]!r} may mean excluded "
                "or estimated. Give --starred drop to read such cells as gaps, or --starred keep."
            )
        bare = numbers.unmarked(present)
        if len(marked := present.filter(bare != present)):
            self._note(f"{marked[0]!r} and the like in {cells.name!r} without their marks")
        return bare

    def _measured(self, text: pl.Series, cells: Cells) -> pl.Series:
        """Numbers, once their unit and their marks are known."""
        name = cells.name
        if name not in self.units and text.count():
            is_plain = 2 * numbers.is_number(text).sum() >= text.count()
            found = None if is_plain else units.clock_form(text) or units.commonest(text)
            self.units[name] = found or ""
        unit = self.units.get(name)
        fitted = self.fitted_units.get(name)
        if unit and fitted and fold(units.name_of(unit)) != fold(fitted):
            raise ValueError(
                f"Column {name!r} is in {units.name_of(unit)}, but the model was fitted to it in "
                f"{fitted}. Convert the column."
            )
        if unit in units.CLOCKS:
            self._note(f"{name!r} ({unit}) in seconds")
            return units.to_seconds(text, unit)
        if unit:
            self._note(f"{name!r} in {unit}")
            text = units.without_unit(text, unit)
        mark = self._mark(text, cells)
        values = numbers.to_numbers(text, mark)
        if cells.form == "excel" and mark == ",":  # a mark is for typed text, not a sheet's numbers
            own = cells.stored.cast(pl.Float64, strict=False)
            return own.zip_with((own.is_finite() & text.is_not_null()).fill_null(False), values)
        return values

    def _mark(self, present: pl.Series, cells: Cells) -> str:
        name = cells.name
        if known := self.options.decimal or self._marks.get(name):
            return known
        points, commas, either = numbers.mark_counts(present)
        if not (points or commas or len(either)):
            return "."
        if cells.form == "excel":  # the sheet's own numbers come with points
            own = cells.stored.filter(cells.stored.is_in(either.implode()))
            points += own.cast(pl.Float64, strict=False).count()
        if numbers.is_outnumbered(present, either):
            points = commas = 0
        elif not (points or commas):
            # Only cells like 1,234. The other columns may show the custom.
            points, commas = (0, 0) if cells.form == "parquet" else _custom(cells.chunk)
            if cells.form == "excel":
                points = 0
            if not (commas or either.str.contains(",").any() or numbers.looks_grouped(present)):
                points = 1
            if points and commas:
                points = commas = 0
        if not (points or commas):
            raise ValueError(
                f"Column {name!r} is ambiguous: {either[0]!r} may hold a decimal "
                "mark or a thousands mark. Give --decimal . or --decimal ,"
            )
        mark = self._marks[name] = "," if commas > points else "."
        if mark == ",":
            self._note("decimal commas")
        if present.str.contains("." if mark == "," else ",", literal=True).any():
            self._note(f"thousands marks in {name!r}")
        return mark

    def _dates(self, present: pl.Series, name: str) -> pl.Series:
        values = dates.to_dates(present, self._order(present, name))
        first = self.centuries.get(name) or dates.first_short_year(present, values)
        if first := first and (self.options.first_year or self.fitted_centuries.get(name, first)):
            values = dates.from_year(present, values, first)
            if name not in self.centuries:
                years = values.dt.year()
                span = " to ".join(dict.fromkeys(map(str, (years.min(), years.max()))))
                self._note(f"the years in {name!r} as {span}")
            self.centuries[name] = first
        if name not in self.zones:
            self.zones[name] = zone_of(present.drop_nulls())
        if not (zone := self.zones[name]):
            return values
        # A time without an offset, among others that have one, is on the same wall clock.
        local = pl.Series(as_datetimes(from_wall(dates.as_days(values), zone))).cast(values.dtype)
        values = values.zip_with(present.str.contains(OFFSET).fill_null(True), local)
        return values.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)

    def _order(self, present: pl.Series, name: str) -> str | None:
        if known := self.options.date_order or self.orders.get(name):
            return self.orders.setdefault(name, known)
        possible = dates.possible_orders(present)
        if (
            name in self.fitted_year_first
            and not dates.to_dates(present.drop_nulls(), "ymd").has_nulls()
        ):
            possible = {"ymd": []}
        if len(possible) > 1:
            readings = zip(
                present.drop_nulls().unique(maintain_order=True), *possible.values(), strict=False
            )
            either = next((cell for cell, *each in readings if len(set(each)) > 1), "")
            firsts = " or ".join(f"the {dates.ORDERS[order]}" for order in possible)
            flags = " or ".join(f"--date-order {order}" for order in possible)
            raise ValueError(
                f"Column {name!r} is ambiguous: the date {either!r} may have {firsts} first. "
                f"Give {flags}."
            )
        for order in possible:
            self.orders[name] = order
            self._note(f"{dates.ORDERS[order]} first in {name!r}")
        return self.orders.get(name)

    def _levels(self, text: pl.Series, name: str) -> pl.Series:
        """Spellings that `fold` makes equal become the commonest one."""
        known = self._spellings.setdefault(name, {})
        if self.options.keep_case or len(known) + text.n_unique() > _SPELLINGS:
            return text
        counts = text.drop_nulls().alias("level").value_counts()
        ordered = counts.sort("count", "level", descending=[True, False])["level"]
        changes = {old: new for old in ordered if (new := known.setdefault(fold(old), old)) != old}
        if not changes:
            return text
        old, new = next(iter(changes.items()))
        self._note(f"{old!r} as {new!r}" + (" and the like" if len(changes) > 1 else ""))
        return text.replace(changes)

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)


def _as_text(column: pl.Series) -> pl.Series:
    """A typed column as categories, spelt as a text file would have them: 3, and not 3.0."""
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if column.dtype.is_integer() or column.dtype in (pl.Boolean, pl.Date, pl.Null):
        return column.cast(pl.String)
    return column


def _custom(chunk: pl.DataFrame) -> tuple[int, int]:
    """How many cells of all columns need a decimal point, and how many a comma."""
    counts = [numbers.mark_counts(numbers.narrowed(c.alias("").str.strip_chars())) for c in chunk]
    return sum(own[0] for own in counts), sum(own[1] for own in counts)


def _check_target(values: pl.Series, present: pl.Series, cells: Cells) -> None:
    if not values.count() and present.count() > 1:
        raise ValueError(
            f"The target {cells.name!r} must hold numbers, but holds words such as "
            f"{present.drop_nulls()[0][:80]!r}. There is no classification."
        )


def _check(values: pl.Series, present: pl.Series, cells: Cells, kind: str) -> None:
    """Refuse the first cell that is there and could not be read."""
    bad = (values.is_null() & present.is_not_null()).arg_true()
    if len(bad):
        others = f" (and {len(bad) - 1:,} more like it)" if len(bad) > 1 else ""
        limit = " (one out of range is written as >4 or <0.05)" * (kind == "number")
        good = values.is_not_null().arg_true()
        advice = ["--missing if it marks a gap", "--text if the column holds categories"]
        if not len(good) or bad[0] < good[0]:
            advice.append("--units-row or --header-row if the data start under it")
        elif bad[0] > good[-1] and cells.form != "parquet":
            advice.append(f"--last-row {cells.rows[bad[0]] - 1} if the table ends above it")
        raise ValueError(
            f"{cells.place(bad[0])}: {present[bad[0]][:80]!r} is not a {kind}{others}. Mend the "
            f"cell{limit}, or give {', or '.join(advice)}."
        )
