"""Features on a common scale, for the models that measure distances or follow gradients."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array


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
        plain = cls(columns, len(graded), origin, knee, np.zeros(()), np.ones(()))
        centre, scale = moments(plain.transform(features), weights)
        scale[len(graded) :] = (high - low)[columns[len(graded) :]]
        return replace(plain, centre=centre, scale=scale)

    def transform(self, features: Array) -> Array:
        values, bent = features[:, self.columns] - self.origin, self.knee > 0
        values[:, bent] = np.arcsinh(values[:, bent] / self.knee[bent])
        return (values - self.centre) / self.scale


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
