"""Answers about several rows at once, for every estimator with a density."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from giveortake._core.types import Array
from giveortake._data.lazy import is_dask
from giveortake._estimators.several import SeveralTargets, targets_of
from giveortake._predictor.correlation import root_of
from giveortake._predictor.draws import Luck, sample
from giveortake._predictor.predictor import Predictor
from giveortake._predictor.totals import sums_of, total
from giveortake.distributions._by_target import ByTarget


class Joint(SeveralTargets):
    """`sample` and `predict_total`, for an estimator that holds a predictor for each target."""

    def _predictors(self) -> list[Predictor]:
        from giveortake._estimators.base import predictors_of

        return predictors_of(self)

    def sample(self, X: Any, n: int = 1, rng: int | np.random.Generator | None = None) -> Array:
        """Joint draws of the target, noise included, of shape (n, rows), or (n, rows, targets).

        Each row follows its own `predict_dist`, and the rows share the model's ignorance: where
        a draw is too high for one row, it is too high for similar ones. Several targets move
        together as their errors did on held-out rows.

        Parameters
        ----------
        X : rows, as for `predict`
        n : int, default 1
        rng : int or numpy.random.Generator, optional

        Examples
        --------
        >>> from giveortake import BayesianLinearRegressor
        >>> x = np.linspace(0, 1, 12)[:, None]
        >>> model = BayesianLinearRegressor().fit(x, np.cos(9 * x[:, 0]))
        >>> draws = model.sample([[20.0], [21.0]], 1000, rng=0)
        >>> draws.shape, bool(np.corrcoef(draws.T)[0, 1] > 0.8)
        ((1000, 2), True)
        """
        predictors, luck = self._predictors(), Luck.of(n, rng)
        X = X.compute() if is_dask(X) else X
        cells = [predictor.read(X) for predictor in predictors]
        if not targets_of(self):
            return sample(predictors, cells, luck)[..., 0]
        return sample(predictors, cells, replace(luck, mixing=root_of(self.correlation_)))

    def predict_total(
        self, X: Any, weights: Any = None, by: Any = None, *, mean: bool = False
    ) -> Any:
        """The distribution of the sum of the rows' outcomes; of several targets, each by name.

        Noise averages out over many rows, and ignorance does not. Rows are read a block at a
        time, and a Dask collection is summed where it lies.

        Parameters
        ----------
        X : rows, as for `predict`
        weights : array-like of shape (rows,) or the name of a column of X, optional
            A factor on each row's outcome. 1 and −1 give the difference between two scenarios.
        by : array-like of shape (rows,) or the name of a column of X, optional
            The result has a row for each sorted value, and a last one for any gaps.
        mean : bool, default False
            Divide each total by the sum of its weights.

        Examples
        --------
        >>> from giveortake import BayesianLinearRegressor
        >>> model = BayesianLinearRegressor(prior_precision=0, noise_precision=1.0)
        >>> model = model.fit([[-1.0], [0.0], [1.0], [0.0]], [1.0, 2.0, 3.0, 2.0])
        >>> total = model.predict_total(np.zeros((100, 1)))
        >>> total.mean().round(), total.aleatoric_std().round(), total.epistemic_std().round()
        (array([200.]), array([10.]), array([50.]))
        """
        predictors = self._predictors()
        sums = sums_of(predictors, X, weights, by)
        totals = [total(*pair, mean) for pair in zip(predictors, sums, strict=True)]
        names = targets_of(self)
        return ByTarget(dict(zip(names, totals, strict=True))) if names else totals[0]
