"""A model's spread, made to grow with the horizon as its held-out errors do."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._families.family import Change, Model, Shared
from giveortake._families.series.timeline import Timeline
from giveortake._families.series.updating import series_in
from giveortake.distributions import Mixture
from giveortake.distributions._mixture import as_mixture, mixture

# The prior std of the power. A model that takes a random walk for a constant needs 0.5.
_POWER_PRIOR_STD = 0.15
_STEEPEST = 1.0
# Errors are scored as Student-t, so that one wild row does not set the power.
_DEGREES = 8.0
_LEAST_ORIGINS = 3


@record("widening")
@dataclass(frozen=True)
class Widening:
    """A factor on the std that is 1 at the usual horizon, and grows as a power of the horizon."""

    usual: float
    power: float

    @classmethod
    def fit(cls, errors: Array, horizons: Array, origins: Array, weights: Array) -> Widening:
        """From errors in predicted stds. The power is shrunk as far as the origins disagree on it.

        The errors from one origin move together, so only other origins can confirm what they show.
        """
        usual, each = float(np.average(horizons, weights=weights)), np.unique(origins)
        if len(each) < _LEAST_ORIGINS or not errors.any():
            return cls(usual, 0.0)
        logs = np.log(cls(usual, 1.0).factors(horizons))
        rows = np.array([errors, logs, weights])
        left_out = [_power(*rows[:, origins != origin]) for origin in each]
        independent = 1 / max(2 * len(logs) * logs.var(), 1e-9)
        variance = max(np.var(left_out) * (len(each) - 1), independent)  # the jackknife's
        trust = _POWER_PRIOR_STD**2 / (_POWER_PRIOR_STD**2 + variance)
        return cls(usual, float(max(trust * _power(*rows), 0.0)))

    def factors(self, horizons: Array) -> Array:
        """A little is added to each horizon, so that the spread does not vanish at the origin."""
        floor = self.usual / 4
        return ((np.maximum(horizons, 0) + floor) / (self.usual + floor)) ** self.power

    def apply(self, dist: Mixture, horizons: Array) -> Mixture:
        """What is added is ignorance: later rows would have told."""
        squares = self.factors(horizons)[:, None] ** 2
        noise = dist._noise * np.minimum(squares, 1)
        ignorance = (dist._noise + dist._ignorance) * squares - noise
        return mixture(dist.weights, dist.means, noise, np.maximum(ignorance, 0), dist.members)


@record("by horizon")
@dataclass(frozen=True)
class ByHorizon:
    model: Model
    timeline: Timeline
    origin: float
    """The last training time."""
    widening: Widening
    ends: Array | None = None
    """Of each series that was given later rows: its label, and its last time. Sorted."""

    def predict(self, features: Array) -> Mixture:
        dist = as_mixture(self.model.predict(features))
        return self.widening.apply(dist, self._horizons(features))

    def shared(self, features: Array) -> Shared:
        factors = self.widening.factors(self._horizons(features))[:, None]
        return self.model.shared(features).times(factors)

    def mapped(self, change: Change, features: Array) -> Model:
        """Only a series model learns from later rows, and only of their own series."""
        if not series_in(self.model, features):
            return self
        ends = dict([] if self.ends is None else self.ends.tolist())
        labels, times = self.timeline.labels(features), self.timeline.times(features)
        for label, time in zip(labels.tolist(), times.tolist(), strict=True):
            if time > ends.get(label, self.origin):
                ends[label] = time
        later = np.array(sorted(ends.items())) if ends else None
        return replace(self, model=change(self.model, 0.0), ends=later)

    def _horizons(self, features: Array) -> Array:
        origins = np.full(len(features), self.origin)
        if self.ends is not None:
            labels, (known, ends) = self.timeline.labels(features), self.ends.T
            at = np.minimum(np.searchsorted(known, labels), len(known) - 1)
            origins = np.where(known[at] == labels, ends[at], origins)
        horizons = self.timeline.times(features) - origins
        return np.where(np.isnan(horizons), self.widening.usual, horizons)


def _power(errors: Array, logs: Array, weights: Array) -> float:
    """The likeliest slope of the log of the errors' scale against `logs`."""
    shares = weights / weights.sum()
    squares = errors**2 / max(shares @ errors**2, 1e-300)

    def cost(line: Array) -> tuple[float, Array]:
        log_stds = line[0] + line[1] * logs
        ratios = squares * np.exp(-2 * log_stds) / _DEGREES
        slopes = shares * (1 - (_DEGREES + 1) * ratios / (1 + ratios))
        value = shares @ (log_stds + (_DEGREES + 1) / 2 * np.log1p(ratios))
        return value, np.array([slopes.sum(), slopes @ logs])

    bounds = [(-10, 10), (-_STEEPEST, _STEEPEST)]
    return float(optimize.minimize(cost, np.zeros(2), jac=True, bounds=bounds).x[1])
