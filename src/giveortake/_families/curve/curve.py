"""A formula whose names have their roles, evaluated for many parameter values at once."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._families.curve.formula import parse
from giveortake._families.curve.operations import OPERATIONS


class _Plan(NamedTuple):
    """The steps of a formula, sorted by what is to be done with them. Numbers are positions."""

    constants: list[Any]
    inputs: list[int]
    parameters: list[int]
    forward: list[tuple[int, str, tuple[int, ...]]]
    backward: list[tuple[int, str, tuple[int, ...], int]]
    """From the result down: a step, and which of its arguments depends on a parameter."""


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

    @cached_property
    def limited(self) -> bool:
        return bool(np.isfinite(self.low).any() or np.isfinite(self.high).any())

    @cached_property
    def linear(self) -> Array:
        """Which coordinates one exact step can solve for, given the others."""
        chosen: list[str] = []
        plain = ~self.positive & np.isinf(self.low) & np.isinf(self.high)
        for name, is_plain in zip(self.parameters, plain, strict=True):
            if is_plain and parse(self.text).is_linear_in([*chosen, name]):
                chosen.append(name)
        return np.array([name in chosen for name in self.parameters])

    def natural(self, points: Array) -> Array:
        """The parameters' values."""
        return np.where(self.positive, np.exp(points), points)

    def coordinates(self, values: Array) -> Array:
        return np.where(self.positive, np.log(values), values)

    def clipped(self, points: Array) -> Array:
        return np.clip(points, self.low, self.high) if self.limited else points

    def values(self, points: Array, x: Array) -> Array:
        """Shape (k, rows)."""
        return self._forward(points, x)[-1]

    def tangents(self, points: Array, x: Array) -> Array:
        """The derivative by each coordinate, and then the value: shape (k, parameters + 1, rows).

        Rows do not interact, so one sweep back through the steps gives every derivative.
        """
        results = self._forward(points, x)
        slopes: dict[int, Any] = {len(results) - 1: 1.0}
        for at, operation, arguments, which in self._plan.backward:
            pull_back = OPERATIONS[operation].pull_backs[which]
            slope = pull_back(slopes[at], results[at], *[results[i] for i in arguments])
            below = arguments[which]
            slopes[below] = slopes[below] + slope if below in slopes else slope
        tangents = np.empty((len(points), len(self.parameters) + 1, len(x)))
        for column, at in enumerate(self._plan.parameters):
            tangents[:, column] = slopes[at] * results[at] if self.positive[column] else slopes[at]
        # Zero times infinity, as at a dose of zero, where the curve has stopped moving.
        np.copyto(tangents, 0.0, where=~np.isfinite(tangents))
        tangents[:, -1] = results[-1]
        return tangents

    def _forward(self, points: Array, x: Array) -> list[Any]:
        plan = self._plan
        results = plan.constants.copy()
        for column, at in enumerate(plan.inputs):
            results[at] = x[:, column]
        for column, at in enumerate(plan.parameters):
            coordinate = points[:, column, None]
            results[at] = np.exp(coordinate) if self.positive[column] else coordinate
        for at, operation, arguments in plan.forward:
            results[at] = OPERATIONS[operation].apply(*[results[i] for i in arguments])
        return results

    @cached_property
    def _plan(self) -> _Plan:
        steps = parse(self.text).steps
        named = {step.name: at for at, step in enumerate(steps) if step.operation == "name"}
        if sorted(named) != sorted([*self.inputs, *self.parameters, *self.fixed]):
            raise ValueError(f"The formula {self.text!r} does not match its inputs and parameters.")
        plan = _Plan(
            [np.float64(self.fixed.get(step.name, step.number)) for step in steps],
            [named[name] for name in self.inputs],
            [named[name] for name in self.parameters],
            [],
            [],
        )
        moving = set(plan.parameters)
        for at, step in enumerate(steps):
            if step.arguments:
                plan.forward.append((at, step.operation, step.arguments))
            for which, argument in enumerate(step.arguments):
                if argument in moving:
                    moving.add(at)
                    plan.backward.insert(0, (at, step.operation, step.arguments, which))
        return plan
