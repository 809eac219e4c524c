"""A correction of a model's bias and spread.

It acts on the latent value, so bounds, steps and a log scale stay as they are.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._families.family import Model, Shared
from giveortake.distributions import Mixture
from giveortake.distributions._mixture import components, mixture

PREDICTION = -1
"""Among a correction's terms, the model's own mean. The others are positions of features."""
# The stretch follows the prediction this far, in the fresh rows' standard deviations.
_TILT_REACH = 2.0


@record("correction")
@dataclass(frozen=True)
class Correction:
    terms: Array
    centres: Array
    scales: Array
    """Of the prediction, and then of each term."""
    shifts: Array
    """The constant, and then the slope for each standardised term."""
    root: Array
    """`root @ root.T` is the covariance of `shifts`."""
    log_stretch: float = 0.0
    tilt: float = 0.0
    """The slope of the log of the stretch along the standardised prediction."""
    scatter: float = 0.0
    """The std of further noise, which is the same for every row."""

    def design(self, mean: Array, features: Array) -> Array:
        columns = [mean if term == PREDICTION else features[:, term] for term in self.terms]
        terms = (np.column_stack([mean, *columns]) - self.centres) / self.scales
        terms[:, 0] = 1.0
        return terms

    def level(self, mean: Array) -> Array:
        return np.clip((mean - self.centres[0]) / self.scales[0], -_TILT_REACH, _TILT_REACH)

    def stretch(self, mean: Array) -> Array:
        return np.exp(self.log_stretch + self.tilt * self.level(mean))


@dataclass(frozen=True)
class Corrected:
    """A model seen through a correction."""

    model: Model
    correction: Correction

    def predict(self, features: Array) -> Mixture:
        parts, fix = components(self.model.predict(features)), self.correction
        mean = (parts.weights * parts.means).sum(1)
        design, stretch = fix.design(mean, features), fix.stretch(mean)[:, None]
        centre = mean + design @ fix.shifts
        means = centre[:, None] + stretch * (parts.means - mean[:, None])
        noise = stretch**2 * parts.noise + fix.scatter**2
        variance = ((design @ fix.root) ** 2).sum(1, keepdims=True)
        ignorance = stretch**2 * parts.ignorance + variance
        return mixture(parts.weights, means, noise, ignorance, parts.members)

    def shared(self, features: Array) -> Shared:
        """The model's own errors, stretched, and those of the shifts."""
        mean, fix = self.model.predict(features).mean(), self.correction
        dense, grouped = self.model.shared(features)
        stretch = fix.stretch(mean)[:, None]
        dense = np.hstack([stretch * dense, fix.design(mean, features) @ fix.root])
        return Shared(dense, tuple((keys, stretch * own) for keys, own in grouped))
