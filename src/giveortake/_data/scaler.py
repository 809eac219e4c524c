"""Features on a common scale, for the models that measure distances or follow gradients."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array

# A feature spans decades if its logarithm's zero lies this many times nearer than its far end.
_WIDE_SPAN = 25.0
_LEAST_VALUES, _MOST_VALUES = 4, 64
# The knee of a logarithm, in distances from its zero to the lowest value. So far past the knee,
# asinh is the logarithm to 1%; unlike the logarithm, it takes any new value.
_LOG_KNEE = 0.2


@record("scaler")
@dataclass(frozen=True)
class Scaler:
    """Keeps the features that vary: first those with many values, standardised after any long
    tail has been drawn in, then those with two, which end up one apart."""

    columns: Array
    n_graded: int
    origin: Array
    knee: Array
    """Beyond this distance from the origin a feature grows as a logarithm; 0 for never."""
    centre: Array
    scale: Array

    @classmethod
    def fit(cls, features: Array, weights: Array, used: Array, bend: bool = True) -> Scaler:
        low, high = features.min(0), features.max(0)
        varies = used & (high - low > 1e-14 * np.abs(high))
        binary = ((features == low) | (features == high)).all(0)
        graded = np.flatnonzero(varies & ~binary)
        columns = np.append(graded, np.flatnonzero(varies & binary))
        origin, knee = np.zeros((2, len(columns)))
        for index, column in enumerate(graded if bend else ()):
            origin[index], knee[index] = _long_tail(features[:, column], weights)
        scale = (high - low)[columns]
        rough = cls(columns, len(graded), origin, knee, np.zeros(len(columns)), scale)
        return rough._standardised(features, weights)

    def with_logarithms(self, features: Array, weights: Array) -> Scaler:
        """With the logarithm of each feature that spans decades, or itself if none does."""
        origin, knee = self.origin.copy(), self.knee.copy()
        for index, column in enumerate(self.columns[: self.n_graded]):
            values = np.unique(features[:, column])
            if shift := _log_shift(values):
                origin[index], knee[index] = values[0] - shift, _LOG_KNEE * shift
        if np.array_equal(knee, self.knee):
            return self
        return replace(self, origin=origin, knee=knee)._standardised(features, weights)

    def only(self, places: Array) -> Scaler:
        """With just these of its outputs, in rising order."""
        arrays = (self.origin, self.knee, self.centre, self.scale)
        n_graded = int(np.sum(places < self.n_graded))
        return Scaler(self.columns[places], n_graded, *(array[places] for array in arrays))

    def transform(self, features: Array) -> Array:
        return (self._bent(features) - self.centre) / self.scale

    def _bent(self, features: Array) -> Array:
        values, bent = features[:, self.columns] - self.origin, self.knee > 0
        if bent.any():
            values[:, bent] = np.arcsinh(values[:, bent] / self.knee[bent])
        return values

    def _standardised(self, features: Array, weights: Array) -> Scaler:
        centre, scale = moments(self._bent(features), weights)
        scale[self.n_graded :] = self.scale[self.n_graded :]
        return replace(self, centre=centre, scale=scale)


def moments(values: Array, weights: Array) -> tuple[Any, Any]:
    """The weighted mean and standard deviation along the rows."""
    mean = weights @ values / weights.sum()
    return mean, np.sqrt(weights @ (values - mean) ** 2 / weights.sum())


def snapped(values: Array) -> Array:
    """Standardised values on a fine grid. A change of units moves only their last bits, which
    an optimiser would amplify; on the grid it sees the very same numbers."""
    return np.round(values * 2.0**20) / 2.0**20


def _long_tail(values: Array, weights: Array) -> tuple[float, float]:
    def quantile(data: Array, level: float, w: Array) -> float:
        return float(np.quantile(data, level, weights=w, method="inverted_cdf"))

    mean, std = moments(values, weights)
    z = (values - mean) / std
    skew, kurtosis = (weights @ z**power / weights.sum() for power in (3, 4))
    if abs(skew) < 1.5 and kurtosis < 10:
        return 0.0, 0.0
    one_sided = abs(skew) >= 1.5
    origin = quantile(values, 0.5 - 0.4899 * np.sign(skew) * one_sided, weights)
    away = values != origin
    knee = quantile(np.abs(values[away] - origin), 0.2501 if one_sided else 0.7501, weights[away])
    return origin, knee


def _log_shift(values: Array) -> float:
    """How far below the lowest of these sorted values a logarithm's zero must lie to space them
    most evenly, or 0 if they span no decades. A dilution series gives its own zero, and neither
    a blank among the values nor a shift of them all gets in the way."""
    if len(values) < _LEAST_VALUES:
        return 0.0
    ranks = np.linspace(0, len(values) - 1, min(len(values), _MOST_VALUES)).astype(int)
    above = values[ranks] - values[0]
    if np.median(above) > above[-1] / 4:
        return 0.0
    shifts = above[1] * 2.0 ** np.arange(-8, 16, 0.25)
    logs = np.log1p(above / shifts[:, None])
    evenness = logs @ (ranks - ranks.mean()) / logs.std(1)
    shift = float(shifts[np.argmax(evenness)])
    return shift if above[-1] > _WIDE_SPAN * shift else 0.0
