"""The tree family: quick, and at home with ties, piles, heavy tails and weak signals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from giveortake._core.messages import progress
from giveortake._families.family import BaseLearner, Task
from giveortake._families.trees import latent
from giveortake._families.trees.boosting import BEHIND, Options
from giveortake._families.trees.model import TreeModel
from giveortake._families.trees.neighbours import QUANTILES, fit_neighbours
from giveortake._families.trees.rates import rate_learner
from giveortake._families.trees.rows import TreeRows, varying
from giveortake._families.trees.sample import MEMBERS, judges
from giveortake._families.trees.trend import fit_trend, half_precision

LEAST_ROWS = 40
"""With fewer, a tree has only a few leaves, and held-out rows cannot tell what it is worth."""
# Each member's trees in the quantile forest; and more where boosting found nothing to add.
_ROUNDS, _ROUNDS_IF_NOT_FINAL, _ROUNDS_IF_ALONE = 6, 3, 3
# Shares of the time after which the trend, and then the forest, grow no more trees.
_TREND_TIME, _FOREST_TIME = 0.3, 0.6
# The spread is that of held-out residuals already, so calibration has little to mend.
_PRIOR_STD = 0.25


class Trees:
    name = "trees"

    def suits(self, task: Task, rivals: Sequence[BaseLearner]) -> bool:
        data = task.data
        if len(data.y) < LEAST_ROWS or len(np.unique(data.folds)) < 2:
            return False
        return task.seconds_left > 0 and np.ptp(task.observed.value) > 0 and len(varying(data)) > 0

    def fit(self, task: Task) -> BaseLearner:
        progress("Growing the trees")
        data, rng = task.data, task.rng
        deadline, forest_deadline = (
            task.within(own).deadline for own in (_TREND_TIME, _FOREST_TIME)
        )
        rows = TreeRows.of(task)
        # The error of a count's rough rate says little of its model.
        rival = np.inf if task.target.rate else task.least_error * task.target.scale / rows.scale
        options = Options(int(rng.integers(2**30)), deadline, rival=rival)
        inputs, every, judged, centre, scale = rows
        sample, folds = every.take(judged), data.all_folds
        observed, fitted = sample.observed, fit_trend(rows, sample, options)
        if task.target.rate:
            return rate_learner(task, rows, fitted)
        # scikit-learn takes only NumPy's older kind of generator.
        streams = [np.random.RandomState(seed) for seed in rng.integers(2**32, size=MEMBERS)]
        values = latent.without_outliers(latent.drawn(observed, fitted.held_out, fitted.std, rng))
        rounds = _ROUNDS if task.final else _ROUNDS_IF_NOT_FINAL
        rounds += _ROUNDS_IF_ALONE * (fitted.trend.boosted is None)
        rounds = 1 if fitted.std * fitted.gain > BEHIND * rival else rounds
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
