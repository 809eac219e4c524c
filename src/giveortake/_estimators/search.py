"""The estimator that chooses a linear model's basis and precisions."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from sklearn.base import clone

from giveortake._core import limits
from giveortake._core.messages import caution, check_choice, quoted
from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.encoding import Encoding
from giveortake._data.folds import given_splits, ranks, row_groups
from giveortake._data.rows import Data, Rows, fit_encoding
from giveortake._data.training import clusters_of
from giveortake._estimators.base import Regressor, predictor_of
from giveortake._estimators.description import Description
from giveortake._estimators.linear import BayesianLinearRegressor
from giveortake._estimators.several import for_each_target
from giveortake._estimators.tasks import group_values
from giveortake._families.linear.grid import Grid, factorise
from giveortake._families.linear.prior import LinearPrior, check_precision
from giveortake._families.linear.study import check_degree, fit_design, summarise_rows
from giveortake._inference.comparisons import Means
from giveortake._inference.derived import Parameters
from giveortake._inference.summary import Summary
from giveortake._model.basis import Polynomial
from giveortake._model.design import Design
from giveortake._predictor.intervals import Lines

_KEYS = ("basis", "prior_precision", "noise_precision")


@record("linear search")
class LinearSearch(Regressor):
    """Choose the basis and the precisions of a linear model, pricing the whole grid at once.

    It warns when the best value lies on the edge of the grid.

    Parameters
    ----------
    estimator : BayesianLinearRegressor
        Gives every option that the grid does not.
    param_grid : dict
        Lists of values for any of "basis", "prior_precision" and "noise_precision".
    criterion : {"evidence", "cv", "loo"}, default "evidence"
        Log evidence per row; the mean over folds of the mean held-out log density; or that
        density for each row left out in turn. Replicates, or the `groups` given to `fit`, are
        held out whole. The evidence takes rows as independent, and so refuses `groups`.
    cv : int or scikit-learn splitter, default 5
        An int means that many shuffled folds, the same ones every time.

    Attributes
    ----------
    best_estimator_ : BayesianLinearRegressor
        Fitted to all rows. The search predicts with it.
    best_params_ : dict
    best_score_ : float
    results_ : polars.DataFrame
        For each point of the grid: basis, degree, prior_precision, noise_precision and score.
    search_time_ : float
        Seconds.

    Examples
    --------
    >>> x = np.linspace(-1, 1, 40)[:, None]
    >>> y = x[:, 0] ** 2 + np.random.default_rng(0).normal(0, 0.05, 40)
    >>> grid = {"basis": [Polynomial(degree) for degree in range(6)]}
    >>> LinearSearch(BayesianLinearRegressor(), grid).fit(x, y).best_params_["basis"].degree
    2
    """

    _saved = ("_predictor", "_scores", "_grid")
    _block_rows = BayesianLinearRegressor._block_rows

    def __init__(
        self,
        estimator: BayesianLinearRegressor,
        param_grid: Mapping[str, Any],
        *,
        criterion: str = "evidence",
        cv: Any = 5,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.criterion = criterion
        self.cv = cv

    @for_each_target
    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: Any = None
    ) -> Self:
        """Search, then fit the best model. The evidence search also takes Dask collections."""
        start = time.perf_counter()
        data, axes = self._begin(X, y, sample_weight), self._axes()
        keys = row_groups(data, group_values(data, groups))
        if keys is not None and self.criterion == "evidence":
            raise ValueError(
                "The criterion 'evidence' does not go with groups, as it takes the rows as "
                "independent. Use 'cv' or 'loo'."
            )
        encoding = fit_encoding(data, compact=False)
        for basis in axes["basis"]:
            check_degree(basis, encoding)
        prior, noise = np.meshgrid(*(np.array(axes[k], float) for k in _KEYS[1:]), indexing="ij")
        plug_in = self.estimator.predictive == "map"
        options = self.estimator._prior()
        grid = Grid(
            axes["basis"], prior.ravel(), noise.ravel(), options, encoding.features, plug_in
        )
        scores = self._score(grid, data, encoding, keys)
        self._scores = scores.reshape([len(values) for values in axes.values()])
        self._grid = axes
        place = np.unravel_index(np.argmax(np.nan_to_num(scores, nan=-np.inf)), self._scores.shape)
        chosen = {key: axes[key][index] for key, index in zip(_KEYS, place, strict=True)}
        best = clone(self.estimator).set_params(**chosen)
        timed = isinstance(self.cv, str) and self.criterion == "cv"
        best._fit(best._begin(data, y, None), clusters=None if timed else keys)
        self.outliers_ = best.outliers_
        if not np.isfinite(self._scores[place]):
            raise ValueError("The rows are too few to score any model of the grid.")
        self.best_estimator_, self.best_score_ = best, float(self._scores[place])
        self.best_params_ = {key: chosen[key] for key in self.param_grid}
        self.search_time_ = time.perf_counter() - start
        _warn_at_edges(axes, chosen)
        self._finish(predictor_of(best), best.held_out_)
        self._sample = best._sample
        return self

    @property
    def results_(self) -> pl.DataFrame:
        bases, *precisions = self._grid.values()
        first, *others = np.indices(self._scores.shape).reshape(3, -1)
        columns = {
            "basis": pl.Series([repr(basis) for basis in bases]).gather(first),
            "degree": pl.Series([_degree(basis) for basis in bases], dtype=pl.Int64).gather(first),
        }
        for key, values, index in zip(_KEYS[1:], precisions, others, strict=True):
            columns[key] = pl.Series(np.array(values, float)).fill_nan(None).gather(index)
        return pl.DataFrame(columns | {"score": self._scores.ravel()})

    def _describe(self) -> Description:
        return self.best_estimator_._describe()

    def _means(self, column: str | None, by: list[str], of: str | None) -> Means:
        return self.best_estimator_._means(column, by, of)

    def _parameters(self) -> Parameters:
        return self.best_estimator_._parameters()

    def _lines(self) -> Lines:
        return self.best_estimator_._lines()

    @property
    def _streams(self) -> bool:
        return self.criterion == "evidence"

    def _axes(self) -> dict[str, list[Any]]:
        check_choice("criterion", self.criterion, ("evidence", "cv", "loo"))
        if not isinstance(self.estimator, BayesianLinearRegressor):
            raise ValueError(f"estimator must be a BayesianLinearRegressor: {self.estimator!r}.")
        self.estimator._check_plain("LinearSearch")
        if unknown := set(self.param_grid) - set(_KEYS):
            raise ValueError(f"param_grid takes {quoted(_KEYS)}, not {quoted(unknown)}.")
        axes = {key: self.param_grid.get(key, [getattr(self.estimator, key)]) for key in _KEYS}
        for key, values in axes.items():
            if not hasattr(values, "__len__") or not len(values):
                raise ValueError(f"param_grid[{key!r}] must be a list of values; got {values!r}.")
        limits.check_limit("grid points", math.prod(map(len, axes.values())), limits.GRID_POINTS)
        for key in _KEYS[1:]:
            for value in axes[key]:
                check_precision(key, value)
        if self.criterion == "evidence" and 0 in list(axes["prior_precision"]):
            raise ValueError("The flat prior has no evidence. Use the criterion 'cv' or 'loo'.")
        return {key: list(values) for key, values in axes.items()}

    def _score(self, grid: Grid, data: Data, encoding: Encoding, groups: Array | None) -> Array:
        def factorise_all(basis: Any, prior: LinearPrior) -> tuple[Design, Summary]:
            design = fit_design(basis, prior, data, encoding)
            return design, data.reduce(partial(_summarise, encoding, design), Summary.merged)

        if self.criterion == "evidence":
            return grid.score(factorise_all)
        if not isinstance(data, Rows):
            raise ValueError("Only the criterion 'evidence' works on rows that are not in memory.")
        rows = data.sample(encoding)
        _check_uncensored(data)
        clusters = clusters_of(rows.cells, encoding) if groups is None else ranks(groups)
        rows = rows._replace(cells=encoding.encode(rows.cells))
        if self.criterion == "loo":
            return grid.score(factorise_all, rows, leave_one_out=True, clusters=clusters)
        scores = [
            grid.score(partial(factorise, rows.take(train), len(encoding.numbers)), rows.take(test))
            for train, test in given_splits(
                self.cv, clusters, data.positions, data.n_given, groups, seed=0
            )
        ]
        return np.mean(scores, axis=0)


def _summarise(encoding: Encoding, design: Design, rows: Rows) -> Summary:
    _check_uncensored(rows)
    return summarise_rows(rows, encoding, design)


def _check_uncensored(rows: Rows) -> None:
    if rows.censored is not None:
        raise ValueError("LinearSearch does not go with censored rows.")


def _degree(basis: Any) -> int | None:
    return 1 if basis is None else basis.degree if isinstance(basis, Polynomial) else None


def _warn_at_edges(axes: dict[str, list[Any]], chosen: dict[str, Any]) -> None:
    for key, values in axes.items():
        name, best = key, chosen[key]
        if key == "basis":
            name, best, values = "degree", _degree(best), [_degree(basis) for basis in values]
        numbers = {value for value in values if value is not None}
        if len(numbers) > 1 and best and best in (min(numbers), max(numbers)):
            caution(
                f"The best {name}, {best:g}, lies on the edge of the grid. A wider grid may hold "
                "a better one.",
                stacklevel=3,
            )
