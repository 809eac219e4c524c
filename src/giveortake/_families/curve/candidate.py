"""From a specification and its rows to a fitted model, with all that is to be said about it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from giveortake._core.types import Array
from giveortake._families.curve import checks
from giveortake._families.curve.curve import Curve
from giveortake._families.curve.draws import Draws, draw
from giveortake._families.curve.fitting import ROBUST_DF, Fit, Readings, fit_curve
from giveortake._families.curve.model import MOST_DF, CurveModel
from giveortake._families.curve.profile import Profile, Traced, straight, student_quantile, trace
from giveortake._families.curve.result import Result
from giveortake._families.curve.solver import Problem, Tangent
from giveortake._families.curve.specification import Options, Specification
from giveortake._families.curve.starts import best_point
from giveortake.distributions import Distribution
from giveortake.distributions._base import concatenate
from giveortake.distributions._simple import student_logpdf

# Intervals are explored on at most about this many settings, which fix their width to 1%.
_EXPLORED_SETTINGS = 2000
# With more settings than this, they are left out in as many groups.
_FOLDS = 12
# A built-in curve's 95% intervals open at about twice this share of a parameter's scale.
_TIGHT = 0.5
# Under a Student-t of 4 degrees of freedom, one reading in 160 lies so many scales out.
_OUTLYING = 5.3


class Choices(NamedTuple):
    options: Options
    noise: str
    robust: bool


@dataclass(frozen=True)
class Candidate:
    """One curve, fitted to rows that are still at hand."""

    specification: Specification
    rows: Readings
    choices: Choices
    fit: Fit

    @classmethod
    def of(cls, specification: Specification, rows: Readings, choices: Choices) -> Candidate:
        curves = specification.curves(choices.options)
        _check_rows(specification, curves[0], rows)
        search = partial(best_point, named=specification.named, start=choices.options.start)
        with np.errstate(all="ignore"):
            fits = [fit_curve(c, rows, search, choices.noise, choices.robust) for c in curves]
        candidates = [cls(specification, rows, choices, fit) for fit in fits]
        if len(candidates) == 1:
            return candidates[0]
        return min(candidates, key=lambda one: (not one._upright, -one._log_likelihood))

    def model(self, features: Array) -> CurveModel:
        draws = None if self.fit.problem.curve.linear.all() else partial(self._draws)
        return _model(self.fit, features, draws, self.choices.robust)

    def result(self) -> Result:
        fit, specification = self.fit, self.specification
        curve = fit.problem.curve
        with np.errstate(all="ignore"):
            natural = curve.natural(fit.point)
            errors = fit.tangent.errors * np.where(curve.positive, natural, 1.0)
            misfit_chance = checks.lack_of_fit(fit, self.rows)
            intervals = None if self._is_tight else self._profile().interval(0.95)
            doubts = checks.doubts(fit, intervals, misfit_chance, specification.named)
            if not self.choices.robust:
                doubts += checks.slips(fit, self.rows)
        values = dict(zip(curve.parameters, natural.tolist(), strict=True)) | curve.fixed
        stds = dict(zip(curve.parameters, errors.tolist(), strict=True))
        variance = self.rows.counts @ fit.variances / self.rows.counts.sum()
        if self.choices.robust:
            variance *= ROBUST_DF / (ROBUST_DF - 2)
        return Result(
            specification.name,
            specification.inputs,
            {name: values[name] for name in specification.parameters},
            {name: stds.get(name, 0.0) for name in specification.parameters},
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
        given = self.rows.observed.given_normal(self.fit.signal, np.sqrt(self.fit.variances))
        return np.flatnonzero(np.abs(given.mean) > _OUTLYING)

    def held_out(self, most_rows: int) -> tuple[Array, Distribution] | None:
        """Rows, each predicted by a refit without its whole setting. A setting that the others
        cannot stand in for is passed over."""
        fit, rows, robust = self.fit, self.rows, self.choices.robust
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
                refit = fit_curve(curve, rest, lambda _: fit.point, noise, robust)
            model = _model(refit, np.arange(rows.x.shape[1]), None, robust)
            if (
                refit.tangent.basis.shape[1] < rank
                or np.isnan(model.fitted(rows.x[left_out])).any()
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
        curve, named = self.fit.problem.curve, self.specification.named
        values = dict(zip(curve.parameters, self.fit.point, strict=True)) | curve.fixed
        levels = [values[name] for name in named.plateaus] if named else []
        return levels == sorted(levels)

    @cached_property
    def _log_likelihood(self) -> float:
        fit, rows = self.fit, self.rows
        variances = fit.variances
        if rows.known is None:  # at its most likely size, which is below the unbiased one
            variances = variances * max(1 - len(fit.point) / fit.n_counted, 1 / fit.n_counted)
        std = np.sqrt(variances)
        each = rows.observed.given_normal(fit.signal, std).log_likelihood
        if self.choices.robust:
            scores = (rows.observed.value - fit.signal) / std
            heavy = student_logpdf(ROBUST_DF, scores) - np.log(std)
            each = np.where(rows.observed.low == rows.observed.high, heavy, each)
        return float(rows.counts @ each)

    @property
    def _aicc(self) -> float:
        """Akaike's criterion with Hurvich and Tsai's correction for few rows."""
        noise, n_rows = self.fit.noise, self.rows.counts.sum()
        size = len(self.fit.point) + 1
        if noise.constant and noise.relative and self.rows.known is None:
            size += 1
        if n_rows <= size + 1:
            return np.inf
        return float(2 * size * n_rows / (n_rows - size - 1) - 2 * self._log_likelihood)

    @cached_property
    def _is_tight(self) -> bool:
        """Whether the errors are so small that no interval can be open."""
        fit, curve = self.fit, self.fit.problem.curve
        if self.specification.named is None or not fit.converged:
            return False
        sizes = np.maximum(np.abs(fit.point), curve.linear * np.ptp(fit.signal))
        reach = student_quantile(fit.df, 0.975) * fit.tangent.errors
        return bool(np.all(reach < _TIGHT * np.where(curve.positive, 1.0, sizes)))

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
            return Traced(straight(fit.point, fit.tangent, fit.df), None)
        with np.errstate(all="ignore"):
            problem, tangent = self._explored
            return trace(problem, fit.point, tangent, fit.df, self._is_tight)

    def _profile(self) -> Profile:
        return self._traced.profile

    def _draws(self) -> Draws:
        landmarks = None if self._is_tight else self._traced.landmarks
        with np.errstate(all="ignore"):
            problem, tangent = self._explored
            return draw(problem, self.fit.point, tangent, self.fit.df, landmarks, self._is_tight)


def _model(fit: Fit, features: Array, draws: partial[Draws] | None, robust: bool) -> CurveModel:
    df = min(fit.df, ROBUST_DF) if robust else fit.df
    root = np.ascontiguousarray(fit.tangent.root)  # as a loaded one is, so that both round alike
    return CurveModel(fit.problem.curve, features, fit.point, root, fit.noise, df, draws)


def _check_rows(specification: Specification, curve: Curve, rows: Readings) -> None:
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
    n_measured = rows.counts[~rows.observed.open].sum()
    if n_measured < size + (1 if rows.known is None else 0):
        raise ValueError(
            f"The curve {name!r} has {size} parameters to fit, and {n_measured:g} measured row(s) "
            "leave nothing to learn the noise from. Fix a parameter, give y_std, or measure more."
        )
