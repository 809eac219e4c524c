"""The estimator for a curve of known form."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from giveortake._core.deferred import Deferred
from giveortake._core.messages import check_choice, fold, log, note, number, quoted
from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.columns import TextColumn
from giveortake._data.rows import (
    HELD_OUT_ROWS,
    HeldOut,
    KnownErrors,
    Rows,
    Sample,
    first_part,
    in_memory,
)
from giveortake._data.sampling import even_sample
from giveortake._data.table import Table
from giveortake._estimators.base import Regressor, announce_outliers, listed, predictor_of
from giveortake._estimators.description import Description
from giveortake._estimators.several import for_each_target
from giveortake._estimators.tasks import with_group_column
from giveortake._families.assumed import Assumed, noise_sentence
from giveortake._families.curve.candidate import (
    Candidate,
    Choices,
    check_inputs,
    rank,
    ranking_table,
)
from giveortake._families.curve.fitting import Readings
from giveortake._families.curve.joint import Joint
from giveortake._families.curve.model import CurveModel
from giveortake._families.curve.quantities import Quantities
from giveortake._families.curve.result import Result, SetResult
from giveortake._families.curve.set_candidate import SetCandidate
from giveortake._families.curve.set_model import CurveSet
from giveortake._families.curve.specification import CurveForm, Options
from giveortake._families.curve.standards import Standards
from giveortake._families.curve.structure import Structure
from giveortake._families.mixed.tables import (
    announce_spreads,
    effects_table,
    spreads,
    spreads_table,
)
from giveortake._inference.comparisons import Means
from giveortake._inference.derived import derive
from giveortake._inference.estimates import Test
from giveortake._inference.posterior import Effects
from giveortake._model.student import Student
from giveortake._predictor.intervals import Lines
from giveortake._predictor.predictor import Predictor
from giveortake._targets.limits import given_links
from giveortake._targets.links import Log
from giveortake._targets.rate import without_empty
from giveortake._targets.target import Target, check_rows
from giveortake.distributions._base import check_coverage

_unannounced = ContextVar("unannounced", default=False)
# Of a screen's hundreds, the others are only counted.
_MOST_WARNINGS = 6


class CurveWarning(UserWarning):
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
        single = sum(not column.optional for column in self.encoding.columns) == 1
        return super().table(_as_rows(X) if single else X)


@record("curve regressor")
class CurveRegressor(Regressor):
    """A curve of known form, with its parameters, their errors, and the input behind a reading.

    Parameters
    ----------
    curve : str or list of str
        "line", "michaelis-menten", "4pl", "5pl", "exponential-decay", "exponential-growth",
        "power-law", "logistic-growth", "gompertz", "gaussian-peak", "arrhenius", "bi-exponential"
        or "one-compartment". Or a formula such as "a * exp(-k * time) + c": names that are columns
        are inputs, a single column may be called x, and the rest are parameters. Of several
        curves, the best by AICc is kept.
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
    by : str, optional
        A column whose levels each have a curve, in one model with one noise. A level's parameter
        is named as in "midpoint[aspirin]".
    shared : list of str, optional
        The parameters that are the same for all those levels.
    random : dict, optional
        For a column that names subjects, the parameters that vary between them. `params_` is then
        the typical subject's. A positive parameter, or one with the limits (0, None), varies on
        the log scale.
    likelihood, exposure, trials
        As for `FormulaRegressor`. The curve is the rate, the chance, a log-normal's median or a
        Weibull's scale.

    Attributes
    ----------
    params_, params_std_ : dict
        The least-squares values, and their classical standard errors.
    curve_ : str
        The curve that was fitted, or that ranked first.
    likelihood_ : str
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
        The spread between subjects, under keys such as "Subject:ka".
    random_effects_ : polars.DataFrame
        term, group, estimate and std_error, as departures from the typical subject, and value.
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

    _saved = ("_predictor", "_result", "_ranked", "_n_skipped")
    _result: Result | SetResult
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
        by: str | None = None,
        shared: Sequence[str] | None = None,
        random: Mapping[str, Sequence[str]] | None = None,
        likelihood: str = "auto",
        exposure: str | None = None,
        trials: str | None = None,
    ) -> None:
        self.curve = curve
        self.start = start
        self.noise = noise
        self.fixed = fixed
        self.limits = limits
        self.robust = robust
        self.bounds = bounds
        self.step = step
        self.by = by
        self.shared = shared
        self.random = random
        self.likelihood = likelihood
        self.exposure = exposure
        self.trials = trials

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
        names = first_part(data).table.names
        growing = self.noise == "proportional" or None
        others = {"robust": self.robust, "y_std": y_std, "noise='proportional'": growing}
        assumed = Assumed.of(
            self.likelihood,
            self.exposure,
            self.trials,
            names,
            others | {"bounds": self.bounds, "step": self.step},
        )
        if assumed.logged and growing:
            raise ValueError("A log-normal's noise is proportional already. Leave out noise.")
        structure = Structure.of(self.by, self.shared, self.random, subject, names)
        data, n_empty = without_empty(in_memory(data) if structure.labels else data, assumed.rate)
        standards = Standards.of(
            data, curves, structure.labels, assumed.rate.name if assumed.rate else None
        )
        standards, target = self._placed(standards, structure, assumed)
        sample, encoding = standards.sample, standards.encoding
        if target.links and not target.rate:
            data.reduce(partial(check_rows, target.links), lambda *_: None)
        rows = self._readings(
            standards, target, assumed, KnownErrors.of(y_std, data, assumed.logged)
        )
        options = Options.of(self.start, self.fixed, self.limits, standards.specifications)
        choices = Choices(options, "constant" if target.ratios else self.noise)

        best: Candidate | SetCandidate
        if structure.labels or target.ratios:
            together = partial(_together, standards, structure, assumed, target, choices)
            best, self._result, self._ranked = rank(standards, rows, together)
        else:
            best, self._result, self._ranked = rank(
                standards, rows, partial(Candidate.of, choices=choices)
            )
        self._finish(CurvePredictor(encoding, best.model, target), None, sample)
        self._sample, self._n_skipped = sample, standards.n_skipped + n_empty
        self._publish(best, assumed)
        self._announce(chose_noise=choices.noise == "auto" and y_std is None)
        return self._without_groups(
            self.n_features_in_ - (width is not None and len(names) > width)
        )

    def _placed(
        self, standards: Standards, structure: Structure, assumed: Assumed
    ) -> tuple[Standards, Target]:
        """With an encoding that knows the columns of the levels and of a count's size."""
        encoding, sample = standards.encoding, standards.sample
        columns = [
            replace(own, role="by")
            if isinstance(own, TextColumn) and own.name == structure.by
            else own
            for own in encoding.columns
        ]
        encoding = replace(encoding, columns=columns) if structure.by else encoding
        links = given_links(self.bounds, self.step)
        target = Target(links)
        if assumed.rate:
            rate, encoding = assumed.rate.placed(encoding)
            target = Target.of_counts(
                rate, sample.y, Target(rate=rate).sizes(sample.cells), sample.weights
            )
        elif assumed.logged:
            check_rows(
                [Log(0.0)], Rows(Table([], [], [], 0, True), sample.y, None, sample.positions, 0)
            )
            target = Target.fit(
                [*links, Log(0.0)], sample.y, sample.weights, sample.censored
            ).as_stated()
        return standards._replace(encoding=encoding), target

    def _readings(
        self, standards: Standards, target: Target, assumed: Assumed, errors: KnownErrors | None
    ) -> Readings:
        sample = standards.encoded()
        observed = target.observe(sample.y, sample.censored, target.sizes_among(sample.cells))
        likelihood = Student() if self.robust else assumed.likelihood
        inputs, known = (
            standards.features(standards.specifications[0]),
            errors and errors.at(sample.positions),
        )
        return Readings(sample.cells, observed, sample.weights, inputs, likelihood, known=known)

    def _publish(self, best: Candidate | SetCandidate, assumed: Assumed) -> None:
        result, predictor, sample = result_of(self), self._predictor, self._sample
        assert sample is not None
        self.curve_, self.doubts_ = result.first.name, result.doubts
        self.params_, self.params_std_ = result.values, result.errors
        self.noise_ = "proportional" if result.first.growing_noise else "constant"
        self.noise_std_, self.likelihood_ = result.first.noise_std, "normal"
        if self.robust:
            self.outliers_ = sample.positions[best.outliers()]
        held_out = partial(_held_out, predictor.target, sample)
        if isinstance(best, Candidate):
            self.held_out_ = partial(held_out, partial(best.held_out, HELD_OUT_ROWS))
            return
        self.held_out_ = held_out(best.new_subjects if best.joint.random else best.further_rows)
        self.likelihood_ = assumed.judged(best.fit.rows, *best.judging)
        if best.joint.random:
            self.held_out_known_ = held_out(best.further_rows)
            self.random_std_ = spreads(best.model.random, predictor.encoding)
            announce_spreads(best.model.random)

    def summary(self, coverage: float = 0.95) -> pl.DataFrame:
        """A table of the parameters: term, estimate, std_error, lower, upper.

        The intervals are by profile likelihood, so they need not be symmetric. A side that the
        data do not limit is infinite, or 0 for a parameter that must be positive. With subjects
        they are symmetric, on the log scale of such a parameter, and the spreads follow.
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
        return pl.concat([table, spreads_table(self._random, predictor.encoding, coverage)])

    def anova(self) -> pl.DataFrame:
        """The test of parallelism: term, df, error_df, f and p_value.

        It asks whether the levels of `by` fit better with none of their parameters shared.
        """
        if (figures := result_of(self).parallelism) is None:
            raise ValueError(
                "The test of parallelism needs by and shared, no random parameters, and enough "
                "rows to fit each level by itself."
            )
        return pl.DataFrame([{"term": "sharing"} | Test(*figures)._asdict()])

    def derive(self, expression: str | Sequence[str], coverage: float = 0.95) -> pl.DataFrame:
        """As for any estimator. It can also name an effective dose such as EC90, and an area:
        AUC(0, 24) or, for a curve that falls to zero, AUC. With `by`, an expression that names no
        level gives a row for each."""
        quantities = self._quantities()
        texts = [own for text in listed(expression) for own in quantities.for_each_level(text)]
        return derive(quantities.parameters(), texts, coverage)

    @property
    def random_effects_(self) -> pl.DataFrame:
        if not self._random:
            raise AttributeError("Only a model with random parameters has random_effects_.")
        model = self._predictor.model
        assert isinstance(model, CurveSet)
        table = effects_table(self._random, self._predictor.encoding)
        return table.with_columns(value=pl.Series(model.own_values(), nan_to_null=True))

    @property
    def _random(self) -> list[Effects]:
        model = predictor_of(self).model
        return model.random if isinstance(model, CurveSet) else []

    @property
    def _streams(self) -> bool:
        return self.by is None and self.random is None

    @property
    def ranking_(self) -> pl.DataFrame:
        return ranking_table(self._ranked)

    def _describe(self) -> Description:
        result, target = result_of(self), self._predictor.target
        noise, chance = curves_of(self).typical[0].noise, result.first.misfit_chance
        size = f"has a standard deviation of {number(self.noise_std_, 4)}"
        if result.first.growing_noise:
            size = f"is {100 * noise.relative**0.5:.3g}% of the signal"
            size += (
                f", on top of a constant {number(noise.constant**0.5)}" if noise.constant else ""
            )
        fit = f"Lack of fit against the replicates' scatter: p = {chance:.2g}."
        if np.isnan(chance):
            cause = "With subjects" if self._random else "Without replicates"
            fit = f"{cause}, lack of fit cannot be tested."
        sentences = f"The noise {size}. {fit}"
        if target.ratios:
            sentences = noise_sentence(target, self.likelihood_, self.noise_std_)
        if result.parallelism is not None:
            sentences += f" The test of parallelism gives p = {result.parallelism[-1]:.2g}."
        each = f" for each {result.by}" if result.by else ""
        return Description(
            f"The model: the curve {self.curve_}{each}.",
            terms=self.summary,
            noise=sentences,
            curve=True,
            n_left_out=vars(self).get("_n_skipped", 0),
        )

    def _announce(self, chose_noise: bool) -> None:
        first, doubts = result_of(self).first, self.doubts_
        if first.named is None:
            inputs, parameters = quoted(first.inputs.values()), quoted(first.values, 20)
            log.info("The formula's inputs are %s, and its parameters %s.", inputs, parameters)
        if len(doubts) > _MOST_WARNINGS:
            doubts = [
                *doubts[:_MOST_WARNINGS],
                f"There are {len(doubts) - _MOST_WARNINGS} more doubts, in doubts_ and the report.",
            ]
        for doubt in doubts:
            note(doubt)
        if _unannounced.get():
            return
        announce_outliers(self)
        if chose_noise:
            form = "grows with the signal" if first.growing_noise else "is taken as constant"
            if curves_of(self).typical[0].noise.relative and not first.growing_noise:
                form += " for the parameters, but predictions allow that it grows with the signal"
            log.info("The noise %s. Override that with --noise.", form)
        for doubt in doubts:
            warnings.warn(doubt, CurveWarning, stacklevel=3)

    def _inputs_named(self, columns: list[str]) -> list[str]:
        by = Structure.of(self.by, self.shared, self.random, None, columns).by
        return [*filter(None, [by]), *super()._inputs_named(columns)]

    def _lines(self) -> Lines:
        return curves_of(self).line

    def _means(self, column: str | None, by: list[str], of: str | None) -> Means:
        means = self._quantities().means(of)
        if by or (column is not None and fold(column) != fold(means.column)):
            raise ValueError(
                f"These curves can be compared between the levels of {means.column!r} alone."
            )
        return means

    def _quantities(self) -> Quantities:
        return Quantities(result_of(self), curves_of(self).loadings, self._predictor.encoding)

    def _domain(self) -> Callable[[Array], Array]:
        encoding, model = predictor_of(self).encoding, curves_of(self)
        return lambda cells: ~np.isnan(model.fitted(encoding.encode(cells)))


def result_of(model: CurveRegressor) -> SetResult:
    """All that is to be said about the fitted curves, of which there may be only one."""
    predictor_of(model)
    return SetResult.of(model._result)


def curves_of(model: CurveRegressor) -> CurveSet:
    """The same for the model, without any correction that `recalibrate` has put on top."""
    inner = predictor_of(model).model
    assert isinstance(inner, CurveModel | CurveSet)
    return inner if isinstance(inner, CurveSet) else CurveSet([inner], inner.root, [])


def _together(
    standards: Standards,
    structure: Structure,
    assumed: Assumed,
    target: Target,
    choices: Choices,
    specification: CurveForm,
    rows: Readings,
) -> SetCandidate:
    """The better of the curve's mirror images."""
    encoding, options, counted = standards.encoding, choices.options, rows.observed.counted
    labels = next((list(map(str, own.levels)) for own in encoding.groupings if own.role), [])
    found = []
    for curve in structure.curves(specification, options, target):
        check_inputs(specification, curve, rows)
        latent = structure.latent(curve, target, float(counted.sizes.sum()) if counted else 1.0)
        layout = structure.layout(latent, specification, options, encoding, standards.encoded())
        joint = Joint(curve, latent, specification.named, options.start, layout, rows, assumed)
        joint.check(labels)
        with np.errstate(all="ignore"):
            found.append(SetCandidate(specification, joint, labels, *joint.fit(choices.noise)))
    return min(found, key=lambda own: (not own.upright, own.aicc))


def _as_rows(X: Any) -> Any:
    """A number, a list of numbers or a series, as one column."""
    if isinstance(X, pl.Series) or (getattr(X, "ndim", 0) == 1 and hasattr(X, "to_frame")):
        return X.to_frame() if X.name else np.asarray(X)[:, None]
    if isinstance(X, list | tuple | range) and (not X or np.isscalar(X[0]) or X[0] is None):
        return np.array(X, object if None in X else None)[:, None]
    if np.isscalar(X) or (isinstance(X, np.ndarray) and X.ndim < 2):
        return np.reshape(X, (-1, 1))
    return X


def _held_out(
    target: Target, sample: Sample, predict: Callable[[], tuple[Array, Any] | None]
) -> HeldOut | None:
    if (found := predict()) is None or not len(found[0]):
        return None
    some = even_sample(len(found[0]), HELD_OUT_ROWS)
    rows = sample.take(found[0][some])
    return HeldOut(rows.positions, rows.y, target.finish(found[1][some], target.sizes(rows.cells)))
