"""From the rows to a linear model, with its held-out rows and its outliers."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from giveortake._core.types import Array
from giveortake._data.passes import encoded
from giveortake._data.rows import HELD_OUT_ROWS, HeldOut, Sample, draw_sample
from giveortake._data.sampling import even_sample
from giveortake._data.training import MEMORY_ROWS, clusters_of
from giveortake._families.linear.inference import Inferred
from giveortake._families.linear.model import LinearModel, linear_part, with_posterior
from giveortake._families.linear.study import Study
from giveortake._families.mixed.held_out import group_folds, have_company, new_groups
from giveortake._families.mixed.model import MixedModel
from giveortake._inference.elimination import Products
from giveortake._inference.leave_out import noise_without
from giveortake._inference.ordinary import products_of
from giveortake._model.groups import RandomTerm
from giveortake._model.likelihood import Latent, Predictive
from giveortake._model.observations import Observations
from giveortake.distributions._scores import squared_scales

LeaveOut = Callable[[Sample, Array | None], Predictive]
"""From rows with features, and their clusters, to what the other clusters predict of them."""

# With more clusters for each row than this, what the sample lacks of a cluster hardly matters.
_DISTINCT_SHARE = 0.9
Predict = Callable[[Sample], tuple[Array, Array]]
"""Each row's mean and scale, to which the row itself has contributed little or nothing."""

# The chance that a table with normal noise has a suspect.
_FALSE_ALARM = 0.002
# In scales of the bulk. Real noise has longer tails than a normal, and nearer rows do no harm.
_LEAST_DISTANCE = 5.0
# The bulk's scale is read at this quantile, so a fifth of the rows may be wild. It is about as
# certain as a standard deviation of this share of the rows.
_BULK, _EFFICIENCY = 0.8, 0.6
# In the model's own scales: a row any nearer is no surprise, however tight the others are.
_LEAST_SURPRISE = 2.5
_LEAST_SPARE_ROWS = 4
# Rows outside the sample are looked at once the noise variance exceeds the sample's this much.
_TELLING_EXCESS = 1.1
# Of y's size: a smaller miss is rounding.
_ROUNDING = 1e-9
# Of the noise. More ignorance than this is only what rounding leaves of an infinite one.
_UNDETERMINED = 1e6


class LinearFit(NamedTuple):
    model: LinearModel | MixedModel
    unshrunk: LinearModel | MixedModel | None
    """The model whose terms are reported, if that is another."""
    scatter: float
    sample: Sample
    held_out: HeldOut | None
    outliers: Array
    held_out_known: HeldOut | None = None
    inferred: Inferred | None = None


def fit_fixed(study: Study, plug_in: bool, groups: Array | None = None) -> LinearFit:
    """`groups`, one for each row in memory, are held out whole in place of replicates."""
    inferred = None if study.plain and not study.smooths else Inferred.of(study, [])
    found = _closed_form(study, plug_in) if inferred is None else _inferred(inferred, plug_in)
    model, unshrunk, scatter, leave_out = found
    rows, clusters = _clusters(study, groups)
    dist = leave_out(encoded(rows, study.encoding), clusters)
    shown = even_sample(rows.positions, max(HELD_OUT_ROWS, len(study.sample.y)))
    rows, dist = rows.take(shown), dist[shown]
    held_out = _held_out(study, encoded(rows, study.encoding), dist, np.ones(len(rows.y), bool))

    def predict(some: Sample) -> tuple[Array, Array]:
        if study.whole:
            each = dist if np.bincount(clusters).max() == 1 else leave_out(some, None)
            return each.mean(), np.sqrt(np.add(*squared_scales(each)))
        mean = model.posterior.location(model.design.matrix(some.cells))
        return mean, np.sqrt(study.observations(some).noise(np.full(len(mean), scatter)))

    sample = encoded(study.sample, study.encoding)
    outliers = _outliers(study, predict, sample, _spare(model, unshrunk), not study.whole)
    return LinearFit(model, unshrunk, scatter, rows, held_out, outliers, inferred=inferred)


def fit_mixed(study: Study, terms: list[RandomTerm]) -> LinearFit:
    inferred = Inferred.of(study, terms)
    model, rows = inferred.model, inferred.rows
    assert isinstance(model, MixedModel)
    unshrunk = _unshrunk(inferred)
    fit = inferred.fit(rows)

    def further_rows(some: Sample) -> Predictive:
        own = fit if some is rows else inferred.fit(some)
        left, noise = own.left_out(), own.rows.latent_noise(own.scatter)
        if study.plain:
            errors = [own.sites.values - latent.mean for latent in (own.marginal, left)]
            misfit = own.precisions * errors[0] * errors[1]
            factor = noise_without(misfit, model.part.df, some.weights)[0]
            left, noise = Latent(left.mean, left.variance * factor), noise * factor
        return model.left_out(left, noise)

    def fold_products(fold: int) -> Products:
        def of_block(some: Sample) -> Products:
            some = some.take(group_folds(fit.model.layout, some.cells) == fold)
            return products_of(fit.model, study.observations(some))

        return study.passes(of_block, operator.add)

    def predict(some: Sample) -> tuple[Array, Array]:
        dist = further_rows(some)
        return dist.mean(), np.sqrt(np.add(*squared_scales(dist)))

    partial = not (study.whole or inferred.kept)
    outliers = _outliers(study, predict, rows, _spare(model, unshrunk), partial)
    shown = np.isin(rows.positions, study.sample.positions)
    strangers = model.left_out(*new_groups(fit, fold_products if partial else None))
    new = _held_out(study, rows, strangers, shown)
    known = shown & have_company(study.encoding, rows.cells, rows.weights)
    further = _held_out(study, rows, further_rows(rows), known) if known.any() else None
    scatter = inferred.result.estimate.scatter
    return LinearFit(model, unshrunk, scatter, study.sample, new, outliers, further, inferred)


def judging_rows(study: Study, fitted: LinearFit) -> tuple[Observations, Latent, Array]:
    """Some training rows, what the others say of their latent values, and their fitted values."""
    if fitted.inferred is None:
        rows = study.observations(encoded(study.sample, study.encoding))
        mean = fitted.model.predict(rows.features).mean()
        return rows, Latent(mean, 0 * mean), mean
    fit = fitted.inferred.fit(fitted.inferred.rows)
    some = even_sample(len(fit.scatter), HELD_OUT_ROWS)
    mean, variance = fit.residuals.cavity
    return fit.rows.take(some), Latent(mean[some], variance[some]), fit.marginal.mean[some]


def _held_out(study: Study, rows: Sample, dist: Predictive, chosen: Array) -> HeldOut | None:
    """Without rows that the others say nothing of, such as the only row of a formula's level."""
    if study.design.formula is not None:
        noise, ignorance = squared_scales(dist)
        chosen = chosen & (ignorance < _UNDETERMINED * (noise + bool(study.target.rate)))
    if not chosen.any():
        return None
    rows, target = rows.take(chosen), study.target
    return HeldOut(
        rows.positions, rows.y, target.finish(dist[chosen], target.sizes_among(rows.cells))
    )


def _closed_form(
    study: Study, plug_in: bool
) -> tuple[LinearModel, LinearModel | None, float, LeaveOut]:
    posterior, flat = study.prior.posteriors(study.summary, study.design, study.encoding.features)
    model = LinearModel(study.design, posterior, plug_in)

    def leave_out(rows: Sample, clusters: Array | None) -> Predictive:
        return model.leave_out(rows.cells, study.target.latent(rows.y), rows.weights, clusters)

    unshrunk = None if flat is None else LinearModel(study.design, flat)
    return model, unshrunk, posterior.noise_variance, leave_out


def _inferred(
    inferred: Inferred, plug_in: bool
) -> tuple[LinearModel, LinearModel | None, float, LeaveOut]:
    study, exact, unshrunk = inferred.study, inferred.model, _unshrunk(inferred)
    assert isinstance(exact, LinearModel) and not isinstance(unshrunk, MixedModel)
    posterior = study.prior.split_open(exact.posterior, study.spectrum, study.design)
    if study.design.formula is None:
        posterior = posterior.with_finite_variance()
    if posterior is not exact.posterior:
        unshrunk = unshrunk or exact
    model = replace(exact, posterior=posterior, plug_in=plug_in)
    scatter = inferred.result.estimate.scatter

    def leave_out(rows: Sample, clusters: Array | None) -> Predictive:
        fit = inferred.fit(rows)
        noise = fit.rows.latent_noise(np.full(len(rows.y), scatter))
        return model.dist(fit.left_out(clusters), noise, posterior.df)

    return model, unshrunk, scatter, leave_out


def _unshrunk(inferred: Inferred) -> LinearModel | MixedModel | None:
    """None where the prior is the user's. Where rows are too few for a flat prior, each term is
    freed of the learnt one in turn."""
    study, model = inferred.study, inferred.model
    if study.prior.prior_precision is not None:
        return None
    if study.spectrum.has_spare_rows() or study.errors or study.prior.noise_precision:
        model = inferred.unshrunk().model
    else:
        stds = study.spectrum.reach / np.sqrt(
            linear_part(model).posterior.prior_precision or np.inf
        )
        model = with_posterior(model, prior_stds=stds)
    return model


def _spare(model: LinearModel | MixedModel, unshrunk: LinearModel | MixedModel | None) -> float:
    """The rows, less the degrees of freedom that the fit took."""
    return min(linear_part(own).df for own in (model, unshrunk or model))


def _clusters(study: Study, groups: Array | None) -> tuple[Sample, Array]:
    """Rows to judge the model by, with their clusters: every row, if those pass the sample."""
    data, encoding, rows = study.data, study.encoding, study.sample
    if study.design.formula is not None:  # its terms may need every setting that there is
        return rows, np.arange(len(rows.y))
    if groups is not None:
        return draw_sample(data, encoding, 1.0), np.unique(groups, return_inverse=True)[1]
    clusters = clusters_of(rows.cells, encoding)
    replicated = clusters.max() < _DISTINCT_SHARE * len(clusters)
    if replicated and not study.whole and encoding.n_rows <= MEMORY_ROWS:
        rows = draw_sample(data, encoding, 1.0)
        clusters = clusters_of(rows.cells, encoding)
    return rows, clusters


def _outliers(study: Study, predict: Predict, sample: Sample, spare: float, partial: bool) -> Array:
    """Their positions. `spare` is the number of rows less the degrees of freedom that the fit
    took. A `partial` sample is not all the rows."""
    closed = ~study.observations(sample).observed.open
    spare = min(spare, study.summary.count - 1)
    if spare < _LEAST_SPARE_ROWS or not (closed.any() and study.assumed.normal):
        return np.arange(0)

    def distances(rows: Sample) -> Array:
        mean, scale = predict(rows)
        _, low, high, _ = study.observations(rows).observed
        miss = np.abs(np.clip(mean, low, high) - mean)
        return np.where(miss > _ROUNDING * np.abs(mean), miss / scale, 0.0)

    found = distances(sample)
    bulk = np.quantile(found[closed], _BULK, method="lower") / special.ndtri((1 + _BULK) / 2)
    if not study.exact:  # a miss within an interval shows as none
        bulk = max(bulk, 1.0)
    rare = -special.stdtrit(_EFFICIENCY * spare, _FALSE_ALARM / 2 / spare)
    limit = max(bulk * max(rare, _LEAST_DISTANCE), _LEAST_SURPRISE)
    suspects = sample.positions[found > limit]
    hidden = _TELLING_EXCESS * np.mean(found**2) < 1
    if not partial or not (study.robust or hidden or len(suspects)):
        return np.sort(suspects)
    return np.sort(study.passes(lambda rows: rows.positions[distances(rows) > limit], np.append))
