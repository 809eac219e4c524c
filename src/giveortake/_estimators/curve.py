"""The estimator for a curve of known form."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from giveortake._core.deferred import Deferred
from giveortake._core.messages import check_choice, log, note, number, quoted
from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.passes import over_sample
from giveortake._data.rows import HELD_OUT_ROWS, HeldOut, KnownErrors, Sample, first_part
from giveortake._data.table import Table
from giveortake._estimators.base import Regressor, announce_outliers, predictor_of
from giveortake._estimators.description import Description
from giveortake._estimators.several import for_each_target
from giveortake._estimators.tasks import with_group_column
from giveortake._families.curve.candidate import Candidate, Choices, rank, ranking_table
from giveortake._families.curve.fitting import Readings
from giveortake._families.curve.model import CurveModel
from giveortake._families.curve.result import Result
from giveortake._families.curve.specification import Options
from giveortake._families.curve.standards import Standards
from giveortake._families.mixed.model import MixedModel, fixed_part, line_of
from giveortake._families.mixed.options import check_layout
from giveortake._families.mixed.tables import announce_spreads, spreads, spreads_table
from giveortake._inference.comparisons import Means
from giveortake._inference.derived import Parameters
from giveortake._model.groups import NO_GROUPS, RandomTerm, lay_out
from giveortake._model.likelihood import GAUSSIAN
from giveortake._model.student import Student
from giveortake._predictor.intervals import Lines
from giveortake._predictor.predictor import Predictor
from giveortake._targets.limits import given_links
from giveortake._targets.target import Target, check_rows
from giveortake.distributions._base import check_coverage

_unannounced = ContextVar("unannounced", default=False)


class Doubt(UserWarning):
    """A reason not to trust a fitted curve."""


@contextmanager
def unannounced() -> Iterator[None]:
    """Fits say nothing of their noise or their doubts, for a caller that sums up many."""
    token = _unannounced.set(True)
    try:
        yield
    finally:
        _unannounced.reset(token)


@record("curve predictor")
@dataclass(frozen=True)
class CurvePredictor(Predictor):
    """It also takes the values of a single input as they are: a number, a list or a series."""

    def table(self, X: Any) -> Table:
        single = len(self.encoding.columns) - len(self.encoding.groupings) == 1
        return super().table(_as_rows(X) if single else X)


@record("curve regressor")
class CurveRegressor(Regressor):
    """A curve of known form, with its parameters, their errors, and the input behind a reading.

    Parameters
    ----------
    curve : str or list of str
        "line", "michaelis-menten", "4pl", "5pl", "exponential-decay", "exponential-growth",
        "power-law", "logistic-growth", "gompertz", "gaussian-peak" or "arrhenius". Or a formula
        such as "a * exp(-k * time) + c": names that are columns are inputs, a single column may
        be called x, and the rest are parameters. Of several curves, the best by AICc is kept.
    start : dict, optional
        Values to start some or all parameters from. They choose among several minima.
    noise : {"auto", "constant", "proportional"}, default "auto"
        "proportional" grows with the signal, above a floor that is learnt with it.
    fixed : dict, optional
        Parameters to hold at a value.
    limits : dict, optional
        (low, high) for a parameter, with None for an open side.
    robust : bool, default False
        Student-t noise, which a few wild readings hardly move.
    bounds : (low, high), optional
    step : float, optional
        The values that y can take, as for the other estimators.

    Attributes
    ----------
    params_, params_std_ : dict
        The least-squares values, and their classical standard errors.
    curve_ : str
        The curve that was fitted, or that ranked first.
    noise_ : {"constant", "proportional"}
    noise_std_ : float
        Where noise grows with the signal, its root mean square over the training rows.
    doubts_ : list of str
        Reasons not to trust the fit. Each was also given as a warning.
    ranking_ : polars.DataFrame
        curve, parameters, aicc, weight, noise_std and lack_of_fit (a p-value), best first.
    outliers_ : ndarray
        With `robust`, the positions of suspect rows.
    random_std_ : dict
        With `groups`, the spread between subjects.
    held_out_ : named tuple (rows, y, dist)
        Each standard, predicted by a fit without any of its replicates. None if there are too few.

    Examples
    --------
    >>> substrate = [0.02, 0.06, 0.11, 0.22, 0.56, 1.1]
    >>> model = CurveRegressor("michaelis-menten").fit(substrate, [61, 102, 131, 156, 196, 204])
    >>> round(model.params_["Vmax"]), round(model.params_std_["Vmax"])
    (213, 7)
    >>> model.invert(150)["estimate"].round(2).to_list()
    [0.15]
    """

    _saved = ("_predictor", "_result", "_ranked")
    _result: Result
    held_out_: Deferred[HeldOut | None] = Deferred()

    def __init__(
        self,
        curve: str | Sequence[str],
        start: Mapping[str, float] | None = None,
        noise: str = "auto",
        *,
        fixed: Mapping[str, float] | None = None,
        limits: Mapping[str, tuple[float | None, float | None]] | None = None,
        robust: bool = False,
        bounds: tuple[float | None, float | None] | None = None,
        step: float | None = None,
    ) -> None:
        self.curve = curve
        self.start = start
        self.noise = noise
        self.fixed = fixed
        self.limits = limits
        self.robust = robust
        self.bounds = bounds
        self.step = step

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
        """Fit to a table, or to the values of one input.

        Weights are frequencies. `y_std` gives known errors of y: they are never rescaled, and any
        further scatter is learnt on top. `censored` is −1 where the truth is below y, +1 above.
        `groups` gives each row's subject, as values or as the name of a column of X: each
        subject's curve is shifted by a random intercept.
        """
        check_choice("noise", self.noise, ("auto", "constant", "proportional"))
        if y_std is not None and self.noise == "proportional":
            raise ValueError("y_std and noise='proportional' both say how large the noise is.")
        if isinstance(self.bounds, Mapping):
            raise ValueError("bounds are those of y. Keep parameters in a range with limits=.")
        curves = self.curve if isinstance(self.curve, list | tuple) else [self.curve]
        if not curves:
            raise ValueError("curve is an empty list.")
        data = self._begin(_as_rows(X), y, sample_weight, censored)
        data, subject, width = with_group_column(data, groups, hint=False)
        standards = Standards.of(data, curves, subject)
        sample, encoding = standards.sample, standards.encoding
        target = Target(given_links(self.bounds, self.step))
        if target.links:
            data.reduce(partial(check_rows, target.links), lambda *_: None)
        rows = self._readings(standards, target, KnownErrors.of(y_std, data))
        options = Options.of(self.start, self.fixed, self.limits, standards.specifications)
        best, result, self._ranked = rank(standards, rows, Choices(options, self.noise))

        self._finish(CurvePredictor(encoding, best.model, target), None, sample)
        if isinstance(best.model, MixedModel):
            self.random_std_ = spreads(best.model.effects, encoding)
            announce_spreads(best.model.effects)
        self.held_out_ = partial(_held_out, best, target, sample)
        self._sample = sample
        self._result = result
        self.curve_ = result.name
        self.doubts_ = list(result.doubts)
        self.params_, self.params_std_ = dict(result.values), dict(result.errors)
        self.noise_ = "proportional" if result.growing_noise else "constant"
        self.noise_std_ = result.noise_std
        if self.robust:
            self.outliers_ = sample.positions[best.outliers()]
        self._announce(result, chose_noise=self.noise == "auto" and y_std is None)
        beside_x = width is not None and len(first_part(data).table.names) > width
        return self._without_groups(self.n_features_in_ - beside_x)

    def _readings(
        self, standards: Standards, target: Target, errors: KnownErrors | None
    ) -> Readings:
        sample, layout = standards.encoded(), NO_GROUPS
        if terms := [RandomTerm((column.name,)) for column in standards.encoding.groupings]:
            layout = lay_out(terms, standards.encoding, over_sample(sample, 1), sample)
            check_layout(layout, sample.weights.sum(), 1, errors is not None)
        observed, known = (
            target.observe(sample.y, sample.censored),
            errors and errors.at(sample.positions),
        )
        likelihood = Student() if self.robust else GAUSSIAN
        inputs = standards.features(standards.specifications[0])
        return Readings(
            sample.cells, observed, sample.weights, inputs, likelihood, layout, known=known
        )

    def summary(self, coverage: float = 0.95) -> pl.DataFrame:
        """A table of the parameters: term, estimate, std_error, lower, upper.

        The intervals are by profile likelihood, so they need not be symmetric. A side that the
        data do not limit is infinite, or 0 for a parameter that must be positive. With
        `groups` they are symmetric, on the log scale of such a parameter, and the spread follows.
        """
        check_coverage(coverage)
        result = result_of(self)
        lower, upper = zip(*result.intervals(coverage).values(), strict=True)
        figures = {
            "estimate": result.values.values(),
            "std_error": result.errors.values(),
            "lower": lower,
            "upper": upper,
        }
        terms = pl.Series("term", list(result.values), pl.String)
        columns = [pl.Series(name, list(own), pl.Float64) for name, own in figures.items()]
        table, predictor = pl.DataFrame([terms, *columns]), self._predictor
        if not isinstance(predictor.model, MixedModel):
            return table
        return pl.concat(
            [table, spreads_table(predictor.model.effects, predictor.encoding, coverage)]
        )

    @property
    def ranking_(self) -> pl.DataFrame:
        return ranking_table(self._ranked)

    def _describe(self) -> Description:
        noise, chance = model_of(self).noise, self._result.misfit_chance
        size = f"has a standard deviation of {number(self.noise_std_, 4)}"
        if noise.relative:
            size = f"is {100 * noise.relative**0.5:.3g}% of the signal"
            size += (
                f", on top of a constant {number(noise.constant**0.5)}" if noise.constant else ""
            )
        fit = f"Lack of fit against the replicates' scatter: p = {chance:.2g}."
        if np.isnan(chance):
            cause = "With groups" if self._predictor.encoding.groupings else "Without replicates"
            fit = f"{cause}, lack of fit cannot be tested."
        headline = f"The model: the curve {self.curve_}."
        return Description(
            headline, terms=self.summary, noise=f"The noise {size}. {fit}", curve=True
        )

    def _announce(self, result: Result, chose_noise: bool) -> None:
        if result.named is None:
            inputs, parameters = quoted(result.inputs.values()), quoted(result.values, 20)
            log.info("The formula's inputs are %s, and its parameters %s.", inputs, parameters)
        for doubt in result.doubts:
            note(doubt)
        if _unannounced.get():
            return
        announce_outliers(self)
        if chose_noise:
            form = "grows with the signal" if result.growing_noise else "is taken as constant"
            log.info("The noise %s. Override that with --noise.", form)
        for doubt in result.doubts:
            warnings.warn(doubt, Doubt, stacklevel=3)

    def _lines(self) -> Lines:
        model = self._predictor.model
        return partial(line_of, model) if isinstance(model, MixedModel) else model_of(self).line

    def _means(self, column: str, by: list[str]) -> Means:
        raise ValueError("A single curve has no levels to compare. derive takes its parameters.")

    def _parameters(self) -> Parameters:
        return self._result.parameters(model_of(self).root)

    def _domain(self) -> Callable[[Array], Array]:
        encoding, model = predictor_of(self).encoding, model_of(self)
        return lambda cells: ~np.isnan(model.fitted(encoding.encode(cells)))


def result_of(model: CurveRegressor) -> Result:
    """All that is to be said about a fitted curve."""
    predictor_of(model)
    return model._result


def model_of(model: CurveRegressor) -> CurveModel:
    """The fitted curve, without any correction that `recalibrate` has put on top."""
    inner = fixed_part(predictor_of(model).model)
    assert isinstance(inner, CurveModel)
    return inner


def _as_rows(X: Any) -> Any:
    """A number, a list of numbers or a series, as one column."""
    if isinstance(X, pl.Series) or (getattr(X, "ndim", 0) == 1 and hasattr(X, "to_frame")):
        return X.to_frame() if X.name else np.asarray(X)[:, None]
    if isinstance(X, list | tuple | range) and (not X or np.isscalar(X[0]) or X[0] is None):
        return np.array(X, object if None in X else None)[:, None]
    if np.isscalar(X) or (isinstance(X, np.ndarray) and X.ndim < 2):
        return np.reshape(X, (-1, 1))
    return X


def _held_out(candidate: Candidate, target: Target, sample: Sample) -> HeldOut | None:
    if (found := candidate.held_out(HELD_OUT_ROWS)) is None:
        return None
    rows, dist = found
    return HeldOut(sample.positions[rows], sample.y[rows], target.finish(dist))
