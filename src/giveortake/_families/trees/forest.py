"""Trees as three flat arrays, and the leaf that each row reaches in each of them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from giveortake._core.records import record
from giveortake._core.threads import row_blocks
from giveortake._core.types import Array

DEEPEST = 16
"""Every row takes as many steps as the deepest leaf needs, so depth is the cost of predicting."""
# Rows times trees that walk together: few enough to stay in the cache.
_BLOCK_WALKS = 2**14


class _Steps(NamedTuple):
    """For each node. A leaf is its own left child, and no value passes its threshold."""

    column: Array
    threshold: Array
    left: Array
    leaf: Array
    depth: int


@record("forest")
@dataclass(frozen=True)
class Forest:
    """The nodes of all trees, level by level: every root, then the roots' children, and so on.

    In this order the children of the i-th split are the nodes `n_trees + 2 i` and the next. No
    links are stored, so none can point backwards.
    """

    n_trees: int
    n_columns: int
    splits: Array
    """A packed bit for each node: whether it splits."""
    columns: Array
    thresholds: Array
    """For each split. A value above it goes right."""

    def __post_init__(self) -> None:
        n_splits = len(self.columns)
        sound = (
            self.n_trees > 0
            and self.columns.dtype.kind == "u"
            and self.columns.shape == self.thresholds.shape == (n_splits,)
            and self.splits.shape == (-(-self._n_nodes // 8),)
            and np.count_nonzero(self._is_split()) == n_splits
            and np.all(self.columns < self.n_columns)
            and np.isfinite(self.thresholds).all()
        )
        if not sound or self._depth() > DEEPEST:
            raise ValueError("The arrays of a forest do not describe trees.")

    @property
    def n_leaves(self) -> int:
        return self.n_trees + len(self.columns)

    @property
    def _n_nodes(self) -> int:
        return self.n_trees + 2 * len(self.columns)

    def _is_split(self) -> Array:
        return np.unpackbits(self.splits, count=self._n_nodes).astype(bool)

    def _depth(self) -> int:
        """More than `DEEPEST` if some node is never reached."""
        splits_up_to = np.cumsum(self._is_split())
        reached = self.n_trees
        for depth in range(DEEPEST + 1):
            if reached == self._n_nodes:
                return depth
            reached = self.n_trees + 2 * int(splits_up_to[reached - 1])
        return DEEPEST + 1

    @cached_property
    def _steps(self) -> _Steps:
        is_split = self._is_split()
        column = np.zeros(self._n_nodes, dtype=np.intp)
        column[is_split] = self.columns
        threshold = np.full(self._n_nodes, np.inf, dtype=np.float32)
        threshold[is_split] = self.thresholds
        left = np.arange(self._n_nodes)
        left[is_split] = self.n_trees + 2 * np.arange(len(self.columns))
        return _Steps(column, threshold, left, np.cumsum(~is_split) - 1, self._depth())

    def leaves(self, inputs: Array) -> Array:
        """Shape (rows, trees). Leaves are numbered across all trees, in the order of the nodes."""
        blocks = row_blocks(len(inputs), max(_BLOCK_WALKS // self.n_trees, 1))
        return np.concatenate([self._walk(inputs[rows]) for rows in blocks])

    def _walk(self, inputs: Array) -> Array:
        column, threshold, left, leaf, depth = self._steps
        values = inputs.ravel()
        starts = np.repeat(np.arange(len(inputs)) * self.n_columns, self.n_trees)
        nodes = np.arange(len(starts)) % self.n_trees
        for _ in range(depth):
            places = column.take(nodes)
            places += starts
            goes_right = values.take(places) > threshold.take(nodes)
            nodes = left.take(nodes)
            nodes += goes_right
        return leaf.take(nodes).reshape(len(inputs), self.n_trees)
