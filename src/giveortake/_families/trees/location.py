"""A location that keeps an order: each member's rises, or falls, with some of the inputs.

Normals whose weights and variances stay put, and whose means all rise, have quantiles that all
rise. So the rest of such a model sees only the other inputs.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.sampling import even_sample
from giveortake._families.family import Change, Model, Shared, Task
from giveortake._families.trees.boosted import Boosted
from giveortake._families.trees.boosting import Boosting, Options, boost
from giveortake._families.trees.ramps import Ramps, fit_ramps
from giveortake._families.trees.rows import TreeRows
from giveortake._families.trees.sample import MEMBERS, Inputs, judges
from giveortake.distributions import Mixture
from giveortake.distributions._mixture import as_mixture, mixture

_LEAST_BOOSTED_ROWS = 40
# Of the members' departures. Its square is what their average has less than the two that judge.
_DEPARTURE = float(np.sqrt(1 / 2 - 1 / MEMBERS))
# Beyond the rows the members go on at these multiples of the last slope. With only one that stays
# flat, 90% intervals held 0.87 there in the audit: too little of a plateau.
_ONWARD = np.array([0.0, 0.0, 0.0, 0.5, 0.9, 1.3, 1.9, 3.0])
# That slope is at least this share of the average one, and of the noise over the input's range.
_LEAST_ONWARD = 0.2
# The members' weights are not quite equal. Far out the members part, and with equal weights a round
# level such as the median would fall in a gap between two, where rounding decides the quantile.
_WEIGHTS = 1 / MEMBERS + np.pi * 1e-5 * (MEMBERS * np.eye(MEMBERS)[-1] - 1)
# A member lacks a quarter of the rows, so the estimate has thrice their variance (jackknife).
_JACKKNIFE = 3.0
# On diamonds, ramps of this share end with 0.82 of the CRPS that whole ones give.
_FLATTER = 0.3
_MOST_UNKNOWN = 0.5
_TYPICAL_ROWS = 200


@record("monotone location")
@dataclass(frozen=True)
class Location:
    inputs: Inputs
    ramps: Ramps
    boosted: Boosted | None
    places: Array
    """Of the ordered inputs."""
    onward: Array
    """Shape (2, ordered inputs): the change over one more range, below the rows and above them."""
    scale: float
    """From standard units to latent ones."""

    def __post_init__(self) -> None:
        width, boosted = len(self.inputs.columns), self.boosted
        sound = (
            (len(self.ramps.knots), self.onward.shape) == (width, (2, len(self.places)))
            and (boosted is None or (boosted.n_columns, boosted.n_members) == (width, MEMBERS))
            and np.all(self.places < width)
        )
        if not sound:
            raise ValueError("The parts of a monotone location do not match.")

    def by_member(self, inputs: Array) -> Array:
        """Shape (rows, members), in standard units, flat beyond the rows."""
        smooth = self.ramps.by_member(inputs)
        return smooth if self.boosted is None else smooth + self.boosted.by_member(inputs)

    def shifts(self, features: Array) -> Array:
        """The same in latent units, as predictions have them."""
        inputs, places = self.inputs.read(features), self.places
        each, lows, highs = (
            self.by_member(inputs),
            self.inputs.lows[places],
            self.inputs.highs[places],
        )
        ranges = (inputs - self.inputs.ordinary(inputs))[:, places] / (highs - lows)
        onward = np.arcsinh(ranges) * np.where(ranges < 0, *self.onward)
        mean = each.mean(1, keepdims=True)
        # Each input's slopes go to the members in another turn, so that they do not cancel.
        rates = np.array([np.roll(_ONWARD, 3 * at) for at in range(len(places))])
        return self.scale * (mean + _DEPARTURE * (each - mean) + onward @ rates)


@record("located")
@dataclass(frozen=True)
class Located:
    location: Location
    rest: Model
    unknown: float
    """The share of the rest's noise that is ignorance of the location."""

    def predict(self, features: Array) -> Mixture:
        shifts, rest = self.location.shifts(features), as_mixture(self.rest.predict(features))
        moved, n_members = self.unknown * rest._noise, rest.members.max() + 1
        parts = rest.weights, rest.means, rest._noise - moved, rest._ignorance + moved
        weights, means, noise, ignorance = (np.tile(own, MEMBERS) for own in parts)
        weights = weights * _WEIGHTS.repeat(len(rest.members))
        members = (rest.members + n_members * np.arange(MEMBERS)[:, None]).ravel()
        means = means + shifts.repeat(len(rest.members), axis=1)
        return mixture(weights, means, noise, ignorance, members)

    def mapped(self, change: Change, features: Array) -> Model:
        return replace(self, rest=change(self.rest, self.location.shifts(features).mean(1)))

    def shared(self, features: Array) -> Shared:
        shifts, rest = self.location.shifts(features), as_mixture(self.rest.predict(features))
        departures = (shifts - shifts.mean(1, keepdims=True)) / np.sqrt(MEMBERS)
        sizes = np.maximum(np.vecdot(departures, departures), 1e-200)
        factors = np.sqrt(1 + self.unknown * np.vecdot(rest.weights, rest._noise) / sizes)
        dense, grouped = self.rest.shared(features)
        return Shared(np.hstack([dense, departures * factors[:, None]]), grouped)


@dataclass(frozen=True)
class LocationFit:
    location: Location
    unknown: float

    @classmethod
    def of(cls, task: Task, directions: Array) -> LocationFit:
        """`directions` has 1, −1 or 0 for each feature. A forecast gets only the ramps, since
        trees could not continue the rest."""
        rows, timed = TreeRows.of(task), task.data.times is not None
        signs, sample = directions[rows.inputs.columns], rows.every.take(rows.judged)
        ramps, variance = fit_ramps(sample, rows.inputs.ordinary(sample.inputs), signs)
        ramps, places, boosted = (
            ramps.only(signs != 0) if timed else ramps,
            np.flatnonzero(signs),
            None,
        )
        if not timed and len(rows.judged) >= _LEAST_BOOSTED_ROWS:
            ramps, (boosted, _, variance) = _boosted(task, rows, ramps, signs)
        location = Location(
            rows.inputs, ramps, boosted, places, np.zeros((2, len(places))), rows.scale
        )
        some = sample.inputs[even_sample(len(sample.inputs), _TYPICAL_ROWS)]
        centred = replace(ramps, intercepts=ramps.intercepts - location.by_member(some).mean())
        spreads = [own.by_member(some).var(1, ddof=1).mean() for own in (ramps, location)]
        unknown = (_JACKKNIFE - 1) * spreads[0] + (1 - _DEPARTURE**2) * spreads[1]
        location = replace(
            location, ramps=centred, onward=_onward(location, some, signs, np.sqrt(variance))
        )
        return cls(location, float(min(unknown / variance, _MOST_UNKNOWN)))

    def held_out(self, features: Array, folds: Array) -> Array:
        """For each row, by the members that never saw it."""
        each = self.location.by_member(self.location.inputs.read(features))
        own = np.take_along_axis(each, judges(folds), axis=1)
        return self.location.scale * own.mean(1)

    def around(self, rest: Model) -> Located:
        return Located(self.location, rest, self.unknown)


def _boosted(task: Task, rows: TreeRows, ramps: Ramps, signs: Array) -> tuple[Ramps, Boosting]:
    """Trees that keep the order can only make a ramp steeper. So they start from the ramps as they
    are, and from flatter ones; the better of the two is kept."""
    seed, some, found = int(task.rng.integers(2**30)), rows.every.inputs[rows.judged], []
    for turn, kept in enumerate((1.0, _FLATTER)):
        start = ramps.only(np.where(signs, kept, 1.0))
        lost = (ramps.by_member(some) - start.by_member(some)).mean(0)
        start = replace(start, intercepts=start.intercepts + lost)
        options = Options(seed, task.within(1 / (2 - turn)).deadline, signs.tolist())
        found.append((start, boost(rows.every, rows.judged, start.by_member, options)))
    return min(found, key=lambda pair: pair[1].variance)


def _onward(location: Location, inputs: Array, signs: Array, noise: float) -> Array:
    """From the mean change over the first and the last third of each ordered input's range."""
    found = []
    for place in location.places:
        moved, levels = inputs.copy(), []
        for value in np.linspace(location.inputs.lows[place], location.inputs.highs[place], 4):
            moved[:, place] = value
            levels.append(location.by_member(moved).mean())
        steps = np.abs(np.diff(levels))
        least = _LEAST_ONWARD * max(steps.sum(), noise)
        found.append(signs[place] * np.maximum(len(steps) * steps[[0, -1]], least))
    return np.transpose(found)
