"""Telling copies of rows from fresh measurements.

A flexible model takes a row that comes twice with the very same target as proof that there is no
noise. A bad join, a repeated export or whole-number weights make such rows.
"""

from __future__ import annotations

import numpy as np
import polars as pl

from giveortake._core.types import Array
from giveortake._data.encoding import Encoding
from giveortake._data.rows import Sample

PROVING_COPIES = 30
"""With fewer copied rows than this, they are more likely a slip than a trait of the data."""
_MOST_COPIES = 5
"""Rows that recur more often than this, on average, are taken to show a rule without noise."""


def find_copies(sample: Sample, encoding: Encoding) -> Array | None:
    """Each row's number among the distinct rows, or None if no copies would mislead.

    Copies mislead where they are a few, or where most rows have them. In between, new rows are
    likely to be copies as often as the training rows are.
    """
    if sample.weights.max() <= 1 and len(np.unique(sample.y)) == len(sample.y):
        return None
    inputs = sample.cells[:, [not column.ignored for column in encoding.columns]]
    codes = _codes(np.column_stack([inputs, sample.y]))
    totals = np.bincount(codes, sample.weights)
    if not inputs.size or len(codes) > _MOST_COPIES * len(totals):
        return None
    # Where equal inputs have different targets, equal rows are chance and the noise shows.
    targets_per_input = len(totals) / (_codes(inputs).max() + 1)
    most = np.median(totals) > 1 and targets_per_input <= 1.1
    few = 0 < np.sum(np.bincount(codes) > 1) < PROVING_COPIES and targets_per_input == 1
    return codes if most or few else None


def _codes(matrix: Array) -> Array:
    """Equal rows get equal numbers, which count up from zero in the order of first appearance."""
    hashes = pl.DataFrame(matrix, orient="row").hash_rows().to_numpy()
    _, first, codes = np.unique(hashes, return_index=True, return_inverse=True)
    return np.unique(first[codes], return_inverse=True)[1]
