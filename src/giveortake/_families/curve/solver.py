"""Levenberg–Marquardt least squares, on many starts or many targets at once."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from giveortake._core.types import Array
from giveortake._families.curve.curve import Curve

# On a matrix with a unit diagonal. It keeps every system solvable, and slows no direction that
# double precision can resolve.
_RIDGE = 1e-14
# A column's scale shrinks by at most this factor a step, so that a parameter which has stopped
# mattering is not thrown far away.
_SCALE_MEMORY = 0.5
# After a step that gains, and after one that does not.
_EASE, _TIGHTEN = 0.1, 8.0
_LEAST_DAMPING_AFTER_A_MISS = 1e-6
# Below this share of the largest singular value, a direction is rounding error.
_RANK_TOLERANCE = 1e-10
_BLOCK_VALUES = 2**19


class Problem(NamedTuple):
    """Minimise Σ (precision_root · (y − curve(x)))², over one row for each distinct input."""

    curve: Curve
    x: Array
    y: Array
    """Shape (rows,), or (k, rows) for a target of each point's own."""
    precision_root: Array

    def squares(self, points: Array) -> Array:
        residuals = (self.y - self.curve.values(points, self.x)) * self.precision_root
        return np.fmin(np.einsum("kn,kn->k", residuals, residuals), np.inf)

    def products(self, points: Array) -> Array:
        """[J r]ᵀ[J r] for each point: the curvature, the gradient and the sum of squares."""
        both = self.curve.tangents(points, self.x)
        np.subtract(self.y, both[:, -1], out=both[:, -1])
        both *= self.precision_root
        return both @ both.transpose(0, 2, 1)

    def for_points(self, chosen: Array | slice) -> Problem:
        return self if self.y.ndim == 1 else self._replace(y=self.y[chosen])

    def take(self, rows: Array) -> Problem:
        return Problem(self.curve, self.x[rows], self.y[rows], self.precision_root[rows])


class Descent(NamedTuple):
    points: Array
    squares: Array
    """Infinite where the curve is undefined."""


def project(problem: Problem, points: Array, free: Array | None = None) -> Descent:
    """Solve exactly for the linear parameters, given the others."""
    linear = problem.curve.linear
    products = problem.products(points)
    reach = _reach(products) * (linear if free is None else linear & free)
    step, gain = _step(products, reach, _RIDGE)
    return Descent(points + step, np.fmin(products[:, -1, -1] - gain, np.inf))


def descend(
    problem: Problem,
    starts: Array,
    *,
    steps: int,
    tolerance: float,
    floor: float = 0.0,
    free: Array | None = None,
    projected: bool = False,
    damping: float = 1e-3,
) -> Descent:
    """Go downhill from each start, until a step would gain under `floor + tolerance · squares`.

    `free`, of the shape of `starts`, says which coordinates may move. Solving anew for the linear
    parameters straightens the valleys that they cause, and doubles the cost of a step. It is done
    from the first step that fails, or with `projected` from the start.
    """
    curve = problem.curve
    damped = ~curve.linear
    memory = np.where(damped, 1 / _SCALE_MEMORY, np.inf)

    def visit(points: Array) -> tuple[Array, Array]:
        points = curve.clipped(points)
        if projected and not damped.all():
            points = project(problem, points, free).points
        return points, problem.products(points)

    points, products = visit(starts)
    found = Descent(points.copy(), np.empty(len(points)))
    rows = np.arange(len(points))
    dampings = np.full((len(points), 1), damping)
    reach = _reach(products)
    for remaining in range(steps, -1, -1):
        movable = reach if free is None else reach * free
        if curve.limited:
            downhill = products[:, :-1, -1]
            movable = movable * np.where(downhill > 0, points < curve.high, points > curve.low)
        step, gain = _step(products, movable, dampings * damped + _RIDGE)
        squares = products[:, -1, -1]
        going = gain > floor + tolerance * squares
        n_going = np.count_nonzero(going) if remaining else 0
        if n_going < len(rows):
            found.points[rows] = points
            found.squares[rows] = np.fmin(squares, np.inf)
            if not n_going:
                break
            rows, points, products, step = rows[going], points[going], products[going], step[going]
            reach, dampings, squares = reach[going], dampings[going], squares[going]
            problem = problem.for_points(going)
            free = None if free is None else free[going]
        tried, tried_products = visit(points + step)
        better = tried_products[:, -1, -1] < squares
        if not projected and np.count_nonzero(better) < len(rows):
            projected = True
            tried, tried_products = visit(tried)
            better = tried_products[:, -1, -1] < squares
        if np.count_nonzero(better) == len(rows):
            points, products, dampings = tried, tried_products, dampings * _EASE
        else:
            points = np.where(better[:, None], tried, points)
            products = np.where(better[:, None, None], tried_products, products)
            tighter = np.maximum(dampings * _TIGHTEN, _LEAST_DAMPING_AFTER_A_MISS)
            dampings = np.where(better[:, None], dampings * _EASE, tighter)
        reach = np.fmin(_reach(products), reach * memory)
    return found


def screen(problem: Problem, points: Array) -> Descent:
    """`project` for any number of points, in bounded memory."""
    size = max(_BLOCK_VALUES // (len(problem.x) * points.shape[1]), 1)
    if len(points) <= size:
        return project(problem, points)
    parts = [project(problem, points[at : at + size]) for at in range(0, len(points), size)]
    return Descent(*map(np.concatenate, zip(*parts, strict=True)))


def _reach(products: Array) -> Array:
    """One over the length of each column of the Jacobian."""
    return (products.diagonal(0, 1, 2)[:, :-1] + 1e-290) ** -0.5


def _step(products: Array, reach: Array, damping: Array | float) -> tuple[Array, Array]:
    """The damped Gauss–Newton step, and what it should gain. A reach of 0 holds a coordinate."""
    size = reach.shape[1]
    matrix = products[:, :-1, :-1] * reach[:, :, None] * reach[:, None]
    matrix.reshape(-1, size * size)[:, :: size + 1] += damping
    gradient = products[:, :-1, -1] * reach
    try:
        solved = np.linalg.solve(matrix, gradient[..., None])[..., 0]
    except np.linalg.LinAlgError:  # one point that has overflowed must not stop the others
        solved = np.einsum("kij,kj->ki", np.linalg.pinv(np.nan_to_num(matrix)), gradient)
    return solved * reach, np.vecdot(solved, gradient)


class Tangent(NamedTuple):
    """The linearised problem at one point."""

    basis: Array
    """Orthonormal columns that span the weighted Jacobian, of shape (rows, rank)."""
    root: Array
    """The change of the point for a unit step along each of them, of shape (parameters, rank)."""
    blind: Array
    """Which coordinates take part in a direction that does not move the curve."""
    residuals: Array
    """Weighted."""

    @classmethod
    def at(cls, problem: Problem, point: Array) -> Tangent:
        both = problem.curve.tangents(point[None], problem.x)[0]
        jacobian = (both[:-1] * problem.precision_root).T
        lengths = np.sqrt(np.einsum("np,np->p", jacobian, jacobian)) + 1e-290
        left, singular, right = np.linalg.svd(jacobian / lengths, full_matrices=False)
        kept = singular > _RANK_TOLERANCE * singular[0]
        left, singular, right = left[:, kept], singular[kept], right[kept]
        blind = np.einsum("rp,rp->p", right, right) < 1 - 1e-6
        root = right.T / singular / lengths[:, None]
        if not blind.any():
            # Singular vectors have no fixed sign or order. This basis depends on neither.
            left, root = left @ right, root @ right
        return cls(left, root, blind, (problem.y - both[-1]) * problem.precision_root)

    @property
    def errors(self) -> Array:
        """The standard error of each coordinate, where the weights are true precisions."""
        return np.where(self.blind, np.inf, np.sqrt(np.einsum("pr,pr->p", self.root, self.root)))
