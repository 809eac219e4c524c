"""Forecasts from rolling origins, each by a model that has seen nothing later."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from giveortake._core.messages import log, noting, progress
from giveortake._core.types import Array
from giveortake._data.calendars import as_datetimes
from giveortake._data.cells import as_series
from giveortake._data.dates import days_of
from giveortake._data.folds import ranks
from giveortake._data.rows import Rows
from giveortake._data.table import as_table
from giveortake._estimators.auto import AutoRegressor
from giveortake._estimators.frontier import written
from giveortake._estimators.times import Timed, read_times
from giveortake._estimators.wrappers import predict_dist
from giveortake._model.basis import check_whole
from giveortake.distributions._base import check_coverage

COLUMNS = "origin", "ahead", "outcome", "prediction", "lower", "upper", "naive"
_ORIGINS, _LEAST_TIMES = 4, 8
# In days: the seasons of a naive forecast. It takes the first that is at least two steps long.
_SEASONS = 1.0, 7.0, 365.2425


def backtest_rows(
    estimator: Any,
    rows: Rows,
    groups: Any,
    horizon: int,
    origins: Any,
    coverage: float,
    season: int | None,
) -> pl.DataFrame:
    """As `giveortake.backtest` describes."""
    check_whole("horizon", horizon, 1)
    check_coverage(coverage)
    forecaster = isinstance(estimator, AutoRegressor)
    if forecaster and estimator.cv not in (None, "time"):
        raise ValueError(f'A backtest needs cv="time", not {estimator.cv!r}.')
    with noting():
        timed = read_times(rows, groups, lambda encoding: encoding)
        moments, turns = np.unique(timed.times, return_inverse=True)
        ends = _ends(origins, moments, horizon, timed)
        cells = timed.encoding.read(timed.rows.table).block(slice(None))
        series = ranks(timed.timeline.labels(timed.encoding.encode(cells)))
        season, parts = _season(moments, timed.timeline.dated, season), []
        for at, end in enumerate(ends.tolist()):
            progress("Forecasting from each origin", at / len(ends))
            past, later = (
                np.flatnonzero(turns <= end),
                np.flatnonzero((turns > end) & (turns <= end + horizon)),
            )
            model = _fitted(estimator, timed, groups, past)
            dist = predict_dist(
                model, timed.rows.table[later] if forecaster else rows.table[later].frame()
            )
            origin = _times(np.full(len(later), moments[end]), timed)
            naive = _naive(rows.y, series, turns, past, later, season)
            found = (
                origin,
                turns[later] - end,
                rows.y[later],
                dist.mean(),
                *dist.interval(coverage),
                naive,
            )
            frame = pl.DataFrame(dict(zip(COLUMNS, found, strict=True)), nan_to_null=True)
            if rows.censored is not None:
                frame = frame.with_columns(censored=rows.censored[later].astype(int))
            for place, column in enumerate(timed.encoding.columns):
                if column.grouping or column.clock:
                    own = written(column, cells[:, place]).gather(later)
                    name = f"{own.name}_" if own.name in (*COLUMNS, "censored") else own.name
                    frame.insert_column(frame.columns.index("outcome"), own.alias(name))
            parts.append(frame[np.lexsort((series[later], turns[later]))])
    return pl.concat(parts)


def by_step(result: pl.DataFrame) -> pl.DataFrame:
    """For each number of steps ahead: the mean absolute errors, and how the intervals held."""
    outcome = pl.col("outcome")
    if "censored" in result.columns:
        log.warning("Outcomes that are only limits count with the errors that they make certain.")
        side = pl.col("censored")
    else:
        side = pl.lit(0)

    def miss(guess: pl.Expr) -> pl.Expr:
        return pl.when(side * (outcome - guess) < 0).then(0.0).otherwise((outcome - guess).abs())

    return (
        result.group_by("ahead")
        .agg(
            rows=pl.len(),
            mae=miss(pl.col("prediction")).mean(),
            naive_mae=miss(pl.col("naive")).mean(),
            coverage=(miss(outcome.clip("lower", "upper")) == 0).mean(),
            width=(pl.col("upper") - pl.col("lower")).mean(),
        )
        .sort("ahead")
    )


def _fitted(estimator: Any, timed: Timed, groups: Any, past: Array) -> Any:
    rows, model = timed.rows.take(past), clone(estimator)
    more = {"sample_weight": rows.weights, "censored": rows.censored}
    more = {name: own for name, own in more.items() if own is not None}
    if not isinstance(estimator, AutoRegressor):
        step = f"{model.steps[-1][0]}__" if isinstance(model, Pipeline) else ""
        return model.fit(rows.table.frame(), rows.y, **{step + k: own for k, own in more.items()})
    named = isinstance(groups, str) or (
        isinstance(groups, list | tuple) and len(groups) != timed.rows.n_given
    )
    if not (named or groups is None):
        groups = as_series(groups).gather(rows.positions)
    return model.set_params(cv="time").fit(rows.table, rows.y, groups=groups, **more)


def _ends(origins: Any, moments: Array, horizon: int, timed: Timed) -> Array:
    """Each origin's place among the times."""
    if origins is None or isinstance(origins, Integral):
        most = (len(moments) - max(_LEAST_TIMES, len(moments) // 2)) // horizon
        count = min(max(most, 1), _ORIGINS) if origins is None else int(origins)
        check_whole("origins", count, 1)
        # They lie a horizon apart or, where the history is too short for that, closer.
        gap = np.clip((len(moments) - horizon - _LEAST_TIMES) // max(count - 1, 1), 1, horizon)
        ends = len(moments) - 1 - horizon - gap * np.arange(count)[::-1]
    else:
        given = as_table({"origins": list(origins)}, infer=False)
        times, columns = given.columns[0], timed.encoding.numbers
        if clock := next((own for own in columns if own.clock and own.kind == "date"), None):
            times = clock.values(given.kinds[0], times, given.zones.get("origins", ""))
        elif given.kinds[0] == "text":
            raise ValueError(f"The times are numbers, so origins must be too; got {origins!r}.")
        elif timed.timeline.digits:
            times = days_of(times, timed.timeline.digits)
        ends = np.unique(np.searchsorted(moments, times + 1e-7) - 1)
    if ends[0] + 1 < _LEAST_TIMES or ends[-1] + 1 >= len(moments):
        raise ValueError(
            f"Each origin needs {_LEAST_TIMES} times up to it, and one after it. There are "
            f"{len(moments)} in all: give other origins, or a shorter horizon."
        )
    return ends


def _times(times: Array, timed: Timed) -> pl.Series:
    if not timed.timeline.dated:
        return pl.Series(times)
    dates = as_datetimes(times, timed.timeline.zone)
    return dates if timed.timeline.zone or np.any(timed.times % 1) else dates.cast(pl.Date)


def _season(moments: Array, dated: bool, given: int | None) -> int:
    """In steps. It is counted, so that a week of working days has five."""
    if given is not None:
        check_whole("season", given, 1)
        return given
    step = np.median(np.diff(moments))
    days = next((own for own in _SEASONS if 1.9 * step <= own < np.ptp(moments) / 2), 0) * dated
    ends = np.searchsorted(moments, moments + days - step / 2)
    season = max(int(np.median((ends - np.arange(len(moments)))[ends < len(moments)])), 1)
    log.info("The naive forecast repeats the last %d step(s). --season overrides that.", season)
    return season


def _naive(y: Array, series: Array, turns: Array, past: Array, later: Array, season: int) -> Array:
    """The series' mean at the last time of the same season, or else at the last before that."""
    size, end = turns.max() + 1, turns[past].max()
    keys, places = np.unique(series[past] * size + turns[past], return_inverse=True)
    means = np.bincount(places, y[past]) / np.bincount(places)
    wanted = np.maximum(end - (end - turns[later]) % season, 0)
    found = np.maximum(np.searchsorted(keys, series[later] * size + wanted, "right") - 1, 0)
    return np.where(keys[found] // size == series[later], means[found], np.nan)
