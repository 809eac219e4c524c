"""Levenberg–Marquardt least squares, on many starts or many targets at once."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from giveortake._core.types import Array
from giveortake._model.curve import Curve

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
# Of the size of y. A curve whose terms cancel to worse than this has lost half its digits.
_MOST_ROUNDING = 1e-8
_BLOCK_VALUES = 2**19
LEAP = 0.25
"""In χ². A step of half a standard error, in a tight fit, misses by a few hundredths of one."""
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

    def products(self, points: Array, only_linear: bool = False) -> Array:
        """[J r]ᵀ[J r] for each point: the curvature, the gradient and the sum of squares."""
        both = self.linearised(points, only_linear)
        return both @ both.transpose(0, 2, 1)

    def linearised(self, points: Array, only_linear: bool = False) -> Array:
        """The weighted [J r], of shape (k, parameters + 1, rows)."""
        both = self.curve.tangents(points, self.x, only_linear)
        both[:, -1] = self.y - both[:, -1]
        both *= self.precision_root
        return both

    def is_sound(self, points: Array) -> Array:
        """Whether each curve is more than rounding error, which can fit a few rows by luck, as
        that of `a * (1 - exp(-x / k))` does where a and k are both huge."""
        return self.curve.rounding(points, self.x).max(1) <= _MOST_ROUNDING * np.abs(self.y).max()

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
    if not np.count_nonzero(linear):
        return Descent(points, problem.squares(points))
    products = problem.products(points, only_linear=True)
    reach = _reach(products) if free is None else _reach(products) * free[:, linear]
    step, gain = _step(products, reach, _RIDGE)
    moved = points.copy()
    moved[:, linear] += step
    return Descent(moved, np.fmin(products[:, -1, -1] - gain, np.inf))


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
    leap: bool = False,
) -> Descent:
    """Go downhill from each start, until a step would gain under `floor + tolerance · squares`.

    `free`, of the shape of `starts`, says which coordinates may move. Solving anew for the linear
    parameters straightens the valleys that they cause, and doubles the cost of a step. It is done
    from the first step that fails, or with `projected` from the start. With `leap`, the last step
    is taken on trust, which is safe only where the problem is nearly linear.
    """
    curve = problem.curve
    damped = ~curve.linear
    memory = np.where(damped, 1 / _SCALE_MEMORY, np.inf)

    def visit(points: Array) -> tuple[Array, Array]:
        points = curve.clipped(points)
        if projected:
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
            trusted = leap and remaining > 0
            found.points[rows] = curve.clipped(points + step) if trusted else points
            found.squares[rows] = np.fmin(squares - gain if trusted else squares, np.inf)
            if not n_going:
                break
            rows, points, products, step = rows[going], points[going], products[going], step[going]
            reach, dampings, squares = reach[going], dampings[going], squares[going]
            problem = problem.for_points(going)
            free = None if free is None else free[going]
        tried, tried_products = visit(points + step)
        better = tried_products[:, -1, -1] < squares
        if not projected and np.count_nonzero(better) < len(rows) and curve.linear.any():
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
        both = problem.linearised(point[None])[0]
        jacobian = both[:-1].T
        lengths = np.sqrt(np.einsum("np,np->p", jacobian, jacobian)) + 1e-290
        left, singular, right = np.linalg.svd(jacobian / lengths, full_matrices=False)
        kept = singular > _RANK_TOLERANCE * singular[0]
        left, singular, right = left[:, kept], singular[kept], right[kept]
        blind = np.einsum("rp,rp->p", right, right) < 1 - 1e-6
        root = right.T / singular / lengths[:, None]
        if not blind.any():
            # Singular vectors have no fixed sign or order. Gram and Schmidt's basis has both.
            turn, triangle = np.linalg.qr(singular[:, None] * right)
            turn *= np.sign(triangle.diagonal())
            left, root = left @ turn, root @ turn
        return cls(left, root, blind, both[-1])

    @property
    def errors(self) -> Array:
        """The standard error of each coordinate, where the weights are true precisions."""
        return np.where(self.blind, np.inf, np.sqrt(np.vecdot(self.root, self.root)))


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
