"""The rows of a text file."""

from __future__ import annotations

import codecs
import csv
import gzip
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import charset_normalizer
from clevercsv.consistency import ConsistencyDetector
from clevercsv.dialect import SimpleDialect

from giveortake._core import limits
from giveortake._tables.options import ReadOptions
from giveortake._tables.shape import HEAD_ROWS, Misquoted, Row, value_positions

_ENCODINGS = ("utf_8", "utf_16", "cp1252")
"""In order of preference: most bytes are valid cp1252, while valid UTF-8 is no accident."""
_HEAD_BYTES = 2**22
_HEAD_CHARACTERS = 2**18
"""Enough for a long preamble, and little beside a file that is slow to read."""
SEPARATORS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}
"""The marks that cells are least likely to hold come first."""

_SETTING = re.compile(r"\s*[^\W\d][^,;\t|]*?(: |=)[^,;\t|]*$")
_QUOTED = re.compile(r'(?<![^,;\t| \n])"(?:[^"]|"")*+"(?![^,;\t| \n])')
_NUMBER = re.compile(r"(?<![\w.])\d[\d.]*")
_ONLY_NUMBERS = re.compile(r"[\s+\-]*[\d.]+([eE][+\-]?\d+)?(\s+[+\-]?[\d.]+([eE][+\-]?\d+)?)*\s*")
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 30, 1000
"""CleverCSV tests the type of every cell for every candidate, so it gets a small sample."""


def text_rows(path: Path, packed: bool, options: ReadOptions, notes: list[str]) -> Iterator[Row]:
    with open(path, "rb") as raw:
        stream: Any = gzip.GzipFile(fileobj=raw) if packed else raw
        if packed:
            _check_packing(stream, raw)
        encoding = options.encoding or _encoding(stream.read(_HEAD_BYTES))
        stream.seek(0)
        with io.TextIOWrapper(stream, _codec(encoding), newline="") as file:
            try:
                yield from _split(_lines(file), options, notes, encoding)
            except UnicodeError:
                raise ValueError(f"It is not all {encoding} text. Give --encoding.") from None


def _check_packing(stream: gzip.GzipFile, raw: io.BufferedReader) -> None:
    """Refuse a file that unpacks out of all proportion; small ones may pack as they like."""
    if stream.seek(2**28) == 2**28:
        what = "unpacked bytes for each packed one"
        limits.check_limit(what, 2**28 // raw.tell(), limits.PACKING_RATIO, "Unpack it first.")
    stream.seek(0)


def _encoding(head: bytes) -> str:
    if len(head) == _HEAD_BYTES and (end := head.rfind(b"\n")) > 0:
        head = head[: end + end % 2]  # whole characters, in UTF-8 and in either order of UTF-16
    # Tables are mostly digits and marks, which the default threshold rejects as noise.
    matches = charset_normalizer.from_bytes(head, cp_isolation=list(_ENCODINGS), threshold=10.0)
    readable = [name for match in matches for name in match.could_be_from_charset]
    if not readable:
        raise ValueError("It is not UTF-8, UTF-16 or cp1252 text. If it is text, give --encoding.")
    return min(readable, key=_ENCODINGS.index).replace("_", "-")


def _codec(encoding: str) -> str:
    try:
        name = codecs.lookup(encoding).name
    except LookupError:
        raise ValueError(f"There is no encoding {encoding!r}.") from None
    return "utf-8-sig" if name == "utf-8" else name


def _lines(file: io.TextIOWrapper) -> Iterator[str]:
    for number, line in enumerate(iter(partial(file.readline, limits.LINE_CHARACTERS + 1), ""), 1):
        if len(line) > limits.LINE_CHARACTERS:
            raise ValueError(
                f"Too many characters in row {number}: the limit is {limits.LINE_CHARACTERS:,}."
            )
        if "\0" in line:
            raise ValueError(f"Row {number} holds a NUL character. If it is text, give --encoding.")
        yield line


def _split(
    lines: Iterator[str], options: ReadOptions, notes: list[str], encoding: str
) -> Iterator[Row]:
    separator, first = options.separator, next(lines, "")
    if declared := re.fullmatch(r'"?sep=(.)"?[,;\t]*\s*', first, re.IGNORECASE):
        first, separator = "\n", separator or declared[1]
    start = options.header_row or 1
    end = options.last_row if options.last_row is None else max(options.last_row, start)
    lines = islice(chain([first], lines), start - 1, end)
    head = _head(lines)
    comment = options.comment_mark
    separator = _named(separator) if separator else find_separator(head, comment)
    name = next((name for name, mark in SEPARATORS.items() if mark == separator), repr(separator))
    notes += [f"{name}-separated", encoding]
    spaced = separator == " " or any(f'{separator} "' in line for line in head)
    splitter = _Splitter(separator, spaced, comment, options.fill, notes)
    return splitter.rows(chain(head, lines), start)


def _head(lines: Iterator[str]) -> list[str]:
    head, size = [], 0
    for line in islice(lines, HEAD_ROWS):
        head.append(line)
        size += len(line)
        if size > _HEAD_CHARACTERS and len(head) > 20:
            break
    return head


def _named(separator: str) -> str:
    separator = (SEPARATORS | {"\\t": "\t"}).get(separator, separator)
    if len(separator) != 1:
        raise ValueError(f"The separator must be one character or one of {', '.join(SEPARATORS)}.")
    return separator


@dataclass(frozen=True)
class _Splitter:
    """From lines to rows. A quote that is out of place spoils no line but its own."""

    separator: str
    spaced: bool
    comment: str
    fill: bool
    notes: list[str]

    def rows(self, lines: Iterator[str], number: int) -> Iterator[Row]:
        if self.separator == " ":
            lines = (re.sub(r"^#(?=[^\W\d])", "# ", line.strip()) + "\n" for line in lines)
            lines = (line.replace("\t", " ") for line in lines)
        returned: list[str] = []
        cells: list[str] = []
        while line := (returned.pop() if returned else next(lines, "")):
            if '"' not in line:
                cells = self._literal(line)
                yield number, cells
                number += 1
                continue
            taken = [line]
            record = self._record(line, _following(returned, lines, taken))
            if record is None or self._swallows_rows(taken):
                returned += reversed(taken[1:])
                record, taken = self._misquoted(line, cells), [line]
            cells = record
            yield number, cells
            number += len(taken)

    def _literal(self, line: str) -> list[str]:
        cells = line.rstrip("\r\n").split(self.separator)
        if self.separator == " ":
            return [cell for cell in cells if cell]
        return [cell.lstrip(" ") for cell in cells] if self.spaced else cells

    def _record(self, line: str, following: Iterator[str]) -> list[str] | None:
        """The cells of the record that starts on this line, or None if its quotes do not pair."""
        is_marked = self.comment and line.lstrip().startswith(self.comment)
        is_comment = is_marked and not self._literal(line)[0].strip()[1:].isalnum()
        lines = [line] if is_comment else chain([line], following)
        reader = csv.reader(
            lines, delimiter=self.separator, skipinitialspace=self.spaced, strict=True
        )
        usual = csv.field_size_limit(limits.LINE_CHARACTERS)
        try:
            return next(reader)
        except csv.Error:
            return None
        finally:
            csv.field_size_limit(usual)

    def _swallows_rows(self, lines: list[str]) -> bool:
        """Whether the lines of one record are each a whole row, of one shape."""
        if len(lines) == 1:
            return False
        rows = [self._literal(line) for line in lines]
        if len({len(cells) for cells in rows}) > 1 or len(rows[0]) == 1:
            return False
        return bool(set.intersection(*(set(value_positions(cells)) for cells in rows)))

    def _misquoted(self, line: str, above: list[str]) -> list[str]:
        """A line whose quotes do not pair. If each stands alone, they are ditto marks."""
        cells = self._literal(line)
        dittos = [at for at, cell in enumerate(cells) if cell.strip() == '"']
        if len(dittos) < line.count('"') or len(cells) != len(above):
            return Misquoted(cells)
        for at in dittos:
            cells[at] = above[at] if self.fill else ""
        note = "ditto marks as the cell above" if self.fill else "ditto marks as gaps"
        if note not in self.notes:
            self.notes.append(note)
        return cells


def _following(returned: list[str], lines: Iterator[str], taken: list[str]) -> Iterator[str]:
    """The next lines, each noted in `taken` so that it can be given back."""
    while line := (returned.pop() if returned else next(lines, "")):
        taken.append(line)
        yield line


def find_separator(head: list[str], comment: str) -> str:
    """Of the marks that the lines of the table have in common, the one CleverCSV scores best."""
    marks, sample = _table_lines(head, comment)
    dialects = [SimpleDialect(mark, "", "") for mark in marks]
    scores = ConsistencyDetector(skip=False).compute_consistency_scores(sample, dialects)
    return max(marks, key=lambda mark: scores[SimpleDialect(mark, "", "")].Q or 0.0)


def _table_lines(head: list[str], comment: str) -> tuple[list[str], str]:
    """Of the lines that have the same marks, those with the most cells; and their marks."""
    lines = _without_asides(head, comment)
    marks = [_marks(line) for line in lines]
    cells: Counter[str] = Counter()
    for line, found in zip(lines, marks, strict=True):
        cells[found] += len(_NUMBER.findall(line)) + len(found.strip(" "))
    counts = Counter(marks)
    best = max(
        cells, key=lambda found: (min(counts[found], cells[found]) > 1, cells[found]), default=""
    )
    if not best:
        return [","], ""
    chosen = [at for at, found in enumerate(marks) if found == best][:_SAMPLE_LINES]
    first = chosen[0]
    if first and _NUMBER.search(lines[first]):  # the header lacks marks that only cells hold
        if best == " " and not marks[first - 1] and not _ONLY_NUMBERS.fullmatch(lines[first]):
            return [","], ""  # one name, over cells such as "5 mg"
        chosen.insert(0, first - 1)
    sample = [re.sub(" +", " ", lines[at]) for at in chosen]
    if best == "," and all(" " in line and ", " not in line for line in sample):
        best += " "  # the commas may be decimal marks
    return list(best), "\n".join(sample)


def _without_asides(head: list[str], comment: str) -> list[str]:
    """The lines that are not blank, comments or settings, with quoted cells made plain."""
    lines = [line.strip(" \r\n") for line in head if line.strip()]
    if comment:
        lines = [line for line in lines if not line.startswith(comment)] or lines
    lines = [line for line in lines if not _SETTING.match(line[:_SAMPLE_CHARACTERS])] or lines
    text = _QUOTED.sub(lambda cell: re.sub(r'[,;\t| \n"]', "", cell[0]) or "a", "\n".join(lines))
    return [line[:_SAMPLE_CHARACTERS] for line in text.split("\n")]


def _marks(line: str) -> str:
    found = "".join(mark for mark in SEPARATORS.values() if mark in line)
    return found.rstrip(" ") or found
