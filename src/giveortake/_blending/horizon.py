"""The default model's way from a task to a blend, where later rows follow from earlier ones.

Every family is fitted up to each of a few origins, and predicts from there to the next origin.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from giveortake._blending.blend import Blend
from giveortake._blending.families import forecast_pilots, forecasters
from giveortake._blending.guesses import held_out_loss
from giveortake._blending.result import Result, describe, settle
from giveortake._blending.trial import Trial
from giveortake._blending.validation import CrossValidation
from giveortake._blending.widening import ByHorizon, Widening
from giveortake._core.messages import progress
from giveortake._core.types import Array, Splits
from giveortake._data.folds import as_splits, forward_splits, ranks
from giveortake._data.sampling import even_sample
from giveortake._families.family import BaseLearner, Model, Task
from giveortake._families.series.cycles import WEEK, YEAR
from giveortake._families.series.fitting import MOST_TOGETHER
from giveortake._families.series.model import SeriesModel
from giveortake._families.series.timeline import Timeline
from giveortake._families.series.updating import map_series
from giveortake._metrics import evaluate
from giveortake._targets.likelihood import likelihood
from giveortake.distributions import Mixture
from giveortake.distributions._base import concatenate

# So many rows, from so many series, tell the scales of the target apart.
_PROBE_ROWS, _PROBE_SERIES = 1000, 8
# Above so many steps, rounding is too small for the logarithm to make much of it.
_FINE_STEPS = 10
# The table's lines end where these shares of the held-out rows are nearer.
_LINE_ENDS = (0.125, 0.3, 0.6, 1.0)
# In days. Horizons are given in the longest unit that is no longer than the nearest of them.
_UNITS = {
    "years": YEAR,
    "months": YEAR / 12,
    "weeks": WEEK,
    "days": 1.0,
    "hours": 1 / 24,
    "minutes": 1 / 1440,
    "seconds": 1 / 86400,
}
_SHORTEST_MONTH = 0.9
# The free blend gets half of the say where it gains this many standard errors, and never less
# than the least: even weights that are only guessed make a forecast steadier.
_HALFWAY, _LEAST_TRUST = 1.5, 0.2
# It gets all the say where its median gain is that of halving the error, however the gains scatter.
_PLAIN_GAIN = 0.7
# Of the log density, for one row: a wild one must not decide.
_MOST_GAIN = 10.0
# In standard deviations: no one error sets a correlation.
_FARTHEST = 4.0
# A model with less is not worth its time at predict.
_LEAST_SHARE = 0.02


def fit_forecast(
    task: Task, splits: Splits, timeline: Timeline
) -> tuple[Result, list[dict[str, Any]]]:
    """The blend, and its held-out error and coverage by horizon."""
    validation = CrossValidation.run(task, forecasters(task, timeline), splits)
    times = _times(task)
    ends = np.array([times[train].max() for train, _ in splits])
    origins = ends[np.searchsorted(ends, times[validation.rows]) - 1]
    horizons = times[validation.rows] - origins
    learners = dict(validation.learners)
    if len(timeline.clock):
        for name, learner in learners.items():
            learners[name] = _widened(task, learner, timeline, horizons, origins)
    validation = replace(validation, learners=learners)
    if (timeliness := next(iter(learners.values())).timeliness) is not None:
        progress("Weighing the models")
        by_origin = as_splits(ranks(origins))
        blend, latent = _leaning_blend(validation.trial(), by_origin, timeliness)
        result = describe(validation, blend, latent, by_origin)
    else:
        result = settle(validation)
    held = task.take(validation.rows)
    if timeline.names:
        result = replace(result, model=_moving_together(result, held, timeline))
    return result, _by_horizon(result, held, horizons, timeline)


def forecast_probe(task: Task, timeline: Timeline) -> float:
    """A loss by which to choose the scale of the target.

    The evidence judges every row by those before it. Forecasts from a few origins are a far
    noisier guide, and serve where the values cannot be taken as exact.
    """
    series = ranks(timeline.labels(task.data.features))
    rows = np.flatnonzero(np.isin(series, even_sample(series.max() + 1, _PROBE_SERIES)))
    if len(rows) > _PROBE_ROWS:
        rows = rows[even_sample(len(rows), _PROBE_ROWS)]
    probe, pilots = task.take(rows), forecast_pilots(timeline)
    y, step = probe.data.y, probe.target.step or 0.0
    if task.data.y.min() > _FINE_STEPS * step:
        slopes = 1 / y if probe.target.logged else np.ones(len(y))
        if (loss := pilots[0].loss(probe, slopes)) is not None:
            return loss * len(y)
    splits = [(train, test) for train, test in forward_splits(_times(probe)) if len(train) > 1]
    return held_out_loss(CrossValidation.run(probe, pilots, splits or None))


def _times(task: Task) -> Array:
    assert task.data.times is not None
    return task.data.times


def _widened(
    task: Task, learner: BaseLearner, timeline: Timeline, horizons: Array, origins: Array
) -> BaseLearner:
    observed = task.observed.take(learner.rows)
    variance = learner.dist.var() + (observed.counted.variance if observed.counted else 0.0)
    errors = (observed.value - learner.dist.mean()) / np.sqrt(variance)
    widening = Widening.fit(errors, horizons, origins, task.data.weights[learner.rows])
    if not widening.power:
        return learner
    model = ByHorizon(learner.model, timeline, float(_times(task).max()), widening)
    return learner._replace(model=model, dist=widening.apply(learner.dist, horizons))


def _moving_together(result: Result, held: Task, timeline: Timeline) -> Model:
    """With the correlation that the held-out errors of one time have, where that is the larger.

    Errors one step ahead show less of it. Each series counts by its size, as it does in a total.
    """
    dist, data = result.held_out.dist, held.data
    stds, moments = dist.std(), ranks(_times(held))
    scores = np.clip((data.y - dist.mean()) / np.maximum(stds, 1e-300), -_FARTHEST, _FARTHEST)
    series = ranks(timeline.labels(data.features))
    cells = ranks(moments * (series.max() + 1) + series)

    def products(values: Array) -> float:
        """Over the pairs of rows of one time and different series."""
        return float(
            np.sum(np.bincount(moments, values) ** 2) - np.sum(np.bincount(cells, values) ** 2)
        )

    most = products(stds) * np.average(scores**2, weights=stds + 1e-300)
    found = min(products(scores * stds) / most, MOST_TOGETHER) if 0 < most < np.inf else 0.0

    def change(part: SeriesModel, _: Array | float) -> Model:
        return replace(part, together=max(part.together, found))

    return map_series(result.model, change, data.features)


def _by_horizon(
    result: Result, held: Task, horizons: Array, timeline: Timeline
) -> list[dict[str, Any]]:
    unit, ahead = _in_units(horizons, timeline)
    ends = np.unique(np.quantile(ahead, _LINE_ENDS, method="inverted_cdf"))
    lines = []
    for line in range(len(ends)):
        rows = np.flatnonzero(np.searchsorted(ends, ahead) == line)
        data, dist = held.data.take(rows), result.held_out.dist[rows]
        scores = evaluate(dist, data.y, sample_weight=data.weights, censored=data.censored)
        span = {"from": float(ahead[rows].min()), "to": float(ends[line]), "unit": unit}
        figures = {key: scores[key] for key in ("rmse", "mae", "coverage", "width")}
        lines.append(span | {"rows": len(rows)} | figures)
    return lines


def _in_units(horizons: Array, timeline: Timeline) -> tuple[str, Array]:
    """A unit that suits the dates, or none for plain numbers, and the horizons in it."""
    if not timeline.dated:
        nearest = horizons.min()
        return "", np.round(horizons, 2 - int(np.floor(np.log10(nearest))))
    nearest = np.quantile(horizons, 0.01, method="lower")
    unit = next((u for u, days in _UNITS.items() if nearest >= _SHORTEST_MONTH * days), "seconds")
    return unit, np.round(horizons / _UNITS[unit])


def _leaning_blend(trial: Trial, splits: Splits, timeliness: float) -> tuple[Blend, Mixture]:
    """The blend, and each row under one that was chosen without the row's origin.

    The errors from one origin move together, so that sixty held-out rows may be worth five. So it
    leans on the first model, as far as the origins leave free weights in doubt.
    `timeliness` is how much time matters, from 0 to 1. Where it does not, rows are independent.
    """
    # A lone model keeps its own shape, whatever so few origins say of it.
    whole = trial.blend(shaped := len(trial.parts) > 1)
    blends = [trial.take(train).blend(shaped, whole) for train, _ in splits]
    tests = [trial.take(test) for _, test in splits]
    gains = [_gain(blend, test) for blend, test in zip(blends, tests, strict=True)]
    trust = 1 - timeliness * (1 - _trust(gains))
    pairs = zip(blends, tests, strict=True)
    dist = concatenate([_leaned(blend, trust).apply(test.parts) for blend, test in pairs])
    return _leaned(whole, trust), dist[np.argsort(np.concatenate([test for _, test in splits]))]


def _gain(blend: Blend, test: Trial) -> float:
    """In mean log score, over the first model alone."""
    blended = _log_scores(test, blend.apply(test.parts))
    alone = _log_scores(test, _leaned(blend, 0.0).apply(test.parts))
    return float(
        np.average(np.clip(blended - alone, -_MOST_GAIN, _MOST_GAIN), weights=test.weights)
    )


def _log_scores(test: Trial, dist: Mixture) -> Array:
    chances = likelihood(test.observed, dist.means, dist.stds).value
    return np.log(np.maximum((dist.weights * chances).sum(1), np.finfo(float).tiny))


def _trust(gains: list[float]) -> float:
    if len(gains) < 2 or np.mean(gains) <= 0:
        return _LEAST_TRUST
    squared_error = np.var(gains, ddof=1) / len(gains)
    square = np.mean(gains) ** 2
    plain = min(np.median(gains) / _PLAIN_GAIN, 1.0)
    return float(max(square / (square + _HALFWAY**2 * squared_error), plain, _LEAST_TRUST))


def _leaned(blend: Blend, trust: float) -> Blend:
    shares = trust * blend.shares
    shares[0] += 1 - trust
    shares[shares < _LEAST_SHARE] = 0
    shares[0] = max(shares[0], _LEAST_SHARE)  # it alone can follow later rows
    scales = blend.scales.copy()
    scales[0] **= trust
    return replace(
        blend, shares=shares / shares.sum(), scales=scales, tail_share=trust * blend.tail_share
    )
