"""Learning a Gaussian process: its view of the inputs, its kernel, and then its posterior."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from giveortake._core.types import Array
from giveortake._data.scaler import Scaler
from giveortake._data.units import equal_rows
from giveortake._families.exact.cases import Cases, View, views
from giveortake._families.exact.entry import Learnt, spread_of
from giveortake._families.exact.inference import LEAST_AMPLITUDE, LEAST_RATIO, Fit, State, infer
from giveortake._families.kernel.kernel import KernelBasis
from giveortake._families.kernel.tuning import Readings, Sites, Tuned, tune

EXACT_SITES = 2000
INDUCING_POINTS = 1000
TUNING_SITES = 1000
# So many sites choose the view and bring the search near its end, at a twentieth of the cost.
_START_SITES = 250
# So many points show the shape of the noise, and where intervals hold their latent values.
_DRAFT_POINTS = 150
# Of the prior variance. A site that others explain this well is a copy, to rounding error.
_EXACT_TOLERANCE = 1e-11
# With more half-lines than this share, the first kernel has learnt a bend that is not there.
_MANY_OPEN = 0.05
# Fewer units than this would shape the kernel that judges them.
_SELF_JUDGING_UNITS = 100


@dataclass(frozen=True)
class Process:
    """How much work a fit may take."""

    effort: float = 1.0
    """It scales how many sites tune the kernel, and how many become inducing points."""
    n_trials: int = 60
    """Of settings, in each search."""
    slack: float = 0.0
    """No further inducing point is taken for less than this share of the noise's variance."""
    deadline: float = np.inf

    def __call__(self, cases: Cases) -> Learnt:
        layout = _Layout.of(cases)
        view, tuned = self._start(cases, layout)
        scaler, n_sites = view.scaler, len(layout.first)
        inputs = scaler.transform(cases.features[layout.first])
        state = State.first(cases, tuned.amplitude, tuned.amplitude * tuned.ratio)
        if n_sites > self._start_sites(n_sites):
            tuned, state = self._again(cases, layout, scaler, inputs, tuned, state, more=True)
        elif not cases.observed.exact:
            tuned, state = self._again(cases, layout, scaler, inputs, tuned, state, more=False)
        if cases.observed.open.mean() > _MANY_OPEN:
            tuned, state = self._again(cases, layout, scaler, inputs, tuned, state, more=False)

        exact = n_sites <= EXACT_SITES * self.effort
        size = n_sites if exact else int(INDUCING_POINTS * self.effort)
        basis = self._basis(scaler, tuned, inputs, size, state)
        fit = infer(cases, basis, state, self.effort)
        grain = fit.weights.amplitude * basis.kernel.grain(inputs[:EXACT_SITES])
        spread = spread_of(fit, settings=inputs.shape[1] + 1, grain=grain)
        return Learnt(fit, spread, cases.n_units < _SELF_JUDGING_UNITS or view.cost > 0)

    def _start_sites(self, n_sites: int) -> int:
        if n_sites <= 1.5 * _START_SITES:
            return min(n_sites, int(TUNING_SITES * self.effort))
        return min(_START_SITES, int(TUNING_SITES * self.effort))

    def _start(self, cases: Cases, layout: _Layout) -> tuple[View, Tuned]:
        """The view of highest evidence on the first sites, with its settings."""
        zeros = np.zeros(len(cases.weights))
        readings = Readings(cases.observed.value, cases.votes, zeros, zeros)
        size = self._start_sites(len(layout.first))
        found = []
        for view in views(cases):
            inputs = view.scaler.transform(cases.features[layout.first])
            sites = layout.sites(inputs, readings).first(size)
            tuned = tune(sites, Tuned.guess(inputs.shape[1]), self.n_trials, self.deadline)
            found.append((view, tuned))
        return min(found, key=lambda pair: pair[1].loss + pair[0].cost)

    def _again(
        self,
        cases: Cases,
        layout: _Layout,
        scaler: Scaler,
        inputs: Array,
        tuned: Tuned,
        state: State,
        more: bool,
    ) -> tuple[Tuned, State]:
        """Tune on all the sites that may, with the noise and the stand-ins of a draft."""
        draft = infer(cases, self._basis(scaler, tuned, inputs, _DRAFT_POINTS, state), state, 0.1)
        state = draft.next_state(state.amplitude)
        usual = np.exp(np.average(np.log(state.noise), weights=cases.votes))
        sites = layout.sites(inputs, _readings(draft, state, usual))
        start = tuned.reopened() if more else tuned
        tuned = tune(
            sites.first(int(TUNING_SITES * self.effort)), start, self.n_trials, self.deadline
        )
        amplitude = max(tuned.amplitude, LEAST_AMPLITUDE)
        noise = np.maximum(state.noise / usual * tuned.ratio, LEAST_RATIO) * amplitude
        return tuned, State(amplitude, noise, state.stand_ins)

    def _basis(
        self, scaler: Scaler, tuned: Tuned, inputs: Array, size: int, state: State
    ) -> KernelBasis:
        quiet = min(np.quantile(state.noise, 0.1) / state.amplitude, 1.0)
        tolerance = max(self.slack * quiet, _EXACT_TOLERANCE)
        return KernelBasis.fit(scaler, tuned.kernel, inputs, size, tolerance)


@dataclass(frozen=True)
class _Layout:
    """Which rows have equal features. Sites are shuffled, so the first few are a fair sample."""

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
        return cls(rows, site, rows[np.unique(site, return_index=True)[1]])

    def sites(self, inputs: Array, readings: Readings) -> Sites:
        return Sites.of(inputs, self.site, Readings(*(part[self.rows] for part in readings)))


def _readings(draft: Fit, state: State, usual: float) -> Readings:
    """The stand-ins, with their variances as multiples of the `usual` noise.

    The search then scales their vagueness along with the noise, which it should not. The scatter
    and the repeats cancel what that adds to the slope of the evidence.
    """
    y, vagueness = state.stand_ins
    total = draft.by_row.variance + state.noise + vagueness
    vague = vagueness / total
    precisions = draft.cases.votes * usual / (state.noise + vagueness)
    return Readings(y, precisions, vague * usual, vague * (y - draft.by_row.mean) ** 2 / total)
