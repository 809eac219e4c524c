"""What stands under a table's rows: totals, notes and settings."""

from __future__ import annotations

import re

import numpy as np
import polars as pl

from giveortake._core.messages import fold
from giveortake._tables.shape import (
    Row,
    Shape,
    filled_positions,
    is_aside,
    is_value,
    is_word,
    label,
    stem,
)

_TOTALS = r"((grand|sub) ?)?(totals?|sum|summe|gesamt|somme|mean|average|avg|median|mittelwert)"
_TOTAL = re.compile(rf"{_TOTALS}\s*[:.]?", re.IGNORECASE)
_CLOSING = re.compile(
    rf"({_TOTALS}|sd|sem|std|st\.? ?dev|standard (deviation|error))\s*[:.]?", re.IGNORECASE
)
_CLOSING_ROWS = 6


def rows_before_notes(rows: list[Row], shape: Shape) -> int:
    """How many rows are the table's: those up to the last that fits, and then up to a note."""
    end = len(rows)
    while end and (not shape.fits(rows[end - 1][1]) or is_aside(rows[end - 1][1])):
        end -= 1
    end = _before_settings(rows[:end], shape)
    if end in (0, len(rows)):
        return len(rows)
    labels = {stem(label(cells)) for _, cells in rows[:end]}
    for at in range(end, len(rows)):
        cells = rows[at][1]
        if stem(label(cells)) in labels:
            continue
        is_last = len({stem(label(later)) for _, later in rows[at:]}) == 1
        if _is_note(cells, shape, _follows_blank(rows, at), is_last):
            return at
    return len(rows)


def _follows_blank(rows: list[Row], at: int) -> bool:
    number, cells = rows[at - 1]
    return rows[at][0] > number + 1 + "".join(cells).count("\n")


def _before_settings(rows: list[Row], shape: Shape) -> int:
    """A table of labels and values has the very shape of settings. These stand under its only
    blank row, and each has a label of its own, where the table's labels repeat."""
    if len(shape.filled) != 2 or shape.values != shape.filled[1:]:
        return len(rows)
    breaks = [at for at in range(1, len(rows)) if _follows_blank(rows, at)]
    if len(breaks) != 1:
        return len(rows)
    labels = [stem(label(cells)) for _, cells in rows]
    above, below = labels[: breaks[0]], labels[breaks[0] :]
    are_new = len(set(below) - set(above)) == len(below) > 1
    return breaks[0] if are_new and 2 * len(set(above)) <= len(above) else len(rows)


def _is_note(cells: list[str], shape: Shape, is_apart: bool, is_last: bool) -> bool:
    """Whether a row that does not fit is a note, and not a row with gaps or with a fault."""
    first, filled = label(cells), filled_positions(cells)
    if is_apart and not shape.lines_up(cells):
        return True
    if not (is_word(first) or is_aside(cells)) or (
        _CLOSING.fullmatch(first) and shape.lines_up(cells)
    ):
        return False
    if re.match(r"\W?\d(?!\))", first) and (len(filled) > 1 or len(shape.filled) == 1):
        return False  # such as "12.5 kg"
    is_prose = first.count(" ") > 1 and not shape.n_values(cells)
    if (
        is_apart
        or is_aside(cells)
        or (is_prose and (len(filled) == 1 or filled[0] in shape.values))
    ):
        return True
    if shape.lines_up(cells) and filled[0] not in shape.values:
        return False
    # One row with a value or with every cell, or some of one label such as "blank", are likelier
    # faulty rows than notes.
    return not (is_last and (shape.n_values(cells) or len(filled) >= len(shape.filled)))


def total_rows(frame: pl.DataFrame, is_whole: bool) -> list[int]:
    """The positions of a closing total, and of the other statistics or footnotes around it."""
    frame = pl.DataFrame([column.alias(str(at)) for at, column in enumerate(frame)])
    kept = len(frame)
    ends = range(max(kept - _CLOSING_ROWS, 1) + 1, kept + 1)
    kept = next((end - 1 for end in ends if _is_labelled(frame[:end], _TOTAL)), kept)
    while kept > 1:
        if not (_is_labelled(frame[:kept], _CLOSING) or (is_whole and _adds_up(frame[:kept]))):
            break
        kept -= 1
    if kept == len(frame):
        return []
    # A later row that starts as the rows above do is data, after a subtotal.
    labels = next(column for column in frame if column[kept].strip())
    usual = set(map(stem, labels[:kept])) - {""}
    is_data = [is_value(cell) or stem(cell) in usual for cell in labels[kept:]]
    is_labelled = is_word(labels[kept])
    return [at for at, data in enumerate(is_data, kept) if not (data and is_labelled)]


def _is_labelled(frame: pl.DataFrame, pattern: re.Pattern[str]) -> bool:
    """Whether the last row starts with such a label, which no earlier row has."""
    for column in frame:
        if label := column[-1].strip():
            if not pattern.fullmatch(label):
                return False
            return fold(label) not in map(fold, column[:-1].unique())
    return False


def _adds_up(frame: pl.DataFrame) -> bool:
    """Whether the last row holds nothing but the sums of its columns."""
    cells = [
        column.str.strip_chars().str.replace(",", ".") for column in frame if column[-1].strip()
    ]
    for column in cells:
        values = column.cast(pl.Float64, strict=False).to_numpy()
        if np.count_nonzero(np.nan_to_num(values[:-1])) < 4 or not np.isfinite(values[-1]):
            return False
        if not np.isclose(np.nansum(values[:-1]), values[-1], rtol=1e-4, atol=0):
            return False
    return len(cells) > 1 or frame.width > 1
