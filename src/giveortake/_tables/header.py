"""What stands above a table's rows: a preamble, the names, and their units."""

from __future__ import annotations

import re
from dataclasses import dataclass

from giveortake._tables.options import ReadOptions
from giveortake._tables.shape import (
    Row,
    Shape,
    filled_positions,
    is_aside,
    is_value,
    is_word,
    stem,
    value_positions,
)

_UNIT = re.compile(
    r"[\[(].*[\])]|in .+|.*[°%µμ²³^$€£].*|\w{1,5}(/\w{1,5})+|[a-w]|"
    r"[kmcdnpug]?(m|g|l|s|v|a|w|j|n|pa|hz|mol|wh|bar|b)[23]?|"
    r"(sec|min|hr|hour|day|week|month|year|yr|gram|met(er|re)|inch|lb|deg(ree)?|count|unit|pc)e?s?|"
    r"(volt|watt|amp)s?|deg(ree)?s? ?[cf]|"
    r"pp[mb]|psi|rpm|mph|mpg|ft|in|oz|hp|kcal|ohm|rad|usd|eur|gbp|chf|a\.u\.|text|date|none|n/a",
    re.IGNORECASE,
)
_FORMAT = re.compile(
    r"\d*[sdn]|\(?[AIFEG]\d+(\.\d+)?\)?|%[-\d.]*[sdifeg]|[-=+:]{3,}|"
    r"(?i:(int|float)\d*|integer|double|real|numeric|str|string|char|text|date|datetime|bool)"
)
"""The codes of RDB, Fortran and printf, the names of types, and a ruled line."""
_MOST_HEADER_ROWS = 5
"""Names, titles, units, sampling and a ruled line. A longer run of words is a list of settings."""
_DRESSED = r"[<>≤≥$€£+\-]?\s*\d+([.,\s]|\w|$)"


@dataclass(frozen=True)
class Head:
    """The first rows of a file, and the shape of the table among them."""

    rows: list[Row]
    shape: Shape
    options: ReadOptions

    def find_names(self, notes: list[str]) -> tuple[list[str], int]:
        """The cells of the header, and the position of the first row under it."""
        given = self.options.header_row
        if given:
            if self.rows[0][0] != given:
                raise ValueError(f"Row {given} is blank, so it cannot be the header.")
            at, is_header = 0, True
        else:
            at, is_header = self._top()
        number = self.rows[at][0]
        if not is_header:
            notes.append(f"no header, data from row {number}")
            width = self.shape.filled[-1] + 1
            return [f"column {position + 1}" for position in range(width)], at
        if at or (given or 0) > 1:
            notes.append(f"header in row {number}")
        return self._with_groups(at, notes), at + 1

    def _with_groups(self, at: int, notes: list[str]) -> list[str]:
        """Names that repeat take the heading that stands over their group of columns."""
        names = [cell.strip() for cell in self.names(at)]
        repeated = {name for name in names if name and names.count(name) > 1}
        if not (repeated and at and self._is_joined(at - 1, at)):
            return self.names(at)
        above: list[str] = [*map(str.strip, self.rows[at - 1][1]), *[""] * len(names)]
        headings = [next(filter(None, above[at::-1]), "") for at in range(len(names))]
        joined = [
            f"{heading} {name}".strip() if name in repeated else name or own
            for name, heading, own in zip(names, headings, above, strict=False)
        ]
        notes.append(f"names that repeat joined to their headings in row {self.rows[at - 1][0]}")
        return joined

    def count_descriptions(self, start: int) -> int:
        """How many rows from this position describe the columns, as units and questions do."""
        if self.options.units_row is False:
            return 0
        end = start + self.has_units(start)
        while end < len(self.rows) and self._describes(end, is_further=end > start):
            end += 1
        has_data = end < len(self.rows) and self.shape.n_values(self.rows[end][1])
        return end - start if has_data else int(self.has_units(start))

    def _describes(self, at: int, is_further: bool = False) -> bool:
        """Whether a row has no value where the table has, and is no bad row of the table either."""
        cells = self.names(at)
        if self._is_comment(cells) or not self.shape.lines_up(cells) or value_positions(cells):
            return False
        if are_formats(cells) and any(len(cell) > 3 for cell in cells):
            return True
        labels = [j for j in self.shape.filled if j not in self.shape.values and is_word(cells[j])]
        later = [row for _, row in self.rows[at + 1 :] if self.shape.fits(row)]
        if any(stem(cells[j]) == stem(row[j]) for j in labels for row in later):
            return False
        words = [cells[j].strip() for j in self.shape.values if is_word(cells[j])]
        if any(re.match(_DRESSED, word) for word in words):
            return False
        # One word, once or in every column, is as likely a failed reading.
        return len(set(words)) > 1 or (bool(words) and (is_further or _is_long(words[0])))

    def has_units(self, at: int) -> bool:
        """Whether the row at this position holds units or formats."""
        if self.options.units_row is not None:
            return self.options.units_row and at < len(self.rows)
        if at + 1 >= len(self.rows):
            return False
        cells = self.names(at)
        if are_formats(cells) and not are_formats(self.rows[at + 1][1]):
            return self.shape.n_words(cells) > 0 or any(len(cell) > 2 for cell in cells)
        if {cell.strip() for cell in cells} - {""} == {"-"}:  # no unit, unless gaps are so spelt
            return not any("-" in row for _, row in self.rows[at + 1 :])
        under = [cells[position].strip() for position in self.shape.values if position < len(cells)]
        words = [cell for cell in under if is_word(cell)]
        if not words or any(is_value(cell) and cell != "1" for cell in under):
            return False
        if any(re.match(_DRESSED + "|[xyzXYZ]$", word) for word in words):
            return False
        return 2 * sum(bool(_UNIT.fullmatch(word)) for word in words) >= len(words)

    def _top(self) -> tuple[int, bool]:
        """The position of the table's first row, and whether that is a header."""
        first = self._first_data()
        wanted = self.options.header_row != 0
        if wanted and (at := self._row_of_words(first)) is not None:
            return at, True
        at = self._start_of_block(first, wanted)
        if not wanted:
            return at, False
        if not self._looks_like_data(at):
            return at, True
        above = self.rows[at - 1][1]
        if at and self._is_joined(at - 1, at) and self._may_be_header(above):
            return at - 1, True  # names that do not line up, which is reported with the first row
        if _may_be_names([self.rows[at][1][position] for position in self.shape.values]):
            number = self.rows[at][0]
            is_grid = [cells[0].strip() for _, cells in self.rows[at + 1 : at + 3]] == ["A", "B"]
            raise ValueError(
                f"Row {number} looks like data, not column names. Give --header-row "
                f"{number} if it is the header, or --header-row 0 if there is none."
                + " A plate is read well by well once it has two named grids."
                * is_grid
            )
        return at, False

    def _first_data(self) -> int:
        """Where three rows in a row first fit the shape; a preamble has one such row at most."""
        fits = [self.shape.fits(cells) and not self._is_comment(cells) for _, cells in self.rows]
        starts = (at for at in range(len(fits)) if all(fits[at : at + 3]))
        return next(starts, fits.index(True) if any(fits) else 0)

    def _row_of_words(self, first: int) -> int | None:
        """The header, if it has words where the rows under it have values."""
        worded = [at for at in range(first + 1) if self._is_worded(self.names(at))]
        complete = [at for at in worded if self._is_complete(self.names(at))]
        if not worded:
            return None
        at = (complete or worded)[-1]
        top = at
        while top - 1 in worded and self._is_under_names(top):
            top -= 1
        if 0 < at - top < _MOST_HEADER_ROWS:
            return top
        for earlier in reversed([position for position in complete if position < at]):
            if not self._is_in_table_of(earlier, at):
                break
            at = earlier
        return at

    def _is_in_table_of(self, earlier: int, at: int) -> bool:
        """Whether a row of words is a bad row under an earlier header, and not the header."""
        if self._is_comment(self.rows[earlier][1]) or not self._is_joined(earlier, at):
            return False
        if between := [cells for _, cells in self.rows[earlier + 1 : at]]:
            data = (cells for cells in between if not self._is_comment(cells))
            return all(self.shape.lines_up(row) and not self.shape.n_words(row) for row in data)
        # Several rows of words are a list of settings. Beside text, bad rows look more like them.
        depth = 2 if self.shape.values == self.shape.filled else 4
        above = [cells for _, cells in self.rows[max(at - depth, 0) : at]]
        are_settings = all(self._is_row(cells) and not self._is_comment(cells) for cells in above)
        return not (at >= depth and are_settings and self._is_joined(at - depth, at))

    def _start_of_block(self, first: int, with_header: bool) -> int:
        """Up from the data, for as long as rows line up, and to the first that has a word."""
        start = first
        for at in reversed(range(first)):
            if self.shape.n_words(self.rows[start][1]):
                break
            cells = self.rows[at][1]
            if self._is_comment(cells) and (self.shape.values or cells[0].strip() != "#"):
                continue
            if not self._is_row(cells):
                has_gaps = self.shape.lines_up(cells) and not self.shape.n_words(cells)
                if has_gaps and self._is_joined(at, at + 1):
                    continue
                break
            if self.shape.n_words(cells) and not with_header:
                break
            start = at
        return start

    def _looks_like_data(self, at: int) -> bool:
        """Whether a row has values, and no word but those that come again under it."""
        cells = self.rows[at][1]
        if not self.shape.values or not self.shape.lines_up(cells) or self.shape.n_words(cells):
            return False
        later = [row for _, row in self.rows[at + 1 :] if self.shape.lines_up(row)]
        words = [position for position in self.shape.filled if is_word(cells[position])]
        return all(stem(cells[j]) in {stem(row[j]) for row in later} for j in words)

    def names(self, at: int) -> list[str]:
        """A row's cells, without a label such as "#" or "Columns:" in front of the names.
        Where spaces separate, a unit in brackets goes with the name before it."""
        cells = self.rows[at][1]
        joined = re.split(r" (?![\[(])", " ".join(cells))
        if len(cells) > len(joined) >= self.shape.length and all(cells):
            cells = joined
        extra = len(cells) - self.shape.length
        if extra > 0 and cells[-1].strip() and re.fullmatch(r".*:|\W+", cells[extra - 1].strip()):
            return cells[extra:]
        return cells

    def _is_worded(self, cells: list[str]) -> bool:
        under = [cells[at] for at in self.shape.values if at < len(cells)]
        n_names = sum(is_word(cell) or cell.strip().isalpha() for cell in under)
        has_words = self.shape.n_words(cells) > 0 and 2 * n_names > len(self.shape.values)
        return has_words and self.shape.lines_up(cells) and not is_aside(cells)

    def _is_complete(self, cells: list[str]) -> bool:
        """Whether each column has a name of its own. The first may lack one, as an index does."""
        names = [cells[at].strip() for at in self.shape.filled]
        return all(names[1:]) and len(set(names)) == len(names)

    def _may_be_header(self, cells: list[str]) -> bool:
        names = [cells[at] for at in filled_positions(cells)]
        is_plain = not (is_aside(cells) or self._is_comment(cells))
        return (
            is_plain and len(names) > 1 and self.shape.is_wide(cells) and all(map(is_word, names))
        )

    def _is_row(self, cells: list[str]) -> bool:
        return self.shape.lines_up(cells) and self.shape.is_wide(cells) and not is_aside(cells)

    def _is_joined(self, upper: int, lower: int) -> bool:
        """Whether no blank row lies between two rows."""
        return self.rows[lower][0] - self.rows[upper][0] == lower - upper

    def _is_comment(self, cells: list[str]) -> bool:
        return is_comment(cells, self.shape, self.options)

    def _is_under_names(self, at: int) -> bool:
        """Whether a row of words describes the row above, and cannot be the header."""
        if self._is_comment(self.rows[at - 1][1]) and not self._is_comment(self.rows[at][1]):
            return False
        cells = self.names(at)
        above = self.names(at - 1)
        are_names = self._is_complete(above) and not value_positions(above)
        # Settings are a label and a value, so two columns need more of a sign.
        is_clear = len(self.shape.filled) > 2 or any(map(_is_long, cells))
        if are_names and is_clear and self._is_joined(at - 1, at) and self._describes(at):
            return True
        beside = [cells[j].strip() for j in self.shape.filled if j not in self.shape.values]
        names_text = any(is_word(cell) and not _UNIT.fullmatch(cell) for cell in beside)
        return self.has_units(at) and (bool(self.options.units_row) or not names_text)


def is_comment(cells: list[str], shape: Shape | None, options: ReadOptions) -> bool:
    """Whether a row starts with the comment mark, and not as labels such as #12 or #N/A do."""
    first, mark = cells[0].strip(), options.comment_mark
    if not (mark and first.startswith(mark)):
        return False
    if options.comment is not None:
        return True
    if not is_word(first):
        return False
    if not re.match(r"#\w", first):
        return True
    if shape is None:
        return False
    is_alone = " " in first and len(filled_positions(cells)) == 1 < len(shape.filled)
    return 0 in shape.values or not shape.lines_up(cells) or is_alone


def ends_in_remark(cells: list[str], shape: Shape) -> bool:
    """Whether a whole row of the table is followed by words, such as "Provisional"."""
    row, extra = cells[: shape.length], [cell for cell in cells[shape.length :] if cell.strip()]
    if not extra or shape.filled[-1] not in shape.values or shape.n_words(row):
        return False
    return bool(shape.n_values(row)) and all(
        not re.search(r"\d", cell) and not _UNIT.fullmatch(cell.strip()) for cell in extra
    )


def _is_long(cell: str) -> bool:
    """Whether a cell is a sentence or markup, which says more than a name does."""
    return bool(re.search(r"^\s*[{<].*[}>]\s*$|\w \w.*\?\s*$|(\S+ ){4}", cell))


def are_formats(cells: list[str]) -> bool:
    return all(_FORMAT.fullmatch(cells[at].strip()) for at in filled_positions(cells))


def _may_be_names(cells: list[str]) -> bool:
    """Whether values could name columns, as years, counters and rising wavelengths do."""
    if all(cell.strip().isdecimal() for cell in cells):
        return True
    try:
        numbers = [float(cell.replace(",", ".")) for cell in cells]
    except ValueError:
        return False
    return len(numbers) > 3 and numbers in (sorted(numbers), sorted(numbers, reverse=True))
