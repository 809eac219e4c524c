"""Learning a Gaussian process: its view of the inputs, its kernel, and then its posterior."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from giveortake._core.types import Array
from giveortake._data.scaler import Scaler
from giveortake._data.units import equal_rows
from giveortake._families.exact.cases import Cases, View, views
from giveortake._families.exact.entry import Learnt, spread_of
from giveortake._families.exact.inference import (
    GLANCE_SWEEPS,
    LEAST_AMPLITUDE,
    LEAST_RATIO,
    MOST_SWEEPS,
    Fit,
    State,
    infer,
)
from giveortake._families.kernel.kernel import KernelBasis
from giveortake._families.kernel.tuning import Readings, Sites, Tuned, tune

EXACT_SITES = 2000
INDUCING_POINTS = 1000
TUNING_SITES = 1000
# So many sites choose the view and bring the search near its end, at a twentieth of the cost.
_START_SITES = 250
# The evidence of fewer sites is not worth a closer search than that of so many.
_FEW_SITES = 100
# So many points show the shape of the noise, and where intervals hold their latent values.
_DRAFT_POINTS, _DRAFT_EFFORT = 150, 0.1
# Of the standardised target, before any kernel is tuned.
_FIRST_AMPLITUDE, _FIRST_NOISE = 4.0, 0.3
# With more half-lines than this share, their values would teach a bend that is not there.
_MANY_OPEN = 0.05
# Fewer units than this would shape the kernel that judges them.
_SELF_JUDGING_UNITS = 100
# Of the prior variance. A site that others explain this well is a copy, to rounding error.
_EXACT_TOLERANCE = 1e-11
# With slack, a fit starts on this share of the usual number of points. It takes the usual number,
# and then twice that, only if the later half of those that it has gained so much log score.
_FIRST_SHARE = 0.45
_LEAST_GAINS = (0.03, 0.1, np.inf)


@dataclass(frozen=True)
class Process:
    """How much work a fit may take."""

    effort: float = 1.0
    """It scales how many sites tune the kernel, and how many become inducing points."""
    n_trials: int = 40
    """Of settings, in each search."""
    least_gain: float = 2e-4
    """A search ends when it expects to gain less log evidence than this for each site."""
    slack: float = 0.0
    """No further inducing point is taken for less than this share of the noise's variance."""
    deadline: float = np.inf

    def __call__(self, cases: Cases) -> Learnt:
        layout, choices = _Layout.of(cases), views(cases)
        n_sites, n_tuning = len(layout.first), int(TUNING_SITES * self.effort)
        n_first = min(n_sites if n_sites <= 1.5 * _START_SITES else _START_SITES, n_tuning)
        state = State.first(cases, _FIRST_AMPLITUDE, _FIRST_NOISE)
        readings = _plain_readings(cases)
        many_open = cases.observed.open.mean() > _MANY_OPEN
        if many_open:  # a smooth curve says where the half-lines lie, before any kernel bends
            scaler = choices[0].scaler
            smooth = Tuned.guess(len(scaler.columns))
            state, readings = self._draft(layout, scaler, smooth, state, steady=True)

        view, tuned = self._choose(layout, choices, readings, n_first)
        scaler, state = view.scaler, _retuned(cases, state, tuned)
        inputs = layout.inputs(scaler)
        more_sites = n_first < min(n_sites, n_tuning)
        if more_sites or not cases.observed.exact:
            state, readings = self._draft(layout, scaler, tuned, state)
            sites = layout.sites(inputs, readings).first(n_tuning)
            start = tuned.reopened() if more_sites else tuned
            tuned = self._tune(sites, start)
            state = _retuned(cases, state, tuned)

        fit = self._posterior(cases, scaler, tuned, inputs, state)
        grain = fit.weights.amplitude * tuned.kernel.grain(inputs[:EXACT_SITES])
        spread = spread_of(fit, settings=inputs.shape[1] + 1, grain=grain)
        return Learnt(fit, spread, cases.n_units < _SELF_JUDGING_UNITS or view.cost > 0)

    def glance(self, cases: Cases) -> Learnt:
        """A rough fit, on one view and few sites."""
        layout, scaler = _Layout.of(cases), views(cases)[0].scaler
        inputs = layout.inputs(scaler)
        sites = layout.sites(inputs, _plain_readings(cases)).first(_DRAFT_POINTS)
        tuned = self._tune(sites, Tuned.guess(inputs.shape[1]))
        state = _retuned(cases, State.first(cases, _FIRST_AMPLITUDE, _FIRST_NOISE), tuned)
        basis = self._basis(scaler, tuned, inputs, _DRAFT_POINTS, state)
        fit = infer(cases, basis, state, most_sweeps=GLANCE_SWEEPS)
        return Learnt(fit, spread_of(fit, settings=inputs.shape[1] + 1), self_judging=False)

    def _choose(
        self, layout: _Layout, choices: list[View], readings: Readings, n_sites: int
    ) -> tuple[View, Tuned]:
        """The view of highest evidence on the first sites, with its settings."""
        found: list[tuple[View, Tuned]] = []
        for view in choices:
            sites = layout.sites(layout.inputs(view.scaler), readings).first(n_sites)
            start = Tuned.guess(len(view.scaler.columns))
            if found and np.array_equal(view.scaler.columns, choices[0].scaler.columns):
                # A rate that suited an input on another scale can strand the search.
                rebent = np.flatnonzero(view.scaler.knee != choices[0].scaler.knee)
                point = found[0][1].point.copy()
                point[rebent] = start.point[rebent]
                start = Tuned(point)
            found.append((view, self._tune(sites, start)))
        return min(found, key=lambda pair: pair[1].loss + pair[0].cost)

    def _tune(self, sites: Sites, start: Tuned) -> Tuned:
        least_gain = self.least_gain * max(len(sites.inputs), _FEW_SITES)
        limits = self.n_trials, least_gain, self.deadline
        tuned = tune(sites, start, *limits)
        if (other := tuned.promoted()) is None:
            return tuned
        return min(tuned, tune(sites, other, *limits), key=lambda found: found.loss)

    def _draft(
        self, layout: _Layout, scaler: Scaler, tuned: Tuned, state: State, steady: bool = False
    ) -> tuple[State, Readings]:
        """The noise and the stand-ins of all rows, from a model with few inducing points."""
        basis = self._basis(scaler, tuned, layout.inputs(scaler), _DRAFT_POINTS, state)
        draft = infer(layout.cases, basis, state, _DRAFT_EFFORT, steady)
        state = draft.next_state(state.amplitude)
        return state, _readings(draft, state)

    def _posterior(
        self, cases: Cases, scaler: Scaler, tuned: Tuned, inputs: Array, state: State
    ) -> Fit:
        """With as many inducing points as the effort allows or, with slack, as pay."""
        n_sites, most = len(inputs), int(EXACT_SITES * self.effort)
        usual = int(INDUCING_POINTS * self.effort)
        if not self.slack or n_sites > 2 * most:
            size = n_sites if n_sites <= most else usual
            return infer(cases, self._basis(scaler, tuned, inputs, size, state), state, self.effort)
        sizes = [size for size in (int(_FIRST_SHARE * usual), usual) if 1.5 * size < n_sites]
        sweeps = MOST_SWEEPS
        for size, least_gain in zip([*sizes, most], _LEAST_GAINS, strict=False):
            basis = self._basis(scaler, tuned, inputs, size, state)
            fit = infer(cases, basis, state, self.effort, most_sweeps=sweeps)
            if size == most or len(fit.weights.mean) <= size:
                break
            if fit.score(size) - fit.score(size // 2) < least_gain:
                break
            state, sweeps = fit.next_state(state.amplitude), 1  # the noise has settled
        return fit

    def _basis(
        self, scaler: Scaler, tuned: Tuned, inputs: Array, size: int, state: State
    ) -> KernelBasis:
        quiet = min(np.quantile(state.noise, 0.1) / state.amplitude, 1.0)
        tolerance = max(self.slack * quiet, _EXACT_TOLERANCE)
        return KernelBasis.fit(scaler, tuned.kernel, inputs, size, tolerance)


@dataclass(frozen=True)
class _Layout:
    """Which rows have equal features. Sites are shuffled, so the first few are a fair sample."""

    cases: Cases
    rows: Array
    """Those that are learnt from."""
    site: Array
    first: Array
    """A row of each site."""

    @classmethod
    def of(cls, cases: Cases) -> _Layout:
        rows = np.flatnonzero(cases.weights)
        features = np.column_stack([np.zeros(len(rows)), cases.features[rows][:, cases.used]])
        equal = equal_rows(features)
        site = np.random.default_rng(0).permutation(equal.max() + 1)[equal]
        return cls(cases, rows, site, rows[np.unique(site, return_index=True)[1]])

    def inputs(self, scaler: Scaler) -> Array:
        return scaler.transform(self.cases.features[self.first])

    def sites(self, inputs: Array, readings: Readings) -> Sites:
        return Sites.of(inputs, self.site, Readings(*(part[self.rows] for part in readings)))


def _usual_noise(cases: Cases, state: State) -> float:
    return float(np.exp(np.average(np.log(state.noise), weights=cases.votes)))


def _retuned(cases: Cases, state: State, tuned: Tuned) -> State:
    """With the amplitude and the usual noise that the search found."""
    amplitude = max(tuned.amplitude, LEAST_AMPLITUDE)
    ratios = state.noise / _usual_noise(cases, state) * tuned.ratio
    return state._replace(amplitude=amplitude, noise=amplitude * np.maximum(ratios, LEAST_RATIO))


def _plain_readings(cases: Cases) -> Readings:
    zeros = np.zeros(len(cases.weights))
    return Readings(cases.observed.value, cases.votes, zeros, zeros)


def _readings(draft: Fit, state: State) -> Readings:
    """The stand-ins, with their variances as multiples of the usual noise.

    The search then scales their vagueness along with the noise, which it should not. The scatter
    and the repeats cancel what that adds to the slope of the evidence.
    """
    usual = _usual_noise(draft.cases, state)
    y, vagueness = state.stand_ins
    total = draft.by_row.variance + state.noise + vagueness
    vague = vagueness / total
    precisions = draft.cases.votes * usual / (state.noise + vagueness)
    return Readings(y, precisions, vague * usual, vague * (y - draft.by_row.mean) ** 2 / total)
