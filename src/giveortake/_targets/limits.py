"""The values that a target can take: as the user says, or as its values suggest.

A bound that is suggested here is only a hypothesis. Held-out rows then give it its chance.
"""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

import numpy as np

from giveortake._core.types import Array
from giveortake._targets.links import Bounds, Link, Step
from giveortake.distributions._doubted import BoundEvidence

# Fewer values than this are whole, or all positive, too easily by chance.
_LEAST_ROWS = 20
# A step other than 1 is inferred only for a short scale, such as half stars or knots in fives.
_MOST_STEPS = 50
# A longer scale than this has no ends that its counts could show.
_MOST_CELLS = 25
# Where two rows at random tie less often, a value's cell is narrow beside any noise.
_COARSE_TIES = 0.01
# In standard deviations of the target. Further from 1 or 100, no row could press on it.
_REACH = 1.5
# So many rows on the last value, and so many times its neighbours' count, make a pile.
_PILE_ROWS, _PILE_RATIO = 5, 3.0
# A scale ends where this many rows would have been expected on the next step: e⁻⁵ is under 1%.
_MISSED_ROWS = 5.0
# Values of 0 and 1 alone are more often a yes or no than a count. So a chance of a fifth will do,
# or so many ones: a count with no twos among them has too few to matter.
_MISSED_TWOS, _MANY_ONES = 1.5, 10
# Of a suggested bound, before rows press on it. Past the rows, a 90% interval then covers both
# readings, and the median is the plain one.
_PRIOR_CHANCE = 0.2


def given_links(bounds: Any, step: Any, y: Array | None = None) -> list[Link]:
    """The links that the options ask for. `y` says whether a step is coarse."""
    links: list[Link] = []
    if step is not None:
        if not isinstance(step, Real) or not 0 < float(step) < np.inf:
            raise ValueError(f"step must be a positive number or None; got {step!r}.")
        links.append(Step(float(step), y is None or _is_coarse(y)))
    if bounds is not None:
        found = _as_bounds(bounds)
        ends = np.array([end for end in found.pair if end is not None])
        if links and links[0].impossible(ends).any():
            raise ValueError(f"With step={step:g}, each of bounds must be {links[0].rule()}.")
        if len(ends):
            links.append(found)
    return links


def choose_links(bounds: Any, step: Any, y: Array, censored: Array, trending: bool) -> list[Link]:
    """The same, where either option may be "auto". A `trending` target may outgrow its range."""
    ordinary = y[censored == 0]
    enough = len(ordinary) >= _LEAST_ROWS and np.ptp(ordinary) > 0
    if is_auto(step):
        step = _infer_step(ordinary) if enough else None
        if step and not (bounds is None or is_auto(bounds)):
            ends = np.array([end for end in _as_bounds(bounds).pair if end is not None])
            step = None if Step(step).impossible(ends).any() else step
    if is_auto(bounds):
        given_links(None, step)
        bounds = _infer_bounds(y, censored, step, trending) if len(y) > 2 and np.ptp(y) else None
    return given_links(bounds, step, ordinary)


def prior_evidence(links: list[Link], y: Array) -> tuple[BoundEvidence, BoundEvidence]:
    """For each suggested bound, from the values alone."""
    stepped = any(isinstance(link, Step) for link in links)
    bounds = next((link for link in links if isinstance(link, Bounds)), Bounds(-np.inf, np.inf))

    # Two values fix no spread, so no fit could weigh their bounds better than their counts did.
    yes_or_no = bool(np.isin(y, (bounds.low, bounds.high)).all())

    def chance(end: float) -> float:
        piled = np.count_nonzero(y == end) >= _PILE_ROWS
        # Values tie on any step, but nothing else than a bound ties them off one, or on zero.
        certain = np.isinf(end) or yes_or_no or (piled and (end == 0 or not stepped))
        return 1.0 if certain else _PRIOR_CHANCE

    return BoundEvidence(chance(bounds.low)), BoundEvidence(chance(bounds.high))


def is_auto(option: Any) -> bool:
    return isinstance(option, str) and option == "auto"


def _as_bounds(bounds: Any) -> Bounds:
    problem = f"bounds must be (low, high), with None for an open side; got {bounds!r}."
    if isinstance(bounds, str):
        raise ValueError(problem)
    try:
        low, high = bounds
        found = Bounds(
            -np.inf if low is None else float(low), np.inf if high is None else float(high)
        )
    except (TypeError, ValueError):
        raise ValueError(problem) from None
    if not found.low < found.high:
        raise ValueError(problem)
    return found


def _is_coarse(y: Array) -> bool:
    counts = np.unique(y, return_counts=True)[1]
    return len(y) < _LEAST_ROWS or bool(counts @ (counts - 1) >= _COARSE_TIES * len(y) ** 2)


def _infer_step(y: Array) -> float | None:
    """The step of a short scale that is mostly filled, or else 1 for whole numbers."""
    values = np.unique(y)
    if 3 <= len(values) <= min(_MOST_STEPS, len(y) / 5):
        step = float(f"{np.diff(values).min():.9g}")
        filled = len(values) >= 0.7 * (np.ptp(values) / step + 1)
        if filled and not Step(step).impossible(values).any():
            return step
    exactly_held = np.abs(values).max() < 2**40  # larger floats are whole, or nearly, anyway
    return 1.0 if exactly_held and np.all(values % 1 == 0) else None


def _infer_bounds(
    y: Array, censored: Array, step: float | None, trending: bool
) -> tuple[float | None, float | None]:
    ordinary = y[censored == 0]
    low = _pile(-ordinary, step)
    low = None if low is None else 0 - low
    high = _pile(ordinary, step)
    if step and not trending:
        if high is None and _ends_abruptly(ordinary, step):
            high = float(y.max())
        # A scale that starts at one, as ratings do. One seen only from two may start lower.
        rated = high is not None and np.sum(y == y.min()) >= _PILE_ROWS
        if low is None and y.min() in (1, step) and (rated or _ends_abruptly(-ordinary, step)):
            low = float(y.min())
    if high is None and not trending and y.min() >= 0 and not np.any(censored > 0):
        high = _full_score(y, step)
    # A limit of detection shows that the truth goes on beyond it.
    if low is not None and np.any(y[censored != 0] <= low):
        low = None
    if high is not None and np.any(y[censored != 0] >= high):
        high = None
    near_zero = y.min() <= 2 * y.std() or np.any(censored < 0)
    if low is None and y.min() >= 0 and near_zero and not np.any(y[censored != 0] == 0):
        low = 0.0
    return low, high


def _pile(y: Array, step: float | None) -> float | None:
    """The highest value, if rows pile up on it as they do where a scale is cut off."""
    values, counts = np.unique(y, return_counts=True)
    if len(values) < 4 or counts[-1] < max(_PILE_ROWS, 0.01 * len(y)):
        return None
    neighbours = counts[-4:-1].max() if step else counts[-11:-1].mean()
    return float(values[-1]) if counts[-1] >= _PILE_RATIO * neighbours else None


def _ends_abruptly(y: Array, step: float) -> bool:
    """Whether a short scale's last value is too common for the next one to be merely unseen."""
    if not len(y) or np.ptp(y) > _MOST_CELLS * step:
        return False
    steps_down = np.round((y.max() - y) / step)
    last = int(np.sum(steps_down == 0))
    before = int(np.sum(steps_down == 1))
    if y.min() == 0 and y.max() == step:  # as many twos as a Poisson count would have
        return last >= _MANY_ONES or last**2 / (2 * before) >= _MISSED_TWOS
    # Squared, as most tails fall ever faster.
    return last * min(last / max(before, 1), 1.0) ** 2 >= _MISSED_ROWS


def _full_score(y: Array, step: float | None) -> float | None:
    """1 or 100, if the values come close to it and never pass it, as shares do."""
    top = 1.0 if y.max() <= 1 else 100.0
    possible = step is None or (step < top and math.isclose(top / step, round(top / step)))
    close = top - _REACH * y.std() <= y.max() <= top
    return top if close and possible and len(y) >= _LEAST_ROWS else None
