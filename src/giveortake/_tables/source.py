"""Tables in files, read whole or a chunk at a time."""

from __future__ import annotations

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from giveortake._core import limits
from giveortake._core.messages import find_column, fold, log, progress, quoted
from giveortake._core.types import FilePath
from giveortake._tables.cells import CellReader, Cells
from giveortake._tables.chunk import Chunk, by_name, naming
from giveortake._tables.delimited import text_rows
from giveortake._tables.excel import sheet_rows
from giveortake._tables.layout import Layout
from giveortake._tables.options import ReadOptions
from giveortake._tables.parquet import ParquetFile, is_counter
from giveortake._tables.paths import File, find_files
from giveortake._tables.units import name_of

_FORMS = {b"PAR1": "parquet", b"PK\x03\x04": "excel", b"\xd0\xcf\x11\xe0": "excel"}
_PARQUET_CELLS = 4_000_000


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
    date_order : {"dmy", "mdy", "ymd"}, optional
    first_year : int, optional
        Years of two digits lie in the hundred from this one.
    header_row : int, optional
        Counted from 1; 0 if the table has no header.
    last_row : int, optional
        The table's last row in the file, counted from 1.
    comment : str, optional
        What starts a line that is not data; "" for nothing. By default "#", except in labels.
    fill : bool, default True
        Whether merged cells and ditto marks repeat the value above.
    units_row : bool, optional
        Whether the row under the header holds units, or anything else but data.
    starred : {"drop", "keep"}, optional
        Whether a cell such as 87* is a gap or a number.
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
    if table.substituted:
        log.warning(
            "Values stand in for the limits in %s. For a target use fit_table, which needs none.",
            quoted(table.substituted),
        )
    with naming(table.label):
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
        pl.DataFrame([c if c.count() else c.cast(types.get(c.name, pl.Float64)) for c in frame])
        for frame in frames
    ]
    return pl.concat(typed, how="vertical_relaxed")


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
        self.index_columns: list[str] = []
        """Those of `columns` that pandas or Dask stored as an index: no inputs, unless named."""
        self.has_text = False
        self._stated_units: dict[str, str] = {}
        self._sheet = ""
        self._mixed_zones = self._survey()
        for kind, names in (("text", options.text), ("number", options.numbers)):
            self._reader.kinds |= {find_column(name, self.columns): kind for name in names}
        for name, limit in options.detection_limits().items():
            covered = self.columns if name is None else [find_column(name, self.columns)]
            self._reader.detection_limits |= dict.fromkeys(covered, limit)
        # Each file shows one value of a partition's column, so all files together settle its kind.
        values = pl.DataFrame([file.partition for file in self._files])
        for name in values.columns:
            with suppress(ValueError):  # a bad value is reported when its own file is read
                self._reader.read(Cells(name, values, range(1, len(values) + 1), "text"))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return (chunk.read(self.columns) for chunk in self.chunks("Reading"))

    def chunks(self, stage: str) -> Generator[Chunk, None, None]:
        start = 0
        for file in self._files:
            with self._opened(file, self._notes) as stored:
                for cells, rows in stored.chunks():
                    done = start / self.n_rows if self.n_rows else None
                    progress(f"{stage}: {start:,} rows", done)
                    cells = self._aligned(cells, file)
                    yield Chunk(file.label, stored.form, cells, rows, start, self._reader)
                    start += len(rows)
        self.n_rows = start

    def expect(self, kinds: dict[str, str], keep_case: bool = False) -> None:
        """Read columns as a job needs them, whatever this file's own cells suggest."""
        options = self._reader.options
        self._reader.options = replace(options, keep_case=keep_case or options.keep_case)
        self._reader.kinds |= kinds

    def any_column(self) -> str:
        """One that can be read whatever it holds, to count the rows by."""
        self._reader.kinds.setdefault(self.columns[0], "text")
        return self.columns[0]

    def expect_as_fitted(self, model: Any) -> None:
        """Refuse cells that carry another unit than at fit, and read short dates as then."""
        wanted = {fold(name): unit for name, unit in getattr(model, "units_", {}).items()}
        units = {name: wanted[fold(name)] for name in self.columns if fold(name) in wanted}
        year_first = set(map(fold, getattr(model, "year_first_", [])))
        self._reader.fitted_units = units
        self._reader.fitted_year_first = {n for n in self.columns if fold(n) in year_first}
        firsts = {fold(name): year for name, year in getattr(model, "first_years_", {}).items()}
        self._reader.fitted_centuries = {
            n: firsts[fold(n)] for n in self.columns if fold(n) in firsts
        }
        for name, unit in self._stated_units.items():
            if fold(units.get(name, unit)) != fold(unit):
                log.warning(
                    "%s gives %r in %s, and the model was fitted to it in %s. The numbers are read "
                    "as they stand.",
                    *(self.label, name, unit, units[name]),
                )

    def leave_with(self, model: Any) -> None:
        """What `expect_as_fitted` needs."""
        if self.units:
            model.units_ = self.units
        if year_first := [name for name, order in self._reader.orders.items() if order == "ymd"]:
            model.year_first_ = year_first
        if self._reader.centuries:
            model.first_years_ = dict(self._reader.centuries)

    @property
    def units(self) -> dict[str, str]:
        """By column: from a row of units, or from the cells that have been read so far."""
        found = self._reader.units.items()
        in_cells = {name: name_of(unit) for name, unit in found if unit}
        return self._stated_units | in_cells

    @property
    def substituted(self) -> list[str]:
        """The columns in which values have stood in for cells such as <0.05."""
        return sorted(self._reader.substituted)

    @property
    def label(self) -> str:
        others = f" and {len(self.files) - 1} more" if len(self.files) > 1 else ""
        return self._files[0].label + others + (self._sheet and f" ({self._sheet}; see --sheet)")

    @property
    def description(self) -> str:
        """What has been inferred so far, in one line."""
        label = self._files[0].label if self._sheet else self.label  # the notes name the sheet
        return f"Read {label}: {'; '.join(dict.fromkeys(self._notes))}."

    is_scratch = False
    """Whether it holds rows that were made up for the user, who need not hear of their file."""

    def announce(self) -> None:
        if not self.is_scratch:
            log.info("%s", self.description)

    def _survey(self) -> list[str]:
        """Learn the columns from the top of each file. Returns those whose time zones differ."""
        zones: defaultdict[str, set[str | None]] = defaultdict(set)
        for file in self._files:
            notes: list[str] = []
            with self._opened(file, notes) as stored:
                schema = dict.fromkeys(file.partition, pl.String) | stored.schema
            if len(self._files) == 1 and self._reader.options.sheet is None:
                self._sheet = next((own for own in notes if re.match(r"sheet .* of \d+$", own)), "")
            names = self._shown(list(dict.fromkeys([*stored.schema, *file.partition])))
            self.has_text |= stored.form != "parquet"
            self.columns = self.columns or names
            for name, renamed in self._renaming(file, names).items():
                zones[renamed].add(getattr(schema[name], "time_zone", None))
                unit = stored.units.get(name)
                if unit and fold(self._stated_units.setdefault(renamed, unit)) != fold(unit):
                    warnings.warn(
                        f"{file.label} gives {renamed!r} in {unit}, and an earlier file in "
                        f"{self._stated_units[renamed]}. The numbers are read as they stand.",
                        stacklevel=4,
                    )
                if name in stored.stored_index and renamed not in self.index_columns:
                    self.index_columns.append(renamed)
        mixed = [name for name, found in zones.items() if len(found) > 1]
        self._reader.zones |= dict.fromkeys(mixed, "UTC")
        return mixed

    def _shown(self, names: list[str]) -> list[str]:
        """Without the row numbers that pandas and Dask store, unless an option asks for them."""
        asked = [*self._reader.options.numbers, *self._reader.options.text]
        return [name for name in names if not is_counter(name) or name in asked] or names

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

    def _aligned(self, cells: Any, file: File) -> pl.DataFrame | pl.LazyFrame:
        """A file's cells with the table's columns, in the table's order."""
        stored = cells.collect_schema()
        if added := [pl.lit(v).alias(k) for k, v in file.partition.items() if k not in stored]:
            cells = cells.with_columns(added)
        names = cells.collect_schema().names()
        if names != self.columns:
            shown = self._shown(names)
            if len(shown) < len(names):
                self._notes.append("the stored row index left out")
            cells = cells.rename(self._renaming(file, shown)).select(by_name(self.columns))
        for column in by_name(self._mixed_zones):
            self._notes.append("times in UTC, since the files' zones differ")
            zoned = column & pl.selectors.datetime(time_zone="*")
            cells = cells.with_columns(zoned.dt.convert_time_zone("UTC"))
            cells = cells.with_columns(
                (column & pl.selectors.datetime()).dt.replace_time_zone("UTC")
            )
        return cells

    @contextmanager
    def _opened(self, file: File, notes: list[str]) -> Iterator[_Stored]:
        options = self._reader.options
        with open(file.path, "rb") as stream:
            magic = stream.read(4)
        form = _FORMS.get(magic, "text")
        with naming(file.label):
            notes += options.unused_for(form)
            if form == "parquet":
                notes.append("Parquet")
                parquet = ParquetFile(file.path)
                chunks = partial(parquet.chunks, _PARQUET_CELLS)
                seconds = {n: "s" for n, dtype in parquet.schema.items() if dtype == pl.Duration}
                yield _Stored(form, dict(parquet.schema), chunks, parquet.index, seconds)
                return
            if form == "excel":
                timed = [name for name, unit in self._reader.fitted_units.items() if unit == "s"]
                rows: Any = sheet_rows(file.path, options, notes, timed)
            else:
                rows = text_rows(file.path, magic.startswith(b"\x1f\x8b"), options, notes)
            with closing(rows):
                text = [name for name, kind in self._reader.kinds.items() if kind == "text"]
                layout = Layout(rows, options, notes, text)
                schema = dict.fromkeys(layout.names, pl.String)
                yield _Stored(form, schema, layout.chunks, [], layout.units)


class _Stored(NamedTuple):
    """An open file of any form."""

    form: str
    schema: dict[str, Any]
    chunks: Callable[[], Iterator[tuple[Any, Any]]]
    stored_index: list[str]
    units: dict[str, str]
