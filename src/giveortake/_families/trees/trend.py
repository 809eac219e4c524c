"""Each member's estimate of the mean: a ridge regression, and trees boosted on its residuals."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from giveortake._core.records import record
from giveortake._core.threads import map_parallel
from giveortake._core.types import Array
from giveortake._data.sampling import even_sample
from giveortake._families.trees import latent
from giveortake._families.trees.boosted import Boosted
from giveortake._families.trees.boosting import Options, boost
from giveortake._families.trees.forest import Forest
from giveortake._families.trees.objective import Objective
from giveortake._families.trees.rows import TreeRows
from giveortake._families.trees.sample import MEMBERS, Sample
from giveortake._inference.spectrum import decompose_roughly

# So many rows give each member's level.
_LEVEL_ROWS = 2000
# EM stops when the noise moves by less than this share. The more half-lines, the longer it takes.
_EM_SETTLED = 0.003
_MOST_EM_STEPS = 60
# For counts. No row asks for a longer step in the log of its rate. Boosting mends what is left.
_NEWTON_STEPS, _STEP = 4, 5.0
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
    """The trees in files of release 2, and what each of their leaves adds."""
    boosted: Boosted | None = None

    def __post_init__(self) -> None:
        boosted = self.boosted
        sound = (
            self.slopes.shape[1:] == self.intercepts.shape
            and self.steps.shape == (self.forest.n_leaves if self.forest else 0,)
            and (boosted is None or (boosted.n_columns, boosted.n_members) == self.slopes.shape)
            and all(np.isfinite(part).all() for part in (self.slopes, self.intercepts, self.steps))
        )
        if not sound:
            raise ValueError("The arrays of a forest's trend do not match.")

    def by_member(self, inputs: Array, ordinary: Array) -> Array:
        """Shape (rows, members)."""
        line = ordinary @ self.slopes + self.intercepts
        if self.forest is None:
            return line if self.boosted is None else line + self.boosted.by_member(inputs)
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
    """Of the latent values about the trend."""
    gain: float
    """The error of all members' average, over that of the two which judge a row."""


def fit_trend(rows: TreeRows, sample: Sample, options: Options) -> TrendFit:
    """`sample` has the judged rows."""
    ordinary = rows.inputs.ordinary(sample.inputs)
    slopes, intercepts = (_rate_lines if sample.observed.counted else _lines)(sample, ordinary)

    def line(inputs: Array) -> Array:
        return rows.inputs.ordinary(inputs) @ slopes + intercepts

    boosted, pairs, variance = boost(rows.every, rows.judged, line, options)
    trend = Trend(slopes, intercepts, None, np.zeros(0), boosted)
    # A member's level says which way its unseen folds lie, and the forest could read that.
    some = even_sample(len(ordinary), _LEVEL_ROWS)
    by_member = trend.by_member(sample.inputs[some], ordinary[some])
    levels = np.average(by_member, axis=0, weights=sample.weights[some])
    offsets = levels.mean() - levels
    first, second = (pairs + offsets[sample.judges]).T
    held_out = (first + second) / 2
    values, std = sample.observed.value, float(np.sqrt(variance))
    if not sample.observed.counted:
        values, std = latent.expected(sample.observed, sample.weights, held_out, std)
    averaged_away = sample.mean((first - second) ** 2) / 2 * (1 / 2 - 1 / MEMBERS)
    gain = float(np.sqrt(max(1 - averaged_away / std**2, 2 / MEMBERS)))
    return TrendFit(replace(trend, intercepts=intercepts + offsets), held_out, values, std, gain)


def half_precision(values: Array) -> Array:
    """Three digits, for a quarter of the bytes."""
    largest = np.finfo(np.float16).max
    return np.clip(values, -largest, largest).astype(np.float16)


def _lines(sample: Sample, ordinary: Array) -> tuple[Array, Array]:
    """The members' slopes and intercepts."""
    ridges = Ridges(ordinary, sample)
    values, std = latent.tamed(sample.observed.value), 1.0
    for _ in range(_MOST_EM_STEPS):
        slopes, intercepts = ridges.fit(values)
        mean = sample.held_out(ordinary @ slopes + intercepts).mean(1)
        before = std
        values, std = latent.expected(sample.observed, sample.weights, mean, std)
        if not sample.observed.open.any() or abs(std / before - 1) < _EM_SETTLED:
            break
    return slopes, intercepts


def _rate_lines(sample: Sample, ordinary: Array) -> tuple[Array, Array]:
    """The same for counts, by Newton's method from each count's own rough rate."""
    objective, scores = Objective(sample.observed, sample.weights), sample.observed.value
    for _ in range(_NEWTON_STEPS):
        gradient, curvature = objective.slopes(scores, objective.variance)
        ridges = Ridges(ordinary, replace(sample, weights=curvature))
        slopes, intercepts = ridges.fit(scores - np.clip(gradient / curvature, -_STEP, _STEP))
        scores = sample.held_out(ordinary @ slopes + intercepts).mean(1)
        objective = objective.adapted(scores)
    return slopes, intercepts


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
