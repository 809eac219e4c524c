"""The quantile forest: its leaves hold a few values of the rows in them, less part of the trend."""

from __future__ import annotations

import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from giveortake._core.threads import map_parallel
from giveortake._core.types import Array
from giveortake._families.trees.forest import Forest
from giveortake._families.trees.growing import Grown, Ranked, grow, snapped
from giveortake._families.trees.sample import MEMBERS, Sample
from giveortake._families.trees.trend import TrendFit

QUANTILES = 4
"""Saved for each leaf. Each tree takes other levels, so together they cover the tails too."""
_LEAST_LEAF = 3
# The fewest rows of a node that splits, to choose among. The second is tried first; alone,
# it costs up to 3% of a real table's CRPS.
_LEAST_SPLITS = (8, 22, 60, 150)
# Beyond this many rows the nodes grow with them, and the number of leaves does not.
_DETAILED_ROWS = 2000
# How much of the difference in trend a neighbour's value is moved by, to choose among.
# None keeps ties and piles where they are, and all suits a strong smooth signal.
_CARRIES = (0.0, 0.5, 0.8, 1.0)
# Leaves span some signal as well as noise, so values may be drawn towards their mean by one of
# these factors. That also moves ties and piles, so a tenth must gain a tenth of the cost in score.
# It gains at most 1.3% in a blend, but without it the trees' own intervals are too wide.
_SQUEEZES = (1.0, 0.9, 0.8, 0.7, 0.6)
_SQUEEZE_COST = 0.02
# The share of the columns that a split tries, and the most unless their square root is more.
_TRIED_SHARE = 0.7
_MOST_TRIED = 32
# Sorting wide from narrow then counts a tenth of sorting high from low. More costs the mean.
_SPREAD_WEIGHT = 1.0
# Multiples of it, modulo 1, are spread evenly however many are taken.
_GOLDEN = (np.sqrt(5) - 1) / 2


class Choice(NamedTuple):
    score: float
    """The held-out CRPS."""
    carry: float
    squeeze: float
    leaves: Leaves


def with_trend(inputs: Array, trend: Array) -> Array:
    """What the forest splits on."""
    return np.concatenate([inputs, snapped(trend)[:, None]], axis=1, dtype=np.float32)


def judging(leaves: Array, judges: Array) -> Array:
    """From shape (rows, trees), the leaves of two members: shape (rows, rounds, 2)."""
    by_member = leaves.reshape(len(leaves), leaves.shape[1] // MEMBERS, MEMBERS)
    return np.take_along_axis(by_member, judges[:, None, :], axis=2)


@dataclass(frozen=True)
class Leaves:
    """A forest, and where the rows that it was grown for fall."""

    forest: Forest
    reached: Array
    """Shape (rows, trees)."""
    sample: Sample

    def quantiles(self, values: Array, count: int) -> Array:
        """Shape (leaves, count): evenly spaced quantiles of the rows that the leaf's tree saw.

        The first level is offset differently in each tree. Over the offsets, every row is then
        taken as often as its weight says, which keeps the mean of a heavy tail.
        """
        n_trees, n_leaves = self.forest.n_trees, self.forest.n_leaves
        rising = np.argsort(values, kind="stable")
        leaves = self.reached[rising].ravel()
        weights = np.tile(self.sample.member_weights.T[rising], n_trees // MEMBERS).ravel()
        # NumPy sorts 16-bit keys by radix, several times faster.
        by_leaf = np.argsort(leaves.astype(np.min_scalar_type(n_leaves)), kind="stable")
        totals = np.bincount(leaves, weights, n_leaves)
        owners = np.zeros(n_leaves, dtype=int)
        owners[self.reached] = np.arange(n_trees)
        offsets = (0.5 + owners * _GOLDEN) % 1
        levels = (np.arange(count) + offsets[:, None]) / count
        wanted = np.cumsum(totals)[:, None] - totals[:, None] * (1 - levels)
        places = np.searchsorted(np.cumsum(weights[by_leaf]), wanted)
        return values[rising[by_leaf.take(places, mode="clip") // n_trees]]

    def judge(self, values: Array, trend: Array, carry: float) -> Choice:
        values = values - carry * trend
        atoms = self.quantiles(values, QUANTILES)[self._judging].reshape(len(values), -1)
        atoms.sort()
        centres = atoms.mean(1)
        atoms -= centres[:, None]
        levels = (np.arange(atoms.shape[1]) + 0.5) / atoms.shape[1]
        # Half the mean distance between two of a row's values, which are sorted.
        within = 2 * atoms @ (levels - 0.5) / len(levels)
        errors = (values - centres)[:, None]
        scores = [
            self.sample.mean(np.abs(errors - squeeze * atoms).mean(1) - squeeze * within)
            * (1 + _SQUEEZE_COST * (1 - squeeze))
            for squeeze in _SQUEEZES
        ]
        return Choice(min(scores), carry, _SQUEEZES[np.argmin(scores)], self)

    @cached_property
    def _judging(self) -> Array:
        return judging(self.reached, self.sample.judges).reshape(len(self.reached), -1)


def fit_neighbours(
    sample: Sample,
    fitted: TrendFit,
    values: Array,
    streams: list[np.random.RandomState],
    rounds: int,
    deadline: float,
) -> Choice:
    """Trees are grown once; how far to prune them and how much trend to carry are then chosen."""
    inputs = with_trend(sample.inputs, fitted.held_out)
    ranked = Ranked.of(inputs)
    sizes = np.array(_LEAST_SPLITS) * max(len(values) / _DETAILED_ROWS, 1)
    goal = np.hstack([_scores(fitted.values - fitted.held_out), _scores(sample.observed.value)])

    width = inputs.shape[1]
    tried = max(min(round(_TRIED_SHARE * width), _MOST_TRIED), round(np.sqrt(width)))

    def grow_member(member: int) -> Any:
        return grow(
            ranked,
            goal,
            sample.member_weights[member],
            streams[member],
            splitter="random",
            max_features=tried,
            min_samples_leaf=_LEAST_LEAF,
            min_samples_split=round(sizes[0]),
        )

    trees = map_parallel(grow_member, range(MEMBERS))
    while len(trees) < rounds * MEMBERS and time.perf_counter() < deadline:
        trees += map_parallel(grow_member, range(MEMBERS))
    grown = Grown.of(trees, ranked)

    def prune(size: float) -> Leaves:
        forest = grown.pruned(size)[0]
        return Leaves(forest, forest.leaves(inputs), sample)

    def best(options: list[tuple[Leaves, float]]) -> Choice:
        choices = map_parallel(lambda one: one[0].judge(values, fitted.held_out, one[1]), options)
        return min(choices, key=lambda choice: round(choice.score, 6))

    prunings = map_parallel(prune, list(sizes))
    carry = best([(prunings[1], carry) for carry in _CARRIES]).carry
    return best([(leaves, carry) for leaves in reversed(prunings)])


def _scores(values: Array) -> Array:
    """Two columns: how high each value ranks, and how far from the middle. No tail sways them."""
    levels = stats.rankdata(snapped(values)) / (len(values) + 1)
    return np.column_stack([special.ndtri(levels), _SPREAD_WEIGHT * (2 * levels - 1) ** 2])
