"""One damped step of Newton's method, within bounds."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from giveortake._core.types import Array

# Added to the curvature. Even the least keeps a setting that hardly matters from running off.
_DAMPINGS = 0.1 * 1.5 ** np.arange(60)
# Past so many settings the whole curvature would cost more than the evidence itself, and a step
# keeps to the directions that so many conjugate gradients would take.
_MOST_SETTINGS, _DIRECTIONS = 128, 24


def newton_step(
    point: Array,
    gradient: Array,
    curvature: Callable[[Array], Array],
    longest: float,
    bounds: tuple[Array, Array],
) -> tuple[Array, float]:
    """The next point, with no setting moved further than `longest`, and the likely gain.

    `curvature` multiplies columns by a matrix that has no negative eigenvalue.
    """
    low, high = bounds
    free = np.where(gradient > 0, point > low, point < high)
    if len(point) <= _MOST_SETTINGS:
        axes = np.eye(len(point))[:, free]
    else:
        axes = _krylov(gradient, curvature, free)
    values, turn = np.linalg.eigh(axes.T @ curvature(axes))
    values, axes = np.maximum(values, 0), axes @ turn
    downhill = -gradient @ axes
    lengths = downhill / (values + _DAMPINGS[:, None])
    steps = lengths @ axes.T
    least = np.argmax(np.abs(steps).max(1) <= longest)
    gain = lengths[least] @ (downhill - values * lengths[least] / 2)
    return np.clip(point + steps[least], low, high), float(gain)


def _krylov(gradient: Array, curvature: Callable[[Array], Array], free: Array) -> Array:
    """Orthonormal columns that span the gradient and its repeated products with the curvature."""
    axes, ahead = np.zeros((len(gradient), 0)), gradient[:, None]
    for _ in range(_DIRECTIONS):
        axes = np.linalg.qr(np.hstack([axes, ahead * free[:, None]]))[0]
        ahead = curvature(axes[:, -1:])
    return axes
