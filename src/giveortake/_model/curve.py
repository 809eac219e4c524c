"""A formula whose names have their roles, evaluated for many parameter values at once."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._model.expression import parse
from giveortake._model.operations import OPERATIONS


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
        return {own.name: getattr(self, own.name) for own in fields(self)}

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

    def along(self, points: Array, x: Array) -> Array:
        """`tangents` with a point for each row: shape (rows, parameters + 1)."""
        return self.tangents(points.T[None], x)[0].T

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


@dataclass(frozen=True)
class Anchored(Curve):
    """With further rows, whose values are `anchors @ point`: what other curves say of the
    parameters that it shares with them."""

    anchors: Array = field(kw_only=True)

    def values(self, points: Array, x: Array) -> Array:
        return np.hstack([super().values(points, x), points @ self.anchors.T])

    def tangents(self, points: Array, x: Array, only_linear: bool = False) -> Array:
        slopes = self.anchors.T[self.linear] if only_linear else self.anchors.T
        slopes = np.broadcast_to(slopes, (len(points), *slopes.shape))
        more = np.concatenate([slopes, (points @ self.anchors.T)[:, None]], axis=1)
        return np.concatenate([super().tangents(points, x, only_linear), more], axis=2)


class Plan(NamedTuple):
    """The steps of a formula, laid out once for quick evaluation. Whole numbers are
    positions among the steps."""

    constants: list[Any]
    inputs: list[int]
    wanted: list[tuple[int, bool]]
    """The parameters to differentiate by, and whether each is positive."""
    forward: list[tuple[int, Callable[..., Any], int, int | None]]
    """A step, its function, and its one or two arguments."""
    backward: list[tuple[int, Callable[..., Any], int, int, int]]
    """From the result down: a step, a pull-back, its first and last argument, the one reached."""


@lru_cache(maxsize=64)
def plan_for(
    text: str,
    inputs: tuple[str, ...],
    parameters: tuple[tuple[str, bool, bool], ...],
    fixed: tuple[tuple[str, float], ...],
) -> Plan:
    """Each parameter comes with whether it is positive, and whether its derivative is wanted."""
    steps, values = parse(text).steps, dict(fixed)
    named = {step.name: at for at, step in enumerate(steps) if step.operation == "name"}
    if sorted(named) != sorted([*inputs, *(name for name, _, _ in parameters), *values]):
        raise ValueError(f"The formula {text!r} does not match its inputs and parameters.")
    plan = Plan(
        [np.float64(values.get(step.name, step.number)) for step in steps],
        [named[name] for name in inputs],
        [(named[name], positive) for name, positive, wanted in parameters if wanted],
        [],
        [],
    )
    moving = {at for at, _ in plan.wanted}
    for at, step in enumerate(steps):
        if not step.arguments:
            continue
        operation, first, last = OPERATIONS[step.operation], step.arguments[0], step.arguments[-1]
        plan.forward.append((at, operation.apply, first, last if step.arguments[1:] else None))
        for argument, pull_back in zip(step.arguments, operation.pull_backs, strict=True):
            if argument in moving:
                moving.add(at)
                plan.backward.insert(0, (at, pull_back, first, last, argument))
    return plan


@lru_cache(maxsize=64)
def linear_among(text: str, parameters: tuple[str, ...], eligible: tuple[bool, ...]) -> Array:
    """Flags for a set of parameters in all of which together the formula is linear."""
    chosen: list[str] = []
    for name, is_eligible in zip(parameters, eligible, strict=True):
        if is_eligible and parse(text).is_linear_in([*chosen, name]):
            chosen.append(name)
    flags = np.array([name in chosen for name in parameters])
    flags.flags.writeable = False
    return flags


def _backward(plan: Plan, results: list[Any]) -> list[Any]:
    """The derivative of the last step by each one, or None where no parameter moves that."""
    slopes: list[Any] = [None] * len(results)
    slopes[-1] = 1.0
    for at, pull_back, first, last, below in plan.backward:
        slope = pull_back(slopes[at], results[at], results[first], results[last])
        slopes[below] = slope if slopes[below] is None else slopes[below] + slope
    return slopes
