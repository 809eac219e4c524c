"""The Bayesian linear estimator."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from giveortake._core.messages import check_choice
from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.lazy import is_dask
from giveortake._data.notices import hint_at_subjects
from giveortake._data.outcomes import name_of
from giveortake._data.rows import Data, Rows, fit_encoding
from giveortake._estimators.base import Regressor
from giveortake._estimators.coefficients import (
    Coefficients,
    curves_of,
    group_curves,
    summary_table,
)
from giveortake._estimators.suspects import announce_outliers
from giveortake._families.linear import chunks
from giveortake._families.linear.fitting import fit_fixed, normal_posterior
from giveortake._families.linear.model import LinearModel, Prior, fit_design, summarise_rows
from giveortake._families.linear.study import column_names, study_rows
from giveortake._families.mixed.model import MixedModel
from giveortake._families.mixed.study import fit_mixed
from giveortake._families.mixed.tables import effects_table, spreads
from giveortake._families.mixed.terms import grouping_columns, read_terms
from giveortake._posterior.spectrum import NotEnoughRows
from giveortake._posterior.summary import Summary
from giveortake._predictor.predictor import Predictor


@record("linear regressor")
class BayesianLinearRegressor(Regressor):
    """Bayesian linear regression, with or without random effects.

    Parameters
    ----------
    basis : Polynomial, Spline or scikit-learn transformer, optional
        Expands the number columns. Categories and flags enter as they are.
    prior_precision : float, optional
        One over the prior variance of each weight. None learns it from the evidence, and 0 is
        the flat prior: least squares.
    noise_precision : float, optional
        One over the noise variance, in the units of y. None learns it, and the predictive is
        then a Student-t.
    intercept : {"free", "shrunk", "none"}, default "free"
        A flat prior, the same prior as every weight, or no intercept.
    standardize : bool, default True
        Put the prior on standardised columns, so that units do not matter.
    predictive : {"posterior", "map"}, default "posterior"
        "map" plugs in the most probable weights: its variance is the noise alone.
    random : column, list of columns, or dict from each to a list of columns, optional
        Columns of X that name groups, such as subjects. Each group gets an intercept of its own,
        and a slope for each column in the dict. "A/B" nests B in A, and "A+B" crosses the two.
    robust : bool, default False
        Student-t noise, so that a few wild rows do not move the fit.
    bounds : (low, high), optional
        The least and the greatest possible target; None for an open side.
    step : float, optional
        Every possible target is a multiple of it: 1 for counts.

    Attributes
    ----------
    coef_, coef_std_, coef_names_ : ndarray of shape (columns,)
        Coefficients in the user's units, their standard errors and their names. A column that
        is left out (a constant, a reference level) has 0 for both.
    intercept_, intercept_std_ : float
    covariance_ : ndarray of shape (1 + columns, 1 + columns)
        Joint covariance, intercept first. Its diagonal is the squared standard errors.
    noise_std_, prior_precision_, noise_precision_ : float
        With `robust`, `noise_std_` is the scale of the Student-t.
    scatter_std_ : float
        The part of the noise that known errors do not account for.
    log_evidence_ : float
        Minus infinity under the flat prior.
    held_out_ : named tuple (rows, y, dist)
        Up to about 5,000 training rows, each predicted without itself and its replicates. With
        `random` they describe new groups, and `held_out_known_` further rows of known ones.
    outliers_ : ndarray
        Positions of the training rows whose target looks like a slip.
    random_std_ : dict
        With `random`: the spread between groups, under keys such as "Subject" and "Subject:Days".
    random_effects_ : polars.DataFrame
        With `random`: term, group, estimate and std_error, as departures from the coefficients.

    Examples
    --------
    >>> model = BayesianLinearRegressor(prior_precision=0)
    >>> model = model.fit([[-1.0], [0.0], [1.0]], [1.0, 3.0, 5.0], y_std=0.5)
    >>> model.coef_.round(3), model.coef_std_.round(3)
    (array([2.]), array([0.354]))
    """

    _saved = ("_predictor", "_summary")
    _summary: Summary | None
    _block_rows = 8192

    def __init__(
        self,
        *,
        basis: Any = None,
        prior_precision: float | None = None,
        noise_precision: float | None = None,
        intercept: str = "free",
        standardize: bool = True,
        predictive: str = "posterior",
        random: Any = None,
        robust: bool = False,
        bounds: Any = None,
        step: float | None = None,
    ) -> None:
        self.basis = basis
        self.prior_precision = prior_precision
        self.noise_precision = noise_precision
        self.intercept = intercept
        self.standardize = standardize
        self.predictive = predictive
        self.random = random
        self.robust = robust
        self.bounds = bounds
        self.step = step

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        y_std: ArrayLike | None = None,
        censored: ArrayLike | None = None,
    ) -> Self:
        """Fit to rows in memory or to Dask collections.

        Weights are frequencies. `y_std` gives known errors of y: they are never rescaled, and
        any further scatter is learnt on top. A NaN there takes the median known error.
        `censored` is −1 where the truth is below y, and +1 where it is above.
        """
        data = self._begin(X, y, sample_weight, censored)
        if self.random is None and isinstance(data, Rows):
            hint_at_subjects(data.table)
        return self._fit(data, y_std)

    def partial_fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Add rows. Any chunking gives the model that one `fit` of all the rows gives.

        A basis that learns from the data, such as `Spline`, learns from the first chunk only.
        Until the rows suffice for a model, they are kept and `predict` says what is missing.
        """
        if is_dask(X):
            raise ValueError("partial_fit takes rows in memory; give Dask collections to fit.")
        self._check_plain("partial_fit")
        self._check_original("partial_fit")
        rows, prior = Rows.of(X, y, sample_weight), self._prior()
        if not hasattr(self, "_summary"):
            encoding = fit_encoding(rows, compact=False)
            design = fit_design(self.basis, prior, rows, encoding)
            summary = summarise_rows(rows, encoding, design)
            seen = chunks.Chunks(encoding, design, summary, chunks.sample_of(rows, encoding))
        elif not len(rows.y):
            return self
        else:
            seen = self._seen().extended(rows, prior, type(self).__name__)
        try:
            posterior = normal_posterior(prior, seen.summary, seen.design, seen.encoding)
        except NotEnoughRows as error:
            self._forget()
            self._summary, self._chunks, self._waiting = seen.summary, seen, str(error)
            return self
        self.__dict__.pop("_waiting", None)
        if name := name_of(y):
            self.target_name_ = name
        self._summary, self._chunks, self.outliers_ = seen.summary, seen, np.arange(0)
        model = LinearModel(seen.design, posterior, self.predictive == "map")
        self._finish(Predictor(seen.encoding, model), None, seen.sample)
        return self._publish(posterior.noise_variance)

    def summary(self, coverage: float = 0.95) -> pl.DataFrame:
        """A table of the coefficients in use, and then of any spreads between groups: term,
        estimate, std_error, lower, upper."""
        check_is_fitted(self)
        return summary_table(self._model, self._predictor.encoding, coverage)

    def sample_curves(
        self, X: Any, n: int = 100, rng: int | np.random.Generator | None = None
    ) -> Array:
        """Draws of the whole regression function, without noise, of shape (n, rows).

        They are of the latent value: bounds and a step do not apply.
        """
        check_is_fitted(self)
        self._check_original("sample_curves")
        model, generator = self._model, np.random.default_rng(rng)
        encode = self._predictor.encoding.encode
        if isinstance(model, MixedModel):
            cells = self._predictor.read(X.compute() if is_dask(X) else X)
            return group_curves(model, encode(cells), n, generator).T
        curves = curves_of(model, n, generator)
        return self._predictor.gather(X, lambda cells: curves(encode(cells)), width=n).T

    @property
    def covariance_(self) -> Array:
        root = Coefficients.of(self._model, self._predictor.encoding).root
        return root @ root.T

    @property
    def random_effects_(self) -> pl.DataFrame:
        if not isinstance(self._model, MixedModel):
            raise AttributeError("Only a model with `random` has random_effects_.")
        return effects_table(self._model, self._predictor.encoding)

    @property
    def _model(self) -> LinearModel | MixedModel:
        model = self._predictor.model
        assert isinstance(model, LinearModel | MixedModel)
        return model

    def _prior(self) -> Prior:
        check_choice("predictive", self.predictive, ("posterior", "map"))
        check_choice("robust", self.robust, (False, True))
        if self.predictive == "map" and self.random is not None:
            raise ValueError("predictive='map' does not go with random: it has no ignorance.")
        return Prior(self.prior_precision, self.noise_precision, self.intercept, self.standardize)

    def _check_plain(self, user: str) -> None:
        """Refuse the options under which one summary of the rows does not give the model."""
        options = {"random": self.random, "robust": self.robust or None}
        for name, value in (options | {"bounds": self.bounds, "step": self.step}).items():
            if value is not None:
                raise ValueError(f"{user} does not go with {name}, which needs the rows again.")

    def _fit(self, data: Data, y_std: ArrayLike | None = None, groups: Array | None = None) -> Self:
        prior, terms = self._prior(), []
        if self.random is not None:
            terms = read_terms(self.random, column_names(data))
        encoding = fit_encoding(data, compact=False, groupings=grouping_columns(terms))
        design = fit_design(self.basis, prior, data, encoding)
        options = {"bounds": self.bounds, "step": self.step, "robust": self.robust}
        study = study_rows(data, encoding, design, prior, y_std=y_std, **options)
        if terms:
            fitted = fit_mixed(study, terms)
            self.held_out_known_ = fitted.held_out_known
            self.random_std_ = spreads(fitted.model, encoding)
        else:
            fitted = fit_fixed(study, self.predictive == "map", groups)
        plain = study.likelihood.normal and y_std is None and not terms
        self._summary = study.summary if plain else None
        self.outliers_ = fitted.outliers
        announce_outliers(self)
        predictor = Predictor(encoding, fitted.model, study.likelihood.target)
        self._finish(predictor, fitted.held_out, fitted.sample)
        return self._publish(fitted.scatter)

    def _seen(self) -> chunks.Chunks:
        if self._summary is None:
            raise ValueError(
                "partial_fit cannot add to a model fitted with y_std, censored, random, robust, "
                "bounds or step: fit it again."
            )
        if hasattr(self, "_chunks"):
            return self._chunks
        encoding, sample = self._predictor.encoding, getattr(self, "_sample", None)
        sample = sample or chunks.stand_ins(self._predictor.profile, encoding)
        return chunks.Chunks(encoding, self._model.design, self._summary, sample)

    def _publish(self, scatter: float) -> Self:
        names, mean, root, _ = Coefficients.of(self._model, self._predictor.encoding)
        errors, posterior = np.linalg.norm(root, axis=1), self._model.posterior
        self.intercept_, self.coef_ = float(mean[0]), mean[1:]
        self.intercept_std_, self.coef_std_ = float(errors[0]), errors[1:]
        self.coef_names_ = np.array(names[1:], object)
        self.noise_std_ = float(np.sqrt(posterior.noise_variance))
        self.scatter_std_ = float(np.sqrt(scatter))
        self.noise_precision_ = 1 / posterior.noise_variance
        self.prior_precision_ = posterior.prior_precision
        self.log_evidence_ = posterior.log_evidence
        return self

    def _forget(self) -> None:
        for name in ("_waiting", "_chunks"):
            self.__dict__.pop(name, None)
        super()._forget()

    def __sklearn_is_fitted__(self) -> bool:
        if hasattr(self, "_waiting"):
            raise NotFittedError(self._waiting)
        return super().__sklearn_is_fitted__()
