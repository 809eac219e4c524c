"""The table among the rows of a file, as chunks of cells."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import chain, dropwhile, islice, takewhile

import numpy as np
import polars as pl

from giveortake._core import limits
from giveortake._core.messages import fold, quoted
from giveortake._core.types import Array
from giveortake._tables.footer import rows_before_notes, total_rows
from giveortake._tables.grids import as_wells, find_grids
from giveortake._tables.header import Head, are_formats, ends_in_remark, is_comment
from giveortake._tables.options import ReadOptions
from giveortake._tables.shape import HEAD_ROWS, Misquoted, Row, Shape, is_word, label

CHUNK_CELLS = 1_000_000
_HEAD_CELLS = 8_000
"""Enough to see a table's shape under a long preamble, whose rows have few cells."""


class Layout:
    """Where a file's table lies. `text` names columns in which a word is no sign of a note."""

    def __init__(
        self, rows: Iterator[Row], options: ReadOptions, notes: list[str], text: Collection[str]
    ) -> None:
        self._options, self._notes = options, notes
        rows = _within(rows, options)
        first = _first_rows(rows)
        if not first:
            where = f" from row {options.header_row} on" if options.header_row else ""
            raise ValueError(f"It is empty{where}.")
        if options.header_row is None and len(find_grids(first)) > 1:
            first = as_wells([*first, *rows], notes)
            self._options = options = replace(options, header_row=1, units_row=False)
        candidates = [cells for _, cells in first[1 if options.header_row else 0 :]]
        candidates = [cells for cells in candidates if not is_comment(cells, None, options)]
        head = Head(first, Shape.commonest(candidates or [cells for _, cells in first]), options)
        self._header, start = head.find_names(notes)
        words = {at for at, name in enumerate(self._header) if fold(name) in set(map(fold, text))}
        self._shape = replace(head.shape, values=sorted(set(head.shape.values) - words))
        head = replace(head, shape=self._shape)
        units: list[str] = []
        described = range(start, start + head.count_descriptions(start))
        for at in described:
            if not units and head.has_units(at):
                notes.append(f"units in row {first[at][0]}")
                units = head.names(at)
            else:
                notes.append(f"row {first[at][0]} left out, as it describes the columns")
        start = described.stop
        body = list(self._data_rows(iter(first[start:])))
        self._names = _names(self._header, body[: rows_before_notes(body, self._shape)])
        self.units = {} if not units or are_formats(units) else _units(self._names, units)
        """What the row of units says, by column."""
        self._rows = chain(body, self._data_rows(rows))

    @property
    def names(self) -> list[str]:
        return list(self._names.values())

    def chunks(self) -> Iterator[tuple[pl.DataFrame, Array]]:
        """The table's cells as they were typed, a chunk at a time, with their row numbers."""
        size = max(CHUNK_CELLS // len(self._header), 100)
        closing = min(size // 2, HEAD_ROWS)  # the last rows stay together, to find the table's end
        batch, is_whole = list(islice(self._rows, size)), True
        while len(following := list(islice(self._rows, closing))) == closing:
            yield self._frame(batch)
            batch, is_whole = following + list(islice(self._rows, size - closing)), False
        yield self._last_chunk(batch + following, is_whole)

    def _data_rows(self, rows: Iterator[Row]) -> Iterator[Row]:
        """Without comments, nor the header again, as pages and joined files have it."""
        mark, header = self._options.comment_mark, self._header
        for row in rows:
            cells = row[1]
            if mark and mark in cells[0] and is_comment(cells, self._shape, self._options):
                self._note("comments left out")
            elif cells == header and self._shape.n_words(cells):
                self._note("repeats of the header left out")
            elif len(cells) > len(header) and ends_in_remark(cells, self._shape):
                self._note("words after a row's last cell left out")
                yield row[0], cells[: len(header)]
            else:
                yield row

    def _last_chunk(self, batch: list[Row], is_whole: bool) -> tuple[pl.DataFrame, Array]:
        end = len(batch) if self._options.last_row else rows_before_notes(batch, self._shape)
        if end < len(batch):
            number, cells = batch[end]
            self._note(f"notes from row {number} on left out ({label(cells)[:40]!r})")
        frame, numbers = self._frame(batch[:end])
        choice = self._options.total_row
        totals = [] if choice == "keep" else total_rows(frame, is_whole)
        if choice == "drop":
            totals = totals or list(range(len(batch) - 1, len(frame)))
            self._note(f"{len(batch) - len(frame) + len(totals)} closing row(s) left out")
        elif totals:
            more = f", with row(s) {', '.join(map(str, numbers[totals[1:]]))}" * (len(totals) > 1)
            raise ValueError(
                f"Row {numbers[totals[0]]} looks like a total of the rows above: "
                f"{quoted(frame.row(totals[0]))}. Give --total-row drop to leave it out{more}, or "
                "--total-row keep if it is data."
            )
        kept = np.setdiff1d(np.arange(len(frame)), totals)
        return frame[kept], numbers[kept]

    def _frame(self, batch: list[Row]) -> tuple[pl.DataFrame, Array]:
        names, needed = self._names, max(self._names) + 1
        for number, cells in batch:
            if isinstance(cells, Misquoted):
                raise ValueError(f"Row {number} has a stray or unclosed quote: {quoted(cells)}.")
            if len(cells) == len(names) == needed:
                continue
            if len(cells) < needed or any(c.strip() for j, c in enumerate(cells) if j not in names):
                raise ValueError(
                    f"Row {number} has {len(cells)} cells, which do not line up with the "
                    f"{len(names)} names of the header: {quoted(cells)}. Mend the row"
                    f"{self._advice(batch, number)}."
                )
        columns = list(zip(*(cells for _, cells in batch), strict=False)) or [()] * needed
        frame = pl.DataFrame([pl.Series(name, columns[j], pl.String) for j, name in names.items()])
        return frame, np.array([number for number, _ in batch], int)

    def _advice(self, batch: list[Row], number: int) -> str:
        """On a row that does not line up: only flags that would lose none of the good rows."""
        good = [own for own, cells in batch if len(cells) == len(self._header)]
        if not good or number < good[0]:
            return ", or give --separator or --header-row (0 for none)"
        return f", or give --last-row {number - 1} if it is no data" if number > good[-1] else ""

    def _note(self, note: str) -> None:
        if note not in self._notes:
            self._notes.append(note)


def _within(rows: Iterator[Row], options: ReadOptions) -> Iterator[Row]:
    """The rows that are not blank, between any first and last that the user gave."""
    if first := options.header_row:
        rows = dropwhile(lambda row: row[0] < first, rows)
    if last := options.last_row:
        rows = takewhile(lambda row: row[0] <= last, rows)
    return (row for row in rows if row[1] and (row[1][0].strip() or "".join(row[1]).strip()))


def _first_rows(rows: Iterator[Row]) -> list[Row]:
    first: list[Row] = []
    n_cells = 0
    for row in islice(rows, HEAD_ROWS):
        limits.check_limit("columns", len(row[1]), limits.COLUMNS)
        first.append(row)
        n_cells += len(row[1]) - row[1].count("")
        if n_cells > _HEAD_CELLS and len(first) >= 50:
            break
    return first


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


def _units(names: dict[int, str], cells: list[str]) -> dict[str, str]:
    bare = [re.sub(r"^[\[(](.*)[\])]$|^in (.*)", r"\1\2", cell.strip()) for cell in cells]
    return {names[at]: unit for at, unit in enumerate(bare) if at in names and is_word(unit)}
