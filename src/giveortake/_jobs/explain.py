"""Importance and reasons, for rows in memory or in a table file of any size."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from giveortake._core.messages import check_choice
from giveortake._core.types import Array
from giveortake._estimators.base import predictor_of
from giveortake._inspect.explain import FIGURES, Explainer
from giveortake._inspect.importance import (
    IMPORTANCE_ROWS,
    METRICS,
    importance_of_rows,
    mention_rows,
    shuffled_importance,
)
from giveortake._jobs.samples import is_table, model_for, observations, outcome_of, sample_table
from giveortake._jobs.tables import open_table


def importance(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    metric: str = "crps",
    censored: Any = None,
    client: Any = None,
) -> pl.DataFrame:
    """How much each column matters: how much worse the score gets when its cells are shuffled.

    The score judges the whole distribution, so a column that only changes the noise counts too.
    Columns that repeat each other share their importance.

    Parameters
    ----------
    model : fitted giveortake estimator, or a Pipeline that ends in one
    X : rows that the model has not seen; or a path, or the result of `scan_table`
        Of more than 5,000 rows, an even sample is used.
    y : array-like of shape (n,)
        For a file, the name of a column: by default, the one that `fit_table` was given. Of
        several targets, it chooses one.
    metric : {"crps", "nll"}, default "crps"
        CRPS is in the units of y. NLL weighs the noise more.
    censored : array-like of shape (n,), optional
        −1 where the truth is below y, and +1 where it is above. For a file, a column's name.
    client : dask.distributed.Client, optional
        The cluster that reads a file.

    Returns
    -------
    polars.DataFrame
        "column", "importance" and "std", its standard error over rows; largest first.

    Examples
    --------
    >>> import numpy as np
    >>> from giveortake import BayesianLinearRegressor
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> model = BayesianLinearRegressor().fit(X[:50, :2], 3 * X[:50, 1] + X[:50, 2])
    >>> importance(model, X[50:, :2], 3 * X[50:, 1] + X[50:, 2])["column"].to_list()
    ['x1', 'x0']
    """
    check_choice("metric", metric, METRICS)
    if not is_table(X):
        if client is not None:
            raise ValueError("client reads files, so it does not go with rows in memory.")
        if y is None:
            raise ValueError("Importance needs y, the rows' targets.")
        return importance_of_rows(model, X, y, metric, censored)
    if not (isinstance(y, str | None) and isinstance(censored, str | None)):
        raise ValueError("With a table file, y and censored must be the names of columns.")
    model = model_for(model, y)
    predictor, source = predictor_of(model), open_table(X)
    outcome = outcome_of(model, source, y, censored)
    sample = sample_table(model, source, IMPORTANCE_ROWS, client, outcome)
    mention_rows(predictor, len(sample.frame), sample.n_rows, sample.y_sum / sample.n_rows)
    cells = predictor.read(sample.frame)
    return shuffled_importance(predictor, cells, *observations(sample, outcome), metric)


@dataclass(frozen=True)
class Reasons:
    """The columns that explain each row of a table of predictions."""

    explainers: list[Explainer]

    @classmethod
    def of(cls, model: Any, explain: bool | str | Iterable[str]) -> Reasons:
        if isinstance(explain, bool):
            explain = ["mean"] if explain else []
        figures = [explain] if isinstance(explain, str) else list(dict.fromkeys(explain))
        for figure in figures:
            check_choice("explain", figure, FIGURES)
        return cls([Explainer.of(predictor_of(model), figure) for figure in figures])

    @property
    def names(self) -> list[str]:
        names = []
        for explainer in self.explainers:
            start = "" if explainer.figure == "mean" else "std_"
            inputs = [explainer.names[index] for index in _read(explainer)]
            names += [f"{start}baseline", *(f"{start}from_{name}" for name in inputs)]
        return names

    def columns(self, X: pl.DataFrame) -> list[Array]:
        columns = []
        for explainer in self.explainers:
            baseline, values = explainer.values(explainer.predictor.read(X))
            columns += [np.full(len(values), baseline), *values.T[_read(explainer)]]
        return columns


def _read(explainer: Explainer) -> list[int]:
    columns = explainer.predictor.encoding.columns
    return [index for index, column in enumerate(columns) if column.needed]
