"""The CRPS of a clipped and rounded value: ∫ F² below the outcome, plus ∫ (1 − F)² above it.

The range is cut into panels at a few quantiles, and a panel is halved until a polynomial fits
the integrand. On a grid the integral is a sum over cells: a short panel counts them, and a long
one sums its polynomial over them.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from giveortake._core.types import Array
from giveortake.distributions._base import Distribution
from giveortake.distributions._limited_moments import ragged
from giveortake.distributions._values import Values

# Beyond the outer two, the integrand is below 1e-10.
_CUTS = np.array([1e-5, 0.02, 0.5, 0.98, 1 - 1e-5])[:, None]
_NODES = 9
# The polynomial's last coefficients against the row's score. The rule is exact to twice the
# polynomial's degree, so that the error left is about a thousandth of this.
_TOLERANCE = 3e-4
# A panel this many halvings down is lost in rounding error.
_MOST_HALVINGS = 60


class _Panels(NamedTuple):
    row: Array
    left: Array
    right: Array
    above: Array
    """1 for a panel above the outcome, 0 for one below."""

    def take(self, which: Array) -> _Panels:
        return _Panels(*(part[which] for part in self))


def limited_crps(base: Distribution, values: Values, y: Array, sides: Array) -> Array:
    """For flat rows and finite outcomes. A side of −1 leaves out all below y, and +1 all above."""
    inside = np.clip(values.cleaned(y), values.low, values.high)
    floor, ceil = values.floor(inside), values.ceil(inside)
    below, above = np.maximum(y - inside, 0.0), np.maximum(inside - y, 0.0)
    if np.any(floor < ceil):
        chance = base.cdf((floor + ceil) / 2)
        below += (inside - floor) * chance**2
        above += (ceil - inside) * (1 - chance) ** 2
    total = np.where(sides < 0, 0.0, below) + np.where(sides > 0, 0.0, above)
    panels = _first_panels(values.nearest(base.ppf(_CUTS)), floor, ceil)
    panels = panels.take(sides[panels.row] != 2 * panels.above - 1)
    for halvings in range(_MOST_HALVINGS + 1):
        if values.step:
            short = panels.right - panels.left < (_NODES + 0.5) * values.step
            total += _counted(base, panels.take(short), values.step)
            panels = panels.take(~short)
        if not len(panels.row):
            break
        area, error = _fitted(base, panels, values.step)
        estimate = total + np.bincount(panels.row, area, len(y))
        done = (error <= _TOLERANCE * estimate[panels.row]) | (halvings == _MOST_HALVINGS)
        total += np.bincount(panels.row[done], area[done], len(y))
        panels = _halved(panels.take(~done), values)
    return total


def _first_panels(cuts: Array, floor: Array, ceil: Array) -> _Panels:
    below = np.vstack([np.minimum(cuts, floor), floor])
    above = np.vstack([ceil, np.maximum(cuts, ceil)])
    left, right = np.vstack([below[:-1], above[:-1]]), np.vstack([below[1:], above[1:]])
    panel, row = np.nonzero(left < right)
    return _Panels(row, left[panel, row], right[panel, row], np.where(panel < len(cuts), 0.0, 1.0))


def _halved(panels: _Panels, values: Values) -> _Panels:
    middle = values.nearest((panels.left + panels.right) / 2)
    halves = panels._replace(right=middle), panels._replace(left=middle)
    return _Panels(*map(np.concatenate, zip(*halves, strict=True)))


def _counted(base: Distribution, panels: _Panels, step: float) -> Array:
    owner, cell = ragged(np.rint((panels.right - panels.left) / step).astype(int))
    cells = panels.take(owner)
    chance = base[cells.row].cdf(cells.left + (cell + 0.5) * step)
    return step * np.bincount(cells.row, (chance - cells.above) ** 2, len(base))


def _fitted(base: Distribution, panels: _Panels, step: float) -> tuple[Array, Array]:
    """Each panel's area, and a generous measure of its error."""
    nodes, to_coefficients, to_areas = _rule()
    width = panels.right - panels.left
    heights = (base[panels.row].cdf(panels.left + width * nodes[:, None]) - panels.above) ** 2
    powers = (step / width) ** (2 * np.arange(len(to_areas)))[:, None]
    area = (powers * (to_areas @ heights)).sum(0)
    return width * area, width * np.abs(to_coefficients[-2:] @ heights).sum(0)


@cache
def _rule() -> tuple[Array, Array, Array]:
    """Lobatto's nodes on [0, 1], and maps from heights to coefficients and to areas.

    The mean over N cells is a polynomial in 1/N² (Euler–Maclaurin), with an area for each power.
    """
    nodes = np.r_[-1.0, legendre.Legendre.basis(_NODES - 1).deriv().roots(), 1.0]
    to_coefficients = np.linalg.inv(legendre.legvander(nodes, _NODES - 1))
    areas = [to_coefficients[0]]
    for order in range(2, _NODES, 2):
        ends = legendre.legval([-1.0, 1.0], legendre.legder(to_coefficients, order - 1, scl=2))
        bernoulli = (2.0 ** (1 - order) - 1) * special.bernoulli(order)[-1]
        areas.append(bernoulli / special.factorial(order) * (ends[:, 1] - ends[:, 0]))
    return (nodes + 1) / 2, to_coefficients, np.array(areas)
