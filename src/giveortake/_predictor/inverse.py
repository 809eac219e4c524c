"""The input behind a reading: all the values whose prediction band holds it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from giveortake._core.types import Array
from giveortake._predictor.band import Band, Spread, find_roots
from giveortake._predictor.detection import find_limits

NO_READING = "no reading"
ONLY_A_LIMIT = "the reading is only a limit"
PAST_PLATEAU = "out of the curve's reach"
BELOW, ABOVE = "below the standards", "above the standards"
SEVERAL = "more than one solution"
UNDECIDED = "below the decision limit"
UNDETECTED = "below the detection limit"
UNQUANTIFIED = "below the quantification limit"

_BLOCK_READINGS = 2048
# Of the signal's range. A reading that is an end standard's own prediction lies on the curve.
_ROUNDING = 1e-9


class Inverted(NamedTuple):
    estimate: Array
    """NaN unless there is one solution, among the standards or outside them."""
    lower: Array
    upper: Array
    """Infinite on an open side, and NaN if no input is consistent with the reading."""
    trouble: Array
    """Why there is no estimate among the standards, or ""."""
    limit: Array
    """The lowest of the three limits that the result lies under, or ""."""


class Samples(NamedTuple):
    """Readings, each the mean of some replicates, with the cells of the inputs that are known."""

    y: Array
    replicates: Array
    censored: Array
    cells: Array


def invert(band: Band, samples: Samples, coverage: float, alpha: float | None) -> Inverted:
    """Without `alpha`, no result is compared with detection limits."""
    starts = range(0, max(len(samples.y), 1), _BLOCK_READINGS)
    blocks = (Samples(*(part[at : at + _BLOCK_READINGS] for part in samples)) for at in starts)
    parts = [_invert(band, block, coverage, alpha) for block in blocks]
    return Inverted(*map(np.concatenate, zip(*parts, strict=True)))


def _invert(band: Band, samples: Samples, coverage: float, alpha: float | None) -> Inverted:
    y, replicates, censored, cells = samples
    grid = band.grid
    levels = np.array([[(1 - coverage) / 2], [(1 + coverage) / 2]])
    along = band.along(grid, cells, levels)
    # By how much the mean, the lower edge and the upper edge exceed each reading, at each point.
    misses = np.concatenate([along.mean[None], along.edges(replicates[:, None])]) - y[:, None]
    if np.isinf(band.least):  # from a start, it is the first meeting that counts, on either side
        misses[:, _far_side(band, misses)] = np.nan
    stretches = (grid[:-1] >= band.column.low) & (grid[1:] <= band.column.high)
    crossing, trouble = _solutions(misses[0], stretches, grid[:-1] < band.column.low)
    side = np.select([misses[1] > 0, misses[2] < 0, np.isnan(misses[1])], [1, -1, np.nan], 0)
    side[side * censored[:, None] > 0] = 0  # a limit rules out only one side
    first, last, several = _held(side, stretches, crossing)
    trouble[several & (trouble == "")] = SEVERAL
    trouble[censored != 0] = ONLY_A_LIMIT
    trouble[np.isnan(y)] = NO_READING

    def solve(line: Array, stretch: Array, wanted: Array) -> Array:
        """Where a line of `misses` is zero within a stretch of the grid, for the wanted rows."""
        rows = np.flatnonzero(wanted)
        line, stretch = line[rows], stretch[rows]

        def miss(x: Array, some: Array) -> Array:
            level = levels[np.maximum(line[some] - 1, 0), 0] if line.any() else None
            spread = band.at(x, cells[rows[some]], levels[:0] if level is None else level[None])
            return _line(spread, replicates[rows[some]]) - y[rows[some]]

        roots = np.full(len(y), np.nan)
        ends = grid[stretch], grid[stretch + 1]
        roots[rows] = find_roots(
            miss, ends, (misses[line, rows, stretch], misses[line, rows, stretch + 1])
        )
        return roots

    def end(stretch: Array, point: Array, open_end: float) -> Array:
        """An end of the interval, given its stretch and that stretch's outer point."""
        outer = side[np.arange(len(y)), point]
        root = solve(np.where(outer > 0, 1, 2), stretch, (last >= 0) & (outer != 0))
        # Where the grid ends the interval is open; where the curve's domain does, it stops there.
        stop = np.where(np.isin(point, (0, len(grid) - 1)), open_end, grid[point])
        return np.where(last < 0, np.nan, np.where(outer == 0, stop, root))

    single = (crossing >= 0) & np.isin(trouble, ("", BELOW, ABOVE))
    estimate = solve(np.zeros(len(y), int), crossing, single)
    lower, upper = end(first, first, -np.inf), end(last, last + 1, np.inf)
    limit = np.full(len(y), "", object)
    if alpha is not None and band.has_blank and len(y):
        limit = _under_limits(band, samples, estimate, alpha)
        limit[(trouble == SEVERAL) | (censored != 0)] = ""
    return Inverted(estimate, lower, upper, trouble, limit)


def _far_side(band: Band, misses: Array) -> Array:
    """For a reading past one end of the standards, the points beyond the other end.

    A flexible model may come round to any value out there, and that is no solution.
    """
    below, above = band.grid < band.column.low, band.grid > band.column.high
    inside = misses[:, :, ~(below | above)]
    is_past = (inside[0] > 0).all(1) | (inside[0] < 0).all(1)
    ends = inside[:, :, [0, -1]]
    further = np.abs(ends[0]) > np.abs(ends[0, :, ::-1])
    ruled_out = is_past[:, None] & further & ((ends[1] > 0) | (ends[2] < 0))
    return (ruled_out[:, :1] & below) | (ruled_out[:, 1:] & above)


def _line(spread: Spread, replicates: Array) -> Array:
    """The one edge that was asked for, or else the mean."""
    return spread.edges(replicates)[0] if len(spread.quantiles) else spread.mean


def _solutions(miss: Array, inside: Array, below: Array) -> tuple[Array, Array]:
    """The stretch in which the mean meets each reading, or −1, and what is wrong with it."""
    among = miss[:, :-1][:, inside]
    rounding = _ROUNDING * (np.fmax.reduce(among, 1) - np.fmin.reduce(among, 1))
    signs = np.sign(miss)
    # A reading on an end standard is met just inside it.
    first, last = np.flatnonzero(inside)[[0, -1]]
    for point, inner in ((first, first + 1), (last + 1, last)):
        signs[:, point] = np.where(np.abs(miss[:, point]) <= rounding, 0, signs[:, point])
        signs[:, point] = np.where(signs[:, point] == 0, -signs[:, inner], signs[:, point])
    signs[signs == 0] = 1
    crosses = signs[:, :-1] * signs[:, 1:] < 0
    so_far = (crosses & inside).cumsum(1)
    count = so_far[:, -1]
    # A flexible model wiggles, and so meets a reading an odd number of times close together.
    middle = (so_far > count[:, None] // 2).argmax(1)
    positions = np.arange(len(inside))
    distances = np.where(crosses, np.maximum(first - positions, positions - last), np.inf)
    nearest = distances.argmin(1)
    trouble = np.select(
        [count % 2 == 1, count > 0, ~crosses.any(1), below[nearest]],
        ["", SEVERAL, PAST_PLATEAU, BELOW],
        ABOVE,
    ).astype(object)
    return np.select([count > 0, crosses.any(1)], [middle, nearest], -1), trouble


def _held(side: Array, inside: Array, crossing: Array) -> tuple[Array, Array, Array]:
    """The first and the last stretch of the interval (−1 if it is empty), and whether it falls
    into separate pieces that each hold a solution.

    `side` says at each point whether the band lies above the reading, below it, or holds it (0).
    Pieces that touch neither the standards nor the solution count only if there is no other: far
    out, most bands are wide enough for any reading.
    """
    left, right = side[:, :-1], side[:, 1:]
    touched = ((left != right) | (left == 0)) & ~np.isnan(left + right)
    begins = touched.copy()
    begins[:, 1:] &= ~(touched[:, :-1] & (left[:, 1:] == 0))
    piece = np.where(touched, begins.cumsum(1), 0)
    anchors = touched & (inside | (np.arange(len(inside)) == crossing[:, None]))
    anchors |= touched & ~anchors.any(1, keepdims=True)
    lowest = np.where(anchors, piece, len(inside) + 1).min(1, keepdims=True)
    highest = np.where(anchors, piece, -1).max(1, keepdims=True)
    counted = (piece >= lowest) & (piece <= highest)
    last = np.where(counted.any(1), len(inside) - 1 - counted[:, ::-1].argmax(1), -1)
    # The band lies clear of the reading on one side, then on the other, then on the first again.
    clear = np.where(np.append(inside, False) | np.append(False, inside), np.nan_to_num(side), 0)
    latest = np.maximum.accumulate(np.where(clear != 0, np.arange(clear.shape[1]), 0), 1)
    clear = np.take_along_axis(clear, latest, 1)
    turns = (clear[:, :-1] * clear[:, 1:] < 0).sum(1)
    return counted.argmax(1), last, turns > 1


def _under_limits(band: Band, samples: Samples, estimate: Array, alpha: float) -> Array:
    y, replicates, _, cells = samples
    cases = np.column_stack([np.nan_to_num(cells, nan=-np.inf), replicates])
    _, first, which = np.unique(cases, axis=0, return_index=True, return_inverse=True)
    found = find_limits(band, cells[first], replicates[first], alpha, alpha)
    _, detection, quantification, critical, direction = (part[which.ravel()] for part in found)
    return np.select(
        [direction * (y - critical) <= 0, estimate < detection, estimate < quantification],
        [UNDECIDED, UNDETECTED, UNQUANTIFIED],
        "",
    ).astype(object)
