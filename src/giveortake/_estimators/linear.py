"""The Bayesian linear estimator."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError

from giveortake._core.messages import check_choice, log, quoted
from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.lazy import is_dask
from giveortake._data.outcomes import name_of
from giveortake._data.rows import Data, KnownErrors, Rows, fit_encoding
from giveortake._estimators.description import Description
from giveortake._estimators.several import for_each_target, for_one_target
from giveortake._estimators.tasks import given_scale, with_group_column
from giveortake._estimators.terms import TermsRegressor
from giveortake._families.linear import chunks
from giveortake._families.linear.fitting import fit_fixed, fit_mixed
from giveortake._families.linear.model import LinearModel, linear_part
from giveortake._families.linear.prior import LinearPrior
from giveortake._families.linear.study import fit_design, study_rows, summarise_rows
from giveortake._families.mixed.model import MixedModel
from giveortake._families.mixed.options import encode_groups
from giveortake._inference.comparisons import Means
from giveortake._inference.spectrum import NotEnoughRows
from giveortake._inference.summary import Summary
from giveortake._predictor.predictor import Predictor

# In standard errors. A coefficient that the prior moves by less is the same to any reader.
_VISIBLY_SHRUNK = 0.1


@record("linear regressor")
class BayesianLinearRegressor(TermsRegressor):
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
    target_transform : {None, "log"}, default None
        With "log", the coefficients and the noise are those of ln y. Predictions are of y.

    Attributes
    ----------
    coef_, coef_std_, coef_names_ : ndarray of shape (columns,)
        Coefficients in the user's units, their standard errors and their names. A column that
        is left out (a constant, a reference level) has 0 for both. They are those that predict,
        so a learnt prior shrinks them: report the ones of `summary`.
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

    _saved = ("_predictor", "_summary", "_unshrunk")
    _summary: Summary | None
    _unshrunk: LinearModel | MixedModel | None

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
        target_transform: str | None = None,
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
        self.target_transform = target_transform

    @for_each_target
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        y_std: ArrayLike | None = None,
        censored: ArrayLike | None = None,
        groups: Any = None,
    ) -> Self:
        """Fit to rows in memory or to Dask collections.

        Weights are frequencies. `y_std` gives known errors of y: they are never rescaled, and
        any further scatter is learnt on top. A NaN there takes the median known error.
        `censored` is −1 where the truth is below y, and +1 where it is above.
        `groups` gives each row's subject, as values or as the name of a column of X: each subject
        gets a random intercept.
        """
        data = self._begin(X, y, sample_weight, censored)
        data, subject, width = with_group_column(data, groups, hint=self.random is None)
        return self._fit(data, y_std, subject)._without_groups(width)

    @for_one_target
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
            posterior, flat = prior.posteriors(seen.summary, seen.design, seen.encoding.features)
        except NotEnoughRows as error:
            self._forget()
            self._summary, self._chunks, self._waiting = seen.summary, seen, str(error)
            return self
        self.__dict__.pop("_waiting", None)
        if name := name_of(y):
            self.target_name_ = name
        self._summary, self._chunks, self.outliers_ = seen.summary, seen, np.arange(0)
        model = LinearModel(seen.design, posterior, self.predictive == "map")
        self._unshrunk = None if flat is None else LinearModel(seen.design, flat)
        self._finish(Predictor(seen.encoding, model), None, seen.sample)
        return self._publish(posterior.noise_variance)

    def summary(self, coverage: float = 0.95) -> pl.DataFrame:
        """A table of the coefficients in use, and then of any spreads between groups: term,
        estimate, std_error, lower, upper.

        A learnt prior does not shrink them, so each interval holds whatever the other terms are.
        A `prior_precision` that was given is obeyed.
        """
        return self._terms(coverage).select("term", "estimate", "std_error", "lower", "upper")

    @property
    def _reported(self) -> LinearModel | MixedModel:
        return getattr(self, "_unshrunk", None) or self._model  # an earlier release saved none

    @property
    def _unbiased(self) -> bool:
        unshrunk = getattr(self, "_unshrunk", None)
        if unshrunk is None:
            return self.prior_precision_ == 0
        return linear_part(unshrunk).posterior.prior_stds is None

    def _means(self, column: str | None, by: list[str], of: str | None) -> Means:
        if self.prior_precision is None and not self._unbiased:
            raise ValueError(
                "This model's effects are shrunk, as it has more columns than rows or is of an "
                "earlier release. To compare, fit it again with only the columns that matter, as "
                "with --formula."
            )
        return super()._means(column, by, of)

    def _describe(self) -> Description:
        grouped = " with random effects" if isinstance(self._model, MixedModel) else ""
        scale = " of the target's logarithm" if self._predictor.target.logged else ""
        coding = "A category is compared with its commonest value."
        return self._description(f"The model: a linear model{scale}{grouped}.", coding)

    def _prior(self) -> LinearPrior:
        check_choice("predictive", self.predictive, ("posterior", "map"))
        check_choice("robust", self.robust, (False, True))
        return LinearPrior(
            self.prior_precision, self.noise_precision, self.intercept, self.standardize
        )

    def _check_plain(self, user: str) -> None:
        """Refuse the options under which one summary of the rows does not give the model."""
        for name in ("random", "robust", "bounds", "step", "target_transform"):
            if (value := getattr(self, name)) is not None and value is not False:
                raise ValueError(f"{user} does not go with {name}, which needs the rows again.")

    def _fit(
        self,
        data: Data,
        y_std: ArrayLike | None = None,
        subject: str | None = None,
        clusters: Array | None = None,
    ) -> Self:
        prior, scale = self._prior(), given_scale(self.target_transform)
        encoding, terms, _ = encode_groups(data, self.random, subject, compact=False)
        if self.predictive == "map" and terms:
            option = "groups" if self.random is None else "random"
            raise ValueError(f"predictive='map' does not go with {option}: it has no ignorance.")
        design = fit_design(self.basis, prior, data, encoding)
        options = {"bounds": self.bounds, "step": self.step, "robust": self.robust}
        errors = KnownErrors.of(y_std, data, logged=bool(scale))
        study = study_rows(data, encoding, design, prior, scale=scale, errors=errors, **options)
        plug_in = self.predictive == "map"
        fitted = fit_mixed(study, terms) if terms else fit_fixed(study, plug_in, clusters)
        self._summary = study.summary if study.plain and not (terms or scale) else None
        self._unshrunk = fitted.unshrunk
        self._keep(Predictor(encoding, fitted.model, study.target), fitted)
        self._announce_shrinkage()
        return self

    def _announce_shrinkage(self) -> None:
        if self._unshrunk is None:
            return
        found = self._coefficients(self._unshrunk)
        mean, errors = found.estimates.mean[1:], found.estimates.errors[1:]
        gaps = np.abs(mean - self.coef_) / np.maximum(errors, 1e-300)
        if shrunk := [found.names[1 + at] for at in np.flatnonzero(gaps > _VISIBLY_SHRUNK)]:
            log.info(
                "Predictions shrink the effect of %s towards zero. The table of terms does not, so "
                "that its intervals hold. --flat (prior_precision=0) shrinks neither.",
                quoted(shrunk, 3),
            )

    def _seen(self) -> chunks.Chunks:
        if self._summary is None:
            raise ValueError(
                "partial_fit cannot add to a model fitted with y_std, censored, random, groups, "
                "robust, bounds, step or target_transform: fit it again."
            )
        if hasattr(self, "_chunks"):
            return self._chunks
        encoding, sample = self._predictor.encoding, getattr(self, "_sample", None)
        sample = sample or chunks.typical_rows(self._predictor.profile, encoding)
        return chunks.Chunks(encoding, linear_part(self._model).design, self._summary, sample)

    def _publish(self, scatter: float) -> Self:
        posterior = linear_part(self._model).posterior
        self.noise_precision_ = 1 / posterior.noise_variance
        self.prior_precision_ = posterior.prior_precision
        self.log_evidence_ = posterior.log_evidence
        return super()._publish(scatter)

    def _forget(self) -> None:
        for name in ("_waiting", "_chunks"):
            self.__dict__.pop(name, None)
        super()._forget()

    def __sklearn_is_fitted__(self) -> bool:
        if hasattr(self, "_waiting"):
            raise NotFittedError(self._waiting)
        return super().__sklearn_is_fitted__()
