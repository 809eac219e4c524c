"""Even samples of rows: the same ones however the rows are cut into parts, and with no seed."""

from __future__ import annotations

import numpy as np

from giveortake._core.types import Array

_GOLDEN_RATIO = 0.6180339887498949


def scatter(positions: Array) -> Array:
    """A fixed number in [0, 1) for each row position, spread evenly and without a short period."""
    turns = positions * _GOLDEN_RATIO
    return turns - np.floor(turns)  # ten times as fast as % 1


def even_sample(positions: Array | int, size: int) -> Array:
    """The sorted indices of at most `size` of these positions, or of so many rows.

    Sampling the union of two samples gives the sample of the union.
    """
    if not isinstance(positions, np.ndarray):
        positions = np.arange(positions)
    if len(positions) <= size:
        return np.arange(len(positions))
    return np.sort(np.argpartition(scatter(positions), size)[:size])
