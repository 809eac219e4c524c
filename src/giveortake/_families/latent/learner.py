"""From a task to an exact family's model, and to its predictions of held-out clusters."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from giveortake._core.messages import log
from giveortake._core.threads import map_parallel
from giveortake._core.types import Array
from giveortake._data.rows import HELD_OUT_ROWS
from giveortake._data.sampling import even_sample
from giveortake._families.family import BaseLearner, Task
from giveortake._families.latent.cases import Cases
from giveortake._families.latent.export import lean_model, whole_model
from giveortake._families.latent.fitting import ProcessFit
from giveortake._families.latent.model import Parts, Spread
from giveortake.distributions._mixture import as_mixture

PRIOR_STD = 0.25
"""An exact model's spread is right if the model is, so calibration moves it with reluctance."""
# At full effort, the exact models would want this many seconds of a time limit.
_FULL_SECONDS = 40
# From here a Student-t's 1% quantile is within 1.2% of a normal's of the same variance.
_NORMAL_DF = 50
# With fewer clusters, a fold leaves too little to learn from.
_LEAST_CLUSTERS = 5
# In variance: what a fifth more rows can explain, even when they are few.
_SURER = 2.0


class Learnt(NamedTuple):
    """A fit, and how far its choices have adapted it to its rows."""

    fit: ProcessFit
    spread: Spread
    self_judging: bool
    """Whether they went so far that only choosing again without a cluster can judge that
    cluster."""


Learn = Callable[[Cases], Learnt]


def effort(task: Task) -> float:
    """How much of their usual size the exact models get. Their time is about its cube."""
    usual = 0.75 if len(task.data.y) <= 3000 else 0.6  # with more rows the networks lead
    affordable = np.cbrt(max(task.seconds_left, 0) / _FULL_SECONDS)
    return float(np.clip(affordable, 0.1, usual if task.final else 0.5))


def spread_of(
    fit: ProcessFit, settings: float = 0.0, spent: float = 0.0, grain: float = 0.0
) -> Spread:
    """For a fit that tuned so many `settings`, and `spent` further degrees of freedom."""
    n_rows, n_clusters = fit.cases.counts.sum(), fit.cases.n_clusters
    settings = min(settings, n_clusters / 4)
    spare = (n_rows - 1 - settings - spent) / fit.noise.n_settings
    return Spread(
        df=float(max(spare, min(n_rows, 3))),
        inflation=(n_clusters + settings) / (n_clusters - settings),
        noise_inflation=float((n_rows + settings) / (n_rows - settings)),
        grain=grain,
    )


def base_learner(task: Task, name: str, size: int, learn: Learn) -> BaseLearner:
    """Fit at most `size` rows."""
    data = task.data
    fitted = even_sample(len(data.y), size)
    if task.final and len(fitted) < data.n_rows:
        log.info("The %s model is fitted to a sample of %s rows.", name, f"{len(fitted):,}")
    held = data.held[even_sample(len(data.held), 2 * HELD_OUT_ROWS)]
    rows = np.union1d(fitted, held)
    cases = Cases.of(task, rows, data.weights[rows] * np.isin(rows, fitted))
    learnt = learn(cases)
    parts = held_out(task, rows, learnt, learn)
    spread = _no_surer(learnt, parts, task.target.scale)
    if spread.df > _NORMAL_DF:  # one component in place of six
        parts = parts._replace(df=np.full(len(rows), np.inf))
        spread = replace(spread, df=np.inf)
    export = lean_model if task.final else whole_model
    model = export(learnt.fit, spread).rescaled(task.target.centre, task.target.scale)
    return BaseLearner(
        model,
        held,
        as_mixture(parts.dist(cases.likelihood)[np.searchsorted(rows, held)]),
        PRIOR_STD,
    )


def held_out(task: Task, rows: Array, learnt: Learnt, learn: Learn) -> Parts:
    """The latent values of these rows of the task, each from the clusters other than its own."""
    cases, folds = learnt.fit.cases, task.data.folds[rows]
    table = np.array(_left_out(learnt))

    def refitted(fold: int) -> Parts:
        again = learn(cases.take(np.flatnonzero(folds != fold)))
        return whole_model(again.fit, again.spread).parts(cases.features[folds == fold])

    if task.final and learnt.self_judging and cases.n_clusters >= _LEAST_CLUSTERS:
        some = [fold for fold in np.unique(folds[folds >= 0]) if cases.weights[folds != fold].any()]
        for fold, parts in zip(some, map_parallel(refitted, some), strict=True):
            table[:, folds == fold] = parts
    df, mean, noise, ignorance = table
    centre, scale = task.target.centre, task.target.scale
    return Parts(df, centre + scale * mean, scale**2 * noise, scale**2 * ignorance)


def _no_surer(learnt: Learnt, judged: Parts, scale: float) -> Spread:
    """A choice that all the rows make, and no fold does, may be luck, and nothing has judged it.
    Its model may be only a little surer than those that were judged."""
    if not learnt.self_judging:
        return learnt.spread
    own = _left_out(learnt)
    ratios = (judged.noise + judged.ignorance) / (scale**2 * (own.noise + own.ignorance) + 1e-300)
    return learnt.spread.widened(max(float(np.median(ratios)) / _SURER, 1.0))


def _left_out(learnt: Learnt) -> Parts:
    """In closed form. The settings did see each row, so its error grows as the error bars do."""
    fit, spread = learnt.fit, learnt.spread
    mean, variance = fit.by_cluster
    scatter = fit.noise.form(mean, fit.inputs) * fit.noise.without_cluster(fit.cases.clusters)
    noise, own = fit.cases.noise(scatter), fit.cases.latent_noise(scatter)
    parts = spread.parts(mean, own, variance)
    std = np.sqrt(noise + variance)
    growth = np.sqrt(parts.noise + parts.ignorance + noise - own) - std
    values, variances = fit.cases.likelihood.sites(fit.cases.observed, fit.by_cluster, noise)
    return parts._replace(mean=mean - growth * (values - mean) * std / (variances + variance))
