"""Each member's estimate of the mean: a ridge regression, and trees boosted on its residuals."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from giveortake._core.records import record
from giveortake._core.threads import map_parallel
from giveortake._core.types import Array
from giveortake._families.trees import latent
from giveortake._families.trees.forest import Forest
from giveortake._families.trees.growing import Grown, grow
from giveortake._families.trees.sample import MEMBERS, Sample
from giveortake._inference.spectrum import decompose_roughly

# For each stage of boosting, the fewest rows of a node that splits: the first fits the detail
# and the later ones mend its bias.
_STAGES = (6, 18, 30)
# Beyond this many rows the nodes grow with them, and the number of leaves does not.
_DETAILED_ROWS = 2500
# In a stage a member averages these trees: their splitter, the share of the columns that a split
# tries, and the most columns that it tries. A best split costs several random ones.
_TREES = (("best", 0.4, 10), ("random", 1.0, 32))
# A stage is kept if it takes this share off the held-out squared error.
_LEAST_GAIN = 0.015
# Of the step that is best for one stage alone: the next can then correct it.
_RATE = 0.85
# How much of a member's own chance error is left in the average of all: more than an eighth,
# since members share rows. At a half, one table of the audit loses 30% of its CRPS.
_OWN_SHARE = 0.2
# EM stops when the noise moves by less than this share. The more half-lines, the longer it takes.
_EM_SETTLED = 0.003
_MOST_EM_STEPS = 60
# Wider tables are cut to this many principal components: the cost is its square, times the rows.
_WIDEST = 200
# Times the weight of the rows, for inputs of variance 1: from least squares to all but a constant.
_PENALTIES = np.logspace(-6, 2, 17)


@record("tree trend")
@dataclass(frozen=True)
class Trend:
    slopes: Array
    """Shape (columns, members)."""
    intercepts: Array
    forest: Forest | None
    steps: Array
    """What each leaf adds."""

    def __post_init__(self) -> None:
        sound = (
            self.slopes.shape[1:] == self.intercepts.shape
            and self.steps.shape == (self.forest.n_leaves if self.forest else 0,)
            and all(np.isfinite(part).all() for part in (self.slopes, self.intercepts, self.steps))
        )
        if not sound:
            raise ValueError("The arrays of a forest's trend do not match.")

    def by_member(self, inputs: Array, ordinary: Array) -> Array:
        """Shape (rows, members)."""
        line = ordinary @ self.slopes + self.intercepts
        if self.forest is None:
            return line
        steps = self.steps.take(self.forest.leaves(inputs))
        rounds = self.forest.n_trees // len(self.intercepts)
        return line + steps.reshape(len(inputs), rounds, line.shape[1]).sum(1, dtype=float)


class TrendFit(NamedTuple):
    trend: Trend
    held_out: Array
    """Each row's trend, from the members that never saw it."""
    values: Array
    """Each row's value, with the mean of a half-line in place of its limit."""
    std: float
    """Of the values about the trend."""
    gain: float
    """The error of all members' average, over that of the two which judge a row."""
    n_stages: int


def fit_trend(
    sample: Sample, ordinary: Array, streams: list[np.random.RandomState], deadline: float
) -> TrendFit:
    """`streams` holds each member's random numbers."""
    slopes, intercepts, values, std = _fit_lines(sample, ordinary)
    by_member = ordinary @ slopes + intercepts
    trees: list[Any] = []
    steps: list[Array] = []
    for least_split in _STAGES:
        if time.perf_counter() > deadline:
            break
        residuals = values[:, None] - by_member
        stage, change = _grow_stage(sample, residuals, least_split, streams)
        rate = _rate(sample, residuals, change)
        if not rate:
            break
        by_member += rate * change
        trees += stage
        steps += [tree.value.ravel() * rate / len(_TREES) for tree in stage]
    # A member's level says which way its unseen folds lie, and the forest could read that.
    levels = np.average(by_member, axis=0, weights=sample.weights)
    offsets = levels.mean() - levels
    forest, leaf_steps = None, np.zeros(0)
    if trees:
        forest, nodes = Grown.of(trees, sample.ranked).pruned()
        leaf_steps = half_precision(np.concatenate(steps)[nodes])
    first, second = sample.held_out(by_member + offsets).T
    held_out = (first + second) / 2
    values, std = latent.expected(sample.observed, sample.weights, held_out, std)
    averaged_away = sample.mean((first - second) ** 2) / 2 * (1 / 2 - 1 / MEMBERS)
    gain = float(np.sqrt(max(1 - averaged_away / std**2, 2 / MEMBERS)))
    trend = Trend(slopes, intercepts + offsets, forest, leaf_steps)
    return TrendFit(trend, held_out, values, std, gain, len(trees) // (MEMBERS * len(_TREES)))


def half_precision(values: Array) -> Array:
    """Three digits, for a quarter of the bytes."""
    largest = np.finfo(np.float16).max
    return np.clip(values, -largest, largest).astype(np.float16)


def columns_to_try(n_columns: int, share: float, most: int) -> int:
    """Wide tables get more than `most`: the usual square root."""
    return max(min(round(share * n_columns), most), round(np.sqrt(n_columns)))


def _fit_lines(sample: Sample, ordinary: Array) -> tuple[Array, Array, Array, float]:
    """The members' slopes and intercepts, the values that they fit, and the noise about them."""
    ridges = Ridges(ordinary, sample)
    values, std = latent.tamed(sample.observed.value), 1.0
    for _ in range(_MOST_EM_STEPS):
        slopes, intercepts = ridges.fit(values)
        mean = sample.held_out(ordinary @ slopes + intercepts).mean(1)
        before = std
        values, std = latent.expected(sample.observed, sample.weights, mean, std)
        if not sample.observed.open.any() or abs(std / before - 1) < _EM_SETTLED:
            break
    return slopes, intercepts, values, std


def _grow_stage(
    sample: Sample, residuals: Array, least_split: int, streams: list[np.random.RandomState]
) -> tuple[list[Any], Array]:
    """Trees with the members in turn, and what each member's add: shape (rows, members)."""
    ranked, weights = sample.ranked, sample.member_weights
    n_rows, n_columns = ranked.ranks.shape
    least_split = round(least_split * max(n_rows / _DETAILED_ROWS, 1))

    def grow_member(member: int) -> tuple[list[Any], Array]:
        trees = [
            grow(
                ranked,
                residuals[:, member],
                weights[member],
                streams[member],
                splitter=splitter,
                max_features=columns_to_try(n_columns, share, most),
                min_samples_split=least_split,
            )
            for splitter, share, most in _TREES
        ]
        return trees, np.mean([tree.predict(ranked.ranks).ravel() for tree in trees], axis=0)

    trees, changes = zip(*map_parallel(grow_member, range(MEMBERS)), strict=True)
    return [tree for turn in zip(*trees, strict=True) for tree in turn], np.column_stack(changes)


def _rate(sample: Sample, residuals: Array, change: Array) -> float:
    """How much of a stage to add, by least squares on held-out rows; 0 if it gains too little."""
    residuals, change = sample.held_out(residuals), sample.held_out(change)

    def product(first: Array, second: Array) -> float:
        """For the average of all members, which has less of each one's chance than two have."""
        own = sample.mean((first * second).mean(1))
        common = sample.mean((first * second[:, ::-1]).mean(1))
        return common + (own - common) * _OWN_SHARE

    agreement, size = product(residuals, change), product(change, change)
    if agreement <= 0 or agreement**2 <= _LEAST_GAIN * size * product(residuals, residuals):
        return 0.0
    return _RATE * min(agreement / max(size, agreement / 2), 1.2)


class Ridges:
    """Decomposed once, and then cheap to fit to any values."""

    def __init__(self, ordinary: Array, sample: Sample) -> None:
        self._sample = sample
        self._components = None
        self._design = ordinary
        if ordinary.shape[1] > _WIDEST:
            size = min(_WIDEST, len(ordinary))
            self._components = randomized_svd(ordinary, size, n_iter=1, random_state=0)[2].T
            self._design = ordinary @ self._components
        self._spectra = map_parallel(
            lambda weights: decompose_roughly(self._design, np.zeros(len(weights)), weights),
            list(sample.member_weights),
        )

    def fit(self, values: Array) -> tuple[Array, Array]:
        """Slopes, of shape (columns, members), and an intercept for each member."""
        solutions, held_out = [], np.zeros((len(values), len(_PENALTIES)))
        for spectrum, weights in zip(self._spectra, self._sample.member_weights, strict=True):
            own = spectrum.for_target(self._design, values, weights)
            slopes = own.axes[1:] @ own.coordinates(_PENALTIES * weights.sum()).T
            solutions.append((slopes, intercepts := own.level - own.offset @ slopes))
            held_out[weights == 0] += (self._design[weights == 0] @ slopes + intercepts) / 2
        best = np.argmin(self._sample.weights @ (held_out - values[:, None]) ** 2)
        slopes = np.column_stack([slopes[:, best] for slopes, _ in solutions])
        if self._components is not None:
            slopes = self._components @ slopes
        return slopes, np.array([intercepts[best] for _, intercepts in solutions])
