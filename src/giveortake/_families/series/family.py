"""The series model as one of the default model's families."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from giveortake._core.messages import log, progress
from giveortake._core.threads import on_one_core
from giveortake._core.types import Array
from giveortake._families.family import BaseLearner, Task
from giveortake._families.series.cells import Cells
from giveortake._families.series.evidence import Evidence
from giveortake._families.series.fitting import SeriesFit, fit_series
from giveortake._families.series.model import SeriesModel
from giveortake._families.series.panel import Panel
from giveortake._families.series.timeline import Timeline
from giveortake._families.series.updating import filtered_on

PRIOR_STD = 0.1
"""Its spread rests on every training row, and the held-out ones on only a few origins."""
_LEAST_TIMES = 4
# The filter carries every input along. A wider table is left to the other families.
_MOST_FEATURES = 400
_SHARE_OF_TIME = 0.25
# Rounds of guessing at censored values, and how many rows all of them together may fit.
_GUESSES, _GUESSED_ROWS = 3, 30_000
_MOST_LEVERAGE = 0.95
# Real series break in ways that their history never showed. Without this, 80% intervals held 0.68
# of the M1 competition's yearly values. Each unit costs 1.4% in pinball loss there.
_UNFORESEEN = 1.5


@dataclass(frozen=True)
class Series:
    """It holds no fold out, so it competes only on splits, and in one cross-validation."""

    timeline: Timeline
    fitted: dict[int, SeriesModel] = field(default_factory=dict)
    """By their number of rows: a cross-validation asks twice for the model up to each origin."""
    starts: list[Array] = field(default_factory=list)
    """The settings found so far. Each search begins at the last."""
    name = "series"

    def suits(self, task: Task, rivals: Sequence[BaseLearner]) -> bool:
        times = task.data.times
        if times is None or len(np.unique(times)) < _LEAST_TIMES:
            return False
        return int(self.inputs(task).sum()) <= _MOST_FEATURES

    def fit(self, task: Task) -> BaseLearner:
        progress("Fitting trend and seasons")
        n_rows = len(task.data.y)
        if n_rows not in self.fitted:
            self.fitted[n_rows] = replace(
                on_one_core(lambda: self._model(task)), unforeseen=_UNFORESEEN
            )
        model = self.fitted[n_rows]
        none = model.predict(task.data.features[:0])
        return BaseLearner(model, np.arange(0), none, PRIOR_STD, timeliness=model.timeliness)

    def _model(self, task: Task) -> SeriesModel:
        """Rows that give only a limit get values that they may have, by stochastic EM."""
        task = task.within(_SHARE_OF_TIME)
        features, values, known = task.data.features, task.observed.value, ~task.observed.open
        if known.all() or known.sum() < _LEAST_TIMES:
            return self._fit(task, values)
        # Their limits would pass for a flat stretch, so the first guess is made without them.
        first = self._fit(task.take(np.flatnonzero(known)), values[known], averaged=False)
        dist = first.predict(features)
        values = _guessed(task, dist.mean(), dist.std(), dist.aleatoric_std())
        for _ in range(min(_GUESSED_ROWS // len(values), _GUESSES)):
            if task.seconds_left > 0:
                model = self._fit(task, values, averaged=False)
                mean, std = left_out(model, features, values, _MOST_LEVERAGE)
                values = _guessed(task, mean, std, std)
        return self._fit(task, values)

    def _fit(self, task: Task, values: Array, averaged: bool = True) -> SeriesModel:
        """Rows from a late jump on teach it nothing: it takes them as it takes later rows."""
        model, _, jumped = self._fitted(task, values, averaged and task.final)
        if not (jumped.any() and len(self.timeline.clock)):
            return model
        data, before = task.data, np.flatnonzero(~jumped)
        model = self._fitted(task.take(before), values[before], averaged and task.final).model
        weights = data.weights[jumped] / data.weights.mean()
        model, n_jumps = filtered_on(model, data.features[jumped], values[jumped], weights)
        announce_jumps(n_jumps * task.final)
        return model

    def _fitted(self, task: Task, values: Array, averaged: bool) -> SeriesFit:
        start = self.starts[-1] if self.starts else None
        panel, labels = self._panel(task, values)
        found = fit_series(
            panel,
            labels,
            self.timeline,
            task.rng,
            start=start,
            averaged=averaged,
            deadline=task.deadline,
        )
        self.starts.append(found.best)
        return found

    def _panel(self, task: Task, values: Array) -> tuple[Panel, Array]:
        """And the labels of its series."""
        data = task.data
        assert data.times is not None
        labels, series = np.unique(self.timeline.labels(data.features), return_inverse=True)
        cells = Cells.of(series, data.times, data.weights / data.weights.mean())
        return Panel.of(cells, data.features, self.inputs(task), values, self.timeline), labels

    def loss(self, task: Task, slopes: Array) -> float | None:
        """Minus the log evidence for each row, given the derivative of its latent value by y.

        None where times repeat or values are only limits, which this does not allow for.
        """
        if task.observed.open.any() or not self.suits(task, ()):
            return None
        panel = self._panel(task, task.observed.value)[0]
        if panel.cells.repeats:
            return None
        evidence = Evidence.of(panel, task.rng)
        best = evidence.best(task.deadline)
        return evidence.cost_of_values(best, panel.cells.means(slopes[:, None])[:, 0])

    def inputs(self, task: Task) -> Array:
        """The features to learn from that tell neither the time nor the series. A day of the
        month that stands out is one."""
        taken = [*self.timeline.clock, *self.timeline.names]
        used = task.data.used.copy()
        for places in task.encoding.places:
            if np.isin(places, taken).any():
                used[places] &= ["of the month" in task.features[at].suffix for at in places]
        return used


def announce_jumps(count: int) -> None:
    if count:
        log.warning(
            "The last value of %s lies far from its forecast. It may be a slip or a new level, so "
            "the forecast allows for both until later rows tell.",
            "a series" if count == 1 else f"each of {count:,} series",
        )


def left_out(
    model: SeriesModel, features: Array, values: Array, most: float
) -> tuple[Array, Array]:
    """About the mean and std of training rows, had each been left out of the fit.

    No row is taken to have set more than the share `most` of its own fitted value.
    """
    fitted = model.predict(features)
    noise = fitted.aleatoric_std()
    kept = 1 - np.minimum((fitted.epistemic_std() / noise) ** 2, most)
    return values - (values - fitted.mean()) / kept, noise / np.sqrt(kept)


def _guessed(task: Task, mean: Array, std: Array, noise: Array) -> Array:
    """The values, with draws beyond each limit. No draw scatters by more than the noise."""
    observed = task.observed
    inside = observed.given_normal(mean, std)
    scatter = np.minimum(std * np.sqrt(inside.variance), noise)
    draws = mean + std * inside.mean + scatter * task.rng.standard_normal(len(mean))
    return np.where(observed.open, np.clip(draws, observed.low, observed.high), observed.value)
