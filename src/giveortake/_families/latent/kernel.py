"""The kernel family: its view of the inputs, its kernel, and then its posterior."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from giveortake._core.messages import progress
from giveortake._core.threads import on_one_core
from giveortake._core.types import Array
from giveortake._data.clusters import equal_rows
from giveortake._data.scaler import Scaler
from giveortake._families.family import BaseLearner, Task
from giveortake._families.latent.cases import Cases, View, views
from giveortake._families.latent.fitting import (
    LEAST_AMPLITUDE,
    LEAST_RATIO,
    MOST_SWEEPS,
    PILOT_SWEEPS,
    ProcessFit,
    Start,
    infer,
)
from giveortake._families.latent.learner import Learnt, base_learner, effort, spread_of
from giveortake._families.latent.tuning import Points, Tuned, WorkingValues, tune
from giveortake._inference.leave_out import without_cluster
from giveortake._model.kernel import KernelBasis
from giveortake._model.likelihood import Latent

EXACT_POINTS = 2000
INDUCING_POINTS = 1000
TUNING_POINTS = 1000
# So many points choose the view and bring the search near its end, at a twentieth of the cost.
_START_POINTS = 250
# The evidence of fewer points is not worth a closer search than that of so many.
_FEW_POINTS = 100
# So many points show the shape of the noise, and where intervals hold their latent values.
_DRAFT_POINTS, _DRAFT_EFFORT = 150, 0.1
# Of the standardised target, before any kernel is tuned.
_FIRST_AMPLITUDE, _FIRST_NOISE = 4.0, 0.3
# With more half-lines than this share, their values would teach a bend that is not there.
_MANY_OPEN = 0.05
# Fewer clusters than this would shape the kernel that judges them.
_SELF_JUDGING_CLUSTERS = 100
# Of the prior variance. A place that others explain this well is a copy, to rounding error.
_EXACT_TOLERANCE = 1e-11
# With slack, a fit starts on this share of the usual number of points. It takes the usual number,
# and then twice that, only if the later half of those that it has gained so much log score.
# Always taking the usual number costs a real table with hundreds of curves 19% of its CRPS.
_FIRST_SHARE = 0.45
_LEAST_GAINS = (0.03, 0.1, np.inf)
# For the default model.
_MOST_ROWS = 10_000
# Inducing points that explain less of the noise's variance than this move no score.
_SLACK = 0.02
_TRIALS, _QUICK_TRIALS, _PILOT_TRIALS = 20, 10, 5
# In log score, for each row.
_LEAST_GAIN = 1e-3


@dataclass(frozen=True)
class GaussianProcess:
    pilot: bool = False
    """Whether a rough fit will do, in a tenth of the time."""

    name = "kernel"

    def suits(self, task: Task, rivals: Sequence[BaseLearner]) -> bool:
        return True

    def fit(self, task: Task) -> BaseLearner:
        progress("Fitting the Gaussian process")
        size = effort(task)
        n_trials = _TRIALS if task.final else _QUICK_TRIALS
        search = KernelSearch(size, n_trials, _LEAST_GAIN, _SLACK, task.within(0.15).deadline)
        learn = replace(search, n_trials=_PILOT_TRIALS).pilot if self.pilot else search
        return on_one_core(lambda: base_learner(task, self.name, int(_MOST_ROWS * size), learn))


@dataclass(frozen=True)
class KernelSearch:
    """How much work a fit may take."""

    effort: float = 1.0
    """It scales how many points tune the kernel, and how many become inducing points."""
    n_trials: int = 40
    """Of settings, in each search."""
    least_gain: float = 2e-4
    """A search ends when it expects to gain less log evidence than this for each place."""
    slack: float = 0.0
    """No further inducing point is taken for less than this share of the noise's variance."""
    deadline: float = np.inf

    def __call__(self, cases: Cases) -> Learnt:
        places, choices = _Places.of(cases), views(cases)
        n_points, n_tuning = len(places.first), int(TUNING_POINTS * self.effort)
        n_first = min(n_points if n_points <= 1.5 * _START_POINTS else _START_POINTS, n_tuning)
        start = Start.first(cases, _FIRST_AMPLITUDE, _FIRST_NOISE)
        readings = _plain_readings(cases)
        many_open = cases.observed.open.mean() > _MANY_OPEN or cases.observed.counted
        # A smooth curve says what half-lines, wild rows and groups hide, before any kernel bends.
        if many_open or cases.layout.chain or np.isfinite(cases.likelihood.tail):
            scaler = choices[0].scaler
            smooth = Tuned.guess(len(scaler.columns))
            start, readings = self._draft(places, scaler, smooth, start, steady=True)

        view, tuned = self._choose(places, choices, readings, n_first)
        scaler, start = view.scaler, _retuned(cases, start, tuned)
        inputs = places.inputs(scaler)
        more_points = n_first < min(n_points, n_tuning)
        if more_points or not cases.plain:
            start, readings = self._draft(places, scaler, tuned, start)
            points = places.points(inputs, readings).first(n_tuning)
            tuned = self._tune(points, tuned.reopened() if more_points else tuned)
            start = _retuned(cases, start, tuned)

        fit = self._posterior(cases, scaler, tuned, inputs, start)
        grain = fit.amplitude * tuned.kernel.grain(inputs[:EXACT_POINTS])
        spread = spread_of(fit, settings=inputs.shape[1] + 1, grain=grain)
        return Learnt(fit, spread, cases.n_clusters < _SELF_JUDGING_CLUSTERS or view.cost > 0)

    def pilot(self, cases: Cases) -> Learnt:
        """A rough fit, on one view and few points."""
        places, scaler = _Places.of(cases), views(cases)[0].scaler
        inputs = places.inputs(scaler)
        start, tuned = (
            Start.first(cases, _FIRST_AMPLITUDE, _FIRST_NOISE),
            Tuned.guess(inputs.shape[1]),
        )
        readings = _plain_readings(cases)
        if cases.observed.counted:
            start, readings = self._draft(places, scaler, tuned, start, steady=True)
        tuned = self._tune(places.points(inputs, readings).first(_DRAFT_POINTS), tuned)
        start = _retuned(cases, start, tuned)
        basis = self._basis(scaler, tuned, inputs, _DRAFT_POINTS, start)
        fit = infer(cases, basis, start, most_sweeps=PILOT_SWEEPS)
        return Learnt(fit, spread_of(fit, settings=inputs.shape[1] + 1), self_judging=False)

    def _choose(
        self, places: _Places, choices: list[View], readings: WorkingValues, n_points: int
    ) -> tuple[View, Tuned]:
        """The view of highest evidence on the first points, with its settings."""
        found: list[tuple[View, Tuned]] = []
        for view in choices:
            points = places.points(places.inputs(view.scaler), readings).first(n_points)
            start = Tuned.guess(len(view.scaler.columns))
            if found and np.array_equal(view.scaler.columns, choices[0].scaler.columns):
                # A rate that suited an input on another scale can strand the search.
                rebent = np.flatnonzero(view.scaler.knee != choices[0].scaler.knee)
                point = found[0][1].point.copy()
                point[rebent] = start.point[rebent]
                start = Tuned(point)
            found.append((view, self._tune(points, start)))
        return min(found, key=lambda pair: pair[1].loss + pair[0].cost)

    def _tune(self, points: Points, start: Tuned) -> Tuned:
        least_gain = self.least_gain * max(len(points.inputs), _FEW_POINTS)
        return tune(points, start, self.n_trials, least_gain, self.deadline)

    def _draft(
        self, places: _Places, scaler: Scaler, tuned: Tuned, start: Start, steady: bool = False
    ) -> tuple[Start, WorkingValues]:
        """The noise and the sites of all rows, from a model with few inducing points."""
        basis = self._basis(scaler, tuned, places.inputs(scaler), _DRAFT_POINTS, start)
        draft = infer(places.cases, basis, start, _DRAFT_EFFORT, steady)
        start = draft.next_start()
        return start, _readings(draft, start)

    def _posterior(
        self, cases: Cases, scaler: Scaler, tuned: Tuned, inputs: Array, start: Start
    ) -> ProcessFit:
        """With as many inducing points as the effort allows or, with slack, as pay."""
        n_points, most = len(inputs), int(EXACT_POINTS * self.effort)
        usual = int(INDUCING_POINTS * self.effort)
        if not self.slack or n_points > 2 * most:
            size = n_points if n_points <= most else usual
            return infer(cases, self._basis(scaler, tuned, inputs, size, start), start, self.effort)
        sizes = [size for size in (int(_FIRST_SHARE * usual), usual) if 1.5 * size < n_points]
        sweeps = MOST_SWEEPS
        for size, least_gain in zip([*sizes, most], _LEAST_GAINS, strict=False):
            basis = self._basis(scaler, tuned, inputs, size, start)
            fit = infer(cases, basis, start, self.effort, most_sweeps=sweeps)
            if size == most or len(fit.fit.solution.mean) <= size:
                break
            if _score(fit, size) - _score(fit, size // 2) < least_gain:
                break
            start, sweeps = fit.next_start(), 1  # the noise has settled
        return fit

    def _basis(
        self, scaler: Scaler, tuned: Tuned, inputs: Array, size: int, start: Start
    ) -> KernelBasis:
        quiet = min(np.quantile(start.state.sites.variances, 0.1) / start.amplitude, 1.0)
        tolerance = max(self.slack * quiet, _EXACT_TOLERANCE)
        return KernelBasis.fit(scaler, tuned.kernel, inputs, size, tolerance)


@dataclass(frozen=True)
class _Places:
    """Which rows have equal features. Points are shuffled, so the first few are a fair sample."""

    cases: Cases
    rows: Array
    """Those that are learnt from."""
    place: Array
    first: Array
    """A row of each place."""

    @classmethod
    def of(cls, cases: Cases) -> _Places:
        rows = np.flatnonzero(cases.weights)
        features = np.column_stack([np.zeros(len(rows)), cases.features[rows][:, cases.used]])
        equal = equal_rows(features)
        place = np.random.default_rng(0).permutation(equal.max() + 1)[equal]
        return cls(cases, rows, place, rows[np.unique(place, return_index=True)[1]])

    def inputs(self, scaler: Scaler) -> Array:
        return scaler.transform(self.cases.features[self.first])

    def points(self, inputs: Array, readings: WorkingValues) -> Points:
        return Points.of(inputs, self.place, WorkingValues(*(part[self.rows] for part in readings)))


def _score(found: ProcessFit, n_columns: int) -> float:
    """The mean log likelihood of left-out clusters, by a model on only the leading columns."""
    fit, size = found.fit, n_columns + 1
    solution, dense = fit.solution, fit.columns.dense
    leading = dense[:, :size] @ solution.root[:size, :size]
    fitted = leading @ (solution.triangle @ solution.mean)[:size] / np.sqrt(solution.scale)
    left = without_cluster(fitted, leading, fit.sites.values, fit.precisions, found.cases.clusters)
    later = fit.missed + found.amplitude * np.einsum("ij,ij->i", dense[:, size:], dense[:, size:])
    scores = fit.score(Latent(left.mean, left.variance + later))
    return float(np.average(scores.log_likelihood, weights=found.cases.counts))


def _usual_noise(cases: Cases, start: Start) -> float:
    noise = cases.noise(start.state.scatter)
    return float(np.exp(np.average(np.log(noise), weights=cases.counts)))


def _retuned(cases: Cases, start: Start, tuned: Tuned) -> Start:
    """With the amplitude and the usual noise that the search found."""
    amplitude = max(tuned.amplitude, LEAST_AMPLITUDE)
    if cases.observed.counted:  # most of their noise is known, and the rest is learnt already
        return start._replace(amplitude=amplitude)
    ratios = start.state.scatter / _usual_noise(cases, start) * tuned.ratio
    scatter = amplitude * np.maximum(ratios, LEAST_RATIO)
    return Start(amplitude, start.state.under(scatter, cases), start.noise)


def _plain_readings(cases: Cases) -> WorkingValues:
    zeros = np.zeros(len(cases.weights))
    return WorkingValues(cases.observed.value, cases.counts, zeros, zeros)


def _readings(draft: ProcessFit, start: Start) -> WorkingValues:
    """The sites less any random effects, with their variances as multiples of the usual noise.

    The search then scales the whole of each variance along with the scatter, which it should not.
    The squares and the repeats cancel what that adds to the slope of the evidence.
    """
    fit, usual = draft.fit, _usual_noise(draft.cases, start)
    scatter, (values, variances), _ = start.state
    effects = fit.marginal.mean - fit.columns.dense @ fit.solution.mean
    total = draft.by_row.variance + variances
    beside = (variances - scatter) / total
    squares = beside * (values - draft.by_row.mean) ** 2 / total
    return WorkingValues(
        values - effects, draft.cases.counts * usual / variances, beside * usual, squares
    )
