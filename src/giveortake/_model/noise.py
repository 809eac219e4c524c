"""How large each row's noise is, beside what is known of it. The learnt part is the *scatter*.

It is learnt from how well the other rows predict each row. The slope of that likelihood by the
noise is the slope of the evidence, for intervals as for ordinary values.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._model.likelihood import Latent, Likelihood
from giveortake._model.observations import Observations

# The factors by which one step may change the noise. The lower one lets an exact fit reach the
# noise of rounding in a few steps.
_LEAST_FACTOR, _MOST_FACTOR = 1e-4, 10.0
# Of the largest signal. No row is taken to be more precise than a row at this signal.
FAINTEST = 1e-6


class Residuals(NamedTuple):
    """Observations, beside what a fit makes of them."""

    rows: Observations
    likelihood: Likelihood
    scatter: Array
    """That of the fit."""
    fitted: Array
    cavity: Latent
    kept: Array
    """One less each row's leverage."""


class Noise(Protocol):
    def __call__(self, features: Array, mean: Array) -> Array:
        """Each row's scatter."""

    def refitted(self, residuals: Residuals) -> tuple[Noise, Array]:
        """A step up the evidence, and the scatter that these rows have for the next solve."""


@record("curve noise")
@dataclass(frozen=True)
class Growth:
    """A variance of `constant + relative · signal²`."""

    constant: float
    relative: float = 0.0
    least_signal: float = 0.0
    """Below the weakest signal seen, nothing shows that the noise falls further, so it does not."""

    def variance(self, signal: Array) -> Array:
        if not self.relative:
            return np.full(signal.shape, self.constant)
        return self.constant + self.relative * np.maximum(signal * signal, self.least_signal**2)

    def times(self, factor: float) -> Growth:
        return Growth(self.constant * factor, self.relative * factor, self.least_signal)

    def at(self, signal: Array) -> Growth:
        """The same form, for rows with these signals."""
        if not self.relative:
            return self
        size = np.abs(signal)
        least = max(size.min(where=size > 0, initial=size.max()), FAINTEST * size.max())
        return Growth(self.constant, self.relative, float(least) or 1.0)


@dataclass(frozen=True)
class ScaledNoise:
    """Scatter of a given form, `size` times as large."""

    size: float
    learnt: bool = True
    least: float = 0.0
    form: Growth = Growth(1.0)
    shift: float = 0.0
    """Steps multiply the size plus this. Beside known errors the scatter may well be zero, which
    no factor on itself would reach, or leave."""

    @classmethod
    def first(cls, size: float, least: float, known: Array | None) -> ScaledNoise:
        if known is None:
            return cls(max(size, least), least=least)
        return cls(size, shift=float(known.min()) / 2)

    def __call__(self, features: Array, mean: Array) -> Array:
        return self.size * self.form.variance(mean)

    def refitted(self, residuals: Residuals) -> tuple[ScaledNoise, Array]:
        """Fellner and Schall's step, which for least squares lands on the restricted likelihood's
        maximum."""
        noise = self
        if self.learnt:
            rows = residuals.rows
            own = rows.noise(residuals.scatter)
            score = residuals.likelihood.score(rows.observed, residuals.cavity, own)
            shares = self.shares(residuals.scatter, rows)
            counts = rows.counts * shares
            if information := (counts * shares) @ (score.information / residuals.kept):
                noise = self.times(1 + float(counts @ score.by_noise / information))
        return noise, noise(residuals.rows.features, residuals.fitted)

    def shares(self, scatter: Array, rows: Observations) -> Array | float:
        """The derivative of the log of each row's noise by the log of a step's factor."""
        return 1.0 if rows.given is None else (scatter + self.shift) / (scatter + rows.given)

    def times(self, factor: float) -> ScaledNoise:
        factor = min(max(float(factor), _LEAST_FACTOR), _MOST_FACTOR)
        return replace(self, size=max((self.size + self.shift) * factor - self.shift, self.least))
