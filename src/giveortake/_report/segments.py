"""Splitting rows into named segments by the values of a column."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from giveortake._core.types import Array
from giveortake._data.cells import as_labels, read_column

MISSING = "(missing)"
_MOST_VALUES = 12


@dataclass(frozen=True)
class Segmenter:
    """Each value is a segment; for a number or a date with many values, each fifth of them."""

    edges: Array | None
    dated: bool

    @classmethod
    def fit(cls, column: pl.Series) -> Segmenter:
        kind, data = read_column(column)
        if not isinstance(data, np.ndarray) or len(np.unique(data)) <= _MOST_VALUES:
            return cls(None, kind == "date")
        fifths = np.nanquantile(data, [0.2, 0.4, 0.6, 0.8], method="higher")
        return cls(np.unique(fifths), kind == "date")

    def __call__(self, column: pl.Series) -> Array:
        """The name of each row's segment."""
        kind, data = read_column(column)
        if self.edges is not None and isinstance(data, np.ndarray):
            index = np.where(np.isnan(data), -1, np.searchsorted(self.edges, data, "right"))
            return np.array([*self._ranges(), MISSING])[index]
        labels = as_labels(
            *(read_column(column.cast(pl.String) + " ") if self.dated else (kind, data))
        )
        return np.array([(level or MISSING).strip() for level in labels.levels])[labels.codes]

    def ordered(self, names: list[str]) -> list[str]:
        known = self._ranges() if self.edges is not None else []
        return sorted(names, key=lambda n: (n == MISSING, known.index(n) if n in known else 0, n))

    def _ranges(self) -> list[str]:
        assert self.edges is not None
        marks = [
            np.datetime_as_string(np.datetime64(round(edge * 86_400), "s"), "auto")
            if self.dated
            else f"{edge:.10g}"
            for edge in self.edges
        ]
        middle = [f"{low} to under {high}" for low, high in pairwise(marks)]
        return [f"under {marks[0]}", *middle, f"{marks[-1]} and over"]
