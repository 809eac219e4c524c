"""The scale on which a target is modelled, and how finely it was recorded."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from giveortake._core.types import Array
from giveortake._data.scaler import moments
from giveortake.distributions import LogTransformed, Mixture


@dataclass(frozen=True)
class Target:
    """Models see the latent value: y itself, or ln(y + shift) when there is a shift."""

    shift: float | None
    least_std: float
    """No component is narrower, in the units of y, so that ties cannot draw density spikes."""
    centre: float
    scale: float
    """The latent value's mean and standard deviation."""

    @classmethod
    def fit(cls, y: Array, weights: Array, shift: float | None = None) -> Target:
        values, counts = np.unique(y, return_counts=True)
        least = np.quantile(np.diff(values), 0.05, method="lower") / 2 if len(values) > 1 else 0.0
        if len(values) > 0.95 * len(y):
            least = 0.0
        elif counts.max() >= max(len(y) / 10, 5) and len(values) > 1:
            # A pile on one value, such as zero, among others that are recorded finely.
            distances = np.abs(values - values[counts.argmax()])
            least = max(least, 0.02 * np.median(distances))
        centre, scale = moments(y if shift is None else np.log(y + shift), weights)
        return cls(shift, float(least), centre, max(scale, 1e-12 * abs(centre)) or 1e-12)

    def latent(self, y: Array) -> Array:
        return y if self.shift is None else np.log(y + self.shift)

    def least_latent_std(self, latent: Array) -> Array:
        if self.shift is None:
            return np.full(np.shape(latent), self.least_std)
        return np.minimum(self.least_std * np.exp(-np.maximum(latent, -300)), 0.5)

    def log_slope(self, y: Array) -> Array:
        """What to add to a latent log density to get one in the units of y."""
        return np.zeros(len(y)) if self.shift is None else -self.latent(y)

    def relaxed(self, latent: Array, predicted: Array) -> Target:
        """The target with its floor lowered as far as the held-out errors allow."""
        if not self.least_std:
            return self
        ratio = np.mean(((latent - predicted) / self.least_latent_std(latent)) ** 2)
        return replace(self, least_std=self.least_std * float(relaxation(ratio)))

    def finish(self, dist: Mixture) -> Mixture | LogTransformed:
        """From a mixture over the latent value to a distribution of y."""
        return (
            self.bounded(dist)
            if self.shift is None
            else LogTransformed(self.bounded(dist), self.shift)
        )

    def bounded(self, dist: Mixture) -> Mixture:
        means, noise, ignorance = dist.means, dist._noise, dist._ignorance
        if self.shift is not None:
            # exp would let one stray component of no weight run away with the mean.
            reach = 10 * self.scale + 5
            means = np.clip(means, self.centre - reach, self.centre + reach)
            widest = max(min(1.5 * self.scale, 3.0), 1.0) ** 2
            noise, ignorance = np.minimum(noise, widest), np.minimum(ignorance, widest)
        if self.least_std:
            noise = np.maximum(noise, self.least_latent_std(means) ** 2 - ignorance)
        return dist._replaced(means=means, _noise=noise, _ignorance=ignorance)


def relaxation(error_ratio: float) -> float:
    """How much of the floor stays, given the mean squared held-out error over the squared floor.

    Rounding alone gives a ratio of a third. A model that does far better has found the very
    values, and a sharp forecast is then no spike.
    """
    return min(1.0, 3 * error_ratio) ** 2
