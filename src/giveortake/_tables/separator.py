"""Which character separates the cells of a text file."""

from __future__ import annotations

import re
from collections import Counter

from clevercsv.consistency import ConsistencyDetector
from clevercsv.dialect import SimpleDialect

SEPARATORS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}
"""The marks that cells are least likely to hold come first."""

_SETTING = re.compile(r"\s*[^\W\d][^,;\t|]*?(: |=)[^,;\t|]*$")
_QUOTED = re.compile(r'(?<![^,;\t| \n])"(?:[^"]|"")*+"(?![^,;\t| \n])')
_NUMBER = re.compile(r"(?<![\w.])\d[\d.]*")
_ONLY_NUMBERS = re.compile(r"[\s+\-]*[\d.]+([eE][+\-]?\d+)?(\s+[+\-]?[\d.]+([eE][+\-]?\d+)?)*\s*")
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 30, 1000
"""CleverCSV tests the type of every cell for every candidate, so it gets a small sample."""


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
