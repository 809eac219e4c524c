"""From columns and observations to a posterior, by expectation propagation.

Each observation is stood in for by a normal one that moves the curve as far, and makes it as sure.
An ordinary value is its own stand-in, so with constant noise one solve is the whole of it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from giveortake._core.types import Array
from giveortake._data.scaler import Scaler
from giveortake._families.exact.cases import Cases
from giveortake._families.exact.noise import Errors, Noise, NoiseFit
from giveortake._families.exact.weights import Curve, Sums, Weights, without_row, without_unit
from giveortake._targets.observed import Observed

LEAST_RATIO = 1e-10
"""Of the noise's variance to the prior's. Exact repeats would drive it below rounding error."""
LEAST_AMPLITUDE = 1e-12
# A row far inside its half-line says next to nothing, but a precision of zero has no stand-in.
_LEAST_NARROWING = 1e-4
# Rows that say the same thing would overshoot together if each took its whole step.
_DAMPING = 0.7
# The fit has settled when a typical stand-in changes by less than this share.
_SETTLED = 0.02
# Sweeps are made until about this many multiplications are spent, within these limits.
_BUDGET, _LEAST_SWEEPS, MOST_SWEEPS = 1.5e9, 2, 25
GLANCE_SWEEPS = 2
"""Enough to compare two scales of a target."""


class Basis(Protocol):
    """`raw(inputs) @ whitening` are columns whose weights are independent and alike a priori."""

    @property
    def scaler(self) -> Scaler: ...

    @property
    def whitening(self) -> Array:
        """It may have fewer rows than there are raw columns, and then reads the leading ones."""

    def raw(self, inputs: Array) -> Array: ...

    def prior(self, raw: Array) -> Array | float:
        """Each row's prior variance over the amplitude. The columns may carry only a part."""


class Columns(NamedTuple):
    inputs: Array
    design: Array
    """Ones, and then the whitened columns."""
    unspanned: Array
    """The prior variance, over the amplitude, that they do not carry."""

    @classmethod
    def of(cls, basis: Basis, features: Array) -> Columns:
        inputs = basis.scaler.transform(features)
        raw = basis.raw(inputs)
        design = np.ones((len(raw), basis.whitening.shape[1] + 1))
        np.matmul(raw, basis.whitening, out=design[:, 1:])
        carried = np.einsum("ij,ij->i", design[:, 1:], design[:, 1:])
        return cls(inputs, design, np.maximum(basis.prior(raw) - carried, 0.0))


class StandIns(NamedTuple):
    """Normal observations. Each has the variance of its row's noise, plus `vagueness`."""

    y: Array
    vagueness: Array

    @classmethod
    def of(cls, observed: Observed, mean: Array, variance: Array) -> StandIns:
        """For latent values that the other rows give this mean and variance, noise included."""
        if observed.exact:
            return cls(observed.value, np.zeros(len(mean)))
        given = observed.given_normal(mean, np.sqrt(variance))
        narrowing = np.maximum(1 - given.variance, _LEAST_NARROWING)
        y = mean + np.sqrt(variance) * given.mean / narrowing
        return cls(y, variance * (1 / narrowing - 1))

    def exchange(self, observed: Observed, mean: Array, variance: Array) -> Array:
        """Each observation's log likelihood, less its stand-in's."""
        true = observed.given_normal(mean, np.sqrt(variance))
        normal = Observed.of(self.y).given_normal(mean, np.sqrt(variance + self.vagueness))
        return true.log_likelihood - normal.log_likelihood

    def towards(self, other: StandIns, noise: Array) -> StandIns:
        """A damped step, in precisions and in precision-weighted means."""
        kept, taken = (
            (1 - _DAMPING) / (noise + self.vagueness),
            _DAMPING / (noise + other.vagueness),
        )
        y = (kept * self.y + taken * other.y) / (kept + taken)
        return StandIns(y, np.maximum(1 / (kept + taken) - noise, 0.0))


class State(NamedTuple):
    """Where a sweep starts."""

    amplitude: float
    noise: Array
    stand_ins: StandIns
    noise_fit: NoiseFit | None = None
    """That of the sweep before."""

    @classmethod
    def first(cls, cases: Cases, amplitude: float, noise: float) -> State:
        y = cases.observed.value
        amplitude = max(amplitude, LEAST_AMPLITUDE)
        noise = max(noise, LEAST_RATIO * amplitude)
        return cls(amplitude, np.full(len(y), noise), StandIns(y, np.zeros(len(y))))


@dataclass(frozen=True)
class Fit:
    """One sweep: the posterior of some stand-ins, and what it says of the noise."""

    cases: Cases
    basis: Basis
    columns: Columns
    state: State
    others: Sums | None = None
    """Of further rows, whose stand-ins stay as they are."""
    steady: bool = False
    """Whether the noise must be constant."""

    @cached_property
    def precisions(self) -> Array:
        """What the columns miss of the curve at a row counts as that row's own noise."""
        state = self.state
        return self.cases.weights / (state.noise + self.missed + state.stand_ins.vagueness)

    @cached_property
    def missed(self) -> Array:
        return self.state.amplitude * self.columns.unspanned

    @cached_property
    def weights(self) -> Weights:
        sums = Sums.of(self.columns.design, self.state.stand_ins.y, self.precisions)
        sums = sums if self.others is None else sums.plus(self.others)
        return Weights.solve(sums, self.state.amplitude)

    @cached_property
    def _fitted(self) -> tuple[Array, Array, Array, Array]:
        design = self.columns.design
        loadings = self.weights.loadings(design)
        return design @ self.weights.mean, loadings, self.state.stand_ins.y, self.precisions

    @cached_property
    def by_row(self) -> Curve:
        """The curve at each row, from the other rows: its replicates too, so that their scatter
        fixes the noise."""
        mean, variance = without_row(*self._fitted)
        return Curve(mean, variance + self.missed)

    @cached_property
    def by_unit(self) -> Curve:
        """The curve at each row, from the other units."""
        mean, variance = without_unit(*self._fitted, self.cases.units)
        return Curve(mean, variance + self.missed)

    def score(self, n_columns: int) -> float:
        """The mean log likelihood of left-out units, by a model on only the leading columns."""
        _, loadings, y, precisions = self._fitted
        leading, later = loadings[:, : n_columns + 1], self.columns.design[:, n_columns + 1 :]
        fitted = leading @ (self.weights.factor @ self.weights.mean)[: n_columns + 1]
        mean, variance = without_unit(fitted, leading, y, precisions, self.cases.units)
        variance += self.missed + self.state.amplitude * np.einsum("ij,ij->i", later, later)
        found = self.cases.observed.given_normal(mean, np.sqrt(variance + self.state.noise))
        return float(np.average(found.log_likelihood, weights=self.cases.votes))

    @cached_property
    def noise_fit(self) -> NoiseFit:
        votes = self.cases.votes
        errors = Errors(self.cases.observed, self.by_row, votes, LEAST_RATIO * self.state.amplitude)
        start = np.exp(votes @ np.log(self.state.noise) / votes.sum())
        if self.steady:
            return errors.constant(start)
        n_graded = self.basis.scaler.n_graded
        return errors.fit(start, self.columns.inputs, n_graded, self.state.noise_fit)

    @property
    def noise(self) -> Noise:
        return self.noise_fit.noise

    @property
    def log_evidence(self) -> float:
        """That of the stand-ins, with each one's likelihood exchanged for its observation's."""
        observed, stand_ins = self.cases.observed, self.state.stand_ins
        mean, variance = self.by_row.mean, self.by_row.variance + self.state.noise
        exchange = stand_ins.exchange(observed, mean, variance)[self.cases.weights > 0].sum()
        return self.weights.log_evidence + float(exchange)

    def next_state(self, usual_amplitude: float) -> State:
        """`usual_amplitude` counts as one more weight, which keeps a weak signal's from zero."""
        observed, votes = self.cases.observed, self.cases.votes
        noise = self.noise(self.by_row.mean, self.columns.inputs)
        if np.ptp(noise) and np.ptp(self.state.noise):
            noise = noise**_DAMPING * self.state.noise ** (1 - _DAMPING)
        total = noise + self.by_row.variance
        stand_ins = self.state.stand_ins
        if not observed.exact:
            wanted = StandIns.of(observed, self.by_row.mean, total)
            stand_ins = stand_ins.towards(wanted, noise + self.missed)

        # MacKay's update, over the weights and over what the columns miss at each row.
        given = observed.given_normal(self.by_row.mean, np.sqrt(total))
        shares = votes * self.missed / total
        squares = self.weights.mean[1:] @ self.weights.mean[1:] + usual_amplitude
        squares += self.state.amplitude * shares @ given.mean**2
        count = self.weights.determined + 1 + shares @ (1 - given.variance)
        return State(max(squares / count, LEAST_AMPLITUDE), noise, stand_ins, self.noise_fit)

    def sums_of(self, features: Array, observed: Observed, weights: Array) -> Sums:
        """Of further rows, with the stand-ins and the noise that this fit gives them."""
        inputs, design, unspanned = Columns.of(self.basis, features)
        mean = design @ self.weights.mean
        variance = self.noise(mean, inputs) + self.state.amplitude * unspanned
        if observed.exact:
            return Sums.of(design, observed.value, weights / variance)
        loadings = self.weights.loadings(design)
        total = variance + np.einsum("ij,ij->i", loadings, loadings)
        stand_ins = StandIns.of(observed, mean, total)
        sums = Sums.of(design, stand_ins.y, weights / (variance + stand_ins.vagueness))
        exchange = stand_ins.exchange(observed, mean, total).sum()
        return sums._replace(constant=sums.constant + exchange)


def infer(
    cases: Cases,
    basis: Basis,
    start: State,
    effort: float = 1.0,
    steady: bool = False,
    most_sweeps: int = MOST_SWEEPS,
) -> Fit:
    """Sweep until the noise, the amplitude and the stand-ins agree with the posterior.

    Half-lines want a `steady` fit first: varying noise would cover for a curve that is still off.
    """
    columns = Columns.of(basis, cases.features)
    cost = columns.design.size * columns.design.shape[1]
    fit = Fit(cases, basis, columns, start, steady=steady)
    affordable = max(int(effort * _BUDGET / cost), _LEAST_SWEEPS)
    for _ in range(min(affordable, most_sweeps) - 1):
        ahead = replace(fit, state=fit.next_state(start.amplitude))
        if _change(fit, ahead) < _SETTLED:
            break
        fit = ahead
    return fit


def _change(before: Fit, after: Fit) -> float:
    """The greatest of three relative changes: of precisions, of stand-ins, and of the amplitude."""
    old, new = before.precisions, after.precisions
    ordinary = 1 / (after.state.noise + after.missed)
    votes = before.cases.votes / before.cases.votes.sum()
    sharpened = (new - old) / np.maximum(np.maximum(old, new), ordinary)
    moved = (after.state.stand_ins.y - before.state.stand_ins.y) * new / np.sqrt(ordinary)
    # A tenth more amplitude changes the curve about as much as a fortieth more noise the spread.
    grown = np.log(after.state.amplitude / before.state.amplitude) / 4
    return float(max(np.sqrt(votes @ sharpened**2), np.sqrt(votes @ moved**2), abs(grown)))
