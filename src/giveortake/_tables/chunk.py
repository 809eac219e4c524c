"""Some rows of a table file, and errors that name the file."""

from __future__ import annotations

import gzip
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from xml.etree.ElementTree import ParseError

import polars as pl
from python_calamine import CalamineError

from giveortake._core.types import Array
from giveortake._tables.cells import CellReader, Cells

_DAMAGE = (
    pl.exceptions.PolarsError,
    CalamineError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    zlib.error,
    EOFError,
    ParseError,
    pl.exceptions.PanicException,
)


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
            return pl.DataFrame(
                [self.reader.read(Cells(n, raw, self.rows, self.form)) for n in names]
            )

    def censoring(self, name: str) -> Array:
        """For each row, −1 if the truth is below what `read` gives, +1 if above, and else 0."""
        with naming(self.file):
            raw = self.cells.lazy().select(by_name([name])).collect()
            return self.reader.sides(Cells(name, raw, self.rows, self.form))


def by_name(names: list[str]) -> list[pl.selectors.Selector]:
    """Columns by their literal names: polars reads "*" and "^…$" as patterns."""
    return [pl.selectors.matches(f"^{pl.escape_regex(name)}$") for name in names]


@contextmanager
def naming(file: str) -> Iterator[None]:
    """Put the file's name on whatever is wrong with it."""
    try:
        yield
    except _DAMAGE as error:
        cause = (str(error).strip() or "no cause given").splitlines()[0]
        if re.search("not (yet )?(supported|implemented)", cause, re.IGNORECASE):
            raise ValueError(
                f"{file}: It uses a feature that the reader lacks ({cause}). Write it again with "
                "the writer's default encodings, or as CSV."
            ) from None
        raise ValueError(f"{file}: It is damaged or not a table ({cause}).") from None
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None
