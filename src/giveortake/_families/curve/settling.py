"""The last steps to a minimum, and whether there is one."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from giveortake._core.types import Array
from giveortake._families.curve.solver import Problem, Tangent, descend

MOST_STEPS = 300
# As shares of the sum of squares: a gain that no interval would show; one that leaves each
# parameter within a ten-thousandth of its error; and one near rounding.
_ROUGH, _CLOSE, _FINE = 1e-5, 1e-9, 1e-15
_QUICK_STEPS = 6
# The last step, which costs nothing, is trusted up to this share of a parameter's size or error.
# What it leaves is smaller again by the rate of convergence.
_LAST_STEP = 1e-6


class Settled(NamedTuple):
    point: Array
    tangent: Tangent
    converged: bool


def settle(problem: Problem, point: Array, scatter: float = 0.0) -> Settled:
    """The minimum near a point. `scatter` is the sum of squares among replicates.

    Where the minimum lies at infinity, the point is left where going on stopped mattering.
    """
    weighted = problem.y * problem.precision_root
    # Residuals cannot be told from zero below the rounding of y.
    rounding = 1e-31 * float(weighted @ weighted)

    def go(start: Array, tolerance: float, steps: int, projected: bool) -> tuple[Array, float]:
        found = descend(
            problem,
            start[None],
            steps=steps,
            tolerance=tolerance,
            floor=tolerance * scatter + rounding,
            projected=projected,
            damping=1e-7,
        )
        return found.points[0], float(found.squares[0]) + scatter

    close = go(point, _CLOSE, _QUICK_STEPS, projected=False)[0]
    tangent = Tangent.at(problem, close)
    along = _remaining(problem, close, tangent)
    step = tangent.root @ along
    if np.all(np.abs(step) <= _LAST_STEP * np.where(problem.curve.positive, 10, np.abs(close))):
        residuals = tangent.residuals - tangent.basis @ along
        return Settled(
            problem.curve.clipped(close + step), tangent._replace(residuals=residuals), True
        )

    rough, rough_squares = go(close, _ROUGH, MOST_STEPS, projected=False)
    fine, squares = go(rough, _FINE, MOST_STEPS, projected=False)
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


def _remaining(problem: Problem, point: Array, tangent: Tangent) -> Array:
    """The Gauss–Newton step, along the tangent's basis, that keeps parameters on their limits."""
    along = tangent.residuals @ tangent.basis
    if problem.curve.limited:
        held = tangent.root[(point <= problem.curve.low) | (point >= problem.curve.high)].T
        if held.size:
            return along - held @ np.linalg.lstsq(held, along)[0]
    return along
