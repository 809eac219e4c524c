"""The estimator for a model that is written as a formula."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from giveortake._core.messages import caution, check_choice, find_column, fold, log, quoted
from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.lazy import is_dask
from giveortake._data.outcomes import gaps_as_weights
from giveortake._data.rows import KnownErrors, Rows, Stream, first_part, numbers_for
from giveortake._data.table import as_table
from giveortake._estimators.description import Description
from giveortake._estimators.several import for_each_target
from giveortake._estimators.tasks import given_scale, with_group_column
from giveortake._estimators.terms import TermsRegressor
from giveortake._families.assumed import Assumed, point_to_counts
from giveortake._families.linear.aliasing import without_aliases
from giveortake._families.linear.fitting import LinearFit, fit_fixed, fit_mixed, judging_rows
from giveortake._families.linear.formula import prepare
from giveortake._families.linear.model import LinearModel, linear_part
from giveortake._families.linear.prior import LinearPrior
from giveortake._families.linear.study import Study, study_rows
from giveortake._families.mixed.model import MixedModel
from giveortake._model.formula import read_response, read_terms
from giveortake._model.formula_basis import is_undetermined
from giveortake._model.groups import RandomTerm
from giveortake._predictor.predictor import Predictor
from giveortake._predictor.readings import Domain

# In degrees of freedom. Here a 95% interval by Wald holds 0.92.
_FEW = 10


@record("formula predictor")
@dataclass(frozen=True)
class FormulaPredictor(Predictor):
    """A row in a cell that training left empty is extrapolating too."""

    def is_extrapolating(self, cells: Array) -> Array:
        departures = linear_part(self.model).design.departures(self.encoding.encode(cells))
        return super().is_extrapolating(cells) | is_undetermined(departures)


@record("formula regressor")
class FormulaRegressor(TermsRegressor):
    """A linear or mixed model, written as in R and lme4. No prior shrinks its fixed terms.

    Parameters
    ----------
    formula : str
        Such as "yield ~ variety * C(nitrogen) + s(rain) + (1 | block)". Terms are joined by `+`,
        `:`, `*`, `/` and `-`; `(a + b)^2` has all pairs, `.` all other columns, and `- 1` drops
        the intercept. Functions such as `log(x)` and `I(x^2)` make numbers, `C(x, ref=…)` levels,
        `poly(x, 2)` polynomials and `s(x)` a smooth. `(1 | g)`, `(x | g)`, `(x || g)` and
        `(1 | a/b)` are random effects. Names with spaces go in backticks. It is never run.
    likelihood : str, default "auto"
        "normal", "lognormal", "weibull", "poisson", "negative-binomial", "binomial" or
        "beta-binomial". A named one gives the classical fit, with Wald's intervals. "auto" is
        normal or, with `exposure` or `trials`, learns how far the counts scatter beyond their law.
    exposure, trials : str, optional
        A column of X: the time or amount in which y events happened, or the number of trials of
        which y succeeded. New rows need it too.
    robust, bounds, step, target_transform
        As for `BayesianLinearRegressor`. "log(y) ~ x" is the same as `target_transform="log"`.

    Attributes
    ----------
    likelihood_ : str
    coef_, coef_std_, coef_names_, intercept_, intercept_std_, covariance_
    noise_std_, scatter_std_, random_std_, random_effects_, held_out_, outliers_
        As for `BayesianLinearRegressor`. A level's coefficient is named as in "drug[aspirin]".

    Examples
    --------
    >>> trial = {"drug": list("aaabbbccc"), "pain": [7, 6, 8, 5, 4, 6, 3, 2, 4]}
    >>> model = FormulaRegressor("pain ~ drug").fit(trial)
    >>> model.summary()["term"].to_list()
    ['intercept', 'drug[b]', 'drug[c]']
    >>> model.anova()["p_value"].round(3).to_list()
    [0.008]
    """

    _saved = ("_predictor", "_n_skipped")
    _n_skipped: int

    def __init__(
        self,
        formula: str,
        *,
        likelihood: str = "auto",
        exposure: str | None = None,
        trials: str | None = None,
        robust: bool = False,
        bounds: Any = None,
        step: float | None = None,
        target_transform: str | None = None,
    ) -> None:
        self.formula = formula
        self.likelihood = likelihood
        self.exposure = exposure
        self.trials = trials
        self.robust = robust
        self.bounds = bounds
        self.step = step
        self.target_transform = target_transform

    @for_each_target
    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | str | None = None,
        y_std: ArrayLike | str | None = None,
        censored: ArrayLike | str | None = None,
        groups: Any = None,
    ) -> Self:
        """Fit to a table, in memory or in Dask. It holds the target too, unless `y` is given.

        The other arguments are as for `BayesianLinearRegressor`, and each may name a column.
        Rows with a gap in a column of the formula are skipped, with a warning.
        """
        check_choice("robust", self.robust, (False, True))
        response = read_response(self.formula)
        given = {"y": y, "sample_weight": sample_weight, "y_std": y_std, "censored": censored}
        spoken_for: list[str] = []
        if not isinstance(X, Rows | Stream):
            X, given, spoken_for = self._from_columns(X, given)
        data = self._begin(X, given["y"], given["sample_weight"], given["censored"])
        data, subject, width = with_group_column(data, groups, hint=False)
        table = first_part(data).table
        if response.name is not None:
            self.target_name_ = spoken_for[0] if y is None and spoken_for else response.name
            spoken_for += [name for name in table.names if fold(name) == fold(response.name)]
            self._check_target(table.names, response.name)
        transform = self.target_transform or ("log" if response.logged else None)
        others = {"robust": self.robust, "y_std": given["y_std"], "target_transform": transform}
        others |= {"bounds": self.bounds, "step": self.step}
        assumed = Assumed.of(self.likelihood, self.exposure, self.trials, table.names, others)
        scale = given_scale(transform) or given_scale("log" if assumed.logged else None)
        found = prepare(self.formula, data, spoken_for, subject, assumed.rate)
        study = study_rows(
            found.data,
            found.encoding,
            found.design,
            LinearPrior(0, None, "free" if found.intercept else "none", True),
            bounds=self.bounds,
            step=self.step,
            scale=scale,
            robust=self.robust,
            errors=KnownErrors.of(given["y_std"], found.data, logged=bool(scale)),
            assumed=replace(assumed, rate=found.rate),
        )
        study, fitted = self._fitted(without_aliases(study), found.random)
        self._n_skipped = found.n_skipped
        self._keep(FormulaPredictor(study.encoding, fitted.model, study.target), fitted)
        if factor := linear_part(fitted.model).posterior.classical:
            self.noise_std_ = self.scatter_std_ = self.noise_std_ / factor
        self._announce(study, fitted)
        beside_x = width is not None and len(table.names) > width
        return self._without_groups(self.n_features_in_ - beside_x)

    def summary(self, coverage: float = 0.95) -> pl.DataFrame:
        """A table of the coefficients, and then of any spreads between groups: term, estimate,
        std_error, lower, upper, df and p_value. On a log scale, ratio, ratio_lower and ratio_upper
        give each coefficient as a factor on y. `anova` tests each term as a whole.
        """
        return self._terms(coverage)

    def _fitted(self, study: Study, random: list[RandomTerm]) -> tuple[Study, LinearFit]:
        """With the form of the excess that suits any counts, and with `likelihood_`."""
        fitted = fit_mixed(study, random) if random else fit_fixed(study, False)
        assumed = study.assumed
        if fitted.inferred is None and not assumed.logged:
            self.likelihood_ = "normal"
            return study, fitted
        rows, cavity, mean = judging_rows(study, fitted)
        known = study.target.rate and study.target.rate.usual_size
        if fitted.scatter and not known and (rate := assumed.averaging(rows, cavity)):
            return self._fitted(replace(study, target=replace(study.target, rate=rate)), random)
        self.likelihood_ = assumed.judged(rows, cavity, mean, fitted.scatter)
        return study, fitted

    def _announce(self, study: Study, fitted: LinearFit) -> None:
        if self.likelihood == "auto" and study.plain and not study.target.links:
            point_to_counts(fitted.held_out_known or fitted.held_out)
        found, model = self._parameters(), fitted.model
        if endless := list(compress(found.names, found.estimates.endless)):
            caution(
                f"The rows set no limit to {quoted(endless, 4)}: a level has no events or nothing "
                "else, or the inputs separate the outcomes completely. The interval is open on "
                "that side, and the estimate comes only from a weak prior."
            )
        if linear_part(model).posterior.classical:
            self._announce_wald(model)

    def _announce_wald(self, model: LinearModel | MixedModel) -> None:
        advice = " With exposure or trials, likelihood='auto' allows for that." * bool(
            self._predictor.target.rate
        )
        if isinstance(model, MixedModel) and model.least_df < _FEW:
            problem = "the groups' spread as known. With so few groups, those between them"
        elif isinstance(model, LinearModel) and model.df < 2 * _FEW:
            problem = "the scatter as known. With so few rows that show it, they"
        else:
            return
        log.warning("The classical intervals take %s are too narrow.%s", problem, advice)

    def _from_columns(self, X: Any, given: dict[str, Any]) -> tuple[Any, dict[str, Any], list[str]]:
        """The table, the arguments with each name replaced by its column, and those names."""
        if is_dask(X):
            names = list(map(str, getattr(X, "columns", ())))
        else:
            X = as_table(X)
            names = X.names
        if given["y"] is None:
            given = given | {"y": self._target_among(names)}
        if given["y"] is None:
            raise ValueError("Name the target before the formula's ~, or give it as y.")
        named = {
            role: find_column(own, names) for role, own in given.items() if isinstance(own, str)
        }
        columns = {
            role: X[name] if is_dask(X) else X.series(names.index(name))
            for role, name in named.items()
        }
        given = given | columns
        if "y" in named and not is_dask(X):
            y = numbers_for(f"The target {named['y']!r}", given["y"], X.n_rows, allow_gaps=True)
            if n_gaps := np.count_nonzero(np.isnan(y)):
                log.warning("Skipped %s row(s) without a target.", f"{n_gaps:,}")
            y, given["sample_weight"] = gaps_as_weights(y, given["sample_weight"])
            given["y"] = pl.Series(named["y"], y)
        return X, given, list(named.values())

    def _check_target(self, names: list[str], target: str) -> None:
        terms = read_terms(self.formula, names, spoken_for=names)
        if fold(target) in map(fold, [*terms.inputs, *terms.groups]):
            raise ValueError(f"The target {target!r} cannot be an input too.")

    def _target_among(self, columns: list[str]) -> str | None:
        return read_response(self.formula, columns).name

    def _inputs_among(self, columns: list[str], offered: list[str]) -> list[str]:
        terms = read_terms(self.formula, columns, spoken_for=set(columns) - set(offered))
        sizes = self._inputs_named(columns)
        return [name for name in columns if name in {*terms.inputs, *terms.named, *sizes}]

    def _describe(self) -> Description:
        text = " ".join(self.formula.split())
        target = f"{vars(self).get('target_name_', 'y')} " if text.startswith("~") else ""
        headline = f"The model: {target}{text}"
        found = self._description(headline, "A factor's levels are compared with its first.")
        return replace(
            found,
            n_left_out=self._n_skipped,
            lifetimes=vars(self).get("likelihood_") in ("weibull", "lognormal"),
        )

    def _domain(self) -> Domain:
        basis, encoding = linear_part(self._model).design.formula, self._predictor.encoding
        assert basis is not None
        return lambda cells: basis.is_defined(encoding.encode(cells))
