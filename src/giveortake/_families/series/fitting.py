"""From rows to a `SeriesModel`."""

from __future__ import annotations

import time
from typing import NamedTuple

import numpy as np
from scipy import special

from giveortake._core.types import Array
from giveortake._families.series.cells import Cells
from giveortake._families.series.evidence import Evidence
from giveortake._families.series.filtering import average, run_filter
from giveortake._families.series.model import History, SeriesModel
from giveortake._families.series.panel import Panel
from giveortake._families.series.parts import NOISE, SHOCK
from giveortake._families.series.terms import DRIFT
from giveortake._families.series.timeline import Timeline
from giveortake._families.series.updating import JUMP

_SETTINGS = 16
# Averaging over settings matters less as cells grow in number, and this is what it may filter.
_FILTERED_CELLS = 8000
_FEWEST_SETTINGS = 4
# How many errors of its own outweigh the filtered that a series is as predictable as the others.
_PRIOR_ERRORS = 30
MOST_TOGETHER = 0.98
LAST_TIMES = 3
"""A value among so many last ones has too few after it to tell a slip from a new level."""
_LEAST_BEFORE = 8


class SeriesFit(NamedTuple):
    model: SeriesModel
    best: Array
    """The likeliest setting, as a point of the evidence."""
    jumped: Array
    """The rows of each series from a jump among its last few on."""


def fit_series(
    panel: Panel,
    labels: Array,
    timeline: Timeline,
    rng: np.random.Generator,
    *,
    start: Array | None = None,
    averaged: bool = True,
    deadline: float = np.inf,
) -> SeriesFit:
    """Unless `averaged`, the likeliest setting stands for all. Its search begins at `start`."""
    cells, evidence = panel.cells, Evidence.of(panel, rng)
    best = evidence.best(deadline, start)
    points, shares = best[None], np.ones(1)
    count = min(_FILTERED_CELLS // len(cells), _SETTINGS)
    if averaged and count >= _FEWEST_SETTINGS and time.perf_counter() < deadline:
        points, shares = evidence.posterior(best, count, rng)
    settings = np.array([evidence.setting(point) for point in points])
    filtered = average([run_filter(panel, setting) for setting in settings], shares)
    setting = shares @ settings

    lasting, sizes = panel.dial.n_lasting, np.diff(cells.edges)
    inputs = panel.table[:, panel.dial.n_common : -1]
    history = History(
        labels=labels,
        jumps=panel.jumps,
        widths=_widths(cells, filtered.surprises, whole=evidence.n_cells == len(cells)),
        states=filtered.states,
        leanings=filtered.leanings,
        state_covariances=filtered.state_covariances,
        usual_inputs=np.add.reduceat(inputs, cells.edges[:-1]) / sizes[:, None],
        edges=cells.edges,
        times=panel.moments.times,
        weights=cells.weights,
        residuals=panel.table @ np.append(-filtered.mean, 1.0),
    )
    season_prior = panel.parts.prior(setting)[:lasting] / np.exp(2 * np.log(panel.jumps).mean())
    season_prior[: DRIFT + 1] = 1.0
    model = SeriesModel(
        timeline,
        panel.dial,
        panel.inputs,
        panel.parts.process(setting),
        panel.centre,
        filtered.mean,
        _root(filtered.covariance),
        season_prior,
        float(setting[NOISE]),
        float(setting[SHOCK]),
        _together(cells, filtered.surprises),
        _timeliness(panel, filtered.mean, setting),
        history,
    )
    return SeriesFit(model, best, _jumped(cells, filtered.surprises)[cells.of_row])


def _jumped(cells: Cells, surprises: Array) -> Array:
    """The fit may have widened its noise for a jump, so each series' earlier surprises judge."""
    found = np.zeros(len(cells), bool)
    for own in cells.slices:
        if own.stop - own.start >= _LEAST_BEFORE + LAST_TIMES:
            before, last = np.split(surprises[own], [-LAST_TIMES])
            bound = special.stdtrit(len(before) / 2, special.ndtr(JUMP)) * np.sqrt(
                np.mean(before**2)
            )
            found[own.stop - LAST_TIMES : own.stop] = np.maximum.accumulate(np.abs(last) > bound)
    return found


def _root(covariance: Array) -> Array:
    stds = np.sqrt(np.diag(covariance))
    variances, axes = np.linalg.eigh(covariance / np.outer(stds, stds))
    return stds[:, None] * axes * np.sqrt(np.maximum(variances, 0))


def _widths(cells: Cells, surprises: Array, whole: bool) -> Array:
    """Each series' mean squared surprise. Their level is right if the evidence saw every cell."""
    squares, counts = np.bincount(cells.series, surprises**2), np.bincount(cells.series)
    overall = max(squares.sum() / counts.sum(), 1e-6)
    relative = (squares / overall + _PRIOR_ERRORS) / (counts + _PRIOR_ERRORS)
    return relative if whole else relative * overall


def _timeliness(panel: Panel, coefficients: Array, setting: Array) -> float:
    cells, first = panel.cells, panel.dial.n_common
    left = panel.table[:, first:] @ np.append(-coefficients[first:], 1.0)
    levels = np.bincount(cells.series, left) / np.bincount(cells.series)
    noise = np.mean(setting[NOISE] / cells.weights) + setting[SHOCK]
    timely = max(np.mean((left - levels[cells.series]) ** 2) - noise, 0.0)
    return float(timely / (timely + setting[NOISE] + setting[SHOCK]))


def _together(cells: Cells, surprises: Array) -> float:
    """The mean correlation of the surprises of two series at one time."""
    moments = np.unique(cells.times, return_inverse=True)[1]
    counts = np.bincount(moments)
    pairs = counts @ (counts - 1)
    if not pairs or not surprises.any():
        return 0.0
    products = np.sum(np.bincount(moments, surprises) ** 2) - surprises @ surprises
    return float(np.clip(products / pairs / np.mean(surprises**2), 0, MOST_TOGETHER))
