"""The rows of a text file."""

from __future__ import annotations

import codecs
import csv
import gzip
import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import charset_normalizer
import clevercsv

from giveortake._core import limits
from giveortake._tables.options import ReadOptions

Row = tuple[int, list[str]]
"""A row's number in its file, from 1, and its cells."""

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|", "space": " "}
_HEAD_BYTES = 2**22


def text_rows(path: Path, packed: bool, options: ReadOptions, notes: list[str]) -> Iterator[Row]:
    with open(path, "rb") as raw:
        stream: Any = gzip.GzipFile(fileobj=raw) if packed else raw
        if packed:
            _check_packing(stream, raw)
        encoding = options.encoding or _encoding(stream.read(_HEAD_BYTES))
        stream.seek(0)
        with io.TextIOWrapper(stream, _codec(encoding), newline="") as file:
            try:
                yield from _split(_lines(file), options.separator, notes, encoding)
            except UnicodeError:
                raise ValueError(f"It is not all {encoding} text. Give --encoding.") from None


def _check_packing(stream: gzip.GzipFile, raw: io.BufferedReader) -> None:
    """Refuse a file that unpacks out of all proportion; small ones may pack as they like."""
    if stream.seek(2**28) == 2**28:
        what = "unpacked bytes for each packed one"
        limits.check_limit(what, 2**28 // raw.tell(), limits.PACKING_RATIO, "Unpack it first.")
    stream.seek(0)


def _encoding(head: bytes) -> str:
    if len(head) == _HEAD_BYTES:
        head = head[: head.rfind(b"\n")]
    # Tables are mostly digits and marks, which the default threshold rejects as noise.
    matches = charset_normalizer.from_bytes(
        head, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10.0
    )
    readable = {name for match in matches for name in match.could_be_from_charset}
    for name in ("utf_8", "utf_16", "cp1252"):
        if name in readable:
            return name.replace("_", "-")
    raise ValueError("It is not UTF-8, UTF-16 or cp1252 text. If it is text, give --encoding.")


def _codec(encoding: str) -> str:
    try:
        name = codecs.lookup(encoding).name
    except LookupError:
        raise ValueError(f"There is no encoding {encoding!r}.") from None
    return "utf-8-sig" if name == "utf-8" else name


def _lines(file: io.TextIOWrapper) -> Iterator[str]:
    for number, line in enumerate(iter(partial(file.readline, limits.LINE_CHARACTERS + 1), ""), 1):
        if len(line) > limits.LINE_CHARACTERS:
            limits.check_limit(f"characters in row {number}", len(line), limits.LINE_CHARACTERS)
        if "\0" in line:
            raise ValueError(f"Row {number} holds a NUL character. If it is text, give --encoding.")
        yield line


def _split(
    lines: Iterator[str], separator: str | None, notes: list[str], encoding: str
) -> Iterator[Row]:
    head = list(islice(lines, 60))
    if head and (declared := re.fullmatch(r'"?sep=(.)"?[,;\t]*\s*', head[0], re.IGNORECASE)):
        head[0], separator = "\n", separator or declared[1]
    sample = "".join(line.rstrip("\r\n")[:2000] + "\n" for line in head if line.strip())
    separator = SEPARATORS.get(separator or "", separator) or _separator(sample)
    separator = "\t" if separator == "\\t" else separator
    if len(separator) != 1:
        raise ValueError(f"The separator must be one character or one of {', '.join(SEPARATORS)}.")
    name = next((name for name, mark in SEPARATORS.items() if mark == separator), repr(separator))
    notes += [f"{name}-separated", encoding]
    lines = chain(head, lines)
    if separator == " ":
        lines = (line.strip().removeprefix("#").replace("\t", " ") + "\n" for line in lines)
    spaced = separator == " " or f'{separator} "' in sample
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=spaced, strict=True)
    number = 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"Row {number} has a stray or unclosed quote ({error}).") from None


def _separator(sample: str) -> str:
    marks = [mark for mark in ",;\t|" if mark in sample]
    dialect = clevercsv.Detector().detect(sample, delimiters=marks) if marks else None
    if dialect is not None and dialect.delimiter:
        return dialect.delimiter
    lines = sample.splitlines()[-20:]
    counts = {mark: sum(mark in line.strip() for line in lines) for mark in [*marks, " "]}
    # No dialect stood out: take a mark that nearly every line has, else it is one column.
    return next((mark for mark, count in counts.items() if count > 0.8 * len(lines)), ",")
