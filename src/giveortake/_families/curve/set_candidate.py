"""From curves that were fitted together to their model, and to all that is to be said of them."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy import special

from giveortake._core.types import Array
from giveortake._data.folds import FOLDS
from giveortake._families.curve import checks
from giveortake._families.curve.draws import Draws, about, draw
from giveortake._families.curve.fitting import SHARE_FOR_EACH_PART
from giveortake._families.curve.joint import Joint, term_of
from giveortake._families.curve.model import MOST_DF, CurveModel
from giveortake._families.curve.noise import typical_of
from giveortake._families.curve.profile import Profile, Traced, is_tight, straight, trace
from giveortake._families.curve.result import Result, SetResult
from giveortake._families.curve.set_model import CurveSet, square_root
from giveortake._families.curve.solver import Problem, Tangent
from giveortake._families.curve.specification import CurveForm
from giveortake._families.mixed.held_out import without_folds
from giveortake._inference.estimates import Test
from giveortake._inference.loop import Fit
from giveortake._inference.posterior import Effects
from giveortake._model.curve import Anchored, Curve
from giveortake._model.likelihood import GAUSSIAN, Latent, Predictive
from giveortake._model.noise import Growth, ScaledNoise
from giveortake._model.student import outlying
from giveortake._model.weibull import Weibull

# With more settings than this, a level's curve is linear in its parameters as far as they can move.
_MOST_EXPLORED = 2000
# Of the noise. More ignorance than this is that of a row which no other can stand in for.
_UNDETERMINED = 1e3
_NOT_PARALLEL = 0.01
# In expected counts. With none seen, the 95% bound is 3; and the χ² of a 95% interval's end.
_NEXT_TO_NOTHING, _BOUND, _RISE = 0.2, 3.0, 3.84


@dataclass(frozen=True)
class _Level:
    """One level's curve, beside what the others say of the parameters that it shares."""

    problem: Problem
    point: Array
    df: float
    named: bool

    @cached_property
    def tangent(self) -> Tangent:
        return Tangent.at(self.problem, self.point)

    @cached_property
    def tight(self) -> bool:
        curve, x = self.problem.curve, self.problem.x
        signal = curve.values(self.point[None], x)[0, : len(x)]
        return self.named and is_tight(curve, self.point, self.tangent, signal, self.df)

    @cached_property
    def traced(self) -> Traced:
        if self.problem.curve.linear.all() or len(self.problem.x) > _MOST_EXPLORED:
            return Traced(straight(self.point, self.tangent.errors, self.df), None)
        with np.errstate(all="ignore"):
            return trace(self.problem, self.point, self.tangent, self.df, self.tight)

    def profile(self) -> Profile:
        return self.traced.profile

    def draws(self) -> Draws:
        if len(self.problem.x) > _MOST_EXPLORED:
            return about(self.problem.curve, self.point, self.tangent.root, self.df)
        landmarks = None if self.tight else self.traced.landmarks
        with np.errstate(all="ignore"):
            return draw(self.problem, self.point, self.tangent, self.df, landmarks, self.tight)


class HeldOutRows(NamedTuple):
    rows: Array
    dist: Predictive


@dataclass(frozen=True)
class SetCandidate:
    """Curves that were fitted together, to rows that are still at hand."""

    specification: CurveForm
    joint: Joint
    labels: list[str]
    """Of the levels, if there are any."""
    fit: Fit
    settled: bool

    @cached_property
    def model(self) -> CurveSet:
        joint, rows = self.joint, self.joint.rows
        likelihood = GAUSSIAN if joint.assumed.normal else rows.likelihood
        df, curve = min(self._df, rows.likelihood.tail, MOST_DF), joint.latent
        bends = not (isinstance(likelihood, Weibull) or curve.linear.all())
        typical = []
        for at, point in enumerate(self._points):
            root = self._roots[at]
            draws = (
                partial(about, curve, point, root, df)
                if joint.random
                else partial(self._levels[at].draws)
            )
            own = draws if bends else None
            typical.append(
                CurveModel(curve, rows.inputs, point, root, self._noise, df, own, likelihood)
            )
        return replace(self._bare, typical=typical)

    def result(self) -> SetResult:
        joint, fit = self.joint, self.fit
        with np.errstate(all="ignore"):
            levels = [self._result(at) for at in range(len(self._points))]
            parallel = self._parallelism()
            first = joint.problem(joint.mean, fit.sites, joint.levels[0])[0]
            named, size = self.specification.named, len(joint.mean.parameters)
            doubts = checks.twins(first, self._points[0, :size], named) + self._rough(first)
            doubts += self._of_rows()
        doubts += checks.celsius(named, joint.rows.x) + checks.misfit(levels[0].misfit_chance)
        if not self.settled:
            doubts.insert(0, "The fit did not settle. Fix or share a parameter, or give a start.")
        if parallel is not None and parallel.p_value < _NOT_PARALLEL:
            doubts.append(
                f"The curves are not parallel: they fit clearly better with nothing shared (p = "
                f"{parallel.p_value:.1g}). A comparison of them then depends on the dose."
            )
        separate = [
            name for name, own in zip(joint.latent.parameters, joint.separate, strict=True) if own
        ]
        by = None if joint.by is None else joint.by.name
        return SetResult(levels, by, self.labels, separate, doubts, parallel and list(parallel))

    def _rough(self, first: Problem) -> list[str]:
        """On parameters of several curves, whose intervals take the other curves as straight in
        them, and so cannot show that the rows set no limit."""
        joint, curve = self.joint, self.joint.mean
        point = self._points[0, : len(curve.parameters)]
        errors = np.linalg.norm(self._roots[0], axis=1)[: len(point)]
        reach = special.stdtrit(self._df, 0.975) * errors
        own = np.inf if self.specification.named else point - curve.low  # a formula's limit
        rough = ~curve.linear & (reach > np.where(curve.positive, 1.0, own))
        if joint.random and joint.by is None:
            rough |= Tangent.at(first, point).blind
        elif not joint.random:
            rough |= self._levels[0].tangent.blind[: len(point)]
            rough &= ~joint.separate[: len(point)] & (joint.by is not None)
        if not rough.any():
            return []
        return [
            f"The data hardly fix {', '.join(compress(curve.parameters, rough))}, so the true "
            "interval may reach much further than the one shown. Fix a parameter, or measure more."
        ]

    def _of_rows(self) -> list[str]:
        joint, fit, found = self.joint, self.fit, []
        if joint.assumed.normal and np.isinf(joint.rows.likelihood.tail):
            leverage, noise = 1 - self._integrated.residuals.kept, fit.rows.noise(fit.scatter)
            found += checks.wild_reading(joint.rows, fit.marginal.mean, noise, leverage)
        if not joint.random:
            problems, rank = [own for own, _ in self._problems], round(self._n_spent)
            found += checks.flat(problems, self._misses, rank, self._df)
        return found

    def outliers(self) -> Array:
        fit = self.fit
        fitted = Latent.exactly(fit.marginal.mean)
        return np.flatnonzero(outlying(fit.rows.observed, fitted, fit.rows.noise(fit.scatter)))

    def further_rows(self) -> HeldOutRows:
        """Each by all other rows, with the curve taken as linear in its parameters."""
        return self._predicted(self._integrated.left_out(), self._df)

    def new_subjects(self) -> HeldOutRows:
        outer = min(self._bare.random, key=lambda own: len(own.mean))
        folds = outer.grouping.locate(self.joint.rows.features) % FOLDS
        return self._predicted(without_folds(self.fit, folds, afresh=False)[0], outer.df)

    @cached_property
    def aicc(self) -> float:
        """Each effect counts as far as the rows determine it."""
        fit, n_rows = self.fit, self.joint.rows.weights.sum()
        size = (
            self._n_spent
            + self._scaled.learnt
            + bool(self._noise.relative and self._noise.constant)
        )
        score = fit.score(Latent.exactly(fit.marginal.mean))
        penalty = size * n_rows / (n_rows - size - 1) if n_rows > size + 1 else np.inf
        return float(
            2 * (penalty if self.joint.assumed.normal else size)
            - 2 * fit.rows.weights @ score.log_likelihood
        )

    @property
    def upright(self) -> bool:
        return self.specification.is_upright(self.joint.latent, np.median(self._points, axis=0))

    @cached_property
    def _integrated(self) -> Fit:
        """With the errors of the weights in its marginals."""
        return (
            replace(self.fit, model=replace(self.fit.model, method="mode"))
            if self.fit.model.method == "likelihood"
            else self.fit
        )

    @property
    def judging(self) -> tuple[Latent, Array, float]:
        """For `Assumed.judged`."""
        return self._integrated.residuals.cavity, self.fit.marginal.mean, self._scaled.size

    @cached_property
    def _n_spent(self) -> float:
        return float(self.joint.rows.weights @ (1 - self._integrated.residuals.kept))

    @cached_property
    def _points(self) -> Array:
        return self.joint.points(self.fit)

    @property
    def _scaled(self) -> ScaledNoise:
        assert isinstance(self.fit.model.noise, ScaledNoise)
        return self.fit.model.noise

    @cached_property
    def _noise(self) -> Growth:
        """Of a new reading."""
        if (known := self.joint.rows.known) is None:
            return self._scaled.form.times(self._scaled.size)
        typical = typical_of(known, self.fit.marginal.mean)
        return replace(typical, constant=typical.constant + self._scaled.size)

    @cached_property
    def _df(self) -> float:
        df = self.fit.estimate.df
        return min(
            max(df * SHARE_FOR_EACH_PART, 1.0) if self._scaled.form.relative else df, MOST_DF
        )

    @cached_property
    def _bare(self) -> CurveSet:
        """Without the typical curves."""
        term = replace(term_of(self.fit), loose=True)
        solution = self.fit.solution
        if not np.all((term.curve.low < self._points) & (self._points < term.curve.high)):
            model = replace(self.fit.model, terms=[term])
            with np.errstate(all="ignore"):
                columns = model.columns(self.fit.rows.features)
            solution = replace(self.fit, model=model, columns=columns).solution
        root = np.zeros((len(term.point), len(term.free)))
        root[term.free] = solution.root
        pairs = zip(solution.effects, self.fit.solution.effects, strict=True)
        return CurveSet([], root, [self._dressed(replace(own, mean=at.mean)) for own, at in pairs])

    def _dressed(self, effects: Effects) -> Effects:
        """The groups of a level spend one degree of freedom on that level's own parameters."""
        if effects.grouping.flat:
            return replace(effects, mean=0 * effects.mean, spread=0 * effects.spread)
        places = effects.grouping.locate(self.joint.rows.features)
        within = sum(len(np.unique(places[level])) for level in self.joint.levels) == len(
            effects.mean
        )
        return replace(
            effects, df=max(len(effects.mean) - (len(self._points) if within else 1), 1.0)
        )

    @cached_property
    def _roots(self) -> list[Array]:
        """Of each level's typical coordinates."""
        if not self.joint.random:
            return [np.ascontiguousarray(own.tangent.root) for own in self._levels]
        size = self._points.shape[1]
        whole = (
            self._bare.loadings(np.full(size, at), np.arange(size))
            for at in range(len(self._points))
        )
        return list(map(square_root, whole))

    @cached_property
    def _problems(self) -> list[tuple[Problem, float]]:
        joint = self.joint
        return [joint.problem(joint.latent, self.fit.sites, level) for level in joint.levels]

    @cached_property
    def _levels(self) -> list[_Level]:
        df = MOST_DF if self.joint.assumed.classical and not self.joint.assumed.normal else self._df
        problems, shared = [own for own, _ in self._problems], ~self.joint.separate
        if self.joint.rows.observed.counted:
            problems = list(map(_bounding, problems, self._points))
        pairs = list(zip(problems, self._points, strict=True))
        with np.errstate(all="ignore"):
            if len(problems) > 1 and shared.any():
                said = [_about_shared(problem, point, shared) for problem, point in pairs]
                others = sum(said) - np.array(said)
                pairs = [
                    (_anchored(*pair, shared, own), pair[1])
                    for pair, own in zip(pairs, others, strict=True)
                ]
        return [_Level(*pair, df, self.specification.named is not None) for pair in pairs]

    def _result(self, at: int) -> Result:
        joint, specification, curve = self.joint, self.specification, self.joint.mean
        size, doubts = len(curve.parameters), []
        point, errors = self._points[at, :size], np.linalg.norm(self._roots[at], axis=1)[:size]
        if joint.random:
            df = np.full(size + 1, self._df)
            for each in self._bare.random:
                df[each.grouping.slopes] = np.minimum(df[each.grouping.slopes], each.df)
            df[:] = df.min() if df[size] < self._df else df
            profile = partial(straight, point, errors, df[:size].repeat(2))
        else:
            level = self._levels[at]
            profile, errors = partial(level.profile), level.tangent.errors
            if not level.tight:
                ends, own = level.profile().interval(0.95), joint.separate | (joint.by is None)
                ends[~own] = point[~own, None]
                doubts = checks.unfixed(curve, level.tangent.blind & own, ends)
                # On a limit, the tangent says nothing of how far the other side reaches.
                errors = np.where(
                    own & _at_limit(curve, point, ends), np.ptp(ends, axis=1) / 2, errors
                )
        signal = curve.values(point[None], joint.rows.x[joint.levels[at]])[0]
        among = joint.separate[:size] | (joint.by is None)
        doubts += checks.unreached(
            curve, np.where(among, point, np.nan), signal, specification.named
        )
        return Result(
            specification.name,
            specification.inputs,
            *specification.in_natural_units(curve, point, errors),
            curve,
            self._noise.relative > 0,
            self._noise_std,
            self.aicc,
            self._misfit_chance,
            doubts,
            profile,
        )

    @cached_property
    def _noise_std(self) -> float:
        rows = self.joint.rows
        variance = np.average(rows.latent_noise(self.fit.scatter), weights=rows.weights)
        return float(np.sqrt(variance / (1 - 2 / rows.likelihood.tail)))

    @cached_property
    def _misses(self) -> float:
        """χ² of the settings' means."""
        pairs = zip(self._problems, self._points, strict=True)
        return float(sum(problem.squares(point[None])[0] for (problem, _), point in pairs))

    @cached_property
    def _misfit_chance(self) -> float:
        rows = self.joint.rows
        if self.joint.random or not (self.joint.assumed.normal and rows.observed.exact):
            return np.nan
        n_settings = sum(len(problem.x) for problem, _ in self._problems)
        scatter = sum(own for _, own in self._problems)
        return checks.misfit_chance(
            self._misses, n_settings - self._n_spent, scatter, len(rows.x) - n_settings
        )

    def _parallelism(self) -> Test | None:
        """The extra sum of squares that sharing costs."""
        joint = self.joint
        if joint.by is None or joint.random or joint.separate.all():
            return None
        gain, rank = joint.gain_if_separate(self.fit)
        df = rank - (~joint.separate).sum() - joint.separate.sum() * len(joint.levels)
        spare = self.joint.rows.weights.sum() - rank
        if df < 1 or (spare < 1 and self._scaled.learnt):
            return None
        if self._df >= MOST_DF or self.joint.rows.known is not None:
            return Test(float(df), np.inf, gain / df, float(special.chdtrc(df, gain)))
        left = max(self._misses + sum(own for _, own in self._problems) - gain, 1e-300)
        f = gain / df / (left / spare)
        return Test(float(df), float(spare), float(f), float(special.fdtrc(df, spare, f)))

    def _predicted(self, latent: Latent, df: float) -> HeldOutRows:
        rows, scatter = self.joint.rows, self.fit.scatter
        known = np.flatnonzero(latent.variance < _UNDETERMINED * rows.noise(scatter))
        own = Latent(latent.mean[known], latent.variance[known]), rows.latent_noise(scatter)[known]
        return HeldOutRows(known, rows.likelihood.predictive(*own, max(df, 3.0)))


def _bounding(problem: Problem, point: Array) -> Problem:
    """Where next to nothing is expected, and nothing was counted, a site lets the rate rise without
    end. Such a setting gets one with the same pull, and with the exact 95% bound."""
    fitted, expected = problem.curve.values(point[None], problem.x)[0], problem.precision_root**2
    residuals, empty = problem.y - fitted, expected < _NEXT_TO_NOTHING
    bounding = _RISE / np.log(_BOUND / np.minimum(expected, _NEXT_TO_NOTHING)) ** 2
    precisions = np.where(
        empty & (np.abs(residuals) < 1.5), np.maximum(bounding, expected), expected
    )
    return problem._replace(
        y=fitted + residuals * expected / precisions, precision_root=np.sqrt(precisions)
    )


def _at_limit(curve: Curve, point: Array, ends: Array) -> Array:
    """Which coordinates lie on a limit, or next to it beside the width of their interval."""
    gaps = np.minimum(point - curve.low, curve.high - point)
    return gaps < 0.01 * np.nan_to_num(np.ptp(ends, axis=1), posinf=0.0)


def _about_shared(problem: Problem, point: Array, shared: Array) -> Array:
    """The products of the shared coordinates' columns and the residuals, less all that the level's
    own columns explain."""
    both = problem.linearised(point[None])[0].T
    inside = (problem.curve.low < point) & (point < problem.curve.high)
    own, rest = both[:, :-1][:, ~shared & inside], both[:, np.append(shared, True)]
    own = own / (np.linalg.norm(own, axis=0) + 1e-290)
    rest = rest - own @ np.linalg.lstsq(own, rest, rcond=1e-8)[0]
    return rest.T @ rest


def _anchored(problem: Problem, point: Array, shared: Array, products: Array) -> Problem:
    """With rows that say as much of the shared coordinates as these products do."""
    lengths = np.sqrt(np.maximum(products.diagonal()[:-1], 1e-290))
    values, vectors = np.linalg.eigh(products[:-1, :-1] / np.outer(lengths, lengths))
    values, vectors = np.sqrt(values[values > 1e-12]), vectors[:, values > 1e-12]
    anchors = np.zeros((len(values), len(point)))
    anchors[:, shared] = values[:, None] * vectors.T * lengths
    residuals = (products[:-1, -1] / lengths) @ vectors / values
    parts = {own.name: getattr(problem.curve, own.name) for own in fields(Curve)}
    y, roots = (
        np.append(problem.y, anchors @ point + residuals),
        np.append(problem.precision_root, np.ones(len(values))),
    )
    return Problem(Anchored(**parts, anchors=anchors), problem.x, y, roots)
