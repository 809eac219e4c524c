"""Tables in files, read whole or a chunk at a time."""

from __future__ import annotations

import gzip
import os
import zipfile
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from python_calamine import CalamineError

from giveortake._core import limits
from giveortake._core.messages import find_column, fold, log, progress, quoted
from giveortake._core.types import Array, FilePath
from giveortake._tables.cells import CellReader
from giveortake._tables.delimited import text_rows
from giveortake._tables.excel import sheet_rows
from giveortake._tables.layout import table_chunks
from giveortake._tables.options import ReadOptions
from giveortake._tables.paths import File, find_files

_FORMS = {b"PAR1": "parquet", b"PK\x03\x04": "excel", b"\xd0\xcf\x11\xe0": "excel"}
_PARQUET_CELLS = 4_000_000
_DAMAGE = (
    pl.exceptions.PolarsError,
    CalamineError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    zlib.error,
    EOFError,
)


def read_table(source: FilePath | Sequence[FilePath], **options: Any) -> pl.DataFrame:
    """Read a table as people really save them, into a polars frame.

    CSV, TSV and whitespace-separated text (also gzipped), Excel and Parquet are told apart by
    their content. What was inferred goes to the logger "giveortake" in one line. What is
    ambiguous, and any cell that does not fit its column, raises a ValueError that names it.

    Parameters
    ----------
    source : path, folder, glob pattern, list of these, or "-" for standard input
    sheet : str or int, optional
        A worksheet's name, or its number from 1.
    encoding, separator : str, optional
    decimal : {".", ","}, optional
    date_order : {"dmy", "mdy"}, optional
    header_row : int, optional
        Counted from 1; 0 if the table has no header.
    units_row : bool, optional
        Whether the row under the header holds units.
    total_row : {"drop", "keep"}, optional
    missing : list of str
        Further spellings of a gap.
    text, numbers : list of str
        Columns to read as categories, or as numbers.
    detection_limit : float, or dict of column to float
        The limit behind cells such as ND. A cell below a limit is read as half of it, and one
        above as the limit. `fit_table` does better for the target: it takes them as censored.
    keep_case : bool, default False
        Keep values apart that differ only in letter case.
    """
    table = scan_table(source, **options)
    frames, size = [], 0
    for chunk in table.chunks("Reading"):
        frames.append(chunk.read(table.columns))
        size += int(frames[-1].estimated_size())
        limits.check_limit("unpacked bytes", size, limits.UNPACKED_BYTES, "Use scan_table.")
    table.announce()
    return concatenate(frames)


def scan_table(source: FilePath | Sequence[FilePath], **options: Any) -> TableSource:
    """Like `read_table`, but lazy: iterating over the result gives frames of bounded size.

    `fit_table`, `predict_table` and `evaluate_table` take the result in place of a path.
    """
    return TableSource(source, ReadOptions(**options))


def concatenate(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Frames in one, where a column of nothing but gaps takes the type that the others have."""
    types = {c.name: c.dtype for frame in frames for c in frame if c.null_count() < len(c)}
    typed = [
        frame.cast({c.name: types.get(c.name, pl.Float64) for c in frame if c.count() == 0})
        for frame in frames
    ]
    return pl.concat(typed, how="vertical_relaxed")


@dataclass(frozen=True)
class Chunk:
    """Some rows of one file. It can be sent to another process, which then reads them."""

    file: str
    form: str
    cells: pl.DataFrame | pl.LazyFrame
    rows: Array | range
    """Their numbers in the file, as its user would count them."""
    start: int
    """How many rows of the table come before."""
    reader: CellReader

    def loaded(self) -> Chunk:
        with naming(self.file):
            return replace(self, cells=self.cells.lazy().collect())

    def raw(self) -> pl.DataFrame:
        """Every column as it stands in the file."""
        return self.loaded().cells  # type: ignore[return-value]

    def read(self, names: list[str]) -> pl.DataFrame:
        """Some columns, typed."""
        with naming(self.file):
            lazy = isinstance(self.cells, pl.LazyFrame)
            raw = self.cells.lazy().select(by_name(names) if lazy else pl.all()).collect()
            return pl.DataFrame([self.reader.read(raw, n, self.rows, self.form) for n in names])

    def censoring(self, name: str) -> Array:
        """For each row, −1 if the truth is below what `read` gives, +1 if above, and else 0."""
        with naming(self.file):
            return self.reader.sides(self.cells.lazy().select(by_name([name])).collect()[:, 0])


def by_name(names: list[str]) -> list[pl.Expr]:
    """Columns by their literal names: polars reads "*" and "^…$" as patterns."""
    return [pl.selectors.matches(f"^{pl.escape_regex(name)}$") for name in names]


class TableSource:
    """One table in one or more files. `columns` has its names and `files` its paths."""

    def __init__(self, source: FilePath | Sequence[FilePath], options: ReadOptions) -> None:
        given = [source] if isinstance(source, str | os.PathLike) else source
        found = {f.path: f for entry in given for f in find_files(os.fspath(entry), self)}
        self.files, self._files = list(found), list(found.values())
        if not self.files:
            raise ValueError(f"There is no table file at {source}.")
        self._notes: list[str] = []
        self._reader = CellReader(options, self._notes)
        self.n_rows = 0
        """Known once the table has been read to its end."""
        self.columns: list[str] = []
        self.has_text = False
        for file in self._files:
            with closing(self._file_chunks(file)) as chunks:
                form, cells, _ = next(chunks)
            names = cells.collect_schema().names()
            self.has_text |= form != "parquet"
            self.columns = self.columns or names
            self._renaming(file, names)
        for kind, names in (("text", options.text), ("number", options.numbers)):
            self._reader.kinds |= {find_column(name, self.columns): kind for name in names}
        for name, limit in options.detection_limits().items():
            covered = self.columns if name is None else [find_column(name, self.columns)]
            self._reader.detection_limits |= dict.fromkeys(covered, limit)
        # Each file shows one value of a partition's column, so all files together settle its kind.
        values = pl.DataFrame([file.partition for file in self._files])
        for name in values.columns:
            with suppress(ValueError):  # a bad value is reported when its own file is read
                self._reader.read(values, name, range(1, len(values) + 1), "text")

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return (chunk.read(self.columns) for chunk in self.chunks("Reading"))

    def chunks(self, stage: str) -> Generator[Chunk, None, None]:
        start = 0
        for file in self._files:
            for form, cells, rows in self._file_chunks(file):
                progress(f"{stage}: {start:,} rows", start / self.n_rows if self.n_rows else None)
                names = cells.collect_schema().names()
                if names != self.columns:
                    cells = cells.rename(self._renaming(file, names)).select(by_name(self.columns))
                yield Chunk(file.label, form, cells, rows, start, self._reader)
                start += len(rows)
        self.n_rows = start

    def expect(self, kinds: dict[str, str], keep_case: bool = False) -> None:
        """Read columns as a job needs them, whatever this file's own cells suggest."""
        options = self._reader.options
        self._reader.options = replace(options, keep_case=keep_case or options.keep_case)
        self._reader.kinds |= kinds

    @property
    def label(self) -> str:
        others = f" and {len(self.files) - 1} more" if len(self.files) > 1 else ""
        return self._files[0].label + others

    @property
    def description(self) -> str:
        """What has been inferred so far, in one line."""
        return f"Read {self.label}: {'; '.join(dict.fromkeys(self._notes))}."

    def announce(self) -> None:
        log.info("%s", self.description)

    def _renaming(self, file: File, names: list[str]) -> dict[str, str]:
        """From a file's names to the table's."""
        wanted = {fold(name): name for name in self.columns}
        mapping = {n: n if n in self.columns else wanted.get(fold(n), n) for n in names}
        if sorted(mapping.values()) != sorted(self.columns):
            odd = sorted(set(mapping.values()) ^ set(self.columns)) or names
            raise ValueError(
                f"{file.label} and {self._files[0].label} disagree on their "
                f"columns: only one of them has {quoted(odd)}."
            )
        return mapping

    def _file_chunks(self, file: File) -> Any:
        with closing(self._stored_chunks(file.path, file.label)) as chunks:
            for form, cells, rows in chunks:
                stored = cells.collect_schema()
                added = {k: pl.lit(v) for k, v in file.partition.items() if k not in stored}
                yield form, cells.with_columns(**added) if added else cells, rows

    def _stored_chunks(self, path: Path, label: str) -> Any:
        options, notes = self._reader.options, self._notes
        with open(path, "rb") as file:
            magic = file.read(4)
        form = _FORMS.get(magic, "text")
        with naming(label):
            if form == "parquet":
                notes.append("Parquet")
                frame = pl.scan_parquet(path.resolve(), glob=False)
                width, n_rows = len(frame.collect_schema()), frame.select(pl.len()).collect().item()
                limits.check_limit("columns", width, limits.COLUMNS)
                size = _PARQUET_CELLS // max(width, 16)
                for at in range(0, max(n_rows, 1), size):
                    yield form, frame.slice(at, size), range(at + 1, min(at + size, n_rows) + 1)
                return
            if form == "excel":
                rows: Any = sheet_rows(path, options.sheet, notes)
            else:
                rows = text_rows(path, magic.startswith(b"\x1f\x8b"), options, notes)
            with closing(rows):
                for cells, numbers in table_chunks(rows, options, notes):
                    yield form, cells, np.asarray(numbers)


@contextmanager
def naming(file: str) -> Iterator[None]:
    """Put the file's name on whatever is wrong with it."""
    try:
        yield
    except _DAMAGE as error:
        cause = (str(error).strip() or "no cause given").splitlines()[0]
        raise ValueError(f"{file}: It is damaged or not a table ({cause}).") from None
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None
