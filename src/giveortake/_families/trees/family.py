"""The tree family: quick, and at home with ties, piles, heavy tails and weak signals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from giveortake._core.messages import log
from giveortake._core.types import Array
from giveortake._data.training import TrainingSet
from giveortake._families.family import BaseLearner, Task
from giveortake._families.trees import latent
from giveortake._families.trees.model import TreeModel
from giveortake._families.trees.neighbours import QUANTILES, fit_neighbours
from giveortake._families.trees.rates import rate_learner
from giveortake._families.trees.sample import MEMBERS, Inputs, Sample, judges
from giveortake._families.trees.trend import fit_trend, half_precision

LEAST_ROWS = 40
"""With fewer, a tree has only a few leaves, and held-out rows cannot tell what it is worth."""
# Each member's trees in the quantile forest, less one for each stage of the trend: where the
# signal is weak the trend stops early, and the forest is all that there is.
_ROUNDS = 9
_ROUNDS_IF_NOT_FINAL = 6
# Rows are sampled beyond this many, or this many cells, but never down to less than the last.
_MOST_ROWS = 20_000
_MOST_CELLS = 4_000_000
_AMPLE_ROWS = 2_000
# What one core fits in a second, with room to spare.
_ROWS_PER_SECOND = 5_000
# Shares of the time after which the trend, and then the forest, grow no more trees.
_TREND_TIME = 0.3
_FOREST_TIME = 0.6
# The spread is that of held-out residuals already, so calibration has little to mend.
_PRIOR_STD = 0.25


class Trees:
    name = "trees"

    def suits(self, task: Task, rivals: Sequence[BaseLearner]) -> bool:
        data = task.data
        if len(data.y) < LEAST_ROWS or len(np.unique(data.folds)) < 2:
            return False
        return task.seconds_left > 0 and np.ptp(task.observed.value) > 0 and len(_varying(data)) > 0

    def fit(self, task: Task) -> BaseLearner:
        if task.target.rate:
            return rate_learner(task, _varying(task.data), _folds_for_all(task.data))
        data, rng = task.data, task.rng
        trend_deadline = task.within(_TREND_TIME).deadline
        forest_deadline = task.within(_FOREST_TIME).deadline
        columns, folds = _varying(data), _folds_for_all(data)
        rows = _affordable_rows(task, len(columns), folds)
        features, weights = data.features[rows], data.weights[rows]
        inputs = Inputs.fit(features, weights, columns)
        centre, scale = latent.centre_and_scale(task.observed.value)
        observed = task.observed.take(rows).standardised(centre, scale)
        sample = Sample(inputs.read(features), observed, weights / weights.mean(), folds[rows])

        # scikit-learn takes only NumPy's older kind of generator.
        streams = [np.random.RandomState(seed) for seed in rng.integers(2**32, size=MEMBERS)]
        fitted = fit_trend(sample, inputs.ordinary(sample.inputs), streams, trend_deadline)
        values = latent.without_outliers(latent.drawn(observed, fitted.held_out, fitted.std, rng))
        rounds = (_ROUNDS if task.final else _ROUNDS_IF_NOT_FINAL) - fitted.n_stages
        choice = fit_neighbours(sample, fitted, values, streams, rounds, forest_deadline)
        _, carry, squeeze, leaves = choice
        values = values - carry * fitted.held_out
        quantiles = half_precision(leaves.quantiles(values, QUANTILES))
        model = TreeModel(
            inputs,
            fitted.trend,
            leaves.forest,
            quantiles,
            carry,
            squeeze,
            fitted.std,
            centre,
            scale,
        )

        held = data.held
        finer = half_precision(leaves.quantiles(values, QUANTILES * MEMBERS // 2)).astype(
            np.float32
        )
        dist = model.held_out(data.features[held], judges(folds[held]), finer)
        # Calibration stretches components, not the distances between them, so the model itself
        # takes account of having more members than the two that judged each row. Where held-out
        # rows chose to leave the values as they are, ties stay in place.
        if carry > 0 or squeeze < 1:
            model = replace(model, squeeze=squeeze * fitted.gain)
        return BaseLearner(model, held, dist, _PRIOR_STD)


def _varying(data: TrainingSet) -> Array:
    return np.flatnonzero(data.used & (np.ptp(data.features, axis=0) > 0))


def _folds_for_all(data: TrainingSet) -> Array:
    """The folds, numbered without gaps. Clusters that have none are dealt out among them."""
    held = data.folds >= 0
    folds = np.empty(len(held), dtype=int)
    folds[held] = np.unique(data.folds[held], return_inverse=True)[1]
    dealt = np.unique(data.clusters[~held], return_inverse=True)[1]
    folds[~held] = dealt + folds[held].max(initial=0) + 1
    return folds % MEMBERS


def _affordable_rows(task: Task, n_columns: int, folds: Array) -> Array:
    """All rows, or a sample with some of every fold."""
    most = min(_MOST_ROWS, _MOST_CELLS / n_columns, task.seconds_left * _ROWS_PER_SECOND)
    most = int(max(most, _AMPLE_ROWS))
    if len(folds) <= most:
        return np.arange(len(folds))
    first_of_folds = np.unique(folds, return_index=True)[1]
    order = task.rng.random(len(folds))
    order[first_of_folds] = -1
    if task.final:
        log.info("The trees are fitted to a sample of %s rows.", f"{most:,}")
    return np.sort(np.argsort(order)[:most])
