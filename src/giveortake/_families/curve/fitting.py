"""Fitting a curve and its noise together, by least squares with weights that are renewed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import optimize

from giveortake._core.types import Array
from giveortake._families.curve.curve import Curve
from giveortake._families.curve.noise import Noise, Settings, choose_form, typical_of
from giveortake._families.curve.settling import improved, settle
from giveortake._families.curve.solver import Problem, Tangent
from giveortake._targets.observed import Observed

ROBUST_DF = 4.0
"""The usual choice (Lange, Little and Taylor 1989): few rows cannot tell one tail from another."""
_MOST_ROUNDS = 200
# Noise that grows has two parts, and each is known from only some of the rows. This share of the
# degrees of freedom gave intervals their coverage in simulations with 8 standards in duplicate.
_SHARE_FOR_EACH_PART = 2 / 3
# In noise standard deviations: the weights have settled when no fitted value moves further.
_STILL = 1e-4
# An interval far from the curve says next to nothing, but its working value must stay finite.
_LEAST_INFORMATION = 1e-8
# Of the largest value. An exact fit still has the noise of rounding.
_LEAST_NOISE = 1e-15

Search = Callable[[Problem], Array]


@dataclass(frozen=True)
class Readings:
    """The rows to fit. Those with the same inputs are replicates at one *setting*."""

    x: Array
    observed: Observed
    counts: Array
    known: Array | None = None
    """Known variances."""

    @cached_property
    def settings(self) -> tuple[Array, Array]:
        """The distinct inputs in order, and each row's position among them."""
        order = np.lexsort(self.x.T[::-1])
        ordered = self.x[order]
        first = np.ones(len(order), bool)
        first[1:] = (ordered[1:] != ordered[:-1]).any(1)
        setting = np.empty(len(order), int)
        setting[order] = first.cumsum() - 1
        return ordered[first], setting

    def summed(self, values: Array, weights: Array) -> Settings:
        setting = self.settings[1]
        mass = np.bincount(setting, weights)
        mean = np.bincount(setting, weights * values) / mass
        return Settings(mass, mean, np.bincount(setting, weights * (values - mean[setting]) ** 2))

    def take(self, rows: Array) -> Readings:
        known = None if self.known is None else self.known[rows]
        return Readings(self.x[rows], self.observed.take(rows), self.counts[rows], known)


class Fit(NamedTuple):
    """`problem` and `tangent` are weighted by true precisions, so their squares are χ²."""

    problem: Problem
    point: Array
    tangent: Tangent
    converged: bool
    noise: Noise
    """Of a new reading. For robust noise, the square of its scale."""
    df: float
    """With which the size of the noise is known."""
    scatter: float
    """The weighted sum of squares among replicates."""
    signal: Array
    variances: Array
    """Each row's fitted value, and its noise."""
    n_counted: float
    """The rows, of which an interval counts as part of one."""


class _Working(NamedTuple):
    """Each row as an ordinary value with a weight, such that least squares takes a Newton step."""

    values: Array
    information: Array
    """What the row counts for: its frequency, and less if it is an interval."""
    trust: Array | float = 1.0
    """Lower for a row that robust noise takes for an outlier."""


def fit_curve(curve: Curve, rows: Readings, search: Search, noise: str, robust: bool) -> Fit:
    """`noise` is "auto", "constant" or "proportional". `search` finds a start for a problem."""
    fitter = _Fitter(curve, rows, robust)
    working = _Working(rows.observed.value, rows.counts, _first_trust(rows) if robust else 1.0)
    variances = np.ones(len(rows.x)) if rows.known is None else rows.known
    problem, scatter = fitter.problem(working, variances)
    point, tangent, converged = settle(problem, search(problem), scatter)
    if not np.isfinite(tangent.residuals).all():
        where = ", ".join(f"{x:g}" for x in problem.x[np.isfinite(tangent.residuals).argmin()])
        raise ValueError(
            f"The formula {curve.text!r} is undefined at some rows, such as at {where}. Check for "
            "a logarithm or a division at zero, or give a start."
        )
    state = _State(point, working, variances, Noise(1.0), problem, scatter, tangent, converged)
    if robust or rows.known is not None or not rows.observed.exact:
        state = fitter.renewed(state)
    if robust:  # outliers may have led the first search astray
        rival = settle(state.problem, search(state.problem), state.scatter)[0]
        if np.diff(state.problem.squares(np.array([rival, state.point])))[0] > _STILL:
            state = fitter.renewed(state._replace(point=rival))
    if noise != "constant" and rows.known is None:
        form = fitter.form(state, may_be_constant=noise == "auto")
        if form.relative:
            state = fitter.renewed(state._replace(form=form), rechoose=True)
    return fitter.finish(state)


class _State(NamedTuple):
    point: Array
    working: _Working
    variances: Array
    """Each row's noise, up to a factor unless errors are known."""
    form: Noise
    problem: Problem
    scatter: float
    tangent: Tangent
    converged: bool


@dataclass(frozen=True)
class _Fitter:
    curve: Curve
    rows: Readings
    robust: bool

    def problem(self, working: _Working, variances: Array) -> tuple[Problem, float]:
        sums = self.rows.summed(working.values, working.information * working.trust / variances)
        problem = Problem(self.curve, self.rows.settings[0], sums.mean, np.sqrt(sums.mass))
        return problem, float(sums.scatter.sum())

    def signal(self, point: Array) -> Array:
        x, setting = self.rows.settings
        return self.curve.values(point[None], x)[0][setting]

    def form(self, state: _State, may_be_constant: bool) -> Noise:
        working, root = state.working, state.problem.precision_root
        sums = self.rows.summed(working.values, working.information * working.trust)
        signal = state.problem.y - state.tangent.residuals / root
        directions = state.tangent.basis / root[:, None]
        df = sums.mass.sum() - directions.shape[1]
        return choose_form(sums, signal, directions, df, may_be_constant)

    def renewed(self, state: _State, rechoose: bool = False) -> _State:
        """Take turns between the weights and the curve, until neither moves."""
        point, working, variances, form = state[:4]
        signal, rank = self.signal(point), state.tangent.basis.shape[1]
        still = False
        for turn in range(_MOST_ROUNDS):
            if rechoose and turn == 2:  # the first choice rested on a curve with other weights
                problem = self.problem(working, variances)[0]
                so_far = state._replace(
                    working=working, problem=problem, tangent=Tangent.at(problem, point)
                )
                form = self.form(so_far, may_be_constant=False)
            before = variances
            variances = self._variances(signal, working, form.at(signal), rank)
            working = self._working(signal, variances, working)
            problem, scatter = self.problem(working, variances)
            point = improved(problem, point)
            previous, signal = signal, self.signal(point)
            moved = np.abs(signal - previous) / np.sqrt(variances) + np.abs(variances / before - 1)
            still = turn >= 2 and bool(moved.max() < 10 * _STILL)
            # Where the curve hits every value, the weights would chase rounding errors.
            still = still or np.allclose(signal, self.rows.observed.value, rtol=1e-12, atol=0)
            if still:
                break
        point, tangent, converged = settle(problem, point, scatter)
        converged = converged and (still or bool(moved.max() < 0.1))
        return _State(point, working, variances, form, problem, scatter, tangent, converged)

    def finish(self, state: _State) -> Fit:
        signal, rank = self.signal(state.point), state.tangent.basis.shape[1]
        working, known = state.working, self.rows.known
        n_counted = float(working.information.sum())
        df = max(n_counted - rank, 1.0)
        factor = 1.0
        if known is None:
            form = state.form.at(signal)
            variances = self._variances(signal, working, form, rank)
            noise = form.times(float(variances[0] / form.variance(signal[0])))
            factor = float(np.mean(variances / state.variances))
            if form.relative:
                df = max(df * _SHARE_FOR_EACH_PART, 1.0)
        else:
            variances, typical = state.variances, typical_of(known, signal)
            further = float(variances[0] - known[0])
            noise = replace(typical, constant=typical.constant + further)
            # Only the further scatter is estimated (Welch and Satterthwaite).
            df = df / float(np.mean(further / variances)) ** 2 if further > 0 else np.inf
        if self.robust:  # a Student-t's Fisher information, against that of its mean weight
            factor *= (ROBUST_DF + 3) / (ROBUST_DF + 1)
        scale, tangent = np.sqrt(factor), state.tangent
        return Fit(
            state.problem._replace(precision_root=state.problem.precision_root / scale),
            state.point,
            tangent._replace(root=tangent.root * scale, residuals=tangent.residuals / scale),
            state.converged,
            noise,
            df,
            state.scatter / factor,
            signal,
            variances,
            n_counted,
        )

    def _variances(self, signal: Array, working: _Working, form: Noise, rank: int) -> Array:
        """Each row's noise, of such a size that χ² equals its degrees of freedom."""
        # The square of the share, since the working value lies further out by that share.
        weights = working.information**2 / self.rows.counts * working.trust
        squares = weights * (working.values - signal) ** 2
        df = max(working.information.sum() - rank, 1.0)
        known = self.rows.known
        if known is None:
            shape = form.variance(signal)
            least = (_LEAST_NOISE * (np.abs(self.rows.observed.value).max() or 1.0)) ** 2
            return shape * max((squares / shape).sum() / df, least / shape.max())
        if (squares / known).sum() <= df:
            return known
        most = squares.sum() / df
        share = optimize.brentq(lambda part: (squares / (known + part * most)).sum() - df, 0, 1.01)
        return known + share * most

    def _working(self, signal: Array, variances: Array, before: _Working) -> _Working:
        observed, counts = self.rows.observed, self.rows.counts
        if observed.exact and not self.robust:
            return before
        std = np.sqrt(variances / before.trust)
        given = observed.given_normal(signal, std)
        share = np.maximum(1 - given.variance, _LEAST_INFORMATION)
        trust: Array | float = 1.0
        if self.robust:
            squares = (given.mean**2 + given.variance) / before.trust
            trust = (ROBUST_DF + 1) / (ROBUST_DF + squares)
        return _Working(signal + std * given.mean / share, counts * share, trust)


def _first_trust(rows: Readings) -> Array:
    """Before there is a curve, a value far beyond most others is suspect."""
    distances = np.abs(rows.observed.value - np.median(rows.observed.value))
    usual = np.quantile(distances, 0.8) or distances.max() or 1.0
    return 1 / (1 + (distances / (2 * usual)) ** 4)
