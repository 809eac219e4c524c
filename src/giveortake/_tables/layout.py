"""Finding the table among the rows of a file: its header, its units row and its totals."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np
import polars as pl

from giveortake._core import limits
from giveortake._core.messages import fold, quoted
from giveortake._core.types import Array
from giveortake._tables.delimited import Row
from giveortake._tables.numbers import GAPS
from giveortake._tables.options import ReadOptions

CHUNK_CELLS = 1_000_000

_VALUE = re.compile(r"[<>(≤≥$€£+\-−]*\s*[.,]?\d[\d\s.,'/:+\-eETZ%)]*")
_UNIT = re.compile(
    r"[\[(].*[\])]|in .+|.*[°%µμ²³^$€£].*|\w{1,5}(/\w{1,5})+|-|1|[a-z]|"
    r"[kmcdnpug]?(m|g|l|s|v|a|w|j|n|pa|hz|mol|wh|bar|b)[23]?|"
    r"(sec|min|hr|hour|day|week|month|year|yr|gram|met(er|re)|inch|lb|deg(ree)?|count|unit|pc)e?s?|"
    r"pp[mb]|psi|rpm|mph|mpg|ft|in|oz|hp|kcal|ohm|rad|usd|eur|gbp|chf|a\.u\.|text|date|none|n/a",
    re.IGNORECASE,
)
_TOTALS = r"((grand|sub) ?)?(totals?|sum|summe|gesamt|somme|mean|average|avg|median|mittelwert)"
_TOTAL = re.compile(rf"{_TOTALS}\s*[:.]?", re.IGNORECASE)
_CLOSING = re.compile(
    rf"({_TOTALS}|sd|sem|std|st\.? ?dev|standard (deviation|error))\s*[:.]?", re.IGNORECASE
)
_CLOSING_ROWS = 6


def table_chunks(
    rows: Iterator[Row], options: ReadOptions, notes: list[str]
) -> Iterator[tuple[pl.DataFrame, Array]]:
    """The table's cells as they were typed, a chunk at a time, with their row numbers."""
    rows = (row for row in rows if row[1] and (row[1][0].strip() or "".join(row[1]).strip()))
    head: list[Row] = []
    for row in islice(rows, 200):
        limits.check_limit("columns", len(row[1]), limits.COLUMNS)
        head.append(row)
    if not head:
        raise ValueError("It is empty.")
    header, body = _find_header(head, options, notes)
    names = _names(header, body)
    rows, size = chain(body, rows), max(CHUNK_CELLS // len(header), 100)
    batch = list(islice(rows, size))
    whole = True
    while True:
        following = list(islice(rows, 10))  # the last rows stay together, for finding totals
        if last := len(following) < 10:
            batch += following
        frame, numbers = _frame(batch, names, len(header)), np.array([n for n, _ in batch], int)
        if last:
            kept = _rows_before_totals(frame, numbers, whole, options.total_row, notes)
            yield frame[:kept], numbers[:kept]
            return
        yield frame, numbers
        batch, whole = following + list(islice(rows, size - 10)), False


def _find_header(
    head: list[Row], options: ReadOptions, notes: list[str]
) -> tuple[list[str], list[Row]]:
    width = max(len(cells) for _, cells in head)
    if options.header_row == 0:
        return [f"column {j + 1}" for j in range(width)], head
    grid = [[cell.strip() for cell in cells] + [""] * (width - len(cells)) for _, cells in head]
    lower = grid[max(len(grid) // 2, min(len(grid) - 1, 1)) :]
    filled = [j for j in range(width) if any(row[j] for row in lower)]
    values = [j for j in filled if _mostly_values([row[j] for row in lower])]
    if options.header_row is None:
        at = _header_index(grid, filled, values, [number for number, _ in head])
    else:
        at = next((i for i, (number, _) in enumerate(head) if number == options.header_row), -1)
        if at < 0:
            raise ValueError(f"Row {options.header_row} is blank or too far down for a header.")
    if at:
        notes.append(f"header in row {head[at][0]}")
    units = options.units_row
    if units is None:
        units = at + 2 < len(grid) and _is_units(grid[at + 1], values)
    if units and at + 1 < len(head):
        notes.append(f"units in row {head[at + 1][0]}")
    return head[at][1], head[at + 1 + units :]


def _mostly_values(cells: list[str]) -> bool:
    present = [cell for cell in cells if cell.lower() not in GAPS]
    return sum(bool(_VALUE.fullmatch(cell)) for cell in present) > len(present) / 2


def _is_word(cell: str) -> bool:
    return bool(cell) and not _VALUE.fullmatch(cell)


def _is_units(row: list[str], values: list[int]) -> bool:
    cells = [row[j] for j in values if row[j]]
    words = [cell for cell in cells if cell.lower() not in GAPS and cell != "1"]
    if not words or any(re.match(r"[<>≤≥$€£+\-]?\s*\d+([.,\s]|\w|$)", word) for word in words):
        return False
    known = sum(bool(_UNIT.fullmatch(word)) for word in words)
    return all(map(_is_word, words)) and 2 * known >= len(words)


def _header_index(
    grid: list[list[str]], filled: list[int], values: list[int], numbers: list[int]
) -> int:
    """The header is the last row of words above the data, unless that is a row of units."""

    def is_data(row: list[str]) -> bool:
        cells = [row[j] for j in values if row[j].lower() not in GAPS]
        return len(cells) > len(values) / 2 and not any(map(_is_word, cells))

    def is_complete(row: list[str]) -> bool:
        names = [row[j] for j in filled[1:]]
        return all(names) and len({row[j] for j in filled}) == len(filled)

    start = next((i for i in range(len(grid)) if all(map(is_data, grid[i : i + 3]))), len(grid))
    worded = [
        i
        for i, row in enumerate(grid[:start])
        if sum(_is_word(row[j]) and row[j].lower() not in GAPS for j in values) > len(values) / 2
    ]
    complete = [i for i in worded if is_complete(grid[i])]
    if complete:
        at = complete[-1]
        # Between two complete rows of words, only a break or a line of details marks the first
        # as a preamble. Otherwise the second is units, or data with a bad cell.
        for earlier in reversed(complete[:-1]):
            broken = numbers[at] - numbers[earlier] > at - earlier
            if broken or (at - earlier > 1 and not is_data(grid[earlier + 1])):
                break
            at = earlier
        return at
    wide = [i for i, row in enumerate(grid) if sum(bool(row[j]) for j in filled) > len(filled) / 2]
    at = (wide or [0])[0]
    words = [j for j in filled if _is_word(grid[at][j])]
    if values and all(any(row[j] == grid[at][j] for row in grid[at + 1 :]) for j in words):
        raise ValueError(
            f"Row {numbers[at]} looks like data, not column names. Give --header-row "
            f"{numbers[at]} if it is the header, or --header-row 0 if there is none."
        )
    return at


def _names(header: list[str], body: list[Row]) -> dict[int, str]:
    """The name of each column that has a name or some content, by position."""
    last = max(j for j, cell in enumerate(header) if cell.strip())
    names = {
        j: cell.strip() or f"Unnamed: {j}"
        for j, cell in enumerate(header[: last + 1])
        if cell.strip() or any(cells[j].strip() for _, cells in body if j < len(cells))
    }
    if repeated := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise ValueError(
            f"Duplicate header: more than one column is named {quoted(repeated)}. Rename them, "
            "or give --header-row if the names are in another row."
        )
    return names


def _frame(batch: list[Row], names: dict[int, str], width: int) -> pl.DataFrame:
    needed = max(names) + 1
    for number, cells in batch:
        if len(cells) == width == len(names):
            continue
        if len(cells) < needed or any(c.strip() for j, c in enumerate(cells) if j not in names):
            raise ValueError(
                f"Row {number} has {len(cells)} cells, which do not line up with the "
                f"{len(names)} names of the header: {quoted(cells)}. Mend the row, or check "
                "--separator and --header-row."
            )
    columns = list(zip(*(cells for _, cells in batch), strict=False)) or [()] * needed
    return pl.DataFrame([pl.Series(name, columns[j], pl.String) for j, name in names.items()])


def _rows_before_totals(
    frame: pl.DataFrame, numbers: Array, whole: bool, choice: str | None, notes: list[str]
) -> int:
    kept = len(frame)
    if choice == "keep":
        return kept
    # Other statistics or a footnote may follow a total.
    ends = range(max(kept - _CLOSING_ROWS, 1) + 1, kept + 1)
    kept = next((end - 1 for end in ends if _is_labelled(frame[:end], _TOTAL)), kept)
    while kept > 1 and (_is_labelled(frame[:kept], _CLOSING) or (whole and _adds_up(frame[:kept]))):
        kept -= 1
    if choice == "drop":
        kept = max(min(kept, len(frame) - 1), 0)
        notes.append(f"{len(frame) - kept} closing row(s) left out")
    elif kept < len(frame):
        raise ValueError(
            f"Row {numbers[kept]} looks like a total of the rows above: "
            f"{quoted(frame.row(kept))}. Give --total-row drop, or --total-row keep if it is data."
        )
    return kept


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
