"""What is known of each input column, and the features that it gives.

The statistics merge across chunks. A column first becomes one float per row (its value, or the
position of its level; NaN where unknown) and then its features.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from giveortake._core import limits
from giveortake._core.messages import fold
from giveortake._core.types import Array
from giveortake._data.table import Labels, as_labels

STAND_INS = (np.arange(8) + 0.5) / 8
"""The quantiles of a column that are tried in place of a value that the model cannot read."""

_CYCLES = {"year": 365.2425, "week": 7.0, "day": 1.0}
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|idx|row|rowid|key)$|^unnamed: 0$|^$)|[a-z]I[dD]$")
_MANY_LEVELS = 24
_FREQUENT_SHARE = 0.02
_PRIOR_ROWS = 5.0


class Feature(NamedTuple):
    column: str
    suffix: str
    used: bool = True
    reference: bool = False
    """The commonest level, which a model with an intercept leaves out."""

    @property
    def name(self) -> str:
        return self.column + self.suffix


@dataclass(frozen=True)
class NumberColumn:
    """Numbers, booleans or dates. A gap takes the mean, and a flag says so."""

    name: str
    kind: str
    count: float
    gaps: float
    mean: float
    low: float
    high: float
    stand_ins: list[float]
    identifier: bool = False
    hourly: bool = False

    def merged(self, other: NumberColumn) -> NumberColumn:
        if not (self.count and other.count):
            return replace(self if self.count else other, gaps=self.gaps + other.gaps)
        count = self.count + other.count
        return replace(
            self if self.count >= other.count else other,
            count=count,
            gaps=self.gaps + other.gaps,
            mean=self.mean + (other.mean - self.mean) * other.count / count,
            low=min(self.low, other.low),
            high=max(self.high, other.high),
            identifier=self.identifier and other.identifier,
            hourly=self.hourly or other.hourly,
        )

    def with_details(self, values: Array) -> NumberColumn:
        """Add what only the whole column shows, and only some columns need."""
        if self.kind == "date":
            return replace(self, hourly=bool(np.any(values % 1 > 0)))
        if self.kind == "number" and _ID_NAME.search(self.name):
            counter = np.all(values % 1 == 0) and len(np.unique(values)) == len(values)
            return replace(self, identifier=bool(counter))
        return self

    @property
    def ignored(self) -> bool:
        return self.identifier or not self.count

    @property
    def continuous(self) -> bool:
        return self.kind != "boolean"

    def features(self) -> list[Feature]:
        """The value, then the cycles of a date, then the flag for gaps."""
        features = [Feature(self.name, "", not self.ignored)]
        if self.kind == "date":
            span = self.high - self.low
            shown = {
                "year": span > 540,
                "week": span > 21 and self.count > max(span / 4, 50),
                "day": span > 2 and self.hourly,
            }
            features += [
                Feature(self.name, f" ({cycle} {wave})", shown[cycle])
                for cycle in _CYCLES
                for wave in ("sine", "cosine")
            ]
        return features + [Feature(self.name, " is missing", not self.ignored)] * (self.gaps > 0)

    def values(self, kind: str, data: Array | Labels) -> Array:
        if isinstance(data, Labels):
            text = data.series().str.strip_chars()
            if self.kind == "date":
                parsed = pl.Series(np.full(len(text), None), dtype=pl.Float64)
            else:
                parsed = text.cast(pl.Float64, strict=False)
            row = (parsed.is_null() & text.is_not_null()).arg_max()
            if row is not None and parsed[row] is None and text[row] is not None:
                raise ValueError(
                    f"Column {self.name!r} held {self.kind}s at fit, but row {row} has "
                    f"{text[row]!r}."
                )
            return parsed.to_numpy()
        if kind != "empty" and (kind == "date") != (self.kind == "date"):
            raise ValueError(f"Column {self.name!r} held {self.kind}s at fit, not {kind}s.")
        return data

    def encode(self, values: Array) -> Array:
        missing = np.isnan(values)
        parts = [np.where(missing, self.mean, values)]
        if self.kind == "date":
            angles = [2 * np.pi * (values / period % 1) for period in _CYCLES.values()]
            parts += [np.nan_to_num(wave(angle)) for angle in angles for wave in (np.sin, np.cos)]
        return np.column_stack(parts + [missing] * (self.gaps > 0))

    def unknown(self, values: Array) -> Array:
        return np.isnan(values) & (self.gaps == 0)

    def outside(self, values: Array) -> Array:
        slack = 1e-9 * (self.high - self.low)
        return (values < self.low - slack) | (values > self.high + slack)

    def typical(self) -> Array:
        return np.array(self.stand_ins)

    def describe(self) -> str:
        if self.ignored:
            return "left out: an identifier" if self.count else "left out: empty"
        gaps = f", {self.gaps:,.0f} missing" if self.gaps else ""
        if self.low == self.high:
            return f"constant{gaps}"
        if self.kind == "date":
            first, last = (np.datetime64(int(day // 1), "D") for day in (self.low, self.high))
            return f"dates from {first} to {last}{gaps}"
        if self.kind == "boolean":
            return f"true or false{gaps}"
        return f"numbers from {self.low:.6g} to {self.high:.6g}{gaps}"


@dataclass(frozen=True)
class TextColumn:
    """Categories: a flag for each level. A gap is a level of its own.

    When `compact` and the levels are many, only frequent ones get a flag, and every level is
    described by its shrunken mean target and its count.
    """

    name: str
    levels: list[str | None]
    counts: Array
    target_sums: Array
    compact: bool

    kind = "text"
    continuous = False

    @classmethod
    def of(cls, name: str, labels: Labels, y: Array, weights: Array, compact: bool) -> TextColumn:
        size = len(labels.levels)
        counts, sums = (np.bincount(labels.codes, w, size) for w in (weights, weights * y))
        return cls(name, labels.levels, counts, sums, compact)._tidy()

    def merged(self, other: TextColumn) -> TextColumn:
        counts = np.concatenate([self.counts, other.counts])
        sums = np.concatenate([self.target_sums, other.target_sums])
        return TextColumn(self.name, self.levels + other.levels, counts, sums, self.compact)._tidy()

    def _tidy(self) -> TextColumn:
        """Each level that occurs, once, in an order that does not depend on letter case."""
        totals: dict[str | None, complex] = {}
        for level, count, total in zip(self.levels, self.counts, self.target_sums, strict=True):
            if count:
                totals[level] = totals.get(level, 0) + complex(count, total)
        if len(totals) > limits.LEVELS and len(totals) > 0.9 * self.counts.sum():
            totals = {}  # an identifier: its levels are not worth their memory
        advice = "Leave the column out."
        limits.check_limit(f"levels in {self.name!r}", len(totals), limits.LEVELS, advice)
        levels = sorted(totals, key=lambda level: (level is None, fold(level or ""), level))
        packed = np.array([totals[level] for level in levels], dtype=complex)
        return replace(self, levels=levels, counts=packed.real, target_sums=packed.imag)

    @property
    def ignored(self) -> bool:
        """Whether nearly every row has a level of its own, so that none will come again."""
        counts = self.counts[:-1] if self.levels[-1:] == [None] else self.counts
        return not self.levels or (len(counts) > 2 and len(counts) > 0.9 * float(counts.sum()))

    @property
    def summarised(self) -> bool:
        return self.compact and len(self.levels) > _MANY_LEVELS and not self.ignored

    def _flagged(self) -> Array:
        if self.ignored and len(self.levels) > 200:
            return np.arange(0)
        least = _FREQUENT_SHARE * self.counts.sum() if self.summarised else 0
        return np.flatnonzero(self.counts >= least)

    def features(self) -> list[Feature]:
        suffixes = [" (mean target)", " (count)"] * self.summarised
        features, used = [Feature(self.name, suffix) for suffix in suffixes], not self.ignored
        commonest = np.argmax(self.counts) if self.levels and not self.summarised else -1
        for index in self._flagged():
            suffix = " is missing" if self.levels[index] is None else f" = {self.levels[index]}"
            features.append(Feature(self.name, suffix, used, bool(index == commonest)))
        return features

    def values(self, kind: str, data: Array | Labels) -> Array:
        data = as_labels(kind, data)
        exact = {level: index for index, level in enumerate(self.levels)}
        loose: dict[str, int] = {}
        if any(level not in exact for level in data.levels if level is not None):
            loose = {fold(level): index for level, index in exact.items() if level is not None}
        positions = [
            exact.get(level, np.nan if level is None else loose.get(fold(level), np.nan))
            for level in data.levels
        ]
        return np.array(positions, dtype=float)[data.codes]

    def encode(self, values: Array) -> Array:
        """An unseen level is the average of the seen ones."""
        unseen, flagged = np.isnan(values), self._flagged()
        flags = (values[:, None] == flagged).astype(float)
        flags[unseen] = self.counts[flagged] / self.counts.sum()
        if not self.summarised:
            return flags
        counts = np.where(unseen, 1.0, self.counts[np.nan_to_num(values).astype(int)])
        return np.column_stack([self.effects(values), np.log(counts), flags])

    def effects(self, values: Array) -> Array:
        """Each row's level's mean target, shrunk towards the overall mean."""
        overall = self.target_sums.sum() / max(self.counts.sum(), 1e-300)
        means = (self.target_sums + _PRIOR_ROWS * overall) / (self.counts + _PRIOR_ROWS)
        return np.where(np.isnan(values), overall, means[np.nan_to_num(values).astype(int)])

    def without(self, values: Array, y: Array, weights: Array) -> TextColumn:
        """The column as it would be had some of its rows not been seen."""
        codes, size = values.astype(int), len(self.levels)
        counts, sums = (np.bincount(codes, w, size) for w in (weights, weights * y))
        return replace(self, counts=self.counts - counts, target_sums=self.target_sums - sums)

    def unknown(self, values: Array) -> Array:
        return np.isnan(values)

    def outside(self, values: Array) -> Array:
        return np.zeros(len(values), dtype=bool)

    def typical(self) -> Array:
        return np.searchsorted(self.counts.cumsum(), STAND_INS * self.counts.sum()).astype(float)

    def describe(self) -> str:
        if self.ignored:
            return "left out: an identifier"
        gaps = float(self.counts[-1]) if self.levels[-1] is None else 0
        return f"text with {len(self.levels) - (gaps > 0):,} values" + (
            f", {gaps:,.0f} missing" if gaps else ""
        )


Column = NumberColumn | TextColumn


def merge_columns(first: Column, second: Column) -> Column:
    if isinstance(first, TextColumn) and isinstance(second, TextColumn):
        return first.merged(second)
    if isinstance(first, NumberColumn) and isinstance(second, NumberColumn):
        if (first.kind == "date") == (second.kind == "date") or not first.count * second.count:
            return first.merged(second)
    else:
        text, gaps = (first, second) if isinstance(first, TextColumn) else (second, first)
        assert isinstance(text, TextColumn) and isinstance(gaps, NumberColumn)
        if not gaps.count:  # a chunk with nothing but gaps has no kind of its own
            count = np.array([gaps.gaps])
            level = text.target_sums.sum() / max(text.counts.sum(), 1)
            return text.merged(TextColumn(text.name, [None], count, count * level, text.compact))
    raise ValueError(
        f"Column {first.name!r} is of kind {first.kind} in some rows and {second.kind} in others."
    )
