"""From a cross-validation to one calibrated model, and the held-out figures that describe it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from giveortake._blending.blend import Blend
from giveortake._blending.stack import Stack
from giveortake._blending.validation import CrossValidation
from giveortake._core.messages import progress
from giveortake._core.threads import map_parallel
from giveortake._core.types import Splits
from giveortake._data.folds import random_splits
from giveortake._data.rows import HELD_OUT_ROWS, HeldOut
from giveortake._data.sampling import even_sample
from giveortake._families.family import Model
from giveortake._metrics import evaluate
from giveortake._targets.target import Target
from giveortake.distributions import Distribution, Mixture
from giveortake.distributions._mixture import moved

_BOARD_SCORES = ("nll", "crps", "rmse", "coverage")
# A blend has a dozen numbers. Few rows need many folds to choose them as the whole would.
_FEW_ROWS, _FOLDS_FOR_FEW, _FOLDS_FOR_MANY = 600, 5, 2
# Under their priors, those numbers fit the rows as so many free ones would. With fewer rows the
# priors decide. Left out, 90% intervals from 13 to 50 rows held 0.87 to 0.88 in the audit.
_FREE_SETTINGS, _LEAST_ROWS = 1.5, 12


@dataclass(frozen=True)
class Result:
    model: Model
    target: Target
    held_out: HeldOut
    board: list[dict[str, Any]]
    """The ensemble's line, then each family's, best first."""


def settle(validation: CrossValidation, with_board: bool = True) -> Result:
    """No held-out row is scored by weights that it helped to choose."""
    progress("Weighing the models")
    trial = validation.trial()
    n_folds = _FOLDS_FOR_FEW if len(validation.rows) < _FEW_ROWS else _FOLDS_FOR_MANY
    splits = random_splits(trial.clusters, n_folds, validation.task.rng)
    blend = trial.blend()
    kept = np.flatnonzero(blend.shares)
    latent = trial.only(kept).cross_fitted(splits, start=blend.only(kept))
    return describe(validation, blend, latent, splits, with_board)


def describe(
    validation: CrossValidation,
    blend: Blend,
    latent: Mixture,
    splits: Splits,
    with_board: bool = True,
) -> Result:
    """From a blend, and the held-out rows under blends that were chosen on the `splits`."""
    trial, held = validation.trial(), validation.task.data.take(validation.rows)
    offsets = 0.0 if held.offsets is None else held.offsets
    latent = moved(latent, offsets)
    target = trial.target.judged(latent, held.censored, far_rows_drift=held.times is not None)
    sizes = target.sizes(held.cells)
    dist = target.finish(latent, sizes)

    def line(name: str, weight: float, predicted: Distribution) -> dict[str, Any]:
        scores = evaluate(predicted, held.y, sample_weight=held.weights, censored=held.censored)
        return {"model": name, "weight": weight} | {key: scores[key] for key in _BOARD_SCORES}

    def family_line(index: int) -> dict[str, Any]:
        alone = target.finish(
            moved(trial.only([index]).cross_fitted(splits, shaped=False), offsets), sizes
        )
        return line(list(validation.learners)[index], float(blend.shares[index]), alone)

    board = []
    if with_board:
        jobs = [partial(line, "ensemble", 1.0, dist)]
        names = list(validation.learners)
        jobs += [partial(family_line, index) for index in range(len(names)) if len(names) > 1]
        first, *others = map_parallel(lambda job: job(), jobs)
        others = others or [first | {"model": names[0]}]  # a lone family is the ensemble
        board = [first, *sorted(others, key=lambda scores: scores["nll"])]
    learners = validation.learners.values()
    # A subject's rows err together. Replicates each have noise of their own.
    n_rows = trial.evidence() if validation.task.encoding.groupings else len(validation.rows)
    stretches = _optimism(n_rows) * np.array([learner.stretch for learner in learners])
    model = Stack.of([learner.model for learner in learners], blend.stretched(stretches))
    # A row at the edge lies further out once the model has seen it. Censoring hides any beyond.
    if target.doubtful and not validation.task.data.censored.any():
        seen = validation.task.data.features
        target = target.holding_for(model.predict(seen[even_sample(len(seen), HELD_OUT_ROWS)]))
    return Result(model, target, HeldOut(held.positions, held.y, dist), board)


def _optimism(n_rows: float) -> float:
    """The factor on a spread that was chosen on so many rows, for new rows."""
    n_rows = max(n_rows, _LEAST_ROWS)
    return float(np.sqrt((n_rows + _FREE_SETTINGS) / (n_rows - _FREE_SETTINGS)))
