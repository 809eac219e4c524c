"""A process on some basis, with noise that may vary: its specification, and its fit."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from giveortake._core.types import Array
from giveortake._families.latent.cases import Cases
from giveortake._inference.loop import Fit, State, iterate
from giveortake._model.likelihood import Latent
from giveortake._model.specification import Specification
from giveortake._model.terms import Process
from giveortake._model.varying_noise import NoiseEstimate, VaryingNoise

LEAST_RATIO = 1e-10
"""Of the noise's variance to the prior's. Exact repeats would drive it below rounding error."""
LEAST_AMPLITUDE = 1e-12
# The fit has settled when a typical site changes by less than this share.
_SETTLED = 0.02
# Sweeps are made until about this many multiplications are spent, within these limits.
_BUDGET, _LEAST_SWEEPS, MOST_SWEEPS = 1.5e9, 2, 25
PILOT_SWEEPS = 2
"""Enough to compare two scales of a target."""


class Start(NamedTuple):
    amplitude: float
    state: State
    noise: NoiseEstimate | None = None

    @classmethod
    def first(cls, cases: Cases, amplitude: float, noise: float) -> Start:
        amplitude = max(amplitude, LEAST_AMPLITUDE)
        scatter = np.full(len(cases.weights), max(noise, LEAST_RATIO * amplitude))
        sites = cases.likelihood.start(cases.observed, cases.noise(scatter))
        return cls(amplitude, State(scatter, sites))


@dataclass(frozen=True)
class ProcessFit:
    cases: Cases
    basis: Any
    fit: Fit

    @property
    def amplitude(self) -> float:
        return self.fit.settings.variances[0]

    @cached_property
    def inputs(self) -> Array:
        return self.basis.scaler.transform(self.cases.features)

    @property
    def noise(self) -> NoiseEstimate:
        noise = self.fit.refitted[0]
        assert isinstance(noise, VaryingNoise) and noise.estimate is not None
        return noise.estimate

    @property
    def by_row(self) -> Latent:
        """The latent value of each row, from the other rows."""
        return self.fit.residuals.cavity

    @cached_property
    def by_cluster(self) -> Latent:
        return self.fit.left_out(self.cases.clusters)

    def next_start(self) -> Start:
        ahead = self.fit.ahead()
        return Start(ahead.settings.variances[0], ahead.state, self.noise)


def infer(
    cases: Cases,
    basis: Any,
    start: Start,
    effort: float = 1.0,
    steady: bool = False,
    most_sweeps: int = MOST_SWEEPS,
) -> ProcessFit:
    """Half-lines want a `steady` fit first: varying noise would cover for a curve that is off."""
    noise = VaryingNoise(basis.scaler, LEAST_RATIO * start.amplitude, steady, start.noise)
    model = Specification([Process(basis, start.amplitude)], noise, cases.likelihood, cases.layout)
    if cases.observed.counted:
        model = replace(model, method="mode")
    first = Fit.of(model, cases, start.state)
    dense = first.columns.dense
    affordable = max(int(effort * _BUDGET / (dense.size * dense.shape[1])), _LEAST_SWEEPS)
    return ProcessFit(cases, basis, iterate(first, _SETTLED, min(affordable, most_sweeps))[0])
