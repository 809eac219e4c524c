"""Growing scikit-learn's trees on ranks, and turning them into a `Forest`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sklearn
from sklearn.tree import DecisionTreeRegressor

from giveortake._core.types import Array
from giveortake._families.trees.forest import DEEPEST, Forest

# In spreads of the target. Far above rounding errors, which depend on the units and would
# otherwise decide between splits that are equally good.
_GRID = 2.0**-14


def snapped(values: Array) -> Array:
    return np.round(values / _GRID) * _GRID


@dataclass(frozen=True)
class Ranked:
    """Columns as ranks, so that a random threshold falls among the rows however skewed they are."""

    ranks: Array
    """Shape (rows, columns), in single precision. Ties share their middle rank."""
    knots: list[tuple[Array, Array]]
    """For each column, its distinct ranks and the values that they stand for."""

    @classmethod
    def of(cls, inputs: Array) -> Ranked:
        ranks = np.empty(inputs.shape, dtype=np.float32, order="F")
        knots = []
        for index, column in enumerate(inputs.T):
            values, places, counts = np.unique(column, return_inverse=True, return_counts=True)
            middles = np.cumsum(counts) - counts / 2
            ranks[:, index] = middles[places]
            knots.append((middles, values))
        return cls(ranks, knots)

    def values_at(self, columns: Array, ranks: Array) -> Array:
        """Every column's ranks are laid end to end, so that one interpolation serves them all."""
        stride = len(self.ranks)
        keys = np.concatenate([at + index * stride for index, (at, _) in enumerate(self.knots)])
        values = np.concatenate([values for _, values in self.knots])
        return np.interp(ranks + columns * stride, keys, values).astype(np.float32)


def grow(
    ranked: Ranked, goal: Array, weights: Array, rng: np.random.RandomState, **options: Any
) -> Any:
    """One of scikit-learn's `Tree` structures. Rows of weight 0 take no part."""
    tree = DecisionTreeRegressor(max_depth=DEEPEST, random_state=rng, **options)
    # Checking the same options and arrays for every tree would cost as much as a small tree.
    with sklearn.config_context(skip_parameter_validation=True):
        return tree.fit(ranked.ranks, snapped(goal), sample_weight=weights, check_input=False).tree_


@dataclass(frozen=True)
class Grown:
    """The nodes of several trees, end to end, before they are pruned."""

    roots: Array
    children: Array
    """Shape (nodes, 2). It means nothing at a leaf."""
    columns: Array
    """Negative at a leaf."""
    thresholds: Array
    sizes: Array
    """How many rows each node was grown on."""
    n_columns: int

    @classmethod
    def of(cls, trees: Sequence[Any], ranked: Ranked) -> Grown:
        def joined(name: str) -> Array:
            return np.concatenate([getattr(tree, name) for tree in trees])

        counts = np.array([tree.node_count for tree in trees])
        roots = np.cumsum(counts) - counts
        children = np.column_stack([joined("children_left"), joined("children_right")])
        children += np.repeat(roots, counts)[:, None]
        columns = joined("feature")
        thresholds = ranked.values_at(columns, joined("threshold"))
        return cls(
            roots, children, columns, thresholds, joined("n_node_samples"), len(ranked.knots)
        )

    def pruned(self, least_split: float = 0) -> tuple[Forest, Array]:
        """The forest in which no smaller node splits, and which node each of its leaves was."""
        splitting = (self.columns >= 0) & (self.sizes >= least_split)
        levels = [self.roots]
        while len(levels[-1]):
            parents = levels[-1][splitting[levels[-1]]]
            levels.append(self.children[parents].ravel())
        nodes = np.concatenate(levels)
        is_split = splitting[nodes]
        splits = nodes[is_split]
        forest = Forest(
            n_trees=len(self.roots),
            n_columns=self.n_columns,
            splits=np.packbits(is_split),
            columns=self.columns[splits].astype(np.min_scalar_type(self.n_columns)),
            thresholds=self.thresholds[splits],
        )
        return forest, nodes[~is_split]
