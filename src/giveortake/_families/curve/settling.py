"""The last steps to a minimum, and whether there is one."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from giveortake._core.types import Array
from giveortake._families.curve.solver import Problem, Tangent, descend

MOST_STEPS = 300
# As shares of the sum of squares: a gain that no interval would show; one that leaves each
# parameter within a ten-thousandth of its error; and one near rounding.
_ROUGH, _CLOSE, _FINE = 1e-5, 1e-9, 1e-15
_QUICK_STEPS = 10
# Plain steps must each gain at most this share of the one before, so that what the last leaves is
# far smaller than the step itself.
_QUICK_RATE = 0.02
# They need this share of each column of the Jacobian to be its own, since they square the matrix.
_OWN_SHARE = 1e-3


class Settled(NamedTuple):
    point: Array
    tangent: Tangent
    converged: bool


def settle(problem: Problem, point: Array, scatter: float = 0.0) -> Settled:
    """The minimum near a point. `scatter` is the sum of squares among replicates.

    Where the minimum lies at infinity, the point is left where going on stopped mattering.
    """
    if (quick := _newton(problem, point, scatter)) is not None:
        return quick
    weighted = problem.y * problem.precision_root
    # Residuals cannot be told from zero below the rounding of y.
    rounding = 1e-31 * float(weighted @ weighted)

    def go(start: Array, tolerance: float) -> tuple[Array, float]:
        found = descend(
            problem,
            start[None],
            steps=MOST_STEPS,
            tolerance=tolerance,
            floor=tolerance * scatter + rounding,
            damping=1e-7,
        )
        return found.points[0], float(found.squares[0]) + scatter

    rough, rough_squares = go(point, _ROUGH)
    fine, squares = go(rough, _FINE)
    if problem.y.any() and not problem.is_sound(fine[None])[0]:
        sound = rough if problem.is_sound(rough[None])[0] else point
        return Settled(sound, Tangent.at(problem, sound), False)
    tangent = Tangent.at(problem, fine)
    along = _remaining(problem, fine, tangent)
    reached = bool(along @ along <= _ROUGH * squares + 1e4 * rounding)
    if reached and not tangent.blind.any():
        return Settled(fine, tangent, True)
    rough_tangent = Tangent.at(problem, rough)
    if reached and tangent.blind.sum() <= rough_tangent.blind.sum():
        return Settled(fine, tangent, True)
    if rough_squares - squares < 1e3 * _ROUGH * squares:
        return Settled(rough, rough_tangent, False)
    return Settled(fine, tangent, False)


def improved(problem: Problem, point: Array) -> Array:
    """A step or a few downhill, for a problem that is about to change again. Its squares are χ²."""
    products = problem.products(point[None])[0]
    _, step, failed = lapack.dposv(products[:-1, :-1], products[:-1, -1])
    moved = point + step
    if not (failed or problem.curve.limited) and problem.squares(moved[None]) <= products[-1, -1]:
        return moved
    return descend(problem, point[None], steps=10, tolerance=0.0, floor=_CLOSE).points[0]


def _newton(problem: Problem, point: Array, scatter: float) -> Settled | None:
    """Plain Gauss–Newton steps, at a third of the cost of guarded ones. None if any goes ill."""
    before, last_gain = np.inf, 0.0
    for _ in range(_QUICK_STEPS):
        both = problem.linearised(point[None])[0]
        products = both @ both.T
        squares, gradient = products[-1, -1], products[:-1, -1]
        triangle, step, failed = lapack.dposv(products[:-1, :-1], gradient)
        if failed or not squares < before:
            return None
        if (triangle.diagonal() ** 2 / products.diagonal()[:-1]).min() < _OWN_SHARE**2:
            return None
        point, gain = point + step, step @ gradient
        if problem.curve.limited and np.any(problem.curve.clipped(point) != point):
            return None
        enough = _CLOSE if gain <= _QUICK_RATE * last_gain else _FINE
        if gain <= enough * (squares + scatter):
            root = lapack.dtrtri(lapack.dpotrf(products[:-1, :-1], clean=True)[0])[0]
            residuals = both[-1] - step @ both[:-1]
            tangent = Tangent(both[:-1].T @ root, root, np.zeros(len(point), bool), residuals)
            return Settled(point, tangent, True)
        before, last_gain = squares * (1 + 1e-12), gain
    return None


def _remaining(problem: Problem, point: Array, tangent: Tangent) -> Array:
    """The Gauss–Newton step, along the tangent's basis, that keeps parameters on their limits."""
    along = tangent.residuals @ tangent.basis
    if problem.curve.limited:
        held = tangent.root[(point <= problem.curve.low) | (point >= problem.curve.high)].T
        if held.size:
            return along - held @ np.linalg.lstsq(held, along)[0]
    return along
