"""The default estimator."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from giveortake._blending.default import Fit, fit_blend, fit_subjects
from giveortake._blending.guesses import (
    announce_excess,
    announce_limits,
    announce_scale,
    choose_scale,
    pilot_loss,
    with_limits,
)
from giveortake._blending.horizon import fit_forecast, forecast_probe
from giveortake._blending.monotone import announce_order, in_order
from giveortake._blending.outliers import outliers_of_blend, screen
from giveortake._blending.result import Result
from giveortake._core.messages import check_choice, fold, progress
from giveortake._core.records import record
from giveortake._core.types import Array, Splits
from giveortake._data.encoding import Encoding
from giveortake._data.folds import given_splits, make_rng, row_groups
from giveortake._data.notices import hint_at_codes, hint_at_subjects
from giveortake._data.order import ordered_columns, with_order
from giveortake._data.rows import Data, Rows, first_part, fit_encoding, in_memory, without
from giveortake._data.training import TrainingSet, training_set
from giveortake._data.words import with_words
from giveortake._estimators.base import Regressor, announce_outliers
from giveortake._estimators.description import Description
from giveortake._estimators.frontier import Frontier
from giveortake._estimators.several import for_each_target
from giveortake._estimators.tasks import (
    all_outcomes,
    check_target,
    group_values,
    positions_of_wild,
    with_subjects,
)
from giveortake._estimators.times import among_last, read_times
from giveortake._estimators.updating import future_rows, updated
from giveortake._families.assumed import Assumed
from giveortake._families.family import Task
from giveortake._families.series.fitting import LAST_TIMES
from giveortake._predictor.predictor import Predictor
from giveortake._targets.limits import given_links, is_auto
from giveortake._targets.links import Log
from giveortake._targets.rate import Rate, without_empty
from giveortake._targets.target import Target

_GROUP_FOLDS = 5
# Of a time limit, what the fit without an order takes.
_FREE_SHARE = 0.5
_TITLES = {
    "series": "trend and seasons",
    "series + trees": "trend and seasons with trees",
    "linear": "the linear model",
    "mixed": "the linear model with random effects",
    "kernel": "the kernel model",
    "trees": "the trees",
    "neural": "the neural networks",
}


@record("auto regressor")
class AutoRegressor(Regressor):
    """Linear, kernel, tree and neural models, weighted by held-out log score and calibrated.

    Networks take part from 100 rows, where PyTorch is installed.

    Parameters
    ----------
    time_limit : float, optional
        Seconds for `fit`. A limit that cuts work short makes the result depend on the machine.
    target_transform : {"auto", "log", None}, default "auto"
        "auto" models the logarithm of a target without negative values if that predicts
        held-out rows clearly better. Where they leave it open, models of both scales compete.
    cv : int, "time" or scikit-learn splitter, optional
        How rows are held out. With "time", later rows are predicted from earlier ones, in the
        order of `groups` or else of the rows, and trend and seasons are continued. By default
        rows are held out at random, replicates together, or in five folds of whole groups if
        `fit` gets `groups`.
    random_state : int, optional
    bounds : (low, high), "auto" or None, default "auto"
        The least and the greatest possible target; None for an open side. An inferred bound holds
        for rows like the training rows, and beyond them keeps only its chance.
    step : float, "auto" or None, default "auto"
        Every possible target is a multiple of it: 1 for counts.
    robust : bool, default True
        Leave out of the fit a few rows with a wild target that nothing explains, and name them.
    exposure, trials : str, optional
        A column of X: the time or amount in which y events happened, or the number of trials of
        which y succeeded. The rate is learnt, and how far the counts scatter beyond their law.
        New rows need the column too. No count is left out as wild.
    words : list of str, "auto" or None, default "auto"
        The columns to read as language, such as titles or descriptions. "auto" takes those whose
        many texts are made of recurring words.
    monotone : dict, optional
        For a column, 1 if neither the mean nor any quantile may fall as it rises, and −1 for the
        reverse; or its levels from the lowest to the highest. The size of the error bar then
        follows only the other inputs, and any log scale. `notes_` says what the order costs.

    Attributes
    ----------
    notes_ : list of str
        Each inference and each thing left out, one line each.
    leaderboard_ : polars.DataFrame
        For the "ensemble" and then each family: its weight, and its nll, crps, rmse and 90%
        coverage on held-out rows. No row is scored by weights that it helped choose.
    target_transform_ : "log" or None
    bounds_, step_ : as given or inferred, or None
    outliers_ : ndarray
        Positions of the training rows that were too wild to learn from.
    horizons_ : polars.DataFrame
        With `cv="time"`: the held-out rmse, mae, and 90% coverage and width, for horizons `from`
        and `to` so many of a `unit` after the last known time.
    held_out_ : named tuple (rows, y, dist)
        The predictions behind the ensemble's line of the leaderboard. With `groups`, they
        describe new subjects, and `held_out_known_` describes further rows of known ones.

    Examples
    --------
    >>> x = np.linspace(0, 6, 30)[:, None]
    >>> model = AutoRegressor(random_state=0).fit(x, np.sin(x[:, 0]))
    >>> model.predict_interval([[1.0], [2.0]]).shape
    (2, 2)
    """

    _saved = ("_predictor", "_board", "_horizons", "_frontier", "_n_empty")

    def __init__(
        self,
        *,
        time_limit: float | None = None,
        target_transform: str | None = "auto",
        cv: Any = None,
        random_state: Any = None,
        bounds: Any = "auto",
        step: Any = "auto",
        robust: bool = True,
        exposure: str | None = None,
        trials: str | None = None,
        words: Any = "auto",
        monotone: Any = None,
    ) -> None:
        self.time_limit = time_limit
        self.target_transform = target_transform
        self.cv = cv
        self.random_state = random_state
        self.bounds = bounds
        self.step = step
        self.robust = robust
        self.exposure = exposure
        self.trials = trials
        self.words = words
        self.monotone = monotone

    @for_each_target
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: Any = None,
        censored: ArrayLike | None = None,
    ) -> Self:
        """Fit to rows in memory or to Dask collections. Weights are frequencies.

        `groups` gives each row's subject, or with `cv="time"` its time: as values, or as the name
        of a column of X. A list of names gives the time and then the columns that name the series.
        `censored` is −1 where the truth is below y, and +1 where it is above.
        """
        deadline = time.perf_counter() + self._seconds()
        check_choice("target_transform", self.target_transform, ("auto", "log", "none", None))
        check_choice("robust", self.robust, (False, True))
        data = self._begin(X, y, sample_weight, censored)
        width = len(data.table.names) if isinstance(data, Rows) else None
        self._check_given(data)
        self.outliers_ = np.arange(0)
        rate = self._rate(data)
        data, self._n_empty = without_empty(data, rate)
        data = with_words(data, self.words, self._labels(data, groups))
        task, result = (self._forecast if self._timed else self._regress)(
            data, groups, deadline, rate
        )
        if result.target.rate:
            announce_excess(result, result.target.rate)
        if not rate:
            announce_limits(result.target, self.bounds, self.step, task.data.y)
        if self.target_transform == "auto":
            announce_scale(task)
        self._board = result.board
        announce_outliers(self)
        self.target_transform_ = "log" if result.target.logged else None
        predictor = Predictor(task.encoding, result.model, result.target)
        # A forecast's inputs drift by nature, and its spread is calibrated for that.
        far_variance = 0.0 if self._timed else result.target.scale**2
        self._finish(predictor, result.held_out, task.data.sample(), far_variance)
        return self._without_groups(width)

    def update(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        censored: ArrayLike | None = None,
    ) -> Self:
        """A new forecaster that has also seen these later rows. This one stays as it is.

        Levels, trends, seasons and effects move on, and series may be new. No variance or weight is
        learnt again, and the held-out figures still describe the fit. A row that is no later than
        the last of its series is an error.

        Examples
        --------
        >>> weeks = {"week": np.arange(30)}
        >>> sales = 50 + np.random.default_rng(0).normal(size=30).cumsum()
        >>> model = AutoRegressor(cv="time", random_state=0).fit(weeks, sales, groups="week")
        >>> model.update({"week": [30, 31]}, [47.0, 48.5]).future_rows(2)["week"].to_list()
        [32, 33]
        """
        return updated(self, X, y, sample_weight, censored)

    def future_rows(self, ahead: int) -> pl.DataFrame:
        """The next rows of each series, to predict: for a forecaster without other inputs.

        They follow the calendar, and skip times of the week that the history never had.
        """
        return future_rows(self, ahead)

    @property
    def leaderboard_(self) -> pl.DataFrame:
        return pl.DataFrame(self._board)

    @property
    def horizons_(self) -> pl.DataFrame:
        return pl.DataFrame(self._horizons)

    def _describe(self) -> Description:
        best, _, logged = self.leaderboard_["model"][1].partition(", ")
        scale = ", on a log scale" if logged or self.target_transform_ else ""
        headline = f"Best on held-out rows: {_TITLES.get(best, best)}{scale}."
        found = Description(
            headline,
            self.leaderboard_,
            n_left_out=len(self.outliers_) + vars(self).get("_n_empty", 0),
        )
        if any(column.kind == "words" for column in self._predictor.encoding.columns):
            found = replace(
                found, hidden="What more texts would teach of the words counts as noise."
            )
        if "_horizons" not in vars(self):
            return found
        remedy = "That includes what happens after the last row, which only later rows can tell."
        return replace(found, horizons=self.horizons_, held_out="forecasts", remedy=remedy)

    def _fate_of_outliers(self) -> tuple[int, str]:
        return (
            logging.WARNING,
            "They are left out of the fit; robust=False (--no-robust) keeps them.",
        )

    @property
    def _streams(self) -> bool:
        return self.cv is None

    @property
    def _timed(self) -> bool:
        return isinstance(self.cv, str) and self.cv == "time"

    def _seconds(self) -> float:
        if isinstance(self.time_limit, str) or not (self.time_limit is None or self.time_limit > 0):
            raise ValueError(f"time_limit must be a number of seconds; got {self.time_limit!r}.")
        return self.time_limit or np.inf

    def _check_given(self, data: Data) -> None:
        """A row that contradicts an option is an error, however wild it is."""
        bounds, step = (None if is_auto(option) else option for option in (self.bounds, self.step))
        links = given_links(bounds, step)
        check_target(data, [*links, Log(0.0)] if self.target_transform == "log" else links)

    def _labels(self, data: Data, groups: Any) -> list[str]:
        """The columns that name groups or ordered levels."""
        given = (
            list(groups) if isinstance(groups, list | tuple) else [getattr(groups, "name", groups)]
        )
        named, names = (
            {fold(name) for name in given if isinstance(name, str)},
            first_part(data).table.names,
        )
        return [
            *(name for name in names if fold(name) in named),
            *ordered_columns(self.monotone, names),
        ]

    def _rate(self, data: Data) -> Rate | None:
        if self.exposure is None and self.trials is None:
            return None
        given = {
            "bounds": self.bounds,
            "step": self.step,
            "target_transform": self.target_transform,
        }
        others = {name: own for name, own in given.items() if not is_auto(own)}
        names = first_part(data).table.names
        return Assumed.of("auto", self.exposure, self.trials, names, others).rate

    def _regress(
        self, data: Data, groups: Any, deadline: float, rate: Rate | None
    ) -> tuple[Task, Result]:
        start = time.perf_counter()
        groups, subject = group_values(data, groups), None
        if groups is not None:
            data, subject = with_subjects(data, groups)
        elif isinstance(data, Rows):
            hint_at_subjects(data.table)
            hint_at_codes(data.table, data.y)
        encoding, rows = self._rows(data, groups, subject, rate)
        if self.robust and not rate and len(wild := screen(rows)):
            data = self._without(data, rows, wild)
            encoding, rows = self._rows(data, groups, subject, rate)
        task = self._task(data, encoding, rows, deadline, rate)
        result = self._blend(task, self._splits(data, task, groups), subject)
        time_for_more = not rate and task.seconds_left > time.perf_counter() - start
        if self.robust and time_for_more and len(wild := outliers_of_blend(task, result)):
            data = self._without(data, rows, wild)
            task = self._task(data, *self._rows(data, groups, subject, rate), deadline, rate)
            result = self._blend(task, self._splits(data, task, groups), subject)
        return task, result

    def _forecast(
        self, data: Data, groups: Any, deadline: float, rate: Rate | None
    ) -> tuple[Task, Result]:
        data, encoding, times, timeline = read_times(
            data, groups, partial(with_order, option=self.monotone)
        )
        encoding, rng = rate.placed(encoding)[1] if rate else encoding, make_rng(self.random_state)
        rows = training_set(data, encoding, rng, times=times)
        # The last times may be the start of a new level.
        wild = screen(rows) if self.robust and not rate else np.arange(0)
        if len(wild := wild[~among_last(rows, timeline, LAST_TIMES)[wild]]):
            data = self._without(data, rows, wild)
            rows = rows.take(np.flatnonzero(~np.isin(rows.positions, self.outliers_)))
        probe = partial(forecast_probe, timeline=timeline)
        task = self._task(data, encoding, rows, deadline, rate, probe)
        splits = given_splits("time", rows.clusters, rows.positions, len(times), rows.times, rng)
        if len(timeline.clock):
            self._frontier = Frontier.of(timeline, task.encoding, rows.cells, rows.weights)

        def fit(task: Task) -> Result:
            result, self._horizons = fit_forecast(task, splits, timeline)
            return result

        return task, self._weighed(task, fit, partial(in_order, fit))

    def _rows(
        self, data: Data, groups: Any, subject: str | None, rate: Rate | None
    ) -> tuple[Encoding, TrainingSet]:
        """The rows with their features and their folds."""
        keys, rng = row_groups(data, groups), make_rng(self.random_state)
        encoding = fit_encoding(data, compact=True, groupings=[subject] if subject else [])
        encoding = with_order(rate.placed(encoding)[1] if rate else encoding, self.monotone)
        return encoding, training_set(data, encoding, rng, groups=keys, whole=self.cv is not None)

    def _without(self, data: Data, rows: TrainingSet, wild: Array) -> Data:
        positions = positions_of_wild(data, rows, wild)
        self.outliers_ = np.union1d(self.outliers_, positions)
        return without(data, positions)

    def _task(
        self,
        data: Data,
        encoding: Encoding,
        rows: TrainingSet,
        deadline: float,
        rate: Rate | None,
        probe: Callable[[Task], float] = pilot_loss,
    ) -> Task:
        """With the target's bounds and step, and on its best scale."""
        plain = Target.fit([], rows.y, rows.weights, rows.censored)
        task = Task(rows, plain, encoding, make_rng(self.random_state).spawn(1)[0], deadline)
        if rate:
            task = task.counted(rate.placed(encoding)[0]).learnt(data)
            if np.isinf([task.observed.low, task.observed.high]).all(1).any():
                raise ValueError(
                    "Every count is 0, or every trial a success, so there is no rate to learn. The "
                    'formula "y ~ 1" gives a bound on it.'
                )
            return task
        y, censored = all_outcomes(data, rows)
        task = with_limits(task.learnt(data), self.bounds, self.step, y, censored)
        if self.target_transform == "auto":
            progress("Choosing the scale of the target")
            # A forecast leans on one model, so it takes one scale. So does a monotone model.
            task = choose_scale(task, y.min(), probe, blend=not (self._timed or self.monotone))
        elif self.target_transform == "log":
            task = task.through(Log(0.0))
        return task.learnt(data) if task.target.ratios else task

    def _splits(self, data: Data, task: Task, groups: Any) -> Splits | None:
        if self.cv is None and groups is None:
            return None
        rows, given, keys = task.data, in_memory(data), row_groups(data, groups)
        if keys is not None:
            keys = keys[np.searchsorted(given.positions, rows.positions)]
        cv = _GROUP_FOLDS if self.cv is None else self.cv
        return given_splits(cv, rows.clusters, rows.positions, given.n_given, keys, task.rng)

    def _blend(self, task: Task, splits: Splits | None, subject: str | None) -> Result:
        def fit(task: Task, ordered: bool = False) -> Result:
            new: Fit = partial(fit_blend, splits=splits)
            known: Fit = fit_blend
            if ordered:
                new, known = (
                    partial(in_order, new, thinned=splits is None),
                    partial(in_order, known),
                )
            if splits is None or subject is None:
                return new(task)
            result, further = fit_subjects(task, subject, new, known)
            self.held_out_known_ = None if further is None else further.held_out
            return result

        return self._weighed(task, fit, partial(fit, ordered=True))

    def _weighed(self, task: Task, free: Fit, ordered: Fit) -> Result:
        """Under any order, which is weighed against a fit without it."""
        if not task.encoding.ordered:
            return free(task)
        other, result = free(task.within(_FREE_SHARE)), ordered(task)
        announce_order(task, result, other)
        return result
