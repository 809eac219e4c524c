"""The curves that the data allow, and from them the quantiles of the curve's value at any row.

A draw moves the readings by their noise, along the directions that the curve can follow, and
refits. Unlike a normal distribution over parameters, that does not depend on how the curve is
written, and it keeps to the family where the tangent leaves it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import special

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._families.curve.solver import LEAP, Problem, Tangent, descend
from giveortake._model.curve import Curve

# The ranks of the draws, in groups that are averaged: narrow in the tails, where curves differ.
_GROUPS = np.array([0, 2, 5, 11, 22, 38, 58, 74, 85, 91, 94])
_N_DRAWS = 96
# In χ²: a draw is refitted to about a twentieth of a standard error.
_TOLERANCE = 3e-3


@record("curve draws")
@dataclass(frozen=True)
class Draws:
    shifts: Array
    """How far each draw moved the readings along each direction, in standard errors."""
    points: Array
    """Where the refit went."""


def draw(
    problem: Problem,
    point: Array,
    tangent: Tangent,
    df: float,
    landmarks: Array | None,
    tight: bool,
    stretch: Array | None = None,
) -> Draws:
    """`landmarks` are more points to start from, for a curve that its tangent describes badly.
    A `tight` fit is nearly linear. `stretch` is a root of the readings' covariance along the
    tangent's basis, if their noise is not the one that they were weighted by.
    """
    scores = _shifts(tangent.basis.shape[1], round(min(max(df, 4), 100)))
    shifts = scores if stretch is None else scores @ stretch.T
    moved = problem._replace(y=problem.y + shifts @ (tangent.basis.T / problem.precision_root))
    starts = problem.curve.clipped(point + shifts @ tangent.root.T)
    if landmarks is not None:
        fitted = problem.curve.values(landmarks, problem.x)
        residuals = (problem.y - fitted) * problem.precision_root
        squares = (residuals**2).sum(1) + 2 * shifts @ (residuals @ tangent.basis).T
        nearest = landmarks[np.fmin(squares, np.inf).argmin(1)]
        starts = np.where(
            (moved.squares(nearest) < moved.squares(starts))[:, None], nearest, starts
        )
    floor = LEAP if tight else _TOLERANCE
    found = descend(moved, starts, steps=30, tolerance=0.0, floor=floor, damping=1e-5, leap=tight)
    return Draws(scores, np.where(np.isfinite(found.squares)[:, None], found.points, point))


def about(curve: Curve, point: Array, root: Array, df: float) -> Draws:
    """Where the coordinates themselves are Student-t."""
    shifts = _shifts(root.shape[1], round(min(max(df, 4), 100)))
    return Draws(shifts, curve.clipped(point + shifts @ root.T))


def quantiles(values: Array, loadings: Array, shifts: Array, scores: Array) -> Array:
    """Each row's value at the given scores, of shape (rows, scores).

    `values`, of shape (rows, draws), are the drawn curves. Had the curve been linear, a row would
    move by its `loadings` times the `shifts`. Matching the two by rank gives the value at each
    score, and cancels the luck of so few draws: for a linear curve it is exact.
    """
    lengths = np.sqrt(np.vecdot(loadings, loadings))[:, None]
    directions = np.where(lengths > 0, loadings / lengths, loadings.shape[1] ** -0.5)
    sizes = np.diff(_GROUPS, append=values.shape[1])
    knots = np.add.reduceat(np.sort(directions @ shifts.T), _GROUPS, 1) / sizes
    levels = np.add.reduceat(np.sort(values), _GROUPS, 1) / sizes
    slopes = (levels[:, 1:] - levels[:, :-1]) / (knots[:, 1:] - knots[:, :-1])
    # The first and the last stretch go on without end.
    firsts = np.arange(len(knots))[:, None] * slopes.shape[1]
    stretch = firsts + (knots[:, 1:-1, None] < scores).sum(1)
    intercepts = levels[:, :-1] - slopes * knots[:, :-1]
    return intercepts.ravel()[stretch] + slopes.ravel()[stretch] * scores


@lru_cache(maxsize=256)
def _shifts(rank: int, df: int) -> Array:
    """An evenly spread sample of a multivariate Student-t, in opposite pairs."""
    half = _N_DRAWS // 2
    normal = np.random.default_rng(0).standard_normal((half, rank))
    # Directions that favour no axis, and lengths at the quantiles of their distribution.
    for _ in range(10):
        left, _, right = np.linalg.svd(normal, full_matrices=False)
        normal = left @ right
        normal /= np.linalg.norm(normal, axis=1, keepdims=True)
    lengths = np.sqrt(rank * special.fdtri(max(rank, 1), df, (np.arange(half) + 0.5) / half))
    shifts = normal * lengths[:, None]
    shifts = np.vstack([shifts, -shifts])
    shifts.flags.writeable = False
    return shifts
