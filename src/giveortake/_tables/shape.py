"""The one rule for finding a table: its rows are those of the commonest shape.

A row's shape is how many cells it has, and which of them are values: numbers, dates or times.
"""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass

from giveortake._tables.censoring import NON_DETECT
from giveortake._tables.numbers import FILLER, FOOTNOTES, GAPS, NO_RESULT

Row = tuple[int, list[str]]
"""A row's number in its file, from 1, and its cells."""

HEAD_ROWS = 3000
"""How far down a table is looked for. Instruments write some hundred lines of settings."""

_VALUE = re.compile(
    r"(?!\d\)$)[<>=(≤≥$€£+\-−]*\s*[.,]?\d[\d\s.,'/:+\-eETZ%)]*"
    r"(?:[dD][+\-]\d+|[×xX*·]\s*10[\^⁺⁻⁰¹²³⁴-⁹][\d+\-⁰¹²³⁴-⁹]*)?"
    rf"(?:{FOOTNOTES})?|{NO_RESULT}"
)
_NO_VALUE = re.compile(NON_DETECT + r"|^[+\-]?inf(inity)?$|" + FILLER)
_ORNAMENT = re.compile(r"[-=_*<>~+|:]{3}")


class Misquoted(list[str]):
    """The cells of a line with a stray quote. That is a fault only inside the table."""


def is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell.strip()))


def is_word(cell: str) -> bool:
    """Whether a cell is neither a value nor something that stands in for one."""
    cell = cell.strip()
    return not (cell.lower() in GAPS or _VALUE.fullmatch(cell) or _NO_VALUE.match(cell))


def value_positions(cells: list[str]) -> tuple[int, ...]:
    return tuple(at for at, cell in enumerate(cells) if is_value(cell))


def filled_positions(cells: list[str]) -> list[int]:
    return [at for at, cell in enumerate(cells) if cell.strip()]


def label(cells: list[str]) -> str:
    """The first cell that is not blank."""
    return next(filter(None, map(str.strip, cells)), "")


def stem(cell: str) -> str:
    """What labels such as S1 and S27 have in common."""
    return re.sub(r"\d+", "0", cell.strip())


def is_aside(cells: list[str]) -> bool:
    """Whether a row is written as a setting ("Gain:", 5) or as a mark ("--- end ---")."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    is_setting = filled[0].endswith((":", "=")) and not filled[-1].endswith(":")
    is_gap = re.match(FILLER, filled[0]) and any(map(is_value, filled))
    return is_setting or bool(_ORNAMENT.match(filled[0]) and not is_gap)


@dataclass(frozen=True)
class Shape:
    length: int
    filled: list[int]
    """The columns that are not empty."""
    values: list[int]
    """The columns that mostly hold values."""

    @classmethod
    def commonest(cls, rows: list[list[str]]) -> Shape:
        groups = defaultdict(list)
        for cells in rows:
            groups[len(cells), value_positions(cells)].append(cells)
        length, values = max(groups, key=lambda key: _claim(groups[key], len(key[1])))
        filled = {at for cells in groups[length, values] for at in filled_positions(cells)}
        # Gaps give the rows of one table many shapes. Together they show what its columns hold.
        rough = cls(length, sorted(filled), list(values))
        members = [cells for cells in rows if len(cells) == length and rough.fits(cells)]
        members = members or groups[length, values]
        filled_columns, value_columns = [], []
        for at, column in enumerate(zip(*members, strict=True)):
            if any(map(str.strip, column)):
                filled_columns.append(at)
            if sum(map(is_value, column)) > sum(map(is_word, column)):
                value_columns.append(at)
        return cls(length, filled_columns, value_columns)

    def lines_up(self, cells: list[str]) -> bool:
        """Whether a row has the table's number of cells, but for blank ones at the end."""
        return len(cells) > self.filled[-1] and not "".join(cells[self.length :]).strip()

    def is_wide(self, cells: list[str]) -> bool:
        return 2 * len(filled_positions(cells)) > len(self.filled)

    def n_values(self, cells: list[str]) -> int:
        """How many of the columns of values hold one in this row."""
        return sum(is_value(cells[at]) for at in self.values if at < len(cells))

    def n_words(self, cells: list[str]) -> int:
        """How many of the columns of values hold a word in this row."""
        return sum(is_word(cells[at]) for at in self.values if at < len(cells))

    def fits(self, cells: list[str]) -> bool:
        """Whether a row is surely one of the table's, even if it has a gap or a bad cell."""
        if not self.lines_up(cells):
            return False
        if not self.values:
            return self.is_wide(cells)
        return 2 * self.n_values(cells) > len(self.values)


def _claim(rows: list[list[str]], n_values: int) -> tuple[int, int]:
    """How good a claim some rows of one shape have to be the table.

    Prose, and settings (a new label and one value in each row), can outnumber the table's
    rows. They count only when nothing else does.
    """
    labels = {label(cells) for cells in rows}
    are_settings = n_values == 1 and len(labels) == len(rows) and all(map(is_word, labels))
    are_settings |= all("=" in cells or is_aside(cells) for cells in rows)
    if n_values and len(rows) > 2 and not are_settings:
        rank = 2
    elif n_values or len(filled_positions(rows[0])) > 1:
        rank = 1
    else:
        rank = 0
    return rank, len(rows) * (len(filled_positions(rows[0])) + n_values)
