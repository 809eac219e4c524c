"""A formula whose names have their roles, evaluated for many parameter values at once."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._families.curve.plan import Plan, linear_among, plan_for


@record("curve")
@dataclass(frozen=True)
class Curve:
    """A *point* holds a coordinate for each free parameter: its value, or for a positive one its
    logarithm. `points` has shape (k, parameters), and `x` has shape (rows, inputs).

    Overflow gives infinity and an undefined value NaN: call these under `np.errstate`.
    """

    text: str
    inputs: tuple[str, ...]
    parameters: tuple[str, ...]
    """The free ones."""
    fixed: dict[str, float]
    positive: Array
    low: Array
    high: Array
    """The limits of the coordinates."""
    least_input: float = -np.inf
    """The curve has no meaning below this."""

    def __getstate__(self) -> dict[str, Any]:
        """Without the plans, whose functions cannot be pickled."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def limited(self) -> bool:
        return any(map(math.isfinite, self.low.tolist() + self.high.tolist()))

    @cached_property
    def linear(self) -> Array:
        """Which coordinates one exact step can solve for, given the others."""
        plain = ~self.positive & (self.low == -np.inf) & (self.high == np.inf)
        return linear_among(self.text, self.parameters, tuple(plain.tolist()))

    def natural(self, points: Array) -> Array:
        """The parameters' values."""
        return np.where(self.positive, np.exp(points), points)

    def coordinates(self, values: Array) -> Array:
        return np.where(self.positive, np.log(values), values)

    def clipped(self, points: Array) -> Array:
        return np.clip(points, self.low, self.high) if self.limited else points

    def values(self, points: Array, x: Array) -> Array:
        """Shape (k, rows)."""
        return self._forward(points, x)[-1].reshape(len(points), len(x))

    def tangents(self, points: Array, x: Array, only_linear: bool = False) -> Array:
        """The derivative by each coordinate, and then the value: shape (k, parameters + 1, rows).

        Rows do not interact, so one sweep back through the steps gives every derivative.
        """
        plan = self._linear_plan if only_linear else self._plan
        results = self._forward(points, x)
        slopes = _backward(plan, results)
        tangents = np.empty((len(points), len(plan.wanted) + 1, len(x)))
        for column, (at, positive) in enumerate(plan.wanted):
            tangents[:, column] = slopes[at] * results[at] if positive else slopes[at]
        tangents[:, -1] = results[-1]
        if not math.isfinite(np.vdot(tangents, tangents)):
            # Zero times infinity, as at a dose of zero, where the curve has stopped moving.
            np.copyto(tangents[:, :-1], 0.0, where=~np.isfinite(tangents[:, :-1]))
        return tangents

    def rounding(self, points: Array, x: Array) -> Array:
        """How far the rounding of the steps can move each value: shape (k, rows)."""
        results = self._forward(points, x)
        total = np.zeros((len(points), len(x)))
        for slope, result in zip(_backward(self._plan, results), results, strict=True):
            if slope is not None:
                total += np.nan_to_num(np.abs(slope * result), posinf=0.0)
        return np.finfo(float).eps * total

    def _forward(self, points: Array, x: Array) -> list[Any]:
        plan = self._plan
        results = plan.constants.copy()
        for column, at in enumerate(plan.inputs):
            results[at] = x[:, column]
        # Plain numbers are several times quicker than arrays of one.
        coordinates = points[0] if len(points) == 1 else points.T[..., None]
        for (at, positive), coordinate in zip(plan.wanted, coordinates, strict=True):
            results[at] = np.exp(coordinate) if positive else coordinate
        for at, apply, first, second in plan.forward:
            if second is None:
                results[at] = apply(results[first])
            else:
                results[at] = apply(results[first], results[second])
        return results

    @cached_property
    def _plan(self) -> Plan:
        return self._planned([True] * len(self.parameters))

    @cached_property
    def _linear_plan(self) -> Plan:
        return self._planned(self.linear.tolist())

    def _planned(self, wanted: list[bool]) -> Plan:
        roles = tuple(zip(self.parameters, self.positive.tolist(), wanted, strict=True))
        return plan_for(self.text, self.inputs, roles, tuple(self.fixed.items()))


def _backward(plan: Plan, results: list[Any]) -> list[Any]:
    """The derivative of the last step by each one, or None where no parameter moves that."""
    slopes: list[Any] = [None] * len(results)
    slopes[-1] = 1.0
    for at, pull_back, first, last, below in plan.backward:
        slope = pull_back(slopes[at], results[at], results[first], results[last])
        slopes[below] = slope if slopes[below] is None else slopes[below] + slope
    return slopes
