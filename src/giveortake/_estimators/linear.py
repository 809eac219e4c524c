"""The Bayesian linear estimator."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from giveortake._core.messages import check_choice, log
from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.columns import NumberColumn
from giveortake._data.encoding import Encoding
from giveortake._data.partitions import is_dask
from giveortake._data.rows import (
    HELD_OUT_ROWS,
    HeldOut,
    Rows,
    Sample,
    fit_encoding,
    numbers_for,
)
from giveortake._estimators.base import Regressor
from giveortake._families.linear.design import Design, translation
from giveortake._families.linear.model import (
    LinearModel,
    Prior,
    fit_design,
    fit_known_errors,
    summarise_data,
    summarise_rows,
)
from giveortake._posterior.posterior import Posterior
from giveortake._posterior.spectrum import NotEnoughRows
from giveortake._posterior.summary import Summary
from giveortake._predictor.predictor import Predictor
from giveortake.distributions._simple import from_parts


@record("linear regressor")
class BayesianLinearRegressor(Regressor):
    """Exact Bayesian linear regression.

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

    Attributes
    ----------
    coef_, coef_std_, coef_names_ : ndarray of shape (columns,)
        Coefficients in the user's units, their standard errors and their names. A column that
        is left out (a constant, a reference level) has 0 for both.
    intercept_, intercept_std_ : float
    covariance_ : ndarray of shape (1 + columns, 1 + columns)
        Joint covariance, intercept first. Its diagonal is the squared standard errors.
    noise_std_, prior_precision_, noise_precision_ : float
    scatter_std_ : float
        The part of the noise that known errors do not account for.
    log_evidence_ : float
        Minus infinity under the flat prior.
    held_out_ : named tuple (rows, y, dist)
        Leave-one-out predictions of up to about 5,000 training rows.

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
    ) -> None:
        self.basis = basis
        self.prior_precision = prior_precision
        self.noise_precision = noise_precision
        self.intercept = intercept
        self.standardize = standardize
        self.predictive = predictive

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        y_std: ArrayLike | None = None,
    ) -> Self:
        """Fit to rows in memory or to Dask collections.

        Weights are frequencies. `y_std` gives known errors of y: they are never rescaled, and
        any further scatter is learnt on top. A NaN there takes the median known error.
        """
        data, prior = self._begin(X, y, sample_weight), self._prior()
        encoding = fit_encoding(data, compact=False)
        design = fit_design(self.basis, prior, data, encoding)
        if y_std is None:
            summary, sample = summarise_data(
                data, encoding, design, HELD_OUT_ROWS / encoding.n_rows
            )
            return self._solve(encoding, design, summary, sample)
        if not isinstance(data, Rows):
            raise ValueError("y_std needs the rows in memory, as the scatter is learnt from them.")
        variances = _known_variances(y_std, data)
        posterior, scatter = fit_known_errors(data, variances, encoding, design, prior)
        sample = data.sample(encoding, HELD_OUT_ROWS / encoding.n_rows)
        noise = variances[np.searchsorted(data.positions, sample.positions)] + scatter
        self._summary, self.scatter_std_ = None, float(np.sqrt(scatter))
        return self._adopt(encoding, design, posterior, sample, noise)

    def partial_fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Add rows. Any chunking gives the model that one `fit` of all the rows gives.

        A basis that learns from the data, such as `Spline`, learns from the first chunk only.
        Until the rows suffice for a model, they are kept and `predict` says what is missing.
        """
        if is_dask(X):
            raise ValueError("partial_fit takes rows in memory; give Dask collections to fit.")
        rows, prior = Rows.of(X, y, sample_weight), self._prior()
        if not hasattr(self, "_summary"):
            encoding = fit_encoding(rows, compact=False)
            design = fit_design(self.basis, prior, rows, encoding)
            summary = summarise_rows(rows, encoding, design)
        elif self._summary is None:
            raise ValueError("A model fitted with y_std cannot take more rows: fit it again.")
        elif not len(rows.y):
            return self
        else:
            encoding, design, summary = self._extended(rows, self._summary)
        try:
            return self._solve(encoding, design, summary, None)
        except NotEnoughRows as error:
            self._forget()
            self._summary, self._waiting = summary, (design, str(error), encoding)
            return self

    def summary(self, coverage: float = 0.95) -> pl.DataFrame:
        """A table of the coefficients in use: term, estimate, std_error, lower, upper."""
        check_is_fitted(self)
        mean, root = self._coefficients()
        used = root.any(1)
        dist = from_parts(self._model.posterior.df, mean[used], 0.0, (root[used] ** 2).sum(1))
        lower, upper = dist.interval(coverage)
        terms = np.array(["intercept", *self.coef_names_])[used]
        return pl.DataFrame(
            {"term": terms, "estimate": dist.loc, "std_error": dist.scale}
            | {"lower": lower, "upper": upper}
        )

    def sample_curves(
        self, X: Any, n: int = 100, rng: int | np.random.Generator | None = None
    ) -> Array:
        """Draws of the whole regression function, without noise, of shape (n, rows)."""
        check_is_fitted(self)
        posterior, generator = self._model.posterior, np.random.default_rng(rng)
        steps = posterior.root @ generator.standard_normal((posterior.root.shape[1], n))
        if np.isfinite(posterior.df):
            steps *= np.sqrt(posterior.df / generator.chisquare(posterior.df, n))
        drawn = replace(posterior, mean=posterior.mean[:, None] + steps)

        def curves(cells: Array) -> Array:
            return drawn.location(self._model.design.matrix(self._predictor.encoding.encode(cells)))

        return self._predictor.gather(X, curves, width=n).T

    @property
    def covariance_(self) -> Array:
        root = self._coefficients()[1]
        return root @ root.T

    @property
    def _model(self) -> LinearModel:
        model = self._predictor.model
        assert isinstance(model, LinearModel)
        return model

    def _prior(self) -> Prior:
        check_choice("predictive", self.predictive, ("posterior", "map"))
        return Prior(self.prior_precision, self.noise_precision, self.intercept, self.standardize)

    def _extended(self, rows: Rows, summary: Summary) -> tuple[Encoding, Design, Summary]:
        before = self._waiting[2] if hasattr(self, "_waiting") else self._predictor.encoding
        old = self._waiting[0] if hasattr(self, "_waiting") else self._model.design
        rows = replace(rows, table=before.align(rows.table, type(self).__name__))
        after = before.merged(Encoding.fit(rows.table, rows.y, rows.weights, compact=False))
        if [c.name for c in before.numbers] != [c.name for c in after.numbers]:
            raise ValueError("A column that was empty so far now holds text. Start from more rows.")
        if not old.separable:  # gaps in earlier rows cannot be filled anew
            columns = [
                replace(now, mean=was.mean)
                if isinstance(was, NumberColumn) and isinstance(now, NumberColumn) and was.gaps
                else now
                for was, now in zip(before.columns, after.columns, strict=True)
            ]
            after = replace(after, columns=columns)
        new = old if old.terms is None else fit_design(old.basis, self._prior(), rows, after)
        summary = summary.mapped(translation(old, before, new, after))
        return after, new, summary.merged(summarise_rows(rows, after, new))

    def _solve(
        self, encoding: Encoding, design: Design, summary: Summary, sample: Sample | None
    ) -> Self:
        posterior = self._prior().posterior(summary, design.columns(encoding.features))
        self._summary, self.scatter_std_ = summary, float(np.sqrt(posterior.noise_variance))
        return self._adopt(encoding, design, posterior, sample)

    def _adopt(
        self,
        encoding: Encoding,
        design: Design,
        posterior: Posterior,
        sample: Sample | None,
        noise: Array | None = None,
    ) -> Self:
        self.__dict__.pop("_waiting", None)
        model, held_out = LinearModel(design, posterior, self.predictive == "map"), None
        if sample is not None:
            dist = model.leave_out(encoding.encode(sample.cells), sample.y, sample.weights, noise)
            held_out = HeldOut(sample.positions, sample.y, dist)
        self._finish(Predictor(encoding, model), held_out, sample)
        mean, root = self._coefficients()
        errors = np.linalg.norm(root, axis=1)
        self.intercept_, self.coef_ = float(mean[0]), mean[1:]
        self.intercept_std_, self.coef_std_ = float(errors[0]), errors[1:]
        self.coef_names_ = np.array([c.name for c in design.columns(encoding.features)], object)
        self.noise_std_ = float(np.sqrt(posterior.noise_variance))
        self.noise_precision_ = 1 / posterior.noise_variance
        self.prior_precision_ = posterior.prior_precision
        self.log_evidence_ = posterior.log_evidence
        return self

    def _coefficients(self) -> tuple[Array, Array]:
        """The posterior's centre and root for the intercept and the uncentred basis columns."""
        design, posterior = self._model.design, self._model.posterior
        both = np.column_stack([posterior.mean, posterior.root])
        both[0] -= posterior.offset @ both[1:]
        if design.centre.any():
            uncentred = replace(design, centre=np.zeros(len(design.centre)))
            both = uncentred.shift(design.centre, len(posterior.offset)) @ both
        return both[:, 0], both[:, 1:]

    def _forget(self) -> None:
        self.__dict__.pop("_waiting", None)
        super()._forget()

    def __sklearn_is_fitted__(self) -> bool:
        if hasattr(self, "_waiting"):
            raise NotFittedError(self._waiting[1])
        return super().__sklearn_is_fitted__()


def _known_variances(y_std: ArrayLike, rows: Rows) -> Array:
    errors = numbers_for("y_std", y_std, rows.n_given, allow_gaps=True)
    if len(errors) > len(rows.y):
        errors = errors[rows.positions]
    blank = np.isnan(errors)
    if np.any(errors <= 0):
        raise ValueError(
            f"y_std must be above 0, but is not at row {rows.positions[errors <= 0][0]}."
        )
    if blank.all():
        raise ValueError("y_std is blank in every row.")
    typical = np.median(errors[~blank])
    if blank.any():
        log.warning("%d blank errors of y take the typical known one, %.3g.", blank.sum(), typical)
    return np.where(blank, typical, errors) ** 2
