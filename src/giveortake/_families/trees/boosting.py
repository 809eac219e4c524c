"""Gradient boosting of several members side by side, stopped by the rows that they leave out."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from giveortake._core.threads import map_parallel
from giveortake._core.types import Array
from giveortake._families.trees.boosted import Boosted

# Rounds between two looks at the held-out rows; and looks without a gain, after which it stops.
_ROUNDS_BETWEEN, _PATIENCE = 10, 2
_MOST_ROUNDS = 1000
# In log likelihood for each row. A look that gains less is not worth its trees.
_LEAST_GAIN = 2e-4


class Objective(Protocol):
    def slopes(self, rows: Array, scores: Array) -> tuple[Array, Array]:
        """The gradient and the curvature of these rows' loss."""

    def loss(self, held_out: Array) -> float:
        """Minus the mean log likelihood of all rows. It may adapt to them, as a noise does."""


@dataclass(frozen=True)
class Options:
    rate: float
    n_leaves: int
    least_rows: int
    seed: int
    deadline: float = np.inf
    by_level: Sequence[int] = ()
    """The columns that hold the positions of levels."""
    more: dict[str, Any] | None = None


class Boosting(NamedTuple):
    trees: Boosted
    held_out: Array
    """Each row's score, by the member that never saw it."""


def boost(inputs: Array, folds: Array, objective: Objective, options: Options) -> Boosting:
    """A member for each fold. Scores start from zero."""
    import lightgbm

    settings = {
        "objective": "none",
        "metric": "none",
        "learning_rate": options.rate,
        "num_leaves": options.n_leaves,
        "min_data_in_leaf": options.least_rows,
        "feature_pre_filter": False,
        "use_missing": False,
        "seed": options.seed,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": 1,
        "verbose": -1,
    } | (options.more or {})
    whole = lightgbm.Dataset(
        inputs, np.zeros(len(inputs)), categorical_feature=list(options.by_level), params=settings
    ).construct()
    held_out = np.zeros(len(inputs))

    def member(fold: int) -> tuple[Any, Array, Array]:
        seen, unseen = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        booster = lightgbm.Booster(settings, whole.subset(seen))  # type: ignore[arg-type]
        return booster.add_valid(whole.subset(unseen), "held out"), seen, unseen  # type: ignore[arg-type]

    def advance(own: tuple[Any, Array, Array]) -> None:
        booster, seen, unseen = own
        for _ in range(_ROUNDS_BETWEEN):
            booster.update(fobj=lambda scores, _: objective.slopes(seen, scores))
        booster.eval_valid(partial(_keep, held_out, unseen))

    members = [member(fold) for fold in np.unique(folds)]
    best, least, n_rounds = held_out, np.inf, 0
    for done in range(_ROUNDS_BETWEEN, _MOST_ROUNDS + 1, _ROUNDS_BETWEEN):
        map_parallel(advance, members)
        if (loss := objective.loss(held_out)) < least - _LEAST_GAIN:
            best, least, n_rounds = held_out.copy(), loss, done
        if done - n_rounds >= _PATIENCE * _ROUNDS_BETWEEN or time.perf_counter() > options.deadline:
            break
    return Boosting(Boosted.of([booster for booster, _, _ in members], n_rounds), best)


def _keep(held_out: Array, rows: Array, scores: Array, _: Any) -> list[Any]:
    held_out[rows] = scores
    return []
