"""The mean and the two variances of a normal or log-normal value, clipped and rounded.

The outcome g(u) rises with a standard normal u. From its least likely value it climbs by jumps,
one at the edge of each cell, and then along a ramp where cells are too fine to count. What the
ramp misses of those cells is made up by a few more jumps at its ends (Euler–Maclaurin). Every
moment is then a short sum over the jumps plus a closed form for the ramp.

The ignorance is the variance of E[g | the model's function]. If that function explains a share
ρ of u's variance, Mehler's formula gives Σ ρᵏ aₖ², where aₖ are g's Hermite coefficients.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from giveortake._core.types import Array
from giveortake.distributions._values import Values

# In standard deviations. The chance of lying further out is 4e-11.
_REACH = 6.5
# A std of this many steps lets a ramp stand in for the cells, to a few millionths of a step.
_FINE = 2.0
# Close to its floor a log-normal bends too sharply for a ramp, however wide it is. In steps.
_LOG_CELLS = 8.0
# A midpoint sum less its integral is δ/24 − 17δ³/5760 + 367δ⁵/967680 in central differences at
# the ends. These are the places, in steps from an end, and the weights that those add up to.
_END_PLACES = np.arange(6) - 2.5
_END_WEIGHTS = (
    np.array([0, 0, -1, 1, 0, 0]) / 24
    - np.array([0, -1, 3, -3, 1, 0]) * 17 / 5760
    + np.array([-1, 5, -10, 10, -5, 1]) * 367 / 967680
)
# In standard deviations. On a shorter ramp the closed form cancels, and a midpoint is as good.
_SHORT = 1e-3
# Pairs of (largest ρ, terms of Mehler's series): most components need very few.
_TERMS = ((0.1, 3), (1.0, 16))


@dataclass(frozen=True)
class Latent:
    """Flat arrays of normals; with a `shift`, they describe ln(y + shift)."""

    mean: Array
    std: Array
    shift: float | None

    def take(self, which: Array) -> Latent:
        return Latent(self.mean[which], self.std[which], self.shift)

    def value(self, u: Array | float) -> Array:
        latent = self.mean + self.std * u
        return latent if self.shift is None else np.exp(np.minimum(latent, 300)) - self.shift

    def score(self, y: Array) -> Array:
        if self.shift is not None:
            y = np.log(np.maximum(y + self.shift, 1e-300))
        return (y - self.mean) / self.std

    def span(self) -> tuple[Array, Array]:
        """The values between which all that matters to the variance happens."""
        tilt = 0.0 if self.shift is None else 2 * self.std
        return self.value(-_REACH), self.value(_REACH + tilt)

    def fine_from(self, step: float) -> Array:
        """The value above which cells are fine beside the spread."""
        if self.shift is None:
            return np.where(self.std >= _FINE * step, -np.inf, np.inf)
        return step * (_FINE / self.std + _LOG_CELLS) - self.shift

    def untouched(self, values: Values) -> Array:
        """Which are out of reach of both bounds, and too wide to notice the step."""
        least, most = self.span()
        inside = (values.low < least) & (most < values.high)
        return inside & (self.fine_from(values.step) <= least) if values.step else inside


class _Jumps(NamedTuple):
    owner: Array
    place: Array
    size: Array


class Outcome:
    """Each normal's g, as jumps and a ramp."""

    def __init__(self, latent: Latent, values: Values) -> None:
        self.latent, self.step = latent, values.step
        least, most = latent.span()
        self.start, self.top = values.nearest(least), values.nearest(most)
        self.foot = self.start
        self.sheppard = np.zeros(len(least))
        self.jumps = _Jumps(np.zeros(0, int), np.zeros(0), np.zeros(0))
        if values.step:
            self.foot = np.clip(values.nearest(latent.fine_from(values.step)), self.start, self.top)
            self._count_cells(values, least)
        self.scores = latent.take(self.jumps.owner).score(self.jumps.place)
        self.on_ramp = np.flatnonzero(self.foot < self.top)
        self.ramp = _Ramp(
            latent.take(self.on_ramp), self.foot[self.on_ramp], self.top[self.on_ramp]
        )

    def _count_cells(self, values: Values, least: Array) -> None:
        step, has_ramp = values.step, self.foot < self.top
        counts = np.rint((self.foot - self.start) / step).astype(int)
        owner, cell = ragged(counts)
        parts = [_Jumps(owner, self.start[owner] + (cell + 0.5) * step, np.full(len(owner), step))]
        # Where a ramp starts out of reach, its end's jumps add up to Sheppard's correction.
        felt = (counts > 0) | (least < values.low)
        self.sheppard = np.where(has_ramp & ~felt, step**2 / 12, 0.0)
        for near, end, sign in ((felt, self.foot, 1), (self.top == values.high, self.top, -1)):
            owner = np.flatnonzero(has_ramp & near)
            if not len(owner):
                continue
            places = end[owner, None] + step * _END_PLACES
            sizes = np.tile(sign * step * _END_WEIGHTS, len(owner))
            parts.append(_Jumps(owner.repeat(len(_END_PLACES)), places.ravel(), sizes))
        self.jumps = _Jumps(*map(np.concatenate, zip(*parts, strict=True)))

    def mean(self) -> Array:
        rise = self._total(self.jumps.size * special.ndtr(-self.scores))
        if len(self.on_ramp):
            rise[self.on_ramp] += self.ramp.moments()[0]
        return np.clip(self.start + rise, self.start, self.top)

    def variance(self) -> tuple[Array, Array]:
        """The mean and the variance."""
        expected = self.jumps.size * special.ndtr(-self.scores)
        rise = self._total(expected)
        square = self._total(2 * (self.jumps.place - self.start[self.jumps.owner]) * expected)
        first, second = self.ramp.moments()
        rise[self.on_ramp] += first
        square[self.on_ramp] += second + 2 * (self.foot - self.start)[self.on_ramp] * first
        return self.start + rise, np.maximum(square + self.sheppard - rise**2, 0.0)

    def ignorance(self, variance: Array, share: Array, terms: int) -> Array:
        """Mehler's series, with what its first terms leave of the variance shared out by form."""
        current, previous = self.jumps.size * _density(self.scores), np.zeros(len(self.scores))
        explained, left = np.zeros(len(share)), variance.copy()
        for order, along_ramp in enumerate(self.ramp.hermite(terms), start=1):
            coefficient = self._total(current)
            coefficient[self.on_ramp] += along_ramp
            term = coefficient**2 / special.gamma(order + 1)
            explained += share**order * term
            left -= term
            current, previous = self.scores * current - (order - 1) * previous, current
        left = np.maximum(left, 0.0)
        rest = np.minimum(self._explained_rest(left, share, terms), left * share ** (terms + 1))
        return np.minimum(explained + rest, variance)

    def _explained_rest(self, left: Array, share: Array, terms: int) -> Array:
        """Later terms fall as k^−1.5 for a jump and k^−2.5 for a kink, whose sums are known."""
        decay = -(terms + 0.5) * np.log(share)
        of_jump = np.exp(-decay) - np.sqrt(np.pi * decay) * special.erfc(np.sqrt(decay))
        of_kink = np.exp(-decay) - 2 * decay * of_jump
        if not self.step:
            return left * of_kink
        # Many cells make a sawtooth, whose terms all lie near the order (2π std / step)².
        middle = np.clip(self.latent.value(0.0), self.start, self.top)
        cells = 1 / (self.latent.score(middle + self.step) - self.latent.score(middle) + 1e-12)
        order = (2 * np.pi * cells) ** 2
        blur = np.minimum(order * (1 - share), 700.0)
        # The mean of exp(−blur n²) under weights 1/n², by its expansion at each end.
        of_sawtooth = 1 - 6 / np.pi**2 * np.sqrt(np.pi * blur) + 3 / np.pi**2 * blur
        of_sawtooth = np.where(blur < 1.3, of_sawtooth, 6 / np.pi**2 * np.exp(-blur))
        inside = special.ndtr(self.latent.score(self.top))
        inside -= special.ndtr(self.latent.score(self.start))
        sawtooth = np.minimum(left, inside * self.step**2 / 12)
        of_many = sawtooth * of_sawtooth + (left - sawtooth) * of_kink
        return np.where(order > terms, of_many, left * of_jump)

    def _total(self, values: Array) -> Array:
        return np.bincount(self.jumps.owner, values, len(self.start)).astype(float, copy=False)


class _Ramp:
    """clip(y, foot, top) − foot."""

    def __init__(self, latent: Latent, foot: Array, top: Array) -> None:
        self.latent, self.foot, self.top = latent, foot, top
        self.low, self.high = latent.score(foot), latent.score(top)

    def moments(self) -> tuple[Array, Array]:
        """Its mean and its mean square."""
        low, high, std = self.low, self.high, self.latent.std
        height, beyond = self.top - self.foot, special.ndtr(-high)
        inside = special.ndtr(-low) - beyond
        if self.latent.shift is None:
            at_low, at_high = _density(low), _density(high)
            first = std * (at_low - at_high - low * inside)
            second = std**2 * ((1 + low**2) * inside - low * at_low + (2 * low - high) * at_high)
        else:
            foot, once, twice = self.foot + self.latent.shift, self._partial(1), self._partial(2)
            first = once - foot * inside
            second = twice - 2 * foot * once + foot**2 * inside
        short = high - low < _SHORT
        first = np.where(short, height * inside / 2, first)
        second = np.where(short, height**2 * inside / 3, second)
        return first + height * beyond, second + height**2 * beyond

    def hermite(self, terms: int) -> list[Array]:
        """E[g′(u) Heₙ(u)] for n below `terms`, by parts."""
        std, ends = self.latent.std, np.stack([self.low, self.high])
        current, previous = _density(ends), np.zeros(ends.shape)
        if self.latent.shift is None:
            growth, integral = np.zeros(()), self._partial(0)
        else:
            growth, integral = std, self._partial(1)
            current *= np.stack([self.foot, self.top]) + self.latent.shift
        coefficients = []
        for order in range(terms):
            coefficients.append(std * integral)
            integral = current[0] - current[1] + growth * integral
            current, previous = ends * current - order * previous, current
        return coefficients

    def _partial(self, power: int) -> Array:
        """E[exp(power × latent)] over the ramp alone."""
        tilt = power * self.latent.std
        low, high = self.low - tilt, self.high - tilt
        side = np.where(low > 0, -1.0, 1.0)
        chance = side * (special.ndtr(side * high) - special.ndtr(side * low))
        return np.exp(np.minimum(power * self.latent.mean + tilt**2 / 2, 700)) * chance


def limited_variances(latent: Latent, share: Array, values: Values) -> Array:
    """Rows of the mean, the noise and the ignorance, given each normal's share of ignorance."""
    result = np.zeros((3, len(share)))
    done = np.zeros(len(share), bool)
    for largest, terms in ((0.0, 0), *_TERMS):
        chosen = ~done & (share <= largest)
        done |= chosen
        if not chosen.any():
            continue
        outcome = Outcome(latent.take(chosen), values)
        mean, variance = outcome.variance()
        ignorance = outcome.ignorance(variance, share[chosen], terms) if terms else 0 * variance
        result[:, chosen] = mean, variance - ignorance, ignorance
    return result


def ragged(counts: Array) -> tuple[Array, Array]:
    """For counts of 2 and 3: the owners 0 0 1 1 1, and the positions 0 1 0 1 2."""
    owner = np.arange(len(counts)).repeat(counts)
    return owner, np.arange(len(owner)) - (counts.cumsum() - counts)[owner]


def _density(u: Array) -> Array:
    return np.exp(-0.5 * u * u) / np.sqrt(2 * np.pi)
