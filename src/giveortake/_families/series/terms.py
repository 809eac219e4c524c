"""The columns that the model regresses on: functions of the time, and of the other inputs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.calendars import wall
from giveortake._families.series.cycles import Cycle
from giveortake._families.series.process import Moments

LEVEL, DRIFT = 0, 1
"""The first two elements of the state. The seasons' waves follow, and then what decays."""

_BENDS = np.arange(1, 7)
# Beyond these numbers of inputs, curves and products cost more time than they are worth here.
_MOST_CURVES = 16
_MOST_CROSSED = 10
_LEAST_VALUES_TO_BEND = 3
# Up to this many inputs, each has prior variances of its own.
_FEW_INPUTS = 6
# The tide's knots are closest around the last time, and reach many spans beyond it.
_KNOTS_BEHIND, _KNOTS_AHEAD, _SPANS_AHEAD = 40, 24, 8


def tide_knots(span: float) -> Array:
    behind = np.round(np.linspace(0, np.sqrt(span), _KNOTS_BEHIND) ** 2)
    ahead = np.round(np.geomspace(1, _SPANS_AHEAD * span, _KNOTS_AHEAD))
    return span + np.unique(np.concatenate([-behind, ahead]))


@record("series.dial")
@dataclass(frozen=True)
class Dial:
    """How a time reads the state."""

    first: float
    step: float
    span: float
    """In steps, like every time inside the model."""
    cycles: list[Cycle]
    n_decaying: int
    knots: Array
    """Where the tide may turn: a random walk that all series follow. None for one series."""
    zone: str = ""
    """Whose wall clock the seasons follow."""

    @property
    def n_lasting(self) -> int:
        return 2 + 2 * sum(len(cycle.harmonics) for cycle in self.cycles)

    @property
    def n_common(self) -> int:
        return self.n_lasting + len(self.knots[1:])

    def common(self, at: Moments) -> Array:
        """The columns of time whose coefficients all series have in common."""
        gaps = np.diff(self.knots)
        tide = np.clip(at.times[:, None] - self.knots[:-1], 0, gaps) / np.sqrt(gaps)
        return np.hstack([at.readings[:, : self.n_lasting], tide])

    def steps(self, times: Array) -> Array:
        return (times - self.first) / self.step

    def local(self, steps: Array) -> Array:
        """The same moments, by the wall clock."""
        days = self.first + steps * self.step
        return steps + (wall(days, self.zone) - days) / self.step if self.zone else steps

    def at(self, steps: Array) -> Moments:
        ones, local = np.ones((len(steps), 1)), self.local(steps)
        line = (steps / self.span - 0.5)[:, None]
        waves = [cycle.waves(local) for cycle in self.cycles]
        return Moments(steps, np.hstack([ones, line, *waves, ones.repeat(self.n_decaying, 1)]))


@record("series.inputs")
@dataclass(frozen=True)
class Inputs:
    """A line in each input, a curve in each number, and products of pairs.

    Only the lines go on outside the range of the training rows.
    """

    features: Array
    centres: Array
    scales: Array
    lows: Array
    highs: Array
    curved: Array
    crossed: Array
    """Like `curved`, positions among `features`."""

    @classmethod
    def fit(cls, features: Array, used: Array) -> Inputs:
        chosen = np.flatnonzero(used & (np.ptp(features, axis=0) > 0))
        values = features[:, chosen]
        sizes = np.array([len(np.unique(column)) for column in values.T])
        curved = np.flatnonzero(sizes >= _LEAST_VALUES_TO_BEND)
        crossed = np.arange(len(chosen)) if len(chosen) <= _MOST_CROSSED else curved
        return cls(
            chosen,
            values.mean(0),
            values.std(0),
            values.min(0),
            values.max(0),
            curved if len(curved) <= _MOST_CURVES else curved[:0],
            crossed if len(crossed) <= _MOST_CROSSED else crossed[:0],
        )

    def lines(self, features: Array) -> Array:
        return (features[:, self.features] - self.centres) / self.scales

    def expand(self, features: Array) -> Array:
        inside = np.clip(features[:, self.features], self.lows, self.highs)
        shares = ((inside - self.lows) / (self.highs - self.lows))[:, self.curved]
        curves = np.cos(np.pi * shares[:, :, None] * _BENDS) / _BENDS
        crossed = ((inside - self.centres) / self.scales)[:, self.crossed]
        first, second = np.triu_indices(len(self.crossed), 1)
        curves = curves.reshape(len(features), len(self.curved) * len(_BENDS))
        return np.hstack([self.lines(features), curves, crossed[:, first] * crossed[:, second]])

    def kinds(self) -> list[tuple[str, Array]]:
        """The sets of expanded columns that share a prior variance."""
        n_lines, n_crossed = len(self.features), len(self.crossed)
        lines = np.arange(n_lines)
        curves = n_lines + np.arange(len(self.curved) * len(_BENDS))
        products = n_lines + len(curves) + np.arange(n_crossed * (n_crossed - 1) // 2)
        if n_lines <= _FEW_INPUTS:
            kinds = [("line", one) for one in lines[:, None]]
            kinds += [("curve", one) for one in curves.reshape(-1, len(_BENDS))]
        else:
            kinds = [("line", lines), ("curve", curves)]
        return [kind for kind in [*kinds, ("product", products)] if len(kind[1])]
