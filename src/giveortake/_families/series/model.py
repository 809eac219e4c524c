"""The fitted series: forecasts from each one's last state, and its past from the values nearby."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._families.family import Shared
from giveortake._families.series.evidence import factor
from giveortake._families.series.process import Moments, Process
from giveortake._families.series.terms import DRIFT, Dial, Inputs
from giveortake._families.series.timeline import Timeline
from giveortake.distributions import Mixture
from giveortake.distributions._mixture import mixture

# A past time is read from its page of cells, and from this many more on either side.
_PAGE, _MARGIN = 192, 48
# Joint draws follow the path exactly at up to this many horizons, spaced ever more widely.
_KNOTS = 64
# In steps. Less than this after the last time is that time, but for rounding.
_SAME_TIME = 1e-6
# Rows that do not say when they are may be this many spans ahead: quantiles of an exponential
# with a mean of a tenth, a little more than that of the held-out rows.
_UNTIMED_SPANS = -np.log((np.arange(24) + 0.5) / 24) / 10


@record("series.history")
@dataclass(frozen=True)
class History:
    """What is kept of each series. All but `labels` and `jumps` are in the series' own jumps."""

    labels: Array
    jumps: Array
    widths: Array
    """A factor on each one's variances, from its own errors one step ahead."""
    states: Array
    leanings: Array
    state_covariances: Array
    usual_inputs: Array
    edges: Array
    """Where each one's cells start in the arrays below."""
    times: Array
    weights: Array
    residuals: Array
    """Of the regression on the common columns."""


class _Estimate(NamedTuple):
    """Of some rows of one series, in its jumps, on top of the regression."""

    mean: Array
    variance: Array
    """Were the common coefficients known."""
    leanings: Array
    """How its error moves with theirs."""


@record("series.model")
@dataclass(frozen=True)
class SeriesModel:
    timeline: Timeline
    dial: Dial
    inputs: Inputs
    process: Process
    centre: float
    coefficients: Array
    root: Array
    """Times its transpose, the covariance of the coefficients."""
    season_prior: Array
    """The prior variance of each lasting reading's common coefficient."""
    noise: float
    shock: float
    together: float
    """The correlation between the surprises of two series at one time."""
    timeliness: float
    """The share of time in the variance that the inputs leave within a series."""
    history: History
    unforeseen: float = 0.0
    """By how many times itself a forecast's ignorance grows over one span, or less, ahead."""

    def predict(self, features: Array) -> Mixture:
        steps, untimed = self._steps(features)
        moments = np.array(self._moments(features, steps))
        if untimed.any():
            some = features[untimed]
            coming = self._latest + np.ceil(self.dial.span * _UNTIMED_SPANS)
            each = np.array([self._moments(some, np.full(len(some), at)) for at in coming])
            moments[:, untimed] = each.mean(0)
            moments[1, untimed] += each[:, 0].var(0)
        mean, noise, ignorance = moments[..., None]
        return mixture(np.ones(1), mean, noise, ignorance, np.zeros(1, dtype=int))

    def shared(self, features: Array) -> Shared:
        steps, untimed = self._steps(features)
        at, design = self._design(features, steps)
        common = np.empty(design.shape)
        paths = np.zeros((len(features), len(self.process.rates) + len(self._knots.times)))
        moment, noise = np.empty((2, len(features)))
        for series, rows, ahead in self._by_series(features, steps):
            jump, width = self.scale(series)
            found = self._estimate(series, ahead, at.take(rows), design[rows] / jump)
            common[rows] = jump * found.leanings @ self.root
            if ahead:
                paths[rows] = jump * np.sqrt(width) * self._paths(series, at.take(rows))
            moment[rows] = jump**2 * width * (found.variance + self.shock)
            noise[rows] = jump**2 * width * self.noise
        labels = self.timeline.labels(features)
        moment = np.maximum(moment - (paths**2).sum(1), 0)
        own = np.sqrt(1 - self.together)
        grouped = [(labels, own * paths)]
        steps = np.where(untimed, np.nan, steps)
        # The keys of one time in two series differ, as π is irrational.
        grouped.append((steps + labels * np.pi, own * np.sqrt(moment)[:, None]))
        if not self.together:
            return Shared(common, tuple(grouped))
        everywhere = moment + noise / self.history.weights.mean()
        grouped.append((steps, np.sqrt(self.together * everywhere)[:, None]))
        return Shared(np.hstack([common, np.sqrt(self.together) * paths]), tuple(grouped))

    def _steps(self, features: Array) -> tuple[Array, Array]:
        """Each row's time, or a typical coming one, and which rows have none of their own."""
        steps = self.dial.steps(self.timeline.times(features))
        untimed = np.isnan(steps)
        return np.where(
            untimed, self._latest + self.dial.span * _UNTIMED_SPANS.mean(), steps
        ), untimed

    def _design(self, features: Array, steps: Array) -> tuple[Moments, Array]:
        at = self.dial.at(steps)
        return at, np.hstack([self.dial.common(at), self.inputs.expand(features)])

    def _moments(self, features: Array, steps: Array) -> tuple[Array, Array, Array]:
        """Each row's mean, and the variances of its noise and of its ignorance."""
        at, design = self._design(features, steps)
        mean = self.centre + design @ self.coefficients
        noise, ignorance = np.empty((2, len(features)))
        for series, rows, ahead in self._by_series(features, steps):
            jump, width = self.scale(series)
            found = self._estimate(series, ahead, at.take(rows), design[rows] / jump)
            common = ((found.leanings @ self.root) ** 2).sum(1)
            mean[rows] += jump * found.mean
            noise[rows] = jump**2 * width * (self.noise + self.shock)
            ignorance[rows] = jump**2 * (width * np.maximum(found.variance, 0) + common)
            if ahead and series >= 0:
                spans = (steps[rows] - self._last(series)[0]) / self.dial.span
                ignorance[rows] *= 1 + self.unforeseen * np.minimum(spans, 1)
        return mean, noise, ignorance

    def _by_series(self, features: Array, steps: Array) -> Iterator[tuple[int, Array, bool]]:
        """A series (−1 for all unseen ones), rows of it, and whether they lie past its end."""
        labels, known = self.timeline.labels(features), self.history.labels
        nearest = np.minimum(np.searchsorted(known, labels), len(known) - 1)
        series = np.where(known[nearest] == labels, nearest, -1)
        ends = np.append(self.history.times[self.history.edges[1:] - 1], 0.0)
        ahead = steps > ends[series] - _SAME_TIME
        for rows in _runs(2 * series + ahead):
            yield int(series[rows[0]]), rows, bool(ahead[rows[0]])

    def scale(self, series: int) -> tuple[float, float]:
        """The jump of a series, and the factor on its variances."""
        jumps, widths = self.history.jumps, self.history.widths
        if series < 0:
            return float(np.sqrt(np.mean(jumps**2 * widths))), 1.0
        return float(jumps[series]), float(widths[series])

    def _last(self, series: int) -> tuple[float, Process]:
        """The last time of a series, and its process from then on."""
        if series < 0:
            return 0.0, self.process
        end = self.history.times[self.history.edges[series + 1] - 1]
        return end, self.process.starting(self.history.state_covariances[series])

    def _estimate(self, series: int, ahead: bool, at: Moments, design: Array) -> _Estimate:
        if series < 0:
            apart = Moments(np.abs(at.times), at.readings)
            return _Estimate(np.zeros(len(design)), self.process.variances(apart), design)
        if not ahead:
            return self._looked_up(series, at, design)
        end, process = self._last(series)
        carried = at.readings * process.decay(at.times - end)
        return _Estimate(
            carried @ self.history.states[series],
            process.variances(at.since(end)),
            design + carried @ self.history.leanings[series],
        )

    def _looked_up(self, series: int, at: Moments, design: Array) -> _Estimate:
        """Rows before the end of their series, given the residuals of the cells around them."""
        history, timely = self.history, self.dial.n_common
        first, stop = history.edges[series : series + 2]
        # Those cells also settle the common level and seasons, so their variance joins the state's.
        variances = np.pad(self.season_prior, (0, self.dial.n_decaying))
        process = self.process.starting(self.process.start + np.diag(variances))
        mean, variance = np.empty((2, len(design)))
        pages = np.searchsorted(history.times[first:stop], at.times) // _PAGE
        for rows in _runs(pages):
            start = first + pages[rows[0]] * _PAGE
            cells = slice(max(start - _MARGIN, first), min(start + _PAGE + _MARGIN, stop))
            seen = self.dial.at(history.times[cells])
            asked = Moments(np.maximum(at.times[rows], 0), at.readings[rows])
            noise = self.noise / history.weights[cells] + self.shock
            root = factor(process.between(seen, seen) + np.diag(noise))
            white = linalg.solve_triangular(root, process.between(seen, asked), lower=True)
            mean[rows] = linalg.solve_triangular(root, history.residuals[cells], lower=True) @ white
            variance[rows] = process.variances(asked) - (white**2).sum(0)
        before = Moments(np.maximum(-at.times, 0), at.readings)
        variance += self.process.starting(0.0).variances(before)
        leanings = design - np.append(np.zeros(timely), history.usual_inputs[series])
        leanings[:, :timely] = 0
        leanings[:, DRIFT] = before.times / self.dial.span / history.jumps[series]
        return _Estimate(mean, variance, leanings)

    def _paths(self, series: int, at: Moments) -> Array:
        """Loadings on the last state's error, and on the level's way from there to each knot."""
        end, process = self._last(series)
        variances, axes = np.linalg.eigh(process.start)
        root = axes * np.sqrt(np.maximum(variances, 0)) @ axes.T
        carried = at.readings * process.decay(at.times - end)
        later = self._unseasonal(np.maximum(at.times - end, 0))
        onwards = self.process.starting(0.0).between(self._knots, later)
        way = linalg.solve_triangular(self._knots_root, onwards, lower=True)
        return np.hstack([carried @ root, way.T])

    def _unseasonal(self, horizons: Array) -> Moments:
        at = self.dial.at(horizons)
        at.readings[:, DRIFT : self.dial.n_lasting] = 0
        return at

    @cached_property
    def _latest(self) -> float:
        return max(self.dial.span, float(self.history.times.max()))

    @cached_property
    def _knots(self) -> Moments:
        return self._unseasonal(np.unique(np.geomspace(1, 4 * self.dial.span, _KNOTS).round()))

    @cached_property
    def _knots_root(self) -> Array:
        return factor(self.process.starting(0.0).between(self._knots, self._knots))


def _runs(keys: Array) -> list[Array]:
    """The positions of each distinct key."""
    order = np.argsort(keys, stable=True)
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else []
