"""The default estimator."""

from __future__ import annotations

import time
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from giveortake._blending.contest import Contest, Entry
from giveortake._blending.exact import choose_target
from giveortake._blending.stack import Stack
from giveortake._blending.trial import Trial
from giveortake._core.messages import check_choice, progress
from giveortake._core.types import Splits
from giveortake._data.folds import given_splits, in_memory, make_rng, random_splits, row_groups
from giveortake._data.rows import Data, HeldOut, fit_encoding
from giveortake._data.training import TrainingSet, training_set
from giveortake._estimators.base import Regressor
from giveortake._metrics import evaluate
from giveortake._targets.target import Target
from giveortake.distributions import Distribution

_BOARD_SCORES = ("nll", "crps", "rmse", "coverage")


class AutoRegressor(Regressor):
    """Linear, kernel and neural models, weighted by held-out log score and then calibrated.

    Networks take part from 100 rows, where PyTorch is installed.

    Parameters
    ----------
    time_limit : float, optional
        Seconds for `fit`. A limit that cuts work short makes the result depend on the machine.
    target_transform : {"auto", "log", None}, default "auto"
        "auto" models the logarithm of a target without negative values if that predicts
        held-out rows better.
    cv : int, "time" or scikit-learn splitter, optional
        How rows are held out. With "time", later rows are predicted from earlier ones, in the
        order of `groups` or else of the rows. By default rows are held out at random, or in five
        folds of whole groups if `fit` gets `groups`.
    random_state : int, optional

    Attributes
    ----------
    leaderboard_ : polars.DataFrame
        For each family and for the "ensemble": its weight, and its nll, crps, rmse and 90%
        coverage on held-out rows, best first. No row is scored by weights that it helped choose.
    target_transform_ : "log" or None
    held_out_ : named tuple (rows, y, dist)
        The predictions behind the ensemble's line of the leaderboard.

    Examples
    --------
    >>> x = np.linspace(0, 6, 30)[:, None]
    >>> model = AutoRegressor(random_state=0).fit(x, np.sin(x[:, 0]))
    >>> model.predict_interval([[1.0], [2.0]]).shape
    (2, 2)
    """

    _model: Stack

    def __init__(
        self,
        *,
        time_limit: float | None = None,
        target_transform: str | None = "auto",
        cv: Any = None,
        random_state: Any = None,
    ) -> None:
        self.time_limit = time_limit
        self.target_transform = target_transform
        self.cv = cv
        self.random_state = random_state

    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: Any = None
    ) -> Self:
        """Fit to rows in memory or to Dask collections. Weights are frequencies.

        `groups` names each row's group, or with `cv="time"` its time.
        """
        start = time.perf_counter()
        check_choice("target_transform", self.target_transform, ("auto", "log", "none", None))
        if self.time_limit is not None and not self.time_limit > 0:
            raise ValueError(f"time_limit must be a number of seconds; got {self.time_limit!r}.")
        seconds, rng = self.time_limit or np.inf, make_rng(self.random_state)
        data = self._begin(X, y, sample_weight)
        if self.target_transform == "log":
            data.reduce(_check_positive, lambda *_: None)
        splits = self._splits(data, groups, rng)
        encoding = fit_encoding(data, compact=True)
        rows = training_set(data, encoding, rng, row_groups(data, groups), splits)
        progress("Choosing the scale of the target")
        seed = int(rng.integers(2**31))
        target = choose_target(rows, self.target_transform, encoding, seed, start + seconds / 8)
        held, entries = Contest(rows, target, encoding, rng, start + seconds).run(splits)
        progress("Weighing the models")
        model, held_out = self._stack(entries, rows.take(held), target, rng)
        self.target_transform_ = None if target.shift is None else "log"
        return self._finish(encoding, model, held_out)

    @property
    def leaderboard_(self) -> pl.DataFrame:
        return pl.DataFrame(self._board)

    def _splits(self, data: Data, groups: Any, rng: np.random.Generator) -> Splits | None:
        if self.cv is None and groups is None:
            return None
        return given_splits(5 if self.cv is None else self.cv, in_memory(data), groups, rng)

    def _stack(
        self, entries: list[Entry], held: TrainingSet, target: Target, rng: np.random.Generator
    ) -> tuple[Stack, HeldOut]:
        latent = target.latent(held.y)
        target = min(
            (target.relaxed(latent, e.dist.mean()) for e in entries), key=lambda t: t.least_std
        )
        trust = np.array([entry.trust for entry in entries])
        trial = Trial(
            [entry.dist for entry in entries], trust, latent, held.weights, held.groups, target
        )
        folds = random_splits(held.groups, 5, rng)
        blend, dist = trial.blend(), trial.cross_fitted(folds)

        def line(name: str, weight: float, predicted: Distribution) -> dict[str, Any]:
            scores = evaluate(predicted, held.y, sample_weight=held.weights)
            return {"model": name, "weight": weight} | {key: scores[key] for key in _BOARD_SCORES}

        board = [line("ensemble", 1.0, dist)]
        for index, entry in enumerate(entries):
            alone = trial.only([index]).cross_fitted(folds, shaped=False)
            board.append(line(entry.name, float(blend.shares[index]), alone))
        self._board = sorted(board, key=lambda scores: scores["nll"])
        blend = blend.stretched([entry.to_all_members for entry in entries])
        model = Stack.of([entry.model for entry in entries], blend, target)
        return model, HeldOut(held.positions, held.y, dist)


def _check_positive(rows: Any) -> None:
    if rows.y.min() <= 0:
        at = np.argmax(rows.y <= 0)
        raise ValueError(
            f"A log target must be above 0, but y is {rows.y[at]:g} at row {rows.positions[at]}."
        )
