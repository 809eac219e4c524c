"""The networks as a family."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec

import numpy as np

from giveortake._core.messages import log
from giveortake._families.family import BaseLearner, Task
from giveortake._families.neural.fitting import EnsembleFit, fit_ensemble
from giveortake._families.neural.inputs import Inputs
from giveortake._families.neural.recipe import Recipe
from giveortake._families.rates import OneNormal
from giveortake._targets.likelihood import likelihood

PRIOR_STD = 1.0
"""A network's own spread can be far off, so calibration may move it freely."""
# With fewer rows or settings, networks add time and nothing else.
_LEAST_ROWS, _LEAST_CLUSTERS = 100, 30
# An error this far below the target's spread is beyond what networks reach.
_SOLVED = 0.002
# The simplest model's lead counts if it is over a smooth model and a rough one. From this many
# rows, networks find a percent or so even then. Sitting out saves a tenth of all fitting time.
_LEAST_RIVALS, _TRUSTING_ROWS = 3, 1000
# Members that predict a split's held-out rows.
_JUDGES = 4
# Seconds to import PyTorch.
_IMPORT_SECONDS = 2.0


@dataclass(frozen=True)
class Networks:
    recipe: Recipe | None = None
    """By default, the one that suits a blend."""
    name = "neural"

    def suits(self, task: Task, rivals: Sequence[BaseLearner]) -> bool:
        if task.data.offsets is not None:  # they take each row's value as it is
            return False
        if task.target.rate and task.data.censored.any():
            log.info("The networks take no censored counts, so they do not compete.")
            return False
        if not task.final:  # the choice was made on all the rows
            return len(np.unique(task.data.folds)) > 1
        if len(task.data.y) < _LEAST_ROWS or task.data.n_clusters < _LEAST_CLUSTERS:
            return False
        if find_spec("torch") is None:
            log.warning("PyTorch is not installed, so no networks compete.")
            return False
        needed = 2.5 * _reserve(task)
        if "torch" not in sys.modules:
            needed += _IMPORT_SECONDS
        if task.seconds_left < needed:
            log.info("The time limit leaves no room for networks.")
            return False
        return task.least_error >= _SOLVED and not _simplest_leads(task, rivals)

    def fit(self, task: Task) -> BaseLearner:
        learner = self.learner(self.train(task))
        if not task.target.rate:
            return learner
        model = OneNormal(learner.model)
        return learner._replace(model=model, dist=model.of(learner.dist), stretch=1.0)

    def train(self, task: Task) -> EnsembleFit:
        recipe = self.recipe or Recipe.for_blend(task.data.n_rows, task.least_error)
        recipe = replace(recipe, deadline=task.deadline - _reserve(task))
        if task.target.rate:  # its variance is the excess
            recipe = replace(recipe, head="gaussian", loss="nll")
        if not task.final:
            recipe = replace(recipe, n_members=_JUDGES)
        return fit_ensemble(recipe, task)

    def learner(self, fitted: EnsembleFit) -> BaseLearner:
        return BaseLearner(fitted.model, fitted.rows, fitted.dist, PRIOR_STD, fitted.to_all_members)


def _reserve(task: Task) -> float:
    """Seconds that the last layers and the blend take after training."""
    return 0.4 + min(len(task.data.y), 20_000) / 12_000


def _simplest_leads(task: Task, rivals: Sequence[BaseLearner]) -> bool:
    """Whether flexible models have tried on few rows, and found nothing that the first missed.

    None of them learns a curve for each level of a text, so they say nothing of such columns.
    """
    if len(rivals) < _LEAST_RIVALS or task.data.n_rows >= _TRUSTING_ROWS or Inputs.fit(task).coded:
        return False
    first, *others = (_log_score(task, rival) for rival in rivals)
    return first > max(others)


def _log_score(task: Task, rival: BaseLearner) -> float:
    dist = rival.dist
    chances = likelihood(task.observed.take(rival.rows), dist.means, dist.stds).value
    logs = np.log(np.maximum((dist.weights * chances).sum(1), np.finfo(float).tiny))
    return float(np.average(logs, weights=task.data.weights[rival.rows]))
