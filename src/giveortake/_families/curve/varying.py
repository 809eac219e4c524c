"""A curve whose parameters differ between groups, as a term of the engine.

A row's coordinates are the common ones plus the effects of its groups. Separate parameters are
effects under a flat prior, and random ones have a spread. The engine solves the linearised model,
and the term then goes downhill on the true one: the method of Lindstrom and Bates.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from giveortake._core.types import Array
from giveortake._model.curve import Curve
from giveortake._model.groups import Grouping, Members, places_of
from giveortake._model.specification import Block, Prior, Step, Term

# Shares of the solver's step that are tried in turn.
_LENGTHS = (1.0, 0.5, 0.2, 0.05, 0.0)
# Each group's own descent: its steps, and in χ² the gain that is not worth another.
_OWN_STEPS, _NO_GAIN = 12, 1e-5
_FIRST_DAMPING, _EASE, _TIGHTEN = 1e-4, 0.1, 30.0


@dataclass(frozen=True)
class Varying(Term):
    curve: Curve
    inputs: Array
    groupings: list[Grouping]
    """Innermost first. The `slopes` of each are coordinates."""
    common: Array
    """Which coordinates have one value for all groups, which is learnt."""
    point: Array
    effects: list[Array]
    """For each grouping, of shape (groups, width), in coordinates."""
    moved: float = 0.0
    loose: bool = False
    """Whether a coordinate on its limit counts as free, as it must for its error."""
    linear = False

    @cached_property
    def free(self) -> Array:
        """The coordinates that the weights move."""
        return np.flatnonzero(self.common & self._inside(self.point))

    @property
    def prior(self) -> Prior:  # type: ignore[override]
        return Prior.flat(len(self.free))

    def points(self, places: list[Array]) -> Array:
        points = np.tile(self.point, (len(places[0]), 1)) if places else self.point[None]
        for grouping, effects, own in zip(self.groupings, self.effects, places, strict=True):
            points[:, grouping.slopes] += effects[own]
        return points

    def tangents(self, features: Array) -> Array:
        """By each coordinate, and then the value."""
        return self.curve.along(
            self.points(places_of(self.groupings, features)), features[:, self.inputs]
        )

    def at(self, features: Array) -> Block:
        """Random effects are solved for whole, and all else as a step."""
        tangents = self.tangents(features)
        offset, places = tangents[:, -1], places_of(self.groupings, features)
        for grouping, effects, own in zip(self.groupings, self.effects, places, strict=True):
            if not grouping.flat:
                offset = offset - np.vecdot(tangents[:, grouping.slopes], effects[own])
        return Block(tangents[:, self.free], offset)

    def members(self, features: Array) -> list[Members]:
        places = places_of(self.groupings, features)
        slopes = self.tangents(features)[:, :-1] * self._inside(self.points(places))
        pairs = zip(self.groupings, places, strict=True)
        return [Members(own, slopes[:, each.slopes] / each.scale) for each, own in pairs]

    def linearised(self, step: Step, features: Array) -> Varying:
        descent = _Descent(self, step, features)
        before = descent.squares(self).sum()
        for length in _LENGTHS:
            after = descent.settled(self._stepped(step, length))
            if descent.squares(after).sum() <= before + _NO_GAIN:
                break
        change = after.tangents(features)[:, -1] - self.tangents(features)[:, -1]
        return replace(after, moved=float(np.sqrt(np.mean(step.precisions * change**2))))

    def _stepped(self, step: Step, length: float) -> Varying:
        point = self.point.copy()
        point[self.free] += length * step.weights
        effects = [
            self.clipped(each, old + length * (new / each.scale - (0 if each.flat else old)))
            for each, old, new in zip(self.groupings, self.effects, step.effects, strict=True)
        ]
        return replace(
            self, point=np.where(self.common, self.curve.clipped(point), point), effects=effects
        )

    def clipped(self, grouping: Grouping, effects: Array) -> Array:
        """Only separate parameters can have limits, and they have no common part."""
        low, high = self.curve.low[grouping.slopes], self.curve.high[grouping.slopes]
        return np.clip(effects, low, high) if grouping.flat else effects

    def _inside(self, points: Array) -> Array:
        return (self.curve.low < points) & (points < self.curve.high) | self.loose


class _Descent:
    """Penalised least squares in each of the innermost groups, while all else is held."""

    def __init__(self, start: Varying, step: Step, features: Array) -> None:
        self.start, self.step, self.features = start, step, features
        self.penalties = [
            np.linalg.inv(spread) * each.scale * (not each.flat)
            for each, spread in zip(start.groupings, step.spreads, strict=True)
        ]
        n_rows = len(features)
        inner = [*places_of(start.groupings, features), np.zeros(n_rows, int)][0]
        self.sums = sparse.csr_array((step.precisions, (inner, np.arange(n_rows))))

    def squares(self, term: Varying) -> Array:
        """Each innermost group's, with an even share of the outer effects' penalties."""
        found = self.sums @ (self.step.wanted - term.tangents(self.features)[:, -1]) ** 2
        for at, (effects, root) in enumerate(zip(term.effects, self.penalties, strict=True)):
            own = np.sum((effects @ root.T) ** 2, axis=1)
            found += own.sum() / len(found) if at else own
        return np.fmin(found, np.inf)

    def settled(self, term: Varying) -> Varying:
        if not term.groupings:
            return term
        term, squares = self._better(term, self.squares(term), self.start.effects[0])
        grouping, precision = term.groupings[0], self.penalties[0].T @ self.penalties[0]
        width, dampings = grouping.width, np.full(len(squares), _FIRST_DAMPING)
        for _ in range(_OWN_STEPS):
            tangents, effects = np.nan_to_num(term.tangents(self.features)), term.effects[0]
            slopes, errors = tangents[:, grouping.slopes], self.step.wanted - tangents[:, -1]
            pairs = (slopes[:, :, None] * slopes[:, None]).reshape(len(slopes), -1)
            curvature = (self.sums @ pairs).reshape(-1, width, width) + precision
            gradient = self.sums @ (slopes * errors[:, None]) - effects @ precision
            reach = (curvature.diagonal(0, 1, 2) + 1e-290) ** -0.5
            reach *= term.clipped(grouping, effects + np.sign(gradient) * reach) != effects
            scaled = curvature * reach[:, :, None] * reach[:, None] + dampings[
                :, None, None
            ] * np.eye(width)
            steps = np.linalg.solve(scaled, (gradient * reach)[..., None])[..., 0] * reach
            if not np.any(going := np.vecdot(steps, gradient) > _NO_GAIN):
                break
            tried = term.clipped(grouping, effects + steps * going[:, None])
            before, (term, squares) = squares, self._better(term, squares, tried)
            dampings = np.maximum(dampings * np.where(squares < before, _EASE, _TIGHTEN), 1e-10)
        return term

    def _better(self, term: Varying, squares: Array, tried: Array) -> tuple[Varying, Array]:
        """With the tried effects in each group that they suit better."""
        other = self.squares(replace(term, effects=[tried, *term.effects[1:]]))
        effects = np.where((other < squares)[:, None], tried, term.effects[0])
        return replace(term, effects=[effects, *term.effects[1:]]), np.minimum(squares, other)
