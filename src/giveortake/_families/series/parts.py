"""What a series is a sum of. Each part has one variance, and a setting is a value for each.

Sizes are measured in jumps: the typical change from one time to the next that neither a season
nor an input explains. Times are measured in steps.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from giveortake._core.types import Array
from giveortake._families.series.process import Process
from giveortake._families.series.terms import DRIFT, LEVEL, Dial, Inputs

NOISE, SHOCK = 0, 1
"""The first two parts: each row's own noise, and what the rows of one cell have in common."""

# Departures fade over 1.5 steps, or 8 times that, and so on. Mixed, they give the times between.
_QUICKEST_FADE, _FADE_RATIO, _MOST_FADES = 1.5, 8.0, 4
# A change of slope lasts for these shares of the span.
_SLOPE_LIVES = (0.04, 0.4)
# The powers of a harmonic's number by which its variance falls, in a smooth and a sharp season.
_SMOOTH, _SHARP = 4.0, 0.5
# The prior std of the log of a variance: a part may well be 3 times wider or narrower than usual.
PRIOR_STD = 2.5
# The intercept's prior variance, as a multiple of the variance of the values.
_OPEN_LEVEL = 100.0

# The usual variances, in squared jumps. They were chosen on simulated series and on origins inside
# the training years of real ones; forecasts change by about 1% if one is multiplied by 5.
_NOISE, _SHOCK, _FADING = 0.2, 0.05, 0.08
# What the level, a fading slope and a season gather over the span: no part is favoured by length.
_LEVEL_WALK, _SLOPE_WALK, _SEASON_WALK = 6.0, 0.25, 0.3
_SPAN_PADDING = 20.0  # lest a few points be expected to show as much as that
# As shares of the variance of the values: the steady trend, and each kind of input's effect.
_TREND = 0.2
_EFFECTS = {"line": 0.3, "curve": 0.003, "product": 0.001}
# Times the std of the values: a season lies between the size of a jump and that of all change.
_SEASON = 0.05
# A series' own trend and season, beside the common ones.
_OWN = 0.25
# Where no cell has two rows, a shock cannot be told from noise, and is kept out of the way.
_NO_SHOCK = 1e-6


class Part(NamedTuple):
    usual: float
    """The median of the prior of its variance."""
    start: Array
    drive: Array
    pooled: Array
    """Its share of the prior variance of each coefficient that all series have in common."""


class Sizes(NamedTuple):
    """Variances, in squared jumps, that the priors are scaled by."""

    within: float
    """Of the values of a series about their mean."""
    overall: float
    noise: float | None
    """Of the rows of one cell, if any cell has several."""


@dataclass(frozen=True)
class Parts:
    rates: Array
    usual: Array
    starts: Array
    drives: Array
    pooled: Array
    fixed: Array
    """The prior variances of coefficients that no setting changes."""
    tide: slice
    """Its coefficients, which follow those of the level, the trend and the seasons."""

    @property
    def wandering(self) -> Array:
        """Which parts keep changing at random."""
        return np.logical_or(self.drives.any((1, 2)), self.pooled[:, self.tide].any(1))

    @property
    def timely(self) -> Array:
        """Which parts change with time at all."""
        steady = slice(DRIFT, self.tide.start)
        return self.wandering | self.pooled[:, steady].any(1) | self.starts[:, steady].any((1, 2))

    def process(self, setting: Array) -> Process:
        start = np.tensordot(setting, self.starts, 1)
        return Process(self.rates, start, np.tensordot(setting, self.drives, 1))

    def prior(self, setting: Array) -> Array:
        """The prior variance of each common coefficient."""
        return self.fixed + setting @ self.pooled


def lifetimes(span: float) -> tuple[Array, Array]:
    """Of the departures from the level, and of the changes of slope."""
    fades = _QUICKEST_FADE * _FADE_RATIO ** np.arange(_MOST_FADES)
    slopes = np.maximum(span * np.array(_SLOPE_LIVES), 2.0)
    return fades[fades <= max(span / 4, _QUICKEST_FADE)], slopes


def list_parts(dial: Dial, inputs: Inputs, sizes: Sizes, several: bool) -> Parts:
    """The common coefficients are those of the dial, and then those of the inputs."""
    fades, slopes = lifetimes(dial.span)
    rates = np.concatenate([np.zeros(dial.n_lasting), 1 / fades, 1 / slopes])
    span = dial.span + _SPAN_PADDING
    kinds = inputs.kinds()
    n_common = dial.n_common + sum(len(columns) for _, columns in kinds)
    one = np.eye(len(rates))
    nothing = Part(0.0, np.zeros(one.shape), np.zeros(one.shape), np.zeros(n_common))

    def common(usual: float, columns: Array | int, shares: Array | float = 1.0) -> Part:
        pooled = np.zeros(n_common)
        pooled[columns] = shares
        return nothing._replace(usual=usual, pooled=pooled)

    if sizes.noise is None:
        parts = [nothing._replace(usual=_NOISE), nothing._replace(usual=_NO_SHOCK)]
    else:
        parts = [nothing._replace(usual=sizes.noise), nothing._replace(usual=_SHOCK)]
    parts.append(nothing._replace(usual=_LEVEL_WALK / span, drive=np.diag(one[LEVEL])))
    for element, life in enumerate(fades, dial.n_lasting):
        shape = np.diag(one[element])
        parts.append(nothing._replace(usual=_FADING, start=shape, drive=2 * shape / life))
    for element, life in enumerate(slopes, dial.n_lasting + len(fades)):
        # A slope that fades moves the level for good, and a gap that fades hides the move at first.
        both = one[LEVEL] - one[element]
        shape = life**2 * np.outer(both, both)
        usual = _SLOPE_WALK / (span * life)
        parts.append(nothing._replace(usual=usual, start=shape, drive=2 * shape / life))

    lasting = [(_TREND * sizes.within, np.array([DRIFT]), np.ones(1))]
    first = DRIFT + 1
    for cycle in dial.cycles:
        elements = first + np.arange(2 * len(cycle.harmonics))
        first += len(elements)
        for power in (_SMOOTH, _SHARP) if len(cycle.harmonics) > 1 else (_SHARP,):
            shares = np.tile(cycle.harmonics**-power / np.sum(cycle.harmonics**-power), 2)
            lasting.append((_SEASON * np.sqrt(sizes.within), elements, shares))
            shape = np.diag(shares @ one[elements])
            parts.append(nothing._replace(usual=_SEASON_WALK / span, drive=shape))
    for usual, elements, shares in lasting:
        parts.append(common(usual, elements, shares))
        if several:
            parts.append(
                nothing._replace(usual=_OWN * usual, start=np.diag(shares @ one[elements]))
            )
    if several:
        parts.append(nothing._replace(usual=sizes.overall, start=np.diag(one[LEVEL])))
        parts.append(common(_LEVEL_WALK / span, np.arange(dial.n_lasting, dial.n_common)))

    share = sizes.within / max(len(inputs.features), 1)
    for kind, columns in kinds:
        parts.append(common(_EFFECTS[kind] * share, dial.n_common + columns))
    fixed = common(1.0, LEVEL, _OPEN_LEVEL * sizes.overall).pooled
    usuals, starts, drives, pooled = (np.array(values) for values in zip(*parts, strict=True))
    return Parts(rates, usuals, starts, drives, pooled, fixed, slice(dial.n_lasting, dial.n_common))
