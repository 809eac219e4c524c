"""An input column as it was found and decided at fit, and the features that it gives.

A column first becomes one float for each row, its cell: a value, or the position of a level.
Nothing here infers anything: `survey` finds the statistics, and `decisions` the rest.
"""

from __future__ import annotations

import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from giveortake._core import limits
from giveortake._core.messages import fold, log
from giveortake._core.records import record
from giveortake._core.threads import row_blocks
from giveortake._core.types import Array
from giveortake._data import calendars
from giveortake._data.cells import Labels, as_labels
from giveortake._data.dates import few_days, is_plain, periods_as_dates, plain_days, to_dates
from giveortake._data.tokens import Lexicon

CODE = " (level)"
"""The suffix of the feature that holds a level's position, for models that learn by level."""
NO_CODE = -0.5
"""That feature where a row has no label. Features are finite, and no label has this code."""
# A cell of words keeps so far from a whole number, that single precision cannot carry it across.
_SCORE_STEPS, _MARGIN = 100, 0.05
# A text that is newer than this is in doubt, even where most are.
_MOST_USUAL = 0.7
# New words vary more than the learnt scores do, which are shrunk, and share some groups of letters
# with old ones by chance. At 1, their 90% intervals held 0.82 in the audit.
_MOST_DOUBT = 3.0
_BLOCK_TEXTS = 20_000
# Dates over fewer periods may start months by chance.
_LEAST_PERIODS = 3


class Feature(NamedTuple):
    column: str
    suffix: str
    used: bool = True
    reference: bool = False
    """The commonest level, which a model with an intercept leaves out."""

    @property
    def name(self) -> str:
        return self.column + self.suffix


@record("cycle")
@dataclass(frozen=True)
class Cycle:
    name: str
    days: float
    used: bool


@record("number column")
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
    """Typical cells, tried in place of one that the model cannot read."""
    identifier: bool = False
    """Whether its name and its distinct whole numbers are those of an identifier."""
    hourly: bool = False
    ignored: bool = False
    cycles: list[Cycle] = field(default_factory=list)
    optional: bool = False
    """Whether it is a time that only the series model reads, and that new rows may lack."""
    clock: bool = False
    """Whether it gives a forecast its time."""
    two_valued: bool = False
    """Whether every value is `low` or `high`, as in a column of 0 and 1."""
    role: str = ""
    """The "exposure" or the "trials" of each count. It is then needed, even if `ignored`."""
    direction: int = 0
    """1 if no quantile may fall as it rises, and −1 for the reverse."""
    zone: str | None = None
    """Whose wall clock its seasons follow, or "" for dates without one. Files of release 2 lack it,
    and take all as UTC."""
    months: int = 0
    """The months that each date stands for, if all are a month's first day; negative for last."""
    month_days: list[int] = field(default_factory=list)
    """The days of the month that have a flag."""
    blank_is_next: bool = False
    """Whether a row without this time comes soon after the last one."""

    grouping = False
    open_ended = False
    learnt = False

    @property
    def continuous(self) -> bool:
        return self.kind != "boolean"

    @property
    def needed(self) -> bool:
        """Whether predictions depend on it."""
        return bool(self.role) or not self.ignored

    @property
    def may_lack(self) -> bool:
        return bool(self.gaps) or self.optional or self.blank_is_next

    @property
    def stored_as(self) -> str:
        return self.kind

    def features(self) -> list[Feature]:
        """The value, then a date's cycles and days of the month, then the flag for gaps."""
        used = not (self.ignored or self.optional)
        features = [Feature(self.name, "", used)]
        for cycle in self.cycles:
            features.append(Feature(self.name, f" ({cycle.name} sine)", cycle.used))
            features.append(Feature(self.name, f" ({cycle.name} cosine)", cycle.used))
        features += [Feature(self.name, f" ({name_of_day(day)})") for day in self.month_days]
        if self.may_lack:
            features.append(Feature(self.name, " is missing", used and bool(self.gaps)))
        return features

    def values(self, kind: str, data: Array | Labels, zone: str = "") -> Array:
        """`zone` is that of the given dates."""
        if isinstance(data, Labels):
            if self.kind == "date" and self.zone is not None:
                zone = "UTC" if any(map(calendars.has_offset, data.levels[:2])) else ""
                zone = calendars.zone_of(data.series()) if zone and not self.zone else zone
            data = self._from_text(data)
        elif kind != "empty" and (kind == "date") != (self.kind == "date"):
            raise ValueError(f"Column {self.name!r} held {self.kind}s at fit, not {kind}s.")
        return data if self.zone is None or kind == "empty" else self._on_its_clock(data, zone)

    def encode(self, values: Array) -> Array:
        missing = np.isnan(values)
        parts = [np.where(missing, self.high if self.blank_is_next else self.mean, values)]
        local = calendars.wall(values, self.zone)
        for cycle in self.cycles:
            angle = 2 * np.pi * (local / cycle.days % 1)
            parts += [np.where(missing, 0.0, wave(angle)) for wave in (np.sin, np.cos)]
        if self.month_days:
            parts += list(calendars.is_month_day(local, self.month_days).T)
        if self.may_lack:
            parts.append(missing)
        return np.array(parts).T

    def unknown(self, values: Array) -> Array:
        return np.isnan(values) & (not self.may_lack)

    def unseen_variance(self, values: Array) -> Array:
        """How many times the spread that typical cells would give is added for each cell."""
        return self.unknown(values)

    def outside(self, values: Array) -> Array:
        slack = 1e-9 * (self.high - self.low)  # for the rounding of a file or a change of units
        return (values < self.low - slack) | (values > self.high + slack)

    def typical(self) -> Array:
        return np.array(self.stand_ins)

    def describe(self) -> str:
        if self.role:
            return f"the {self.role}, from {self.low:.6g} to {self.high:.6g}"
        if self.ignored:
            return "left out: an identifier" if self.count else "left out: empty"
        gaps = f", {self.gaps:,.0f} missing" if self.gaps else ""
        if self.low == self.high:
            return f"constant{gaps}"
        if self.kind == "date":
            ends = calendars.wall(np.array([self.low, self.high]), self.zone)
            first, last = np.floor(ends).astype("datetime64[D]")
            return f"dates from {first} to {last}{f' in {self.zone}' if self.zone else ''}{gaps}"
        if self.kind == "boolean":
            return f"true or false{gaps}"
        return f"numbers from {self.low:.6g} to {self.high:.6g}{gaps}"

    def _on_its_clock(self, days: Array, zone: str) -> Array:
        if self.zone and not zone:
            log.info("The times in %r have no zone, so they are read in %s.", self.name, self.zone)
            days = calendars.from_wall(days, self.zone)
        elif zone and not self.zone:
            log.info("%r had no zone at fit, so its times are read by their wall clock.", self.name)
            days = calendars.wall(days, zone)
        if not self.months or self.high - self.low < _LEAST_PERIODS * 30 * abs(self.months):
            return days
        local, first = (
            calendars.wall(days, self.zone),
            calendars.wall(np.array([self.low]), self.zone),
        )
        periods = calendars.in_period(local, self.months, first[0])
        if not np.any(np.abs(periods - local) > 1e-6):
            return days
        period = {1: "month", 3: "quarter", 12: "year"}.get(abs(self.months), "period")
        log.info("Each date in %r stands for its %s, as in training.", self.name, period)
        return calendars.from_wall(periods, self.zone)

    def _from_text(self, data: Labels) -> Array:
        if self.kind == "date" and (days := few_days(data.levels)) is not None:
            return days[data.codes]
        text = data.series().str.strip_chars()
        if self.kind == "date":
            text = periods_as_dates(text)
            refused = ~is_plain(text)
            if self.gaps and refused.any():  # a word is a gap, as at fit; 3/4/25 is ambiguous
                refused &= to_dates(text, None).is_not_null()
        else:
            refused = text.cast(pl.Float64, strict=False).is_null() & text.is_not_null()
        if refused.any():
            row = refused.arg_true()[0]
            raise ValueError(
                f"Column {self.name!r} held {self.kind}s at fit, but row {row} has {text[row]!r}."
            )
        if self.kind == "date":
            return plain_days(text, self.name)
        return text.cast(pl.Float64).to_numpy()


@record("words column")
@dataclass(frozen=True)
class WordsColumn(NumberColumn):
    """Language. A cell's whole part is the score of its words, in hundredths of the target's
    spread, and its fraction tells how much of the text is new. A gap is a text without words."""

    lexicon: Lexicon | None = None
    """Until it is learnt, a cell is a hash of its text."""
    usual_novelty: float = 1.0

    learnt = True

    @property
    def continuous(self) -> bool:
        return False

    @property
    def stored_as(self) -> str:
        return "text"

    def features(self) -> list[Feature]:
        return [Feature(self.name, " (words)")]

    def values(self, kind: str, data: Array | Labels, zone: str = "") -> Array:
        labels = as_labels(kind, data)
        present, codes = np.unique(labels.codes, return_inverse=True)
        texts = [labels.levels[at] or "" for at in present.tolist()]
        longest = max(map(len, texts), default=0)
        what = f"characters in a cell of {self.name!r}"
        limits.check_limit(what, longest, limits.TEXT_CHARACTERS, "Shorten it.")
        if self.lexicon is None or not texts:
            return np.array([zlib.crc32(text.encode()) for text in texts], float)[codes]
        blocks = (pl.Series(texts[rows]) for rows in row_blocks(len(texts), _BLOCK_TEXTS))
        return np.concatenate([as_cells(*self.lexicon.read(block)) for block in blocks])[codes]

    def encode(self, values: Array) -> Array:
        scores = np.floor(np.nan_to_num(values, nan=self.mean)) / _SCORE_STEPS
        return scores[:, None] * (self.lexicon is not None)

    def unseen_variance(self, values: Array) -> Array:
        novelty = (np.nan_to_num(values % 1, nan=1.0) - _MARGIN) / (1 - 2 * _MARGIN)
        usual = min(self.usual_novelty, _MOST_USUAL)
        return _MOST_DOUBT * np.clip((novelty - usual) / (1 - usual), 0, 1)

    def unknown(self, values: Array) -> Array:
        return self.unseen_variance(values) > 1

    def outside(self, values: Array) -> Array:
        return np.zeros(len(values), dtype=bool)

    def describe(self) -> str:
        return "text, read as language"


def name_of_day(day: int) -> str:
    return "last day of the month" if day == calendars.LAST_DAY else f"day {day} of the month"


def as_cells(scores: Array, novelty: Array) -> Array:
    return np.round(scores * _SCORE_STEPS) + _MARGIN + (1 - 2 * _MARGIN) * novelty.round(3)


@record("text column")
@dataclass(frozen=True)
class TextColumn:
    """Categories. A gap is a level of its own.

    The cell of a label that training never saw is negative, and the same for the same label.
    """

    name: str
    levels: list[str | None]
    counts: Array
    target_sums: Array
    compact: bool
    """Whether many levels may be summarised, in place of a flag for each."""
    grouping: bool = False
    """Whether it names each row's subject. New rows may then have new labels, or none."""
    wanted: bool = False
    ignored: bool = False
    summarised: bool = False
    """Whether each level is described by its shrunken mean target and its count."""
    prior_rows: float = 0.0
    """By how many rows at the overall mean that mean is shrunk."""
    flagged: Array = field(default_factory=lambda: np.arange(0))
    """The levels that have a flag."""
    reference: int = -1
    coded: bool = False
    """Whether the cell itself is the last feature."""
    stand_ins: list[float] = field(default_factory=list)
    open_ended: bool = False
    """Whether so many levels came only once that the models have learnt what a new one does."""
    flags_alone: bool = False
    """Whether a level with a flag goes without its mean target. Together they would give a held-out
    row away: the flag tells the level's mean, and the mean out of fold what is missing from it."""
    stored_as: str = "text"
    """What a file holds in it: "number" or "boolean", if a formula made levels of those."""
    role: str = ""
    """With "by", each level has parameters of its own, so that new rows need one of them."""
    masses: Array | None = None
    """The weights behind `target_sums`, if those are not `counts`."""
    logged: bool = False
    """Whether the feature is the logarithm of a level's mean."""
    direction: int = 0
    """1 if no quantile may fall from one level to the next. Its feature is then their rank."""

    kind = "text"
    continuous = clock = False

    @property
    def learnt(self) -> bool:
        """Whether a feature is made from the target."""
        return self.summarised

    @property
    def needed(self) -> bool:
        return not self.ignored

    @property
    def optional(self) -> bool:
        """Whether it names subjects, and is no fixed term as well."""
        return self.grouping and not self.role and (self.compact or not len(self.flagged))

    def features(self) -> list[Feature]:
        features = [Feature(self.name, " (rank)")] if self.direction else []
        if self.summarised:
            features += [Feature(self.name, " (mean target)"), Feature(self.name, " (count)")]
        for index in self.flagged.tolist():
            level = self.levels[index]
            suffix = " is missing" if level is None else f" = {level}"
            features.append(Feature(self.name, suffix, not self.ignored, index == self.reference))
        if self.coded:
            features.append(Feature(self.name, CODE, used=False))
        return features

    def values(self, kind: str, data: Array | Labels) -> Array:
        labels = as_labels(kind, data)
        return np.array([self._cell(level) for level in labels.levels], float)[labels.codes]

    def encode(self, values: Array) -> Array:
        """An unseen level is the average of the seen ones."""
        seen = values >= 0
        flags = (values[:, None] == self.flagged).astype(float)
        if not seen.all():
            flags[~seen] = self.counts[self.flagged] / self.counts.sum()
        parts = [flags]
        if self.direction:
            labelled = self.counts[: len(self.levels) - len(self.flagged)]
            usual = np.average(np.arange(len(labelled)), weights=labelled)
            parts.insert(0, np.where(seen & (values < len(labelled)), values, usual))
        if self.summarised:
            counts = np.where(seen, self.counts[np.where(seen, values, 0).astype(int)], 0.0)
            parts = [self.effects(values), np.log(np.where(counts > 0, counts, 1.0)), flags]
        if self.coded:
            parts.append(np.nan_to_num(values, nan=NO_CODE))
        return np.column_stack(parts) if len(parts) > 1 else flags

    def effects(self, values: Array) -> Array:
        """Each row's level's mean target, shrunk towards the overall mean."""
        overall, means = self._means
        seen = values >= 0
        return np.where(seen, means[np.where(seen, values, 0).astype(int)], overall)

    def with_levels(self, levels: list[str | None]) -> TextColumn:
        """With further levels after its own, of which it has seen no row."""
        counts, sums, masses = (
            np.pad(own, (0, len(levels))) for own in (self.counts, self.target_sums, self._masses)
        )
        return replace(
            self, levels=self.levels + levels, counts=counts, target_sums=sums, masses=masses
        )

    def without(self, values: Array, y: Array, weights: Array) -> TextColumn:
        """The column as it would be had some of its rows not been seen."""
        codes = values.astype(int)
        counts = np.bincount(codes, weights, len(self.levels))
        sums = np.bincount(codes, weights * y, len(self.levels))
        return replace(self, masses=self._masses - counts, target_sums=self.target_sums - sums)

    def unknown(self, values: Array) -> Array:
        if self.optional:
            return np.zeros(len(values), dtype=bool)
        return ~(values >= 0)

    def unseen_variance(self, values: Array) -> Array:
        return self.unknown(values)

    def outside(self, values: Array) -> Array:
        return np.zeros(len(values), dtype=bool)

    def typical(self) -> Array:
        return np.array(self.stand_ins)

    def describe(self) -> str:
        if self.ignored:
            return "left out: an identifier"
        gaps = float(self.counts[-1]) if self.levels[-1] is None else 0
        n_levels = len(self.levels) - 1 if gaps else len(self.levels)
        found = f"{n_levels:,} groups" if self.optional else f"text with {n_levels:,} values"
        found = found if self.stored_as == "text" else f"{n_levels:,} levels"
        return f"{found}, {gaps:,.0f} missing" if gaps else found

    @property
    def _masses(self) -> Array:
        return self.counts if self.masses is None else self.masses

    @cached_property
    def _means(self) -> tuple[float, Array]:
        overall = self.target_sums.sum() / max(self._masses.sum(), 1e-300)
        shrunk = (self.target_sums + self.prior_rows * overall) / (self._masses + self.prior_rows)
        if self.flags_alone:
            shrunk[self.flagged] = overall
        if self.logged:
            overall, shrunk = (np.log(np.maximum(own, 1e-12)) for own in (overall, shrunk))
        return overall, shrunk

    @cached_property
    def _exact(self) -> dict[str | None, int]:
        return {level: index for index, level in enumerate(self.levels)}

    @cached_property
    def _loose(self) -> dict[str, int]:
        return {fold(level): index for level, index in self._exact.items() if level is not None}

    def _cell(self, level: str | None) -> float:
        if level in self._exact:
            return self._exact[level]
        if level is None:
            return np.nan
        folded = fold(level)
        return self._loose.get(folded, -1 - zlib.crc32(folded.encode(errors="replace")))


Column = NumberColumn | TextColumn
