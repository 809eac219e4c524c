"""A curve as a term of the engine, fitted together with its noise."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from giveortake._core.types import Array
from giveortake._families.curve.noise import Forms, Replicates, forms_of_settings, typical_of
from giveortake._families.curve.solver import Problem, Tangent, descend, settle
from giveortake._inference import loop
from giveortake._model.curve import Curve
from giveortake._model.likelihood import GAUSSIAN, Likelihood, Sites
from giveortake._model.noise import Growth, ScaledNoise
from giveortake._model.observations import Observations
from giveortake._model.specification import Block, Prior, Specification, Step, Term

# A typical site's change in a last sweep. Least squares take one more step afterwards.
_SETTLED, _SETTLED_IF_PLAIN, _MOST_SWEEPS = 1e-3, 0.03, 200
# Noise that grows has two parts, and each is known from only some of the rows. This share of the
# degrees of freedom gave intervals their coverage in simulations with 8 standards in duplicate.
SHARE_FOR_EACH_PART = 2 / 3
# Sites made under one form of noise bear it out, so the form is chosen so many times over.
_CHOICES, _SWEEPS_BETWEEN = 6, 3
# In χ²: a gain that no interval would show.
_NO_GAIN = 1e-4
# Of the largest value. An exact fit still has the noise of rounding, which sites must not chase.
_LEAST_NOISE, _LEAST_WITH_SITES = 1e-15, 1e-10

Search = Callable[[Problem], Array]


@dataclass(frozen=True)
class Readings(Observations):
    """The rows to fit. Those with the same inputs are replicates at one *setting*."""

    inputs: Array
    """Which features the curve reads."""
    likelihood: Likelihood = GAUSSIAN

    @cached_property
    def x(self) -> Array:
        return self.features[:, self.inputs]

    @property
    def plain(self) -> bool:
        """Whether least squares serves, whatever the size of the noise."""
        own_sites = self.likelihood.is_own_site(self.observed)
        return own_sites and self.known is None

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

    def summed(self, values: Array, weights: Array) -> Replicates:
        setting = self.settings[1]
        mass = np.bincount(setting, weights)
        mean = np.bincount(setting, weights * values) / mass
        return Replicates(mass, mean, np.bincount(setting, weights * (values - mean[setting]) ** 2))

    def problem(self, curve: Curve, sites: Sites) -> tuple[Problem, float]:
        """Least squares on the settings, and the weighted sum of squares among replicates."""
        sums = self.summed(sites.values, self.weights / sites.variances)
        problem = Problem(curve, self.settings[0], sums.mean, np.sqrt(sums.mass))
        return problem, float(sums.scatter.sum())


class Linearised(Term):
    """A curve about a point. Its weights are a step of the coordinates that are not on a limit."""

    linear = False

    def __init__(self, curve: Curve, inputs: Array, point: Array) -> None:
        self.curve, self.inputs, self.point = curve, inputs, point
        self.free = np.flatnonzero((curve.low < point) & (point < curve.high))
        self.prior = Prior.flat(len(self.free))

    def at(self, features: Array) -> Block:
        tangents = self.curve.tangents(self.point[None], features[:, self.inputs])[0]
        return Block(tangents[self.free].T, tangents[-1])

    def linearised(self, step: Step, features: Array) -> Linearised:
        problem = Problem(
            self.curve, features[:, self.inputs], step.wanted, np.sqrt(step.precisions)
        )
        moved, before = self.point.copy(), problem.squares(self.point[None])[0]
        moved[self.free] += step.weights
        if self.curve.limited or not problem.squares(moved[None])[0] <= before:
            moved = descend(problem, self.point[None], steps=10, tolerance=1e-12).points[0]
        return Linearised(self.curve, self.inputs, moved)


class CurveFit(NamedTuple):
    """`problem` and `tangent` are weighted by true precisions, so their squares are χ²."""

    rows: Readings
    problem: Problem
    point: Array
    tangent: Tangent
    converged: bool
    noise: Growth
    """Of a new reading. For robust noise, the square of its scale."""
    df: float
    """With which the size of the noise is known."""
    scatter: float
    """The weighted sum of squares among replicates."""
    signal: Array
    variances: Array
    """Each row's fitted value, and its noise."""
    sites: Sites
    other_form: Growth | None = None
    """The average of the noise's forms, where it is taken as constant but more likely grows."""

    @property
    def n_counted(self) -> float:
        """The rows, of which an interval counts as part of one."""
        rows = self.rows
        if rows.observed.exact:
            return float(rows.weights.sum())
        given = rows.observed.given_normal(self.signal, np.sqrt(self.variances))
        return float(rows.weights @ (1 - given.variance))


def fit_curve(curve: Curve, rows: Readings, search: Search, noise: str) -> CurveFit:
    """`noise` is "auto", "constant" or "proportional". `search` finds a start for a problem."""
    variances = np.ones(len(rows.x)) if rows.known is None else rows.known
    sites = rows.likelihood.start(rows.observed, variances)
    problem, scatter = rows.problem(curve, sites)
    found = _sized(rows, problem, scatter, search(problem), sites, Growth(1.0))
    if not np.isfinite(residuals := found.tangent.residuals).all():
        where = ", ".join(f"{x:g}" for x in problem.x[np.isfinite(residuals).argmin()])
        raise ValueError(
            f"The formula {curve.text!r} is undefined at some rows, such as at {where}. Check for "
            "a logarithm or a division at zero, or give a start."
        )
    if not rows.plain:
        found = _propagated(rows, found, Growth(1.0))
    if np.isfinite(rows.likelihood.tail):  # outliers may have led the first search astray
        rival = settle(found.problem, search(found.problem), found.scatter).point
        if np.diff(found.problem.squares(np.array([rival, found.point])))[0] > _NO_GAIN:
            found = _propagated(rows, found._replace(point=rival), Growth(1.0))
    if noise == "constant" or rows.known is not None:
        return found
    forms = _forms(found)
    if noise == "auto" and not forms.grows:
        # A line keeps the bands and the limits that ISO 11843 and DIN 32645 prescribe.
        return found if curve.linear.all() else found._replace(other_form=forms.averaged)
    form = forms.growing
    if not form.relative:
        return found
    for _ in range(1 if rows.plain else _CHOICES):  # each choice rests on the weights before it
        if rows.plain:
            found = _reweighted(rows, curve, found.point, found.signal, form.at(found.signal))
        else:
            found = _propagated(rows, found, form, _SWEEPS_BETWEEN)
        form = _forms(found).growing
    found = _propagated(rows, found, form)
    return found._replace(df=max(found.df * SHARE_FOR_EACH_PART, 1.0))


def _sized(
    rows: Readings, problem: Problem, scatter: float, near: Array, sites: Sites, form: Growth
) -> CurveFit:
    """Least squares, where the sites' variances are known up to the factor that makes χ² equal
    its degrees of freedom."""
    point, tangent, converged = settle(problem, near, scatter)
    signal = (problem.y - tangent.residuals / problem.precision_root)[rows.settings[1]]
    df = max(float(rows.weights.sum()) - tangent.basis.shape[1], 1.0)
    size = max(
        (scatter + tangent.residuals @ tangent.residuals) / df, _least(rows) / sites.variances.max()
    )
    size = float(size) if np.isfinite(size) else 1.0
    scale, sites = np.sqrt(size), Sites(sites.values, sites.variances * size)
    problem = problem._replace(precision_root=problem.precision_root / scale)
    tangent = tangent._replace(root=tangent.root * scale, residuals=tangent.residuals / scale)
    noise = form.times(size)
    variances = noise.variance(signal)
    return CurveFit(
        rows,
        problem,
        point,
        tangent,
        converged,
        noise,
        df,
        scatter / size,
        signal,
        variances,
        sites,
    )


def _reweighted(rows: Readings, curve: Curve, near: Array, signal: Array, form: Growth) -> CurveFit:
    sites = Sites(rows.observed.value, form.variance(signal))
    return _sized(rows, *rows.problem(curve, sites), near, sites, form)


def _propagated(
    rows: Readings, start: CurveFit, form: Growth, most_sweeps: int = _MOST_SWEEPS
) -> CurveFit:
    """By the engine, with noise of this form."""
    curve, form = start.problem.curve, form.at(start.signal)
    shape = form.variance(start.signal)
    size = float(np.exp(np.log(start.variances / shape).mean()))
    noise = replace(ScaledNoise.first(size, _least(rows) / shape.max(), rows.known), form=form)
    term = Linearised(curve, rows.inputs, start.point)
    model = Specification([term], noise, rows.likelihood)
    variances = start.sites.variances * rows.noise(noise.size * shape) / start.variances
    state = loop.State(noise.size * shape, Sites(start.sites.values, variances))
    tolerance = _SETTLED_IF_PLAIN if rows.plain else _SETTLED
    fit, settled = loop.iterate(loop.Fit.of(model, rows, state), tolerance, most_sweeps)
    found = _finished(rows, fit)
    return found._replace(converged=found.converged and settled)


def _finished(rows: Readings, fit: loop.Fit) -> CurveFit:
    term, scaled = fit.model.terms[0], fit.model.noise
    assert isinstance(term, Linearised) and isinstance(scaled, ScaledNoise)
    if rows.plain:
        return _reweighted(rows, term.curve, term.point, fit.marginal.mean, scaled.form)
    sites = fit.sites
    problem, scatter = rows.problem(term.curve, sites)
    point, tangent, converged = settle(problem, term.point, scatter)
    signal = (problem.y - tangent.residuals / problem.precision_root)[rows.settings[1]]
    noise = scaled.form.times(scaled.size)
    if rows.known is not None:
        typical = typical_of(rows.known, signal)
        noise = replace(typical, constant=typical.constant + scaled.size)
    variances, df = rows.noise(fit.scatter), fit.estimate.df
    return CurveFit(
        rows,
        problem,
        point,
        tangent,
        converged,
        noise,
        df,
        scatter,
        signal,
        variances,
        sites,
    )


def _forms(found: CurveFit) -> Forms:
    rows, root, (values, variances) = found.rows, found.problem.precision_root, found.sites
    sums = rows.summed(values, rows.weights * found.variances / variances)
    signal = found.problem.y - found.tangent.residuals / root
    directions = found.tangent.basis / root[:, None]
    df = sums.mass.sum() - directions.shape[1]
    return forms_of_settings(sums, signal, directions, df)


def _least(rows: Readings) -> float:
    share = _LEAST_NOISE if rows.plain else _LEAST_WITH_SITES
    return float(share * (np.abs(rows.observed.value).max() or 1.0)) ** 2
