"""All that a linear model needs to know of its rows, in a form that merges."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from giveortake._core.records import record
from giveortake._core.threads import map_parallel, row_blocks
from giveortake._core.types import Array

_BLOCK_VALUES = 2**17
_BLOCKS_PER_TASK = 16
# A Gram matrix loses log10(its condition number) of the 16 digits; this leaves ten.
_GRAM_CONDITION = 1e6


@record("summary")
@dataclass(frozen=True)
class Summary:
    """The weighted mean of the rows [Φ y], and a triangular R whose RᵀR is their scatter about it.

    A row's weight is its frequency times its known precision.
    """

    count: float
    """The sum of the frequencies."""
    mass: float
    """The sum of the weights."""
    log_precisions: float
    mean: Array
    factor: Array

    def merged(self, other: Summary) -> Summary:
        mass, gap = self.mass + other.mass, other.mean - self.mean
        between = np.sqrt(self.mass * other.mass / mass) * gap
        return Summary(
            self.count + other.count,
            mass,
            self.log_precisions + other.log_precisions,
            self.mean + gap * (other.mass / mass),
            triangle(np.vstack([self.factor, other.factor, between])),
        )

    def mapped(self, matrix: Array) -> Summary:
        """The summary of the columns [1 Φ] @ matrix."""
        mean = np.append(matrix[0] + self.mean[:-1] @ matrix[1:], self.mean[-1])
        factor = np.column_stack([self.factor[:, :-1] @ matrix[1:], self.factor[:, -1]])
        return replace(self, mean=mean, factor=factor)


def triangle(matrix: Array) -> Array:
    """R of the QR decomposition."""
    size = min(matrix.shape)
    packed = lapack.dgeqrt(min(size, 32), matrix)[0]
    return np.triu(packed[:size])


def summarise(
    design: Callable[[slice], Array],
    y: Array,
    weights: Array | None = None,
    precisions: Array | None = None,
) -> Summary:
    """Summarise rows block by block; `design(rows)` gives those rows of Φ."""
    count = float(len(y) if weights is None else weights.sum())
    log_precisions = 0.0
    if precisions is not None:
        frequencies = np.ones(len(y)) if weights is None else weights
        log_precisions = float(frequencies @ np.log(precisions))
        weights = frequencies * precisions
    width = design(slice(0, 1)).shape[1] + 1
    blocks = row_blocks(len(y), max(_BLOCK_VALUES // width, 2 * width))

    def task(some: list[slice]) -> Summary:
        quick = _by_gram(design, y, weights, some) if len(blocks) > 1 else None
        return quick or _merge([_by_reflections(design(r), y[r], weights, r) for r in some])

    size = min(_BLOCKS_PER_TASK, max(len(blocks) // 2, 1))
    tasks = [blocks[at : at + size] for at in range(0, len(blocks), size)]
    total = task(blocks) if len(blocks) == 1 else _merge(map_parallel(task, tasks))
    return replace(total, count=count, log_precisions=log_precisions)


def _merge(parts: list[Summary]) -> Summary:
    while len(parts) > 1:
        pairs = [a.merged(b) for a, b in zip(parts[::2], parts[1::2], strict=False)]
        parts = pairs + parts[2 * len(pairs) :]
    return parts[0]


def _by_reflections(design: Array, y: Array, weights: Array | None, rows: slice) -> Summary:
    block = np.empty((len(y), design.shape[1] + 1), order="F")
    block[:, :-1], block[:, -1] = design, y
    w = np.ones(len(y)) if weights is None else weights[rows]
    # Taking the first row off first makes a constant column exactly zero.
    origin = block[0].copy()
    block -= origin
    mean = w @ block / w.sum()
    block -= mean
    block *= np.sqrt(w)[:, None]
    return Summary(0.0, w.sum(), 0.0, origin + mean, triangle(block))


def _by_gram(
    design: Callable[[slice], Array], y: Array, weights: Array | None, blocks: list[slice]
) -> Summary | None:
    """Several times faster than reflections; None unless the result shows that it was safe."""
    first = design(blocks[0])
    origin = np.append(first.mean(0), y[blocks[0]].mean())
    buffer = np.empty((len(first), len(origin) + 1))
    gram = np.zeros((len(origin) + 1,) * 2)
    for rows in blocks:
        block = buffer[: rows.stop - rows.start]
        np.subtract(first if rows is blocks[0] else design(rows), origin[:-1], out=block[:, 1:-1])
        block[:, 0], block[:, -1] = 1.0, y[rows] - origin[-1]
        if weights is not None:
            block *= np.sqrt(weights[rows])[:, None]
        gram += block.T @ block
    norms = np.sqrt(np.diag(gram))
    if not (norms.all() and np.isfinite(norms).all()):
        return None
    scaled = gram / norms / norms[:, None]
    eigenvalues = np.linalg.eigvalsh(scaled)
    if eigenvalues[0] * _GRAM_CONDITION < eigenvalues[-1]:
        return None
    # With the ones in front, the first row of R holds the mean and the rest is centred.
    factor = np.linalg.cholesky(scaled).T * norms
    return Summary(0.0, gram[0, 0], 0.0, origin + factor[0, 1:] / factor[0, 0], factor[1:, 1:])
