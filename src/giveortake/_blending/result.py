"""From a contest to one calibrated model, and the held-out figures that describe it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from giveortake._blending.blend import Blend
from giveortake._blending.contest import Contest
from giveortake._blending.stack import Stack
from giveortake._core.messages import progress
from giveortake._core.threads import map_parallel
from giveortake._core.types import Splits
from giveortake._data.folds import random_splits
from giveortake._data.rows import HeldOut
from giveortake._families.family import Model
from giveortake._metrics import evaluate
from giveortake._targets.target import Target
from giveortake.distributions import Distribution, Mixture

_BOARD_SCORES = ("nll", "crps", "rmse", "coverage")
# A blend has a dozen numbers. Few rows need many folds to choose them as the whole would.
_FEW_ROWS, _FOLDS_FOR_FEW, _FOLDS_FOR_MANY = 600, 5, 2


@dataclass(frozen=True)
class Result:
    model: Model
    target: Target
    held_out: HeldOut
    board: list[dict[str, Any]]
    """The ensemble's line, then each family's, best first."""


def settle(contest: Contest, with_board: bool = True) -> Result:
    """No held-out row is scored by weights that it helped to choose."""
    progress("Weighing the models")
    trial = contest.trial()
    n_folds = _FOLDS_FOR_FEW if len(contest.rows) < _FEW_ROWS else _FOLDS_FOR_MANY
    splits = random_splits(trial.units, n_folds, contest.task.rng)
    blend = trial.blend()
    kept = np.flatnonzero(blend.shares)
    latent = trial.only(kept).cross_fitted(splits, start=blend.only(kept))
    return describe(contest, blend, latent, splits, with_board)


def describe(
    contest: Contest, blend: Blend, latent: Mixture, splits: Splits, with_board: bool = True
) -> Result:
    """From a blend, and the held-out rows under blends that were chosen on the `splits`."""
    trial, held = contest.trial(), contest.task.data.take(contest.rows)
    dist = trial.target.finish(latent)

    def line(name: str, weight: float, predicted: Distribution) -> dict[str, Any]:
        scores = evaluate(predicted, held.y, sample_weight=held.weights, censored=held.censored)
        return {"model": name, "weight": weight} | {key: scores[key] for key in _BOARD_SCORES}

    def family_line(index: int) -> dict[str, Any]:
        alone = trial.target.finish(trial.only([index]).cross_fitted(splits, shaped=False))
        return line(list(contest.entries)[index], float(blend.shares[index]), alone)

    board = []
    if with_board:
        jobs = [partial(line, "ensemble", 1.0, dist)]
        jobs += [partial(family_line, index) for index in range(len(contest.entries))]
        first, *others = map_parallel(lambda job: job(), jobs)
        board = [first, *sorted(others, key=lambda scores: scores["nll"])]
    entries = contest.entries.values()
    model = Stack.of([e.model for e in entries], blend.stretched([e.stretch for e in entries]))
    return Result(model, trial.target, HeldOut(held.positions, held.y, dist), board)
