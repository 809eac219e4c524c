"""From cells of text to typed columns. What is decided for a column holds for later chunks."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from giveortake._core.messages import fold, quoted
from giveortake._core.types import Array
from giveortake._data import dates
from giveortake._tables import censoring, numbers
from giveortake._tables.options import ReadOptions

_SPELLINGS = 20_000


@dataclass
class CellReader:
    options: ReadOptions
    notes: list[str]
    kinds: dict[str, str] = field(default_factory=dict)
    """"number", "date", "boolean" or "text", for each column that has shown or been given one.
    "censored" is a number whose cells such as <0.05 are read as their limits."""
    detection_limits: dict[str, float] = field(default_factory=dict)
    _marks: dict[str, str] = field(default_factory=dict)
    _orders: dict[str, str] = field(default_factory=dict)
    _spellings: dict[str, dict[str, str]] = field(default_factory=dict)

    def read(self, raw: pl.DataFrame, name: str, rows: Array | range, form: str) -> pl.Series:
        """One column of a chunk of a file whose `form` is "text", "excel" or "parquet"."""
        column = raw[name]
        if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
            if self.kinds.get(name) == "text" and column.dtype.is_integer():
                return column.cast(pl.String)
            return column
        text = self._stripped(column)
        if form == "parquet":
            self.kinds.setdefault(name, "text")
        if self.kinds.get(name) == "text":
            return self._levels(text)
        is_gap = text.str.to_lowercase().is_in(list(numbers.GAPS))
        present = text.set(is_gap, None)
        if present.null_count() == len(present):
            return pl.Series(name, [None] * len(text), pl.Float64)
        kind = self.kinds.get(name) or self.kinds.setdefault(name, self._kind(present.drop_nulls()))
        if kind == "text":
            return self._levels(text)
        if kind in ("number", "censored"):
            values, kind = self._numbers(present, raw, rows, form), "number"
        elif kind == "date":
            values = dates.to_dates(present, self._order(present))
        else:
            truth = {"true": True, "false": False, "1": True, "0": False}
            values = present.str.to_lowercase().replace_strict(truth, default=None)
        bad = (values.is_null() & present.is_not_null()).arg_true()
        if len(bad):
            raise ValueError(_bad_cell(name, kind, present[bad[0]], rows[bad[0]], len(bad)))
        if spelt := sorted(text.filter(is_gap).drop_nulls().unique()):
            self._note(f"{quoted(spelt)} as missing")
        return values

    def sides(self, column: pl.Series) -> Array:
        if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
            return np.zeros(len(column), np.int8)
        return censoring.sides(self._stripped(column))

    def _stripped(self, column: pl.Series) -> pl.Series:
        text = column.cast(pl.String).str.strip_chars()
        return text.set(text.is_in(["", *self.options.missing]), None)

    def _numbers(
        self, present: pl.Series, raw: pl.DataFrame, rows: Array | range, form: str
    ) -> pl.Series:
        name, side = present.name, censoring.sides(present)
        if not side.any():
            return numbers.to_numbers(present, self._mark(present, raw, form))
        bare = censoring.bare(present)
        values = numbers.to_numbers(bare, self._mark(bare, raw, form))
        if len(unlimited := censoring.is_non_detect(present).arg_true()):
            if name not in self.detection_limits:
                raise ValueError(
                    f"Row {rows[unlimited[0]]}, column {name!r}: {present[unlimited[0]]!r} is a "
                    f"non-detect with no limit. Give --detection-limit '{name}=NUMBER'."
                )
            values = values.scatter(unlimited, self.detection_limits[name])
        if self.kinds[name] == "censored":
            return values
        if (side < 0).any():
            self._note(f"non-detects in {name!r} as half their limit")
        if (side > 0).any():
            self._note(f"cells above a limit in {name!r} as that limit")
        return censoring.stand_ins(values, side)

    def _kind(self, present: pl.Series) -> str:
        if numbers.has_leading_zeros(present):
            self._note(f"{present.name!r} as text, for its leading zeros")
            return "text"
        plain = numbers.is_number(present)
        if 2 * plain.sum() >= len(present):
            return "number"
        some = present.gather_every(len(present) // 200 + 1)
        for order in ("dmy", "mdy"):
            if 2 * dates.to_dates(some, order).count() > len(some):
                self._note(f"{present.name!r} as dates")
                return "date"
        dressed = plain | present.str.contains(numbers.DRESSED)
        dressed |= censoring.is_bound(present) | censoring.is_non_detect(present)
        # Doses such as "10mg" in a few sizes are categories. Among real numbers, or in many
        # sizes, they are numbers that need mending.
        if (plain.any() or present.n_unique() > 12) and dressed.sum() > 0.8 * len(present):
            return "number"
        return "boolean" if present.str.to_lowercase().is_in(["true", "false"]).all() else "text"

    def _mark(self, present: pl.Series, raw: pl.DataFrame, form: str) -> str:
        if known := self.options.decimal or self._marks.get(present.name):
            return known
        points, commas, either = numbers.mark_votes(present)
        if not (points or commas or len(either)):
            return "."
        if form == "excel":  # the sheet's own numbers come with points
            points += int(either.str.contains(".", literal=True).sum())
        if numbers.is_outvoted(present, either):
            points = commas = 0
        elif not (points or commas):
            # Only cells like 1,234. In a text file, the other columns may show the custom.
            others = [numbers.mark_votes(c.str.strip_chars()) for c in raw if form == "text"]
            points, commas = sum(v[0] for v in others), sum(v[1] for v in others)
            if not (commas or either.str.contains(",").any() or numbers.looks_grouped(present)):
                points = 1
            if points and commas:
                points = commas = 0
        if not (points or commas):
            raise ValueError(
                f"Column {present.name!r} is ambiguous: {either[0]!r} may hold a decimal "
                "mark or a thousands mark. Give --decimal . or --decimal ,"
            )
        mark = self._marks[present.name] = "," if commas > points else "."
        if mark == ",":
            self._note("decimal commas")
        if present.str.contains("." if mark == "," else ",", literal=True).any():
            self._note(f"thousands marks in {present.name!r}")
        return mark

    def _order(self, present: pl.Series) -> str | None:
        if known := self.options.date_order or self._orders.get(present.name):
            return known
        day_first, month_first, either = dates.order_votes(present)
        if day_first or month_first:
            self._orders[present.name] = "dmy" if day_first >= month_first else "mdy"
            self._note(
                f"{'day' if day_first >= month_first else 'month'} first in {present.name!r}"
            )
        elif either:
            raise ValueError(
                f"Column {present.name!r} is ambiguous: the date {either!r} may have the day or "
                "the month first. Give --date-order dmy or --date-order mdy."
            )
        return self._orders.get(present.name)

    def _levels(self, text: pl.Series) -> pl.Series:
        """Spellings that `fold` makes equal become the commonest one."""
        known = self._spellings.setdefault(text.name, {})
        if self.options.keep_case or len(known) + text.n_unique() > 2 * _SPELLINGS:
            return text
        counts = text.drop_nulls().alias("level").value_counts()
        ordered = counts.sort("count", "level", descending=[True, False])["level"]
        changes = {old: new for old in ordered if (new := known.setdefault(fold(old), old)) != old}
        if not changes:
            return text
        old, new = next(iter(changes.items()))
        self._note(f"{old!r} as {new!r}" + " and the like" * (len(changes) > 1))
        return text.replace(changes)

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)


def _bad_cell(name: str, kind: str, cell: str, row: int, count: int) -> str:
    others = f" (and {count - 1:,} more like it)" if count > 1 else ""
    return (
        f"Row {row}, column {name!r}: {cell!r} is not a {kind}{others}. Mend the cell, or give "
        "--missing if it marks a gap, --text if the column holds categories, or --units-row or "
        "--header-row if the row is not data."
    )
