"""Intervals of parameters by profile likelihood: hold one at a value, and refit the others."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._families.curve.solver import Problem, Tangent, descend
from giveortake._model.curve import Curve

# Each side is followed until it leaves the 99% interval. Wider ones continue its last stretch.
_WIDEST = 0.995
_RUNGS = np.arange(1.0, 8.0)
# The first ladder reaches this far past the tangent's interval, for the side that is longer.
_OVERSHOOT = 1.75
# A rung may rise by this many times what is planned for it. More would blur the interval's end.
_STEEPEST = 2.5
_MOST_ROUNDS = 40
# A side is open if the data allow the parameter this many times its own size away, or this many
# of its first standard errors. For a logarithm, the factor is the same.
_FAR = 1e4
# The logarithm of a parameter in any units lies within this.
_USUAL_LOG, _PLATEAU_STEPS = 40.0, 400
# A side that has grown by less than this factor, over the later half of its rungs, has an end.
_GOING = 1.1
# In χ². It moves the end of a 90% interval by under a thousandth.
_TOLERANCE = 3e-3
# A built-in curve's 95% intervals open at about twice this share of a parameter's scale.
_TIGHT = 0.5


@record("curve profile")
@dataclass(frozen=True)
class Profile:
    """For each parameter its lower side and then its upper, as knots from the estimate outwards."""

    scores: list[Array]
    """The root of the rise in χ²: in a linear model, the distance in standard errors."""
    coordinates: list[Array]
    beyond: Array
    """Where each side ends past its last knot: a limit, infinity, or NaN if it goes on rising."""
    df: float | Array
    """Of all sides, or of each."""

    def interval(self, coverage: float) -> Array:
        """In coordinates, of shape (parameters, 2)."""
        wanted = np.broadcast_to(special.stdtrit(self.df, (1 + coverage) / 2), self.beyond.shape)
        ends = [self._along(side, np.array(score)) for side, score in enumerate(wanted.tolist())]
        return np.reshape(ends, (-1, 2))

    def at(self, parameter: int, scores: Array) -> Array:
        """A parameter's coordinate at signed scores."""
        below, above = (self._along(2 * parameter + side, np.abs(scores)) for side in (0, 1))
        return np.where(scores < 0, below, above)

    def _along(self, side: int, wanted: Array) -> Array:
        scores, coordinates = self.scores[side], self.coordinates[side]
        found = np.interp(wanted, scores, coordinates)
        if not np.isnan(self.beyond[side]):
            return np.where(wanted > scores[-1], self.beyond[side], found)
        slope = (coordinates[-1] - coordinates[-2]) / (scores[-1] - scores[-2])
        return found + slope * np.maximum(wanted - scores[-1], 0.0)


class Traced(NamedTuple):
    profile: Profile
    landmarks: Array | None
    """The points visited, where the tangent was no guide to them."""


def is_tight(curve: Curve, point: Array, tangent: Tangent, signal: Array, df: float) -> bool:
    """Whether a built-in curve's errors are so small that no interval can be open."""
    sizes = np.maximum(np.abs(point), curve.linear * np.ptp(signal))
    reach = special.stdtrit(df, 0.975) * tangent.errors
    return bool(np.all(reach < _TIGHT * np.where(curve.positive, 1.0, sizes)))


def trace(problem: Problem, point: Array, tangent: Tangent, df: float, tight: bool) -> Traced:
    """Trace each side by ladders of a few rungs, all sides at once.

    The first ladder lies where the tangent says, and is usually enough. A later one starts from
    the last good rung, with longer or shorter steps. A `tight` fit is nearly linear.
    """
    curve, size = problem.curve, len(point)
    goal = special.stdtrit(df, _WIDEST)
    rise = _OVERSHOOT * goal / len(_RUNGS)
    least = float(tangent.residuals @ tangent.residuals)
    held = np.arange(2 * size) // 2
    signs = np.tile([-1.0, 1.0], size)
    limits = np.where(signs > 0, curve.high[held], curve.low[held])

    errors = tangent.errors
    own_size = np.where(curve.positive, 1.0, np.abs(point) + 1e-300)
    errors = np.where(np.isfinite(errors), errors, own_size)
    far = np.where(curve.positive, np.log(_FAR), _FAR * (own_size + errors))
    strides = tangent.root @ tangent.root.T / errors[:, None]
    strides[tangent.blind] = 0.0
    np.fill_diagonal(strides, errors)
    # A logarithm's error can be far wider than the range in which the curve is defined.
    strides /= np.where(curve.positive, np.maximum(rise * errors, 1.0), 1.0)[:, None]
    strides = rise * signs[:, None] * strides[held]

    scores: list[list[float]] = [[0.0] for _ in held]
    visited = [[point] for _ in held]
    for side in np.flatnonzero((curve.positive & ~(tangent.errors < far))[held]).tolist():
        if (edge := _end_of_plateau(problem, point, held[side], signs[side], least)) is not None:
            scores[side], visited[side] = [0.0, 1e-9], [point, edge]
            far[held[side]] += abs(edge - point)[held[side]]
    beyond = np.full(2 * size, np.nan)
    active = list(range(2 * size))
    for turn in range(_MOST_ROUNDS):
        feet = np.array([visited[side][-1] for side in active])
        ladders = feet[:, None] + _RUNGS[:, None] * strides[active, None]
        free = np.repeat(held[active], len(_RUNGS))[:, None] != np.arange(size)
        starts = curve.clipped(ladders.reshape(-1, size))
        if turn:  # past a bend, the foot itself may be the better start
            stay = np.where(free, np.repeat(feet, len(_RUNGS), 0), starts)
            nearer = problem.squares(stay) < problem.squares(starts)
            starts = np.where(nearer[:, None], stay, starts)
        found = descend(
            problem,
            starts,
            steps=25,
            tolerance=0.03 if tight else 1e-3,
            floor=_TOLERANCE,
            free=free,
            damping=1e-5,
            leap=tight,
        )
        heights = np.sqrt(np.maximum(found.squares - least, 0.0)).reshape(len(feet), -1).tolist()
        for side, rungs, points in zip(
            active.copy(), heights, found.points.reshape(ladders.shape), strict=True
        ):
            own, path, at = scores[side], visited[side], held[side]
            before = len(own)
            for height, rung in zip(rungs, points, strict=True):
                if height > own[-1] + _STEEPEST * rise or own[-1] >= goal:
                    break
                own.append(max(height, own[-1] + 1e-9))
                path.append(rung)
            end = path[-1][at]
            if own[-1] >= goal:
                active.remove(side)
            elif end == limits[side] or abs(end - point[at]) > far[at]:
                beyond[side] = limits[side]
                active.remove(side)
            elif len(own) - before < len(_RUNGS):
                strides[side] /= len(_RUNGS)
            else:
                growth = min(max(rise / (own[-1] - own[-2]), 1.0), len(_RUNGS))
                strides[side] = (path[-1] - path[-2]) * growth
        if not active:
            break
    for side in active:  # against a wall, which it nears ever more slowly, or still going on
        reached = np.abs([rung[held[side]] - point[held[side]] for rung in visited[side]])
        crept = (
            len(reached) > 2 * _MOST_ROUNDS and reached[-1] > _GOING * reached[len(reached) // 2]
        )
        beyond[side] = limits[side] if crept else visited[side][-1][held[side]]
    if np.isinf(beyond).any():  # a flat curve lies as well past one end of the rows as the other
        far_heights = _far_heights(problem, point, point[held] + 3 * signs * far[held], least)
        for side in np.flatnonzero((beyond != limits) & (far_heights < goal)).tolist():
            kept = max(int(np.searchsorted(scores[side], far_heights[side])), 1)
            scores[side], visited[side] = scores[side][:kept], visited[side][:kept]
            beyond[side] = limits[side]
    paths = [np.array(path) for path in visited]
    knots = [path[:, at] for path, at in zip(paths, held, strict=True)]
    profile = Profile([np.array(own) for own in scores], knots, beyond, df)
    return Traced(profile, np.concatenate(paths) if turn else None)


def _end_of_plateau(
    problem: Problem, point: Array, at: int, sign: float, least: float
) -> Array | None:
    """An estimate may run off to where the rows no longer feel it, as an inactive compound's
    midpoint does. The way back is then longer than any ladder."""
    if sign * point[at] > 0:
        return None
    path = np.tile(point, (_PLATEAU_STEPS, 1))
    path[:, at] = np.linspace(np.clip(point[at], -700, 700), sign * _USUAL_LOG, _PLATEAU_STEPS)
    n_level = int(np.argmin(problem.squares(problem.curve.clipped(path)) < least + 0.01))
    return path[n_level - 1] if n_level > 1 else None


def _far_heights(problem: Problem, point: Array, values: Array, least: float) -> Array:
    """The score of each side at a far value, from the estimate with any one sign turned."""
    size, sides = len(point), np.arange(len(values))
    turns = 1 - 2 * np.vstack([np.zeros(size), np.diag(~problem.curve.positive)])
    starts = np.tile(point * turns, (len(values), 1, 1))
    starts[sides, :, sides // 2] = values[:, None]
    squares = problem.squares(problem.curve.clipped(starts.reshape(-1, size))).reshape(
        len(values), -1
    )
    return np.sqrt(np.maximum(np.nan_to_num(squares, nan=np.inf).min(1) - least, 0.0))


def straight(point: Array, errors: Array, df: float | Array) -> Profile:
    """The profile of a curve that is linear in all its parameters."""
    steps = np.outer(errors, [-1.0, 1.0]).ravel()
    knots = [np.array([at, at + step]) for at, step in zip(point.repeat(2), steps, strict=True)]
    return Profile([np.array([0.0, 1.0])] * len(steps), knots, np.full(len(steps), np.nan), df)
