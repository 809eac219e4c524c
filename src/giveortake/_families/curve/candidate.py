"""From specifications and rows to fitted curves, ranked, with all that is to be said of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import polars as pl

from giveortake._core.messages import log
from giveortake._core.types import Array
from giveortake._families.curve import checks
from giveortake._families.curve.draws import Draws, draw
from giveortake._families.curve.fitting import CurveFit, Readings, fit_curve
from giveortake._families.curve.model import MOST_DF, CurveModel
from giveortake._families.curve.profile import (
    Profile,
    Traced,
    is_tight,
    straight,
    trace,
)
from giveortake._families.curve.result import Result, SetResult
from giveortake._families.curve.solver import Problem, Tangent
from giveortake._families.curve.specification import CurveForm, Options
from giveortake._families.curve.standards import Standards
from giveortake._families.curve.starts import best_point
from giveortake._model.curve import Curve
from giveortake._model.likelihood import Latent
from giveortake._model.student import outlying
from giveortake.distributions import Distribution
from giveortake.distributions._base import concatenate

# Intervals are explored on at most about this many settings, which fix their width to 1%.
_EXPLORED_SETTINGS = 2000
# With more settings than this, they are left out in as many groups.
_FOLDS = 12
_COLUMNS = ["curve", "parameters", "aicc", "noise_std", "lack_of_fit"]


class Choices(NamedTuple):
    options: Options
    noise: str


@dataclass(frozen=True)
class Candidate:
    """One curve, fitted to rows that are still at hand."""

    specification: CurveForm
    fit: CurveFit

    @classmethod
    def of(cls, specification: CurveForm, rows: Readings, choices: Choices) -> Candidate:
        curves = specification.curves(choices.options)
        check_inputs(specification, curves[0], rows)
        _check_spare(specification.name, len(curves[0].parameters), rows)
        search = partial(best_point, named=specification.named, start=choices.options.start)
        with np.errstate(all="ignore"):
            fits = [fit_curve(c, rows, search, choices.noise) for c in curves]
        candidates = [cls(specification, fit) for fit in fits]
        if len(candidates) == 1:
            return candidates[0]
        return min(candidates, key=lambda one: (not one._upright, -one._log_likelihood))

    @cached_property
    def model(self) -> CurveModel:
        fit = self.fit
        model = _model(fit, None if fit.problem.curve.linear.all() else partial(self._draws))
        if self._stretch is None or fit.other_form is None:
            return model
        draws = vars(model)["draws"]
        return replace(model, root=model.root @ self._stretch, noise=fit.other_form, draws=draws)

    def result(self) -> Result:
        fit, specification = self.fit, self.specification
        curve = fit.problem.curve
        with np.errstate(all="ignore"):
            values, errors = specification.in_natural_units(curve, fit.point, fit.tangent.errors)
            misfit_chance = checks.lack_of_fit(fit)
            intervals = None if self._is_tight else self._profile().interval(0.95)
            doubts = checks.doubts(fit, intervals, misfit_chance, specification.named)
            if np.isinf(tail := fit.rows.likelihood.tail):
                setting, basis = fit.rows.settings[1], fit.tangent.basis
                leverage = (np.vecdot(basis, basis) / np.bincount(setting))[setting]
                doubts += checks.wild_reading(fit.rows, fit.signal, fit.variances, leverage)
        variance = fit.rows.weights @ fit.variances / fit.rows.weights.sum() / (1 - 2 / tail)
        return Result(
            specification.name,
            specification.inputs,
            values,
            errors,
            curve,
            fit.noise.relative > 0,
            float(np.sqrt(variance)),
            self._aicc,
            misfit_chance,
            doubts,
            partial(self._profile),
        )

    def outliers(self) -> Array:
        """Positions among the rows."""
        fit = self.fit
        return np.flatnonzero(
            outlying(fit.rows.observed, Latent.exactly(fit.signal), fit.variances)
        )

    def held_out(self, most_rows: int) -> tuple[Array, Distribution] | None:
        """Rows, each predicted by a refit without its whole setting. A setting that the others
        cannot stand in for is passed over."""
        fit, rows = self.fit, self.fit.rows
        curve, rank = fit.problem.curve, fit.tangent.basis.shape[1]
        folds = rows.settings[1] % _FOLDS
        wanted = np.zeros(len(folds), bool)
        wanted[np.linspace(0, len(folds) - 1, min(most_rows, len(folds))).astype(int)] = True
        noise = "proportional" if fit.noise.relative and rows.known is None else "constant"
        places, parts = [], []
        for fold in np.unique(folds[wanted]):
            rest, left_out = rows.take(folds != fold), np.flatnonzero(wanted & (folds == fold))
            if len(rest.x) <= len(fit.point) or len(rest.settings[0]) < len(fit.point):
                continue
            with np.errstate(all="ignore"):
                refit = fit_curve(curve, rest, lambda _: fit.point, noise)
            model = _model(refit, None)
            if (
                refit.tangent.basis.shape[1] < rank
                or np.isnan(model.fitted(rows.features[left_out])).any()
            ):
                continue
            own_noise = None
            if rows.known is not None:
                further = refit.variances[0] - rows.known[folds != fold][0]
                own_noise = rows.known[left_out] + further
            places.append(left_out)
            finite = replace(model, df=min(model.df, MOST_DF))
            parts.append(finite.tangential(rows.x[left_out], own_noise))
        if not parts:
            return None
        positions = np.concatenate(places)
        order = np.argsort(positions)
        return positions[order], concatenate(parts)[order]

    @property
    def _upright(self) -> bool:
        return self.specification.is_upright(self.fit.problem.curve, self.fit.point)

    @cached_property
    def _log_likelihood(self) -> float:
        fit, rows = self.fit, self.fit.rows
        variances = fit.variances
        if rows.known is None:  # at its most likely size, which is below the unbiased one
            variances = variances * max(1 - len(fit.point) / fit.n_counted, 1 / fit.n_counted)
        score = rows.likelihood.score(rows.observed, Latent.exactly(fit.signal), variances)
        return float(rows.weights @ score.log_likelihood)

    @property
    def _aicc(self) -> float:
        """Akaike's criterion with Hurvich and Tsai's correction for few rows."""
        noise, n_rows = self.fit.noise, self.fit.rows.weights.sum()
        size = len(self.fit.point) + 1
        if noise.constant and noise.relative and self.fit.rows.known is None:
            size += 1
        if n_rows <= size + 1:
            return np.inf
        return float(2 * size * n_rows / (n_rows - size - 1) - 2 * self._log_likelihood)

    @cached_property
    def _is_tight(self) -> bool:
        """Whether the errors are so small that no interval can be open."""
        fit, curve = self.fit, self.fit.problem.curve
        named = self.specification.named is not None
        return (
            named and fit.converged and is_tight(curve, fit.point, fit.tangent, fit.signal, fit.df)
        )

    @cached_property
    def _explored(self) -> tuple[Problem, Tangent]:
        """The problem, or for very many settings a weighted sample that favours telling ones."""
        problem, tangent = self.fit.problem, self.fit.tangent
        if len(problem.x) <= _EXPLORED_SETTINGS:
            return problem, tangent
        leverage = np.vecdot(tangent.basis, tangent.basis)
        chance = np.minimum(
            _EXPLORED_SETTINGS / 2 * (leverage / leverage.sum() + 1 / len(leverage)), 1
        )
        chosen = np.flatnonzero(np.diff(np.floor(chance.cumsum()), prepend=0))
        x = problem.x[chosen]
        fitted = problem.curve.values(self.fit.point[None], x)[0]
        sample = Problem(
            problem.curve, x, fitted, problem.precision_root[chosen] / chance[chosen] ** 0.5
        )
        return sample, Tangent.at(sample, self.fit.point)

    @cached_property
    def _traced(self) -> Traced:
        fit = self.fit
        if fit.problem.curve.linear.all():
            return Traced(straight(fit.point, fit.tangent.errors, fit.df), None)
        with np.errstate(all="ignore"):
            problem, tangent = self._explored
            return trace(problem, fit.point, tangent, fit.df, self._is_tight)

    @cached_property
    def _stretch(self) -> Array | None:
        """A root of the readings' covariance along the tangent, under the noise's average form."""
        fit = self.fit
        if fit.other_form is None:
            return None
        problem, tangent = self._explored
        signal = problem.y - tangent.residuals / problem.precision_root
        ratios = fit.other_form.variance(signal) / fit.noise.constant
        return np.linalg.cholesky(tangent.basis.T * ratios @ tangent.basis)

    def _profile(self) -> Profile:
        return self._traced.profile

    def _draws(self) -> Draws:
        landmarks = None if self._is_tight else self._traced.landmarks
        with np.errstate(all="ignore"):
            problem, tangent = self._explored
            return draw(
                problem,
                self.fit.point,
                tangent,
                self.fit.df,
                landmarks,
                self._is_tight,
                self._stretch,
            )


def _model(fit: CurveFit, draws: partial[Draws] | None) -> CurveModel:
    df = min(fit.df, fit.rows.likelihood.tail)
    root = np.ascontiguousarray(fit.tangent.root)  # as a loaded one is, so that both round alike
    return CurveModel(fit.problem.curve, fit.rows.inputs, fit.point, root, fit.noise, df, draws)


def check_inputs(specification: CurveForm, curve: Curve, rows: Readings) -> None:
    name, size = specification.name, len(curve.parameters)
    if (lowest := rows.x[:, 0].min()) < curve.least_input:
        raise ValueError(
            f"The curve {name!r} needs {specification.inputs['x']!r} at or above "
            f"{curve.least_input:g}, but it goes down to {lowest:g}. If those are logarithms, give "
            "the amounts themselves."
        )
    if len(rows.settings[0]) < size:
        raise ValueError(
            f"The curve {name!r} has {size} parameters to fit, but the rows have only "
            f"{len(rows.settings[0])} distinct input(s). Fix some parameters, or measure more."
        )


def _check_spare(name: str, size: int, rows: Readings) -> None:
    n_measured = rows.weights[~rows.observed.open].sum()
    if n_measured < size + (1 if rows.known is None else 0):
        raise ValueError(
            f"The curve {name!r} has {size} parameters to fit, and {n_measured:g} measured row(s) "
            "leave nothing to learn the noise from. Fix a parameter, give y_std, or measure more."
        )


class Rankable(Protocol):
    def result(self) -> Any: ...


Kind = TypeVar("Kind", bound=Rankable)


def rank(
    standards: Standards, rows: Readings, fit: Callable[[CurveForm, Readings], Kind]
) -> tuple[Kind, Any, list[tuple]]:
    """The best, its result, and a line for each curve, best first. A curve that cannot be fitted is
    passed over, unless none can."""
    fitted, refusals = [], []
    for specification in standards.specifications:
        own = replace(rows, inputs=standards.features(specification))
        try:
            candidate = fit(specification, own)
        except ValueError as error:
            refusals.append(error)
        else:
            fitted.append((candidate, result := candidate.result(), SetResult.of(result).first))
    if not fitted:
        raise refusals[0]
    for refusal in refusals:
        log.warning("Not ranked: %s", refusal)
    fitted.sort(key=lambda pair: (pair[2].aicc, len(pair[2].curve.parameters)))
    best, result, first = fitted[0]
    if len(fitted) > 1:
        log.info("Of %d curves, %r ranks first by AICc.", len(fitted), first.name)
    return best, result, [_line(own) for _, _, own in fitted]


def ranking_table(lines: list[tuple]) -> pl.DataFrame:
    """With Akaike's weights."""
    table = pl.DataFrame(lines, _COLUMNS, orient="row").fill_nan(None)
    aicc = table["aicc"].to_numpy()
    odds = np.exp((aicc[0] - aicc) / 2) if np.isfinite(aicc[0]) else np.full(len(aicc), np.nan)
    return table.insert_column(3, pl.Series("weight", odds / odds.sum(), nan_to_null=True))


def _line(result: Result) -> tuple:
    size = len(result.curve.parameters)
    return result.name, size, result.aicc, result.noise_std, result.misfit_chance
