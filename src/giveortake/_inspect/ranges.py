"""The values that each input may take: those of training, or as the user narrows them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from giveortake._core.messages import find_column, quoted
from giveortake._core.types import Array
from giveortake._data.columns import Column, NumberColumn, TextColumn
from giveortake._data.table import as_table
from giveortake._predictor.predictor import Predictor

# A range is cut into at least so many round steps: about as finely as one sets a dial.
_STEPS = 40
_MOST_STEPS = 100_000
# An input that spans so many times its least value may be a dilution series.
_DECADES = 100
# The E24 series of preferred numbers: round, and about a tenth apart.
_PREFERRED = np.array(
    [10, 11, 12, 13, 15, 16, 18, 20, 22, 24, 27, 30, 33, 36, 39, 43, 47, 51, 56, 62, 68, 75, 82, 91]
)
# An end of a range with more digits than this was measured, not set.
_SET_DIGITS = 3
# What is left of a product such as 3 × 0.1 after this many digits is rounding error.
_EXACT_DIGITS = 12
_FORMS = "(low, high), (low, high, step), a list of values or one value"


@dataclass(frozen=True)
class Range:
    """What a user allows in one column, as cells: listed values, or else all between two ends."""

    low: float = -np.inf
    high: float = np.inf
    listed: Array | None = None

    def holds(self, values: Array) -> Array:
        if self.listed is None:
            return (values >= self.low) & (values <= self.high)
        return np.isin(rounded(values), rounded(self.listed))


def read_ranges(ranges: Mapping[str, Any] | None, predictor: Predictor) -> dict[int, Range]:
    """By the position of the column. Text is read as on the command line: "1:5:0.5", "a,b"."""
    if ranges is not None and not isinstance(ranges, Mapping):
        raise ValueError(f"ranges must be a dict from column names to {_FORMS}; got {ranges!r}.")
    columns, names = predictor.encoding.columns, predictor.encoding.names
    found: dict[int, Range] = {}
    for name, given in (ranges or {}).items():
        index = names.index(find_column(str(name), names))
        if columns[index].ignored:
            raise ValueError(f"The model does not use {name!r}, so it can have no range.")
        _check_not_words(columns[index])
        if index in found:
            raise ValueError(f"Column {name!r} has two ranges.")
        found[index] = _read(columns[index], given)
    return found


def _check_not_words(column: Column) -> None:
    if column.kind == "words":
        raise ValueError(
            f"{column.name!r} is read as language, so it has no range to search. Give candidates."
        )


def settings(predictor: Predictor, index: int, allowed: Range | None) -> Array:
    """The cells, in order, that a made-up candidate may have in one column."""
    column = predictor.encoding.columns[index]
    if allowed is not None and allowed.listed is not None:
        return allowed.listed
    if column.ignored or column.grouping:
        return np.array([np.nan])
    _check_not_words(column)
    if isinstance(column, TextColumn):
        labelled = [at for at, level in enumerate(column.levels) if level is not None]
        return np.array(labelled or [0], dtype=float)
    ends = np.array([-np.inf, np.inf] if allowed is None else [allowed.low, allowed.high])
    given = np.isfinite(ends)
    low, high = ends = np.where(given, ends, [column.low, column.high])
    if low > high:
        raise ValueError(
            f"The range of {column.name!r} lies outside training ({column.describe()}). "
            "Give both of its ends."
        )
    whole = is_whole(predictor, index)
    if column.kind == "date":
        whole = not (column.hourly or column.zone)  # a cell's whole days are those of UTC
    kept = given | (rounded(ends, _SET_DIGITS) == ends)
    if whole:
        kept = ends % 1 == 0
    values = _round_values(column, low, high, whole)
    values = np.union1d(values[(values >= low) & (values <= high)], ends[kept])
    return values if len(values) else np.unique(ends)


def is_whole(predictor: Predictor, index: int) -> bool:
    """A model that kept no record of it is judged by the ten or so values that it did keep."""
    if predictor.measured is not None:
        return bool(predictor.measured.whole[index])
    column = predictor.encoding.columns[index]
    ends = [column.low, column.high] if isinstance(column, NumberColumn) else []
    return not np.any(np.array([*ends, *column.stand_ins]) % 1)


def rounded(values: Array, digits: int = _EXACT_DIGITS) -> Array:
    """To significant digits, as the nearest floats to what a person would type."""
    distinct, which = np.unique(values, return_inverse=True)
    return np.array([float(f"{value:.{digits}g}") for value in distinct.tolist()])[which] + 0.0


def weakest_dilution(column: NumberColumn, low: float, high: float) -> float | None:
    """The least amount above a blank, if the column is a dilution series between these ends."""
    weakest = low or min((amount for amount in column.stand_ins if amount > 0), default=0.0)
    if 0 < _DECADES * weakest <= high and np.median(column.stand_ins) < high / 10:
        return float(weakest)
    return None


def _round_values(column: NumberColumn, low: float, high: float, whole: bool) -> Array:
    """Multiples of 1, 2 or 5 times a power of ten; for a dilution series, preferred numbers."""
    if low == high:
        return np.empty(0)
    if (weakest := weakest_dilution(column, low, high)) is not None:
        powers = np.arange(np.floor(np.log10(weakest)) - 1, np.log10(high))
        values = rounded(np.outer(10.0**powers, _PREFERRED).ravel())
        return np.round(values) if whole else values
    widest = (high - low) / _STEPS
    sizes = 10.0 ** np.floor(np.log10(widest)) * np.array([0.5, 1, 2, 5])
    step = sizes[sizes <= widest * (1 + 1e-9)][-1]
    if whole:
        step = max(step, 1.0)
    return rounded(np.arange(np.floor(low / step), np.ceil(high / step) + 1) * step)


def _read(column: Column, given: Any) -> Range:
    if isinstance(given, str):
        given = _split(column, given)
    if isinstance(given, tuple) and column.continuous:
        return _between(column, given)
    values = list(given) if isinstance(given, Iterable) else [given]
    if not values:
        raise ValueError(f"The range of {column.name!r} lists no values.")
    return Range(listed=np.unique([_cell(column, value) for value in values]))


def _split(column: Column, text: str) -> list[str] | tuple[str | None, ...]:
    if isinstance(column, TextColumn) and text in column.levels:
        return [text]
    if column.continuous and ":" in text:
        return tuple(part.strip() or None for part in text.split(":"))
    return [part.strip() for part in text.split(",")]


def _between(column: Column, given: tuple) -> Range:
    if len(given) not in (2, 3):
        raise ValueError(f"The range of {column.name!r} must be {_FORMS}; got {given!r}.")
    low = -np.inf if given[0] is None else _cell(column, given[0])
    high = np.inf if given[1] is None else _cell(column, given[1])
    if low > high:
        raise ValueError(f"The range of {column.name!r} runs from {given[0]} down to {given[1]}.")
    if len(given) == 2:
        return Range(low, high)
    step = _number(column, given[2])
    if not (step > 0 and (high - low) / step <= _MOST_STEPS):
        raise ValueError(
            f"A step for {column.name!r} needs both ends, and must be above 0 and give at most "
            f"{_MOST_STEPS:,} values; got {given!r}."
        )
    return Range(listed=rounded(low + step * np.arange(int((high - low) / step + 1e-9) + 1)))


def _cell(column: Column, value: Any) -> float:
    if column.kind == "number":
        return _number(column, value)
    if column.kind == "boolean":
        words = {"true": 1.0, "yes": 1.0, "1": 1.0, "false": 0.0, "no": 0.0, "0": 0.0}
        if str(value).lower() not in words:
            raise ValueError(f"Column {column.name!r} is true or false, not {value!r}.")
        return words[str(value).lower()]
    table = as_table({column.name: [value]}, infer=False)
    cell = float(column.values(table.kinds[0], table.columns[0])[0])
    if isinstance(column, TextColumn) and not cell >= 0:
        seen = quoted(filter(None, column.levels))
        raise ValueError(f"Training had no {value!r} in column {column.name!r}, only {seen}.")
    if np.isnan(cell):
        raise ValueError(f"The range of {column.name!r} needs dates, not {value!r}.")
    return cell


def _number(column: Column, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = np.nan
    if not np.isfinite(number):
        raise ValueError(f"The range of {column.name!r} needs numbers, not {value!r}.")
    return number
