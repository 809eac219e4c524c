"""A state that drifts in continuous time, and the covariances of what is read from it.

Each element of the state z decays at its own rate and is pushed by noise: dz = −rate·z dt + dW.
A row at time t reads `readings @ z(t)`. Every covariance has a closed form, so that uneven times
and gaps need no grid.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array

# A decay is cut off at exp(−60), which is as good as 0 and avoids slow subnormal numbers.
_FORGOTTEN = 60.0


class Moments(NamedTuple):
    """Times, none of them negative, and how a row at each reads the state."""

    times: Array
    readings: Array

    def take(self, rows: Array | slice) -> Moments:
        return Moments(self.times[rows], self.readings[rows])

    def since(self, start: Array | float) -> Moments:
        return Moments(self.times - start, self.readings)


@record("series.process")
@dataclass(frozen=True)
class Process:
    rates: Array
    start: Array
    """The covariance of the state at time 0."""
    drive: Array
    """The covariance of dW for each unit of time."""

    def starting(self, covariance: Array | float) -> Process:
        return replace(self, start=np.broadcast_to(covariance, self.drive.shape))

    def decay(self, times: Array | float) -> Array:
        """What is left of each element of the state after these times."""
        return _decay(np.multiply.outer(times, self.rates))

    def state_covariance(self, time: float) -> Array:
        left = self.decay(time)
        gathered = _gathered(np.add.outer(self.rates, self.rates), time)
        return self.start * np.outer(left, left) + self.drive * gathered

    def with_state(self, at: Moments) -> Array:
        """The covariance of each row's value with the state at the row's own time."""
        left = self.decay(at.times)
        result = (at.readings * left) @ self.start * left
        rates, kinds = np.unique(self.rates, return_inverse=True)
        for kind, rate in enumerate(rates):
            elements = kinds == kind
            pushed = at.readings[:, elements] @ self.drive[elements]
            result += pushed * _gathered(rate + rates, at.times[:, None])[:, kinds]
        return result

    def variances(self, at: Moments) -> Array:
        return np.einsum("nd,nd->n", self.with_state(at), at.readings)

    def between(self, first: Moments, second: Moments) -> Array:
        """The covariance of each of the first rows with each of the second."""
        forwards = self.onwards(self.with_state(first), first.times, second)
        if second is first:
            backwards = forwards
        else:
            backwards = self.onwards(self.with_state(second), second.times, first)
        return np.where(first.times[:, None] <= second.times, forwards, backwards.T)

    def onwards(self, with_state: Array, times: Array, later: Moments) -> Array:
        """Like `between`, but right only where the second row is no earlier than the first."""
        gaps = np.maximum(later.times - times[:, None], 0.0)
        result = np.zeros(gaps.shape)
        for rate in np.unique(self.rates[with_state.any(0)]):
            elements = self.rates == rate
            part = with_state[:, elements] @ later.readings[:, elements].T
            if rate > 0:
                part *= _decay(rate * gaps)
            result += part
        return result


def _decay(exponents: Array) -> Array:
    return np.exp(-np.minimum(exponents, _FORGOTTEN))


def _gathered(rates: Array, times: Array | float) -> Array:
    """The integral of exp(−rate·s) from 0 to each time."""
    decaying = rates > 0
    return np.where(decaying, -np.expm1(-rates * times) / np.where(decaying, rates, 1.0), times)
