"""Finding the least-squares point: from a given start, from a grid, or with nothing to go on."""

from __future__ import annotations

from itertools import combinations

import numpy as np

from giveortake._core.types import Array
from giveortake._families.curve.named import Named
from giveortake._families.curve.solver import (
    MOST_STEPS,
    Descent,
    Problem,
    descend,
    project,
    screen,
    settle,
)

# Starts are judged on at most this many rows, which is enough to show a curve's shape.
_SEARCH_ROWS = 256
# Each round of the blind search screens this many guesses, and follows the best few downhill.
_GUESSES, _FOLLOWED, _FOLLOWING_STEPS = 600, 24, 30
# It ends after this many rounds without a gain for each nonlinear parameter, or at the most.
_PATIENCE, _MOST_ROUNDS = 1, 16
# Two sums of squares within this share of each other are the same minimum.
_SAME = 1e-6
# The best start of a grid needs no rival if it leaves less than this share of the variance.
_CLEAR_FIT = 0.03
_RIVALS = 8
# Steps to a twin, and the share of the curve's squares by which it may differ.
_TWIN_STEPS, _TWIN_ROUNDING = 40, 1e-13


def best_point(problem: Problem, named: Named | None, start: dict[str, float]) -> Array:
    """Near the least sum of squares. Coordinates in `start` choose among several minima."""
    curve = problem.curve
    given = np.array([start.get(name, np.nan) for name in curve.parameters])
    given = curve.clipped(curve.coordinates(given))
    if curve.linear.all():
        return np.zeros(len(given))
    if len(problem.x) > _SEARCH_ROWS:
        problem = problem.take(np.linspace(0, len(problem.x) - 1, _SEARCH_ROWS).astype(int))
    if not np.isnan(given[~curve.linear]).any():
        point = _from_start(problem, given)
        if point is not None:
            return point
        given = np.full(len(given), np.nan)
    found = _search(problem, given) if named is None else _from_grid(problem, named, given)
    point = found.points[0]
    if np.isnan(given).all() and (named is None or named.exchangeable):
        twin = twin_of(problem, point, same_terms=named is not None)
        # Rates are named fastest first: ka and ke, alpha and beta, k1 and k2.
        order = [at for at in np.argsort(curve.parameters) if not curve.linear[at]]
        if twin is not None and _is_first(twin[order], point[order]):
            return twin
    return point


def _is_first(twin: Array, point: Array) -> bool:
    """Whether it has the larger value in the first of the two places that it has exchanged."""
    exchanged = np.isclose(twin[:, None], point, 1e-2, 0) & ~np.isclose(twin, point, 1e-2, 0)
    pair = np.flatnonzero(exchanged.any(0))
    return bool(len(pair)) and bool(twin[pair[0]] > point[pair[0]])


def twin_of(problem: Problem, point: Array, same_terms: bool = False) -> Array | None:
    """Another point with the very same curve, in which two parameters have changed places. Unless
    `same_terms`, not one where like terms of a sum have only been relabelled."""
    curve = problem.curve
    pairs = np.array(list(combinations(np.flatnonzero(~curve.linear), 2)), int).reshape(-1, 2)
    pairs = pairs[~np.isclose(point[pairs[:, 0]], point[pairs[:, 1]], 1e-2, 0)]
    if not len(pairs):
        return None
    values = curve.values(point[None], problem.x)[0]
    exact = problem._replace(y=values)
    starts, rows = np.tile(point, (len(pairs), 1)), np.arange(len(pairs))[:, None]
    starts[rows, pairs] = point[pairs[:, ::-1]]
    free = np.ones(starts.shape, bool)
    free[rows, pairs] = False
    found = descend(exact, starts, steps=_TWIN_STEPS, tolerance=_SAME, free=free, projected=True)
    same = found.squares <= _TWIN_ROUNDING * np.sum((values * problem.precision_root) ** 2)
    same &= np.isclose(found.points, starts)[rows, pairs].all(1)
    if not same_terms:
        relabelled = np.isclose(np.sort(np.abs(found.points)), np.sort(np.abs(point)), 1e-4, 0).all(
            1
        )
        same &= ~relabelled | np.isclose(found.points, point, 1e-4, 0)[:, curve.linear].all(1)
    return found.points[same][0] if same.any() else None


def _from_start(problem: Problem, given: Array) -> Array | None:
    """None if the start leads to no proper minimum."""
    start = np.nan_to_num(given)[None]
    ends = [
        descend(problem, start, steps=MOST_STEPS, tolerance=_SAME / 100, projected=projected)
        for projected in (True, False)
    ]
    # The plain descent stays nearer to the start, so it keeps terms from changing places.
    best = ends[1] if ends[1].squares[0] <= ends[0].squares[0] * (1 + _SAME) else ends[0]
    if not np.isfinite(best.squares[0]):
        return None
    point, tangent, reached = settle(problem, best.points[0])
    return _relabelled(problem, point, start[0]) if reached and not tangent.blind.any() else None


def _relabelled(problem: Problem, point: Array, model: Array) -> Array:
    """The same curve with the signs and the order that the nonlinear coordinates have in `model`,
    where the formula allows it: two exponentials can change places, and a width its sign."""
    nonlinear = ~problem.curve.linear
    ranks = np.argsort(np.argsort(model[nonlinear], kind="stable"))
    signed = np.copysign(point, model)[nonlinear]
    rivals = np.tile(point, (4, 1))
    rivals[:3, nonlinear] = np.sort(signed)[ranks], signed, np.sort(point[nonlinear])[ranks]
    rivals = project(problem, problem.curve.clipped(rivals)).points
    rivals[-1] = point
    squares = problem.squares(rivals)
    rounding = 1e-20 * np.sum((problem.y * problem.precision_root) ** 2)
    return rivals[np.argmax(squares <= squares[-1] * (1 + _SAME) + rounding)]


def _from_grid(problem: Problem, named: Named, given: Array) -> Descent:
    curve = problem.curve
    grid = named.grid(problem.x[:, 0], problem.y)
    # A parameter that has limits is not solved for, though it is linear. It is on the scale of y.
    levels = np.array([problem.y.min(), problem.y.max(), problem.y.max() - problem.y.min()])
    axes = [
        np.zeros(1) if linear else grid.get(name, levels)
        for name, linear in zip(curve.parameters, curve.linear, strict=True)
    ]
    values = np.empty((*map(len, axes), len(axes)))
    for column, axis in enumerate(np.ix_(*axes)):
        values[..., column] = axis
    points = curve.coordinates(values.reshape(-1, len(axes)))
    points = curve.clipped(np.where(np.isnan(given), points, given))
    found = _upright(problem, named, screen(problem, points))
    weights = problem.precision_root**2
    spread = weights @ (problem.y - weights @ problem.y / weights.sum()) ** 2
    if found.squares.min() < _CLEAR_FIT * spread:
        return _best(found, 1)
    found = _follow(problem, _best(found, _RIVALS).points, 10 * _SAME)
    return _best(_upright(problem, named, found), 1)


def _upright(problem: Problem, named: Named, found: Descent) -> Descent:
    """Rule out points whose bottom lies above their top, unless all do."""
    if len(named.plateaus) < 2:
        return found
    values = dict(zip(problem.curve.parameters, found.points.T, strict=True)) | problem.curve.fixed
    bottom, top = (values[name] for name in named.plateaus)
    return _preferring(found, np.less_equal(bottom, top))


def _preferring(found: Descent, wanted: Array) -> Descent:
    squares = np.where(wanted, found.squares, np.inf)
    return Descent(found.points, squares) if squares.min() < np.inf else found


def _search(problem: Problem, given: Array) -> Descent:
    """Rounds of guesses. Half are new, and half change a part of the best point so far, which
    finds one peak or one period after another."""
    curve = problem.curve
    rng = np.random.default_rng(0)
    unknown = np.isnan(given) & ~curve.linear
    best = Descent(np.zeros((1, len(given))), np.full(1, np.inf))
    idle = 0
    for _ in range(_MOST_ROUNDS):
        fresh = np.where(unknown, _guesses(problem, len(given), rng), np.nan_to_num(given))
        pools = [fresh]
        if np.isfinite(best.squares[0]) and unknown.sum() > 1:
            changed = rng.random(fresh.shape) < 1.5 / unknown.sum()
            varied = np.where(changed, fresh, best.points[0] * ~curve.linear)
            pools.append(varied[(changed & unknown).any(1)])
        starts = [_promising(screen(problem, curve.clipped(pool)), rng) for pool in pools]
        starts.append(best.points)
        found = _follow(problem, np.vstack(starts), _SAME / 100)
        idle = 0 if found.squares.min() < best.squares[0] * (1 - 100 * _SAME) else idle + 1
        best = _plainest(problem, found)
        if idle >= _PATIENCE * unknown.sum() and np.isfinite(best.squares[0]):
            break
    if np.isnan(given).all():
        rising = np.arange(1.0, 1 + len(given))
        return Descent(_relabelled(problem, best.points[0], rising)[None], best.squares)
    return best


def _follow(problem: Problem, starts: Array, tolerance: float) -> Descent:
    found = descend(problem, starts, steps=_FOLLOWING_STEPS, tolerance=tolerance, projected=True)
    return _preferring(found, problem.is_sound(found.points))


def _guesses(problem: Problem, n_parameters: int, rng: np.random.Generator) -> Array:
    """A parameter is usually a pure number, a place or a width along an input, a rate or a
    coefficient of one of its powers, or a level of y."""
    shape = (_GUESSES, n_parameters)
    column = rng.integers(problem.x.shape[1], size=shape)
    place = problem.x[rng.integers(len(problem.x), size=shape), column]
    span = np.ptp(problem.x, axis=0)[column] + 1e-300
    size = np.where(place == 0, span, np.abs(place))
    level = problem.y[rng.integers(len(problem.y), size=shape)]
    sign = np.where(rng.random(shape) < 0.75, 1.0, -1.0)
    factor = sign * 10 ** rng.normal(0, 0.6, shape)
    kinds = [
        factor,
        place,
        factor * size,
        factor * span / 10,
        factor * 3 / span,
        factor / size ** rng.integers(1, 4, shape),
        factor * level,
        sign * 10 ** rng.uniform(-6, 6, shape),
    ]
    return np.choose(rng.integers(len(kinds), size=shape), kinds)


def _promising(found: Descent, rng: np.random.Generator) -> Array:
    """The best points, and as many again from the better part of the rest, for variety."""
    order = np.argsort(found.squares, kind="stable")
    half = _FOLLOWED // 2
    others = rng.permutation(order[half : len(order) // 3])[:half]
    return found.points[np.concatenate([order[:half], others])]


def _plainest(problem: Problem, found: Descent) -> Descent:
    """The best point. Among equals, such as a width and its negative, the most positive; and
    among those, such as a frequency and its aliases, the one nearest zero."""
    tied = found.squares <= found.squares.min() * (1 + _SAME)
    nonlinear = found.points[:, ~problem.curve.linear]
    size = np.log(np.abs(nonlinear) + 1e-300).sum(1).round(2)
    at = np.lexsort((found.squares, size, (nonlinear < 0).sum(1), ~tied))[:1]
    return Descent(found.points[at], found.squares[at])


def _best(found: Descent, count: int) -> Descent:
    order = np.argsort(found.squares, kind="stable")[:count]
    return Descent(found.points[order], found.squares[order])
