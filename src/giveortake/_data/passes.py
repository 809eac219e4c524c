"""Rows as blocks of features, gone through as often as a fit needs: in memory or streamed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from giveortake._core.threads import row_blocks
from giveortake._data.encoding import Encoding
from giveortake._data.rows import Data, Rows, Sample, merge_all

Passes = Callable[[Callable[[Sample], Any], Callable[[Any, Any], Any]], Any]
"""Applies a function to each block, whose cells are features, and merges the results."""

# 16 MB for each array of a block's size.
_BLOCK_VALUES = 2**21


def over_data(data: Data, encoding: Encoding, width: int) -> Passes:
    """`width` is how many values the work takes for each row."""

    def passes(function: Callable[[Sample], Any], merge: Callable[[Any, Any], Any]) -> Any:
        def part(rows: Rows) -> Any:
            table = encoding.read(rows.table)
            blocks = (
                rows.pick(table, np.arange(block.start, block.stop))
                for block in blocks_of(len(rows.y), width)
            )
            return merge_all((function(encoded(block, encoding)) for block in blocks), merge)

        return data.reduce(part, merge)

    return passes


def over_sample(rows: Sample, width: int) -> Passes:
    def passes(function: Callable[[Sample], Any], merge: Callable[[Any, Any], Any]) -> Any:
        return merge_all((function(rows.take(b)) for b in blocks_of(len(rows.y), width)), merge)

    return passes


def encoded(rows: Sample, encoding: Encoding) -> Sample:
    return rows._replace(cells=encoding.encode(rows.cells))


def blocks_of(n_rows: int, width: int) -> list[slice]:
    return row_blocks(n_rows, _BLOCK_VALUES // max(width, 16))


def added(first: Any, second: Any) -> Any:
    """Two named tuples of sums, added field by field."""
    return type(first)(*(a + b for a, b in zip(first, second, strict=True)))
