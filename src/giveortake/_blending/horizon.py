"""The default model's way from a task to a blend, where later rows follow from earlier ones.

Every family is fitted up to each of a few origins, and predicts from there to the next origin.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from giveortake._blending.contest import Contest
from giveortake._blending.families import FAMILIES
from giveortake._blending.leaning import leaning_blend
from giveortake._blending.result import Result, describe, settle
from giveortake._blending.scale import held_out_loss
from giveortake._blending.widening import ByHorizon, Widening
from giveortake._core.messages import progress
from giveortake._core.types import Array, Splits
from giveortake._data.folds import as_splits, forward_splits, ranks
from giveortake._data.sampling import even_sample
from giveortake._families.family import Entry, Family, Task
from giveortake._families.latent.linear import Linear
from giveortake._families.neural.family import Networks
from giveortake._families.series.corrected import Corrected
from giveortake._families.series.cycles import WEEK, YEAR
from giveortake._families.series.family import DOUBT, Series
from giveortake._families.series.model import SeriesModel
from giveortake._families.series.timeline import Timeline
from giveortake._families.trees.family import Trees
from giveortake._metrics import evaluate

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


def fit_forecast(
    task: Task, splits: Splits, timeline: Timeline
) -> tuple[Result, list[dict[str, Any]]]:
    """The blend, and its held-out error and coverage by horizon."""
    contest = Contest.run(task, _families(task, timeline), splits)
    times = _times(task)
    ends = np.array([times[train].max() for train, _ in splits])
    origins = ends[np.searchsorted(ends, times[contest.rows]) - 1]
    horizons = times[contest.rows] - origins
    entries = dict(contest.entries)
    series = entries[Series.name].model if Series.name in entries else None
    if series is not None:
        entries[Series.name] = entries[Series.name]._replace(doubt=DOUBT)
    if len(timeline.clock):
        for name, entry in entries.items():
            entries[name] = _widened(task, entry, timeline, horizons, origins)
    contest = replace(contest, entries=entries)
    if isinstance(series, SeriesModel):
        progress("Weighing the models")
        by_origin = as_splits(ranks(origins))
        blend, latent = leaning_blend(contest.trial(), by_origin, series.timeliness)
        result = describe(contest, blend, latent, by_origin)
    else:
        result = settle(contest)
    return result, _by_horizon(result, task.take(contest.rows), horizons, timeline)


def forecast_probe(task: Task, timeline: Timeline) -> float:
    """A loss by which to choose the scale of the target.

    The evidence judges every row by those before it. Forecasts from a few origins are a far
    noisier guide, and serve where the values cannot be taken as exact.
    """
    series = ranks(timeline.labels(task.data.features))
    rows = np.flatnonzero(np.isin(series, even_sample(series.max() + 1, _PROBE_SERIES)))
    if len(rows) > _PROBE_ROWS:
        rows = rows[even_sample(len(rows), _PROBE_ROWS)]
    probe = task.take(rows)
    y, step = probe.data.y, probe.target.step or 0.0
    if task.data.y.min() > _FINE_STEPS * step:
        slopes = 1 / y if probe.target.logged else np.ones(len(y))
        if (loss := Series(timeline).loss(probe, slopes)) is not None:
            return loss * len(y)
    splits = [(train, test) for train, test in forward_splits(_times(probe)) if len(train) > 1]
    return held_out_loss(Contest.run(probe, [Series(timeline), Linear()], splits or None))


def _families(task: Task, timeline: Timeline) -> list[Family]:
    """The series model comes first, as the one that the blend leans on."""
    series = Series(timeline)
    if series.inputs(task).any():
        return [series, Corrected(series, Trees()), *FAMILIES]
    # With nothing but the time to learn from, networks take most of the fit and add nothing.
    return [series, *(family for family in FAMILIES if not isinstance(family, Networks))]


def _times(task: Task) -> Array:
    assert task.data.times is not None
    return task.data.times


def _widened(
    task: Task, entry: Entry, timeline: Timeline, horizons: Array, origins: Array
) -> Entry:
    errors = (task.observed.value[entry.rows] - entry.dist.mean()) / entry.dist.std()
    widening = Widening.fit(errors, horizons, origins, task.data.weights[entry.rows])
    if not widening.power:
        return entry
    model = ByHorizon(entry.model, timeline, float(_times(task).max()), widening)
    return entry._replace(model=model, dist=widening.apply(entry.dist, horizons))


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
