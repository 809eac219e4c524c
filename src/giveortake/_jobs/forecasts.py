"""What is done with forecasters beyond fitting: later rows, and a backtest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from giveortake._core.messages import log
from giveortake._core.types import FilePath
from giveortake._data.outcomes import has_several
from giveortake._data.rows import Rows
from giveortake._estimators.backtest import backtest_rows
from giveortake._estimators.base import listed
from giveortake._estimators.updating import frontier_of
from giveortake._jobs.changes import changed_by, given_to
from giveortake._jobs.roles import Roles
from giveortake._jobs.samples import is_table, sample_table
from giveortake._jobs.tables import (
    FLAGS,
    Outcome,
    open_table,
)
from giveortake._tables.source import TableSource, concatenate, naming

_EVERY_ROW = 2**62


def update_table(
    model: Any,
    table: Any,
    output: FilePath | None = None,
    *,
    target: str | None = None,
    censored: str | None = None,
) -> Any:
    """`model.update` with the rows of a table file, folder or glob.

    Parameters
    ----------
    model : fitted AutoRegressor with cv="time"
    table : path or the result of `scan_table`
    output : path, optional
        Where to save the new model.
    target, censored : str, optional
        By default, the columns that `fit_table` was given. Of several targets, all go on unless one
        is named.

    Returns
    -------
    estimator
        The new model.
    """
    return changed_by(model, _updated, table, output, target, censored)


def _updated(model: Any, source: TableSource, outcome: Outcome) -> Any:
    frontier_of(model)
    sample = sample_table(model, source, _EVERY_ROW, None, outcome)
    update = model.update
    if (name := getattr(model, "weight_name_", None)) in source.columns:
        weights = pl.concat([chunk.read([name]) for chunk in source.chunks("Reading")])[name]
        update = partial(update, sample_weight=weights.gather(sample.positions))
    return given_to(update, source, sample, outcome)


def backtest(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    horizon: int = 1,
    origins: Any = None,
    coverage: float = 0.9,
    season: int | None = None,
    sample_weight: Any = None,
    censored: Any = None,
    ignore: Sequence[str] = (),
) -> pl.DataFrame:
    """Forecasts from rolling origins, beside a seasonal naive forecast.

    The estimator is fitted afresh up to each origin, so nothing later reaches its forecast.

    Parameters
    ----------
    estimator : giveortake estimator, or a Pipeline that ends in one
        The default model gets cv="time". Any other takes the time as an ordinary input.
    X, y : rows and their target, or a table file and the name of its target
    groups : as for `fit` with cv="time"
    horizon : int, default 1
        How many of the table's times are forecast from each origin.
    origins : int or list of times, optional
        How many origins, a horizon apart and the last a horizon before the end; or the last known
        time of each. By default up to 4, which leave half of the history.
    coverage : float, default 0.9
    season : int, optional
        How many times back the naive forecast looks. By default a day, a week or a year.
    sample_weight, censored : as for `fit`; of a file, the names of columns
    ignore : list of str, optional
        Columns of a file to leave out.

    Returns
    -------
    polars.DataFrame
        A row for each forecast: origin, ahead (in steps), the columns of the time and the series,
        outcome, prediction, lower, upper and naive; and censored, if any is.
        `plot.backtest` draws it.

    Examples
    --------
    >>> import numpy as np
    >>> from giveortake import AutoRegressor
    >>> sales = 50 + np.random.default_rng(0).normal(size=30).cumsum()
    >>> found = backtest(AutoRegressor(), {"week": range(30)}, sales, groups="week", horizon=3)
    >>> found["origin"].unique().sort().to_list(), found["ahead"][:4].to_list()
    ([17.0, 20.0, 23.0, 26.0], [1, 2, 3, 1])
    """
    if has_several(y):
        raise ValueError("A backtest takes one target.")
    if not is_table(X):
        if ignore:
            raise ValueError("ignore is for a table file. Leave those columns out of X.")
        rows = Rows.of(X, y, sample_weight, censored=censored)
        return backtest_rows(estimator, rows, groups, horizon, origins, coverage, season)
    source = open_table(X)
    outcome = Outcome.find(source, y, censored)
    with naming(source.label):
        roles = Roles.of(estimator, source, outcome, None, ignore, {"sample_weight": sample_weight})
    timing = [
        name for name in source.columns if name in map(str, listed(groups))
    ]  # a formula may lack them
    roles = replace(roles, features=list(dict.fromkeys([*roles.features, *timing])))
    frame = concatenate([roles.read(chunk)[0] for chunk in source.chunks("Reading")])
    source.announce()
    if skipped := source.n_rows - len(frame):
        log.warning("Skipped %s row(s) without a target.", f"{skipped:,}")
    weights = roles.arguments(frame).get("sample_weight")
    rows = Rows.of(roles.table(frame), frame[roles.target], weights, censored=frame[FLAGS])
    return backtest_rows(estimator, rows, groups, horizon, origins, coverage, season)
