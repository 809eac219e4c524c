"""What the linear and the formula estimator share: all that is read from the one posterior."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.utils.validation import check_is_fitted

from giveortake._core.types import Array
from giveortake._data.lazy import is_dask
from giveortake._estimators.base import Regressor, announce_outliers, means_in, predictor_of
from giveortake._estimators.description import Description
from giveortake._families.assumed import noise_sentence
from giveortake._families.linear.coefficients import (
    coefficients,
    curves_of,
    group_curves,
    line_at,
    reported,
    summary_table,
    tests_table,
    threshold,
)
from giveortake._families.linear.fitting import LinearFit
from giveortake._families.linear.means import factors, means_of, ratio_name
from giveortake._families.linear.model import LinearModel, linear_part
from giveortake._families.mixed.model import MixedModel
from giveortake._families.mixed.tables import announce_spreads, effects_table, spreads
from giveortake._inference.comparisons import Means
from giveortake._inference.derived import Parameters
from giveortake._predictor.intervals import Lines
from giveortake._predictor.predictor import Predictor


class TermsRegressor(Regressor):
    """An estimator whose model is linear in its coefficients, with or without random effects."""

    _block_rows = 8192

    def anova(self) -> pl.DataFrame:
        """A test of each term: term, df, error_df, f and p_value.

        Each is Wald's test, given all other terms but the interactions that it is a part of
        (type II), so the order of the terms does not matter. With random effects `error_df` is
        Satterthwaite's. A smooth's `df` is its effective one.
        """
        encoding = predictor_of(self).encoding
        if not self._unbiased:
            raise ValueError(
                "anova needs terms that no prior has shrunk: a prior_precision of None or 0, and "
                "more rows than columns. A model of an earlier release may need fitting again."
            )
        return tests_table(linear_part(self._reported), encoding)

    def means(
        self, column: str, by: str | Sequence[str] | None = None, coverage: float = 0.95
    ) -> pl.DataFrame:
        """The means that `compare` compares, in the units of y: level, the `by` columns, estimate,
        std_error, lower and upper. Each interval holds by itself. On a log scale they are
        geometric means.
        """
        return means_in(self, column, by).table(coverage)

    def sample_curves(
        self, X: Any, n: int = 100, rng: int | np.random.Generator | None = None
    ) -> Array:
        """Draws of the whole regression function, without noise, of shape (n, rows).

        They are of the latent value: bounds, a step and a logarithm do not apply.
        """
        check_is_fitted(self)
        self._check_original("sample_curves")
        model, generator = self._model, np.random.default_rng(rng)
        encode, origin = self._predictor.encoding.encode, threshold(self._predictor.target)
        if isinstance(model, MixedModel):
            cells = self._predictor.read(X.compute() if is_dask(X) else X)
            return group_curves(model, encode(cells), n, generator).T - origin
        curves = curves_of(model, n, generator)
        return self._predictor.gather(X, lambda cells: curves(encode(cells)) - origin, width=n).T

    @property
    def covariance_(self) -> Array:
        root = self._coefficients(self._model).estimates.root
        return root @ root.T

    @property
    def random_effects_(self) -> pl.DataFrame:
        if not isinstance(self._model, MixedModel):
            raise AttributeError("Only a model with random effects has random_effects_.")
        return effects_table(self._model.effects, self._predictor.encoding)

    @property
    def _model(self) -> LinearModel | MixedModel:
        model = self._predictor.model
        assert isinstance(model, LinearModel | MixedModel)
        return model

    @property
    def _reported(self) -> LinearModel | MixedModel:
        """The model that tables of terms are read from."""
        return self._model

    @property
    def _unbiased(self) -> bool:
        """Whether no prior shrinks the reported model."""
        return True

    def _terms(self, coverage: float) -> pl.DataFrame:
        predictor = predictor_of(self)
        table = summary_table(self._reported, predictor.encoding, predictor.target, coverage)
        return table if self._unbiased else table.drop("df", "p_value")

    def _means(self, column: str | None, by: list[str], of: str | None) -> Means:
        if column is None or of is not None:
            raise ValueError(
                "Name the column whose levels to compare. of is for curves' parameters."
            )
        predictor = self._predictor
        return means_of(
            linear_part(self._reported), predictor.encoding, predictor.target, column, by
        )

    def _parameters(self) -> Parameters:
        return reported(
            linear_part(self._reported), self._predictor.encoding, self._predictor.target
        )

    def _lines(self) -> Lines:
        return partial(line_at, self._reported)

    def _coefficients(self, model: LinearModel | MixedModel) -> Parameters:
        return coefficients(linear_part(model), self._predictor.encoding, self._predictor.target)

    def _description(self, headline: str, coding: str) -> Description:
        target, likelihood = self._predictor.target, self._model.likelihood
        comparable = factors(linear_part(self._reported), self._predictor.encoding)
        return Description(
            headline,
            terms=self._terms,
            n_coefficients=int(np.count_nonzero([self.intercept_std_, *self.coef_std_])),
            tests=self.anova if self._unbiased else None,
            factors=tuple(comparable) if self._unbiased else (),
            coding=coding if comparable else "",
            ratio=ratio_name(target, likelihood),
            noise=noise_sentence(target, vars(self).get("likelihood_"), self.noise_std_),
        )

    def _keep(self, predictor: Predictor, fitted: LinearFit) -> Self:
        if isinstance(fitted.model, MixedModel):
            self.held_out_known_ = fitted.held_out_known
        self.outliers_ = fitted.outliers
        announce_outliers(self)
        self._finish(predictor, fitted.held_out, fitted.sample)
        if isinstance(model := self._reported, MixedModel):
            self.random_std_ = spreads(model.effects, predictor.encoding)
            announce_spreads(model.effects)
        return self._publish(fitted.scatter)

    def _publish(self, scatter: float) -> Self:
        found = self._coefficients(self._model)
        mean, errors = found.estimates.mean, found.estimates.errors
        self.intercept_, self.coef_ = float(mean[0]), mean[1:]
        self.intercept_std_, self.coef_std_ = float(errors[0]), errors[1:]
        self.coef_names_ = np.array(found.names[1:], object)
        self.noise_std_ = float(np.sqrt(linear_part(self._model).posterior.noise_variance))
        self.scatter_std_ = float(np.sqrt(scatter))
        return self
