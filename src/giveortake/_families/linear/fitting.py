"""From the rows to a linear model without random effects, by the way that its options need."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from giveortake._core.types import Array
from giveortake._data.encoding import Encoding
from giveortake._data.rows import HELD_OUT_ROWS, HeldOut, Rows, Sample, draw_sample
from giveortake._data.sampling import even_sample
from giveortake._data.training import MEMORY_ROWS, units_of
from giveortake._families.linear.design import Design
from giveortake._families.linear.laplace import Climb, Peak
from giveortake._families.linear.likelihood import TAILS
from giveortake._families.linear.model import LinearModel, Prior, fit_known_errors
from giveortake._families.linear.outliers import find_outliers
from giveortake._families.linear.passes import encoded, over_sample
from giveortake._families.linear.study import Study
from giveortake._posterior.posterior import Posterior, solve
from giveortake._posterior.summary import Summary
from giveortake._posterior.wide import doubting_ties, wide_posterior
from giveortake._targets.target import Target
from giveortake.distributions import Normal, StudentT

LeaveOut = Callable[[Sample, Array | None], Normal | StudentT]
"""From rows with features, and their units, to what the other units predict of them."""

# A robust fit starts from a target that is cut off this many times its middle 80% away.
_START_REACH = 2.0
# Of a step: with less noise, the rows fall into the same cells.
_LEAST_NOISE_IN_STEPS = 0.05
# With more units for each row than this, what the sample lacks of a unit hardly matters.
_DISTINCT_SHARE = 0.9


class Fitted(NamedTuple):
    model: Any
    scatter: float
    """The noise variance that known errors do not account for."""
    sample: Sample
    held_out: HeldOut
    outliers: Array
    held_out_known: HeldOut | None = None


def normal_posterior(
    prior: Prior, summary: Summary, design: Design, encoding: Encoding
) -> Posterior:
    """Of ordinary values with equal noise."""
    columns = design.columns(encoding.features)
    spectrum = prior.spectrum(summary, columns, stretch=np.ones(len(summary.mean)))
    learnt = prior.prior_precision is None and prior.noise_precision is None
    if learnt and spectrum.count >= 1 and not spectrum.has_spare_rows():
        return wide_posterior(spectrum, partial(prior.spectrum, summary, columns))
    posterior = solve(spectrum, prior.prior_precision, prior.noise_precision)
    if prior.prior_precision is None and prior.standardize and design.straight:
        return doubting_ties(posterior, spectrum)
    return posterior


def fit_fixed(study: Study, plug_in: bool, groups: Array | None = None) -> Fitted:
    """`groups`, one for each row in memory, are held out whole in place of replicates."""
    likelihood, encoding = study.likelihood, study.encoding
    if likelihood.normal:
        model, scatter, leave_out = _fit_normal(study, plug_in)
    else:
        model, scatter, leave_out = _fit_by_likelihood(study, plug_in)
    rows, units = _units(study, groups)
    dist = leave_out(encoded(rows, encoding), units)
    shown = even_sample(rows.positions, max(HELD_OUT_ROWS, len(study.sample.y)))
    rows, dist = rows.take(shown), dist[shown]
    held_out = HeldOut(rows.positions, rows.y, likelihood.target.finish(dist))
    whole, alone = study.whole, len(np.unique(units)) == len(units)

    def predict(some: Sample) -> tuple[Array, Array]:
        if whole:
            each = dist if alone else leave_out(some, None)
            return each.loc, each.scale
        mean = model.posterior.location(model.design.matrix(some.cells))
        return mean, np.sqrt(scatter + likelihood.known(some))

    spare = min(model.posterior.df, study.summary.count - 1)
    sample = encoded(study.sample, encoding)
    outliers = find_outliers(predict, likelihood, sample, spare, None if whole else study.passes)
    return Fitted(model, scatter, rows, held_out, outliers)


def _units(study: Study, groups: Array | None) -> tuple[Sample, Array]:
    """Rows to judge the model by, with their units: every row, if units reach past the sample."""
    data, encoding, rows = study.data, study.encoding, study.sample
    if groups is not None:
        return draw_sample(data, encoding, 1.0), np.unique(groups, return_inverse=True)[1]
    units = units_of(rows.cells, encoding)
    replicated = units.max() < _DISTINCT_SHARE * len(units)
    if replicated and not study.whole and encoding.n_rows <= MEMORY_ROWS:
        rows = draw_sample(data, encoding, 1.0)
        units = units_of(rows.cells, encoding)
    return rows, units


def _fit_normal(study: Study, plug_in: bool) -> tuple[LinearModel, float, LeaveOut]:
    design, encoding, likelihood = study.design, study.encoding, study.likelihood
    if likelihood.errors is None:
        posterior = normal_posterior(study.prior, study.summary, design, encoding)
        scatter = posterior.noise_variance
    else:
        assert isinstance(study.data, Rows)
        variances = likelihood.errors.variances
        posterior, scatter = fit_known_errors(study.data, variances, encoding, design, study.prior)
    model = LinearModel(design, posterior, plug_in)

    def leave_out(rows: Sample, units: Array | None) -> Normal | StudentT:
        noise = None if likelihood.errors is None else scatter + likelihood.known(rows)
        return model.leave_out(rows.cells, rows.y, rows.weights, noise, units)

    return model, scatter, leave_out


def _fit_by_likelihood(study: Study, plug_in: bool) -> tuple[LinearModel, float, LeaveOut]:
    climb, peak = _climb_sample(study)
    if not study.whole:
        peak = climb.peak(study.passes, peak.point)
    posterior, likelihood = climb.posterior(peak), climb.likelihood
    scatter = posterior.noise_variance
    if likelihood.errors is not None:
        posterior = replace(posterior, noise_variance=scatter + likelihood.errors.variances.mean())
    if study.prior.prior_precision is None and study.prior.standardize and study.design.straight:
        posterior = doubting_ties(posterior, study.frame.spectrum)
    model = LinearModel(study.design, posterior, plug_in, likelihood.tail)
    reweighted = LinearModel(study.design, climb.as_least_squares(peak))

    def leave_out(rows: Sample, units: Array | None) -> Normal | StudentT:
        """One step of Newton's method away from the peak of all rows."""
        mean = posterior.location(study.design.matrix(rows.cells))
        parts, precisions = climb.rowwise(rows, mean, peak.scatter)
        values = mean + parts.by_mean / precisions
        left = reweighted.leave_out(rows.cells, values, rows.weights, 1 / precisions, units)
        noise = scatter + likelihood.known(rows)
        return model.dist(left.loc, noise, left.epistemic_std() ** 2, posterior.df)

    return model, scatter, leave_out


def _climb_sample(study: Study) -> tuple[Climb, Peak]:
    """The peak for the sample, under the heaviest tail that the evidence asks for."""
    frame, likelihood = study.frame, study.likelihood
    rows = encoded(study.sample, study.encoding)
    passes = over_sample(rows, len(frame.shrunk))
    least = 100 * np.sqrt(frame.spectrum.least_variance)
    least = max(least, _LEAST_NOISE_IN_STEPS * (likelihood.target.step or 0.0))
    if likelihood.robust:  # ties would draw a heavy tail's scale to zero
        least = max(least, Target.fit([], rows.y, rows.weights, rows.censored).least_std)
    coordinates, scale = _start(study, rows)
    log_scale = np.log(max(scale, least))
    climb = Climb(study.design, frame, study.prior, likelihood, np.log(least), log_scale)
    peak = climb.peak(passes, np.append(coordinates, log_scale))
    for tail in TAILS[1:] if likelihood.robust else ():
        lighter = replace(climb, likelihood=replace(likelihood, tail=tail))
        other = lighter.peak(passes, peak.point)
        if lighter.log_evidence(other) <= climb.log_evidence(peak):
            break
        climb, peak = lighter, other
    return climb, peak


def _start(study: Study, rows: Sample) -> tuple[Array, float]:
    """Coordinates and a scale from least squares."""
    y = rows.y
    low, high = np.quantile(y, [0.1, 0.9], method="nearest")
    if study.likelihood.robust and low < high:
        y = np.clip(y, low - _START_REACH * (high - low), high + _START_REACH * (high - low))
    columns = study.frame.columns(study.design.matrix(rows.cells))
    sizes = np.linalg.norm(columns, axis=0)
    seen = sizes > 0
    seen[len(seen) - len(study.frame.spectrum.values) :] &= study.frame.spectrum.values > 0
    coordinates = np.zeros(len(sizes))
    y = y - study.frame.spectrum.level
    coordinates[seen] = np.linalg.lstsq(columns[:, seen] / sizes[seen], y)[0] / sizes[seen]
    spare = len(y) > 2 * np.count_nonzero(seen)
    return coordinates, float(np.std(y - columns @ coordinates if spare else y))
